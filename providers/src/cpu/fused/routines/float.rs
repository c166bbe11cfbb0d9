//! Float arithmetic and math functions over a tile.

use std::marker::PhantomData;

use placewise_program::graph::{BinaryOp, MapOp, UnaryOp};

use crate::cpu::fused::step::{Frame, Run, Step};
use crate::cpu::math;
use crate::cpu::simd::{Float, Isa, Processor, Quad, Real, Routine, Vector, prefetch};

pub(super) trait Function {
    const ARGUMENTS: usize;
    /// Only common functions are unrolled, which keeps the build short.
    const IS_COMMON: bool;

    fn apply<V: Float>(a: V, b: V, c: V) -> V;
}

macro_rules! functions {
    ($common:literal: $($name:ident |$($argument:ident),*| $body:expr;)*) => {$(
        pub(super) struct $name;

        impl Function for $name {
            const ARGUMENTS: usize = [$(stringify!($argument)),*].len();
            const IS_COMMON: bool = $common;

            #[inline(always)]
            fn apply<V: Float>(a: V, b: V, c: V) -> V {
                let ($($argument,)* ..) = (a, b, c);
                $body
            }
        }
    )*};
}

functions! { true:
    Add |a, b| a + b; Sub |a, b| a - b; Mul |a, b| a * b; Div |a, b| a / b;
    Min |a, b| math::min(a, b); Max |a, b| math::max(a, b);
    Rem |a, b| math::remainder(a, b); Pow |a, b| math::pow(a, b);
    MulAdd |a, b, c| a * b + c; MulSub |a, b, c| a * b - c; SubProduct |a, b, c| c - a * b;
    AddMul |a, b, c| (a + b) * c; SubMul |a, b, c| (a - b) * c; MulMul |a, b, c| a * b * c;
    AddAdd |a, b, c| a + b + c; DivMul |a, b, c| a / b * c;
    Neg |x| x.negated(); Abs |x| x.abs(); Sqrt |x| x.sqrt(); Round |x| x.round();
    Exp |x| math::exp(x); Log |x| math::log(x); Erf |x| math::erf(x); Sigmoid |x| math::sigmoid(x);
    Sin |x| math::sin(x); Cos |x| math::cos(x); Tanh |x| math::tanh(x);
}

functions! { false:
    Sign |x| math::sign(x); Floor |x| x.floor(); Ceil |x| x.ceil();
    Expm1 |x| math::expm1(x); Log1p |x| math::log1p(x); Tan |x| math::tan(x);
    Asin |x| math::asin(x); Acos |x| math::acos(x); Atan |x| math::atan(x);
    Sinh |x| math::sinh(x); Cosh |x| math::cosh(x);
    Asinh |x| math::asinh(x); Acosh |x| math::acosh(x); Atanh |x| math::atanh(x);
}

/// The function's loop for those scalar arguments, if they are among the ones listed.
macro_rules! variants {
    ($processor:ident, $element:ty, $function:ident, $scalars:expr, $($listed:literal)*) => {
        match $scalars {
            $($listed => Some($processor.compile::<Sweep<$element, $function, $listed>, _, _>()),)*
            _ => None,
        }
    };
}

pub(super) fn map<T: Real>(processor: Processor, op: MapOp, scalars: u8) -> Option<Run> {
    macro_rules! choose {
        (unary: $($unary:ident)*; symmetric: $($symmetric:ident)*; ordered: $($ordered:ident)*) => {
            match op {
                MapOp::Unary(UnaryOp::Erf) if T::IS_DOUBLE => None,
                $(MapOp::Unary(UnaryOp::$unary) => variants!(processor, T, $unary, scalars, 0),)*
                $(MapOp::Binary(BinaryOp::$symmetric) => variants!(processor, T, $symmetric, scalars, 0 2),)*
                $(MapOp::Binary(BinaryOp::$ordered) => variants!(processor, T, $ordered, scalars, 0 1 2),)*
                MapOp::Binary(BinaryOp::Rem) => variants!(processor, T, Rem, scalars, 0 2),
                MapOp::Binary(BinaryOp::Pow) => variants!(processor, T, Pow, scalars, 0 2),
                _ => None,
            }
        };
    }
    choose! {
        unary: Neg Abs Sign Floor Ceil Round Sqrt Exp Expm1 Log Log1p Erf Sigmoid Sin Cos Tan Asin Acos Atan Sinh Cosh
            Tanh Asinh Acosh Atanh;
        symmetric: Add Mul Min Max;
        ordered: Sub Div
    }
}

