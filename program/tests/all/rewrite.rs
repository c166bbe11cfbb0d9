//! Each rewrite finds its pattern, leaves near misses alone, and keeps the graph's results.

use placewise_program::fuse::{FusionOptions, partition};
use placewise_program::graph::{Graph, Layout, Primitive, Softmax};
use placewise_program::region::Body;
use placewise_program::rewrite::{channels_last, expand, merge_matmuls, simplify};
use placewise_program::tensor::DType::{self, Bool, F16, F32};
use placewise_program::tensor::Tensor;

use crate::notation::tensor;
use crate::sketch::{Sketch, assert_close, noise, operand_types};

/// What became of the mask of the attention that was found.
#[derive(Debug, PartialEq)]
struct Masking {
    causal: Option<usize>,
    has_bias: bool,
}

const fn masking(causal: Option<usize>, has_bias: bool) -> Option<Masking> {
    Some(Masking { causal, has_bias })
}

/// Attention as PyTorch exports it, with two query heads for each key head. `masked` makes `m` of the scores `s`.
fn exported_attention(dtype: DType, [m, n]: [usize; 2], masked: &str) -> Sketch {
    let text = format!(
        "root = {dtype}[] 0.5 \n zero = {dtype}[] 0 \n hidden = {dtype}[] -inf \n lowest = {dtype}[] -65504
        axis = i64[1] 2 \n repeated = i64[5] 1 2 2 {n} 4 \n heads = i64[4] 1 4 {n} 4
        rows = i64[{m},1] {}..{} \n columns = i64[{n}] 0..{}
        k1 = Unsqueeze : k axis \n k2 = Expand : k1 repeated \n k3 = Reshape : k2 heads
        v1 = Unsqueeze : v axis \n v2 = Expand : v1 repeated \n v3 = Reshape : v2 heads
        k4 = Transpose perm=[0,1,3,2] : k3 \n k5 = Mul : k4 root \n q1 = Mul : q root
        s = MatMul : q1 k5 \n {masked} \n p = Softmax : m
        nan = IsNaN : p \n guarded = Where : nan zero p \n y = MatMul : guarded v3",
        n - m,
        n - 1,
        n - 1
    );
    let padding: Vec<bool> = (0..n).map(|key| key % 3 != 0).collect();
    Sketch::new(&text)
        .input("q", noise(dtype, &[1, 4, m, 4], 1))
        .input("k", noise(dtype, &[1, 2, n, 4], 2))
        .input("v", noise(dtype, &[1, 2, n, 4], 3))
        .input("padding", Tensor::from_slice(&[n], &padding))
}

fn attention_in(graph: &Graph) -> Option<Masking> {
    let node = graph
        .nodes
        .iter()
        .find(|node| node.primitive.name() == "attention")?;
    let Primitive::Attention(Softmax { causal, .. }) = node.primitive else {
        return None;
    };
    assert_eq!(node.operands[0].shape()[1..3], [2, 2], "the heads are grouped");
    masking(causal, node.operands.len() > 3 + usize::from(causal.is_some()))
}

#[test]
fn attention_is_found_with_its_mask() {
    let causal = "c = LessOrEqual : columns rows";
    let added = |condition, fill| format!("b = Where : {condition} zero {fill} \n m = Add : s b");
    let padded = format!("{causal} \n both = And : c padding");
    let cases = [
        ("m = Identity : s".into(), masking(None, false)),
        ("m = Div : s root".into(), masking(None, false)),
        (
            format!("{causal} \n {}", added("c", "hidden")),
            masking(Some(2), false),
        ),
        (
            format!("{causal} \n {}", added("c", "lowest")),
            masking(Some(2), false),
        ),
        (
            "c = Greater : columns rows \n m = Where : c hidden s".into(),
            masking(Some(2), false),
        ),
        (
            "c = Less : columns rows \n m = Where : c s hidden".into(),
            masking(Some(1), false),
        ),
        (
            "c = Less : rows columns \n m = Where : c s hidden".into(),
            masking(None, true),
        ),
        (added("padding", "hidden"), masking(None, true)),
        (
            format!("{padded} \n {}", added("both", "hidden")),
            masking(Some(2), true),
        ),
        (
            format!("{padded} \n {}", added("both", "lowest")),
            masking(None, true),
        ),
        ("m = Where : padding s root".into(), None),
        ("m = Tanh : s".into(), None),
    ];
    for (masked, expected) in cases {
        for (dtype, tolerance) in [(F32, 1e-5), (F16, 2e-3)] {
            let sketch = exported_attention(dtype, [3, 5], &masked);
            let graph = sketch.lower();
            let simplified = simplify(&graph, FusionOptions::default()).unwrap_or(graph);
            assert_eq!(attention_in(&simplified), expected, "{dtype}: {masked}");
            assert_close(&sketch.run(&simplified), &sketch.result(), tolerance);
            assert_close(
                &sketch.run(&expand(&simplified).unwrap_or(simplified)),
                &sketch.result(),
                tolerance,
            );
        }
    }
}

#[test]
fn a_causal_mask_too_large_to_fold_is_found_and_never_computed() {
    let triangle =
        "one = f32[1] 1 \n size = i64[2] 300 307 \n ones = Expand : one size \n t = Trilu upper=0 : ones";
    let cases = [
        ("c = LessOrEqual : columns rows".into(), 7),
        ("c = Greater : rows columns".into(), 6),
        (format!("{triangle} \n c = Cast to=9 : t"), 0),
        (
            format!("{triangle} \n nil = f32[1] 0 \n is_nil = Equal : t nil \n c = Not : is_nil"),
            0,
        ),
    ];
    for (masked, causal) in cases {
        let masked = format!("{masked} \n b = Where : c zero hidden \n m = Add : b s");
        let graph = exported_attention(F16, [300, 307], &masked).lower();
        assert!(
            graph
                .nodes
                .iter()
                .any(|node| graph[node.result()].dtype == Bool && graph[node.result()].len() == 300 * 307)
        );
        let simplified = simplify(&graph, FusionOptions::default()).unwrap();
        assert_eq!(attention_in(&simplified), masking(Some(causal), false));
        assert_eq!(simplified.nodes.len(), 1);
    }
}

