//! A run of regions as one region.

use std::sync::Arc;

use rustc_hash::FxHashSet;
use smallvec::SmallVec;

use super::{Body, Region};
use crate::graph::{Graph, NodeId, Primitive, ValueId};

impl Region {
    /// The work of consecutive regions of one graph, for a provider that fuses by itself. Only its nodes describe it:
    /// its body is opaque. `is_wanted` says whether a value is read after the run, or is an output of the graph.
    pub fn joined(run: &[Self], is_wanted: impl Fn(ValueId) -> bool) -> Self {
        let mut nodes: SmallVec<[NodeId; 8]> = run
            .iter()
            .flat_map(|region| region.nodes.iter().copied())
            .collect();
        nodes.sort_unstable();
        nodes.dedup();
        let graph = run[0].graph.clone();
        let mut seen: FxHashSet<_> = nodes
            .iter()
            .flat_map(|&node| graph[node].results.iter().copied())
            .collect();
        let read = run.iter().flat_map(|region| region.inputs.iter().copied());
        let written = run.iter().flat_map(|region| region.outputs.iter().copied());
        let inputs = read.filter(|&input| seen.insert(input)).collect();
        let outputs = written.filter(|&output| is_wanted(output)).collect();
        Self::of_nodes(graph, nodes, inputs, outputs)
    }

    /// A region that only its nodes describe.
    pub(crate) fn of_nodes(
        graph: Arc<Graph>,
        nodes: SmallVec<[NodeId; 8]>,
        inputs: SmallVec<[ValueId; 4]>,
        outputs: SmallVec<[ValueId; 2]>,
    ) -> Self {
        let body = Body::Single {
            primitive: Primitive::Opaque(u32::MAX),
            operands: SmallVec::new(),
        };
        Self {
            graph,
            nodes,
            inputs,
            outputs,
            body,
            is_in_place: false,
        }
    }
}
