//! What the provider emulates, over the whole range of each type.

use placewise_program::fuse::partition;
use placewise_program::graph::{BinaryOp, UnaryOp};
use placewise_program::tensor::{DType, Scalar, Tensor};
use placewise_providers::contract::{Device, Provider};
use placewise_tests::harness::{Memory, Start, run_offer};
use placewise_tests::random::{Case, CaseBuilder, tensor};
use placewise_tests::suite::all_values;
use placewise_wgpu::WgpuProvider;

use DType::{Bool, F16, F32, F64, I8, I16, I32, I64, U8, U16, U32, U64};

const COUNT: usize = 4000;

/// Integers of every length. Floats of every size but the subnormal, near 1, and whole.
fn spread(dtype: DType, seed: u64) -> Tensor {
    let mut rng = fastrand::Rng::with_seed(seed);
    tensor(dtype, &[COUNT], |at| {
        let sign = if rng.bool() { 1.0 } else { -1.0 };
        let size = match at % 5 {
            _ if !dtype.is_float() => {
                return Scalar::from_i128(dtype, i128::from(rng.i64(..) >> rng.u32(..64)));
            }
            0 => (rng.f64() * 253.0 - 126.0).exp2(),
            1 => (rng.f64() * 16.0 - 8.0).exp2(),
            2 => 1.0 + (rng.f64() - 0.5) * (-20.0 * rng.f64()).exp2(),
            3 => f64::from(rng.u8(..40)) / 2.0,
            _ => rng.f64() * 3.0,
        };
        Scalar::from_f64(dtype, sign * size)
    })
}

/// The greatest relative error in a case of one region. Subnormal results may be flushed to zero.
fn worst_error(device: &dyn Device, case: &Case) -> (f64, String) {
    let (values, region, mut offers) = (
        all_values(case),
        partition(case.graph.clone()).remove(0),
        Vec::new(),
    );
    WgpuProvider::default()
        .offer((&region).into(), &mut offers)
        .unwrap();
    let inputs: Vec<_> = region.inputs.iter().map(|value| values[value].clone()).collect();
    let outputs = run_offer(
        device,
        Memory::Device,
        &region,
        &offers[0],
        &inputs,
        Start::Directly,
    )
    .unwrap();
    let errors = values[&region.outputs[0]]
        .scalars()
        .enumerate()
        .map(|(at, want)| {
            let got = Scalar::read(want.dtype(), &outputs[0], at);
            let (a, b) = (want.to_f64(), got.to_f64());
            let error = match want.dtype().is_float() {
                _ if want == got => 0.0,
                true if a.is_nan() && b.is_nan() || a.abs().max(b.abs()) <= f64::from(f32::MIN_POSITIVE) => {
                    0.0
                }
                true if a.is_finite() && b.is_finite() => ((a - b) / a).abs(),
                _ => f64::INFINITY,
            };
            (error, at, want, got)
        });
    let (error, at, want, got) = errors.max_by(|a, b| a.0.total_cmp(&b.0)).unwrap();
    let arguments: Vec<_> = inputs.iter().map(|input| input.get(at)).collect();
    (
        error,
        format!(
            "{}{arguments:?} is {got:?}, not {want:?}: off by {error:.1e}",
            case.name
        ),
    )
}

