//! A model as the bytes of an ONNX file.

use ort::sys::ONNXTensorElementDataType as ElementType;
use placewise_program::onnx::schema::{self, Message};
use placewise_program::tensor::DType;

use super::model::{Attribute, Model, Operator, Term, name_of, signed};

/// The first with dilations in `AveragePool`.
const OPSET: i64 = 19;
const IR_VERSION: i64 = 9;

pub fn element_type(dtype: DType) -> ElementType {
    match dtype {
        DType::Bool => ElementType::ONNX_TENSOR_ELEMENT_DATA_TYPE_BOOL,
        DType::U8 => ElementType::ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT8,
        DType::U16 => ElementType::ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT16,
        DType::U32 => ElementType::ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT32,
        DType::U64 => ElementType::ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT64,
        DType::I8 => ElementType::ONNX_TENSOR_ELEMENT_DATA_TYPE_INT8,
        DType::I16 => ElementType::ONNX_TENSOR_ELEMENT_DATA_TYPE_INT16,
        DType::I32 => ElementType::ONNX_TENSOR_ELEMENT_DATA_TYPE_INT32,
        DType::I64 => ElementType::ONNX_TENSOR_ELEMENT_DATA_TYPE_INT64,
        DType::F16 => ElementType::ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT16,
        DType::BF16 => ElementType::ONNX_TENSOR_ELEMENT_DATA_TYPE_BFLOAT16,
        DType::F32 => ElementType::ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT,
        DType::F64 => ElementType::ONNX_TENSOR_ELEMENT_DATA_TYPE_DOUBLE,
        _ => ElementType::ONNX_TENSOR_ELEMENT_DATA_TYPE_UNDEFINED,
    }
}

/// A model that every execution provider takes, to see whether one starts.
pub fn probe_model() -> Vec<u8> {
    let mut model = Model::default();
    let x = model.term(DType::F32, &[4, 4]);
    let square = model.map("MatMul", &[&x, &x]);
    model.inputs.push(x);
    model.output(&square);
    model.encode()
}

impl Model {
    /// Drops all that no output needs, and says for each term whether it is kept.
    pub(super) fn drop_unused(&mut self) -> Vec<bool> {
        let mut is_needed = vec![false; self.terms as usize];
        self.outputs
            .iter()
            .for_each(|output| is_needed[output.id as usize] = true);
        for operator in self.operators.iter().rev() {
            if operator.outputs.iter().any(|&output| is_needed[output as usize]) {
                operator
                    .inputs
                    .iter()
                    .for_each(|&input| is_needed[input as usize] = true);
            }
        }
        self.operators
            .retain(|operator| operator.outputs.iter().any(|&output| is_needed[output as usize]));
        for constants in [&mut self.literals, &mut self.weights] {
            constants.retain(|(term, _)| is_needed[term.id as usize]);
        }
        self.inputs.retain(|term| is_needed[term.id as usize]);
        is_needed
    }

    pub(super) fn encode(&self) -> Vec<u8> {
        let literals = self.literals.iter().map(|(term, tensor)| schema::Tensor {
            raw: tensor.bytes().to_vec().into(),
            ..initializer(term)
        });
        // The session is given each weight under its name, so this file is never looked for.
        let weights = self.weights.iter().map(|(term, _)| schema::Tensor {
            is_external: true,
            external: vec![schema::Entry {
                key: "location".into(),
                value: "weights".into(),
            }],
            ..initializer(term)
        });
        let graph = schema::Graph {
            name: "region".into(),
            nodes: self.operators.iter().map(node).collect(),
            initializers: literals.chain(weights).collect(),
            inputs: self.inputs.iter().map(declaration).collect(),
            outputs: self.outputs.iter().map(declaration).collect(),
            ..Default::default()
        };
        let opsets = vec![schema::Opset {
            domain: String::new(),
            version: OPSET,
        }];
        schema::Model {
            ir_version: IR_VERSION,
            graph: Some(graph),
            opsets,
            ..Default::default()
        }
        .encode_to_vec()
    }
}

fn initializer(term: &Term) -> schema::Tensor {
    let element_type = element_type(term.dtype) as i32;
    schema::Tensor {
        name: term.name(),
        dims: signed(&term.shape),
        element_type,
        ..Default::default()
    }
}

fn declaration(term: &Term) -> schema::ValueInfo {
    let dims = term
        .shape
        .iter()
        .map(|&size| schema::Dimension {
            size: Some(size as i64),
            symbol: None,
        })
        .collect();
    let tensor = schema::TensorType {
        element_type: element_type(term.dtype) as i32,
        shape: Some(schema::Shape { dims }),
    };
    schema::ValueInfo {
        name: term.name(),
        value_type: Some(schema::Type {
            tensor: Some(tensor),
            ..Default::default()
        }),
    }
}

fn node(operator: &Operator) -> schema::Node {
    let names = |ids: &[u32]| ids.iter().map(|&id| name_of(id)).collect();
    schema::Node {
        name: format!("{}{}", operator.name, operator.outputs[0]),
        operator: operator.name.into(),
        inputs: names(&operator.inputs),
        outputs: names(&operator.outputs),
        attributes: operator
            .attributes
            .iter()
            .map(|(name, value)| attribute(name, value))
            .collect(),
        ..Default::default()
    }
}

fn attribute(name: &str, value: &Attribute) -> schema::Attribute {
    const INT: i32 = 2;
    const STRING: i32 = 3;
    const INTS: i32 = 7;
    let named = schema::Attribute {
        name: name.into(),
        ..Default::default()
    };
    match value {
        Attribute::Int(int) => schema::Attribute {
            kind: INT,
            int: Some(*int),
            ..named
        },
        Attribute::Ints(ints) => schema::Attribute {
            kind: INTS,
            ints: ints.clone(),
            ..named
        },
        Attribute::Text(text) => schema::Attribute {
            kind: STRING,
            text: Some((*text).into()),
            ..named
        },
    }
}
