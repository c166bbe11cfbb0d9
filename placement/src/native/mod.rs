//! Solves a native problem: lowers it to a cost function network, and reads the labels back as a plan.

mod assemble;
pub(crate) mod choices;
mod infeasible;
mod lower;
mod routes;
mod values;

use choices::Prune;

use crate::network::MAX_COST;
use crate::{Plan, Problem, SolveError, Solver, StopReason, check, solver};

pub(crate) fn solve(problem: &Problem, solver: &Solver<'_>) -> Result<Plan, SolveError> {
    let lowering = lower::Lowering::with(problem, Prune::Dominated)?;
    let found = solver::solve(&lowering.network, solver, || {
        infeasible::explain(&lowering, solver)
    })?;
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

/// For each candidate, a lower bound on the objective of the plans that use it.
#[derive(Debug)]
pub(crate) struct CandidateBounds {
    /// `None` where no plan uses the candidate.
    pub by_candidate: Vec<Option<u64>>,
    /// Whether each bound is the objective of some valid plan.
    pub are_exact: bool,
}

pub(crate) fn candidate_bounds(problem: &Problem) -> CandidateBounds {
    let mut by_candidate = vec![Some(0); problem.candidates().len()];
    let Ok(lowering) = lower::Lowering::with(problem, Prune::Nothing) else {
        return CandidateBounds {
            by_candidate,
            are_exact: false,
        };
    };
    let marginals = solver::min_marginals(&lowering.network);
    for (choice, &cost) in lowering.choices.items().iter().zip(marginals.costs.items()) {
        by_candidate[choice.id.index()] = cost.is_finite().then_some(cost.min(MAX_COST as f64) as u64);
    }
    CandidateBounds {
        by_candidate,
        are_exact: marginals.are_exact,
    }
}

/// One call's share of a one-off cost.
pub(crate) fn share(problem: &Problem, one_off_ns: u64) -> u64 {
    problem.expected_calls().map_or(0, |calls| one_off_ns / calls)
}
