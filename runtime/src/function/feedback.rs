//! Does what a plan's lifecycle asks: tells the session about timed calls, tunes, and plans again.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use placewise_placement::Observation;

use super::background::{self, Job};
use super::cache::CachedPlan;
use super::coarse_clock;
use super::compiled::CompiledFunction;
use super::lifecycle::{Action, PlanEvent, Sample};
use super::pipeline::{self, Preparation};
use super::sessions::Verdict;
use super::stage::Stage;
use super::tuning;
use crate::devices::{Failure, MemoryId, Mode, WarningKind};
use crate::execute::{Frame, Interrupts, PreparedRivals, ProfilingLevel, Successor, attribute_times};
use crate::planning::{CALL_NS, Policy};
use crate::sync::lock;

/// Enough for a device that keeps failing to be demoted, so that the last attempt does without it.
const MAX_ATTEMPTS: usize = 4;
/// See [`Sample::is_far_off`].
const FAR_OFF: u64 = 3;
/// A stage of more regions takes milliseconds to solve, so no call waits for that.
const MOST_REGIONS_SOLVED_IN_CALL: usize = 64;

/// Whether the thread that plans again may wait for slow set-ups.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Patience {
    /// A call is waiting, so slow set-ups are left to another thread.
    InCall,
    Unlimited,
}

pub(super) enum Replanned {
    /// The plan that is cached now.
    Ready(Arc<CachedPlan>),
    /// The best plan is too slow to prepare in a call.
    Deferred,
    /// The old plan has been evicted, perhaps as there is no room for both. The next call prepares the new.
    MadeWay,
}

/// Tells a plan's lifecycle about an event, unless the plan has been evicted.
pub(super) fn report(function: &CompiledFunction, plan: &CachedPlan, event: PlanEvent) -> Action {
    lock(&function.cache)
        .entry_of(&plan.stage)
        .map_or(Action::None, |entry| entry.report(event))
}

/// Does what was asked of a call that has now run. The frame has its timestamps, or the times of these rivals.
#[cold]
pub(super) fn after_call(
    function: &Arc<CompiledFunction>,
    plan: &Arc<CachedPlan>,
    frame: &mut Frame,
    asked: Action,
    rivals: Vec<PreparedRivals>,
) {
    let next = match asked {
        Action::Sample { calls } => learn(function, plan, frame, calls),
        Action::Tune => tuning::finish(function, plan, rivals, std::mem::take(&mut frame.rival_times)),
        other => other,
    };
    let has_tiering = function.engine.options.has_tiering;
    match next {
        Action::Replan if has_tiering && plan.stage.lowered.regions.len() > MOST_REGIONS_SOLVED_IN_CALL => {
            background::start(function, plan, Job::Replan)
        }
        Action::Replan => improve(function, plan, Patience::InCall),
        Action::PrepareRivals if has_tiering => background::start(function, plan, Job::PrepareRivals),
        Action::PrepareRivals => tuning::prepare_rivals(function, plan),
        Action::None | Action::Sample { .. } | Action::Tune => {}
    }
}

fn learn(function: &CompiledFunction, plan: &CachedPlan, frame: &mut Frame, calls: u64) -> Action {
    let engine = &*function.engine;
    let Some(solution) = &plan.placement.solution else {
        return Action::Replan;
    };
    engine.executor.counters.calls_sampled.add(1);
    let mut elapsed_ns = attribute_times(
        &plan.prepared.schedule,
        frame,
        &solution.plan,
        ProfilingLevel::Sampled,
    ) + CALL_NS;
    let resolution_ns = engine.options.clock_resolution_ns;
    if resolution_ns > 0 {
        elapsed_ns = plan
            .short_calls
            .smoothed(elapsed_ns, solution.plan.predicted_ns, resolution_ns);
        coarse_clock::share_out(&solution.plan, frame, elapsed_ns, resolution_ns);
    }
    if let Some(first_ns) = frame.step_ns.first_mut() {
        *first_ns += CALL_NS;
    }
    let observation = Observation::call(elapsed_ns)
        .with_steps(&frame.step_ns)
        .with_transfers(&frame.transfer_ns);
    let mut verdict = engine
        .sessions
        .observe(plan.stage.lowered.spec.key, observation.standing_for(calls));
    let devices = &engine.executor.devices;
    for device in plan.prepared.running_devices.iter() {
        devices[device].was_timed.store(true, Relaxed);
    }
    if devices.reinstate(|| engine.executor.now_ns()) > plan.machine.reinstatements {
        lock(&function.buckets).clear();
        verdict = Verdict::Replan;
    }
    let expects_more_calls = engine.options.expected_calls.is_none();
    let sample = Sample {
        elapsed_ns,
        calls,
        sampling_ns: plan.prepared.sampling_ns(),
        verdict,
        is_far_off: elapsed_ns / FAR_OFF > plan.placement.estimated_ns,
        tuning: tuning::need(function, plan, elapsed_ns),
        skipped_setup_ns: solution.skipped_setup_ns.filter(|_| expects_more_calls),
    };
    report(function, plan, PlanEvent::Sampled(sample))
}

