//! Matmuls and convolutions, with their epilogues.

pub(super) mod division;

use std::sync::Arc;

use placewise_cost_model::Work;
use placewise_program::region::{Body, Conv, Kernel, MatMul, MatMulSizes, Region, Slot};
use placewise_program::tensor::{Tensor, View};

use super::fused::{Epilogue, Fused, Outline};
use super::gemm::{Blocked, Gemm, Im2col, Method, Right};
use super::grid::Grid;
use super::offers::Estimate;
use super::queue::{CpuQueue, Outcome, Sharing, start_of};
use super::stack::Stack;
use super::weights::{PackedWeights, Recipe};
use super::{HostAllocation, Machine, prior};
use crate::contract::{Allocation, Buffers, Executable, Fault, Queue, Setup, own_queue};
use division::Division;

/// A region as a stack of matmuls whose results follow one another.
pub(super) struct Problem<'a> {
    region: &'a Region,
    gemm: Gemm,
    sizes: MatMulSizes,
    left: Stack,
    right: Stack,
    /// A convolution whose right operand is not a plain matrix.
    im2col: Option<&'a Conv>,
    epilogue: Option<&'a Kernel>,
}

/// When a problem's epilogue runs.
#[derive(Clone, Copy)]
enum Timing {
    Never,
    /// On each block, with this much work in all.
    EachBlock(f64),
    /// On the whole matmul, kept in the scratch.
    Afterwards,
}

impl<'a> Problem<'a> {
    pub fn new(region: &'a Region, machine: Machine) -> Option<Self> {
        match &region.body {
            Body::MatMul { matmul, epilogue } => {
                Some(Self::of_matmul(region, matmul, epilogue.as_ref(), machine))
            }
            Body::Conv { conv, epilogue } => Self::of_conv(region, conv, epilogue.as_ref(), machine),
            _ => None,
        }
    }

    fn of_matmul(
        region: &'a Region,
        matmul: &MatMul,
        epilogue: Option<&'a Kernel>,
        machine: Machine,
    ) -> Self {
        let (mut sizes, mut left, right) = (
            matmul.sizes(),
            Stack::of_matrices(&matmul.left),
            Stack::of_matrices(&matmul.right),
        );
        if let Some(all) = right.is_repeated().then(|| left.as_one(sizes.m)).flatten() {
            (left, sizes) = (
                all,
                MatMulSizes {
                    batch: 1,
                    m: sizes.batch * sizes.m,
                    ..sizes
                },
            );
        }
        let gemm = Gemm::new(machine.processor, matmul.left.dtype, matmul.right.dtype);
        Self {
            region,
            gemm,
            sizes,
            left,
            right,
            im2col: None,
            epilogue,
        }
    }

    /// Each group's filters times its im2col matrix. The weights must be evenly spaced within a filter.
    fn of_conv(
        region: &'a Region,
        conv: &'a Conv,
        epilogue: Option<&'a Kernel>,
        machine: Machine,
    ) -> Option<Self> {
        let Conv {
            input,
            weights,
            window,
            groups,
            ..
        } = conv;
        let (images, filters, channels) = (input.view.shape[0], weights.view.shape[0], weights.view.shape[1]);
        let (m, k, n) = (
            filters / groups,
            weights.view.len() / filters,
            window.output.iter().product(),
        );
        let matrices = weights.view.reshaped(&[*groups, m, k])?;
        let left = Stack::new(
            weights,
            [(images, 0), (*groups, matrices.strides[0])],
            (matrices.strides[1], matrices.strides[2]),
        );
        let is_pointwise = window.size.iter().all(|&size| size == 1)
            && window.pads_before.iter().all(|&pad| pad == 0)
            && window.strides.iter().all(|&stride| stride == 1)
            && window.output[..] == input.view.shape[2..];
        let plane = View::from_axes(0, input.view.axes().skip(2))
            .reshaped(&[n])
            .filter(|_| is_pointwise);
        let (image_stride, channel_stride) = (input.view.strides[0], input.view.strides[1]);
        let starts = [
            (images, image_stride),
            (*groups, channel_stride * channels as isize),
        ];
        let right = Stack::new(
            input,
            starts,
            (channel_stride, plane.as_ref().map_or(0, |plane| plane.strides[0])),
        );
        let (gemm, sizes) = (
            Gemm::new(machine.processor, weights.dtype, input.dtype),
            MatMulSizes {
                batch: images * groups,
                m,
                k,
                n,
            },
        );
        Some(Self {
            region,
            gemm,
            sizes,
            left,
            right,
            im2col: plane.is_none().then_some(conv),
            epilogue,
        })
    }

