//! Weights of 4 or 8 bits in groups along K, read as they lie in the model.
//!
//! A panel's bytes are transposed as 32-bit words, so that each lane holds a few levels of one column. Masks then take
//! the levels out. A few rows multiply them in registers, and more rows share a panel of `f32`.

use std::ops::Range;

use placewise_program::region::{Access, QuantizedMatMul, Slot};
use placewise_program::tensor::DType;

use super::{Gemm, RowStarts};
use crate::contract::Buffers;
use crate::cpu::convert::Conversion;
use crate::cpu::grid::{Grid, Transfer};
use crate::cpu::queue::start_of;
use crate::cpu::simd::{Float, Isa, Processor, Routine, Single, Vector, prefetch};

/// Every group's size is a multiple of this, and so is the start of every block.
pub(super) const GROUP_UNIT: usize = 16;
/// The most rows that multiply levels in registers.
const MOST_DIRECT_ROWS: usize = 4;

/// An operand with one line for each column of the weight.
#[derive(Clone, Copy)]
struct Table {
    slot: Slot,
    offset: usize,
    pitch: usize,
    size: usize,
    /// To elements of 4 bytes.
    conversion: Conversion,
}

impl Table {
    fn new(access: &Access, processor: Processor) -> Self {
        let size = access.dtype.size();
        let conversion = Conversion::new(processor, access.dtype, DType::F32, 0);
        Self {
            slot: access.slot,
            offset: access.view.offset * size,
            pitch: access.view.shape[1],
            size,
            conversion,
        }
    }

    fn grid(&self, buffers: &Buffers<'_>) -> Grid {
        Grid::dense(
            start_of(self.slot, buffers).wrapping_add(self.offset),
            self.pitch,
            self.size,
        )
    }
}

#[derive(Clone)]
pub(in crate::cpu) struct Quantized {
    processor: Processor,
    words: Table,
    scales: Table,
    zero_points: Option<Table>,
    bits: usize,
    group_size: usize,
}

/// One panel of a block, transposed. Each of its rows has a panel's width.
struct Transposed {
    words: *const f32,
    /// These two have a row for each group that the block meets.
    scales: *const f32,
    zero_points: Option<*const f32>,
    word_count: usize,
    words_in_first_group: usize,
    words_in_group: usize,
    width: usize,
    /// Levels that are needed soon. As many bytes are prefetched as are read.
    ahead: *const u8,
}

/// The left rows that multiply a panel in registers.
struct Direct {
    left: Grid,
    result: Grid,
    adds: bool,
}

/// One block of the weight.
pub(super) struct QuantizedBlock<'a> {
    pub weight: &'a Quantized,
    pub buffers: &'a Buffers<'a>,
    pub k: Range<usize>,
    pub columns: Range<usize>,
    /// Of [`Quantized::workspace_bytes`].
    pub workspace: *mut u8,
}

impl Quantized {
    /// `None` if the levels are not aligned as words.
    pub fn new(matmul: &QuantizedMatMul, processor: Processor) -> Option<Self> {
        let packed = &matmul.packed;
        let words = Table {
            slot: packed.slot,
            offset: packed.view.offset,
            pitch: packed.view.shape[1] * packed.view.shape[2] / 4,
            size: 4,
            conversion: Conversion::new(processor, DType::F32, DType::F32, 0),
        };
        words.offset.is_multiple_of(4).then(|| Self {
            processor,
            words,
            scales: Table::new(&matmul.scales, processor),
            zero_points: matmul
                .zero_points
                .as_ref()
                .map(|access| Table::new(access, processor)),
            bits: matmul.format.bits.into(),
            group_size: matmul.format.group_size,
        })
    }

    /// Room for one panel's words at 8 bits, and for three tables with a row for each group.
    pub(super) fn workspace_bytes(gemm: Gemm, k: usize) -> usize {
        gemm.packed_bytes(k.div_ceil(4) + 3 * (k.div_ceil(GROUP_UNIT) + 1), 1)
    }

    pub(super) fn multiplies_in_registers(rows: usize, k: usize) -> bool {
        rows <= MOST_DIRECT_ROWS && k.is_multiple_of(GROUP_UNIT)
    }
}

