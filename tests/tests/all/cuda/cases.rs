//! Sizes and layouts at which the CUDA provider changes its method.

use placewise_program::ProgramError;
use placewise_program::graph::BinaryOp::{Add, Mul, Rem};
use placewise_program::graph::{IndexedAxis, Operand, ReduceOp, UnaryOp, Window};
use placewise_program::tensor::DType::{self, F32, F64, I8, I32, I64, U8};
use placewise_program::tensor::{Scalar, Shape, View};
use placewise_tests::patterns;
use placewise_tests::random::{Case, CaseBuilder, tensor};

pub fn case(name: String, build: impl FnOnce(&mut CaseBuilder) -> Result<Operand, ProgramError>) -> Case {
    let mut case = CaseBuilder::new(11);
    let output = build(&mut case).unwrap_or_else(|error| panic!("{name}: {error}"));
    case.finish(name, &[output])
}

/// With a bias and a residual.
pub fn product(dtype: DType, [m, k, n]: [usize; 3], transposes: [bool; 2]) -> Case {
    case(format!("product {dtype} {m}x{k}x{n} {transposes:?}"), |case| {
        let mut matrix = |rows, columns, is_transposed| {
            let stored = case.input(
                dtype,
                &if is_transposed {
                    [columns, rows]
                } else {
                    [rows, columns]
                },
            );
            stored.with_view(
                stored
                    .view
                    .permuted(if is_transposed { &[1, 0] } else { &[0, 1] }),
            )
        };
        let (left, right) = (matrix(m, k, transposes[0]), matrix(k, n, transposes[1]));
        let product = case.graph.matmul(&left, &right)?;
        let (bias, residual) = (
            case.weight(product.dtype, &[n]),
            case.input(product.dtype, &[m, n]),
        );
        let biased = case.graph.binary(Add, &product, &bias)?;
        case.graph.binary(Add, &biased, &residual)
    })
}

/// Every tile, whole and ragged, with its depth split and not.
pub fn products() -> Vec<Case> {
    let sizes = [
        [1, 700, 300],
        [16, 1536, 64],
        [100, 130, 301],
        [512, 64, 1024],
        [1411, 48, 1500],
    ];
    let plain = sizes.map(|sizes| product(F32, sizes, [false; 2]));
    let transposed =
        [[3, 260, 132], [132, 72, 200], [700, 33, 702]].map(|sizes| product(F32, sizes, [true; 2]));
    let typed = [F64, I64, I32, U8, I8].map(|dtype| product(dtype, [70, 300, 44], [false, dtype == I8]));
    let attention = [[2, 3, 70, 200, 40], [1, 2, 19, 700, 24], [2, 2, 5, 1501, 8]]
        .map(|[batch, heads, queries, keys, width]| patterns::attention(batch, heads, queries, keys, width));
    plain
        .into_iter()
        .chain(transposed)
        .chain(typed)
        .chain(attention)
        .collect()
}

fn convolution(space: &[usize], channels: usize, filters: usize, groups: usize, dilation: usize) -> Case {
    case(
        format!("convolution {space:?} {channels}x{filters} in {groups}"),
        |case| {
            let [size, strides, dilations] =
                [3, 1, dilation].map(|entry| Shape::from_elem(entry, space.len()));
            let x = case.input(F32, &[&[2, channels], space].concat());
            let weights = case.weight(F32, &[&[filters, channels / groups], &size[..]].concat());
            let window = Window {
                size,
                strides,
                pads_before: dilations.clone(),
                dilations,
                output: space.into(),
            };
            case.graph.conv(&x, &weights, window, groups)
        },
    )
}

pub fn convolutions() -> Vec<Case> {
    vec![
        convolution(&[7, 7], 128, 40, 1, 1),
        convolution(&[90, 92], 4, 64, 1, 1),
        convolution(&[20, 21], 12, 12, 12, 1),
        convolution(&[12, 12], 8, 24, 2, 2),
        convolution(&[300], 100, 1, 1, 3),
        convolution(&[5, 6, 7], 3, 9, 1, 1),
    ]
}