    fn unpacked_method(&self) -> Method {
        match self.im2col {
            Some(conv) => Method::Im2col {
                taps: conv.window.size.iter().product(),
            },
            None => self.gemm.method(
                (self.sizes.m, self.sizes.n),
                self.left.strides,
                self.right.strides,
            ),
        }
    }

    /// The right operand, if it is a weight that gains from being packed beforehand.
    fn weight(&self) -> Option<(&'a Tensor, Recipe)> {
        let tensor = self.region.value(self.right.slot)?.constant()?;
        let gains = self.right.is_repeated()
            && matches!(self.unpacked_method(), Method::InPlace | Method::Pack { .. });
        gains.then(|| {
            (
                tensor,
                Recipe::new(tensor, self.gemm, &self.right, self.sizes.k, self.sizes.n),
            )
        })
    }

    pub fn packing(&self) -> Option<Setup> {
        let (key, bytes) = (
            self.weight()?.1.key(),
            self.gemm.stored_bytes(self.sizes.k, self.sizes.n) as u64,
        );
        Some(Setup {
            key,
            label: "pack weight",
            work: Work::new(prior::PACKING, bytes as f64, 0),
            resident_bytes: bytes,
        })
    }

    fn arrange(&self, threads: usize, is_packed: bool) -> (Blocked, Division, Timing) {
        let method = if is_packed {
            Method::Packed
        } else {
            self.unpacked_method()
        };
        let blocked = Blocked::new(self.gemm, method, self.sizes.k, self.left.strides.1);
        let free = Division::new(self.sizes, &blocked, threads, false);
        let Some(epilogue) = self.epilogue else {
            return (blocked, free, Timing::Never);
        };
        let division = if epilogue.row_axes > 0 {
            Division::new(self.sizes, &blocked, threads, true)
        } else {
            free
        };
        // Blocks of whole rows may be too few for the threads, or too short to repay reading the right operand.
        let is_tall = division.rows.longest() >= free.rows.longest().min(48);
        let is_spread = division.tasks() >= threads.min(free.tasks());
        match Epilogue::operations(
            epilogue,
            self.sizes.n,
            division.columns.longest(),
            self.gemm.processor,
        ) {
            Some(operations) if is_tall && is_spread => (blocked, division, Timing::EachBlock(operations)),
            _ => (blocked, free, Timing::Afterwards),
        }
    }

    pub fn estimate(&self, threads: usize, is_packed: bool) -> Estimate {
        let ((blocked, division, timing), MatMulSizes { batch, m, n, .. }) =
            (self.arrange(threads, is_packed), self.sizes);
        let sharing = threads.min(division.tasks());
        let work = Work::new(
            prior::MATMUL,
            division.operations(&blocked, threads),
            self.traffic_bytes(),
        );
        let mut estimate = Estimate::new([Work {
            threads: sharing as u32,
            ..work
        }]);
        match (timing, self.epilogue) {
            (Timing::EachBlock(operations), _) => estimate.add_within(prior::ELEMENTWISE, operations),
            (Timing::Afterwards, Some(kernel)) => {
                estimate.work.push(
                    Outline::new(kernel, self.gemm.processor)
                        .shared(kernel, threads)
                        .work(kernel, threads),
                );
                estimate.scratch_bytes = batch * m * n * self.gemm.size();
            }
            _ => {}
        }
        estimate
    }

    /// The operands and the result, each once.
    fn traffic_bytes(&self) -> u64 {
        let (left, right) = match &self.region.body {
            Body::MatMul { matmul, .. } => (&matmul.left, &matmul.right),
            Body::Conv { conv, .. } => (&conv.weights, &conv.input),
            _ => return 0,
        };
        let operands = (left.view.distinct_len() + right.view.distinct_len()) * left.dtype.size();
        (operands + self.sizes.batch * self.sizes.m * self.sizes.n * self.gemm.size()) as u64
    }

