//! Reductions, and softmax.

use super::arithmetic::in_floats;
use super::{Attributes, Defined, Family, single};
use crate::graph::{Operand, ReduceOp};
use crate::lower::{Context, Lowered, resolve_axis, resolve_axis_set};
use crate::tensor::{DType, Scalar, Shape};

pub(super) const FAMILY: Family = Family {
    name: "Reductions",
    primitives: &["map", "reduce"],
    rows: &[
        ("ReduceSum", 1, |node| folding(node, ReduceOp::Sum)),
        ("ReduceMean", 1, |node| {
            reduction(node, |cx, x, axes, keep| cx.mean_of_input(x, axes, keep))
        }),
        ("ReduceMax", 1, |node| folding(node, ReduceOp::Max)),
        ("ReduceMin", 1, |node| folding(node, ReduceOp::Min)),
        ("ReduceProd", 1, |node| folding(node, ReduceOp::Product)),
        ("ReduceL1", 1, |node| {
            reduction(node, |cx, x, axes, keep| sum(cx, &cx.abs(x)?, axes, keep))
        }),
        ("ReduceL2", 1, |node| {
            reduction(node, |cx, x, axes, keep| {
                in_floats(cx, x, |x| cx.sqrt(&sum(cx, &cx.mul(x, x)?, axes, keep)?))
            })
        }),
        ("ReduceLogSum", 1, |node| {
            reduction(node, |cx, x, axes, keep| {
                in_floats(cx, x, |x| cx.log(&sum(cx, x, axes, keep)?))
            })
        }),
        ("ReduceLogSumExp", 1, |node| reduction(node, log_sum_exp)),
        ("ReduceSumSquare", 1, |node| {
            reduction(node, |cx, x, axes, keep| sum(cx, &cx.mul(x, x)?, axes, keep))
        }),
        ("ArgMax", 1, |node| arg_extreme(node, ReduceOp::Max)),
        ("ArgMin", 1, |node| arg_extreme(node, ReduceOp::Min)),
        ("GlobalAveragePool", 1, |_| {
            single(|cx| cx.mean(cx.input(0)?, &spatial_axes(cx.input(0)?), true))
        }),
        ("GlobalMaxPool", 1, |_| {
            single(|cx| cx.reduce(ReduceOp::Max, cx.input(0)?, &spatial_axes(cx.input(0)?), true))
        }),
        ("Softmax", 1, |node| {
            along_rows(node, |cx, axes| cx.softmax(&cx.ready_for_softmax(axes)?, axes))
        }),
        ("LogSoftmax", 1, |node| {
            along_rows(node, |cx, axes| {
                cx.log_softmax(&cx.ready_for_softmax(axes)?, axes)
            })
        }),
        ("Hardmax", 1, |node| along_rows(node, hardmax)),
    ],
};

pub(super) fn spatial_axes(x: &Operand) -> Shape {
    (2..x.rank()).collect()
}

/// The sum of terms that come from the elements of input 0.
fn sum(cx: &Context<'_>, terms: &Operand, axes: &[usize], keep: bool) -> Lowered {
    cx.sum(&cx.ready_to_reduce(terms, ReduceOp::Sum, axes, keep)?, axes, keep)
}

fn folding<'a>(node: &Attributes<'a>, op: ReduceOp) -> Defined<'a> {
    reduction(node, move |cx, x, axes, keep| {
        cx.reduce(op, &cx.ready_to_reduce(x, op, axes, keep)?, axes, keep)
    })
}

/// The axes were an attribute before they became an input.
fn reduction<'a>(
    node: &Attributes<'a>,
    reduce: impl Fn(&Context<'_>, &Operand, &[usize], bool) -> Lowered + Send + Sync + 'static,
) -> Defined<'a> {
    let (listed, keep) = (node.ints("axes"), node.flag("keepdims", true));
    let none_means_all = !node.flag("noop_with_empty_axes", false);
    single(move |cx| {
        let x = cx.input(0)?;
        let given = cx.optional_ints(1)?;
        let mut axes = resolve_axis_set(
            given.as_ref().or(listed.as_ref()).map_or(&[], |axes| axes),
            x.rank(),
        )?;
        if axes.is_empty() && none_means_all {
            axes.extend(0..x.rank());
        }
        cx.in_wide(x, |x| reduce(cx, x, &axes, keep))
    })
}

