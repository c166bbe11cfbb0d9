//! A weight that is packed into panels once and kept, in its own element type.

use std::ops::Range;

use placewise_program::tensor::DType;

use super::{Gemm, MOST_ROWS, Operands, Panels, RowStarts, Segment};
use crate::cpu::convert::Conversion;
use crate::cpu::grid::{Grid, Transfer, by_size};

/// With more strips than this, 16-bit panels are widened once for them all, rather than by each in registers. Bytes
/// gain nothing from that, as their widened panels take longer to load.
const MOST_WIDENING_STRIPS: usize = 4;

/// The layout of a packed weight: its panels and then, if there is one, an `i32` correction for each column.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(in crate::cpu) struct StoredMatrix {
    pub gemm: Gemm,
    pub steps: usize,
    pub columns: usize,
    /// How much larger each left element is, as tiles read it, than the value that it stands for. The correction takes
    /// this multiple of each column's sum away again.
    pub left_excess: i32,
}

/// Where a weight's elements are. Distances are in bytes.
pub(in crate::cpu) struct WeightSource<'a> {
    pub start: *const u8,
    pub column_stride: isize,
    /// The distance to each position along K. Gaps, and positions past the end, are packed as zeros.
    pub rows: &'a [Option<isize>],
}

/// The operands of [`StoredMatrix::multiply`].
pub(in crate::cpu) struct StoredOperands<'a> {
    pub rows: RowStarts,
    pub segments: &'a [Segment],
    /// The weight's steps that the segments meet. A block that starts past 0 is added to the result.
    pub steps: Range<usize>,
    /// They start at a panel's edge.
    pub columns: Range<usize>,
    pub result: Grid,
}

impl StoredMatrix {
    fn row_bytes(&self) -> usize {
        self.gemm.panel() * self.gemm.step_len() * self.gemm.right.size()
    }

    fn padded_columns(&self) -> usize {
        self.columns.next_multiple_of(self.gemm.panel())
    }

    fn panel_bytes(&self) -> usize {
        self.steps * self.padded_columns() * self.gemm.step_len() * self.gemm.right.size()
    }

    pub fn bytes(&self) -> usize {
        let corrections = if self.left_excess == 0 {
            0
        } else {
            self.padded_columns()
        };
        (self.panel_bytes() + corrections * size_of::<i32>()).next_multiple_of(64)
    }

    /// The distance in bytes to a step of the panel that starts at `column`.
    fn offset(&self, step: usize, column: usize) -> usize {
        ((column >> self.gemm.panel().ilog2()) * self.steps + step) * self.row_bytes()
    }

    /// # Safety
    ///
    /// The source holds its rows of every column, and `to` has [`Self::bytes`].
    pub unsafe fn pack(&self, source: &WeightSource<'_>, to: *mut u8) {
        macro_rules! sized {
            ($element:ty) => {
                self.pack_as::<$element>(source, to)
            };
        }
        // SAFETY: the caller's promise.
        unsafe {
            by_size!(self.gemm.right.size(), sized);
            if self.left_excess != 0 {
                self.write_corrections(to);
            }
        }
    }

    /// [`Self::pack`] for a matrix of `k` evenly spaced rows.
    pub unsafe fn pack_matrix(&self, from: Grid, k: usize, to: *mut u8) {
        // SAFETY: the caller's promise.
        unsafe {
            if self.gemm.right.size() == self.gemm.size() {
                return self.gemm.pack(from, k, self.columns, to);
            }
            let rows: Vec<_> = (0..k as isize).map(|row| Some(row * from.line)).collect();
            self.pack(
                &WeightSource {
                    start: from.start,
                    column_stride: from.column,
                    rows: &rows,
                },
                to,
            );
        }
    }

    unsafe fn pack_as<T: Copy>(&self, source: &WeightSource<'_>, to: *mut u8) {
        let (panel, step_len) = (self.gemm.panel(), self.gemm.step_len());
        for first in (0..self.columns).step_by(panel) {
            let width = panel.min(self.columns - first);
            let from = source
                .start
                .wrapping_offset(first as isize * source.column_stride);
            // SAFETY: the caller promises the source and the panels.
            unsafe {
                to.add(self.offset(0, first))
                    .write_bytes(0, self.steps * self.row_bytes());
                for (step, rows) in source.rows.chunks(step_len).enumerate() {
                    let to = to.add(self.offset(step, first)).cast::<T>();
                    for (within_step, row) in rows.iter().enumerate() {
                        let Some(row) = row else { continue };
                        for column in 0..width {
                            let element = from.wrapping_offset(row + column as isize * source.column_stride);
                            to.add(column * step_len + within_step)
                                .write(element.cast::<T>().read());
                        }
                    }
                }
            }
        }
    }

