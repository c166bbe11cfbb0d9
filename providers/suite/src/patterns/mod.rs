//! Graphs that chance seldom makes: the patterns that have kernels of their own, and the edges of every type.

mod typed;

use placewise_program::ProgramError;
use placewise_program::graph::{BinaryOp, IndexedAxis, Operand, ReduceOp, UnaryOp, Window};
use placewise_program::tensor::{DType, Scalar, Shape, Tensor, View};

use crate::random::{Case, CaseBuilder, tensor};

pub use typed::{
    attention_with_length, grouped_attention, quantized_layer, typed_convolutions, typed_layer, typed_parts,
};

use BinaryOp::{Add, Div, Max, Mul, Sub};
use DType::{BF16, Bool, F16, F32, F64, I8, I16, I32, I64, U8, U16, U32, U64};

type Built = Result<Operand, ProgramError>;

pub const DTYPES: [DType; 13] = [Bool, U8, U16, U32, U64, I8, I16, I32, I64, F16, BF16, F32, F64];

fn case(
    name: impl Into<String>,
    build: impl FnOnce(&mut CaseBuilder) -> Result<Vec<Operand>, ProgramError>,
) -> Case {
    let (name, mut case) = (name.into(), CaseBuilder::new(7));
    let outputs = build(&mut case).unwrap_or_else(|error| panic!("{name}: {error}"));
    case.finish(name, &outputs)
}

fn softmax(case: &mut CaseBuilder, x: &Operand) -> Built {
    let last = [x.rank() - 1];
    let highest = case.graph.reduce(ReduceOp::Max, x, &last, true)?;
    let lowered = case.graph.binary(Sub, x, &highest)?;
    let powers = case.graph.unary(UnaryOp::Exp, &lowered)?;
    let total = case.graph.reduce(ReduceOp::Sum, &powers, &last, true)?;
    case.graph.binary(Div, &powers, &total)
}

fn normalised(case: &mut CaseBuilder, x: &Operand) -> Built {
    let (last, count) = (
        [x.rank() - 1],
        case.number(x.dtype, x.shape()[x.rank() - 1] as f64),
    );
    let sum = case.graph.reduce(ReduceOp::Sum, x, &last, true)?;
    let mean = case.graph.binary(Div, &sum, &count)?;
    let centred = case.graph.binary(Sub, x, &mean)?;
    let squares = case.graph.binary(Mul, &centred, &centred)?;
    let sum = case.graph.reduce(ReduceOp::Sum, &squares, &last, true)?;
    let variance = case.graph.binary(Div, &sum, &count)?;
    let deviation = case.graph.unary(UnaryOp::Sqrt, &variance)?;
    case.graph.binary(Div, &centred, &deviation)
}

/// Masked attention, with its heads split out of the inputs and put back side by side.
pub fn attention(batch: usize, heads: usize, queries: usize, keys: usize, width: usize) -> Case {
    case(
        format!("attention {batch}x{heads}x{queries}x{keys}x{width}"),
        |case| {
            let mut split = |rows, order: [usize; 4]| {
                let input = case.input(F32, &[batch, rows, heads, width]);
                input.with_view(input.view.permuted(&order))
            };
            let (q, k, v) = (
                split(queries, [0, 2, 1, 3]),
                split(keys, [0, 2, 3, 1]),
                split(keys, [0, 2, 1, 3]),
            );
            let (scale, mask) = (
                case.number(F32, (width as f64).sqrt()),
                case.input(F32, &[batch, 1, 1, keys]),
            );
            let scores = case.graph.matmul(&q, &k)?;
            let scaled = case.graph.binary(Div, &scores, &scale)?;
            let masked = case.graph.binary(Add, &scaled, &mask)?;
            let weights = softmax(case, &masked)?;
            let mixed = case.graph.matmul(&weights, &v)?;
            let joined = mixed.with_view(mixed.view.permuted(&[0, 2, 1, 3]));
            Ok(vec![
                case.graph.reshape(&joined, &[batch, queries, heads * width])?,
            ])
        },
    )
}

