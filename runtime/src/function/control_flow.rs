//! Programs of several stages: shapes that depend on data, branches and loops. Values stay where they were made.

use std::rc::Rc;
use std::sync::Arc;

use placewise_program::source::{HostCall, Loop, Place};
use placewise_program::tensor::{self as internal, Scalar};

use super::attempt::Attempt;
use super::cache::CachedPlan;
use super::foreign::ForeignStep;
use super::guards::{StageCall, contents};
use super::points::ProgramPoint;
use super::stack::Stack;
use super::stage::Next;
use crate::devices::{DeviceId, Failure, MemoryId};
use crate::error::{Error, Result};
use crate::execute::{Event, EventKind, Executor, Tensors};
use crate::planning::Goal;
use crate::tensor::{Input, Role, Source, Tensor, TensorView};

/// The trips that a loop is planned for when only its condition ends it.
const ASSUMED_TRIPS: u64 = 32;
/// A limit on trips above this is taken to mean none.
const MAX_CREDIBLE_TRIPS: i64 = 1 << 20;
/// A loop's body is given the trip's number and the condition before the carried values.
const COUNTERS: usize = 2;

/// A value between stages.
#[derive(Clone)]
enum Value<'a> {
    Given(Input<'a>),
    Made(Rc<Tensor>),
    Constant(internal::Tensor),
}

/// One run of a program or of a loop's body.
#[derive(Clone, Copy)]
struct Routine<'a> {
    /// Where each of its results must end.
    goals: &'a [Goal],
    /// How often one call is expected to run it.
    trips: u64,
}

/// A stage that has just run.
struct Finished<'a> {
    plan: Arc<CachedPlan>,
    arguments: Vec<Value<'a>>,
    outputs: Tensors,
}

impl Value<'_> {
    /// A tensor takes this role. Other values are borrowed.
    fn as_input(&self, role: Role) -> Input<'_> {
        match self {
            Self::Given(input) => match input.tensor() {
                Some(tensor) => Input(Source::Tensor(tensor, role)),
                None => input.reborrow(),
            },
            Self::Made(tensor) => Input(Source::Tensor(tensor, role)),
            Self::Constant(tensor) => TensorView::of_constant(tensor).into(),
        }
    }

    fn first_element(&self, executor: &Executor) -> Result<Option<Scalar>, Failure> {
        let input = self.as_input(Role::Kept);
        let bytes = contents(executor, &input)?;
        let offset = input.strided().map_or(0, |(view, _)| view.offset);
        Ok((!bytes.is_empty()).then(|| Scalar::read(input.dtype(), bytes, offset)))
    }

    fn is_true(&self, executor: &Executor) -> Result<bool, Failure> {
        Ok(self
            .first_element(executor)?
            .is_some_and(|element| element.bits() != 0))
    }

    /// A tensor that nothing else holds, copied if need be.
    fn into_tensor(self, executor: &Executor, goal: Goal) -> Result<Tensor, Failure> {
        let shared = match self {
            Self::Made(tensor) => match Rc::try_unwrap(tensor) {
                Ok(tensor) => return Ok(tensor),
                Err(shared) => Self::Made(shared),
            },
            other => other,
        };
        let input = shared.as_input(Role::Kept);
        if goal != Goal::HOST
            && let Some(tensor) = input.tensor()
            && let Some(memory) = tensor.memories(executor.memory(MemoryId::HOST)).iter().last()
            && memory != MemoryId::HOST
        {
            return tensor.duplicate_in(executor.memory(memory));
        }
        contents(executor, &input)?;
        Ok(input.contents()?.to_tensor()?)
    }
}

/// Finishes a program whose first stage has run and left its outputs in `outputs`.
#[cold]
pub(super) fn run_later_stages(
    attempt: &mut Attempt<'_>,
    first: Arc<CachedPlan>,
    outputs: &mut Tensors,
) -> Result<(), Failure> {
    let (request, executor) = (attempt.request, &attempt.function.engine.executor);
    let arguments = request
        .inputs
        .iter()
        .map(|input| Value::Given(input.reborrow()))
        .collect();
    let first = Finished {
        plan: first,
        arguments,
        outputs: std::mem::take(outputs),
    };
    let results = finish_routine(
        attempt,
        Routine {
            goals: request.goals,
            trips: 1,
        },
        first,
    )?;
    for (position, result) in results.into_iter().enumerate() {
        let goal = request.goals.get(position).copied().unwrap_or(Goal::HOST);
        let tensor = result.into_tensor(executor, goal)?;
        if let Goal::In(memory) = goal
            && executor.devices.is_usable(memory, attempt.excluded)
        {
            tensor.migrate_to(executor.memory(memory))?;
        }
        outputs.push(Some(tensor));
    }
    Ok(())
}

