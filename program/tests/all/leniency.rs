//! Models that bend the specification as real files do, and that ONNX Runtime runs.

use placewise_program::onnx::ImportOptions;
use placewise_program::onnx::schema::{Function, Graph, Message, Model, Opset, ValueInfo};
use placewise_program::source::Program;

use crate::model::{DEFAULT_OPSET, graph, import, input, node, run, subgraph};
use crate::notation::{assert_is, tensor};

fn import_with(graph: Graph, versions: &[i64], functions: Vec<Function>) -> Program {
    let opsets = versions.iter().map(|&version| Opset {
        domain: String::new(),
        version,
    });
    let model = Model {
        ir_version: 10,
        graph: Some(graph),
        opsets: opsets.collect(),
        functions,
        ..Model::default()
    };
    Program::from_onnx_bytes(model.encode_to_vec(), &ImportOptions::default()).unwrap()
}

/// An `f32` input whose sizes all have one name.
fn with_one_size(name: &str, rank: usize) -> ValueInfo {
    let mut declared = input(name, &tensor(&format!("f32[{}] 0", "1,".repeat(rank))));
    let shape = declared
        .value_type
        .as_mut()
        .and_then(|kind| kind.tensor.as_mut()?.shape.as_mut());
    for dimension in &mut shape.unwrap().dims {
        (dimension.size, dimension.symbol) = (None, Some("dynamic".into()));
    }
    declared
}

#[test]
fn one_name_may_stand_for_several_sizes() {
    let mut negation = graph(vec![node("Neg", &["x"], &["y"])], &["y"]);
    negation.inputs.push(with_one_size("x", 2));
    let outputs = import(negation, DEFAULT_OPSET)
        .unwrap()
        .evaluate(&[tensor("f32[1,2] 1 2")]);
    assert_is(&outputs.unwrap()[0], "f32[1,2] -1 -2");
}

#[test]
fn an_empty_part_may_have_another_shape() {
    let joined = graph(vec![node("Concat axis=0", &["x", "none"], &["y"])], &["y"]);
    assert_is(
        &run(joined, &[("x", "f32[1,2] 1 2"), ("none", "f32[0,0]")])[0],
        "f32[1,2] 1 2",
    );
}

#[test]
fn the_highest_import_of_a_domain_counts() {
    for versions in [[11, 13], [13, 11]] {
        let x = tensor("f32[1,2,2] 0 0 0 0");
        let mut softmax = graph(vec![node("Softmax", &["x"], &["y"])], &["y"]);
        softmax.inputs.push(input("x", &x));
        let outputs = import_with(softmax, &versions, Vec::new())
            .evaluate(&[x])
            .unwrap();
        assert_is(&outputs[0], "f32[1,2,2] 0.5 0.5 0.5 0.5");
    }
}

#[test]
fn two_uses_of_a_function_draw_different_numbers_and_two_runs_the_same() {
    let draw = || {
        let noise = Function {
            name: "Noise".into(),
            domain: "local".into(),
            outputs: vec!["y".into()],
            nodes: vec![node("RandomNormal shape=[8]", &[""; 0], &["y"])],
            ..Function::default()
        };
        let uses = ["p", "q"].map(|name| node("local.Noise", &[""; 0], &[name]));
        let program = import_with(graph(uses.into(), &["p", "q"]), &[DEFAULT_OPSET], vec![noise]);
        let outputs = program.evaluate(&[]).unwrap();
        [outputs[0].bytes().to_vec(), outputs[1].bytes().to_vec()]
    };
    let first = draw();
    assert_ne!(first[0], first[1]);
    assert_eq!(first, draw());
}

#[test]
fn an_axis_may_be_listed_twice() {
    for (heading, expected) in [("Squeeze", "f32[2] 1 2"), ("ReduceSum", "f32[1,2] 1 2")] {
        let once = graph(vec![node(heading, &["x", "axes"], &["y"])], &["y"]);
        assert_is(
            &run(once, &[("x", "f32[1,2] 1 2"), ("axes", "i64[2] 0 -2")])[0],
            expected,
        );
    }
}

#[test]
fn a_loop_gives_its_counter_in_the_shape_that_the_body_declares() {
    let mut body = graph(
        vec![node("Identity", &["trip"], &["listed"])],
        &["went_on", "listed"],
    );
    body.inputs = vec![
        input("trip", &tensor("i64[1] 0")),
        input("went_on", &tensor("bool[] 1")),
    ];
    let mut repeat = node("Loop", &["trips", ""], &["all"]);
    repeat.attributes.push(subgraph("body", body));
    assert_is(
        &run(graph(vec![repeat], &["all"]), &[("trips", "i64[] 2")])[0],
        "i64[2,1] 0 1",
    );
}
