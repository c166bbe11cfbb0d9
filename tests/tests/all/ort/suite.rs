//! The provider suite, on single regions and on runs of them.

use placewise_program::ProgramError;
use placewise_program::fuse::partition;
use placewise_program::graph::{BinaryOp, IndexedAxis, ReduceOp, UnaryOp, Window};
use placewise_program::region::Region;
use placewise_program::tensor::{DType, Shape, Tensor, View};
use placewise_providers::contract::{Fault, Provider};
use placewise_providers::ort::{ExecutionProvider, OrtProvider};
use placewise_tests::harness::{Memory, Start, run_offer};
use placewise_tests::random::{Case, CaseBuilder, random_case};
use placewise_tests::suite::{Coverage, Suite, all_values};
use placewise_tests::{compare, patterns};

use super::provider;

/// The provider declines what it has no exact form of, but must not pass by declining.
fn assert_covers(coverage: &Coverage, percent: usize) {
    assert!(
        100 * (coverage.regions - coverage.unsupported) >= percent * coverage.regions,
        "{coverage:?}"
    );
}

fn whole(case: &Case) -> Region {
    Region::joined(&partition(case.graph.clone()), |value| {
        case.graph.outputs.contains(&value)
    })
}

/// The outputs of a case as one session, or `None` if the provider declines it.
fn run_whole(provider: &OrtProvider, case: &Case) -> Option<Result<Vec<Vec<u8>>, Fault>> {
    let (region, mut offers) = (whole(case), Vec::new());
    provider.offer((&region).into(), &mut offers).ok()?;
    let graph = &case.graph;
    let given = |value| {
        graph
            .inputs
            .iter()
            .position(|&input| input == value)
            .map(|at| &case.inputs[at])
    };
    let inputs: Vec<_> = region
        .inputs
        .iter()
        .map(|&value| given(value).or(graph[value].constant()).unwrap().clone())
        .collect();
    let device = provider.devices().unwrap().remove(0);
    Some(run_offer(
        &*device,
        Memory::Host,
        &region,
        &offers[0],
        &inputs,
        Start::Directly,
    ))
}

/// How many of the cases were offered whole.
fn check_whole(provider: &OrtProvider, cases: impl IntoIterator<Item = Case>) -> usize {
    let check = |case: Case| {
        let outputs = run_whole(provider, &case)?.unwrap_or_else(|fault| panic!("{}: {fault}", case.name));
        let values = all_values(&case);
        for (bytes, value) in outputs.iter().zip(&whole(&case).outputs) {
            assert_eq!(compare::difference(&values[value], bytes), None, "{}", case.name);
        }
        Some(())
    };
    cases.into_iter().filter_map(check).count()
}

/// What the export writes in a form of its own, and chance seldom makes.
fn special_forms() -> Vec<Case> {
    let case = |name: &str, build: &dyn Fn(&mut CaseBuilder) -> Result<_, ProgramError>| {
        let mut case = CaseBuilder::new(3);
        let output = build(&mut case).unwrap();
        case.finish(name, &[output])
    };
    let window = |size, stride, pad, output| {
        let [size, strides, dilations, pads_before, output] =
            [size, stride, 1, pad, output].map(|n| Shape::from_slice(&[n]));
        Window {
            size,
            strides,
            dilations,
            pads_before,
            output,
        }
    };
    let bound = |op, limit| {
        case("bound", &move |case| {
            let x = case.given(Tensor::from_slice(
                &[5],
                &[-7.0, 7.0, f32::NAN, f32::INFINITY, f32::NEG_INFINITY],
            ));
            let limit = case.number(DType::F32, limit);
            case.graph.binary(op, &x, &limit)
        })
    };
    vec![
        bound(BinaryOp::Max, 0.0),
        bound(BinaryOp::Max, -1.0),
        bound(BinaryOp::Min, 6.0),
        case("GELU", &|case| {
            let x = case.given(Tensor::from_slice(&[4], &[-1.5, 0.25, f32::NAN, 3.0]));
            let [root, one] = [2f64.sqrt(), 1.0].map(|number| case.number(DType::F32, number));
            let scaled = case.graph.binary(BinaryOp::Div, &x, &root)?;
            let erf = case.graph.unary(UnaryOp::Erf, &scaled)?;
            let sum = case.graph.binary(BinaryOp::Add, &erf, &one)?;
            case.graph.binary(BinaryOp::Mul, &x, &sum)
        }),
        case("softmax by a reciprocal", &|case| {
            let (x, one) = (case.input(DType::F32, &[3, 4, 5]), case.number(DType::F32, 1.0));
            let highest = case.graph.reduce(ReduceOp::Max, &x, &[2], true)?;
            let lowered = case.graph.binary(BinaryOp::Sub, &x, &highest)?;
            let powers = case.graph.unary(UnaryOp::Exp, &lowered)?;
            let total = case.graph.reduce(ReduceOp::Sum, &powers, &[2], true)?;
            let reciprocal = case.graph.binary(BinaryOp::Div, &one, &total)?;
            case.graph.binary(BinaryOp::Mul, &powers, &reciprocal)
        }),
        case("overlapping frames", &|case| {
            let x = case.input(DType::F32, &[40]);
            case.graph
                .unary(UnaryOp::Neg, &x.with_view(View::from_axes(1, [(9, 4), (6, 1)])))
        }),
        case("gather along two axes", &|case| {
            let (x, rows, columns) = (
                case.input(DType::F32, &[5, 8]),
                case.indices(&[6], 5),
                case.indices(&[6], 8),
            );
            let axes = [
                (rows, IndexedAxis { extent: 5, stride: 8 }),
                (columns, IndexedAxis { extent: 8, stride: 1 }),
            ];
            case.graph
                .gather(&x.with_view(View::from_axes(0, [(6, 0)])), &axes)
        }),
        case("pool with uneven padding", &|case| {
            let x = case.input(DType::F32, &[1, 2, 9]);
            case.graph.pool(ReduceOp::Sum, &x, window(3, 2, 0, 5))
        }),
        case("convolution that stops short", &|case| {
            let (x, weights) = (
                case.input(DType::F32, &[1, 2, 20]),
                case.weight(DType::F32, &[3, 2, 3]),
            );
            case.graph.conv(&x, &weights, window(3, 2, 0, 4), 1)
        }),
        case("sort with NaN", &|case| {
            let x = case.given(Tensor::from_slice(
                &[6],
                &[f32::NAN, 1.0, f32::INFINITY, 1.0, f32::NAN, -2.0],
            ));
            case.graph.arg_sort(&x, 6, false)
        }),
    ]
}

