//! Chooses the elimination order by the min-size heuristic, so that tables stay small.

use rustc_hash::FxHashSet;
use smallvec::SmallVec;

use crate::lists::Lists;
use crate::network::Network;

/// Sizes are compared as logarithms, in these parts of a bit.
const BIT: u64 = 256;
/// Neighbour lists longer than this are searched once for each pair, and remembered.
const SHORT_LIST: usize = 24;
/// The rank of a variable with one label, which needs no elimination.
pub(super) const FIXED: u32 = u32::MAX;

pub(super) struct Order {
    /// The variables, in the order of their elimination.
    pub sequence: Vec<u32>,
    /// Each variable's position in the sequence, or [`FIXED`].
    pub ranks: Vec<u32>,
    /// For each position, the later variables that its table ranges over, by rank.
    pub scopes: Lists<u32>,
    /// The number of label combinations that elimination visits.
    pub work: u64,
}

/// The graph of which variables share a cost, which grows as they are eliminated.
pub(super) struct Graph {
    nodes: Vec<Node>,
    joined_hubs: FxHashSet<(u32, u32)>,
    /// Steps taken, for the budget.
    pub steps: usize,
}

struct Node {
    /// May still list variables that are gone.
    neighbours: SmallVec<[u32; 6]>,
    labels: u32,
    own_weight: u32,
    /// The logarithm of the combinations of its own and its neighbours' labels.
    weight: u64,
    gone: bool,
}

fn weight_of(count: u64) -> u64 {
    // A straight line between powers of two is close enough, and the same on every platform.
    let power = u64::from(count.max(1).ilog2());
    power * BIT + ((u128::from(count.max(1)) * u128::from(BIT)) >> power) as u64 - BIT
}

impl Graph {
    pub fn of(network: &Network) -> Self {
        let node = |labels: usize| {
            let weight = weight_of(labels as u64);
            Node {
                neighbours: SmallVec::new(),
                labels: labels as u32,
                own_weight: weight as u32,
                weight,
                gone: labels < 2,
            }
        };
        let nodes = (0..network.variables())
            .map(|variable| node(network.labels(variable)))
            .collect();
        let mut graph = Self {
            nodes,
            joined_hubs: FxHashSet::default(),
            steps: 0,
        };
        for pair in &network.pairs {
            graph.join(pair.first, pair.second);
        }
        graph
    }

    #[inline]
    fn join(&mut self, a: u32, b: u32) {
        let (first, second) = (&self.nodes[a as usize], &self.nodes[b as usize]);
        if first.gone || second.gone {
            return;
        }
        let (shorter, wanted) = if first.neighbours.len() <= second.neighbours.len() {
            (first, b)
        } else {
            (second, a)
        };
        let remembered =
            shorter.neighbours.len() > SHORT_LIST && !self.joined_hubs.insert((a.min(b), a.max(b)));
        self.steps += 1;
        if remembered || shorter.neighbours.contains(&wanted) {
            return;
        }
        for (node, other) in [(a, b), (b, a)] {
            let added = self.nodes[other as usize].own_weight;
            let node = &mut self.nodes[node as usize];
            node.neighbours.push(other);
            node.weight += u64::from(added);
        }
    }

    fn join_all(&mut self, variables: &[u32]) {
        for (position, &a) in variables.iter().enumerate() {
            for &b in &variables[..position] {
                self.join(a, b);
            }
        }
    }

    /// Takes a variable out, and leaves its remaining neighbours in `scope`.
    fn remove(&mut self, variable: u32, scope: &mut Vec<u32>) {
        let node = &mut self.nodes[variable as usize];
        node.gone = true;
        let neighbours = std::mem::take(&mut node.neighbours);
        let weight = node.own_weight;
        scope.clear();
        self.steps += neighbours.len() + 1;
        for &neighbour in &neighbours {
            let other = &mut self.nodes[neighbour as usize];
            if !other.gone {
                other.weight -= u64::from(weight);
                scope.push(neighbour);
            }
        }
    }

    /// Orders the variables, smallest table first. Gives up once they visit more than `most` combinations.
    pub fn order(&mut self, most: u64) -> Option<Order> {
        let count = self.nodes.len();
        let mut order = Order {
            sequence: Vec::with_capacity(count),
            ranks: vec![FIXED; count],
            scopes: Lists::with_capacity(count, 2 * count),
            work: 0,
        };

        let mut waiting: Vec<u32> = (0..count as u32).collect();
        let (mut ready, mut scope) = (Vec::new(), Vec::new());
        loop {
            self.steps += waiting.len();
            waiting.retain(|&variable| !self.nodes[variable as usize].gone);
            let weights = waiting
                .iter()
                .map(|&variable| self.nodes[variable as usize].weight);
            let Some(lightest) = weights.min() else { break };
            // Sweeping with a rising threshold takes linear time and keeps the variables' own locality.
            let threshold = lightest + BIT / 2;
            for &start in &waiting {
                ready.push(start);
                while let Some(variable) = ready.pop() {
                    let node = &self.nodes[variable as usize];
                    if !node.gone && node.weight <= threshold {
                        self.eliminate(variable, &mut scope, &mut order, most)?;
                        ready.extend_from_slice(&scope);
                    }
                }
            }
        }
        for position in 0..order.sequence.len() {
            order
                .scopes
                .get_mut(position)
                .sort_unstable_by_key(|&variable| order.ranks[variable as usize]);
        }
        Some(order)
    }

    fn eliminate(&mut self, variable: u32, scope: &mut Vec<u32>, order: &mut Order, most: u64) -> Option<()> {
        self.remove(variable, scope);
        let labels = scope
            .iter()
            .chain([&variable])
            .map(|&member| u64::from(self.nodes[member as usize].labels));
        order.work = order
            .work
            .checked_add(labels.fold(1, u64::saturating_mul))
            .filter(|&work| work <= most)?;
        self.join_all(scope);
        order.ranks[variable as usize] = order.sequence.len() as u32;
        order.sequence.push(variable);
        order.scopes.push(scope.iter().copied());
        Some(())
    }
}
