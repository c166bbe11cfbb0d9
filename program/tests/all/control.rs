//! `If`, `Loop` and `Scan`.

use placewise_program::onnx::schema::{Attribute, Graph, Node};

use crate::model::{graph, input, node, run, subgraph};
use crate::notation::{assert_is, tensor};

#[test]
fn if_runs_one_branch_on_what_it_captures() {
    for (condition, expected) in [("bool[] 1", "f32[2] 4 9"), ("bool[] 0", "f32[2] -2 3")] {
        let mut choice = node("If", &["condition"], &["y"]);
        choice.attributes = vec![
            subgraph(
                "then_branch",
                graph(vec![node("Mul", &["x", "x"], &["square"])], &["square"]),
            ),
            subgraph(
                "else_branch",
                graph(vec![node("Neg", &["x"], &["negated"])], &["negated"]),
            ),
        ];
        let outputs = run(
            graph(vec![choice], &["y"]),
            &[("condition", condition), ("x", "f32[2] 2 -3")],
        );
        assert_is(&outputs[0], expected);
    }
}

/// Adds each trip's number to a total while the total is below `limit`, and lists the totals.
fn summing_loop(trips: &str, condition: &str) -> Graph {
    let nodes = vec![
        node("Add", &["total", "trip"], &["next"]),
        node("Less", &["next", "limit"], &["goes_on"]),
        node("Identity", &["next"], &["listed"]),
    ];
    let mut body = graph(nodes, &["goes_on", "next", "listed"]);
    let (number, flag) = (tensor("i64[] 0"), tensor("bool[] 1"));
    body.inputs = vec![
        input("trip", &number),
        input("went_on", &flag),
        input("total", &number),
    ];
    let mut repeat = node("Loop", &[trips, condition, "start"], &["last", "totals"]);
    repeat.attributes.push(subgraph("body", body));
    graph(vec![repeat], &["last", "totals"])
}

#[test]
fn a_loop_ends_after_its_trips_or_when_its_condition_fails() {
    let inputs = [
        ("trips", "i64[] 5"),
        ("go", "bool[] 1"),
        ("start", "i64[] 10"),
        ("limit", "i64[] 13"),
    ];

    let counted = run(summing_loop("trips", ""), &inputs);
    assert_is(&counted[0], "i64[] 20");
    assert_is(&counted[1], "i64[5] 10 11 13 16 20");

    let stopped = run(summing_loop("trips", "go"), &inputs);
    assert_is(&stopped[0], "i64[] 13");
    assert_is(&stopped[1], "i64[3] 10 11 13");
}

#[test]
fn a_scan_walks_its_inputs_along_any_axis_in_either_direction() {
    let scanned = |heading, x| {
        let nodes = vec![
            node("Add", &["total", "row"], &["next"]),
            node("Identity", &["next"], &["listed"]),
        ];
        let mut body = graph(nodes, &["next", "listed"]);
        let row = tensor("f32[2] 0 0");
        body.inputs = vec![input("total", &row), input("row", &row)];
        let mut scan = node(heading, &["start", "x"], &["last", "totals"]);
        scan.attributes.push(subgraph("body", body));
        run(
            graph(vec![scan], &["last", "totals"]),
            &[("start", "f32[2] 0 100"), ("x", x)],
        )
    };

    let forwards = scanned("Scan num_scan_inputs=1", "f32[3,2] 1..6");
    assert_is(&forwards[0], "f32[2] 9 112");
    assert_is(&forwards[1], "f32[3,2] 1 102 4 106 9 112");

    let backwards = scanned(
        "Scan num_scan_inputs=1 scan_input_axes=[1] scan_input_directions=[1] scan_output_axes=[-1] scan_output_directions=[1]",
        "f32[2,3] 1..6",
    );
    assert_is(&backwards[1], "f32[2,3] 6 5 3 115 111 106");
}

