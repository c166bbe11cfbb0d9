//! Writes a region's primitives back as an ONNX model with fixed shapes.

mod encode;
mod indexing;
mod linear;
mod maps;
mod model;
mod patterns;
mod reductions;
mod signature;
mod support;
mod views;

use placewise_program::graph::{BinaryOp, Graph, MapOp, Node, NodeId, Operand, Primitive, UnaryOp, ValueId};
use placewise_program::region::Region;
use placewise_program::tensor::{DType, Shape, Tensor, TensorId};
use rustc_hash::{FxHashMap, FxHashSet};

pub use encode::{element_type, probe_model};
pub use model::Term;
pub use signature::Signature;
pub use support::check_support;

use super::ExecutionProvider;
use model::{Attribute, Model, with_an_axis};
use signature::{Check, Feed};

/// A region as ONNX Runtime takes it.
pub struct Exported {
    /// The encoded model, which names its weights but does not hold them. Equal work gives equal bytes.
    pub model: Vec<u8>,
    pub weights: Vec<(Term, Tensor)>,
    pub signature: Signature,
}

struct Exporter<'a> {
    region: &'a Region,
    graph: &'a Graph,
    target: ExecutionProvider,
    model: Model,
    /// Each has its value's elements in order, under whatever shape was at hand.
    terms: FxHashMap<ValueId, Term>,
    weights: FxHashMap<(TensorId, Shape), Term>,
    written: FxHashSet<NodeId>,
    /// One for each of the model's inputs.
    feeds: Vec<Feed>,
    watched: Vec<Term>,
    input_checks: Vec<(usize, Check)>,
    output_checks: Vec<Check>,
}

/// The region must be plain, and have passed [`check_support`].
pub fn export(region: &Region, target: ExecutionProvider) -> Exported {
    let mut exporter = Exporter {
        region,
        graph: &region.graph,
        target,
        model: Model::default(),
        terms: FxHashMap::default(),
        weights: FxHashMap::default(),
        written: FxHashSet::default(),
        feeds: Vec::new(),
        watched: Vec::new(),
        input_checks: Vec::new(),
        output_checks: Vec::new(),
    };
    exporter.declare_inputs();
    region.nodes.iter().for_each(|&node| exporter.write(node));
    let Exporter {
        mut model,
        terms,
        feeds,
        watched,
        input_checks,
        output_checks,
        ..
    } = exporter;
    region
        .outputs
        .iter()
        .map(|value| &terms[value])
        .chain(&watched)
        .for_each(|term| model.output(term));
    let mut inputs: Vec<_> = feeds.into_iter().zip(model.inputs.clone()).collect();
    let is_needed = model.drop_unused();
    inputs.retain(|(_, term)| is_needed[term.id as usize]);
    let encoded = model.encode();
    let signature = Signature {
        inputs,
        outputs: model.outputs,
        input_checks,
        output_checks,
    };
    Exported {
        model: encoded,
        weights: model.weights,
        signature,
    }
}

impl Exporter<'_> {
    fn declare_inputs(&mut self) {
        for (position, &id) in self.region.inputs.iter().enumerate() {
            let value = &self.graph[id];
            if value.constant().is_none() {
                let term = self.input(Feed::Whole(position), value.dtype, &value.shape);
                self.terms.insert(id, term);
            }
        }
    }

    fn input(&mut self, feed: Feed, dtype: DType, shape: &[usize]) -> Term {
        let term = self.model.term(dtype, with_an_axis(shape));
        self.model.inputs.push(term.clone());
        self.feeds.push(feed);
        // OpenVINO declines a model of fewer than three operators.
        if self.target.has_every_type() {
            term
        } else {
            self.model.map("Identity", &[&term])
        }
    }

    fn write(&mut self, id: NodeId) {
        let node = &self.graph[id];
        let mut term = self.pattern(node).unwrap_or_else(|| self.primitive(node));
        let result = &self.graph[node.result()];
        if term.shape.iter().product::<usize>() < result.len() {
            term = self.model.expand(&term, &result.shape);
        }
        self.terms.insert(node.result(), term);
        self.written.insert(id);
    }

    /// The node's result, perhaps with size 1 along axes that repeat.
    fn primitive(&mut self, node: &Node) -> Term {
        let (operands, result) = (&node.operands[..], &self.graph[node.result()]);
        match &node.primitive {
            Primitive::Map(op) => self.map(*op, operands, result.dtype),
            Primitive::Reduce { op, axes } => self.reduce(*op, &operands[0], *axes),
            Primitive::Scan => self.scan(&operands[0]),
            Primitive::MatMul => self.matmul(&operands[0], &operands[1], result.dtype),
            Primitive::Conv(params) => self.conv(&operands[0], &operands[1], &params.window, params.groups),
            Primitive::Pool { window, op, .. } => self.pool(*op, &operands[0], window),
            Primitive::Gather { axes } => self.gather(node, axes),
            Primitive::Scatter { base, axes, combine } => self.scatter(node, base, axes, *combine),
            Primitive::Concat { axis } => {
                let parts: Vec<_> = operands.iter().map(|operand| self.read(operand)).collect();
                let attributes = vec![("axis", Attribute::Int(*axis as i64))];
                self.model.add(
                    "Concat",
                    &parts.iter().collect::<Vec<_>>(),
                    attributes,
                    (result.dtype, &result.shape),
                )
            }
            Primitive::ArgSort { count, descending } => self.arg_sort(&operands[0], *count, *descending),
            Primitive::QuantizedMatMul(_) | Primitive::Attention(_) | Primitive::Opaque(_) => {
                unreachable!("only plain primitives are supported")
            }
        }
    }

    fn map(&mut self, op: MapOp, operands: &[Operand], dtype: DType) -> Term {
        if let Some(converted) = self.converted_by_host(op, &operands[0], dtype) {
            return converted;
        }
        let arguments: Vec<_> = operands
            .iter()
            .map(|operand| self.read_to_broadcast(operand))
            .collect();
        let result = self.model.elementwise(op, &arguments, dtype);
        match op {
            // Some releases' gives 1 for NaN.
            MapOp::Unary(UnaryOp::Erf) => self.model.with_nan_of(&result, &arguments[0]),
            _ if self.target.has_every_type() => result,
            // OpenVINO's give a number for NaN.
            MapOp::Unary(UnaryOp::Exp | UnaryOp::Expm1) | MapOp::Binary(BinaryOp::Min | BinaryOp::Max)
                if dtype.is_float() =>
            {
                arguments
                    .iter()
                    .fold(result, |result, x| self.model.with_nan_of(&result, x))
            }
            _ => result,
        }
    }

    /// An input for the cast of integers of which the execution provider would keep too few bits.
    fn converted_by_host(&mut self, op: MapOp, operand: &Operand, dtype: DType) -> Option<Term> {
        let from = operand.dtype;
        let is_lossy = op == MapOp::Cast && from.is_integer() && (from.size() >= 4 || dtype == DType::Bool);
        let position = self
            .position_of(operand)
            .filter(|_| is_lossy && !self.target.has_every_type())?;
        let view = views::without_repeats(&operand.view);
        Some(self.input(
            Feed::Converted {
                position,
                from,
                view: view.clone(),
            },
            dtype,
            &view.shape,
        ))
    }

    /// Which of the region's inputs an operand reads, if any.
    fn position_of(&self, operand: &Operand) -> Option<usize> {
        self.region
            .inputs
            .iter()
            .position(|&input| input == operand.value)
    }
}
