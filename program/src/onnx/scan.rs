//! `Scan`, as a loop whose body picks its trip's slice of each scanned input.

use smallvec::smallvec;

use super::attributes::{Attributes, Parsed};
use super::control::misfit;
use super::error::Refusal;
use super::import::{Imported, Importer, Vars};
use super::schema::{Graph, Node};
use super::scope::Kind;
use crate::lower::{self, Context, Lowered, Lowering, invalid, resolve_axis, to_size};
use crate::source::{Action, Program, ValueInfo, VarId};
use crate::tensor::{DType, Scalar, Tensor};

pub(super) struct Scan<'a> {
    body: &'a Graph,
    inputs: Vec<Walk>,
    outputs: Vec<Walk>,
}

/// The axis that a scanned input or output runs along, and which way.
#[derive(Clone, Copy)]
struct Walk {
    axis: i64,
    is_reversed: bool,
}

impl<'a> Scan<'a> {
    pub fn read(node: &Attributes<'a>) -> Parsed<Self> {
        let body = node.require("body", Attributes::graph)?;
        let scanned = to_size(node.require("num_scan_inputs", Attributes::optional_int)?)?;
        let carried = node
            .node
            .inputs
            .len()
            .checked_sub(scanned)
            .filter(|_| scanned > 0);
        let Some(stacked) = carried.and_then(|carried| body.outputs.len().checked_sub(carried)) else {
            return Err(Refusal::invalid(format!(
                "it cannot scan {scanned} of its inputs"
            )));
        };
        let walks = |side: &str, count: usize| {
            let [axes, directions] =
                ["axes", "directions"].map(|list| node.ints(&format!("scan_{side}_{list}")));
            if [&axes, &directions]
                .into_iter()
                .flatten()
                .any(|list| list.len() != count)
            {
                return Err(Refusal::invalid(format!(
                    "it needs {count} {side} axes and directions"
                )));
            }
            let walk = |at: usize| Walk {
                axis: axes.as_ref().map_or(0, |axes| axes[at]),
                is_reversed: directions.as_ref().is_some_and(|directions| directions[at] != 0),
            };
            Ok((0..count).map(walk).collect())
        };
        Ok(Self {
            body,
            inputs: walks("input", scanned)?,
            outputs: walks("output", stacked)?,
        })
    }
}

impl Importer<'_> {
    pub fn scan(&mut self, node: &Node, mut inputs: Vars, scan: &Scan<'_>) -> Imported {
        let (body, carried) = (scan.body, inputs.len() - scan.inputs.len());
        if body.inputs.len() != inputs.len()
            || body.outputs.len() < node.outputs.len()
            || inputs.contains(&None)
        {
            let (takes, gives) = (body.inputs.len(), body.outputs.len());
            return Err(misfit(
                node,
                format!(
                    "it has {} inputs, and its body takes {takes} and gives {gives}",
                    inputs.len()
                ),
            ));
        }
        let scanned: Vars = inputs.drain(carried..).collect();
        let walks = scan.inputs.clone();
        let trips = self.add_step(node, lower::single(move |cx| count_trips(cx, &walks)), scanned);

        self.scopes.open(Kind::Program)?;
        let [trip, condition] = ["trip", "condition"].map(|name| self.add_hidden_input(name));
        let states: Vec<_> = body.inputs[..carried]
            .iter()
            .map(|state| self.add_hidden_input(&state.name))
            .collect();
        let mut slices = Vec::new();
        for (name, &walk) in node.inputs[carried..].iter().zip(&scan.inputs) {
            let whole = self.scopes.resolve(name, node.label())?;
            slices.push(self.add_step(
                node,
                lower::single(move |cx| pick_slice(cx, walk)),
                smallvec![whole, Some(trip)],
            ));
        }
        self.initializers(body, false)?;
        for (declared, var) in body.inputs.iter().zip(states.into_iter().chain(slices)) {
            self.scopes.bind(&declared.name, Some(var));
        }
        self.scopes.body().outputs.push(untyped("condition"), condition);
        self.nodes(&body.nodes)?;
        self.outputs(body)?;
        let draft = self.scopes.close_program();

        inputs.insert_many(0, [Some(trips), None]);
        inputs.extend(draft.captured.into_iter().map(Some));
        let results: Vec<_> = body
            .outputs
            .iter()
            .map(|_| Some(self.scopes.body().add_variable("scan".into(), None, false)))
            .collect();
        let (source, body) = (self.source(node), Program::new(draft.body));
        self.push(node, source, Action::Loop { body, carried }, inputs, &results);
        let outputs = self.define_outputs(node);
        for (position, (output, result)) in outputs.into_iter().zip(results).enumerate() {
            let lowering = match position.checked_sub(carried).map(|at| scan.outputs[at]) {
                Some(walk) => lower::single(move |cx| lay_out(cx, walk)),
                None => super::operators::identity(),
            };
            self.push(
                node,
                source,
                Action::Lower(lowering),
                smallvec![result],
                &[output],
            );
        }
        Ok(())
    }

    /// Appends a step of the node's with one result, which has no name.
    fn add_step(&mut self, node: &Node, lowering: Lowering, inputs: Vars) -> VarId {
        let (source, result) = (
            self.source(node),
            self.scopes.body().add_variable("scan".into(), None, false),
        );
        self.push(node, source, Action::Lower(lowering), inputs, &[Some(result)]);
        result
    }

    fn add_hidden_input(&mut self, name: &str) -> VarId {
        let var = self.scopes.variable(name, None);
        self.scopes.body().inputs.push(untyped(name), var);
        var
    }
}

fn untyped(name: &str) -> ValueInfo {
    ValueInfo {
        name: name.into(),
        dtype: None,
        dims: None,
    }
}

fn count_trips(cx: &Context<'_>, walks: &[Walk]) -> Lowered {
    let mut lengths = Vec::new();
    for (x, walk) in cx.all_inputs()?.iter().zip(walks) {
        lengths.push(x.shape()[resolve_axis(walk.axis, x.rank())?]);
    }
    if lengths.iter().any(|&length| length != lengths[0]) {
        invalid!("the inputs that it scans have the lengths {lengths:?}, which must be equal");
    }
    Ok(cx.varying(Tensor::from_scalar(Scalar::from_i128(
        DType::I64,
        lengths[0] as i128,
    ))))
}

fn pick_slice(cx: &Context<'_>, walk: Walk) -> Lowered {
    let whole = cx.input(0)?;
    let axis = resolve_axis(walk.axis, whole.rank())?;
    let whole = if walk.is_reversed {
        cx.flip(whole, axis)
    } else {
        whole.clone()
    };
    cx.take(&whole, axis, cx.input(1)?)
}

fn lay_out(cx: &Context<'_>, walk: Walk) -> Lowered {
    let stacked = cx.input(0)?;
    let ordered = if walk.is_reversed {
        cx.flip(stacked, 0)
    } else {
        stacked.clone()
    };
    Ok(cx.move_axis(&ordered, 0, resolve_axis(walk.axis, stacked.rank())?))
}