fn assert_within(cases: impl IntoIterator<Item = (Case, f64)>) {
    let device = WgpuProvider::default().devices().unwrap().remove(0);
    let too_far = |(case, bound)| Some(worst_error(&*device, &case)).filter(|(error, _)| *error > bound);
    let failures: Vec<_> = cases
        .into_iter()
        .filter_map(too_far)
        .map(|(_, message)| message)
        .collect();
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

fn unary(op: UnaryOp) -> Case {
    let mut case = CaseBuilder::new(0);
    let x = case.given(spread(F32, 1));
    let result = case.graph.unary(op, &x).unwrap();
    case.finish(format!("{op:?}"), &[result])
}

fn binary(op: BinaryOp, dtype: DType) -> Case {
    let mut case = CaseBuilder::new(0);
    let (left, mut right) = (
        case.given(spread(dtype, 1)),
        spread(dtype, 2).scalars().collect::<Vec<_>>(),
    );
    case.rng.shuffle(&mut right);
    let right = case.given(tensor(dtype, &[COUNT], |at| right[at]));
    let result = case.graph.binary(op, &left, &right).unwrap();
    case.finish(format!("{op:?}"), &[result])
}

#[test]
fn float_functions_keep_their_relative_accuracy() {
    use UnaryOp::*;
    let exact = [Floor, Ceil, Round].map(|op| (unary(op), 0.0));
    let functions = [
        Sqrt, Exp, Expm1, Log, Log1p, Erf, Sigmoid, Sin, Cos, Tan, Asin, Acos, Atan, Sinh, Cosh, Tanh, Asinh,
        Acosh, Atanh,
    ];
    let of_two = [
        (BinaryOp::Div, 1.2e-7),
        (BinaryOp::Rem, 0.0),
        (BinaryOp::Pow, 1e-5),
    ];
    let of_two = of_two.map(|(op, bound)| (binary(op, F32), bound));
    assert_within(
        exact
            .into_iter()
            .chain(functions.map(|op| (unary(op), 1e-6)))
            .chain(of_two),
    );
}

#[test]
fn a_quotient_that_is_a_float_is_exact() {
    let mut case = CaseBuilder::new(0);
    let mut whole =
        |number: fn(usize) -> usize| case.given(tensor(F32, &[COUNT], |at| Scalar::of(number(at) as f32)));
    let (products, divisors) = (whole(|at| (at + 1) * (at % 97)), whole(|at| at + 1));
    let quotients = case.graph.binary(BinaryOp::Div, &products, &divisors).unwrap();
    assert_within([(case.finish("Div", &[quotients]), 0.0)]);
}

#[test]
fn integer_arithmetic_is_exact() {
    use BinaryOp::*;
    let ops = [Add, Sub, Mul, Div, Rem, Pow, Min, Less, ShiftLeft, ShiftRight];
    let cases = [I32, I64, U64].into_iter().flat_map(|dtype| {
        ops.into_iter()
            .filter(move |op| op.accepts(dtype))
            .map(move |op| (binary(op, dtype), 0.0))
    });
    assert_within(cases);
}

#[test]
fn conversions_round_and_saturate_as_the_reference_does() {
    let from_floats = [F32, F64]
        .into_iter()
        .flat_map(|from| [Bool, U8, I8, U16, I16, U32, I32, U64, I64, F16].map(|to| (from, to)));
    let to_floats = [U32, I32, U64, I64, F16]
        .into_iter()
        .flat_map(|from| [F32, F64].map(|to| (from, to)));
    assert_within(from_floats.chain(to_floats).map(|(from, to)| {
        let mut case = CaseBuilder::new(0);
        let x = case.given(spread(from, 3));
        let result = case.graph.cast(&x, to).unwrap();
        (case.finish(format!("{to}"), &[result]), 0.0)
    }));
}

/// Each of these is 0 or 1 to a compiler that takes every float to be finite.
#[test]
fn no_rewrite_loses_a_nan() {
    use BinaryOp::{Div, Mul, Sub};
    assert_within([(Sub, None), (Div, None), (Mul, Some(0.0))].map(|(op, number)| {
        let mut case = CaseBuilder::new(0);
        let x = case.given(Tensor::from_slice(&[4], &[f32::NAN, f32::INFINITY, 0.0, 2.0]));
        let other = number.map_or(x.clone(), |number| case.number(F32, number));
        let result = case.graph.binary(op, &x, &other).unwrap();
        (case.finish(format!("{op:?}"), &[result]), 0.0)
    }));
}
