//! Random sizes and strides for each tuned path, large enough to cross its vectors, tiles, blocks and tasks.

use placewise_program::ProgramError;
use placewise_program::graph::BinaryOp::{Add, Div, Max, Mul, Sub};
use placewise_program::graph::{IndexedAxis, Operand, ReduceOp, UnaryOp, Window};
use placewise_program::tensor::DType::{self, F32, F64, I8, I32, I64, U8};
use placewise_program::tensor::{Shape, View};
use placewise_providers::cpu::InstructionSet;
use placewise_tests::patterns;
use placewise_tests::random::{Case, CaseBuilder};
use placewise_tests::suite::Suite;

use super::provider;

pub(super) type Built = Result<Operand, ProgramError>;

/// Unoptimised builds get a few cases, and optimised ones many.
const SCALE: u64 = if cfg!(debug_assertions) { 1 } else { 40 };

/// The instruction sets take turns.
fn check(cases: u64, case: impl Fn(u64) -> Case) {
    let sets: Vec<_> = InstructionSet::available().collect();
    for (turn, &instruction_set) in (0..).zip(&sets) {
        let seeds = (turn..cases * SCALE).step_by(sets.len());
        assert_eq!(
            Suite::new(provider(instruction_set, 3))
                .check(seeds.map(&case))
                .unsupported,
            0
        );
    }
}

pub(super) fn check_built(cases: u64, build: fn(&mut CaseBuilder) -> Built) {
    check(cases, |seed| {
        let mut builder = CaseBuilder::new(seed);
        let result = build(&mut builder).unwrap();
        builder.finish(format!("seed {seed}"), &[result])
    });
}

pub(super) fn pick<T: Copy>(case: &mut CaseBuilder, choices: &[T]) -> T {
    choices[case.rng.usize(..choices.len())]
}

/// Sizes of every magnitude, whose product is at most `budget`.
pub(super) fn sizes(case: &mut CaseBuilder, rank: usize, mut budget: usize) -> Vec<usize> {
    let mut shape = Vec::new();
    for left in (0..rank).rev() {
        let share = if left == 0 {
            case.rng.f64().powf(0.1)
        } else {
            case.rng.f64()
        };
        shape.push(((budget as f64).powf(share) as usize).max(1));
        budget /= shape[shape.len() - 1];
    }
    case.rng.shuffle(&mut shape);
    shape
}

/// An input that is dense, or else lies in its buffer transposed or reversed.
pub(super) fn strided(case: &mut CaseBuilder, dtype: DType, shape: &[usize]) -> Operand {
    let mut order: Vec<_> = (0..shape.len()).collect();
    if case.rng.bool() {
        case.rng.shuffle(&mut order);
    }
    let mut stored = shape.to_vec();
    order
        .iter()
        .zip(shape)
        .for_each(|(&axis, &size)| stored[axis] = size);
    let operand = case.input(dtype, &stored);
    let (view, axis) = (operand.view.permuted(&order), case.rng.usize(..shape.len()));
    operand.with_view(if case.rng.u8(..6) == 0 {
        view.sliced(axis, shape[axis] - 1, shape[axis], -1)
    } else {
        view
    })
}

/// The operand plus another that is repeated along some of its axes.
pub(super) fn shifted(case: &mut CaseBuilder, x: &Operand) -> Built {
    let shape: Vec<_> = x
        .shape()
        .iter()
        .map(|&size| if case.rng.bool() { size } else { 1 })
        .collect();
    let shift = strided(case, x.dtype, &shape);
    case.graph.binary(Add, x, &shift)
}

fn softmax(case: &mut CaseBuilder, x: &Operand, axes: &[usize]) -> Built {
    let greatest = case.graph.reduce(ReduceOp::Max, x, axes, true)?;
    let lowered = case.graph.binary(Sub, x, &greatest)?;
    let weights = case.graph.unary(UnaryOp::Exp, &lowered)?;
    let total = case.graph.reduce(ReduceOp::Sum, &weights, axes, true)?;
    case.graph.binary(Div, &weights, &total)
}

/// Nothing, or one of the things that follow a product.
pub(super) fn epilogue(case: &mut CaseBuilder, x: Operand) -> Built {
    match case.rng.u8(..5) {
        0 => Ok(x),
        1 => case.graph.reduce(ReduceOp::Max, &x, &[x.rank() - 1], false),
        2 if x.rank() > 1 => shifted(
            case,
            &x.with_view(x.view.permuted(&Vec::from_iter((0..x.rank()).rev()))),
        ),
        _ => {
            let (moved, zero) = (shifted(case, &x)?, case.number(x.dtype, 0.0));
            case.graph.binary(Max, &moved, &zero)
        }
    }
}

#[test]
fn elementwise_kernels_and_reductions() {
    check_built(24, |case| {
        let (rank, dtype) = (case.rng.usize(1..=4), pick(case, &[F32, F32, F32, F64, I32]));
        let shape = sizes(case, rank, 40_000);
        let x = strided(case, dtype, &shape);
        let moved = shifted(case, &x)?;
        let product = case.graph.binary(Mul, &moved, &x)?;
        let axes: Vec<_> = (0..rank).filter(|_| case.rng.bool()).collect();
        match case.rng.u8(..4) {
            0 => shifted(case, &product),
            1 if dtype.is_float() => softmax(case, &product, &axes),
            2 => case.graph.reduce(ReduceOp::Min, &product, &axes, false),
            _ => case.graph.reduce(ReduceOp::Sum, &product, &axes, false),
        }
    });
}