impl QuantizedBlock<'_> {
    /// Multiplies one contiguous `f32` row by the block, which has all of K, if integer instructions can.
    ///
    /// # Safety
    ///
    /// As for [`Self::multiply`], and the workspace has four bytes for each element of the row.
    #[cfg(target_arch = "x86_64")]
    pub unsafe fn multiply_in_fixed_point(&self, row: *const f32, result: Grid) -> bool {
        use super::fixed_point::{self, BLOCK, CHUNK, Columns};

        let (weight, k) = (self.weight, self.k.len());
        let applies = weight.processor.instruction_set() == crate::cpu::InstructionSet::Avx2
            && (weight.bits, weight.scales.size) == (4, 4)
            && weight.zero_points.is_none_or(|table| table.size == 1)
            && weight.group_size >= BLOCK
            && weight.group_size.is_power_of_two()
            && k.is_multiple_of(CHUNK);
        if !applies {
            return false;
        }
        debug_assert!(fixed_point::workspace_bytes(k) <= 4 * k);
        let lines = |table: Table| table.grid(self.buffers).from(self.columns.start, 0);
        let columns = Columns {
            levels: lines(weight.words),
            scales: lines(weight.scales),
            zero_points: weight.zero_points.map(lines),
            group_shift: (weight.group_size / BLOCK).ilog2(),
        };
        // SAFETY: the caller's promise, and the conditions above.
        unsafe {
            let row = std::slice::from_raw_parts(row, k);
            fixed_point::multiply(row, &columns, result.at(0, 0), self.columns.len(), self.workspace)
        }
    }

    /// Transposes the panel that starts at column `first` into the workspace.
    unsafe fn transpose(&self, gemm: Gemm, first: usize) -> Transposed {
        let (weight, k, panel) = (self.weight, &self.k, gemm.panel());
        let (width, per_word) = (panel.min(self.columns.end - first), 32 / weight.bits);
        let words = k.start / per_word..k.end.div_ceil(per_word);
        let groups = k.start / weight.group_size..k.end.div_ceil(weight.group_size);
        let room = Grid::dense(self.workspace, panel, 4);
        let [scales, zero_points, converted] =
            [0, 1, 2].map(|table| room.from(words.len() + table * groups.len(), 0));
        let levels = weight.words.grid(self.buffers);
        // SAFETY: the block lies within the weight, and the workspace has room for the words and three tables.
        unsafe {
            if width < panel {
                room.start
                    .write_bytes(0, gemm.packed_bytes(words.len() + 2 * groups.len(), 1));
            }
            let transpose = |from: Grid, to, lines| {
                weight.words.conversion.run(Transfer {
                    to,
                    from: from.transposed(),
                    lines,
                    width,
                });
            };
            transpose(levels.from(first, words.start), room, words.len());
            for (table, to) in [(Some(weight.scales), scales), (weight.zero_points, zero_points)] {
                let Some(table) = table else { continue };
                let mut from = table.grid(self.buffers).from(first, groups.start);
                if table.size != 4 {
                    let to = Grid::dense(converted.start, groups.len(), 4);
                    table.conversion.run(Transfer {
                        to,
                        from,
                        lines: width,
                        width: groups.len(),
                    });
                    from = to;
                }
                transpose(from, to, groups.len());
            }
        }
        // The next block of columns is contiguous, so each panel of each block of K prefetches its own stretch of it.
        let stretch = words.start * self.columns.len() + (first - self.columns.start) * words.len();
        Transposed {
            words: room.at(0, 0),
            scales: scales.at(0, 0),
            zero_points: weight
                .zero_points
                .map(|_| zero_points.at::<f32>(0, 0).cast_const()),
            word_count: words.len(),
            words_in_first_group: ((groups.start + 1) * weight.group_size - k.start) / per_word,
            words_in_group: weight.group_size / per_word,
            width,
            ahead: levels.at(self.columns.end, stretch),
        }
    }

    /// Writes the block as `f32` panels, each of which has K rounded up to [`GROUP_UNIT`] rows.
    ///
    /// # Safety
    ///
    /// The buffers are the region's, the block lies within the weight, and `to` has room for the panels.
    pub unsafe fn expand(&self, gemm: Gemm, to: *mut u8) {
        let expand = match self.weight.bits {
            4 => self.weight.processor.compile::<Expand<4>, _, _>(),
            _ => self.weight.processor.compile::<Expand<8>, _, _>(),
        };
        let panel_bytes = gemm.packed_bytes(self.k.len().next_multiple_of(GROUP_UNIT), 1);
        for (index, first) in self.columns.clone().step_by(gemm.panel()).enumerate() {
            // SAFETY: the caller's promise.
            unsafe { expand(&self.transpose(gemm, first), &to.add(index * panel_bytes).cast()) };
        }
    }

    /// Multiplies rows of a matrix by the block, for sizes that [`Quantized::multiplies_in_registers`].
    ///
    /// # Safety
    ///
    /// As for [`Self::expand`], and the rows and the result hold the block.
    pub unsafe fn multiply(&self, gemm: Gemm, rows: RowStarts, result: Grid) {
        macro_rules! shaped {
            ($($rows:literal)*) => {
                match (self.weight.bits, rows.count) {
                    $(
                        (4, $rows) => self.weight.processor.compile::<Multiply<4, $rows>, _, _>(),
                        (_, $rows) => self.weight.processor.compile::<Multiply<8, $rows>, _, _>(),
                    )*
                    _ => unreachable!("{} rows do not multiply in registers", rows.count),
                }
            };
        }
        let multiply = shaped!(1 2 3 4);
        for first in self.columns.clone().step_by(gemm.panel()) {
            let result = result.from(0, first - self.columns.start);
            let direct = Direct {
                left: rows.grid.transposed(),
                result,
                adds: self.k.start > 0,
            };
            // SAFETY: the caller's promise.
            unsafe { multiply(&self.transpose(gemm, first), &direct) };
        }
    }
}

