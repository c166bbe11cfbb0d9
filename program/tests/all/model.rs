//! Writes small ONNX models, and runs them on the reference evaluator.

use placewise_program::onnx::schema::{self, Attribute, Graph, Message, Node, ValueInfo};
use placewise_program::onnx::{ImportOptions, LoadError};
use placewise_program::source::Program;
use placewise_program::tensor::Tensor;

use crate::notation::TYPES;

pub const DEFAULT_OPSET: i64 = 23;

/// The numbers that ONNX gives the kinds of attribute.
const FLOAT: i32 = 1;
const INT: i32 = 2;
const STRING: i32 = 3;
const GRAPH: i32 = 5;
const INTS: i32 = 7;

/// A node from a heading such as `Conv group=2 pads=[1,1]`. An empty name leaves an input out.
pub fn node(heading: &str, inputs: &[impl AsRef<str>], outputs: &[impl AsRef<str>]) -> Node {
    let mut words = heading.split_whitespace();
    let name = words.next().expect("a heading names an operator");
    let (domain, operator) = name.rsplit_once('.').unwrap_or(("", name));
    Node {
        domain: domain.into(),
        operator: operator.into(),
        attributes: words.map(attribute).collect(),
        inputs: inputs.iter().map(|name| name.as_ref().into()).collect(),
        outputs: outputs.iter().map(|name| name.as_ref().into()).collect(),
        ..Node::default()
    }
}

/// Reads `axis=1`, `alpha=0.5`, `mode="edge"` or `pads=[1,0]`.
fn attribute(setting: &str) -> Attribute {
    let (name, value) = setting.split_once('=').expect("an attribute is `name=value`");
    let named = Attribute {
        name: name.into(),
        ..Attribute::default()
    };
    if value.starts_with('"') {
        Attribute {
            kind: STRING,
            text: Some(value.trim_matches('"').into()),
            ..named
        }
    } else if value.starts_with('[') {
        let ints = value
            .trim_matches(['[', ']'])
            .split(',')
            .map(|int| int.parse().unwrap());
        Attribute {
            kind: INTS,
            ints: ints.collect(),
            ..named
        }
    } else if let Ok(int) = value.parse() {
        Attribute {
            kind: INT,
            int: Some(int),
            ..named
        }
    } else {
        Attribute {
            kind: FLOAT,
            float: Some(value.parse().unwrap()),
            ..named
        }
    }
}

pub fn subgraph(name: &str, graph: Graph) -> Attribute {
    Attribute {
        name: name.into(),
        kind: GRAPH,
        graph: Some(Box::new(graph)),
        ..Attribute::default()
    }
}

/// A graph with no inputs yet.
pub fn graph(nodes: Vec<Node>, outputs: &[impl AsRef<str>]) -> Graph {
    let untyped = |name: &str| ValueInfo {
        name: name.into(),
        value_type: None,
    };
    Graph {
        nodes,
        outputs: outputs.iter().map(|name| untyped(name.as_ref())).collect(),
        ..Graph::default()
    }
}

/// Declares an input of a tensor's type and shape.
pub fn input(name: &str, like: &Tensor) -> ValueInfo {
    let dimension = |&size: &usize| schema::Dimension {
        size: Some(size as i64),
        symbol: None,
    };
    let tensor = schema::TensorType {
        element_type: element_type(like),
        shape: Some(schema::Shape {
            dims: like.shape().iter().map(dimension).collect(),
        }),
    };
    ValueInfo {
        name: name.into(),
        value_type: Some(schema::Type {
            tensor: Some(tensor),
            ..Default::default()
        }),
    }
}

pub fn initializer(name: &str, contents: &Tensor) -> schema::Tensor {
    schema::Tensor {
        name: name.into(),
        element_type: element_type(contents),
        dims: contents.shape().iter().map(|&size| size as i64).collect(),
        raw: contents.bytes().to_vec().into(),
        ..Default::default()
    }
}

fn element_type(tensor: &Tensor) -> i32 {
    let (_, number) = TYPES
        .iter()
        .find(|(dtype, _)| *dtype == tensor.dtype())
        .expect("ONNX has the type");
    *number
}

pub fn import(graph: Graph, opset: i64) -> Result<Program, LoadError> {
    let model = schema::Model {
        ir_version: 10,
        graph: Some(graph),
        opsets: vec![schema::Opset {
            domain: String::new(),
            version: opset,
        }],
        ..Default::default()
    };
    Program::from_onnx_bytes(model.encode_to_vec(), &ImportOptions::default())
}

/// Runs a graph on named inputs, each written as text.
pub fn run(mut graph: Graph, inputs: &[(&str, &str)]) -> Vec<Tensor> {
    let mut tensors = Vec::new();
    for (name, text) in inputs {
        let contents = crate::notation::tensor(text);
        graph.inputs.push(input(name, &contents));
        tensors.push(contents);
    }
    import(graph, DEFAULT_OPSET).unwrap().evaluate(&tensors).unwrap()
}
