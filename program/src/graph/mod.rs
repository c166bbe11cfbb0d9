//! The IR with its sizes known: primitives that read dense values through strided views.

mod attention;
mod builder;
mod elementwise;
mod folding;
mod half;
mod indexing;
mod linear;
mod primitive;
mod watched;

use std::ops::Index;
use std::sync::Arc;

use smallvec::SmallVec;

pub use attention::AttentionOperands;
pub use builder::GraphBuilder;
pub use folding::FoldCache;
pub use linear::QuantizedWeight;
pub use primitive::{
    BinaryOp, ConvParams, IndexedAxes, IndexedAxis, Layout, MapOp, Primitive, Quantization, ReduceOp,
    Softmax, UnaryOp, Window, are_disjoint,
};

use crate::tensor::{DType, Shape, Tensor, View};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ValueId(pub u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct NodeId(pub u32);

/// One of the operators of the user's program, by its position.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SourceId(pub u32);

/// An operator of the user's program, as they named it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Source {
    pub name: Arc<str>,
    /// Such as `MatMul`.
    pub operator: Arc<str>,
}

/// One stage of a program, lowered for one set of shapes. No node has an empty result, or only constant operands
/// unless its result is far larger than they are.
#[derive(Clone, Debug)]
pub struct Graph {
    pub values: Vec<Value>,
    /// In an order in which they can run. Each is needed by an output.
    pub nodes: Vec<Node>,
    pub inputs: Vec<ValueId>,
    /// The inputs whose buffers an output may take over.
    pub donated: Vec<ValueId>,
    /// The values that are the extents of padded axes. A rewrite does not keep the list.
    pub(crate) extents: Vec<ValueId>,
    /// Distinct values, each the result of a node, or an empty constant.
    pub outputs: Vec<ValueId>,
    /// The shape that the caller sees for each output: a reshape of its value.
    pub output_shapes: Vec<Shape>,
    pub sources: Arc<[Source]>,
    /// The program's, so that what a rewrite folds is shared too.
    pub(crate) folds: FoldCache,
}

/// A dense, row-major buffer.
#[derive(Clone, Debug)]
pub struct Value {
    pub dtype: DType,
    pub shape: Shape,
    pub origin: Origin,
    /// The name that the user knows an input or a weight by. Other values go by their node's source.
    pub name: Option<Arc<str>>,
}

#[derive(Clone, Debug)]
pub enum Origin {
    /// This position of [`Graph::inputs`].
    Input(usize),
    /// Known when the plan is made. One that `varies` came from the inputs' sizes, so generated code takes it as
    /// an argument, and serves the next shape too.
    Constant { tensor: Tensor, varies: bool },
    /// The result of a node, or of one that no output needed.
    Node(NodeId),
}

#[derive(Clone, Debug)]
pub struct Node {
    pub primitive: Primitive,
    pub operands: SmallVec<[Operand; 2]>,
    /// One value, unless the primitive is opaque.
    pub results: SmallVec<[ValueId; 1]>,
    pub source: SourceId,
}

/// A value as one reader sees it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Operand {
    pub value: ValueId,
    pub dtype: DType,
    pub view: View,
}

impl ValueId {
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

impl NodeId {
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

impl Value {
    pub fn len(&self) -> usize {
        self.shape.iter().product()
    }

    pub fn is_empty(&self) -> bool {
        self.shape.contains(&0)
    }

    pub fn bytes(&self) -> usize {
        self.len() * self.dtype.size()
    }

    pub fn constant(&self) -> Option<&Tensor> {
        match &self.origin {
            Origin::Constant { tensor, .. } => Some(tensor),
            _ => None,
        }
    }

    pub fn producer(&self) -> Option<NodeId> {
        match self.origin {
            Origin::Node(node) => Some(node),
            _ => None,
        }
    }
}

impl Node {
    /// The multiply-adds in each element of the result, if this is a matmul, a convolution or attention.
    pub fn multiply_adds_per_result(&self) -> Option<usize> {
        let shape = |operand: usize| self.operands[operand].shape();
        match self.primitive {
            Primitive::MatMul | Primitive::QuantizedMatMul(_) => shape(0).last().copied(),
            Primitive::Conv(_) => Some(shape(1)[1..].iter().product()),
            Primitive::Attention(_) => {
                let (n, k, d) = (shape(1)[3], shape(1)[4], shape(2)[4]);
                Some(n * (k + d) / d)
            }
            _ => None,
        }
    }

    /// The first result, which is the only one unless the primitive is opaque.
    pub fn result(&self) -> ValueId {
        self.results[0]
    }
}

impl Operand {
    pub fn shape(&self) -> &[usize] {
        &self.view.shape
    }

    pub fn rank(&self) -> usize {
        self.view.rank()
    }

    /// The same value through another view, which must lie inside it.
    #[must_use]
    pub fn with_view(&self, view: View) -> Self {
        Self {
            value: self.value,
            dtype: self.dtype,
            view,
        }
    }
}

impl Graph {
    /// What to call a value in a plan or an error.
    pub fn name_of(&self, value: ValueId) -> Arc<str> {
        let value = &self[value];
        let source = value
            .producer()
            .and_then(|node| self.nodes.get(node.index()))
            .map(|node| &self[node.source]);
        value
            .name
            .clone()
            .or_else(|| source.map(|source| source.name.clone()))
            .unwrap_or_else(|| "constant".into())
    }
}

impl Index<ValueId> for Graph {
    type Output = Value;

    fn index(&self, value: ValueId) -> &Value {
        &self.values[value.index()]
    }
}

impl Index<NodeId> for Graph {
    type Output = Node;

    fn index(&self, node: NodeId) -> &Node {
        &self.nodes[node.index()]
    }
}

impl Index<SourceId> for Graph {
    type Output = Source;

    fn index(&self, source: SourceId) -> &Source {
        &self.sources[source.0 as usize]
    }
}
