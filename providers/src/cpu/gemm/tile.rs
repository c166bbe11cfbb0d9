//! The innermost loop: a few rows by a few vectors of sums, all in registers.

use std::marker::PhantomData;

use placewise_program::tensor::DType;

use super::{Arithmetic, Gemm};
use crate::cpu::grid::Grid;
use crate::cpu::simd::{Compiled, Isa, Routine, Single, Vector, prefetch};

/// The rows of a full strip. A wasm engine keeps some registers, and needs one for the product, so more would spill.
pub(in crate::cpu) const MOST_ROWS: usize = if cfg!(target_family = "wasm") { 4 } else { 6 };
const CACHE_LINE: usize = 64;
const MOST_VECTORS: usize = 4;
/// A strip with no more rows than this takes `MOST_VECTORS` at once, to have enough sums in flight.
const THIN: usize = 2;

/// A block of the right operand. The strides are in bytes.
#[derive(Clone, Copy)]
pub(in crate::cpu) struct Panels {
    pub start: *mut u8,
    pub row: isize,
    pub panel: isize,
    /// Whether they hold the right operand's own 8-bit or 16-bit type, which is widened as it is loaded.
    pub is_narrow: bool,
}

/// A contiguous part of each row of the left operand. A matmul's rows have one, and a convolution's have one for each
/// row of the window.
#[derive(Clone, Copy, Debug)]
pub(in crate::cpu) struct Segment {
    /// In bytes, from the row's start.
    pub offset: isize,
    pub steps: usize,
}

/// Where the left operand's rows start: evenly spaced within each run, as the pixels in a row of an image are.
#[derive(Clone, Copy)]
pub(in crate::cpu) struct RowStarts {
    /// Its lines are the runs, and its columns are the rows within a run.
    pub grid: Grid,
    pub run: usize,
    pub count: usize,
    /// For the rows of a matrix that are not yet in [`Gemm::left_form`].
    pub copy: Option<StripCopy>,
}

/// Each strip is converted just before it is multiplied, so that its copy never leaves the L1 cache.
#[derive(Clone, Copy)]
pub(in crate::cpu) struct StripCopy {
    /// The contiguous elements in a row.
    pub k: usize,
    /// Room for one strip.
    pub to: *mut u8,
}

impl RowStarts {
    /// The first `count` lines of a matrix.
    pub fn of_matrix(matrix: Grid, count: usize) -> Self {
        Self {
            grid: matrix.transposed(),
            run: count,
            copy: None,
            count,
        }
    }
}

/// The operands of [`Gemm::multiply`].
#[derive(Clone, Copy)]
pub(in crate::cpu) struct Operands<'a> {
    pub rows: RowStarts,
    pub segments: &'a [Segment],
    pub right: Panels,
    pub columns: usize,
    /// What the sums start from, which may be the result itself.
    pub addend: Option<Grid>,
    /// Contiguous along its lines, like the addend.
    pub result: Grid,
    /// The distance in bytes to the block of panels that comes next, which is prefetched meanwhile.
    pub ahead: isize,
}

/// Tiles side by side along one strip.
struct Tiles {
    lines: [*const u8; MOST_ROWS],
    segments: *const [Segment],
    right: Panels,
    addend: Option<Grid>,
    result: Grid,
    count: usize,
    /// The columns of a tile's last vector that belong to the result.
    last_lanes: usize,
    /// How far from a tile's panel to prefetch.
    ahead: isize,
    /// How far the prefetching moves with each step.
    ahead_step: usize,
}

/// Tiles of one shape, which cover some of a strip's columns.
#[derive(Clone, Copy)]
struct Stretch {
    run: Compiled<Tiles>,
    column: usize,
    /// The distance in bytes to the first tile's panel.
    panel_offset: isize,
    count: usize,
    last_lanes: usize,
}

