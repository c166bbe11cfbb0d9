//! Finds the smallest part of a network's limits that is enough to leave it no valid labels.

use crate::lists::Lists;
use crate::network::{Demand, Network};

pub(crate) enum Culprit {
    /// The forbidden costs, with no capacity at all.
    Costs,
    /// One resource, at one time if that is enough.
    Resource { resource: usize, time: Option<usize> },
    /// Only several resources together.
    Resources,
}

/// `is_impossible` must hold for `network`, and must be true only with a proof.
pub(crate) fn culprit(network: &Network, is_impossible: impl Fn(&Network) -> bool) -> Culprit {
    if network.capacities.is_empty() || is_impossible(&keeping(network, 0, 0, 0)) {
        return Culprit::Costs;
    }
    let fails = |resource, from, until| is_impossible(&keeping(network, resource, from, until));
    let is_alone = network.capacities.len() == 1;
    let Some(resource) =
        (0..network.capacities.len()).find(|&resource| is_alone || fails(resource, 0, network.horizon))
    else {
        return Culprit::Resources;
    };
    // The shortest start of the program that cannot fit ends at the time to blame, if one time is enough.
    let (mut fitting, mut failing) = (0, network.horizon);
    while failing - fitting > 1 {
        let middle = fitting.midpoint(failing);
        *(if fails(resource, 0, middle) { &mut failing } else { &mut fitting }) = middle;
    }
    Culprit::Resource { resource, time: fails(resource, fitting, failing).then_some(fitting) }
}

/// The network with only one resource's capacity kept, and only at the times `from..until`.
fn keeping(network: &Network, resource: usize, from: usize, until: usize) -> Network {
    let mut demands = Lists::default();
    for label in 0..network.demands.len() {
        let own = network.demands.get(label).iter().filter(|demand| demand.resource as usize == resource);
        let clipped = own.map(|demand| Demand {
            from: demand.from.max(from as u32),
            until: demand.until.min(until as u32),
            ..*demand
        });
        demands.push(clipped.filter(|demand| demand.from < demand.until));
    }
    Network { demands, ..network.clone() }
}
