//! What can be asked about a call without running it. All of it concerns the program's first stage.

use std::sync::Arc;

use placewise_placement::Plan;
use placewise_providers::contract::Fault;

use super::attempt::Request;
use super::compiled::CompiledFunction;
use super::guards::StageCall;
use super::miss::{self, Purpose};
use super::padded_call::PaddedInputs;
use super::pipeline;
use super::stage::{self, Next, Stage};
use crate::devices::{DeviceId, DeviceSet, Failure, device_error};
use crate::error::Result;
use crate::planning::{self, Blocker, PlanningInput, Policy, Solution};
use crate::schedule::Schedule;

pub(super) fn prepare(function: &Arc<CompiledFunction>, request: &Request<'_>) -> Result<()> {
    with_first_stage(function, request, |call, key| {
        miss::make_plan(function, call, key, Purpose::AheadOfTime, &request.interrupts)?;
        Ok(())
    })
}

/// The plan in use for a request, or else the one that would be made for it.
pub(super) fn plan(function: &Arc<CompiledFunction>, request: &Request<'_>) -> Result<Plan> {
    let cached = with_first_stage(function, request, |call, key| {
        miss::find(function, call, key, |entry| entry.plan.clone())
    })?;
    if let Some(cached) = &cached
        && let Some(solution) = cached.measured_solution(&function.engine.sessions)
    {
        return describe(&solution, &cached.stage, &cached.prepared.schedule);
    }
    // A plan that is read should not speak of devices that are only assumed.
    let engine = &*function.engine;
    for device in engine.executor.devices.iter() {
        engine.executor.devices.probe(device.id);
    }
    let stage = lower(function, request)?;
    let policy = Policy {
        prices_every_device: true,
        ..engine.options.policy(function.expected_calls(&stage))
    };
    let scheduled = pipeline::plan(engine, &stage, &policy)?;
    let solution = scheduled
        .proposal
        .placement
        .solution
        .as_ref()
        .expect("solving gives a solution");
    describe(solution, &stage, &scheduled.schedule)
}

fn describe(solution: &Solution, stage: &Stage, schedule: &Schedule) -> Result<Plan> {
    let mut plan = planning::describe(solution, &stage.lowered, &schedule.allocated_bytes)?;
    plan.notes.extend(stage.padding_note().map(Into::into));
    plan.partial = !matches!(stage.next, Next::Finished);
    Ok(plan)
}

/// What keeps a device from running all of the stage. It loads the device's driver and libraries to find out.
pub(super) fn blockers(
    function: &CompiledFunction,
    request: &Request<'_>,
    device: DeviceId,
) -> Result<Vec<Blocker>> {
    let stage = lower(function, request)?;
    let devices = &function.engine.executor.devices;
    devices.probe(device);
    for fault in devices[device]
        .running()
        .iter()
        .flat_map(|running| running.missing())
    {
        if let Fault::Unavailable { setup: Some(key), .. } = fault {
            devices.ban(device, key, &fault);
        }
    }
    let (machine, policy) = (devices.snapshot(), function.engine.options.policy(None));
    Ok(planning::blockers(
        PlanningInput {
            stage: &stage.lowered,
            machine: &machine,
            policy: &policy,
        },
        device,
    ))
}

fn lower(function: &CompiledFunction, request: &Request<'_>) -> Result<Stage> {
    with_first_stage(function, request, |call, key| {
        stage::lower(function, call, key.into())
    })
}

/// `act` is given the stage's call and its cache key. There is no fallback here, so a device's fault is an error.
fn with_first_stage<T>(
    function: &CompiledFunction,
    request: &Request<'_>,
    act: impl FnOnce(&StageCall<'_>, &[u64]) -> Result<T, Failure>,
) -> Result<T> {
    request.interrupts.check()?;
    let executor = &function.engine.executor;
    let call = request.first_stage(function, DeviceSet::EMPTY);
    let with_key = |call: &StageCall<'_>| {
        let mut key = Vec::new();
        call.write_key(executor, &mut key).and_then(|()| act(call, &key))
    };
    let sizes = call
        .point
        .padder
        .as_ref()
        .and_then(|padder| padder.for_state(&call));
    let padded = sizes
        .as_ref()
        .and_then(|sizes| PaddedInputs::new(function, &call, sizes).ok()?);
    let outcome = match padded.zip(sizes) {
        Some((padded, sizes)) => padded.lend(&call, &sizes, with_key),
        None => with_key(&call),
    };
    outcome.map_err(|failure| match failure {
        Failure::Final(error) => super::fallback::with_hint(function, request, error),
        Failure::Device { device, fault } => device_error(&executor.devices[device].name, &fault),
    })
}
