//! Depthwise convolution and pooling whose results have the channels last.

use placewise_cost_model::Work;
use placewise_program::graph::{Layout, ReduceOp, Window};
use placewise_program::region::derived::store_accumulator;
use placewise_program::region::{Access, Conv, Kernel};
use placewise_program::tensor::DType;

use super::convolution::{push_window, result_shape};
use super::epilogue::store_converted;
use super::packing::for_epilogue;
use super::panel::has_aligned_runs;
use super::{Builder, Launch, Outcome, distinct_bytes, output, unsupported};
use crate::cuda::prior::{KERNEL, LOAD_CYCLES, RESIDENT_THREADS, kernel_cycles};
use crate::cuda::source::{Define, Packing, THREADS, Template, Weight};

/// The elements along the last axis that a thread can hold in registers, for each of its channels.
const LONGEST_SPAN: usize = 16;

/// One thread adds up a whole window, and a longer sum of floats would lose digits.
const MOST_TAPS: usize = 256;

/// What each window is folded with.
enum Fold {
    Pool(ReduceOp),
    /// `weights` are `[window.., channels]`.
    Weights {
        weights: Access,
        zero_point: i32,
    },
}

impl Builder {
    pub(super) fn depthwise(&mut self, conv: &Conv, epilogue: Option<&Kernel>) -> Outcome {
        let (input, channels) = (&conv.input, conv.input.view.shape[1]);
        if conv.groups != channels || conv.weights.view.shape[0] != channels {
            return unsupported("the convolution is not depthwise");
        }
        if conv.layout != Layout::ChannelsLast {
            return unsupported("its results have the channels first");
        }
        let order: Vec<_> = (1..input.view.rank()).chain([0]).collect();
        let filters_last = Access {
            view: conv.weights.view.permuted(&order),
            ..conv.weights
        };
        let fold = Fold::Weights {
            weights: self.contiguous_weight(&filters_last)?,
            zero_point: conv.input_zero_point,
        };
        let store = store_accumulator(&whole_result(input, &conv.window, conv.dtype));
        self.channelwise(input, &conv.window, &fold, conv.dtype, epilogue.unwrap_or(&store))
    }

    pub(super) fn pool_channels_last(&mut self, input: &Access, window: &Window, op: ReduceOp) -> Outcome {
        let total = if input.dtype.is_half() {
            DType::F32
        } else {
            input.dtype
        };
        let store = store_converted(total, &whole_result(input, window, input.dtype));
        self.channelwise(input, window, &Fold::Pool(op), total, &store)
    }

    fn channelwise(
        &mut self,
        input: &Access,
        window: &Window,
        fold: &Fold,
        total: DType,
        epilogue: &Kernel,
    ) -> Outcome {
        let (channels, last) = (input.view.shape[1], window.size.len() - 1);
        let (taps, stride, dilation) = (window.size[last], window.strides[last], window.dilations[last]);
        let all_taps: usize = window.size.iter().product();
        let span = |run: usize| ((run - 1) * stride + (taps - 1) * dilation).saturating_add(1);
        if span(1) > LONGEST_SPAN || all_taps > MOST_TAPS {
            return unsupported("the window is too large for one thread");
        }
        let is_packed = total.size() <= 4 && has_aligned_runs(input, 1, 4);
        let packing = for_epilogue(epilogue, if is_packed { 4 } else { 1 });
        let (packs, line_len) = (channels / packing.width, window.output[last]);
        let lines = epilogue.elements() / channels / line_len;
        // Longer runs load less, as long as there are threads enough.
        let is_worthwhile = |&run: &usize| {
            span(run) <= LONGEST_SPAN && lines * packs * (line_len / run) >= RESIDENT_THREADS / 4
        };
        let run = [4, 2].into_iter().find(is_worthwhile).unwrap_or(1);
        let (runs, outer_taps) = (line_len.div_ceil(run), all_taps / taps);
        let threads = lines * runs * packs;

        let mut launch = Launch::new(Template::Channelwise, threads.div_ceil(THREADS));
        launch.define_type("T", total).define_type("INPUT", input.dtype);
        launch.define("RUN", run).define("TAPS", taps);
        launch.define("STRIDE", if run > 1 { stride } else { 1 });
        launch.define("DILATION", if taps > 1 { dilation } else { 1 });
        launch.size(threads).size(outer_taps).divisor(packs).divisor(runs);
        launch.pointer(self.place(input));
        match fold {
            Fold::Pool(op) => {
                launch.define_as("FOLD_OP", Define::Fold(*op));
            }
            Fold::Weights { weights, zero_point } => {
                launch.define_type("WEIGHT", weights.dtype).spans(&weights.view);
                launch.pointer(self.place(weights)).stride(*zero_point as isize);
            }
        }
        push_window(&mut launch, &input.view, window);
        let unroll = packing.unroll.min(run);
        self.space(&mut launch, epilogue, Packing { unroll, ..packing }, true);

        let row_instructions = (span(run) + taps) * (packing.width + 5) + taps * run * packing.width + 15;
        let finishing = (run * packing.width) as f64 * Weight::of(&epilogue.code).instructions + 80.0;
        let instructions = (outer_taps * row_instructions) as f64 + finishing;
        let latency = (outer_taps + 2) as f64 * LOAD_CYCLES + 2.0 * instructions;
        let bytes = distinct_bytes(input) + epilogue.traffic_bytes() - epilogue.elements() * total.size();
        let cycles = kernel_cycles(threads, instructions, latency);
        self.launch(launch, Work::new(KERNEL, cycles, bytes as u64))
    }
}

/// All of output 0, as one axis.
fn whole_result(input: &Access, window: &Window, dtype: DType) -> Access {
    output(
        dtype,
        &[result_shape(input, input.view.shape[1], window).iter().product()],
    )
}
