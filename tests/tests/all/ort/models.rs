//! Small ONNX models with one `f32` input `x` and one `f32` output `y`.

use placewise_program::onnx::schema::{self, Message};

const FLOAT: i32 = 1;
pub const FLOAT8_E4M3: i32 = 17;

/// A node that is named after its output.
pub fn node(operator: &str, inputs: &[&str], output: &str) -> schema::Node {
    schema::Node {
        name: output.into(),
        operator: operator.into(),
        inputs: inputs.iter().map(|&name| name.into()).collect(),
        outputs: vec![output.into()],
        ..Default::default()
    }
}

pub fn with_int(mut node: schema::Node, name: &str, value: i64) -> schema::Node {
    node.attributes.push(schema::Attribute {
        name: name.into(),
        kind: 2,
        int: Some(value),
        ..Default::default()
    });
    node
}

pub fn weight(name: &str, element_type: i32, dims: &[i64], bytes: &[u8]) -> schema::Tensor {
    schema::Tensor {
        name: name.into(),
        element_type,
        dims: dims.into(),
        raw: bytes.to_vec().into(),
        ..Default::default()
    }
}

pub fn floats(name: &str, dims: &[i64], elements: &[f32]) -> schema::Tensor {
    weight(name, FLOAT, dims, bytemuck::cast_slice(elements))
}

pub fn model(nodes: Vec<schema::Node>, initializers: Vec<schema::Tensor>) -> Vec<u8> {
    let port = |name: &str| {
        let tensor = Some(schema::TensorType {
            element_type: FLOAT,
            shape: None,
        });
        vec![schema::ValueInfo {
            name: name.into(),
            value_type: Some(schema::Type {
                tensor,
                ..Default::default()
            }),
        }]
    };
    let graph = schema::Graph {
        name: "test".into(),
        nodes,
        initializers,
        inputs: port("x"),
        outputs: port("y"),
        ..Default::default()
    };
    let opsets = [("", 21), ("com.microsoft", 1)].map(|(domain, version)| schema::Opset {
        domain: domain.into(),
        version,
    });
    schema::Model {
        ir_version: 10,
        graph: Some(graph),
        opsets: opsets.into(),
        ..Default::default()
    }
    .encode_to_vec()
}

/// Four layers of this width, whose products are named `p0` to `p3`.
pub fn layers(width: usize) -> Vec<u8> {
    let (mut nodes, mut weights, mut random) = (Vec::new(), Vec::new(), fastrand::Rng::with_seed(5));
    for (layer, [input, output]) in [["x", "a"], ["a", "b"], ["b", "c"], ["c", "y"]]
        .into_iter()
        .enumerate()
    {
        let (name, product) = (format!("w{layer}"), format!("p{layer}"));
        let elements: Vec<_> = (0..width * width).map(|_| (random.f32() - 0.5) / 4.0).collect();
        weights.push(floats(&name, &[width as i64; 2], &elements));
        nodes.extend([
            node("MatMul", &[input, &name], &product),
            node("Tanh", &[&product], output),
        ]);
    }
    model(nodes, weights)
}
