//! Sequences and optional values inside a model.

use crate::model::{graph, input, node, run, subgraph};
use crate::notation::{assert_is, tensor};

#[test]
fn a_sequence_holds_tensors_of_different_shapes() {
    let nodes = vec![
        node("SequenceConstruct", &["a", "b"], &["two"]),
        node("SequenceInsert", &["two", "c", "one"], &["three"]),
        node("SequenceLength", &["three"], &["len"]),
        node("SequenceAt", &["three", "last"], &["picked"]),
        node("SequenceErase", &["three", "last"], &["rest"]),
        node("ConcatFromSequence axis=0", &["rest"], &["joined"]),
    ];
    let inputs = [
        ("a", "f32[1,2] 1 2"),
        ("b", "f32[3] 3 4 5"),
        ("c", "f32[2,2] 6..9"),
        ("one", "i64[] 1"),
        ("last", "i64[] -1"),
    ];
    let outputs = run(graph(nodes, &["len", "picked", "joined"]), &inputs);
    assert_is(&outputs[0], "i64[] 3");
    assert_is(&outputs[1], "f32[3] 3 4 5");
    assert_is(&outputs[2], "f32[3,2] 1 2 6 7 8 9");
}

#[test]
fn a_split_tensor_is_stacked_along_a_new_axis() {
    let nodes = vec![
        node("SplitToSequence axis=1 keepdims=0", &["x"], &["columns"]),
        node("ConcatFromSequence axis=0 new_axis=1", &["columns"], &["y"]),
    ];
    let outputs = run(graph(nodes, &["y"]), &[("x", "f32[2,3] 1..6")]);
    assert_is(&outputs[0], "f32[3,2] 1 4 2 5 3 6");
}

#[test]
fn a_loop_carries_a_sequence() {
    let nodes = vec![
        node("Mul", &["x", "trip"], &["product"]),
        node("SequenceInsert", &["list", "product"], &["longer"]),
    ];
    let mut body = graph(nodes, &["went_on", "longer"]);
    body.inputs = vec![
        input("trip", &tensor("i64[] 0")),
        input("went_on", &tensor("bool[] 1")),
    ];
    body.inputs.extend(graph(Vec::new(), &["list"]).outputs);
    let mut repeat = node("Loop", &["trips", "", "empty"], &["all"]);
    repeat.attributes.push(subgraph("body", body));
    let nodes = vec![
        node("SequenceEmpty dtype=7", &[""; 0], &["empty"]),
        repeat,
        node("ConcatFromSequence axis=0", &["all"], &["y"]),
    ];
    let outputs = run(
        graph(nodes, &["y"]),
        &[("trips", "i64[] 3"), ("x", "i64[2] 1 10")],
    );
    assert_is(&outputs[0], "i64[6] 0 0 1 10 2 20");
}

#[test]
fn an_optional_value_gives_what_it_holds() {
    let nodes = vec![
        node("Optional", &["x"], &["held"]),
        node("OptionalHasElement", &["held"], &["has"]),
        node("OptionalHasElement", &[""], &["has_none"]),
        node("OptionalGetElement", &["held"], &["y"]),
    ];
    let outputs = run(graph(nodes, &["has", "has_none", "y"]), &[("x", "f32[2] 1 2")]);
    assert_is(&outputs[0], "bool[] 1");
    assert_is(&outputs[1], "bool[] 0");
    assert_is(&outputs[2], "f32[2] 1 2");
}
