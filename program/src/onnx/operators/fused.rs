//! The operators that ONNX Runtime's optimiser fuses from several. They are taken apart again, and fused as any others.

use smallvec::smallvec;

use super::activations::{formula, gelu, gelu_by_tanh, named};
use super::convolution::{Convolution, with_bias};
use super::matrices::product;
use super::normalization::{root_mean_square, standardize};
use super::quantization::{levels, quantize_dynamically};
use super::shapes::sizes;
use super::{Attributes, Defined, Family, integer, several, single};
use crate::graph::Operand;
use crate::lower::{Context, Lowered, Outputs, invalid};
use crate::tensor::{DType, Scalar};

pub(super) const FAMILY: Family = Family {
    name: "ONNX Runtime's fused operators",
    primitives: &["matmul", "convolution", "map", "reduce", "gather"],
    rows: &[
        ("SimplifiedLayerNormalization", 1, root_mean_square),
        ("com.microsoft.SkipLayerNormalization", 0, |node| {
            skip_normalization(node, true)
        }),
        ("com.microsoft.SkipSimplifiedLayerNormalization", 0, |node| {
            skip_normalization(node, false)
        }),
        ("com.microsoft.EmbedLayerNormalization", 0, embed_normalization),
        ("com.microsoft.Gelu", 0, |_| formula(gelu)),
        ("com.microsoft.BiasGelu", 0, |_| {
            formula(|cx, x| gelu(cx, &biased(cx, x, 1)?))
        }),
        ("com.microsoft.FastGelu", 0, |_| {
            formula(|cx, x| gelu_by_tanh(cx, &biased(cx, x, 1)?))
        }),
        ("com.microsoft.QuickGelu", 0, |node| {
            let alpha = node.float("alpha", 1.702);
            formula(move |cx, x| cx.mul(x, &cx.sigmoid(&cx.scaled(x, alpha)?)?))
        }),
        ("com.microsoft.BiasSplitGelu", 0, |_| {
            formula(|cx, x| {
                let (x, half) = (biased(cx, x, 1)?, sizes::<3>(x)?[2] / 2);
                cx.mul(
                    &cx.narrow(&x, 2, 0, half)?,
                    &gelu(cx, &cx.narrow(&x, 2, half, half)?)?,
                )
            })
        }),
        ("com.microsoft.FusedMatMul", 0, fused_matmul),
        ("com.microsoft.FusedGemm", 0, fused_gemm),
        ("com.microsoft.FusedConv", 0, fused_conv),
        ("com.microsoft.MatMulIntegerToFloat", 0, |_| {
            single(|cx| {
                let sums = integer::matmul(cx, levels(cx, 0, 4)?, levels(cx, 1, 5)?)?;
                scaled_and_biased(cx, sums, &integer::per_row(cx, cx.input(2)?)?, 3, 6)
            })
        }),
        ("com.microsoft.DynamicQuantizeMatMul", 0, |_| {
            single(|cx| {
                let quantized = quantize_dynamically(cx, cx.input(0)?)?;
                let left = integer::Levels {
                    levels: &quantized[0],
                    zero: Some(&quantized[2]),
                };
                scaled_and_biased(
                    cx,
                    integer::matmul(cx, left, levels(cx, 1, 3)?)?,
                    &quantized[1],
                    2,
                    4,
                )
            })
        }),
    ],
};

/// `x` plus an optional input, in the type of `x`.
fn biased(cx: &Context<'_>, x: &Operand, index: usize) -> Lowered {
    cx.optional(index)
        .map_or(Ok(x.clone()), |bias| cx.add(x, &cx.cast(bias, x.dtype)?))
}

/// `scale` and `bias` are the positions of the weight's scale and of the bias.
fn scaled_and_biased(
    cx: &Context<'_>,
    sums: Operand,
    left_scale: &Operand,
    scale: usize,
    bias: usize,
) -> Lowered {
    let floats = cx.dequantize(&integer::scaled_sums(cx, sums, left_scale, cx.input(scale)?)?)?;
    cx.cast(&biased(cx, &floats, bias)?, cx.input(scale)?.dtype)
}

/// `x` normalised along its last axis, times input `gain`, and its mean and the factor that it was multiplied by.
fn normalized(
    cx: &Context<'_>,
    x: &Operand,
    gain: usize,
    epsilon: f64,
    is_centred: bool,
) -> Lowered<[Operand; 3]> {
    let Some(last) = x.rank().checked_sub(1) else {
        invalid!("its input has no axis to normalise")
    };
    let [standard, mean, factor] = standardize(cx, x, &[last], epsilon, is_centred)?;
    Ok([
        cx.mul(&standard, &cx.cast(cx.input(gain)?, x.dtype)?)?,
        mean,
        factor,
    ])
}

