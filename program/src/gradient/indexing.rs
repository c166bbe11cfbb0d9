//! The rules for gathers, scatters and concatenations.

use super::{Backward, refuse, zeros};
use crate::graph::{IndexedAxis, Operand, ReduceOp, are_disjoint};
use crate::lower::{Context, Lowered};
use crate::tensor::{DType, View};

fn paired(indices: &[Operand], axes: &[IndexedAxis]) -> Vec<(Operand, IndexedAxis)> {
    indices.iter().cloned().zip(axes.iter().copied()).collect()
}

/// The gradient of the whole value that is read, which has this shape.
pub(super) fn gather(
    cx: &Context<'_>,
    step: &Backward<'_>,
    axes: &[IndexedAxis],
    shape: &[usize],
) -> Lowered {
    let (operands, g) = (&step.node.operands, &step.adjoint);
    let (base, indices) = (operands[0].view.clone(), paired(&operands[1..], axes));
    cx.scatter(
        &zeros(cx, g.dtype, shape)?,
        g,
        base,
        &indices,
        Some(ReduceOp::Sum),
    )
}

pub(super) fn scatter(
    cx: &Context<'_>,
    step: &Backward<'_>,
    base: &View,
    axes: &[IndexedAxis],
    combine: Option<ReduceOp>,
    at: usize,
) -> Lowered {
    let (operands, g) = (&step.node.operands, &step.adjoint);
    let indices = paired(&operands[2..], axes);
    let at_targets = |x: &Operand| cx.gather(&cx.dense(x)?.with_view(base.clone()), &indices);
    let write =
        |x: &Operand, updates: &Operand, combine| cx.scatter(x, updates, base.clone(), &indices, combine);
    match (combine, at) {
        (None, 0) => write(g, &cx.literal(g.dtype, 0.0), None),
        (None, _) if are_disjoint(base, operands[2..].iter().map(|index| &index.view)) => at_targets(g),
        // Of the updates of one target, only the last counts.
        (None, _) => {
            let numbers = cx.reshape(&cx.positions(base.len())?, &base.shape)?;
            let winners = write(&zeros(cx, DType::I64, g.shape())?, &numbers, None)?;
            cx.choose(&cx.equal(&at_targets(&winners)?, &numbers)?, &at_targets(g)?, 0.0)
        }
        (Some(ReduceOp::Sum), 0) => Ok(g.clone()),
        (Some(ReduceOp::Sum), _) => at_targets(g),
        (Some(ReduceOp::Min | ReduceOp::Max), _) => {
            let kept = cx.cast(&cx.equal(&operands[0], &step.result)?, g.dtype)?;
            let won = cx.cast(&cx.equal(&operands[1], &at_targets(&step.result)?)?, g.dtype)?;
            let shares = cx.div(g, &write(&kept, &won, Some(ReduceOp::Sum))?)?;
            if at == 0 {
                cx.mul(&kept, &shares)
            } else {
                cx.mul(&won, &at_targets(&shares)?)
            }
        }
        (Some(ReduceOp::Product), _) => refuse(cx, " where it multiplies"),
    }
}

pub(super) fn concat(cx: &Context<'_>, step: &Backward<'_>, axis: usize, at: usize) -> Lowered {
    let parts = &step.node.operands;
    let start = parts[..at].iter().map(|part| part.shape()[axis]).sum();
    cx.narrow(&step.adjoint, axis, start, parts[at].shape()[axis])
}
