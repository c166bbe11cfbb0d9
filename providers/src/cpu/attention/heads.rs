//! Two matmuls with any row-wise kernel between them, a block of one head's rows at a time, so that the scores never
//! leave the cache.

use placewise_cost_model::Work;
use placewise_program::region::{Attention, MatMulSizes};
use placewise_program::tensor::DType;

use crate::contract::{Buffers, Executable, Fault, Queue, own_queue};
use crate::cpu::blockwise::division::{Cut, is_balanced, is_divisible};
use crate::cpu::fused::Epilogue;
use crate::cpu::gemm::{Blocked, Gemm, Right};
use crate::cpu::grid::{Grid, Transfer, copier};
use crate::cpu::offers::Estimate;
use crate::cpu::queue::{CpuQueue, Outcome, Sharing};
use crate::cpu::stack::Stack;
use crate::cpu::{Machine, prior};

const SIZE: usize = size_of::<f32>();
/// The scores of a block fit the L2 cache, unless that leaves too few rows to repay packing the keys.
const SCORES_BYTES: usize = 128 << 10;
const LEAST_ROWS: usize = 96;
const MOST_SCORES_BYTES: usize = 1 << 20;

/// Everything but the compiled kernel.
pub(in crate::cpu) struct Heads {
    sizes: MatMulSizes,
    /// The columns of the values and of the result.
    width: usize,
    queries: Stack,
    keys: Stack,
    values: Stack,
    result: Stack,
    scoring: Blocked,
    mixing: Blocked,
    rows: Cut,
    machine: Machine,
}

impl Heads {
    pub fn new(attention: &Attention, machine: Machine) -> Self {
        let sizes @ MatMulSizes { batch, m, k, n } = attention.scores.sizes();
        let (queries, keys) = (
            Stack::of_matrices(&attention.scores.left),
            Stack::of_matrices(&attention.scores.right),
        );
        let (values, result) = (
            Stack::of_matrices(&attention.values),
            Stack::of_matrices(&attention.result),
        );
        let width = attention.values.view.shape[attention.values.view.rank() - 1];
        let gemm = Gemm::new(machine.processor, DType::F32, DType::F32);
        let scoring = Blocked::new(
            gemm,
            gemm.method((m, n), queries.strides, keys.strides),
            k,
            queries.strides.1,
        );
        let mixing = Blocked::new(gemm, gemm.method((m, width), (0, 1), values.strides), n, 1);
        let mut rows = Cut::of_rows(
            m,
            (SCORES_BYTES / (n * SIZE))
                .max(LEAST_ROWS)
                .min(MOST_SCORES_BYTES / (n * SIZE)),
        );
        while !is_balanced(batch * rows.parts, machine.threads)
            && rows.longest() >= LEAST_ROWS / 2
            && is_divisible(scoring.operations(rows.longest(), n))
        {
            rows.parts += 1;
        }
        Self {
            sizes,
            width,
            queries,
            keys,
            values,
            result,
            scoring,
            mixing,
            rows,
            machine,
        }
    }

    fn tasks(&self) -> usize {
        self.sizes.batch * self.rows.parts
    }

    pub fn estimate(&self, attention: &Attention) -> Option<Estimate> {
        let (MatMulSizes { m, n, .. }, threads) = (self.sizes, self.machine.threads.min(self.tasks()));
        let rows = m.div_ceil(self.rows.parts);
        let each = self.scoring.operations(rows, n) + self.mixing.operations(rows, self.width);
        let accesses = [
            &attention.scores.left,
            &attention.scores.right,
            &attention.values,
            &attention.result,
        ];
        let bytes: usize = accesses
            .iter()
            .map(|access| access.view.distinct_len() * SIZE)
            .sum();
        let work = Work::new(
            prior::MATMUL,
            each * self.tasks().next_multiple_of(threads) as f64,
            bytes as u64,
        );
        let mut estimate = Estimate::new([work.with_threads(threads as u32)]);
        estimate.add_within(
            prior::ELEMENTWISE,
            Epilogue::operations(&attention.weights, n, n, self.machine.processor)?,
        );
        Some(estimate)
    }

    pub fn prepare(self, attention: &Attention) -> Option<impl Executable + use<>> {
        let (n, rows) = (self.sizes.n, self.rows.longest());
        let weights = Epilogue::new(&attention.weights, n, n, self.machine.processor)?;
        let scores_bytes = (rows * n * SIZE).next_multiple_of(64);
        let result_bytes = if self.result.strides.1 == 1 {
            0
        } else {
            (rows * self.width * SIZE).next_multiple_of(64)
        };
        let own_bytes = self
            .scoring
            .workspace_bytes(rows)
            .max(self.mixing.workspace_bytes(rows))
            .max(weights.workspace_bytes());
        let workspace_bytes = scores_bytes + result_bytes + own_bytes;
        let sharing = Sharing {
            threads: self.machine.threads,
            tasks: self.tasks(),
            workspace_bytes,
        };
        Some(Attending {
            heads: self,
            weights,
            sharing,
            scores_bytes,
            result_bytes,
        })
    }
}

struct Attending {
    heads: Heads,
    weights: Epilogue,
    sharing: Sharing,
    /// The workspace holds the scores, then a block of the result unless it is written in place, then the rest.
    scores_bytes: usize,
    result_bytes: usize,
}

impl Attending {
    unsafe fn task(&self, buffers: &Buffers<'_>, task: usize, workspace: *mut u8) -> Outcome {
        let Heads {
            sizes: MatMulSizes { m, n, .. },
            width,
            ref scoring,
            ref mixing,
            ..
        } = self.heads;
        let (head, rows) = (
            task / self.heads.rows.parts,
            self.heads.rows.part(task % self.heads.rows.parts),
        );
        let of_head = |stack: &Stack| stack.matrix(buffers, head);
        let (scores, result) = (
            Grid::dense(workspace, n, SIZE),
            of_head(&self.heads.result).from(rows.start, 0),
        );
        let staged = (self.result_bytes > 0)
            .then(|| Grid::dense(workspace.wrapping_add(self.scores_bytes), width, SIZE));
        let workspace = workspace.wrapping_add(self.scores_bytes + self.result_bytes);
        // SAFETY: the buffers are the region's, each task has its own rows, and the workspace was sized for all this.
        unsafe {
            let (queries, keys) = (
                of_head(&self.heads.queries).from(rows.start, 0),
                of_head(&self.heads.keys),
            );
            scoring.run(queries, Right::Strided(keys), scores, rows.len(), 0..n, workspace);
            self.weights.run(
                buffers,
                scores,
                head * m + rows.start..head * m + rows.end,
                0..n,
                workspace,
            )?;
            let values = Right::Strided(of_head(&self.heads.values));
            mixing.run(
                scores,
                values,
                staged.unwrap_or(result),
                rows.len(),
                0..width,
                workspace,
            );
            if let Some(from) = staged {
                copier(self.heads.machine.processor, SIZE)(
                    &Transfer {
                        to: result,
                        from,
                        lines: rows.len(),
                        width,
                    },
                    &(),
                );
            }
        }
        Ok(())
    }
}

// SAFETY: it touches only the buffers that it is given, and writes every byte of its outputs.
unsafe impl Executable for Attending {
    unsafe fn run(&self, queue: &mut dyn Queue, buffers: Buffers<'_>) -> Result<(), Fault> {
        // SAFETY: the caller's promise.
        own_queue::<CpuQueue>(queue)?.share(self.sharing, &|task, workspace| unsafe {
            self.task(&buffers, task, workspace)
        })
    }
}
