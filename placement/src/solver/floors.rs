//! For every label at once, the least that an answer with that label can cost.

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

pub(crate) struct Floors {
    /// A true bound for each label of each variable.
    pub costs: Lists<f64>,
    /// Whether some valid answer reaches each of them.
    pub are_reached: bool,
}

pub(crate) fn floors(network: &Network) -> Floors {
    let mut labels = vec![0; network.variables()];
    let most = (COMBINATIONS + COMBINATIONS_PER_COST * network.size()) as u64;
    let Some(order) = Graph::of(network).order(most.min(super::MOST_COMBINATIONS)) else {
        return Floors {
            costs: from_dual(network),
            are_reached: false,
        };
    };
    let mut elimination = Elimination::of_network(network, order);
    elimination.minimise(&mut labels);
    let (least, mut costs) = (network.cost_of(&labels), elimination.regrets());
    costs.items_mut().iter_mut().for_each(|cost| *cost += least);
    let are_exact = costs
        .items()
        .iter()
        .all(|&cost| cost < MAX_COST as f64 || cost == FORBIDDEN);
    Floors {
        costs,
        are_reached: are_exact && network.limits.is_empty(),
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
    let (mut dual, unary) = (Dual::new(&part.network), part.network.unary.items());
    for _ in 0..(DUAL_WORK / dual.sweep_work(&part.network)).clamp(1, MOST_SWEEPS) {
        dual.sweep(&part.network, unary);
    }
    let residual = dual.residual(&part.network, unary, &Prices::zero(&part.network));
    let regrets = residual.regrets(&part.network);
    for variable in 0..network.variables() {
        for (&label, regret) in part.labels.get(variable).iter().zip(regrets.get(variable)) {
            costs.get_mut(variable)[label as usize] = residual.proven(residual.bound + regret).max(0.0);
        }
    }
    costs
}
