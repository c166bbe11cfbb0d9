//! Convolution and its transpose.

use smallvec::smallvec;

use super::integer::{IntegerConvolution, bias_levels};
use super::shapes::sizes;
use super::window::{Axis, Geometry, Padding, size_list, window_of};
use super::{Attributes, Defined, Family, Parsed, several, single};
use crate::graph::{ConvParams, Layout, Operand};
use crate::lower::{Context, Lowered, Memo, Outputs, invalid, to_size};
use crate::tensor::Shape;

pub(super) const FAMILY: Family = Family {
    name: "Convolution",
    primitives: &["convolution", "map"],
    rows: &[
        ("Conv", 1, conv),
        ("ConvTranspose", 1, transposed),
        ("CausalConvWithState", 27, causal_with_state),
    ],
};

pub(super) struct Convolution {
    geometry: Geometry,
    pub groups: usize,
}

impl Convolution {
    pub fn read(node: &Attributes<'_>) -> Parsed<Self> {
        Ok(Self {
            geometry: Geometry::read(node)?,
            groups: to_size(node.int("group", 1))?,
        })
    }

    /// Convolves `x` less its zero point.
    pub fn apply_centred(
        &self,
        cx: &Context<'_>,
        x: &Operand,
        weights: &Operand,
        input_zero_point: i32,
    ) -> Lowered {
        let (window, _) = self.geometry.window(x, kernel_of(weights))?;
        cx.conv_with(
            x,
            weights,
            ConvParams {
                window,
                groups: self.groups,
                input_zero_point,
                layout: Layout::ChannelsFirst,
            },
        )
    }
}

fn conv<'a>(node: &Attributes<'a>) -> Defined<'a> {
    let convolution = IntegerConvolution::new(Convolution::read(node)?);
    several(move |cx| {
        let integer = match (cx.quantized(0), cx.quantized(1)) {
            (Some(x), Some(weights)) => convolution.dequantized(cx, x, weights)?,
            _ => None,
        };
        let sums = match integer {
            Some(mut sums) => {
                if let Some(bias) = bias_levels(cx, 2, &sums) {
                    sums.levels = with_bias(cx, &sums.levels, Some(bias))?;
                } else if cx.optional(2).is_some() {
                    return biased(cx, &cx.dequantize(&sums)?);
                }
                return cx.give_quantized(sums);
            }
            None if cx.input(0)?.dtype.size() == 1 => invalid!("it does not take {}", cx.input(0)?.dtype),
            None => convolution
                .settings
                .apply_centred(cx, cx.input(0)?, cx.input(1)?, 0)?,
        };
        biased(cx, &sums)
    })
}

/// The output of `Conv`, from its sums.
fn biased(cx: &Context<'_>, sums: &Operand) -> Lowered<Outputs> {
    Ok(smallvec![cx.in_wide(sums, |sums| with_bias(
        cx,
        sums,
        cx.optional(2)
    ))?])
}

fn kernel_of(weights: &Operand) -> &[usize] {
    weights.shape().get(2..).unwrap_or_default()
}

/// Adds one number to each channel.
pub(super) fn with_bias(cx: &Context<'_>, x: &Operand, bias: Option<&Operand>) -> Lowered {
    let Some(bias) = bias else { return Ok(x.clone()) };
    cx.add(
        x,
        &cx.broadcast(&cx.along(&cx.widened(bias)?, 1, x.rank())?, x.shape())?,
    )
}

/// An ordinary convolution with a filter for each position within a stride, whose results are then interleaved.
/// No zeros are put between the input's elements.
fn transposed<'a>(node: &Attributes<'a>) -> Defined<'a> {
    let Convolution { geometry, groups } = Convolution::read(node)?;
    let (extra, asked) = (
        size_list(node, "output_padding")?,
        size_list(node, "output_shape")?,
    );
    let memo = Memo::default();
    single(move |cx| {
        let (x, weights) = (cx.input(0)?, cx.input(1)?);
        let axes = geometry.axes(x, kernel_of(weights))?;
        let kept = kept_ranges(&axes, geometry.padding, extra.as_deref(), asked.as_deref())?;
        let filters = cx.remembered(&memo, &[Some(weights)], &|| {
            phase_filters(cx, weights, &axes, groups)
        })?;
        let phase_axis = |(axis, &taps): (&Axis, &usize)| {
            let dilation = if axis.stride == 1 { axis.dilation } else { 1 };
            Axis {
                kernel: taps,
                stride: 1,
                dilation,
                before: (taps - 1) * dilation,
                ..*axis
            }
        };
        let phase_axes: Vec<_> = axes.iter().zip(kernel_of(&filters)).map(phase_axis).collect();
        let cells: Shape = axes
            .iter()
            .zip(&kept)
            .map(|(axis, (start, len))| (start + len).div_ceil(axis.stride))
            .collect();
        cx.in_wide(x, |x| {
            let phases = cx.conv(x, &filters, window_of(&phase_axes, cells.clone()), groups)?;
            let outer = [x.shape()[0], weights.shape()[1] * groups];
            let strides = axes.iter().map(|axis| axis.stride);
            let split: Shape = outer
                .into_iter()
                .chain(strides.clone())
                .chain(cells.iter().copied())
                .collect();
            let phases = with_bias(cx, &cx.reshape(&phases, &split)?, cx.optional(2))?;
            let rank = axes.len();
            let order: Shape = [0, 1]
                .into_iter()
                .chain((0..rank).flat_map(|at| [2 + rank + at, 2 + at]))
                .collect();
            let whole: Shape = outer
                .into_iter()
                .chain(strides.zip(&cells).map(|(stride, cells)| stride * cells))
                .collect();
            let whole = cx.reshape(&cx.permute(&phases, &order)?, &whole)?;
            (2..).zip(&kept).try_fold(whole, |result, (axis, &(start, len))| {
                cx.narrow(&result, axis, start, len)
            })
        })
    })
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

