//! A call that is put together piece by piece.

use std::fmt;
use std::sync::Arc;

use placewise_placement::Plan;
use placewise_providers::contract::Span;
use smallvec::{SmallVec, smallvec};
use web_time::Instant;

use super::attempt::Request;
use super::compiled::CompiledFunction;
use super::port::Key;
use super::{Outputs, PortKey, fallback, inspect};
use crate::error::{Error, ErrorKind, Result};
use crate::execute::{Cancellation, Interrupts, OutputBuffer, ProfilingLevel};
use crate::planning::Goal;
use crate::tensor::{DType, Element, Input, Role, Source, Tensor, dtype_of};

/// Where an output goes, if not to the host among the [`Outputs`].
enum Target<'a> {
    Resident(Goal),
    Buffer(DType, &'a mut [u8]),
    /// It replaces the tensor that is given for this input.
    State(usize, &'a mut Tensor),
    /// It follows the tensor that is given for this input, which stays as it is.
    NextState(usize, &'a Tensor),
}

/// A call on its way to [`run`](Self::run) or [`plan`](Self::plan), which report any mistake in it.
///
/// Output buffers and state change only if the call succeeds.
///
/// ```
/// use placewise::{DType, Engine, Program, Tensor};
///
/// let mut builder = Program::builder();
/// let total = builder.input("total", DType::F64, &["n".into()])?;
/// let step = builder.input("step", DType::F64, &[])?;
/// let next = builder.add(total, step)?;
/// builder.output("next", next)?;
/// let count = Engine::auto().compile(&builder.finish()?)?;
///
/// let mut total = Tensor::new(&[0.0, 10.0], &[2])?;
/// for step in [1.0, 2.5] {
///     count.call().state("total", "next", &mut total).input("step", step).run()?;
/// }
/// assert_eq!(total.as_slice::<f64>()?, [3.5, 13.5]);
/// # Ok::<(), placewise::Error>(())
/// ```
#[must_use]
pub struct Call<'a> {
    function: &'a Arc<CompiledFunction>,
    inputs: SmallVec<[(usize, Input<'a>); 4]>,
    targets: SmallVec<[(usize, Target<'a>); 4]>,
    donated: Vec<(usize, Tensor)>,
    interrupts: Interrupts<'a>,
    profiling: ProfilingLevel,
    mistake: Option<Error>,
}

impl<'a> Call<'a> {
    #[inline]
    pub(super) fn new(function: &'a Arc<CompiledFunction>) -> Self {
        Self {
            function,
            inputs: SmallVec::new(),
            targets: SmallVec::new(),
            donated: Vec::new(),
            interrupts: Interrupts::default(),
            profiling: ProfilingLevel::Off,
            mistake: None,
        }
    }

    /// Gives one input.
    #[inline]
    pub fn input<'k>(mut self, input: impl Into<PortKey<'k>>, value: impl Into<Input<'a>>) -> Self {
        if let Some(position) = self.input_position(input.into()) {
            self.inputs.push((position, value.into()));
        }
        self
    }

    /// Gives a tensor up as an input, so that an output may take over its buffer. If that output is the input with some
    /// elements [replaced](crate::ProgramBuilder::put), only those are written, in a program with no control flow. On a
    /// device, [keep](Self::keep) the output too.
    ///
    /// If the call fails, the tensor is gone. A device's fault then ends the call, with no fallback.
    pub fn donate<'k>(mut self, input: impl Into<PortKey<'k>>, tensor: Tensor) -> Self {
        if let Some(position) = self.input_position(input.into()) {
            self.donated.push((position, tensor));
        }
        self
    }

    /// Gives `tensor` as an input, and replaces it with an output when the call has succeeded. The planner keeps all
    /// state in the memory where that is cheapest, so that it need not move between calls.
    pub fn state<'k>(
        mut self,
        input: impl Into<PortKey<'k>>,
        output: impl Into<PortKey<'k>>,
        tensor: &'a mut Tensor,
    ) -> Self {
        match self.input_position(input.into()) {
            Some(position) => self.target(output.into(), Target::State(position, tensor)),
            None => self,
        }
    }

    /// As [`state`](Self::state), for a tensor that others may hold: it stays as it is, and its successor is among the
    /// [`Outputs`].
    pub fn next_state<'k>(
        mut self,
        input: impl Into<PortKey<'k>>,
        output: impl Into<PortKey<'k>>,
        tensor: &'a Tensor,
    ) -> Self {
        match self.input_position(input.into()) {
            Some(position) => self.target(output.into(), Target::NextState(position, tensor)),
            None => self,
        }
    }

    /// Leaves an output where it is made, to feed another call or to be read later.
    pub fn keep<'k>(self, output: impl Into<PortKey<'k>>) -> Self {
        self.target(output.into(), Target::Resident(Goal::Anywhere))
    }

    /// Leaves an output on the device where it is wanted next. The plan counts the cost of getting it there.
    pub fn keep_on<'k>(mut self, output: impl Into<PortKey<'k>>, device: &str) -> Self {
        let devices = &self.function.engine.executor.devices;
        let memory = devices.named(device).and_then(|device| {
            if !devices.options.is_offline {
                devices.require(device.id)?;
            }
            Ok(device.memory)
        });
        match self.note(memory) {
            Some(memory) => self.target(output.into(), Target::Resident(Goal::In(memory))),
            None => self,
        }
    }

    /// Writes an output, row-major, into the caller's buffer, which must have its type and its number of elements.
    pub fn output_into<'k, T: Element>(self, output: impl Into<PortKey<'k>>, buffer: &'a mut [T]) -> Self {
        let span = Span {
            base: buffer.as_mut_ptr().expose_provenance(),
            offset: 0,
            bytes: size_of_val(buffer),
        };
        // SAFETY: the span is the borrowed slice, and only valid elements of the slice's own type are written to it.
        let bytes = unsafe { span.as_mut_slice() };
        self.target(output.into(), Target::Buffer(dtype_of::<T>(), bytes))
    }

    /// Ends the call with [`ErrorKind::Cancelled`](crate::ErrorKind::Cancelled) once the signal is given.
    pub fn cancellation(mut self, cancellation: &'a Cancellation) -> Self {
        self.interrupts.cancellation = Some(cancellation);
        self
    }

    /// The same for a signal that must be polled. `should_cancel` is asked on the calling thread, between steps and
    /// between trips, so it should be quick.
    pub fn cancel_when(mut self, should_cancel: &'a (dyn Fn() -> bool + Sync)) -> Self {
        self.interrupts.should_cancel = Some(should_cancel);
        self
    }

    /// Ends the call with [`ErrorKind::DeadlineExceeded`](crate::ErrorKind::DeadlineExceeded) at the first step or
    /// trip after this time. A call that has to plan also stops after lowering, after solving, or before its next
    /// kernel is compiled. What was solved and compiled by then is kept.
    pub fn deadline(mut self, deadline: Instant) -> Self {
        self.interrupts.deadline = Some(deadline);
        self
    }

    /// Times every step and transfer, for [`Outputs::plan`] and [`Outputs::timeline`]. Each is waited for, so the
    /// call is slower.
    pub fn record(mut self) -> Self {
        self.profiling = self.profiling.max(ProfilingLevel::Recorded);
        self
    }

    /// Records the call, and compares each region's result with the reference's. The first that differs ends it with
    /// [`ErrorKind::Mismatch`](crate::ErrorKind::Mismatch). It is very slow, and the times include the comparing.
    pub fn verify(mut self) -> Self {
        self.profiling = ProfilingLevel::Verified;
        self
    }

    /// Runs the call.
    pub fn run(mut self) -> Result<Outputs> {
        let mut outputs = self.with_request(fallback::run)?;
        for (position, target) in &self.targets {
            if let (Target::Buffer(dtype, buffer), Some(tensor)) = (target, &outputs.tensors[*position]) {
                check_buffer(&outputs.names.names[*position], tensor, *dtype, buffer)?;
            }
        }
        // Nothing can fail from here on.
        for (position, target) in self.targets {
            let output = &mut outputs.tensors[position];
            match target {
                Target::Buffer(_, buffer) => {
                    if let Some(tensor) = output.take() {
                        buffer.copy_from_slice(tensor.as_bytes()?);
                    }
                }
                Target::State(_, state) => {
                    if let Some(tensor) = output.take() {
                        *state = tensor;
                    }
                }
                _ => {}
            }
        }
        Ok(outputs)
    }

    /// The checked plan that this call would run, with every candidate that it was chosen from. Nothing runs, so
    /// placeholders will do. Of a program whose shapes depend on its data, it is the first stage's plan.
    pub fn plan(mut self) -> Result<Plan> {
        self.with_request(inspect::plan)
    }

    /// Plans and prepares this call without running it, so that the first like it is warm.
    pub fn prepare(mut self) -> Result<()> {
        self.with_request(inspect::prepare)
    }

    /// Puts the inputs and the outputs' targets in the program's order.
    #[inline]
    fn with_request<T>(
        &mut self,
        act: impl FnOnce(&Arc<CompiledFunction>, &Request<'_>) -> Result<T>,
    ) -> Result<T> {
        if let Some(mistake) = self.mistake.take() {
            return Err(mistake);
        }
        self.check_each_input_is_given_once()?;
        let mut inputs = SmallVec::<[Input<'_>; 16]>::new();
        inputs.resize(self.function.program.source().inputs().len(), Input::from(false));
        for (position, input) in &self.inputs {
            inputs[*position] = input.reborrow();
        }
        for (position, tensor) in &mut self.donated {
            // Verifying reads a region's operands after it has run.
            if self.profiling != ProfilingLevel::Verified {
                tensor.drop_padding()?;
                tensor.donate();
            }
            inputs[*position] = Input::from(&*tensor);
        }
        let output_count = if self.targets.is_empty() {
            0
        } else {
            self.function.output_names.names.len()
        };
        let mut goals: SmallVec<[Goal; 16]> = smallvec![Goal::HOST; output_count];
        let mut buffers: SmallVec<[_; 16]> = smallvec![None; output_count];
        for (position, target) in &mut self.targets {
            match target {
                Target::Resident(goal) => goals[*position] = *goal,
                Target::Buffer(dtype, buffer) => buffers[*position] = OutputBuffer::new(*dtype, buffer),
                Target::State(input, tensor) => {
                    goals[*position] = Goal::WithState;
                    inputs[*input] = Input(Source::Tensor(tensor, Role::State));
                }
                Target::NextState(input, tensor) => {
                    goals[*position] = Goal::WithState;
                    inputs[*input] = Input(Source::Tensor(tensor, Role::State));
                }
            }
        }
        let request = Request {
            inputs: &inputs,
            goals: &goals,
            buffers: &buffers,
            interrupts: self.interrupts,
            profiling: self.profiling,
        };
        act(self.function, &request)
    }

    #[inline]
    fn check_each_input_is_given_once(&self) -> Result<()> {
        let program = self.function.program.source();
        let state = self.targets.iter().filter_map(|(_, target)| match target {
            Target::State(position, _) | Target::NextState(position, _) => Some(*position),
            _ => None,
        });
        let given = self.inputs.iter().map(|(position, _)| *position).chain(state);
        let given = given.chain(self.donated.iter().map(|(position, _)| *position));
        let mut counts: SmallVec<[u32; 16]> = smallvec![0; program.inputs().len()];
        for position in given.clone() {
            counts[position] += 1;
        }
        if counts.iter().any(|&count| count != 1) {
            let names: Vec<_> = given.map(|position| &*program.inputs()[position].name).collect();
            program.check_names(&names).map_err(Error::input)?;
        }
        Ok(())
    }

    #[inline]
    fn input_position(&mut self, input: PortKey<'_>) -> Option<usize> {
        let program = self.function.program.source();
        self.note(match input.0 {
            Key::Name(name) => program.input_position(name).map_err(Error::input),
            Key::Position(_) => input.find("input", program.inputs().iter().map(|info| &*info.name)),
        })
    }

    fn target(mut self, output: PortKey<'_>, target: Target<'a>) -> Self {
        let Some(position) = self.note(self.function.output_names.position(output)) else {
            return self;
        };
        if self.targets.iter().any(|(taken, _)| *taken == position) {
            self.mistake.get_or_insert(Error::input(format_args!(
                "output {output} is sent to two places"
            )));
        } else {
            self.targets.push((position, target));
        }
        self
    }

    /// Keeps the first mistake for later.
    #[inline]
    fn note<T>(&mut self, outcome: Result<T>) -> Option<T> {
        match outcome {
            Ok(value) => Some(value),
            Err(mistake) => {
                self.mistake.get_or_insert(mistake);
                None
            }
        }
    }
}

/// Whether an output may be copied into a buffer of the caller's.
fn check_buffer(name: &str, tensor: &Tensor, dtype: DType, buffer: &[u8]) -> Result<()> {
    if tensor.dtype() != dtype || tensor.as_bytes()?.len() != buffer.len() {
        let (made, shape, given) = (tensor.dtype(), tensor.shape(), buffer.len() / dtype.size());
        return Err(Error::input(format_args!(
            "output {name:?} is {made} {shape:?}, but its buffer has {given} elements of {dtype}"
        )));
    }
    // A provider's safe code may have written any byte.
    if dtype == DType::Bool
        && let Err(error) = tensor.as_slice::<bool>()
    {
        return Err(Error::new(
            ErrorKind::DeviceFailed,
            format_args!("output {name:?}: {error}"),
        ));
    }
    Ok(())
}

impl fmt::Debug for Call<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("Call")
            .field("inputs", &self.inputs)
            .finish_non_exhaustive()
    }
}
