//! Where halves are rounded, and which form quantised operators take.

use placewise_program::onnx::schema;
use placewise_program::tensor::DType::{BF16, F16, F32, I8, I32, U8};
use placewise_program::tensor::Scalar;

use crate::model::{self, DEFAULT_OPSET};
use crate::notation::tensor;
use crate::sketch::{Sketch, assert_close, noise, operand_types};

#[test]
fn halves_round_to_the_nearest_even_in_one_step() {
    let above_tie = |dtype, half_step: f64| Scalar::from_f64(dtype, 1.0 + half_step + 1e-12).to_f64();
    assert_eq!(above_tie(F16, 2f64.powi(-11)), 1.0 + 2f64.powi(-10));
    assert_eq!(above_tie(BF16, 2f64.powi(-8)), 1.0 + 2f64.powi(-7));
    assert_eq!(Scalar::from_f64(BF16, 1.0 + 2f64.powi(-8)).to_f64(), 1.0);
    assert_eq!(Scalar::from_f64(F16, 65519.999999).to_f64(), 65504.0);
    assert_eq!(Scalar::from_f64(F16, -1e-60).to_f64(), 0.0);
    assert_eq!(Scalar::from_f64(BF16, 1e300).to_f64(), f64::INFINITY);
}

#[test]
fn squares_too_large_for_f16_survive_arithmetic_and_moves() {
    let moves = [
        "m = Identity : p",
        "t = Transpose : p \n m = Reshape : t flat",
        "a = Gather axis=1 : p first \n b = Gather axis=1 : p second \n m = Concat axis=1 : b a",
        "big = Greater : x zero \n m = Where : big p zero",
    ];
    for moved in moves {
        let text = format!(
            "flat = i64[1] 4 \n first = i64[1] 0 \n second = i64[1] 1 \n zero = f16[] 0
            p = Mul : x x \n {moved} \n s = ReduceSum keepdims=0 : m \n y = Sqrt : s"
        );
        let sketch = Sketch::new(&text).input("x", tensor("f16[2,2] 200 400 500 600"));
        assert_eq!(sketch.result(), [900.0], "{moved}");
    }
}

#[test]
fn a_cast_in_the_model_rounds() {
    let there_and_back = |to| {
        let text = format!("h = Cast to={to} : x \n y = Cast to=1 : h");
        Sketch::new(&text)
            .input("x", tensor("f32[2] 70000 2049"))
            .result()
    };
    assert_eq!(there_and_back(10), [f64::INFINITY, 2048.0]);
    assert_eq!(there_and_back(16), [70144.0, 2048.0]);
}

#[test]
fn half_matmuls_stay_narrow_and_their_scores_stay_wide() {
    for (name, dtype) in [("f16", F16), ("bf16", BF16)] {
        let sketch = Sketch::new("s = MatMul : q k \n p = Softmax : s \n y = MatMul : p v")
            .input("q", tensor(&format!("{name}[1,2] 512 512")))
            .input("k", tensor(&format!("{name}[2,2] 256 256 256 128")))
            .input("v", tensor(&format!("{name}[2,1] 3 5")));
        assert_eq!(operand_types(&sketch.lower(), "matmul"), [dtype; 2]);
        assert_eq!(sketch.result(), [3.0]);
    }
}

/// The same model with its dequantised tensors passed through `Identity`, which makes them floats.
fn both_forms(text: &str, complete: impl Fn(Sketch) -> Sketch) -> [Sketch; 2] {
    let in_floats = text.replace("= Dequantize", "_levels = Dequantize");
    let mut lines: Vec<String> = in_floats
        .lines()
        .map(|line| line.replace(" _levels", "_levels"))
        .collect();
    for line in text.lines().filter(|line| line.contains("= Dequantize")) {
        let name = line.split_whitespace().next().unwrap();
        lines.push(format!("{name} = Identity : {name}_levels"));
    }
    [text, &lines.join("\n")].map(|text| complete(Sketch::new(text)))
}

#[test]
fn pairs_around_a_convolution_a_pool_and_a_gemm_take_their_integer_forms() {
    let text = "xs = f32[] 0.5 \n xz = u8[] 100 \n ws = f32[4] 0.25 0.5 1 2 \n bs = f32[4] 0.125 0.25 0.5 1
        b = i32[4] -900 700 0 4000 \n ys = f32[] 512 \n yz = u8[] 120 \n gs = f32[2] 0.0078125 0.015625
        x1 = DequantizeLinear : x xs xz
        w1 = DequantizeLinear axis=0 : w ws wz
        b1 = DequantizeLinear axis=0 : b bs
        c = Conv pads=[1,1,0,1] group=2 : x1 w1 b1
        q = QuantizeLinear : c ys yz
        q1 = DequantizeLinear : q ys yz
        p = MaxPool kernel_shape=[2,2] strides=[2,2] : q1
        r = QuantizeLinear : p ys yz
        f = Flatten : r
        f1 = DequantizeLinear : f ys yz
        g1 = DequantizeLinear axis=0 : g gs
        y = Gemm transB=1 : f1 g1";
    for (weights, zero_points) in [
        (I8, "i8[4] 0 0 0 0"),
        (I8, "i8[4] 3 -7 0 100"),
        (U8, "u8[4] 128 0 255 77"),
    ] {
        let [integer, floats] = both_forms(text, |sketch| {
            sketch
                .input("x", noise(U8, &[2, 4, 5, 4], 1))
                .weight("w", noise(weights, &[4, 2, 3, 3], 2))
                .weight("wz", tensor(zero_points))
                .weight("g", noise(I8, &[2, 16], 3))
        });
        let graph = integer.lower();
        for name in ["convolution", "pool", "matmul"] {
            assert_eq!(operand_types(&graph, name)[0], U8, "{name}");
            assert_eq!(operand_types(&floats.lower(), name), [F32]);
        }
        assert!(
            graph
                .values
                .iter()
                .all(|value| value.constant().is_none() || value.len() < 8 || value.dtype.size() == 1)
        );
        assert_eq!(integer.result(), floats.result());
    }
}