/// One group of one vector of columns.
struct Group<V> {
    words: Range<usize>,
    scale: V,
    zero_point: V,
}

impl Transposed {
    #[inline(always)]
    fn group_count(&self) -> usize {
        1 + self
            .word_count
            .saturating_sub(self.words_in_first_group)
            .div_ceil(self.words_in_group)
    }

    #[inline(always)]
    unsafe fn group<I: Isa, const BITS: u32>(&self, index: usize, column: usize) -> Group<I::F32> {
        let at = index * I::TILE_VECTORS * I::F32::LANES + column;
        let end = self.words_in_first_group + index * self.words_in_group;
        // SAFETY: the caller promises a group of the block, and the tables have a panel's width for each.
        unsafe {
            Group {
                words: end.saturating_sub(self.words_in_group)..end.min(self.word_count),
                scale: I::F32::load(self.scales.add(at)),
                zero_point: match self.zero_points {
                    Some(zero_points) => I::F32::load(zero_points.add(at)),
                    None => I::F32::splat((1 << (BITS - 1)) as f32),
                },
            }
        }
    }
}

/// Level `index` of each word, less the zero point.
///
/// The level's bits are left where they are, and become the significand of a power of two that is chosen to give them
/// their own value. That spares a shift and a conversion, and is exact.
#[inline(always)]
fn centred_level<V: Single, const BITS: u32>(word: V, index: u32, zero_point: V) -> V {
    let half = if index * BITS < 16 {
        word
    } else {
        word.shift_right(16)
    };
    let position = index * BITS % 16;
    let power = V::splat((1u32 << (23 - position)) as f32);
    ((half & V::of_integer(((1 << BITS) - 1) << position)) | power) - (power + zero_point)
}

struct Expand<const BITS: u32>;

impl<const BITS: u32> Routine<Transposed, *mut f32> for Expand<BITS> {
    #[inline(always)]
    unsafe fn run<I: Isa>(panel: &Transposed, &to: &*mut f32) {
        let (pitch, mut ahead) = (I::TILE_VECTORS * I::F32::LANES, panel.ahead);
        for index in 0..panel.group_count() {
            for column in (0..panel.width).step_by(I::F32::LANES) {
                // SAFETY: the words have a panel's width, and the caller promises a row for each of their levels.
                unsafe {
                    let group = panel.group::<I, BITS>(index, column);
                    for row in group.words {
                        let word = I::F32::load(panel.words.add(row * pitch + column));
                        let to = to.add(row * (32 / BITS as usize) * pitch + column);
                        for level in 0..32 / BITS {
                            let weight =
                                centred_level::<_, BITS>(word, level, group.zero_point) * group.scale;
                            weight.store(to.add(level as usize * pitch));
                        }
                        prefetch(ahead);
                        ahead = ahead.wrapping_add(size_of::<I::F32>());
                    }
                }
            }
        }
    }
}

struct Multiply<const BITS: u32, const ROWS: usize>;

// Iterators would do as well when optimised, but are many times slower when not.
#[allow(clippy::needless_range_loop)]
impl<const BITS: u32, const ROWS: usize> Routine<Transposed, Direct> for Multiply<BITS, ROWS> {
    #[inline(always)]
    unsafe fn run<I: Isa>(panel: &Transposed, direct: &Direct) {
        let (pitch, zero, mut ahead) = (I::TILE_VECTORS * I::F32::LANES, I::F32::of(0.0), panel.ahead);
        let groups = panel.group_count();
        for column in (0..panel.width).step_by(I::F32::LANES) {
            let mut totals = [zero; ROWS];
            // SAFETY: the words have a panel's width, the left rows have an element for each of their levels, and
            // only the result's own columns are touched.
            unsafe {
                for index in 0..groups {
                    let group = panel.group::<I, BITS>(index, column);
                    // Two sums for each row hide the multiply-add's latency.
                    let mut sums = [[zero; 2]; ROWS];
                    for word_row in group.words {
                        let word = I::F32::load(panel.words.add(word_row * pitch + column));
                        for level in 0..32 / BITS as usize {
                            let weight = centred_level::<_, BITS>(word, level as u32, group.zero_point);
                            for row in 0..ROWS {
                                let left = direct
                                    .left
                                    .at::<f32>(row, 0)
                                    .add(word_row * (32 / BITS as usize) + level);
                                sums[row][level % 2] =
                                    weight.mul_add(I::F32::splat(left.read()), sums[row][level % 2]);
                            }
                        }
                        prefetch(ahead);
                        ahead = ahead.wrapping_add(size_of::<I::F32>());
                    }
                    for row in 0..ROWS {
                        totals[row] = (sums[row][0] + sums[row][1]).mul_add(group.scale, totals[row]);
                    }
                }
                let count = I::F32::LANES.min(panel.width - column);
                for row in 0..ROWS {
                    let to = direct.result.at::<f32>(row, column);
                    let earlier = if direct.adds {
                        I::F32::load_first(to, count, zero)
                    } else {
                        zero
                    };
                    (totals[row] + earlier).store_first(to, count);
                }
            }
        }
    }
}
