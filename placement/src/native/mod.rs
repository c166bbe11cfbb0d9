//! Solves a native problem: lowers it to a cost function network, and reads the labels back as a plan. Where that does
//! not settle it, the [scheduler](crate::schedule) goes on from those labels.

pub(crate) mod assemble;
pub(crate) mod carried;
pub(crate) mod choices;
mod infeasible;
pub(crate) mod lower;
pub(crate) mod multipliers;
pub(crate) mod routes;
mod shortfall;
mod values;

use choices::Prune;
use lower::Lowering;

use crate::network::{FORBIDDEN, MAX_COST};
use crate::solver::Budget;
use crate::{Plan, Problem, SolveError, Solver, StopReason, check, schedule, solver};

const ANNEALING_WORK: u64 = 400_000_000;

/// What the searches have found so far.
pub(crate) struct Progress {
    pub plan: Option<Plan>,
    /// Whether a plan was found whose cost cannot be counted.
    has_overflowed: bool,
    /// No plan costs less.
    pub bound: f64,
}

pub(crate) struct Solved {
    pub plan: Plan,
    /// What finding it took, in the budget's units.
    pub work: u64,
}

pub(crate) fn solve(problem: &Problem, solver: &Solver<'_>) -> Result<Solved, SolveError> {
    search(problem, solver).map_err(|error| match error {
        SolveError::Infeasible(proof) => shortfall::with_sizes(proof, problem, solver).into(),
        other => other,
    })
}

/// As [`solve`], but a refusal names no size that is enough, which takes more searches.
pub(crate) fn search(problem: &Problem, solver: &Solver<'_>) -> Result<Solved, SolveError> {
    let lowering = Lowering::with(problem, Prune::Dominated, None)?;
    let network = &lowering.network;
    let usual_work = Solver::usual_work(network.size());
    // Only a serial problem that the network's search leaves far from its bound uses more than the usual work.
    let full_work = if problem.is_concurrent() {
        usual_work
    } else {
        usual_work + ANNEALING_WORK
    };
    let mut budget = solver.budget_or(full_work);
    let usual_work = usual_work.min(budget.left());
    let mut progress = Progress {
        plan: None,
        has_overflowed: false,
        bound: 0.0,
    };
    let first_work = if problem.is_concurrent() {
        usual_work / 16
    } else {
        usual_work / 4 * 3
    };
    let labels = budget.lend(first_work, |budget| progress.search_network(&lowering, budget));
    if !progress.is_proved() {
        let work = if problem.is_concurrent() {
            budget.left()
        } else {
            full_work
        };
        budget.lend(work, |budget| {
            schedule::search(&lowering, labels.as_deref(), solver.start, &mut progress, budget)
        })?;
    }
    let has_time_to_spare = budget.left() > full_work && !budget.is_over();
    if has_time_to_spare
        && !progress.is_proved()
        && !problem.is_concurrent()
        && let Some(labels) = progress.search_network(&lowering, &mut budget)
    {
        progress.offer(schedule::plan_of_labels(&lowering, &labels));
    }
    let lower_bound_ns = progress.bound as u64;
    let Some(mut plan) = progress.plan else {
        return Err(match progress.bound {
            FORBIDDEN => infeasible::explain(&lowering, solver).into(),
            _ if progress.has_overflowed => SolveError::Overflow,
            _ => SolveError::NotFound {
                lower_bound_ns,
                stop: budget.reason(),
            },
        });
    };
    plan.lower_bound_ns = lower_bound_ns;
    plan.stop = if lower_bound_ns == plan.objective_ns {
        StopReason::Optimal
    } else {
        budget.reason()
    };
    check(&plan)?;
    Ok(Solved {
        plan,
        work: budget.spent(),
    })
}

impl Progress {
    pub fn is_proved(&self) -> bool {
        self.bound
            >= self
                .plan
                .as_ref()
                .map_or(FORBIDDEN, |plan| plan.objective_ns as f64)
    }

    pub fn offer(&mut self, found: Option<Result<Plan, SolveError>>) {
        match found {
            Some(Ok(plan)) if plan.objective_ns < MAX_COST => {
                let plans = self.plan.take().into_iter().chain([plan]);
                self.plan = plans.min_by_key(|plan| plan.objective_ns);
            }
            Some(_) => self.has_overflowed = true,
            None => {}
        }
    }

    /// Minimises the network of the serial sum, and returns the best labels found.
    fn search_network(&mut self, lowering: &Lowering<'_>, budget: &mut Budget<'_>) -> Option<Vec<u32>> {
        let outcome = solver::minimise(&lowering.network, budget);
        // A schedule can be shorter than the sum, but it cannot make more fit.
        if !lowering.problem.is_concurrent() || outcome.bound == FORBIDDEN {
            self.bound = self.bound.max(outcome.bound);
        }
        if let Some(labels) = outcome
            .labels
            .as_ref()
            .filter(|_| lowering.problem.is_version_1())
        {
            self.offer(Some(assemble::plan(lowering, labels).ok_or(SolveError::Overflow)));
        }
        outcome.labels
    }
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
    // The serial sum says nothing about a schedule.
    let lowering = (!problem.is_concurrent()).then(|| Lowering::with(problem, Prune::Nothing, None));
    let Some(Ok(lowering)) = lowering else {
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
        are_exact: marginals.are_exact && problem.is_version_1(),
    }
}

/// One call's share of a one-off cost.
pub(crate) fn share(problem: &Problem, one_off_ns: u64) -> u64 {
    problem.expected_calls().map_or(0, |calls| one_off_ns / calls)
}
