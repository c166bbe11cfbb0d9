//! Random programs made with the public builder, for testing the engine.

use fastrand::Rng;
use placewise::{DType, Program, ProgramBuilder, Result, Tensor, Var};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::Index;

/// The size of the last axis of every value.
pub const WIDTH: usize = 8;

/// How to build a program from `a` and `b` to `p`, `q` and `r`, all `f32[n, WIDTH]`. An output may be an input, or
/// another output. It shrinks to fewer and simpler steps.
#[derive(Clone, Debug)]
pub struct ProgramRecipe {
    steps: Vec<Step>,
    q: Index,
    r: Index,
}

#[derive(Clone, Debug)]
struct Step {
    operation: Operation,
    /// How far before the latest value `x` lies: 0 or 1.
    back: usize,
    /// Any earlier value, for the operations that read two.
    y: Index,
}

#[derive(Clone, Debug)]
enum Operation {
    Add,
    Mul,
    Softmax { axis: usize },
    SubtractMean { axis: usize },
    GatherColumns { seed: u64 },
    MatMul { seed: u64 },
}

/// Programs of up to 11 steps.
pub fn programs() -> impl Strategy<Value = ProgramRecipe> {
    let seed = || any::<u64>().no_shrink();
    let operation = prop_oneof![
        1 => Just(Operation::Add),
        1 => Just(Operation::Mul),
        1 => (0..2_usize).prop_map(|axis| Operation::Softmax { axis }),
        1 => (0..2_usize).prop_map(|axis| Operation::SubtractMean { axis }),
        1 => seed().prop_map(|seed| Operation::GatherColumns { seed }),
        2 => seed().prop_map(|seed| Operation::MatMul { seed }),
    ];
    let step =
        (operation, 0..2_usize, any::<Index>()).prop_map(|(operation, back, y)| Step { operation, back, y });
    (vec(step, 1..12), any::<Index>(), any::<Index>()).prop_map(|(steps, q, r)| ProgramRecipe { steps, q, r })
}

impl ProgramRecipe {
    pub fn build(&self) -> Program {
        let mut builder = Program::builder();
        let values = ["a", "b"].map(|name| {
            builder
                .input(name, DType::F32, &["n".into(), WIDTH.into()])
                .unwrap()
        });
        self.finish(builder, values.into())
            .unwrap_or_else(|error| panic!("{self:?}: {error}"))
    }

    /// The same steps on a cache. The inputs are `past` and `new`, and the first output, `present`, joins them.
    pub fn build_on_cache(&self) -> Program {
        let mut builder = Program::builder();
        let parts = ["past", "new"].map(|name| {
            builder
                .input(name, DType::F32, &[name.into(), WIDTH.into()])
                .unwrap()
        });
        let present = builder.concat(&parts, 0).unwrap();
        builder.output("present", present).unwrap();
        // Where the padding holds zeros, this gives NaN.
        let sine = builder.sin(present).unwrap();
        let ratio = builder.div(sine, present).unwrap();
        self.finish(builder, vec![present, ratio])
            .unwrap_or_else(|error| panic!("{self:?}: {error}"))
    }

    fn finish(&self, mut builder: ProgramBuilder, mut values: Vec<Var>) -> Result<Program> {
        for step in &self.steps {
            let x = values[values.len() - 1 - step.back];
            let result = step.operation.apply(&mut builder, x, *step.y.get(&values))?;
            // The sine keeps values between -1 and 1, so that differences in rounding stay small.
            values.push(builder.sin(result)?);
        }
        builder.output("p", values[values.len() - 1])?;
        builder.output("q", *self.q.get(&values))?;
        builder.output("r", *self.r.get(&values))?;
        builder.finish()
    }
}

impl Operation {
    fn apply(&self, builder: &mut ProgramBuilder, x: Var, y: Var) -> Result<Var> {
        match *self {
            Self::Add => builder.add(x, y),
            Self::Mul => builder.mul(x, y),
            Self::Softmax { axis } => builder.softmax(x, axis),
            Self::SubtractMean { axis } => {
                let mean = builder.mean(x, &[axis], true)?;
                builder.sub(y, mean)
            }
            Self::GatherColumns { seed } => {
                let mut rng = Rng::with_seed(seed);
                let columns: Vec<_> = (0..WIDTH)
                    .map(|_| rng.i64(-(WIDTH as i64)..WIDTH as i64))
                    .collect();
                let columns = builder.constant(&Tensor::new(&columns, &[WIDTH])?.view()?)?;
                builder.gather(x, 1, columns)
            }
            Self::MatMul { seed } => {
                let mut rng = Rng::with_seed(seed);
                let weights: Vec<_> = (0..WIDTH * WIDTH).map(|_| rng.f32() * 2.0 - 1.0).collect();
                let weights = builder.constant(&Tensor::new(&weights, &[WIDTH, WIDTH])?.view()?)?;
                builder.matmul(x, weights)
            }
        }
    }
}
