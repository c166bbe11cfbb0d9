//! Sizes, layouts and values at which the kernels for narrow types change their method.

use placewise_program::graph::BinaryOp::{Add, Max};
use placewise_program::graph::{AttentionOperands, ConvParams, Layout, Operand, ReduceOp, Softmax, Window};
use placewise_program::tensor::DType::{self, BF16, F16, F32, I8, U8};
use placewise_program::tensor::{Scalar, Shape};
use placewise_tests::patterns::{attention_with_length, grouped_attention, quantized_layer, typed_layer};
use placewise_tests::random::{Case, CaseBuilder, tensor};

use super::cases::{case, product};

/// Random elements, with the type's extremes among them: for a float, both infinities and NaN.
fn with_extremes(case: &mut CaseBuilder, dtype: DType, shape: &[usize]) -> Operand {
    let drawn = case.draw(dtype, shape);
    let len = drawn.len();
    case.given(tensor(dtype, shape, |at| match at {
        0 => Scalar::lowest(dtype),
        _ if at == len - 1 => Scalar::highest(dtype),
        _ if at == len / 2 => Scalar::from_f64(dtype, f64::NAN),
        _ => drawn.get(at),
    }))
}

/// Each operand has its own batch axes, along which the other is repeated.
fn batched(types: [DType; 2], left: &[usize], right: &[usize]) -> Case {
    case(format!("batched {types:?} {left:?} by {right:?}"), |case| {
        let (left, right) = (
            with_extremes(case, types[0], left),
            with_extremes(case, types[1], right),
        );
        case.graph.matmul(&left, &right)
    })
}

/// Every tile, with and without the TMA, transposed, unaligned and with K split.
pub fn matmuls() -> Vec<Case> {
    vec![
        typed_layer(F16, [2100, 72, 1000], false),
        typed_layer(F16, [4200, 64, 776], true),
        typed_layer(BF16, [1000, 200, 1032], true),
        typed_layer(F16, [130, 3080, 200], false),
        typed_layer(F16, [1, 2048, 1000], false),
        typed_layer(BF16, [77, 256, 1001], false),
        typed_layer(F16, [2001, 67, 703], true),
        typed_layer(F32, [1, 576, 960], false),
        typed_layer(F16, [3, 1536, 576], true),
        typed_layer(BF16, [7, 3000, 8704], false),
        product(F32, [2, 1000, 4400], [false, true]),
        product(F16, [1, 8, 40], [false, true]),
        product(F16, [200, 328, 136], [true, false]),
        product(F16, [24, 1000, 72], [true, true]),
        product(BF16, [75, 99, 64], [true, false]),
        product(I8, [300, 1040, 136], [false, true]),
        product(U8, [129, 400, 72], [false, false]),
        product(I8, [70, 333, 45], [true, true]),
        batched([F16; 2], &[3, 70, 72], &[3, 72, 80]),
        batched([BF16; 2], &[70, 72], &[3, 72, 80]),
        batched([F16; 2], &[2, 1, 40, 64], &[3, 64, 48]),
        batched([U8, I8], &[2, 50, 160], &[2, 160, 48]),
    ]
}

#[derive(Clone, Copy, Debug)]
struct Convolution {
    dtype: DType,
    channels: usize,
    filters: usize,
    groups: usize,
    size: usize,
    stride: usize,
    dilation: usize,
    zero_point: i32,
}

const DENSE: Convolution = Convolution {
    dtype: F16,
    channels: 64,
    filters: 72,
    groups: 1,
    size: 3,
    stride: 1,
    dilation: 1,
    zero_point: 0,
};

const DEPTHWISE: Convolution = Convolution {
    filters: 64,
    groups: 64,
    ..DENSE
};

impl Convolution {
    fn window(self, space: &[usize]) -> Window {
        let each = |entry| Shape::from_elem(entry, space.len());
        Window {
            size: each(self.size),
            strides: each(self.stride),
            dilations: each(self.dilation),
            pads_before: each((self.size - 1) / 2 * self.dilation),
            output: space.iter().map(|side| side.div_ceil(self.stride)).collect(),
        }
    }

