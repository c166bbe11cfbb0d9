//! The steps that a gradient goes back through.
//!
//! A gradient is worked out from the primitives of one graph. In a program's first stage, the forward pass is in that
//! graph already. In a later stage it is lowered again, along the branches that were taken.

use super::staging::Staging;
use super::{Action, Body, Step, VarId};
use crate::gradient::{self, FIRST_SUBJECT, Gradient};
use crate::lower::{Lowered, Outputs, Stop, invalid};

impl Body {
    /// Marks what gradients are taken with respect to and go back through, and keeps alive what their forward passes read.
    pub(super) fn prepare_gradients(&mut self) {
        for position in 0..self.steps.len() {
            let Action::Gradient(gradient) = self.steps[position].action else {
                continue;
            };
            let mut inputs = self.steps[position].inputs.clone();
            inputs.truncate(FIRST_SUBJECT + gradient.count);
            for var in inputs[FIRST_SUBJECT..].iter().flatten() {
                self.variables[var.index()].is_watched = true;
            }
            for (step, _) in self
                .steps
                .iter()
                .zip(self.forward_pass(position, gradient))
                .filter(|(_, is_in)| *is_in)
            {
                inputs.extend(step.inputs.iter().chain(&step.outputs).copied());
                for var in step.outputs.iter().flatten() {
                    self.variables[var.index()].is_differentiated = true;
                }
            }
            self.steps[position].inputs = inputs;
        }
    }

    /// For each step before a gradient's, whether it lies between the subjects and the result, or branches around one
    /// that does.
    fn forward_pass(&self, position: usize, gradient: Gradient) -> Vec<bool> {
        let (steps, own) = (&self.steps[..position], &self.steps[position]);
        let any_of = |vars: &[Option<VarId>], set: &[bool]| vars.iter().flatten().any(|var| set[var.index()]);
        let insert = |vars: &[Option<VarId>], set: &mut [bool]| {
            for var in vars.iter().flatten() {
                set[var.index()] = true;
            }
        };
        let (mut depends, mut is_needed) = (
            vec![false; self.variables.len()],
            vec![false; self.variables.len()],
        );
        insert(&own.inputs[FIRST_SUBJECT..][..gradient.count], &mut depends);
        for step in steps {
            if any_of(&step.inputs, &depends) {
                insert(&step.outputs, &mut depends);
            }
        }
        insert(&own.inputs[..1], &mut is_needed);
        let (mut is_in, mut next_in) = (vec![false; position], position);
        for (at, step) in steps.iter().enumerate().rev() {
            is_in[at] = match step.action {
                Action::Branch { end, .. } | Action::Jump(end) => next_in < end,
                _ => any_of(&step.inputs, &depends) && any_of(&step.outputs, &is_needed),
            };
            if is_in[at] {
                insert(&step.inputs, &mut is_needed);
                next_in = at;
            }
        }
        is_in
    }
}

impl<'a> Staging<'a> {
    pub(super) fn gradients(&mut self, step: &'a Step, gradient: Gradient) -> Lowered<Outputs> {
        if self.cx.is_padding() {
            return Err(Stop::Unpadded);
        }
        if !self.is_first {
            let position = self.position;
            let outcome = self.lower_forward_pass(step, gradient);
            self.position = position;
            outcome?;
            self.enter(step)?;
        }
        gradient::lower(&self.cx, gradient, &self.program.0.body.opaque_gradients)
    }

    fn lower_forward_pass(&mut self, own: &'a Step, gradient: Gradient) -> Lowered<()> {
        let contents = &self.program.0;
        let is_in = contents.body.forward_pass(self.position, gradient);
        for &var in own.inputs[FIRST_SUBJECT..][..gradient.count].iter().flatten() {
            if let Some(operand) = self.cx.get(var).cloned() {
                self.set(var, operand)?;
            }
        }
        self.position = 0;
        while let Some(&is_in) = is_in.get(self.position) {
            let step = &contents.body.steps[self.position];
            // Masks, indices and sizes have no gradient, so they are kept as they were found.
            let is_kept = |var: &VarId| self.cx.get(*var).is_some_and(|known| !known.dtype.is_float());
            if !is_in || !step.outputs.is_empty() && step.outputs.iter().flatten().all(is_kept) {
                self.position += 1;
                continue;
            }
            let source = &contents.sources[step.source.0 as usize];
            let outcome = match step.action {
                Action::Gradient(_) => {
                    invalid!("a gradient of a gradient must lie in the program's first stage")
                }
                _ => self.take_step(step),
            };
            match outcome {
                Ok(None) => {}
                Ok(Some(_)) | Err(Stop::Needs(_)) => {
                    invalid!("{} `{}` has no gradient", source.operator, source.name)
                }
                Err(stop) => return Err(stop),
            }
        }
        Ok(())
    }
}
