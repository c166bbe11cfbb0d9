//! Random graphs of primitives, for testing fusion and providers.

use fastrand::Rng;
use placewise_program::tensor::DType::{self, F32, F64, I32, I64};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;

use super::steps::{Generator, SIZES, StepKind};
use super::{Case, CaseBuilder, sample};

/// The most elements in the first input. A step's result may have four times as many.
const MOST_ELEMENTS: usize = 3000;

/// How to build a graph. It shrinks to fewer and simpler steps, on fewer and shorter axes.
#[derive(Clone, Debug)]
pub struct GraphRecipe {
    dtype: DType,
    /// The shape of the first input.
    shape: Vec<usize>,
    /// Draws the contents of the first input.
    seed: u64,
    steps: Vec<Step>,
}

#[derive(Clone, Debug)]
struct Step {
    kind: StepKind,
    /// How far before the latest result its operand lies, modulo the number of results.
    back: usize,
    /// The last result is always an output.
    is_output: bool,
    /// Draws the step's details. Each step has its own, so that removing one leaves the others as they were.
    seed: u64,
}

/// Graphs of up to 13 steps, which between them use every primitive.
pub fn graphs() -> impl Strategy<Value = GraphRecipe> {
    let dtype = prop_oneof![5 => Just(F32), 1 => Just(F64), 1 => Just(I32), 1 => Just(I64)];
    let parts = (dtype, shapes(), any::<u64>().no_shrink(), vec(steps(), 1..14));
    parts.prop_map(|(dtype, shape, seed, steps)| GraphRecipe {
        dtype,
        shape,
        seed,
        steps,
    })
}

/// The case that [`graphs`] gives for a seed.
pub fn random_case(seed: u64) -> Case {
    Case {
        name: format!("seed {seed}"),
        ..sample(seed, graphs()).build()
    }
}

fn shapes() -> impl Strategy<Value = Vec<usize>> {
    vec(select(&SIZES[..]), 1..=4).prop_map(|mut shape| {
        while shape.iter().product::<usize>() > MOST_ELEMENTS {
            let longest = shape.iter_mut().max().expect("there is an axis");
            *longest = longest.div_ceil(2);
        }
        shape
    })
}

fn steps() -> impl Strategy<Value = Step> {
    let kind = prop_oneof![
        3 => Just(StepKind::Unary),
        4 => Just(StepKind::Binary),
        1 => Just(StepKind::Select),
        2 => Just(StepKind::Reduce),
        2 => Just(StepKind::Centre),
        3 => Just(StepKind::Rearrange),
        2 => Just(StepKind::MatMul),
        1 => Just(StepKind::Window),
        2 => Just(StepKind::Move),
    ];
    let back = prop_oneof![3 => Just(0), 1 => 0..14_usize];
    let parts = (
        kind,
        back,
        proptest::bool::weighted(1.0 / 6.0),
        any::<u64>().no_shrink(),
    );
    parts.prop_map(|(kind, back, is_output, seed)| Step {
        kind,
        back,
        is_output,
        seed,
    })
}

impl GraphRecipe {
    pub fn build(&self) -> Case {
        let mut case = CaseBuilder::new(self.seed);
        let first = case.input(self.dtype, &self.shape);
        let mut is_output = vec![case.rng.u8(..6) == 0];
        let mut generator = Generator {
            case,
            dtype: self.dtype,
            made: vec![first],
        };
        for step in &self.steps {
            let count = generator.made.len();
            let operand = generator.made[count - 1 - step.back % count].clone();
            generator.case.rng = Rng::with_seed(step.seed);
            let result = generator
                .step(step.kind, &operand)
                .unwrap_or_else(|error| panic!("{self:?}: {error}"));
            if result.view.len() <= 4 * MOST_ELEMENTS {
                generator.made.push(result);
                is_output.push(step.is_output);
            }
        }
        let last = is_output.len() - 1;
        is_output[last] = true;
        let outputs: Vec<_> = (0..=last)
            .filter(|&at| is_output[at])
            .map(|at| generator.made[at].clone())
            .collect();
        generator.case.finish("a random graph", &outputs)
    }
}

#[cfg(test)]
mod tests {
    use std::panic::{AssertUnwindSafe, catch_unwind};

    use super::*;
    use crate::random::for_all;

    #[test]
    fn a_failure_shrinks_to_the_step_that_causes_it() {
        let mut last_failure = None;
        let outcome = catch_unwind(AssertUnwindSafe(|| {
            for_all(0..100, graphs(), |recipe| {
                if recipe
                    .steps
                    .iter()
                    .any(|step| matches!(step.kind, StepKind::MatMul))
                {
                    last_failure = Some(recipe);
                    panic!("a matmul");
                }
            });
        }));
        assert!(outcome.is_err());
        let smallest = last_failure.unwrap();
        assert_eq!(smallest.steps.len(), 1);
        assert_eq!(smallest.shape, [1]);
    }
}