    /// Three images with the channels last.
    fn images(self, case: &mut CaseBuilder, space: &[usize]) -> Operand {
        let stored = with_extremes(case, self.dtype, &[&[3], space, &[self.channels]].concat());
        stored.with_view(Layout::ChannelsLast.view(&[&[3, self.channels], space].concat()))
    }

    /// With a bias, a residual and a ReLU.
    fn over(self, space: &[usize]) -> Case {
        case(format!("{self:?} over {space:?}"), |case| {
            let (input, window) = (self.images(case, space), self.window(space));
            let weight_type = if self.dtype.is_float() { self.dtype } else { I8 };
            let weights = case.weight(
                weight_type,
                &[&[self.filters, self.channels / self.groups], &window.size[..]].concat(),
            );
            let params = ConvParams {
                window,
                groups: self.groups,
                input_zero_point: self.zero_point,
                layout: Layout::ChannelsLast,
            };
            let sums = case.graph.conv_with(&input, &weights, params)?;
            let sums = sums.with_view(sums.view.permuted(&Layout::ChannelsLast.order(sums.rank())));
            let (bias, residual) = (
                case.weight(sums.dtype, &[self.filters]),
                case.input(sums.dtype, sums.shape()),
            );
            let zero = case.number(sums.dtype, 0.0);
            let biased = case.graph.binary(Add, &sums, &bias)?;
            let total = case.graph.binary(Add, &biased, &residual)?;
            case.graph.binary(Max, &total, &zero)
        })
    }

    fn pooled(self, op: ReduceOp, space: &[usize]) -> Case {
        case(format!("{op:?} pool {self:?} over {space:?}"), |case| {
            let input = self.images(case, space);
            case.graph
                .pool_with(op, &input, self.window(space), Layout::ChannelsLast)
        })
    }
}

#[rustfmt::skip]
pub fn convolutions() -> Vec<Case> {
    vec![
        DENSE.over(&[19, 23]),
        Convolution { dtype: BF16, stride: 2, ..DENSE }.over(&[20, 13]),
        Convolution { channels: 512, filters: 64, ..DENSE }.over(&[5, 7]),
        Convolution { channels: 128, filters: 80, groups: 2, dilation: 2, ..DENSE }.over(&[9, 11]),
        Convolution { size: 1, stride: 2, ..DENSE }.over(&[14, 15]),
        Convolution { size: 2, stride: 2, ..DENSE }.over(&[11, 12]),
        Convolution { size: 1, ..DENSE }.over(&[14, 15]),
        Convolution { channels: 24, filters: 136, ..DENSE }.over(&[40, 41]),
        Convolution { channels: 3, size: 7, stride: 2, ..DENSE }.over(&[45, 38]),
        Convolution { channels: 20, filters: 9, ..DENSE }.over(&[301]),
        Convolution { channels: 8, filters: 16, ..DENSE }.over(&[5, 6, 7]),
        Convolution { dtype: I8, channels: 128, ..DENSE }.over(&[9, 10]),
        Convolution { dtype: U8, channels: 256, zero_point: 255, ..DENSE }.over(&[6, 5]),
        Convolution { dtype: I8, channels: 5, zero_point: -128, ..DENSE }.over(&[17, 9]),
        Convolution { dtype: F32, ..DENSE }.over(&[19, 23]),
        Convolution { dtype: F32, channels: 16, filters: 256, ..DENSE }.over(&[52, 51]),
        Convolution { dtype: F32, channels: 6, filters: 14, groups: 2, stride: 2, ..DENSE }.over(&[21, 9]),
        Convolution { size: 7, ..DEPTHWISE }.over(&[57, 55]),
        Convolution { dtype: F32, stride: 2, dilation: 2, ..DEPTHWISE }.over(&[77, 83]),
        Convolution { dtype: U8, zero_point: 200, ..DEPTHWISE }.over(&[41, 43]),
        Convolution { dtype: BF16, channels: 7, filters: 7, groups: 7, ..DENSE }.over(&[33]),
        Convolution { stride: 2, ..DENSE }.pooled(ReduceOp::Max, &[111, 113]),
        Convolution { dtype: I8, channels: 6, ..DENSE }.pooled(ReduceOp::Max, &[9, 8]),
        Convolution { dtype: F32, ..DENSE }.pooled(ReduceOp::Sum, &[4, 5, 6]),
    ]
}

