//! Finds the cached plan whose guards hold for a call, and makes one when there is none.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::background::{self, Job};
use super::cache::{CacheEntry, CachedPlan, Lookup, PlanCache};
use super::compiled::CompiledFunction;
use super::feedback;
use super::guards::{StageCall, contents};
use super::lifecycle::PlanState;
use super::pipeline::{self, Preparation, Scheduled};
use super::stage::{self, Stage};
use crate::devices::{DeviceEntry, DeviceId, Failure, PerMemory};
use crate::error::Result;
use crate::execute::{Event, EventKind, Executor, Interrupts};
use crate::planning::{Adherence, Policy};
use crate::sync::lock;
use crate::tensor::Role;

/// What a plan is made for.
pub(super) enum Purpose<'a> {
    /// A call that is waiting, and that any valid plan will serve.
    Call,
    /// A recorded call, which needs a plan that was solved for its own shapes. Planning is added to its timeline.
    RecordedCall(&'a mut Vec<Event>),
    /// Later calls. The best plan is prepared now, for the steady state unless the engine expects a number of calls.
    AheadOfTime,
}

/// The first plan of a stage.
struct FirstPlan {
    scheduled: Scheduled,
    /// Whether it only serves until another thread has prepared the best.
    is_baseline: bool,
}

/// Applies `on_hit`, under the cache's lock, to the entry whose guards hold. `key` is the call's.
#[inline]
pub(super) fn find<T>(
    function: &CompiledFunction,
    call: &StageCall<'_>,
    key: &[u64],
    on_hit: impl FnOnce(&mut CacheEntry) -> T,
) -> Result<Option<T>, Failure> {
    loop {
        let position = match lock(&function.cache).find(key, call.arguments) {
            Lookup::Hit(entry) => return Ok(Some(on_hit(entry))),
            Lookup::Miss => return Ok(None),
            Lookup::NeedsContents(position) => position,
        };
        contents(&function.engine.executor, &call.arguments[position])?;
    }
}

/// Makes and caches the plan for a call whose guards no cached plan has.
#[cold]
pub(super) fn make_plan(
    function: &Arc<CompiledFunction>,
    call: &StageCall<'_>,
    key: &[u64],
    mut purpose: Purpose<'_>,
    interrupts: &Interrupts<'_>,
) -> Result<Arc<CachedPlan>, Failure> {
    let engine = &*function.engine;
    engine.executor.devices.check_is_online()?;
    let key: Arc<[u64]> = key.into();
    let _claim = function.misses.claim(key.clone());
    if let Some(made_meanwhile) = find(function, call, &key, |entry| entry.plan.clone())? {
        return Ok(made_meanwhile);
    }
    let mut since_ns = if matches!(purpose, Purpose::RecordedCall(_)) {
        engine.executor.now_ns()
    } else {
        0
    };
    let mut end_phase = |purpose: &mut Purpose<'_>, kind, name: &str| {
        if let Purpose::RecordedCall(events) = purpose {
            let began_ns = std::mem::replace(&mut since_ns, engine.executor.now_ns());
            events.push(Event::new(kind, name.into(), "cpu", began_ns..since_ns));
        }
    };
    let stage = Arc::new(stage::lower(function, call, key)?);
    // The session chose the successor of a plan that has made way, so no nearby shape's decision is looked for.
    let margins = lock(&function.cache).take_margins(stage.lowered.spec.key);
    let is_successor = margins.is_some();
    *lock(&stage.margins) = margins.unwrap_or_else(|| held_by_others(&engine.executor, call));
    let (plan, is_baseline) = loop {
        interrupts.check()?;
        let FirstPlan {
            scheduled,
            is_baseline,
        } = if is_successor {
            let policy = feedback::policy_for_replanning(function, &stage, None);
            FirstPlan {
                scheduled: pipeline::plan(engine, &stage, &policy)?,
                is_baseline: false,
            }
        } else {
            first_plan(function, &stage, &purpose)?
        };
        end_phase(&mut purpose, EventKind::Plan, "plan");
        let preparation = scheduled.prepare(engine, &stage, interrupts)?;
        end_phase(&mut purpose, EventKind::Prepare, "prepare");
        if let Preparation::Ready(plan) = preparation {
            break (plan, is_baseline);
        }
    };
    let mut cache = lock(&function.cache);
    let reason = why_missed(function, &cache, &plan.stage);
    let evicted = cache.insert(plan.clone(), first_state(function, &plan, is_baseline), reason);
    drop(cache);
    drop(evicted);
    if is_baseline {
        background::start(function, &plan, Job::Replan);
    }
    Ok(plan)
}

