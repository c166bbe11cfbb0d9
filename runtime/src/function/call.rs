//! A call that is put together piece by piece.

use std::fmt;
use std::sync::Arc;
use std::time::Instant;

use placewise_placement::Plan;
use placewise_providers::contract::Span;
use smallvec::{SmallVec, smallvec};

use super::attempt::Request;
use super::{Cancellation, Compiled, Interrupts, Outputs};
use crate::engine::HOST;
use crate::planning::{Goal, Role};
use crate::script::{Attention, CallersBuffer};
use crate::tensor::{Source, dtype_of};
use crate::{DType, Element, Error, Input, Result, Tensor};

/// An input or an output, by name (`&str`) or by position (`usize`).
#[derive(Clone, Copy, Debug)]
pub struct PortKey<'a>(Result<usize, &'a str>);

impl From<usize> for PortKey<'_> {
    fn from(position: usize) -> Self {
        Self(Ok(position))
    }
}

impl<'a> From<&'a str> for PortKey<'a> {
    fn from(name: &'a str) -> Self {
        Self(Err(name))
    }
}

impl<'a> From<&'a String> for PortKey<'a> {
    fn from(name: &'a String) -> Self {
        Self(Err(name))
    }
}

impl fmt::Display for PortKey<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            Ok(position) => write!(formatter, "{position}"),
            Err(name) => write!(formatter, "{name:?}"),
        }
    }
}

impl PortKey<'_> {
    #[inline]
    pub(super) fn find<'n>(
        self,
        noun: &str,
        names: impl ExactSizeIterator<Item = &'n str> + Clone,
    ) -> Result<usize> {
        let found = match self.0 {
            Ok(position) => (position < names.len()).then_some(position),
            Err(name) => names.clone().position(|known| known == name),
        };
        found.ok_or_else(|| {
            Error::input(format_args!(
                "there is no {noun} {self}, only {:?}",
                names.collect::<Vec<_>>()
            ))
        })
    }
}

