//! The transpose of reading a value through a view.

use std::cmp::Reverse;

use super::zeros;
use crate::graph::{IndexedAxis, Operand, ReduceOp};
use crate::lower::{Context, Lowered};
use crate::tensor::{DType, Shape, View};

/// One axis of a box within a dense array.
struct Side {
    start: usize,
    len: usize,
    /// Of the array.
    size: usize,
}

/// A value of `shape` in which each element is the sum of those of `gradient` that `view` puts there.
pub(super) fn transpose(cx: &Context<'_>, gradient: &Operand, view: &View, shape: &[usize]) -> Lowered {
    let (repeated, moving): (Shape, Shape) =
        (0..view.rank()).partition(|&axis| view.strides[axis] == 0 || view.shape[axis] == 1);
    let (mut gradient, mut view) = (cx.sum(gradient, &repeated, false)?, view.permuted(&moving));
    for axis in 0..view.rank() {
        if view.strides[axis] < 0 {
            gradient = cx.flip(&gradient, axis);
            view = view.sliced(axis, view.shape[axis] - 1, view.shape[axis], -1);
        }
    }
    let mut order: Shape = (0..view.rank()).collect();
    order.sort_by_key(|&axis| Reverse(view.strides[axis]));
    let (gradient, view) = (cx.permute(&gradient, &order)?, view.permuted(&order));
    let Some(sides) = as_box(&view, shape.iter().product()) else {
        // The view alone says where each goes.
        let index = [(cx.literal(DType::I64, 0.0), IndexedAxis { extent: 1, stride: 0 })];
        return cx.scatter(
            &zeros(cx, gradient.dtype, shape)?,
            &gradient,
            view,
            &index,
            Some(ReduceOp::Sum),
        );
    };
    let lens: Shape = sides.iter().map(|side| side.len).collect();
    let (mut padded, zero) = (cx.reshape(&gradient, &lens)?, cx.literal(gradient.dtype, 0.0));
    for (axis, side) in sides.iter().enumerate().rev() {
        padded = cx.pad(
            &padded,
            axis,
            side.start,
            side.size - side.start - side.len,
            &zero,
        )?;
    }
    cx.reshape(&padded, shape)
}

/// A view whose strides are positive and falling, as a box in some shape of `len` elements.
fn as_box(view: &View, len: usize) -> Option<Vec<Side>> {
    let (mut sides, mut outer) = (Vec::new(), len);
    let innermost = (view.strides.last() != Some(&1)).then_some((1, 1));
    for (len, stride) in view.axes().chain(innermost) {
        let stride = stride as usize;
        let side = Side {
            start: view.offset % outer / stride,
            len,
            size: outer / stride,
        };
        if !outer.is_multiple_of(stride) || side.start + len > side.size {
            return None;
        }
        sides.push(side);
        outer = stride;
    }
    Some(sides)
}
