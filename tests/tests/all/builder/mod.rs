//! The builder's array language, through the public API alone.

mod arrays;
mod control;
mod gradients;
mod operators;
mod own_kernel;

use placewise::{DType, Dim, Engine, Input, Outputs, Program, ProgramBuilder, Result, Tensor, Var};

fn vector(elements: &[f64]) -> Tensor {
    Tensor::new(elements, &[elements.len()]).unwrap()
}

/// A program of these inputs, whose sizes are symbols. Its outputs are cast to `f64`.
fn program(
    inputs: &[Tensor],
    build: impl FnOnce(&mut ProgramBuilder, &[Var]) -> Result<Vec<Var>>,
) -> Result<Program> {
    let (mut builder, mut given) = (Program::builder(), Vec::new());
    for (position, input) in inputs.iter().enumerate() {
        let dim = |&size: &usize| {
            if size == 1 {
                1.into()
            } else {
                format!("n{size}").as_str().into()
            }
        };
        let dims: Vec<Dim> = input.shape().iter().map(dim).collect();
        given.push(builder.input(&format!("x{position}"), input.dtype(), &dims)?);
    }
    for (position, result) in build(&mut builder, &given)?.into_iter().enumerate() {
        let result = builder.cast(result, DType::F64)?;
        builder.output(&format!("y{position}"), result)?;
    }
    builder.finish()
}

fn run_on(engine: &Engine, program: &Program, inputs: &[Tensor]) -> Result<Outputs> {
    engine
        .compile(program)?
        .run(&inputs.iter().map(Input::from).collect::<Vec<_>>())
}

/// Each output's elements. Its shape must be one that the builder said it could have.
fn evaluate(
    inputs: &[Tensor],
    build: impl FnOnce(&mut ProgramBuilder, &[Var]) -> Result<Vec<Var>>,
) -> Result<Vec<Vec<f64>>> {
    let program = program(inputs, build)?;
    let outputs = run_on(&Engine::cpu(), &program, inputs)?;
    for (port, (_, output)) in program.outputs().iter().zip(outputs.iter()) {
        let allows = |(dim, size): (&Dim, &usize)| {
            [Dim::Unknown, (*size).into(), format!("n{size}").as_str().into()].contains(dim)
        };
        let (dims, shape) = (port.dims().unwrap(), output.shape());
        assert!(
            dims.len() == shape.len() && dims.iter().zip(shape).all(allows),
            "{port} has shape {shape:?}"
        );
    }
    Ok(outputs
        .iter()
        .map(|(_, output)| output.as_slice().unwrap().to_vec())
        .collect())
}

#[track_caller]
fn assert_close(found: &[Vec<f64>], expected: &[&[f64]]) {
    let agrees = |(a, b): (&f64, &f64)| {
        a == b || (a - b).abs() <= 1e-12 * b.abs().clamp(1.0, f64::MAX) || a.is_nan() && b.is_nan()
    };
    assert_eq!(found.len(), expected.len());
    for (position, (found, expected)) in found.iter().zip(expected).enumerate() {
        let is_close = found.len() == expected.len() && found.iter().zip(*expected).all(agrees);
        assert!(is_close, "output {position} is {found:?}, not {expected:?}");
    }
}

#[track_caller]
fn assert_refused<T: std::fmt::Debug>(outcome: Result<T>, words: &str) {
    let error = outcome.unwrap_err();
    assert!(error.is_refusal() && error.to_string().contains(words), "{error}");
}
