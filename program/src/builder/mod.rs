//! Builds a [`Program`] in code. Types and symbolic sizes are checked as each operator is added.

mod arithmetic;
mod calls;
mod control;
mod indexing;
mod movement;
mod sizes;

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

pub use calls::OnnxCall;
pub use control::{OpenBranch, OpenLoop};
pub use sizes::broadcast;

use crate::ProgramError;
use crate::lower::{self, Lowering, invalid};
use crate::source::{Action, Body, Dim, Fingerprint, Program, Step, ValueInfo, VarId};
use crate::tensor::{DType, MAX_RANK, Shape, Tensor};

/// A value of a program that is being built.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Var {
    builder: u32,
    id: VarId,
}

/// An operator whose operands do not go together.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{operator}: {cause}")]
pub struct BuildError {
    pub operator: String,
    pub cause: String,
}

type Built<T = Var> = Result<T, BuildError>;

/// Returns the error of an operator, with this cause.
macro_rules! refuse {
    ($operator:expr, $($cause:tt)*) => {
        return Err($crate::builder::BuildError { operator: $operator.to_string(), cause: format!($($cause)*) })
    };
}
use refuse;

/// What is known of a value before a call.
#[derive(Clone, Debug)]
struct Kind {
    dtype: DType,
    dims: Vec<Dim>,
}

pub struct ProgramBuilder {
    /// Tells this builder's values from another's.
    identity: u32,
    body: Body,
    kinds: Vec<Kind>,
    /// The symbols that no input has, each with a value of that length.
    derived: Vec<(Arc<str>, Var)>,
    /// The variables of branches and loop bodies that have ended.
    closed: Vec<Range<usize>>,
    /// The first variable of the innermost loop body that is being built.
    first_of_loop: Option<usize>,
    /// How many branches and loop bodies are being built.
    depth: usize,
}

/// Gives the shapes of an opaque operator's results from those of its operands.
pub type ShapeFunction = Arc<dyn Fn(&[&[usize]]) -> Result<Vec<Vec<usize>>, ProgramError> + Send + Sync>;

/// Work that only its owner can run.
pub struct Opaque<'a> {
    pub id: u32,
    pub name: &'a str,
    pub shapes: Option<ShapeFunction>,
    /// The id of the operator that gives its gradient.
    pub gradient: Option<u32>,
}

impl Default for ProgramBuilder {
    fn default() -> Self {
        static NEXT_IDENTITY: AtomicU32 = AtomicU32::new(0);
        Self {
            identity: NEXT_IDENTITY.fetch_add(1, Ordering::Relaxed),
            body: Body::default(),
            kinds: Vec::new(),
            derived: Vec::new(),
            closed: Vec::new(),
            first_of_loop: None,
            depth: 0,
        }
    }
}

impl ProgramBuilder {
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds the next input. With no axes it is a scalar argument, whose value is no part of any plan.
    pub fn input(&mut self, name: &str, dtype: DType, dims: &[Dim]) -> Built {
        self.check_new_name("input", name)?;
        self.check_is_outermost("input")?;
        check_rank("input", dims)?;
        let var = self.add_variable(
            name,
            None,
            Kind {
                dtype,
                dims: dims.to_vec(),
            },
        );
        self.body.inputs.push(self.info(name, var)?, var.id);
        Ok(var)
    }

    pub fn constant(&mut self, tensor: Tensor) -> Var {
        self.add_constant("constant", tensor)
    }

    /// A constant that [`Program::with_parameter`] can replace.
    pub fn parameter(&mut self, name: &str, tensor: Tensor) -> Built {
        self.check_new_name("parameter", name)?;
        let var = self.add_constant(name, tensor);
        self.body.variables[var.id.index()].is_parameter = true;
        Ok(var)
    }

    /// Without a shape function, each size of a result is fixed or a symbol.
    pub fn opaque(
        &mut self,
        Opaque {
            id,
            name,
            shapes: shape_function,
            gradient,
        }: Opaque<'_>,
        operands: &[Var],
        results: &[(DType, Vec<Dim>)],
    ) -> Built<Vec<Var>> {
        let (count, mut inputs) = (operands.len(), operands.to_vec());
        let mut shapes = Vec::new();
        for (dtype, dims) in results {
            if dims.contains(&Dim::Unknown) && shape_function.is_none() {
                refuse!(name, "each size of a result must be fixed or a symbol");
            }
            shapes.push((*dtype, self.locate(name, dims, &mut inputs)?));
        }
        let settings = format!("{id} {results:?}");
        let declared: Vec<_> = results.iter().map(|(_, dims)| dims.clone()).collect();
        let lowering = lower::several(move |cx| {
            let results = shapes
                .iter()
                .map(|(dtype, sizes)| Ok((*dtype, sizes.resolve(cx)?)));
            let mut results = results.collect::<lower::Lowered<Vec<(DType, Shape)>>>()?;
            let operands = &cx.all_inputs()?[..count];
            if let Some(shapes_of) = &shape_function {
                let found = shapes_of(&operands.iter().map(|x| x.shape()).collect::<Vec<_>>())?;
                if found.len() != results.len() {
                    invalid!(
                        "its shape function gives {} shapes for {} results",
                        found.len(),
                        results.len()
                    );
                }
                for (((_, shape), dims), found) in results.iter_mut().zip(&declared).zip(found) {
                    sizes::check_declared(dims, shape, &found)?;
                    *shape = found.into();
                }
            }
            Ok(cx.opaque(id, operands, &results)?.into())
        });
        self.body
            .opaque_gradients
            .extend(gradient.map(|gradient| (id, gradient)));
        let kinds = results.iter().map(|(dtype, dims)| Kind {
            dtype: *dtype,
            dims: dims.clone(),
        });
        self.add_step(name, &settings, &inputs, kinds.collect(), Action::Lower(lowering))
    }

