//! Reducing a tile along its lines, or down its columns.

use std::marker::PhantomData;

use placewise_program::graph::{BinaryOp, ReduceOp};
use placewise_program::reference;
use placewise_program::tensor::DType;

use super::float::{Add, Function, Max, Min, Mul};
use super::{read, write};
use crate::cpu::fused::step::{Detail, Frame, Run, Step};
use crate::cpu::grid::Grid;
use crate::cpu::simd::{Float, Isa, Pair, Processor, Quad, Real, Routine, Vector};

/// The loop that folds argument 0, whose lines are contiguous. Argument 1 is the identity. The target has a value
/// for each line if `along`, and otherwise for each column.
pub(in crate::cpu::fused) fn fold(processor: Processor, op: ReduceOp, dtype: DType, along: bool) -> Run {
    macro_rules! floats {
        ($element:ty) => {
            match op {
                ReduceOp::Sum => directed::<$element, Add>(processor, along),
                ReduceOp::Product => directed::<$element, Mul>(processor, along),
                ReduceOp::Min => directed::<$element, Min>(processor, along),
                ReduceOp::Max => directed::<$element, Max>(processor, along),
            }
        };
    }
    match (dtype, along) {
        (DType::F32, _) => floats!(f32),
        (DType::F64, _) => floats!(f64),
        (_, true) => others::<true>,
        (_, false) => others::<false>,
    }
}

fn directed<T: Real, F: Function>(processor: Processor, along: bool) -> Run {
    if along {
        processor.compile::<Along<T, F>, _, _>()
    } else {
        processor.compile::<Down<T, F>, _, _>()
    }
}

#[inline(always)]
fn join<F: Function, V: Float>(a: V, b: V) -> V {
    F::apply(a, b, b)
}

struct Along<T, F>(PhantomData<(T, F)>);

impl<T: Real, F: Function> Routine<Step, Frame> for Along<T, F> {
    #[inline(always)]
    unsafe fn run<I: Isa>(step: &Step, frame: &Frame) {
        let ((lines, width), lanes) = (frame.size(step), T::In::<I>::LANES);
        // SAFETY: the step's places hold its extent, and the last vector of a line is masked.
        unsafe {
            let (to, [from, identity, _]) = frame.grids(step);
            let identity = T::In::<I>::splat(identity.at::<T>(0, 0).read());
            for line in 0..lines {
                let (from, mut column, mut total) = (from.at::<T>(line, 0), 0, identity);
                if width >= 4 * lanes {
                    let mut totals = Quad::<T::In<I>>::load(from);
                    column = 4 * lanes;
                    while column + 4 * lanes <= width {
                        totals = join::<F, _>(Quad::load(from.add(column)), totals);
                        column += 4 * lanes;
                    }
                    let Pair(low, high) = join::<F, _>(totals.0, totals.1);
                    total = join::<F, _>(low, high);
                }
                while column < width {
                    let next = T::In::<I>::load_first(from.add(column), lanes.min(width - column), identity);
                    (total, column) = (join::<F, _>(next, total), column + lanes);
                }
                for level in 0..lanes.ilog2() {
                    total = join::<F, _>(total, total.exchange(1 << level));
                }
                to.at::<T>(line, 0).write(total.first());
            }
        }
    }
}

struct Down<T, F>(PhantomData<(T, F)>);

impl<T: Real, F: Function> Routine<Step, Frame> for Down<T, F> {
    #[inline(always)]
    unsafe fn run<I: Isa>(step: &Step, frame: &Frame) {
        let ((lines, width), lanes) = (frame.size(step), T::In::<I>::LANES);
        // SAFETY: the step's places hold its extent, and the last vector of a line is masked.
        unsafe {
            let (to, [from, ..]) = frame.grids(step);
            let mut column = 0;
            while column + 4 * lanes <= width {
                let mut totals = Quad::<T::In<I>>::load(from.at(0, column));
                for line in 1..lines {
                    totals = join::<F, _>(Quad::load(from.at(line, column)), totals);
                }
                totals.store(to.at(0, column));
                column += 4 * lanes;
            }
            while column < width {
                let (count, rest) = (lanes.min(width - column), T::In::<I>::of(1.0));
                let mut total = T::In::<I>::load_first(from.at(0, column), count, rest);
                for line in 1..lines {
                    total = join::<F, _>(Vector::load_first(from.at(line, column), count, rest), total);
                }
                total.store_first(to.at(0, column), count);
                column += lanes;
            }
        }
    }
}

/// Integers and bools.
unsafe fn others<const ALONG: bool>(step: &Step, frame: &Frame) {
    let Detail::Fold(op, dtype) = step.detail else {
        return;
    };
    // SAFETY: the step's places hold its extent.
    unsafe {
        let ((to, [from, ..]), (lines, width)) = (frame.grids(step), frame.size(step));
        let (to, from, rows, len) = if ALONG {
            (to, from, lines, width)
        } else {
            (to.transposed(), from.transposed(), width, lines)
        };
        for row in 0..rows {
            let (to, from) = (to.from(row, 0), from.from(row, 0));
            match (dtype, op) {
                (DType::I32, BinaryOp::Add) => fold_row(to, from, len, i32::wrapping_add),
                (DType::I64, BinaryOp::Add) => fold_row(to, from, len, i64::wrapping_add),
                (DType::I32, BinaryOp::Min) => fold_row(to, from, len, i32::min),
                (DType::I64, BinaryOp::Min) => fold_row(to, from, len, i64::min),
                (DType::I32, BinaryOp::Max) => fold_row(to, from, len, i32::max),
                (DType::I64, BinaryOp::Max) => fold_row(to, from, len, i64::max),
                (DType::U8 | DType::Bool, BinaryOp::Min) => fold_row(to, from, len, u8::min),
                (DType::U8 | DType::Bool, BinaryOp::Max) => fold_row(to, from, len, u8::max),
                _ => {
                    let rest = (1..len).map(|column| read(from.from(0, column), dtype));
                    write(
                        to,
                        rest.fold(read(from, dtype), |total, next| {
                            reference::binary(op, total, next)
                        }),
                    );
                }
            }
        }
    }
}

unsafe fn fold_row<T: Copy>(to: Grid, from: Grid, len: usize, join: impl Fn(T, T) -> T) {
    // SAFETY: the caller promises `len` elements, which is not 0, and room for one.
    unsafe {
        let first = from.at::<T>(0, 0);
        let total = if from.column == size_of::<T>() as isize {
            (1..len)
                .map(|column| first.add(column).read())
                .fold(first.read(), join)
        } else {
            (1..len)
                .map(|column| from.at::<T>(0, column).read())
                .fold(first.read(), join)
        };
        to.at::<T>(0, 0).write(total);
    }
}
