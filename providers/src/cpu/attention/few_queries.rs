//! Attention for too few queries to fill a vector, as in a decoder's step. Vectors lie along the keys and the values.
//!
//! The time goes on reading the cache, so the query heads that share it take each block of it in turn.

use std::ops::Range;

use placewise_cost_model::Work;
use placewise_program::graph::Softmax;
use placewise_program::region::SoftmaxAttention;
use placewise_program::tensor::DType;

use super::softmax::OnlineSoftmax;
use super::{KeyCount, Operand};
use crate::contract::{Buffers, Executable, Fault, Queue, own_queue};
use crate::cpu::blockwise::division::is_balanced;
use crate::cpu::convert::Conversion;
use crate::cpu::gemm::Gemm;
use crate::cpu::grid::{Grid, Transfer};
use crate::cpu::offers::Estimate;
use crate::cpu::queue::{CpuQueue, Sharing};
use crate::cpu::simd::{Float, Isa, Quad, Routine, Vector};
use crate::cpu::stack::Stack;
use crate::cpu::{Machine, prior};

const SIZE: usize = size_of::<f32>();
/// The keys in a block, which stays in the L1 cache.
const BLOCK_KEYS: usize = 64;

pub(in crate::cpu) struct FewQueries {
    queries: Operand,
    keys: Operand,
    values: Operand,
    bias: Option<Operand>,
    result: Stack,
    dtype: DType,
    softmax: Softmax,
    key_count: KeyCount,
    query_count: usize,
    key_width: usize,
    value_width: usize,
    tasks: usize,
    /// The query heads in a task, which have the same keys and values.
    heads_in_task: usize,
    gemm: Gemm,
    threads: usize,
    traffic_bytes: usize,
}

/// The parts of one task's workspace. The first three have a line for each of its queries.
struct Workspace {
    queries: Grid,
    scores: Grid,
    sums: Grid,
    /// One query's bias.
    bias: Grid,
    /// Keys or values that are not contiguous `f32` where they lie.
    block: *mut u8,
    end: *mut u8,
}

impl FewQueries {
    /// `None` if the queries fill half a vector.
    pub fn new(attention: &SoftmaxAttention, Machine { processor, threads }: Machine) -> Option<Self> {
        let SoftmaxAttention {
            queries,
            keys,
            values,
            bias,
            result,
            softmax,
            ..
        } = attention;
        let &[batch, key_heads, group, query_count, key_width] = &queries.view.shape[..] else {
            return None;
        };
        let gemm = Gemm::new(processor, DType::F32, DType::F32);
        if query_count >= gemm.lanes() / 2 {
            return None;
        }
        let is_shared = keys.view.strides[2] == 0 && values.view.strides[2] == 0;
        let heads_in_task = if is_shared && is_balanced(batch * key_heads, threads) {
            group
        } else {
            1
        };
        let accesses = [queries, keys, values, result].into_iter().chain(bias);
        Some(Self {
            queries: Operand::new(queries, processor),
            keys: Operand::new(keys, processor),
            values: Operand::new(values, processor),
            bias: bias.as_ref().map(|bias| Operand::new(bias, processor)),
            result: Stack::of_matrices(result),
            dtype: queries.dtype,
            softmax: *softmax,
            key_count: KeyCount::of(attention),
            query_count,
            key_width,
            value_width: values.view.shape[4],
            tasks: batch * key_heads * group / heads_in_task,
            heads_in_task,
            gemm,
            threads,
            traffic_bytes: accesses
                .map(|access| access.view.distinct_len() * access.dtype.size())
                .sum(),
        })
    }

    pub fn estimate(&self) -> Estimate {
        /// The work on one score besides its multiply-adds: joining a vector's lanes, and the exponential.
        const EACH_SCORE: usize = 100;
        let scores = self.tasks * self.rows() * self.key_count.most;
        let operations = scores as f64 * (2 * (self.key_width + self.value_width) + EACH_SCORE) as f64;
        Estimate::new([Work::new(prior::MATMUL, operations, self.traffic_bytes as u64)
            .with_threads(self.threads.min(self.tasks) as u32)])
    }

    /// The queries in a task.
    fn rows(&self) -> usize {
        self.heads_in_task * self.query_count
    }

