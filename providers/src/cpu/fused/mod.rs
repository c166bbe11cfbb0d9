//! Fused kernels, run by a block interpreter.
//!
//! A kernel's space is cut into tiles that fit the L1 cache ([`layout`]), and its instructions are compiled to
//! steps ([`compile`]), each of which is a vector loop over one tile ([`routines`]). Inputs are read and outputs
//! written where they are, and only a tile of each intermediate value ever exists.

mod assembler;
mod compile;
mod layout;
mod pipelines;
mod program;
mod routines;
mod step;
mod work;

use std::ops::Range;

use placewise_cost_model::Work;
use placewise_program::region::{Kernel, Slot};

use super::grid::Grid;
use super::queue::{CpuQueue, Outcome, Sharing, start_of};
use super::simd::Processor;
use super::{Machine, prior};
use crate::contract::{Buffers, Executable, Fault, Queue, own_queue};
use layout::{Layout, Rows};
use program::{Memory, Program, Totals};

/// The least work that is worth a task of its own: about a microsecond.
const TASK_OPERATIONS: f64 = 25_000.0;
/// Enough tasks that threads finish together, even if some are late or slow.
const TASKS_FOR_EACH_THREAD: usize = 16;

/// How a kernel would run, which is all that an offer needs to know.
pub(super) struct Outline {
    layout: Layout,
    operations: f64,
    /// The number of parts between rows, and along them.
    parts: (usize, usize),
}

impl Outline {
    pub fn new(kernel: &Kernel, processor: Processor) -> Self {
        let layout = Layout::choose(kernel);
        Self {
            operations: work::operations(kernel, &layout, processor),
            layout,
            parts: (1, 1),
        }
    }

    /// The same with its tiles divided among tasks for this many threads.
    pub fn shared(mut self, kernel: &Kernel, threads: usize) -> Self {
        let worthwhile = (self.operations / TASK_OPERATIONS) as usize;
        let wanted = if threads > 1 {
            worthwhile.clamp(1, threads * TASKS_FOR_EACH_THREAD)
        } else {
            1
        };
        let (between, along) = self.layout.between_and_along_rows();
        self.parts = (between.tiles().min(wanted), 1);
        if between.tiles() < wanted && !layout::revisits_rows(kernel) {
            self.parts.1 = along.tiles().min(wanted / between.tiles());
        }
        self
    }

    pub fn work(&self, kernel: &Kernel, threads: usize) -> Work {
        let work = Work::new(prior::ELEMENTWISE, self.operations, kernel.traffic_bytes() as u64);
        work.with_threads(threads.min(self.parts.0 * self.parts.1) as u32)
    }

    /// The work without a loop around its steps, if the kernel is one tile.
    pub fn work_as_only_tile(&self, kernel: &Kernel) -> Option<Work> {
        if !self.layout.is_one_tile() {
            return None;
        }
        let mut work = self.work(kernel, 1);
        work.operations = self.operations - work::TILE;
        Some(work)
    }
}

/// A kernel that runs by itself, on one thread or several.
pub(super) struct Fused {
    program: Program,
    parts: (usize, usize),
    /// The tiles between rows, and along them.
    tiles: (usize, usize),
    lens: (usize, usize),
    threads: usize,
}

impl Fused {
    pub fn new(kernel: &Kernel, Machine { processor, threads }: Machine) -> Self {
        let Outline { layout, parts, .. } = Outline::new(kernel, processor).shared(kernel, threads);
        let (between, along) = layout.between_and_along_rows();
        let (tiles, lens) = ((between.tiles(), along.tiles()), (between.len(), along.len()));
        let splits_rows = parts.1 > 1 && layout.rows != Rows::None;
        Self {
            program: Program::new(kernel, layout, processor, splits_rows),
            parts,
            tiles,
            lens,
            threads,
        }
    }

    fn part(&self, task: usize) -> (Range<usize>, Range<usize>) {
        let (between, along) = self.program.layout.between_and_along_rows();
        let (outer, inner) = (task / self.parts.1, task % self.parts.1);
        let between_at = |part| between.start_of(self.tiles.0 * part / self.parts.0);
        let along_at = |part| along.start_of(self.tiles.1 * part / self.parts.1);
        (
            between_at(outer)..between_at(outer + 1),
            along_at(inner)..along_at(inner + 1),
        )
    }

