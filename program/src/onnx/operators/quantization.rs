//! Quantization, and products and convolutions of 8-bit integers.

use std::sync::LazyLock;

use smallvec::smallvec;

use super::convolution::{Convolution, with_bias};
use super::{Attributes, Defined, Family, Parsed, several, single};
use crate::graph::{Operand, ReduceOp, UnaryOp};
use crate::lower::{Context, Lowered, Memo, Outputs, invalid, resolve_axis, to_size};
use crate::tensor::{DType, Scalar, Shape, Tensor};

pub(super) const FAMILY: Family = Family {
    name: "Quantization",
    primitives: &["map", "reduce", "matmul", "convolution"],
    rows: &[
        ("QuantizeLinear", 10, quantize_linear),
        ("DequantizeLinear", 10, dequantize_linear),
        ("DynamicQuantizeLinear", 11, |_| several(quantize_dynamically)),
        ("MatMulInteger", 10, |_| {
            single(|cx| integer_product(cx, [0, 2], [1, 3]))
        }),
        ("QLinearMatMul", 10, |_| {
            single(|cx| {
                let scales = [per_row(cx, cx.input(1)?)?, cx.input(4)?.clone()];
                requantize(cx, &integer_product(cx, [0, 2], [3, 5])?, scales)
            })
        }),
        ("ConvInteger", 10, |node| {
            let (convolution, memo) = (Convolution::read(node)?, Memo::default());
            single(move |cx| integer_convolution(cx, &convolution, &memo, [0, 2], [1, 3]))
        }),
        ("QLinearConv", 10, |node| {
            let (convolution, memo) = (Convolution::read(node)?, Memo::default());
            single(move |cx| {
                let sums = with_bias(
                    cx,
                    &integer_convolution(cx, &convolution, &memo, [0, 2], [3, 5])?,
                    cx.optional(8),
                )?;
                requantize(
                    cx,
                    &sums,
                    [cx.input(1)?.clone(), cx.along(cx.input(4)?, 1, sums.rank())?],
                )
            })
        }),
    ],
};

/// The positions among an operator's inputs of a quantized tensor and of its zero point.
type Quantized = [usize; 2];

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

    /// A scale or a zero point, in a shape that broadcasts to that of `x`.
    fn spread(self, cx: &Context<'_>, parameter: &Operand, x: &Operand) -> Lowered {
        if parameter.view.len() == 1 {
            return cx.reshape(parameter, &[]);
        }
        let axis = if x.rank() == 1 {
            0
        } else {
            resolve_axis(self.axis, x.rank())?
        };
        let spread = if self.block == 0 {
            cx.along(parameter, axis, x.rank())?
        } else {
            let block_of = |position| Scalar::of((position / self.block) as i64);
            cx.take(
                parameter,
                axis,
                &cx.table(DType::I64, x.shape()[axis], &block_of)?,
            )?
        };
        cx.broadcast(&spread, x.shape())
    }
}

/// Rounds, moves by the zero point, and saturates.
fn to_levels(cx: &Context<'_>, scaled: &Operand, zero: Option<&Operand>, dtype: DType) -> Lowered {
    let rounded = cx.unary(UnaryOp::Round, &cx.widened(scaled)?)?;
    let moved = zero.map_or(Ok(rounded.clone()), |zero| {
        cx.add(&rounded, &cx.cast(zero, rounded.dtype)?)
    })?;
    cx.cast(&moved, dtype)
}

fn quantize_linear<'a>(node: &Attributes<'a>) -> Defined<'a> {
    node.ignore(&["saturate"]);
    let (granularity, asked, precision) = (
        Granularity::read(node)?,
        node.dtype("output_dtype")?,
        node.dtype("precision")?,
    );
    single(move |cx| {
        let (x, scale) = (cx.input(0)?, cx.input(1)?);
        let precision = precision.unwrap_or(if scale.dtype.is_float() {
            scale.dtype
        } else {
            DType::F64
        });
        let scaled = cx.div(
            &cx.cast(x, precision)?,
            &granularity.spread(cx, &cx.cast(scale, precision)?, x)?,
        )?;
        let zero = cx
            .optional(2)
            .map(|zero| granularity.spread(cx, zero, x))
            .transpose()?;
        let dtype = zero
            .as_ref()
            .map(|zero| zero.dtype)
            .or(asked)
            .unwrap_or(DType::U8);
        to_levels(cx, &scaled, zero.as_ref(), dtype)
    })
}

fn dequantize_linear<'a>(node: &Attributes<'a>) -> Defined<'a> {
    let (granularity, asked, memo) = (
        Granularity::read(node)?,
        node.dtype("output_dtype")?,
        Memo::default(),
    );
    single(move |cx| {
        let (x, scale, zero) = (cx.input(0)?, cx.input(1)?, cx.optional(2));
        cx.remembered(&memo, &[Some(x), Some(scale), zero], &|| {
            let scale = granularity.spread(cx, &cx.widened(scale)?, x)?;
            let mut levels = cx.cast(x, scale.dtype)?;
            if let Some(zero) = zero.filter(|zero| !cx.is_all(zero, 0.0)) {
                levels = cx.sub(&levels, &granularity.spread(cx, &cx.cast(zero, scale.dtype)?, x)?)?;
            }
            cx.cast(&cx.mul(&levels, &scale)?, asked.unwrap_or(cx.input(1)?.dtype))
        })
    })
}

