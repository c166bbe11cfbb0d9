//! Maps, gathers and reductions: how a fused kernel's elements are shared between threads.

use placewise_cost_model::Work;
use placewise_program::region::derived::{copy_kernel, is_columnwise};
use placewise_program::region::{Access, Kernel, Slot};

use super::packing::{has_whole_packs, is_aligned, most_unrolled, pack_width, suits_packs_of_eight};
use super::{Builder, Launch, Outcome};
use crate::cuda::prior::{DOUBLE_KERNEL, KERNEL, LOAD_CYCLES, RESIDENT_THREADS, kernel_cycles};
use crate::cuda::source::{Generated, Packing, Step, THREADS, Template, Weight};

/// A thread sums no more packs than this in a row, which keeps long sums accurate.
const MOST_STEPS: usize = 128;

/// The longest side of the patches in which a transpose is taken.
const PATCH: usize = 32;

/// How a kernel's rows, and the packs of each, are shared between blocks and threads.
#[derive(Clone, Copy, Debug)]
pub(super) struct Division {
    pub weight: Weight,
    pub width: usize,
    unroll: usize,
    /// A kernel that reduces nothing is one row.
    pub rows: usize,
    /// In each row.
    packs: usize,
    /// The threads that share a row.
    pub lanes: usize,
    pub is_columnwise: bool,
    pub segments: usize,
    pub segment_packs: usize,
    passes: usize,
}

impl Division {
    pub fn new(kernel: &Kernel, most_steps: usize) -> Self {
        let (weight, is_columnwise) = (Weight::of(&kernel.code), is_columnwise(kernel));
        let last = kernel.shape[kernel.shape.len() - 1];
        let is_packed = !is_columnwise && (last >= 3 || kernel.shape.len() == 1);
        // Wider or unrolled code serves fewer shapes, and repays its compiling only on a kernel that fills the GPU.
        let is_large = kernel.elements() >= 4 * RESIDENT_THREADS;
        let width = match is_packed {
            true if is_large && suits_packs_of_eight(kernel) => 8,
            true => pack_width(weight),
            false => 1,
        };
        let (rows, row_len) = if kernel.row_axes == 0 {
            (1, kernel.elements())
        } else {
            (kernel.rows(), kernel.row_len())
        };
        let packs = row_len / last * last.div_ceil(width);
        let passes = if weight.reductions > 0 {
            kernel.code.schedule().passes.len()
        } else {
            1
        };
        let (lanes, segments, segment_packs) = (THREADS, 1, packs);
        let mut division = Self {
            weight,
            width,
            unroll: 1,
            rows,
            packs,
            lanes,
            is_columnwise,
            segments,
            segment_packs,
            passes,
        };
        let mut steps = 1;
        if kernel.row_axes > 0 {
            division.lanes = division.choose_lanes();
            steps = if passes == 1 {
                division.choose_steps().min(most_steps)
            } else {
                packs
            };
        }
        division.segment_packs = packs.min(steps * division.lanes);
        division.segments = packs.div_ceil(division.segment_packs);
        if is_large && has_whole_packs(kernel, width) {
            let steps = division.segment_packs.div_ceil(division.lanes);
            division.unroll = steps.div_ceil(steps.div_ceil(most_unrolled(kernel, width)));
        }
        division
    }

    /// Enough to fill the GPU, but then no more, since joining threads costs more than another step does.
    fn choose_lanes(&self) -> usize {
        let filling = (RESIDENT_THREADS / self.rows)
            .max(self.packs / 8)
            .max(1)
            .next_power_of_two();
        let most = self.packs.next_power_of_two().min(THREADS);
        if self.is_columnwise {
            filling
                .min(most)
                .min(THREADS / self.rows.next_power_of_two().min(32))
        } else {
            filling.max(4).min(most)
        }
    }

    /// The packs that a thread takes. A row is split when its threads would outlast another launch.
    fn choose_steps(&self) -> usize {
        let (steps, step_cycles) = (self.packs.div_ceil(self.lanes), self.step_cycles());
        if steps as f64 * step_cycles < 10.0 * LOAD_CYCLES {
            return steps;
        }
        let filling = (self.rows * self.packs).div_ceil(4 * RESIDENT_THREADS);
        filling
            .max((2.0 * LOAD_CYCLES / step_cycles).ceil() as usize)
            .min(steps)
    }

