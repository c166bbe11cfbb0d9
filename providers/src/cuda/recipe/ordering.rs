//! Primitives whose results depend on the order of elements: scans, sorts and scatters.

use placewise_cost_model::Work;
use placewise_program::graph::{IndexedAxis, ReduceOp, SourceId, are_disjoint};
use placewise_program::region::Access;
use placewise_program::region::derived::{coalesce, copy_kernel};
use placewise_program::tensor::{DType, View};
use smallvec::SmallVec;

use super::{Builder, Launch, Outcome, Place, output};
use crate::cuda::prior::{KERNEL, LOAD_CYCLES, RESIDENT_THREADS, kernel_cycles};
use crate::cuda::source::{Define, THREADS, Template};

const SPARSE_RATIO: usize = 64;

/// The work of a kernel whose threads each make this many loads, one after another.
fn loading(threads: usize, loads: usize, bytes: usize) -> Work {
    let cycles = kernel_cycles(
        threads,
        30.0 + 15.0 * loads as f64,
        LOAD_CYCLES * (1.0 + loads as f64 / 3.0),
    );
    Work::new(KERNEL, cycles, bytes as u64)
}

/// Two copies of the keys, and of their positions, for a sort's rounds to alternate between.
struct Sorting {
    keys: [Place; 2],
    positions: [Place; 2],
}

impl Builder {
    pub(super) fn scan(&mut self, input: &Access) -> Outcome {
        let (view, rank) = (&input.view, input.view.rank());
        let (len, step) = (view.shape[rank - 1], view.strides[rank - 1]);
        let rows = view.len() / len;
        let lanes = if len <= 8 || step.abs() != 1 && rows >= RESIDENT_THREADS / 16 {
            1
        } else {
            32
        };
        let filling = (RESIDENT_THREADS / (lanes * rows)).clamp(1, 4096);
        let segment_len = if lanes == 1 {
            len
        } else {
            len.div_ceil(filling).max(1024).next_multiple_of(32)
        };
        let segments = len.div_ceil(segment_len);
        let (threads, outer) = (rows * segments * lanes, coalesce(&[view], rank - 1));
        let sums = self.scratch(if segments > 1 { rows * segments * 8 } else { 0 });
        for only_sums in [true, false]
            .into_iter()
            .filter(|&only_sums| segments > 1 || !only_sums)
        {
            let mut launch = Launch::new(Template::Scan, threads.div_ceil(THREADS));
            let total = if input.dtype.is_float() {
                DType::F64
            } else {
                input.dtype
            };
            launch
                .define_type("T", input.dtype)
                .define_type("TOTAL", total)
                .define("RANK", outer[0].rank().max(2));
            launch
                .flag(only_sums)
                .size(rows)
                .size(len)
                .size(lanes)
                .divisor(segments)
                .size(segment_len);
            launch
                .pointer(sums)
                .pointer(self.place(input))
                .stride(step)
                .spans(view)
                .reaches(threads.max(view.len()));
            launch
                .axes(outer.iter(), 0..outer[0].rank(), 2)
                .pointer(self.outputs[0]);
            let bytes = view.len() * input.dtype.size() * if only_sums { 1 } else { 2 };
            self.launch(
                launch,
                loading(threads, 2 * len.min(segment_len).div_ceil(lanes), bytes),
            )?;
        }
        Ok(())
    }

    pub(super) fn arg_sort(&mut self, input: &Access, count: usize, descending: bool) -> Outcome {
        let (len, view) = (input.view.len(), input.view.coalesced());
        let sorting = self.sorting(len);
        let mut launch = Launch::new(Template::SortKeys, len.div_ceil(THREADS));
        launch
            .define_type("T", input.dtype)
            .define("RANK", view.rank().max(2))
            .spans(&view);
        launch.size(len).flag(descending).pointer(self.place(input));
        launch
            .axes([&view].into_iter(), 0..view.rank(), 2)
            .pointer(sorting.keys[0]);
        self.launch(launch, loading(len, 1, len * (input.dtype.size() + 8)))?;
        let row_len = input.view.shape[input.view.rank() - 1];
        self.merge(&sorting, len, row_len, count, self.outputs[0])
            .map(drop)
    }

    fn sorting(&mut self, len: usize) -> Sorting {
        let [keys, positions] = [(); 2].map(|()| [(); 2].map(|()| self.scratch(len * 8)));
        Sorting { keys, positions }
    }

