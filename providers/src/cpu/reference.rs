//! The plain evaluator as a candidate: always legal, and the oracle for the others.

use placewise_cost_model::Work;
use placewise_placement::CandidateKind;
use placewise_program::ProgramError;
use placewise_program::graph::{Graph, Node, Primitive};
use placewise_program::reference::evaluate_nodes;
use placewise_program::region::Region;

use super::prior;
use crate::contract::{Buffers, Executable, Fault, MemorySpace, Offer, Queue};

pub(super) const NAME: &str = "reference";

pub(super) fn offer(region: &Region) -> Offer {
    let graph = &*region.graph;
    let nodes = region.nodes.iter().map(|&node| &graph[node]);
    let bytes: usize = nodes.clone().map(|node| graph[node.result()].bytes()).sum();
    let operations = nodes.map(|node| operations(graph, node)).sum();
    let work =
        Work::new(prior::REFERENCE, operations, 2 * bytes as u64).with_launches(region.nodes.len() as u32);
    Offer::new(NAME, CandidateKind::SharedRuntime, MemorySpace::Host, [work])
}

fn operations(graph: &Graph, node: &Node) -> f64 {
    /// A multiply-add in a plain loop, against handling one element of any type.
    const MULTIPLY_ADD: f64 = 0.1;
    let results = graph[node.result()].len() as f64;
    let read: f64 = node
        .operands
        .iter()
        .map(|operand| operand.view.len() as f64)
        .sum();
    let inner = match &node.primitive {
        Primitive::Pool { window, .. } => window.size.iter().product::<usize>() as f64,
        Primitive::ArgSort { .. } => return read * (1.0 + read.log2()),
        _ => MULTIPLY_ADD * node.multiply_adds_per_result().unwrap_or(0) as f64,
    };
    read + results * (1.0 + inner)
}

pub(super) struct Reference(pub(super) Region);

// SAFETY: it touches only the buffers that it is given, and writes every byte of its outputs.
unsafe impl Executable for Reference {
    unsafe fn run(&self, _queue: &mut dyn Queue, buffers: Buffers<'_>) -> Result<(), Fault> {
        let Region {
            graph,
            nodes,
            inputs,
            outputs,
            ..
        } = &self.0;
        let given = |value| {
            let position = inputs.iter().position(|&input| input == value);
            // SAFETY: the inputs are live host memory that nothing writes during the run.
            position.map_or(&[][..], |position| unsafe { buffers.inputs[position].as_slice() })
        };
        let results = evaluate_nodes(graph, nodes.iter().copied(), given).map_err(|error| {
            let node = &graph[error.node];
            match error.cause {
                ProgramError::TooLarge { .. } => Fault::OutOfMemory {
                    bytes: graph[node.result()].bytes(),
                },
                cause => Fault::Program {
                    operator: node.source,
                    cause: cause.into(),
                },
            }
        })?;
        for (value, span) in outputs.iter().zip(buffers.outputs) {
            let bytes = results[value].bytes();
            // SAFETY: an output is live host memory that overlaps nothing.
            unsafe { span.part(0, bytes.len()).as_mut_slice() }.copy_from_slice(bytes);
        }
        Ok(())
    }
}
