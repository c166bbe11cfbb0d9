//! Runs a call on inputs that are [padded](super::padding) to their capacities, and crops its outputs.
//!
//! It changes nothing that the caller can see, so whatever goes wrong, the call can be run again with exact sizes. That
//! also gives an error the caller's own sizes.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use placewise_program::ProgramError;
use placewise_program::graph::{Graph, Primitive};
use placewise_program::source::{Cursor, InputLayout, LowerError, Padding};
use placewise_program::tensor::{self as internal, Scalar, Shape};
use placewise_providers::contract::{Fault, Span};

use super::attempt::Attempt;
use super::cache::CachedPlan;
use super::compiled::CompiledFunction;
use super::guards::{StageCall, contents};
use super::padding::{Sizes, Verdict};
use super::points::ProgramPoint;
use crate::devices::{DeviceId, Failure, MemoryId};
use crate::error::{ErrorKind, Result};
use crate::execute::{Executor, ProfilingLevel, Tensors};
use crate::memory::Memory;
use crate::tensor::{Block, Claim, DType, Input, Source, Tensor, TensorView, byte_count};

/// The inputs of a padded call.
pub(super) struct PaddedInputs {
    point: Arc<ProgramPoint>,
    inputs: Vec<Padded>,
    /// On the copies, in their order, which is also that of a model's outputs as a rule.
    claims: VecDeque<Claim>,
}

enum Padded {
    AsGiven,
    Placeholder(Shape),
    /// The whole buffer.
    Copy(Tensor),
}

/// Appends the stage's outputs and gives its plan, unless the call must be run with exact sizes.
pub(super) fn run(
    attempt: &mut Attempt<'_>,
    call: &StageCall<'_>,
    sizes: &Sizes,
    outputs: &mut Tensors,
) -> Result<Option<Arc<CachedPlan>>, Failure> {
    // The reference would be compared on the padding too.
    if attempt.request.profiling == ProfilingLevel::Verified {
        return Ok(None);
    }
    let first = outputs.len();
    let outcome = try_run(attempt, call, sizes, outputs);
    if !matches!(outcome, Ok(Some(_))) {
        outputs.truncate(first);
    }
    match outcome {
        Err(Failure::Final(error))
            if !matches!(error.kind(), ErrorKind::Cancelled | ErrorKind::DeadlineExceeded) =>
        {
            // A bad index is the call's own fault, and says nothing about the next.
            if error.kind() != ErrorKind::Input {
                pause(call, sizes);
            }
            Ok(None)
        }
        Err(Failure::Device { device, fault }) if matches!(*fault, Fault::OutOfMemory { .. }) => {
            // Evicting a device's other plans is tried first.
            if device == DeviceId::HOST || attempt.function.engine.executor.devices.has_evicted(device) {
                pause(call, sizes);
            }
            Err(Failure::Device { device, fault })
        }
        other => other,
    }
}

fn pause(call: &StageCall<'_>, sizes: &Sizes) {
    if let Some(padder) = &call.point.padder {
        padder.pause(sizes);
    }
}

fn try_run(
    attempt: &mut Attempt<'_>,
    call: &StageCall<'_>,
    sizes: &Sizes,
    outputs: &mut Tensors,
) -> Result<Option<Arc<CachedPlan>>, Failure> {
    let Some(mut padded) = PaddedInputs::new(attempt.function, call, sizes)? else {
        return Ok(None);
    };
    let first = outputs.len();
    let plan = padded.lend(call, sizes, |call| attempt.run_stage(call, &[], outputs))?;
    let results = plan
        .stage
        .padded
        .as_ref()
        .expect("the stage began at a padded cursor");
    if results.has_check
        && let Some(Some(check)) = outputs.pop()
        && check.as_bytes()? == [0]
    {
        pause(call, sizes);
        return Ok(None);
    }
    let host = attempt.function.engine.executor.memory(MemoryId::HOST);
    for (output, extents) in outputs[first..].iter_mut().zip(&results.extents) {
        let Some(whole) = output.take_if(|_| !extents.is_empty()) else {
            continue;
        };
        let axes = whole.shape().iter().zip(extents);
        let shape: Shape = axes
            .map(|(&size, extent)| extent.map_or(size, |extent| extent.at(&sizes.symbols)))
            .collect();
        let tensor = output.insert(match padded.take_claim_behind(&whole) {
            Some(claim) => claim.into_tensor(whole.dtype(), &shape),
            None => whole.into_corner(&shape, host),
        });
        if !sizes.grows {
            tensor.make_dense(host)?;
            tensor.drop_padding()?;
        }
    }
    Ok(Some(plan))
}

