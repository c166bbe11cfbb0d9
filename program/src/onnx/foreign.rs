//! Operators that placewise lacks, kept as small models for another runtime.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;

use prost::Message;

use super::error::Refusal;
use super::import::{Imported, Importer, Vars};
use super::limits::MOST_FILE_BYTES;
use super::schema::{self, Graph, Model, Node, TensorType, Type, is_standard};
use super::types::{self, code_of};
use super::{order, tensors};
use crate::source::{Action, Body, Fingerprint, Step};
use crate::tensor::{DType, Tensor};

/// The first version of the format in which a weight need not be listed as an input.
const OLDEST_IR_VERSION: i64 = 4;
/// The oldest that ONNX Runtime runs.
const OLDEST_OPSET: i64 = 7;
const FOREIGN_PORTS: &str = "the model's inputs and outputs must be tensors of types that placewise has";

/// One operator, or several between which values pass that placewise cannot hold.
pub struct Foreign {
    name: String,
    label: String,
    input_names: Vec<String>,
    output_names: Vec<String>,
    /// Lacks only its graph's inputs.
    model: Model,
}

/// What a model of a foreign operator has for one of its inputs.
#[derive(Clone, Copy, Debug)]
pub enum Binding<'a> {
    /// An input of this type, in any shape.
    Open(DType),
    /// These elements, which the other runtime can then pack once.
    Weight(&'a Tensor),
}

impl Foreign {
    /// The operator, such as `Unique`, or of several the first.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// What the model calls that node.
    pub fn label(&self) -> &str {
        &self.label
    }

    /// The values that it reads, each once. Constants are in the model, and are not among them.
    pub fn input_names(&self) -> &[String] {
        &self.input_names
    }

    pub fn output_names(&self) -> &[String] {
        &self.output_names
    }

    /// An ONNX file with this for each of [`Self::input_names`]. Its inputs are those that are left open, in order.
    pub fn to_model(&self, bindings: &[Binding<'_>]) -> Vec<u8> {
        let mut model = self.model.clone();
        let graph = model.graph.get_or_insert_default();
        graph.inputs.clear();
        for (name, binding) in self.input_names.iter().zip(bindings) {
            match *binding {
                Binding::Weight(tensor) => graph.initializers.push(stored(name, tensor)),
                Binding::Open(dtype) => {
                    let tensor = Some(TensorType {
                        element_type: code_of(dtype),
                        shape: None,
                    });
                    let value_type = Some(Type {
                        tensor,
                        ..Type::default()
                    });
                    graph.inputs.push(schema::ValueInfo {
                        name: name.clone(),
                        value_type,
                    });
                }
            }
        }
        model.encode_to_vec()
    }
}

impl fmt::Debug for Foreign {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            formatter,
            "{}{:?} -> {:?}",
            self.name, self.input_names, self.output_names
        )
    }
}

/// Whether an operator's results can be held between stages, as sequences, optionals and strings cannot.
pub(super) fn gives_tensors(node: &Node) -> bool {
    let makes_another_kind = ["Sequence", "SplitToSequence", "String"];
    let is_of_another_kind = makes_another_kind
        .iter()
        .any(|start| node.operator.starts_with(start));
    node.domain != "ai.onnx.ml" && (!is_of_another_kind || super::sequences::is_rewritten(node))
}

