//! Half-precision, 8-bit and 4-bit work, channels-last layouts, and attention as one primitive.

use placewise_program::graph::{
    AttentionOperands, BinaryOp, ConvParams, IndexedAxis, Layout, Operand, Quantization, QuantizedWeight,
    ReduceOp, Softmax, UnaryOp, Window,
};
use placewise_program::tensor::{DType, Scalar, Shape, View};

use super::{Built, case};
use crate::random::{Case, CaseBuilder, tensor};

use BinaryOp::{Add, Max, Mul};
use DType::{BF16, F16, F32, I8, I32, U8};

/// Bytes that cover their whole range, both ends included.
fn bytes(dtype: DType, shape: &[usize]) -> placewise_program::tensor::Tensor {
    tensor(dtype, shape, |at| {
        Scalar::from_i128(dtype, (at * at / 7 + at * 37) as i128)
    })
}

/// A matmul by a weight, with a bias and a rectifier.
pub fn typed_layer(dtype: DType, [m, k, n]: [usize; 3], is_transposed: bool) -> Case {
    case(
        format!("{dtype} layer {m}x{k}x{n}, transposed: {is_transposed}"),
        |case| {
            let (x, bias, zero) = (
                case.input(dtype, &[m, k]),
                case.weight(dtype, &[n]),
                case.number(dtype, 0.0),
            );
            let mut weight = case.weight(dtype, &if is_transposed { [n, k] } else { [k, n] });
            if is_transposed {
                weight.view = weight.view.permuted(&[1, 0]);
            }
            let sums = case.graph.matmul(&x, &weight)?;
            let biased = case.graph.binary(Add, &sums, &bias)?;
            Ok(vec![case.graph.binary(Max, &biased, &zero)?])
        },
    )
}

/// Sums that `F16` cannot hold, scaled back into its range.
fn large_sums() -> Case {
    case("f16 matmul whose sums pass 65504", |case| {
        let large =
            |shape: &[usize]| tensor(F16, shape, |at| Scalar::from_f64(F16, 200.0 + (at % 57) as f64));
        let (left, right) = (case.given(large(&[2, 17, 40])), case.given(large(&[2, 40, 24])));
        let (sums, scale) = (case.graph.matmul(&left, &right)?, case.number(F16, 1.0 / 4096.0));
        Ok(vec![case.graph.binary(Mul, &sums, &scale)?])
    })
}

/// A matmul by a weight that is quantised by groups, with a bias.
pub fn quantized_layer(
    dtype: DType,
    [m, k, n]: [usize; 3],
    bits: u8,
    group_size: usize,
    has_zero_points: bool,
) -> Case {
    let name = format!(
        "{dtype} {m}x{k}x{n} by {bits} bits in groups of {group_size}, zero points: {has_zero_points}"
    );
    case(name, |case| {
        let format = Quantization {
            bits,
            group_size,
            allows_int8_left: false,
        };
        let groups = k.div_ceil(group_size);
        let zero_point = |at: usize| Scalar::from_i128(U8, (at * 5 % (1 << bits)) as i128);
        let weight = QuantizedWeight {
            packed: case.graph.constant(bytes(U8, &[n, groups, format.group_bytes()])),
            scales: case.weight(dtype, &[n, groups]),
            zero_points: has_zero_points.then(|| case.graph.constant(tensor(U8, &[n, groups], zero_point))),
            format,
        };
        let (x, bias) = (case.input(dtype, &[m, k]), case.weight(dtype, &[n]));
        let sums = case.graph.quantized_matmul(&x, &weight)?;
        Ok(vec![case.graph.binary(Add, &sums, &bias)?])
    })
}

/// Padded so that only the stride shrinks the image.
fn square_window(input: &Operand, size: usize, stride: usize) -> Window {
    let both = |entry| Shape::from_slice(&[entry; 2]);
    Window {
        size: both(size),
        strides: both(stride),
        dilations: both(1),
        pads_before: both(size / 2),
        output: input.shape()[2..]
            .iter()
            .map(|side| side.div_ceil(stride))
            .collect(),
    }
}

/// One convolution of a network.
#[derive(Clone, Copy)]
struct Layer {
    filters: usize,
    size: usize,
    stride: usize,
    groups: usize,
}

