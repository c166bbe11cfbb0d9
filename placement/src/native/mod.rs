//! Solves a native problem: lowers it to a cost network, and reads the labels back as a plan.

mod assemble;
mod blame;
pub(crate) mod choices;
mod lower;
mod routes;
mod values;

use crate::network::{FORBIDDEN, MAX_COST};
use crate::{Plan, Problem, SolveError, Solver, StopReason, check, solver};

pub(crate) fn solve(problem: &Problem, solver: &Solver<'_>) -> Result<Plan, SolveError> {
    let lowering = lower::Lowering::new(problem)?;
    let mut budget = solver.budget(lowering.network.size());
    let outcome = solver::minimise(&lowering.network, &mut budget);
    let Some(labels) = outcome.labels else {
        if outcome.bound == FORBIDDEN {
            return Err(blame::explain(lowering, solver).into());
        }
        return Err(SolveError::NotFound { lower_bound_ns: outcome.bound as u64, stop: outcome.stop });
    };
    let mut plan = assemble::plan(&lowering, &labels)
        .filter(|plan| plan.objective_ns < MAX_COST)
        .ok_or(SolveError::Overflow)?;
    plan.lower_bound_ns = outcome.bound as u64;
    plan.stop = if plan.lower_bound_ns == plan.objective_ns { StopReason::Optimal } else { outcome.stop };
    check(&plan)?;
    Ok(plan)
}

/// One call's share of a one-off cost.
pub(crate) fn share(problem: &Problem, one_off_ns: u64) -> u64 {
    problem.expected_calls().map_or(0, |calls| one_off_ns / calls)
}