    fn step_instructions(&self) -> f64 {
        self.weight.instructions * self.width as f64 + 20.0
    }

    /// For a thread that has the GPU to itself.
    fn step_cycles(&self) -> f64 {
        LOAD_CYCLES + 4.0 * self.step_instructions()
    }

    fn packing(&self) -> Packing {
        let plain = Packing::plain(self.width);
        Packing {
            unroll: self.unroll,
            is_whole: plain.is_whole || self.width == 8 || self.unroll > 1,
            ..plain
        }
    }

    pub fn rows_per_block(&self) -> usize {
        THREADS / self.lanes
    }

    pub fn blocks(&self) -> usize {
        self.rows.div_ceil(self.rows_per_block()) * self.segments
    }

    fn work(&self, kernel: &Kernel) -> Work {
        let steps = self.segment_packs.div_ceil(self.lanes) as f64;
        let joins = self.weight.reductions as f64;
        // Later passes work some values out again, and find their operands in the cache.
        let repeats = 0.5 + 0.5 * self.passes as f64;
        let instructions = steps * repeats * self.step_instructions() + 40.0 * joins + 20.0;
        let latency = steps * repeats * self.step_cycles() + 250.0 * joins;
        let cycles = kernel_cycles(self.blocks() * THREADS, instructions, latency);
        let family = if self.weight.has_doubles {
            DOUBLE_KERNEL
        } else {
            KERNEL
        };
        Work::new(
            family,
            cycles,
            (kernel.traffic_bytes() + self.wasted_bytes(kernel)) as u64,
        )
    }

    /// Memory moves in sectors of 32 bytes, and a warp that strides over elements uses little of each.
    fn wasted_bytes(&self, kernel: &Kernel) -> usize {
        let axis = kernel.shape.len() - 1 - if self.is_columnwise { kernel.row_axes } else { 0 };
        let wasted = |access: &Access| {
            let (size, stride) = (access.dtype.size(), access.view.strides[axis].unsigned_abs());
            if axis > 0 && access.view.strides[axis - 1] == 1 && kernel.shape[axis] <= PATCH {
                return 0;
            }
            access.view.distinct_len() * ((stride.max(1) * size).min(32) - size) / 2
        };
        kernel.accesses.iter().map(wasted).sum()
    }
}

/// A large map that reads a transpose, reordered so that a warp takes a patch of it and uses whole sectors of
/// every operand.
fn in_patches(kernel: &Kernel) -> Option<Kernel> {
    let (shape, last) = (&kernel.shape, kernel.shape.len() - 1);
    if kernel.row_axes > 0 || kernel.elements() < RESIDENT_THREADS || shape[last] <= PATCH {
        return None;
    }
    let strided = kernel
        .accesses
        .iter()
        .map(|access| &access.view)
        .filter(|view| view.strides[last].abs() > 1);
    let across = strided
        .max_by_key(|view| view.distinct_len())?
        .strides
        .iter()
        .position(|&stride| stride == 1)?;
    let height = (2..=PATCH).rfind(|&side| shape[across].is_multiple_of(side))?;
    let width = [16, 32, 24, 20, 28, 12, 8, 4]
        .into_iter()
        .find(|&side| shape[last].is_multiple_of(side))?;
    let mut patched = kernel.clone();
    for Access { view, .. } in &mut patched.accesses {
        for (axis, side) in [(across, height), (last, width)] {
            view.shape.push(side);
            view.strides.push(view.strides[axis]);
            view.shape[axis] /= side;
            view.strides[axis] *= side as isize;
        }
    }
    patched.shape = patched.accesses[0].view.shape.clone();
    Some(patched)
}

impl Builder {
    pub(super) fn fused(&mut self, kernel: &Kernel) -> Outcome {
        let patched = in_patches(kernel);
        let kernel = patched.as_ref().unwrap_or(kernel);
        self.divided(kernel, Division::new(kernel, MOST_STEPS))
    }

