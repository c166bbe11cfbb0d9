//! Channels-last kernels, and operands of 4, 8 and 16 bits, at odd sizes and extreme values.

use placewise_program::graph::BinaryOp::{Add, Div, Max, Min, Mul, Sub};
use placewise_program::graph::{
    AttentionOperands, ConvParams, Layout, Operand, Quantization, QuantizedWeight, ReduceOp, Softmax,
    UnaryOp, Window,
};
use placewise_program::tensor::DType::{self, BF16, F16, F32, I8, I32, U8};
use placewise_program::tensor::{Scalar, Shape};
use placewise_providers::cpu::InstructionSet;
use placewise_tests::random::{Case, CaseBuilder, tensor};
use placewise_tests::suite::Suite;

use super::shapes::{Built, check_built, epilogue, pick, shifted, sizes, strided, window};
use super::{Chosen, provider};

/// An input `[n, channels, space..]` that usually lies with its channels last.
fn images(case: &mut CaseBuilder, dtype: DType, count: usize, channels: usize, space: &[usize]) -> Operand {
    if case.rng.u8(..4) == 0 {
        return strided(case, dtype, &[&[count, channels], space].concat());
    }
    let stored = case.input(dtype, &[&[count], space, &[channels]].concat());
    channels_first(&stored)
}

fn channels_first(stored: &Operand) -> Operand {
    let last = stored.rank() - 1;
    let order: Vec<_> = [0, last].into_iter().chain(1..last).collect();
    stored.with_view(stored.view.permuted(&order))
}

/// A convolution whose result is viewed as it lies: `[n, space.., filters]`.
fn convolve(
    case: &mut CaseBuilder,
    x: &Operand,
    weights: &Operand,
    window: Window,
    zero_point: i32,
) -> Built {
    let groups = x.shape()[1] / weights.shape()[1];
    let params = ConvParams {
        window,
        groups,
        input_zero_point: zero_point,
        layout: Layout::ChannelsLast,
    };
    let sums = case.graph.conv_with(x, weights, params)?;
    Ok(sums.with_view(sums.view.permuted(&Layout::ChannelsLast.order(sums.rank()))))
}

/// Convolves by random constant filters of the type that suits the input, and adds an epilogue.
fn convolve_randomly(case: &mut CaseBuilder, x: &Operand, filters: [usize; 2], window: Window) -> Built {
    let (dtype, zero_point) = match x.dtype {
        U8 => (I8, pick(case, &[0, 131, 255])),
        I8 => (I8, pick(case, &[0, -128, 77])),
        dtype => (dtype, 0),
    };
    let weights = case.weight(dtype, &[&filters, &window.size[..]].concat());
    let sums = convolve(case, x, &weights, window, zero_point)?;
    match sums.dtype {
        I32 if case.rng.bool() => requantize(case, &sums),
        F32 | I32 => epilogue(case, sums),
        _ => Ok(sums),
    }
}

fn requantize(case: &mut CaseBuilder, sums: &Operand) -> Built {
    let biased = shifted(case, sums)?;
    let (real, factor) = (case.graph.cast(&biased, F32)?, case.number(F32, 0.003));
    let scaled = case.graph.binary(Mul, &real, &factor)?;
    let (rounded, zero) = (case.graph.unary(UnaryOp::Round, &scaled)?, case.number(F32, 3.0));
    let (moved, dtype) = (case.graph.binary(Add, &rounded, &zero)?, pick(case, &[U8, I8]));
    case.graph.cast(&moved, dtype)
}

/// A window with no dilation that is centred on each `stride`th position.
fn square(size: usize, stride: usize, space: &[usize]) -> Window {
    let each = |value: usize| space.iter().map(|_| value).collect::<Shape>();
    let output = space.iter().map(|len| len.div_ceil(stride)).collect();
    Window {
        size: each(size),
        strides: each(stride),
        dilations: each(1),
        pads_before: each(size / 2),
        output,
    }
}

const TYPES: [DType; 7] = [F32, F32, U8, U8, I8, F16, BF16];

