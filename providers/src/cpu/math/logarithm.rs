//! The logarithm, and the functions made from it.

use std::f64::consts::{FRAC_1_SQRT_2, LN_2, LOG2_E};

use placewise_program::graph::{BinaryOp, UnaryOp};

use super::coefficients::{LOG_DOUBLE, LOG_SINGLE};
use super::exponential::{expm1_near_zero, ln_2, scaled};
use super::{Exact, below, constant, or_exact, polynomial, rounder};
use crate::cpu::simd::{Float, Real};

#[inline(always)]
fn least_normal<V: Float>() -> V {
    V::of_bits(1 << V::Element::FRACTION)
}

#[inline(always)]
fn is_positive_normal<V: Float>(x: V) -> V::Mask {
    least_normal::<V>().at_most(x) & x.less(V::of(f64::INFINITY))
}

/// `e` and `ln m`, such that a positive, normal `x` is `2ᵉ m` with `m` between `√½` and `√2`.
#[inline(always)]
fn split<V: Float>(x: V) -> (V, V) {
    let (one, root_half) = (
        V::Element::from_f64(1.0).bits(),
        V::Element::from_f64(FRAC_1_SQRT_2).bits(),
    );
    let moved = x.add_bits(V::of_bits(one - root_half));
    let bias = V::of((one >> V::Element::FRACTION) as f64);
    let exponent = (moved.shift_right(V::Element::FRACTION) | rounder()) - (rounder::<V>() + bias);
    let fraction = moved & V::of_bits((1 << V::Element::FRACTION) - 1);
    let f = fraction.add_bits(V::of_bits(root_half)) - V::of(1.0);
    if !V::Element::IS_DOUBLE {
        return (exponent, polynomial(f, LOG_SINGLE).mul_add(f * f, f));
    }
    // ln(1 + f) = 2 atanh(s), and 2s = f - sf.
    let s = f / (f + V::of(2.0));
    let square = s * s;
    (
        exponent,
        s.mul_add(polynomial(square, LOG_DOUBLE).mul_add(square, f.negated()), f),
    )
}

#[inline(always)]
fn join<V: Float>(exponent: V, rest: V) -> V {
    let (high, low) = ln_2();
    exponent.mul_add(high, exponent.mul_add(low, rest))
}

#[inline(always)]
pub(in crate::cpu) fn log<V: Float>(x: V) -> V {
    let is_ordinary = V::all(is_positive_normal(x));
    let (mut normal, mut shift) = (x, V::of(0.0));
    if !is_ordinary {
        let is_tiny = x.less(least_normal());
        normal = V::select(is_tiny, x * V::of((1u64 << 60) as f64), x);
        shift = V::select(is_tiny, V::of(60.0), shift);
    }
    let (exponent, rest) = split(normal);
    if is_ordinary {
        return join(exponent, rest);
    }
    // The square root is NaN or infinity just where the logarithm is.
    let special = V::select(x.equals(V::of(0.0)), V::of(f64::NEG_INFINITY), x.sqrt());
    V::select(is_positive_normal(normal), join(exponent - shift, rest), special)
}

#[inline(always)]
pub(in crate::cpu) fn log1p<V: Float>(x: V) -> V {
    let sum = x + V::of(1.0);
    let lost = (x - (sum - V::of(1.0))) / sum;
    let result = log(sum) + V::select(is_positive_normal(sum), lost, V::of(0.0));
    V::select(x.equals(V::of(0.0)), x, result)
}

/// C's `pow`, as `2^(y log₂ x)` with the exponent's share of the product kept exact.
#[inline(always)]
pub(in crate::cpu) fn pow<V: Float>(x: V, y: V) -> V {
    let is_zero = x.equals(V::of(0.0));
    let base = V::select(is_zero, V::of(1.0), x.abs());
    let (exponent, rest) = split(base);
    let (whole, part) = (y * exponent, y * V::of(LOG2_E) * rest);
    let rounded = whole + part + rounder();
    let minus_n = rounder::<V>() - rounded;
    let r = rest.mul_add(y, y.mul_add(exponent, minus_n) * V::of(LN_2));
    let scale = scaled(rounded, 1.0);
    let at_zero = V::select(
        y.less(V::of(0.0)),
        V::of(f64::INFINITY),
        V::select(y.equals(V::of(0.0)), V::of(1.0), V::of(0.0)),
    );
    let size = V::select(is_zero, at_zero, expm1_near_zero(r).mul_add(scale, scale));
    // A negative base gives its sign to odd powers, and has no fractional ones.
    let nearest = y + rounder();
    let is_whole = (nearest - rounder()).equals(y);
    let odd = V::select(is_whole, nearest.shift_left(V::Element::BITS - 1), V::of(0.0));
    let negative_limit = V::select(is_whole, V::of(f64::NEG_INFINITY), V::of(0.0));
    // A whole power can be exact only if it is 1, or the lower half of the base's digits are 0.
    let low_digits = x.shift_left(V::Element::BITS - if V::Element::BITS == 32 { 12 } else { 26 });
    let is_first = V::select(y.equals(V::of(1.0)), y, V::of(0.0));
    let may_be_exact = V::select(is_whole & low_digits.equals(V::of(0.0)), V::of(1.0), is_first);
    // The error grows with the power, so large ones are left to the reference.
    let ordinary = is_positive_normal(base)
        & may_be_exact.equals(V::of(0.0))
        & negative_limit.at_most(x)
        & y.abs().less(V::of(if V::FUSES { 8.5 } else { 0.0 }))
        & minus_n.abs().less(constant(125.0, 1021.0));
    or_exact(ordinary, size | (x & odd), Exact::Binary(BinaryOp::Pow), x, y)
}

#[inline(always)]
pub(in crate::cpu) fn asinh<V: Float>(x: V) -> V {
    let square = x * x;
    let size = log1p(x.abs() + square / ((square + V::of(1.0)).sqrt() + V::of(1.0)));
    below(constant(1e18, 1e150), UnaryOp::Asinh, x, size | x.sign())
}

#[inline(always)]
pub(in crate::cpu) fn acosh<V: Float>(x: V) -> V {
    let excess = x - V::of(1.0);
    let result = log1p(excess + (excess * (x + V::of(1.0))).sqrt());
    below(
        constant(1e18, 1e150),
        UnaryOp::Acosh,
        x,
        V::select(x.less(V::of(1.0)), V::of(f64::NAN), result),
    )
}

#[inline(always)]
pub(in crate::cpu) fn atanh<V: Float>(x: V) -> V {
    let size = x.abs();
    let result = log1p((size + size) / (V::of(1.0) - size)) * V::of(0.5);
    V::select(size.at_most(V::of(1.0)), result | x.sign(), V::of(f64::NAN))
}
