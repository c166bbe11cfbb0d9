//! ONNX's operators by name, and whole programs, as parts of a built program.

use super::sizes::{check_declared, shared};
use super::{Built, Kind, ProgramBuilder, Var, refuse};
use crate::graph::SourceId;
use crate::lower::{invalid, single};
use crate::onnx::{self, Attribute};
use crate::source::{Action, Appended, Body, Dim, Program, ValueInfo, VarId};
use crate::tensor::{DType, TensorId};

/// One use of an ONNX operator.
pub struct OnnxCall<'a> {
    pub operator: &'a str,
    pub attributes: &'a [(&'a str, Attribute)],
    pub inputs: &'a [Option<Var>],
    /// Integers that a random operator mixes into its seed, each by its low 32 bits.
    pub seeds: &'a [Var],
}

impl ProgramBuilder {
    /// The results' types and sizes are taken on trust.
    pub fn onnx(&mut self, call: OnnxCall<'_>, results: &[(DType, &[Dim])]) -> Built<Vec<Var>> {
        let OnnxCall {
            operator, attributes, ..
        } = call;
        let is_given: Vec<_> = call.inputs.iter().map(Option::is_some).collect();
        let applied = match onnx::apply(
            operator,
            &self.next_name(operator),
            attributes,
            &is_given,
            results.len(),
        ) {
            Ok(applied) => applied,
            Err(cause) => refuse!(operator, "{cause}"),
        };
        let mut inputs = call.inputs.to_vec();
        if let Some(first) = applied.first_seed_input {
            inputs.resize(first, None);
            inputs.extend(call.seeds.iter().copied().map(Some));
        }
        if let Some(find) = applied.find {
            let positions = vec![Kind {
                dtype: DType::I64,
                dims: vec![Dim::Unknown],
            }];
            let found =
                self.add_step_with_gaps(operator, "positions", &inputs, positions, Action::Staged(find))?;
            inputs.push(Some(found[0]));
        }
        let kinds = results
            .iter()
            .map(|&(dtype, dims)| Kind {
                dtype,
                dims: dims.into(),
            })
            .collect();
        self.add_step_with_gaps(
            operator,
            &format!("{attributes:?}"),
            &inputs,
            kinds,
            applied.action,
        )
    }

    /// The same value, once a call has shown that it has the type and sizes that were declared for it.
    pub fn checked(&mut self, operator: &str, value: Var) -> Built {
        let (kind, mut inputs) = (self.kind(value)?.clone(), vec![value]);
        let (sizes, declared) = (self.locate(operator, &kind.dims, &mut inputs)?, kind.clone());
        let lowering = single(move |cx| {
            let x = cx.input(0)?;
            if x.dtype != declared.dtype {
                invalid!("a result is {}, and was declared as {}", x.dtype, declared.dtype);
            }
            check_declared(&declared.dims, &sizes.resolve(cx)?, x.shape())?;
            cx.give_extents(|| Ok(cx.extents(0)))?;
            Ok(x.clone())
        });
        self.add(operator, "check", &inputs, kind, lowering)
    }

    /// Copies a program's steps in. `given` has its inputs, and values in place of any of its parameters.
    pub fn call(&mut self, program: &Program, given: &[(&str, Var)]) -> Built<Vec<Var>> {
        let (body, name) = (program.to_body(), self.next_name("Call"));
        let mut replaced = vec![None; body.variables.len()];
        for &(port, value) in given {
            let var = self.bind_port(&body, port, value)?;
            if replaced[var.index()].replace(value.id).is_some() {
                refuse!("Call", "`{port}` is given twice");
            }
        }
        let mut inputs = body.inputs.vars.iter().zip(&body.inputs.infos);
        if let Some((_, info)) = inputs.find(|(var, _)| replaced[var.index()].is_none()) {
            refuse!("Call", "no value was given for {info}");
        }
        let kinds = body
            .outputs
            .infos
            .iter()
            .map(declared_kind)
            .collect::<Built<Vec<_>>>()?;

        // Its own values cannot be reached from here, so their kinds are never asked for.
        let unreachable = Kind::scalar(DType::Bool);
        let mut vars = Vec::with_capacity(replaced.len());
        for (variable, given) in body.variables.into_iter().zip(replaced) {
            let own_name = format!("{name}/{}", variable.name);
            vars.push(given.unwrap_or_else(|| {
                self.add_variable(&own_name, variable.constant, unreachable.clone())
                    .id
            }));
        }
        let (first_step, first_source) = (self.body.steps.len(), self.body.sources.len());
        for source in body.sources {
            self.body
                .add_source(format!("{name}/{}", source.name).into(), source.operator);
        }
        for mut step in body.steps {
            step.move_jumps(first_step as isize);
            step.source = SourceId(step.source.0 + first_source as u32);
            for var in step.inputs.iter_mut().chain(&mut step.outputs).flatten() {
                *var = vars[var.index()];
            }
            self.body.steps.push(step);
        }
        let moved = |appended: &Appended| Appended {
            var: vars[appended.var.index()],
            ..*appended
        };
        self.body.appended.extend(body.appended.iter().map(moved));

        let mut results = Vec::new();
        for (var, kind) in body.outputs.vars.iter().zip(kinds) {
            let made = Var {
                builder: self.identity,
                id: vars[var.index()],
            };
            let identity = crate::lower::elementwise(single(|cx| cx.input(0).cloned()));
            let declared = self.add("Call", "output", &[made], kind, identity)?;
            results.push(self.checked("Call", declared)?);
        }
        Ok(results)
    }