#[test]
fn channels_last_convolutions() {
    check_built(30, |case| {
        let (rank, dtype, groups) = (
            pick(case, &[1, 2, 2, 2]),
            pick(case, &TYPES),
            pick(case, &[1, 1, 1, 3]),
        );
        let (channels, filters) = pick(case, &[(1, 2), (3, 17), (4, 70), (8, 1), (61, 5), (259, 3)]);
        let (count, space) = (
            pick(case, &[1, 2]),
            sizes(case, rank, 9000 / (channels * filters * groups) + 9),
        );
        let x = images(case, dtype, count, groups * channels, &space);
        let window = match case.rng.u8(..3) {
            0 => square(1, pick(case, &[1, 2]), &space),
            _ => window(case, &space),
        };
        convolve_randomly(case, &x, [groups * filters, channels], window)
    });
}

#[test]
fn winograd_convolutions() {
    check_built(6, |case| {
        let (dtype, (channels, filters)) = (pick(case, &TYPES), pick(case, &[(16, 16), (17, 19), (16, 16)]));
        // Only an optimised build has time for more filters than one block holds.
        let filters = if cfg!(debug_assertions) {
            filters
        } else {
            pick(case, &[filters, 131])
        };
        let (count, space) = pick(case, &[(1, [11, 12]), (2, [13, 5]), (1, [1, 129]), (1, [65, 2])]);
        let x = images(case, dtype, count, channels, &space);
        convolve_randomly(case, &x, [filters, channels], square(3, 1, &space))
    });
}

#[test]
fn channels_last_depthwise_convolutions() {
    check_built(18, |case| {
        let (rank, dtype, channels) = (
            pick(case, &[1, 2, 2]),
            pick(case, &TYPES),
            pick(case, &[1, 5, 32, 83]),
        );
        let (count, space) = (pick(case, &[1, 2]), sizes(case, rank, 4000 / channels));
        let x = images(case, dtype, count, channels, &space);
        let window = if case.rng.bool() {
            window(case, &space)
        } else {
            square(5, pick(case, &[1, 2]), &space)
        };
        convolve_randomly(case, &x, [channels, 1], window)
    });
}

#[test]
fn channels_last_pools() {
    check_built(15, |case| {
        let (rank, dtype, channels) = (
            pick(case, &[1, 2, 2]),
            pick(case, &TYPES),
            pick(case, &[3, 32, 83]),
        );
        let (op, space) = (
            pick(case, &[ReduceOp::Sum, ReduceOp::Max, ReduceOp::Max]),
            sizes(case, rank, 3000 / channels),
        );
        let (x, mut window) = (images(case, dtype, 2, channels, &space), window(case, &space));
        // The last windows may then lie wholly in the padding.
        window.output[0] += 2;
        let pooled = case.graph.pool_with(op, &x, window, Layout::ChannelsLast)?;
        Ok(pooled.with_view(pooled.view.permuted(&Layout::ChannelsLast.order(pooled.rank()))))
    });
}

#[test]
fn matmuls_of_halves() {
    check_built(15, |case| {
        let (dtype, m) = (pick(case, &[F16, BF16]), pick(case, &[1, 5, 7, 25]));
        let (k, n) = pick(case, &[(515, 19), (9, 531), (64, 64), (3, 5)]);
        let left = strided(case, dtype, &[m, k]);
        let right = if case.rng.bool() {
            case.weight(dtype, &[k, n])
        } else {
            strided(case, dtype, &[k, n])
        };
        case.graph.matmul(&left, &right)
    });
}

#[test]
fn matmuls_by_grouped_weights() {
    check_built(24, |case| {
        let (k, n) = pick(case, &[(16, 1), (45, 70), (544, 19), (64, 150), (1030, 3)]);
        let format = Quantization {
            bits: pick(case, &[4, 4, 8]),
            group_size: pick(case, &[16, 32, 48, 256]),
            allows_int8_left: false,
        };
        let (groups, scale_type) = (
            usize::div_ceil(k, format.group_size),
            pick(case, &[F32, F16, BF16]),
        );
        let zero_points = case.rng.bool().then(|| {
            let drawn = tensor(U8, &[n, groups], |_| {
                Scalar::from_i128(U8, case.rng.i128(0..1 << format.bits))
            });
            case.graph.constant(drawn)
        });
        let weight = QuantizedWeight {
            packed: case.weight(U8, &[n, groups, format.group_bytes()]),
            scales: case.weight(scale_type, &[n, groups]),
            zero_points,
            format,
        };
        let (m, dtype) = (pick(case, &[1, 2, 3, 4, 5, 13]), pick(case, &[F32, F32, F16]));
        let left = strided(case, dtype, &[m, k]);
        let product = case.graph.quantized_matmul(&left, &weight)?;
        if dtype == F32 {
            epilogue(case, product)
        } else {
            Ok(product)
        }
    });
}

