//! The plain evaluator, one primitive at a time: the oracle for every other candidate, and the constant folder.
//!
//! Float arithmetic is done in `f64` and rounded once for each primitive.

mod arithmetic;
mod attention;
mod indexing;
mod linear;

use rustc_hash::FxHashMap;

pub use arithmetic::{binary, map, unary};
pub use indexing::{copy_view, resolve_index};

use crate::ProgramError;
use crate::graph::{BinaryOp, Graph, MapOp, NodeId, Operand, Primitive, ReduceOp, ValueId};
use crate::tensor::{DType, Scalar, Tensor, View};

/// An operand with the bytes of its whole value.
#[derive(Clone, Copy, Debug)]
pub struct Input<'a> {
    pub bytes: &'a [u8],
    pub dtype: DType,
    pub view: &'a View,
}

impl<'a> Input<'a> {
    pub fn new(bytes: &'a [u8], operand: &'a Operand) -> Self {
        Self {
            bytes,
            dtype: operand.dtype,
            view: &operand.view,
        }
    }

    fn scalars(self) -> impl Iterator<Item = Scalar> + 'a {
        self.view
            .offsets()
            .map(move |offset| Scalar::read(self.dtype, self.bytes, offset))
    }
}

/// A primitive that failed, with the node that it belongs to.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{cause}")]
pub struct NodeError {
    pub node: NodeId,
    pub cause: ProgramError,
}

/// Writes one primitive's dense result, of this type and shape, into `output`.
pub fn evaluate(
    primitive: &Primitive,
    inputs: &[Input<'_>],
    dtype: DType,
    shape: &[usize],
    output: &mut [u8],
) -> Result<(), ProgramError> {
    match primitive {
        Primitive::Map(MapOp::Cast) if inputs[0].dtype == dtype => {
            copy_view(inputs[0].bytes, inputs[0].view, dtype, output);
        }
        Primitive::Map(op) => map_elements(*op, inputs, dtype, output),
        Primitive::Reduce { op, .. } => reduce(*op, inputs[0], output),
        Primitive::Scan => scan(inputs[0], output),
        Primitive::MatMul => linear::matmul(inputs[0], inputs[1], dtype, output),
        Primitive::QuantizedMatMul(format) => linear::quantized_matmul(inputs, *format, output),
        Primitive::Conv(params) => linear::conv(inputs[0], inputs[1], params, dtype, output),
        Primitive::Pool { window, op, layout } => linear::pool(*op, inputs[0], window, *layout, output),
        Primitive::Attention(softmax) => attention::attention(inputs, *softmax, output),
        Primitive::Gather { axes } => indexing::gather(inputs, axes, output)?,
        Primitive::Scatter { base, axes, combine } => {
            indexing::scatter(inputs, base, axes, *combine, output)?
        }
        Primitive::Concat { axis } => indexing::concat(inputs, *axis, shape, output),
        Primitive::ArgSort { count, descending } => {
            indexing::arg_sort(inputs[0], *count, *descending, output)
        }
        Primitive::Opaque(_) => {
            return Err(ProgramError::invalid("only its owner can run an opaque operator"));
        }
    }
    Ok(())
}

/// Runs some nodes in order. `given` has the bytes of each value that they read and that is neither a constant
/// nor one of their results. Returns every result.
pub fn evaluate_nodes<'a>(
    graph: &Graph,
    nodes: impl IntoIterator<Item = NodeId>,
    given: impl Fn(ValueId) -> &'a [u8],
) -> Result<FxHashMap<ValueId, Tensor>, NodeError> {
    let mut results = FxHashMap::<ValueId, Tensor>::default();
    for id in nodes {
        let node = &graph[id];
        let bytes_of = |value| {
            results
                .get(&value)
                .or(graph[value].constant())
                .map_or_else(|| given(value), Tensor::bytes)
        };
        let inputs: Vec<_> = node
            .operands
            .iter()
            .map(|operand| Input::new(bytes_of(operand.value), operand))
            .collect();
        let result = &graph[node.result()];
        let fill = |bytes: &mut [u8]| evaluate(&node.primitive, &inputs, result.dtype, &result.shape, bytes);
        let tensor = Tensor::build(result.dtype, &result.shape, fill)
            .map_err(|cause| NodeError { node: id, cause })?;
        results.insert(node.result(), tensor);
    }
    Ok(results)
}

/// Runs a whole graph on one buffer for each input. The results have their values' shapes.
pub fn evaluate_graph(graph: &Graph, inputs: &[&[u8]]) -> Result<Vec<Tensor>, NodeError> {
    let given: FxHashMap<ValueId, &[u8]> = graph.inputs.iter().copied().zip(inputs.iter().copied()).collect();
    let results = evaluate_nodes(graph, (0..graph.nodes.len() as u32).map(NodeId), |value| {
        given[&value]
    })?;
    Ok(graph
        .outputs
        .iter()
        .map(|&value| {
            graph[value]
                .constant()
                .unwrap_or_else(|| &results[&value])
                .clone()
        })
        .collect())
}

fn map_elements(op: MapOp, inputs: &[Input<'_>], dtype: DType, output: &mut [u8]) {
    let mut readers: smallvec::SmallVec<[_; 3]> = inputs.iter().map(|input| input.scalars()).collect();
    let mut arguments = [Scalar::of(false); 3];
    for index in 0..output.len() / dtype.size() {
        for (argument, reader) in arguments.iter_mut().zip(&mut readers) {
            *argument = reader.next().unwrap_or(*argument);
        }
        map(op, &arguments[..inputs.len()], dtype).write(output, index);
    }
}

/// Floats are accumulated in `f64`.
fn accumulator(op: ReduceOp, dtype: DType) -> Scalar {
    op.identity(if dtype.is_float() { DType::F64 } else { dtype })
}

fn accumulate(op: BinaryOp, total: Scalar, element: Scalar) -> Scalar {
    binary(op, total, element.cast(total.dtype()))
}

fn reduce(op: ReduceOp, input: Input<'_>, output: &mut [u8]) {
    let rows = output.len() / input.dtype.size();
    let mut elements = input.scalars();
    for row in 0..rows {
        let row_elements = elements.by_ref().take(input.view.len() / rows);
        let total = row_elements.fold(accumulator(op, input.dtype), |total, x| {
            accumulate(op.combiner(), total, x)
        });
        total.cast(input.dtype).write(output, row);
    }
}

fn scan(input: Input<'_>, output: &mut [u8]) {
    let (row_len, zero) = (
        input.view.shape[input.view.rank() - 1],
        accumulator(ReduceOp::Sum, input.dtype),
    );
    let mut total = zero;
    for (index, element) in input.scalars().enumerate() {
        total = accumulate(
            BinaryOp::Add,
            if index % row_len == 0 { zero } else { total },
            element,
        );
        total.cast(input.dtype).write(output, index);
    }
}
