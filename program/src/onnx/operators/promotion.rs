//! Undoes a fault of PyTorch's TorchScript exporter in half-precision models.
//!
//! It writes an attention mask as `F32`, and then promotes every later value and weight to match, but for the
//! parameters of `LayerNormalization`. ONNX forbids that mix of types, so no valid model is taken for such a one.

use crate::graph::Operand;
use crate::lower::{Context, Lowered, Memo};
use crate::tensor::DType;

/// Notes a `LayerNormalization` whose input is `F32` and whose scale is not.
pub(super) fn detect(cx: &Context<'_>, x: &Operand, scale: &Operand) {
    if x.dtype == DType::F32 && scale.dtype.is_half() {
        cx.promoted_from.set(Some(scale.dtype));
    }
}

/// The operands of an `F32` matmul as the halves that they were before the export, if they were promoted.
pub(super) fn original_operands(
    cx: &Context<'_>,
    left: &Operand,
    right: &Operand,
    memo: &Memo,
) -> Lowered<Option<[Operand; 2]>> {
    let is_single = [left.dtype, right.dtype] == [DType::F32; 2];
    let Some(half) = cx
        .promoted_from
        .get()
        .filter(|_| is_single && cx.buffer_of(left).is_none())
    else {
        return Ok(None);
    };
    let right = match cx.buffer_of(right) {
        None => cx.cast(right, half)?,
        Some(weight) => cx.remembered(memo, &[Some(right)], &|| {
            let Some(halves) = weight.exactly_as(half)? else {
                return Ok(right.clone());
            };
            Ok(cx.constant(halves).with_view(right.view.clone()))
        })?,
    };
    if right.dtype != half {
        return Ok(None);
    }
    Ok(Some([cx.cast(left, half)?, right]))
}
