//! Solves a native problem: lowers it to a cost network, and reads the labels back as a plan.

mod assemble;
mod blame;
pub(crate) mod choices;
mod lower;
mod routes;
mod values;

use choices::Prune;

use crate::network::MAX_COST;
use crate::{Plan, Problem, SolveError, Solver, StopReason, check, solver};

pub(crate) fn solve(problem: &Problem, solver: &Solver<'_>) -> Result<Plan, SolveError> {
    let lowering = lower::Lowering::with(problem, Prune::Dominated)?;
    let found = solver::solve(&lowering.network, solver, || blame::explain(&lowering, solver))?;
    let mut plan = assemble::plan(&lowering, &found.labels).ok_or(SolveError::Overflow)?;
    plan.lower_bound_ns = found.bound;
    plan.stop = if plan.lower_bound_ns == plan.objective_ns {
        StopReason::Optimal
    } else {
        found.stop
    };
    check(&plan)?;
    Ok(plan)
}

/// For each candidate, a bound on the objective of the plans that use it, or `None` if there are none. Also
/// whether every one of these bounds is reached.
pub(crate) fn floors(problem: &Problem) -> (Vec<Option<u64>>, bool) {
    let mut by_candidate = vec![Some(0); problem.candidates().len()];
    let Ok(lowering) = lower::Lowering::with(problem, Prune::Nothing) else {
        return (by_candidate, false);
    };
    let floors = solver::floors(&lowering.network);
    for (choice, &cost) in lowering.choices.items().iter().zip(floors.costs.items()) {
        by_candidate[choice.id.index()] = cost.is_finite().then_some(cost.min(MAX_COST as f64) as u64);
    }
    (by_candidate, floors.are_reached)
}

/// One call's share of a one-off cost.
pub(crate) fn share(problem: &Problem, one_off_ns: u64) -> u64 {
    problem.expected_calls().map_or(0, |calls| one_off_ns / calls)
}
