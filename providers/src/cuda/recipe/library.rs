//! Matmuls by cuBLASLt and convolutions by cuDNN. Operands in layouts that they lack are copied first.

use std::ffi::c_int;

use placewise_cost_model::Work;
use placewise_program::graph::{BinaryOp, MapOp};
use placewise_program::region::{Access, Conv, Kernel, MatMul, MatMulSizes, Op, Slot};
use placewise_program::tensor::DType;
use smallvec::SmallVec;

use super::convolution::result_shape;
use super::tiling::Tiling;
use super::{Builder, GemmPlaces, Outcome, Place, Step, distinct_bytes, output, unsupported};
use crate::cuda::api::cublaslt::{Gemm, Matrix, Precision};
use crate::cuda::api::cudnn::{Convolution, Sizes};
use crate::cuda::prior::{CUBLASLT, CUDNN, DOUBLE_CUBLASLT, LOAD_CYCLES, TF32_CUBLASLT, TF32_CUDNN};
use crate::gpu::coalesce;

const MOST_WORKSPACE_BYTES: usize = 16 << 20;

/// The libraries count with 32-bit integers.
const LARGEST: usize = i32::MAX as usize;

/// The libraries tile as the generated kernel does, but start more slowly. Their rates say how much faster they go.
fn library_cycles(sizes: MatMulSizes, reading: f64, speedup: f64) -> f64 {
    Tiling::choose(sizes, 4, reading, 0.0).cycles / speedup + 8.0 * LOAD_CYCLES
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

/// The terms of an epilogue that only adds them up, each once, and where it stores the sum.
fn summands(epilogue: &Kernel) -> Option<(SmallVec<[&Access; 3]>, &Access)> {
    let (store, rest) = epilogue.code.instructions.split_last()?;
    let Op::Store(target) = store.op else { return None };
    let (mut terms, mut unvisited) = (SmallVec::new(), store.arguments.clone());
    let mut visits = 0;
    while let Some(register) = unvisited.pop().filter(|_| visits < 6) {
        visits += 1;
        match epilogue.code[register].op {
            Op::Load(access) => terms.push(&epilogue.accesses[usize::from(access)]),
            Op::Map(MapOp::Binary(BinaryOp::Add)) => {
                unvisited.extend_from_slice(&epilogue.code[register].arguments)
            }
            _ => return None,
        }
    }
    let has_one_store = !rest
        .iter()
        .any(|instruction| matches!(instruction.op, Op::Store(_)));
    (visits < 6 && has_one_store).then_some((terms, &epilogue.accesses[usize::from(target)]))
}

impl Builder {
    /// Runs a matmul with an epilogue that adds a bias, a tensor or both. Returns false for any other epilogue.
    ///
    /// The library's activations are not used: its GELU is an approximation, and it does not say what its ReLU makes of NaN.
    pub(super) fn cublaslt_with_epilogue(&mut self, matmul: &MatMul, epilogue: &Kernel) -> Outcome<bool> {
        let Some((terms, result)) = summands(epilogue) else {
            return Ok(false);
        };
        let n = matmul.sizes().n;
        let is_dense = |access: &Access| access.view.is_whole(epilogue.elements());
        let is_bias = |access: &Access| {
            let rows = access.view.reshaped(&[epilogue.elements() / n, n]);
            access.view.offset == 0 && n > 1 && rows.is_some_and(|rows| rows.strides[..] == [0, 1])
        };
        let others = terms
            .iter()
            .copied()
            .filter(|term| term.slot != Slot::Accumulator);
        let bias = others.clone().find(|term| is_bias(term));
        let addend = others.clone().find(|term| !is_bias(term) && is_dense(term));
        let matched = bias.iter().chain(&addend).count();
        if others.count() != matched || terms.len() != matched + 1 || !is_dense(result) {
            return Ok(false);
        }
        self.cublaslt(matmul, result, bias, addend).map(|()| true)
    }

    /// `result` is dense.
    pub(super) fn cublaslt(
        &mut self,
        matmul: &MatMul,
        result: &Access,
        bias: Option<&Access>,
        addend: Option<&Access>,
    ) -> Outcome {
        let (precision, family, speedup) = match matmul.dtype {
            DType::F32 if self.tf32 => (Precision::Tf32, TF32_CUBLASLT, 6.0),
            DType::F32 => (Precision::F32, CUBLASLT, 1.15),
            DType::F64 => (Precision::F64, DOUBLE_CUBLASLT, 1.15),
            _ => return unsupported("cuBLASLt multiplies only floats"),
        };
        let sizes = matmul.sizes();
        if sizes.batch > usize::from(u16::MAX) || sizes.m.max(sizes.k).max(sizes.n) > LARGEST {
            return unsupported("the matmul is too large for cuBLASLt");
        }
        let ((left, left_place), (right, right_place)) = (
            self.library_matrix(&matmul.left)?,
            self.library_matrix(&matmul.right)?,
        );
        // Room for the partial sums of a split K.
        let workspace_bytes = distinct_bytes(result)
            .saturating_mul(16)
            .next_multiple_of(256)
            .min(MOST_WORKSPACE_BYTES);
        let places = GemmPlaces {
            left: left_place,
            right: right_place,
            bias: bias.map(|bias| self.place(bias)),
            addend: addend.map(|addend| self.place(addend)),
            result: self.place(result),
            workspace: self.scratch(workspace_bytes),
        };
        let gemm = Gemm {
            sizes,
            precision,
            left,
            right,
            has_bias: bias.is_some(),
            workspace_bytes,
        };
        let bytes: usize = [&matmul.left, &matmul.right, result]
            .into_iter()
            .chain(addend)
            .map(distinct_bytes)
            .sum();
        self.push(
            Step::Gemm(gemm, places),
            Work::new(family, library_cycles(sizes, 0.0, speedup), bytes as u64),
        );
        Ok(())
    }

    fn library_matrix(&mut self, access: &Access) -> Outcome<(Matrix, Place)> {
        if let Some(matrix) = matrix(access) {
            return Ok((matrix, self.place(access)));
        }
        let copy = self.dense_copy(access)?;
        matrix(&copy).map_or_else(
            || unsupported("cuBLASLt lacks this layout"),
            |made| Ok((made, self.place(&copy))),
        )
    }

    pub(super) fn cudnn(&mut self, conv: &Conv, epilogue: Option<&Kernel>) -> Outcome {
        let (window, filters) = (&conv.window, conv.weights.view.shape[0]);
        let shape = result_shape(&conv.input, filters, window);
        let longest = conv
            .input
            .view
            .len()
            .max(conv.weights.view.len())
            .max(shape.iter().product());
        if conv.input.dtype != DType::F32 || window.size.len() > 3 || longest > LARGEST || !pads_evenly(conv)
        {
            return unsupported("cuDNN lacks this convolution");
        }
        let (input, weights) = (self.contiguous(&conv.input)?, self.contiguous(&conv.weights)?);
        let result = match epilogue {
            Some(_) => self.temporary(DType::F32, &shape),
            None => output(DType::F32, &shape),
        };
        let bytes: usize = [&input, &weights, &result].map(distinct_bytes).iter().sum();
        // Its tensor-core kernels transpose every operand into the workspace.
        let workspace_bytes = (1 << 20)
            + if self.tf32 {
                2 * bytes
            } else {
                distinct_bytes(&weights)
            };
        // One spatial axis is given a second, of size 1.
        let listed = |list: &[usize], unit: c_int| -> Sizes {
            list.iter()
                .map(|&entry| entry as c_int)
                .chain((window.size.len() == 1).then_some(unit))
                .collect()
        };
        let convolution = Convolution {
            input: listed(&input.view.shape, 1),
            weights: listed(&weights.view.shape, 1),
            result: listed(&shape, 1),
            pads: listed(&window.pads_before, 0),
            strides: listed(&window.strides, 1),
            dilations: listed(&window.dilations, 1),
            groups: conv.groups as c_int,
            tf32: self.tf32,
            workspace_bytes,
        };
        let (m, k, n) = (
            filters / conv.groups,
            weights.view.len() / filters,
            result.view.len() / filters,
        );
        let (family, speedup) = if self.tf32 {
            (TF32_CUDNN, 3.0)
        } else {
            (CUDNN, 1.0)
        };
        let cycles = library_cycles(
            MatMulSizes {
                batch: conv.groups,
                m,
                k,
                n,
            },
            8.0,
            speedup,
        );
        let places = [
            self.place(&input),
            self.place(&weights),
            self.place(&result),
            self.scratch(workspace_bytes),
        ];
        self.push(
            Step::Convolution(Box::new(convolution), places),
            Work::new(family, cycles, bytes as u64),
        );
        self.accumulator = Some(self.place(&result));
        epilogue.map_or(Ok(()), |epilogue| self.fused(epilogue))
    }
}

/// Whether the padding before each axis, repeated after it, gives the result's size.
fn pads_evenly(conv: &Conv) -> bool {
    let window = &conv.window;
    conv.input.view.shape[2..]
        .iter()
        .enumerate()
        .all(|(axis, &size)| {
            let span = (window.size[axis] - 1) * window.dilations[axis] + 1;
            let room = (size + 2 * window.pads_before[axis]).checked_sub(span);
            room.is_some_and(|room| room <= LARGEST && room / window.strides[axis] + 1 == window.output[axis])
        })
}
