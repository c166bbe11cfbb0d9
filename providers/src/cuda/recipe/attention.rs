//! Attention as one kernel, or as its three parts where the scores are too long for shared memory.

use placewise_cost_model::Work;
use placewise_program::region::derived::coalesce;
use placewise_program::region::{Attention, MatMul, MatMulSizes};
use placewise_program::tensor::DType;

use super::matmul::Side;
use super::packing::pack_width;
use super::{Builder, Launch, Outcome, distinct_bytes, unsupported};
use crate::cuda::prior::{LANES, LOAD_CYCLES, MULTIPROCESSORS, TILED};
use crate::cuda::source::{Packing, Template, VOLTA_SHARED_BYTES, Weight};

/// The two stages of the larger of the kernel's tiles.
const STAGE_BYTES: usize = 21_504;

impl Builder {
    pub(super) fn attention_in_parts(&mut self, attention: &Attention) -> Outcome {
        let weights = self.matmul_to_scratch(&attention.scores)?;
        self.fused(&attention.weights)?;
        let matmul = MatMul {
            left: weights,
            right: attention.values.clone(),
            dtype: DType::F32,
        };
        self.matmul_into(&matmul, &attention.result)
    }

    pub(super) fn attention(&mut self, attention: &Attention) -> Outcome {
        let Attention {
            scores,
            weights,
            values,
            result,
        } = attention;
        let (sizes, rank) = (scores.sizes(), result.view.rank());
        let (MatMulSizes { m, k, n, .. }, d) = (sizes, result.view.shape[rank - 1]);
        // Rows that start four banks apart are transposed with no conflicts.
        let pitch = n.next_multiple_of(32) + 4;
        let shared_bytes = |rows: usize| STAGE_BYTES + rows * pitch * 4;
        let weight = Weight::of(&weights.code);
        let fitting = [32, 8]
            .into_iter()
            .filter(|&rows| shared_bytes(rows) <= VOLTA_SHARED_BYTES && weights.row_axes == 1);
        let choices = fitting.map(|rows| {
            (
                rows,
                cycles(sizes.batch * m.div_ceil(rows), rows, [k, n, d], weight),
            )
        });
        let Some((rows, cycles)) = choices.min_by(|a, b| a.1.total_cmp(&b.1)) else {
            return unsupported("a row of scores does not fit a block");
        };
        let operands = [&scores.left, &scores.right, values, result];
        let batch = coalesce(&operands.map(|access| &access.view), rank - 2);
        let batch_rank = batch[0].rank();
        let mut launch = Launch::new(Template::Attention, sizes.batch * m.div_ceil(rows));
        launch.shared_bytes = shared_bytes(rows);
        launch
            .define("TILE_ROWS", rows)
            .define("STAGE_BYTES", STAGE_BYTES)
            .define("BATCH_RANK", batch_rank.max(2));
        launch
            .size(m)
            .size(n)
            .size(k)
            .size(d)
            .size(pitch)
            .divisor(m.div_ceil(rows));
        launch.axes(batch.iter(), 0..batch_rank, batch_rank.max(2));
        self.matrix(&mut launch, "QUERIES_ALONG_K", &scores.left, Side::Left);
        self.matrix(&mut launch, "KEYS_ALONG_K", &scores.right, Side::Right);
        self.matrix(&mut launch, "VALUES_ALONG_K", values, Side::Right);
        launch.spans(&result.view).pointer(self.place(result));
        launch
            .stride(result.view.strides[rank - 2])
            .stride(result.view.strides[rank - 1]);
        self.space(&mut launch, weights, Packing::plain(pack_width(weight)), true);
        let bytes: usize = operands.map(distinct_bytes).iter().sum();
        self.launch(launch, Work::new(TILED, cycles, bytes as u64))
    }
}

fn cycles(blocks: usize, rows: usize, [k, n, d]: [usize; 3], weight: Weight) -> f64 {
    let (key_steps, value_steps) = (n.div_ceil(128) * k.div_ceil(16), d.div_ceil(32) * n.div_ceil(32));
    let multiply_adds = ((rows + 8) * (key_steps * 128 * 16 + value_steps * 32 * 32)) as f64;
    let block = (2.0 * multiply_adds + (rows * n) as f64 * 2.0 * weight.instructions) / LANES;
    let in_turn = blocks.div_ceil(MULTIPROCESSORS) as f64;
    let steps = (key_steps + value_steps + 3 * weight.reductions + 2) as f64;
    (in_turn * block).hypot((in_turn / 3.0).ceil() * steps * LOAD_CYCLES)
}
