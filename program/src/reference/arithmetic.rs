//! What each elementwise operation means, on one element.

use crate::graph::{BinaryOp, MapOp, UnaryOp};
use crate::tensor::{DType, Scalar};

/// Applies `op` to as many arguments as it takes. `dtype` is the result's type.
#[inline]
pub fn map(op: MapOp, arguments: &[Scalar], dtype: DType) -> Scalar {
    match op {
        MapOp::Cast => arguments[0].cast(dtype),
        MapOp::Unary(op) => unary(op, arguments[0]),
        MapOp::Binary(op) => binary(op, arguments[0], arguments[1]),
        MapOp::Select => arguments[if arguments[0].bits() == 0 { 2 } else { 1 }],
    }
}

pub fn unary(op: UnaryOp, x: Scalar) -> Scalar {
    let dtype = x.dtype();
    let exact = match op {
        UnaryOp::Not if dtype == DType::Bool => i128::from(x.bits() == 0),
        UnaryOp::Not => !x.to_i128(),
        UnaryOp::Neg if dtype.is_integer() => -x.to_i128(),
        UnaryOp::Abs if dtype.is_integer() => x.to_i128().abs(),
        UnaryOp::Sign if dtype.is_integer() => x.to_i128().signum(),
        _ => return Scalar::from_f64(dtype, float_unary(op, x.to_f64())),
    };
    Scalar::from_i128(dtype, exact)
}

#[inline]
pub fn binary(op: BinaryOp, left: Scalar, right: Scalar) -> Scalar {
    let dtype = if op.is_comparison() {
        DType::Bool
    } else {
        left.dtype()
    };
    if left.dtype().is_float() {
        Scalar::from_f64(dtype, float_binary(op, left.to_f64(), right.to_f64()))
    } else {
        Scalar::from_i128(dtype, integer_binary(op, left.to_i128(), right.to_i128()))
    }
}

fn float_unary(op: UnaryOp, x: f64) -> f64 {
    match op {
        UnaryOp::Neg => -x,
        UnaryOp::Abs => x.abs(),
        UnaryOp::Sign if x == 0.0 => 0.0,
        UnaryOp::Sign => x.signum(),
        UnaryOp::Not => unreachable!("the builder refuses Not on a float"),
        UnaryOp::Floor => x.floor(),
        UnaryOp::Ceil => x.ceil(),
        UnaryOp::Round => x.round_ties_even(),
        UnaryOp::Sqrt => x.sqrt(),
        UnaryOp::Exp => x.exp(),
        UnaryOp::Expm1 => x.exp_m1(),
        UnaryOp::Log => x.ln(),
        UnaryOp::Log1p => x.ln_1p(),
        UnaryOp::Erf => libm::erf(x),
        // `exp(-x)` would overflow where the result is still a subnormal.
        UnaryOp::Sigmoid if x < 0.0 => x.exp() / (1.0 + x.exp()),
        UnaryOp::Sigmoid => 1.0 / (1.0 + (-x).exp()),
        UnaryOp::Sin => x.sin(),
        UnaryOp::Cos => x.cos(),
        UnaryOp::Tan => x.tan(),
        UnaryOp::Asin => x.asin(),
        UnaryOp::Acos => x.acos(),
        UnaryOp::Atan => x.atan(),
        UnaryOp::Sinh => x.sinh(),
        UnaryOp::Cosh => x.cosh(),
        UnaryOp::Tanh => x.tanh(),
        UnaryOp::Asinh => libm::asinh(x),
        // libm gives a number for large negative arguments.
        UnaryOp::Acosh if x < 1.0 => f64::NAN,
        UnaryOp::Acosh => libm::acosh(x),
        UnaryOp::Atanh => libm::atanh(x),
    }
}

#[inline]
fn float_binary(op: BinaryOp, a: f64, b: f64) -> f64 {
    match op {
        BinaryOp::Add => a + b,
        BinaryOp::Sub => a - b,
        BinaryOp::Mul => a * b,
        BinaryOp::Div => a / b,
        BinaryOp::Rem => a % b,
        BinaryOp::Pow => a.powf(b),
        BinaryOp::Min | BinaryOp::Max if a.is_nan() || b.is_nan() => f64::NAN,
        BinaryOp::Min => a.min(b),
        BinaryOp::Max => a.max(b),
        BinaryOp::Equal => f64::from(a == b),
        BinaryOp::Less => f64::from(a < b),
        BinaryOp::LessOrEqual => f64::from(a <= b),
        BinaryOp::And | BinaryOp::Or | BinaryOp::Xor | BinaryOp::ShiftLeft | BinaryOp::ShiftRight => {
            unreachable!("the builder refuses {op:?} on floats")
        }
    }
}

fn integer_binary(op: BinaryOp, a: i128, b: i128) -> i128 {
    match op {
        BinaryOp::Add => a + b,
        BinaryOp::Sub => a - b,
        BinaryOp::Mul => a.wrapping_mul(b),
        BinaryOp::Div => a.checked_div(b).unwrap_or(0),
        BinaryOp::Rem => a.checked_rem(b).unwrap_or(0),
        BinaryOp::Pow => integer_power(a, b),
        BinaryOp::Min => a.min(b),
        BinaryOp::Max => a.max(b),
        BinaryOp::Equal => i128::from(a == b),
        BinaryOp::Less => i128::from(a < b),
        BinaryOp::LessOrEqual => i128::from(a <= b),
        BinaryOp::And => a & b,
        BinaryOp::Or => a | b,
        BinaryOp::Xor => a ^ b,
        BinaryOp::ShiftLeft | BinaryOp::ShiftRight if b >= 64 => 0,
        BinaryOp::ShiftLeft => a << b,
        BinaryOp::ShiftRight => a >> b,
    }
}

fn integer_power(mut base: i128, exponent: i128) -> i128 {
    if exponent < 0 && base.abs() != 1 {
        return 0;
    }
    let (mut power, mut left) = (1i128, exponent.unsigned_abs());
    while left > 0 {
        if left & 1 == 1 {
            power = power.wrapping_mul(base);
        }
        (base, left) = (base.wrapping_mul(base), left >> 1);
    }
    power
}
