//! Matmuls.

use super::arithmetic::in_floats;
use super::{Attributes, Defined, Family, single};
use crate::graph::Operand;
use crate::lower::{Context, Lowered, invalid};
use crate::tensor::DType;

pub(super) const FAMILY: Family = Family {
    name: "Matmuls",
    primitives: &["matmul", "map", "reduce"],
    rows: &[
        ("MatMul", 1, |_| {
            single(|cx| product(cx, cx.input(0)?, cx.input(1)?))
        }),
        ("Gemm", 1, gemm),
        ("Einsum", 12, super::einsum::define),
    ],
};

/// A product in its operands' own type. Narrow integers are multiplied as `I32`, and wrap.
pub(super) fn product(cx: &Context<'_>, left: &Operand, right: &Operand) -> Lowered {
    if left.dtype != right.dtype {
        invalid!("{} and {} cannot be multiplied", left.dtype, right.dtype);
    }
    if left.dtype.is_integer() && left.dtype.size() < 4 {
        return cx.cast(
            &cx.dot(&cx.cast(left, DType::I32)?, &cx.cast(right, DType::I32)?)?,
            left.dtype,
        );
    }
    cx.dot(left, right)
}

fn gemm<'a>(node: &Attributes<'a>) -> Defined<'a> {
    node.ignore(&["broadcast"]);
    let (alpha, beta) = (node.float("alpha", 1.0), node.float("beta", 1.0));
    let transposed = [node.flag("transA", false), node.flag("transB", false)];
    single(move |cx| {
        let matrix = |index: usize| {
            let matrix = cx.input(index)?.clone();
            if transposed[index] && matrix.rank() > 1 {
                cx.transpose(&matrix)
            } else {
                Ok(matrix)
            }
        };
        let scaled = |x: &Operand, factor| {
            if factor == 1.0 {
                Ok(x.clone())
            } else {
                in_floats(cx, x, |x| cx.mul(x, factor))
            }
        };
        let mut result = scaled(&cx.widened(&product(cx, &matrix(0)?, &matrix(1)?)?)?, alpha)?;
        if let Some(bias) = cx.optional(2).filter(|_| beta != 0.0) {
            result = cx.add(
                &result,
                &cx.broadcast(&scaled(&cx.widened(bias)?, beta)?, result.shape())?,
            )?;
        }
        cx.cast(&result, cx.input(0)?.dtype)
    })
}
