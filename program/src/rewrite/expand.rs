//! Writes the typed primitives out as plain ones, which every provider runs.
//!
//! A plain matmul, convolution or pool has no half-precision operand, no 8-bit convolution and no channels-last
//! result. A quantised matmul and attention are never plain.

use std::sync::Arc;

use super::rewriter::{Built, Rewriter, permuted};
use crate::graph::{
    BinaryOp, Graph, GraphBuilder, Layout, Node, NodeId, Operand, Primitive, QuantizedWeight, ReduceOp,
    Softmax, UnaryOp,
};
use crate::region::Region;
use crate::tensor::{DType, Scalar, View};

/// The graph with plain primitives only. Half-precision weights are widened once, as constants.
pub fn expand(graph: &Graph) -> Option<Graph> {
    if graph.nodes.iter().all(is_plain) {
        return None;
    }
    Rewriter::run(graph, expand_node).ok()
}

impl Region {
    /// The same work in plain primitives, or `None` if it has no others. The result has a graph of its own and an
    /// opaque body, and its inputs and outputs keep their positions. Weights are converted each time that it runs.
    pub fn expanded(&self) -> Option<Self> {
        if self.nodes.iter().all(|&node| is_plain(&self.graph[node])) {
            return None;
        }
        let mut rewriter = Rewriter::new(&self.graph, &self.inputs).ok()?;
        rewriter.new.folds_constants = false;
        let inputs = self
            .inputs
            .iter()
            .map(|&input| rewriter.value(input).value)
            .collect();
        for &node in &self.nodes {
            rewriter.visit(&self.graph[node], &mut expand_node).ok()?;
        }
        let graph = Arc::new(rewriter.finish(&self.outputs).ok()?);
        let nodes = (0..graph.nodes.len() as u32).map(NodeId).collect();
        let outputs = graph.outputs.iter().copied().collect();
        Some(Self::of_nodes(graph, nodes, inputs, outputs))
    }
}

fn is_plain(node: &Node) -> bool {
    let dtype = || node.operands[0].dtype;
    match &node.primitive {
        Primitive::MatMul => !dtype().is_half(),
        Primitive::Conv(params) => dtype().size() >= 4 && params.layout == Layout::ChannelsFirst,
        Primitive::Pool { layout, .. } => !dtype().is_half() && *layout == Layout::ChannelsFirst,
        Primitive::QuantizedMatMul(_) | Primitive::Attention(_) => false,
        _ => true,
    }
}

fn expand_node(rewriter: &mut Rewriter<'_>, node: &Node) -> Built<Option<Operand>> {
    if is_plain(node) {
        return Ok(None);
    }
    let (operands, dtype) = (rewriter.operands(node)?, rewriter.old[node.result()].dtype);
    let graph = &mut rewriter.new;
    let wide = if dtype.is_half() { DType::F32 } else { dtype };
    let mut first = graph.cast(&operands[0], wide)?;
    let result = match &node.primitive {
        Primitive::Conv(params) => {
            if params.input_zero_point != 0 {
                let zero = graph.scalar(Scalar::of(params.input_zero_point));
                first = graph.binary(BinaryOp::Sub, &first, &zero)?;
            }
            let weights = graph.cast(&operands[1], wide)?;
            let sums = graph.conv(&first, &weights, params.window.clone(), params.groups)?;
            permuted(&sums, &params.layout.order(sums.rank()))
        }
        Primitive::Pool { window, op, layout } => {
            let pooled = graph.pool(*op, &first, (**window).clone())?;
            permuted(&pooled, &layout.order(pooled.rank()))
        }
        Primitive::QuantizedMatMul(format) => {
            let weight = QuantizedWeight {
                packed: operands[1].clone(),
                scales: operands[2].clone(),
                zero_points: operands.get(3).cloned(),
                format: *format,
            };
            let folded = std::mem::replace(&mut graph.folds_constants, false);
            let right = graph.dequantized(&weight, first.shape()[1])?;
            graph.folds_constants = folded;
            graph.matmul(&first, &permuted(&right, &[1, 0]))?
        }
        Primitive::Attention(softmax) => attention(graph, &first, &operands[1..], *softmax)?,
        _ => {
            let right = widened_in_place(graph, &operands[1])?;
            graph.matmul(&first, &right)?
        }
    };
    graph.convert(&result, dtype).map(Some)
}

