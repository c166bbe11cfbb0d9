//! Resolves names to variables, across branches, function calls and loop bodies.

use rustc_hash::FxHashMap;

use super::LoadError;
use super::limits::DEEPEST_NESTING;
use crate::source::{Body, ValueInfo, VarId};
use crate::tensor::Tensor;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    /// The model's graph or a loop's body, which becomes a program of its own.
    Program,
    /// Flattened into the program around it, whose names it sees.
    Branch,
    /// Flattened too, and sees no name from outside.
    Function,
}

/// A program that is being written.
#[derive(Default)]
pub(super) struct Draft {
    pub body: Body,
    /// The variables of the program around it that are its last inputs.
    pub captured: Vec<VarId>,
    /// This program's variable for each one of the program around it that it has read.
    inherited: FxHashMap<VarId, VarId>,
}

struct Scope {
    kind: Kind,
    /// `None` for a function's input that the call leaves out.
    names: FxHashMap<String, Option<VarId>>,
    /// The position of its program in [`Scopes::drafts`].
    draft: usize,
}

#[derive(Default)]
pub(super) struct Scopes {
    drafts: Vec<Draft>,
    scopes: Vec<Scope>,
}

impl Scopes {
    pub fn open(&mut self, kind: Kind) -> Result<(), LoadError> {
        if self.scopes.len() > DEEPEST_NESTING {
            return Err(LoadError::Limit(format!(
                "branches, loops and functions are nested more than {DEEPEST_NESTING} deep, or a function calls itself"
            )));
        }
        if kind == Kind::Program {
            self.drafts.push(Draft::default());
        }
        self.scopes.push(Scope {
            kind,
            names: FxHashMap::default(),
            draft: self.drafts.len() - 1,
        });
        Ok(())
    }

    /// Ends a branch or a function.
    pub fn close(&mut self) {
        self.scopes.pop();
    }

    pub fn close_program(&mut self) -> Draft {
        self.close();
        self.drafts.pop().unwrap_or_default()
    }

    pub fn body(&mut self) -> &mut Body {
        let innermost = self.drafts.len() - 1;
        &mut self.drafts[innermost].body
    }

    /// A variable that no name leads to yet.
    pub fn variable(&mut self, name: &str, constant: Option<Tensor>) -> VarId {
        let is_visible = self.scopes.len() == 1;
        self.body().add_variable(name.into(), constant, is_visible)
    }

    pub fn bind(&mut self, name: &str, var: Option<VarId>) {
        if let Some(scope) = self.scopes.last_mut() {
            scope.names.insert(name.into(), var);
        }
    }

    pub fn define(&mut self, name: &str, constant: Option<Tensor>) -> VarId {
        let var = self.variable(name, constant);
        self.bind(name, Some(var));
        var
    }

    /// The variable that the innermost scope itself has for a name.
    pub fn local(&self, name: &str) -> Option<VarId> {
        *self.scopes.last()?.names.get(name)?
    }

    /// `None` for an input that is left out.
    pub fn resolve(&mut self, name: &str, reader: &str) -> Result<Option<VarId>, LoadError> {
        if name.is_empty() {
            return Ok(None);
        }
        for scope in self.scopes.iter().rev() {
            if let Some(&var) = scope.names.get(name) {
                let draft = scope.draft;
                return Ok(var.map(|var| self.inherit(draft, var)));
            }
            if scope.kind == Kind::Function {
                break;
            }
        }
        Err(LoadError::Invalid(format!(
            "`{reader}` reads `{name}`, which nothing defines"
        )))
    }

    pub fn resolve_required(&mut self, name: &str, reader: &str) -> Result<VarId, LoadError> {
        self.resolve(name, reader)?
            .ok_or_else(|| LoadError::Invalid(format!("`{reader}` lacks a value that it needs")))
    }

    /// The trip numbers of the loops around the current node.
    pub fn trip_counters(&mut self) -> Vec<VarId> {
        let counter = |draft: usize| {
            let var = *self.drafts[draft].body.inputs.vars.first()?;
            Some((draft, var))
        };
        let counters: Vec<_> = (1..self.drafts.len()).filter_map(counter).collect();
        counters
            .into_iter()
            .map(|(draft, var)| self.inherit(draft, var))
            .collect()
    }

    /// Brings a variable of an outer program into the innermost one: a weight as itself, anything else as an input.
    fn inherit(&mut self, from: usize, mut var: VarId) -> VarId {
        for depth in from + 1..self.drafts.len() {
            let (outer, inner) = self.drafts.split_at_mut(depth);
            let (outer, inner) = (&outer[depth - 1].body, &mut inner[0]);
            var = *inner.inherited.entry(var).or_insert_with(|| {
                let variable = &outer.variables[var.index()];
                let constant = variable
                    .constant
                    .clone()
                    .filter(|_| !outer.optional_inputs.vars.contains(&var));
                let is_input = constant.is_none();
                let own = inner.body.add_variable(variable.name.clone(), constant, false);
                if is_input {
                    inner.body.inputs.push(
                        ValueInfo {
                            name: variable.name.clone(),
                            dtype: None,
                            dims: None,
                        },
                        own,
                    );
                    inner.captured.push(var);
                }
                own
            });
        }
        var
    }
}
