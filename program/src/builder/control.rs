//! Branches, loops and gradients. A caller opens a branch or a loop, builds what is inside, and closes it.

use std::collections::BTreeSet;

use super::sizes::shared;
use super::{Built, Kind, ProgramBuilder, Var, refuse};
use crate::gradient::Gradient;
use crate::lower::{elementwise, single};
use crate::source::{Action, Body, Ports, Program, Step, VarId};
use crate::tensor::{DType, Scalar, Tensor};

/// Where a branch or a loop's body began.
struct Scope {
    first_step: usize,
    first_variable: usize,
}

pub struct OpenBranch {
    scope: Scope,
    /// Once the first branch has ended, what it gives, and the position of the jump past the second.
    first: Option<(Vec<Kind>, usize)>,
}

pub struct OpenLoop {
    scope: Scope,
    /// The trip's number, the condition and the carried values, as the body sees them.
    inputs: Vec<Var>,
    initial: Vec<Var>,
    condition: Var,
    outer_first_of_loop: Option<usize>,
}

impl OpenLoop {
    pub fn carried(&self) -> &[Var] {
        &self.inputs[2..]
    }
}

impl ProgramBuilder {
    /// For each subject, the gradient of the sum of `y`, weighted by `upstream`.
    pub fn gradients(&mut self, y: Var, upstream: Option<Var>, subjects: &[Var]) -> Built<Vec<Var>> {
        let kinds = self.kinds_of(subjects)?;
        if let Some(other) = kinds
            .iter()
            .chain([self.kind(y)?])
            .find(|kind| !kind.dtype.is_float())
        {
            refuse!("Gradient", "only floats have gradients, not {}", other.describe());
        }
        if subjects
            .iter()
            .any(|x| self.first_of_loop.is_some_and(|first| x.id.index() < first))
        {
            refuse!(
                "Gradient",
                "in a loop's body, it must be with respect to values of that body"
            );
        }
        let inputs: Vec<_> = [Some(y), upstream]
            .into_iter()
            .chain(subjects.iter().copied().map(Some))
            .collect();
        let gradient = Gradient {
            count: subjects.len(),
            are_independent: false,
        };
        self.add_step_with_gaps("Gradient", "", &inputs, kinds, Action::Gradient(gradient))
    }

    pub fn open_branch(&mut self, condition: Var) -> Built<OpenBranch> {
        self.check_condition("If", condition)?;
        let scope = self.open();
        self.add_step("If", "", &[condition], Vec::new(), Action::Jump(0))?;
        Ok(OpenBranch { scope, first: None })
    }

    /// Ends the branch that is taken if the condition holds, and opens the other.
    pub fn switch_branch(&mut self, branch: &mut OpenBranch, results: &[Var]) -> Built<()> {
        let kinds = self.pass_on(results)?;
        self.add_step("If", "", &[], Vec::new(), Action::Jump(0))?;
        self.hide(&branch.scope);
        branch.first = Some((kinds, self.body.steps.len() - 1));
        Ok(())
    }

    pub fn close_branch(
        &mut self,
        OpenBranch { scope, first }: OpenBranch,
        results: &[Var],
    ) -> Built<Vec<Var>> {
        let ((then, jump), otherwise) = (first.expect("the branch was switched"), self.pass_on(results)?);
        let kinds: Option<Vec<_>> = then.iter().zip(&otherwise).map(|(a, b)| a.either(b)).collect();
        let Some(kinds) = kinds.filter(|_| then.len() == otherwise.len()) else {
            refuse!(
                "If",
                "one branch gives {}, and the other {}",
                list(&then),
                list(&otherwise)
            )
        };
        self.close(&scope);
        let (name, end) = (self.next_name("If"), self.body.steps.len());
        let results: Vec<_> = kinds
            .into_iter()
            .map(|kind| self.add_variable(&name, None, kind))
            .collect();
        let steps = &mut self.body.steps;
        for last in [jump, end] {
            for (step, result) in steps[last - results.len()..].iter_mut().zip(&results) {
                step.outputs.push(Some(result.id));
            }
        }
        steps[scope.first_step].action = Action::Branch {
            otherwise: jump + 1,
            end,
        };
        steps[jump].action = Action::Jump(end);
        Ok(results)
    }

    /// `condition` says whether to make the first trip.
    pub fn open_loop(&mut self, condition: Var, initial: &[Var]) -> Built<OpenLoop> {
        self.check_condition("While", condition)?;
        let (carried, scope) = (self.kinds_of(initial)?, self.open());
        let kinds = [DType::I64, DType::Bool]
            .map(Kind::scalar)
            .into_iter()
            .chain(carried);
        Ok(OpenLoop {
            inputs: kinds
                .map(|kind| self.add_variable("carried", None, kind))
                .collect(),
            outer_first_of_loop: self.first_of_loop.replace(scope.first_variable),
            initial: initial.into(),
            condition,
            scope,
        })
    }

