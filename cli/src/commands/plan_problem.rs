//! `placewise plan PROBLEM.json`: solves a placement problem in one of the three formats.

use std::path::Path;
use std::time::{Duration, Instant};

use placewise_placement::{Problem, SolveError, Solver, iopddl, runmat};

use crate::arguments::ProblemFormat;
use crate::failure::{Failure, Refuse, Result};
use crate::{files, progress, terminal};

/// The share of a time limit that reading and searching may take. The rest is for checking and printing.
const SEARCH_SHARE: f64 = 0.95;

/// `time_limit` counts from `started`, the start of the process.
pub fn execute(
    path: &Path,
    format: ProblemFormat,
    has_device_margin: bool,
    time_limit: Option<Duration>,
    started: Instant,
) -> Result<()> {
    progress::working("solving");
    let json = files::read_json(path)?;
    let is_late = || time_limit.is_some_and(|limit| started.elapsed() >= limit.mul_f64(SEARCH_SHARE));
    let solver = match time_limit {
        Some(_) => Solver::new().with_work_limit(u64::MAX).stop_when(&is_late),
        None => Solver::new(),
    };
    let answer = match format {
        ProblemFormat::Native => solver
            .solve(&Problem::from_json(json).or_refuse(path)?)
            .map(|mut plan| {
                plan.add_names();
                plan.to_json()
            }),
        ProblemFormat::Runmat => {
            let request = runmat::Request::from_json(json).or_refuse(path)?;
            let request = if has_device_margin {
                request.with_device_margin()
            } else {
                request
            };
            request.solve(&solver).map(|decision| decision.to_json())
        }
        ProblemFormat::Iopddl => {
            let instance = iopddl::Instance::from_json(json).or_refuse(path)?;
            instance
                .solve(&solver)
                .map(|answer| format!("{:?}\n", answer.strategies))
        }
    };
    terminal::print(&answer.map_err(|error| failure(error).in_file(path))?)
}

/// A problem that can have no plan is refused. One that might have had one is a failure.
fn failure(error: SolveError) -> Failure {
    match error {
        SolveError::Infeasible(_) | SolveError::Overflow | SolveError::TooLarge { .. } => {
            Failure::refused(error)
        }
        _ => Failure::failed(error),
    }
}
