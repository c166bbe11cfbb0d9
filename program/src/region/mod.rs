//! Regions: the units of work that are placed, and what a provider is asked to run.

pub mod derived;
mod joined;
mod kernel;
mod parts;
mod rows;

use std::sync::Arc;

use smallvec::SmallVec;

pub use kernel::{Code, Instruction, Kernel, Level, Op, Pass, Register, Schedule};

pub use parts::{Location, Part, Parts};
pub use rows::{FewerRows, Rows};

use crate::graph::{
    Graph, Layout, NodeId, Primitive, Quantization, Softmax, SourceId, Value, ValueId, Window,
};
use crate::tensor::{DType, View};

/// Nodes of a graph that can run as one. It reads whole values and writes whole values, none of them empty unless
/// the region is opaque.
#[derive(Clone, Debug)]
pub struct Region {
    pub graph: Arc<Graph>,
    /// In an order in which they can run.
    pub nodes: SmallVec<[NodeId; 8]>,
    /// Distinct values. Weights are among them; scalar constants that a kernel has taken in are not.
    pub inputs: SmallVec<[ValueId; 4]>,
    pub outputs: SmallVec<[ValueId; 2]>,
    pub body: Body,
    /// Whether it is a scatter whose output is meant to take over the buffer of input 0, which is donated.
    pub is_in_place: bool,
}

/// One of the buffers that a region's body touches.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Slot {
    /// This position of [`Region::inputs`].
    Input(u32),
    /// This position of [`Region::outputs`].
    Output(u32),
    /// The dense result of the region's matmul or convolution, kept wherever the provider likes. A kernel
    /// has exactly one access to it, which is contiguous: element `i` of the space is element `i` of the matmul.
    Accumulator,
}

/// A buffer, seen through a view.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Access {
    pub slot: Slot,
    pub dtype: DType,
    pub view: View,
}

/// A region's work, in the form that tuned code wants.
#[derive(Clone, Debug)]
pub enum Body {
    /// Maps, gathers and reductions.
    Fused(Kernel),
    /// Without an epilogue, the matmul is output 0. An epilogue's rows, if it has any, are the matmul's rows.
    MatMul {
        matmul: MatMul,
        epilogue: Option<Kernel>,
    },
    /// Its epilogue is as for [`Body::MatMul`].
    QuantizedMatMul {
        matmul: Box<QuantizedMatMul>,
        epilogue: Option<Kernel>,
    },
    /// Without an epilogue, the result is output 0. An epilogue has no rows.
    Conv {
        conv: Box<Conv>,
        epilogue: Option<Kernel>,
    },
    Attention(Box<Attention>),
    SoftmaxAttention(Box<SoftmaxAttention>),
    /// Copies, each into its own part of output 0.
    Concat(Vec<Kernel>),
    /// A scan, pool, scatter, sort or opaque node, with its operands. The outputs are its results.
    Single {
        primitive: Primitive,
        operands: SmallVec<[Access; 2]>,
    },
}

/// See [`Primitive::MatMul`].
#[derive(Clone, Debug)]
pub struct MatMul {
    /// `[batch.., m, k]`, with any strides.
    pub left: Access,
    /// `[batch.., k, n]`, with any strides.
    pub right: Access,
    /// The accumulator's type. The result has whatever type the epilogue stores.
    pub dtype: DType,
}

/// See [`Primitive::QuantizedMatMul`]. The accumulator is `F32` `[m, n]`.
#[derive(Clone, Debug)]
pub struct QuantizedMatMul {
    /// `[m, k]`, with any strides.
    pub left: Access,
    /// `[n, groups, group bytes]`, contiguous.
    pub packed: Access,
    /// `[n, groups]`, contiguous.
    pub scales: Access,
    /// `[n, groups]`, contiguous, one in each byte.
    pub zero_points: Option<Access>,
    pub format: Quantization,
}

/// See [`Primitive::Attention`]. A kernel may round the probabilities to the operands' type.
#[derive(Clone, Debug)]
pub struct SoftmaxAttention {
    /// `[batch, key heads, group, m, k]`.
    pub queries: Access,
    /// `[.., n, k]`. Grouped heads have stride 0 along the group.
    pub keys: Access,
    /// `[.., n, d]`.
    pub values: Access,
    /// `[.., m, n]`.
    pub bias: Option<Access>,
    /// One `I64`: how many of the keys count.
    pub length: Option<Access>,
    /// `[.., m, d]`: where the result goes. It covers output 0, perhaps with all but the last axis permuted.
    pub result: Access,
    pub softmax: Softmax,
}

