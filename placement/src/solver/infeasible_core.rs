//! Finds an infeasible core: a small part of a network's limits that is enough to leave it no valid labels.

use std::ops::Range;

use crate::Solver;
use crate::lists::Lists;
use crate::network::{Demand, FORBIDDEN, Network};

pub(crate) enum InfeasibleCore {
    /// The forbidden costs, with no capacity at all.
    Constraints,
    /// One resource, at one time if that is enough.
    Resource { resource: usize, time: Option<usize> },
    /// Only several resources together, as far as the budget could tell.
    Resources,
}

/// The core of a network that is proved infeasible, whose resources have `horizon` slots each.
pub(crate) fn infeasible_core(network: &Network, horizon: usize, solver: &Solver<'_>) -> InfeasibleCore {
    let mut budget = solver.budget(network.size());
    let mut fails = |slots| super::find_any(&keeping(network, slots), &mut budget).bound == FORBIDDEN;
    if network.limits.is_empty() || fails(0..0) {
        return InfeasibleCore::Constraints;
    }
    let resources = network.limits.len() / horizon;
    let fails_alone =
        |&resource: &usize| resources == 1 || fails(resource * horizon..(resource + 1) * horizon);
    let Some(resource) = (0..resources).find(fails_alone) else {
        return InfeasibleCore::Resources;
    };
    // The shortest start of the program that cannot fit ends at the time in the core, if one time is enough.
    let start = resource * horizon;
    let mut fitting = start;
    let mut failing = start + horizon;
    while failing - fitting > 1 {
        let middle = fitting.midpoint(failing);
        if fails(start..middle) {
            failing = middle;
        } else {
            fitting = middle;
        }
    }
    InfeasibleCore::Resource {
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
