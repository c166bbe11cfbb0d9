//! How a kernel's space is cut into tiles.
//!
//! The space's axes are put into two lists, the lines and the columns. A tile is a run along the last axis of each,
//! and vectors lie along the columns.

use placewise_program::region::{Kernel, Level, Op, Slot};
use placewise_program::tensor::View;
use smallvec::SmallVec;

use super::pipelines::is_pipelined;
use super::routines::pipeline::GROUP;
use super::step::Varies;

/// The bytes of one temporary. A handful of them, and the tiles read and written, fit in the L1 cache.
const TILE_BYTES: usize = 4096;
/// The elements in a tile that needs no temporaries, or must hold a whole row.
const LARGE_TILE: usize = Kernel::LONGEST_REVISITED_ROW;

/// One axis of the iteration, as the `step`-fold of an axis of the kernel.
#[derive(Clone, Copy, Debug)]
pub(super) struct Axis {
    pub size: usize,
    of: usize,
    step: usize,
}

/// Which way a kernel's rows lie in a tile.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Rows {
    None,
    /// Each line is a row, or part of one.
    Along,
    /// Each column is: for rows that are short, or not contiguous.
    Down,
}

#[derive(Clone, Debug)]
pub(super) struct Direction {
    /// Never empty.
    pub axes: SmallVec<[Axis; 3]>,
    /// How much of the last axis a full tile covers.
    pub tile: usize,
}

#[derive(Clone, Debug)]
pub(super) struct Layout {
    pub lines: Direction,
    pub columns: Direction,
    pub rows: Rows,
    /// The elements from one line of an accumulator's block to the next, if it is not kept whole.
    pub accumulator_pitch: Option<usize>,
}

impl Axis {
    fn whole(kernel: &Kernel, axis: usize) -> Self {
        Self {
            size: kernel.shape[axis],
            of: axis,
            step: 1,
        }
    }

    /// In elements.
    pub fn stride(self, view: &View) -> isize {
        if self.size > 1 {
            view.strides[self.of] * self.step as isize
        } else {
            0
        }
    }
}

impl Direction {
    fn new(axes: impl IntoIterator<Item = Axis>) -> Self {
        let mut axes: SmallVec<_> = axes.into_iter().collect();
        if axes.is_empty() {
            axes.push(Axis {
                size: 1,
                of: 0,
                step: 0,
            });
        }
        Self { axes, tile: 1 }
    }

    /// Some of the kernel's axes in order, but for the one that goes last.
    fn ending_in(kernel: &Kernel, axes: impl Iterator<Item = usize>, last: Option<usize>) -> Self {
        Self::new(
            axes.filter(|&axis| Some(axis) != last)
                .chain(last)
                .map(|axis| Axis::whole(kernel, axis)),
        )
    }

    pub fn last(&self) -> Axis {
        self.axes[self.axes.len() - 1]
    }

    pub fn len(&self) -> usize {
        self.axes.iter().map(|axis| axis.size).product()
    }

    pub fn tiles(&self) -> usize {
        self.len() / self.last().size * self.last().size.div_ceil(self.tile)
    }

    /// The position at which a tile starts. One past the last gives the length.
    pub fn start_of(&self, tile: usize) -> usize {
        let across = self.last().size.div_ceil(self.tile);
        tile / across * self.last().size + tile % across * self.tile
    }
}

impl Layout {
    /// The layout in which the kernel reads and writes most nearly in place.
    pub fn choose(kernel: &Kernel) -> Self {
        let (rank, outer) = (kernel.shape.len(), kernel.shape.len() - kernel.row_axes);
        let cost = |&axis: &usize| column_cost(kernel, axis);
        let column = (0..rank).rev().min_by_key(cost).unwrap_or(0);
        let (rows, line_axes, column_axes) = match kernel.row_axes {
            0 => (Rows::None, 0..rank, column..column + 1),
            _ if column >= outer => (Rows::Along, 0..outer, outer..rank),
            _ => (Rows::Down, outer..rank, 0..outer),
        };
        let line_axes = line_axes.filter(|&axis| axis != column);
        // Where an access is strided along the columns but contiguous down the lines, a tile is transposed.
        let is_transposed = |&axis: &usize| {
            kernel
                .accesses
                .iter()
                .any(|access| access.view.strides[axis] == 1 && is_strided(access.view.strides[column]))
        };
        let transposed = line_axes.clone().rfind(is_transposed);
        let mut layout = Self {
            lines: Direction::ending_in(kernel, line_axes, transposed),
            columns: Direction::ending_in(kernel, column_axes, Some(column)),
            rows,
            accumulator_pitch: None,
        };
        layout.size_tiles(kernel, transposed.is_some(), usize::MAX);
        layout
    }

    /// The layout whose lines and columns are those of an accumulator with `width` columns, if the kernel's axes can be
    /// divided there. The accumulator comes in blocks whose lines are `pitch` apart.
    pub fn of_accumulator(kernel: &Kernel, width: usize, pitch: usize) -> Option<Self> {
        let mut lines: SmallVec<[Axis; 4]> = (0..kernel.shape.len())
            .map(|axis| Axis::whole(kernel, axis))
            .collect();
        let (mut columns, mut left) = (SmallVec::<[Axis; 4]>::new(), width);
        while left > 1 {
            let axis = lines.pop()?;
            let taken = axis.size.min(left);
            (left.is_multiple_of(taken) && axis.size.is_multiple_of(taken)).then_some(())?;
            lines.extend((taken < axis.size).then_some(Axis {
                size: axis.size / taken,
                step: taken,
                ..axis
            }));
            columns.insert(0, Axis { size: taken, ..axis });
            left /= taken;
        }
        let rows = if kernel.row_axes == 0 {
            Rows::None
        } else {
            Rows::Along
        };
        let mut layout = Self {
            lines: Direction::new(lines),
            columns: Direction::new(columns),
            rows,
            accumulator_pitch: Some(pitch),
        };
        layout.size_tiles(kernel, false, pitch);
        Some(layout)
    }

