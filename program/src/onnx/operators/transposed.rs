//! The transposes of a convolution and of gathering its windows.

use smallvec::smallvec;

use super::convolution::{Convolution, kernel_of, with_bias};
use super::shapes::sizes;
use super::window::{Axis, Geometry, Padding, size_list, window_of};
use super::{Attributes, Defined, single};
use crate::graph::{ConvParams, IndexedAxis, Operand, ReduceOp};
use crate::lower::{Context, Lowered, invalid, to_sizes};
use crate::tensor::{DType, Scalar, Shape, View};

/// The most convolutions that one transposed convolution becomes.
const MOST_PARTS: usize = 4096;

/// Consecutive positions within a stride of the result, which equally many of the kernel's taps reach.
#[derive(Clone, Copy)]
struct Phases {
    count: usize,
    /// The first phase's first tap. Each later phase's is the next.
    first_tap: usize,
    /// The distance between one phase's taps in the kernel.
    tap_step: usize,
    /// As an ordinary convolution sees them. A kernel of 0 means that no tap reaches them.
    axis: Axis,
}

/// Tap `k` takes input `i` to position `i × stride + k × dilation`.
fn phases_of(axis: &Axis) -> Lowered<Vec<Phases>> {
    let Axis {
        kernel,
        stride,
        dilation,
        ..
    } = *axis;
    let tap_step = (1..=stride)
        .find(|step| (step * dilation).is_multiple_of(stride))
        .unwrap_or(stride);
    let mut runs: Vec<Phases> = Vec::new();
    if stride > MOST_PARTS {
        invalid!("its stride is {stride}, and the limit is {MOST_PARTS}");
    }
    for phase in 0..stride {
        let first_tap = (0..tap_step.min(kernel)).find(|tap| tap * dilation % stride == phase);
        let taps = first_tap.map_or(0, |first| (kernel - first).div_ceil(tap_step));
        if let Some(run) = runs
            .last_mut()
            .filter(|run| run.axis.kernel == taps && (dilation == 1 || taps == 0))
        {
            run.count += 1;
            continue;
        }
        let (first_tap, spacing) = (first_tap.unwrap_or(0), tap_step * dilation / stride);
        let before = first_tap * dilation / stride + taps.saturating_sub(1) * spacing;
        let axis = Axis {
            kernel: taps,
            stride: 1,
            dilation: spacing,
            before,
            ..*axis
        };
        runs.push(Phases {
            count: 1,
            first_tap,
            tap_step,
            axis,
        });
    }
    Ok(runs)
}

/// A transposed convolution's operands.
#[derive(Clone, Copy)]
struct Layer<'a> {
    x: &'a Operand,
    weights: &'a Operand,
    bias: Option<&'a Operand>,
    groups: usize,
}

/// A layer, and the number of strides in its result along each axis.
struct Transposed<'a> {
    layer: Layer<'a>,
    cells: Shape,
}

