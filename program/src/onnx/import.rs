//! Walks a model's graph and writes its program.

use std::collections::BTreeMap;
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::{SmallVec, smallvec};

use super::Folder;
use super::attributes::Attributes;
use super::error::Refusal;
use super::limits::{MOST_NODES, NEWEST_OPSET};
use super::operators::{self, Definition};
use super::schema::{self, Function, Graph, Model, Node, Opset, is_standard};
use super::scope::{Kind, Scopes};
use super::weights::Weights;
use super::{ImportOptions, LoadError, foreign, int4, order, pieces, sequences, tensors, types};
use crate::gradient::Gradient;
use crate::graph::SourceId;
use crate::source::{Action, Appended, Fingerprint, Program, Step, ValueInfo, VarId};

pub(super) type Imported<T = ()> = Result<T, LoadError>;
pub(super) type Vars = SmallVec<[Option<VarId>; 3]>;

pub(super) struct Importer<'a> {
    pub model: &'a Model,
    pub folder: Option<Folder<'a>>,
    pub scopes: Scopes,
    /// The operator sets of the graph or function that is being read.
    pub opsets: &'a [Opset],
    /// The labels of the function calls around the current node, each followed by a slash.
    pub prefix: String,
    functions: FxHashMap<(&'a str, &'a str, &'a str), &'a Function>,
    weights: Weights,
    /// The names of the model's 4-bit weights that are loaded.
    pub int4_weights: FxHashSet<String>,
    keep_foreign: bool,
    nodes_seen: usize,
    /// How many random operators have had each label.
    random_labels: FxHashMap<String, u64>,
    missing_operators: Missing,
    missing_types: Missing,
}

/// For each thing that placewise lacks, where it is first used and how often.
#[derive(Default)]
struct Missing(BTreeMap<String, (String, usize)>);

impl Missing {
    fn note(&mut self, what: String, place: String) {
        self.0.entry(what).or_insert((place, 0)).1 += 1;
    }

    fn describe(&self) -> Vec<String> {
        let line = |(what, (place, count)): (&String, &(String, usize))| match count {
            1 => format!("{what}, in {place}"),
            _ => format!("{what}, in {place} and {} more", count - 1),
        };
        self.0.iter().map(line).collect()
    }
}

pub(super) fn model(
    mut model: Model,
    weights: Weights,
    folder: Option<Folder<'_>>,
    options: &ImportOptions,
) -> Imported<Program> {
    if let Some(graph) = model.graph.as_ref().and_then(sequences::as_tensors) {
        model.graph = Some(graph);
    }
    let Some(graph) = &model.graph else {
        return Err(LoadError::NotOnnx("it has no graph".into()));
    };
    let functions = model.functions.iter().map(|function| {
        (
            (
                function.domain.as_str(),
                function.name.as_str(),
                function.overload.as_str(),
            ),
            function,
        )
    });
    let obstacle = foreign::obstacle(graph, standard_version(&model.opsets));
    let keep_foreign = options.keep_foreign && obstacle.is_none();
    let mut importer = Importer {
        model: &model,
        folder,
        scopes: Scopes::default(),
        opsets: &model.opsets,
        prefix: String::new(),
        functions: functions.collect(),
        weights,
        int4_weights: int4::dequantized_weights(graph),
        keep_foreign,
        nodes_seen: 0,
        random_labels: FxHashMap::default(),
        missing_operators: Missing::default(),
        missing_types: Missing::default(),
    };
    importer.scopes.open(Kind::Program)?;
    importer.initializers(graph, true)?;
    importer.model_inputs(graph)?;
    if keep_foreign {
        importer.nodes_and_pieces(graph)
    } else {
        importer.nodes(&graph.nodes)
    }?;
    importer.outputs(graph)?;
    let (operators, types) = (
        importer.missing_operators.describe(),
        importer.missing_types.describe(),
    );
    let is_lacking = !operators.is_empty() || !types.is_empty();
    let embedded = if is_lacking && keep_foreign {
        Some(importer.with_external_data(model.clone())?)
    } else {
        None
    };
    let mut body = importer.scopes.close_program().body;
    if is_lacking {
        let whole = match embedded {
            Some(model) => foreign::whole_model(model, &body).map_err(Some),
            None => Err(obstacle),
        };
        body = whole.map_err(|obstacle| LoadError::Unsupported {
            operators,
            types,
            obstacle,
        })?;
    }
    body.has_size_hints = true;
    body.header = super::header::read(&model, graph);
    body.metadata = super::header::metadata(&body.header, standard_version(&model.opsets));
    Ok(Program::new(body))
}

/// Of several imports of one domain, the highest counts.
fn standard_version(opsets: &[Opset]) -> Option<i64> {
    opsets
        .iter()
        .filter(|opset| is_standard(&opset.domain))
        .map(|opset| opset.version)
        .max()
}