/// A convolution with a bias, and then a rectifier for floats or requantisation for bytes. Its maps are in its layout.
fn layer(case: &mut CaseBuilder, x: &Operand, layer: Layer, layout: Layout) -> Built {
    let Layer {
        filters,
        size,
        stride,
        groups,
    } = layer;
    let (dtype, shape) = (x.dtype, [filters, x.shape()[1] / groups, size, size]);
    let weights = if dtype.is_float() {
        case.weight(dtype, &shape)
    } else {
        case.graph.constant(bytes(I8, &shape))
    };
    let input_zero_point = match dtype {
        U8 => 131,
        I8 => -7,
        _ => 0,
    };
    let params = ConvParams {
        window: square_window(x, size, stride),
        groups,
        input_zero_point,
        layout,
    };
    let sums = case.graph.conv_with(x, &weights, params)?;
    let stored = |x: &Operand| x.with_view(x.view.permuted(&layout.order(4)));
    let bias = stored(&case.weight(sums.dtype, &[1, filters, 1, 1]));
    let biased = case.graph.binary(Add, &stored(&sums), &bias)?;
    let result = if sums.dtype == I32 {
        let (real, scale) = (case.graph.cast(&biased, F32)?, case.number(F32, 1.0 / 512.0));
        let scaled = case.graph.binary(Mul, &real, &scale)?;
        let (rounded, zero) = (case.graph.unary(UnaryOp::Round, &scaled)?, case.number(F32, 9.0));
        let moved = case.graph.binary(Add, &rounded, &zero)?;
        case.graph.cast(&moved, dtype)?
    } else {
        let zero = case.number(dtype, 0.0);
        case.graph.binary(Max, &biased, &zero)?
    };
    Ok(result.with_view(layout.view(sums.shape())))
}

/// A strided convolution of an image whose channels are first, a max pool, then a dense, a depthwise, a pointwise and a
/// grouped convolution. `channels` must be even.
pub fn typed_convolutions(dtype: DType, layout: Layout, channels: usize, side: usize) -> Case {
    case(
        format!("{dtype} convolutions of {channels}x{side}, {layout:?}"),
        |case| {
            let shape = [2, 3, side, side + 2];
            let image = if dtype.is_float() {
                case.input(dtype, &shape)
            } else {
                case.given(bytes(dtype, &shape))
            };
            let dense = Layer {
                filters: channels,
                size: 3,
                stride: 1,
                groups: 1,
            };
            let first = layer(
                case,
                &image,
                Layer {
                    size: 5,
                    stride: 2,
                    ..dense
                },
                layout,
            )?;
            let mut x = case
                .graph
                .pool_with(ReduceOp::Max, &first, square_window(&first, 3, 2), layout)?;
            for next in [
                dense,
                Layer {
                    groups: channels,
                    ..dense
                },
                Layer { size: 1, ..dense },
                Layer { groups: 2, ..dense },
            ] {
                x = layer(case, &x, next, layout)?;
            }
            let mut outputs = vec![x];
            if dtype.is_float() {
                outputs.push(case.graph.pool_with(
                    ReduceOp::Sum,
                    &first,
                    square_window(&first, 2, 2),
                    layout,
                )?);
            }
            Ok(outputs)
        },
    )
}

/// Attention of `group` query heads for each of two key heads, which are split out of the inputs and put back side by
/// side. The bias hides every third key, and all keys from the second batch.
pub fn grouped_attention(
    dtype: DType,
    group: usize,
    [m, n, width]: [usize; 3],
    is_causal: bool,
    has_bias: bool,
) -> Case {
    let name = format!("{dtype} attention {group}x{m}x{n}x{width}, causal: {is_causal}, bias: {has_bias}");
    case(name, |case| {
        let mut split = |rows, group| {
            let input = case.input(dtype, &[2, rows, 2, group, width]);
            input.with_view(input.view.permuted(&[0, 2, 3, 1, 4]))
        };
        let (queries, keys, values) = (split(m, group), split(n, 1), split(n, 1));
        let bias = |at: usize| {
            if at >= n || at % 3 == 1 {
                f64::NEG_INFINITY
            } else {
                (at % 5) as f64 / 4.0
            }
        };
        let bias = has_bias.then(|| {
            case.given(tensor(dtype, &[2, 1, 1, 1, n], |at| {
                Scalar::from_f64(dtype, bias(at))
            }))
        });
        let softmax = Softmax {
            scale: Scalar::of(1.0 / (width as f32).sqrt()),
            causal: is_causal.then(|| n.saturating_sub(m)),
            zeroes_masked_rows: is_causal,
        };
        let mixed = case.graph.attention(
            &AttentionOperands {
                queries,
                keys,
                values,
                bias,
                length: None,
            },
            softmax,
        )?;
        let joined = mixed.with_view(mixed.view.permuted(&[0, 3, 1, 2, 4]));
        Ok(vec![case.graph.reshape(&joined, &[2, m, 2 * group * width])?])
    })
}

/// Attention over the first `length` of `n` keys. The others, and their values, are NaN.
pub fn attention_with_length(
    dtype: DType,
    group: usize,
    [m, n, width]: [usize; 3],
    length: usize,
    has_bias: bool,
) -> Case {
    case(
        format!("{dtype} attention {group}x{m}x{length}({n})x{width}, bias: {has_bias}"),
        |case| {
            let queries = case.input(dtype, &[1, 2, group, m, width]);
            let [keys, values] = [(); 2].map(|()| {
                let (shape, nan) = ([1, 2, 1, n, width], Scalar::from_f64(dtype, f64::NAN));
                let drawn = case.draw(dtype, &shape);
                case.given(tensor(dtype, &shape, |at| {
                    if at / width % n < length {
                        drawn.get(at)
                    } else {
                        nan
                    }
                }))
            });
            let operands = AttentionOperands {
                queries,
                keys,
                values,
                bias: has_bias.then(|| case.input(F32, &[m, n])),
                length: Some(case.given(tensor(DType::I64, &[], |_| Scalar::of(length as i64)))),
            };
            let softmax = Softmax {
                scale: Scalar::of(0.2f32),
                causal: None,
                zeroes_masked_rows: false,
            };
            Ok(vec![case.graph.attention(&operands, softmax)?])
        },
    )
}

