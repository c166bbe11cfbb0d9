//! A compiled kernel, and the loops that take it from tile to tile.

use std::ops::Range;

use placewise_program::region::{Kernel, Slot};

use super::assembler::Assembled;
use super::compile::{Sections, compile};
use super::layout::{Direction, Layout, Rows};
use super::step::{CONSTANTS, FIRST_ACCESS, Frame, PARTIALS, WORKSPACE};
use crate::contract::Buffers;
use crate::cpu::queue::{Outcome, start_of};
use crate::cpu::simd::Processor;

pub(super) struct Program {
    pub layout: Layout,
    pub sections: Sections,
    assembled: Assembled,
    /// Each access's buffer, and the byte offset of its first element.
    origins: Vec<(Slot, usize)>,
    /// For each access, its stride in bytes along each of the lines' axes and then each of the columns'.
    strides: Vec<isize>,
}

/// The memory of one task.
#[derive(Clone, Copy)]
pub(super) struct Memory<'a> {
    pub buffers: &'a Buffers<'a>,
    /// Where the accumulator's first element is, or would be if the block at hand reached back to it.
    pub accumulator: *mut u8,
    pub workspace: *mut u8,
}

/// What is done with the rows' totals.
#[derive(Clone, Copy)]
pub(super) enum Totals {
    /// The task has whole rows, and finishes them.
    Finish,
    /// It has part of one group's rows, and leaves its totals here.
    Save(*mut u8),
    /// It finishes one group's rows from this many saved totals, which follow one another.
    Join(*mut u8, usize),
}

impl Program {
    pub fn new(kernel: &Kernel, layout: Layout, processor: Processor, splits_rows: bool) -> Self {
        let (assembled, sections) = compile(kernel, &layout, processor, splits_rows);
        let origins = kernel
            .accesses
            .iter()
            .map(|access| (access.slot, access.view.offset * access.dtype.size()));
        let mut strides = Vec::with_capacity(kernel.accesses.len() * (kernel.shape.len() + 2));
        for access in &kernel.accesses {
            let size = access.dtype.size() as isize;
            strides.extend(
                layout
                    .strides(access.slot, &access.view)
                    .map(|stride| stride * size),
            );
        }
        Self {
            layout,
            sections,
            assembled,
            origins: origins.collect(),
            strides,
        }
    }

    pub fn workspace_bytes(&self) -> usize {
        self.assembled.workspace_bytes
    }

    /// Runs a kernel that is a single tile, with no loop around its steps.
    ///
    /// # Safety
    ///
    /// The buffers are the kernel's, and the workspace is this thread's and large enough.
    #[inline(always)]
    pub unsafe fn run_only_tile(&self, buffers: &Buffers<'_>, workspace: *mut u8) -> Outcome {
        let mut frame = Frame::new();
        self.start(&mut frame, workspace);
        for (base, &(slot, offset)) in (FIRST_ACCESS..).zip(&self.origins) {
            frame.set_base(base, start_of(slot, buffers).wrapping_add(offset));
        }
        frame.set_size(
            self.layout.lines.tile,
            self.layout.columns.tile,
            self.layout.columns.tile,
        );
        // SAFETY: the frame is set to the one tile.
        unsafe { frame.run(&self.assembled.steps) };
        frame.outcome()
    }

    /// Runs the part of the space between rows and along them. For a kernel with no rows, those are lines and columns.
    ///
    /// # Safety
    ///
    /// The memory is the kernel's, the ranges lie in its space, and no other thread runs the same part.
    pub unsafe fn run(
        &self,
        memory: Memory<'_>,
        between: Range<usize>,
        along: Range<usize>,
        totals: Totals,
    ) -> Outcome {
        let (outer, inner) = self.layout.between_and_along_rows();
        let steps = |section: &Range<usize>| &self.assembled.steps[section.clone()];
        let mut frame = Frame::new();
        self.start(&mut frame, memory.workspace);
        for group in runs(outer, between) {
            let mut current = runs(inner, along.clone()).next().unwrap_or((0, 1));
            self.enter(&mut frame, memory, group, current);
            // SAFETY: the frame is set to one of the group's tiles, which is all that row-level steps need.
            unsafe {
                for (before, sweep) in &self.sections.passes {
                    frame.run(steps(before));
                    for tile in runs(inner, along.clone()) {
                        if tile != current {
                            self.enter(&mut frame, memory, group, tile);
                            current = tile;
                        }
                        frame.run(steps(sweep));
                    }
                }
                match totals {
                    Totals::Finish => {}
                    Totals::Save(to) => {
                        frame.set_base(PARTIALS, to);
                        frame.run(steps(&self.sections.save));
                        continue;
                    }
                    Totals::Join(first, count) => {
                        for part in 0..count {
                            frame.set_base(PARTIALS, first.add(part * self.sections.partial_bytes));
                            frame.run(steps(&self.sections.join));
                        }
                    }
                }
                frame.run(steps(&self.sections.after));
            }
        }
        frame.outcome()
    }

    #[inline(always)]
    fn start(&self, frame: &mut Frame, workspace: *mut u8) {
        frame.set_base(WORKSPACE, workspace);
        frame.set_base(CONSTANTS, self.assembled.constants.as_ptr().cast_mut().cast());
    }

    /// Sets the frame to a tile, given by its start and length between rows and along them.
    fn enter(&self, frame: &mut Frame, memory: Memory<'_>, group: (usize, usize), tile: (usize, usize)) {
        let Layout {
            lines, columns, rows, ..
        } = &self.layout;
        let ((line, height), (column, width)) = if *rows == Rows::Down {
            (tile, group)
        } else {
            (group, tile)
        };
        let strides = self.strides.chunks_exact(lines.axes.len() + columns.axes.len());
        for (base, (&(slot, offset), strides)) in (FIRST_ACCESS..).zip(self.origins.iter().zip(strides)) {
            let (down, across) = strides.split_at(lines.axes.len());
            let start = if slot == Slot::Accumulator {
                memory.accumulator
            } else {
                start_of(slot, memory.buffers)
            };
            let reach = reach(lines, down, line) + reach(columns, across, column);
            frame.set_base(base, start.wrapping_add(offset).wrapping_offset(reach));
        }
        frame.set_size(height, width, columns.tile);
    }
}

/// How far a position is from the first.
#[inline(always)]
fn reach(direction: &Direction, strides: &[isize], mut position: usize) -> isize {
    let mut reach = 0;
    for (axis, stride) in direction.axes[1..].iter().zip(&strides[1..]).rev() {
        reach += (position % axis.size) as isize * stride;
        position /= axis.size;
    }
    reach + position as isize * strides[0]
}

/// The start and length of each tile in a range of positions.
#[inline(always)]
fn runs(direction: &Direction, mut range: Range<usize>) -> impl Iterator<Item = (usize, usize)> {
    let (tile, size) = (direction.tile, direction.last().size);
    std::iter::from_fn(move || {
        let start = (!range.is_empty()).then_some(range.start)?;
        let within = if start < size { start } else { start % size };
        range.start += tile.min(range.len()).min(size - within);
        Some((start, range.start - start))
    })
}
