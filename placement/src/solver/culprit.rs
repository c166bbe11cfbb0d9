//! Finds the smallest part of a network's limits that is enough to leave it no valid labels.

use std::ops::Range;

use crate::Solver;
use crate::lists::Lists;
use crate::network::{Demand, FORBIDDEN, Network};

pub(crate) enum Culprit {
    /// The forbidden costs, with no capacity at all.
    Costs,
    /// One resource, at one time if that is enough.
    Resource { resource: usize, time: Option<usize> },
    /// Only several resources together, as far as the budget could tell.
    Resources,
}

/// Blames a network that is proved impossible, whose resources have `horizon` slots each.
pub(crate) fn culprit(network: &Network, horizon: usize, solver: &Solver<'_>) -> Culprit {
    let mut budget = solver.budget(network.size());
    let mut fails = |slots| super::find_any(&keeping(network, slots), &mut budget).bound == FORBIDDEN;
    if network.limits.is_empty() || fails(0..0) {
        return Culprit::Costs;
    }
    let resources = network.limits.len() / horizon;
    let is_to_blame =
        |&resource: &usize| resources == 1 || fails(resource * horizon..(resource + 1) * horizon);
    let Some(resource) = (0..resources).find(is_to_blame) else {
        return Culprit::Resources;
    };
    // The shortest start of the program that cannot fit ends at the time to blame, if one time is enough.
    let start = resource * horizon;
    let (mut fitting, mut failing) = (start, start + horizon);
    while failing - fitting > 1 {
        let middle = fitting.midpoint(failing);
        *(if fails(start..middle) {
            &mut failing
        } else {
            &mut fitting
        }) = middle;
    }
    Culprit::Resource {
        resource,
        time: fails(fitting..failing).then_some(fitting - start),
    }
}

/// The network with only these slots' limits kept.
fn keeping(network: &Network, slots: Range<usize>) -> Network {
    let mut demands = Lists::default();
    for label in 0..network.demands.len() {
        let clipped = network.demands.get(label).iter().map(|demand| Demand {
            from: demand.from.max(slots.start as u32),
            until: demand.until.min(slots.end as u32),
            ..*demand
        });
        demands.push(clipped.filter(|demand| demand.from < demand.until));
    }
    Network {
        demands,
        ..network.clone()
    }
}