fn scaled_waves(shape: &[usize], summed: &[usize]) -> Case {
    case(format!("waves {shape:?} summed along {summed:?}"), |case| {
        let (x, scale) = (case.input(F32, shape), case.input(F32, &shape[shape.len() - 1..]));
        let waves = case.graph.unary(UnaryOp::Cos, &x)?;
        let squares = case.graph.binary(Mul, &scale, &scale)?;
        let scaled = case.graph.binary(Mul, &waves, &squares)?;
        case.graph.reduce(ReduceOp::Sum, &scaled, summed, false)
    })
}

fn transposed_sum(shape: [usize; 3]) -> Case {
    case(format!("transposed sum {shape:?}"), |case| {
        let (x, y) = (
            case.input(F32, &shape),
            case.input(F32, &[shape[0], shape[2], shape[1]]),
        );
        case.graph
            .binary(Add, &x, &y.with_view(y.view.permuted(&[0, 2, 1])))
    })
}

/// Large enough to be taken in chunks, and to have their rows split.
pub fn long_kernels() -> Vec<Case> {
    vec![
        scaled_waves(&[300_001], &[]),
        scaled_waves(&[300_001], &[0]),
        scaled_waves(&[3000, 100], &[]),
        scaled_waves(&[3001, 99], &[1]),
        scaled_waves(&[3000, 100], &[0, 1]),
        scaled_waves(&[40_000, 5], &[0]),
        scaled_waves(&[3, 70_001], &[1]),
        scaled_waves(&[30, 70, 90], &[0, 2]),
        patterns::normalisation(500, 384),
        transposed_sum([3, 250, 208]),
        transposed_sum([2, 50, 37]),
    ]
}

/// The sum of the products of every pair of two vectors' elements.
pub fn outer_sum(side: usize) -> Case {
    case(format!("outer sum {side}"), |case| {
        let (column, row) = (case.input(I64, &[side, 1]), case.input(I64, &[side]));
        let products = case.graph.binary(Mul, &column, &row)?;
        case.graph.reduce(ReduceOp::Sum, &products, &[0, 1], false)
    })
}

/// Few targets, so that most updates collide.
fn scatter(combine: Option<ReduceOp>) -> Case {
    case(format!("scatter by {combine:?}"), |case| {
        let (data, updates) = (case.input(F32, &[9, 6]), case.input(F32, &[700, 5]));
        let indexed = [(case.indices(&[700, 1], 9), IndexedAxis { extent: 9, stride: 6 })];
        case.graph.scatter(
            &data,
            &updates,
            View::from_axes(1, [(700, 0), (5, 1)]),
            &indexed,
            combine,
        )
    })
}

pub fn orderings() -> Vec<Case> {
    let scan = |dtype, shape: [usize; 2]| {
        case(format!("scan {dtype} {shape:?}"), |case| {
            let x = case.input(dtype, &shape);
            case.graph.scan(&x)
        })
    };
    let sort = |dtype, len: usize, count| {
        case(format!("sort {count} of {len} {dtype}"), |case| {
            let x = case.input(dtype, &[2, len]);
            case.graph.arg_sort(&x, count, count < len)
        })
    };
    let scatters = [None, Some(ReduceOp::Sum), Some(ReduceOp::Max)].map(scatter);
    let sorts = [sort(F32, 5003, 5003), sort(I8, 20_000, 50), sort(F64, 3000, 1)];
    [scan(F32, [2, 40_003]), scan(I64, [300, 70])]
        .into_iter()
        .chain(sorts)
        .chain(scatters)
        .collect()
}

/// Dividends at, just under and just over whole multiples of their divisors, with quotients of every size.
pub fn remainders(dtype: DType) -> Case {
    case(format!("remainders of {dtype}"), |case| {
        let divisors = tensor(dtype, &[20_000], |_| {
            Scalar::from_f64(dtype, (case.rng.f64() * 40.0 - 20.0).exp2())
        });
        let dividends = tensor(dtype, &[20_000], |at| {
            let multiple = Scalar::from_f64(
                dtype,
                divisors.get(at).to_f64() * (case.rng.f64() * 60.0).exp2().floor(),
            );
            Scalar::read(
                dtype,
                &(multiple.bits() + case.rng.u64(0..3) - 1).to_le_bytes(),
                0,
            )
        });
        let (dividends, divisors) = (case.given(dividends), case.given(divisors));
        case.graph.binary(Rem, &dividends, &divisors)
    })
}
