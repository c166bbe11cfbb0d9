//! The operators that ONNX Runtime's quantiser writes in its own domain. Most take each tensor as levels, a scale and
//! a zero point, and mean the float operator between a dequantise and a quantise.

use super::integer::{self, Levels};
use super::quantization::{dequantize_linear, levels, output_levels, quantize_dynamically, quantize_linear};
use super::{Attributes, Defined, Family, pooling, single};
use crate::graph::{BinaryOp, Operand};
use crate::lower::{Context, Lowered, Quantized, invalid, resolve_axis};
use crate::tensor::{DType, Shape};

pub(super) const FAMILY: Family = Family {
    name: "ONNX Runtime's quantised operators",
    primitives: &["matmul", "map", "reduce", "pool", "concat"],
    rows: &[
        ("com.microsoft.QuantizeLinear", 0, quantize_linear),
        ("com.microsoft.DequantizeLinear", 0, dequantize_linear),
        ("com.microsoft.QLinearAdd", 0, |_| binary(BinaryOp::Add)),
        ("com.microsoft.QLinearMul", 0, |_| binary(BinaryOp::Mul)),
        ("com.microsoft.QLinearSigmoid", 0, |_| {
            unary(|cx, x| cx.sigmoid(x))
        }),
        ("com.microsoft.QLinearLeakyRelu", 0, |node| {
            let alpha = node.float("alpha", 0.01);
            unary(move |cx, x| cx.select(&cx.less(x, 0.0)?, &cx.mul(x, alpha)?, x))
        }),
        ("com.microsoft.QLinearSoftmax", 0, |node| {
            let (axis, is_flattened) = (node.int("axis", -1), node.int("opset", 13) < 13);
            unary(move |cx, x| {
                let first = resolve_axis(axis, x.rank())?;
                let axes: Shape = (first..if is_flattened { x.rank() } else { first + 1 }).collect();
                cx.softmax(x, &axes)
            })
        }),
        ("com.microsoft.QLinearAveragePool", 0, |node| {
            pool(node, pooling::averaging(node)?)
        }),
        ("com.microsoft.QLinearGlobalAveragePool", 0, |node| {
            pool(node, |cx, x| cx.mean(x, &(2..x.rank()).collect::<Shape>(), true))
        }),
        ("com.microsoft.QLinearConcat", 0, concat),
        ("com.microsoft.QLinearWhere", 0, |_| {
            single(|cx| {
                let chosen = cx.select(cx.input(0)?, &floats(cx, 1)?, &floats(cx, 4)?)?;
                quantize(cx, &chosen, 7, cx.input(1)?.dtype)
            })
        }),
        ("com.microsoft.QGemm", 0, gemm),
        ("com.microsoft.MatMulIntegerToFloat", 0, |_| {
            single(|cx| {
                let sums = integer::matmul(cx, levels(cx, 0, 4)?, levels(cx, 1, 5)?)?;
                let sums = integer::scaled_sums(cx, sums, cx.input(2)?, cx.input(3)?)?;
                biased_floats(
                    cx,
                    &Quantized {
                        dtype: cx.input(2)?.dtype,
                        ..sums
                    },
                    6,
                )
            })
        }),
        ("com.microsoft.DynamicQuantizeMatMul", 0, |_| {
            single(|cx| {
                let x = quantize_dynamically(cx, cx.input(0)?)?;
                let sums = integer::matmul(
                    cx,
                    Levels {
                        levels: &x[0],
                        zero: Some(&x[2]),
                    },
                    levels(cx, 1, 3)?,
                )?;
                biased_floats(cx, &integer::scaled_sums(cx, sums, &x[1], cx.input(2)?)?, 4)
            })
        }),
    ],
};

/// The floats that the three inputs from `first` on stand for.
fn floats(cx: &Context<'_>, first: usize) -> Lowered {
    let zero = cx
        .optional(first + 2)
        .map(|zero| cx.reshape(zero, &[]))
        .transpose()?;
    cx.dequantize(&Quantized::new(
        cx.input(first)?.clone(),
        cx.reshape(cx.input(first + 1)?, &[])?,
        zero,
    ))
}