/// `role_of` gives the role of the argument at each position.
fn run_stage<'a>(
    attempt: &mut Attempt<'_>,
    routine: Routine<'_>,
    point: &Arc<ProgramPoint>,
    arguments: Vec<Value<'a>>,
    role_of: impl Fn(usize) -> Role,
) -> Result<Finished<'a>, Failure> {
    let inputs: Vec<_> = arguments
        .iter()
        .enumerate()
        .map(|(position, value)| value.as_input(role_of(position)))
        .collect();
    let call = StageCall {
        point,
        arguments: &inputs,
        goals: routine.goals,
        trips: routine.trips,
        excluded: attempt.excluded,
    };
    let mut outputs = Tensors::new();
    let plan = attempt.run_stage(&call, &[], &mut outputs)?;
    drop(inputs);
    Ok(Finished {
        plan,
        arguments,
        outputs,
    })
}

/// Runs the rest of a routine after one of its stages, and returns the routine's results.
fn finish_routine<'a>(
    attempt: &mut Attempt<'_>,
    routine: Routine<'_>,
    mut last: Finished<'a>,
) -> Result<Vec<Value<'a>>, Failure> {
    loop {
        let Finished {
            plan,
            arguments,
            outputs,
        } = last;
        let outputs: Vec<_> = outputs.into_iter().flatten().map(Rc::new).collect();
        let value_at = |place: &Place| match place {
            Place::Output(position) => Value::Made(outputs[*position].clone()),
            Place::Argument(position) => arguments[*position].clone(),
            Place::Constant(tensor) => Value::Constant(tensor.clone()),
        };
        let mut results: Vec<_> = plan.stage.results.iter().map(value_at).collect();
        let next = match &plan.stage.next {
            Next::Finished => return Ok(results),
            Next::Continue(next) => next,
            Next::Loop { repeat, body, after } => {
                results.extend(run_loop(attempt, repeat, body, &value_at, routine.trips)?);
                after
            }
            Next::Host { call, after } => {
                results.extend(
                    run_on_host(attempt, call, &value_at)?
                        .into_iter()
                        .map(Value::Constant),
                );
                after
            }
            Next::Foreign(step) => {
                let inputs: Vec<_> = step.call.inputs.iter().map(value_at).collect();
                results.extend(
                    run_foreign(attempt, &plan, step, &inputs)?
                        .into_iter()
                        .map(Value::Constant),
                );
                &step.after
            }
        };
        // What is not handed on is freed before the next stage allocates.
        drop((arguments, outputs));
        last = run_stage(attempt, routine, next, results, |_| Role::Kept)?;
    }
}

fn run_on_host<'a>(
    attempt: &mut Attempt<'_>,
    call: &HostCall,
    value_at: &dyn Fn(&Place) -> Value<'a>,
) -> Result<Vec<internal::Tensor>, Failure> {
    let executor = &attempt.function.engine.executor;
    let (began_ns, mut inputs) = (executor.now_ns(), Vec::new());
    for value in call.inputs.iter().map(value_at) {
        let input = value.as_input(Role::Kept);
        contents(executor, &input)?;
        inputs.push(input.contents()?.to_constant()?);
    }
    let results = call.run(&inputs)?;
    attempt.running_devices.insert(DeviceId::HOST);
    if let Some(record) = &mut attempt.record {
        let name = call.operator.name.to_string();
        let event = Event::new(EventKind::Step, name, "cpu", began_ns..executor.now_ns());
        record.add_unplanned(event, "cpu");
    }
    Ok(results)
}

