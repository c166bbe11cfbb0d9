//! Matmuls by cuBLASLt. Operands in layouts that it lacks are copied first.

use placewise_cost_model::Work;
use placewise_program::region::derived::coalesce;
use placewise_program::region::{Access, Kernel, MatMul, MatMulSizes};
use placewise_program::tensor::DType;

use super::epilogue::LibraryEpilogue;
use super::mma_tiling::{MmaProblem, MmaTiling};
use super::panel::{Copying, Panels, transposed};
use super::tiling::{TiledProblem, Tiling};
use super::{Builder, Choice, Outcome, Place, Step, distinct_bytes, unsupported};
use crate::cuda::api::Operands;
use crate::cuda::api::cublaslt::{Gemm, Matrix};
use crate::cuda::prior::{CUBLASLT, DOUBLE_CUBLASLT, LOAD_CYCLES, MMA_CUBLASLT, TF32_CUBLASLT};

const MOST_WORKSPACE_BYTES: usize = 16 << 20;

/// The libraries count with 32-bit integers.
pub(super) const LARGEST: usize = i32::MAX as usize;

/// The libraries tile as the generated kernel does, but start more slowly. Their rates say how much faster they go.
pub(super) fn library_cycles(sizes: MatMulSizes, reading: f64, speedup: f64) -> f64 {
    let tiling = Tiling::best(&TiledProblem {
        sizes,
        element_bytes: 4,
        reading,
        finishing: 0.0,
    });
    tiling.cycles / speedup + 8.0 * LOAD_CYCLES
}

/// On tensor cores the libraries gain on the generated kernel with size, as their tiles are larger. Without aligned
/// operands they too must copy element by element.
pub(super) fn library_mma_cycles(sizes: MatMulSizes, dtype: DType, is_aligned: bool) -> f64 {
    let tiling = MmaTiling::best(&MmaProblem {
        sizes,
        element_bytes: dtype.size(),
        copying: [if is_aligned {
            Copying::Chunks
        } else {
            Copying::ElementsAlongRows
        }; 2],
        uses_tma: is_aligned,
        epilogue_instructions: 5.0,
    });
    0.8 * tiling.cycles + 6.0 * LOAD_CYCLES
}

fn matrix(access: &Access) -> Option<Matrix> {
    let (view, rank) = (&access.view, access.view.rank());
    let batch_stride = match coalesce(&[view], rank - 2)[0].strides[..] {
        [] => 0,
        [stride] => usize::try_from(stride).ok()?,
        _ => return None,
    };
    let pitch = |outer: usize, inner: usize| {
        let is_consecutive = view.strides[inner] == 1 || view.shape[inner] == 1;
        let pitch = if view.shape[outer] == 1 {
            view.shape[inner]
        } else {
            view.strides[outer].try_into().ok()?
        };
        (is_consecutive && (view.shape[inner]..=LARGEST).contains(&pitch)).then_some(pitch)
    };
    let by_rows = pitch(rank - 2, rank - 1).map(|pitch| (false, pitch));
    let (is_column_major, pitch) =
        by_rows.or_else(|| pitch(rank - 1, rank - 2).map(|pitch| (true, pitch)))?;
    let alignment = 1 << (((view.offset | batch_stride) * access.dtype.size()) | 256).trailing_zeros();
    Some(Matrix {
        is_column_major,
        pitch,
        batch_stride,
        alignment,
    })
}

impl Builder {
    /// The epilogue as the library would apply it, if it can. Its GELU is never used, since that is an approximation.
    pub(super) fn cublaslt_epilogue(
        &mut self,
        matmul: &MatMul,
        epilogue: &Kernel,
    ) -> Option<LibraryEpilogue> {
        let found = self.library_epilogue(epilogue, matmul.sizes().n, &[matmul.dtype, matmul.left.dtype]);
        found.filter(|_| matmul.dtype.is_float())
    }

