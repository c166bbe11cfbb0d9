//! Lowers a request to a cost network: a variable for each node, and one for each eviction that it may need.

use std::collections::HashMap;

use super::objective::{Room, Rules, eviction_ns, transfer_ns};
use super::wire::{Candidate, Location};
use crate::network::{Demand, FORBIDDEN, Network, admit, cost};
use crate::problem::validate::place;
use crate::solver::{self, InfeasibleCore};
use crate::{Infeasible, Limit, MemoryId, RegionId, SolveError, Solver};

/// The most amounts of eviction that one node chooses among. With more possible, they are evenly spaced.
const EVICTION_LEVELS: usize = 64;

pub(super) struct Lowering<'a> {
    rules: &'a Rules<'a>,
    /// The memories that have a limit, in the order of their slots.
    memories: Vec<(Location, Room)>,
    pub network: Network,
}

impl<'a> Lowering<'a> {
    /// Only the candidates that `admits` passes may be chosen.
    pub fn new(rules: &'a Rules<'a>, admits: &dyn Fn(&Candidate) -> bool) -> Result<Self, SolveError> {
        let graph = &rules.request.graph;
        let count = rules.request.graph.nodes.len();
        let devices = rules
            .request
            .resources
            .providers
            .iter()
            .map(|provider| Location::Provider {
                device_id: provider.device_id,
            });
        let memories: Vec<_> = [Location::Host]
            .into_iter()
            .chain(devices)
            .filter_map(|memory| Some((memory, rules.room(memory)?)))
            .collect();
        admit(8 * memories.len() * count)?;
        let limits = memories
            .iter()
            .flat_map(|(_, room)| std::iter::repeat_n(room.most, count))
            .collect();
        let mut this = Self {
            rules,
            memories,
            network: Network {
                limits,
                ..Network::default()
            },
        };
        let first_slots = this
            .memories
            .iter()
            .enumerate()
            .map(|(position, (memory, _))| (*memory, position * count))
            .collect();
        for node in 0..count {
            this.add_node(node, admits, &first_slots)?;
        }
        for edge in &graph.edges {
            let (from, to) = (edge.from as usize, edge.to as usize);
            let (producers, consumers) = (&graph.nodes[from].candidates, &graph.nodes[to].candidates);
            this.network.add_pair(from, to, |row, column| {
                cost(transfer_ns(edge, &producers[row], &consumers[column]))
            })?;
        }
        for resource in 0..this.memories.len() {
            this.add_evictions(resource)?;
        }
        this.network.auxiliaries = this.network.variables() - count;
        Ok(this)
    }

    fn add_node(
        &mut self,
        position: usize,
        admits: &dyn Fn(&Candidate) -> bool,
        first_slots: &HashMap<Location, usize>,
    ) -> Result<(), Infeasible> {
        let node = &self.rules.request.graph.nodes[position];
        let obstacle = |candidate| {
            self.rules
                .obstacle(candidate)
                .or((!admits(candidate)).then_some("is set aside"))
        };
        if node
            .candidates
            .iter()
            .all(|candidate| obstacle(candidate).is_some())
        {
            let causes = node.candidates.iter().map(|candidate| {
                format!(
                    "{:?} {}",
                    candidate.descriptor.identity,
                    obstacle(candidate).unwrap_or_default()
                )
            });
            let message = format!(
                "{} has no usable candidate: {}",
                place("node", position, &node.identity),
                causes.collect::<Vec<_>>().join("; ")
            );
            return Err(Infeasible {
                shortfalls: Vec::new(),
                limit: Limit::Candidates,
                region: Some(RegionId::new(position)),
                message,
            });
        }
        self.network
            .add_variable(node.candidates.iter().map(|candidate| match obstacle(candidate) {
                None => cost(candidate.descriptor.cost.risk_adjusted_ns().unwrap_or(u64::MAX)),
                Some(_) => FORBIDDEN,
            }));
        if first_slots.is_empty() {
            return Ok(());
        }
        for candidate in &node.candidates {
            let demands = candidate
                .touched()
                .filter_map(|memory| Some((memory, *first_slots.get(&memory)?)))
                .flat_map(|(memory, first)| {
                    let demand = |last: usize, bytes| Demand {
                        from: (first + position) as u32,
                        until: (first + last + 1) as u32,
                        bytes,
                    };
                    [
                        demand(self.rules.last_readers[position], candidate.retained_in(memory)),
                        demand(position, candidate.scratch_in(memory)),
                    ]
                });
            self.network
                .demands
                .push(demands.filter(|demand| demand.bytes > 0));
        }
        Ok(())
    }

