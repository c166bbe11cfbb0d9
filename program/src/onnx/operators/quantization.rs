//! Quantisation, and the standard operators on 8-bit integers.

use std::sync::Arc;

use smallvec::smallvec;

use super::convolution::Convolution;
use super::integer::{self, IntegerConvolution, Levels};
use super::{Attributes, Defined, Family, Parsed, several, single};
use crate::graph::{Operand, ReduceOp};
use crate::lower::{Blocks, Context, Lowered, Memo, Outputs, Quantized, invalid, resolve_axis, to_size};
use crate::tensor::{DType, Shape};

pub(super) const FAMILY: Family = Family {
    name: "Quantization",
    primitives: &["map", "reduce", "matmul", "convolution"],
    rows: &[
        ("QuantizeLinear", 10, quantize_linear),
        ("DequantizeLinear", 10, dequantize_linear),
        ("DynamicQuantizeLinear", 11, |_| {
            several(|cx| quantize_dynamically(cx, cx.input(0)?))
        }),
        ("MatMulInteger", 10, |_| {
            single(|cx| integer::matmul(cx, levels(cx, 0, 2)?, levels(cx, 1, 3)?))
        }),
        ("QLinearMatMul", 10, |_| {
            single(|cx| {
                let sums = integer::matmul(cx, levels(cx, 0, 2)?, levels(cx, 3, 5)?)?;
                let left_scale = integer::per_row(cx, cx.input(1)?)?;
                output_levels(
                    cx,
                    &integer::scaled_sums(cx, sums, &left_scale, cx.input(4)?)?,
                    6,
                    DType::U8,
                )
            })
        }),
        ("ConvInteger", 10, |node| {
            let convolution = IntegerConvolution::new(Convolution::read(node)?);
            single(move |cx| convolution.sums(cx, levels(cx, 0, 2)?, levels(cx, 1, 3)?))
        }),
        ("QLinearConv", 10, |node| {
            let convolution = IntegerConvolution::new(Convolution::read(node)?);
            single(move |cx| {
                let sums = convolution.sums(cx, levels(cx, 0, 2)?, levels(cx, 3, 5)?)?;
                let filter_scales = cx.along(cx.input(4)?, 1, sums.rank())?;
                let sums = super::convolution::with_bias(cx, &sums, cx.optional(8))?;
                output_levels(
                    cx,
                    &integer::scaled_sums(cx, sums, cx.input(1)?, &filter_scales)?,
                    6,
                    DType::U8,
                )
            })
        }),
    ],
};

/// The input at `position`, with the zero point at `zero`.
pub(super) fn levels<'a>(cx: &'a Context<'_>, position: usize, zero: usize) -> Lowered<Levels<'a>> {
    Ok(Levels {
        levels: cx.input(position)?,
        zero: cx.optional(zero),
    })
}

/// A result's levels under the scale at input `scale` and the zero point after it. With none, their type is `default`.
pub(super) fn output_levels(cx: &Context<'_>, x: &Quantized, scale: usize, default: DType) -> Lowered {
    let zero = cx
        .optional(scale + 1)
        .map(|zero| cx.reshape(zero, &[]))
        .transpose()?;
    let dtype = zero.as_ref().map_or(default, |zero| zero.dtype);
    cx.requantize(x, &cx.reshape(cx.input(scale)?, &[])?, zero.as_ref(), dtype)
}

/// Which elements share a scale and a zero point.
#[derive(Clone, Copy)]
struct Granularity {
    axis: i64,
    block: usize,
}

impl Granularity {
    fn read(node: &Attributes<'_>) -> Parsed<Self> {
        Ok(Self {
            axis: node.int("axis", 1),
            block: to_size(node.int("block_size", 0))?,
        })
    }

    fn axis_of(self, x: &Operand) -> Lowered<usize> {
        if x.rank() == 1 {
            Ok(0)
        } else {
            Ok(resolve_axis(self.axis, x.rank())?)
        }
    }

    fn blocks(self, x: &Operand) -> Lowered<Option<Blocks>> {
        if self.block == 0 {
            return Ok(None);
        }
        Ok(Some(Blocks {
            axis: self.axis_of(x)?,
            size: self.block,
        }))
    }

