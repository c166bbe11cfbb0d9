//! A region as a provider outside this crate sees it.

use std::fmt;

use placewise_contract::{Body, Fault};
use placewise_program::graph::{MapOp, Node, Operand, Primitive, ValueId};
use placewise_program::region::Region;

use super::ProviderError;
use crate::{DType, TensorView};

/// Primitives that run as one step, with all sizes known. A clone is cheap enough for a kernel to keep.
///
/// Its nodes read dense, row-major values through strided views, and each writes one dense value.
#[derive(Clone)]
pub struct RegionView(pub(super) Region);

/// A dense, row-major value of a [`RegionView`].
#[derive(Clone, Copy)]
pub struct ValueView<'a>(&'a Region, ValueId);

/// One primitive of a [`RegionView`].
#[derive(Clone, Copy)]
pub struct NodeView<'a>(&'a Region, &'a Node);

/// A value as one node reads it: the element at `coordinates` is at `offset + Σ coordinate × stride`.
#[derive(Clone, Copy)]
pub struct OperandView<'a>(&'a Region, &'a Operand);

impl RegionView {
    /// The values that its kernel is given, in order. Weights are among them; single constant numbers may not be.
    pub fn inputs(&self) -> impl ExactSizeIterator<Item = ValueView<'_>> {
        self.0.inputs.iter().map(|&value| ValueView(&self.0, value))
    }

    /// The values that its kernel must write, in order.
    pub fn outputs(&self) -> impl ExactSizeIterator<Item = ValueView<'_>> {
        self.0.outputs.iter().map(|&value| ValueView(&self.0, value))
    }

    /// Its primitives, in an order in which they can run.
    pub fn nodes(&self) -> impl ExactSizeIterator<Item = NodeView<'_>> {
        self.0
            .nodes
            .iter()
            .map(|&node| NodeView(&self.0, &self.0.graph[node]))
    }

    /// The bytes of each output, as the slow reference works them out from the bytes of each input. It defines what a
    /// kernel must compute.
    pub fn evaluate(&self, inputs: &[&[u8]]) -> Result<Vec<Vec<u8>>, ProviderError> {
        self.contract().evaluate(inputs).map_err(|fault| match fault {
            Fault::Program { cause, .. } => ProviderError::Operands(cause),
            other => ProviderError::Failed(other.to_string()),
        })
    }

    /// The same work as a fused kernel, a matmul with its epilogue and so on, with every setting.
    pub fn body(&self) -> Body {
        self.contract().body()
    }

    fn contract(&self) -> &placewise_contract::Region {
        (&self.0).into()
    }
}

impl<'a> ValueView<'a> {
    /// A number that tells it from the region's other values.
    pub fn id(self) -> usize {
        self.1.index()
    }

    /// The type of its elements.
    pub fn dtype(self) -> DType {
        self.0.graph[self.1].dtype
    }

    /// Its size along each axis.
    pub fn shape(self) -> &'a [usize] {
        &self.0.graph[self.1].shape
    }

    /// Its size in bytes.
    pub fn byte_len(self) -> usize {
        self.0.graph[self.1].bytes()
    }

    /// Its elements, if it is a weight or a constant.
    pub fn constant(self) -> Option<TensorView<'a>> {
        self.0.graph[self.1].constant().map(TensorView::of_constant)
    }
}

impl<'a> NodeView<'a> {
    /// What it computes. Later releases may add names, so decline a region with one that you do not know.
    ///
    /// - Elementwise, with every operand in the result's shape: `cast` (which may be a plain copy), `select`, and the
    ///   name of each one- or two-operand method of [`ProgramBuilder`](crate::ProgramBuilder), such as `exp` or `add`.
    /// - `sum`, `product`, `min` and `max` fold away the operand's last axes, as many as the result has fewer.
    /// - `matmul` multiplies `[batch.., m, k]` by `[batch.., k, n]`.
    /// - `scan`, `convolution`, `pool`, `gather`, `scatter`, `concat` and `sort` have settings, which
    ///   [`RegionView::body`] gives.
    pub fn operation(self) -> String {
        let camel_case = match &self.1.primitive {
            Primitive::Map(MapOp::Unary(op)) => format!("{op:?}"),
            Primitive::Map(MapOp::Binary(op)) => format!("{op:?}")
                .replace("Min", "Minimum")
                .replace("Max", "Maximum"),
            Primitive::Map(op) => format!("{op:?}"),
            Primitive::Reduce { op, .. } => format!("{op:?}"),
            other => other.name().into(),
        };
        let letters = camel_case.char_indices().flat_map(|(at, letter)| {
            (at > 0 && letter.is_ascii_uppercase())
                .then_some('_')
                .into_iter()
                .chain([letter.to_ascii_lowercase()])
        });
        letters.collect()
    }

    /// The name of the program's node that it came from.
    pub fn name(self) -> &'a str {
        &self.0.graph[self.1.source].name
    }

    /// What it reads.
    pub fn operands(self) -> impl ExactSizeIterator<Item = OperandView<'a>> {
        self.1
            .operands
            .iter()
            .map(move |operand| OperandView(self.0, operand))
    }

    /// What it writes.
    pub fn result(self) -> ValueView<'a> {
        ValueView(self.0, self.1.result())
    }
}

impl<'a> OperandView<'a> {
    /// The value that is read: an input of the region, a constant, or an earlier node's result.
    pub fn value(self) -> ValueView<'a> {
        ValueView(self.0, self.1.value)
    }

    /// Its size along each axis.
    pub fn shape(self) -> &'a [usize] {
        self.1.shape()
    }

    /// In elements. A stride of 0 repeats, and a negative one runs backwards.
    pub fn strides(self) -> &'a [isize] {
        &self.1.view.strides
    }

    /// The position of its first element in the value.
    pub fn offset(self) -> usize {
        self.1.view.offset
    }

    /// The position in the value of each of its elements, in row-major order.
    pub fn positions(self) -> impl ExactSizeIterator<Item = usize> {
        self.1.view.offsets()
    }
}

impl fmt::Debug for RegionView {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_list().entries(self.nodes()).finish()
    }
}

impl fmt::Debug for ValueView<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "%{}: {}{:?}", self.id(), self.dtype(), self.shape())
    }
}

impl fmt::Debug for NodeView<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            formatter,
            "{:?} = {}{:?}",
            self.result(),
            self.operation(),
            self.operands().collect::<Vec<_>>()
        )
    }
}

impl fmt::Debug for OperandView<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            formatter,
            "%{} as {:?} by {:?} from {}",
            self.value().id(),
            self.shape(),
            self.strides(),
            self.offset()
        )
    }
}