#[test]
fn attention_is_left_in_parts_where_its_operators_are_pinned_apart() {
    let graph = exported_attention(F32, [3, 5], "m = Identity : s").lower();
    let class_of =
        |source: placewise_program::graph::SourceId| u32::from(&*graph[source].operator == "Softmax");
    let options = FusionOptions {
        class_of: Some(&class_of),
        ..FusionOptions::default()
    };
    assert!(simplify(&graph, options).is_none());
}

#[test]
fn a_softmax_down_the_columns_is_not_attention() {
    let sketch = Sketch::new("s = MatMul : q q \n p = Softmax axis=0 : s \n y = MatMul : p q")
        .input("q", noise(F32, &[4, 4], 1));
    assert!(simplify(&sketch.lower(), FusionOptions::default()).is_none());
}

#[test]
fn a_rotary_embedding_is_one_region() {
    let text =
        "start = i64[1] 0 \n middle = i64[1] 2 \n end = i64[1] 4 \n axis = i64[1] 1 \n sine = f32[4] 1 2 3 4
        a = Slice : x start middle axis \n b = Slice : x middle end axis \n n = Neg : b
        swapped = Concat axis=-1 : n a \n y = Mul : swapped sine";
    let sketch = Sketch::new(text).input("x", tensor("f32[2,4] 1..8"));
    let graph = simplify(&sketch.lower(), FusionOptions::default()).unwrap();
    assert_eq!(
        sketch.run(&graph),
        [-3.0, -8.0, 3.0, 8.0, -7.0, -16.0, 15.0, 24.0]
    );
    assert_eq!(partition(graph.into()).len(), 1);
}

#[test]
fn matmuls_of_one_input_merge_with_their_biases() {
    let text =
        "q = MatMul : x wq \n k = MatMul : x wk \n v = MatMul : x wv \n q1 = Add : bq q \n v1 = Add : v bv
        k1 = Transpose perm=[0,2,1] : k \n s = MatMul : q1 k1 \n y = MatMul : s v1";
    for dtype in [F32, F16] {
        let mut sketch = Sketch::new(text).input("x", noise(dtype, &[2, 3, 5], 0));
        let weights: [(_, &[usize]); 5] = [
            ("wq", &[5, 4]),
            ("wk", &[5, 4]),
            ("wv", &[5, 7]),
            ("bq", &[4]),
            ("bv", &[7]),
        ];
        for (seed, (name, shape)) in weights.into_iter().enumerate() {
            sketch = sketch.weight(name, noise(dtype, shape, seed + 1));
        }
        assert!(merge_matmuls(&sketch.lower(), 4, FusionOptions::default()).is_none());
        let merged = merge_matmuls(&sketch.lower(), 3, FusionOptions::default()).unwrap();
        assert_eq!(sketch.run(&merged), sketch.result());
        assert_eq!(operand_types(&merged, "matmul"), [dtype; 3]);
        assert_eq!(partition(merged.into()).len(), 3);
    }
}

fn network(last: &str) -> Sketch {
    let text = format!(
        "shape = i64[3] 2 4 24 \n pick = i64[3] 3 0 0 \n start = i64[2] 1 -1 \n end = i64[2] 7 -9 \n axes = i64[2] 1 3 \n steps = i64[2] 2 -1
        a = Conv pads=[1,1,1,1] : x w1 \n r = Relu : a \n p = MaxPool kernel_shape=[2,2] strides=[2,2] : r
        b = Conv pads=[1,1,1,1] : p w2 \n s = Add : b p \n c = Concat axis=1 : s p \n {last}"
    );
    Sketch::new(&text)
        .input("x", noise(F32, &[2, 3, 6, 8], 0))
        .weight("w1", noise(F32, &[4, 3, 3, 3], 1))
        .weight("w2", noise(F32, &[4, 4, 3, 3], 2))
}

#[test]
fn any_reader_follows_a_value_to_channels_last() {
    let readers = [
        "y = Identity : c",
        "y = GlobalAveragePool : c",
        "y = Softmax axis=1 : c",
        "f = Reshape : c shape \n y = Softmax : f",
        "y = Gather axis=1 : c pick",
        "f = Slice : c start end axes steps \n y = Neg : f",
        "y = DepthToSpace blocksize=2 : c",
    ];
    for reader in readers {
        let sketch = network(reader);
        let graph = channels_last(&sketch.lower()).unwrap();
        assert_eq!(sketch.run(&graph), sketch.result(), "{reader}");
        assert_eq!(sketch.run(&expand(&graph).unwrap()), sketch.result(), "{reader}");
    }
}

#[test]
fn a_run_of_convolutions_converts_only_at_its_ends() {
    let regions = partition(
        channels_last(&network("y = Identity : c").lower())
            .unwrap()
            .into(),
    );
    let names: Vec<_> = regions.iter().map(|region| region.body.name()).collect();
    assert_eq!(
        names,
        ["convolution", "pool", "convolution", "concat", "elementwise"]
    );
    let Body::Conv { conv, .. } = &regions[2].body else {
        unreachable!("its name says so")
    };
    assert_eq!(
        (conv.layout, conv.input.view.strides[1]),
        (Layout::ChannelsLast, 1)
    );
}