    /// A scale or a zero point as [`Quantized`] holds it.
    fn arrange(self, cx: &Context<'_>, parameter: &Operand, x: &Operand) -> Lowered {
        if parameter.view.len() == 1 {
            return cx.reshape(parameter, &[]);
        }
        if let Some(blocks) = self.blocks(x)? {
            blocks.check(parameter, x)?;
            return Ok(parameter.clone());
        }
        let along = cx.along(parameter, self.axis_of(x)?, x.rank())?;
        cx.broadcast(&along, x.shape())?;
        Ok(along)
    }

    /// A scale or a zero point, in a shape that broadcasts to that of `x`.
    fn spread(self, cx: &Context<'_>, parameter: &Operand, x: &Operand) -> Lowered {
        let arranged = self.arrange(cx, parameter, x)?;
        match self.blocks(x)? {
            Some(blocks) => blocks.spread(cx, &arranged, x),
            None => Ok(arranged),
        }
    }
}

pub(super) fn quantize_linear<'a>(node: &Attributes<'a>) -> Defined<'a> {
    node.ignore(&["saturate"]);
    let granularity = Granularity::read(node)?;
    let (asked, precision) = (node.dtype("output_dtype")?, node.dtype("precision")?);
    single(move |cx| {
        let scale = cx.input(1)?;
        let dtype = cx
            .optional(2)
            .map(|zero| zero.dtype)
            .or(asked)
            .unwrap_or(DType::U8);
        let precision = precision.unwrap_or(if scale.dtype.is_float() {
            scale.dtype
        } else {
            DType::F64
        });
        if let Some(x) = cx
            .quantized(0)
            .filter(|_| scale.view.len() == 1 && precision == DType::F32)
        {
            return output_levels(cx, x, 1, dtype);
        }
        let x = cx.input(0)?;
        let scale = granularity.spread(cx, &cx.convert(scale, precision)?, x)?;
        let scaled = cx.div(&cx.convert(x, precision)?, &scale)?;
        let zero = cx
            .optional(2)
            .map(|zero| granularity.spread(cx, zero, x))
            .transpose()?;
        cx.to_levels(&scaled, zero.as_ref(), dtype)
    })
}

pub(super) fn dequantize_linear<'a>(node: &Attributes<'a>) -> Defined<'a> {
    let (granularity, asked) = (Granularity::read(node)?, node.dtype("output_dtype")?);
    let memo = Arc::new(Memo::default());
    several(move |cx| {
        let (x, scale) = (cx.input(0)?, cx.input(1)?);
        if !scale.dtype.is_float() {
            invalid!("its scale is {}, and must be a float", scale.dtype);
        }
        let zero = cx.optional(2).filter(|zero| !cx.is_all(zero, 0.0));
        cx.give_quantized(Quantized {
            levels: x.clone(),
            scale: granularity.arrange(cx, scale, x)?,
            zero: zero.map(|zero| granularity.arrange(cx, zero, x)).transpose()?,
            blocks: granularity.blocks(x)?,
            dtype: asked.unwrap_or(scale.dtype),
            memo: Some(memo.clone()),
        })
    })
}

/// The levels, the scale and the zero point.
pub(super) fn quantize_dynamically(cx: &Context<'_>, x: &Operand) -> Lowered<Outputs> {
    let all: Shape = (0..x.rank()).collect();
    let lowest = cx.min(&cx.reduce(ReduceOp::Min, x, &all, false)?, 0.0)?;
    let range = cx.sub(&cx.max(&cx.reduce(ReduceOp::Max, x, &all, false)?, 0.0)?, &lowest)?;
    let scale = cx.choose(&cx.equal(&range, 0.0)?, 1.0, &cx.div(&range, f64::from(u8::MAX))?)?;
    let zero = cx.to_levels(&cx.neg(&cx.div(&lowest, &scale)?)?, None, DType::U8)?;
    Ok(smallvec![
        cx.to_levels(&cx.div(x, &scale)?, Some(&zero), DType::U8)?,
        scale,
        zero
    ])
}
