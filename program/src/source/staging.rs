//! Lowers a program's steps in order, until they end or one needs a value that is not computed yet.

use std::sync::Arc;

use super::handover::Handover;
use super::stage::{Buffer, Resumption};
use super::{
    Action, Cursor, End, Extents, ForeignCall, HostCall, InputLayout, Loop, LowerError, PaddedResults,
    Padding, Place, Program, Stage, Step, VarId,
};
use crate::graph::{GraphBuilder, Operand, Origin, SourceId};
use crate::lower::{Begun, Context, Lowered, Outputs, Staged, Stop, invalid};

use crate::tensor::{DType, Scalar, Tensor};

impl Program {
    /// Lowers the stage that begins at `cursor`, for arguments laid out like this.
    ///
    /// `read` gives the whole buffer of an argument whose contents decide a shape or a branch. A program's inputs
    /// should have passed [`Self::check_inputs`].
    pub fn lower<E: From<LowerError>>(
        &self,
        cursor: &Cursor,
        arguments: &[InputLayout],
        read: &mut dyn FnMut(usize) -> Result<Tensor, E>,
    ) -> Result<Stage, E> {
        let mut failure = None;
        let mut read = |argument| read(argument).map_err(|error| failure = Some(error)).ok();
        let stage = lower_stage(self, cursor, arguments, &mut read);
        stage.map_err(|error| failure.unwrap_or_else(|| error.into()))
    }
}

fn lower_stage(
    program: &Program,
    cursor: &Cursor,
    layouts: &[InputLayout],
    read: &mut dyn FnMut(usize) -> Option<Tensor>,
) -> Result<Stage, LowerError> {
    let graph = GraphBuilder::new(program.0.sources.clone(), &program.0.folds);
    let cx = Context::new(graph, read);
    let mut staging = Staging {
        program,
        layouts,
        cx,
        position: cursor.position(),
        handover: Handover::default(),
        is_first: cursor.is_start(),
        unrolled: None,
    };
    let (results, end) = staging
        .begin(cursor)
        .and_then(|()| staging.run())
        .map_err(|stop| staging.blame(stop))?;
    let padded = staging.finish_padded(&end).map_err(|stop| staging.blame(stop))?;
    let (graph, guards) = staging.cx.into_parts();
    let mut graph = graph.finish(&staging.handover.outputs).map_err(|cause| {
        let operator = program.0.sources[program.0.sources.len() - 1].clone();
        LowerError {
            operator,
            cause,
            inputs: String::new(),
        }
    })?;
    // An argument that is handed on must stay as it is.
    let is_handed_on = |input: usize| {
        results
            .iter()
            .any(|place| matches!(place, Place::Argument(at) if *at == input))
    };
    let may_change = |origin: &Origin| matches!(origin, Origin::Input(at) if !is_handed_on(*at));
    let values = &graph.values;
    graph
        .donated
        .retain(|input| matches!(end, End::Finished) && may_change(&values[input.index()].origin));
    Ok(Stage {
        graph,
        guards,
        results,
        end,
        padded,
    })
}

/// Where the next stage takes up the current step.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Resume {
    Before,
    /// The caller does a part of it.
    Within,
    /// The caller runs it.
    After,
}

pub(super) struct Staging<'a> {
    pub program: &'a Program,
    layouts: &'a [InputLayout],
    pub cx: Context<'a>,
    pub position: usize,
    pub handover: Handover,
    /// Whether the graph holds all that the program has computed so far.
    pub is_first: bool,
    /// The outermost loop that is being unrolled. `program` is then the innermost one's body.
    pub unrolled: Option<SourceId>,
}

