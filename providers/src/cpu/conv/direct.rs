//! Convolution as a GEMM whose left rows are windows on the input, so that no im2col matrix is made.
//!
//! With the channels last, one row of a window is a contiguous run of the input. The tiles walk those runs.

use std::ops::Range;

use placewise_program::region::{Conv, Region};
use placewise_program::tensor::DType;
use smallvec::SmallVec;

use super::filters::{Filters, Tap};
use super::geometry::{Geometry, Padder};
use crate::contract::Buffers;
use crate::cpu::blockwise::{Block, BlockKernel, Tiling};
use crate::cpu::gemm::{Arithmetic, Gemm, RowStarts, Segment, StoredMatrix, StoredOperands, WeightSource};
use crate::cpu::grid::Grid;
use crate::cpu::simd::Processor;
use crate::cpu::weights::{Form, Packing};

pub(in crate::cpu) struct DirectConv {
    geometry: Geometry,
    filters: Filters,
    groups: usize,
    /// One group's filters, with K in the order of the window's rows, its columns and the channels.
    matrix: StoredMatrix,
    packing: Packing,
    /// `None` if tiles can read the input where it is.
    padder: Option<Padder>,
    /// The runs in one row of the window: one, unless the taps are dilated.
    runs_in_row: usize,
    /// A run is rounded up to whole steps. What it then takes from the next position meets weights of zero.
    run_steps: usize,
    block_steps: usize,
    block_width: usize,
}

impl DirectConv {
    /// For constant weights, and sums in `f32` or of 8-bit integers.
    pub fn new(region: &Region, conv: &Conv, processor: Processor) -> Option<Self> {
        if conv.dtype != DType::F32 && conv.input.dtype.size() != 1 {
            return None;
        }
        let geometry = Geometry::new(&conv.input, &conv.window)?;
        let filters = Filters::new(&conv.weights, processor);
        let gemm = Gemm::new(processor, conv.input.dtype, filters.dtype).for_stored();
        // `Dot16` has room to subtract the zero point. `Dot8` pads with it, and corrects the sums.
        let (shift, left_excess) = match gemm.arithmetic {
            Arithmetic::Dot8 => (gemm.left_shift(), gemm.left_shift() + conv.input_zero_point),
            _ => (-conv.input_zero_point, 0),
        };
        let runs_in_row = if geometry.width.dilation == 1 {
            1
        } else {
            geometry.width.size
        };
        let run_len = geometry.width.size / runs_in_row * filters.channels;
        let steps = geometry.height.size * runs_in_row * gemm.steps(run_len);
        let matrix = StoredMatrix {
            gemm,
            steps,
            columns: filters.count / conv.groups,
            left_excess,
        };
        let reads_in_place = geometry.is_pointwise()
            && geometry.has_contiguous_channels()
            && geometry.dtype == gemm.left_form()
            && run_len.is_multiple_of(gemm.step_len());
        let padder = Padder::new(
            processor,
            geometry.dtype,
            gemm.left_form(),
            shift,
            left_excess as u8,
        );
        let (form, view) = (Form::Filters { matrix, run_len }, conv.weights.view.clone());
        let block_steps = steps.div_ceil(steps.div_ceil(gemm.block_steps()));
        Some(Self {
            packing: Packing::new(region, filters.slot, view, form, conv.groups * matrix.bytes())?,
            geometry,
            filters,
            groups: conv.groups,
            matrix,
            padder: (!reads_in_place).then_some(padder),
            runs_in_row,
            run_steps: gemm.steps(run_len),
            block_steps,
            block_width: gemm.block_width(block_steps, 512),
        })
    }

    /// The parts of a window that some of the filters' steps meet.
    fn segments(&self, input: Grid, steps: &Range<usize>) -> SmallVec<[Segment; 8]> {
        let mut segments = SmallVec::new();
        for run in steps.start / self.run_steps..steps.end.div_ceil(self.run_steps) {
            let y = run / self.runs_in_row * self.geometry.height.dilation;
            let x = run % self.runs_in_row * self.geometry.width.dilation;
            let first = run * self.run_steps;
            let met = steps.start.max(first)..steps.end.min(first + self.run_steps);
            let skipped = (met.start - first) * self.matrix.gemm.size();
            let offset = y as isize * input.line + x as isize * input.column + skipped as isize;
            segments.push(Segment {
                offset,
                steps: met.len(),
            });
        }
        segments
    }

    fn widened_bytes(&self) -> usize {
        self.matrix.workspace_bytes(self.block_steps, self.block_width)
    }

