//! Attention with an online softmax (FlashAttention), which never holds more than a tile of the scores.

use std::f32::consts::LOG2_E;

use placewise_cost_model::Work;
use placewise_program::region::SoftmaxAttention;
use placewise_program::tensor::DType;

use super::mma::define_operands;
use super::panel::{CHUNK_BYTES, Copying, Panels, ROW_BYTES, has_aligned_runs, transposed};
use super::{Buffer, Builder, Launch, MOST_SPLIT_TILES, Outcome, distinct_bytes, unsupported};
use crate::cuda::prior::{KERNEL, LOAD_CYCLES, MMA, MULTIPROCESSORS, TILED, kernel_cycles};
use crate::cuda::source::{THREADS, Template};

/// The keys that a block takes at a time, and the side of the squares in which keys and values are copied.
const KEYS: usize = 64;

/// A wider head does not fit a block's registers and shared memory.
const WIDEST_HEAD: usize = 128;

/// The axes before the rows and the columns: batch, key-value heads and the query heads of each.
const BATCH_RANK: usize = 3;

#[derive(Clone, Copy, Debug)]
struct Problem {
    heads: usize,
    queries: usize,
    keys: usize,
    /// The keys that the first query sees. Each later query sees one more.
    seen_by_first: usize,
    depth_squares: usize,
    value_squares: usize,
    is_half: bool,
    has_bias: bool,
}

/// How the queries and keys are divided between blocks.
#[derive(Clone, Copy, Debug)]
struct Split {
    rows: usize,
    segment_keys: usize,
    cycles: f64,
}

impl Problem {
    fn choose(&self) -> Split {
        let heights: &[usize] = match (self.is_half, self.depth_squares + self.value_squares) {
            (true, _) => &[128],
            (false, 2) => &[128, 64, 16],
            (false, _) => &[64, 16],
        };
        let steps = self.keys.div_ceil(KEYS);
        let mut best = self.estimate(heights[0], steps);
        for &rows in heights {
            let may_split = self.heads * self.queries.div_ceil(rows) <= MOST_SPLIT_TILES;
            for segments in [1, 2, 3, 4, 5, 6, 8, 12, 16] {
                if segments > 1 && (!may_split || segments > steps) {
                    break;
                }
                let split = self.estimate(rows, steps.div_ceil(segments));
                if split.cycles < best.cycles {
                    best = split;
                }
            }
        }
        best
    }

    /// A multiprocessor's cycles for one block's step over [`KEYS`] keys, when it has other blocks to hide waits behind.
    fn step_cycles(&self, rows: usize) -> f64 {
        let squares = (self.depth_squares + self.value_squares) as f64;
        let bias = if self.has_bias { 4.0 * rows as f64 } else { 0.0 };
        if self.is_half {
            400.0 + 300.0 * squares + bias
        } else {
            (rows + 24) as f64 * 50.0 * squares + bias
        }
    }

    fn estimate(&self, rows: usize, segment_steps: usize) -> Split {
        let (row_tiles, segments) = (
            self.queries.div_ceil(rows),
            self.keys.div_ceil(segment_steps * KEYS),
        );
        let steps_of = |last_row: usize| self.keys.min(last_row + self.seen_by_first).div_ceil(KEYS);
        let (first, last) = (steps_of(rows - 1), steps_of(self.queries - 1));
        let mean_steps = (first + last) as f64 / 2.0;
        let mean_blocks = (first.div_ceil(segment_steps) + last.div_ceil(segment_steps)) as f64 / 2.0;
        let step = self.step_cycles(rows);
        let ending = LOAD_CYCLES * if segments > 1 { 4.0 } else { 2.0 };
        let blocks = (self.heads * row_tiles) as f64 * mean_blocks;
        let mut in_turn = blocks / MULTIPROCESSORS as f64;
        if first == last {
            // Blocks of equal length end in waves.
            in_turn = in_turn.ceil();
        }
        let busy = in_turn * (mean_steps / mean_blocks * step + ending);
        let alone = if self.is_half { 1.5 } else { 1.15 } * step;
        let longest = segment_steps.min(last) as f64
            * if blocks > MULTIPROCESSORS as f64 {
                2.0 * step
            } else {
                alone
            };
        let joining = if segments > 1 { 3 + segments } else { 0 };
        Split {
            rows,
            segment_keys: segment_steps * KEYS,
            cycles: busy.max(longest) + (4 + joining) as f64 * LOAD_CYCLES,
        }
    }