fn quantize_dynamically(cx: &Context<'_>) -> Lowered<Outputs> {
    let x = cx.input(0)?;
    let all: Shape = (0..x.rank()).collect();
    let lowest = cx.min(&cx.reduce(ReduceOp::Min, x, &all, false)?, 0.0)?;
    let range = cx.sub(&cx.max(&cx.reduce(ReduceOp::Max, x, &all, false)?, 0.0)?, &lowest)?;
    let scale = cx.choose(&cx.equal(&range, 0.0)?, 1.0, &cx.div(&range, f64::from(u8::MAX))?)?;
    let zero = to_levels(cx, &cx.neg(&cx.div(&lowest, &scale)?)?, None, DType::U8)?;
    Ok(smallvec![
        to_levels(cx, &cx.div(x, &scale)?, Some(&zero), DType::U8)?,
        scale,
        zero
    ])
}

/// A zero point as `I32`, unless there is none or it is known to be 0.
fn zero_point(cx: &Context<'_>, index: usize) -> Lowered<Option<Operand>> {
    cx.optional(index)
        .filter(|zero| !cx.is_all(zero, 0.0))
        .map(|zero| cx.cast(zero, DType::I32))
        .transpose()
}

/// A left operand's scale or zero point. A vector has one entry for each row.
fn per_row(cx: &Context<'_>, parameter: &Operand) -> Lowered {
    match parameter.shape() {
        [1] => cx.reshape(parameter, &[]),
        [_] => Ok(cx.unsqueeze(parameter, 1)),
        _ => Ok(parameter.clone()),
    }
}

/// `(A - a)(B - b)` is `AB - a·columns(B) - b·(rows(A) - depth·a)`, so the product itself stays in 8 bits.
fn integer_product(
    cx: &Context<'_>,
    [left, left_zero]: Quantized,
    [right, right_zero]: Quantized,
) -> Lowered {
    let (left, right) = (cx.input(left)?, cx.input(right)?);
    if left.dtype.size() != 1 || right.dtype.size() != 1 || left.rank() == 0 || right.rank() == 0 {
        invalid!("it takes vectors or matrices of u8 or i8");
    }
    let a = if left.rank() == 1 {
        cx.unsqueeze(left, 0)
    } else {
        left.clone()
    };
    let b = if right.rank() == 1 {
        cx.unsqueeze(right, 1)
    } else {
        right.clone()
    };
    let (mut product, depth) = (cx.matmul(&a, &b)?, a.shape()[a.rank() - 1]);
    let left_zero = zero_point(cx, left_zero)?
        .map(|zero| per_row(cx, &zero))
        .transpose()?;
    if let Some(zero) = &left_zero {
        product = cx.sub(&product, &cx.mul(&column_sums(cx, &b)?, zero)?)?;
    }
    if let Some(zero) = zero_point(cx, right_zero)? {
        let mut rows = cx.sum(&cx.cast(&a, DType::I32)?, &[a.rank() - 1], true)?;
        if let Some(left_zero) = &left_zero {
            rows = cx.sub(&rows, &cx.mul(left_zero, &cx.sized(DType::I32, depth as f64))?)?;
        }
        product = cx.sub(&product, &cx.mul(&rows, &zero)?)?;
    }
    let is_kept = |axis: &usize| {
        (left.rank() > 1 || axis + 2 != product.rank()) && (right.rank() > 1 || axis + 1 != product.rank())
    };
    let shape: Shape = (0..product.rank())
        .filter(is_kept)
        .map(|axis| product.shape()[axis])
        .collect();
    cx.reshape(&product, &shape)
}

/// As one product with a row of ones, so that a weight's sums fold in one step and every shape's plan shares them.
fn column_sums(cx: &Context<'_>, matrix: &Operand) -> Lowered {
    static ONE: LazyLock<Tensor> = LazyLock::new(|| Tensor::from_scalar(Scalar::of(1u8)));
    cx.matmul(
        &cx.broadcast(&cx.constant(ONE.clone()), &[1, matrix.shape()[matrix.rank() - 2]])?,
        matrix,
    )
}

fn integer_convolution(
    cx: &Context<'_>,
    convolution: &Convolution,
    memo: &Memo,
    x: Quantized,
    weights: Quantized,
) -> Lowered {
    let centred = |[levels, zero]: Quantized| {
        let levels = cx.cast(cx.input(levels)?, DType::I32)?;
        let Some(zero) = zero_point(cx, zero)? else {
            return Ok(levels);
        };
        cx.sub(&levels, &cx.along(&zero, 0, levels.rank())?)
    };
    let filters = cx.remembered(memo, &weights.map(|index| cx.optional(index)), &|| {
        centred(weights)
    })?;
    convolution.apply(cx, &centred(x)?, &filters)
}

/// Turns sums of products into levels of the scale and zero point that are inputs 6 and 7.
fn requantize(cx: &Context<'_>, sums: &Operand, [left_scale, right_scale]: [Operand; 2]) -> Lowered {
    let real = |x: &Operand| cx.cast(x, DType::F32);
    let factor = cx.div(
        &cx.mul(&real(&left_scale)?, &real(&right_scale)?)?,
        &real(cx.input(6)?)?,
    )?;
    let zero = cx.input(7)?;
    to_levels(cx, &cx.mul(&real(sums)?, &factor)?, Some(zero), zero.dtype)
}
