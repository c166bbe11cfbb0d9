//! Quantised tensors. A variable keeps this form until an operator asks for its floats, so that a matmul, a
//! convolution or a pool between a dequantise and a quantise can work on the levels.

use std::sync::Arc;

use super::{Context, Lowered, Memo, invalid};
use crate::graph::{Operand, UnaryOp};
use crate::tensor::{DType, Scalar, Shape};

/// Floats that are held as `(levels - zero) × scale`.
#[derive(Clone)]
pub(crate) struct Quantized {
    pub levels: Operand,
    /// It broadcasts to the levels, unless there are blocks.
    pub scale: Operand,
    /// Shaped as the scale, or one number.
    pub zero: Option<Operand>,
    pub blocks: Option<Blocks>,
    /// The floats' type.
    pub dtype: DType,
    /// Keeps a weight's floats for every shape's plan.
    pub memo: Option<Arc<Memo>>,
}

/// Runs of `size` elements along an axis, which share a scale and a zero point.
#[derive(Clone, Copy)]
pub(crate) struct Blocks {
    pub axis: usize,
    pub size: usize,
}

impl Quantized {
    /// With no blocks, and floats of the scale's type.
    pub fn new(levels: Operand, scale: Operand, zero: Option<Operand>) -> Self {
        Self {
            dtype: scale.dtype,
            levels,
            scale,
            zero,
            blocks: None,
            memo: None,
        }
    }

    /// Whether the levels are bytes whose scale and zero point change along no axis but `axis`.
    pub fn is_bytes_along(&self, axis: Option<usize>) -> bool {
        let rank = self.levels.rank();
        let fits = |parameter: &Operand| {
            let mut sizes = (0..rank).rev().zip(parameter.shape().iter().rev());
            sizes.all(|(at, &size)| size == 1 || Some(at) == axis)
        };
        matches!(self.levels.dtype, DType::U8 | DType::I8)
            && self.blocks.is_none()
            && self.dtype != DType::F64
            && fits(&self.scale)
            && self.zero.as_ref().is_none_or(fits)
    }
}

impl Blocks {
    /// Fails unless the parameter has one element, or one for each block of `x`.
    pub fn check(self, parameter: &Operand, x: &Operand) -> Lowered<()> {
        let mut shape = Shape::from_slice(x.shape());
        shape[self.axis] = shape[self.axis].div_ceil(self.size);
        if parameter.view.len() != 1 && parameter.shape() != &shape[..] {
            let (given, size) = (parameter.shape(), self.size);
            invalid!("blocks of {size} need scales and zero points of shape {shape:?}, not {given:?}");
        }
        Ok(())
    }

    /// Repeats each block's scale or zero point for the elements of `x`.
    pub fn spread(self, cx: &Context<'_>, parameter: &Operand, x: &Operand) -> Lowered {
        if parameter.view.len() == 1 {
            return cx.reshape(parameter, &[]);
        }
        let block_of = |position| Scalar::of((position / self.size) as i64);
        cx.take(
            parameter,
            self.axis,
            &cx.table(DType::I64, x.shape()[self.axis], &block_of)?,
        )
    }
}

impl Context<'_> {
    /// The floats themselves.
    pub fn dequantize(&self, x: &Quantized) -> Lowered {
        let derive = || {
            let spread = |parameter: &Operand| match x.blocks {
                Some(blocks) => blocks.spread(self, parameter, &x.levels),
                None => Ok(parameter.clone()),
            };
            let scale = self.widened(&x.scale)?;
            let mut levels = self.cast(&x.levels, scale.dtype)?;
            if let Some(zero) = x.zero.as_ref().filter(|zero| !self.is_all(zero, 0.0)) {
                levels = self.sub(&levels, &spread(&self.cast(zero, scale.dtype)?)?)?;
            }
            self.cast(&self.mul(&levels, &spread(&scale)?)?, x.dtype)
        };
        match &x.memo {
            Some(memo) => self.remembered(memo, &[Some(&x.levels), Some(&x.scale), x.zero.as_ref()], &derive),
            None => derive(),
        }
    }

    /// Rounds what has been divided by its scale, moves it by the zero point, and saturates.
    pub fn to_levels(&self, scaled: &Operand, zero: Option<&Operand>, dtype: DType) -> Lowered {
        let mut levels = self.unary(UnaryOp::Round, &self.widened(scaled)?)?;
        if let Some(zero) = zero.filter(|zero| !self.is_all(zero, 0.0)) {
            levels = self.add(&levels, &self.cast(zero, levels.dtype)?)?;
        }
        self.cast(&levels, dtype)
    }

    /// The levels of type `dtype` that `x` has under another scale and zero point.
    pub fn requantize(
        &self,
        x: &Quantized,
        scale: &Operand,
        zero: Option<&Operand>,
        dtype: DType,
    ) -> Lowered {
        let single = |operand: &Operand| self.cast(operand, DType::F32);
        let zero_of = |zero: Option<&Operand>| zero.map_or(Some(0.0), |zero| self.known_number(zero));
        let is_same = |a: Option<f64>, b: Option<f64>| a.is_some_and(f64::is_finite) && a == b;
        let own_scale = self.known_number(&x.scale).filter(|&scale| scale != 0.0);
        if x.levels.dtype == dtype
            && is_same(own_scale, self.known_number(scale))
            && is_same(zero_of(x.zero.as_ref()), zero_of(zero))
        {
            return Ok(x.levels.clone());
        }
        let scaled = if x.levels.dtype == DType::I32 && x.zero.is_none() && x.blocks.is_none() {
            // The sums of an integer matmul or convolution take one multiplier.
            self.mul(
                &single(&x.levels)?,
                &self.div(&single(&x.scale)?, &single(scale)?)?,
            )?
        } else {
            self.div(&single(&self.dequantize(x)?)?, &single(scale)?)?
        };
        self.to_levels(&scaled, zero, dtype)
    }

    /// The only element of a constant.
    pub fn known_number(&self, operand: &Operand) -> Option<f64> {
        let buffer = self.buffer_of(operand).filter(|_| operand.view.len() == 1)?;
        Some(buffer.get(operand.view.offset).to_f64())
    }
}
