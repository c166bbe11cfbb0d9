//! The errors of the vector math functions, which `docs/cpu.md` states.

use placewise_program::graph::BinaryOp::{self, Pow, Rem};
use placewise_program::graph::UnaryOp::{self, *};
use placewise_program::reference;
use placewise_program::tensor::DType::{self, F32, F64};
use placewise_program::tensor::{Scalar, Tensor};
use placewise_providers::cpu::InstructionSet;
use placewise_tests::random::{Case, CaseBuilder, tensor};

use super::{Chosen, provider};

/// The most units in the last place by which each differs from the reference evaluator, in `f32` and in `f64`.
const BOUNDS: [(UnaryOp, u64, u64); 24] = [
    (Sign, 0, 0),
    (Floor, 0, 0),
    (Ceil, 0, 0),
    (Round, 0, 0),
    (Sqrt, 0, 0),
    (Abs, 0, 0),
    (Exp, 1, 1),
    (Expm1, 2, 2),
    (Log, 2, 2),
    (Log1p, 2, 2),
    (Sigmoid, 3, 4),
    (Erf, 7, 0),
    (Sin, 2, 3),
    (Cos, 2, 3),
    (Tan, 4, 4),
    (Asin, 3, 3),
    (Acos, 2, 2),
    (Atan, 2, 2),
    (Sinh, 3, 3),
    (Cosh, 2, 2),
    (Tanh, 7, 4),
    (Asinh, 3, 3),
    (Acosh, 3, 3),
    (Atanh, 3, 3),
];
const POW_BOUND: u64 = 8;

/// Special values, then by turns any bits at all and numbers of each ordinary size.
fn arguments(builder: &mut CaseBuilder, dtype: DType, count: usize) -> Tensor {
    let specials = [
        0.0,
        1.0,
        0.5,
        2.0,
        3.0,
        f64::INFINITY,
        f64::NAN,
        1e-40,
        5e-324,
        88.7,
        103.9,
        709.7,
        745.0,
        1e30,
    ];
    let rng = &mut builder.rng;
    let skipped = rng.usize(..specials.len());
    tensor(dtype, &[count], |position| {
        let sign = if rng.bool() { 1.0 } else { -1.0 };
        let size = match position % 8 {
            _ if position < 8 * specials.len() => {
                specials[(position / 4 + skipped * position) % specials.len()]
            }
            0 => return Scalar::read(dtype, &rng.u64(..).to_ne_bytes(), 0),
            1 => 1.0 + (rng.f64() - 0.5) * rng.f64().powi(8),
            2 => f64::from(rng.u32(..20_000)) * std::f64::consts::FRAC_PI_2,
            3 => (rng.f64() * 60.0 - 40.0).exp2(),
            4 => rng.f64(),
            5 => rng.f64() * 10.0,
            6 => rng.f64() * 110.0,
            _ => f64::from(rng.u8(..9)),
        };
        Scalar::from_f64(dtype, sign * size)
    })
}

fn units_apart(a: Scalar, b: Scalar) -> u64 {
    let (x, y) = (a.to_f64(), b.to_f64());
    if x.is_nan() || y.is_nan() {
        return if x.is_nan() == y.is_nan() { 0 } else { u64::MAX };
    }
    // A float's bits count up with its size, and a wrong sign is far off even on a zero.
    a.bits().abs_diff(b.bits())
}

/// The greatest error on any instruction set, with its position.
fn worst(case: &Case, dtype: DType, expected: impl Fn(usize) -> Scalar) -> (u64, usize) {
    let expected: Vec<_> = (0..case.inputs[0].len()).map(expected).collect();
    let worst_on = |instruction_set| {
        let actual = Chosen::new(&provider(instruction_set, 1), case, "simd").first_output(case);
        expected
            .iter()
            .enumerate()
            .map(|(at, &want)| (units_apart(want, Scalar::read(dtype, &actual, at)), at))
            .max()
    };
    InstructionSet::available().filter_map(worst_on).max().unwrap()
}

fn unary_error(op: UnaryOp, dtype: DType, count: usize) -> (u64, String) {
    let mut builder = CaseBuilder::new(1);
    let x = arguments(&mut builder, dtype, count);
    let operand = builder.given(x.clone());
    let result = builder.graph.unary(op, &operand).unwrap();
    let (error, at) = worst(&builder.finish("unary", &[result]), dtype, |at| {
        reference::unary(op, x.get(at))
    });
    (error, format!("{op:?}({:?})", x.get(at)))
}

fn binary_error(op: BinaryOp, dtype: DType, count: usize) -> (u64, String) {
    let mut builder = CaseBuilder::new(2);
    let (x, y) = (
        arguments(&mut builder, dtype, count),
        arguments(&mut builder, dtype, count),
    );
    // Shifting one against the other pairs each kind of argument with every other.
    let y = tensor(dtype, &[count], |at| y.get((at + at / 256) % count));
    let operands = [builder.given(x.clone()), builder.given(y.clone())];
    let result = builder.graph.binary(op, &operands[0], &operands[1]).unwrap();
    let (error, at) = worst(&builder.finish("binary", &[result]), dtype, |at| {
        reference::binary(op, x.get(at), y.get(at))
    });
    (error, format!("{op:?}({:?}, {:?})", x.get(at), y.get(at)))
}

fn assert_within_bounds(count: usize) {
    let unary = BOUNDS.iter().flat_map(|&(op, single, double)| {
        [
            (unary_error(op, F32, count), single),
            (unary_error(op, F64, count), double),
        ]
    });
    let binary = [F32, F64].into_iter().flat_map(|dtype| {
        [
            (binary_error(Rem, dtype, count), 0),
            (binary_error(Pow, dtype, count), POW_BOUND),
        ]
    });
    let describe =
        |((error, call), bound)| (error > bound).then(|| format!("{call} is {error} units off, not {bound}"));
    let failures: Vec<_> = unary.chain(binary).filter_map(describe).collect();
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

#[test]
fn errors_are_within_their_stated_bounds() {
    assert_within_bounds(2501);
}

#[test]
#[ignore = "slow unless optimised"]
fn errors_are_within_their_stated_bounds_on_millions_of_arguments() {
    assert_within_bounds(2_000_001);
}

#[test]
fn the_references_sigmoid_keeps_its_subnormals() {
    assert_eq!(
        reference::unary(UnaryOp::Sigmoid, Scalar::of(-710.0f64)).to_f64(),
        (-710.0f64).exp()
    );
}
