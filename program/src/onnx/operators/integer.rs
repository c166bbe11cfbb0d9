//! Matmuls and convolutions of 8-bit levels, with `I32` sums.

use std::sync::LazyLock;

use super::convolution::Convolution;
use crate::graph::Operand;
use crate::lower::{Context, Lowered, Memo, Quantized, invalid};
use crate::tensor::{DType, Scalar, Shape, Tensor};

/// The most products of two centred bytes whose sum is sure to fit `I32`.
const LONGEST_EXACT_SUM: usize = 1 << 15;

/// Bytes, with their zero point.
#[derive(Clone, Copy)]
pub(super) struct Levels<'a> {
    pub levels: &'a Operand,
    pub zero: Option<&'a Operand>,
}

impl<'a> Levels<'a> {
    fn of(x: &'a Quantized) -> Self {
        Self {
            levels: &x.levels,
            zero: x.zero.as_ref(),
        }
    }

    /// As `I32`, unless there is none or it is known to be 0.
    fn zero_point(self, cx: &Context<'_>) -> Lowered<Option<Operand>> {
        self.zero
            .filter(|zero| !cx.is_all(zero, 0.0))
            .map(|zero| cx.cast(zero, DType::I32))
            .transpose()
    }
}

/// A left operand's scale or zero point. A vector has one entry for each row.
pub(super) fn per_row(cx: &Context<'_>, parameter: &Operand) -> Lowered {
    match parameter.shape() {
        [1] => cx.reshape(parameter, &[]),
        [_] => Ok(cx.unsqueeze(parameter, 1)),
        _ => Ok(parameter.clone()),
    }
}

/// `(A - a)(B - b)` is `AB - a·columns(B) - b·(rows(A) - k·a)`, so the matmul itself stays in 8 bits.
pub(super) fn matmul(cx: &Context<'_>, left: Levels<'_>, right: Levels<'_>) -> Lowered {
    let (left_zero, right_zero) = (left.zero_point(cx)?, right.zero_point(cx)?);
    let (left, right) = (left.levels, right.levels);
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
    let (mut sums, k) = (cx.matmul(&a, &b)?, a.shape()[a.rank() - 1]);
    let left_zero = left_zero.map(|zero| per_row(cx, &zero)).transpose()?;
    if let Some(zero) = &left_zero {
        sums = cx.sub(&sums, &cx.mul(&column_sums(cx, &b)?, zero)?)?;
    }
    if let Some(zero) = right_zero {
        let mut rows = cx.sum(&cx.cast(&a, DType::I32)?, &[a.rank() - 1], true)?;
        if let Some(left_zero) = &left_zero {
            rows = cx.sub(&rows, &cx.mul(left_zero, &cx.sized(DType::I32, k as f64))?)?;
        }
        sums = cx.sub(&sums, &cx.mul(&rows, &zero)?)?;
    }
    let is_kept = |axis: &usize| {
        (left.rank() > 1 || axis + 2 != sums.rank()) && (right.rank() > 1 || axis + 1 != sums.rank())
    };
    let shape: Shape = (0..sums.rank())
        .filter(is_kept)
        .map(|axis| sums.shape()[axis])
        .collect();
    cx.reshape(&sums, &shape)
}

/// As one matmul with a row of ones, so that a weight's sums fold in one step and every shape's plan shares them.
fn column_sums(cx: &Context<'_>, matrix: &Operand) -> Lowered {
    static ONE: LazyLock<Tensor> = LazyLock::new(|| Tensor::from_scalar(Scalar::of(1u8)));
    cx.matmul(
        &cx.broadcast(&cx.constant(ONE.clone()), &[1, matrix.shape()[matrix.rank() - 2]])?,
        matrix,
    )
}

/// Sums as the floats that they stand for.
pub(super) fn scaled_sums(
    cx: &Context<'_>,
    sums: Operand,
    left_scale: &Operand,
    right_scale: &Operand,
) -> Lowered<Quantized> {
    let scale = cx.mul(
        &cx.cast(left_scale, DType::F32)?,
        &cx.cast(right_scale, DType::F32)?,
    )?;
    Ok(Quantized::new(sums, scale, None))
}

/// The integer form of a matmul of dequantised matrices, if their scales can be taken out of the sums.
pub(super) fn dequantized_matmul(
    cx: &Context<'_>,
    left: &Quantized,
    right: &Quantized,
) -> Lowered<Option<Quantized>> {
    let (&[.., _, k], 2..) = (left.levels.shape(), right.levels.rank()) else {
        return Ok(None);
    };
    let fits = left.is_bytes_along(None) && right.is_bytes_along(Some(right.levels.rank() - 1));
    if !fits || k > LONGEST_EXACT_SUM || left.dtype != right.dtype {
        return Ok(None);
    }
    let sums = matmul(cx, Levels::of(left), Levels::of(right))?;
    Ok(Some(Quantized {
        dtype: left.dtype,
        ..scaled_sums(cx, sums, &left.scale, &right.scale)?
    }))
}