/// Whether two `F32` operations have a loop of their own.
pub(in crate::cpu::fused) fn can_chain(first: BinaryOp, second: BinaryOp) -> bool {
    use BinaryOp::{Add, Div, Mul, Sub};
    matches!(
        (first, second),
        (Mul, Add | Sub) | (Add | Sub | Mul | Div, Mul) | (Add, Add)
    )
}

pub(super) fn chain(
    processor: Processor,
    first: BinaryOp,
    second: BinaryOp,
    swapped: bool,
    scalars: u8,
) -> Option<Run> {
    macro_rules! choose {
        ($(($first:ident, $second:ident, $swapped:pat) => $function:ident,)*) => {
            match (first, second, swapped) {
                $((BinaryOp::$first, BinaryOp::$second, $swapped) => variants!(processor, f32, $function, scalars, 0 2 4 6),)*
                _ => None,
            }
        };
    }
    choose! {
        (Mul, Add, _) => MulAdd, (Mul, Sub, false) => MulSub, (Mul, Sub, true) => SubProduct, (Add, Mul, _) => AddMul,
        (Sub, Mul, _) => SubMul, (Mul, Mul, _) => MulMul, (Add, Add, _) => AddAdd, (Div, Mul, _) => DivMul,
    }
}

struct Sweep<T, F, const SCALARS: u8>(PhantomData<(T, F)>);

/// One line's arguments, with the scalars read before the loop.
struct Arguments<T>([*const T; 3], [T; 3]);

impl<T: Real, F: Function, const SCALARS: u8> Sweep<T, F, SCALARS> {
    /// Lanes past `count` get 1, which no function finds hard.
    #[inline(always)]
    unsafe fn argument<V: Float<Element = T>>(
        line: &Arguments<T>,
        position: usize,
        column: usize,
        count: usize,
    ) -> V {
        if position >= F::ARGUMENTS || SCALARS >> position & 1 == 1 {
            return V::splat(line.1[position]);
        }
        // SAFETY: the caller promises `count` elements there.
        unsafe {
            let from = line.0[position].add(column);
            if count >= V::LANES {
                V::load(from)
            } else {
                V::load_first(from, count, V::of(1.0))
            }
        }
    }

    #[inline(always)]
    unsafe fn apply<V: Float<Element = T>>(line: &Arguments<T>, column: usize, count: usize) -> V {
        // SAFETY: the caller promises `count` elements of each argument.
        unsafe {
            let a = Self::argument(line, 0, column, count);
            F::apply(
                a,
                Self::argument(line, 1, column, count),
                Self::argument(line, 2, column, count),
            )
        }
    }
}

impl<T: Real, F: Function, const SCALARS: u8> Routine<Step, Frame> for Sweep<T, F, SCALARS> {
    #[inline(always)]
    unsafe fn run<I: Isa>(step: &Step, frame: &Frame) {
        let ((lines, width), lanes) = (frame.size(step), T::In::<I>::LANES);
        // SAFETY: the step's places hold its extent, and the last vector of a line is masked.
        unsafe {
            let (to, from) = frame.grids(step);
            let (ahead, fetches) = (
                frame.grid(step.ahead.as_ref().unwrap_or(&step.to)),
                step.ahead.is_some(),
            );
            for line in 0..lines {
                let mut arguments = Arguments([std::ptr::null(); 3], [T::default(); 3]);
                for (position, from) in from[..F::ARGUMENTS].iter().enumerate() {
                    arguments.0[position] = from.at(line, 0);
                    if SCALARS >> position & 1 == 1 {
                        arguments.1[position] = arguments.0[position].read();
                    }
                }
                let (to, mut column) = (to.at::<T>(line, 0), 0);
                if const { F::IS_COMMON && T::In::<I>::FUSES } {
                    while column + 4 * lanes <= width {
                        if fetches {
                            for part in 0..size_of::<Quad<T::In<I>>>() / 64 {
                                prefetch(ahead.at::<u8>(line, column).wrapping_add(64 * part));
                            }
                        }
                        Self::apply::<Quad<T::In<I>>>(&arguments, column, 4 * lanes).store(to.add(column));
                        column += 4 * lanes;
                    }
                }
                while column < width {
                    let result = Self::apply::<T::In<I>>(&arguments, column, width - column);
                    if column + lanes <= width {
                        result.store(to.add(column));
                    } else {
                        result.store_first(to.add(column), width - column);
                    }
                    column += lanes;
                }
            }
        }
    }
}
