//! Elementwise arithmetic, comparisons, logic and casts.

use super::{Attributes, Defined, Family, Refusal, single};
use crate::graph::{BinaryOp, Operand, UnaryOp};
use crate::lower::{Context, Lowered, invalid};
use crate::tensor::DType;

pub(super) const FAMILY: Family = Family {
    name: "Elementwise arithmetic",
    primitives: &["map"],
    rows: &[
        ("Abs", 1, |_| unary(UnaryOp::Abs)),
        ("Neg", 1, |_| unary(UnaryOp::Neg)),
        ("Sign", 9, |_| unary(UnaryOp::Sign)),
        ("Ceil", 1, |_| unary(UnaryOp::Ceil)),
        ("Floor", 1, |_| unary(UnaryOp::Floor)),
        ("Round", 11, |_| unary(UnaryOp::Round)),
        ("Reciprocal", 1, |_| single(|cx| cx.div(1.0, cx.input(0)?))),
        ("Sqrt", 1, |_| unary(UnaryOp::Sqrt)),
        ("Exp", 1, |_| unary(UnaryOp::Exp)),
        ("Log", 1, |_| unary(UnaryOp::Log)),
        ("Expm1", 29, |_| unary(UnaryOp::Expm1)),
        ("Log1p", 29, |_| unary(UnaryOp::Log1p)),
        ("Erf", 9, |_| {
            single(|cx| in_floats(cx, cx.input(0)?, |x| cx.unary(UnaryOp::Erf, x)))
        }),
        ("Sin", 7, |_| unary(UnaryOp::Sin)),
        ("Cos", 7, |_| unary(UnaryOp::Cos)),
        ("Tan", 7, |_| unary(UnaryOp::Tan)),
        ("Asin", 7, |_| unary(UnaryOp::Asin)),
        ("Acos", 7, |_| unary(UnaryOp::Acos)),
        ("Atan", 7, |_| unary(UnaryOp::Atan)),
        ("Sinh", 9, |_| unary(UnaryOp::Sinh)),
        ("Cosh", 9, |_| unary(UnaryOp::Cosh)),
        ("Tanh", 1, |_| unary(UnaryOp::Tanh)),
        ("Asinh", 9, |_| unary(UnaryOp::Asinh)),
        ("Acosh", 9, |_| unary(UnaryOp::Acosh)),
        ("Atanh", 9, |_| unary(UnaryOp::Atanh)),
        ("IsNaN", 9, |_| single(|cx| cx.is_nan(cx.input(0)?))),
        ("IsInf", 10, is_inf),
        ("Add", 1, |_| binary(BinaryOp::Add)),
        ("Sub", 1, |_| binary(BinaryOp::Sub)),
        ("Mul", 1, |_| binary(BinaryOp::Mul)),
        ("Div", 1, |_| binary(BinaryOp::Div)),
        ("Pow", 1, |_| single(|cx| power(cx, cx.input(0)?, cx.input(1)?))),
        ("Mod", 10, modulo),
        ("Min", 1, |_| single(|cx| fold(cx, BinaryOp::Min, 1))),
        ("Max", 1, |_| single(|cx| fold(cx, BinaryOp::Max, 1))),
        ("Sum", 1, |_| single(|cx| fold(cx, BinaryOp::Add, 1))),
        ("Mean", 1, |_| {
            single(|cx| fold(cx, BinaryOp::Add, cx.input_count()))
        }),
        ("Clip", 1, clip),
        ("Equal", 1, |_| binary(BinaryOp::Equal)),
        ("Less", 1, |_| binary(BinaryOp::Less)),
        ("LessOrEqual", 12, |_| binary(BinaryOp::LessOrEqual)),
        ("Greater", 1, |_| single(|cx| cx.less(cx.input(1)?, cx.input(0)?))),
        ("GreaterOrEqual", 12, |_| {
            single(|cx| cx.less_or_equal(cx.input(1)?, cx.input(0)?))
        }),
        ("And", 1, |_| binary(BinaryOp::And)),
        ("Or", 1, |_| binary(BinaryOp::Or)),
        ("Xor", 1, |_| binary(BinaryOp::Xor)),
        ("Not", 1, |_| unary(UnaryOp::Not)),
        ("BitShift", 11, bit_shift),
        ("BitwiseAnd", 18, |_| binary(BinaryOp::And)),
        ("BitwiseOr", 18, |_| binary(BinaryOp::Or)),
        ("BitwiseXor", 18, |_| binary(BinaryOp::Xor)),
        ("BitwiseNot", 18, |_| unary(UnaryOp::Not)),
        ("Where", 9, |_| {
            single(|cx| cx.select(cx.input(0)?, cx.input(1)?, cx.input(2)?))
        }),
        ("Cast", 6, cast),
        ("CastLike", 15, |node| {
            node.ignore(FLOAT8_ATTRIBUTES);
            single(|cx| {
                cx.extents(1);
                cx.give_extents(|| Ok(cx.extents(0)))?;
                convert(cx, cx.input(0)?, cx.input(1)?.dtype)
            })
        }),
    ],
};

