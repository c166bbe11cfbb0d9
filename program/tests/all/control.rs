//! `If` and `Loop`.

use placewise_program::onnx::schema::Graph;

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
