//! Minimises a cost network.

mod budget;
mod culprit;
mod eliminate;
mod order;
mod random;

pub(crate) use budget::Budget;
pub(crate) use culprit::{Culprit, culprit};

use crate::StopReason;
use crate::network::{FORBIDDEN, Network};

/// What a search found.
pub(crate) struct Outcome {
    /// The best labels that fit, if any were found.
    pub labels: Option<Vec<u32>>,
    /// No labels that fit cost less. It is infinite when none exist.
    pub bound: f64,
    pub stop: StopReason,
}

pub(crate) fn minimise(network: &Network, budget: &mut Budget<'_>) -> Outcome {
    let mut graph = order::Graph::new((0..network.variables()).map(|variable| network.labels(variable)));
    network.pairs.iter().for_each(|pair| graph.join(pair.first, pair.second));
    let mut labels = vec![0; network.variables()];
    let mut random = random::Random::new(0);
    let mut exact = true;
    let order = graph.order(1 << 18, || {
        exact = false;
        Some(random.next())
    });
    let mut elimination =
        eliminate::Elimination::of_network(network, order.expect("holding never gives up"), &labels);
    budget.spend(elimination.order().work as usize + graph.steps);
    elimination.minimise(network.unary.items(), &mut labels);
    let cost = network.cost_of(&labels);
    let valid = cost < FORBIDDEN && network.fits(&labels);
    let proved = exact && (valid || cost == FORBIDDEN);
    budget.is_over();
    let stop = if proved { StopReason::Optimal } else { budget.reason() };
    Outcome { labels: valid.then_some(labels), bound: if exact { cost } else { 0.0 }, stop }
}
