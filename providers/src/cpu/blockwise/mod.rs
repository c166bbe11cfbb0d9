//! Matmuls, convolutions and pools, run one block of the result at a time, with the epilogue applied to each block
//! while it is in cache.

pub(super) mod division;

use std::ops::Range;
use std::sync::Arc;

use placewise_cost_model::Work;
use placewise_program::region::{Kernel, Region, Slot};

use super::fused::{Epilogue, Fused, Outline};
use super::grid::Grid;
use super::offers::Estimate;
use super::queue::{CpuQueue, Outcome, Sharing, start_of};
use super::weights::{PackedWeights, Packing};
use super::{HostAllocation, Machine, prior};
use crate::contract::{Allocation, Buffers, Executable, Fault, Queue, own_queue};
use division::Division;
pub(super) use division::{RESULT_BYTES, Tiling};

/// An algorithm that can work out any block of its result by itself.
pub(super) trait BlockKernel: Send + Sync {
    fn tiling(&self) -> Tiling;

    /// The family of work whose unit [`Self::operations`] counts in.
    fn family(&self) -> &'static str {
        prior::MATMUL
    }

    /// The work of one block.
    fn operations(&self, rows: usize, columns: usize) -> f64;

    /// The bytes of the operands, each counted once, in the form in which they are read.
    fn operand_bytes(&self) -> usize;

    /// One thread's workspace, for blocks of at most this size.
    fn workspace_bytes(&self, rows: usize, columns: usize) -> usize;

    /// The weight that it needs packed beforehand, if any.
    fn packing(&self) -> Option<Packing>;

    /// # Safety
    ///
    /// `weight` is the start of the tensor that [`Self::packing`] names, and `to` has the bytes that it states.
    unsafe fn pack(&self, weight: *mut u8, to: *mut u8);

    /// # Safety
    ///
    /// The buffers are the region's, the block keeps to the [`Tiling`], and its memory is as [`Block`] describes.
    unsafe fn run(&self, buffers: &Buffers<'_>, block: &Block);
}

/// One task's part of the result, and the memory that it works with.
pub(super) struct Block {
    pub matrix: usize,
    pub rows: Range<usize>,
    pub columns: Range<usize>,
    /// Where the block's first element goes. It is contiguous along its lines.
    pub result: Grid,
    /// What [`BlockKernel::pack`] wrote.
    pub packed: *mut u8,
    /// This thread's, of [`BlockKernel::workspace_bytes`], and aligned to 64 bytes.
    pub workspace: *mut u8,
}

/// When the epilogue runs.
#[derive(Clone, Copy)]
enum Timing<'a> {
    Never,
    /// On each block, with this much work in all.
    EachBlock(&'a Kernel, f64),
    /// On the whole accumulator, which is kept in the scratch.
    Afterwards(&'a Kernel),
}

/// How a kernel and its region's epilogue would run on some number of threads.
pub(super) struct Arrangement<'a> {
    machine: Machine,
    tiling: Tiling,
    division: Division,
    timing: Timing<'a>,
}

impl<'a> Arrangement<'a> {
    pub fn new(kernel: &dyn BlockKernel, region: &'a Region, machine: Machine) -> Self {
        let (tiling, threads) = (kernel.tiling(), machine.threads);
        let arranged = |division, timing| Self {
            machine,
            tiling,
            division,
            timing,
        };
        let free = Division::new(kernel, tiling, threads, false);
        let Some(epilogue) = region.body.kernels().first() else {
            return arranged(free, Timing::Never);
        };
        let division = if epilogue.row_axes > 0 {
            Division::new(kernel, tiling, threads, true)
        } else {
            free
        };
        // Blocks of whole rows may be too few for the threads, or too short to repay reading the right operand.
        let is_tall = division.rows.longest() >= free.rows.longest().min(48);
        let is_spread = division.tasks() >= threads.min(free.tasks());
        match Epilogue::operations(
            epilogue,
            tiling.columns,
            division.columns.longest(),
            machine.processor,
        ) {
            Some(operations) if is_tall && is_spread => {
                arranged(division, Timing::EachBlock(epilogue, operations))
            }
            _ => arranged(free, Timing::Afterwards(epilogue)),
        }
    }

