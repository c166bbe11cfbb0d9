//! Builds a [`Graph`]: its inputs, constants, reshapes and outputs. The primitives' own methods are beside it.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use smallvec::{SmallVec, smallvec};

use super::folding::FoldKey;
use super::watched::Watched;
use super::{
    FoldCache, Graph, MapOp, Node, NodeId, Operand, Origin, Primitive, Source, SourceId, Value, ValueId,
};
use crate::tensor::{DType, MAX_RANK, Scalar, Shape, Tensor, View, element_count};
use crate::{ProgramError, reference};

/// Checks shapes and types, folds constants, and leaves out work on empty tensors.
///
/// Transposes and slices need no builder: change an [`Operand`]'s view.
pub struct GraphBuilder<'a> {
    pub(super) graph: Graph,
    pub(super) folds: &'a FoldCache,
    /// What has been folded for this graph, so that layers which fold the same thing share one constant.
    pub(super) folded: FxHashMap<FoldKey, Operand>,
    pub(super) source: SourceId,
    /// Off while building work that must not leave a new constant in memory.
    pub(crate) folds_constants: bool,
    /// For each half-precision value that later arithmetic should skip, the `F32` value that it was rounded from.
    pub(super) unrounded: FxHashMap<ValueId, ValueId>,
    /// The widened forms of half-precision operands that are broadcast.
    pub(super) shared_widened: FxHashMap<Operand, Operand>,
    pub(super) watched: Watched,
}

impl<'a> GraphBuilder<'a> {
    /// `sources` must not be empty.
    pub fn new(sources: Arc<[Source]>, folds: &'a FoldCache) -> Self {
        let graph = Graph {
            values: Vec::new(),
            nodes: Vec::new(),
            inputs: Vec::new(),
            donated: Vec::new(),
            extents: Vec::new(),
            outputs: Vec::new(),
            output_shapes: Vec::new(),
            sources,
            folds: folds.clone(),
        };
        Self {
            graph,
            folds,
            folded: FxHashMap::default(),
            source: SourceId::default(),
            folds_constants: true,
            unrounded: FxHashMap::default(),
            shared_widened: FxHashMap::default(),
            watched: Watched::default(),
        }
    }

    /// Says which operator the nodes added from now on come from.
    pub fn set_source(&mut self, source: SourceId) {
        self.source = source;
    }

    pub(crate) fn source_id(&self) -> SourceId {
        self.source
    }

    pub fn source(&self) -> &Source {
        &self.graph[self.source]
    }

    pub fn value(&self, value: ValueId) -> &Value {
        &self.graph[value]
    }

    pub fn node(&self, node: NodeId) -> &Node {
        &self.graph[node]
    }

    pub fn node_count(&self) -> usize {
        self.graph.nodes.len()
    }

    /// Adds the next input, as a dense buffer of this shape. For a strided one, give the buffer's length as the
    /// shape and change the operand's view.
    pub fn input(&mut self, name: Arc<str>, dtype: DType, shape: &[usize]) -> Result<Operand, ProgramError> {
        check_size(dtype, shape)?;
        let operand = self.add_value(dtype, shape, Origin::Input(self.graph.inputs.len()));
        self.graph.inputs.push(operand.value);
        self.set_name(operand.value, name);
        Ok(operand)
    }

    /// Lets an output take over an input's buffer.
    pub fn donate(&mut self, input: ValueId) {
        self.graph.donated.push(input);
    }

    pub(crate) fn note_extent(&mut self, value: ValueId) {
        if !self.graph.extents.contains(&value) {
            self.graph.extents.push(value);
        }
    }

    pub fn set_name(&mut self, value: ValueId, name: Arc<str>) {
        self.graph.values[value.index()].name = Some(name);
    }

    /// A weight or a literal of the program.
    pub fn constant(&mut self, tensor: Tensor) -> Operand {
        self.add_constant(tensor, false)
    }

    /// A constant that depends on the inputs' sizes or contents, such as the count of a mean.
    pub fn varying_constant(&mut self, tensor: Tensor) -> Operand {
        self.add_constant(tensor, true)
    }

    /// A literal with no axes.
    pub fn scalar(&mut self, value: Scalar) -> Operand {
        self.constant(Tensor::from_scalar(value))
    }

    /// One literal repeated over a shape, which takes no memory.
    pub fn filled(&mut self, value: Scalar, shape: &[usize]) -> Result<Operand, ProgramError> {
        let scalar = self.scalar(value);
        self.broadcast(&scalar, shape)
    }