    pub(super) fn cublaslt(&mut self, matmul: &MatMul, epilogue: &LibraryEpilogue) -> Outcome {
        let (left, mut right) = (&matmul.left, matmul.right.clone());
        let is_aligned = |access: &Access| Panels::of(access).copying == Copying::Chunks;
        if [left.dtype, right.dtype] == [DType::I8; 2] {
            // Its integer kernels read both operands along K, in aligned runs.
            let mut columns = transposed(&right);
            if !is_aligned(&columns) {
                columns = self.packed_weight(&columns).unwrap_or(columns);
            }
            if !is_aligned(left) || !is_aligned(&columns) || !matmul.sizes().n.is_multiple_of(4) {
                return unsupported("cuBLASLt multiplies bytes only in aligned rows");
            }
            right = transposed(&columns);
        } else if !left.dtype.is_float() {
            return unsupported("cuBLASLt multiplies only floats and signed bytes");
        }
        let sizes = matmul.sizes();
        if sizes.batch > usize::from(u16::MAX) || sizes.m.max(sizes.k).max(sizes.n) > LARGEST {
            return unsupported("the matmul is too large for cuBLASLt");
        }
        let (family, cycles) = match left.dtype {
            DType::F32 if self.tf32 => (TF32_CUBLASLT, library_cycles(sizes, 0.0, 6.0)),
            DType::F32 => (CUBLASLT, library_cycles(sizes, 0.0, 1.15)),
            DType::F64 => (DOUBLE_CUBLASLT, library_cycles(sizes, 0.0, 1.15)),
            dtype => (
                MMA_CUBLASLT,
                library_mma_cycles(sizes, dtype, is_aligned(left) && is_aligned(&right)),
            ),
        };
        let ((left_matrix, left), (right_matrix, right)) =
            (self.library_matrix(left)?, self.library_matrix(&right)?);
        let result = &epilogue.result;
        // Room for the partial sums of a split K.
        let partial_bytes = (result.view.len() * matmul.dtype.size()).saturating_mul(16);
        let gemm = Gemm {
            sizes,
            operand_type: left.dtype,
            result_type: result.dtype,
            tf32: family == TF32_CUBLASLT,
            left: left_matrix,
            right: right_matrix,
            has_bias: epilogue.bias.is_some(),
            workspace_bytes: partial_bytes.min(MOST_WORKSPACE_BYTES).next_multiple_of(256),
            suggestion: match self.choice {
                Choice::Suggestion(suggestion) => suggestion,
                _ => 0,
            },
        };
        let places = self.call_places([&left, &right], epilogue, gemm.workspace_bytes);
        let moved = [&left, &right, result].into_iter().chain(&epilogue.addend);
        let bytes: usize = moved.map(distinct_bytes).sum();
        self.push(Step::Gemm(gemm, places), Work::new(family, cycles, bytes as u64));
        Ok(())
    }

    /// Where a library call finds everything, with a new workspace in the scratch.
    pub(super) fn call_places(
        &mut self,
        [left, right]: [&Access; 2],
        epilogue: &LibraryEpilogue,
        workspace_bytes: usize,
    ) -> Operands<Place> {
        Operands {
            left: self.place(left),
            right: self.place(right),
            bias: epilogue.bias.as_ref().map(|bias| self.place(bias)),
            addend: epilogue.addend.as_ref().map(|addend| self.place(addend)),
            result: self.place(&epilogue.result),
            workspace: self.scratch(workspace_bytes),
        }
    }

    /// The access, or a copy of it, with its layout in the library's terms.
    fn library_matrix(&mut self, access: &Access) -> Outcome<(Matrix, Access)> {
        if let Some(matrix) = matrix(access) {
            return Ok((matrix, access.clone()));
        }
        let copy = self.dense_copy(access)?;
        match matrix(&copy) {
            Some(matrix) => Ok((matrix, copy)),
            None => unsupported("cuBLASLt lacks this layout"),
        }
    }
}
