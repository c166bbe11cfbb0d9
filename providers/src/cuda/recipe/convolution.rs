//! Convolution and pooling by generated kernels.

use placewise_cost_model::Work;
use placewise_program::graph::{Layout, ReduceOp, Window};
use placewise_program::region::derived::{as_matmul, store_accumulator};
use placewise_program::region::{Access, Conv, Kernel, MatMul, MatMulSizes};
use placewise_program::tensor::{DType, Shape, View};

use super::matmul::{Side, Tiled};
use super::panel::has_aligned_runs;
use super::{Builder, Launch, Multiplier, Outcome, distinct_bytes, output, unsupported};
use crate::cuda::prior::{KERNEL, LOAD_CYCLES, kernel_cycles};
use crate::cuda::source::{Define, Packing, THREADS, Template, Weight};

/// With fewer filters in a group, most of a tile would be idle.
const FEWEST_TILED_FILTERS: usize = 4;

/// `[images, channels, space..]`.
pub(super) fn result_shape(input: &Access, channels: usize, window: &Window) -> Shape {
    [input.view.shape[0], channels]
        .into_iter()
        .chain(window.output.iter().copied())
        .collect()
}

/// An access to `[images, channels, space..]`, as `[images, space.., channels]`.
pub(super) fn channels_last(access: &Access) -> Access {
    Access {
        view: access
            .view
            .permuted(&Layout::ChannelsLast.order(access.view.rank())),
        ..*access
    }
}

/// A convolution whose window is one element, as the matmul that gives its results in their order.
fn pointwise_matmul(conv: &Conv) -> Option<MatMul> {
    if conv.input_zero_point != 0 {
        return None;
    }
    let by_weights = as_matmul(conv)?;
    if conv.layout == Layout::ChannelsFirst {
        return Some(MatMul {
            dtype: conv.dtype,
            ..by_weights
        });
    }
    let (mut left, mut right) = (channels_last(&conv.input), conv.weights.clone());
    let (filters, channels) = (right.view.shape[0], right.view.shape[1]);
    left.view = left.view.reshaped(&[left.view.len() / channels, channels])?;
    right.view = right.view.reshaped(&[filters, channels])?.permuted(&[1, 0]);
    Some(MatMul {
        left,
        right,
        dtype: conv.dtype,
    })
}

/// The instructions to find the element that meets one tap.
fn meeting_instructions(window: &Window) -> f64 {
    4.0 + 8.0 * window.size.len() as f64
}

/// Pushes a `Window`.
pub(super) fn push_window(launch: &mut Launch, input: &View, window: &Window) {
    launch.define("SPACE_RANK", window.size.len()).spans(input);
    launch.stride(input.strides[0]).stride(input.strides[1]);
    for (axis, (size, stride)) in input.axes().skip(2).enumerate() {
        let (step, dilation) = (window.strides[axis], window.dilations[axis]);
        launch.reaches(window.output[axis] * step + window.size[axis] * dilation);
        launch
            .divisor(window.size[axis])
            .divisor(window.output[axis])
            .size(size)
            .stride(stride);
        launch.size(step).size(dilation).size(window.pads_before[axis]);
    }
}

/// What the direct kernel folds each window with.
enum Fold<'a> {
    Pool(ReduceOp),
    Weights { weights: &'a Access, groups: usize },
}

impl Builder {
    pub(super) fn convolution(&mut self, conv: &Conv, epilogue: Option<&Kernel>) -> Outcome {
        if let Some(matmul) = pointwise_matmul(conv) {
            return self.matmul(&matmul, epilogue);
        }
        match (self.multiplier, conv.layout) {
            (Multiplier::CublasLt, _) => unsupported("the convolution is not a plain matmul"),
            (Multiplier::Mma, _) => self.mma_convolution(conv, epilogue),
            _ if conv.input.dtype != conv.dtype => {
                unsupported("only tensor cores convolve narrow operands as they are")
            }
            (Multiplier::Tiled, Layout::ChannelsFirst) => self.tiled_channels_first(conv, epilogue),
            (Multiplier::Tiled, Layout::ChannelsLast) => self.tiled_channels_last(conv, epilogue),
        }
    }

    fn tiled_channels_last(&mut self, conv: &Conv, epilogue: Option<&Kernel>) -> Outcome {
        let (input, window, groups) = (&conv.input, &conv.window, conv.groups);
        let (filters, channels) = (conv.weights.view.shape[0], conv.weights.view.shape[1]);
        let (n, k) = (filters / groups, conv.weights.view.len() / filters);
        if n < FEWEST_TILED_FILTERS {
            return unsupported("its groups have too few filters to fill a tile");
        }
        let m = input.view.shape[0] * window.output.iter().product::<usize>();
        // As `[window.., channels, filters]`, the weights go into a tile with no transposing.
        let order: Vec<_> = (2..input.view.rank()).chain([1, 0]).collect();
        let mut right = self.contiguous_weight(&Access {
            view: conv.weights.view.permuted(&order),
            ..conv.weights
        })?;
        right.view = View::from_axes(
            right.view.offset,
            [(groups, n as isize), (k, filters as isize), (n, 1)],
        );
        let [input_groups, right_groups] = [channels as isize * input.view.strides[1], n as isize]
            .map(|stride| View::from_axes(0, [(groups, stride)]));
        let are_channels_aligned = channels.is_multiple_of(4) && has_aligned_runs(input, 1, 4);
        let store = store_accumulator(&output(conv.dtype, &[m * filters]));
        let tiled = Tiled {
            template: Template::ImplicitMatMul,
            sizes: MatMulSizes {
                batch: groups,
                m,
                k,
                n,
            },
            dtype: conv.dtype,
            batch: [&input_groups, &right_groups],
            positions: n,
            layout: Layout::ChannelsLast,
            operand_bytes: distinct_bytes(input) + distinct_bytes(&right),
            reading: meeting_instructions(window) / if are_channels_aligned { 4.0 } else { 1.0 },
            epilogue: epilogue.unwrap_or(&store),
        };
        self.tiled(&tiled, |builder, launch| {
            launch
                .define_type("RIGHT", right.dtype)
                .define("ARE_CHANNELS_ALIGNED", are_channels_aligned);
            builder.matrix(launch, "RIGHT_ALONG_K", &right, Side::Right);
            push_window(launch.pointer(builder.place(input)), &input.view, window);
            launch.divisor(channels);
        })
    }