/// Two rows written into each of three donated matrices, from a row that is given.
pub fn update_in_place(dtype: DType, width: usize) -> Case {
    case(format!("{dtype} update in place of rows of {width}"), |case| {
        let (data, rows) = (
            case.input(dtype, &[3, 7, width]),
            case.input(dtype, &[3, 2, width]),
        );
        let first = case.given(tensor(DType::I64, &[], |_| Scalar::of(4i64)));
        case.graph.donate(data.value);
        let axis = IndexedAxis {
            extent: 6,
            stride: width as isize,
        };
        Ok(vec![case.graph.scatter(
            &data,
            &rows,
            data.view.sliced(1, 0, 2, 1),
            &[(first, axis)],
            None,
        )?])
    })
}

/// Updates of sliding windows, which meet though they have no indices.
pub fn overlapping_windows(combine: Option<ReduceOp>) -> Case {
    case(format!("overlapping windows by {combine:?}"), |case| {
        let (data, updates) = (case.input(F32, &[90]), case.input(F32, &[40, 7]));
        case.graph.donate(data.value);
        let windows = View::from_axes(0, [(40, 2), (7, 1)]);
        Ok(vec![case.graph.scatter(
            &data,
            &updates,
            windows,
            &[],
            combine,
        )?])
    })
}

/// A few updates of a donated vector, of which some meet.
pub fn sparse_update_in_place(combine: Option<ReduceOp>) -> Case {
    case(format!("sparse update in place by {combine:?}"), |case| {
        let (data, updates, indices) = (
            case.input(F32, &[4000]),
            case.input(F32, &[40]),
            case.indices(&[40], 9),
        );
        case.graph.donate(data.value);
        let axis = IndexedAxis {
            extent: 9,
            stride: 400,
        };
        Ok(vec![case.graph.scatter(
            &data,
            &updates,
            View::from_axes(0, [(40, 0)]),
            &[(indices, axis)],
            combine,
        )?])
    })
}

/// Each typed form, on sizes that fill no tile and on sizes that kernels like.
pub fn typed_parts() -> Vec<Case> {
    let mut cases = vec![large_sums()];
    for dtype in [F16, BF16] {
        cases.push(typed_layer(dtype, [37, 67, 35], false));
        cases.push(typed_layer(dtype, [1, 130, 70], true));
        cases.push(typed_layer(dtype, [70, 64, 136], dtype == BF16));
    }
    cases.extend([
        quantized_layer(F32, [1, 160, 37], 4, 32, false),
        quantized_layer(F32, [19, 75, 35], 4, 16, true),
        quantized_layer(F16, [1, 256, 24], 4, 128, true),
        quantized_layer(F16, [33, 128, 40], 4, 32, false),
        quantized_layer(BF16, [3, 100, 9], 8, 64, true),
        quantized_layer(F32, [2, 64, 17], 8, 32, false),
        typed_convolutions(F32, Layout::ChannelsLast, 18, 21),
        typed_convolutions(F16, Layout::ChannelsLast, 16, 17),
        typed_convolutions(BF16, Layout::ChannelsLast, 6, 11),
        typed_convolutions(U8, Layout::ChannelsLast, 22, 19),
        typed_convolutions(I8, Layout::ChannelsLast, 16, 9),
        typed_convolutions(F16, Layout::ChannelsFirst, 6, 13),
        typed_convolutions(U8, Layout::ChannelsFirst, 10, 13),
        grouped_attention(F32, 1, [21, 37, 16], false, true),
        grouped_attention(F32, 3, [19, 19, 10], true, false),
        grouped_attention(F16, 2, [70, 70, 64], true, true),
        grouped_attention(F16, 3, [1, 131, 32], false, false),
        grouped_attention(BF16, 1, [9, 75, 24], true, false),
        grouped_attention(F32, 2, [3, 70, 37], true, true),
        attention_with_length(F32, 3, [1, 128, 64], 77, false),
        attention_with_length(F16, 2, [2, 64, 24], 1, true),
        attention_with_length(F32, 1, [19, 256, 16], 130, true),
        update_in_place(F32, 8),
        update_in_place(F16, 5),
        update_in_place(U8, 3),
        overlapping_windows(None),
        overlapping_windows(Some(ReduceOp::Sum)),
        sparse_update_in_place(None),
        sparse_update_in_place(Some(ReduceOp::Sum)),
    ]);
    cases
}