#[test]
fn matrix_products() {
    check_built(24, |case| {
        let (left, right) = pick(
            case,
            &[
                (F32, F32),
                (F32, F32),
                (F32, F32),
                (F64, F64),
                (U8, I8),
                (I32, I32),
                (I64, I64),
            ],
        );
        let (batch, shape) = (pick(case, &[1, 1, 3]), sizes(case, 3, 150_000));
        let [m, k, n] = [0, 1, 2].map(|axis| shape[axis].min(5000));
        let left = strided(case, left, &[batch, m, k]);
        let right = if case.rng.bool() {
            case.weight(right, &[k, n])
        } else {
            strided(case, right, &[batch, k, n])
        };
        let product = case.graph.matmul(&left, &right)?;
        epilogue(case, product)
    });
}

#[test]
fn products_with_byte_weights_of_either_sign() {
    check_built(12, |case| {
        let (left, right) = (pick(case, &[U8, I8]), pick(case, &[U8, I8]));
        // Past one block in depth or in width, and odd in both.
        let (m, (k, n)) = (
            pick(case, &[1, 2, 7]),
            pick(case, &[(1027, 19), (9, 531), (64, 64)]),
        );
        let weight = if case.rng.bool() {
            case.weight(right, &[k, n])
        } else {
            let stored = case.weight(right, &[n, k]);
            stored.with_view(stored.view.permuted(&[1, 0]))
        };
        let left = strided(case, left, &[m, k]);
        case.graph.matmul(&left, &weight)
    });
}

pub(super) fn window(case: &mut CaseBuilder, space: &[usize]) -> Window {
    let mut each = |choices: &[usize]| space.iter().map(|_| pick(case, choices)).collect::<Shape>();
    let (size, strides, dilations) = (each(&[1, 2, 3, 3]), each(&[1, 1, 2, 3]), each(&[1, 1, 2]));
    let pads_before: Shape = size.iter().map(|&size| case.rng.usize(..size)).collect();
    let output = space
        .iter()
        .zip(&strides)
        .map(|(&len, &stride)| len.div_ceil(stride))
        .collect();
    Window {
        size,
        strides,
        dilations,
        pads_before,
        output,
    }
}

#[test]
fn convolutions() {
    check_built(16, |case| {
        let (rank, dtype, groups) = (
            pick(case, &[1, 2, 2, 3]),
            pick(case, &[F32, F32, F64, I32]),
            pick(case, &[1, 1, 3]),
        );
        let (channels, filters) = pick(case, &[(1, 1), (1, 2), (3, 8), (70, 2)]);
        let (images, space) = (
            pick(case, &[1, 2]),
            sizes(case, rank, 1500 / (channels * groups) + 20),
        );
        let (x, window) = (
            strided(case, dtype, &[&[images, groups * channels], &space[..]].concat()),
            window(case, &space),
        );
        let weights = case.weight(dtype, &[&[groups * filters, channels], &window.size[..]].concat());
        let result = case.graph.conv(&x, &weights, window, groups)?;
        epilogue(case, result)
    });
}

#[test]
fn pools() {
    check_built(10, |case| {
        let (rank, dtype, op) = (
            case.rng.usize(1..=3),
            pick(case, &[F32, F64]),
            pick(case, &[ReduceOp::Sum, ReduceOp::Max]),
        );
        let space = sizes(case, rank, 600);
        let (x, window) = (
            strided(case, dtype, &[&[2, 3], &space[..]].concat()),
            window(case, &space),
        );
        case.graph.pool(op, &x, window)
    });
}

#[test]
fn attention() {
    check(6, |seed| {
        let shape = sizes(&mut CaseBuilder::new(seed), 3, 30_000);
        patterns::attention(1, 2, shape[0].min(300), shape[1].clamp(2, 700), shape[2].min(70))
    });
}

#[test]
fn scans_sorts_and_scatters() {
    check_built(12, |case| {
        let (shape, dtype) = (sizes(case, 2, 9000), pick(case, &[F32, F64, I64, U8]));
        let x = strided(case, dtype, &shape);
        match case.rng.u8(..3) {
            0 => case.graph.scan(&x),
            1 => {
                let (count, descending) = (pick(case, &[1, shape[1].div_ceil(3), shape[1]]), case.rng.bool());
                case.graph.arg_sort(&x, count, descending)
            }
            _ => {
                let (updates, index_width) =
                    (strided(case, dtype, &[5, shape[1]]), pick(case, &[1, shape[1]]));
                let rows = (
                    case.indices(&[5, index_width], shape[0]),
                    IndexedAxis {
                        extent: shape[0],
                        stride: shape[1] as isize,
                    },
                );
                let combine = pick(case, &[None, Some(ReduceOp::Sum), Some(ReduceOp::Max)]);
                case.graph.scatter(
                    &x,
                    &updates,
                    View::from_axes(0, [(5, 0), (shape[1], 1)]),
                    &[rows],
                    combine,
                )
            }
        }
    });
}
