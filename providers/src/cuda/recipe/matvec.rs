//! A few rows times a matrix of floats, as in a decoder's step.

use placewise_cost_model::Work;
use placewise_program::region::derived::{result_shape, store_accumulator};
use placewise_program::region::{Kernel, MatMul, MatMulSizes};
use placewise_program::tensor::DType;

use super::panel::{CHUNK_BYTES, has_aligned_runs};
use super::{Builder, Launch, Outcome, distinct_bytes, output, unsupported};
use crate::cuda::prior::{KERNEL, LOAD_CYCLES, MULTIPROCESSORS, kernel_cycles};
use crate::cuda::source::{Packing, THREADS, Template};

/// The rows that share one reading of the matrix. With twice as many, tiles do better.
const ROWS_AT_ONCE: usize = 4;
const MOST_ROWS: usize = 2 * ROWS_AT_ONCE;

/// The packs of the matrix that a thread can have in flight. Each count is a kernel to compile.
const TURNS: [usize; 3] = [3, 6, 12];

const WARP: usize = 32;

/// How a matrix is shared between threads. `matvec.cu` explains the terms.
struct Division {
    is_along_k: bool,
    lanes: usize,
    block_columns: usize,
    turn_depth: usize,
}

impl Division {
    fn new(matmul: &MatMul, rows: usize) -> Option<Self> {
        let (MatMulSizes { k, n, .. }, last) = (matmul.sizes(), matmul.right.view.rank() - 1);
        let pack_len = CHUNK_BYTES / matmul.right.dtype.size();
        if has_aligned_runs(&matmul.right, last, pack_len) {
            // Two lanes read a whole sector. More read longer runs, if there are blocks enough.
            let lanes = [16, 8, 4]
                .into_iter()
                .find(|lanes| n / (lanes * pack_len) >= MULTIPROCESSORS)
                .unwrap_or(2);
            return Some(Self {
                is_along_k: false,
                lanes,
                block_columns: lanes * pack_len,
                turn_depth: THREADS / lanes,
            });
        }
        let is_along_k = has_aligned_runs(&matmul.right, last - 1, pack_len)
            && has_aligned_runs(&matmul.left, last, pack_len);
        let lanes = (k / pack_len).next_power_of_two().clamp(rows, WARP);
        is_along_k.then_some(Self {
            is_along_k,
            lanes,
            block_columns: THREADS / lanes,
            turn_depth: lanes * pack_len,
        })
    }
}

impl Builder {
    pub(super) fn dense_matvec(&mut self, matmul: &MatMul, epilogue: Option<&Kernel>) -> Outcome {
        self.by_elements(&result_shape(matmul), epilogue, |builder, epilogue| {
            builder.matvec_with(matmul, epilogue)
        })
    }

    /// Runs a kernel that hands `F32` sums to an epilogue one at a time. An epilogue with rows follows as a kernel of its own.
    pub(super) fn by_elements(
        &mut self,
        shape: &[usize],
        epilogue: Option<&Kernel>,
        multiply: impl FnOnce(&mut Self, &Kernel) -> Outcome,
    ) -> Outcome {
        match epilogue {
            None => multiply(self, &store_accumulator(&output(DType::F32, shape))),
            Some(epilogue) if epilogue.row_axes == 0 => multiply(self, epilogue),
            Some(epilogue) => {
                let result = self.temporary(DType::F32, shape);
                multiply(self, &store_accumulator(&result))?;
                self.accumulator = Some(self.place(&result));
                self.fused(epilogue)
            }
        }
    }

    fn matvec_with(&mut self, matmul: &MatMul, epilogue: &Kernel) -> Outcome {
        let (MatMulSizes { batch, m, k, n }, MatMul { left, right, .. }) = (matmul.sizes(), matmul);
        let rows = m.next_power_of_two().min(ROWS_AT_ONCE);
        let fits = batch == 1 && m <= MOST_ROWS && matmul.dtype == DType::F32;
        let Some(division) = Division::new(matmul, rows).filter(|_| fits) else {
            return unsupported("it is not a few rows of floats times one aligned matrix");
        };
        let depths = k.div_ceil(division.turn_depth);
        let choices = &TURNS[..if division.is_along_k { 2 } else { 3 }];
        let turns = choices
            .iter()
            .copied()
            .find(|&turns| turns >= depths)
            .unwrap_or(choices[choices.len() - 1]);
        let blocks = m.div_ceil(rows) * n.div_ceil(division.block_columns);

        let mut launch = Launch::new(Template::MatVec, blocks);
        launch.shared_bytes = THREADS / WARP * rows * division.block_columns * DType::F32.size();
        launch
            .define_type("T", left.dtype)
            .define("ROWS", rows)
            .define("TURNS", turns);
        launch
            .define("ALONG_K", division.is_along_k)
            .define("LANES", division.lanes);
        launch.define("IS_WEIGHT", self.is_weight(right));
        launch.size(m).size(n).size(k).divisor(m.div_ceil(rows));
        self.strided(&mut launch, left);
        self.strided(&mut launch, right);
        self.space(&mut launch, epilogue, Packing::plain(1), true);

        let (steps, pack_len) = (depths.div_ceil(turns), CHUNK_BYTES / left.dtype.size());
        let instructions = (depths * (pack_len * (rows + 1) + 10) + 12 * rows * pack_len + 60) as f64;
        let cycles = kernel_cycles(
            blocks * THREADS,
            instructions,
            (steps + 1) as f64 * LOAD_CYCLES + instructions,
        );
        let bytes = distinct_bytes(left) + distinct_bytes(right) + epilogue.traffic_bytes()
            - m * n * DType::F32.size();
        self.launch(launch, Work::new(KERNEL, cycles, bytes as u64))
    }
}