impl PaddedInputs {
    /// `None` if the program cannot be padded so.
    pub fn new(
        function: &CompiledFunction,
        call: &StageCall<'_>,
        sizes: &Sizes,
    ) -> Result<Option<Self>, Failure> {
        let (executor, padder) = (&function.engine.executor, call.point.padder.as_ref());
        let Some(capacities) =
            padder.and_then(|padder| padder.capacities(sizes, || judge(executor, call, sizes)))
        else {
            return Ok(None);
        };
        let mut inputs = Vec::with_capacity(call.arguments.len());
        let mut claims = VecDeque::with_capacity(call.arguments.len());
        for (position, input) in call.arguments.iter().enumerate() {
            if sizes.extents[position].is_empty() {
                inputs.push(Padded::AsGiven);
                continue;
            }
            let shape = sizes.padded_shape(position, input.shape(), &capacities);
            inputs.push(if input.is_placeholder() {
                Padded::Placeholder(shape)
            } else {
                let is_cache = sizes.grows && padder.is_some_and(|padder| padder.is_cache(position));
                let claim = pad(executor, call, input, &shape, is_cache)?;
                let whole = claim.donate(input.dtype());
                claims.push_back(claim);
                Padded::Copy(whole)
            });
        }
        let cursor = Cursor::padded(Padding {
            inputs: sizes.extents.clone(),
            capacities,
        });
        let point = function.points.at(call.point, &cursor);
        // Set-ups are weighed against all the routine's calls.
        point
            .calls
            .store(call.point.calls.load(Relaxed).saturating_sub(1), Relaxed);
        Ok(Some(Self {
            point,
            inputs,
            claims,
        }))
    }

    /// Lends `act` the padded form of `call`.
    pub fn lend<T>(&self, call: &StageCall<'_>, sizes: &Sizes, act: impl FnOnce(&StageCall<'_>) -> T) -> T {
        let mut arguments = Vec::with_capacity(self.inputs.len() + sizes.symbols.len());
        for (padded, given) in self.inputs.iter().zip(call.arguments) {
            arguments.push(match padded {
                Padded::AsGiven => given.reborrow(),
                Padded::Placeholder(shape) => Input::placeholder(given.dtype(), shape),
                Padded::Copy(whole) => Input(Source::Tensor(whole, given.role())),
            });
        }
        arguments.extend(sizes.symbols.iter().map(|&size| Input::from(size as i64)));
        act(&StageCall {
            point: &self.point,
            arguments: &arguments,
            goals: call.goals,
            trips: call.trips,
            excluded: call.excluded,
        })
    }

    fn take_claim_behind(&mut self, output: &Tensor) -> Option<Claim> {
        let shared = output.shared_copies();
        let position = self.claims.iter().position(|claim| claim.is_among(&shared))?;
        self.claims.remove(position)
    }
}

/// Claims an input's own padded copy if it has this shape, and otherwise makes one in the memory where the input lies.
/// A cache keeps the new copy, so that another continuation from it need not make one.
fn pad(
    executor: &Executor,
    call: &StageCall<'_>,
    input: &Input<'_>,
    outer: &[usize],
    is_cache: bool,
) -> Result<Claim, Failure> {
    let (dtype, shape, host) = (
        input.dtype(),
        input.shape(),
        executor.memories.get(&executor.devices, MemoryId::HOST),
    );
    byte_count(dtype, outer)?;
    let is_usable = |memory: &Arc<Memory>| {
        host.is_some_and(|host| Arc::ptr_eq(memory.host(), host))
            && !memory.is_lost()
            && executor.devices.is_usable(memory.id, call.excluded)
    };
    let dense;
    let tensor = match input.tensor() {
        Some(tensor) => tensor,
        None => {
            dense = input.contents()?.to_tensor()?;
            &dense
        }
    };
    tensor.check_elements()?;
    let (memory, from) = match tensor
        .padded()
        .filter(|copy| copy.device_memory().is_none_or(is_usable))
    {
        Some(copy) => {
            if is_cache
                && copy.shape() == outer
                && let Some(claim) = tensor.claim()
            {
                return Ok(claim);
            }
            (copy.device_memory().or(host), copy.block())
        }
        None if host.is_none() => (
            None,
            Block {
                span: Span::of(tensor.as_bytes()?),
                outer: shape,
            },
        ),
        None => {
            let memory = executor.memory(
                call.residency(executor, tensor)?
                    .iter()
                    .last()
                    .unwrap_or(MemoryId::HOST),
            );
            (
                Some(memory),
                Block {
                    span: tensor.migrate_to(memory)?,
                    outer: shape,
                },
            )
        }
    };
    // SAFETY: the block is the tensor's copy in that memory, whose own elements do not change while it is borrowed.
    let claim = unsafe { Claim::on_new_copy(memory, dtype, shape, from, outer) };
    let claim =
        claim.map_err(|fault| Failure::on(memory.map_or(DeviceId::HOST, |memory| memory.owner), fault))?;
    if is_cache {
        tensor.keep_padded(&claim);
    }
    Ok(claim)
}

