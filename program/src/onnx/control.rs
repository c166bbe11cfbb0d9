//! Branches, loops and calls of a model's own functions.

use smallvec::smallvec;

use super::LoadError;
use super::import::{Imported, Importer, Vars};
use super::schema::{Attribute, Function, Graph, Node};
use super::scope::Kind;
use crate::lower;
use crate::source::{Action, Program, ValueInfo};

pub(super) fn misfit(node: &Node, cause: String) -> LoadError {
    LoadError::Invalid(format!("{} `{}`: {cause}", node.operator, node.label()))
}

impl<'a> Importer<'a> {
    /// Lays both branches out in the list of steps, with jumps around them.
    pub fn branch(&mut self, node: &Node, inputs: Vars, branches: [&Graph; 2]) -> Imported {
        let source = self.source(node);
        let results: Vec<_> = node
            .outputs
            .iter()
            .map(|name| self.scopes.variable(name, None))
            .collect();
        let mut jumps = [0; 2];
        for (branch, (jump, inputs)) in branches.iter().zip(jumps.iter_mut().zip([inputs, smallvec![]])) {
            if branch.outputs.len() != results.len() {
                let counts = format!(
                    "it has {} outputs, and a branch has {}",
                    results.len(),
                    branch.outputs.len()
                );
                return Err(misfit(node, counts));
            }
            *jump = self.push(node, source, Action::Jump(0), inputs, &[]);
            self.scopes.open(Kind::Branch)?;
            self.initializers(branch, false)?;
            self.nodes(&branch.nodes)?;
            for (output, &result) in branch.outputs.iter().zip(&results) {
                let value = self.scopes.resolve_required(&output.name, node.label())?;
                self.assign(node, source, value, result);
            }
            self.scopes.close();
        }
        let steps = &mut self.scopes.body().steps;
        let end = steps.len();
        steps[jumps[0]].action = Action::Branch {
            otherwise: jumps[1] + 1,
            end,
        };
        steps[jumps[1]].action = Action::Jump(end);
        node.outputs
            .iter()
            .zip(results)
            .for_each(|(name, result)| self.scopes.bind(name, Some(result)));
        Ok(())
    }

    /// Makes the body a program of its own, which takes what it captures as further inputs.
    pub fn repeat(&mut self, node: &Node, mut inputs: Vars, body: &Graph) -> Imported {
        inputs.resize(inputs.len().max(2), None);
        let carried = inputs.len() - 2;
        let fits = body.inputs.len() == inputs.len() && body.outputs.len() > carried.max(node.outputs.len());
        if !fits || inputs[2..].contains(&None) {
            let (takes, gives) = (body.inputs.len(), body.outputs.len());
            return Err(misfit(
                node,
                format!("it carries {carried} values, and its body takes {takes} and gives {gives}"),
            ));
        }
        self.scopes.open(Kind::Program)?;
        self.initializers(body, false)?;
        for declared in &body.inputs {
            // A carried value may change its shape from one trip to the next.
            let info = ValueInfo {
                dims: None,
                ..self.value_info(declared, "input")?
            };
            let var = self.scopes.define(&declared.name, None);
            self.scopes.body().inputs.push(info, var);
        }
        // A body may declare the trip's number and the condition as lists of one element.
        for declared in &body.inputs[..2] {
            let rank = self
                .value_info(declared, "input")?
                .dims
                .map_or(0, |dims| dims.len());
            if rank > 0 {
                let (source, scalar) = (self.source(node), self.scopes.local(&declared.name));
                let listed = Some(self.scopes.define(&declared.name, None));
                let reshape = lower::single(move |cx| cx.reshape(cx.input(0)?, &vec![1; rank]));
                self.push(node, source, Action::Lower(reshape), smallvec![scalar], &[listed]);
            }
        }
        self.nodes(&body.nodes)?;
        self.outputs(body)?;
        let draft = self.scopes.close_program();
        inputs.extend(draft.captured.into_iter().map(Some));
        let (source, outputs) = (self.source(node), self.define_outputs(node));
        self.push(
            node,
            source,
            Action::Loop {
                body: Program::new(draft.body),
                carried,
            },
            inputs,
            &outputs,
        );
        Ok(())
    }

    /// Writes a function's nodes in place of the call.
    pub fn call(&mut self, node: &Node, function: &'a Function) -> Imported {
        if node.inputs.len() > function.inputs.len() || node.outputs.len() > function.outputs.len() {
            let (takes, gives) = (function.inputs.len(), function.outputs.len());
            return Err(misfit(
                node,
                format!("the function takes {takes} values and gives {gives}"),
            ));
        }
        let arguments = self.resolve_inputs(node)?;
        let mut nodes = function.nodes.clone();
        substitute(&mut nodes, &|name| {
            node.attributes
                .iter()
                .chain(&function.defaults)
                .find(|given| given.name == name)
        });
        self.scopes.open(Kind::Function)?;
        for (position, name) in function.inputs.iter().enumerate() {
            self.scopes.bind(name, arguments.get(position).copied().flatten());
        }
        let (outer_opsets, outer_prefix) = (
            std::mem::replace(&mut self.opsets, &function.opsets),
            self.prefix.len(),
        );
        self.prefix.extend([node.label(), "/"]);
        self.nodes(&nodes)?;
        self.opsets = outer_opsets;
        self.prefix.truncate(outer_prefix);
        let named = node
            .outputs
            .iter()
            .zip(&function.outputs)
            .filter(|(outer, _)| !outer.is_empty());
        let results =
            named.map(|(outer, inner)| Ok((outer, self.scopes.resolve_required(inner, node.label())?)));
        let results: Vec<_> = results.collect::<Imported<_>>()?;
        self.scopes.close();
        let source = self.source(node);
        for (name, value) in results {
            let result = self.scopes.define(name, None);
            self.assign(node, source, value, result);
        }
        Ok(())
    }
}

/// Replaces each attribute that refers to one of the call's. Where the call has none, the node has none.
fn substitute<'c>(nodes: &mut [Node], given: &dyn Fn(&str) -> Option<&'c Attribute>) {
    for node in nodes {
        node.attributes.retain_mut(|attribute| {
            if let Some(graph) = &mut attribute.graph {
                substitute(&mut graph.nodes, given);
            }
            if attribute.reference.is_empty() {
                return true;
            }
            let Some(value) = given(&attribute.reference) else {
                return false;
            };
            *attribute = Attribute {
                name: std::mem::take(&mut attribute.name),
                reference: String::new(),
                ..value.clone()
            };
            true
        });
    }
}
