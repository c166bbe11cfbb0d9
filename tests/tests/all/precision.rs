//! Half precision through the public API.

use half::{bf16, f16};
use placewise::{DType, Element, Engine, Optimization, Program, Tensor};

/// Each row over its length, written out, for rows whose squares `f16` cannot hold.
fn normalise<T: Element>(dtype: DType, from_f32: fn(f32) -> T, to_f32: fn(T) -> f32) {
    let mut builder = Program::builder();
    let x = builder.input("x", dtype, &["rows".into(), 4.into()]).unwrap();
    let squares = builder.mul(x, x).unwrap();
    let sums = builder.sum(squares, &[1], true).unwrap();
    let lengths = builder.sqrt(sums).unwrap();
    let unit = builder.div(x, lengths).unwrap();
    builder.output("unit", unit).unwrap();
    let program = builder.finish().unwrap();
    let x = Tensor::new(
        &[512.0, -512.0, 512.0, 512.0, 0.0, 0.0, -4096.0, 0.0].map(from_f32),
        &[2, 4],
    )
    .unwrap();
    for optimization in [Optimization::None, Optimization::Basic, Optimization::Full] {
        let engine = Engine::builder()
            .devices("cpu")
            .optimization(optimization)
            .build()
            .unwrap();
        let outputs = engine.compile(&program).unwrap().run(&[(&x).into()]).unwrap();
        let unit: Vec<_> = outputs[0]
            .as_slice::<T>()
            .unwrap()
            .iter()
            .copied()
            .map(to_f32)
            .collect();
        assert_eq!(
            unit,
            [0.5, -0.5, 0.5, 0.5, 0.0, 0.0, -1.0, 0.0],
            "{dtype}, {optimization:?}"
        );
    }
}

#[test]
fn halves_go_in_and_come_out_and_do_not_overflow_between_operators() {
    normalise(DType::F16, f16::from_f32, f16::to_f32);
    normalise(DType::BF16, bf16::from_f32, bf16::to_f32);
}
