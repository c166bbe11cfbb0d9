//! Tunes a cached plan once its calls would repay that: its launches' rivals are prepared in the background, timed
//! during one call, and the plan is made again if one of them wins.

use std::sync::Mutex;

use placewise_providers::contract::Fault;
use rustc_hash::FxHashSet;

use super::cache::CachedPlan;
use super::compiled::CompiledFunction;
use super::feedback::report;
use super::lifecycle::{Action, PlanEvent};
use super::pipeline::done_setups;
use crate::execute::{PreparedRivals, RivalTimes};
use crate::planning::{PlanningInput, Rivals, untimed_rivals};
use crate::sync::lock;

/// A shorter call is mostly the engine's own work, which no rival would change.
const MIN_CALL_NS: u64 = 5_000;
/// Tuning is hoped to save one part in this many of a call, or all that the call takes beyond its prediction.
const HOPED_GAIN: u64 = 4;
/// A call that takes this many times its prediction is not settled until its rivals have been tried.
const FAR_OFF: f64 = 1.5;
/// A rival must be this much faster for the plan to be made again.
const CLEAR_GAIN: f64 = 0.03;
/// The rivals that are prepared at one time may hold this much memory, or an eighth of the stage's weights.
const ROUND_BYTES: u64 = 16 << 20;

/// How far one cached plan's tuning has come. Its lifecycle lets one thread at a time work on it.
#[derive(Default)]
pub(super) struct Tuning {
    /// Found when the plan is first timed.
    progress: Mutex<Option<Progress>>,
}

#[derive(Default)]
struct Progress {
    untimed: Vec<Rivals>,
    /// What timing those would cost.
    cost_ns: u64,
    /// The round that the next call is to time.
    prepared: Vec<PreparedRivals>,
    /// Whether a rival has won in any round so far.
    has_winner: bool,
}

impl Tuning {
    fn with_progress<T>(&self, act: impl FnOnce(&mut Progress) -> T) -> T {
        act(lock(&self.progress).get_or_insert_default())
    }
}

/// Whether a plan should be tuned, in the light of one timed call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Need {
    None,
    /// It is far off its prediction and has rivals to try, but the calls do not yet repay that.
    Later,
    Now,
}

pub(super) fn need(function: &CompiledFunction, plan: &CachedPlan, elapsed_ns: u64) -> Need {
    // Tuning takes the least of several timings, which a coarse clock makes too small.
    if elapsed_ns < MIN_CALL_NS || function.engine.options.clock_resolution_ns > 0 {
        return Need::None;
    }
    if lock(&plan.tuning.progress).is_none() {
        let progress = find_rivals(function, plan);
        *lock(&plan.tuning.progress) = Some(progress);
    }
    let Some(cost_ns) = plan
        .tuning
        .with_progress(|progress| (!progress.untimed.is_empty()).then_some(progress.cost_ns))
    else {
        return Need::None;
    };
    let estimated_ns = plan.placement.estimated_ns;
    let gain_ns = elapsed_ns
        .saturating_sub(estimated_ns)
        .max(elapsed_ns / HOPED_GAIN);
    let calls = function.expected_calls(&plan.stage);
    if calls.is_none_or(|calls| gain_ns.saturating_mul(calls) >= cost_ns) {
        Need::Now
    } else if elapsed_ns as f64 > FAR_OFF * estimated_ns as f64 {
        Need::Later
    } else {
        Need::None
    }
}

/// It goes by the plan's own snapshot, since what was timed after that has had no say in the plan.
fn find_rivals(function: &CompiledFunction, plan: &CachedPlan) -> Progress {
    let (engine, stage) = (&*function.engine, &*plan.stage.lowered);
    let input = PlanningInput {
        stage,
        machine: &plan.machine,
        policy: &engine.options.policy(None),
    };
    let untimed = untimed_rivals(input, &plan.placement.decision);
    let (mut cost_ns, mut counted) = (0u64, FxHashSet::default());
    for rivals in &untimed {
        let device = &plan.machine[rivals.offers[0].device];
        let done = done_setups(engine, stage, &rivals.offers);
        cost_ns = cost_ns.saturating_add(rivals.timing_ns());
        for setup in rivals.setups() {
            if counted.insert((device.id, setup.key)) {
                cost_ns = cost_ns.saturating_add(done.setup_ns(device, setup));
            }
        }
    }
    Progress {
        cost_ns,
        untimed,
        ..Progress::default()
    }
}

