//! The innermost loop: a few rows by a few vectors of sums, all in registers.

use std::array::from_fn;
use std::hint::black_box;
use std::marker::PhantomData;

use super::{Arithmetic, Gemm};
use crate::cpu::grid::Grid;
use crate::cpu::simd::{Compiled, Isa, Processor, Routine, Vector, prefetch};

/// The rows of a full strip.
pub(super) const MOST_ROWS: usize = 6;
const CACHE_LINE: usize = 64;
const MOST_VECTORS: usize = 4;
/// A strip with no more rows than this takes `MOST_VECTORS` at once, to have enough sums in flight.
const THIN: usize = 2;

/// A block of the right operand. The strides are in bytes.
#[derive(Clone, Copy)]
pub(super) struct Panels {
    pub start: *mut u8,
    pub row: isize,
    pub panel: isize,
    /// Whether they are pairs of bytes, which are widened as they are loaded.
    pub holds_bytes: bool,
}

/// Tiles side by side along one strip.
#[derive(Clone, Copy)]
struct Tiles {
    /// Contiguous in K.
    left: Grid,
    right: Panels,
    result: Grid,
    steps: usize,
    count: usize,
    /// The columns of a tile's last vector that belong to the result.
    last_lanes: usize,
    adds: bool,
    /// How far from a tile's panel to prefetch, and how far that moves with each step.
    ahead: (isize, usize),
}

impl Gemm {
    /// Multiplies `(rows, steps, columns)`, adding to the result if `adds`. Meanwhile it fetches the block that lies
    /// `ahead` bytes from this one.
    pub(super) unsafe fn multiply(
        self,
        left: Grid,
        right: Panels,
        result: Grid,
        sizes: (usize, usize, usize),
        adds: bool,
        ahead: isize,
    ) {
        let ((rows, steps, columns), lanes, panel) = (sizes, self.lanes(), self.panel());
        let strips = rows.div_ceil(MOST_ROWS);
        // Each strip fetches its share of the next block.
        let share = if ahead == 0 {
            0
        } else {
            right.row.unsigned_abs().div_ceil(strips).min(CACHE_LINE)
        };
        let mut row = 0;
        for strip in 0..strips {
            let (height, mut column) = ((rows - row).div_ceil(strips - strip), 0);
            let ahead = (ahead + (strip * share * steps) as isize, share);
            while column < columns {
                let (widest, remaining) = (
                    if height <= THIN {
                        MOST_VECTORS * lanes
                    } else {
                        panel
                    },
                    columns - column,
                );
                let width = remaining.min(widest);
                let vectors = width.div_ceil(lanes);
                let tiles = Tiles {
                    left: left.from(row, 0),
                    right: Panels {
                        start: right
                            .start
                            .wrapping_offset((column / panel) as isize * right.panel),
                        ..right
                    },
                    result: result.from(row, column),
                    steps,
                    count: remaining / width,
                    last_lanes: width - (vectors - 1) * lanes,
                    adds,
                    ahead,
                };
                // SAFETY: the caller promises the operands and the result, and these tiles lie within them.
                unsafe { self.tiles(height, vectors, right.holds_bytes)(&tiles, &()) };
                column += tiles.count * width;
            }
            row += height;
        }
    }

    fn tiles(self, rows: usize, vectors: usize, holds_bytes: bool) -> Compiled<Tiles> {
        match self.arithmetic {
            Arithmetic::F32 => shaped::<Singles>(self.processor, rows, vectors),
            Arithmetic::F64 => shaped::<Doubles>(self.processor, rows, vectors),
            Arithmetic::I32 => shaped::<Words>(self.processor, rows, vectors),
            Arithmetic::I64 => shaped::<LongWords>(self.processor, rows, vectors),
            Arithmetic::Bytes { right_is_signed, .. } => match (holds_bytes, right_is_signed) {
                (false, _) => shaped::<HalfWords>(self.processor, rows, vectors),
                (true, false) => shaped::<BytePairs<false>>(self.processor, rows, vectors),
                (true, true) => shaped::<BytePairs<true>>(self.processor, rows, vectors),
            },
        }
    }
}

/// Names one of an instruction set's vector types, and how panels hold it.
trait Kind {
    type In<I: Isa>: Vector;

    /// One of the vectors in a panel's row.
    #[inline(always)]
    unsafe fn load<I: Isa>(row: *const u8, vector: usize) -> Self::In<I> {
        // SAFETY: the caller promises the row.
        unsafe { Self::In::<I>::load(row.cast::<Element<Self, I>>().add(vector * Self::In::<I>::LANES)) }
    }
}

type Element<K, I> = <<K as Kind>::In<I> as Vector>::Element;

struct BytePairs<const IS_SIGNED: bool>;

impl<const IS_SIGNED: bool> Kind for BytePairs<IS_SIGNED> {
    type In<I: Isa> = I::Dot16;