    pub(super) fn divided(&mut self, kernel: &Kernel, division: Division) -> Outcome {
        let Division {
            rows,
            segments,
            weight,
            ..
        } = division;
        let is_split = weight.reductions > 0 && segments > 1;
        let partials = self.scratch(if is_split {
            weight.reductions * rows * segments * 8
        } else {
            0
        });
        let mut launch = Launch::new(Template::Fused, division.blocks());
        launch.shared_bytes = THREADS * 8;
        launch
            .define("REDUCES", kernel.row_axes > 0)
            .word(0)
            .flag(false)
            .size(rows)
            .size(division.packs);
        launch
            .word(division.lanes.ilog2().into())
            .flag(division.is_columnwise);
        launch
            .divisor(segments)
            .size(division.segment_packs)
            .pointer(partials);
        self.space(&mut launch, kernel, division.packing(), false);
        let join = is_split.then(|| launch.clone());
        self.launch(launch, division.work(kernel))?;
        let Some(mut join) = join else { return Ok(()) };
        let lanes = segments.next_power_of_two().min(THREADS);
        join.blocks = rows.div_ceil(THREADS / lanes);
        // The words `joins`, `lane_bits` and `is_columnwise`.
        (join.words[1], join.words[4], join.words[5]) = (1, lanes.ilog2().into(), 0);
        let loads = (weight.reductions * segments.div_ceil(lanes)) as f64;
        let cycles = kernel_cycles(
            rows * lanes,
            60.0 + 10.0 * loads,
            LOAD_CYCLES * (1.0 + loads / 4.0),
        );
        self.launch(
            join,
            Work::new(KERNEL, cycles, (weight.reductions * rows * segments * 8) as u64),
        )
    }

    /// A dense copy in the scratch.
    pub(super) fn dense_copy(&mut self, access: &Access) -> Outcome<Access> {
        let copy = self.temporary(access.dtype, &access.view.shape);
        self.fused(&copy_kernel(access, &copy)).map(|()| copy)
    }

    /// The access itself if it is contiguous and starts aligned, and otherwise a copy.
    pub(super) fn contiguous(&mut self, access: &Access) -> Outcome<Access> {
        let is_ready =
            access.view.is_contiguous() && (access.view.offset * access.dtype.size()).is_multiple_of(16);
        if is_ready {
            Ok(access.clone())
        } else {
            self.dense_copy(access)
        }
    }

    /// Gives a launch its generated code, and the arguments of that code: see `space.cu`.
    pub(super) fn space(
        &self,
        launch: &mut Launch,
        kernel: &Kernel,
        packing: Packing,
        holds_accumulator: bool,
    ) {
        let width = packing.width;
        let (rank, views) = (
            kernel.shape.len(),
            kernel.accesses.iter().map(|access| &access.view),
        );
        let outer = if kernel.row_axes == 0 {
            0
        } else {
            rank - kernel.row_axes
        };
        let last = kernel.shape[rank - 1];
        let step_of = |access: &Access| match access.view.strides[rank - 1] {
            _ if holds_accumulator && access.slot == Slot::Accumulator => Step::Held,
            stride if stride == 1 || last == 1 => Step::Consecutive,
            0 => Step::Repeated,
            _ => Step::Strided,
        };
        launch
            .define("UNROLL", packing.unroll)
            .define("IS_WHOLE", packing.is_whole);
        launch
            .define("ACCESSES", kernel.accesses.len())
            .define("WIDTH", width);
        launch
            .define("OUTER_RANK", outer.max(1))
            .define("ROW_RANK", rank - outer);
        launch
            .define("PARAMETERS", kernel.parameters.len())
            .define("INDEXED", kernel.indexed.len());
        for access in &kernel.accesses {
            launch.spans(&access.view).pointer(self.place(access));
        }
        launch
            .reaches(kernel.elements())
            .axes(views.clone(), 0..outer, outer.max(1));
        launch
            .axes(views.clone(), outer..rank - 1, 0)
            .divisor(last.div_ceil(width));
        launch
            .words
            .extend(views.map(|view| (view.strides[rank - 1] * width as isize) as u64));
        launch
            .size(last)
            .flag(kernel.accesses.iter().all(|access| is_aligned(access, width)));
        launch
            .words
            .extend(kernel.parameters.iter().map(|parameter| parameter.bits()));
        for &(axis, source) in &kernel.indexed {
            launch.indexed(axis, source);
        }
        if !kernel.indexed.is_empty() {
            launch.status();
        }
        let steps = kernel.accesses.iter().map(step_of).collect();
        launch.source.generated = Some(Generated {
            code: kernel.code.clone(),
            packing,
            steps,
        });
    }
}
