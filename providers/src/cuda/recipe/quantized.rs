//! Matmuls by weights of 4 or 8 bits in groups: read as they are for a few rows, and expanded into the scratch for many.

use placewise_cost_model::Work;
use placewise_program::region::{Kernel, MatMul, MatMulSizes, QuantizedMatMul};
use placewise_program::tensor::DType;

use super::panel::CHUNK_BYTES;
use super::{Builder, Launch, Outcome, distinct_bytes, unsupported};
use crate::cuda::prior::{KERNEL, LOAD_CYCLES, RESIDENT_THREADS, kernel_cycles};
use crate::cuda::source::{Packing, THREADS, Template};

/// The rows that share one reading of the weights.
const MOST_ROWS: usize = 4;

const WARP: usize = 32;

/// The weights of one group that a thread loads at once: as many as divide the group, up to a chunk of them.
fn piece_len(matmul: &QuantizedMatMul) -> usize {
    let chunk_len = CHUNK_BYTES * 8 / usize::from(matmul.format.bits);
    if matmul.format.group_size.is_multiple_of(chunk_len) {
        chunk_len
    } else {
        chunk_len / 2
    }
}

fn stored_bytes(matmul: &QuantizedMatMul) -> usize {
    let parts = [&matmul.packed, &matmul.scales]
        .into_iter()
        .chain(&matmul.zero_points);
    parts.map(distinct_bytes).sum()
}

impl Builder {
    pub(super) fn quantized_matvec(
        &mut self,
        matmul: &QuantizedMatMul,
        epilogue: Option<&Kernel>,
    ) -> Outcome {
        let shape = [matmul.sizes().m, matmul.sizes().n];
        self.by_elements(&shape, epilogue, |builder, epilogue| {
            builder.matvec(matmul, epilogue)
        })
    }

    fn matvec(&mut self, matmul: &QuantizedMatMul, epilogue: &Kernel) -> Outcome {
        let MatMulSizes { m, k, n, .. } = matmul.sizes();
        let left = &matmul.left;
        let piece_len = piece_len(matmul);
        let (pieces, rows) = (k.div_ceil(piece_len), m.next_power_of_two().min(MOST_ROWS));
        // Columns share each load of the left operand, as long as there are threads enough.
        let columns = if n * pieces.min(WARP) >= 2 * RESIDENT_THREADS {
            4
        } else {
            2
        };
        let lanes = pieces.next_power_of_two().clamp(rows * columns, WARP);
        let blocks = m.div_ceil(rows) * (n.div_ceil(columns) * lanes).div_ceil(THREADS);

        let mut launch = Launch::new(Template::QuantizedMatVec, blocks);
        launch.define_type("LEFT", left.dtype);
        // Two stages of the rows as `f32`, with a gap after each piece.
        launch.shared_bytes = 2 * rows * WARP * (piece_len + 4) * DType::F32.size();
        launch
            .define("ROWS", rows)
            .define("COLUMNS", columns)
            .reaches(blocks * THREADS);
        launch
            .size(m)
            .size(n)
            .size(k)
            .size(pieces)
            .word(lanes.ilog2().into());
        launch.divisor(m.div_ceil(rows));
        self.strided(&mut launch, left);
        self.quantized(&mut launch, matmul)?;
        self.space(&mut launch, epilogue, Packing::plain(1), true);

        let steps = pieces.div_ceil(lanes) as f64;
        let step = (piece_len * columns * (rows + 2) + 40 * (rows + columns)) as f64;
        let instructions = steps * step + (60 + 12 * rows * columns) as f64;
        let cycles = kernel_cycles(
            blocks * THREADS,
            instructions,
            (steps + 1.0) * LOAD_CYCLES + instructions,
        );
        let bytes = stored_bytes(matmul) + distinct_bytes(left) + epilogue.traffic_bytes() - m * n * 4;
        self.launch(launch, Work::new(KERNEL, cycles, bytes as u64))
    }

    /// Expands the weights to the left operand's type in the scratch, and gives the plain matmul that is left to do.
    pub(super) fn dequantized(&mut self, matmul: &QuantizedMatMul) -> Outcome<MatMul> {
        let MatMulSizes { k, n, .. } = matmul.sizes();
        let piece_len = piece_len(matmul);
        let pieces = k.div_ceil(piece_len);
        let mut right = self.temporary(matmul.left.dtype, &[n, pieces * piece_len]);
        let mut launch = Launch::new(Template::Dequantize, (n * pieces).div_ceil(THREADS));
        launch.define_type("T", right.dtype).spans(&right.view);
        launch
            .size(n * pieces)
            .divisor(pieces)
            .pointer(self.place(&right));
        self.quantized(&mut launch, matmul)?;
        let cycles = kernel_cycles(n * pieces, (30 + 5 * piece_len) as f64, 2.0 * LOAD_CYCLES);
        let bytes = stored_bytes(matmul) + distinct_bytes(&right);
        self.launch(launch, Work::new(KERNEL, cycles, bytes as u64))?;
        right.view = right.view.sliced(1, 0, k, 1).permuted(&[1, 0]);
        Ok(MatMul {
            left: matmul.left.clone(),
            right,
            dtype: DType::F32,
        })
    }

    /// Pushes a `Quantized`.
    fn quantized(&self, launch: &mut Launch, matmul: &QuantizedMatMul) -> Outcome {
        let (packed, scales) = (&matmul.packed, &matmul.scales);
        if !packed.view.offset.is_multiple_of(CHUNK_BYTES) {
            return unsupported("the packed weights are not aligned");
        }
        let piece_len = piece_len(matmul);
        launch
            .define("BITS", matmul.format.bits)
            .define("PIECE_LEN", piece_len);
        launch.define("HAS_ZERO_POINTS", matmul.zero_points.is_some());
        launch.define_type("SCALE", scales.dtype).spans(&packed.view);
        launch.pointer(self.place(packed)).pointer(self.place(scales));
        launch.pointer(self.place(matmul.zero_points.as_ref().unwrap_or(packed)));
        launch
            .size(scales.view.shape[1])
            .divisor(matmul.format.group_size / piece_len);
        Ok(())
    }
}