/// Input `index` as levels that can be added to the sums, if it has `I32` levels with the sums' own constant scales.
pub(super) fn bias_levels<'a>(cx: &'a Context<'_>, index: usize, sums: &Quantized) -> Option<&'a Operand> {
    let bias = cx.quantized(index)?;
    if bias.levels.dtype != DType::I32
        || bias.levels.rank() != 1
        || bias.zero.is_some()
        || bias.blocks.is_some()
    {
        return None;
    }
    let numbers = |scale: &Operand| {
        let buffer = cx.buffer_of(scale)?;
        Some(
            scale
                .view
                .offsets()
                .map(|at| buffer.get(at).to_f64())
                .collect::<Vec<_>>(),
        )
    };
    let (own, wanted) = (numbers(&bias.scale)?, numbers(&sums.scale)?);
    let mut pairs = own
        .iter()
        .cycle()
        .zip(wanted.iter().cycle())
        .take(own.len().max(wanted.len()));
    // A quantiser may have rounded the product of the two scales differently.
    pairs
        .all(|(own, wanted)| (own - wanted).abs() <= 3e-7 * wanted.abs())
        .then_some(&bias.levels)
}

/// A convolution of bytes, which keeps what it folds from its weights.
pub(super) struct IntegerConvolution {
    pub settings: Convolution,
    signed_weights: Memo,
}

impl IntegerConvolution {
    pub fn new(settings: Convolution) -> Self {
        Self {
            settings,
            signed_weights: Memo::default(),
        }
    }

    /// The integer form of a convolution of dequantised operands, if their scales can be taken out of the sums.
    pub fn dequantized(
        &self,
        cx: &Context<'_>,
        x: &Quantized,
        weights: &Quantized,
    ) -> Lowered<Option<Quantized>> {
        let fits = x.is_bytes_along(None) && weights.is_bytes_along(Some(0)) && x.dtype == weights.dtype;
        if !fits || weights.levels.shape().iter().skip(1).product::<usize>() > LONGEST_EXACT_SUM {
            return Ok(None);
        }
        let sums = self.sums(cx, Levels::of(x), Levels::of(weights))?;
        let filter_scales = per_channel(cx, &weights.scale, sums.rank())?;
        Ok(Some(Quantized {
            dtype: x.dtype,
            ..scaled_sums(cx, sums, &x.scale, &filter_scales)?
        }))
    }

    /// The sums of `(x - its zero) × (weight - its zero)`. The input has one zero point, and each filter may have one.
    pub fn sums(&self, cx: &Context<'_>, x: Levels<'_>, weights: Levels<'_>) -> Lowered {
        let is_bytes = |operand: &Operand| matches!(operand.dtype, DType::U8 | DType::I8);
        if !is_bytes(x.levels)
            || !is_bytes(weights.levels)
            || x.zero.is_some_and(|zero| zero.dtype != x.levels.dtype)
        {
            invalid!("it takes u8 or i8, with zero points of the same types");
        }
        let (mut filters, mut filter_zeros) = (weights.levels.clone(), weights.zero_point(cx)?);
        if filters.dtype == DType::U8 {
            let flip_sign = || cx.cast(&cx.xor(weights.levels, 128.0)?, DType::I8);
            filters = cx.remembered(&self.signed_weights, &[Some(weights.levels)], &flip_sign)?;
            let zeros = cx.sub(
                &filter_zeros.unwrap_or_else(|| cx.literal(DType::I32, 0.0)),
                128.0,
            )?;
            filter_zeros = (!cx.is_all(&zeros, 0.0)).then_some(zeros);
        }
        let correlate = |x: &Operand, zero: i32| {
            let sums = self.settings.apply_centred(cx, x, &filters, zero)?;
            match &filter_zeros {
                Some(zeros) => {
                    self.less_filter_zeros(cx, &sums, &self.window_sums(cx, x, &filters, zero)?, zeros)
                }
                None => Ok(sums),
            }
        };
        let Some(zero) = x.zero_point(cx)?.map(|zero| cx.reshape(&zero, &[])).transpose()? else {
            return correlate(x.levels, 0);
        };
        if let Some(known) = cx.known_number(&zero) {
            return correlate(x.levels, known as i32);
        }
        // A zero point that is known only in the call multiplies the sums over an image of ones.
        let sums = correlate(x.levels, 0)?;
        let mut image = Shape::from_slice(x.levels.shape());
        image[0] = 1;
        cx.sub(
            &sums,
            &cx.mul(&correlate(&cx.filled(Scalar::of(1u8), &image)?, 0)?, &zero)?,
        )
    }

    /// The sum of each window of each group.
    fn window_sums(&self, cx: &Context<'_>, x: &Operand, filters: &Operand, zero: i32) -> Lowered {
        let mut shape = Shape::from_slice(filters.shape());
        shape[0] = self.settings.groups;
        self.settings
            .apply_centred(cx, x, &cx.dense(&cx.filled(Scalar::of(1i8), &shape)?)?, zero)
    }

    fn less_filter_zeros(
        &self,
        cx: &Context<'_>,
        sums: &Operand,
        window_sums: &Operand,
        zeros: &Operand,
    ) -> Lowered {
        let groups = self.settings.groups;
        let mut by_groups = Shape::from_slice(sums.shape());
        by_groups[1] /= groups;
        by_groups.insert(1, groups);
        let zeros = cx.reshape(
            &cx.broadcast(&per_channel(cx, zeros, sums.rank())?, sums.shape())?,
            &by_groups,
        )?;
        let excess = cx.mul(&cx.unsqueeze(window_sums, 2), &zeros)?;
        cx.reshape(&cx.sub(&cx.reshape(sums, &by_groups)?, &excess)?, sums.shape())
    }
}

/// One number, or one for each filter, ready to broadcast to a convolution's result.
fn per_channel(cx: &Context<'_>, parameter: &Operand, rank: usize) -> Lowered {
    cx.along(&cx.reshape(parameter, &[parameter.view.len()])?, 1, rank)
}