impl Gemm {
    /// Writes the addend plus the product of the left rows and the panels.
    ///
    /// # Safety
    ///
    /// Every row holds every segment, the panels have a row for each step, and the addend and result hold the block.
    pub unsafe fn multiply(self, operands: &Operands<'_>) {
        let Operands {
            rows,
            segments,
            right,
            columns,
            addend,
            result,
            ahead,
        } = *operands;
        let strips = rows.count.div_ceil(MOST_ROWS);
        let steps: usize = segments.iter().map(|segment| segment.steps).sum();
        // Each strip prefetches its share of the next block.
        let ahead_step = if ahead == 0 {
            0
        } else {
            right.row.unsigned_abs().div_ceil(strips).min(CACHE_LINE)
        };
        let mut tiles = Tiles {
            lines: [std::ptr::null(); MOST_ROWS],
            segments,
            right,
            addend,
            result,
            count: 0,
            last_lanes: 0,
            ahead,
            ahead_step,
        };
        let (mut row, mut run, mut within_run) = (0, 0, 0);
        // The strips are as even as they can be, so some have one row more than the others.
        let (shorter, taller_strips) = (rows.count / strips, rows.count % strips);
        for (height, count) in [(shorter + 1, taller_strips), (shorter, strips - taller_strips)] {
            if count == 0 {
                continue;
            }
            let stretches = self.stretches(height, columns, right);
            for _ in 0..count {
                for line in &mut tiles.lines[..height] {
                    *line = rows.grid.at(run, within_run);
                    within_run += 1;
                    if within_run == rows.run {
                        (run, within_run) = (run + 1, 0);
                    }
                }
                if let Some(StripCopy { k, to }) = rows.copy {
                    let from = Grid {
                        start: rows.grid.at(0, row),
                        line: rows.grid.column,
                        column: self.left.size() as isize,
                    };
                    // SAFETY: the caller promises the rows, and room for a strip.
                    let copy = unsafe { self.copy_left(from, height, k, to) };
                    tiles.lines = std::array::from_fn(|line| copy.at::<u8>(line, 0).cast_const());
                }
                for stretch in stretches.iter().flatten() {
                    tiles.right.start = right.start.wrapping_offset(stretch.panel_offset);
                    tiles.addend = addend.map(|addend| addend.from(row, stretch.column));
                    tiles.result = result.from(row, stretch.column);
                    (tiles.count, tiles.last_lanes) = (stretch.count, stretch.last_lanes);
                    // SAFETY: the caller promises the operands and the result, and these tiles lie within them.
                    unsafe { (stretch.run)(&tiles, &()) };
                }
                tiles.ahead += (ahead_step * steps) as isize;
                row += height;
            }
        }
    }

    /// A strip's widest tiles, and one narrower tile for the columns that are left.
    fn stretches(self, height: usize, columns: usize, right: Panels) -> [Option<Stretch>; 2] {
        // These are powers of two, and shifting is much quicker than dividing.
        let (lanes, panel) = (self.lanes(), self.panel());
        let widest = if height <= THIN {
            MOST_VECTORS * lanes
        } else {
            panel
        };
        let stretch = |column: usize, width: usize, count: usize| {
            let vectors = (width + lanes - 1) >> lanes.ilog2();
            Stretch {
                run: self.tiles(height, vectors, right.is_narrow),
                column,
                panel_offset: (column >> panel.ilog2()) as isize * right.panel,
                count,
                last_lanes: width - (vectors - 1) * lanes,
            }
        };
        let (whole, rest) = (columns >> widest.ilog2(), columns & (widest - 1));
        [
            (whole > 0).then(|| stretch(0, widest, whole)),
            (rest > 0).then(|| stretch(columns - rest, rest, 1)),
        ]
    }