/// These matter only to 8-bit floats.
const FLOAT8_ATTRIBUTES: &[&str] = &["saturate", "round_mode"];

pub(super) fn unary<'a>(op: UnaryOp) -> Defined<'a> {
    single(move |cx| cx.unary(op, cx.input(0)?))
}

fn binary<'a>(op: BinaryOp) -> Defined<'a> {
    single(move |cx| cx.binary(op, cx.input(0)?, cx.input(1)?))
}

/// Applies a real function. Integers go through `F64`, and are truncated.
pub(super) fn in_floats(cx: &Context<'_>, x: &Operand, formula: impl FnOnce(&Operand) -> Lowered) -> Lowered {
    let real = if x.dtype.is_float() {
        cx.widened(x)?
    } else {
        cx.cast(x, DType::F64)?
    };
    cx.cast(&formula(&real)?, x.dtype)
}

fn is_inf<'a>(node: &Attributes<'a>) -> Defined<'a> {
    let signs = (
        node.flag("detect_negative", true),
        node.flag("detect_positive", true),
    );
    single(move |cx| {
        let x = cx.input(0)?;
        match signs {
            (true, true) => cx.equal(&cx.abs(x)?, f64::INFINITY),
            (true, false) => cx.equal(x, f64::NEG_INFINITY),
            (false, true) => cx.equal(x, f64::INFINITY),
            (false, false) => cx.less(x, x),
        }
    })
}

/// A constant whole power up to this is worked out by multiplying.
const MOST_MULTIPLIED: u8 = 6;

/// The exponent may have a type of its own.
fn power(cx: &Context<'_>, base: &Operand, exponent: &Operand) -> Lowered {
    if base.dtype.is_integer() && exponent.dtype.is_integer() && base.dtype.size() >= exponent.dtype.size() {
        return cx.binary(BinaryOp::Pow, base, &cx.cast(exponent, base.dtype)?);
    }
    in_floats(cx, base, |base| {
        let known = cx
            .known_number(exponent)
            .filter(|_| exponent.rank() <= base.rank());
        if let Some(times) = (2..=MOST_MULTIPLIED).find(|&times| known == Some(f64::from(times))) {
            return (1..times).try_fold(base.clone(), |power, _| cx.mul(&power, base));
        }
        let rounded = cx.cast(exponent, base.dtype)?;
        let power = cx.binary(BinaryOp::Pow, base, &rounded)?;
        if exponent.dtype.is_float()
            || exponent.dtype.size() < 4
            || known.is_some_and(|known| known.abs() < 1e6)
        {
            return Ok(power);
        }
        // An odd integer may be too large for a float, which then holds an even one.
        let is_odd = cx.equal(&cx.and(exponent, 1.0)?, 1.0)?;
        let is_negative = cx.or(&cx.less(base, 0.0)?, &cx.less(&cx.div(1.0, base)?, 0.0)?)?;
        cx.select(
            &cx.and(&is_odd, &is_negative)?,
            &cx.neg(&cx.abs(&power)?)?,
            &power,
        )
    })
}

fn modulo<'a>(node: &Attributes<'a>) -> Defined<'a> {
    let truncates = node.flag("fmod", false);
    single(move |cx| {
        let (dividend, divisor) = (cx.input(0)?, cx.input(1)?);
        let remainder = cx.rem(dividend, divisor)?;
        if truncates || dividend.dtype.is_unsigned() {
            return Ok(remainder);
        }
        let (is_zero, is_divisor_negative) = (cx.equal(&remainder, 0.0)?, cx.less(divisor, 0.0)?);
        let signs_differ = cx.xor(&cx.less(&remainder, 0.0)?, &is_divisor_negative)?;
        let floored = cx.select(&signs_differ, &cx.add(&remainder, divisor)?, &remainder)?;
        let signed_zero = cx.choose(&is_divisor_negative, &cx.literal(dividend.dtype, -0.0), 0.0)?;
        cx.select(&is_zero, &signed_zero, &floored)
    })
}

