//! The programs that the engine's tests run.

use std::ops::Range;

use placewise::{DType, Program, ProgramBuilder, Result, Tensor, Var};
pub use placewise_tests::random::WIDTH;
use placewise_tests::random::{for_all, programs, sample};
use proptest::strategy::Strategy;

use super::floats;

pub fn build(body: impl FnOnce(&mut ProgramBuilder) -> Result<()>) -> Program {
    let mut builder = Program::builder();
    body(&mut builder).unwrap();
    builder.finish().unwrap()
}

fn rows(builder: &mut ProgramBuilder, name: &str, width: usize) -> Result<Var> {
    builder.input(name, DType::F32, &["n".into(), width.into()])
}

/// One of the ONNX files that `tests/programs/make.py` writes.
pub fn with_control_flow(name: &str) -> Program {
    let bytes: &[u8] = match name {
        "counted_loop" => include_bytes!("../../../programs/counted_loop.onnx"),
        "doubling_loop" => include_bytes!("../../../programs/doubling_loop.onnx"),
        "while_loop" => include_bytes!("../../../programs/while_loop.onnx"),
        _ => include_bytes!("../../../programs/data_dependent.onnx"),
    };
    Program::from_bytes(bytes).unwrap()
}

/// `z = x × a + y` over `[n, 8]`, with `a` a scalar argument: one region.
pub fn axpy() -> Program {
    build(|builder| {
        let (x, y, a) = (
            rows(builder, "x", WIDTH)?,
            rows(builder, "y", WIDTH)?,
            builder.input("a", DType::F32, &[])?,
        );
        let scaled = builder.mul(x, a)?;
        let z = builder.add(scaled, y)?;
        builder.output("z", z)
    })
}

pub fn axpy_inputs(seed: u64, n: usize) -> [Tensor; 3] {
    [
        floats(seed, &[n, WIDTH]),
        floats(seed + 1, &[n, WIDTH]),
        floats(seed + 2, &[]),
    ]
}

/// `y`, from `x` through dense layers with the weights `w0`, `w1` and so on: a region for each.
pub fn layers(count: usize, width: usize) -> Program {
    build(|builder| {
        let mut x = rows(builder, "x", width)?;
        let scale = builder.number(DType::F32, (width as f64).sqrt().recip());
        for layer in 0..count {
            let weights = builder.parameter(
                &format!("w{layer}"),
                &floats(layer as u64, &[width, width]).view()?,
            )?;
            let product = builder.matmul(x, weights)?;
            let scaled = builder.mul(product, scale)?;
            x = builder.tanh(scaled)?;
        }
        builder.output("y", x)
    })
}

/// A step of gradient descent on a linear model: from `w`, `x` and `t` to `next` and `loss`.
pub fn training_step() -> Program {
    build(|builder| {
        let w = builder.input("w", DType::F32, &[WIDTH.into(), WIDTH.into()])?;
        let (x, t) = (rows(builder, "x", WIDTH)?, rows(builder, "t", WIDTH)?);
        let guess = builder.matmul(x, w)?;
        let error = builder.sub(guess, t)?;
        let squares = builder.mul(error, error)?;
        let loss = builder.mean(squares, &[0, 1], false)?;
        let by_column = builder.transpose(x, &[1, 0])?;
        let gradient = builder.matmul(by_column, error)?;
        let rate = builder.number(DType::F32, 0.01);
        let step = builder.mul(gradient, rate)?;
        let next = builder.sub(w, step)?;
        builder.output("next", next)?;
        builder.output("loss", loss)
    })
}

/// `picked`: the rows `ids` of `table`.
pub fn lookup() -> Program {
    build(|builder| {
        let (table, ids) = (
            rows(builder, "table", WIDTH)?,
            builder.input("ids", DType::I64, &["k".into()])?,
        );
        let picked = builder.gather(table, 0, ids)?;
        builder.output("picked", picked)
    })
}

/// A random program from `a` and `b` to `p`, `q` and `r`, all `[n, 8]`. An output may be an input, or another output.
pub fn random(seed: u64) -> Program {
    sample(seed, programs()).build()
}

/// Checks a property on random programs, and shrinks a failure. Each comes with a seed for its inputs and devices.
pub fn for_all_random(seeds: Range<u64>, mut property: impl FnMut(Program, u64)) {
    for_all(seeds, (programs(), (0..1000u64).no_shrink()), |(recipe, seed)| {
        property(recipe.build(), seed)
    });
}

pub fn random_inputs(seed: u64, n: usize) -> [Tensor; 2] {
    [floats(seed, &[n, WIDTH]), floats(!seed, &[n, WIDTH])]
}

/// A chain of this many operators on `x`, of which every tenth ends a region.
pub fn chain(operators: usize) -> Program {
    build(|builder| {
        let mut x = rows(builder, "x", WIDTH)?;
        let weights = builder.constant(&floats(0, &[WIDTH, WIDTH]).view()?)?;
        for position in 0..operators {
            x = if position % 10 == 0 {
                builder.matmul(x, weights)?
            } else {
                builder.tanh(x)?
            };
        }
        builder.output("y", x)
    })
}