/// Keys that are stored transposed, values of another width, and a bias for every pair that is as low as its type
/// allows for all keys of one query. Queries and keys are `magnitude` times their usual size.
fn biased_attention(dtype: DType, [m, n, k, d]: [usize; 4], magnitude: f64, scale: f32) -> Case {
    case(
        format!("{dtype} attention {m}x{n}x{k}x{d}, of {magnitude} by {scale}"),
        |case| {
            let mut scaled = |shape: &[usize]| {
                let drawn = case.draw(dtype, shape);
                case.given(tensor(dtype, shape, |at| {
                    Scalar::from_f64(dtype, (8.0 * drawn.get(at).to_f64()).round() / 8.0 * magnitude)
                }))
            };
            let (queries, keys) = (scaled(&[1, 2, 1, m, k]), scaled(&[1, 2, 1, k, n]));
            let bias = tensor(F32, &[m, n], |at| {
                Scalar::of(if at / n == 1 {
                    f32::MIN
                } else {
                    (at % 7) as f32 / 4.0
                })
            });
            let operands = AttentionOperands {
                queries,
                keys: keys.with_view(keys.view.permuted(&[0, 1, 2, 4, 3])),
                values: with_extremes(case, dtype, &[1, 2, 1, n, d]),
                bias: (magnitude == 1.0).then(|| case.given(bias)),
                length: None,
            };
            let softmax = Softmax {
                scale: Scalar::of(scale),
                causal: None,
                zeroes_masked_rows: false,
            };
            case.graph.attention(&operands, softmax)
        },
    )
}

pub fn attention() -> Vec<Case> {
    let mut cases = vec![
        grouped_attention(BF16, 1, [130, 260, 80], true, true),
        grouped_attention(F16, 1, [300, 100, 37], true, false),
        grouped_attention(F16, 1, [5, 40, 160], false, false),
    ];
    for dtype in [F16, F32] {
        cases.extend([
            grouped_attention(dtype, 1, [700, 701, 64], true, false),
            grouped_attention(dtype, 3, [1, 2100, 64], false, true),
            grouped_attention(dtype, 2, [150, 333, 128], true, true),
            grouped_attention(dtype, 35, [129, 65, 32], false, false),
            attention_with_length(dtype, 3, [1, 512, 64], 341, true),
            attention_with_length(dtype, 3, [1, 4096, 64], 2500, false),
            attention_with_length(dtype, 1, [2, 4096, 128], 9, true),
            attention_with_length(dtype, 2, [140, 1024, 64], 600, true),
            biased_attention(dtype, [70, 136, 24, 72], 1.0, 0.125),
            biased_attention(dtype, [33, 200, 96, 7], 256.0, 0.5),
            biased_attention(dtype, [9, 77, 16, 16], 2.0, -0.25),
        ]);
    }
    cases
}

pub fn quantized() -> Vec<Case> {
    vec![
        quantized_layer(F32, [1, 4100, 301], 4, 32, true),
        quantized_layer(F16, [1, 1024, 9001], 4, 128, false),
        quantized_layer(BF16, [2, 1100, 64], 4, 48, true),
        quantized_layer(F32, [7, 600, 50], 8, 16, true),
        quantized_layer(F16, [200, 520, 136], 4, 32, true),
        quantized_layer(BF16, [65, 256, 100], 8, 64, false),
    ]
}

/// Large enough for packs of eight, and for unrolled rows.
pub fn long_kernels() -> Vec<Case> {
    let sum = |dtype, shape: [usize; 2], axes: &[usize]| {
        case(format!("{dtype} sum of {shape:?} along {axes:?}"), |case| {
            let (x, bias) = (with_extremes(case, dtype, &shape), case.input(dtype, &shape[1..]));
            let biased = case.graph.binary(Add, &x, &bias)?;
            case.graph.reduce(ReduceOp::Sum, &biased, axes, false)
        })
    };
    vec![
        sum(F16, [1001, 776], &[]),
        sum(BF16, [4300, 1288], &[1]),
        sum(F16, [1001, 777], &[1]),
        sum(U8, [3001, 200], &[]),
        placewise_tests::patterns::normalisation(4300, 772),
    ]
}