    #[inline(always)]
    unsafe fn load<I: Isa>(row: *const u8, vector: usize) -> I::Dot16 {
        // SAFETY: the caller promises the row.
        unsafe { I::widen(row.add(2 * vector * I::Dot16::LANES), IS_SIGNED) }
    }
}

macro_rules! kinds {
    ($($kind:ident $vector:ident),*) => {$(
        struct $kind;

        impl Kind for $kind {
            type In<I: Isa> = I::$vector;
        }
    )*};
}

kinds!(Singles F32, Doubles F64, Words I32, LongWords I64, HalfWords Dot16);

fn shaped<K: Kind>(processor: Processor, rows: usize, vectors: usize) -> Compiled<Tiles> {
    macro_rules! shapes {
        ($($rows:literal)*) => {
            match (rows, vectors) {
                $(
                    ($rows, 1) => processor.compile::<Tile<K, $rows, 1>, _, _>(),
                    ($rows, 2) => processor.compile::<Tile<K, $rows, 2>, _, _>(),
                    ($rows, 3) => processor.compile::<Tile<K, $rows, 3>, _, _>(),
                    ($rows, 4) => processor.compile::<Tile<K, $rows, 4>, _, _>(),
                )*
                _ => unreachable!("no tile is {rows} rows by {vectors} vectors"),
            }
        };
    }
    shapes!(1 2 3 4 5 6)
}

struct Tile<K, const ROWS: usize, const VECTORS: usize>(PhantomData<K>);

impl<K: Kind, const ROWS: usize, const VECTORS: usize> Routine<Tiles> for Tile<K, ROWS, VECTORS> {
    #[inline(always)]
    unsafe fn run<I: Isa>(tiles: &Tiles, _: &()) {
        if const { VECTORS <= I::TILE_VECTORS || ROWS <= THIN } {
            // Hiding that the lines are evenly spaced keeps each in a register, rather than worked out at each step.
            let lines = black_box(from_fn(|line| tiles.left.at(line, 0)));
            for tile in 0..tiles.count {
                // SAFETY: the caller's promise.
                unsafe { Self::one::<I>(tiles, lines, tile) };
            }
        }
    }
}

// Iterators would do as well when optimised, but are many times slower when not.
#[allow(clippy::needless_range_loop)]
impl<K: Kind, const ROWS: usize, const VECTORS: usize> Tile<K, ROWS, VECTORS> {
    #[inline(always)]
    unsafe fn one<I: Isa>(tiles: &Tiles, lines: [*mut u8; ROWS], tile: usize) {
        let Tiles {
            right,
            result,
            steps,
            last_lanes,
            adds,
            ..
        } = *tiles;
        let (zero, lanes) = (K::In::<I>::splat(Default::default()), K::In::<I>::LANES);
        let mut sums = [[zero; VECTORS]; ROWS];
        let mut row = right
            .start
            .wrapping_offset((tile * VECTORS / I::TILE_VECTORS) as isize * right.panel);
        let mut ahead = row.wrapping_offset(tiles.ahead.0);
        // SAFETY: the caller promises `steps` rows of panels and columns of the lines, and this tile of the result.
        unsafe {
            // Not unrolled: the compiler then interleaves the steps, and runs out of registers.
            for step in 0..steps {
                if ROWS > THIN {
                    prefetch(ahead);
                }
                Self::step::<I>(&mut sums, lines, step, Panels { start: row, ..right });
                (row, ahead) = (row.wrapping_offset(right.row), ahead.wrapping_add(tiles.ahead.1));
            }
            for line in 0..ROWS {
                for vector in 0..VECTORS {
                    let (to, sum) = (
                        result
                            .at::<Element<K, I>>(line, 0)
                            .add((tile * VECTORS + vector) * lanes),
                        sums[line][vector],
                    );
                    if vector + 1 < VECTORS || last_lanes == lanes {
                        (if adds { sum + K::In::<I>::load(to) } else { sum }).store(to);
                    } else {
                        (if adds {
                            sum + K::In::<I>::load_first(to, last_lanes, zero)
                        } else {
                            sum
                        })
                        .store_first(to, last_lanes);
                    }
                }
            }
        }
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    unsafe fn step<I: Isa>(
        sums: &mut [[K::In<I>; VECTORS]; ROWS],
        lines: [*mut u8; ROWS],
        step: usize,
        right: Panels,
    ) {
        let mut factors = sums[0];
        // SAFETY: as for `one`.
        unsafe {
            for vector in 0..VECTORS {
                let panel = right
                    .start
                    .offset((vector / I::TILE_VECTORS) as isize * right.panel);
                factors[vector] = K::load::<I>(panel, vector % I::TILE_VECTORS);
            }
            for line in 0..ROWS {
                let element = K::In::<I>::splat(lines[line].cast::<Element<K, I>>().add(step).read());
                for vector in 0..VECTORS {
                    sums[line][vector] = element.mul_add(factors[vector], sums[line][vector]);
                }
            }
        }
    }
}