/// Runs the foreign operator that a plan's stage ends at.
fn run_foreign(
    attempt: &mut Attempt<'_>,
    plan: &Arc<CachedPlan>,
    step: &ForeignStep,
    inputs: &[Value<'_>],
) -> Result<Vec<internal::Tensor>, Failure> {
    attempt.request.interrupts.check()?;
    let inputs: Vec<_> = inputs.iter().map(|value| value.as_input(Role::Kept)).collect();
    let run = step.run(attempt.function, &inputs)?;
    attempt.running_devices.insert(run.device);
    if let Some(record) = &mut attempt.record {
        let (event, foreign_plan) = step.describe(&attempt.function.engine.executor.devices, &run);
        record.add_foreign(plan, event, foreign_plan);
    }
    Ok(run.results)
}

/// Returns the last carried values, and then the stacked scan outputs.
fn run_loop<'a>(
    attempt: &mut Attempt<'_>,
    repeat: &Loop,
    body: &Arc<ProgramPoint>,
    value_at: &dyn Fn(&Place) -> Value<'a>,
    outer_trips: u64,
) -> Result<Vec<Value<'a>>, Failure> {
    let executor = &attempt.function.engine.executor;
    let mut max_trips = i64::MAX;
    if let Some(place) = &repeat.trips
        && let Some(limit) = value_at(place).first_element(executor)?
    {
        max_trips = limit.to_i128() as i64;
    }
    let mut goes_on = match &repeat.condition {
        Some(place) => value_at(place).is_true(executor)?,
        None => true,
    };
    let expected_trips = match repeat.condition {
        Some(_) if max_trips > MAX_CREDIBLE_TRIPS => ASSUMED_TRIPS,
        _ => max_trips.clamp(1, 1 << 40) as u64,
    };
    let mut carried = for_loop(attempt, repeat.carried.iter().map(value_at))?;
    let captured = for_loop(attempt, repeat.captured.iter().map(value_at))?;
    // The body gives the condition, then the carried values, then the scan outputs.
    let mut goals = vec![Goal::Anywhere; body.program.outputs().len()];
    goals[0] = if repeat.condition.is_some() {
        Goal::HOST
    } else {
        Goal::Anywhere
    };
    goals[1..=carried.len()].fill(Goal::WithState);
    let routine = Routine {
        goals: &goals,
        trips: outer_trips.saturating_mul(expected_trips),
    };
    let role_of = |position| {
        if position < COUNTERS + repeat.carried.len() {
            Role::State
        } else {
            Role::Invariant
        }
    };

    let scanned = &body.program.outputs()[1 + carried.len()..];
    // A loop that its condition may end soon gets room for its rows as they come.
    let capacity = if repeat.condition.is_some() {
        expected_trips.min(ASSUMED_TRIPS)
    } else {
        expected_trips
    };
    let capacity = usize::try_from(capacity).unwrap_or(usize::MAX);
    let mut stacks = Vec::with_capacity(scanned.len());
    let mut trip = 0;
    while goes_on && trip < max_trips {
        let counters: [_; COUNTERS] = [Value::Given(trip.into()), Value::Given(true.into())];
        let arguments = counters
            .into_iter()
            .chain(carried)
            .chain(captured.iter().cloned())
            .collect();
        let first = run_stage(attempt, routine, body, arguments, role_of)?;
        carried = finish_routine(attempt, routine, first)?;
        let condition = carried.remove(0);
        goes_on = repeat.condition.is_none() || condition.is_true(executor)?;
        for (position, row) in carried.drain(repeat.carried.len()..).enumerate() {
            let row = row.as_input(Role::Kept);
            if trip == 0 {
                stacks.push(Stack::new(executor, &row, capacity)?);
            }
            stacks[position].push(&row, &scanned[position].name)?;
        }
        trip += 1;
    }
    if trip == 0 {
        carried.extend(
            repeat
                .empty_scans()
                .map_err(Error::input)?
                .into_iter()
                .map(Value::Constant),
        );
    }
    for stack in stacks {
        carried.push(Value::Made(Rc::new(stack.into_tensor()?)));
    }
    Ok(carried)
}

/// Makes tensors of the values that enter a loop, if there is a device that the loop could keep them on.
fn for_loop<'a>(attempt: &Attempt<'_>, values: impl Iterator<Item = Value<'a>>) -> Result<Vec<Value<'a>>> {
    let devices = &attempt.function.engine.executor.devices;
    let has_device = devices
        .iter()
        .any(|device| device.has_own_memory() && devices.is_usable(device.memory, attempt.excluded));
    let mut values: Vec<_> = values.collect();
    for value in &mut values {
        let input = value.as_input(Role::Kept);
        if has_device && input.tensor().is_none() {
            let tensor = input.contents()?.to_tensor()?;
            drop(input);
            *value = Value::Made(Rc::new(tensor));
        }
    }
    Ok(values)
}