impl<'a> Importer<'a> {
    /// Notes what placewise lacks and goes on, so that all of it is reported at once. Damage ends the import.
    pub fn refuse(&mut self, refusal: Refusal, kind: &str, name: &str) -> Imported {
        let place = format!("{kind} `{}{name}`", self.prefix);
        match refusal {
            Refusal::Form(form) => {
                let what = format!("{kind} {form}").trim_end().into();
                self.missing_operators
                    .note(what, format!("`{}{name}`", self.prefix));
            }
            Refusal::Type(what) => self.missing_types.note(what, place),
            Refusal::Invalid(cause) => return Err(LoadError::Invalid(format!("{place}: {cause}"))),
            Refusal::Load(error) => return Err(error),
        }
        Ok(())
    }

    pub fn initializers(&mut self, graph: &Graph, are_parameters: bool) -> Imported {
        for (position, stored) in graph.initializers.iter().enumerate() {
            let is_int4 = are_parameters && self.int4_weights.contains(&stored.name);
            if self.keep_foreign && are_parameters && !is_int4 && pieces::is_foreign_weight(stored) {
                continue;
            }
            let read_ahead = if are_parameters {
                self.weights.remove(&position)
            } else {
                None
            };
            let load = if is_int4 { int4::load } else { tensors::load };
            let tensor = match read_ahead.map_or_else(|| load(stored, self.folder), Ok) {
                Ok(tensor) => Some(tensor),
                Err(refusal) => self.refuse(refusal, "weight", &stored.name).map(|()| None)?,
            };
            let var = self.scopes.define(&stored.name, tensor);
            self.scopes.body().variables[var.index()].is_parameter = are_parameters;
        }
        for stored in graph
            .sparse_initializers
            .iter()
            .filter_map(|sparse| sparse.values.as_ref())
        {
            self.refuse(Refusal::Type("sparse tensor".into()), "weight", &stored.name)?;
            self.scopes.define(&stored.name, None);
        }
        Ok(())
    }

    pub fn value_info(&mut self, declared: &schema::ValueInfo, kind: &str) -> Imported<ValueInfo> {
        types::value_info(declared).or_else(|refusal| {
            self.refuse(refusal, kind, &declared.name)?;
            Ok(ValueInfo {
                name: declared.name.as_str().into(),
                dtype: None,
                dims: None,
            })
        })
    }

    fn model_inputs(&mut self, graph: &Graph) -> Imported {
        for declared in &graph.inputs {
            let (info, name) = (self.value_info(declared, "input")?, &declared.name);
            if info.dtype.is_none() && self.missing_types.0.is_empty() {
                return Err(LoadError::Invalid(format!("input `{name}` has no element type")));
            }
            match self.scopes.local(name) {
                Some(var) if self.scopes.body().variables[var.index()].is_parameter => {
                    self.scopes.body().optional_inputs.push(info, var);
                }
                Some(_) => return Err(LoadError::Invalid(format!("input `{name}` is listed twice"))),
                None if types::is_optional(declared) => {
                    let var = self.scopes.define(name, None);
                    self.scopes.body().optional_inputs.push(info, var);
                }
                None => {
                    let var = self.scopes.define(name, None);
                    self.scopes.body().inputs.push(info, var);
                }
            }
        }
        Ok(())
    }

    pub fn outputs(&mut self, graph: &Graph) -> Imported {
        for declared in &graph.outputs {
            let info = self.value_info(declared, "output")?;
            let var = self
                .scopes
                .resolve_required(&declared.name, "the list of outputs")?;
            self.scopes.body().outputs.push(info, var);
        }
        Ok(())
    }

    pub fn nodes(&mut self, nodes: &[Node]) -> Imported {
        self.count_nodes(nodes.len())?;
        order::sorted(nodes)?
            .into_iter()
            .try_for_each(|node| self.node(node))
    }

    pub fn count_nodes(&mut self, count: usize) -> Imported {
        self.nodes_seen += count;
        if self.nodes_seen > MOST_NODES {
            return Err(LoadError::Limit(format!(
                "the model has more than {MOST_NODES} nodes, which is the limit"
            )));
        }
        Ok(())
    }

    pub fn node(&mut self, node: &Node) -> Imported {
        if let Some(&function) = self
            .functions
            .get(&(&*node.domain, &*node.operator, &*node.overload))
        {
            return self.call(node, function);
        }
        let mut attributes = Attributes::new(node, self.standard_opset(node)?, self.folder);
        attributes.reads_int4 = node
            .inputs
            .first()
            .is_some_and(|name| self.int4_weights.contains(name));
        attributes.namesakes = self.random_labels.get(node.label()).copied().unwrap_or(0);
        match operators::define(&attributes) {
            Ok(definition) => {
                let (inputs, axis) = operators::appended_inputs(&attributes);
                for name in inputs.iter().filter_map(|&input| node.inputs.get(input)) {
                    let appended = self
                        .scopes
                        .resolve(name, node.label())?
                        .map(|var| Appended { var, axis });
                    self.scopes.body().appended.extend(appended);
                }
                self.add(node, definition)
            }
            Err(Refusal::Form(_)) if self.keep_foreign && foreign::gives_tensors(node) => {
                self.foreign(&[node], &[], &|_| true)
            }
            Err(refusal) => {
                let domain = if is_standard(&node.domain) {
                    String::new()
                } else {
                    format!("{}.", node.domain)
                };
                self.refuse(refusal, &format!("{domain}{}", node.operator), node.label())?;
                self.define_outputs(node);
                Ok(())
            }
        }
    }

