//! `placewise plan PROBLEM.json`: solves a placement problem in one of the three formats.

use std::path::Path;
use std::time::{Duration, Instant};

use crate::arguments::ProblemFormat;
use crate::failure::{Failure, Result};
use crate::{files, terminal};

/// `time_limit` counts from `started`, the start of the process.
pub fn execute(
    path: &Path,
    _format: ProblemFormat,
    _time_limit: Option<Duration>,
    _started: Instant,
) -> Result<()> {
    files::read_json(path)?;
    terminal::print("")?;
    Err(Failure::failed("this build has no solver"))
}