    /// Works out some of one group's filters.
    unsafe fn run_group(&self, buffers: &Buffers<'_>, block: &Block, group: usize, filters: Range<usize>) {
        let (geometry, channels) = (&self.geometry, self.filters.channels);
        let area = geometry.area(block.matrix, &block.rows);
        let mut input = geometry.input(buffers, &area, group * channels);
        // SAFETY: the workspace has room for widened panels and then the padded copy. Every window lies in that copy,
        // or in the input if there is none.
        unsafe {
            if let Some(padder) = &self.padder {
                input = padder.copy(
                    geometry,
                    &area,
                    input,
                    channels,
                    block.workspace.add(self.widened_bytes()),
                );
            }
            let starts = Grid {
                start: input.start,
                line: input.line * geometry.height.stride as isize,
                column: input.column * geometry.width.stride as isize,
            };
            let rows = RowStarts {
                grid: starts,
                copy: None,
                run: area.x.len(),
                count: block.rows.len(),
            };
            for first in filters.clone().step_by(self.block_width) {
                for step in (0..self.matrix.steps).step_by(self.block_steps) {
                    let steps = step..self.matrix.steps.min(step + self.block_steps);
                    let operands = StoredOperands {
                        rows,
                        segments: &self.segments(input, &steps),
                        steps,
                        columns: first..filters.end.min(first + self.block_width),
                        result: block
                            .result
                            .from(0, group * self.matrix.columns + first - block.columns.start),
                    };
                    self.matrix.multiply(
                        block.packed.add(group * self.matrix.bytes()),
                        &operands,
                        block.workspace,
                    );
                }
            }
        }
    }
}

impl BlockKernel for DirectConv {
    fn tiling(&self) -> Tiling {
        let column_unit = if self.groups == 1 {
            self.matrix.gemm.panel()
        } else {
            self.matrix.columns
        };
        Tiling {
            column_unit,
            block_width: self.block_width,
            ..self.geometry.tiling(self.filters.count)
        }
    }

    fn family(&self) -> &'static str {
        self.matrix.gemm.family()
    }

    fn operations(&self, rows: usize, columns: usize) -> f64 {
        let (groups, columns) = (
            columns.div_ceil(self.matrix.columns),
            columns.min(self.matrix.columns),
        );
        let area = self.geometry.area(0, &(0..rows));
        let padding = self.padder.map_or(0.0, |padder| {
            padder.operations(&self.geometry, &area, self.filters.channels)
        });
        let multiplying = self.matrix.gemm.operations(rows, self.matrix.steps, columns);
        groups as f64 * (2.0 * padding + multiplying + self.matrix.widening_operations(rows, columns))
    }

    fn operand_bytes(&self) -> usize {
        let weights = self.filters.count * self.filters.channels * self.geometry.taps();
        self.geometry.input_bytes + weights * self.filters.dtype.size()
    }

    fn workspace_bytes(&self, rows: usize, _: usize) -> usize {
        let area = self.geometry.area(0, &(0..rows));
        self.widened_bytes()
            + self.padder.map_or(0, |padder| {
                padder.bytes(&self.geometry, &area, self.filters.channels)
            })
    }

    fn packing(&self) -> Option<Packing> {
        Some(self.packing.clone())
    }

    unsafe fn pack(&self, weight: *mut u8, to: *mut u8) {
        let (taps_in_run, mut rows) = (self.geometry.width.size / self.runs_in_row, Vec::new());
        for y in 0..self.geometry.height.size {
            for x in 0..self.geometry.width.size {
                rows.extend(
                    (0..self.filters.channels)
                        .map(|channel| Some(self.filters.offset(0, Tap { channel, y, x }))),
                );
                if (x + 1).is_multiple_of(taps_in_run) {
                    rows.resize(rows.len().next_multiple_of(self.matrix.gemm.step_len()), None);
                }
            }
        }
        let column_stride = self.filters.filter_stride();
        for group in 0..self.groups {
            let start = weight.wrapping_offset((group * self.matrix.columns) as isize * column_stride);
            let source = WeightSource {
                start,
                column_stride,
                rows: &rows,
            };
            // SAFETY: the offsets are those of the group's weights, and the caller promises room for every group.
            unsafe { self.matrix.pack(&source, to.add(group * self.matrix.bytes())) };
        }
    }

    unsafe fn run(&self, buffers: &Buffers<'_>, block: &Block) {
        let (columns, each) = (&block.columns, self.matrix.columns);
        for group in columns.start / each..columns.end.div_ceil(each) {
            let filters = columns.start.saturating_sub(group * each)..each.min(columns.end - group * each);
            // SAFETY: the caller's promise.
            unsafe { self.run_group(buffers, block, group, filters) };
        }
    }
}