/// A layer with a bias and a rectifier, then one with a residual and a normalisation.
pub fn layers(rows: usize, width: usize, hidden: usize) -> Case {
    case(format!("layers {rows}x{width}x{hidden}"), |case| {
        let (x, zero) = (case.input(F32, &[rows, width]), case.number(F32, 0.0));
        let (up, bias, down) = (
            case.weight(F32, &[width, hidden]),
            case.weight(F32, &[hidden]),
            case.weight(F32, &[hidden, width]),
        );
        let matmul = case.graph.matmul(&x, &up)?;
        let biased = case.graph.binary(Add, &matmul, &bias)?;
        let rectified = case.graph.binary(Max, &biased, &zero)?;
        let matmul = case.graph.matmul(&rectified, &down)?;
        let residual = case.graph.binary(Add, &matmul, &x)?;
        Ok(vec![normalised(case, &residual)?])
    })
}

/// The mean of the rows that a lookup picks.
pub fn pooled_lookup(rows: usize, picks: usize, width: usize) -> Case {
    case(format!("lookup {rows}x{picks}x{width}"), |case| {
        let (table, indices) = (case.input(F32, &[50, width]), case.indices(&[rows, picks], 50));
        let picked = case.graph.take(&table, 0, &indices)?;
        Ok(vec![case.graph.reduce(ReduceOp::Sum, &picked, &[1], false)?])
    })
}

pub fn normalisation(rows: usize, row_len: usize) -> Case {
    case(format!("normalisation {rows}x{row_len}"), |case| {
        let x = case.input(F32, &[rows, row_len]);
        Ok(vec![normalised(case, &x)?])
    })
}

/// A padded convolution with a scale for each channel, and a rectifier.
pub fn convolution(channels: usize, filters: usize, side: usize, size: usize, stride: usize) -> Case {
    case(
        format!("convolution {channels}x{filters}x{side}x{size}/{stride}"),
        |case| {
            let (x, weights) = (
                case.input(F32, &[2, channels, side, side]),
                case.weight(F32, &[filters, channels, size, size]),
            );
            let [size, strides, dilations, pads_before, output] =
                [size, stride, 1, size / 2, side.div_ceil(stride)]
                    .map(|entry| Shape::from_slice(&[entry; 2]));
            let result = case.graph.conv(
                &x,
                &weights,
                Window {
                    size,
                    strides,
                    dilations,
                    pads_before,
                    output,
                },
                1,
            )?;
            let (scale, zero) = (case.weight(F32, &[filters, 1, 1]), case.number(F32, 0.0));
            let scaled = case.graph.binary(Mul, &result, &scale)?;
            Ok(vec![case.graph.binary(Max, &scaled, &zero)?])
        },
    )
}

fn sums(shape: &[usize], axis: usize) -> Case {
    case(format!("sums {shape:?} along {axis}"), |case| {
        let x = case.input(F32, shape);
        let positive = case.graph.unary(UnaryOp::Abs, &x)?;
        Ok(vec![case.graph.reduce(
            ReduceOp::Sum,
            &positive,
            &[axis],
            false,
        )?])
    })
}

fn byte_matmul(left: DType, right: DType, rows: usize) -> Case {
    case(format!("{left} times {right}, {rows} rows"), |case| {
        let (left, right) = (case.input(left, &[rows, 67]), case.weight(right, &[67, 35]));
        Ok(vec![case.graph.matmul(&left, &right)?])
    })
}

fn sorting(dtype: DType, row_len: usize, count: usize, descending: bool) -> Case {
    case(format!("sort {count} of {row_len} {dtype}"), |case| {
        let x = case.input(dtype, &[3, row_len]);
        Ok(vec![case.graph.arg_sort(&x, count, descending)?])
    })
}

/// The patterns of real models, large enough to cross tiles, blocks and threads.
pub fn model_parts() -> Vec<Case> {
    vec![
        attention(2, 3, 21, 37, 16),
        attention(1, 2, 1, 70, 32),
        layers(1, 70, 130),
        layers(37, 48, 300),
        pooled_lookup(19, 6, 64),
        normalisation(3, 1500),
        normalisation(2, 40_001),
        convolution(9, 19, 13, 3, 1),
        convolution(3, 8, 23, 7, 2),
        convolution(20, 12, 9, 1, 1),
        sums(&[150_001], 0),
        sums(&[700, 45], 0),
        sums(&[5000, 3], 1),
        byte_matmul(U8, I8, 19),
        byte_matmul(U8, U8, 1),
        byte_matmul(I8, I8, 5),
        sorting(F32, 300, 7, true),
        sorting(I64, 41, 41, false),
    ]
}