    /// The elements that an operand sees, if they are known already.
    pub fn known(&self, operand: &Operand) -> Result<Option<Tensor>, ProgramError> {
        if operand.view.is_empty() {
            return Tensor::build(operand.dtype, operand.shape(), |_| Ok(())).map(Some);
        }
        let Some(tensor) = self.value(operand.value).constant() else {
            return Ok(None);
        };
        if tensor.shape() == operand.shape() && operand.view.is_whole(tensor.len()) {
            return Ok(Some(tensor.clone()));
        }
        let copy = |bytes: &mut [u8]| {
            reference::copy_view(tensor.bytes(), &operand.view, operand.dtype, bytes);
            Ok(())
        };
        Tensor::build(operand.dtype, operand.shape(), copy).map(Some)
    }

    pub fn broadcast(&self, operand: &Operand, shape: &[usize]) -> Result<Operand, ProgramError> {
        check_size(operand.dtype, shape)?;
        let misfit = || {
            ProgramError::invalid(format!(
                "shape {:?} does not broadcast to {shape:?}",
                operand.shape()
            ))
        };
        operand
            .view
            .broadcast(shape)
            .map(|view| operand.with_view(view))
            .ok_or_else(misfit)
    }

    /// A view where strides allow it, and otherwise a copy.
    pub fn reshape(&mut self, operand: &Operand, shape: &[usize]) -> Result<Operand, ProgramError> {
        check_size(operand.dtype, shape)?;
        if element_count(shape) != Some(operand.view.len()) {
            let cause = format!("shape {:?} cannot be reshaped to {shape:?}", operand.shape());
            return Err(ProgramError::invalid(cause));
        }
        match operand.view.reshaped(shape) {
            Some(view) => Ok(operand.with_view(view)),
            None => Ok(self.dense(operand)?.with_view(View::dense(shape))),
        }
    }

    /// The operand as the whole of a buffer, copied only if it is not that already.
    pub fn dense(&mut self, operand: &Operand) -> Result<Operand, ProgramError> {
        if operand.view.is_whole(self.value(operand.value).len()) {
            return Ok(operand.with_view(View::dense(operand.shape())));
        }
        self.add(
            Primitive::Map(MapOp::Cast),
            smallvec![operand.clone()],
            operand.dtype,
            operand.shape(),
        )
    }

    /// A copy that is made when the graph runs, so that long work on a constant is left to a provider.
    pub fn deferred(&mut self, operand: &Operand) -> Result<Operand, ProgramError> {
        if operand.view.is_empty() {
            return self.empty(operand.dtype, operand.shape());
        }
        Ok(self.add_node(
            Primitive::Map(MapOp::Cast),
            smallvec![operand.clone()],
            operand.dtype,
            operand.shape(),
        ))
    }

    /// Work that only its owner can run. Its operands are made dense.
    pub fn opaque(
        &mut self,
        id: u32,
        operands: &[Operand],
        results: &[(DType, Shape)],
    ) -> Result<Vec<Operand>, ProgramError> {
        let operands = operands
            .iter()
            .map(|operand| self.dense(operand))
            .collect::<Result<_, _>>()?;
        results
            .iter()
            .try_for_each(|(dtype, shape)| check_size(*dtype, shape))?;
        let node = NodeId(self.graph.nodes.len() as u32);
        let made: Vec<_> = results
            .iter()
            .map(|(dtype, shape)| self.add_value(*dtype, shape, Origin::Node(node)))
            .collect();
        let results = made.iter().map(|operand| operand.value).collect();
        self.graph.nodes.push(Node {
            primitive: Primitive::Opaque(id),
            operands,
            results,
            source: self.source,
        });
        Ok(made)
    }

    /// Gives each output a buffer of its own, and drops the nodes that none needs.
    pub fn finish(mut self, outputs: &[Operand]) -> Result<Graph, ProgramError> {
        let mut taken = rustc_hash::FxHashSet::default();
        for operand in self.graph.nodes.iter_mut().flat_map(|node| &mut node.operands) {
            operand.value = self.watched.original(operand.value);
        }
        for output in outputs {
            let output = &Operand {
                value: self.watched.original(output.value),
                ..output.clone()
            };
            let value = self.value(output.value);
            let producer = value.producer();
            let owned = if output.view.is_empty() {
                self.empty(output.dtype, output.shape())?.value
            } else if producer.is_some() && output.view.is_whole(value.len()) && taken.insert(output.value) {
                output.value
            } else {
                self.source = producer.map_or(self.source, |node| self.graph[node].source);
                check_size(output.dtype, output.shape())?;
                self.add_node(
                    Primitive::Map(MapOp::Cast),
                    smallvec![output.clone()],
                    output.dtype,
                    output.shape(),
                )
                .value
            };
            self.graph.outputs.push(owned);
            self.graph.output_shapes.push(output.view.shape.clone());
        }
        drop_unused(&mut self.graph);
        Ok(self.graph)
    }

