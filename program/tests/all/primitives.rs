//! The reference evaluator on each primitive, against values that follow from the primitive's definition.

use std::sync::Arc;

use placewise_program::ProgramError;
use placewise_program::graph::{
    BinaryOp, FoldCache, GraphBuilder, IndexedAxis, Operand, ReduceOp, Source, UnaryOp, Window,
};
use placewise_program::reference::evaluate_graph;
use placewise_program::tensor::{DType, Tensor, View};

use crate::notation::{assert_is, tensor, text};

type Built = Result<Operand, ProgramError>;

fn try_evaluate(
    inputs: &[&str],
    build: impl FnOnce(&mut GraphBuilder<'_>, &[Operand]) -> Built,
) -> Result<Tensor, ProgramError> {
    let folds = FoldCache::default();
    let source = Source {
        name: "test".into(),
        operator: "Test".into(),
    };
    let mut builder = GraphBuilder::new(Arc::new([source]), &folds);
    let tensors: Vec<_> = inputs.iter().copied().map(tensor).collect();
    let mut operands = Vec::new();
    for (position, input) in tensors.iter().enumerate() {
        operands.push(builder.input(format!("x{position}").into(), input.dtype(), input.shape())?);
    }
    let result = build(&mut builder, &operands)?;
    let graph = builder.finish(&[result])?;
    let buffers: Vec<_> = tensors.iter().map(Tensor::bytes).collect();
    let mut outputs = evaluate_graph(&graph, &buffers).map_err(|error| error.cause)?;
    Ok(outputs.remove(0))
}

#[track_caller]
fn check(inputs: &[&str], expected: &str, build: impl FnOnce(&mut GraphBuilder<'_>, &[Operand]) -> Built) {
    assert_is(&try_evaluate(inputs, build).unwrap(), expected);
}

#[test]
fn unary_maps_at_the_edges_of_their_types() {
    for (op, input, expected) in [
        (UnaryOp::Neg, "i8[2] -128 5", "i8[2] -128 -5"),
        (UnaryOp::Abs, "i32[2] -2147483648 -5", "i32[2] -2147483648 5"),
        (UnaryOp::Sign, "f32[4] nan -inf 0 1e-30", "f32[4] nan -1 0 1"),
        (UnaryOp::Not, "u8[2] 0 15", "u8[2] 255 240"),
        (UnaryOp::Not, "bool[2] 0 1", "bool[2] 1 0"),
        (UnaryOp::Round, "f64[4] 0.5 1.5 -2.5 2.5000001", "f64[4] 0 2 -2 3"),
        (UnaryOp::Sigmoid, "f32[3] -inf 0 inf", "f32[3] 0 0.5 1"),
        (UnaryOp::Expm1, "f64[1] 1e-20", "f64[1] 1e-20"),
        (UnaryOp::Log1p, "f64[2] 1e-20 -1", "f64[2] 1e-20 -inf"),
    ] {
        check(&[input], expected, |graph, x| graph.unary(op, &x[0]));
    }
}

#[test]
fn binary_maps_at_the_edges_of_their_types() {
    for (op, left, right, expected) in [
        (BinaryOp::Add, "i8[2] 127 -128", "i8[2] 1 -1", "i8[2] -128 127"),
        (
            BinaryOp::Add,
            "i64[] 9007199254740992",
            "i64[] 1",
            "i64[] 9007199254740993",
        ),
        (
            BinaryOp::Mul,
            "u64[] 18446744073709551615",
            "u64[] 18446744073709551615",
            "u64[] 1",
        ),
        (
            BinaryOp::Div,
            "i8[3] -7 5 -128",
            "i8[3] 2 0 -1",
            "i8[3] -3 0 -128",
        ),
        (BinaryOp::Rem, "i32[3] -7 7 5", "i32[3] 2 -2 0", "i32[3] -1 1 0"),
        (BinaryOp::Rem, "f32[2] -7.5 1", "f32[2] 2 0", "f32[2] -1.5 nan"),
        (
            BinaryOp::Pow,
            "i32[5] 2 -1 1 0 0",
            "i32[5] -1 -3 -5 -1 0",
            "i32[5] 0 -1 1 0 1",
        ),
        (BinaryOp::Pow, "f32[2] -8 nan", "f32[2] 0.5 0", "f32[2] nan 1"),
        (
            BinaryOp::Min,
            "f32[3] nan 1 2",
            "f32[3] 1 nan 3",
            "f32[3] nan nan 2",
        ),
        (
            BinaryOp::Max,
            "f32[3] nan 1 2",
            "f32[3] 1 nan 3",
            "f32[3] nan nan 3",
        ),
        (
            BinaryOp::Less,
            "u64[2] 1 18446744073709551615",
            "u64[] 2",
            "bool[2] 1 0",
        ),
        (
            BinaryOp::ShiftLeft,
            "u8[3] 3 3 3",
            "u8[3] 7 8 200",
            "u8[3] 128 0 0",
        ),
        (
            BinaryOp::ShiftRight,
            "u32[2] 4294967295 4294967295",
            "u32[2] 31 32",
            "u32[2] 1 0",
        ),
    ] {
        check(&[left, right], expected, |graph, x| {
            graph.binary(op, &x[0], &x[1])
        });
    }
}

#[test]
fn casts_saturate_floats_and_wrap_integers() {
    for (input, dtype, expected) in [
        ("f32[5] -300 -1.9 1.9 300 nan", DType::I8, "i8[5] -128 -1 1 127 0"),
        ("i32[2] 300 -1", DType::U8, "u8[2] 44 255"),
        ("f32[3] 0 -0 nan", DType::Bool, "bool[3] 0 0 1"),
        ("f32[3] 2049 2051 70000", DType::F16, "f16[3] 2048 2052 inf"),
    ] {
        check(&[input], expected, |graph, x| graph.cast(&x[0], dtype));
    }
}

#[test]
fn operands_are_read_through_their_views() {
    let matrix = ["i32[2,3] 1..6"];
    check(&matrix, "i32[3,2] -1 -4 -2 -5 -3 -6", |graph, x| {
        graph.unary(UnaryOp::Neg, &x[0].with_view(x[0].view.permuted(&[1, 0])))
    });
    check(&matrix, "i32[2,2] -3 -1 -6 -4", |graph, x| {
        graph.unary(UnaryOp::Neg, &x[0].with_view(x[0].view.sliced(1, 2, 2, -2)))
    });
    check(
        &["bool[2,1] 1 0", "i32[2] 1 2", "i32[] 9"],
        "i32[2,2] 1 2 9 9",
        |graph, x| graph.select(&x[0], &x[1], &x[2]),
    );
}

#[test]
fn reductions_and_scans() {
    for (op, input, expected) in [
        (ReduceOp::Sum, "i8[2,2] 100 1 100 2", "i8[2] -56 3"),
        (ReduceOp::Product, "f32[2,2] 1..4", "f32[2] 3 8"),
        (ReduceOp::Min, "f32[2,2] nan 2 1 -inf", "f32[2] nan -inf"),
        (ReduceOp::Max, "i32[2,2] -5 -1 -3 -2", "i32[2] -3 -1"),
        // Added in `f32`, the 1 would be lost.
        (ReduceOp::Sum, "f32[3] 1e8 1 -1e8", "f32[] 1"),
    ] {
        check(&[input], expected, |graph, x| {
            graph.reduce(op, &x[0], &[0], false)
        });
    }
    check(&["i32[2,3] 1..6"], "i32[2,3] 1 3 6 4 9 15", |graph, x| {
        graph.scan(&x[0])
    });
}

#[test]
fn matmuls() {
    for (left, right, expected) in [
        ("f64[2,3] 1..6", "f64[3,2] 1..6", "f64[2,2] 22 28 49 64"),
        (
            "i32[2,1,2] 1..4",
            "i32[2,2,1] 1 10 100 1000",
            "i32[2,1,1] 21 4300",
        ),
        ("f32[1,3] 1e8 1 -1e8", "f32[3,1] 1 1 1", "f32[1,1] 1"),
    ] {
        check(&[left, right], expected, |graph, x| graph.matmul(&x[0], &x[1]));
    }
}

/// Over five elements, this window meets the positions -1 and 1, then 1 and 3, then 3 and 5.
fn sparse_window() -> Window {
    let one = |size: usize| [size].into_iter().collect();
    Window {
        size: one(2),
        strides: one(2),
        dilations: one(2),
        pads_before: one(1),
        output: one(3),
    }
}

#[test]
fn a_convolution_pads_with_zeros_and_keeps_its_groups_apart() {
    check(
        &["f32[1,2,5] 1..10", "f32[2,1,2] 10 1 1 -1"],
        "f32[1,2,3] 2 24 40 -7 -2 9",
        |graph, x| graph.conv(&x[0], &x[1], sparse_window(), 2),
    );
}

#[test]
fn padding_takes_no_part_in_a_pool() {
    for (op, expected) in [
        (ReduceOp::Max, "f32[1,1,3] -4 -2 -2"),
        (ReduceOp::Sum, "f32[1,1,3] -4 -6 -2"),
    ] {
        check(&["f32[1,1,5] -5..-1"], expected, |graph, x| {
            graph.pool(op, &x[0], sparse_window())
        });
    }
}

#[test]
fn a_gather_counts_negative_indices_from_the_end_and_refuses_the_rest() {
    let take = |indices| {
        try_evaluate(&["i32[3,2] 1..6", indices], |graph, x| {
            graph.take(&x[0], 0, &x[1])
        })
    };
    assert_is(&take("i64[3] 2 -3 -1").unwrap(), "i32[3,2] 5 6 1 2 5 6");
    for (indices, index) in [("i64[2] 0 3", 3), ("i32[1] -4", -4)] {
        let outcome = take(indices).map(|result| text(&result));
        assert_eq!(outcome, Err(ProgramError::IndexOutOfRange { index, extent: 3 }));
    }
}

#[test]
fn a_scatter_combines_in_order_and_the_last_write_wins() {
    for (combine, expected) in [
        (None, "i32[3] 20 2 30"),
        (Some(ReduceOp::Sum), "i32[3] 71 2 33"),
        (Some(ReduceOp::Max), "i32[3] 50 2 30"),
    ] {
        check(
            &["i32[3] 1..3", "i32[3] 50 30 20", "i64[3] 0 -1 0"],
            expected,
            |graph, x| {
                let indices = [(x[2].clone(), IndexedAxis { extent: 3, stride: 1 })];
                graph.scatter(&x[0], &x[1], View::from_axes(0, [(3, 0)]), &indices, combine)
            },
        );
    }
}

#[test]
fn concatenation_along_each_axis() {
    let parts = ["u8[2,2] 1..4", "u8[2,2] 5..8"];
    check(&parts, "u8[4,2] 1..8", |graph, x| graph.concat(x, 0));
    check(&parts, "u8[2,4] 1 2 5 6 3 4 7 8", |graph, x| graph.concat(x, 1));
}

#[test]
fn sorting_is_stable_and_counts_nan_as_the_greatest() {
    let keys = ["f32[5] 2 nan 1 2 inf"];
    check(&keys, "i64[5] 2 0 3 4 1", |graph, x| {
        graph.arg_sort(&x[0], 5, false)
    });
    check(&keys, "i64[4] 1 4 0 3", |graph, x| graph.arg_sort(&x[0], 4, true));
}