    fn tiled_channels_first(&mut self, conv: &Conv, epilogue: Option<&Kernel>) -> Outcome {
        let Conv {
            input,
            window,
            groups,
            ..
        } = conv;
        let (filters, group_channels) = (conv.weights.view.shape[0], conv.weights.view.shape[1]);
        let store = store_accumulator(&output(input.dtype, &result_shape(input, filters, window)));
        let (epilogue, weights) = (epilogue.unwrap_or(&store), self.contiguous(&conv.weights)?);
        let (m, k) = (filters / groups, weights.view.len() / filters);
        if m < FEWEST_TILED_FILTERS {
            return self.direct(
                input,
                window,
                &Fold::Weights {
                    weights: &weights,
                    groups: *groups,
                },
                epilogue,
            );
        }
        let positions: usize = window.output.iter().product();
        let left_groups = View::from_axes(0, [(*groups, (m * k) as isize)]);
        let input_groups = View::from_axes(0, [(*groups, group_channels as isize * input.view.strides[1])]);
        let left = Access {
            view: View {
                offset: weights.view.offset,
                ..View::dense(&[*groups, m, k])
            },
            ..weights
        };
        let tiled = Tiled {
            template: Template::ImplicitMatMul,
            sizes: MatMulSizes {
                batch: *groups,
                m,
                k,
                n: input.view.shape[0] * positions,
            },
            dtype: input.dtype,
            batch: [&left_groups, &input_groups],
            positions,
            layout: Layout::ChannelsFirst,
            operand_bytes: distinct_bytes(input) + distinct_bytes(&left),
            reading: meeting_instructions(window),
            epilogue,
        };
        self.tiled(&tiled, |builder, launch| {
            builder.matrix(
                launch.define_type("LEFT", left.dtype),
                "LEFT_ALONG_K",
                &left,
                Side::Left,
            );
            push_window(launch.pointer(builder.place(input)), &input.view, window);
        })
    }

    pub(super) fn pool(&mut self, input: &Access, window: &Window, op: ReduceOp) -> Outcome {
        if input.dtype.is_half() {
            return unsupported("half-precision pools are native only with the channels last");
        }
        let result = output(input.dtype, &result_shape(input, input.view.shape[1], window));
        self.direct(input, window, &Fold::Pool(op), &store_accumulator(&result))
    }

    fn direct(&mut self, input: &Access, window: &Window, fold: &Fold<'_>, epilogue: &Kernel) -> Outcome {
        let (results, channels) = (epilogue.elements(), input.view.shape[1]);
        let (filters, groups) = match *fold {
            Fold::Pool(_) => (channels, channels),
            Fold::Weights { weights, groups } => (weights.view.shape[0], groups),
        };
        let taps = channels / groups * window.size.iter().product::<usize>();
        // A long sum is kept accurate by its type, since one thread adds all of it.
        let is_long_sum = input.dtype.is_float() && taps > 256 && !matches!(fold, Fold::Pool(ReduceOp::Max));
        let mut launch = Launch::new(Template::Direct, results.div_ceil(THREADS));
        launch
            .define_type("T", input.dtype)
            .define_type("TOTAL", if is_long_sum { DType::F64 } else { input.dtype });
        launch
            .size(results)
            .size(taps)
            .divisor(filters)
            .divisor(filters / groups);
        launch
            .stride((channels / groups) as isize * input.view.strides[1])
            .pointer(self.place(input));
        match *fold {
            Fold::Pool(op) => launch.define_as("FOLD_OP", Define::Fold(op)),
            Fold::Weights { weights, .. } => launch.spans(&weights.view).pointer(self.place(weights)),
        };
        push_window(&mut launch, &input.view, window);
        self.space(&mut launch, epilogue, Packing::plain(1), true);
        let instructions = taps as f64 * (meeting_instructions(window) + 4.0)
            + Weight::of(&epilogue.code).instructions
            + 50.0;
        let cycles = kernel_cycles(results, instructions, LOAD_CYCLES * 2.0 + 3.0 * instructions);
        let bytes = distinct_bytes(input) + epilogue.traffic_bytes() - results * input.dtype.size();
        self.launch(launch, Work::new(KERNEL, cycles, bytes as u64))
    }
}