/// Turns `[channels, filters / groups, kernel..]` into `[filters × strides.., channels / groups, taps..]`.
fn phase_filters(cx: &Context<'_>, weights: &Operand, axes: &[Axis], groups: usize) -> Lowered {
    let (channels, filters) = (weights.shape()[0], weights.shape()[1]);
    if groups == 0 || channels == 0 || !channels.is_multiple_of(groups) {
        invalid!("{channels} channels do not make {groups} groups");
    }
    let mut weights = cx.widened(weights)?;
    let zero = cx.literal(weights.dtype, 0.0);
    let mut split: Shape = smallvec![groups, channels / groups, filters];
    for (at, axis) in (2..).zip(axes) {
        if axis.stride > 1 && axis.dilation > 1 {
            let mut shape = weights.view.shape.clone();
            shape[at] *= axis.dilation;
            weights = cx.reshape(
                &cx.pad(
                    &cx.unsqueeze(&weights, at + 1),
                    at + 1,
                    0,
                    axis.dilation - 1,
                    &zero,
                )?,
                &shape,
            )?;
        }
        let len = weights.shape()[at];
        weights = cx.pad(&weights, at, 0, len.next_multiple_of(axis.stride) - len, &zero)?;
        split.extend([len.div_ceil(axis.stride), axis.stride]);
    }
    let (tap_axes, phase_axes) = ((3..split.len()).step_by(2), (4..split.len()).step_by(2));
    let flipped = tap_axes
        .clone()
        .fold(cx.reshape(&weights, &split)?, |weights, axis| {
            cx.flip(&weights, axis)
        });
    let order: Shape = [0, 2]
        .into_iter()
        .chain(phase_axes.clone())
        .chain([1])
        .chain(tap_axes.clone())
        .collect();
    let count = groups * filters * phase_axes.map(|axis| split[axis]).product::<usize>();
    let shape: Shape = [count, channels / groups]
        .into_iter()
        .chain(tap_axes.map(|axis| split[axis]))
        .collect();
    cx.dense(&cx.reshape(&cx.permute(&flipped, &order)?, &shape)?)
}

fn causal_with_state<'a>(node: &Attributes<'a>) -> Defined<'a> {
    let is_gated = node.choice("activation", &[("none", false), ("silu", true), ("swish", true)])?;
    let dilation = to_size(node.int("dilation", 1))?;
    several(move |cx| {
        let (x, weights) = (cx.input(0)?, cx.input(1)?);
        let ([_, channels, len], [_, _, kernel]) = (sizes(x)?, sizes(weights)?);
        let history = kernel.saturating_sub(1).saturating_mul(dilation);
        let samples = match cx.optional(3) {
            Some(past) => cx.concat(&[past.clone(), x.clone()], 2)?,
            None => cx.pad(x, 2, history, 0, &cx.literal(x.dtype, 0.0))?,
        };
        let window = window_of(
            &[Axis {
                input: len,
                kernel,
                stride: 1,
                dilation,
                before: 0,
                after: 0,
            }],
            smallvec![len],
        );
        let result = cx.in_wide(&samples, |samples| {
            let sums = with_bias(
                cx,
                &cx.conv(samples, &cx.widened(weights)?, window, channels)?,
                cx.optional(2),
            )?;
            if is_gated {
                cx.mul(&sums, &cx.sigmoid(&sums)?)
            } else {
                Ok(sums)
            }
        })?;
        Ok(smallvec![result, cx.narrow(&samples, 2, len, history)?])
    })
}
