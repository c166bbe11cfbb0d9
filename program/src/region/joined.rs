//! A run of regions as one region.

use rustc_hash::FxHashSet;
use smallvec::SmallVec;

use super::{Body, Region};
use crate::graph::{NodeId, Primitive, ValueId};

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
        Self {
            inputs: read.filter(|&input| seen.insert(input)).collect(),
            outputs: written.filter(|&output| is_wanted(output)).collect(),
            body: Body::Single {
                primitive: Primitive::Opaque(u32::MAX),
                operands: SmallVec::new(),
            },
            nodes,
            graph,
        }
    }
}