/// Zero, the limits, and values beside the places where operations change their behaviour.
fn edge_values(dtype: DType) -> Vec<Scalar> {
    let numbers = [
        0.0, -0.0, 1.0, -1.0, 0.5, -0.5, 1.5, 2.0, -2.5, 3.0, -7.0, 0.1, 1e-3, 8.0, 64.0, -100.0,
    ];
    let limits = [f64::INFINITY, f64::NEG_INFINITY, f64::NAN];
    numbers
        .into_iter()
        .chain(limits)
        .map(|number| Scalar::from_f64(dtype, number))
        .collect()
}

/// Each operation on each pair of edge values of each type that takes it.
pub fn edges() -> Vec<Case> {
    DTYPES
        .into_iter()
        .map(|dtype| Case {
            is_compared_by_element: true,
            ..edges_of(dtype)
        })
        .collect()
}

fn edges_of(dtype: DType) -> Case {
    use BinaryOp::{And, Equal, Less, LessOrEqual, Min, Or, Pow, Rem, ShiftLeft, ShiftRight, Xor};
    use UnaryOp::*;
    let unary = [
        Neg, Abs, Sign, Not, Floor, Ceil, Round, Sqrt, Exp, Expm1, Log, Log1p, Erf, Sigmoid, Sin, Cos, Tan,
        Asin, Acos, Atan, Sinh, Cosh, Tanh, Asinh, Acosh, Atanh,
    ];
    let binary = [
        Add,
        Sub,
        Mul,
        Div,
        Rem,
        Pow,
        Min,
        Max,
        Equal,
        Less,
        LessOrEqual,
        And,
        Or,
        Xor,
        ShiftLeft,
        ShiftRight,
    ];
    case(format!("edges of {dtype}"), |case| {
        let values = edge_values(dtype);
        let row = case.given(tensor(dtype, &[values.len()], |at| values[at]));
        let column = row.with_view(View::dense(&[values.len(), 1]));
        let mut outputs = Vec::new();
        for op in unary.into_iter().filter(|op| op.accepts(dtype)) {
            outputs.push(case.graph.unary(op, &row)?);
        }
        for op in binary.into_iter().filter(|op| op.accepts(dtype)) {
            outputs.push(case.graph.binary(op, &row, &column)?);
        }
        for op in [ReduceOp::Min, ReduceOp::Max, ReduceOp::Product]
            .into_iter()
            .filter(|op| op.combiner().accepts(dtype))
        {
            outputs.push(case.graph.reduce(
                op,
                &row.with_view(row.view.sliced(0, 1, 18, 1).reshaped(&[6, 3]).unwrap()),
                &[1],
                false,
            )?);
        }
        for target in DTYPES {
            outputs.push(case.graph.cast(&row, target)?);
        }
        Ok(outputs)
    })
}

/// Cases of one region that must fail, each with the index and the size of its axis.
pub fn indices_out_of_range() -> Vec<(Case, i64, usize)> {
    let failing = |index: i64, scatters: bool| {
        let built = case(format!("index {index}, scatter: {scatters}"), |case| {
            let (data, indices) = (
                case.input(F32, &[5, 8]),
                case.given(Tensor::from_slice(&[3], &[1, index, 0])),
            );
            if !scatters {
                return Ok(vec![case.graph.take(&data, 0, &indices)?]);
            }
            let (updates, base) = (case.input(F32, &[3, 8]), View::from_axes(0, [(3, 0), (8, 1)]));
            let indexed = [(
                indices.with_view(View::dense(&[3, 1])),
                IndexedAxis { extent: 5, stride: 8 },
            )];
            Ok(vec![case.graph.scatter(&data, &updates, base, &indexed, None)?])
        });
        (built, index, 5)
    };
    vec![
        failing(5, false),
        failing(-6, false),
        failing(1 << 40, false),
        failing(7, true),
    ]
}