fn skip_normalization<'a>(node: &Attributes<'a>, is_centred: bool) -> Defined<'a> {
    let epsilon = node.float("epsilon", 1e-12);
    several(move |cx| {
        let x = cx.input(0)?;
        cx.keep_rows(cx.input_count(), x.rank().saturating_sub(1))?;
        let sum = biased(
            cx,
            &biased(cx, &cx.widened(x)?, 1)?,
            if is_centred { 4 } else { 3 },
        )?;
        let [mut result, mean, factor] = normalized(cx, &sum, 2, epsilon, is_centred)?;
        if is_centred {
            result = biased(cx, &result, 3)?;
        }
        Ok(smallvec![
            cx.cast(&result, x.dtype)?,
            mean,
            factor,
            cx.cast(&sum, x.dtype)?
        ])
    })
}

fn embed_normalization<'a>(node: &Attributes<'a>) -> Defined<'a> {
    node.ignore(&["mask_index_type"]);
    let epsilon = node.float("epsilon", 1e-12);
    several(move |cx| {
        let ([batch, len], dtype) = (sizes(cx.input(0)?)?, cx.input(2)?.dtype);
        let rows = |table, ids: &Operand| cx.widened(&cx.index(cx.input(table)?, 0, ids)?);
        let positions = cx
            .optional(8)
            .map_or_else(|| cx.positions(len), |given| Ok(given.clone()))?;
        let mut sum = cx.add(&rows(2, cx.input(0)?)?, &rows(3, &positions)?)?;
        if let Some(segments) = cx.optional(1) {
            sum = cx.add(&sum, &rows(4, segments)?)?;
        }
        let [result, ..] = normalized(cx, &sum, 5, epsilon, true)?;
        let lengths = match cx.optional(7) {
            Some(mask) => cx.sum(&cx.cast(&cx.equal(mask, 1.0)?, DType::I32)?, &[1], false)?,
            None => cx.filled(Scalar::of(0i32), &[batch])?,
        };
        Ok::<Outputs, _>(smallvec![
            cx.cast(&biased(cx, &result, 6)?, dtype)?,
            lengths,
            cx.cast(&sum, dtype)?
        ])
    })
}

/// Inputs 0 and 1 multiplied, as `transA`, `transB` and `alpha` say, in the type that arithmetic is done in.
fn scaled_product(
    node: &Attributes<'_>,
    batches_first: [bool; 2],
) -> impl Fn(&Context<'_>) -> Lowered + use<> {
    let (alpha, transposed) = (
        node.float("alpha", 1.0),
        [node.flag("transA", false), node.flag("transB", false)],
    );
    move |cx| {
        let oriented = |index: usize| {
            let mut matrix = cx.input(index)?.clone();
            if batches_first[index] && matrix.rank() > 2 {
                matrix = cx.move_axis(&matrix, 0, matrix.rank() - 2);
            }
            if transposed[index] && matrix.rank() > 1 {
                cx.transpose(&matrix)
            } else {
                Ok(matrix)
            }
        };
        cx.scaled(&cx.widened(&product(cx, &oriented(0)?, &oriented(1)?)?)?, alpha)
    }
}

fn fused_matmul<'a>(node: &Attributes<'a>) -> Defined<'a> {
    let multiply = scaled_product(
        node,
        [node.flag("transBatchA", false), node.flag("transBatchB", false)],
    );
    single(move |cx| cx.cast(&multiply(cx)?, cx.input(0)?.dtype))
}

fn fused_gemm<'a>(node: &Attributes<'a>) -> Defined<'a> {
    let (multiply, beta) = (scaled_product(node, [false; 2]), node.float("beta", 1.0));
    let parameters = ["activation_alpha", "activation_beta"].map(|name| node.optional_float(name));
    let activation = named(
        &node.text("activation").unwrap_or_default(),
        &mut parameters[0].into_iter(),
        &mut parameters[1].into_iter(),
    )?;
    single(move |cx| {
        let mut sums = multiply(cx)?;
        if let Some(bias) = cx.optional(2).filter(|_| beta != 0.0) {
            sums = cx.add(
                &sums,
                &cx.broadcast(&cx.scaled(&cx.widened(bias)?, beta)?, sums.shape())?,
            )?;
        }
        cx.cast(&activation.apply(cx, &sums)?, cx.input(0)?.dtype)
    })
}

fn fused_conv<'a>(node: &Attributes<'a>) -> Defined<'a> {
    let (convolution, parameters) = (
        Convolution::read(node)?,
        node.floats("activation_params").unwrap_or_default(),
    );
    let activation = named(
        &node.text("activation").unwrap_or_default(),
        &mut parameters.iter().copied(),
        &mut parameters.iter().copied().skip(1),
    )?;
    single(move |cx| {
        let x = cx.input(0)?;
        if !x.dtype.is_float() {
            invalid!("it does not take {}", x.dtype);
        }
        cx.in_wide(&convolution.apply_centred(cx, x, cx.input(1)?, 0)?, |sums| {
            activation.apply(cx, &biased(cx, &with_bias(cx, sums, cx.optional(2))?, 3)?)
        })
    })
}