/// The gradient of `y` with respect to `x`.
fn slope() -> Node {
    let mut gradient = node("Gradient y=\"y\"", &["x"], &["slope"]);
    gradient.domain = "ai.onnx.preview.training".into();
    gradient.attributes.push(Attribute {
        name: "xs".into(),
        texts: vec!["x".into()],
        ..Attribute::default()
    });
    gradient
}

#[test]
fn a_gradient_goes_back_through_a_scan_and_its_stacked_outputs() {
    let nodes = vec![
        node("Mul", &["product", "row"], &["next"]),
        node("Identity", &["next"], &["listed"]),
    ];
    let (mut body, row) = (graph(nodes, &["next", "listed"]), tensor("f32[] 0"));
    body.inputs = vec![input("product", &row), input("row", &row)];
    let mut scan = node("Scan num_scan_inputs=1", &["one", "x"], &["last", "y"]);
    scan.attributes.push(subgraph("body", body));
    // The sum of y is a + ab + abc.
    let outputs = run(
        graph(vec![scan, slope()], &["y", "slope"]),
        &[("one", "f32[] 1"), ("x", "f32[3] 2 3 5")],
    );
    assert_is(&outputs[0], "f32[3] 2 6 30");
    assert_is(&outputs[1], "f32[3] 19 12 6");
}

#[test]
fn a_gradient_goes_back_through_a_loop_whose_trips_are_given_or_computed() {
    for count in ["given", "computed"] {
        let nodes = vec![
            node("Identity", &["went_on"], &["goes_on"]),
            node("Mul", &["power", "x"], &["next"]),
        ];
        let mut body = graph(nodes, &["goes_on", "next"]);
        body.inputs = vec![
            input("trip", &tensor("i64[] 0")),
            input("went_on", &tensor("bool[] 1")),
            input("power", &tensor("f32[] 0")),
        ];
        let mut repeat = node("Loop", &[count, "go", "x"], &["y"]);
        repeat.attributes.push(subgraph("body", body));
        let nodes = vec![
            node("NonZero", &["three"], &["found"]),
            node("ReduceSum keepdims=0", &["found"], &["computed"]),
            repeat,
            slope(),
        ];
        let inputs = [
            ("given", "i64[] 3"),
            ("three", "f32[3] 1 1 1"),
            ("go", "bool[] 1"),
            ("x", "f32[] 2"),
        ];
        assert_is(&run(graph(nodes, &["slope"]), &inputs)[0], "f32[] 32");
    }
}

#[test]
fn a_gradient_goes_back_through_a_long_recurrent_layer() {
    // Near zero, each state is the sum of the inputs so far.
    let layer = node("RNN hidden_size=1", &["x", "one", "one"], &["y"]);
    let outputs = run(
        graph(vec![layer, slope()], &["slope"]),
        &[
            ("x", &format!("f32[130,1,1]{}", " 0".repeat(130))),
            ("one", "f32[1,1,1] 1"),
        ],
    );
    let later_steps: Vec<_> = (1..=130).rev().map(|steps| steps.to_string()).collect();
    assert_is(&outputs[0], &format!("f32[130,1,1] {}", later_steps.join(" ")));
}

#[test]
fn a_gradient_follows_the_branch_that_was_taken() {
    for (x, expected) in [("f32[] 3", "f32[] 6"), ("f32[] -3", "f32[] -1")] {
        let mut choice = node("If", &["is_positive"], &["y"]);
        choice.attributes = vec![
            subgraph(
                "then_branch",
                graph(vec![node("Mul", &["x", "x"], &["square"])], &["square"]),
            ),
            subgraph(
                "else_branch",
                graph(vec![node("Neg", &["x"], &["negated"])], &["negated"]),
            ),
        ];
        let nodes = vec![slope(), node("Less", &["zero", "x"], &["is_positive"]), choice];
        assert_is(
            &run(graph(nodes, &["slope"]), &[("x", x), ("zero", "f32[] 0")])[0],
            expected,
        );
    }
}