    fn workspace(&self, start: *mut u8) -> Workspace {
        let mut next = start;
        let mut take = |lines: usize, pitch: usize| {
            let grid = Grid::dense(next, pitch, SIZE);
            next = grid.at(lines, 0);
            grid
        };
        Workspace {
            queries: take(self.rows(), self.key_width),
            scores: take(self.rows(), self.key_count.most),
            sums: take(self.rows(), self.value_width),
            bias: take(1, self.key_count.most),
            block: take(BLOCK_KEYS, self.key_width.max(self.value_width)).start,
            end: next,
        }
    }

    /// Some keys or values as contiguous lines of `f32`, copied to `room` if they are not that already.
    unsafe fn block(
        &self,
        operand: &Operand,
        matrix: Grid,
        keys: &Range<usize>,
        width: usize,
        room: *mut u8,
    ) -> Grid {
        let from = matrix.from(keys.start, 0);
        if self.dtype == DType::F32 && from.column == SIZE as isize {
            return from;
        }
        let to = Grid::dense(room, width, SIZE);
        // SAFETY: the caller promises these lines, and the room holds a block of them.
        unsafe {
            operand.to_floats.run(Transfer {
                to,
                from,
                lines: keys.len(),
                width,
            })
        };
        to
    }

    unsafe fn task(&self, buffers: &Buffers<'_>, task: usize, workspace: *mut u8) {
        let (workspace, first_head, processor) = (
            self.workspace(workspace),
            task * self.heads_in_task,
            self.gemm.processor,
        );
        let (lines, of_task) = (self.query_count, |operand: &Operand| {
            operand.stack.matrix(buffers, first_head)
        });
        // SAFETY: the buffers are the region's, each task has its own heads, and the workspace was sized for them.
        unsafe {
            let count = self.key_count.read(buffers);
            let seen_by = |query: usize| {
                self.softmax
                    .causal
                    .map_or(count, |offset| count.min(offset.saturating_add(query + 1)))
            };
            let blocks = || {
                (0..seen_by(lines - 1))
                    .step_by(BLOCK_KEYS)
                    .map(|first| first..count.min(first + BLOCK_KEYS))
            };
            for head in 0..self.heads_in_task {
                let (from, to) = (
                    self.queries.stack.matrix(buffers, first_head + head),
                    workspace.queries.from(head * lines, 0),
                );
                self.queries.to_floats.run(Transfer {
                    to,
                    from,
                    lines,
                    width: self.key_width,
                });
            }
            for keys in blocks() {
                let block = self.block(
                    &self.keys,
                    of_task(&self.keys),
                    &keys,
                    self.key_width,
                    workspace.block,
                );
                let sizes = (self.rows(), self.key_width, keys.len());
                self.gemm.dots(
                    workspace.queries,
                    block.transposed(),
                    workspace.scores.from(0, keys.start),
                    sizes,
                );
            }
            for row in 0..self.rows() {
                let seen = seen_by(row % lines);
                if let Some(bias) = &self.bias {
                    let from = bias
                        .stack
                        .matrix(buffers, first_head + row / lines)
                        .from(row % lines, 0);
                    bias.to_floats.run(Transfer {
                        to: workspace.bias,
                        from,
                        lines: 1,
                        width: seen,
                    });
                }
                let scores = Row {
                    scores: workspace.scores.at(row, 0),
                    bias: self.bias.as_ref().map(|_| workspace.bias.at(0, 0)),
                    len: seen,
                    softmax: self.softmax,
                };
                processor.compile::<RowSoftmax, _, _>()(&scores, &());
            }
            workspace
                .sums
                .start
                .write_bytes(0, self.rows() * self.value_width * SIZE);
            for keys in blocks() {
                let values = self.block(
                    &self.values,
                    of_task(&self.values),
                    &keys,
                    self.value_width,
                    workspace.block,
                );
                for row in 0..self.rows() {
                    let terms = Terms {
                        weights: workspace.scores.at(row, keys.start),
                        values,
                        lines: seen_by(row % lines).min(keys.end).saturating_sub(keys.start),
                        width: self.value_width,
                        sums: workspace.sums.at(row, 0),
                    };
                    processor.compile::<WeightedSum, _, _>()(&terms, &());
                }
            }
            for head in 0..self.heads_in_task {
                let (from, to) = (
                    workspace.sums.from(head * lines, 0),
                    self.result.matrix(buffers, first_head + head),
                );
                Conversion::new(processor, DType::F32, self.dtype, 0).run(Transfer {
                    to,
                    from,
                    lines,
                    width: self.value_width,
                });
            }
        }
    }
}