/// Prepares as many of a plan's untimed rivals as one round may hold in memory.
pub(super) fn prepare_rivals(function: &CompiledFunction, plan: &CachedPlan) {
    let (executor, stage) = (&function.engine.executor, &*plan.stage.lowered);
    let weights = stage.graph.values.iter().filter_map(|value| value.constant());
    let max_bytes = ROUND_BYTES.max(weights.map(|weight| weight.bytes().len() as u64).sum::<u64>() / 8);
    let round = plan
        .tuning
        .with_progress(|progress| take_round(&mut progress.untimed, max_bytes));
    let prepared = PreparedRivals::all(executor, stage, round);
    plan.tuning.with_progress(|progress| progress.prepared = prepared);
    report(function, plan, PlanEvent::RivalsPrepared);
}

/// Takes the first rivals, and all later ones that fit beside them.
fn take_round(untimed: &mut Vec<Rivals>, max_bytes: u64) -> Vec<Rivals> {
    let mut round = Vec::new();
    let mut bytes = 0u64;
    for rivals in std::mem::take(untimed) {
        let with_these = bytes.saturating_add(rivals.resident_bytes());
        if round.is_empty() || with_these <= max_bytes.max(bytes) {
            bytes = with_these;
            round.push(rivals);
        } else {
            untimed.push(rivals);
        }
    }
    round
}

/// The rivals that a call is to time, in the order of their launches.
pub(super) fn take_rivals(plan: &CachedPlan) -> Vec<PreparedRivals> {
    plan.tuning
        .with_progress(|progress| std::mem::take(&mut progress.prepared))
}

/// Records what a call has measured, and returns what the plan's lifecycle asks next.
pub(super) fn finish(
    function: &CompiledFunction,
    plan: &CachedPlan,
    round: Vec<PreparedRivals>,
    times: Vec<RivalTimes>,
) -> Action {
    let (engine, stage) = (&*function.engine, &*plan.stage.lowered);
    let devices = &engine.executor.devices;
    let mut timings = Vec::new();
    let mut has_winner = false;
    for (PreparedRivals { rivals, .. }, times) in round.into_iter().zip(times) {
        for (priced, time) in rivals.offers.iter().zip(&times) {
            if let Err(fault) = time
                && !matches!(fault, Fault::OutOfMemory { .. } | Fault::Program { .. })
            {
                devices.ban(priced.device, priced.key_to_ban(stage, fault), fault);
            }
        }
        let own_ns = *times[0].as_ref().unwrap_or(&u64::MAX) as f64;
        has_winner |= times
            .iter()
            .flatten()
            .any(|&rival_ns| (rival_ns as f64) < own_ns * (1.0 - CLEAR_GAIN));
        timings.push((rivals.offers[0].device, rivals.timing(&times)));
    }
    // A library that was first loaded for these rivals may be another version than the rest were timed with.
    devices.forget_outdated_timings(plan.prepared.running_devices);
    engine.executor.counters.calls_sampled.add(1);
    engine.executor.counters.regions_tuned.add(timings.len() as u64);
    devices.record_timings(timings);
    // The plan is made again only after the last round, so that it is prepared once.
    let has_winner = plan.tuning.with_progress(|progress| {
        progress.has_winner |= has_winner;
        progress.has_winner && progress.untimed.is_empty()
    });
    if has_winner {
        // The session knows a graph only by its regions, so its timings would stick to the graph with the new kernels.
        engine.sessions.forget(stage.spec.key);
    }
    report(function, plan, PlanEvent::Tuned { has_winner })
}