/// Joins all the inputs, and divides the result.
fn fold(cx: &Context<'_>, op: BinaryOp, divisor: usize) -> Lowered {
    cx.in_wide(cx.input(0)?, |first| {
        let join = |total, index| cx.binary(op, &total, &cx.widened(cx.input(index)?)?);
        let total = (1..cx.input_count()).try_fold(first.clone(), join)?;
        if divisor == 1 {
            Ok(total)
        } else {
            cx.div(&total, divisor as f64)
        }
    })
}

fn clip<'a>(node: &Attributes<'a>) -> Defined<'a> {
    let bounds = [
        (BinaryOp::Max, node.optional_float("min")),
        (BinaryOp::Min, node.optional_float("max")),
    ];
    single(move |cx| {
        cx.in_wide(cx.input(0)?, |x| {
            (1..)
                .zip(bounds)
                .try_fold(x.clone(), |x, (index, (op, attribute))| {
                    match (cx.optional(index), attribute) {
                        (Some(bound), _) => cx.binary(op, &x, &cx.widened(&cx.reshape(bound, &[])?)?),
                        (None, Some(bound)) => cx.binary(op, &x, &cx.literal(x.dtype, bound)),
                        // A bound that is left out is the type's own, which clips infinity.
                        (None, None) if x.dtype.is_float() => {
                            let sign = if op == BinaryOp::Max { -1.0 } else { 1.0 };
                            cx.binary(
                                op,
                                &x,
                                &cx.literal(x.dtype, sign * largest_finite(cx.input(0)?.dtype)),
                            )
                        }
                        (None, None) => Ok(x),
                    }
                })
        })
    })
}

fn largest_finite(dtype: DType) -> f64 {
    match dtype {
        DType::F16 => half::f16::MAX.to_f64(),
        DType::BF16 => half::bf16::MAX.to_f64(),
        DType::F32 => f32::MAX.into(),
        _ => f64::MAX,
    }
}

fn bit_shift<'a>(node: &Attributes<'a>) -> Defined<'a> {
    node.require("direction", Attributes::text)?;
    let op = node.choice(
        "direction",
        &[("LEFT", BinaryOp::ShiftLeft), ("RIGHT", BinaryOp::ShiftRight)],
    )?;
    single(move |cx| {
        let (x, amount) = (cx.input(0)?, cx.input(1)?);
        let unsigned = match x.dtype {
            DType::I8 => DType::U8,
            DType::I16 => DType::U16,
            DType::I32 => DType::U32,
            DType::I64 => DType::U64,
            dtype if dtype.is_unsigned() => return cx.binary(op, x, amount),
            dtype => invalid!("{dtype} has no bits to shift"),
        };
        let shift = |x: &Operand| {
            cx.cast(
                &cx.binary(op, &cx.cast(x, unsigned)?, &cx.cast(amount, unsigned)?)?,
                x.dtype,
            )
        };
        if op == BinaryOp::ShiftLeft {
            return shift(x);
        }
        // Shifting a negative number's complement brings in zeros, which turn back into copies of the sign.
        cx.select(&cx.less(x, 0.0)?, &cx.not(&shift(&cx.not(x)?)?)?, &shift(x)?)
    })
}

fn cast<'a>(node: &Attributes<'a>) -> Defined<'a> {
    node.ignore(FLOAT8_ATTRIBUTES);
    let dtype = node
        .dtype("to")?
        .ok_or_else(|| Refusal::invalid("it lacks the attribute `to`"))?;
    single(move |cx| convert(cx, cx.input(0)?, dtype))
}

/// A float that a narrow integer cannot hold wraps, as it does in NumPy and ONNX Runtime.
fn convert(cx: &Context<'_>, x: &Operand, dtype: DType) -> Lowered {
    if x.dtype.is_float() && dtype.is_integer() && dtype.size() < 4 {
        return cx.cast(&cx.cast(x, DType::I32)?, dtype);
    }
    cx.convert(x, dtype)
}