// SAFETY: it touches only the buffers that it is given, and writes every byte of its outputs.
unsafe impl Executable for FewQueries {
    unsafe fn run(&self, queue: &mut dyn Queue, buffers: Buffers<'_>) -> Result<(), Fault> {
        let sharing = Sharing {
            threads: self.threads,
            tasks: self.tasks,
            workspace_bytes: self.workspace(std::ptr::null_mut()).end.addr(),
        };
        own_queue::<CpuQueue>(queue)?.share(sharing, &|task, workspace| {
            // SAFETY: the caller's promise.
            unsafe { self.task(&buffers, task, workspace) };
            Ok(())
        })
    }
}

/// One query's dot products.
struct Row {
    scores: *mut f32,
    bias: Option<*mut f32>,
    len: usize,
    softmax: Softmax,
}

/// Turns dot products into probabilities where they lie.
struct RowSoftmax;

impl Routine<Row> for RowSoftmax {
    #[inline(always)]
    unsafe fn run<I: Isa>(
        &Row {
            scores,
            bias,
            len,
            softmax,
        }: &Row,
        _: &(),
    ) {
        let (lowest, zero) = (I::F32::of(f64::NEG_INFINITY), I::F32::of(0.0));
        let (mut peak, mut total) = (lowest, zero);
        // SAFETY: the caller promises `len` scores, and as much bias.
        unsafe {
            for first in (0..len).step_by(I::F32::LANES) {
                let (at, count) = (scores.add(first), I::F32::LANES.min(len - first));
                let mut score = I::F32::load_first(at, count, zero) * I::F32::of(softmax.scale.to_f64());
                if let Some(bias) = bias {
                    score = score + I::F32::load_first(bias.add(first), count, zero);
                }
                score.store_first(at, count);
                // A NaN is left out of the peak, and reaches the total instead.
                peak = I::F32::load_first(at, count, lowest).max_or(peak);
            }
            for level in 0..I::F32::LANES.ilog2() {
                peak = peak.max_or(peak.exchange(1 << level));
            }
            let shift = I::F32::select(peak.equals(lowest), zero, peak);
            for first in (0..len).step_by(I::F32::LANES) {
                let (at, count) = (scores.add(first), I::F32::LANES.min(len - first));
                let power = OnlineSoftmax::exp(I::F32::load_first(at, count, lowest) - shift);
                power.store_first(at, count);
                total = total + power;
            }
            for level in 0..I::F32::LANES.ilog2() {
                total = total + total.exchange(1 << level);
            }
            let is_zeroed = softmax.zeroes_masked_rows && total.first() == 0.0;
            let share = if is_zeroed { 0.0 } else { total.first().recip() };
            for power in std::slice::from_raw_parts_mut(scores, len) {
                *power *= share;
            }
        }
    }
}

/// A block of values, each with its weight.
struct Terms {
    weights: *mut f32,
    values: Grid,
    lines: usize,
    width: usize,
    sums: *mut f32,
}

/// Adds the terms to the sums.
struct WeightedSum;

impl Routine<Terms> for WeightedSum {
    #[inline(always)]
    unsafe fn run<I: Isa>(terms: &Terms, _: &()) {
        let whole = terms.width - terms.width % Quad::<I::F32>::LANES;
        // SAFETY: the caller promises the weights, and `width` elements of the sums and of each line.
        unsafe {
            for column in (0..whole).step_by(Quad::<I::F32>::LANES) {
                let mut sum = Quad::<I::F32>::of(0.0);
                for line in 0..terms.lines {
                    let weight = Quad::splat(terms.weights.add(line).read());
                    sum = Quad::<I::F32>::load(terms.values.at(line, column)).mul_add(weight, sum);
                }
                (Quad::<I::F32>::load(terms.sums.add(column)) + sum).store(terms.sums.add(column));
            }
            for column in (whole..terms.width).step_by(I::F32::LANES) {
                let (zero, count) = (I::F32::of(0.0), I::F32::LANES.min(terms.width - column));
                let mut sum = zero;
                for line in 0..terms.lines {
                    let weight = I::F32::splat(terms.weights.add(line).read());
                    sum = I::F32::load_first(terms.values.at(line, column), count, zero).mul_add(weight, sum);
                }
                let at = terms.sums.add(column);
                (I::F32::load_first(at, count, zero) + sum).store_first(at, count);
            }
        }
    }
}