    /// The input or parameter with a name, if it can take this value.
    fn bind_port(&self, body: &Body, name: &str, value: Var) -> Built<VarId> {
        let ports = [&body.inputs, &body.optional_inputs];
        let input = ports.iter().find_map(|ports| {
            ports
                .position(name)
                .map(|at| (ports.vars[at], ports.infos[at].clone()))
        });
        let parameter = || {
            let at = body
                .variables
                .iter()
                .position(|own| own.is_parameter && *own.name == *name)?;
            let tensor = body.variables[at].constant.as_ref()?;
            let dims = Some(tensor.shape().iter().copied().map(Dim::Fixed).collect());
            Some((
                VarId(at as u32),
                ValueInfo {
                    name: name.into(),
                    dtype: Some(tensor.dtype()),
                    dims,
                },
            ))
        };
        let Some((var, info)) = input.or_else(parameter) else {
            refuse!("Call", "the program has no input or parameter named `{name}`")
        };
        let kind = self.kind(value)?;
        let takes = |(wanted, given): (&Dim, &Dim)| {
            !matches!(wanted, Dim::Fixed(_)) || shared(wanted, given).is_some()
        };
        let has_shape =
            |dims: &Vec<Dim>| dims.len() == kind.dims.len() && dims.iter().zip(&kind.dims).all(takes);
        if info.dtype != Some(kind.dtype) || !info.dims.as_ref().is_none_or(has_shape) {
            refuse!("Call", "{info} cannot be given {}", kind.describe());
        }
        let constant = body.variables[var.index()].constant.as_ref();
        if constant.is_some_and(|tensor| is_held_by_a_loop(body, tensor.id()))
            && body.optional_inputs.position(name).is_none()
        {
            refuse!("Call", "`{name}` is read inside a loop, so it cannot be replaced");
        }
        Ok(var)
    }
}

/// A program's symbols are its own, so here they are unknown sizes.
fn declared_kind(info: &ValueInfo) -> Built<Kind> {
    let (Some(dtype), Some(dims)) = (info.dtype, &info.dims) else {
        refuse!(
            "Call",
            "the program does not declare the type and the axes of its output `{}`",
            info.name
        )
    };
    let own = |dim: &Dim| {
        if let Dim::Fixed(_) = dim {
            dim.clone()
        } else {
            Dim::Unknown
        }
    };
    Ok(Kind {
        dtype,
        dims: dims.iter().map(own).collect(),
    })
}

fn is_held_by_a_loop(body: &Body, tensor: TensorId) -> bool {
    body.steps.iter().any(|step| {
        let Action::Loop { body, .. } = &step.action else {
            return false;
        };
        let body = body.to_body();
        let is_it = |var: &VarId| {
            body.variables[var.index()]
                .constant
                .as_ref()
                .is_some_and(|own| own.id() == tensor)
        };
        let mut read = body
            .steps
            .iter()
            .flat_map(|step| step.inputs.iter().flatten())
            .chain(&body.outputs.vars);
        read.any(is_it) || is_held_by_a_loop(&body, tensor)
    })
}
