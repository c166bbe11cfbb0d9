//! Thin matmuls as dot products, which read each operand once and pack nothing.

use std::marker::PhantomData;

use super::{Arithmetic, Gemm};
use crate::cpu::grid::Grid;
use crate::cpu::simd::{Float, Isa, Pair, Real, Routine, Vector};

/// `result[i, j]` is line `i` of `many` times line `j` of `few`. Lines are contiguous.
struct Lines {
    many: Grid,
    few: Grid,
    result: Grid,
    counts: (usize, usize),
    k: usize,
}

impl Gemm {
    /// Multiplies `(rows, K, columns)`. Both operands are floats, contiguous in K.
    pub(in crate::cpu) unsafe fn dots(
        self,
        left: Grid,
        right: Grid,
        result: Grid,
        (rows, k, columns): (usize, usize, usize),
    ) {
        let lines = if rows >= columns {
            Lines {
                many: left,
                few: right.transposed(),
                result,
                counts: (rows, columns),
                k,
            }
        } else {
            Lines {
                many: right.transposed(),
                few: left,
                result: result.transposed(),
                counts: (columns, rows),
                k,
            }
        };
        let run = match self.arithmetic {
            Arithmetic::F64 => self.processor.compile::<Dots<f64>, _, _>(),
            _ => self.processor.compile::<Dots<f32>, _, _>(),
        };
        // SAFETY: the caller's promise.
        unsafe { run(&lines, &()) }
    }
}

const AT_ONCE: usize = 4;
/// Longer sums are made of parts this long, which keeps them accurate.
const PART: usize = 4096;

struct Dots<T>(PhantomData<T>);

impl<T: Real> Routine<Lines> for Dots<T> {
    #[inline(always)]
    unsafe fn run<I: Isa>(
        &Lines {
            many,
            few,
            result,
            counts,
            k,
        }: &Lines,
        _: &(),
    ) {
        for first in (0..counts.0).step_by(AT_ONCE) {
            // The last line stands in for those past the end.
            let lines = [0, 1, 2, 3].map(|line| (first + line).min(counts.0 - 1));
            for other in 0..counts.1 {
                let mut totals = [0.0; AT_ONCE];
                // SAFETY: the caller promises the lines and the result.
                unsafe {
                    for start in (0..k).step_by(PART) {
                        let starts = lines.map(|line| many.at::<T>(line, 0).add(start).cast_const());
                        add_dots::<T::In<I>>(
                            &mut totals,
                            starts,
                            few.at::<T>(other, 0).add(start),
                            PART.min(k - start),
                        );
                    }
                    for (line, total) in lines.into_iter().zip(totals) {
                        result.at::<T>(line, other).write(T::from_f64(total));
                    }
                }
            }
        }
    }
}

#[inline(always)]
unsafe fn add_dots<V: Float>(
    totals: &mut [f64; AT_ONCE],
    lines: [*const V::Element; AT_ONCE],
    other: *const V::Element,
    k: usize,
) {
    let (zero, mut step) = (Pair::<V>::of(0.0), 0);
    let mut sums = [zero; AT_ONCE];
    // SAFETY: the caller promises `k` elements of each line.
    unsafe {
        while step + 2 * V::LANES <= k {
            for line in 0..AT_ONCE {
                sums[line] =
                    Pair::load(lines[line].add(step)).mul_add(Pair::load(other.add(step)), sums[line]);
            }
            step += 2 * V::LANES;
        }
        for line in 0..AT_ONCE {
            let mut sum = sums[line];
            if step < k {
                let factor = Pair::load_first(other.add(step), k - step, zero);
                sum = Pair::load_first(lines[line].add(step), k - step, zero).mul_add(factor, sum);
            }
            let mut total = sum.0 + sum.1;
            for level in 0..V::LANES.ilog2() {
                total = total + total.exchange(1 << level);
            }
            totals[line] += total.first().into();
        }
    }
}