/// Widens a transposed operand without moving its elements.
fn widened_in_place(graph: &mut GraphBuilder<'_>, operand: &Operand) -> Built {
    let shape = graph.value(operand.value).shape.clone();
    if operand.view.distinct_len() < shape.iter().product() {
        return graph.widened(operand);
    }
    let whole = graph.widened(&operand.with_view(View::dense(&shape)))?;
    Ok(whole.with_view(operand.view.clone()))
}

/// Whether each of `n` keys lies within attention's length. The positions are counted, since a region's parts can have
/// no new weight.
fn counted_keys(graph: &mut GraphBuilder<'_>, length: &Operand, n: usize) -> Built {
    let (one, ones) = (
        graph.scalar(Scalar::of(1i64)),
        graph.filled(Scalar::of(1i64), &[n])?,
    );
    let (ones, length) = (graph.deferred(&ones)?, graph.binary(BinaryOp::Max, length, &one)?);
    let ranks = graph.scan(&ones)?;
    graph.binary(BinaryOp::LessOrEqual, &ranks, &length)
}

/// `others` are the keys, the values, the masks and the length.
fn attention(graph: &mut GraphBuilder<'_>, queries: &Operand, others: &[Operand], softmax: Softmax) -> Built {
    const KEYS: [usize; 1] = [4];
    let (keys, mut values) = (graph.widened(&others[0])?, graph.widened(&others[1])?);
    let [scale, zero, one, hidden] = [softmax.scale.to_f64(), 0.0, 1.0, f64::NEG_INFINITY]
        .map(|number| graph.scalar(Scalar::from_f64(DType::F32, number)));
    let mut scores = graph.matmul(queries, &permuted(&keys, &[0, 1, 2, 4, 3]))?;
    if softmax.scale.to_f64() != 1.0 {
        scores = graph.binary(BinaryOp::Mul, &scores, &scale)?;
    }
    for mask in &others[2..] {
        scores = if mask.dtype == DType::Bool {
            graph.select(mask, &scores, &hidden)?
        } else if mask.dtype == DType::I64 {
            let counts = counted_keys(graph, mask, values.shape()[3])?;
            let by_row = counts.with_view(View::from_axes(
                counts.view.offset,
                counts.view.axes().chain([(1, 0)]),
            ));
            values = graph.select(&by_row, &values, &zero)?;
            graph.select(&counts, &scores, &hidden)?
        } else {
            let bias = graph.widened(mask)?;
            graph.binary(BinaryOp::Add, &scores, &bias)?
        };
    }
    let mut peak = graph.reduce(ReduceOp::Max, &scores, &KEYS, true)?;
    if softmax.zeroes_masked_rows {
        let is_masked = graph.binary(BinaryOp::Equal, &peak, &hidden)?;
        peak = graph.select(&is_masked, &zero, &peak)?;
    }
    let shifted = graph.binary(BinaryOp::Sub, &scores, &peak)?;
    let powers = graph.unary(UnaryOp::Exp, &shifted)?;
    let mut total = graph.reduce(ReduceOp::Sum, &powers, &KEYS, true)?;
    if softmax.zeroes_masked_rows {
        // Any other row's total is at least its peak's power, which is 1.
        total = graph.binary(BinaryOp::Max, &total, &one)?;
    }
    let reciprocal = graph.binary(BinaryOp::Div, &one, &total)?;
    let probabilities = graph.binary(BinaryOp::Mul, &powers, &reciprocal)?;
    graph.matmul(&probabilities, &values)
}
