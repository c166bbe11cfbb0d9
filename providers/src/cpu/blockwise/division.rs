//! Dividing a stack of result matrices into tasks, each one block of one matrix.

use std::ops::Range;

use super::BlockKernel;
use crate::cpu::gemm::MOST_ROWS;

/// The usual bytes in a block of the result, so that it stays in the L2 cache beside the panels.
pub(in crate::cpu) const RESULT_BYTES: usize = 160 << 10;
/// The least work that is worth a task of its own: about two microseconds.
const TASK_OPERATIONS: f64 = 100_000.0;

/// A kernel's result as a stack of dense matrices, and the blocks that it may be cut into.
#[derive(Clone, Copy, Debug)]
pub(in crate::cpu) struct Tiling {
    pub matrices: usize,
    pub rows: usize,
    pub columns: usize,
    pub element_size: usize,
    /// Every block starts at a multiple of these.
    pub row_unit: usize,
    pub column_unit: usize,
    /// The columns and the bytes that a block should not exceed.
    pub block_width: usize,
    pub block_bytes: usize,
    /// Whether each block packs its columns of the right operand again, which makes tall blocks better.
    pub packs_columns: bool,
}

/// A length cut into nearly equal parts, each a whole number of units but the last.
#[derive(Clone, Copy, Debug)]
pub(in crate::cpu) struct Cut {
    len: usize,
    unit: usize,
    pub parts: usize,
}

impl Cut {
    /// As few parts as keep each to about `most`.
    pub fn new(len: usize, unit: usize, most: usize) -> Self {
        Self {
            len,
            unit,
            parts: len.div_ceil(unit).div_ceil((most / unit).max(1)),
        }
    }

    pub fn of_rows(rows: usize, most: usize) -> Self {
        Self::new(rows, MOST_ROWS, most)
    }

    fn units(self) -> usize {
        self.len.div_ceil(self.unit)
    }

    pub fn longest(self) -> usize {
        (self.units().div_ceil(self.parts) * self.unit).min(self.len)
    }

    pub fn can_refine(self) -> bool {
        self.parts < self.units()
    }

    pub fn part(self, index: usize) -> Range<usize> {
        let start = |index: usize| (self.units() * index / self.parts * self.unit).min(self.len);
        start(index)..start(index + 1)
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Division {
    batch: usize,
    pub rows: Cut,
    pub columns: Cut,
}

/// Whether threads can share this many equal tasks and finish together.
pub(in crate::cpu) fn is_balanced(tasks: usize, threads: usize) -> bool {
    threads == 1 || tasks >= 8 * threads || tasks >= 2 * threads && tasks.is_multiple_of(threads)
}

/// Whether a task with this much work is worth dividing.
pub(in crate::cpu) fn is_divisible(operations: f64) -> bool {
    operations >= 2.0 * TASK_OPERATIONS
}

impl Division {
    /// With `whole_rows`, no row of the result is divided.
    pub fn new(kernel: &dyn BlockKernel, tiling: Tiling, threads: usize, whole_rows: bool) -> Self {
        let widest = if whole_rows {
            usize::MAX
        } else {
            tiling.block_width
        };
        let columns = Cut::new(tiling.columns, tiling.column_unit, widest);
        let most_rows = tiling.block_bytes / tiling.element_size / columns.longest();
        let mut division = Self {
            batch: tiling.matrices,
            rows: Cut::new(tiling.rows, tiling.row_unit, most_rows),
            columns,
        };
        let tallest = if tiling.packs_columns { 8 } else { 1 };
        while !is_balanced(division.tasks(), threads) {
            let Self { rows, columns, .. } = &mut division;
            let splits_columns = !whole_rows && columns.can_refine();
            if !is_divisible(kernel.operations(rows.longest(), columns.longest())) {
                break;
            } else if rows.can_refine()
                && (!splits_columns || rows.longest() > tallest * columns.longest().max(128))
            {
                rows.parts += 1;
            } else if splits_columns {
                columns.parts += 1;
            } else {
                break;
            }
        }
        division
    }

    pub fn tasks(&self) -> usize {
        self.batch * self.rows.parts * self.columns.parts
    }

    /// A task's matrix, rows and columns.
    pub fn task(&self, index: usize) -> (usize, Range<usize>, Range<usize>) {
        let (outer, column) = (index / self.columns.parts, index % self.columns.parts);
        (
            outer / self.rows.parts,
            self.rows.part(outer % self.rows.parts),
            self.columns.part(column),
        )
    }

    /// The work of all the tasks, with the time that threads stand idle at the end counted as work.
    pub fn operations(&self, kernel: &dyn BlockKernel, threads: usize) -> f64 {
        let mean = |cut: Cut| cut.len.div_ceil(cut.parts);
        let each = kernel.operations(mean(self.rows), mean(self.columns));
        each * self.tasks().next_multiple_of(threads.min(self.tasks())) as f64
    }
}
