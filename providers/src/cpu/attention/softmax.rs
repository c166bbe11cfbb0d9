//! The online softmax of one block of scores, with vectors along the queries.

use crate::cpu::grid::Grid;
use crate::cpu::math;
use crate::cpu::simd::{Float, Isa, Quad, Routine, Vector};

/// Scores this far below their query's peak count as zero, which keeps slow subnormal numbers out of the sums.
const NEGLIGIBLE: f64 = -60.0;

/// The running state of one panel of queries. Each line has a panel's width.
#[derive(Clone, Copy)]
pub(super) struct State {
    pub queries: Grid,
    pub sums: Grid,
    pub peaks: *mut f32,
    pub totals: *mut f32,
}

/// The scores of one block of keys for one panel of queries.
pub(super) struct Scores {
    pub scores: Grid,
    pub bias: Option<Grid>,
    pub state: State,
    pub keys: usize,
    /// A whole number of vectors.
    pub columns: usize,
    pub value_width: usize,
    pub is_first: bool,
    pub scale: f64,
    /// The first key that the first query does not see. Each later query sees one more.
    pub first_hidden: isize,
}

/// Turns scores into their exponentials below each query's new peak, and rescales what was summed below the old one.
pub(super) struct OnlineSoftmax;

impl Routine<Scores> for OnlineSoftmax {
    #[inline(always)]
    unsafe fn run<I: Isa>(block: &Scores, _: &()) {
        // SAFETY: the caller promises the block's columns.
        unsafe {
            if I::TILE_VECTORS == 4 && block.columns == Quad::<I::F32>::LANES {
                return Self::columns::<Quad<I::F32>>(block, 0);
            }
            for column in (0..block.columns).step_by(I::F32::LANES) {
                Self::columns::<I::F32>(block, column);
            }
        }
    }
}

impl OnlineSoftmax {
    #[inline(always)]
    pub fn exp<V: Float>(x: V) -> V {
        V::select(
            x.less(V::of(NEGLIGIBLE)),
            V::of(0.0),
            math::exp_of_normal(V::of(NEGLIGIBLE).max_or(x)),
        )
    }

    #[inline(always)]
    unsafe fn columns<V: Float<Element = f32>>(block: &Scores, column: usize) {
        const POSITIONS: [f32; 64] = {
            let (mut positions, mut at) = ([0.0; 64], 0);
            while at < 64 {
                positions[at] = at as f32;
                at += 1;
            }
            positions
        };
        let (
            State {
                sums, peaks, totals, ..
            },
            lowest,
        ) = (block.state, V::of(f64::NEG_INFINITY));
        // SAFETY: the scores, the bias and the state all have these columns.
        unsafe {
            let old_peak = if block.is_first {
                lowest
            } else {
                V::load(peaks.add(column))
            };
            let mut peak = old_peak;
            for key in 0..block.keys {
                let at = block.scores.at::<f32>(key, 0).add(column);
                let mut score = V::load(at) * V::of(block.scale);
                match block.bias {
                    Some(bias) if bias.column == 0 => score = score + V::splat(bias.at::<f32>(key, 0).read()),
                    Some(bias) => score = score + V::load(bias.at::<f32>(key, 0).add(column)),
                    None => {}
                }
                let last_blind_query = key as isize - block.first_hidden;
                if last_blind_query >= 0 {
                    let is_hidden =
                        V::load(POSITIONS.as_ptr().add(column)).at_most(V::splat(last_blind_query as f32));
                    score = V::select(is_hidden, lowest, score);
                }
                // A NaN is left out of the peak, and reaches the total instead.
                peak = score.max_or(peak);
                score.store(at);
            }
            peak.store(peaks.add(column));
            let (shift, mut total) = (V::select(peak.equals(lowest), V::of(0.0), peak), V::of(0.0));
            for key in 0..block.keys {
                let at = block.scores.at::<f32>(key, 0).add(column);
                let power = Self::exp(V::load(at) - shift);
                power.store(at);
                total = total + power;
            }
            if !block.is_first {
                let factor = Self::exp(old_peak - shift);
                total = V::load(totals.add(column)).mul_add(factor, total);
                if !V::all(peak.equals(old_peak)) {
                    for line in 0..block.value_width {
                        let at = sums.at::<f32>(line, 0).add(column);
                        (V::load(at) * factor).store(at);
                    }
                }
            }
            total.store(totals.add(column));
        }
    }
}
