//! Random graphs that are valid by construction, as proptest strategies.

mod graphs;
mod runner;
mod steps;

use std::sync::{Arc, LazyLock};

use fastrand::Rng;
use placewise_program::ProgramError;
use placewise_program::graph::{FoldCache, Graph, GraphBuilder, Operand, Source};
use placewise_program::tensor::{DType, Scalar, Tensor};

pub use graphs::{GraphRecipe, graphs, random_case};
pub use runner::{for_all, sample};

/// A graph with contents for its inputs.
#[derive(Clone, Debug)]
pub struct Case {
    pub name: String,
    pub graph: Arc<Graph>,
    pub inputs: Vec<Tensor>,
    /// Whether nothing in it cancels, so that each element can be held to its own magnitude.
    pub is_compared_by_element: bool,
}

/// Builds a case, drawing the contents of its inputs and weights.
pub struct CaseBuilder {
    pub graph: GraphBuilder<'static>,
    pub rng: Rng,
    inputs: Vec<Tensor>,
}

impl CaseBuilder {
    pub fn new(seed: u64) -> Self {
        static FOLDS: LazyLock<FoldCache> = LazyLock::new(FoldCache::default);
        let sources = Arc::new([Source {
            name: "test".into(),
            operator: "Test".into(),
        }]);
        Self {
            graph: GraphBuilder::new(sources, &FOLDS),
            rng: Rng::with_seed(seed),
            inputs: Vec::new(),
        }
    }

    /// Floats in -1..1, and small integers.
    pub fn draw(&mut self, dtype: DType, shape: &[usize]) -> Tensor {
        let rng = &mut self.rng;
        tensor(dtype, shape, |_| match dtype {
            DType::Bool => Scalar::of(rng.bool()),
            _ if dtype.is_float() => Scalar::from_f64(dtype, rng.f64() * 2.0 - 1.0),
            _ if dtype.size() == 1 => Scalar::from_i128(dtype, rng.i128(0..256)),
            _ => Scalar::from_i128(dtype, rng.i128(if dtype.is_signed() { -20 } else { 0 }..20)),
        })
    }

    pub fn given(&mut self, contents: Tensor) -> Operand {
        let operand = self.graph.input(
            format!("input{}", self.inputs.len()).into(),
            contents.dtype(),
            contents.shape(),
        );
        self.inputs.push(contents);
        operand.expect("the shape is small")
    }

    pub fn input(&mut self, dtype: DType, shape: &[usize]) -> Operand {
        let contents = self.draw(dtype, shape);
        self.given(contents)
    }

    pub fn weight(&mut self, dtype: DType, shape: &[usize]) -> Operand {
        let contents = self.draw(dtype, shape);
        self.graph.constant(contents)
    }

    /// An input of indices that are valid for an axis, negative ones among them.
    pub fn indices(&mut self, shape: &[usize], extent: usize) -> Operand {
        let (dtype, extent) = (
            if self.rng.bool() { DType::I64 } else { DType::I32 },
            extent as i128,
        );
        let contents = tensor(dtype, shape, |_| {
            Scalar::from_i128(dtype, self.rng.i128(-extent..extent))
        });
        self.given(contents)
    }

    pub fn number(&mut self, dtype: DType, value: f64) -> Operand {
        self.graph.scalar(Scalar::from_f64(dtype, value))
    }

    pub fn finish(self, name: impl Into<String>, outputs: &[Operand]) -> Case {
        let graph = Arc::new(self.graph.finish(outputs).expect("the outputs are small"));
        Case {
            name: name.into(),
            graph,
            inputs: self.inputs,
            is_compared_by_element: false,
        }
    }
}

/// A tensor of the given element at each position.
pub fn tensor(dtype: DType, shape: &[usize], mut element: impl FnMut(usize) -> Scalar) -> Tensor {
    let fill = |bytes: &mut [u8]| {
        for position in 0..bytes.len() / dtype.size() {
            element(position).write(bytes, position);
        }
        Ok::<_, ProgramError>(())
    };
    Tensor::build(dtype, shape, fill).expect("the shape is small")
}