    /// With `weights`, the right operand is packed beforehand.
    pub fn prepare(self, machine: Machine, weights: Option<&PackedWeights>) -> Result<PreparedMatMul, Fault> {
        let source = match (weights.zip(self.weight()), self.im2col) {
            (Some((weights, (tensor, recipe))), _) => {
                Source::Packed(weights.get(recipe, tensor, self.gemm, &self.right)?)
            }
            (None, Some(conv)) => Source::Im2col(Im2col::new(&conv.input.view, &conv.window)),
            (None, None) => Source::Strided,
        };
        let (blocked, division, timing) = self.arrange(machine.threads, matches!(source, Source::Packed(_)));
        let (rows, pitch) = (division.rows.longest(), division.columns.longest());
        let for_timing = |wanted: bool| self.epilogue.filter(|_| wanted);
        let each_block = for_timing(matches!(timing, Timing::EachBlock(_)))
            .and_then(|kernel| Epilogue::new(kernel, self.sizes.n, pitch, machine.processor));
        let afterwards =
            for_timing(matches!(timing, Timing::Afterwards)).map(|kernel| Fused::new(kernel, machine));
        let block_bytes = if each_block.is_some() {
            (rows * pitch * self.gemm.size()).next_multiple_of(64)
        } else {
            0
        };
        let own_bytes = blocked
            .workspace_bytes(rows)
            .max(each_block.as_ref().map_or(0, Epilogue::workspace_bytes));
        let sharing = Sharing {
            threads: machine.threads,
            tasks: division.tasks(),
            workspace_bytes: block_bytes + own_bytes,
        };
        let Self {
            sizes, left, right, ..
        } = self;
        Ok(PreparedMatMul {
            sizes,
            left,
            right,
            source,
            blocked,
            division,
            sharing,
            block_bytes,
            each_block,
            afterwards,
        })
    }
}

enum Source {
    Strided,
    Packed(Arc<HostAllocation>),
    Im2col(Im2col),
}

pub(super) struct PreparedMatMul {
    sizes: MatMulSizes,
    left: Stack,
    right: Stack,
    source: Source,
    blocked: Blocked,
    division: Division,
    sharing: Sharing,
    /// The start of each workspace, where a block waits for its epilogue.
    block_bytes: usize,
    each_block: Option<Epilogue>,
    afterwards: Option<Fused>,
}

impl PreparedMatMul {
    unsafe fn task(&self, buffers: &Buffers<'_>, task: usize, workspace: *mut u8) -> Outcome {
        let ((matrix, rows, columns), size) = (self.division.task(task), self.blocked.gemm.size());
        let first_row = matrix * self.sizes.m + rows.start;
        let result = if self.each_block.is_some() {
            Grid::dense(workspace, self.division.columns.longest(), size)
        } else {
            let slot = if self.afterwards.is_some() {
                Slot::Accumulator
            } else {
                Slot::Output(0)
            };
            Grid::dense(start_of(slot, buffers), self.sizes.n, size).from(first_row, columns.start)
        };
        let right = match &self.source {
            Source::Strided => Right::Strided(self.right.matrix(buffers, matrix)),
            Source::Packed(packed_b) => Right::Packed(packed_b.span().pointer()),
            Source::Im2col(im2col) => Right::Im2col(im2col, self.right.matrix(buffers, matrix).start),
        };
        let (left, workspace) = (
            self.left.matrix(buffers, matrix).from(rows.start, 0),
            workspace.wrapping_add(self.block_bytes),
        );
        // SAFETY: the buffers are the region's, each task has its own block, and the workspace was sized for both uses.
        unsafe {
            self.blocked
                .run(left, right, result, rows.len(), columns.clone(), workspace);
            let Some(epilogue) = &self.each_block else {
                return Ok(());
            };
            epilogue.run(
                buffers,
                result,
                first_row..first_row + rows.len(),
                columns,
                workspace,
            )
        }
    }
}

// SAFETY: it touches only the buffers that it is given, and writes every byte of its outputs.
unsafe impl Executable for PreparedMatMul {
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