#[test]
fn a_bias_with_a_scale_of_its_own_is_added_as_floats() {
    let text = "s = f32[] 0.5 \n bs = f32[] 3 \n b = i32[1] 7 \n w = i8[1,1,2] 2 -4
        x1 = DequantizeLinear : x s \n w1 = DequantizeLinear : w s \n b1 = DequantizeLinear : b bs
        y = Conv : x1 w1 b1";
    let sketch = Sketch::new(text).input("x", tensor("u8[1,1,3] 10 20 60"));
    assert_eq!(sketch.result(), [6.0, -29.0]);
    assert!(sketch.lower().values.iter().any(|value| value.dtype == I32));
}

fn four_bits(name: &str, is_signed: bool, dims: &[i64], levels: impl Iterator<Item = i64>) -> schema::Tensor {
    let levels: Vec<_> = levels.map(|level| level as u8 & 0xf).collect();
    let bytes: Vec<u8> = levels
        .chunks(2)
        .map(|pair| pair[0] | pair.get(1).map_or(0, |high| high << 4))
        .collect();
    schema::Tensor {
        name: name.into(),
        element_type: if is_signed { 22 } else { 21 },
        dims: dims.into(),
        raw: bytes.into(),
        ..Default::default()
    }
}

#[test]
fn int4_weights_in_blocks_are_multiplied_packed() {
    const K: i64 = 21;
    let scales = [[0.5, 1.0, 2.0], [4.0, 0.25, -1.0]];
    for is_signed in [true, false] {
        let level = |k: i64, n: i64| (k * 7 + n * 5) % 16 - if is_signed { 8 } else { 0 };
        let zero = |block: i64, n: i64| if is_signed { 0 } else { block * 9 + n };
        let text = "s = f32[2,3] 0.5 1 2 4 0.25 -1 \n d = DequantizeLinear axis=0 block_size=16 : w s z \n y = MatMul : x d";
        let mut sketch = Sketch::new(text).input("x", tensor(&format!("f32[1,{K}] 1..{K}")));
        sketch.model.initializers.extend([
            four_bits(
                "w",
                is_signed,
                &[K, 3],
                (0..K * 3).map(|at| level(at / 3, at % 3)),
            ),
            four_bits("z", is_signed, &[2, 3], (0..6).map(|at| zero(at / 3, at % 3))),
        ]);
        let term = |k: i64, n: i64| {
            ((k + 1) * (level(k, n) - zero(k / 16, n))) as f64 * scales[k as usize / 16][n as usize]
        };
        let expected = [0, 1, 2].map(|n| (0..K).map(|k| term(k, n)).sum());
        let graph = sketch.lower();
        assert_eq!(graph.nodes[0].operands[1].shape(), [3, 2, 8]);
        assert_close(&sketch.run(&graph), &expected, 0.0);
    }
}

#[test]
fn int4_rows_are_gathered_before_they_are_dequantised() {
    let text = "s = f32[2,1] 0.5 2 \n y = com.microsoft.GatherBlockQuantized block_size=16 : w i s";
    let mut sketch = Sketch::new(text).input("i", tensor("i64[1] 1"));
    sketch
        .model
        .initializers
        .push(four_bits("w", true, &[2, 3], [1, 2, 3, -8, 7, -1].into_iter()));
    assert_eq!(sketch.result(), [-16.0, 14.0, -2.0]);
}

#[test]
fn quantising_to_int4_is_refused() {
    let mut sketch = Sketch::new("s = f32[] 1 \n q = QuantizeLinear : x s z \n y = DequantizeLinear : q s z")
        .input("x", tensor("f32[1] 100"));
    sketch
        .model
        .initializers
        .push(four_bits("z", true, &[], [0].into_iter()));
    let refusal = model::import(sketch.model, DEFAULT_OPSET)
        .err()
        .unwrap()
        .to_string();
    assert!(refusal.contains("int4, in weight `z`"), "{refusal}");
}

#[test]
fn matmuls_that_an_exporter_promoted_by_mistake_run_in_half_precision() {
    let sketch = |scale_type: &str, weight: &str| {
        Sketch::new(&format!(
            "scale = {scale_type}[2] 1 1 \n w = f32[2,2] 1 0.5 {weight} 2
            n = LayerNormalization : x scale \n h = MatMul : n w \n y = MatMul : h x"
        ))
        .input("x", tensor("f32[2,2] 1 3 4 2"))
    };
    let types = |scale_type, weight| operand_types(&sketch(scale_type, weight).lower(), "matmul");
    assert_eq!(types("f16", "0.25"), [F16, F16]);
    assert_eq!(types("bf16", "0.25"), [BF16, BF16]);
    assert_eq!(types("f16", "0.1"), [F32, F16], "no half is 0.1");
    assert_eq!(types("f32", "0.25"), [F32, F32], "the model is valid");
    assert_close(&sketch("f16", "0.25").result(), &[5.25, 0.75, -5.25, -0.75], 1e-2);
}