    /// Sums the columns of 8-bit panels that are already packed.
    unsafe fn write_corrections(&self, memory: *mut u8) {
        let (panel, step_len) = (self.gemm.panel(), self.gemm.step_len());
        let sign_bit = if self.gemm.right.is_signed() { 128 } else { 0 };
        for first in (0..self.columns).step_by(panel) {
            let mut sums = vec![0i32; self.row_bytes()];
            for step in 0..self.steps {
                // SAFETY: the caller promises the panels.
                let row =
                    unsafe { std::slice::from_raw_parts(memory.add(self.offset(step, first)), sums.len()) };
                for (sum, &byte) in sums.iter_mut().zip(row) {
                    *sum = sum.wrapping_add(i32::from(byte ^ sign_bit) - i32::from(sign_bit));
                }
            }
            for (column, parts) in (first..).zip(sums.chunks(step_len)) {
                let sum = parts.iter().fold(0i32, |sum, &part| sum.wrapping_add(part));
                // SAFETY: there is a correction for each column of each panel.
                unsafe {
                    self.corrections(memory)
                        .at::<i32>(0, column)
                        .write(sum.wrapping_mul(-self.left_excess))
                };
            }
        }
    }

    fn corrections(&self, memory: *mut u8) -> Grid {
        Grid::dense(memory.wrapping_add(self.panel_bytes()), 0, size_of::<i32>())
    }

    /// Whether the panels' elements are narrower than the arithmetic's.
    fn is_narrow(&self) -> bool {
        self.gemm.right.size() < self.gemm.left_form().size()
    }

    /// The workspace that [`Self::multiply`] needs for a block.
    pub fn workspace_bytes(&self, steps: usize, columns: usize) -> usize {
        if self.gemm.right.is_half() {
            self.gemm.packed_bytes(steps, columns)
        } else {
            0
        }
    }

    /// The work that widening 8-bit or 16-bit panels adds to [`Gemm::operations`].
    pub fn widening_operations(&self, rows: usize, columns: usize) -> f64 {
        let passes = if self.is_narrow() {
            rows.div_ceil(MOST_ROWS).min(MOST_WIDENING_STRIPS)
        } else {
            0
        };
        0.5 * (passes * self.steps) as f64 * columns as f64
    }

    /// Multiplies by one block of the weight, and prefetches the next.
    ///
    /// # Safety
    ///
    /// `memory` holds this weight, the operands are as for [`Gemm::multiply`], and the workspace is large enough.
    pub unsafe fn multiply(&self, memory: *mut u8, block: &StoredOperands<'_>, workspace: *mut u8) {
        let StoredOperands {
            rows,
            segments,
            ref steps,
            ref columns,
            result,
        } = *block;
        let (gemm, here) = (self.gemm, self.offset(steps.start, columns.start));
        let next = match steps.end < self.steps {
            true => self.offset(steps.end, columns.start),
            false => self.offset(0, columns.end),
        };
        let mut right = Panels {
            start: memory.wrapping_add(here),
            row: self.row_bytes() as isize,
            panel: (self.steps * self.row_bytes()) as isize,
            is_narrow: self.is_narrow(),
        };
        let next = memory.wrapping_add(next);
        if gemm.right.is_half() && rows.count > MOST_WIDENING_STRIPS * MOST_ROWS {
            let wide = gemm.panels(workspace, steps.len());
            let transfer = Transfer {
                to: Grid {
                    start: wide.start,
                    line: wide.panel,
                    column: 4,
                },
                from: Grid {
                    start: right.start,
                    line: right.panel,
                    column: 2,
                },
                lines: columns.len().div_ceil(gemm.panel()),
                width: steps.len() * gemm.panel(),
            };
            // SAFETY: the block's panels lie in the weight, and the workspace has room for them as `f32`.
            unsafe { Conversion::new(gemm.processor, gemm.right, DType::F32, 0).run(transfer) };
            right = wide;
        }
        let addend = match steps.start {
            0 => (self.left_excess != 0).then(|| self.corrections(memory).from(0, columns.start)),
            _ => Some(result),
        };
        let ahead = next.addr().wrapping_sub(right.start.addr()).cast_signed();
        // SAFETY: the caller's promise.
        unsafe {
            gemm.multiply(&Operands {
                rows,
                segments,
                right,
                columns: columns.len(),
                addend,
                result,
                ahead,
            })
        }
    }
}
