//! Attention with an online softmax, which takes the keys a block at a time and skips those that a causal mask hides.
//!
//! Everything is transposed, so that vectors lie along the queries. The scores then come out as panels that the second
//! matmul takes as they are, and the softmax needs no sum across a vector.

use std::ops::Range;

use placewise_cost_model::Work;
use placewise_program::graph::Softmax;
use placewise_program::region::{Access, SoftmaxAttention};
use placewise_program::tensor::DType;

use super::softmax::{OnlineSoftmax, Scores, State};
use super::{KeyCount, Operand};
use crate::contract::{Buffers, Executable, Fault, Queue, own_queue};
use crate::cpu::blockwise::division::{Cut, is_balanced};
use crate::cpu::convert::Conversion;
use crate::cpu::gemm::{Gemm, Operands, RowStarts, Segment};
use crate::cpu::grid::{Grid, Transfer};
use crate::cpu::offers::Estimate;
use crate::cpu::queue::{CpuQueue, Sharing};
use crate::cpu::stack::Stack;
use crate::cpu::{Machine, prior};

const SIZE: usize = size_of::<f32>();
/// The keys in a block. Their scores for one panel of queries fit the L1 cache.
const BLOCK_KEYS: usize = 96;
/// The queries in a task, which share the copies of each block of keys and values.
const MOST_QUERIES: usize = 256;
/// The longest key or value. A key's elements are summed in one sequence.
const MOST_WIDTH: usize = 512;

pub(in crate::cpu) struct FlashAttention {
    queries: Stack,
    keys: Operand,
    values: Operand,
    bias: Option<Operand>,
    result: Stack,
    dtype: DType,
    softmax: Softmax,
    heads: usize,
    key_count: KeyCount,
    key_width: usize,
    value_width: usize,
    tasks_in_head: Cut,
    gemm: Gemm,
    threads: usize,
    traffic_bytes: usize,
}

/// The parts of one task's workspace.
struct Workspace {
    /// These four hold one block of keys: the keys, the values, and then a panel each of scores and of the bias.
    keys: Grid,
    values: Grid,
    scores: Grid,
    bias: Grid,
    /// For each panel of queries: the queries, their weighted sums of values, their peaks and their totals.
    panels: *mut u8,
    panel_bytes: usize,
}