impl Transposed<'_> {
    /// `[batch, filters, phases.., cells..]`, for the phases that are `chosen` of the first axes and all of the `rest`.
    fn phases(&self, cx: &Context<'_>, chosen: &[Phases], rest: &[Vec<Phases>]) -> Lowered {
        let Some((runs, rest)) = rest.split_first() else {
            return self.convolve(cx, chosen);
        };
        let parts = runs
            .iter()
            .map(|&run| self.phases(cx, &[chosen, &[run]].concat(), rest));
        cx.concat(&parts.collect::<Lowered<Vec<_>>>()?, 2 + chosen.len())
    }

    fn convolve(&self, cx: &Context<'_>, runs: &[Phases]) -> Lowered {
        let Layer {
            x, weights, groups, ..
        } = self.layer;
        let view = &weights.view;
        let (channels, filters) = (view.shape[0] / groups, view.shape[1]);
        let counts = runs.iter().map(|run| run.count);
        let shape: Shape = [x.shape()[0], groups * filters]
            .into_iter()
            .chain(counts.clone())
            .chain(self.cells.iter().copied())
            .collect();
        if runs.iter().any(|run| run.axis.kernel == 0) {
            return cx.widened(&cx.filled(Scalar::from_i128(x.dtype, 0), &shape)?);
        }
        // `[groups, filters, phases.., channels, taps..]`, with each phase's taps in reverse.
        let spatial = || runs.iter().zip(&view.strides[2..]);
        let last_taps: isize = spatial()
            .map(|(run, stride)| (run.first_tap + (run.axis.kernel - 1) * run.tap_step) as isize * stride)
            .sum();
        let axes = [
            (groups, channels as isize * view.strides[0]),
            (filters, view.strides[1]),
        ]
        .into_iter()
        .chain(spatial().map(|(run, &stride)| (run.count, stride)))
        .chain([(channels, view.strides[0])])
        .chain(spatial().map(|(run, &stride)| (run.axis.kernel, -stride * run.tap_step as isize)));
        let arranged =
            cx.dense(&weights.with_view(View::from_axes(view.offset.wrapping_add_signed(last_taps), axes)))?;
        let kernel = runs.iter().map(|run| run.axis.kernel);
        let flat: Shape = [groups * filters * counts.product::<usize>(), channels]
            .into_iter()
            .chain(kernel)
            .collect();
        let axes: Vec<_> = runs.iter().map(|run| run.axis).collect();
        let sums = cx.conv(
            x,
            &cx.reshape(&arranged, &flat)?,
            window_of(&axes, self.cells.clone()),
            groups,
        )?;
        cx.reshape(&cx.widened(&sums)?, &shape)
    }
}

/// Ordinary convolutions with a filter for each position within a stride, whose results are then interleaved. No zeros
/// are put between the input's elements or into the kernel, where an infinity would turn them into NaN.
pub(super) fn convolution<'a>(node: &Attributes<'a>) -> Defined<'a> {
    let Convolution { geometry, groups } = Convolution::read(node)?;
    let (extra, asked) = (
        size_list(node, "output_padding")?,
        size_list(node, "output_shape")?,
    );
    single(move |cx| {
        let (x, weights) = (cx.input(0)?, cx.input(1)?);
        let axes = geometry.axes(x, kernel_of(weights))?;
        let channels = weights.shape()[0];
        if groups == 0 || channels == 0 || !channels.is_multiple_of(groups) {
            invalid!("{channels} channels do not make {groups} groups");
        }
        let kept = kept_ranges(&axes, geometry.padding, extra.as_deref(), asked.as_deref())?;
        let layer = Layer {
            x,
            weights,
            bias: cx.optional(2),
            groups,
        };
        transpose(cx, layer, &axes, &kept)
    })
}

/// The gradient of a convolution's input, which has this shape, from that of its result.
pub(crate) fn input_gradient(
    cx: &Context<'_>,
    adjoint: &Operand,
    weights: &Operand,
    ConvParams { window, groups, .. }: &ConvParams,
    shape: &[usize],
) -> Lowered {
    let axis = |at: usize| Axis {
        input: window.output[at],
        kernel: window.size[at],
        stride: window.strides[at],
        dilation: window.dilations[at],
        before: 0,
        after: 0,
    };
    let axes: Vec<_> = (0..window.size.len()).map(axis).collect();
    let kept: Vec<_> = window
        .pads_before
        .iter()
        .copied()
        .zip(shape[2..].iter().copied())
        .collect();
    let layer = Layer {
        x: adjoint,
        weights,
        bias: None,
        groups: *groups,
    };
    transpose(cx, layer, &axes, &kept)
}

