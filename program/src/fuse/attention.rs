//! Joins a matmul, the row-wise work on it and the matmul that follows into one region.
//!
//! Any work along the rows will do, so scaling, masks and every way of writing a softmax need no patterns of their own.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::assemble::Boundary;
use super::{FusionOptions, space};
use crate::graph::{MapOp, Primitive, ValueId};
use crate::region::{Access, Attention, Body, Code, Kernel, MatMul, Op, Region, Slot};
use crate::tensor::{DType, View};

pub(super) fn join(regions: &mut Vec<Region>, options: FusionOptions<'_>) {
    let starts = |region: &Region| scores_of(region).is_some() || result_of(&region.body).is_some();
    if !regions.iter().any(starts) {
        return;
    }
    let only_readers = only_readers(regions);
    let mut is_joined = vec![false; regions.len()];
    let next = |regions: &[Region], at: usize| {
        let reader = only_readers.get(&regions[at].outputs[0]).copied().flatten()?;
        let source = |region: &Region| region.graph[region.nodes[0]].source;
        options
            .may_share(source(&regions[at]), source(&regions[reader]))
            .then_some(reader)
    };
    for first in 0..regions.len() {
        let mut at = first;
        for step in [with_values, with_transposed_result] {
            let Some(reader) = next(regions, at).filter(|_| !is_joined[at]) else {
                break;
            };
            if let Some(joined) = step(&regions[at], &regions[reader]) {
                regions[reader] = joined;
                is_joined[at] = true;
                at = reader;
            }
        }
    }
    let mut is_joined = is_joined.into_iter();
    regions.retain(|_| is_joined.next() == Some(false));
}

/// For each value that regions read: the one that does, if it is alone and the caller does not want the value too.
fn only_readers(regions: &[Region]) -> FxHashMap<ValueId, Option<usize>> {
    let mut readers: FxHashMap<_, _> = regions[0]
        .graph
        .outputs
        .iter()
        .map(|&output| (output, None))
        .collect();
    for (position, region) in regions.iter().enumerate() {
        for &input in &region.inputs {
            readers
                .entry(input)
                .and_modify(|reader| *reader = None)
                .or_insert(Some(position));
        }
    }
    readers
}

/// A matmul of two computed values with one row-wise result of its own size. With a weight, it is a layer.
fn scores_of(region: &Region) -> Option<(&MatMul, &Kernel)> {
    let Body::MatMul {
        matmul,
        epilogue: Some(kernel),
    } = &region.body
    else {
        return None;
    };
    let [output] = region.outputs[..] else { return None };
    let stored = kernel
        .accesses
        .iter()
        .find(|access| access.slot == Slot::Output(0))?;
    let fits = kernel.row_axes > 0
        && (matmul.left.dtype, stored.dtype) == (DType::F32, DType::F32)
        && stored.view.is_whole(region.graph[output].len())
        && region.value(matmul.right.slot)?.constant().is_none();
    fits.then_some((matmul, kernel))
}

fn with_values(first: &Region, second: &Region) -> Option<Region> {
    let (scores, kernel) = scores_of(first)?;
    let Body::MatMul { epilogue: None, .. } = second.body else {
        return None;
    };
    let (graph, node) = (&first.graph, &first.graph[second.nodes[0]]);
    let [weights, values] = &node.operands[..] else {
        return None;
    };
    let fits = weights.value == first.outputs[0]
        && values.value != weights.value
        && weights.shape() == &graph[graph[first.nodes[0]].result()].shape[..]
        && weights.view.is_whole(kernel.elements());
    if !fits {
        return None;
    }
    let mut boundary = Boundary {
        inputs: first.inputs.clone(),
        outputs: second.outputs.clone(),
    };
    let attention = Attention {
        scores: scores.clone(),
        weights: storing_in_place(kernel)?,
        values: boundary.read(values),
        result: Access {
            slot: Slot::Output(0),
            dtype: DType::F32,
            view: View::dense(&graph[node.result()].shape),
        },
    };
    Some(Region {
        graph: graph.clone(),
        nodes: first.nodes.iter().chain(&second.nodes).copied().collect(),
        inputs: boundary.inputs,
        outputs: boundary.outputs,
        body: Body::Attention(Box::new(attention)),
        is_in_place: false,
    })
}

/// The kernel with its one store, which is its last instruction and last access, turned to the matmul.
fn storing_in_place(kernel: &Kernel) -> Option<Kernel> {
    let matmul = kernel
        .accesses
        .iter()
        .position(|access| access.slot == Slot::Accumulator)?;
    let mut instructions = kernel.code.instructions.clone();
    instructions.last_mut()?.op = Op::Store(matmul as u16);
    let mut kernel = Kernel {
        code: Arc::new(Code { instructions }),
        ..kernel.clone()
    };
    kernel.accesses.pop();
    Some(kernel)
}

/// Where attention of either form writes its result.
fn result_of(body: &Body) -> Option<&Access> {
    match body {
        Body::Attention(attention) => Some(&attention.result),
        Body::SoftmaxAttention(attention) => Some(&attention.result),
        _ => None,
    }
}

/// Takes in the copy that puts the heads back side by side.
fn with_transposed_result(first: &Region, second: &Region) -> Option<Region> {
    let (result, &[node]) = (result_of(&first.body)?, &second.nodes[..]) else {
        return None;
    };
    let (graph, node) = (&first.graph, &first.graph[node]);
    let is_copy = node.primitive == Primitive::Map(MapOp::Cast) && graph[node.result()].dtype == result.dtype;
    let read = node.operands[0].view.coalesced();
    if !is_copy || !result.view.is_contiguous() || space::repeats(&read, result.view.len()) != Some(1) {
        return None;
    }
    let view = space::inverse(&read).reshaped(&result.view.shape)?;
    view.axes()
        .next_back()
        .filter(|&(size, stride)| size == 1 || stride == 1)?;
    let mut body = first.body.clone();
    match &mut body {
        Body::Attention(attention) => attention.result.view = view,
        Body::SoftmaxAttention(attention) => attention.result.view = view,
        _ => return None,
    }
    Some(Region {
        graph: graph.clone(),
        nodes: first.nodes.iter().chain(&second.nodes).copied().collect(),
        inputs: first.inputs.clone(),
        outputs: second.outputs.clone(),
        body,
        is_in_place: false,
    })
}