impl FlashAttention {
    /// `None` if the queries are too few to fill a vector, or the heads too wide.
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
        let (&[.., query_count, key_width], &[.., value_width]) =
            (&queries.view.shape[..], &values.view.shape[..])
        else {
            return None;
        };
        let gemm = Gemm::new(processor, DType::F32, DType::F32);
        if query_count < gemm.lanes() / 2 || key_width.max(value_width) > MOST_WIDTH {
            return None;
        }
        let heads = queries.view.shape[..3].iter().product::<usize>();
        let mut tasks_in_head = Cut::new(query_count, gemm.panel(), MOST_QUERIES);
        while !is_balanced(heads * tasks_in_head.parts, threads) && tasks_in_head.can_refine() {
            tasks_in_head.parts += 1;
        }
        let operand = |access: &Access| Operand::new(access, processor);
        let accesses = [queries, keys, values, result].into_iter().chain(bias);
        Some(Self {
            queries: Stack::of_matrices(queries),
            keys: operand(keys),
            values: operand(values),
            bias: bias.as_ref().map(operand),
            result: Stack::of_matrices(result),
            dtype: queries.dtype,
            softmax: *softmax,
            heads,
            key_count: KeyCount::of(attention),
            key_width,
            value_width,
            tasks_in_head,
            gemm,
            threads,
            traffic_bytes: accesses
                .map(|access| access.view.distinct_len() * access.dtype.size())
                .sum(),
        })
    }

    /// The keys that some of these queries see.
    fn visible_keys(&self, queries: &Range<usize>) -> usize {
        self.softmax.causal.map_or(self.key_count.most, |offset| {
            queries.end.saturating_add(offset).min(self.key_count.most)
        })
    }

    pub fn estimate(&self) -> Estimate {
        /// The simple operations on one score, which are mostly its exponential.
        const SOFTMAX: f64 = 9.0;
        let (widths, tasks) = (
            self.key_width + self.value_width,
            self.heads * self.tasks_in_head.parts,
        );
        let (mut multiplying, mut scores) = (0.0, 0.0);
        for part in 0..self.tasks_in_head.parts {
            let queries = self.tasks_in_head.part(part);
            let keys = self.visible_keys(&(0..(queries.start + queries.end + self.gemm.panel()) / 2));
            let copying = 4.0 * ((keys + 2 * queries.len()) * widths) as f64;
            multiplying += self.gemm.operations(keys, widths, queries.len()) + copying;
            scores += keys as f64 * queries.len().next_multiple_of(self.gemm.lanes()) as f64;
        }
        let work = Work::new(
            prior::MATMUL,
            self.heads as f64 * multiplying,
            self.traffic_bytes as u64,
        );
        let mut estimate = Estimate::new([work.with_threads(self.threads.min(tasks) as u32)]);
        estimate.add_within(prior::ELEMENTWISE, self.heads as f64 * scores * SOFTMAX);
        estimate
    }

    fn workspace(&self, start: *mut u8) -> Workspace {
        let mut next = start;
        let mut take = |pitch: usize| {
            let grid = Grid::dense(next, pitch, SIZE);
            next = grid.at(BLOCK_KEYS, 0);
            grid
        };
        let panel = self.gemm.panel();
        // The values' room also holds a panel of the result on its way to a narrower type.
        let [keys, values, scores, bias] = [self.key_width, self.value_width, panel, panel].map(&mut take);
        let panel_bytes = (self.key_width + self.value_width + 2) * panel * SIZE;
        Workspace {
            keys,
            values,
            scores,
            bias,
            panels: next,
            panel_bytes,
        }
    }

    fn state(&self, workspace: &Workspace, index: usize) -> State {
        let queries = Grid::dense(
            workspace.panels.wrapping_add(index * workspace.panel_bytes),
            self.gemm.panel(),
            SIZE,
        );
        let sums = queries.from(self.key_width, 0);
        State {
            queries,
            sums,
            peaks: sums.at(self.value_width, 0),
            totals: sums.at(self.value_width + 1, 0),
        }
    }

    unsafe fn task(&self, buffers: &Buffers<'_>, task: usize, workspace: *mut u8) {
        // Under a causal mask the last queries have the most work, so they start first.
        let (head, parts) = (task / self.tasks_in_head.parts, self.tasks_in_head.parts);
        let (queries, workspace) = (
            self.tasks_in_head.part(parts - 1 - task % parts),
            self.workspace(workspace),
        );
        let panels = || {
            let starts = queries.clone().step_by(self.gemm.panel()).enumerate();
            starts.map(|(index, first)| {
                (
                    self.state(&workspace, index),
                    first..queries.end.min(first + self.gemm.panel()),
                )
            })
        };
        let packer = Gemm::new(self.gemm.processor, DType::F32, self.dtype);
        // SAFETY: the buffers are the region's, each task has its own queries, and the workspace was sized for them.
        unsafe {
            let visible = self.visible_keys(&queries).min(self.key_count.read(buffers));
            for (state, queries) in panels() {
                let from = self
                    .queries
                    .matrix(buffers, head)
                    .from(queries.start, 0)
                    .transposed();
                packer.pack(from, self.key_width, queries.len(), state.queries.start);
            }
            for first in (0..visible).step_by(BLOCK_KEYS) {
                let lines = BLOCK_KEYS.min(visible - first);
                for (operand, to, width) in [
                    (&self.keys, workspace.keys, self.key_width),
                    (&self.values, workspace.values, self.value_width),
                ] {
                    let from = operand.stack.matrix(buffers, head).from(first, 0);
                    operand.to_floats.run(Transfer {
                        to,
                        from,
                        lines,
                        width,
                    });
                }
                for (state, queries) in panels() {
                    let keys = first..self.visible_keys(&queries).min(first + lines);
                    if !keys.is_empty() {
                        let bias = self.copy_bias(buffers, head, &queries, &keys, workspace.bias);
                        self.attend(&workspace, state, bias, queries, keys);
                    }
                }
            }
            for (state, queries) in panels() {
                self.finish(
                    &workspace,
                    state,
                    self.result.matrix(buffers, head).from(queries.start, 0),
                    queries.len(),
                );
            }
        }
    }

    /// The bias with a line for each key. If it is the same for every query, its columns are 0 apart.
    unsafe fn copy_bias(
        &self,
        buffers: &Buffers<'_>,
        head: usize,
        queries: &Range<usize>,
        keys: &Range<usize>,
        room: Grid,
    ) -> Option<Grid> {
        let bias = self.bias.as_ref()?;
        let from = bias.stack.matrix(buffers, head).from(queries.start, keys.start);
        // SAFETY: the caller promises these queries and keys, and the room holds a block of them.
        unsafe {
            if from.line == 0 {
                bias.to_floats.run(Transfer {
                    to: room,
                    from,
                    lines: 1,
                    width: keys.len(),
                });
                return Some(Grid {
                    line: SIZE as isize,
                    column: 0,
                    ..room
                });
            }
            if !queries.len().is_multiple_of(self.gemm.lanes()) {
                room.start.write_bytes(0, keys.len() * room.line as usize);
            }
            bias.to_floats.run(Transfer {
                to: room.transposed(),
                from,
                lines: queries.len(),
                width: keys.len(),
            });
        }
        Some(room)
    }

    /// Brings one panel of queries up to date with one block of keys.
    unsafe fn attend(
        &self,
        workspace: &Workspace,
        state: State,
        bias: Option<Grid>,
        queries: Range<usize>,
        keys: Range<usize>,
    ) {
        let (gemm, columns, is_first) = (
            self.gemm,
            queries.len().next_multiple_of(self.gemm.lanes()),
            keys.start == 0,
        );
        let block = Scores {
            scores: workspace.scores,
            bias,
            state,
            keys: keys.len(),
            columns,
            value_width: self.value_width,
            is_first,
            scale: self.softmax.scale.to_f64(),
            first_hidden: self.visible_keys(&(0..queries.start + 1)) as isize - keys.start as isize,
        };
        // A value is a step of the second matmul, whose left rows are the values' columns.
        let values: [_; BLOCK_KEYS] = std::array::from_fn(|key| Segment {
            offset: key as isize * workspace.values.line,
            steps: 1,
        });
        // SAFETY: the workspace holds the block's keys and values, and the state is this panel's.
        unsafe {
            gemm.multiply(&Operands {
                rows: RowStarts::of_matrix(workspace.keys, keys.len()),
                segments: &[Segment {
                    offset: 0,
                    steps: self.key_width,
                }],
                right: gemm.panels(state.queries.start, self.key_width),
                columns,
                addend: None,
                result: workspace.scores,
                ahead: 0,
            });
            gemm.processor.compile::<OnlineSoftmax, _, _>()(&block, &());
            gemm.multiply(&Operands {
                rows: RowStarts::of_matrix(workspace.values.transposed(), self.value_width),
                segments: &values[..keys.len()],
                right: gemm.panels(workspace.scores.start, keys.len()),
                columns,
                addend: (!is_first).then_some(state.sums),
                result: state.sums,
                ahead: 0,
            });
        }
    }

    /// Divides a panel's sums by their totals, and writes them as rows of the result.
    unsafe fn finish(&self, workspace: &Workspace, state: State, result: Grid, queries: usize) {
        let (processor, width) = (self.gemm.processor, self.value_width);
        let rows = if self.dtype == DType::F32 {
            result
        } else {
            workspace.values
        };
        // SAFETY: the state is this panel's, and the caller promises its rows of the result.
        unsafe {
            let totals = std::slice::from_raw_parts_mut(state.totals, queries);
            for total in totals.iter_mut() {
                // Any row that is not wholly masked has a total of at least its peak's power, which is 1.
                *total = if self.softmax.zeroes_masked_rows && *total == 0.0 {
                    0.0
                } else {
                    total.recip()
                };
            }
            for line in 0..width {
                let sums = std::slice::from_raw_parts_mut(state.sums.at::<f32>(line, 0), queries);
                for (sum, reciprocal) in sums.iter_mut().zip(&*totals) {
                    *sum *= reciprocal;
                }
            }
            let transfer = Transfer {
                to: rows,
                from: state.sums.transposed(),
                lines: queries,
                width,
            };
            Conversion::new(processor, DType::F32, DType::F32, 0).run(transfer);
            if self.dtype != DType::F32 {
                Conversion::new(processor, DType::F32, self.dtype, 0).run(Transfer {
                    to: result,
                    from: rows,
                    ..transfer
                });
            }
        }
    }
}

// SAFETY: it touches only the buffers that it is given, and writes every byte of its outputs.
unsafe impl Executable for FlashAttention {
    unsafe fn run(&self, queue: &mut dyn Queue, buffers: Buffers<'_>) -> Result<(), Fault> {
        let (parts, panels) = (
            self.workspace(std::ptr::null_mut()),
            self.tasks_in_head.longest().div_ceil(self.gemm.panel()),
        );
        let sharing = Sharing {
            threads: self.threads,
            tasks: self.heads * self.tasks_in_head.parts,
            workspace_bytes: parts.panels.addr() + panels * parts.panel_bytes,
        };
        own_queue::<CpuQueue>(queue)?.share(sharing, &|task, workspace| {
            // SAFETY: the caller's promise.
            unsafe { self.task(&buffers, task, workspace) };
            Ok(())
        })
    }
}
