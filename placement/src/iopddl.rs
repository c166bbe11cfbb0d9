//! Instances of the IOPDDL contest (ASPLOS and EuroSys 2025), which let the solver be measured in public.
//!
//! ```
//! use placewise_placement::{Solver, iopddl::Instance};
//!
//! let instance = Instance::from_json(r#"{"problem": {
//!     "nodes": {"intervals": [[0, 2], [1, 3]], "costs": [[1, 5], [1, 3]], "usages": [[8, 1], [8, 1]]},
//!     "edges": {"nodes": [[0, 1]], "costs": [[0, 1, 1, 0]]},
//!     "usage_limit": 10}}"#)?;
//! let answer = instance.solve(&Solver::new())?;
//! assert_eq!((answer.strategies, answer.cost), (vec![0, 1], 5));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

use serde::Deserialize;

use crate::network::{Demand, FORBIDDEN, Network, Pair, admit, cost};
use crate::problem::validate::{Verdict, exists, require};
use crate::solver::{self, InfeasibleCore};
use crate::{FormatError, Infeasible, Limit, MemoryId, ProblemError, SolveError, Solver, StopReason, json};

/// The contest writes this, or more, for a strategy or a pair of strategies that may not be used.
const FORBIDDING_COST: u64 = 1_000_000_000_000_000_000;

#[derive(Deserialize)]
struct Document {
    problem: Graph,
}

#[derive(Clone, Debug, Deserialize)]
struct Graph {
    nodes: Nodes,
    edges: Edges,
    usage_limit: Option<u64>,
}

#[derive(Clone, Debug, Deserialize)]
struct Nodes {
    intervals: Vec<[u64; 2]>,
    costs: Vec<Vec<u64>>,
    usages: Vec<Vec<u64>>,
}

#[derive(Clone, Debug, Deserialize)]
struct Edges {
    nodes: Vec<[usize; 2]>,
    costs: Vec<Vec<u64>>,
}

/// A consistent instance: nodes with strategies, costs on nodes and edges, and a limit on usage over time.
#[derive(Clone, Debug)]
pub struct Instance(Graph);

/// A valid choice of strategies.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Answer {
    /// The position of each node's strategy.
    pub strategies: Vec<u32>,
    /// The contest's objective.
    pub cost: u64,
    /// No valid choice costs less.
    pub lower_bound: u64,
    /// Why the search ended.
    pub stop: StopReason,
}

impl Instance {
    /// Reads the contest's JSON.
    pub fn from_json(json: impl AsRef<[u8]>) -> Result<Self, FormatError> {
        let graph = json::read::<Document>(json.as_ref(), "IOPDDL instance")?.problem;
        let Graph { nodes, edges, .. } = &graph;
        let count = nodes.costs.len();
        let lists_agree = nodes.intervals.len() == count
            && nodes.usages.len() == count
            && edges.nodes.len() == edges.costs.len();
        require(
            lists_agree,
            "has lists of nodes, or of edges, that differ in length",
        )
        .map_err(|cause| ProblemError::new("the instance", cause))?;
        for node in 0..count {
            graph
                .validate_node(node)
                .map_err(|cause| ProblemError::new(format!("node {node}"), cause))?;
        }
        for edge in 0..edges.nodes.len() {
            graph
                .validate_edge(edge)
                .map_err(|cause| ProblemError::new(format!("edge {edge}"), cause))?;
        }
        Ok(Self(graph))
    }

    /// Finds the cheapest strategies that it can within the solver's budget, and checks them.
    pub fn solve(&self, solver: &Solver<'_>) -> Result<Answer, SolveError> {
        let (network, times) = self.0.lower()?;
        let found = solver::solve(&network, solver, || {
            let (limit, message) = match solver::infeasible_core(&network, network.limits.len(), solver) {
                InfeasibleCore::Resource { time: Some(slot), .. } => (
                    Limit::Memory(MemoryId::HOST),
                    format!("the usage limit is too low at time {}", times[slot]),
                ),
                InfeasibleCore::Resource { .. } | InfeasibleCore::Resources => {
                    (Limit::Memory(MemoryId::HOST), "the usage limit is too low".into())
                }
                InfeasibleCore::Constraints => (
                    Limit::Candidates,
                    "every choice of strategies has a forbidden cost".into(),
                ),
            };
            Infeasible {
                shortfalls: Vec::new(),
                limit,
                region: None,
                message,
            }
        })?;
        found.confirm(self.0.evaluate(&found.labels))?;
        Ok(Answer {
            cost: found.cost,
            lower_bound: found.bound,
            stop: found.stop,
            strategies: found.labels,
        })
    }
}

