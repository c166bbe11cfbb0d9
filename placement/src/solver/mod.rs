//! Minimises a cost function network.

mod beam;
mod budget;
mod construct;
mod dual;
mod eliminate;
mod fixed_costs;
mod infeasible_core;
mod layout;
mod merge;
mod min_cut;
mod min_marginals;
mod neighbourhood;
mod order;
mod part;
mod prices;
pub(crate) mod random;
mod reduce;
mod rows;
mod search;
#[cfg(test)]
mod tests;

pub(crate) use budget::Budget;
use eliminate::Elimination;
pub(crate) use infeasible_core::{InfeasibleCore, infeasible_core};
pub(crate) use min_marginals::min_marginals;
use order::Graph;

use crate::network::{FORBIDDEN, MAX_COST, Network};
use crate::{CheckError, Fault, FaultKind, Infeasible, SolveError, Solver, StopReason};

/// The most label combinations that one elimination may visit, which bounds its tables to 256 MiB.
const MOST_COMBINATIONS: u64 = 1 << 26;

/// What a search found.
pub(crate) struct Outcome {
    /// The best labels that fit, if any were found.
    pub labels: Option<Vec<u32>>,
    /// No labels that fit cost less. It is infinite when none exist.
    pub bound: f64,
    pub stop: StopReason,
}

/// Most real programs are finished by the first elimination. Whatever the budget, that and one quick round
/// of the search are run, since they take time in proportion to the network.
pub(crate) fn minimise(network: &Network, budget: &mut Budget<'_>) -> Outcome {
    let mut bound = 0.0;
    if let Some(labels) = eliminate_within(network, quick_combinations(network), budget) {
        bound = network.cost_of(&labels);
        if bound == FORBIDDEN || network.fits(&labels) {
            return Outcome {
                labels: (bound < FORBIDDEN).then_some(labels),
                bound,
                stop: StopReason::Optimal,
            };
        }
    }
    search::Search::run(network, bound, budget)
}

/// Looks for any valid labels, whatever they cost.
fn find_any(network: &Network, budget: &mut Budget<'_>) -> Outcome {
    let mut free = Network {
        constant: 0.0,
        ..network.clone()
    };
    for cost in free.unary.items_mut().iter_mut().chain(free.tables.items_mut()) {
        if *cost < FORBIDDEN {
            *cost = 0.0;
        }
    }
    minimise(&free, budget)
}

fn quick_combinations(network: &Network) -> u64 {
    32 * network.size() as u64
}

/// The best labels, ignoring capacity, if eliminating visits no more than `combinations`. The caller may interrupt any
/// but a quick elimination.
fn eliminate_within(network: &Network, combinations: u64, budget: &mut Budget<'_>) -> Option<Vec<u32>> {
    let mut graph = Graph::of(network);
    let order = graph.order(combinations.min(MOST_COMBINATIONS));
    budget.spend(10 * graph.steps);
    drop(graph);
    let mut labels = vec![0; network.variables()];
    let mut elimination = Elimination::of_network(network, order?);
    let is_quick = combinations <= quick_combinations(network);
    let stop = |work| {
        budget.spend(work);
        !is_quick && budget.is_interrupted()
    };
    elimination.minimise_unless(&mut labels, stop).then_some(labels)
}

/// Valid labels, with exact figures.
pub(crate) struct Found {
    pub labels: Vec<u32>,
    pub cost: u64,
    pub bound: u64,
    pub stop: StopReason,
}

/// Minimises within the solver's budget. `explain` is called if the network is proved infeasible.
pub(crate) fn solve(
    network: &Network,
    solver: &Solver<'_>,
    explain: impl FnOnce() -> Infeasible,
) -> Result<Found, SolveError> {
    let Outcome { labels, bound, stop } = minimise(network, &mut solver.budget(network.size()));
    match labels.map(|labels| (network.cost_of(&labels) as u64, labels)) {
        Some((MAX_COST.., _)) => Err(SolveError::Overflow),
        Some((cost, labels)) => Ok(Found {
            labels,
            cost,
            bound: bound as u64,
            stop,
        }),
        None if bound == FORBIDDEN => Err(explain().into()),
        None => Err(SolveError::NotFound {
            lower_bound_ns: bound as u64,
            stop,
        }),
    }
}

impl Found {
    /// Compares the cost with the one that a format's own evaluator gave, which is `None` for invalid labels.
    pub fn confirm(&self, evaluated: Option<u64>) -> Result<u64, CheckError> {
        if let Some(cost) = evaluated.filter(|cost| (self.bound..=self.cost).contains(cost)) {
            return Ok(cost);
        }
        let message = format!(
            "the solver's answer costs {}, but its evaluation gives {evaluated:?}",
            self.cost
        );
        Err(CheckError {
            faults: vec![Fault {
                kind: FaultKind::Cost,
                message,
            }],
        })
    }
}