impl Importer<'_> {
    /// Appends one step for these nodes, which gives the results that are wanted. They may read any of `weights`.
    pub fn foreign(
        &mut self,
        nodes: &[&Node],
        weights: &[&schema::Tensor],
        is_wanted: &dyn Fn(&str) -> bool,
    ) -> Imported {
        let first = nodes[0];
        let mut graph = Graph {
            name: first.label().into(),
            ..Graph::default()
        };
        graph.nodes.extend(nodes.iter().copied().cloned());
        let made = || {
            nodes
                .iter()
                .flat_map(|node| &node.outputs)
                .filter(|name| !name.is_empty())
        };
        let output_names: Vec<_> = made().filter(|name| is_wanted(name)).cloned().collect();
        if output_names.is_empty() {
            return Ok(());
        }
        let mut names: BTreeSet<_> = nodes.iter().flat_map(|node| order::names_read(node)).collect();
        made().for_each(|name| _ = names.remove(name.as_str()));
        graph.initializers.extend(
            weights
                .iter()
                .copied()
                .filter(|stored| names.remove(stored.name.as_str()))
                .cloned(),
        );
        let (input_names, inputs) = self.foreign_inputs(&mut graph, names)?;
        graph.outputs = output_names
            .iter()
            .map(|name| schema::ValueInfo {
                name: name.clone(),
                value_type: None,
            })
            .collect();
        let may_call = nodes.len() > 1 || first.subgraphs().next().is_some() || !is_standard(&first.domain);
        let model = Model {
            ir_version: self.model.ir_version.max(OLDEST_IR_VERSION),
            graph: Some(graph),
            opsets: self.opsets.to_vec(),
            functions: if may_call {
                self.model.functions.clone()
            } else {
                Vec::new()
            },
            ..Model::default()
        };
        let outputs: Vec<_> = output_names
            .iter()
            .map(|name| Some(self.scopes.define(name, None)))
            .collect();
        let operator = Foreign {
            name: first.operator.clone(),
            label: first.label().into(),
            input_names,
            output_names,
            model: self.with_external_data(model)?,
        };
        let source = self.source(first);
        self.push(
            first,
            source,
            Action::Foreign(Arc::new(operator)),
            inputs,
            &outputs,
        );
        Ok(())
    }

    /// Reads in a model's external data, so that the other runtime opens no file and our rules on paths hold.
    pub fn with_external_data(&mut self, mut model: Model) -> Imported<Model> {
        let mut room = MOST_FILE_BYTES;
        if let Some(graph) = &mut model.graph {
            self.embed(&mut graph.initializers, &mut graph.nodes, &mut room)?;
        }
        for function in &mut model.functions {
            self.embed(&mut [], &mut function.nodes, &mut room)?;
        }
        Ok(model)
    }

    fn embed(&mut self, weights: &mut [schema::Tensor], nodes: &mut [Node], room: &mut u64) -> Imported {
        let mut stored_tensors: Vec<_> = weights.iter_mut().collect();
        for attribute in nodes.iter_mut().flat_map(|node| &mut node.attributes) {
            stored_tensors.extend(attribute.tensor.as_deref_mut());
            if let Some(graph) = &mut attribute.graph {
                self.embed(&mut graph.initializers, &mut graph.nodes, room)?;
            }
        }
        for stored in stored_tensors {
            if let Err(refusal) = tensors::embed(stored, self.folder, room) {
                self.refuse(refusal, "weight", &stored.name)?;
            }
        }
        Ok(())
    }

    /// The names and variables of what a foreign graph is given on each call. Literals are written into it.
    fn foreign_inputs(&mut self, graph: &mut Graph, names: BTreeSet<&str>) -> Imported<(Vec<String>, Vars)> {
        let (mut input_names, mut inputs) = (Vec::new(), Vars::new());
        for name in names {
            let Some(var) = self.scopes.resolve(name, &graph.name)? else {
                let read = graph.nodes.iter_mut().flat_map(|node| &mut node.inputs);
                read.filter(|input| *input == name).for_each(String::clear);
                continue;
            };
            // A parameter may be replaced later, so only a literal can be written into the model.
            let variable = &self.scopes.body().variables[var.index()];
            match variable
                .constant
                .as_ref()
                .filter(|_| variable.is_visible && !variable.is_parameter)
            {
                Some(literal) => graph.initializers.push(stored(name, literal)),
                None => {
                    input_names.push(name.into());
                    inputs.push(Some(var));
                }
            }
        }
        Ok((input_names, inputs))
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

/// What keeps ONNX Runtime from taking over any part of a model with this graph and this standard opset.
pub(super) fn obstacle(graph: &Graph, opset: Option<i64>) -> Option<&'static str> {
    let is_lacking = |code: i32| matches!(types::dtype_of(code.into()), Err(Refusal::Type(_)));
    let is_held = |declared: &Type| match &declared.tensor {
        Some(tensor) => tensor.element_type == 0 || !is_lacking(tensor.element_type),
        None => declared.optional.is_some() || *declared == Type::default(),
    };
    let weights: BTreeSet<_> = graph.initializers.iter().map(|stored| &stored.name).collect();
    let ports = graph
        .inputs
        .iter()
        .filter(|input| !weights.contains(&input.name))
        .chain(&graph.outputs);
    if opset.is_some_and(|opset| opset < OLDEST_OPSET) {
        Some("it runs no opset before 7; convert the model with onnx.version_converter")
    } else if !ports.filter_map(|port| port.value_type.as_ref()).all(is_held) {
        Some(FOREIGN_PORTS)
    } else {
        None
    }
}

/// The whole model as one foreign step, or why it cannot be one. `imported` lists its inputs and outputs.
pub(super) fn whole_model(model: Model, imported: &Body) -> Result<Body, &'static str> {
    let mut ports = imported.inputs.infos.iter().chain(&imported.outputs.infos);
    if ports.any(|info| info.dtype.is_none()) {
        return Err(FOREIGN_PORTS);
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
        label: "model".into(),
        input_names: body.inputs.names().map(String::from).collect(),
        output_names: body.outputs.names().map(String::from).collect(),
        model: Model {
            ir_version: model.ir_version.max(OLDEST_IR_VERSION),
            ..model
        },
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
    Ok(body)
}
