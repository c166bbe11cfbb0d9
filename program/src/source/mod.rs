//! A program as its author gave it: operators over values whose sizes are still symbols.
//!
//! [`Program::lower`] turns it into a [`Graph`](crate::graph::Graph) for one set of shapes, a stage at a time.

mod blame;
mod body;
mod check;
mod evaluate;
mod fingerprint;
mod gradients;
mod handover;
mod header;
mod padding;
mod signature;
mod stage;
mod staging;
mod unrolling;

use std::collections::BTreeMap;
use std::fmt;
use std::sync::{Arc, OnceLock};

pub(crate) use body::{Action, Body, Ports, Step, VarId};
pub use check::InputError;
pub use evaluate::EvaluateError;
pub(crate) use fingerprint::Fingerprint;
pub use header::Header;
pub(crate) use padding::Appended;
pub use padding::{Cache, Extent, Extents, PaddedResults, Padding};
pub(crate) use signature::describe_dims;
pub use signature::{Dim, ValueInfo};
pub use stage::{Cursor, End, ForeignCall, Guards, HostCall, InputLayout, Loop, LowerError, Place, Stage};

use crate::graph::{FoldCache, Source};
use crate::lower::Lowering;
use crate::tensor::Tensor;

/// An immutable program. Clones share it.
#[derive(Clone)]
pub struct Program(Arc<Contents>);

struct Contents {
    body: Body,
    sources: Arc<[Source]>,
    liveness: body::Liveness,
    folds: Arc<FoldCache>,
    fingerprint: OnceLock<u64>,
}

impl Program {
    pub(crate) fn new(mut body: Body) -> Self {
        if body.sources.is_empty() {
            body.add_source("outputs".into(), "Identity".into());
        }
        body.prepare_gradients();
        let sources = std::mem::take(&mut body.sources).into();
        Self::assemble(body, sources, Arc::default())
    }

    /// A loop's body that is one operator. `lowering` reads `input_count` inputs, and gives `output_count` outputs.
    pub(crate) fn of_one_step(
        operator: Source,
        input_count: usize,
        output_count: usize,
        lowering: Lowering,
    ) -> Self {
        let mut body = Body::default();
        let mut ports = |count: usize| {
            let mut ports = Ports::default();
            for _ in 0..count {
                let (name, dtype, dims) = (operator.name.clone(), None, None);
                let var = body.add_variable(name.clone(), None, false);
                ports.push(ValueInfo { name, dtype, dims }, var);
            }
            ports
        };
        let (inputs, outputs) = (ports(input_count), ports(output_count));
        let step = Step {
            action: Action::Lower(lowering),
            inputs: inputs.vars.iter().copied().map(Some).collect(),
            outputs: outputs.vars.iter().copied().map(Some).collect(),
            signature: Fingerprint::new().bytes(operator.name.as_bytes()).finish(),
            source: body.add_source(operator.name, operator.operator),
        };
        Self::new(Body {
            inputs,
            outputs,
            steps: vec![step],
            ..body
        })
    }

    fn assemble(body: Body, sources: Arc<[Source]>, folds: Arc<FoldCache>) -> Self {
        let liveness = body.liveness();
        Self(Arc::new(Contents {
            body,
            sources,
            liveness,
            folds,
            fingerprint: OnceLock::new(),
        }))
    }

    /// The same operators with another body, sharing what has been folded from the weights.
    fn with_body(&self, body: Body) -> Self {
        Self::assemble(body, self.0.sources.clone(), self.0.folds.clone())
    }

    /// Its body, with its sources, to be copied into another.
    pub(crate) fn to_body(&self) -> Body {
        Body {
            sources: self.0.sources.to_vec(),
            ..self.0.body.clone()
        }
    }

    /// The inputs that each call must give, in order.
    pub fn inputs(&self) -> &[ValueInfo] {
        &self.0.body.inputs.infos
    }

    /// Inputs that have a default. Each is a constant until [`Self::with_supplied`] names it.
    pub fn optional_inputs(&self) -> &[ValueInfo] {
        &self.0.body.optional_inputs.infos
    }

    pub fn outputs(&self) -> &[ValueInfo] {
        &self.0.body.outputs.infos
    }

    /// The model's own entries, and its `producer`, `graph`, `description` and `opset` where it has them.
    pub fn metadata(&self) -> &BTreeMap<String, String> {
        &self.0.body.metadata
    }

    pub fn header(&self) -> &Header {
        &self.0.body.header
    }

    pub fn operator_count(&self) -> usize {
        self.0.sources.len()
    }