    fn of(attention: &SoftmaxAttention) -> Outcome<Self> {
        let (queries, values) = (&attention.queries.view.shape, &attention.values.view.shape);
        if queries[4].max(values[4]) > WIDEST_HEAD {
            return unsupported("its heads are too wide for one block");
        }
        let n = values[3];
        Ok(Self {
            heads: queries[..BATCH_RANK].iter().product(),
            queries: queries[3],
            keys: n,
            seen_by_first: attention
                .softmax
                .causal
                .map_or(n, |offset| n.min(offset.saturating_add(1))),
            depth_squares: queries[4].div_ceil(KEYS),
            value_squares: values[4].div_ceil(KEYS),
            is_half: attention.queries.dtype.is_half(),
            has_bias: attention.bias.is_some(),
        })
    }

    fn blocks(&self, split: Split) -> usize {
        self.heads * self.queries.div_ceil(split.rows) * self.keys.div_ceil(split.segment_keys)
    }
}

impl Builder {
    pub(super) fn flash_attention(&mut self, attention: &SoftmaxAttention) -> Outcome {
        let problem = Problem::of(attention)?;
        let split = problem.choose();
        let (launch, family) = if problem.is_half {
            (
                on_tensor_cores(attention, &problem, split.rows, problem.blocks(split)),
                MMA,
            )
        } else {
            (
                by_multiply_adds(attention, &problem, split.rows, problem.blocks(split)),
                TILED,
            )
        };
        self.with_online_softmax(launch, attention, &problem, split, family)
    }

    pub(super) fn flash_decoding(&mut self, attention: &SoftmaxAttention) -> Outcome {
        /// The keys that a thread has in flight. Joining segments takes about as long as [`JOINING_STEPS`] such steps.
        const TURNS: usize = 12;
        const JOINING_STEPS: usize = 2;
        const MOST_QUERIES: usize = 8;
        let mut problem = Problem::of(attention)?;
        let pack_len = CHUNK_BYTES / attention.queries.dtype.size();
        let operands = [&attention.queries, &attention.keys, &attention.values];
        if problem.queries > MOST_QUERIES
            || !operands
                .iter()
                .all(|access| has_aligned_runs(access, 4, pack_len))
        {
            return unsupported("it has many queries, or rows that are not aligned");
        }
        problem.value_squares = problem.value_squares.max(problem.depth_squares);
        let (rows, value_len) = (problem.heads * problem.queries, problem.value_squares * KEYS);
        let step_keys = TURNS * THREADS / (value_len / pack_len);
        let steps = problem.keys.div_ceil(step_keys);
        let segments = if steps > 1 + JOINING_STEPS && rows <= MOST_SPLIT_TILES {
            (2 * MULTIPROCESSORS / rows).clamp(1, steps.min(16))
        } else {
            1
        };
        let segment_steps = steps.div_ceil(segments);
        let instructions = (segment_steps * TURNS * (4 * pack_len + 30) + 200) as f64;
        let waits = 2 + segment_steps + if segments > 1 { 2 * JOINING_STEPS } else { 0 };
        let split = Split {
            rows: 1,
            segment_keys: segment_steps * step_keys,
            cycles: kernel_cycles(
                rows * segments * THREADS,
                instructions,
                waits as f64 * LOAD_CYCLES + 2.0 * instructions,
            ),
        };
        let mut launch = Launch::new(Template::DecodingAttention, problem.blocks(split));
        // A row for the block, and one for each warp.
        launch.shared_bytes = (1 + THREADS / 32) * (value_len + 8) * size_of::<f32>();
        launch.define("TURNS_A_STEP", TURNS);
        self.with_online_softmax(launch, attention, &problem, split, KERNEL)
    }