/// Gives the part of the full result that is `kept`.
fn transpose(cx: &Context<'_>, layer: Layer<'_>, axes: &[Axis], kept: &[(usize, usize)]) -> Lowered {
    let rank = axes.len();
    let cells = axes
        .iter()
        .zip(kept)
        .map(|(axis, (start, len))| (start + len).div_ceil(axis.stride))
        .collect();
    let runs = axes.iter().map(phases_of).collect::<Lowered<Vec<_>>>()?;
    if runs.iter().map(Vec::len).fold(1, usize::saturating_mul) > MOST_PARTS {
        invalid!("its strides and dilations need more than {MOST_PARTS} convolutions, which is the limit");
    }
    let transposed = Transposed { layer, cells };
    let phases = with_bias(cx, &transposed.phases(cx, &[], &runs)?, layer.bias)?;
    let order: Shape = [0, 1]
        .into_iter()
        .chain((0..rank).flat_map(|at| [2 + rank + at, 2 + at]))
        .collect();
    let spatial = axes
        .iter()
        .zip(&transposed.cells)
        .map(|(axis, cells)| axis.stride * cells);
    let shape: Shape = phases.shape()[..2].iter().copied().chain(spatial).collect();
    let mut result = cx.reshape(&cx.permute(&phases, &order)?, &shape)?;
    for (axis, &(start, len)) in (2..).zip(kept) {
        result = cx.narrow(&result, axis, start, len)?;
    }
    cx.cast(&result, layer.x.dtype)
}

/// For each axis, the first position and the number of positions that are kept of the full result.
fn kept_ranges(
    axes: &[Axis],
    padding: Padding,
    extra: Option<&[usize]>,
    asked: Option<&[usize]>,
) -> Lowered<Vec<(usize, usize)>> {
    // Some exporters put the batch and the channels in `output_shape`.
    let asked = asked.map(|asked| {
        if asked.len() == axes.len() + 2 {
            &asked[2..]
        } else {
            asked
        }
    });
    if [extra, asked]
        .iter()
        .flatten()
        .any(|list| list.len() != axes.len())
    {
        invalid!("its output_padding and output_shape need {} entries", axes.len());
    }
    let range = |(at, axis): (usize, &Axis)| {
        let full =
            axis.input.saturating_sub(1) * axis.stride + axis.span() + extra.map_or(0, |extra| extra[at]);
        let same = (padding != Padding::Explicit).then_some(axis.input * axis.stride);
        match (
            asked.map(|asked| asked[at]).or(same),
            full.checked_sub(axis.before + axis.after),
        ) {
            (Some(len), _) => Ok((padding.before(full.saturating_sub(len)), len)),
            (None, Some(len)) => Ok((axis.before, len)),
            (None, None) => invalid!("its pads are larger than its result"),
        }
    };
    axes.iter().enumerate().map(range).collect()
}

/// Adds each column into its window of a padded image, and then cuts the padding off.
pub(super) fn columns_to_image<'a>(node: &Attributes<'a>) -> Defined<'a> {
    let geometry = Geometry::read(node)?;
    single(move |cx| {
        let (columns, image, block) = (cx.input(0)?, to_sizes(&cx.ints(1)?)?, to_sizes(&cx.ints(2)?)?);
        let ([batch, rows, _], zero) = (sizes(columns)?, Scalar::from_i128(columns.dtype, 0));
        let mut shape: Shape = smallvec![
            batch,
            rows / block
                .iter()
                .fold(1, |len: usize, &size| len.saturating_mul(size))
                .max(1)
        ];
        shape.extend(image);
        let (window, axes) = geometry.window(&cx.filled(zero, &shape)?, &block)?;
        for (size, axis) in shape[2..].iter_mut().zip(&axes) {
            *size += axis.before + axis.after;
        }
        let padded = cx.filled(zero, &shape)?;
        let dense = View::dense(&shape);
        let steps = |counts: &Shape, steps: &Shape| -> Vec<_> {
            let strides = dense.strides[2..]
                .iter()
                .zip(steps)
                .map(|(stride, &step)| stride.saturating_mul(step as isize));
            counts.iter().copied().zip(strides).collect()
        };
        let taps = steps(&window.size, &window.dilations);
        let base = View::from_axes(
            0,
            dense
                .axes()
                .take(2)
                .chain(taps)
                .chain(steps(&window.output, &window.strides)),
        );
        let updates = cx.reshape(columns, &base.shape)?;
        // The view alone says where each goes.
        let index = [(cx.literal(DType::I64, 0.0), IndexedAxis { extent: 1, stride: 0 })];
        let mut result = cx.scatter(&padded, &updates, base, &index, Some(ReduceOp::Sum))?;
        for (at, axis) in (2..).zip(&axes) {
            result = cx.narrow(&result, at, axis.before, axis.input)?;
        }
        Ok(result)
    })
}
