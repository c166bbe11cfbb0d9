//! Import sorts a file's nodes, and refuses those that cannot be sorted.

use placewise_program::onnx::schema::{Graph, Node};

use crate::model::{DEFAULT_OPSET, graph, import, input, node, run};
use crate::notation::{assert_is, tensor};

fn refusal(nodes: Vec<Node>) -> String {
    let model = Graph {
        inputs: vec![input("x", &tensor("f32[] 1"))],
        ..graph(nodes, &["a"])
    };
    import(model, DEFAULT_OPSET)
        .expect_err("the model is refused")
        .to_string()
}

#[test]
fn a_long_chain_written_backwards_is_sorted() {
    const LENGTH: usize = 20_001;
    let link = |at: usize| node("Identity", &[format!("v{at}")], &[format!("v{}", at + 1)]);
    let mut nodes = vec![node("Sub", &[format!("v{LENGTH}").as_str(), "x"], &["y"])];
    nodes.extend((0..LENGTH).rev().map(link));
    nodes.push(node("Mul", &["x", "x"], &["v0"]));
    assert_is(&run(graph(nodes, &["y"]), &[("x", "f32[] 3")])[0], "f32[] 6");
}

#[test]
fn a_cycle_is_named_without_the_nodes_that_lead_to_it() {
    let message = refusal(vec![
        node("Neg", &["b"], &["a"]),
        node("Add", &["c", "sound"], &["b"]),
        node("Neg", &["d"], &["c"]),
        node("Add", &["x", "b"], &["d"]),
        node("Neg", &["x"], &["sound"]),
    ]);
    assert!(
        message.ends_with("its nodes form a cycle: `b` reads `c` reads `d` reads `b`"),
        "{message}"
    );

    let message = refusal(vec![node("Neg", &["a"], &["a"])]);
    assert!(
        message.ends_with("its nodes form a cycle: `a` reads `a`"),
        "{message}"
    );
}

#[test]
fn of_two_cycles_the_one_through_the_later_input_is_named() {
    let message = refusal(vec![
        node("Add", &["b", "c"], &["a"]),
        node("Neg", &["a"], &["b"]),
        node("Neg", &["a"], &["c"]),
    ]);
    assert!(message.ends_with("`a` reads `c` reads `a`"), "{message}");
}

#[test]
fn a_long_cycle_is_abridged() {
    let names: Vec<_> = ('a'..='z').map(String::from).collect();
    let message = refusal(
        (0..26)
            .map(|at| node("Neg", &[&names[(at + 1) % 26]], &[&names[at]]))
            .collect(),
    );
    assert!(
        message.ends_with("reads `e` reads `f` reads `...` reads `a`"),
        "{message}"
    );
}

#[test]
fn a_value_computed_twice_is_refused() {
    let message = refusal(vec![node("Neg", &["x"], &["a"]), node("Abs", &["x"], &["a"])]);
    assert!(message.contains("`a` is computed twice"), "{message}");
}
