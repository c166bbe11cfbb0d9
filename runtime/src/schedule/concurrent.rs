//! Groups independent launches of the host, so that they run on several threads at once.

use petgraph::Direction::Incoming;
use petgraph::graph::DiGraph;
use rustc_hash::FxHashMap;

use super::{Launch, Op, Schedule};
use crate::devices::DeviceId;
use crate::planning::PricedOffer;

/// A short launch does not repay waking a thread for it.
pub(super) fn is_worth_a_thread(priced: &PricedOffer) -> bool {
    const MIN_CONCURRENT_NS: u64 = 20_000;
    priced.cost.total_ns().is_none_or(|ns| ns >= MIN_CONCURRENT_NS)
}

/// Sorts each stretch of the host's launches by depth in their dependency graph, and groups up to `max_group` of one
/// depth into one op. `slots` has the location behind each slot.
pub(super) fn group(schedule: &mut Schedule, slots: &[usize], offers: &[PricedOffer], max_group: usize) {
    let is_on_host = |op: &Op| matches!(op, Op::Launch(_)) && schedule.device_of(op) == DeviceId::HOST;
    let is_long = |&launch: &usize| is_worth_a_thread(&offers[launch]);
    let mut ops = Vec::with_capacity(schedule.ops.len());
    for stretch in schedule.ops.chunk_by(|a, b| is_on_host(a) && is_on_host(b)) {
        if let [op] = stretch {
            ops.push(op.clone());
            continue;
        }
        for level in levels(&dependencies(stretch, &schedule.launches, slots)) {
            let (long, short): (Vec<_>, Vec<_>) = level.into_iter().partition(is_long);
            ops.extend(short.into_iter().map(Op::Launch));
            ops.extend(long.chunks(max_group).map(|launches| match launches {
                [alone] => Op::Launch(*alone),
                _ => Op::Concurrent(launches.to_vec()),
            }));
        }
    }
    schedule.ops = ops;
}

/// A node for each launch, in order, and an edge from the writer of a location to each of its readers.
fn dependencies(ops: &[Op], launches: &[Launch], slots: &[usize]) -> DiGraph<usize, ()> {
    let mut graph = DiGraph::new();
    let mut writers = FxHashMap::default();
    for launch in ops.iter().flat_map(Op::launches) {
        let node = graph.add_node(launch);
        for location in &slots[launches[launch].inputs()] {
            if let Some(&writer) = writers.get(location) {
                graph.add_edge(writer, node, ());
            }
        }
        writers.extend(
            slots[launches[launch].outputs()]
                .iter()
                .map(|&location| (location, node)),
        );
    }
    graph
}

/// The launches at each depth, none of which needs another.
fn levels(graph: &DiGraph<usize, ()>) -> Vec<Vec<usize>> {
    let mut levels: Vec<Vec<usize>> = Vec::new();
    let mut depths = Vec::with_capacity(graph.node_count());
    for node in graph.node_indices() {
        let writers = graph.neighbors_directed(node, Incoming);
        let depth: usize = writers
            .map(|writer| depths[writer.index()] + 1)
            .max()
            .unwrap_or(0);
        depths.push(depth);
        levels.resize_with(levels.len().max(depth + 1), Vec::new);
        levels[depth].push(graph[node]);
    }
    levels
}
