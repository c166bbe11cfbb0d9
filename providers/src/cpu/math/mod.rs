//! Math functions on vectors. `docs/cpu.md` states their errors, and the tests hold them to it.
//!
//! Each has a short path for ordinary arguments, and a longer one that is taken only when some lane needs it. A
//! lane's result never depends on its neighbours.

mod coefficients;
mod exponential;
mod logarithm;
mod trigonometric;

use placewise_program::graph::{BinaryOp, UnaryOp};
use placewise_program::reference;
use placewise_program::tensor::Scalar;

pub(super) use exponential::{cosh, erf, exp, exp_of_normal, expm1, sigmoid, sinh, tanh};
pub(super) use logarithm::{acosh, asinh, atanh, log, log1p, pow};
pub(super) use trigonometric::{acos, asin, atan, cos, sin, tan};

use super::simd::{Float, MOST_LANES, Real};
use coefficients::Series;

/// The first in `f32`, and the second in `f64`.
#[inline(always)]
fn by_precision<V: Float, T>(single: T, double: T) -> T {
    if V::Element::IS_DOUBLE { double } else { single }
}

#[inline(always)]
fn constant<V: Float>(single: f64, double: f64) -> V {
    V::of(by_precision::<V, _>(single, double))
}

#[inline(always)]
fn polynomial<V: Float>(x: V, coefficients: &[f64]) -> V {
    let mut power = coefficients.len() - 1;
    let mut sum = V::of(coefficients[power]);
    while power > 0 {
        power -= 1;
        sum = sum.mul_add(x, V::of(coefficients[power]));
    }
    sum
}

#[inline(always)]
fn series<V: Float>(x: V, series: &Series) -> V {
    polynomial(x, by_precision::<V, _>(series.single, series.double))
}

/// Adding this to a small number rounds it to an integer, which the sum's lowest bits then hold.
#[inline(always)]
fn rounder<V: Float>() -> V {
    V::of((3u64 << (V::Element::FRACTION - 1)) as f64)
}

/// A function as the reference evaluator works it out.
#[derive(Clone, Copy)]
enum Exact {
    Unary(UnaryOp),
    Binary(BinaryOp),
}

/// `result` in the lanes that are `ordinary`, and the reference evaluator's in the others.
#[inline(always)]
fn or_exact<V: Float>(ordinary: V::Mask, result: V, exact: Exact, x: V, y: V) -> V {
    if V::all(ordinary) {
        return result;
    }
    let mut lanes = [[V::Element::default(); MOST_LANES]; 4];
    // SAFETY: no vector has more than `MOST_LANES` lanes.
    unsafe {
        result.store(lanes[0].as_mut_ptr());
        V::select(ordinary, V::of(1.0), V::of(0.0)).store(lanes[1].as_mut_ptr());
        x.store(lanes[2].as_mut_ptr());
        y.store(lanes[3].as_mut_ptr());
        mend(&mut lanes, V::LANES, exact);
        V::load(lanes[0].as_ptr())
    }
}

#[cold]
#[inline(never)]
fn mend<T: Real>([result, ordinary, x, y]: &mut [[T; MOST_LANES]; 4], count: usize, exact: Exact) {
    for lane in (0..count).filter(|&lane| ordinary[lane] == T::default()) {
        let (x, y) = (
            Scalar::of::<f64>(x[lane].into()),
            Scalar::of::<f64>(y[lane].into()),
        );
        let value = match exact {
            Exact::Unary(op) => reference::unary(op, x),
            Exact::Binary(op) => reference::binary(op, x, y),
        };
        result[lane] = T::from_f64(value.to_f64());
    }
}

/// `result` where `|x|` is below the limit, and the reference evaluator's elsewhere.
#[inline(always)]
fn below<V: Float>(limit: V, op: UnaryOp, x: V, result: V) -> V {
    or_exact(x.abs().less(limit), result, Exact::Unary(op), x, x)
}

#[inline(always)]
pub(super) fn sign<V: Float>(x: V) -> V {
    V::select(V::of(0.0).less(x.abs()), V::of(1.0) | x.sign(), x.abs())
}

/// NaN if either is.
#[inline(always)]
pub(super) fn min<V: Float>(a: V, b: V) -> V {
    V::select(a.equals(a), a.min_or(b), a)
}

/// NaN if either is.
#[inline(always)]
pub(super) fn max<V: Float>(a: V, b: V) -> V {
    V::select(a.equals(a), a.max_or(b), a)
}

/// C's `fmod`, exactly.
#[inline(always)]
pub(super) fn remainder<V: Float>(x: V, y: V) -> V {
    let (dividend, divisor) = (x.abs(), y.abs());
    // The quarter outweighs the reciprocal's error, so the quotient is right or one too large. Either way the
    // difference is representable, and a fused multiply-add finds it.
    let quotient = dividend.mul_add(V::of(1.0) / divisor, V::of(0.25)).floor();
    let difference = quotient.mul_add(divisor.negated(), dividend);
    let left = difference + V::select(difference.less(V::of(0.0)), divisor, V::of(0.0));
    let largest = if V::FUSES {
        (1u64 << (V::Element::FRACTION - 3)) as f64
    } else {
        0.0
    };
    let ordinary = quotient.less(V::of(largest)) & left.less(divisor);
    or_exact(ordinary, left | x.sign(), Exact::Binary(BinaryOp::Rem), x, y)
}
