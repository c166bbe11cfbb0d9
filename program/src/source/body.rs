//! A program's flat list of steps, as the importer and the builder write it.

use std::collections::BTreeMap;
use std::sync::Arc;

use smallvec::SmallVec;

use super::{Program, ValueInfo};
use crate::gradient::Gradient;
use crate::graph::{Source, SourceId};
use crate::lower::{Lowering, Staged};
use crate::onnx::Foreign;
use crate::tensor::Tensor;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct VarId(pub u32);

#[derive(Clone)]
pub(crate) struct Variable {
    pub name: Arc<str>,
    pub constant: Option<Tensor>,
    pub is_parameter: bool,
    /// Whether the user can ask for it by name. A value inside a branch or a function is hidden.
    pub is_visible: bool,
    /// Whether a gradient is taken with respect to it.
    pub is_watched: bool,
    /// Whether a gradient goes back through the step that sets it.
    pub is_differentiated: bool,
}

/// Reads variables and sets others. Only the results of an `If` are set by two steps, one in each branch.
#[derive(Clone)]
pub(crate) struct Step {
    pub action: Action,
    /// `None` stands for an optional one that is left out.
    pub inputs: SmallVec<[Option<VarId>; 3]>,
    pub outputs: SmallVec<[Option<VarId>; 2]>,
    pub source: SourceId,
    /// A hash of the operator and its attributes.
    pub signature: u64,
}

#[derive(Clone)]
pub(crate) enum Action {
    Lower(Lowering),
    Staged(Arc<dyn Staged>),
    /// Goes to `otherwise` unless its input holds. Both branches are over at `end`.
    Branch {
        otherwise: usize,
        end: usize,
    },
    Jump(usize),
    /// Reads the trip count, the condition, `carried` initial values, and what the body captures.
    Loop {
        body: Program,
        carried: usize,
    },
    Foreign(Arc<Foreign>),
    Gradient(Gradient),
}

/// Inputs or outputs, each with its variable.
#[derive(Clone, Default)]
pub(crate) struct Ports {
    pub infos: Vec<ValueInfo>,
    pub vars: Vec<VarId>,
}

#[derive(Clone, Default)]
pub(crate) struct Body {
    pub variables: Vec<Variable>,
    pub steps: Vec<Step>,
    pub sources: Vec<Source>,
    pub inputs: Ports,
    pub optional_inputs: Ports,
    pub outputs: Ports,
    /// Whether the names of its sizes are only hints, as exporters give one name to sizes that may differ.
    pub has_size_hints: bool,
    pub appended: Vec<super::Appended>,
    /// For the number of an opaque operator, that of the one which gives its gradient.
    pub opaque_gradients: BTreeMap<u32, u32>,
    pub header: super::Header,
    pub metadata: BTreeMap<String, String>,
}

/// What the outputs need.
pub(super) struct Liveness {
    pub is_needed: Vec<bool>,
    /// For each variable, one past the last needed step that reads it.
    pub read_until: Vec<usize>,
}

impl VarId {
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

impl Step {
    /// Keeps its jumps right when its list of steps is moved by so many positions.
    pub fn move_jumps(&mut self, distance: isize) {
        let shift = |target: &mut usize| *target = target.wrapping_add_signed(distance);
        match &mut self.action {
            Action::Branch { otherwise, end } => {
                shift(otherwise);
                shift(end);
            }
            Action::Jump(end) => shift(end),
            _ => {}
        }
    }
}

impl Ports {
    pub fn push(&mut self, info: ValueInfo, var: VarId) {
        self.infos.push(info);
        self.vars.push(var);
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.infos.iter().map(|info| &*info.name)
    }

    pub fn position(&self, name: &str) -> Option<usize> {
        self.names().position(|known| known == name)
    }
}

impl Body {
    pub fn add_variable(&mut self, name: Arc<str>, constant: Option<Tensor>, is_visible: bool) -> VarId {
        self.variables.push(Variable {
            name,
            constant,
            is_parameter: false,
            is_visible,
            is_watched: false,
            is_differentiated: false,
        });
        VarId(self.variables.len() as u32 - 1)
    }

    pub fn add_source(&mut self, name: Arc<str>, operator: Arc<str>) -> SourceId {
        self.sources.push(Source { name, operator });
        SourceId(self.sources.len() as u32 - 1)
    }

    pub(super) fn liveness(&self) -> Liveness {
        let mut read_until = vec![0; self.variables.len()];
        self.outputs
            .vars
            .iter()
            .for_each(|var| read_until[var.index()] = usize::MAX);
        let mut is_needed = vec![false; self.steps.len()];
        let mut next_needed = usize::MAX;
        for (position, step) in self.steps.iter().enumerate().rev() {
            is_needed[position] = match step.action {
                Action::Branch { end, .. } => next_needed < end,
                Action::Jump(end) => next_needed < end,
                _ => step
                    .outputs
                    .iter()
                    .flatten()
                    .any(|var| read_until[var.index()] > 0),
            };
            if is_needed[position] {
                next_needed = position;
                for var in step.inputs.iter().flatten() {
                    read_until[var.index()] = read_until[var.index()].max(position + 1);
                }
            }
        }
        Liveness {
            is_needed,
            read_until,
        }
    }
}
