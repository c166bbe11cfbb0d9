//! Convolution.

use smallvec::smallvec;

use super::integer::{IntegerConvolution, bias_levels};
use super::shapes::sizes;
use super::window::{Axis, Geometry, window_of};
use super::{Attributes, Defined, Family, Parsed, several};
use crate::graph::{ConvParams, Layout, Operand};
use crate::lower::{Context, Lowered, Outputs, invalid, to_size};

pub(super) const FAMILY: Family = Family {
    name: "Convolution",
    primitives: &["convolution", "map", "concat", "scatter"],
    rows: &[
        ("Conv", 1, conv),
        ("ConvTranspose", 1, super::transposed::convolution),
        ("Col2Im", 18, super::transposed::columns_to_image),
        ("CausalConvWithState", 27, causal_with_state),
    ],
};

pub(super) struct Convolution {
    pub geometry: Geometry,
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

pub(super) fn kernel_of(weights: &Operand) -> &[usize] {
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