impl<'a> Staging<'a> {
    fn begin(&mut self, cursor: &Cursor) -> Lowered<()> {
        let body = &self.program.0.body;
        let Some(resumption) = &cursor.resumption else {
            let symbol_count = cursor.padding().map_or(0, |padding| padding.capacities.len());
            if self.layouts.len() != body.inputs.vars.len() + symbol_count {
                invalid!(
                    "{} inputs were given for {}",
                    self.layouts.len(),
                    body.inputs.vars.len()
                );
            }
            for (layout, &var) in self.layouts.iter().zip(&body.inputs.vars) {
                let operand = self.add_argument(body.variables[var.index()].name.clone(), layout)?;
                self.set(var, operand)?;
            }
            return cursor
                .padding()
                .map_or(Ok(()), |padding| self.begin_padded(padding));
        };
        let mut arguments = Vec::with_capacity(self.layouts.len());
        let unnamed = self.program.0.sources[body.steps[self.position].source.0 as usize]
            .name
            .clone();
        for layout in self.layouts {
            arguments.push(self.add_argument(unnamed.clone(), layout)?);
        }
        for (var, buffer, view) in &resumption.live {
            let graph = self.cx.graph_mut();
            let whole = match buffer {
                Buffer::Argument(argument) => {
                    graph.set_name(
                        arguments[*argument].value,
                        body.variables[var.index()].name.clone(),
                    );
                    arguments[*argument].clone()
                }
                Buffer::Constant { tensor, varies: true } => graph.varying_constant(tensor.0.clone()),
                Buffer::Constant {
                    tensor,
                    varies: false,
                } => graph.constant(tensor.0.clone()),
            };
            self.cx.set(*var, whole.with_view(view.clone()));
        }
        resumption
            .first_returned
            .map_or(Ok(()), |first| self.accept_returned(&arguments[first..]))
    }

    fn begin_padded(&mut self, padding: &Padding) -> Lowered<()> {
        let (inputs, mut symbols) = (&self.program.0.body.inputs.vars, Vec::new());
        for layout in &self.layouts[inputs.len()..] {
            symbols.push(self.add_argument("extent".into(), layout)?);
        }
        self.cx.begin_padding(padding, inputs, symbols)
    }

    fn finish_padded(&mut self, end: &End) -> Lowered<Option<PaddedResults>> {
        if !self.cx.is_padding() {
            return Ok(None);
        }
        if !matches!(end, End::Finished) {
            return Err(Stop::Unpadded);
        }
        let check = self.cx.expectations()?;
        let mut extents = std::mem::take(&mut self.handover.extents);
        self.handover.outputs.extend(check.clone());
        extents.resize(self.handover.outputs.len(), Extents::new());
        Ok(Some(PaddedResults {
            extents,
            has_check: check.is_some(),
            headroom: self.cx.headroom(),
        }))
    }

    fn add_argument(&mut self, name: Arc<str>, layout: &InputLayout) -> Lowered {
        let InputLayout {
            dtype,
            view,
            buffer_len,
            is_donated,
        } = layout;
        if !view.fits(*buffer_len) {
            invalid!("the strides of `{name}` reach outside its {buffer_len} elements");
        }
        let shape = if view.is_whole(*buffer_len) {
            &view.shape[..]
        } else {
            std::slice::from_ref(buffer_len)
        };
        let argument = self.cx.graph_mut().input(name, *dtype, shape)?;
        if *is_donated {
            self.cx.graph_mut().donate(argument.value);
        }
        Ok(argument.with_view(view.clone()))
    }

    /// Binds the results of the loop, host function or foreign operator that the caller has run.
    fn accept_returned(&mut self, returned: &[Operand]) -> Lowered<()> {
        let program = self.program;
        let step = &program.0.body.steps[self.position];
        self.cx.graph_mut().set_source(step.source);
        let outputs = match &step.action {
            Action::Staged(staged) => {
                self.enter(step)?;
                staged.resume(&self.cx, returned)?
            }
            _ => returned.into(),
        };
        self.bind(step, outputs)?;
        self.position += 1;
        Ok(())
    }