/// Where an output goes, if not to the host among the [`Outputs`].
enum Target<'a> {
    Resident(Goal),
    Buffer(DType, &'a mut [u8]),
    /// It replaces the tensor that is given for this input.
    State(usize, &'a mut Tensor),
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
    compiled: &'a Arc<Compiled>,
    inputs: SmallVec<[(usize, Input<'a>); 4]>,
    targets: SmallVec<[(usize, Target<'a>); 4]>,
    interrupts: Interrupts<'a>,
    attention: Attention,
    mistake: Option<Error>,
}

impl<'a> Call<'a> {
    #[inline]
    pub(super) fn new(compiled: &'a Arc<Compiled>) -> Self {
        let (inputs, targets) = (SmallVec::new(), SmallVec::new());
        Self {
            compiled,
            inputs,
            targets,
            interrupts: Interrupts::default(),
            attention: Attention::None,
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

    /// Leaves an output where it is made, to feed another call or to be read later.
    pub fn keep<'k>(self, output: impl Into<PortKey<'k>>) -> Self {
        self.target(output.into(), Target::Resident(Goal::Anywhere))
    }

    /// Leaves an output on the device where it is wanted next. The plan counts the cost of getting it there.
    pub fn keep_on<'k>(mut self, output: impl Into<PortKey<'k>>, device: &str) -> Self {
        let engine = &self.compiled.engine;
        let site = engine
            .site_named(device)
            .and_then(|site| match engine.settings.is_imagined {
                true => Ok(site),
                false => engine.device_named(device).map(|_| site),
            });
        match self.note(site) {
            Some(site) => self.target(output.into(), Target::Resident(Goal::In(site.memory))),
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
        // SAFETY: the span is the borrowed slice, and only an output of the slice's own type is written to it.
        let bytes = unsafe { span.as_mut_slice() };
        self.target(output.into(), Target::Buffer(dtype_of::<T>(), bytes))
    }

    /// Ends the call with [`ErrorKind::Cancelled`](crate::ErrorKind::Cancelled) once the signal is given.
    pub fn cancellation(mut self, cancellation: &'a Cancellation) -> Self {
        self.interrupts.cancellation = Some(cancellation);
        self
    }

    /// Ends the call with [`ErrorKind::DeadlineExceeded`](crate::ErrorKind::DeadlineExceeded) at the first step or
    /// trip after this time.
    pub fn deadline(mut self, deadline: Instant) -> Self {
        self.interrupts.deadline = Some(deadline);
        self
    }

    /// Times every step and transfer, for [`Outputs::plan`] and [`Outputs::timeline`]. Each is waited for, so the
    /// call is slower.
    pub fn record(mut self) -> Self {
        self.attention = self.attention.max(Attention::Recorded);
        self
    }

    /// Records the call, and compares each region's result with the reference's. The first that differs ends it with
    /// [`ErrorKind::Mismatch`](crate::ErrorKind::Mismatch). It is very slow, and the times include the comparing.
    pub fn verify(mut self) -> Self {
        self.attention = Attention::Verified;
        self
    }

    /// Runs the call.
    pub fn run(mut self) -> Result<Outputs> {
        let mut outputs = self.with_request(Compiled::call)?;
        let names = &self.compiled.labels.names;
        for (position, target) in &self.targets {
            if let (Target::Buffer(dtype, buffer), Some(tensor)) = (target, &outputs.tensors[*position]) {
                check_buffer(&names[*position], tensor, *dtype, buffer)?;
            }
        }
        // Nothing can fail from here on.
        for (position, target) in self.targets {
            let Some(tensor) = outputs.tensors[position].take_if(|_| !matches!(target, Target::Resident(_)))
            else {
                continue;
            };
            match target {
                Target::Buffer(_, buffer) => buffer.copy_from_slice(tensor.as_bytes()?),
                Target::State(_, state) => *state = tensor,
                Target::Resident(_) => {}
            }
        }
        Ok(outputs)
    }

    /// The checked plan that this call would run, with every candidate that it was chosen from. Nothing runs, so
    /// placeholders will do. Of a program whose shapes depend on its data, it is the first stage's plan.
    pub fn plan(mut self) -> Result<Plan> {
        self.with_request(|compiled, request| compiled.plan(request))
    }

    /// Plans and prepares this call without running it, so that the first like it is warm.
    pub fn prepare(mut self) -> Result<()> {
        self.with_request(Compiled::prepare)
    }

    #[inline]
    fn with_request<T>(&mut self, act: impl FnOnce(&Arc<Compiled>, &Request<'_>) -> Result<T>) -> Result<T> {
        if let Some(mistake) = self.mistake.take() {
            return Err(mistake);
        }
        let outputs = if self.targets.is_empty() {
            0
        } else {
            self.compiled.labels.names.len()
        };
        let mut goals: SmallVec<[Goal; 16]> = smallvec![Goal::In(HOST); outputs];
        let mut buffers: SmallVec<[CallersBuffer; 16]> = smallvec![None; outputs];
        for (position, target) in &mut self.targets {
            match target {
                Target::Resident(goal) => goals[*position] = *goal,
                Target::Buffer(dtype, buffer) => buffers[*position] = Some((*dtype, Span::of_mut(buffer))),
                Target::State(..) => goals[*position] = Goal::WithState,
            }
        }
        let mut inputs = SmallVec::new();
        self.gather_inputs(&mut inputs)?;
        let (interrupts, attention) = (self.interrupts, self.attention);
        act(
            self.compiled,
            &Request {
                inputs: &inputs,
                goals: &goals,
                buffers: &buffers,
                interrupts,
                attention,
            },
        )
    }

    /// Puts the inputs in the program's order.
    fn gather_inputs<'s>(&'s self, inputs: &mut SmallVec<[Input<'s>; 16]>) -> Result<()> {
        let program = &self.compiled.program.0;
        let state = self.targets.iter().filter_map(|(_, target)| match target {
            Target::State(position, tensor) => Some((*position, Input(Source::Tensor(tensor, Role::State)))),
            _ => None,
        });
        let given = || {
            self.inputs
                .iter()
                .map(|(position, input)| (*position, input.reborrow()))
                .chain(state.clone())
        };
        let mut counts: SmallVec<[u32; 16]> = smallvec![0; program.inputs().len()];
        inputs.resize(counts.len(), Input::from(false));
        for (position, input) in given() {
            (inputs[position], counts[position]) = (input, counts[position] + 1);
        }
        if counts.iter().any(|&count| count != 1) {
            let names: Vec<_> = given()
                .map(|(position, _)| &*program.inputs()[position].name)
                .collect();
            program.check_names(&names).map_err(Error::input)?;
        }
        Ok(())
    }

    #[inline]
    fn input_position(&mut self, input: PortKey<'_>) -> Option<usize> {
        let program = &self.compiled.program.0;
        self.note(match input.0 {
            Err(name) => program.input_position(name).map_err(Error::input),
            Ok(_) => input.find("input", program.inputs().iter().map(|info| &*info.name)),
        })
    }

    fn target(mut self, output: PortKey<'_>, target: Target<'a>) -> Self {
        let twice = || Error::input(format_args!("output {output} is sent to two places"));
        let is_free = |&position: &usize| self.targets.iter().all(|(taken, _)| *taken != position);
        let position = self
            .compiled
            .labels
            .position(output)
            .and_then(|position| Some(position).filter(is_free).ok_or_else(twice));
        if let Some(position) = self.note(position) {
            self.targets.push((position, target));
        }
        self
    }

    /// Keeps the first mistake for later.
    #[inline]
    fn note<T>(&mut self, outcome: Result<T>) -> Option<T> {
        outcome
            .map_err(|mistake| _ = self.mistake.get_or_insert(mistake))
            .ok()
    }
}

fn check_buffer(name: &str, tensor: &Tensor, dtype: DType, buffer: &[u8]) -> Result<()> {
    if (tensor.dtype(), tensor.as_bytes()?.len()) == (dtype, buffer.len()) {
        return Ok(());
    }
    let (made, shape, given) = (tensor.dtype(), tensor.shape(), buffer.len() / dtype.size());
    Err(Error::input(format_args!(
        "output {name:?} is {made} {shape:?}, but its buffer has {given} elements of {dtype}"
    )))
}

impl fmt::Debug for Call<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("Call")
            .field("inputs", &self.inputs)
            .finish_non_exhaustive()
    }
}