/// See [`Primitive::Conv`].
#[derive(Clone, Debug)]
pub struct Conv {
    pub input: Access,
    pub weights: Access,
    pub window: Window,
    pub groups: usize,
    /// The accumulator's type.
    pub dtype: DType,
    pub input_zero_point: i32,
    /// The order of the accumulator, and so of the epilogue's space.
    pub layout: Layout,
}

/// Two batched `F32` matmuls with work along the rows between them, such as a masked softmax.
///
/// Each row of the result needs one row of the scores, so the scores need never be whole.
#[derive(Clone, Debug)]
pub struct Attention {
    /// Queries `[batch.., m, k]` times keys `[batch.., k, n]`.
    pub scores: MatMul,
    /// Has rows of `n`. It loads the scores from [`Slot::Accumulator`], and its only store is `F32`, to that same access.
    pub weights: Kernel,
    /// `[batch.., n, d]`, which the weights multiply.
    pub values: Access,
    /// `[batch.., m, d]`: where the result goes. It covers output 0, perhaps with the batch and row axes permuted.
    pub result: Access,
}

/// The sizes of a matmul.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct MatMulSizes {
    pub batch: usize,
    pub m: usize,
    pub k: usize,
    pub n: usize,
}

impl MatMul {
    pub fn sizes(&self) -> MatMulSizes {
        let (left, rank) = (&self.left.view.shape, self.left.view.rank());
        let batch = left[..rank - 2].iter().product();
        MatMulSizes {
            batch,
            m: left[rank - 2],
            k: left[rank - 1],
            n: self.right.view.shape[rank - 1],
        }
    }
}

impl QuantizedMatMul {
    pub fn sizes(&self) -> MatMulSizes {
        let left = &self.left.view.shape;
        MatMulSizes {
            batch: 1,
            m: left[0],
            k: left[1],
            n: self.packed.view.shape[0],
        }
    }
}

impl Region {
    /// The value behind an input or an output. A weight's elements are its [`Value::constant`].
    pub fn value(&self, slot: Slot) -> Option<&Value> {
        match slot {
            Slot::Input(position) => Some(&self.graph[self.inputs[position as usize]]),
            Slot::Output(position) => Some(&self.graph[self.outputs[position as usize]]),
            Slot::Accumulator => None,
        }
    }

    /// The operators that the region's nodes came from, in order, each once.
    pub fn sources(&self) -> Vec<SourceId> {
        let mut sources: Vec<_> = self.nodes.iter().map(|&node| self.graph[node].source).collect();
        sources.sort_unstable();
        sources.dedup();
        sources
    }

    /// The bytes of all inputs and outputs.
    pub fn boundary_bytes(&self) -> usize {
        self.inputs
            .iter()
            .chain(&self.outputs)
            .map(|&value| self.graph[value].bytes())
            .sum()
    }
}

impl Body {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Fused(kernel) if kernel.row_axes > 0 => "reduction",
            Self::Fused(_) => "elementwise",
            Self::MatMul { .. } | Self::QuantizedMatMul { .. } => "matmul",
            Self::Conv { .. } => "convolution",
            Self::Attention(_) | Self::SoftmaxAttention(_) => "attention",
            Self::Concat(_) => "concat",
            Self::Single { primitive, .. } => primitive.name(),
        }
    }

    /// Every fused kernel in the body.
    pub fn kernels(&self) -> &[Kernel] {
        match self {
            Self::Fused(kernel) => std::slice::from_ref(kernel),
            Self::MatMul { epilogue, .. }
            | Self::QuantizedMatMul { epilogue, .. }
            | Self::Conv { epilogue, .. } => epilogue.as_slice(),
            Self::Attention(attention) => std::slice::from_ref(&attention.weights),
            Self::Concat(copies) => copies,
            Self::SoftmaxAttention(_) | Self::Single { .. } => &[],
        }
    }
}