    /// A slot's limit includes all that can be reclaimed. An eviction's label takes back what it does not
    /// pay for, and costs nothing if the node's candidate leaves that memory alone.
    fn add_evictions(&mut self, resource: usize) -> Result<(), SolveError> {
        let ((memory, room), nodes) = (self.memories[resource], &self.rules.request.graph.nodes);
        let mut live: Vec<usize> = Vec::new();
        let mut work = 0;
        for (position, node) in nodes.iter().enumerate().filter(|_| room.most > room.free) {
            live.retain(|&earlier| self.rules.last_readers[earlier] >= position);
            live.push(position);
            work += live.len();
            admit(work)?;
            let sizes = |other: usize| {
                let scratch = move |candidate: &Candidate| {
                    if other == position {
                        candidate.scratch_in(memory)
                    } else {
                        0
                    }
                };
                nodes[other]
                    .candidates
                    .iter()
                    .map(move |candidate| candidate.retained_in(memory).saturating_add(scratch(candidate)))
            };
            let Some(levels) = eviction_levels(live.iter().map(|&other| sizes(other)), room) else {
                continue;
            };
            let variable = self.network.add_variable(levels.iter().map(|_| 0.0));
            let slot = (resource * nodes.len() + position) as u32;
            for level in &levels {
                self.network.demands.push([Demand {
                    from: slot,
                    until: slot + 1,
                    bytes: room.most - room.free - level,
                }]);
            }
            self.network.add_pair(position, variable, |row, column| {
                let pays = node.candidates[row].touched().any(|touched| touched == memory);
                if pays {
                    cost(eviction_ns(levels[column]))
                } else {
                    0.0
                }
            })?;
        }
        Ok(())
    }

    pub fn explain_infeasible(&self, solver: &Solver<'_>) -> Infeasible {
        let nodes = &self.rules.request.graph.nodes;
        let InfeasibleCore::Resource { resource, time } =
            solver::infeasible_core(&self.network, nodes.len(), solver)
        else {
            return Infeasible {
                shortfalls: Vec::new(),
                limit: Limit::Combined,
                region: None,
                message: "the values do not fit in the memories together".into(),
            };
        };
        let (location, room) = self.memories[resource];
        let providers = &self.rules.request.resources.providers;
        let (memory, name) = match location {
            Location::Host => (0, "the host".to_owned()),
            Location::Provider { device_id } => (
                1 + providers
                    .iter()
                    .take_while(|provider| provider.device_id != device_id)
                    .count(),
                format!("provider {device_id}"),
            ),
        };
        let what = time.map_or("any plan".to_owned(), |node| {
            format!("what {} needs", place("node", node, &nodes[node].identity))
        });
        let message = format!("the {} bytes of {name} are too few for {what}", room.most);
        Infeasible {
            shortfalls: Vec::new(),
            limit: Limit::Memory(MemoryId::new(memory)),
            region: time.map(RegionId::new),
            message,
        }
    }
}

/// The amounts that a node may have to evict, zero first, given each live node's possible sizes. `None` if
/// it never has to.
fn eviction_levels<S: Iterator<Item = u64> + Clone>(
    live: impl Iterator<Item = S> + Clone,
    room: Room,
) -> Option<Vec<u64>> {
    let largest = live
        .clone()
        .filter_map(Iterator::max)
        .fold(0, u64::saturating_add);
    let most = largest
        .checked_sub(room.free)
        .filter(|&excess| excess > 0)?
        .min(room.most - room.free);
    let mut totals = vec![0u64];
    for sizes in live {
        totals = totals
            .iter()
            .flat_map(|total| sizes.clone().filter_map(|size| total.checked_add(size)))
            .filter(|&total| total <= room.most)
            .collect();
        totals.sort_unstable();
        totals.dedup();
        if totals.len() > 4 * EVICTION_LEVELS {
            break;
        }
    }
    let exact: Vec<u64> = totals
        .iter()
        .filter_map(|total| total.checked_sub(room.free))
        .filter(|&excess| excess > 0)
        .collect();
    if totals.len() <= 4 * EVICTION_LEVELS && exact.len() <= EVICTION_LEVELS {
        return Some([0].into_iter().chain(exact).collect());
    }
    Some(
        (0..=EVICTION_LEVELS as u128)
            .map(|step| (u128::from(most) * step / EVICTION_LEVELS as u128) as u64)
            .collect(),
    )
}