#[test]
fn one_row_of_any_magnitude_by_four_bit_weights() {
    check_built(40, |case| {
        let (k, n) = pick(case, &[(64, 1), (192, 7), (640, 130), (2112, 3)]);
        let format = Quantization {
            bits: 4,
            group_size: pick(case, &[32, 64, 128]),
            allows_int8_left: false,
        };
        let groups = usize::div_ceil(k, format.group_size);
        let zero_points = case.rng.bool().then(|| {
            let drawn = tensor(U8, &[n, groups], |_| Scalar::from_i128(U8, case.rng.i128(0..16)));
            case.graph.constant(drawn)
        });
        let weight = QuantizedWeight {
            packed: case.weight(U8, &[n, groups, format.group_bytes()]),
            scales: case.weight(F32, &[n, groups]),
            zero_points,
            format,
        };
        let size = pick(case, &[1.0, 1.0, 1e-20, 1e-32, 1e20, 0.0]);
        let first = pick(
            case,
            &[
                0.5,
                1.999_999_9,
                -1.999_999_9,
                -1.96,
                300.0,
                f64::INFINITY,
                f64::NAN,
            ],
        );
        let row = tensor(F32, &[1, k], |at| {
            Scalar::from_f64(
                F32,
                size * if at == 0 {
                    first
                } else {
                    2.0 * case.rng.f64() - 1.0
                },
            )
        });
        let row = case.given(row);
        case.graph.quantized_matmul(&row, &weight)
    });
}

#[test]
fn attention_with_an_online_softmax() {
    check_built(12, |case| {
        let (dtype, group) = (pick(case, &[F32, F32, F16, BF16]), pick(case, &[1, 2]));
        let (m, n) = pick(case, &[(8, 1), (9, 200), (65, 97), (270, 11), (100, 100)]);
        let (k, d) = pick(case, &[(1, 3), (7, 9), (16, 4)]);
        let bias_shape = pick(case, &[[1, 1, 1, 1, n], [1, 1, group, m, n], [1, 1, 1, m, 1]]);
        let draw_bias = |case: &mut CaseBuilder| {
            let choices = [0.0, 1.5, -3.0, 20.0, -90.0, f64::NEG_INFINITY];
            let drawn = tensor(dtype, &bias_shape, |_| {
                Scalar::from_f64(dtype, pick(case, &choices))
            });
            case.given(drawn)
        };
        let operands = AttentionOperands {
            queries: strided(case, dtype, &[1, 1, group, m, k]),
            keys: strided(case, dtype, &[1, 1, 1, n, k]),
            values: strided(case, dtype, &[1, 1, 1, n, d]),
            bias: case.rng.bool().then(|| draw_bias(case)),
            length: None,
        };
        let softmax = Softmax {
            scale: Scalar::of(pick(case, &[0.25f32, 3.0, -1.0])),
            causal: pick(case, &[None, Some(0), Some(n / 2)]),
            zeroes_masked_rows: case.rng.bool(),
        };
        case.graph.attention(&operands, softmax)
    });
}

/// Dequantises, adds, clamps and quantises again, as a residual connection does.
#[test]
fn pipelines_of_casts_and_clamps() {
    check_built(24, |case| {
        let (rank, dtype) = (case.rng.usize(1..=3), pick(case, &[U8, I8, I32]));
        let shape = sizes(case, rank, 12_000);
        let levels = strided(case, dtype, &shape);
        let mut x = case.graph.cast(&levels, F32)?;
        for (op, number) in [(Sub, 7.0), (Mul, 0.75), (Max, -50.5), (Min, 180.0), (Div, 0.5)] {
            let number = case.number(F32, number);
            x = match case.rng.u8(..5) {
                0 => x,
                1 => shifted(case, &x)?,
                2 => case.graph.binary(op, &number, &x)?,
                _ => case.graph.binary(op, &x, &number)?,
            };
        }
        let (rounded, dtype) = (case.graph.unary(UnaryOp::Round, &x)?, pick(case, &[U8, I8, F32]));
        case.graph.cast(&rounded, dtype)
    });
}

