//! Builds a new graph from an old one, node by node.

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::ProgramError;
use crate::graph::{Graph, GraphBuilder, Node, Operand, Origin, Primitive, ValueId};
use crate::tensor::View;

pub(super) type Built<T = Operand> = Result<T, ProgramError>;
pub(super) type Operands = SmallVec<[Operand; 2]>;

pub(super) struct Rewriter<'a> {
    pub old: &'a Graph,
    pub new: GraphBuilder<'a>,
    /// For each old value, an operand of the new graph that has its elements in row-major order.
    values: FxHashMap<ValueId, Operand>,
    /// Dense copies of those operands, for readers whose views cannot follow them.
    copies: FxHashMap<ValueId, Operand>,
}

impl<'a> Rewriter<'a> {
    /// The new graph's inputs are those of `inputs` that are not constants.
    pub fn new(old: &'a Graph, inputs: &[ValueId]) -> Built<Self> {
        let mut rewriter = Self {
            old,
            new: GraphBuilder::new(old.sources.clone(), &old.folds),
            values: FxHashMap::default(),
            copies: FxHashMap::default(),
        };
        for &id in inputs.iter().filter(|&&id| old[id].constant().is_none()) {
            let input = rewriter
                .new
                .input(old.name_of(id), old[id].dtype, &old[id].shape)?;
            rewriter.values.insert(id, input);
        }
        Ok(rewriter)
    }

    /// Rewrites a whole graph. `replace` gives a node's new result, or `None` to keep the node as it is.
    pub fn run(
        old: &'a Graph,
        mut replace: impl FnMut(&mut Self, &'a Node) -> Built<Option<Operand>>,
    ) -> Built<Graph> {
        let mut rewriter = Self::new(old, &old.inputs)?;
        for input in &old.donated {
            rewriter.new.donate(rewriter.values[input].value);
        }
        for node in &old.nodes {
            rewriter.visit(node, &mut replace)?;
        }
        let mut graph = rewriter.finish(&old.outputs)?;
        graph.output_shapes.clone_from(&old.output_shapes);
        Ok(graph)
    }

    pub fn visit(
        &mut self,
        node: &'a Node,
        replace: &mut impl FnMut(&mut Self, &'a Node) -> Built<Option<Operand>>,
    ) -> Built<()> {
        self.new.set_source(node.source);
        match replace(self, node)? {
            Some(result) => drop(self.values.insert(node.result(), result)),
            None => self.keep(node)?,
        }
        Ok(())
    }

    pub fn finish(mut self, outputs: &[ValueId]) -> Built<Graph> {
        let outputs: Vec<_> = outputs.iter().map(|&output| self.value(output)).collect();
        self.new.finish(&outputs)
    }

    /// What stands for an old value. Constants join the new graph when they are first read.
    pub fn value(&mut self, id: ValueId) -> Operand {
        if let (Origin::Constant { tensor, varies }, false) =
            (&self.old[id].origin, self.values.contains_key(&id))
        {
            let constant = self.new.add_constant(tensor.clone(), *varies);
            if let Some(name) = &self.old[id].name {
                self.new.set_name(constant.value, name.clone());
            }
            self.values.insert(id, constant);
        }
        self.values[&id].clone()
    }

    /// What stands for an old operand.
    pub fn read(&mut self, operand: &Operand) -> Built {
        let value = self.value(operand.value);
        match operand.view.through(&value.view) {
            Some(view) => Ok(value.with_view(view)),
            None => self.read_dense(operand),
        }
    }

    fn read_dense(&mut self, operand: &Operand) -> Built {
        if !self.copies.contains_key(&operand.value) {
            let value = self.value(operand.value);
            let copy = self.new.dense(&value)?;
            self.copies.insert(operand.value, copy);
        }
        Ok(self.copies[&operand.value].with_view(operand.view.clone()))
    }

    pub fn operands(&mut self, node: &Node) -> Built<Operands> {
        let mut operands = Operands::new();
        for (position, operand) in node.operands.iter().enumerate() {
            // A gather's strides address its table as it was, and a quantised weight must stay contiguous.
            let keeps_layout = match node.primitive {
                Primitive::Gather { .. } => position == 0,
                Primitive::QuantizedMatMul(_) => position > 0,
                _ => false,
            };
            operands.push(if keeps_layout {
                self.read_dense(operand)?
            } else {
                self.read(operand)?
            });
        }
        Ok(operands)
    }

    fn keep(&mut self, node: &Node) -> Built<()> {
        let operands = self.operands(node)?;
        let results = if let Primitive::Opaque(id) = node.primitive {
            let kind = |&result: &ValueId| (self.old[result].dtype, self.old[result].shape.clone());
            self.new
                .opaque(id, &operands, &node.results.iter().map(kind).collect::<Vec<_>>())?
        } else {
            let result = &self.old[node.result()];
            vec![
                self.new
                    .add_node(node.primitive.clone(), operands, result.dtype, &result.shape),
            ]
        };
        self.values.extend(node.results.iter().copied().zip(results));
        Ok(())
    }
}

/// The operand with its axes in another order.
pub(super) fn permuted(operand: &Operand, order: &[usize]) -> Operand {
    operand.with_view(View::permuted(&operand.view, order))
}