    pub fn dtype(&self, value: Var) -> Built<DType> {
        Ok(self.kind(value)?.dtype)
    }

    pub fn dims(&self, value: Var) -> Built<&[Dim]> {
        Ok(&self.kind(value)?.dims)
    }

    /// Adds the next output.
    pub fn output(&mut self, name: &str, value: Var) -> Built<()> {
        self.check_is_outermost("output")?;
        if self.body.outputs.position(name).is_some() {
            refuse!("output", "the name `{name}` is taken");
        }
        self.body.outputs.push(self.info(name, value)?, value.id);
        Ok(())
    }

    pub fn finish(self) -> Built<Program> {
        if self.depth > 0 {
            refuse!("finish", "a branch or a loop's body failed to build");
        }
        if self.body.outputs.vars.is_empty() {
            refuse!("finish", "the program has no output");
        }
        Ok(Program::new(self.body))
    }

    fn next_name(&self, operator: &str) -> String {
        format!("{}_{}", operator.to_lowercase(), self.body.sources.len())
    }

    fn kind(&self, value: Var) -> Built<&Kind> {
        if value.builder != self.identity {
            refuse!("operand", "the value belongs to another builder");
        }
        if self.closed.iter().any(|scope| scope.contains(&value.id.index())) {
            refuse!(
                "operand",
                "the value belongs to a branch or a loop's body that has ended"
            );
        }
        Ok(&self.kinds[value.id.index()])
    }

    fn info(&self, name: &str, value: Var) -> Built<ValueInfo> {
        let Kind { dtype, dims } = self.kind(value)?.clone();
        Ok(ValueInfo {
            name: name.into(),
            dtype: Some(dtype),
            dims: Some(dims),
        })
    }

    fn check_is_outermost(&self, operator: &str) -> Built<()> {
        if self.depth > 0 {
            refuse!(operator, "it cannot be added inside a branch or a loop's body");
        }
        Ok(())
    }

    fn check_new_name(&self, operator: &str, name: &str) -> Built<()> {
        let mut parameters = self
            .body
            .variables
            .iter()
            .filter(|variable| variable.is_parameter);
        if self.body.inputs.position(name).is_some() || parameters.any(|parameter| *parameter.name == *name) {
            refuse!(operator, "the name `{name}` is taken");
        }
        Ok(())
    }

    fn add_constant(&mut self, name: &str, tensor: Tensor) -> Var {
        let kind = Kind {
            dtype: tensor.dtype(),
            dims: tensor.shape().iter().copied().map(Dim::Fixed).collect(),
        };
        self.add_variable(name, Some(tensor), kind)
    }

    fn add_variable(&mut self, name: &str, constant: Option<Tensor>, kind: Kind) -> Var {
        self.kinds.push(kind);
        Var {
            builder: self.identity,
            id: self.body.add_variable(name.into(), constant, true),
        }
    }

    /// Adds an operator with one result. `settings` spells out whatever else decides that result.
    fn add(
        &mut self,
        operator: &str,
        settings: &str,
        inputs: &[Var],
        result: Kind,
        lowering: Lowering,
    ) -> Built {
        Ok(self.add_step(operator, settings, inputs, vec![result], Action::Lower(lowering))?[0])
    }

    fn add_step(
        &mut self,
        operator: &str,
        settings: &str,
        inputs: &[Var],
        results: Vec<Kind>,
        action: Action,
    ) -> Built<Vec<Var>> {
        let inputs: Vec<_> = inputs.iter().copied().map(Some).collect();
        self.add_step_with_gaps(operator, settings, &inputs, results, action)
    }

    /// The same for an operator whose optional inputs may be left out.
    fn add_step_with_gaps(
        &mut self,
        operator: &str,
        settings: &str,
        inputs: &[Option<Var>],
        results: Vec<Kind>,
        action: Action,
    ) -> Built<Vec<Var>> {
        inputs
            .iter()
            .flatten()
            .try_for_each(|&input| self.kind(input).map(drop))?;
        results
            .iter()
            .try_for_each(|result| check_rank(operator, &result.dims))?;
        let name = self.next_name(operator);
        let outputs: Vec<_> = results
            .into_iter()
            .map(|kind| self.add_variable(&name, None, kind))
            .collect();
        let step = Step {
            action,
            inputs: inputs.iter().map(|input| input.map(|input| input.id)).collect(),
            outputs: outputs.iter().map(|output| Some(output.id)).collect(),
            source: self.body.add_source(name.into(), operator.into()),
            signature: Fingerprint::new()
                .bytes(operator.as_bytes())
                .bytes(settings.as_bytes())
                .finish(),
        };
        self.body.steps.push(step);
        Ok(outputs)
    }
}

fn check_rank(operator: &str, dims: &[Dim]) -> Built<()> {
    if dims.len() > MAX_RANK {
        refuse!(
            operator,
            "a value has {} axes, and the limit is {MAX_RANK}",
            dims.len()
        );
    }
    Ok(())
}
