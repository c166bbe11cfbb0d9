//! Operators that placewise lacks.

use std::sync::Arc;

use placewise::{Engine, ErrorKind, Function, Program, TensorView};
use placewise_program::onnx::schema::{self, Message};
use placewise_program::tensor::Tensor;
use placewise_providers::contract::Fault;
use placewise_tests::simulated::{Foreign, Settings, Simulated};

use super::engine;
use super::models::{FLOAT8_E4M3, floats, model, node, weight, with_int};

fn compile(model: &[u8]) -> Function {
    let engine = engine("cpu,ort").expected_calls(1).build().unwrap();
    engine.compile(&engine.load_bytes(model).unwrap()).unwrap()
}

/// The result, and the device of each step of each stage.
fn run(function: &Function, x: TensorView<'_>) -> (Vec<f32>, Vec<String>) {
    let outputs = function.call().input("x", x).record().run().unwrap();
    let plan = outputs.plan().unwrap();
    let steps = [plan]
        .into_iter()
        .chain(&plan.other_stages)
        .flat_map(|stage| &stage.steps);
    (
        outputs["y"].as_slice().unwrap().to_vec(),
        steps.map(|step| step.device.to_string()).collect(),
    )
}

fn row(elements: &[f32]) -> TensorView<'_> {
    TensorView::new(elements, &[elements.len()]).unwrap()
}

fn microsoft(operator: &str, inputs: &[&str], output: &str) -> schema::Node {
    schema::Node {
        domain: "com.microsoft".into(),
        ..node(operator, inputs, output)
    }
}

fn unique() -> Vec<u8> {
    model(
        vec![
            node("Abs", &["x"], "a"),
            schema::Node {
                outputs: ["u", "positions", "counts"].map(String::from).into(),
                ..microsoft("Unique", &["a"], "u")
            },
            node("Neg", &["u"], "y"),
        ],
        Vec::new(),
    )
}

#[test]
fn the_refusal_names_the_way_out() {
    for refusal in [
        Program::from_bytes(unique()),
        Engine::auto().load_bytes(&unique()),
    ] {
        let error = refusal.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Program);
        assert!(
            ["Unique", "--ort-library"]
                .iter()
                .all(|word| error.to_string().contains(word)),
            "{error}"
        );
    }
}

#[test]
#[ignore = "needs ONNX Runtime"]
fn an_operator_runs_between_ours_and_its_shape_may_vary() {
    let function = compile(&unique());
    let (y, devices) = run(&function, row(&[2.0, -1.0, 1.0, -3.0]));
    assert_eq!(y, [-2.0, -1.0, -3.0]);
    assert_eq!(devices, ["cpu", "ort:cpu", "cpu"]);
    assert_eq!(run(&function, row(&[5.0, -5.0, 5.0, 5.0])).0, [-5.0]);
    assert_eq!(run(&function, row(&[])).0, [0f32; 0]);
}

#[test]
#[ignore = "needs ONNX Runtime"]
fn as_a_fallback_it_runs_only_what_we_lack() {
    for devices in ["auto", "cpu"] {
        let engine = Engine::builder()
            .ort_fallback(super::library())
            .devices(devices)
            .build()
            .unwrap();
        let function = engine.compile(&engine.load_bytes(&unique()).unwrap()).unwrap();
        assert_eq!(run(&function, row(&[2.0, -2.0])).1, ["cpu", "ort:cpu", "cpu"]);
        let plan = function.call().input("x", row(&[1.0])).plan().unwrap();
        let mut offering = plan
            .problem
            .candidates()
            .iter()
            .map(|candidate| &plan.problem[candidate.device]);
        assert!(offering.all(|device| device.name != "ort:cpu" || device.lost));
    }
}

#[test]
#[ignore = "needs ONNX Runtime"]
fn the_fallback_does_not_stop_a_required_device() {
    let builder = Engine::builder().ort_fallback(super::library());
    let device = std::sync::Arc::new(placewise_tests::simulated::Simulated::default());
    let engine = builder.device_provider(device).devices("sim").build().unwrap();
    let function = engine.compile(&engine.load_bytes(&unique()).unwrap()).unwrap();
    assert_eq!(run(&function, row(&[2.0, -2.0])).0, [-2.0]);
}

#[test]
#[ignore = "needs ONNX Runtime"]
fn operators_that_pass_a_sequence_are_one_piece() {
    let nodes = vec![
        node("Neg", &["x"], "a"),
        node("SequenceConstruct", &["a", "x"], "pair"),
        node("Add", &["x", "x"], "twice"),
        node("Optional", &["pair"], "held"),
        node("OptionalGetElement", &["held"], "again"),
        node("SequenceInsert", &["again", "twice"], "all"),
        with_int(node("ConcatFromSequence", &["all"], "joined"), "axis", 0),
        node("Add", &["joined", "twice"], "y"),
    ];
    let (y, devices) = run(&compile(&model(nodes, Vec::new())), row(&[3.0]));
    assert_eq!(y, [3.0, 9.0, 12.0]);
    assert_eq!(devices, ["cpu", "ort:cpu", "cpu"]);
}

#[test]
#[ignore = "needs ONNX Runtime"]
fn a_weight_of_a_type_that_we_lack_stays_with_its_reader() {
    let nodes = vec![
        node("DequantizeLinear", &["w", "scale"], "d"),
        node("Mul", &["d", "x"], "y"),
    ];
    let weights = vec![
        weight("w", FLOAT8_E4M3, &[2], &[0x44, 0xb8]),
        floats("scale", &[], &[0.5]),
    ];
    let (y, devices) = run(&compile(&model(nodes, weights)), row(&[2.0, 4.0]));
    assert_eq!(y, [3.0, -2.0]);
    assert_eq!(devices, ["ort:cpu", "cpu"]);
}