    fn tiles(self, rows: usize, vectors: usize, is_narrow: bool) -> Compiled<Tiles> {
        macro_rules! shaped {
            ($compile:ident $kind:ty) => {
                shaped!($compile $kind: 1 2 3 4 5 6)
            };
            ($compile:ident $kind:ty: $($rows:literal)*) => {
                match (rows, vectors) {
                    $(
                        ($rows, 1) => self.processor.$compile::<Tile<$kind, $rows, 1>, _, _>(),
                        ($rows, 2) => self.processor.$compile::<Tile<$kind, $rows, 2>, _, _>(),
                        ($rows, 3) => self.processor.$compile::<Tile<$kind, $rows, 3>, _, _>(),
                        ($rows, 4) => self.processor.$compile::<Tile<$kind, $rows, 4>, _, _>(),
                    )*
                    _ => unreachable!("no tile is {rows} rows by {vectors} vectors"),
                }
            };
        }
        match (self.arithmetic, self.right) {
            (Arithmetic::F32, DType::F16) if is_narrow => shaped!(compile NarrowF16),
            (Arithmetic::F32, DType::BF16) if is_narrow => shaped!(compile NarrowBf16),
            (Arithmetic::F32, _) => shaped!(compile Singles),
            (Arithmetic::F64, _) => shaped!(compile Doubles),
            (Arithmetic::I32, _) => shaped!(compile Words),
            (Arithmetic::I64, _) => shaped!(compile LongWords),
            (Arithmetic::Dot16, DType::U8) if is_narrow => shaped!(compile BytePairs<false>),
            (Arithmetic::Dot16, DType::I8) if is_narrow => shaped!(compile BytePairs<true>),
            (Arithmetic::Dot16, _) => shaped!(compile HalfWords),
            (Arithmetic::Dot8, DType::U8) => shaped!(compile_dot8 UnsignedQuads),
            (Arithmetic::Dot8, _) => shaped!(compile_dot8 SignedQuads),
        }
    }
}

/// Names one of an instruction set's vector types, and how panels hold it.
trait Kind {
    type In<I: Isa>: Vector;
    /// Whether the right operand must be the first factor of a multiply-add.
    const IS_RIGHT_FIRST: bool = false;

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

struct NarrowF16;

impl Kind for NarrowF16 {
    type In<I: Isa> = I::F32;

    #[inline(always)]
    unsafe fn load<I: Isa>(row: *const u8, vector: usize) -> I::F32 {
        // SAFETY: the caller promises the row.
        unsafe { I::F32::load_f16(row.cast::<u16>().add(vector * I::F32::LANES)) }
    }
}

struct NarrowBf16;

impl Kind for NarrowBf16 {
    type In<I: Isa> = I::F32;

