//! The way in to the solver, and the ways that it can fail.

use std::fmt;

use crate::solver::Budget;
use crate::{
    CheckError, Memory, MemoryId, Peak, Plan, Problem, RegionId, StopReason, ValueId, native, units,
};

/// Finds the cheapest plan within the default budget of work, and checks it.
///
/// The same problem always gives the same plan.
pub fn solve(problem: &Problem) -> Result<Plan, SolveError> {
    Solver::new().solve(problem)
}

/// The solver with a budget of the caller's choosing.
///
/// ```
/// use std::time::{Duration, Instant};
/// use placewise_placement::{Problem, Solver};
///
/// let deadline = Instant::now() + Duration::from_millis(50);
/// let out_of_time = || Instant::now() >= deadline;
/// let solver = Solver::new().with_work_limit(u64::MAX).stop_when(&out_of_time);
/// let plan = solver.solve(&Problem::builder().build()?)?;
/// assert!(plan.lower_bound_ns <= plan.objective_ns);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Copy, Default)]
pub struct Solver<'a> {
    work_limit: Option<u64>,
    stop: Option<&'a (dyn Fn() -> bool + Sync)>,
    pub(crate) start: Option<&'a Plan>,
}

impl<'a> Solver<'a> {
    /// The default budget, which counts work and grows with the problem.
    pub fn new() -> Self {
        Self::default()
    }

    /// Ends the search after this much work. A unit is about one cost added, or a nanosecond.
    #[must_use]
    pub fn with_work_limit(self, units: u64) -> Self {
        Self {
            work_limit: Some(units),
            ..self
        }
    }

    /// Also ends the search when `stop` returns true. It is asked about once in a millisecond of work.
    #[must_use]
    pub fn stop_when(self, stop: &'a (dyn Fn() -> bool + Sync)) -> Self {
        Self {
            stop: Some(stop),
            ..self
        }
    }

    /// Also searches from a plan of a problem with the same parts, whose costs, pins or limits may differ. If that plan
    /// is still valid, the result is no worse. Any other plan is ignored.
    #[must_use]
    pub fn starting_from(self, plan: &'a Plan) -> Self {
        Self {
            start: Some(plan),
            ..self
        }
    }

    /// Returns the best valid plan found, which the checker has passed.
    pub fn solve(&self, problem: &Problem) -> Result<Plan, SolveError> {
        Ok(native::solve(problem, self)?.plan)
    }

    /// The default budget of a search in a network with this many costs in it.
    pub(crate) fn usual_work(size: usize) -> u64 {
        const BASE_WORK: u64 = 100_000_000;
        const WORK_PER_COST: u64 = 400;
        BASE_WORK + WORK_PER_COST * size as u64
    }

    /// The budget for a network with this many costs in it.
    pub(crate) fn budget(&self, size: usize) -> Budget<'a> {
        self.budget_or(Self::usual_work(size))
    }

    pub(crate) fn budget_or(&self, default_work: u64) -> Budget<'a> {
        Budget::new(self.work_limit.unwrap_or(default_work), self.stop)
    }
}

impl fmt::Debug for Solver<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("Solver")
            .field("work_limit", &self.work_limit)
            .finish_non_exhaustive()
    }
}

/// Why there is no plan.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum SolveError {
    /// It is proved that no valid plan exists.
    #[error(transparent)]
    Infeasible(#[from] Infeasible),
    /// The budget ended before a valid plan was found. One may exist.
    #[error("no valid plan was found in time, though one may exist; none costs less than {lower_bound_ns}")]
    #[non_exhaustive]
    NotFound {
        /// No valid plan costs less.
        lower_bound_ns: u64,
        /// What ended the search.
        stop: StopReason,
    },
    /// The best plan costs more than the solver counts exactly.
    #[error("the costs overflow: the best plan found takes 2^52 ns (52 days) or more")]
    Overflow,
    /// The problem's tables would not fit in the solver's memory.
    #[error("the problem is too large: it needs more than {limit} table entries")]
    #[non_exhaustive]
    TooLarge {
        /// The most entries that the solver takes.
        limit: usize,
    },
    /// The request asked to be cancelled.
    #[error("the request was cancelled before planning")]
    Cancelled,
    /// The checker refused the solver's plan, which is a bug in this crate.
    #[error("internal error: {0}")]
    Check(#[from] CheckError),
}

/// A proof that a problem has no valid plan.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("no valid plan exists: {message}")]
#[non_exhaustive]
pub struct Infeasible {
    /// The limit at fault.
    pub limit: Limit,
    /// The region that cannot be placed, where one is enough.
    pub region: Option<RegionId>,
    /// The same in words, with names and figures.
    pub message: String,
    /// The memories that are too small. With all of them made large enough, a plan exists.
    pub shortfalls: Vec<Shortfall>,
}

/// A memory that is too small, and a size that would do. It is shown as the user's limit, without its exempt bytes.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Shortfall {
    /// The memory's id.
    pub id: MemoryId,
    /// The memory, as the problem states it.
    pub memory: Memory,
    /// A capacity for which a plan was found. It is near the least such, but need not be the least.
    pub enough_bytes: u64,
    /// What that plan holds there when it is fullest.
    pub peak: Peak,
}

impl fmt::Display for Shortfall {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Memory {
            name,
            capacity_bytes,
            exempt_bytes,
        } = &self.memory;
        let [limit, enough] = [capacity_bytes.unwrap_or(0), self.enough_bytes]
            .map(|bytes| units::bytes(bytes.saturating_sub(*exempt_bytes)));
        write!(formatter, "{name:?} has room for {limit}, and {enough} is enough")?;
        if *exempt_bytes > 0 {
            write!(
                formatter,
                ", besides {} that its limit does not count",
                units::bytes(*exempt_bytes)
            )?;
        }
        write!(formatter, "; it is then fullest {}", self.peak)
    }
}

/// What keeps a problem from having a plan.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Limit {
    /// No candidate is offered, each is ruled out or lost, or they do not fit together into a cover.
    Candidates,
    /// A pin leaves no candidate.
    Pin,
    /// No links take this value to where it is needed, or its only copy is lost.
    Route(ValueId),
    /// This memory is too small.
    Memory(MemoryId),
    /// No one limit is the cause: the memories' capacities, or the links, fail only together.
    Combined,
}