    /// `goes_on` says whether to make another trip, with the values `next`.
    pub fn close_loop(&mut self, open: OpenLoop, goes_on: Var, next: &[Var]) -> Built<Vec<Var>> {
        self.check_condition("While", goes_on)?;
        let (before, after) = (self.kinds_of(open.carried())?, self.kinds_of(next)?);
        let agree = |a: &Kind, b: &Kind| a.dims.iter().zip(&b.dims).all(|(a, b)| shared(a, b).is_some());
        let pairs = before.iter().zip(&after);
        let kinds: Option<Vec<_>> = pairs.map(|(a, b)| a.either(b).filter(|_| agree(a, b))).collect();
        let Some(kinds) = kinds.filter(|_| before.len() == after.len()) else {
            refuse!(
                "While",
                "it carries {}, and its body gives {}",
                list(&before),
                list(&after)
            )
        };
        let outputs = [&[goes_on], next].concat();
        let mut steps = self.body.steps.split_off(open.scope.first_step);
        for step in &mut steps {
            step.move_jumps(-(open.scope.first_step as isize));
        }
        let captured = self.captured(&open.scope, &steps, &outputs);
        let body = Body {
            variables: self.body.variables.clone(),
            sources: self.body.sources.clone(),
            appended: self.body.appended.clone(),
            opaque_gradients: self.body.opaque_gradients.clone(),
            inputs: self.ports(&[&open.inputs[..], &captured].concat())?,
            outputs: self.ports(&outputs)?,
            steps,
            ..Body::default()
        };
        self.close(&open.scope);
        self.first_of_loop = open.outer_first_of_loop;
        let limit = self.constant(Tensor::from_scalar(Scalar::of(i64::MAX)));
        let inputs = [&[limit, open.condition], &open.initial[..], &captured].concat();
        let action = Action::Loop {
            body: Program::new(body),
            carried: next.len(),
        };
        self.add_step("While", "", &inputs, kinds, action)
    }

    /// What a loop's body reads from outside. It holds constants itself.
    fn captured(&self, scope: &Scope, steps: &[Step], outputs: &[Var]) -> Vec<Var> {
        let read = steps
            .iter()
            .flat_map(|step| step.inputs.iter().flatten().copied());
        let read: BTreeSet<_> = read
            .chain(outputs.iter().map(|output| output.id))
            .map(|id| id.0)
            .collect();
        let is_captured = |id: &VarId| {
            id.index() < scope.first_variable && self.body.variables[id.index()].constant.is_none()
        };
        let captured = read.into_iter().map(VarId).filter(is_captured);
        captured
            .map(|id| Var {
                builder: self.identity,
                id,
            })
            .collect()
    }

    fn ports(&self, vars: &[Var]) -> Built<Ports> {
        let mut ports = Ports::default();
        for &var in vars {
            let mut info = self.info(&self.body.variables[var.id.index()].name, var)?;
            // A carried value may change its shape from one trip to the next.
            info.dims = None;
            ports.push(info, var.id);
        }
        Ok(ports)
    }

    /// Adds a step for each of a branch's results. Their outputs are set once both branches are known.
    fn pass_on(&mut self, results: &[Var]) -> Built<Vec<Kind>> {
        for &result in results {
            let identity = Action::Lower(elementwise(single(|cx| cx.input(0).cloned())));
            self.add_step("Identity", "", &[result], Vec::new(), identity)?;
        }
        self.kinds_of(results)
    }

    fn kinds_of(&self, vars: &[Var]) -> Built<Vec<Kind>> {
        vars.iter().map(|&var| self.kind(var).cloned()).collect()
    }

    fn check_condition(&self, operator: &str, condition: Var) -> Built<()> {
        let kind = self.kind(condition)?;
        if kind.dtype != DType::Bool || kind.dims.iter().any(|dim| *dim != 1.into()) {
            refuse!(
                operator,
                "the condition must be one bool, not {}",
                kind.describe()
            );
        }
        Ok(())
    }

    fn open(&mut self) -> Scope {
        self.depth += 1;
        Scope {
            first_step: self.body.steps.len(),
            first_variable: self.kinds.len(),
        }
    }

    fn close(&mut self, scope: &Scope) {
        self.hide(scope);
        self.depth -= 1;
    }

    /// Ends the lives of the values and symbols that a scope has made so far.
    fn hide(&mut self, scope: &Scope) {
        self.closed.retain(|inner| inner.start < scope.first_variable);
        self.closed.push(scope.first_variable..self.kinds.len());
        self.derived
            .retain(|(_, holder)| holder.id.index() < scope.first_variable);
    }
}

fn list(kinds: &[Kind]) -> String {
    let described: Vec<_> = kinds.iter().map(Kind::describe).collect();
    format!("({})", described.join(", "))
}