    fn size_tiles(&mut self, kernel: &Kernel, is_transposed: bool, widest: usize) {
        let by_element = || {
            kernel
                .code
                .instructions
                .iter()
                .filter(|instruction| instruction.level == Level::Element)
        };
        let computes =
            by_element().any(|instruction| matches!(instruction.op, Op::Map(_) | Op::Gather { .. }));
        let size = by_element()
            .map(|instruction| instruction.dtype.size())
            .max()
            .unwrap_or(4)
            .max(4);
        let is_pipelined = !is_transposed && is_pipelined(&kernel.code);
        let elements = match self.rows {
            _ if !computes && !is_transposed => LARGE_TILE,
            _ if is_pipelined => 4 * TILE_BYTES / size,
            // More rows at once spread the cost of the work that is done once for each.
            Rows::Along | Rows::Down => 2 * TILE_BYTES / size,
            Rows::None => TILE_BYTES / size,
        };
        let (lines, width) = (self.lines.last().size, self.columns.last().size.min(widest));
        let revisits = self.rows != Rows::None && revisits_rows(kernel);
        // A tile that holds whole rows keeps its values from one pass to the next.
        let least_lines = match self.rows {
            Rows::Down if revisits && lines * 16 <= LARGE_TILE => lines,
            Rows::Down => lines.min(16),
            _ => lines.min(if is_transposed { 32 } else { 1 }),
        };
        self.columns.tile = if self.rows == Rows::Along && revisits {
            width
        } else {
            even_part(
                width,
                (elements / least_lines).max(16),
                64.min(elements / least_lines / 16 * 16).max(16),
            )
        };
        let most_lines = if self.rows == Rows::Down { 256 } else { 512 };
        let mut tile_lines = (elements / self.columns.tile).min(most_lines).max(least_lines);
        if is_pipelined && tile_lines > GROUP {
            tile_lines -= tile_lines % GROUP;
        }
        self.lines.tile = tile_lines.min(lines);
    }

    pub fn is_one_tile(&self) -> bool {
        self.lines.tiles() == 1 && self.columns.tiles() == 1
    }

    /// The direction in which the rows follow one another, and the one along a row.
    pub fn between_and_along_rows(&self) -> (&Direction, &Direction) {
        if self.rows == Rows::Down {
            (&self.columns, &self.lines)
        } else {
            (&self.lines, &self.columns)
        }
    }

    /// An axis along which a tile has one element counts as one along which nothing varies.
    pub fn whole_tile(&self) -> Varies {
        Varies {
            by_line: self.lines.tile > 1,
            by_column: self.columns.tile > 1,
        }
    }

    /// An access's stride, in elements, for each of the lines' axes and then each of the columns'.
    pub fn strides<'a>(&'a self, slot: Slot, view: &'a View) -> impl Iterator<Item = isize> + 'a {
        let (width, pitch) = (
            self.columns.len() as isize,
            self.accumulator_pitch.filter(|_| slot == Slot::Accumulator),
        );
        let repitch = move |stride: isize| pitch.map_or(stride, |pitch| stride / width * pitch as isize);
        let lines = self.lines.axes.iter().map(move |axis| repitch(axis.stride(view)));
        lines.chain(self.columns.axes.iter().map(|axis| axis.stride(view)))
    }

    /// An access's strides within a tile, in elements: from line to line, and from column to column.
    pub fn tile_strides(&self, slot: Slot, view: &View) -> (isize, isize) {
        let line = self
            .strides(slot, view)
            .nth(self.lines.axes.len() - 1)
            .unwrap_or(0);
        let whole = self.whole_tile();
        (
            line * isize::from(whole.by_line),
            self.columns.last().stride(view) * isize::from(whole.by_column),
        )
    }
}

pub(super) fn is_strided(stride: isize) -> bool {
    !(0..=1).contains(&stride)
}

/// The size of nearly equal parts of at most about `most`, in whole multiples unless one part is all.
fn even_part(len: usize, most: usize, multiple: usize) -> usize {
    len.div_ceil(len.div_ceil(most))
        .next_multiple_of(multiple)
        .min(len)
}

/// Roughly, hundredths of a cycle for each element, were vectors to lie along this axis.
fn column_cost(kernel: &Kernel, axis: usize) -> usize {
    let strided = kernel
        .accesses
        .iter()
        .filter(|access| is_strided(access.view.strides[axis]))
        .count();
    let line_overhead = 400 * (1 + kernel.accesses.len()) / kernel.shape[axis];
    // Past a few vectors the overhead no longer counts, and the innermost axis wins ties.
    100 * strided
        + if kernel.shape[axis] >= 32 {
            0
        } else {
            line_overhead
        }
}

/// Whether any element's work needs a reduction of its row.
pub(super) fn revisits_rows(kernel: &Kernel) -> bool {
    let mut follows_reduction: SmallVec<[bool; 64]> = SmallVec::new();
    kernel.code.instructions.iter().any(|instruction| {
        let follows = instruction
            .arguments
            .iter()
            .any(|argument| follows_reduction[argument.index()]);
        let is_reduction = matches!(instruction.op, Op::Reduce(_));
        follows_reduction.push(follows || is_reduction);
        follows && (is_reduction || instruction.level == Level::Element)
    })
}