    pub fn standard_opset(&self, node: &Node) -> Imported<i64> {
        match standard_version(self.opsets).or_else(|| standard_version(&self.model.opsets)) {
            _ if !is_standard(&node.domain) => Ok(0),
            Some(version) if version > NEWEST_OPSET => Err(LoadError::Limit(format!(
                "the model uses opset {version}, and this placewise knows up to {NEWEST_OPSET}; \
                 update placewise, or export for an older opset"
            ))),
            Some(version) => Ok(version),
            None => Err(LoadError::Invalid(
                "it names no opset, so the file may be truncated".into(),
            )),
        }
    }

    fn add(&mut self, node: &Node, definition: Definition<'_>) -> Imported {
        let mut inputs = self.resolve_inputs(node)?;
        let (source, action) = match definition {
            Definition::Constant(tensor) => {
                self.scopes
                    .define(node.outputs.first().map_or("", String::as_str), Some(tensor));
                return Ok(());
            }
            Definition::If { then, otherwise } => return self.branch(node, inputs, [then, otherwise]),
            Definition::Loop(body) => return self.repeat(node, inputs, body),
            Definition::Scan(scan) => return self.scan(node, inputs, &scan),
            Definition::Gradient(y) => {
                if !self.scopes.trip_counters().is_empty() {
                    return self.refuse(
                        Refusal::Form("inside a loop".into()),
                        &node.operator,
                        node.label(),
                    );
                }
                let gradient = Gradient {
                    count: inputs.len(),
                    are_independent: true,
                };
                inputs.insert_many(0, [Some(self.scopes.resolve_required(&y, node.label())?), None]);
                (self.source(node), Action::Gradient(gradient))
            }
            Definition::Plain(lowering) => (self.source(node), Action::Lower(lowering)),
            Definition::Staged(staged) => (self.source(node), Action::Staged(staged)),
            Definition::Absent => {
                self.define_outputs(node);
                return Ok(());
            }
            Definition::Random(lowering) => {
                *self.random_labels.entry(node.label().into()).or_default() += 1;
                inputs.resize(operators::FIRST_TRIP_COUNTER, None);
                inputs.extend(self.scopes.trip_counters().into_iter().map(Some));
                (self.source(node), Action::Lower(lowering))
            }
            Definition::Selection {
                arity,
                find,
                lowering,
            } => {
                if inputs.len() != arity {
                    let cause =
                        Refusal::invalid(format_args!("it takes {arity} inputs, and has {}", inputs.len()));
                    return self.refuse(cause, &node.operator, node.label());
                }
                let source = self.source(node);
                let found = self.scopes.body().add_variable("positions".into(), None, false);
                self.push(node, source, Action::Staged(find), inputs.clone(), &[Some(found)]);
                inputs.push(Some(found));
                (source, Action::Lower(lowering))
            }
        };
        let outputs = self.define_outputs(node);
        self.push(node, source, action, inputs, &outputs);
        Ok(())
    }

    pub fn resolve_inputs(&mut self, node: &Node) -> Imported<Vars> {
        node.inputs
            .iter()
            .map(|name| self.scopes.resolve(name, node.label()))
            .collect()
    }

    pub fn define_outputs(&mut self, node: &Node) -> Vars {
        node.outputs
            .iter()
            .map(|name| (!name.is_empty()).then(|| self.scopes.define(name, None)))
            .collect()
    }

    pub fn source(&mut self, node: &Node) -> SourceId {
        let name: Arc<str> = if self.prefix.is_empty() {
            node.label().into()
        } else {
            format!("{}{}", self.prefix, node.label()).into()
        };
        self.scopes.body().add_source(name, node.operator.as_str().into())
    }

    /// Appends a step, and gives its position.
    pub fn push(
        &mut self,
        node: &Node,
        source: SourceId,
        action: Action,
        inputs: Vars,
        outputs: &[Option<VarId>],
    ) -> usize {
        let steps = &mut self.scopes.body().steps;
        steps.push(Step {
            action,
            inputs,
            outputs: outputs.into(),
            source,
            signature: signature(node),
        });
        steps.len() - 1
    }

    /// Appends a step that gives `to` the value of `from`.
    pub fn assign(&mut self, node: &Node, source: SourceId, from: VarId, to: VarId) {
        self.push(
            node,
            source,
            Action::Lower(operators::identity()),
            smallvec![Some(from)],
            &[Some(to)],
        );
    }
}

fn signature(node: &Node) -> u64 {
    let mut hash = Fingerprint::new();
    hash.bytes(node.operator.as_bytes());
    for attribute in node
        .attributes
        .iter()
        .filter(|attribute| attribute.graph.is_none())
    {
        hash.bytes(&prost::Message::encode_to_vec(attribute));
    }
    hash.finish()
}
