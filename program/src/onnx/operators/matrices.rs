//! Matmuls.

use smallvec::smallvec;

use super::arithmetic::in_floats;
use super::blocked::BlockedWeight;
use super::integer::{bias_levels, dequantized_matmul};
use super::promotion::original_operands;
use super::{Attributes, Defined, Family, several};
use crate::graph::Operand;
use crate::lower::{Context, Lowered, Memo, Quantized, invalid};
use crate::tensor::{DType, View};

pub(super) const FAMILY: Family = Family {
    name: "Matrix multiplication",
    primitives: &["matmul", "quantized_matmul", "map", "reduce"],
    rows: &[
        ("MatMul", 1, matmul),
        ("Gemm", 1, gemm),
        ("Einsum", 12, super::einsum::define),
    ],
};

/// A matmul in its operands' own type. Narrow integers are multiplied as `I32`, and wrap.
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

/// Inputs 0 and 1 multiplied, in the narrowest form that their quantisation allows.
enum Sums {
    Integer(Box<Quantized>),
    Plain(Operand),
}

/// What a node keeps of its weight from one lowering to the next.
#[derive(Default)]
struct Weight {
    blocked: BlockedWeight,
    halves: Memo,
}

fn multiply(cx: &Context<'_>, transposed: [bool; 2], weight: &Weight) -> Lowered<Sums> {
    let quantized = |index: usize| oriented(cx.quantized(index)?, transposed[index]);
    let plain = |index: usize| match cx.input(index)? {
        matrix if transposed[index] && matrix.rank() > 1 => cx.transpose(matrix),
        matrix => Ok(matrix.clone()),
    };
    if let Some(right) = quantized(1) {
        if let Some(left) = quantized(0)
            && let Some(sums) = dequantized_matmul(cx, &left, &right)?
        {
            return Ok(Sums::Integer(Box::new(sums)));
        }
        if let Some(sums) = weight.blocked.multiply(cx, &plain(0)?, &right)? {
            return Ok(Sums::Plain(sums));
        }
    }
    let (left, right) = (plain(0)?, plain(1)?);
    let sums = match original_operands(cx, &left, &right, &weight.halves)? {
        Some([left, right]) => cx.cast(&product(cx, &left, &right)?, DType::F32)?,
        None => product(cx, &left, &right)?,
    };
    Ok(Sums::Plain(sums))
}

/// A quantised matrix, transposed if that is asked for.
fn oriented(matrix: &Quantized, is_transposed: bool) -> Option<Quantized> {
    let mut matrix = matrix.clone();
    if is_transposed {
        if matrix.levels.rank() != 2 {
            return None;
        }
        for part in [&mut matrix.levels, &mut matrix.scale]
            .into_iter()
            .chain(&mut matrix.zero)
        {
            part.view = View::from_axes(part.view.offset, part.view.axes().rev());
        }
        if let Some(blocks) = &mut matrix.blocks {
            blocks.axis = 1 - blocks.axis;
        }
    }
    Some(matrix)
}

fn matmul<'a>(_: &Attributes<'a>) -> Defined<'a> {
    let weight = Weight::default();
    several(move |cx| {
        if let Some([left, right]) = cx.padded_factors()? {
            return Ok(smallvec![product(cx, &left, &right)?]);
        }
        match multiply(cx, [false; 2], &weight)? {
            Sums::Integer(sums) => cx.give_quantized(*sums),
            Sums::Plain(sums) => Ok(smallvec![sums]),
        }
    })
}

fn gemm<'a>(node: &Attributes<'a>) -> Defined<'a> {
    node.ignore(&["broadcast"]);
    let (alpha, beta) = (node.float("alpha", 1.0), node.float("beta", 1.0));
    let transposed = [node.flag("transA", false), node.flag("transB", false)];
    let weight = Weight::default();
    several(move |cx| {
        if cx.is_padded(0) && !transposed[0] && cx.optional(2).is_none_or(|bias| bias.rank() < 2) {
            cx.keep_rows(1, 1)?;
        }
        let sums = match multiply(cx, transposed, &weight)? {
            Sums::Integer(mut sums) => match bias_levels(cx, 2, &sums) {
                Some(bias) if alpha == 1.0 && beta == 1.0 => {
                    sums.levels = cx.add(&sums.levels, &cx.broadcast(bias, sums.levels.shape())?)?;
                    return cx.give_quantized(*sums);
                }
                _ => cx.dequantize(&sums)?,
            },
            Sums::Plain(sums) => sums,
        };
        let scaled = |x: &Operand, factor| {
            let x = cx.widened(x)?;
            if factor == 1.0 {
                Ok(x)
            } else {
                in_floats(cx, &x, |x| cx.mul(x, factor))
            }
        };
        let mut result = scaled(&sums, alpha)?;
        if let Some(bias) = cx.optional(2).filter(|_| beta != 0.0) {
            result = cx.add(&result, &cx.broadcast(&scaled(bias, beta)?, result.shape())?)?;
        }
        Ok(smallvec![cx.cast(&result, sums.dtype)?])
    })
}