    /// Adds a node, or its result if that is empty or can be worked out now.
    pub(crate) fn add(
        &mut self,
        primitive: Primitive,
        operands: SmallVec<[Operand; 2]>,
        dtype: DType,
        shape: &[usize],
    ) -> Result<Operand, ProgramError> {
        check_size(dtype, shape)?;
        if shape.contains(&0) {
            return self.empty(dtype, shape);
        }
        let unrounded = self.moved_unrounded(&primitive, &operands, dtype, shape)?;
        let result = match self.fold(&primitive, &operands, dtype, shape)? {
            Some(folded) => folded,
            None => self.add_node(primitive, operands, dtype, shape),
        };
        if let Some(unrounded) = unrounded {
            self.unrounded.insert(result.value, unrounded.value);
        }
        Ok(result)
    }

    fn empty(&mut self, dtype: DType, shape: &[usize]) -> Result<Operand, ProgramError> {
        Ok(self.constant(Tensor::build::<ProgramError>(dtype, shape, |_| Ok(()))?))
    }

    pub(crate) fn add_node(
        &mut self,
        primitive: Primitive,
        operands: SmallVec<[Operand; 2]>,
        dtype: DType,
        shape: &[usize],
    ) -> Operand {
        debug_assert!(
            matches!(primitive, Primitive::Gather { .. })
                || operands
                    .iter()
                    .all(|operand| operand.view.fits(self.value(operand.value).len())),
            "a view of {primitive:?} leaves its value"
        );
        let result = self.add_value(dtype, shape, Origin::Node(NodeId(self.graph.nodes.len() as u32)));
        self.graph.nodes.push(Node {
            primitive,
            operands,
            results: smallvec![result.value],
            source: self.source,
        });
        result
    }

    pub(crate) fn add_constant(&mut self, tensor: Tensor, varies: bool) -> Operand {
        let shape = Shape::from_slice(tensor.shape());
        self.add_value(tensor.dtype(), &shape, Origin::Constant { tensor, varies })
    }

    fn add_value(&mut self, dtype: DType, shape: &[usize], origin: Origin) -> Operand {
        let value = ValueId(self.graph.values.len() as u32);
        self.graph.values.push(Value {
            dtype,
            shape: Shape::from_slice(shape),
            origin,
            name: None,
        });
        Operand {
            value,
            dtype,
            view: View::dense(shape),
        }
    }
}

fn check_size(dtype: DType, shape: &[usize]) -> Result<(), ProgramError> {
    if shape.len() > MAX_RANK {
        return Err(ProgramError::invalid(format!(
            "a tensor has {} axes, and the limit is {MAX_RANK}",
            shape.len()
        )));
    }
    element_count(shape)
        .map(drop)
        .ok_or_else(|| ProgramError::TooLarge {
            dtype,
            shape: shape.to_vec(),
        })
}

/// Values keep their ids. Constants that nothing reads are let go, so that a cached plan does not hold them.
fn drop_unused(graph: &mut Graph) {
    const DROPPED: Origin = Origin::Node(NodeId(u32::MAX));
    let mut needed = vec![false; graph.values.len()];
    graph
        .outputs
        .iter()
        .chain(&graph.inputs)
        .for_each(|value| needed[value.index()] = true);
    for node in graph.nodes.iter().rev() {
        if node.results.iter().any(|result| needed[result.index()]) {
            let touched = node
                .operands
                .iter()
                .map(|operand| operand.value)
                .chain(node.results.iter().copied());
            touched.for_each(|value| needed[value.index()] = true);
        }
    }
    graph
        .nodes
        .retain(|node| node.results.iter().any(|result| needed[result.index()]));
    for (value, _) in graph
        .values
        .iter_mut()
        .zip(&needed)
        .filter(|(_, needed)| !**needed)
    {
        value.origin = DROPPED;
    }
    for (position, node) in graph.nodes.iter().enumerate() {
        for result in &node.results {
            graph.values[result.index()].origin = Origin::Node(NodeId(position as u32));
        }
    }
}