    #[inline(always)]
    unsafe fn load<I: Isa>(row: *const u8, vector: usize) -> I::F32 {
        // SAFETY: the caller promises the row.
        unsafe { I::F32::load_bf16(row.cast::<u16>().add(vector * I::F32::LANES)) }
    }
}

struct UnsignedQuads;

impl Kind for UnsignedQuads {
    type In<I: Isa> = I::UnsignedDot8;
    const IS_RIGHT_FIRST: bool = true;
}

macro_rules! kinds {
    ($($kind:ident $vector:ident),*) => {$(
        struct $kind;

        impl Kind for $kind {
            type In<I: Isa> = I::$vector;
        }
    )*};
}

kinds!(Singles F32, Doubles F64, Words I32, LongWords I64, HalfWords Dot16, SignedQuads Dot8);

struct Tile<K, const ROWS: usize, const VECTORS: usize>(PhantomData<K>);

impl<K: Kind, const ROWS: usize, const VECTORS: usize> Routine<Tiles> for Tile<K, ROWS, VECTORS> {
    #[inline(always)]
    unsafe fn run<I: Isa>(tiles: &Tiles, _: &()) {
        if const { (VECTORS <= I::TILE_VECTORS && ROWS <= MOST_ROWS) || ROWS <= THIN } {
            for tile in 0..tiles.count {
                // SAFETY: the caller's promise.
                unsafe { Self::one::<I>(tiles, tile) };
            }
        }
    }
}

// Iterators would do as well when optimised, but are many times slower when not.
#[allow(clippy::needless_range_loop)]
impl<K: Kind, const ROWS: usize, const VECTORS: usize> Tile<K, ROWS, VECTORS> {
    #[inline(always)]
    unsafe fn one<I: Isa>(tiles: &Tiles, tile: usize) {
        let Tiles {
            lines,
            right,
            result,
            last_lanes,
            ..
        } = *tiles;
        let (zero, lanes) = (K::In::<I>::splat(Default::default()), K::In::<I>::LANES);
        let mut sums = [[zero; VECTORS]; ROWS];
        let mut row = right
            .start
            .wrapping_offset((tile * VECTORS / I::TILE_VECTORS) as isize * right.panel);
        let mut ahead = row.wrapping_offset(tiles.ahead);
        let start_of = |grid: Grid, line| {
            grid.at::<Element<K, I>>(line, 0)
                .wrapping_add(tile * VECTORS * lanes)
        };
        // SAFETY: the caller promises the lines' segments, as many rows of panels, and this tile of the addend and of
        // the result.
        unsafe {
            for segment in &*tiles.segments {
                let mut offset = segment.offset;
                // Not unrolled: the compiler then interleaves the steps, and runs out of registers.
                for _ in 0..segment.steps {
                    if ROWS > THIN {
                        prefetch(ahead);
                    }
                    Self::step::<I>(&mut sums, &lines, offset, Panels { start: row, ..right });
                    offset += size_of::<Element<K, I>>() as isize;
                    (row, ahead) = (
                        row.wrapping_offset(right.row),
                        ahead.wrapping_add(tiles.ahead_step),
                    );
                }
            }
            // Adding last, rather than starting from the addend, keeps the chain of rounded sums short.
            if let Some(addend) = tiles.addend {
                for line in 0..ROWS {
                    for vector in 0..VECTORS {
                        let from = start_of(addend, line).add(vector * lanes);
                        let is_whole = vector + 1 < VECTORS || last_lanes == lanes;
                        let term = if is_whole {
                            K::In::<I>::load(from)
                        } else {
                            K::In::<I>::load_first(from, last_lanes, zero)
                        };
                        sums[line][vector] = sums[line][vector] + term;
                    }
                }
            }
            for line in 0..ROWS {
                for vector in 0..VECTORS {
                    let to = start_of(result, line).add(vector * lanes);
                    if vector + 1 < VECTORS || last_lanes == lanes {
                        sums[line][vector].store(to);
                    } else {
                        sums[line][vector].store_first(to, last_lanes);
                    }
                }
            }
        }
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    unsafe fn step<I: Isa>(
        sums: &mut [[K::In<I>; VECTORS]; ROWS],
        lines: &[*const u8; MOST_ROWS],
        offset: isize,
        right: Panels,
    ) {
        let mut factors = sums[0];
        // SAFETY: as for `one`. A step of 8-bit or 16-bit integers may start at any of them, so it is not aligned.
        unsafe {
            for vector in 0..VECTORS {
                let panel = right
                    .start
                    .offset((vector / I::TILE_VECTORS) as isize * right.panel);
                factors[vector] = K::load::<I>(panel, vector % I::TILE_VECTORS);
            }
            for line in 0..ROWS {
                let element = lines[line]
                    .wrapping_offset(offset)
                    .cast::<Element<K, I>>()
                    .read_unaligned();
                let element = K::In::<I>::splat(element);
                for vector in 0..VECTORS {
                    sums[line][vector] = match K::IS_RIGHT_FIRST {
                        true => factors[vector].mul_add(element, sums[line][vector]),
                        false => element.mul_add(factors[vector], sums[line][vector]),
                    };
                }
            }
        }
    }
}