/// Quantises by the scale at input `scale`, and the zero point after it.
fn quantize(cx: &Context<'_>, x: &Operand, scale: usize, dtype: DType) -> Lowered {
    let zero = cx
        .optional(scale + 1)
        .map(|zero| cx.reshape(zero, &[]))
        .transpose()?;
    cx.to_levels(
        &cx.div(x, &cx.reshape(cx.input(scale)?, &[])?)?,
        zero.as_ref(),
        dtype,
    )
}

fn biased_floats(cx: &Context<'_>, sums: &Quantized, bias: usize) -> Lowered {
    let floats = cx.dequantize(sums)?;
    cx.optional(bias)
        .map_or(Ok(floats.clone()), |bias| cx.add(&floats, bias))
}

fn unary<'a>(apply: impl Fn(&Context<'_>, &Operand) -> Lowered + Send + Sync + 'static) -> Defined<'a> {
    single(move |cx| quantize(cx, &apply(cx, &floats(cx, 0)?)?, 3, cx.input(0)?.dtype))
}

fn binary<'a>(op: BinaryOp) -> Defined<'a> {
    single(move |cx| {
        quantize(
            cx,
            &cx.binary(op, &floats(cx, 0)?, &floats(cx, 3)?)?,
            6,
            cx.input(0)?.dtype,
        )
    })
}

/// `apply` takes and gives channels first.
fn pool<'a>(
    node: &Attributes<'a>,
    apply: impl Fn(&Context<'_>, &Operand) -> Lowered + Send + Sync + 'static,
) -> Defined<'a> {
    let is_channels_last = node.flag("channels_last", false);
    unary(move |cx, x| match x.rank() {
        0..3 => invalid!("shape {:?} has no axis to pool", x.shape()),
        rank if is_channels_last => Ok(cx.move_axis(&apply(cx, &cx.move_axis(x, rank - 1, 1))?, 1, rank - 1)),
        _ => apply(cx, x),
    })
}

/// Each part is requantised first, so that only bytes are copied.
fn concat<'a>(node: &Attributes<'a>) -> Defined<'a> {
    let axis = node.require("axis", Attributes::optional_int)?;
    single(move |cx| {
        let mut parts = Vec::new();
        for first in (2..cx.input_count()).step_by(3) {
            let [scale, zero] = [1, 2].map(|offset| cx.reshape(cx.input(first + offset)?, &[]));
            let part = Quantized::new(cx.input(first)?.clone(), scale?, Some(zero?));
            parts.push(output_levels(cx, &part, 0, part.levels.dtype)?);
        }
        cx.concat(&parts, resolve_axis(axis, cx.input(2)?.rank())?)
    })
}

/// With no scale for its result, it gives floats.
fn gemm<'a>(node: &Attributes<'a>) -> Defined<'a> {
    let alpha = node.float("alpha", 1.0);
    let transposed = [node.flag("transA", false), node.flag("transB", false)];
    single(move |cx| {
        let matrix = |index, is_transposed| {
            if is_transposed {
                cx.transpose(cx.input(index)?)
            } else {
                cx.input(index).cloned()
            }
        };
        let (left, right) = (matrix(0, transposed[0])?, matrix(3, transposed[1])?);
        let mut sums = integer::matmul(
            cx,
            Levels {
                levels: &left,
                zero: cx.optional(2),
            },
            Levels {
                levels: &right,
                zero: cx.optional(5),
            },
        )?;
        if let Some(bias) = cx.optional(6) {
            sums = cx.add(&sums, &cx.broadcast(bias, sums.shape())?)?;
        }
        let sums = integer::scaled_sums(cx, sums, &cx.scaled(cx.input(1)?, alpha)?, cx.input(4)?)?;
        match cx.optional(7) {
            Some(_) => output_levels(cx, &sums, 7, left.dtype),
            None => cx.dequantize(&sums),
        }
    })
}
