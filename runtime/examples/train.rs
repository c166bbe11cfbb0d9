//! Trains a two-layer network, by gradient descent. The parameters are state: the planner keeps them on
//! the device that runs the step, so a step moves only its batch and its loss.
//!
//! `cargo run --release --example train [DEVICES]`

use placewise::{DType, Engine, Program, ProgramBuilder, Result, Tensor, TensorView, Var};

const BATCH: usize = 128;
const FEATURES: usize = 16;
const HIDDEN: usize = 32;
const STEPS: u64 = 100;

/// Each parameter's name and shape. The output `next_NAME` is its value after a step.
const PARAMETERS: [(&str, [usize; 2]); 4] = [
    ("w1", [FEATURES, HIDDEN]),
    ("b1", [1, HIDDEN]),
    ("w2", [HIDDEN, 1]),
    ("b2", [1, 1]),
];

fn main() -> Result<()> {
    let devices = std::env::args().nth(1).unwrap_or_else(|| "auto".into());
    // A frozen engine keeps one plan, so that a run can be repeated to the bit.
    let engine = Engine::builder()
        .devices(&devices)
        .expected_calls(STEPS)
        .frozen(true)
        .build()?;
    let step = engine.compile(&training_step()?)?;

    let mut rng = fastrand::Rng::with_seed(1);
    let mut parameters = Vec::new();
    for (name, shape) in PARAMETERS {
        let elements: Vec<_> = (0..shape[0] * shape[1])
            .map(|_| (rng.f32() - 0.5) * 0.5)
            .collect();
        parameters.push((name, format!("next_{name}"), Tensor::new(&elements, &shape)?));
    }

    let mut train = || -> Result<f32> {
        let (x, target) = batch(&mut rng);
        let mut call = step.call().input("rate", 0.1f32);
        call = call.input("x", TensorView::new(&x, &[BATCH, FEATURES])?);
        call = call.input("target", TensorView::new(&target, &[BATCH, 1])?);
        for (name, next, tensor) in &mut parameters {
            call = call.state(*name, &*next, tensor);
        }
        Ok(call.run()?["loss"].as_slice::<f32>()?[0])
    };
    let (first_loss, before) = (train()?, engine.counters());
    let last_loss = (0..STEPS).try_fold(first_loss, |_, _| train())?;
    let after = engine.counters();

    let (up, down) = (
        after.uploaded_bytes - before.uploaded_bytes,
        after.downloaded_bytes - before.downloaded_bytes,
    );
    println!("the loss fell from {first_loss:.4} to {last_loss:.4} in {STEPS} steps");
    println!(
        "the parameters are on {}",
        parameters[0].2.residency().join(" and ")
    );
    println!(
        "a step uploaded {} bytes and downloaded {}",
        up / STEPS,
        down / STEPS
    );
    assert!(last_loss < first_loss / 10.0, "the network did not learn");
    if parameters[0].2.residency() != ["cpu"] {
        let batch_and_rate = 4 * (BATCH * (FEATURES + 1) + 1) as u64;
        assert!(
            up <= STEPS * batch_and_rate && down == STEPS * 4,
            "more moved than the batch and the loss"
        );
    }
    Ok(())
}

/// Random points, and for each the value of the function that is to be learned.
fn batch(rng: &mut fastrand::Rng) -> (Vec<f32>, Vec<f32>) {
    let x: Vec<_> = (0..BATCH * FEATURES).map(|_| rng.f32() * 2.0 - 1.0).collect();
    let target = x
        .chunks(FEATURES)
        .map(|point| (point[0] + point[1]).sin() - point[2])
        .collect();
    (x, target)
}

/// One step of gradient descent on the mean squared error of `tanh(x w1 + b1) w2 + b2`.
fn training_step() -> Result<Program> {
    let mut builder = Program::builder();
    let b = &mut builder;
    let x = b.input("x", DType::F32, &[BATCH.into(), FEATURES.into()])?;
    let target = b.input("target", DType::F32, &[BATCH.into(), 1.into()])?;
    let rate = b.input("rate", DType::F32, &[])?;
    let [w1, b1, w2, b2] = PARAMETERS.map(|(name, shape)| b.input(name, DType::F32, &shape.map(Into::into)));
    let (w1, b1, w2, b2) = (w1?, b1?, w2?, b2?);

    let before_tanh = affine(b, x, w1, b1)?;
    let hidden = b.tanh(before_tanh)?;
    let guess = affine(b, hidden, w2, b2)?;
    let error = b.sub(guess, target)?;
    let squares = b.mul(error, error)?;
    let loss = b.mean(squares, &[0, 1], false)?;
    b.output("loss", loss)?;

    let values = [w1, b1, w2, b2];
    let gradients = b.gradients(loss, &values)?;
    for (((name, _), value), gradient) in PARAMETERS.iter().zip(values).zip(gradients) {
        let change = b.mul(gradient, rate)?;
        let next = b.sub(value, change)?;
        b.output(&format!("next_{name}"), next)?;
    }
    builder.finish()
}

fn affine(builder: &mut ProgramBuilder, x: Var, weights: Var, bias: Var) -> Result<Var> {
    let product = builder.matmul(x, weights)?;
    builder.add(product, bias)
}