    pub fn estimate(&self, kernel: &dyn BlockKernel) -> Estimate {
        let (Machine { processor, threads }, tiling) = (self.machine, self.tiling);
        let result_bytes = tiling.matrices * tiling.rows * tiling.columns * tiling.element_size;
        let bytes = (kernel.operand_bytes() + result_bytes) as u64;
        let work = Work::new(kernel.family(), self.division.operations(kernel, threads), bytes);
        let mut estimate = Estimate::new([work.with_threads(threads.min(self.division.tasks()) as u32)]);
        match self.timing {
            Timing::Never => {}
            Timing::EachBlock(_, operations) => estimate.add_within(prior::ELEMENTWISE, operations),
            Timing::Afterwards(epilogue) => {
                let outline = Outline::new(epilogue, processor).shared(epilogue, threads);
                estimate.work.push(outline.work(epilogue, threads));
                estimate.scratch_bytes = result_bytes;
            }
        }
        estimate
    }

    pub fn prepare(
        self,
        kernel: Box<dyn BlockKernel>,
        region: &Region,
        weights: &PackedWeights,
    ) -> Result<Blockwise, Fault> {
        let Self {
            machine,
            tiling,
            division,
            timing,
        } = self;
        // SAFETY: `get` passes the tensor that the packing names, and room for its bytes.
        let pack = |weight, to| unsafe { kernel.pack(weight, to) };
        let packed = kernel
            .packing()
            .map(|packing| weights.get(region, packing, &pack))
            .transpose()?;
        let (rows, pitch) = (division.rows.longest(), division.columns.longest());
        let (mut each_block, mut afterwards, mut block_bytes) = (None, None, 0);
        match timing {
            Timing::Never => {}
            Timing::EachBlock(epilogue, _) => {
                each_block = Epilogue::new(epilogue, tiling.columns, pitch, machine.processor);
                block_bytes = (rows * pitch * tiling.element_size).next_multiple_of(64);
            }
            Timing::Afterwards(epilogue) => afterwards = Some(Fused::new(epilogue, machine)),
        }
        let own_bytes = kernel
            .workspace_bytes(rows, pitch)
            .max(each_block.as_ref().map_or(0, Epilogue::workspace_bytes));
        let sharing = Sharing {
            threads: machine.threads,
            tasks: division.tasks(),
            workspace_bytes: block_bytes + own_bytes,
        };
        Ok(Blockwise {
            kernel,
            packed,
            tiling,
            division,
            sharing,
            block_bytes,
            each_block,
            afterwards,
        })
    }
}

pub(super) struct Blockwise {
    kernel: Box<dyn BlockKernel>,
    packed: Option<Arc<HostAllocation>>,
    tiling: Tiling,
    division: Division,
    sharing: Sharing,
    /// The start of each workspace, where a block waits for its epilogue.
    block_bytes: usize,
    each_block: Option<Epilogue>,
    afterwards: Option<Fused>,
}

impl Blockwise {
    unsafe fn task(&self, buffers: &Buffers<'_>, task: usize, workspace: *mut u8) -> Outcome {
        let (matrix, rows, columns) = self.division.task(task);
        let (first_row, size) = (matrix * self.tiling.rows + rows.start, self.tiling.element_size);
        let result = if self.each_block.is_some() {
            Grid::dense(workspace, self.division.columns.longest(), size)
        } else {
            let slot = if self.afterwards.is_some() {
                Slot::Accumulator
            } else {
                Slot::Output(0)
            };
            Grid::dense(start_of(slot, buffers), self.tiling.columns, size).from(first_row, columns.start)
        };
        let packed = self
            .packed
            .as_ref()
            .map_or(std::ptr::null_mut(), |packed| packed.span().pointer());
        let block = Block {
            matrix,
            rows,
            columns,
            result,
            packed,
            workspace: workspace.wrapping_add(self.block_bytes),
        };
        // SAFETY: the buffers are the region's, each task has its own block, and the workspace was sized for both uses.
        unsafe {
            self.kernel.run(buffers, &block);
            let Some(epilogue) = &self.each_block else {
                return Ok(());
            };
            epilogue.run(
                buffers,
                result,
                first_row..first_row + block.rows.len(),
                block.columns,
                block.workspace,
            )
        }
    }
}

// SAFETY: it touches only the buffers that it is given, and writes every byte of its outputs.
unsafe impl Executable for Blockwise {
    unsafe fn run(&self, queue: &mut dyn Queue, buffers: Buffers<'_>) -> Result<(), Fault> {
        let queue = own_queue::<CpuQueue>(queue)?;
        // SAFETY: the caller's promise.
        unsafe {
            queue.share(self.sharing, &|task, workspace| {
                self.task(&buffers, task, workspace)
            })?;
            self.afterwards
                .as_ref()
                .map_or(Ok(()), |kernel| kernel.run_on(queue, &buffers))
        }
    }
}
