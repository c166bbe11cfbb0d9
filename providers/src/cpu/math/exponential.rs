//! The exponential, and the functions that saturate or grow like it.

use std::f64::consts::LOG2_E;

use placewise_program::graph::UnaryOp;

use super::coefficients::{ERF_ABOVE, ERF_BELOW, EXP, TANH_ABOVE, TANH_BELOW};
use super::{below, constant, polynomial, rounder, series};
use crate::cpu::simd::{Float, Real};

/// `ln 2` in two parts. The first has so few bits that its product with any exponent is exact.
#[inline(always)]
pub(super) fn ln_2<V: Float>() -> (V, V) {
    (
        constant(0.693_145_751_953_125, 0.693_147_180_369_123_8),
        constant(1.428_606_8e-6, 1.908_214_929_270_587_7e-10),
    )
}

/// `exp(r) - 1` for `|r| ≤ ln(2) / 2`.
#[inline(always)]
pub(super) fn expm1_near_zero<V: Float>(r: V) -> V {
    series(r, &EXP).mul_add(r * r, r)
}

/// `n` plus the [`rounder`], and `p`, such that `exp(x) = 2ⁿ (1 + p)`.
#[inline(always)]
fn split<V: Float>(x: V) -> (V, V) {
    let rounded = x.mul_add(V::of(LOG2_E), rounder());
    let (minus_n, (high, low)) = (rounder::<V>() - rounded, ln_2());
    (
        rounded,
        expm1_near_zero(minus_n.mul_add(low, minus_n.mul_add(high, x))),
    )
}

/// `2ⁿ × factor`, from `n` plus the [`rounder`]. The factor and the result are normal.
#[inline(always)]
pub(super) fn scaled<V: Float>(rounded: V, factor: f64) -> V {
    rounded.shift_left(V::Element::FRACTION).add_bits(V::of(factor))
}

/// Below this size, the exponential and its reciprocal are normal numbers.
#[inline(always)]
fn normal_limit<V: Float>() -> V {
    constant(87.0, 708.0)
}

/// The exponential of NaN, or of a number whose size is below the [`normal_limit`].
#[inline(always)]
pub(in crate::cpu) fn exp_of_normal<V: Float>(x: V) -> V {
    let (rounded, p) = split(x);
    let scale = scaled(rounded, 1.0);
    p.mul_add(scale, scale)
}

#[inline(always)]
pub(in crate::cpu) fn exp<V: Float>(x: V) -> V {
    if V::all(x.abs().less(normal_limit())) {
        return exp_of_normal(x);
    }
    // Masked scores come this way. They are set aside first, as arithmetic that underflows is slow.
    let vanishes = x.less(constant(-104.0, -746.0));
    let (rounded, p) = split(constant::<V>(89.0, 710.0).min_or(V::select(vanishes, V::of(0.0), x)));
    // Two factors reach the denormal numbers and infinity.
    let half = (rounded - rounder()).mul_add(V::of(0.5), rounder());
    let (first, second) = (scaled(half, 1.0), scaled(rounded - half + rounder(), 1.0));
    V::select(vanishes, V::of(0.0), p.mul_add(first, first) * second)
}

#[inline(always)]
pub(in crate::cpu) fn expm1<V: Float>(x: V) -> V {
    let (rounded, p) = split(constant::<V>(89.0, 710.0).min_or(V::of(-40.0).max_or(x)));
    // Halving keeps the greatest power of two finite.
    let half_scale = scaled(rounded, 0.5);
    let half = p.mul_add(half_scale, half_scale - V::of(0.5));
    V::select(x.abs().less(V::of(1e-20)), x, half + half)
}

#[inline(always)]
pub(in crate::cpu) fn sigmoid<V: Float>(x: V) -> V {
    let small = exp(x | V::of(-0.0));
    V::select(x.less(V::of(0.0)), small, V::of(1.0)) / (small + V::of(1.0))
}

/// An odd function that is ±1 from `limit` on, and before that `x` times a ratio of polynomials in `x²`.
#[inline(always)]
fn saturating<V: Float>(x: V, limit: f64, above: &[f64], below: &[f64]) -> V {
    let size = V::of(limit).min_or(x.abs());
    let square = size * size;
    let ratio = polynomial(square, above) * size / polynomial(square, below);
    V::select(size.equals(V::of(limit)), V::of(1.0), V::of(1.0).min_or(ratio)) | x.sign()
}

#[inline(always)]
pub(in crate::cpu) fn tanh<V: Float>(x: V) -> V {
    if !V::Element::IS_DOUBLE {
        return saturating(x, 9.0, TANH_ABOVE, TANH_BELOW);
    }
    let grown = expm1(V::of(40.0).min_or(x.abs() + x.abs()));
    (grown / (grown + V::of(2.0))) | x.sign()
}

#[inline(always)]
pub(in crate::cpu) fn erf<V: Float>(x: V) -> V {
    if V::Element::IS_DOUBLE {
        below(V::of(0.0), UnaryOp::Erf, x, x)
    } else {
        saturating(x, 3.92, ERF_ABOVE, ERF_BELOW)
    }
}

#[inline(always)]
pub(in crate::cpu) fn sinh<V: Float>(x: V) -> V {
    let grown = expm1(x.abs());
    let size = (grown + grown / (grown + V::of(1.0))) * V::of(0.5);
    below(normal_limit(), UnaryOp::Sinh, x, size | x.sign())
}

#[inline(always)]
pub(in crate::cpu) fn cosh<V: Float>(x: V) -> V {
    let (rounded, p) = split(x.abs());
    let half_scale = scaled(rounded, 0.5);
    let half = p.mul_add(half_scale, half_scale);
    below(normal_limit(), UnaryOp::Cosh, x, half + V::of(0.25) / half)
}
