//! Finds integers that follow one argument in even steps, such as the bounds of a slice by a loop's trip number.

use super::Context;
use crate::graph::{BinaryOp, GraphBuilder, MapOp, Operand, Origin, Primitive};
use crate::tensor::DType;

/// Exporters put a few operators between a counter and its use.
const DEEPEST_EXPRESSION: usize = 16;

/// `slope × argument + offset`. The slope of a constant is 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Affine {
    pub argument: Option<usize>,
    pub slope: i64,
    pub offset: i64,
}

impl Affine {
    pub fn constant(offset: i64) -> Self {
        Self {
            argument: None,
            slope: 0,
            offset,
        }
    }

    pub fn plus(self, other: Self) -> Option<Self> {
        combine(BinaryOp::Add, self, other)
    }

    pub fn minus(self, other: Self) -> Option<Self> {
        combine(BinaryOp::Sub, self, other)
    }
}

impl Context<'_> {
    /// Each element of a short list in that form, if all have one.
    pub fn affine_forms(&self, list: &Operand) -> Option<Vec<Affine>> {
        let graph = self.graph.borrow();
        (0..list.view.len())
            .map(|position| element(&graph, list, position, DEEPEST_EXPRESSION))
            .collect()
    }
}

fn element(graph: &GraphBuilder<'_>, operand: &Operand, position: usize, depth: usize) -> Option<Affine> {
    let (value, offset) = (graph.value(operand.value), operand.view.offsets().nth(position)?);
    if !matches!(operand.dtype, DType::I64 | DType::I32) {
        return None;
    }
    let node = match &value.origin {
        Origin::Constant { tensor, .. } => {
            return Some(Affine::constant(tensor.get(offset).to_i128() as i64));
        }
        Origin::Input(argument) if value.len() == 1 => {
            return Some(Affine {
                argument: Some(*argument),
                slope: 1,
                offset: 0,
            });
        }
        // Arithmetic in `I32` wraps sooner than these forms do.
        Origin::Node(node) if operand.dtype == DType::I64 && value.len() <= crate::tensor::MAX_RANK => {
            graph.node(*node)
        }
        _ => return None,
    };
    let read = |operand, position| element(graph, operand, position, depth.checked_sub(1)?);
    match node.primitive {
        Primitive::Map(MapOp::Cast) => read(&node.operands[0], offset),
        Primitive::Map(MapOp::Binary(op)) => combine(
            op,
            read(&node.operands[0], offset)?,
            read(&node.operands[1], offset)?,
        ),
        Primitive::Map(MapOp::Select) => {
            let condition = &node.operands[0];
            let flags = graph.value(condition.value).constant()?;
            let holds = flags.get(condition.view.offsets().nth(offset)?).bits() != 0;
            read(&node.operands[if holds { 1 } else { 2 }], offset)
        }
        Primitive::Concat { axis: 0 } => {
            let mut elements = node
                .operands
                .iter()
                .flat_map(|part| (0..part.view.len()).map(move |at| (part, at)));
            elements.nth(offset).and_then(|(part, at)| read(part, at))
        }
        _ => None,
    }
}

fn combine(op: BinaryOp, left: Affine, right: Affine) -> Option<Affine> {
    if left
        .argument
        .zip(right.argument)
        .is_some_and(|(left, right)| left != right)
    {
        return None;
    }
    let (slope, offset) = match op {
        BinaryOp::Add => (
            left.slope.checked_add(right.slope),
            left.offset.checked_add(right.offset),
        ),
        BinaryOp::Sub => (
            left.slope.checked_sub(right.slope),
            left.offset.checked_sub(right.offset),
        ),
        BinaryOp::Mul if left.slope == 0 => (
            right.slope.checked_mul(left.offset),
            right.offset.checked_mul(left.offset),
        ),
        BinaryOp::Mul if right.slope == 0 => return combine(op, right, left),
        _ => return None,
    };
    Some(Affine {
        argument: left.argument.or(right.argument).filter(|_| slope != Some(0)),
        slope: slope?,
        offset: offset?,
    })
}