    /// Sorts each row of the first keys, and writes the positions of its first `count` to `result`. Returns where
    /// the sorted keys are.
    fn merge(
        &mut self,
        sorting: &Sorting,
        len: usize,
        row_len: usize,
        count: usize,
        result: Place,
    ) -> Outcome<Place> {
        let (mut run, mut from) = (1, 0);
        loop {
            // Short runs cost little to search, so more of them are merged at once.
            let ways = if run.min(count) <= 4 { 32 } else { 8 };
            let group = row_len.min(run * ways);
            let is_last = group == row_len;
            let mut launch = Launch::new(Template::Merge, len.div_ceil(THREADS));
            launch
                .size(len)
                .size(count)
                .divisor(row_len)
                .divisor(group)
                .divisor(run);
            launch
                .pointer(sorting.keys[from])
                .pointer(sorting.positions[from])
                .pointer(sorting.keys[1 - from]);
            launch.pointer(if is_last {
                result
            } else {
                sorting.positions[1 - from]
            });
            launch.size(if is_last { count } else { row_len });
            let kept = (len / run * run.min(count)).max(1);
            self.launch(
                launch,
                loading(
                    kept,
                    group.div_ceil(run) * (1 + run.min(count).ilog2() as usize),
                    kept * 32,
                ),
            )?;
            (run, from) = (group, 1 - from);
            if is_last {
                return Ok(sorting.keys[from]);
            }
        }
    }

    pub(super) fn scatter(
        &mut self,
        operands: &[Access],
        base: &View,
        axes: &[IndexedAxis],
        combine: Option<ReduceOp>,
        source: SourceId,
    ) -> Outcome {
        let (data, len) = (&operands[0], base.len());
        if !self.recipe.is_in_place {
            self.fused(&copy_kernel(data, &output(data.dtype, &data.view.shape)))?;
        }
        let scatter = Scatter {
            operands,
            base,
            axes,
            combine,
            source,
        };
        if are_disjoint(base, operands[2..].iter().map(|index| &index.view)) {
            return self.scatter_phase(&scatter, Phase::Direct, self.outputs[0], self.outputs[0]);
        }
        // Competing needs a word for each element of the data, which a few updates of much data do not repay.
        let is_sparse = self.recipe.is_in_place && len < data.view.len() / SPARSE_RATIO;
        if combine.is_none() && !is_sparse {
            let (targets, winners) = (self.scratch(len * 8), self.scratch(data.view.len() * 8));
            let phases = [Phase::Enter, Phase::Compete, Phase::Write];
            return phases
                .into_iter()
                .try_for_each(|phase| self.scatter_phase(&scatter, phase, targets, winners));
        }
        let (sorting, order) = (self.sorting(len), self.scratch(len * 8));
        self.scatter_phase(&scatter, Phase::Aim, sorting.keys[0], order)?;
        let targets = self.merge(&sorting, len, len, len, order)?;
        self.scatter_phase(&scatter, Phase::Fold, targets, order)
    }

    fn scatter_phase(
        &mut self,
        scatter: &Scatter<'_>,
        phase: Phase,
        targets: Place,
        order: Place,
    ) -> Outcome {
        let Scatter {
            operands,
            base,
            axes,
            combine,
            source,
        } = *scatter;
        let (data, updates, len) = (&operands[0], &operands[1], base.len());
        let views: SmallVec<[_; 4]> = [base]
            .into_iter()
            .chain(operands[1..].iter().map(|access| &access.view))
            .collect();
        let views = coalesce(&views, base.rank());
        let mut launch = Launch::new(Template::Scatter, len.div_ceil(THREADS));
        launch
            .define_type("T", data.dtype)
            .define("RANK", views[0].rank().max(2))
            .define("INDEXED", axes.len());
        if let Some(op) = combine {
            launch.define_as("FOLD_OP", Define::Fold(op));
        }
        launch
            .word(phase as u64)
            .size(len)
            .pointer(targets)
            .pointer(order)
            .pointer(self.outputs[0])
            .size(base.offset);
        launch
            .pointer(self.place(updates))
            .spans(&updates.view)
            .reaches(data.view.len());
        launch.axes(views.iter(), 0..views[0].rank(), 2);
        for (index, &axis) in operands[2..].iter().zip(axes) {
            launch
                .spans(&index.view)
                .pointer(self.place(index))
                .flag(index.dtype == DType::I64)
                .indexed(axis, source);
        }
        if !axes.is_empty() {
            launch.status();
        }
        // Updates that share a target are folded by one thread.
        let shared = if phase == Phase::Fold {
            len.div_ceil(data.view.len())
        } else {
            1
        };
        let loads = if phase == Phase::Direct { 1 } else { 3 * shared };
        self.launch(launch, loading(len / shared, loads, len * 24))
    }
}

/// `scatter.cu` has these values as constants.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    Aim = 0,
    Enter = 1,
    Compete = 2,
    Write = 3,
    Fold = 4,
    Direct = 5,
}

/// See [`Primitive::Scatter`](placewise_program::graph::Primitive::Scatter).
struct Scatter<'a> {
    operands: &'a [Access],
    base: &'a View,
    axes: &'a [IndexedAxis],
    combine: Option<ReduceOp>,
    source: SourceId,
}