    fn run(&mut self) -> Lowered<(Vec<Place>, End)> {
        let contents = &self.program.0;
        while let Some(step) = contents.body.steps.get(self.position) {
            if !contents.liveness.is_needed[self.position] {
                self.position += 1;
                continue;
            }
            let end = match self.take_step(step) {
                Ok(None) => continue,
                Ok(Some(end)) => end,
                Err(Stop::Needs(var)) => {
                    self.cx.make_dense(var)?;
                    End::Continue(self.cursor(Resume::Before))
                }
                Err(stop) => return Err(stop),
            };
            return Ok((std::mem::take(&mut self.handover.arguments), end));
        }
        Ok((
            self.places(contents.body.outputs.vars.iter().copied())?,
            End::Finished,
        ))
    }

    /// Moves past a step, or says how the stage ends at it.
    pub fn take_step(&mut self, step: &'a Step) -> Lowered<Option<End>> {
        self.enter(step)?;
        self.position = match &step.action {
            Action::Lower(lowering) => {
                let outputs = lowering(&self.cx)?;
                if !self.cx.bind_quantized() {
                    self.bind(step, outputs)?;
                }
                self.cx.bind_extents()?;
                self.position + 1
            }
            Action::Staged(staged) => match self.begin_staged(step, staged.as_ref())? {
                None => {
                    self.cx.bind_extents()?;
                    self.position + 1
                }
                end => return Ok(end),
            },
            Action::Branch { .. } if self.cx.number(0)?.bits() != 0 => self.position + 1,
            Action::Branch {
                otherwise: target, ..
            }
            | Action::Jump(target) => *target,
            Action::Loop { body, carried } => {
                self.check_loop_controls()?;
                match self.unroll(step, body, *carried)? {
                    Some(outputs) => self.bind(step, outputs)?,
                    None => return self.end_at_loop(step, body, *carried).map(Some),
                }
                self.position + 1
            }
            Action::Gradient(gradient) => {
                let outputs = self.gradients(step, *gradient)?;
                self.bind(step, outputs)?;
                self.position + 1
            }
            Action::Foreign(operator) => {
                let inputs = self.places(step.inputs.iter().flatten().copied())?;
                let call = ForeignCall {
                    operator: operator.clone(),
                    inputs,
                    next: self.cursor(Resume::After),
                };
                return Ok(Some(End::Foreign(Box::new(call))));
            }
        };
        self.cx.fold_read_arguments();
        Ok(None)
    }

    pub fn enter(&mut self, step: &'a Step) -> Lowered<()> {
        let variables = &self.program.0.body.variables;
        let mut outputs = step.outputs.iter().flatten();
        self.cx.is_differentiated =
            self.unrolled.is_some() || outputs.any(|var| variables[var.index()].is_differentiated);
        self.cx.enter(step, self.unrolled.unwrap_or(step.source));
        step.inputs
            .iter()
            .flatten()
            .try_for_each(|&var| self.bind_constant(var))
    }

    pub fn set(&mut self, var: VarId, mut operand: Operand) -> Lowered<()> {
        if self.program.0.body.variables[var.index()].is_watched {
            operand = self.cx.graph_mut().watch(&operand)?;
        }
        self.cx.set(var, operand);
        Ok(())
    }

    /// Says how the stage ends, unless the operator can be finished in it.
    fn begin_staged(&mut self, step: &Step, staged: &dyn Staged) -> Lowered<Option<End>> {
        let outputs = match staged.begin(&self.cx)? {
            Begun::Done(outputs) => outputs,
            Begun::Loop {
                body,
                trips,
                carried,
                captured,
            } => {
                let repeat = Loop {
                    body,
                    trips: Some(Place::Constant(Tensor::from_scalar(Scalar::of(trips as i64)))),
                    condition: None,
                    carried: self.places_of(&carried)?,
                    captured: self.places_of(&captured)?,
                    next: self.cursor(Resume::Within),
                };
                return Ok(Some(End::Loop(Box::new(repeat))));
            }
            Begun::Host { function, inputs }
                if inputs.iter().all(|input| self.cx.buffer_of(input).is_some()) =>
            {
                let known = inputs.iter().filter_map(|input| self.cx.known(input).transpose());
                let results = function(&known.collect::<Lowered<Vec<_>>>()?)?;
                let returned: Vec<_> = results
                    .into_iter()
                    .map(|result| self.cx.varying(result))
                    .collect();
                staged.resume(&self.cx, &returned)?
            }
            Begun::Host { function, inputs } => {
                let call = HostCall {
                    operator: self.cx.operator(),
                    function,
                    inputs: self.places_of(&inputs)?,
                    next: self.cursor(Resume::Within),
                };
                return Ok(Some(End::Host(Box::new(call))));
            }
        };
        self.bind(step, outputs)?;
        Ok(None)
    }