/// What is still in use, besides the call's arguments, in each memory whose plans have just been evicted for lack of
/// room. It is the caller's other tensors, such as the smaller copy of a cache that has outgrown its capacity.
fn held_by_others(executor: &Executor, call: &StageCall<'_>) -> PerMemory<u64> {
    let mut held = PerMemory::default();
    let crowded = |device: &&DeviceEntry| device.has_own_memory() && executor.devices.has_evicted(device.id);
    for device in executor.devices.iter().filter(crowded) {
        let Some(memory) = executor.memory_of(device.id) else {
            continue;
        };
        // State may move to another memory, and its copy here is then in no plan's count.
        let counted = call.arguments.iter().filter(|input| input.role() != Role::State);
        let spans = counted.filter_map(|input| input.tensor()?.span_in(memory));
        let own_bytes: u64 = spans.map(|span| span.bytes as u64).sum();
        held[memory.id] = memory.usage().used_bytes.saturating_sub(own_bytes);
    }
    held
}

/// The decision of a nearby shape, the best decision, or one that can run at once while the best is prepared.
fn first_plan(function: &CompiledFunction, stage: &Stage, purpose: &Purpose<'_>) -> Result<FirstPlan> {
    let (engine, options, lowered) = (&*function.engine, &function.engine.options, &*stage.lowered);
    let is_ahead_of_time = matches!(purpose, Purpose::AheadOfTime);
    let expected_calls = match options.expected_calls {
        None if is_ahead_of_time => None,
        _ => function.expected_calls(stage),
    };
    let policy = options.policy(expected_calls);
    if matches!(purpose, Purpose::Call) && !options.is_frozen {
        let bucket = lock(&function.buckets).find(lowered, expected_calls);
        if let Some(bucket) = bucket
            && let Some(scheduled) = pipeline::reuse(engine, stage, &policy, &bucket)
            && !scheduled.is_worth_deferring(engine)
        {
            engine.executor.counters.plans_reused.add(1);
            return Ok(FirstPlan {
                scheduled,
                is_baseline: false,
            });
        }
    }
    let best = pipeline::plan(
        engine,
        stage,
        &Policy {
            takes_feedback: true,
            ..policy
        },
    )?;
    let this_call = Some(stage.trips.max(1));
    if !is_ahead_of_time && expected_calls != this_call && best.is_worth_deferring(engine) {
        let decision = &best.proposal.placement.decision;
        let policy = Policy {
            being_prepared: Some(decision.clone()),
            ..options.policy(this_call)
        };
        let baseline = pipeline::plan(engine, stage, &policy)?;
        if baseline.proposal.placement.decision != *decision {
            return Ok(FirstPlan {
                scheduled: baseline,
                is_baseline: true,
            });
        }
    }
    lock(&function.buckets).insert(lowered, &best.proposal, expected_calls);
    Ok(FirstPlan {
        scheduled: best,
        is_baseline: false,
    })
}

fn first_state(function: &CompiledFunction, plan: &CachedPlan, is_baseline: bool) -> PlanState {
    let regions = plan.stage.lowered.regions.len();
    let devices = &function.engine.executor.devices;
    let is_untimed = |device| device != DeviceId::HOST && !devices[device].was_timed.load(Relaxed);
    match &plan.placement.solution {
        _ if function.engine.options.is_frozen || regions == 0 => PlanState::Fixed,
        Some(solution) if solution.adherence == Adherence::Exact => PlanState::Fixed,
        Some(_) if is_baseline => PlanState::Baseline,
        Some(_) => PlanState::SOLVED,
        // A device that has never been timed may be far slower than it claims, so its claim earns the plan no time.
        None if plan.prepared.running_devices.iter().any(is_untimed) => PlanState::UNPROVEN,
        None => PlanState::reused(regions, plan.placement.predicted_ns),
    }
}

/// Compares a new stage with the one that was used last at the same point.
fn why_missed(function: &CompiledFunction, cache: &PlanCache, new: &Stage) -> String {
    let mut stages = cache.entries().map(|entry| &entry.plan.stage);
    let Some(last) = stages.find(|stage| {
        stage.point.id == new.point.id
            || (new.point.cursor.padding().is_some() && stage.point.is_like(&new.point))
    }) else {
        return "there was no plan yet".into();
    };
    let graph = &new.lowered.graph;
    last.guards
        .first_failure(&new.guards, &function.engine.executor.devices, |position| {
            graph.name_of(graph.inputs[position])
        })
}