    /// # Safety
    ///
    /// As for [`Executable::run`]. An accumulator is whole, in the scratch.
    pub unsafe fn run_on(&self, queue: &mut CpuQueue, buffers: &Buffers<'_>) -> Result<(), Fault> {
        let (program, tasks) = (&self.program, self.parts.0 * self.parts.1);
        let memory = |workspace| Memory {
            buffers,
            accumulator: start_of(Slot::Accumulator, buffers),
            workspace,
        };
        let workspace_bytes = program.workspace_bytes();
        if tasks == 1 {
            let memory = memory(queue.workspace(workspace_bytes)?.pointer());
            // SAFETY: the caller's promise.
            return Ok(unsafe { program.run(memory, 0..self.lens.0, 0..self.lens.1, Totals::Finish) }?);
        }
        let (sharing, partial_bytes) = (
            Sharing {
                threads: self.threads,
                tasks,
                workspace_bytes,
            },
            program.sections.partial_bytes,
        );
        let partials = queue.partials(tasks * partial_bytes)?;
        let partial = |task| partials.part(task * partial_bytes, partial_bytes).pointer();
        queue.share(sharing, &|task, workspace| {
            let (between, along) = self.part(task);
            let totals = if partial_bytes > 0 {
                Totals::Save(partial(task))
            } else {
                Totals::Finish
            };
            // SAFETY: the caller's promise, and each task has its own part of the space and of the partials.
            unsafe { program.run(memory(workspace), between, along, totals) }
        })?;
        // The parts are joined in order, so the result does not depend on who worked out which.
        let groups = if partial_bytes > 0 { self.parts.0 } else { 0 };
        queue.share(
            Sharing {
                threads: 1,
                tasks: groups,
                workspace_bytes,
            },
            &|group, workspace| {
                let first = group * self.parts.1;
                // SAFETY: as above. Rows are split only when each task has a single group of them.
                unsafe {
                    program.run(
                        memory(workspace),
                        self.part(first).0,
                        0..0,
                        Totals::Join(partial(first), self.parts.1),
                    )
                }
            },
        )
    }
}

// SAFETY: it touches only the buffers that it is given, and writes every byte of its outputs.
unsafe impl Executable for Fused {
    unsafe fn run(&self, queue: &mut dyn Queue, buffers: Buffers<'_>) -> Result<(), Fault> {
        // SAFETY: the caller's promise.
        unsafe { self.run_on(own_queue(queue)?, &buffers) }
    }
}

/// Kernels that run one after another, as the parts of a concatenation do.
pub(super) struct Several(pub Vec<Fused>);

// SAFETY: it touches only the buffers that it is given, and writes every byte of its outputs.
unsafe impl Executable for Several {
    unsafe fn run(&self, queue: &mut dyn Queue, buffers: Buffers<'_>) -> Result<(), Fault> {
        let queue = own_queue(queue)?;
        // SAFETY: the caller's promise.
        self.0
            .iter()
            .try_for_each(|kernel| unsafe { kernel.run_on(queue, &buffers) })
    }
}

/// A kernel whose sizes make it a single tile: straight-line steps at fixed offsets.
pub(super) struct OnlyTile(Program);

impl OnlyTile {
    pub fn new(kernel: &Kernel, processor: Processor) -> Option<Self> {
        let layout = Layout::choose(kernel);
        layout
            .is_one_tile()
            .then(|| Self(Program::new(kernel, layout, processor, false)))
    }
}

// SAFETY: it touches only the buffers that it is given, and writes every byte of its outputs.
unsafe impl Executable for OnlyTile {
    unsafe fn run(&self, queue: &mut dyn Queue, buffers: Buffers<'_>) -> Result<(), Fault> {
        let workspace = own_queue::<CpuQueue>(queue)?.workspace(self.0.workspace_bytes())?;
        // SAFETY: the caller's promise.
        Ok(unsafe { self.0.run_only_tile(&buffers, workspace.pointer()) }?)
    }
}

/// A kernel that is applied to each block of an accumulator while the block is in cache.
pub(super) struct Epilogue(Program);

impl Epilogue {
    /// The work, if the kernel's axes divide into those of an accumulator with `width` columns.
    pub fn operations(kernel: &Kernel, width: usize, pitch: usize, processor: Processor) -> Option<f64> {
        Layout::of_accumulator(kernel, width, pitch)
            .map(|layout| work::operations(kernel, &layout, processor))
    }

    /// For blocks whose lines are `pitch` elements apart. If the kernel has rows, a block holds whole ones.
    pub fn new(kernel: &Kernel, width: usize, pitch: usize, processor: Processor) -> Option<Self> {
        Layout::of_accumulator(kernel, width, pitch)
            .map(|layout| Self(Program::new(kernel, layout, processor, false)))
    }

    pub fn workspace_bytes(&self) -> usize {
        self.0.workspace_bytes()
    }

    /// # Safety
    ///
    /// The buffers are the kernel's, the block holds these rows and columns of the accumulator, and the workspace is this
    /// thread's and large enough.
    pub unsafe fn run(
        &self,
        buffers: &Buffers<'_>,
        block: Grid,
        rows: Range<usize>,
        columns: Range<usize>,
        workspace: *mut u8,
    ) -> Outcome {
        let accumulator = block
            .start
            .wrapping_offset(-(rows.start as isize * block.line + columns.start as isize * block.column));
        // SAFETY: the caller's promise.
        unsafe {
            self.0.run(
                Memory {
                    buffers,
                    accumulator,
                    workspace,
                },
                rows,
                columns,
                Totals::Finish,
            )
        }
    }
}
