//! ONNX Runtime among an engine's devices.

use placewise::{
    CompileOptions, Engine, EngineBuilder, ErrorKind, Function, Outputs, Program, TensorView, WarningKind,
};
use placewise_placement::{CandidateKind, CostSource, Plan};

use super::{engine, models};

const WIDTH: usize = 96;

fn compile(builder: EngineBuilder, options: CompileOptions) -> Function {
    builder
        .build()
        .unwrap()
        .compile_with(&Program::from_bytes(models::layers(WIDTH)).unwrap(), options)
        .unwrap()
}

/// A recorded call, with each step held to the reference.
fn call(function: &Function, rows: usize) -> Outputs {
    let x: Vec<_> = (0..rows * WIDTH).map(|at| (at as f32).sin()).collect();
    function
        .call()
        .input("x", TensorView::new(&x, &[rows, WIDTH]).unwrap())
        .verify()
        .run()
        .unwrap()
}

fn steps(plan: &Plan) -> Vec<(&str, u32)> {
    plan.steps.iter().map(|step| (&*step.device, step.span)).collect()
}

fn assert_close(got: &Outputs, expected: &Outputs) {
    let [got, expected] = [got, expected].map(|outputs| outputs["y"].as_slice::<f32>().unwrap());
    assert_eq!(got.len(), expected.len());
    assert!(got.iter().zip(expected).all(|(a, b)| (a - b).abs() < 1e-5));
}

#[test]
fn with_no_library_the_host_runs_and_devices_says_why() {
    let statuses = Engine::auto().devices();
    let status = statuses.iter().find(|status| status.name == "ort:cpu").unwrap();
    assert!(
        status.info.is_none() && status.missing[0].remedy.contains("--ort-library"),
        "{status:?}"
    );
    assert_eq!(
        Engine::builder().devices("ort").build().unwrap_err().kind(),
        ErrorKind::DeviceMissing
    );
    let listed = Engine::builder().devices("cpu,ort").build().unwrap();
    assert_eq!(listed.take_warnings()[0].kind, WarningKind::DeviceMissing);
}

#[test]
fn a_library_that_cannot_be_loaded_is_reported() {
    let folder = tempfile::tempdir().unwrap();
    let (absent, text) = (folder.path().join("absent.so"), folder.path().join("notes.txt"));
    std::fs::write(&text, "not a library").unwrap();
    for path in [absent.as_path(), &text, folder.path()] {
        let builder = Engine::builder().ort_library(path);
        let error = builder.clone().devices("ort").build().unwrap_err();
        assert_eq!(error.kind(), ErrorKind::DeviceMissing);
        assert!(
            error
                .to_string()
                .contains(path.file_name().unwrap().to_str().unwrap()),
            "{error}"
        );
        let engine = builder.expected_calls(u64::MAX).build().unwrap();
        let outputs = call(
            &engine
                .compile(&Program::from_bytes(models::layers(WIDTH)).unwrap())
                .unwrap(),
            64,
        );
        assert!(
            outputs
                .devices()
                .iter()
                .all(|device| !device.name.starts_with("ort"))
        );
        let warnings = engine.take_warnings();
        assert_eq!(
            warnings
                .iter()
                .filter(|warning| warning.message.contains("ONNX Runtime"))
                .count(),
            1,
            "{warnings:?}"
        );
    }
}

#[test]
#[ignore = "needs ONNX Runtime"]
fn an_execution_provider_that_the_library_lacks_is_not_replaced() {
    let error = engine("ort:rocm").build().unwrap_err();
    assert_eq!(error.kind(), ErrorKind::DeviceMissing);
    assert!(error.to_string().contains("ort:rocm is not available"), "{error}");
}

#[test]
#[ignore = "needs ONNX Runtime"]
fn a_supported_run_is_one_step_for_each_shape() {
    let (ort, host) = (
        compile(engine("ort").expected_calls(1), CompileOptions::new()),
        compile(engine("cpu"), CompileOptions::new()),
    );
    for rows in [8, 9, 8] {
        let outputs = call(&ort, rows);
        let plan = outputs.plan().unwrap();
        assert_eq!(
            (steps(plan), plan.steps[0].kind),
            (vec![("ort:cpu", 4)], CandidateKind::ProviderLibrary)
        );
        assert_close(&outputs, &call(&host, rows));
    }
}

#[test]
#[ignore = "needs ONNX Runtime"]
fn a_pin_divides_a_run_and_the_plan_can_be_used_again() {
    let pinned = compile(
        engine("ort").expected_calls(1),
        CompileOptions::new().pin("p2", "cpu").pin("c", "cpu"),
    );
    let outputs = call(&pinned, 8);
    let plan = outputs.plan().unwrap();
    assert_eq!(steps(plan), [("ort:cpu", 2), ("cpu", 1), ("ort:cpu", 1)]);
    let options = CompileOptions::new()
        .pin("p2", "cpu")
        .pin("c", "cpu")
        .use_plan(plan.clone());
    let again = call(&compile(engine("cpu,ort"), options), 8);
    assert_eq!(steps(again.plan().unwrap()), steps(plan));
    assert_close(&again, &call(&compile(engine("cpu"), CompileOptions::new()), 8));
}

#[test]
#[ignore = "needs ONNX Runtime"]
fn a_run_is_timed_only_where_the_calls_repay_it() {
    let source_of_run = |calls| {
        let outputs = call(
            &compile(engine("ort").expected_calls(calls), CompileOptions::new()),
            64,
        );
        let candidates = outputs.plan().unwrap().problem.candidates();
        candidates
            .iter()
            .find(|candidate| candidate.span == 4)
            .unwrap()
            .cost
            .source
    };
    assert_eq!(
        [1, u64::MAX].map(source_of_run),
        [CostSource::Prior, CostSource::Observation]
    );
}

#[test]
#[ignore = "needs ONNX Runtime"]
fn threads_share_one_session() {
    let (ort, host) = (
        compile(engine("ort"), CompileOptions::new()),
        compile(engine("cpu"), CompileOptions::new()),
    );
    std::thread::scope(|scope| {
        for thread in 0..4 {
            let (ort, host, x) = (&ort, &host, vec![thread as f32; 2 * WIDTH]);
            scope.spawn(move || {
                let run = |function: &Function| {
                    function
                        .run(&[TensorView::new(&x, &[2, WIDTH]).unwrap().into()])
                        .unwrap()
                };
                let expected = run(host);
                (0..50).for_each(|_| assert_close(&run(ort), &expected));
            });
        }
    });
}

#[test]
#[ignore = "needs ONNX Runtime with OpenVINO"]
fn openvino_has_no_allocator_to_lend_on_its_cpu_device() {
    let engine = engine("cpu,ort:openvino").build().unwrap();
    let lent = engine.host_accessible("ort:openvino", placewise::DType::F32, &[4]);
    assert!(lent.unwrap().is_none());
}