    fn places_of(&mut self, operands: &[Operand]) -> Lowered<Vec<Place>> {
        let place = |operand| Ok(self.handover.place(self.cx.graph_mut(), self.layouts, operand)?);
        operands.iter().map(place).collect()
    }

    fn check_loop_controls(&self) -> Lowered<()> {
        for (index, dtype, what) in [(0, DType::I64, "trip count"), (1, DType::Bool, "condition")] {
            if self
                .cx
                .optional(index)
                .is_some_and(|given| given.dtype != dtype || given.view.len() != 1)
            {
                invalid!("the {what} must be one {dtype}");
            }
        }
        Ok(())
    }

    fn end_at_loop(&mut self, step: &Step, body: &Program, carried: usize) -> Lowered<End> {
        let trips = self.places(step.inputs[0])?.pop();
        let condition = self.places(step.inputs[1])?.pop();
        let mut initial = self.places(step.inputs[2..].iter().flatten().copied())?;
        let captured = initial.split_off(carried);
        let next = self.cursor(Resume::After);
        Ok(End::Loop(Box::new(Loop {
            body: body.clone(),
            trips,
            condition,
            carried: initial,
            captured,
            next,
        })))
    }

    /// Constants join the graph when they are first read.
    pub fn bind_constant(&mut self, var: VarId) -> Lowered<()> {
        let variable = &self.program.0.body.variables[var.index()];
        if let Some(tensor) = variable.constant.as_ref().filter(|_| self.cx.get(var).is_none()) {
            let operand = self.cx.graph_mut().constant(tensor.clone());
            self.cx.graph_mut().set_name(operand.value, variable.name.clone());
            self.set(var, operand)?;
        }
        Ok(())
    }

    fn bind(&mut self, step: &Step, outputs: Outputs) -> Lowered<()> {
        if step.outputs.iter().skip(outputs.len()).any(Option::is_some) {
            invalid!(
                "it has {} outputs, and {} are asked for",
                outputs.len(),
                step.outputs.len()
            );
        }
        for (var, operand) in step.outputs.iter().zip(outputs) {
            if let Some(var) = var {
                self.set(*var, operand)?;
            }
        }
        Ok(())
    }

    fn places(&mut self, vars: impl IntoIterator<Item = VarId>) -> Lowered<Vec<Place>> {
        let place = |var| {
            self.bind_constant(var)?;
            let Some(operand) = self.cx.get(var).cloned() else {
                invalid!("a result is never computed")
            };
            if let Some(extents) = self.cx.extents_of(var) {
                return Ok(self.handover.padded_output(operand, extents));
            }
            Ok(self.handover.place(self.cx.graph_mut(), self.layouts, &operand)?)
        };
        vars.into_iter().map(place).collect()
    }

    /// Hands on all that later steps read.
    fn cursor(&mut self, resume: Resume) -> Cursor {
        let contents = &self.program.0;
        let mut live = Vec::new();
        for var in self.cx.set_variables() {
            let first_reader = self.position + usize::from(resume == Resume::After);
            if contents.liveness.read_until[var.index()] > first_reader
                && contents.body.variables[var.index()].constant.is_none()
                && let Some(operand) = self.cx.get(var).cloned()
            {
                live.push((
                    var,
                    self.handover.buffer(self.cx.graph_mut(), &operand),
                    operand.view,
                ));
            }
        }
        let first_returned = (resume != Resume::Before).then_some(self.handover.arguments.len());
        let resumption = Resumption {
            position: self.position,
            first_returned,
            live,
        };
        Cursor {
            resumption: Some(Arc::new(resumption)),
            padding: None,
        }
    }
}