impl Graph {
    fn validate_node(&self, node: usize) -> Verdict {
        let Nodes {
            intervals,
            costs,
            usages,
        } = &self.nodes;
        require(!costs[node].is_empty(), "has no strategy")?;
        require(
            costs[node].len() == usages[node].len(),
            "has different numbers of costs and usages",
        )?;
        require(
            intervals[node][0] <= intervals[node][1],
            "has an interval that ends before it starts",
        )
    }

    fn validate_edge(&self, edge: usize) -> Verdict {
        let ends = self.edges.nodes[edge];
        let strategies = &self.nodes.costs;
        ends.iter()
            .try_for_each(|&node| exists("node", node, strategies.len()))?;
        let pairs = strategies[ends[0]].len().checked_mul(strategies[ends[1]].len());
        require(
            pairs == Some(self.edges.costs[edge].len()),
            "needs one cost for each pair of its nodes' strategies",
        )
    }

    /// The network, and the time at which each of its slots starts.
    fn lower(&self) -> Result<(Network, Vec<u64>), SolveError> {
        let lowered = |&entry: &u64| {
            if entry < FORBIDDING_COST {
                cost(entry)
            } else {
                FORBIDDEN
            }
        };
        admit(
            self.nodes
                .costs
                .iter()
                .chain(&self.edges.costs)
                .map(Vec::len)
                .sum(),
        )?;
        let mut network = Network::default();
        for costs in &self.nodes.costs {
            network.unary.push(costs.iter().map(lowered));
        }
        for (&[first, second], costs) in self.edges.nodes.iter().zip(&self.edges.costs) {
            if first == second {
                let diagonal = costs.iter().step_by(network.labels(first) + 1);
                for (sum, entry) in network.unary.get_mut(first).iter_mut().zip(diagonal) {
                    *sum += lowered(entry);
                }
            } else {
                network.pairs.push(Pair {
                    first: first as u32,
                    second: second as u32,
                });
                network.tables.push(costs.iter().map(lowered));
            }
        }
        // Usage can only peak when an interval starts.
        let mut times: Vec<u64> = self.nodes.intervals.iter().map(|interval| interval[0]).collect();
        times.sort_unstable();
        times.dedup();
        if let Some(limit) = self.usage_limit {
            network.limits = vec![limit; times.len()];
            for (interval, usages) in self.nodes.intervals.iter().zip(&self.nodes.usages) {
                let [from, until] = interval.map(|end| times.partition_point(|&time| time < end) as u32);
                for &bytes in usages {
                    network
                        .demands
                        .push((from < until).then_some(Demand { from, until, bytes }));
                }
            }
        }
        Ok((network, times))
    }

    /// The contest's objective, straight from the instance, or `None` if the strategies are not valid.
    fn evaluate(&self, strategies: &[u32]) -> Option<u64> {
        let pick = |node: usize| strategies[node] as usize;
        let mut changes = Vec::new();
        for (node, &[start, end]) in self.nodes.intervals.iter().enumerate() {
            let usage = i128::from(self.nodes.usages[node][pick(node)]);
            changes.extend([(start, usage), (end, -usage)]);
        }
        changes.sort_unstable();
        let limit = self.usage_limit.map_or(i128::MAX, i128::from);
        changes.iter().try_fold(0, |used, (_, change)| {
            Some(used + change).filter(|&used| used <= limit)
        })?;
        let nodes = self
            .nodes
            .costs
            .iter()
            .enumerate()
            .map(|(node, costs)| costs[pick(node)]);
        let edges = self.edges.nodes.iter().zip(&self.edges.costs);
        let edges = edges.map(|(&[first, second], costs)| {
            costs[pick(first) * self.nodes.costs[second].len() + pick(second)]
        });
        nodes.chain(edges).try_fold(0u64, |sum, entry| {
            sum.checked_add(entry).filter(|_| entry < FORBIDDING_COST)
        })
    }
}
