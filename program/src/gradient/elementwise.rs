//! The rules for maps, reductions and scans.

use std::f64::consts::FRAC_2_SQRT_PI;

use super::{Backward, zeros};
use crate::graph::{BinaryOp, MapOp, Operand, ReduceOp, UnaryOp};
use crate::lower::{Context, Lowered};
use crate::tensor::Shape;

pub(super) fn map(
    cx: &Context<'_>,
    step: &Backward<'_>,
    op: MapOp,
    at: usize,
    is_active: &[bool],
) -> Lowered {
    let (operands, g) = (&step.node.operands, &step.adjoint);
    match op {
        MapOp::Cast => Ok(g.clone()),
        MapOp::Select if at == 1 => cx.choose(&operands[0], g, 0.0),
        MapOp::Select => cx.choose(&operands[0], 0.0, g),
        MapOp::Unary(op) => unary(cx, op, &operands[0], &step.result, g),
        MapOp::Binary(op) => binary(cx, step, op, at, is_active[1 - at]),
    }
}

/// Where the adjoint is 0, so is the gradient, even if the slope is not finite.
pub(super) fn keep_zeros(cx: &Context<'_>, adjoint: &Operand, gradient: Operand) -> Lowered {
    if gradient == *adjoint {
        return Ok(gradient);
    }
    let is_spoiled = cx.and(&cx.equal(adjoint, 0.0)?, &cx.is_nan(&gradient)?)?;
    cx.choose(&is_spoiled, 0.0, &gradient)
}

/// `y` is the result, and `g` its adjoint.
fn unary(cx: &Context<'_>, op: UnaryOp, x: &Operand, y: &Operand, g: &Operand) -> Lowered {
    let one_less_square = |x| cx.mul(&cx.sub(1.0, x)?, &cx.add(1.0, x)?);
    let one_more_square = |x| cx.add(1.0, &cx.mul(x, x)?);
    match op {
        UnaryOp::Neg => cx.neg(g),
        UnaryOp::Abs => cx.mul(g, &cx.unary(UnaryOp::Sign, x)?),
        UnaryOp::Sign | UnaryOp::Not | UnaryOp::Floor | UnaryOp::Ceil | UnaryOp::Round => {
            zeros(cx, g.dtype, g.shape())
        }
        UnaryOp::Sqrt => cx.div(&cx.mul(g, 0.5)?, y),
        UnaryOp::Exp => cx.mul(g, y),
        UnaryOp::Expm1 => cx.mul(g, &cx.exp(x)?),
        UnaryOp::Log => cx.div(g, x),
        UnaryOp::Log1p => cx.div(g, &cx.add(x, 1.0)?),
        UnaryOp::Erf => cx.mul(g, &cx.mul(&cx.exp(&cx.neg(&cx.mul(x, x)?)?)?, FRAC_2_SQRT_PI)?),
        UnaryOp::Sigmoid => cx.mul(g, &cx.mul(y, &cx.sub(1.0, y)?)?),
        UnaryOp::Sin => cx.mul(g, &cx.unary(UnaryOp::Cos, x)?),
        UnaryOp::Cos => cx.neg(&cx.mul(g, &cx.unary(UnaryOp::Sin, x)?)?),
        UnaryOp::Tan => cx.mul(g, &one_more_square(y)?),
        UnaryOp::Asin => cx.div(g, &cx.sqrt(&one_less_square(x)?)?),
        UnaryOp::Acos => cx.neg(&cx.div(g, &cx.sqrt(&one_less_square(x)?)?)?),
        UnaryOp::Atan => cx.div(g, &one_more_square(x)?),
        UnaryOp::Sinh => cx.mul(g, &cx.unary(UnaryOp::Cosh, x)?),
        UnaryOp::Cosh => cx.mul(g, &cx.unary(UnaryOp::Sinh, x)?),
        UnaryOp::Tanh => cx.mul(g, &one_less_square(y)?),
        UnaryOp::Asinh => cx.div(g, &cx.unary(UnaryOp::Cosh, y)?),
        UnaryOp::Acosh => cx.div(g, &cx.unary(UnaryOp::Sinh, y)?),
        UnaryOp::Atanh => cx.div(g, &one_less_square(x)?),
    }
}