/// Why a trial lowering stopped.
enum Refusal {
    Capacity { symbol: usize, size: usize },
    Other,
}

impl From<LowerError> for Refusal {
    fn from(error: LowerError) -> Self {
        match error.cause {
            ProgramError::CapacityExceeded { symbol, size } => Self::Capacity { symbol, size },
            _ => Self::Other,
        }
    }
}

/// Lowers the program for these sizes, to learn whether it can be padded and how much room it needs.
fn judge(executor: &Executor, call: &StageCall<'_>, sizes: &Sizes) -> Verdict {
    const MOST_TRIES: usize = 8;
    let layouts = call
        .arguments
        .iter()
        .map(Input::layout)
        .collect::<Result<Vec<_>>>();
    let Some(given) = layouts
        .ok()
        .filter(|layouts| call.point.program.check_inputs(layouts).is_ok())
    else {
        return Verdict::Exact;
    };
    let mut read = |position: usize| match position.checked_sub(given.len()) {
        Some(symbol) => Ok(internal::Tensor::from_scalar(Scalar::of(
            sizes.symbols[symbol] as i64,
        ))),
        None => {
            let bytes = contents(executor, &call.arguments[position]).map_err(|_| Refusal::Other)?;
            let view = TensorView::dense(given[position].dtype, bytes, &[given[position].buffer_len]);
            view.and_then(|view| view.to_constant())
                .map_err(|_| Refusal::Other)
        }
    };
    let mut headroom = vec![0; sizes.symbols.len()];
    for _ in 0..MOST_TRIES {
        let capacities = sizes.capacities(&headroom);
        let mut layouts = given.clone();
        for (position, layout) in layouts
            .iter_mut()
            .enumerate()
            .filter(|(position, _)| !sizes.extents[*position].is_empty())
        {
            let shape = sizes.padded_shape(position, &layout.view.shape, &capacities);
            if byte_count(layout.dtype, &shape).is_err() {
                return Verdict::Exact;
            }
            *layout = InputLayout::dense(layout.dtype, &shape);
        }
        layouts.extend(sizes.symbols.iter().map(|_| InputLayout::dense(DType::I64, &[])));
        let cursor = Cursor::padded(Padding {
            inputs: sizes.extents.clone(),
            capacities,
        });
        match call.point.program.lower(&cursor, &layouts, &mut read) {
            Ok(stage) => {
                let padded = stage
                    .padded
                    .filter(|_| !sizes.grows || appends_to_an_input(&stage.graph));
                return padded.map_or(Verdict::Exact, |padded| Verdict::Padded {
                    headroom: padded.headroom,
                    paused_for: 0,
                });
            }
            Err(Refusal::Capacity { symbol, size }) => {
                headroom[symbol] = size.saturating_sub(sizes.symbols[symbol])
            }
            Err(Refusal::Other) => break,
        }
    }
    Verdict::Exact
}

/// Whether an output is an input with more rows. Otherwise nothing grows in place.
fn appends_to_an_input(graph: &Graph) -> bool {
    let mut producers = graph
        .outputs
        .iter()
        .filter_map(|&output| graph[output].producer());
    producers.any(|node| {
        matches!(graph[node].primitive, Primitive::Scatter { .. })
            && graph.inputs.contains(&graph[node].operands[0].value)
    })
}