    /// How many operators there are of each type, those in loop bodies included.
    pub fn operator_counts(&self) -> BTreeMap<Arc<str>, usize> {
        let mut counts = BTreeMap::new();
        for source in self.0.sources.iter() {
            *counts.entry(source.operator.clone()).or_default() += 1;
        }
        for step in &self.0.body.steps {
            if let Action::Loop { body, .. } = &step.action {
                for (operator, count) in body.operator_counts() {
                    *counts.entry(operator).or_default() += count;
                }
            }
        }
        counts
    }

    /// Whether any operator matches, those in loop bodies included.
    pub fn any_operator(&self, matches: &dyn Fn(&Source) -> bool) -> bool {
        let in_loop =
            |step: &Step| matches!(&step.action, Action::Loop { body, .. } if body.any_operator(matches));
        self.0.sources.iter().any(matches) || self.0.body.steps.iter().any(in_loop)
    }

    /// Names the operators, their wiring and their small constants, the same in every process. Of a large weight
    /// only the type and shape count, since its elements change no plan.
    pub fn fingerprint(&self) -> u64 {
        *self
            .0
            .fingerprint
            .get_or_init(|| fingerprint::of_body(&self.0.body))
    }

    /// The named weights.
    pub fn parameters(&self) -> impl Iterator<Item = (&str, &Tensor)> {
        let parameters = self
            .0
            .body
            .variables
            .iter()
            .filter(|variable| variable.is_parameter);
        parameters.filter_map(|variable| Some((&*variable.name, variable.constant.as_ref()?)))
    }

    /// The program with one parameter replaced by a tensor of the same type and shape.
    pub fn with_parameter(&self, name: &str, tensor: Tensor) -> Result<Self, InputError> {
        let Some((_, old)) = self.parameters().find(|(known, _)| *known == name) else {
            return Err(InputError::unknown(
                "parameter",
                name,
                self.parameters().map(|(name, _)| name),
            ));
        };
        if (old.dtype(), old.shape()) != (tensor.dtype(), tensor.shape()) {
            let describe = |tensor: &Tensor| format!("{} {:?}", tensor.dtype(), tensor.shape());
            let (expected, given) = (describe(old), describe(&tensor));
            return Err(InputError::Parameter {
                name: name.into(),
                expected,
                given,
            });
        }
        Ok(self.with_constant_replaced(name, old, &tensor))
    }

    fn with_constant_replaced(&self, name: &str, old: &Tensor, new: &Tensor) -> Self {
        let mut body = self.0.body.clone();
        let named = body
            .variables
            .iter_mut()
            .filter(|variable| *variable.name == *name);
        for constant in named.filter_map(|variable| variable.constant.as_mut()) {
            if constant.id() == old.id() {
                *constant = new.clone();
            }
        }
        for step in &mut body.steps {
            if let Action::Loop { body, .. } = &mut step.action {
                *body = body.with_constant_replaced(name, old, new);
            }
        }
        self.with_body(body)
    }

    /// The program with these optional inputs appended to its required ones.
    pub fn with_supplied(&self, names: &[&str]) -> Result<Self, InputError> {
        let mut body = self.0.body.clone();
        for name in names {
            let optional = &mut body.optional_inputs;
            let Some(position) = optional.position(name) else {
                return Err(InputError::unknown("optional input", name, optional.names()));
            };
            let (info, var) = (optional.infos.remove(position), optional.vars.remove(position));
            body.variables[var.index()].constant = None;
            body.inputs.push(info, var);
        }
        Ok(self.with_body(body))
    }

    /// The program with these outputs or intermediate values as its outputs. Work that they do not need is left out.
    pub fn select_outputs(&self, names: &[&str]) -> Result<Self, InputError> {
        let mut body = self.0.body.clone();
        let all = std::mem::take(&mut body.outputs);
        let visible = || {
            self.0
                .body
                .variables
                .iter()
                .zip(0..)
                .filter(|(variable, _)| variable.is_visible)
        };
        for &name in names {
            if let Some(position) = all.position(name) {
                body.outputs.push(all.infos[position].clone(), all.vars[position]);
            } else if let Some((variable, index)) = visible().find(|(variable, _)| *variable.name == *name) {
                body.outputs.push(
                    ValueInfo {
                        name: variable.name.clone(),
                        dtype: None,
                        dims: None,
                    },
                    VarId(index),
                );
            } else {
                let known = all.names().chain(visible().map(|(variable, _)| &*variable.name));
                return Err(InputError::unknown("value", name, known));
            }
        }
        Ok(self.with_body(body))
    }
}

impl fmt::Debug for Program {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("Program")
            .field("inputs", &self.inputs())
            .field("outputs", &self.outputs())
            .field("operators", &self.operator_count())
            .finish()
    }
}