fn binary(cx: &Context<'_>, step: &Backward<'_>, op: BinaryOp, at: usize, is_other_active: bool) -> Lowered {
    let (own, other) = (&step.node.operands[at], &step.node.operands[1 - at]);
    let (y, g) = (&step.result, &step.adjoint);
    match (op, at) {
        (BinaryOp::Add, _) | (BinaryOp::Sub | BinaryOp::Rem, 0) => Ok(g.clone()),
        (BinaryOp::Sub, _) => cx.neg(g),
        (BinaryOp::Mul, _) => cx.mul(g, other),
        (BinaryOp::Div, 0) => cx.div(g, other),
        (BinaryOp::Div, _) => cx.neg(&cx.mul(&cx.div(g, own)?, y)?),
        (BinaryOp::Rem, _) => cx.mul(g, &cx.div(&cx.sub(y, other)?, own)?),
        (BinaryOp::Pow, 0) => {
            let slope = cx.mul(other, &cx.binary(BinaryOp::Pow, own, &cx.sub(other, 1.0)?)?)?;
            cx.mul(g, &cx.choose(&cx.equal(other, 0.0)?, 0.0, &slope)?)
        }
        (BinaryOp::Pow, _) => {
            let base = cx.choose(&cx.equal(other, 0.0)?, 1.0, other)?;
            cx.mul(g, &cx.mul(y, &cx.log(&base)?)?)
        }
        (BinaryOp::Min | BinaryOp::Max, _) => {
            let wins = if op == BinaryOp::Min {
                cx.less(own, other)
            } else {
                cx.less(other, own)
            };
            // A tie is shared. Against a bound, as in a ReLU, it passes nothing.
            let at_tie = if is_other_active {
                cx.choose(&cx.equal(own, other)?, &cx.mul(g, 0.5)?, 0.0)?
            } else {
                cx.literal(g.dtype, 0.0)
            };
            cx.select(&wins?, g, &at_tie)
        }
        _ => unreachable!("{op:?} gives no float"),
    }
}

pub(super) fn reduction(cx: &Context<'_>, step: &Backward<'_>, op: ReduceOp, folded: usize) -> Lowered {
    let x = &step.node.operands[0];
    let axes: Shape = (x.rank() - folded..x.rank()).collect();
    let (y, g) = (
        with_axes(cx, &step.result, folded),
        with_axes(cx, &step.adjoint, folded),
    );
    match op {
        ReduceOp::Sum => Ok(g),
        ReduceOp::Min | ReduceOp::Max => share_among_equals(cx, x, &y, &g, &axes),
        // The product of the other elements, without dividing by a zero.
        ReduceOp::Product => {
            let is_zero = cx.equal(x, 0.0)?;
            let (factors, own_zeros) = (cx.choose(&is_zero, 1.0, x)?, cx.cast(&is_zero, x.dtype)?);
            let others = cx.div(&cx.reduce(op, &factors, &axes, true)?, &factors)?;
            let has_other_zero = cx.less(&own_zeros, &cx.sum(&own_zeros, &axes, true)?)?;
            cx.mul(&g, &cx.choose(&has_other_zero, 0.0, &others)?)
        }
    }
}

/// Appends axes of size 1.
pub(super) fn with_axes(cx: &Context<'_>, x: &Operand, count: usize) -> Operand {
    (0..count).fold(x.clone(), |x, _| cx.unsqueeze(&x, x.rank()))
}

/// Divides the adjoint `g` of an extreme among the elements along these axes that equal it.
pub(super) fn share_among_equals(
    cx: &Context<'_>,
    x: &Operand,
    extreme: &Operand,
    g: &Operand,
    axes: &[usize],
) -> Lowered {
    let is_extreme = cx.cast(&cx.equal(x, extreme)?, g.dtype)?;
    cx.mul(&is_extreme, &cx.div(g, &cx.sum(&is_extreme, axes, true)?)?)
}

pub(super) fn scan(cx: &Context<'_>, step: &Backward<'_>) -> Lowered {
    let last = step.adjoint.rank() - 1;
    Ok(cx.flip(&cx.scan(&cx.flip(&step.adjoint, last))?, last))
}
