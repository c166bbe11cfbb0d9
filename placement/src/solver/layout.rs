//! The shape of a beam's states.

use crate::lists::Lists;
use crate::network::{Incidence, Network};

/// The most bytes that a beam's states and trail may take.
const MAX_BYTES: usize = 256 << 20;

/// Where each variable and slot sits in a state, from the layer that first needs it to the last.
pub(super) struct Layout {
    pub incidence: Lists<Incidence>,
    pub label_columns: Columns,
    pub slot_columns: Columns,
}

pub(super) struct Columns {
    pub of: Vec<u32>,
    pub count: usize,
    pub opening: Lists<u32>,
    pub closing: Lists<u32>,
}

impl Columns {
    /// Gives a column to each item that has a span of layers, reusing those that have closed.
    fn assign(spans: &[Option<(usize, usize)>], layers: usize) -> Self {
        let spanned = spans
            .iter()
            .zip(0..)
            .filter_map(|(span, item)| span.map(|span| (span, item)));
        let opening = Lists::grouped(layers, spanned.clone().map(|((first, _), item)| (first, item)));
        let closing = Lists::grouped(layers, spanned.map(|((_, last), item)| (last, item)));
        let (mut of, mut count, mut vacant) = (vec![u32::MAX; spans.len()], 0, Vec::new());
        for layer in 0..layers {
            for &item in opening.get(layer) {
                of[item as usize] = vacant.pop().unwrap_or_else(|| {
                    count += 1;
                    count as u32 - 1
                });
            }
            vacant.extend(closing.get(layer).iter().map(|&item| of[item as usize]));
        }
        Self {
            of,
            count,
            opening,
            closing,
        }
    }
}

impl Layout {
    pub fn new(network: &Network) -> Self {
        let (incidence, layers) = (network.incidence(), network.variables());
        let span_of = |variable: usize| {
            let last = incidence.get(variable).iter().map(|end| end.other as usize).max();
            last.filter(|&last| last > variable).map(|last| (variable, last))
        };
        let label_columns = Columns::assign(&(0..layers).map(span_of).collect::<Vec<_>>(), layers);
        let first = first_to_demand(network, 0..layers);
        let last = first_to_demand(network, (0..layers).rev());
        let spans: Vec<_> = first
            .into_iter()
            .zip(last)
            .map(|(first, last)| first.zip(last))
            .collect();
        Self {
            label_columns,
            slot_columns: Columns::assign(&spans, layers),
            incidence,
        }
    }

    pub fn state_bytes(&self) -> usize {
        4 * self.label_columns.count + 8 * self.slot_columns.count
    }

    /// The widest beam that takes about this much work.
    pub fn width_for(&self, network: &Network, work: u64) -> usize {
        let layers = network.variables().max(1);
        let per_state = layers * (120 + self.state_bytes() / 4) + 30 * network.unary.items().len();
        let fitting = MAX_BYTES / (8 * layers + 2 * self.state_bytes() + 100);
        (work / per_state as u64).min(fitting as u64) as usize
    }
}

/// For each slot, the first of `variables` with a label that demands it.
fn first_to_demand(network: &Network, variables: impl Iterator<Item = usize>) -> Vec<Option<usize>> {
    let mut first = vec![None; network.limits.len()];
    // Each slot points towards the next one that is still unclaimed.
    let mut next: Vec<usize> = (0..=first.len()).collect();
    for variable in variables {
        for demand in (0..network.labels(variable)).flat_map(|label| network.demands_of(variable, label)) {
            let mut slot = demand.from as usize;
            while slot < demand.until as usize {
                if next[slot] == slot {
                    (first[slot], next[slot]) = (Some(variable), slot + 1);
                }
                next[slot] = next[next[slot]];
                slot = next[slot];
            }
        }
    }
    first
}
