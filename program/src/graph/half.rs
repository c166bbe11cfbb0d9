//! Casts, and the rule for when `F16` and `BF16` values are rounded.
//!
//! An operator on halves computes in `F32` and casts its result back. The builder remembers the `F32` value, and later
//! arithmetic reads that instead, so a square that is too large for `F16` still sums rightly. A cast that nothing
//! reads is dropped with the other unused nodes. So a value is rounded only where the program casts it, where it
//! leaves the stage, and where a matmul, a convolution, attention or a max pool reads it.

use smallvec::SmallVec;

use super::{GraphBuilder, MapOp, Operand, Primitive};
use crate::ProgramError;
use crate::tensor::{DType, View};

type Built = Result<Operand, ProgramError>;

impl GraphBuilder<'_> {
    /// Gives an operator's result its type. Later arithmetic does not see the rounding from `F32` to a half type.
    pub fn cast(&mut self, operand: &Operand, dtype: DType) -> Built {
        if operand.dtype == dtype {
            return Ok(operand.clone());
        }
        if let Some(unrounded) = self.unrounded_form(operand) {
            return self.cast(&unrounded, dtype);
        }
        if operand.dtype != DType::F32 || !dtype.is_half() || operand.view.is_empty() {
            return self.map(MapOp::Cast, &[operand], dtype);
        }
        // Both values have one layout, so that any view of the half one is a view of the wide one too.
        let is_small_part = operand.view.distinct_len() < self.value(operand.value).len();
        let wide = if is_small_part {
            self.dense(operand)?
        } else {
            operand.clone()
        };
        let whole = wide.with_view(View::dense(&self.value(wide.value).shape));
        let half = self.map(MapOp::Cast, &[&whole], dtype)?;
        self.unrounded.insert(half.value, wide.value);
        Ok(half.with_view(wide.view))
    }

    /// A cast that the program asks for, which always rounds.
    pub fn convert(&mut self, operand: &Operand, dtype: DType) -> Built {
        let result = self.cast(operand, dtype)?;
        if operand.dtype != dtype {
            self.keep_rounded(&result);
        }
        Ok(result)
    }

    /// The operand in the type that its arithmetic is done in.
    pub fn widened(&mut self, operand: &Operand) -> Built {
        if operand.dtype.is_half() {
            self.cast(operand, DType::F32)
        } else {
            Ok(operand.clone())
        }
    }

    /// [`Self::widened`] for an operand that may be broadcast to `other`. Such a cast cannot be fused into its reader,
    /// so all readers share one.
    pub(super) fn widened_beside(&mut self, operand: &Operand, other: &Operand) -> Built {
        let is_broadcast = operand.view.len() < other.view.len();
        if !is_broadcast || !operand.dtype.is_half() || self.unrounded.contains_key(&operand.value) {
            return self.widened(operand);
        }
        if let Some(wide) = self.shared_widened.get(operand) {
            return Ok(wide.clone());
        }
        let wide = self.widened(operand)?;
        self.shared_widened.insert(operand.clone(), wide.clone());
        Ok(wide)
    }

    /// Makes later readers see the rounded value. It must be stored anyway, and the wide one then need not be.
    pub(crate) fn keep_rounded(&mut self, operand: &Operand) {
        self.unrounded.remove(&operand.value);
    }

    fn unrounded_form(&self, operand: &Operand) -> Option<Operand> {
        Some(Operand {
            value: *self.unrounded.get(&operand.value)?,
            dtype: DType::F32,
            view: operand.view.clone(),
        })
    }

    /// For a primitive that only moves halves, the same movement of their unrounded values, if they have any.
    pub(super) fn moved_unrounded(
        &mut self,
        primitive: &Primitive,
        operands: &[Operand],
        dtype: DType,
        shape: &[usize],
    ) -> Result<Option<Operand>, ProgramError> {
        let has_unrounded = |operand: &Operand| self.unrounded.contains_key(&operand.value);
        if !dtype.is_half() || !operands.iter().any(has_unrounded) {
            return Ok(None);
        }
        let mut wide = SmallVec::new();
        for operand in operands {
            wide.push(self.widened(operand)?);
        }
        self.add(primitive.clone(), wide, DType::F32, shape).map(Some)
    }
}
