//! Laying operands out as the tiles want them.

use super::{Arithmetic, Gemm};
use crate::cpu::grid::{Grid, Transfer, copier};
use crate::cpu::simd::{Isa, Routine, Vector};

impl Gemm {
    /// Writes `k` rows of `columns` columns as panels, with zeros after the last column.
    ///
    /// # Safety
    ///
    /// `from` holds those elements, and `to` has [`Gemm::packed_bytes`] for them.
    pub unsafe fn pack(self, from: Grid, k: usize, columns: usize, to: *mut u8) {
        let (size, panel, panels) = (self.size(), self.panel(), self.panels(to, k));
        // SAFETY: the caller's promise.
        unsafe {
            let mut first = 0;
            if !self.is_bytes() && from.column == size as isize {
                let to = Grid {
                    start: to,
                    line: panels.row,
                    column: panels.panel,
                };
                self.processor.compile::<WholePanels, _, _>()(
                    &Transfer {
                        to,
                        from,
                        lines: k,
                        width: columns / panel,
                    },
                    &(),
                );
                first = columns / panel;
            }
            for index in first..columns.div_ceil(panel) {
                let (to, width) = (
                    Grid::dense(to.offset(index as isize * panels.panel), panel, size),
                    panel.min(columns - index * panel),
                );
                if width < panel {
                    to.start.write_bytes(0, panels.panel as usize);
                }
                let transfer = Transfer {
                    to,
                    from: from.from(0, index * panel),
                    lines: k,
                    width,
                };
                match self.arithmetic {
                    Arithmetic::Bytes { right_is_signed, .. } => {
                        self.processor.compile::<PairRows, _, _>()(&transfer, &right_is_signed)
                    }
                    _ => copier(self.processor, size)(&transfer, &()),
                }
            }
        }
    }

    /// Packs a weight for keeping. Bytes are paired as in a panel, but not widened, which would double their memory.
    ///
    /// # Safety
    ///
    /// `from` holds those elements, and `to` has [`Gemm::stored_bytes`] for them.
    pub unsafe fn store(self, from: Grid, k: usize, columns: usize, to: *mut u8) {
        let (panel, panel_bytes) = (self.panel(), self.stored_bytes(k, 1));
        // SAFETY: the caller's promise.
        unsafe {
            if !self.is_bytes() {
                return self.pack(from, k, columns, to);
            }
            for (index, first) in (0..columns).step_by(panel).enumerate() {
                let (to, width) = (
                    Grid::dense(to.add(index * panel_bytes), panel, 2),
                    panel.min(columns - first),
                );
                if width < panel {
                    to.start.write_bytes(0, panel_bytes);
                }
                pair_rows(
                    &Transfer {
                        to,
                        from: from.from(0, first),
                        lines: k,
                        width,
                    },
                    |byte| byte,
                );
            }
        }
    }

    /// Copies part of the left operand so that it is contiguous in K, and bytes so that they are `i16`.
    pub(super) unsafe fn copy_left(self, from: Grid, rows: usize, k: usize, to: *mut u8) -> Grid {
        let to = Grid::dense(to, self.steps(k), self.size());
        let transfer = Transfer {
            to,
            from,
            lines: rows,
            width: k,
        };
        // SAFETY: the caller promises the source, and room for the copy.
        unsafe {
            match self.arithmetic {
                Arithmetic::Bytes { left_is_signed, .. } => {
                    self.processor.compile::<Widen, _, _>()(&transfer, &left_is_signed)
                }
                _ => copier(self.processor, self.size())(&transfer, &()),
            }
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

/// Widens bytes, and ends a line of odd length with a zero.
struct Widen;

impl Routine<Transfer, bool> for Widen {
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
        for line in 0..lines {
            let to = to.at::<i16>(line, 0);
            // SAFETY: the caller promises the source, and an even number of elements in each line of the target.
            unsafe {
                to.add(width.next_multiple_of(2) - 1).write(0);
                if from.column == 1 {
                    for column in 0..width {
                        to.add(column)
                            .write(widened(from.at::<u8>(line, 0).add(column).read(), is_signed));
                    }
                } else {
                    for column in 0..width {
                        to.add(column)
                            .write(widened(from.at::<u8>(line, column).read(), is_signed));
                    }
                }
            }
        }
    }
}

/// Interleaves each two rows of bytes as one row of `i16` pairs.
struct PairRows;

impl Routine<Transfer, bool> for PairRows {
    #[inline(always)]
    unsafe fn run<I: Isa>(transfer: &Transfer, &is_signed: &bool) {
        // SAFETY: the caller's promise.
        unsafe { pair_rows(transfer, |byte| widened(byte, is_signed)) }
    }
}

#[inline(always)]
unsafe fn pair_rows<T>(
    &Transfer {
        to,
        from,
        lines,
        width,
    }: &Transfer,
    convert: impl Fn(u8) -> T,
) {
    const CHUNK: usize = 16;
    let chunked = if from.column == 1 {
        width / CHUNK * CHUNK
    } else {
        0
    };
    for pair in 0..lines.div_ceil(2) {
        // A last row with no partner is paired with itself, and meets the left operand's zero.
        let (first, second, to) = (2 * pair, (2 * pair + 1).min(lines - 1), to.at::<[T; 2]>(pair, 0));
        // SAFETY: the caller promises both blocks.
        unsafe {
            for start in (0..chunked).step_by(CHUNK) {
                let [upper, lower] = [first, second].map(|row| from.at::<[u8; CHUNK]>(row, start).read());
                for column in 0..CHUNK {
                    to.add(start + column)
                        .write([convert(upper[column]), convert(lower[column])]);
                }
            }
            for column in chunked..width {
                let (upper, lower) = (
                    from.at::<u8>(first, column).read(),
                    from.at::<u8>(second, column).read(),
                );
                to.add(column).write([convert(upper), convert(lower)]);
            }
        }
    }
}
