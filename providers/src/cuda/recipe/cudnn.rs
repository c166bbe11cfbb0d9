//! Convolutions by cuDNN: in `f32` with the channels first, and in `f16` and `bf16` with the channels last.

use std::ffi::c_int;

use placewise_cost_model::Work;
use placewise_program::graph::Layout;
use placewise_program::region::{Access, Conv, Kernel, MatMulSizes};
use placewise_program::tensor::DType;

use super::convolution::{channels_last, result_shape};
use super::cublaslt::{LARGEST, library_cycles, library_mma_cycles};
use super::epilogue::LibraryEpilogue;
use super::panel::CHUNK_BYTES;
use super::{Builder, Outcome, Step, distinct_bytes, output, unsupported};
use crate::cuda::api::cudnn::{Convolution, Sizes};
use crate::cuda::prior::{CUDNN, LOAD_CYCLES, MMA_CUDNN, TF32_CUDNN};

impl Builder {
    pub(super) fn cudnn(&mut self, conv: &Conv, epilogue: Option<&Kernel>) -> Outcome {
        let filters = conv.weights.view.shape[0];
        let shape = result_shape(&conv.input, filters, &conv.window);
        let longest = conv
            .input
            .view
            .len()
            .max(conv.weights.view.len())
            .max(shape.iter().product());
        if conv.window.size.len() > 3 || longest > LARGEST || !pads_evenly(conv) {
            return unsupported("cuDNN lacks this convolution");
        }
        if conv.input.dtype == DType::F32 && conv.layout == Layout::ChannelsFirst {
            let operands = [self.contiguous(&conv.input)?, self.contiguous(&conv.weights)?];
            let result = match epilogue {
                Some(_) => self.temporary(DType::F32, &shape),
                None => output(DType::F32, &shape),
            };
            self.call_cudnn(conv, &operands, &LibraryEpilogue::store(&result));
            self.accumulator = Some(self.place(&result));
            return epilogue.map_or(Ok(()), |epilogue| self.fused(epilogue));
        }
        // Its kernels for other channel counts would pad every operand in the workspace.
        let is_whole_chunks =
            |channels: usize| (channels * conv.input.dtype.size()).is_multiple_of(CHUNK_BYTES);
        let suits_tensor_cores = conv.input.dtype.is_half()
            && conv.layout == Layout::ChannelsLast
            && conv.groups == 1
            && conv.window.size.len() <= 2
            && is_whole_chunks(conv.input.view.shape[1])
            && is_whole_chunks(filters);
        if !suits_tensor_cores {
            return unsupported("cuDNN lacks this type or layout");
        }
        // It rounds its sums to the operands' type, so it must apply all of the epilogue first.
        let epilogue =
            epilogue.and_then(|epilogue| self.library_epilogue(epilogue, filters, &[conv.input.dtype]));
        let is_applicable = |epilogue: &LibraryEpilogue| epilogue.bias.is_some() || epilogue.addend.is_none();
        let Some(epilogue) = epilogue.filter(is_applicable) else {
            return unsupported("cuDNN lacks this epilogue");
        };
        let operands = [
            self.contiguous(&channels_last(&conv.input))?,
            self.contiguous_weight(&channels_last(&conv.weights))?,
        ];
        self.with_library_epilogue(&epilogue, |builder, epilogue| {
            builder.call_cudnn(conv, &operands, epilogue);
            Ok(())
        })
    }

    /// The input and the weights are dense in the convolution's layout.
    fn call_cudnn(&mut self, conv: &Conv, [input, weights]: &[Access; 2], epilogue: &LibraryEpilogue) {
        let (window, filters, result) = (&conv.window, conv.weights.view.shape[0], &epilogue.result);
        let moved = [input, weights, result].into_iter().chain(&epilogue.addend);
        let bytes: usize = moved.map(distinct_bytes).sum();
        let sizes = MatMulSizes {
            batch: conv.groups,
            m: filters / conv.groups,
            k: weights.view.len() / filters,
            n: result.view.len() / filters,
        };
        let (family, cycles, workspace_bytes) = if input.dtype.is_half() {
            let cycles = 1.3 * library_mma_cycles(sizes, input.dtype, true) + 4.0 * LOAD_CYCLES;
            (MMA_CUDNN, cycles, bytes)
        } else if self.tf32 {
            // Its tensor-core kernels transpose every operand into the workspace.
            (TF32_CUDNN, library_cycles(sizes, 8.0, 3.0), 2 * bytes)
        } else {
            (CUDNN, library_cycles(sizes, 8.0, 1.0), distinct_bytes(weights))
        };
        // One spatial axis is given a second, of size 1.
        let listed = |list: &[usize], unit: c_int| -> Sizes {
            let second = (window.size.len() == 1).then_some(unit);
            list.iter().map(|&entry| entry as c_int).chain(second).collect()
        };
        let convolution = Convolution {
            dtype: input.dtype,
            layout: conv.layout,
            input: listed(&conv.input.view.shape, 1),
            weights: listed(&conv.weights.view.shape, 1),
            result: listed(&result_shape(&conv.input, filters, window), 1),
            pads: listed(&window.pads_before, 0),
            strides: listed(&window.strides, 1),
            dilations: listed(&window.dilations, 1),
            groups: conv.groups as c_int,
            has_bias: epilogue.bias.is_some(),
            tf32: self.tf32,
            workspace_bytes: (1 << 20) + workspace_bytes,
        };
        let places = self.call_places([input, weights], epilogue, convolution.workspace_bytes);
        self.push(
            Step::Convolution(Box::new(convolution), places),
            Work::new(family, cycles, bytes as u64),
        );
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