/// A weight whose `len` bytes are at `offset` in the file at `location`.
fn external(stored: schema::Tensor, location: &str, offset: usize, len: usize) -> schema::Tensor {
    let entries = [
        ("location", location.into()),
        ("offset", offset.to_string()),
        ("length", len.to_string()),
    ];
    let external = entries.map(|(key, value): (&str, String)| schema::Entry {
        key: key.into(),
        value: value.into(),
    });
    schema::Tensor {
        external: external.into(),
        is_external: true,
        ..stored
    }
}

#[test]
#[ignore = "needs ONNX Runtime"]
fn external_data_is_read_for_a_piece_under_our_rules_on_paths() {
    let folder = tempfile::tempdir().unwrap();
    let inner = folder.path().join("inner");
    std::fs::create_dir(&inner).unwrap();
    for place in [folder.path(), &inner] {
        std::fs::write(place.join("weights"), [0, 0x44, 0xb8, 0]).unwrap();
    }
    let engine = engine("cpu,ort").build().unwrap();
    let load = |location: &str| {
        let nodes = vec![
            node("DequantizeLinear", &["w", "scale"], "d"),
            node("Mul", &["d", "x"], "y"),
        ];
        let weights = vec![
            external(weight("w", FLOAT8_E4M3, &[2], &[]), location, 1, 2),
            floats("scale", &[], &[0.5]),
        ];
        std::fs::write(inner.join("model.onnx"), model(nodes, weights)).unwrap();
        engine.load(inner.join("model.onnx"))
    };
    let function = engine.compile(&load("weights").unwrap()).unwrap();
    assert_eq!(run(&function, row(&[2.0, 4.0])).0, [3.0, -2.0]);
    let refusal = load("../weights").unwrap_err().to_string();
    assert!(
        refusal.contains("weight `w`") && refusal.contains("not a file inside"),
        "{refusal}"
    );
}

/// Which of two simulated devices each of ten calls gives a foreign operator to: 1 or 2.
fn takers(is_frozen: bool, second_fails: bool) -> Vec<f32> {
    let device = |name, answer: Result<f32, Fault>| {
        let body = move || Ok(vec![Tensor::from_slice(&[1], &[answer.clone()?])]);
        Arc::new(Simulated::new(Settings {
            name,
            foreign: Some(Foreign(Arc::new(body))),
            ..Settings::default()
        }))
    };
    let second = if second_fails {
        Err(Fault::Failed("no such kernel".into()))
    } else {
        Ok(2.0)
    };
    let engine = Engine::builder()
        .device_provider(device("one", Ok(1.0)))
        .device_provider(device("two", second))
        .devices("cpu,one,two")
        .frozen(is_frozen)
        .build()
        .unwrap();
    let bytes = model(vec![node("Frobnicate", &["x"], "y")], Vec::new());
    let function = engine.compile(&engine.load_bytes(&bytes).unwrap()).unwrap();
    (0..10).map(|_| run(&function, row(&[0.0])).0[0]).collect()
}

#[test]
fn each_able_device_is_timed_and_one_is_kept() {
    let tried = takers(false, false);
    assert_eq!(tried[..6], [1.0, 1.0, 1.0, 2.0, 2.0, 2.0]);
    assert_eq!(tried[6..], [tried[6]; 4]);
    assert_eq!(takers(true, false), [1.0; 10]);
    assert_eq!(takers(false, true), [1.0; 10]);
}

#[test]
#[ignore = "needs ONNX Runtime"]
fn another_domain_takes_strided_inputs_and_replaced_weights() {
    let product = microsoft("TransposeMatMul", &["x", "w"], "y");
    let mut function = compile(&model(vec![product], vec![floats("w", &[2, 200], &[1.0; 400])]));
    let x = || {
        TensorView::new(&[1f32, 2.0, 30.0, 40.0], &[2, 2])
            .unwrap()
            .column_major()
    };
    assert_eq!(run(&function, x()).0, [[31.0; 200], [42.0; 200]].concat());
    function
        .set_parameter("w", &TensorView::new(&[2f32; 400], &[2, 200]).unwrap())
        .unwrap();
    assert_eq!(run(&function, x()).0, [[62.0; 200], [84.0; 200]].concat());
    let error = function.run(&[row(&[1.0; 3]).into()]).unwrap_err();
    assert!(
        error.kind() == ErrorKind::Input && error.to_string().contains("TransposeMatMul `y`"),
        "{error}"
    );
}

#[test]
#[ignore = "needs ONNX Runtime"]
fn an_operator_that_both_lack_is_refused_by_name() {
    let error = compile(&model(vec![node("Frobnicate", &["x"], "y")], Vec::new()))
        .run(&[row(&[1.0]).into()])
        .unwrap_err();
    assert!(
        error.kind() == ErrorKind::Program && error.to_string().contains("Frobnicate `y`"),
        "{error}"
    );
}

#[test]
fn nothing_is_promised_that_onnx_runtime_cannot_do() {
    let refusal = |change: fn(&mut schema::Model)| {
        let mut model = schema::Model::decode(&unique()[..]).unwrap();
        change(&mut model);
        Program::from_bytes(model.encode_to_vec())
            .unwrap_err()
            .to_string()
    };
    let old = refusal(|model| model.opsets[0].version = 6);
    assert!(
        old.contains("cannot take over: it runs no opset before 7"),
        "{old}"
    );
    let listed = refusal(|model| {
        let sequence = schema::Type {
            sequence: Some(Vec::new()),
            ..Default::default()
        };
        model.graph.as_mut().unwrap().outputs[0].value_type = Some(sequence);
    });
    assert!(
        listed.contains("cannot take over: the model's inputs and outputs"),
        "{listed}"
    );
}