fn check_everywhere(cases: &dyn Fn() -> Vec<Case>) {
    for instruction_set in InstructionSet::available() {
        assert_eq!(
            Suite::new(provider(instruction_set, 2))
                .check(cases())
                .unsupported,
            0
        );
    }
}

#[test]
fn quantising_saturates_and_clamping_keeps_nan() {
    let values = [
        f32::NAN,
        f32::INFINITY,
        f32::NEG_INFINITY,
        3e9,
        -3e9,
        0.5,
        1.5,
        -2.5,
        254.5,
        127.5,
        -128.5,
    ];
    let build = |dtype: DType| {
        let mut case = CaseBuilder::new(0);
        let x = case.given(tensor(F32, &[150], |at| Scalar::of(values[at % values.len()])));
        let [lowest, highest, zero_point] = [-1e9, 1e9, 5.0].map(|number| case.number(F32, number));
        let raised = case.graph.binary(Max, &x, &lowest).unwrap();
        let clamped = case.graph.binary(Min, &raised, &highest).unwrap();
        let rounded = case.graph.unary(UnaryOp::Round, &clamped).unwrap();
        let moved = case.graph.binary(Add, &rounded, &zero_point).unwrap();
        let result = case.graph.cast(&moved, dtype).unwrap();
        case.finish(format!("to {dtype}"), &[result])
    };
    check_everywhere(&|| [U8, I8, F32].map(build).into());
}

/// A 3 × 3 convolution of a 32 × 4 image with 16 channels, which is just large enough for Winograd, by filters whose
/// weights are all the same.
fn convolution_of(input: &dyn Fn(usize) -> Scalar, weight: Scalar, channels: usize, zero_point: i32) -> Case {
    let mut case = CaseBuilder::new(0);
    let x = channels_first(&case.given(tensor(input(0).dtype(), &[1, 32, 4, 16], input)));
    let weights = case
        .graph
        .constant(tensor(weight.dtype(), &[16, channels, 3, 3], |_| weight));
    let sums = convolve(&mut case, &x, &weights, square(3, 1, &[32, 4]), zero_point).unwrap();
    case.finish(format!("{:?} by {weight:?}", input(0)), &[sums])
}

#[test]
fn the_largest_bytes_do_not_saturate() {
    check_everywhere(&|| {
        let mut cases = Vec::new();
        for (input, zero_point) in [(Scalar::of(255u8), 0), (Scalar::of(-128i8), 127)] {
            cases.extend(
                [16, 1].map(|channels| convolution_of(&|_| input, Scalar::of(-128i8), channels, zero_point)),
            );
            for weight in [Scalar::of(-128i8), Scalar::of(255u8)] {
                let mut case = CaseBuilder::new(0);
                let left = case.given(tensor(input.dtype(), &[3, 67], |_| input));
                let right = case.graph.constant(tensor(weight.dtype(), &[67, 5], |_| weight));
                let product = case.graph.matmul(&left, &right).unwrap();
                cases.push(case.finish(format!("{input:?} by {weight:?}"), &[product]));
            }
        }
        cases
    });
}

#[test]
fn winograd_keeps_infinities_and_nan_in_their_own_windows() {
    let with = |special: f32| {
        let input = |at: usize| Scalar::of(if at == 5 * 16 { special } else { 0.25 });
        convolution_of(&input, Scalar::of(1.5f32), 16, 0)
    };
    check_everywhere(&|| {
        [f32::INFINITY, f32::NEG_INFINITY, f32::NAN, 2e38]
            .map(with)
            .into()
    });
    let (case, best) = (with(f32::INFINITY), InstructionSet::available().next().unwrap());
    let bytes = Chosen::new(&provider(best, 1), &case, "winograd").first_output(&case);
    assert_eq!(Scalar::read(F32, &bytes, 0).to_f64(), f64::INFINITY);
    assert_eq!(
        Scalar::read(F32, &bytes, 3 * 16).to_f64(),
        4.0 * 16.0 * 0.25 * 1.5
    );
}