    /// Gives a launch the arguments of `softmax.cu`, and adds it.
    fn with_online_softmax(
        &mut self,
        mut launch: Launch,
        attention: &SoftmaxAttention,
        problem: &Problem,
        split: Split,
        family: &'static str,
    ) -> Outcome {
        let SoftmaxAttention {
            queries,
            keys,
            values,
            bias,
            length,
            result,
            softmax,
        } = attention;
        let (m, k) = (queries.view.shape[3], queries.view.shape[4]);
        let (n, d) = (values.view.shape[3], values.view.shape[4]);
        let (row_tiles, segments) = (m.div_ceil(split.rows), n.div_ceil(split.segment_keys));
        let value_len = problem.value_squares * KEYS;
        let tile_bytes = split.rows * (value_len + 8) * size_of::<f32>();
        let partials = self.scratch(if segments > 1 {
            launch.blocks * tile_bytes
        } else {
            0
        });
        launch.shared_bytes = launch.shared_bytes.max(tile_bytes);

        // A positive scale keeps the scores' order, so it can wait until each is turned into a weight.
        let scale = softmax.scale.to_f64() as f32;
        let scales_scores = bias.is_some() || !(scale > 0.0 && (scale * LOG2_E).is_normal());
        let rate = if scales_scores { LOG2_E } else { scale * LOG2_E };
        launch
            .define_type("T", queries.dtype)
            .define("TILE_ROWS", split.rows);
        launch
            .define("VALUE_LEN", value_len)
            .define("SCALES", scales_scores);
        launch.define("HAS_BIAS", bias.is_some());
        launch
            .size(m)
            .size(n)
            .size(k)
            .size(d)
            .divisor(segments)
            .divisor(problem.heads);
        launch
            .size(row_tiles)
            .size(split.segment_keys)
            .size(problem.seen_by_first);
        launch.word(u64::from(scale.to_bits()) | u64::from(rate.to_bits()) << 32);
        launch
            .flag(softmax.zeroes_masked_rows)
            .pointer(partials)
            .pointer(Buffer::Arrivals);
        let operands = [queries, keys, values, result, bias.as_ref().unwrap_or(result)];
        launch.axes(
            operands.iter().map(|access| &access.view),
            0..BATCH_RANK,
            BATCH_RANK,
        );
        for operand in [queries, keys, values] {
            self.strided(&mut launch, operand);
        }
        launch.spans(&result.view).pointer(self.place(result));
        launch
            .stride(result.view.strides[3])
            .flag(has_aligned_runs(result, 4, 4));
        if let Some(bias) = bias {
            launch.define("IS_BIAS_CONSECUTIVE", bias.view.strides[4] == 1);
            self.strided(launch.define_type("BIAS", bias.dtype), bias);
        }
        launch.define("HAS_LENGTH", length.is_some());
        if let Some(length) = length {
            launch.pointer(self.place(length));
        }
        let moved = [queries, keys, values, result].into_iter().chain(bias);
        let bytes: usize = moved.map(distinct_bytes).sum();
        self.launch(launch, Work::new(family, split.cycles, bytes as u64))
    }
}

fn on_tensor_cores(attention: &SoftmaxAttention, problem: &Problem, rows: usize, blocks: usize) -> Launch {
    let (dtype, squares) = (
        attention.queries.dtype,
        problem.depth_squares + problem.value_squares,
    );
    let stages = if squares == 2 { 3 } else { 2 };
    let mut launch = Launch::new(Template::MmaAttention, blocks);
    launch.shared_bytes = (problem.depth_squares * rows + stages * squares * KEYS) * ROW_BYTES;
    define_operands(&mut launch, dtype, dtype);
    launch.define("STAGES", stages);
    launch.define("DEPTH_STEPS", attention.queries.view.shape[4].div_ceil(16));
    let queries = Panels::of(&attention.queries);
    launch.define("QUERIES_TRANSPOSED", queries.is_transposed);
    launch.define("QUERIES_COPYING", queries.copying as usize);
    let keys = Panels::of(&attention.keys);
    launch.define("KEYS_TRANSPOSED", keys.is_transposed);
    launch.define("KEYS_COPYING", keys.copying as usize);
    let values = Panels::of(&transposed(&attention.values));
    launch.define("VALUES_TRANSPOSED", values.is_transposed);
    launch.define("VALUES_COPYING", values.copying as usize);
    launch
}

fn by_multiply_adds(attention: &SoftmaxAttention, problem: &Problem, rows: usize, blocks: usize) -> Launch {
    let mut launch = Launch::new(Template::FmaAttention, blocks);
    // Two stages, the queries and the weights.
    launch.shared_bytes = (2 * KEYS + (problem.depth_squares + 1) * rows) * KEYS * DType::F32.size();
    launch.define("DEPTH_SQUARES", problem.depth_squares);
    launch.define("QUERIES_COPYING", Copying::of(&attention.queries, 4, 3) as usize);
    launch.define("KEYS_COPYING", Copying::of(&attention.keys, 4, 3) as usize);
    launch.define("VALUES_COPYING", Copying::of(&attention.values, 4, 3) as usize);
    launch
}
