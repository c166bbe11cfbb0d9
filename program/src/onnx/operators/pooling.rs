//! Pools over sliding windows.

use smallvec::smallvec;

use super::normalization::norm_from;
use super::shapes::sizes;
use super::window::{Axis, Geometry, window_of};
use super::{Attributes, Defined, Family, Parsed, Refusal, several, single};
use crate::graph::{BinaryOp, Operand, ReduceOp, Window};
use crate::lower::{Context, Lowered, Quantized, invalid, to_size};
use crate::tensor::{DType, Scalar, Shape};

pub(super) const FAMILY: Family = Family {
    name: "Pooling",
    primitives: &["pool", "map"],
    rows: &[
        ("MaxPool", 1, max_pool),
        ("AveragePool", 1, average_pool),
        ("LpPool", 2, lp_pool),
        ("LRN", 1, local_response),
    ],
};

fn read(node: &Attributes<'_>) -> Parsed<(Geometry, Shape)> {
    let geometry = Geometry::read(node)?;
    let kernel = geometry
        .kernel
        .clone()
        .ok_or_else(|| Refusal::invalid("it lacks the attribute `kernel_shape`"))?;
    Ok((geometry, kernel))
}

fn max_pool<'a>(node: &Attributes<'a>) -> Defined<'a> {
    let ((geometry, kernel), is_column_major) = (read(node)?, node.flag("storage_order", false));
    several(move |cx| {
        // A positive scale keeps the levels' order.
        if let Some(x) = cx.quantized(0).filter(|x| x.is_bytes_along(None) && !cx.wants(1))
            && cx.known_number(&x.scale).is_some_and(|scale| scale > 0.0)
        {
            let levels = cx.pool(ReduceOp::Max, &x.levels, geometry.window(&x.levels, &kernel)?.0)?;
            return cx.give_quantized(Quantized {
                levels,
                memo: None,
                ..x.clone()
            });
        }
        let x = cx.input(0)?;
        let (window, _) = geometry.window(x, &kernel)?;
        let mut outputs = smallvec![cx.pool(ReduceOp::Max, x, window.clone())?];
        if cx.wants(1) {
            let mut positions = positions_of(cx, x, &outputs[0], &window)?;
            if is_column_major {
                let order: Shape = [0, 1].into_iter().chain((2..x.rank()).rev()).collect();
                let numbered = cx.reshape(&cx.positions(x.view.len())?, cx.permute(x, &order)?.shape())?;
                positions = cx.take(
                    &cx.reshape(&cx.permute(&numbered, &order)?, &[x.view.len()])?,
                    0,
                    &positions,
                )?;
            }
            outputs.push(positions);
        }
        Ok(outputs)
    })
}

/// The row-major position in `x` of each window's first greatest element.
fn positions_of(cx: &Context<'_>, x: &Operand, greatest: &Operand, window: &Window) -> Lowered {
    let nowhere = cx.filled(Scalar::highest(DType::I64), &[])?;
    let positions = cx.unfold(
        &cx.reshape(&cx.positions(x.view.len())?, x.shape())?,
        window,
        &nowhere,
    )?;
    let elements = cx.unfold(x, window, &cx.literal(x.dtype, 0.0))?;
    let taps: Shape = (x.rank()..elements.rank()).collect();
    let greatest = taps
        .iter()
        .fold(greatest.clone(), |greatest, &axis| cx.unsqueeze(&greatest, axis));
    let is_greatest = cx.or(&cx.equal(&elements, &greatest)?, &cx.is_nan(&elements)?)?;
    cx.reduce(
        ReduceOp::Min,
        &cx.select(&is_greatest, &positions, &nowhere)?,
        &taps,
        false,
    )
}

fn average_pool<'a>(node: &Attributes<'a>) -> Defined<'a> {
    let average = averaging(node)?;
    single(move |cx| average(cx, cx.input(0)?))
}

/// Reads an average pool's attributes, and gives the function that applies it.
pub(super) fn averaging(
    node: &Attributes<'_>,
) -> Parsed<impl Fn(&Context<'_>, &Operand) -> Lowered + Send + Sync + use<>> {
    let ((geometry, kernel), counts_padding) = (read(node)?, node.flag("count_include_pad", false));
    Ok(move |cx: &Context<'_>, x: &Operand| {
        cx.in_wide(x, |x| {
            let (window, axes) = geometry.window(x, &kernel)?;
            let mut divisor = cx.literal(x.dtype, 1.0);
            for (at, (axis, &positions)) in (2..).zip(axes.iter().zip(&window.output)) {
                let count = |position| counted(axis, position, counts_padding);
                let is_even =
                    positions == 0 || (count(0), count(positions - 1)) == (axis.kernel, axis.kernel);
                let counts = if is_even {
                    cx.literal(x.dtype, axis.kernel as f64)
                } else {
                    cx.along(
                        &cx.table(x.dtype, positions, &|position| Scalar::of(count(position) as u64))?,
                        at,
                        x.rank(),
                    )?
                };
                divisor = cx.mul(&divisor, &counts)?;
            }
            cx.div(&cx.pool(ReduceOp::Sum, x, window)?, &divisor)
        })
    })
}

/// How many of a window's elements along one axis lie in the input, or in the padded input.
fn counted(axis: &Axis, position: usize, counts_padding: bool) -> usize {
    let end = axis.before + axis.input;
    let (low, high) = if counts_padding {
        (0, end + axis.after)
    } else {
        (axis.before, end)
    };
    let taps_below = |bound: usize| {
        bound
            .saturating_sub(position * axis.stride)
            .div_ceil(axis.dilation)
            .min(axis.kernel)
    };
    taps_below(high) - taps_below(low)
}

fn lp_pool<'a>(node: &Attributes<'a>) -> Defined<'a> {
    let ((geometry, kernel), order) = (read(node)?, node.int("p", 2));
    single(move |cx| {
        cx.in_wide(cx.input(0)?, |x| {
            norm_from(cx, x, order, &|powers| {
                cx.pool(ReduceOp::Sum, powers, geometry.window(x, &kernel)?.0)
            })
        })
    })
}

/// The sums over neighbouring channels are a pool, with the channels as a spatial axis.
fn local_response<'a>(node: &Attributes<'a>) -> Defined<'a> {
    let size = to_size(node.require("size", Attributes::optional_int)?)?;
    let (alpha, beta, bias) = (
        node.float("alpha", 0.0001),
        node.float("beta", 0.75),
        node.float("bias", 1.0),
    );
    single(move |cx| {
        cx.in_wide(cx.input(0)?, |x| {
            let [batch, channels, space @ ..] = x.shape() else {
                invalid!("its input has no channels")
            };
            let squares = cx.reshape(&cx.mul(x, x)?, &[*batch, 1, *channels, space.iter().product()])?;
            let [_, _, channels, plane] = sizes(&squares)?;
            let axis = |input, kernel: usize| Axis {
                input,
                kernel,
                stride: 1,
                dilation: 1,
                before: kernel.saturating_sub(1) / 2,
                after: kernel / 2,
            };
            let window = window_of(
                &[axis(channels, size), axis(plane, 1)],
                smallvec![channels, plane],
            );
            let sums = cx.reshape(&cx.pool(ReduceOp::Sum, &squares, window)?, x.shape())?;
            let base = cx.add(&cx.mul(&sums, alpha / size as f64)?, bias)?;
            cx.mul(x, &cx.binary(BinaryOp::Pow, &base, &cx.literal(x.dtype, -beta))?)
        })
    })
}
