//! Reverse-mode gradients, with one rule for each primitive. The backward pass is more nodes of the same graph.
//!
//! A value's *adjoint* is the gradient of the result with respect to it. It has the value's shape, and is `F32` for a
//! half-precision value.

mod elementwise;
mod indexing;
mod linear;
mod views;

use std::collections::BTreeMap;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::graph::{MapOp, Node, NodeId, Operand, Primitive, ValueId};
use crate::lower::{Context, Lowered, Outputs, invalid};
use crate::tensor::{DType, Scalar, Shape, View};

/// A gradient's step reads the result, its optional upstream gradient, and from here on the *subjects*: the values that
/// it is taken with respect to.
pub(crate) const FIRST_SUBJECT: usize = 2;

#[derive(Clone, Copy)]
pub(crate) struct Gradient {
    /// Of the subjects. There is an output for each of the first few.
    pub count: usize,
    /// Whether a subject that is computed from another passes nothing back to it.
    pub are_independent: bool,
}

/// A node whose result has an adjoint. A rule gives from it the gradient of one operand, in that operand's shape.
struct Backward<'a> {
    node: &'a Node,
    result: Operand,
    adjoint: Operand,
}

struct Pass<'a, 'c> {
    cx: &'a Context<'c>,
    /// The floats that depend on a subject.
    active: FxHashSet<ValueId>,
    adjoints: FxHashMap<ValueId, Operand>,
    /// The values that a choice may have left out in part. They may hold infinities there, where their adjoints are 0.
    masked: FxHashSet<ValueId>,
}

pub(crate) fn lower(
    cx: &Context<'_>,
    gradient: Gradient,
    opaque_gradients: &BTreeMap<u32, u32>,
) -> Lowered<Outputs> {
    let result = cx.input(0)?;
    let subjects = (0..gradient.count).map(|at| cx.input(FIRST_SUBJECT + at));
    let subjects = subjects.collect::<Lowered<Vec<_>>>()?;
    let wanted = &subjects[..cx.output_count()];
    if let Some(other) = wanted.iter().chain([&result]).find(|x| !x.dtype.is_float()) {
        invalid!("only floats have gradients, not {}", other.dtype);
    }
    if wanted
        .iter()
        .any(|x| !x.view.is_empty() && !cx.graph.borrow().is_watched(x.value))
    {
        invalid!("a quantised value has no gradient");
    }
    let upstream = match cx.optional(1) {
        Some(given) => cx.broadcast(&cx.cast(given, result.dtype)?, result.shape())?,
        None => cx.filled(Scalar::from_f64(result.dtype, 1.0), result.shape())?,
    };
    let mut pass = Pass {
        cx,
        active: wanted.iter().map(|x| x.value).collect(),
        adjoints: FxHashMap::default(),
        masked: FxHashSet::default(),
    };
    let is_cut = |value| gradient.are_independent && subjects.iter().any(|x| x.value == value);
    let (nodes, own_source) = (pass.find_active(is_cut), cx.graph.borrow().source_id());
    pass.add(result, &upstream)?;
    for node in nodes.iter().rev() {
        cx.graph.borrow_mut().set_source(node.source);
        match node.primitive {
            Primitive::Opaque(id) => pass.back_through_opaque(node, opaque_gradients.get(&id).copied())?,
            _ => pass.back_through(node)?,
        }
    }
    cx.graph.borrow_mut().set_source(own_source);
    wanted
        .iter()
        .map(|x| cx.cast(&pass.adjoint_or_zeros(x.value)?, x.dtype))
        .collect()
}

fn wide(dtype: DType) -> DType {
    if dtype.is_half() { DType::F32 } else { dtype }
}

fn zeros(cx: &Context<'_>, dtype: DType, shape: &[usize]) -> Lowered {
    cx.filled(Scalar::from_i128(dtype, 0), shape)
}

/// Stops at a node that has no rule.
fn refuse<T>(cx: &Context<'_>, detail: &str) -> Lowered<T> {
    let source = cx.operator();
    invalid!("{} `{}` has no gradient{detail}", source.operator, source.name)
}

impl Pass<'_, '_> {
    /// Fills `active`, and gives the nodes that read it, in order.
    fn find_active(&mut self, is_cut: impl Fn(ValueId) -> bool) -> Vec<Node> {
        let (graph, mut nodes) = (self.cx.graph.borrow(), Vec::new());
        for node in (0..graph.node_count() as u32).map(|at| graph.node(NodeId(at))) {
            let reads_active = node
                .operands
                .iter()
                .any(|operand| self.active.contains(&operand.value));
            if reads_active && !is_cut(node.result()) && !graph.is_detached(node.result()) {
                self.active.extend(
                    node.results
                        .iter()
                        .filter(|&&result| graph.value(result).dtype.is_float()),
                );
                nodes.push(node.clone());
            }
        }
        nodes
    }