#[test]
#[ignore = "needs ONNX Runtime"]
fn cpu_agrees_on_random_programs() {
    assert_covers(
        &Suite::new(provider(ExecutionProvider::Cpu)).random_programs(0..300),
        90,
    );
}

#[test]
#[ignore = "needs ONNX Runtime"]
fn cpu_agrees_on_the_parts_of_models() {
    let cases = patterns::model_parts().into_iter().chain(special_forms());
    assert_covers(&Suite::new(provider(ExecutionProvider::Cpu)).check(cases), 100);
}

#[test]
#[ignore = "needs ONNX Runtime"]
fn cpu_agrees_at_the_edges_of_every_type() {
    let suite = Suite::new(provider(ExecutionProvider::Cpu));
    // ONNX Runtime has few kernels for `bf16`, so the provider declines the type.
    let is_bf16 = |case: &Case| case.inputs[0].dtype() == DType::BF16;
    let (declined, others): (Vec<_>, Vec<_>) = patterns::edges().into_iter().partition(is_bf16);
    suite.check(declined);
    assert_covers(&suite.check(others), 88);
}

#[test]
#[ignore = "needs ONNX Runtime"]
fn cpu_agrees_on_runs_of_regions() {
    let cases = (0..200).map(random_case).chain(patterns::model_parts());
    assert!(check_whole(&provider(ExecutionProvider::Cpu), cases) >= 180);
}

#[test]
#[ignore = "needs ONNX Runtime"]
fn cpu_reports_an_index_out_of_range() {
    Suite::new(provider(ExecutionProvider::Cpu)).indices_out_of_range();
}

#[test]
#[ignore = "needs ONNX Runtime"]
fn cpu_reports_a_computed_index_out_of_range() {
    let mut case = CaseBuilder::new(0);
    let (table, picks) = (
        case.input(DType::F32, &[5, 8]),
        case.given(Tensor::from_slice(&[3], &[1i64, 4, 2])),
    );
    let doubled = case.graph.binary(BinaryOp::Add, &picks, &picks).unwrap();
    let taken = case.graph.take(&table, 0, &doubled).unwrap();
    let outcome = run_whole(
        &provider(ExecutionProvider::Cpu),
        &case.finish("doubled", &[taken]),
    )
    .unwrap();
    let expected = ProgramError::IndexOutOfRange { index: 8, extent: 5 };
    assert!(
        matches!(&outcome, Err(Fault::Program { cause, .. }) if *cause == expected.into()),
        "{outcome:?}"
    );
}

#[test]
#[ignore = "needs ONNX Runtime with OpenVINO"]
fn openvino_agrees_on_random_programs() {
    assert_covers(
        &Suite::new(provider(ExecutionProvider::OpenVino)).random_programs(0..100),
        50,
    );
}

#[test]
#[ignore = "needs ONNX Runtime with OpenVINO"]
fn openvino_agrees_on_the_parts_of_models() {
    let cases = patterns::model_parts().into_iter().chain(special_forms());
    assert_covers(
        &Suite::new(provider(ExecutionProvider::OpenVino)).check(cases),
        75,
    );
}

#[test]
#[ignore = "needs ONNX Runtime with OpenVINO"]
fn openvino_agrees_at_the_edges_of_every_type() {
    assert_covers(
        &Suite::new(provider(ExecutionProvider::OpenVino)).check(patterns::edges()),
        15,
    );
}

#[test]
#[ignore = "needs ONNX Runtime with OpenVINO"]
fn openvino_agrees_on_runs_of_regions() {
    let cases = (0..60).map(random_case).chain(patterns::model_parts());
    assert!(check_whole(&provider(ExecutionProvider::OpenVino), cases) >= 35);
}

#[test]
#[ignore = "needs ONNX Runtime with OpenVINO"]
fn openvino_reports_an_index_out_of_range() {
    Suite::new(provider(ExecutionProvider::OpenVino)).indices_out_of_range();
}