/// Plans a stage again. If that fails, its present plan still works, and stays.
pub(super) fn improve(function: &Arc<CompiledFunction>, plan: &Arc<CachedPlan>, patience: Patience) {
    let devices = &function.engine.executor.devices;
    for _ in 0..MAX_ATTEMPTS {
        let (device, fault) = match replan(function, plan, patience) {
            Ok(Replanned::Ready(_) | Replanned::MadeWay) => return,
            Ok(Replanned::Deferred) => return background::start(function, plan, Job::Replan),
            Err(Failure::Device { device, fault }) => (device, fault),
            Err(Failure::Final(error)) => {
                let message = format!("a better plan could not be made: {error}");
                devices.warnings.warn(WarningKind::Fallback, message);
                break;
            }
        };
        let is_required = devices.mode == Mode::Required;
        function.engine.record_fault(device, &fault, None, is_required);
        let message = format!(
            "a plan for {} could not be prepared: {fault}",
            devices[device].name
        );
        devices.warnings.warn(WarningKind::Fallback, message);
        // A device that the present plan works on is not failing, and must not be counted out.
        if plan.prepared.running_devices.contains(device) {
            break;
        }
    }
    report(function, plan, PlanEvent::ReplanFailed);
}

pub(super) fn policy_for_replanning(
    function: &CompiledFunction,
    stage: &Stage,
    state_memory: Option<MemoryId>,
) -> Policy {
    Policy {
        takes_feedback: true,
        prices_every_device: true,
        state_memory,
        ..function.engine.options.policy(function.expected_calls(stage))
    }
}

/// Solves a plan's stage again, and puts the result in the plan's place.
pub(super) fn replan(
    function: &CompiledFunction,
    old: &CachedPlan,
    patience: Patience,
) -> Result<Replanned, Failure> {
    let (engine, stage) = (&*function.engine, &old.stage);
    let (new, event) = loop {
        let policy = policy_for_replanning(function, stage, Some(old.placement.decision.state_memory));
        let scheduled = pipeline::plan(engine, stage, &policy)?;
        let is_same = scheduled.proposal.placement.decision == old.placement.decision;
        if !is_same && patience == Patience::InCall && scheduled.is_worth_deferring(engine) {
            return Ok(Replanned::Deferred);
        }
        lock(&function.buckets).insert(&stage.lowered, &scheduled.proposal, policy.expected_calls);
        if is_same {
            let new = CachedPlan::new(
                stage,
                scheduled.proposal.placement,
                old.prepared.clone(),
                scheduled.machine,
            );
            break (new, PlanEvent::Confirmed);
        }
        if lock(&function.cache).entry_of(stage).is_none() {
            return Ok(Replanned::MadeWay);
        }
        let (machine, offers) = (&scheduled.machine, &scheduled.proposal.offers);
        if let Some(successor) = Successor::if_crowded(
            &engine.executor,
            machine,
            &old.prepared,
            offers,
            &scheduled.schedule,
        ) {
            let evicted = lock(&function.cache).make_way(stage, successor);
            drop(evicted);
            return Ok(Replanned::MadeWay);
        }
        if let Preparation::Ready(new) = scheduled.prepare(engine, stage, &Interrupts::default())? {
            let warm_up_calls = new.prepared.warm_up_calls();
            break (new, PlanEvent::Replaced { warm_up_calls });
        }
    };
    let mut cache = lock(&function.cache);
    let replaced = cache.entry_of(stage).map(|entry| {
        entry.report(event);
        std::mem::replace(&mut entry.plan, new.clone())
    });
    drop(cache);
    drop(replaced);
    Ok(Replanned::Ready(new))
}
