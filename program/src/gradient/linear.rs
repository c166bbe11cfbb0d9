//! The rules for matmuls, convolutions, pools and attention. Products are taken in the operands' own precision.

use super::elementwise::{share_among_equals, with_axes};
use super::{Backward, views};
use crate::graph::{ConvParams, Layout, Operand, Quantization, QuantizedWeight, ReduceOp, Softmax, Window};
use crate::lower::{Context, Lowered, padded_sizes, windows_of};
use crate::onnx::input_gradient;
use crate::tensor::{DType, Shape, View};

pub(super) fn matmul(cx: &Context<'_>, step: &Backward<'_>, at: usize) -> Lowered {
    let other = cx.transpose(&step.node.operands[1 - at])?;
    let g = cx.cast(&step.adjoint, other.dtype)?;
    if at == 0 {
        cx.matmul(&g, &other)
    } else {
        cx.matmul(&other, &g)
    }
}

/// Of the left operand.
pub(super) fn quantized_matmul(cx: &Context<'_>, step: &Backward<'_>, format: Quantization) -> Lowered {
    let operands = &step.node.operands;
    let weight = QuantizedWeight {
        packed: operands[1].clone(),
        scales: operands[2].clone(),
        zero_points: operands.get(3).cloned(),
        format,
    };
    cx.matmul(&step.adjoint, &cx.dequantized(&weight, operands[0].shape()[1])?)
}

/// A result, or its adjoint, as `[n, channels, space..]`.
fn channels_first(cx: &Context<'_>, x: &Operand, layout: Layout) -> Operand {
    match layout {
        Layout::ChannelsFirst => x.clone(),
        Layout::ChannelsLast => cx.move_axis(x, x.rank() - 1, 1),
    }
}

pub(super) fn convolution(cx: &Context<'_>, step: &Backward<'_>, params: &ConvParams, at: usize) -> Lowered {
    let (x, weights) = (&step.node.operands[0], &step.node.operands[1]);
    let g = cx.cast(&channels_first(cx, &step.adjoint, params.layout), x.dtype)?;
    if at == 0 {
        return input_gradient(cx, &g, weights, params, x.shape());
    }
    // For each group, its filters' adjoints times its windows (im2col), summed over the images and their positions.
    let (groups, rank) = (params.groups, x.rank() - 2);
    let (filters, taps) = (
        weights.shape()[0] / groups,
        weights.view.len() / weights.shape()[0],
    );
    let positions = g.view.len() / weights.shape()[0];
    let order: Shape = [1]
        .into_iter()
        .chain(2 + rank..2 + 2 * rank)
        .chain([0])
        .chain(2..2 + rank)
        .collect();
    let windows = cx.permute(&cx.unfold(x, &params.window, &cx.literal(x.dtype, 0.0))?, &order)?;
    let sums = cx.matmul(
        &cx.reshape(&cx.move_axis(&g, 1, 0), &[groups, filters, positions])?,
        &cx.transpose(&cx.reshape(&windows, &[groups, taps, positions])?)?,
    )?;
    cx.reshape(&sums, weights.shape())
}

pub(super) fn pool(
    cx: &Context<'_>,
    step: &Backward<'_>,
    window: &Window,
    op: ReduceOp,
    layout: Layout,
) -> Lowered {
    let (x, rank) = (&step.node.operands[0], window.size.len());
    let for_each_tap = |x| with_axes(cx, &channels_first(cx, x, layout), rank);
    let mut g = for_each_tap(&step.adjoint);
    if op == ReduceOp::Max {
        let elements = cx.unfold(x, window, &cx.literal(x.dtype, f64::NAN))?;
        let taps: Shape = (x.rank()..elements.rank()).collect();
        g = share_among_equals(cx, &elements, &for_each_tap(&step.result), &g, &taps)?;
    }
    let padded = padded_sizes(x.shape(), window);
    let windows = windows_of(&View::dense(&padded), window);
    let mut gradient = views::transpose(cx, &cx.broadcast(&g, &windows.shape)?, &windows, &padded)?;
    for (axis, &before) in (2..).zip(&window.pads_before) {
        gradient = cx.narrow(&gradient, axis, before, x.shape()[axis])?;
    }
    Ok(gradient)
}

/// Of the queries, the keys, the values and any bias. The probabilities are computed again.
pub(super) fn attention(cx: &Context<'_>, step: &Backward<'_>, softmax: Softmax) -> Lowered<Vec<Operand>> {
    let (operands, g) = (&step.node.operands, &step.adjoint);
    let (queries, keys, values) = (&operands[0], &operands[1], &operands[2]);
    let product =
        |left: &Operand, right: &Operand| cx.widened(&cx.matmul(&cx.cast(left, right.dtype)?, right)?);
    let scale = softmax.scale.to_f64();
    let mut scores = cx.mul(&product(queries, &cx.transpose(keys)?)?, scale)?;
    for extra in &operands[3..] {
        scores = match extra.dtype {
            DType::Bool => cx.choose(extra, &scores, f64::NEG_INFINITY)?,
            _ => cx.add(&scores, &cx.widened(extra)?)?,
        };
    }
    let mut weights = cx.softmax(&scores, &[4])?;
    if softmax.zeroes_masked_rows {
        let is_masked = cx.equal(&cx.reduce(ReduceOp::Max, &scores, &[4], true)?, f64::NEG_INFINITY)?;
        weights = cx.choose(&is_masked, 0.0, &weights)?;
    }
    let mean = cx.sum(&cx.mul(g, &cx.widened(&step.result)?)?, &[4], true)?;
    let of_scores = cx.mul(&weights, &cx.sub(&product(g, &cx.transpose(values)?)?, &mean)?)?;
    Ok(vec![
        cx.mul(&product(&of_scores, keys)?, scale)?,
        cx.mul(&product(&cx.transpose(&of_scores)?, queries)?, scale)?,
        product(&cx.transpose(&weights)?, &cx.cast(g, values.dtype)?)?,
        of_scores,
    ])
}
