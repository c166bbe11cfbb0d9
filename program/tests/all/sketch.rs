//! Models of several nodes, written a line for each: `y = Conv pads=[1,1] : x w`.

use placewise_program::ProgramError;
use placewise_program::graph::{Graph, Primitive};
use placewise_program::onnx::schema;
use placewise_program::reference::evaluate_graph;
use placewise_program::source::{Cursor, InputLayout, LowerError};
use placewise_program::tensor::{DType, Scalar, Tensor};

use crate::model::{self, DEFAULT_OPSET};
use crate::notation::tensor;

/// A model whose output is `y`, with its inputs' contents.
pub struct Sketch {
    pub model: schema::Graph,
    inputs: Vec<Tensor>,
}

/// Seeded floats between -1 and 1, or integers over a byte's whole range.
pub fn noise(dtype: DType, shape: &[usize], seed: usize) -> Tensor {
    let fill = |bytes: &mut [u8]| {
        for at in 0..shape.iter().product() {
            let hash = (at + 977 * seed + 1).pow(2).wrapping_mul(2_654_435_761) >> 13 & 0xff;
            let element = if dtype.is_float() {
                Scalar::from_f64(dtype, hash as f64 / 128.0 - 1.0)
            } else {
                Scalar::from_i128(dtype, hash as i128)
            };
            element.write(bytes, at);
        }
        Ok::<_, ProgramError>(())
    };
    Tensor::build(dtype, shape, fill).unwrap()
}

impl Sketch {
    /// A line with no operator is a constant: `two = f32[] 2`.
    pub fn new(text: &str) -> Self {
        let mut model = model::graph(Vec::new(), &["y"]);
        for line in text.lines().map(str::trim).filter(|line| !line.is_empty()) {
            let (name, rest) = line.split_once(" = ").expect("a line names its result");
            match rest.split_once(" : ") {
                Some((heading, inputs)) => {
                    let inputs: Vec<_> = inputs.split_whitespace().collect();
                    model.nodes.push(model::node(heading, &inputs, &[name]));
                }
                None => model.initializers.push(model::initializer(name, &tensor(rest))),
            }
        }
        Self {
            model,
            inputs: Vec::new(),
        }
    }

    pub fn input(mut self, name: &str, contents: Tensor) -> Self {
        self.model.inputs.push(model::input(name, &contents));
        self.inputs.push(contents);
        self
    }

    pub fn weight(mut self, name: &str, contents: Tensor) -> Self {
        self.model.initializers.push(model::initializer(name, &contents));
        self
    }

    pub fn lower(&self) -> Graph {
        let program = model::import(self.model.clone(), DEFAULT_OPSET).unwrap();
        let layouts: Vec<_> = self
            .inputs
            .iter()
            .map(|input| InputLayout::dense(input.dtype(), input.shape()))
            .collect();
        let mut read = |position: usize| Ok::<_, LowerError>(self.inputs[position].clone());
        program
            .lower(&Cursor::default(), &layouts, &mut read)
            .unwrap()
            .graph
    }

    /// The elements of `y`, by a graph that was lowered from this model.
    pub fn run(&self, graph: &Graph) -> Vec<f64> {
        let buffers: Vec<_> = self.inputs.iter().map(Tensor::bytes).collect();
        evaluate_graph(graph, &buffers).unwrap()[0]
            .scalars()
            .map(Scalar::to_f64)
            .collect()
    }

    pub fn result(&self) -> Vec<f64> {
        self.run(&self.lower())
    }
}

/// For each primitive of this name, the type of its first operand.
pub fn operand_types(graph: &Graph, name: &str) -> Vec<DType> {
    let is_named = |primitive: &Primitive| primitive.name() == name;
    let nodes = graph.nodes.iter().filter(|node| is_named(&node.primitive));
    nodes.map(|node| node.operands[0].dtype).collect()
}

#[track_caller]
pub fn assert_close(actual: &[f64], expected: &[f64], tolerance: f64) {
    assert_eq!(actual.len(), expected.len());
    for (at, (actual, expected)) in actual.iter().zip(expected).enumerate() {
        assert!(
            (actual - expected).abs() <= tolerance,
            "element {at} is {actual}, not {expected}"
        );
    }
}
