//! Min-marginals: for every label at once, the least that an answer with that label can cost.

use super::dual::Dual;
use super::eliminate::Elimination;
use super::order::Graph;
use super::part::Cutter;
use super::prices::Prices;
use crate::lists::Lists;
use crate::network::{FORBIDDEN, MAX_COST, Network};

/// Elimination may visit this many combinations, and this many more for each cost in the network.
const COMBINATIONS: usize = 1 << 19;
const COMBINATIONS_PER_COST: usize = 16;
const DUAL_WORK: usize = 1 << 28;
const MOST_SWEEPS: usize = 100;

pub(crate) struct MinMarginals {
    /// A lower bound on the min-marginal of each label of each variable.
    pub costs: Lists<f64>,
    /// Whether every bound is the min-marginal itself.
    pub are_exact: bool,
}

pub(crate) fn min_marginals(network: &Network) -> MinMarginals {
    let mut labels = vec![0; network.variables()];
    let most = (COMBINATIONS + COMBINATIONS_PER_COST * network.size()) as u64;
    let Some(order) = Graph::of(network).order(most.min(super::MOST_COMBINATIONS)) else {
        return MinMarginals {
            costs: from_dual(network),
            are_exact: false,
        };
    };
    let mut elimination = Elimination::of_network(network, order);
    elimination.minimise(&mut labels);
    let least = network.cost_of(&labels);
    let mut costs = elimination.reduced_costs();
    for cost in costs.items_mut().iter_mut() {
        *cost += least;
    }
    let are_countable = costs
        .items()
        .iter()
        .all(|&cost| cost < MAX_COST as f64 || cost == FORBIDDEN);
    MinMarginals {
        costs,
        are_exact: are_countable && network.limits.is_empty(),
    }
}

pub(super) fn from_dual(network: &Network) -> Lists<f64> {
    let mut costs = network.unary.clone();
    costs.items_mut().fill(FORBIDDEN);
    let unlimited = Network {
        limits: Vec::new(),
        ..network.clone()
    };
    let all = (0..network.variables() as u32).collect();
    let Some(mut part) = Cutter::new(&unlimited).cut(&unlimited, all, &[], &[], |_, _| true) else {
        return costs;
    };
    part.network.constant = network.constant;
    let mut dual = Dual::new(&part.network);
    let unary = part.network.unary.items();
    for _ in 0..(DUAL_WORK / dual.sweep_work(&part.network)).clamp(1, MOST_SWEEPS) {
        dual.sweep(&part.network, unary);
    }
    let residual = dual.residual(&part.network, unary, &Prices::zero(&part.network));
    let reduced_costs = residual.reduced_costs(&part.network);
    for variable in 0..network.variables() {
        for (&label, reduced_cost) in part.labels.get(variable).iter().zip(reduced_costs.get(variable)) {
            costs.get_mut(variable)[label as usize] = residual.proven(residual.bound + reduced_cost).max(0.0);
        }
    }
    costs
}
