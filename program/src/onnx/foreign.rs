//! Operators that placewise lacks, kept as small models for another runtime.

use std::fmt;
use std::sync::Arc;

use prost::Message;

use super::import::{Imported, Importer};
use super::schema::{self, Graph, Model, Node, TensorType, Type};
use super::types::code_of;
use super::{order, tensors};
use crate::source::{Action, Body, Fingerprint, Step};
use crate::tensor::{DType, Tensor};

/// The first version of the format in which a weight need not be listed as an input.
const OLDEST_IR_VERSION: i64 = 4;

/// One operator, or a whole model whose inner values have types that placewise lacks.
pub struct Foreign {
    name: String,
    input_names: Vec<String>,
    output_names: Vec<String>,
    /// Lacks only its graph's inputs.
    model: Model,
}

impl Foreign {
    /// The operator, such as `GridSample`.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The values that it reads, each once. Constants are in the model, and are not among them.
    pub fn input_names(&self) -> &[String] {
        &self.input_names
    }

    pub fn output_names(&self) -> &[String] {
        &self.output_names
    }

    /// An ONNX file that takes inputs of these types, in any shapes.
    pub fn to_model(&self, dtypes: &[DType]) -> Vec<u8> {
        let declare = |(name, &dtype): (&String, &DType)| {
            let tensor = Some(TensorType { element_type: code_of(dtype), shape: None });
            schema::ValueInfo { name: name.clone(), value_type: Some(Type { tensor, ..Type::default() }) }
        };
        let mut model = self.model.clone();
        model.graph.get_or_insert_default().inputs =
            self.input_names.iter().zip(dtypes).map(declare).collect();
        model.encode_to_vec()
    }
}

impl fmt::Debug for Foreign {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}{:?} -> {:?}", self.name, self.input_names, self.output_names)
    }
}

/// Whether an operator's results can be held between stages, as sequences, optionals and strings cannot.
pub(super) fn gives_tensors(node: &Node) -> bool {
    let makes_another_kind = ["Sequence", "SplitToSequence", "String", "ZipMap"];
    node.operator != "Optional" && !makes_another_kind.iter().any(|start| node.operator.starts_with(start))
}

impl Importer<'_> {
    pub fn foreign(&mut self, node: &Node) -> Imported {
        let mut graph = Graph { nodes: vec![node.clone()], name: node.label().into(), ..Graph::default() };
        let (mut input_names, mut inputs) = (Vec::<String>::new(), smallvec::SmallVec::new());
        let mut names = order::names_read(node);
        names.sort_unstable();
        names.dedup();
        for name in names {
            let Some(var) = self.scopes.resolve(name, node.label())? else {
                graph.nodes[0].inputs.iter_mut().filter(|input| *input == name).for_each(String::clear);
                continue;
            };
            // A parameter may be replaced later, so only a literal can be written into the model.
            let variable = &self.scopes.body().variables[var.index()];
            match variable.constant.as_ref().filter(|_| variable.is_visible && !variable.is_parameter) {
                Some(literal) => graph.initializers.push(stored(name, literal)),
                None => {
                    input_names.push(name.into());
                    inputs.push(Some(var));
                }
            }
        }
        let output_names: Vec<_> = node.outputs.iter().filter(|name| !name.is_empty()).cloned().collect();
        graph.outputs = output_names
            .iter()
            .map(|name| schema::ValueInfo { name: name.clone(), value_type: None })
            .collect();
        let model = Model {
            ir_version: self.model.ir_version.max(OLDEST_IR_VERSION),
            graph: Some(graph),
            opsets: self.opsets.to_vec(),
            functions: if node.subgraphs().next().is_some() {
                self.model.functions.clone()
            } else {
                Vec::new()
            },
            ..Model::default()
        };
        let operator = Foreign { name: node.operator.clone(), input_names, output_names, model };
        let (source, mut outputs) = (self.source(node), self.define_outputs(node));
        outputs.retain(|output| output.is_some());
        self.push(node, source, Action::Foreign(Arc::new(operator)), inputs, &outputs);
        Ok(())
    }
}

fn stored(name: &str, tensor: &Tensor) -> schema::Tensor {
    schema::Tensor {
        name: name.into(),
        dims: tensor.shape().iter().map(|&size| size as i64).collect(),
        element_type: code_of(tensor.dtype()),
        raw: tensor.bytes().to_vec().into(),
        ..schema::Tensor::default()
    }
}

/// The whole model as one foreign step, if placewise can hold its inputs and outputs. `imported` lists those.
pub(super) fn whole_model(model: &Model, imported: &Body) -> Option<Body> {
    let mut ports = imported.inputs.infos.iter().chain(&imported.outputs.infos);
    if ports.any(|info| info.dtype.is_none()) || model.graph.iter().any(tensors::has_external_data) {
        return None;
    }
    let mut body = Body::default();
    for info in &imported.inputs.infos {
        let var = body.add_variable(info.name.clone(), None, true);
        body.inputs.push(info.clone(), var);
    }
    for info in &imported.outputs.infos {
        let var = body.add_variable(info.name.clone(), None, true);
        body.outputs.push(info.clone(), var);
    }
    let operator = Foreign {
        name: "Model".into(),
        input_names: body.inputs.names().map(String::from).collect(),
        output_names: body.outputs.names().map(String::from).collect(),
        model: Model { ir_version: model.ir_version.max(OLDEST_IR_VERSION), ..model.clone() },
    };
    let mut hash = Fingerprint::new();
    for step in &imported.steps {
        hash.number(step.signature);
    }
    let step = Step {
        inputs: body.inputs.vars.iter().copied().map(Some).collect(),
        outputs: body.outputs.vars.iter().copied().map(Some).collect(),
        source: body.add_source("model".into(), "Model".into()),
        signature: hash.finish(),
        action: Action::Foreign(Arc::new(operator)),
    };
    body.steps.push(step);
    Some(body)
}
