//! Laying operands out as the tiles want them.

use placewise_program::tensor::DType;

use super::{Arithmetic, Gemm};
use crate::cpu::convert::Conversion;
use crate::cpu::grid::{Grid, Transfer};
use crate::cpu::simd::{Isa, Routine, Vector};

impl Gemm {
    /// Writes `k` rows of `columns` columns as panels, with zeros after the last column.
    ///
    /// # Safety
    ///
    /// `from` holds those elements, and `to` has [`Gemm::packed_bytes`] for them.
    pub unsafe fn pack(self, from: Grid, k: usize, columns: usize, to: *mut u8) {
        let (size, panel, panels) = (self.size(), self.panel(), self.panels(to, k));
        let wide = if self.right.is_half() {
            DType::F32
        } else {
            self.right
        };
        // SAFETY: the caller's promise.
        unsafe {
            let mut first = 0;
            if self.right.size() == size && from.column == size as isize {
                let to = Grid {
                    start: to,
                    line: panels.row,
                    column: panels.panel,
                };
                let transfer = Transfer {
                    to,
                    from,
                    lines: k,
                    width: columns / panel,
                };
                self.processor.compile::<WholePanels, _, _>()(&transfer, &());
                first = columns / panel;
            }
            for index in first..columns.div_ceil(panel) {
                let to = Grid::dense(to.offset(index as isize * panels.panel), panel, size);
                let width = panel.min(columns - index * panel);
                if width < panel {
                    to.start.write_bytes(0, panels.panel as usize);
                }
                let transfer = Transfer {
                    to,
                    from: from.from(0, index * panel),
                    lines: k,
                    width,
                };
                if self.arithmetic == Arithmetic::Dot16 {
                    self.processor.compile::<PairRows, _, _>()(&transfer, &self.right.is_signed());
                } else {
                    Conversion::new(self.processor, self.right, wide, 0).run(transfer);
                }
            }
        }
    }

    /// Copies part of the left operand so that it is contiguous in K, in [`Gemm::left_form`], and ends with a whole
    /// step.
    pub(super) unsafe fn copy_left(self, from: Grid, rows: usize, k: usize, to: *mut u8) -> Grid {
        let steps = Grid::dense(to, self.steps(k), self.size());
        let to = Grid {
            column: self.left_form().size() as isize,
            ..steps
        };
        // SAFETY: the caller promises the source, and room for the copy.
        unsafe {
            if !k.is_multiple_of(self.step_len()) {
                for row in 0..rows {
                    steps.at::<u32>(row, self.steps(k) - 1).write(0);
                }
            }
            self.left_conversion().run(Transfer {
                to,
                from,
                lines: rows,
                width: k,
            });
        }
        to
    }
}

/// Copies contiguous rows. The width counts panels, and the target's columns are panels.
struct WholePanels;

impl Routine<Transfer> for WholePanels {
    #[inline(always)]
    unsafe fn run<I: Isa>(
        &Transfer {
            to,
            from,
            lines,
            width,
        }: &Transfer,
        _: &(),
    ) {
        for line in 0..lines {
            for panel in 0..width {
                for vector in 0..I::TILE_VECTORS {
                    // SAFETY: the caller promises both blocks. Vectors only move bits, so one type serves all.
                    unsafe {
                        let source = from
                            .at::<f32>(line, 0)
                            .add((panel * I::TILE_VECTORS + vector) * I::F32::LANES);
                        I::F32::load(source).store(to.at::<f32>(line, panel).add(vector * I::F32::LANES));
                    }
                }
            }
        }
    }
}

#[inline(always)]
fn widened(byte: u8, is_signed: bool) -> i16 {
    let bias = if is_signed { 128 } else { 0 };
    i16::from(byte ^ bias) - i16::from(bias)
}

/// Interleaves each two rows of bytes as one row of `i16` pairs.
struct PairRows;

impl Routine<Transfer, bool> for PairRows {
    #[inline(always)]
    unsafe fn run<I: Isa>(
        &Transfer {
            to,
            from,
            lines,
            width,
        }: &Transfer,
        &is_signed: &bool,
    ) {
        const CHUNK: usize = 16;
        let chunked = if from.column == 1 {
            width / CHUNK * CHUNK
        } else {
            0
        };
        for pair in 0..lines.div_ceil(2) {
            // A last row with no partner is paired with itself, and meets the left operand's zero.
            let (first, second) = (2 * pair, (2 * pair + 1).min(lines - 1));
            let to = to.at::<[i16; 2]>(pair, 0);
            // SAFETY: the caller promises both blocks.
            unsafe {
                for start in (0..chunked).step_by(CHUNK) {
                    let upper = from.at::<[u8; CHUNK]>(first, start).read();
                    let lower = from.at::<[u8; CHUNK]>(second, start).read();
                    for column in 0..CHUNK {
                        to.add(start + column).write([
                            widened(upper[column], is_signed),
                            widened(lower[column], is_signed),
                        ]);
                    }
                }
                for column in chunked..width {
                    let (upper, lower) = (
                        from.at::<u8>(first, column).read(),
                        from.at::<u8>(second, column).read(),
                    );
                    to.add(column)
                        .write([widened(upper, is_signed), widened(lower, is_signed)]);
                }
            }
        }
    }
}
