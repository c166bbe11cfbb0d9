//! Exact minimisation by a minimum cut, for networks whose pair costs are submodular in the order of their
//! labels. The host against one device is such a network, however tangled its graph.
//!
//! A variable with `k` labels is a chain of `k - 1` nodes (Ishikawa's construction). Node `i` lies on the
//! sink's side when the label is above `i`.

use super::Budget;
use crate::lists::Lists;
use crate::network::{FORBIDDEN, Network};

/// Stands for a forbidden cost: above any sum of real ones, and far below overflow.
const HUGE: i128 = 1 << 84;
const UNREACHED: u32 = u32::MAX;

/// The best labels, ignoring capacity. `None` if the costs are not submodular or the budget ends.
pub(super) fn minimise(network: &Network, budget: &mut Budget<'_>) -> Option<Vec<u32>> {
    let whole = |cost: f64| if cost < FORBIDDEN { cost as i128 } else { HUGE };
    // Each label but the first has a node, which says that the variable's label is at least that one.
    let node = |variable: usize, label: usize| network.unary.range(variable).start + label;
    let source = network.unary.items().len();
    let sink = network.unary.items().len() + 1;
    let mut on_sink_side = vec![0; source];
    let mut flow = Flow::default();
    for (index, pair) in network.pairs.iter().enumerate() {
        let (first, second) = (pair.first as usize, pair.second as usize);
        let (rows, columns) = (network.labels(first), network.labels(second));
        let cost = |row: usize, column: usize| whole(network.tables.get(index)[row * columns + column]);
        budget.spend(10 * rows * columns);
        for column in 1..columns {
            on_sink_side[node(second, column)] += cost(rows - 1, column) - cost(rows - 1, column - 1);
        }
        for row in 1..rows {
            on_sink_side[node(first, row)] += cost(row, 0) - cost(row - 1, 0);
            for column in 1..columns {
                match cost(row, column - 1) + cost(row - 1, column)
                    - cost(row, column)
                    - cost(row - 1, column - 1)
                {
                    ..0 => return None,
                    0 => {}
                    apart => flow.add(node(first, row), node(second, column), apart),
                }
            }
        }
    }
    for variable in 0..network.variables() {
        for (label, costs) in (1..).zip(network.unary.get(variable).windows(2)) {
            let here = node(variable, label);
            match on_sink_side[here] + whole(costs[1]) - whole(costs[0]) {
                0 => {}
                dearer @ 1.. => flow.add(source, here, dearer),
                cheaper => flow.add(here, sink, -cheaper),
            }
            if label > 1 {
                flow.add(here - 1, here, HUGE << 32);
            }
        }
    }
    let levels = flow.saturate(source, sink, budget)?;
    let label = |variable| {
        levels[network.unary.range(variable)][1..]
            .iter()
            .filter(|&&level| level == UNREACHED)
            .count() as u32
    };
    Some((0..network.variables()).map(label).collect())
}

/// Arcs in pairs: each is followed by its reverse.
#[derive(Default)]
struct Flow {
    heads: Vec<u32>,
    residual: Vec<i128>,
}

impl Flow {
    fn add(&mut self, from: usize, to: usize, capacity: i128) {
        self.heads.extend([to as u32, from as u32]);
        self.residual.extend([capacity, 0]);
    }

    /// Sends all that can flow (Dinic's method). Returns each node's distance from the source afterwards.
    fn saturate(&mut self, source: usize, sink: usize, budget: &mut Budget<'_>) -> Option<Vec<u32>> {
        let tails = (0..self.heads.len()).map(|arc| (self.heads[arc ^ 1] as usize, arc as u32));
        let leaving = Lists::grouped(sink + 1, tails);
        loop {
            let levels = self.levels(&leaving, source);
            if levels[sink] == UNREACHED {
                return Some(levels);
            }
            let steps = self.block(&leaving, &levels, source, sink);
            budget.spend(4 * (steps + self.heads.len()));
            if budget.is_over() {
                return None;
            }
        }
    }

    fn levels(&self, leaving: &Lists<u32>, source: usize) -> Vec<u32> {
        let mut levels = vec![UNREACHED; leaving.len()];
        levels[source] = 0;
        let mut queue = std::collections::VecDeque::from([source]);
        while let Some(node) = queue.pop_front() {
            for &arc in leaving.get(node) {
                let head = self.heads[arc as usize] as usize;
                if levels[head] == UNREACHED && self.residual[arc as usize] > 0 {
                    levels[head] = levels[node] + 1;
                    queue.push_back(head);
                }
            }
        }
        levels
    }

    /// Fills every shortest path, and returns the steps taken.
    fn block(&mut self, leaving: &Lists<u32>, levels: &[u32], source: usize, sink: usize) -> usize {
        let mut tried = vec![0; leaving.len()];
        let mut path: Vec<usize> = Vec::new();
        let mut steps = 0;
        loop {
            steps += 1;
            let node = path.last().map_or(source, |&arc| self.heads[arc] as usize);
            if node == sink {
                let amount = path.iter().map(|&arc| self.residual[arc]).min().unwrap_or(0);
                for &arc in &path {
                    self.residual[arc] -= amount;
                    self.residual[arc ^ 1] += amount;
                }
                steps += path.len();
                path.truncate(path.iter().position(|&arc| self.residual[arc] == 0).unwrap_or(0));
                continue;
            }
            match leaving.get(node).get(tried[node]).map(|&arc| arc as usize) {
                Some(arc)
                    if self.residual[arc] > 0 && levels[self.heads[arc] as usize] == levels[node] + 1 =>
                {
                    path.push(arc)
                }
                Some(_) => tried[node] += 1,
                None => match path.pop() {
                    Some(arc) => tried[self.heads[arc ^ 1] as usize] += 1,
                    None => return steps,
                },
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use petgraph::algo::ford_fulkerson;
    use petgraph::graph::{DiGraph, NodeIndex};

    use super::*;
    use crate::solver::random::Random;

    #[test]
    fn the_cut_has_the_capacity_of_petgraphs_maximum_flow() {
        for seed in 0..200 {
            let mut random = Random::new(seed);
            let sink = 1 + random.below(40);
            let mut flow = Flow::default();
            let mut graph = DiGraph::<(), u64>::new();
            let nodes: Vec<NodeIndex> = (0..=sink).map(|_| graph.add_node(())).collect();
            for _ in 0..6 * sink {
                let from = random.below(sink + 1);
                let to = (from + 1 + random.below(sink)) % (sink + 1);
                let capacity = random.below(50) as u64;
                flow.add(from, to, capacity.into());
                graph.add_edge(nodes[from], nodes[to], capacity);
            }
            let levels = flow.saturate(0, sink, &mut Budget::new(u64::MAX, None)).unwrap();
            let is_reached = |node: NodeIndex| levels[node.index()] != UNREACHED;
            let crossing = graph
                .raw_edges()
                .iter()
                .filter(|edge| is_reached(edge.source()) && !is_reached(edge.target()));
            let (maximum_flow, _) = ford_fulkerson(&graph, nodes[0], nodes[sink]);
            assert_eq!(
                crossing.map(|edge| edge.weight).sum::<u64>(),
                maximum_flow,
                "seed {seed}"
            );
        }
    }
}
