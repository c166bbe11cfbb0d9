//! Finds the scatters that can update a donated input where it lies.

use crate::graph::{Graph, Primitive};
use crate::region::{Body, Region};

/// Such a scatter is the input's last reader, reads it only as its data, and gives an output of the graph.
pub(super) fn mark(graph: &Graph, regions: &mut [Region]) {
    for &input in &graph.donated {
        let Some(region) = regions.iter_mut().rfind(|region| region.inputs.contains(&input)) else {
            continue;
        };
        if let Body::Single {
            primitive: Primitive::Scatter { .. },
            operands,
        } = &region.body
        {
            let (data, others) = (&operands[0], &operands[1..]);
            region.is_in_place |= region.inputs[0] == input
                && data.view.is_whole(graph[input].len())
                && others.iter().all(|other| other.slot != data.slot)
                && graph.outputs.contains(&region.outputs[0]);
        }
    }
}
