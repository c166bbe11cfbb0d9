//! What the fuzz targets share.

use placewise_placement::{SolveError, Solver};

/// A budget that takes about a millisecond.
pub fn quick_solver() -> Solver<'static> {
    Solver::new().with_work_limit(300_000)
}

/// Any input may have no plan, but none may lead the solver to one that the checker refuses.
pub fn unless_unsolvable<T>(result: Result<T, SolveError>) -> Option<T> {
    if let Err(SolveError::Check(faults)) = &result {
        panic!("{faults}");
    }
    result.ok()
}