fn log_sum_exp(cx: &Context<'_>, x: &Operand, axes: &[usize], keep: bool) -> Lowered {
    in_floats(cx, x, |x| {
        let x = &cx.ready_to_reduce(x, ReduceOp::Max, axes, keep)?;
        let peak = cx.reduce(ReduceOp::Max, x, axes, true)?;
        let shift = cx.choose(&cx.less(&cx.abs(&peak)?, f64::INFINITY)?, &peak, 0.0)?;
        let total = cx.sum(&cx.exp(&cx.sub(x, &shift)?)?, axes, keep)?;
        cx.add(&cx.log(&total)?, &cx.reshape(&shift, total.shape())?)
    })
}

fn arg_extreme<'a>(node: &Attributes<'a>, op: ReduceOp) -> Defined<'a> {
    let (axis, keep, last) = (
        node.int("axis", 0),
        node.flag("keepdims", true),
        node.flag("select_last_index", false),
    );
    single(move |cx| {
        let x = cx.input(0)?;
        let axis = resolve_axis(axis, x.rank())?;
        // With the last of equals, the padding could win.
        let x = &if last {
            x.clone()
        } else {
            cx.ready_to_reduce(x, op, &[axis], keep)?
        };
        position_of_extreme(cx, op, x, axis, last, keep)
    })
}

/// The first or last position of the least or greatest element. As in NumPy, a NaN beats every number.
fn position_of_extreme(
    cx: &Context<'_>,
    op: ReduceOp,
    x: &Operand,
    axis: usize,
    last: bool,
    keep: bool,
) -> Lowered {
    let x = cx.widened(x)?;
    let mut is_extreme = cx.equal(&x, &cx.reduce(op, &x, &[axis], true)?)?;
    if x.dtype.is_float() {
        is_extreme = cx.or(&is_extreme, &cx.is_nan(&x)?)?;
    }
    let positions = cx.along(&cx.positions(x.shape()[axis])?, axis, x.rank())?;
    let pick = if last { ReduceOp::Max } else { ReduceOp::Min };
    let candidates = cx.select(
        &is_extreme,
        &positions,
        &cx.filled(pick.identity(DType::I64), &[])?,
    )?;
    cx.reduce(pick, &candidates, &[axis], keep)
}

/// Before opset 13, a row is all the axes from `axis` on.
fn along_rows<'a>(node: &Attributes<'a>, apply: fn(&Context<'_>, &[usize]) -> Lowered) -> Defined<'a> {
    let is_flattened = node.opset < 13;
    let axis = node.int("axis", if is_flattened { 1 } else { -1 });
    single(move |cx| {
        let x = cx.input(0)?;
        let first = resolve_axis(axis, x.rank())?;
        apply(
            cx,
            &(first..if is_flattened { x.rank() } else { first + 1 }).collect::<Shape>(),
        )
    })
}

fn hardmax(cx: &Context<'_>, axes: &[usize]) -> Lowered {
    let x = cx.input(0)?;
    if x.view.is_empty() {
        return cx.filled(Scalar::from_i128(x.dtype, 0), x.shape());
    }
    let (before, rest) = x.shape().split_at(axes[0]);
    let (row, after) = rest.split_at(axes.len());
    let rows = cx.reshape(x, &[before, row, after].map(|sizes| sizes.iter().product()))?;
    let chosen = position_of_extreme(cx, ReduceOp::Max, &rows, 1, false, true)?;
    let is_chosen = cx.equal(&cx.along(&cx.positions(rows.shape()[1])?, 1, 3)?, &chosen)?;
    cx.reshape(&cx.cast(&is_chosen, x.dtype)?, x.shape())
}
