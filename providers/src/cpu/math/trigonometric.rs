//! The circular functions and their inverses.

use std::f64::consts::{FRAC_1_PI, FRAC_PI_2, PI};

use placewise_program::graph::UnaryOp;

use super::coefficients::{ASIN, ATAN, SIN, Series};
use super::{below, constant, rounder, series};
use crate::cpu::simd::{Float, Real};

/// `r + r³ × series(r²)`.
#[inline(always)]
fn odd_series<V: Float>(r: V, coefficients: &Series) -> V {
    let square = r * r;
    series(square, coefficients).mul_add(square * r, r)
}

/// Three parts of π serve arguments up to this size, given a fused multiply-add.
#[inline(always)]
fn reduction_limit<V: Float>() -> V {
    if V::FUSES {
        constant(65_536.0, 8_388_608.0)
    } else {
        V::of(0.0)
    }
}

/// `sin(x - turns × π)`, negated where the integer in `rounded` is odd.
#[inline(always)]
fn reduced_sin<V: Float>(x: V, turns: V, rounded: V) -> V {
    let r = turns.mul_add(V::of(-PI), x);
    let r = turns.mul_add(
        constant(8.742_277_657_347_586e-8, -1.224_646_799_147_353_2e-16),
        r,
    );
    let r = turns.mul_add(
        constant(3.430_249_020_011_763_7e-15, 2.994_769_809_718_339_7e-33),
        r,
    );
    odd_series(r, &SIN) ^ rounded.shift_left(V::Element::BITS - 1)
}

#[inline(always)]
fn ordinary_sin<V: Float>(x: V) -> V {
    let rounded = x.abs().mul_add(V::of(FRAC_1_PI), rounder());
    reduced_sin(x.abs(), rounded - rounder(), rounded) ^ x.sign()
}

#[inline(always)]
fn ordinary_cos<V: Float>(x: V) -> V {
    let rounded = x.abs().mul_add(V::of(FRAC_1_PI), V::of(0.5)) + rounder();
    reduced_sin(x.abs(), rounded - rounder() - V::of(0.5), rounded)
}

#[inline(always)]
pub(in crate::cpu) fn sin<V: Float>(x: V) -> V {
    below(reduction_limit(), UnaryOp::Sin, x, ordinary_sin(x))
}

#[inline(always)]
pub(in crate::cpu) fn cos<V: Float>(x: V) -> V {
    below(reduction_limit(), UnaryOp::Cos, x, ordinary_cos(x))
}

#[inline(always)]
pub(in crate::cpu) fn tan<V: Float>(x: V) -> V {
    below(
        reduction_limit(),
        UnaryOp::Tan,
        x,
        ordinary_sin(x) / ordinary_cos(x),
    )
}

#[inline(always)]
pub(in crate::cpu) fn atan<V: Float>(x: V) -> V {
    let is_large = V::of(1.0).less(x.abs());
    let angle = odd_series(V::select(is_large, V::of(1.0) / x.abs(), x.abs()), &ATAN);
    V::select(is_large, V::of(FRAC_PI_2) - angle, angle) | x.sign()
}

/// Where `|x|` is at most a half, `asin |x|`; elsewhere half of `acos |x|`.
#[inline(always)]
fn small_arc<V: Float>(x: V) -> (V::Mask, V) {
    let is_small = x.abs().at_most(V::of(0.5));
    let half_chord = x.abs().mul_add(V::of(-0.5), V::of(0.5)).sqrt();
    (
        is_small,
        odd_series(V::select(is_small, x.abs(), half_chord), &ASIN),
    )
}

#[inline(always)]
pub(in crate::cpu) fn asin<V: Float>(x: V) -> V {
    let (is_small, arc) = small_arc(x);
    V::select(is_small, arc, arc.mul_add(V::of(-2.0), V::of(FRAC_PI_2))) | x.sign()
}

#[inline(always)]
pub(in crate::cpu) fn acos<V: Float>(x: V) -> V {
    let (is_small, arc) = small_arc(x);
    let signed = arc | x.sign();
    let start = V::select(x.less(V::of(0.0)), V::of(PI), V::of(0.0));
    V::select(
        is_small,
        V::of(FRAC_PI_2) - signed,
        signed.mul_add(V::of(2.0), start),
    )
}