    fn whole(&self, value: ValueId) -> Operand {
        let graph = self.cx.graph.borrow();
        Operand {
            value,
            dtype: graph.value(value).dtype,
            view: View::dense(&graph.value(value).shape),
        }
    }

    fn adjoint_or_zeros(&self, value: ValueId) -> Lowered {
        let whole = self.whole(value);
        let known = self.adjoints.get(&value).cloned();
        known.map_or_else(|| zeros(self.cx, wide(whole.dtype), whole.shape()), Ok)
    }

    /// Adds an operand's gradient to the adjoint of the value that it views.
    fn add(&mut self, operand: &Operand, gradient: &Operand) -> Lowered<()> {
        if !self.active.contains(&operand.value) || operand.view.is_empty() {
            return Ok(());
        }
        let (cx, shape) = (self.cx, self.whole(operand.value).view.shape);
        let gradient = cx.broadcast(&cx.cast(gradient, wide(operand.dtype))?, operand.shape())?;
        let mut total = views::transpose(cx, &gradient, &operand.view, &shape)?;
        if let Some(earlier) = self.adjoints.get(&operand.value) {
            total = cx.add(earlier, &total)?;
        }
        self.adjoints.insert(operand.value, total);
        Ok(())
    }

    fn back_through(&mut self, node: &Node) -> Lowered<()> {
        let (cx, Some(adjoint)) = (self.cx, self.adjoints.get(&node.result()).cloned()) else {
            return Ok(());
        };
        let is_active: Vec<_> = node
            .operands
            .iter()
            .map(|x| self.active.contains(&x.value))
            .collect();
        let is_masked = self.masked.contains(&node.result());
        let step = Backward {
            node,
            result: self.whole(node.result()),
            adjoint,
        };
        if let Primitive::Attention(softmax) = node.primitive {
            let gradients = linear::attention(cx, &step, softmax)?;
            return node
                .operands
                .iter()
                .zip(&gradients)
                .try_for_each(|(x, gradient)| self.add(x, gradient));
        }
        for (at, operand) in node.operands.iter().enumerate().filter(|&(at, _)| is_active[at]) {
            let gradient = match &node.primitive {
                Primitive::Map(op) => {
                    if is_masked || *op == MapOp::Select {
                        self.masked.insert(operand.value);
                    }
                    let gradient = elementwise::map(cx, &step, *op, at, &is_active)?;
                    if is_masked && matches!(op, MapOp::Unary(_) | MapOp::Binary(_)) {
                        elementwise::keep_zeros(cx, &step.adjoint, gradient)?
                    } else {
                        gradient
                    }
                }
                Primitive::Reduce { op, axes } => elementwise::reduction(cx, &step, *op, *axes)?,
                Primitive::Scan => elementwise::scan(cx, &step)?,
                Primitive::MatMul => linear::matmul(cx, &step, at)?,
                Primitive::QuantizedMatMul(format) if at == 0 => {
                    linear::quantized_matmul(cx, &step, *format)?
                }
                Primitive::Conv(params) => linear::convolution(cx, &step, params, at)?,
                Primitive::Pool { window, op, layout } => linear::pool(cx, &step, window, *op, *layout)?,
                Primitive::Gather { axes } => {
                    let whole = self.whole(operand.value);
                    self.add(&whole, &indexing::gather(cx, &step, axes, whole.shape())?)?;
                    continue;
                }
                Primitive::Scatter { base, axes, combine } => {
                    indexing::scatter(cx, &step, base, axes, *combine, at)?
                }
                Primitive::Concat { axis } => indexing::concat(cx, &step, *axis, at)?,
                _ => return refuse(cx, " with respect to its weight"),
            };
            self.add(operand, &gradient)?;
        }
        Ok(())
    }

    /// The gradient's operator takes the operands, the results and the float results' adjoints.
    fn back_through_opaque(&mut self, node: &Node, gradient: Option<u32>) -> Lowered<()> {
        if !node
            .results
            .iter()
            .any(|result| self.adjoints.contains_key(result))
        {
            return Ok(());
        }
        let Some(id) = gradient else {
            return refuse(self.cx, "");
        };
        let results: Vec<_> = node.results.iter().map(|&result| self.whole(result)).collect();
        let mut operands = [&node.operands[..], &results].concat();
        for result in results.iter().filter(|result| result.dtype.is_float()) {
            operands.push(
                self.cx
                    .cast(&self.adjoint_or_zeros(result.value)?, result.dtype)?,
            );
        }
        let floats = || node.operands.iter().filter(|operand| operand.dtype.is_float());
        let kinds: Vec<_> = floats()
            .map(|x| (x.dtype, Shape::from_slice(x.shape())))
            .collect();
        let gradients = self.cx.opaque(id, &operands, &kinds)?;
        floats()
            .zip(&gradients)
            .try_for_each(|(x, gradient)| self.add(x, gradient))
    }
}
