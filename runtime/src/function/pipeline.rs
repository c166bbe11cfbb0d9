//! From a lowered stage to a prepared schedule. Planning and scheduling are pure, so this is where their effects are:
//! taking the snapshot, measuring offers, asking the session, starting devices and preparing.

use std::sync::Arc;

use placewise_placement::solve;
use placewise_providers::contract::Fault;

use super::EngineInner;
use super::cache::CachedPlan;
use super::measure::{MeasuredKernel, measure_offers};
use super::refusal;
use super::stage::Stage;
use crate::devices::{DeviceSet, Failure, Machine, MemorySnapshot, PerMemory, WarningKind};
use crate::error::{Error, ErrorKind, Result};
use crate::execute::{Interrupts, PrepareError, PreparedSchedule};
use crate::memory::ResidentKey;
use crate::planning::{
    self, Adherence, Bucket, Candidates, DoneSetups, LoweredStage, Placement, PlanningInput, Policy,
    PricedOffer, Proposal,
};
use crate::schedule::{self, Schedule};
use crate::sync::lock;
use crate::text;

/// A proposal whose schedule fits in memory. Nothing has been prepared for it.
pub(super) struct Scheduled {
    pub proposal: Proposal,
    pub schedule: Schedule,
    /// The snapshot that it was made from.
    pub machine: Machine,
    /// Kept so that preparing finds their set-ups done.
    _measured: Vec<MeasuredKernel>,
}

pub(super) enum Preparation {
    Ready(Arc<CachedPlan>),
    /// The snapshot was out of date: a device has now been started or found missing, an offer has been banned, or
    /// timings have been forgotten. Each of those happens once, so planning again and again comes to an end.
    Outdated,
}

/// Solves a stage's problem.
pub(super) fn plan(engine: &EngineInner, stage: &Stage, policy: &Policy) -> Result<Scheduled> {
    let lowered = &*stage.lowered;
    engine.executor.counters.plans_solved.add(1);
    let mut machine = engine.executor.devices.snapshot();
    let mut candidates = Candidates::collect(PlanningInput {
        stage: lowered,
        machine: &machine,
        policy,
    })?;
    let mut measured = measure_offers(engine, stage, policy, &mut machine, &mut candidates);
    let input = PlanningInput {
        stage: lowered,
        machine: &machine,
        policy,
    };
    let mut margins = lock(&stage.margins).clone();
    let (proposal, schedule) = fit(engine, input, &candidates, &mut margins)
        .map_err(|error| refusal::with_tested_sizes(error, engine, input))?;
    *lock(&stage.margins) = margins;
    warn_if_adapted(engine, &proposal.placement);
    measured.retain(|kernel| kernel.is_among(&proposal.offers));
    Ok(Scheduled {
        proposal,
        schedule,
        machine,
        _measured: measured,
    })
}

/// Solves until a plan's schedule fits in memory.
pub(super) fn fit(
    engine: &EngineInner,
    input: PlanningInput<'_>,
    candidates: &Candidates,
    margins: &mut PerMemory<u64>,
) -> Result<(Proposal, Schedule)> {
    let PlanningInput {
        stage: lowered,
        machine,
        policy,
    } = input;
    let done = done_setups(engine, lowered, &candidates.offers);
    // The planner counts exact bytes, while an arena also has padding and holes. Where those overflow a memory, the
    // problem is solved again with a margin there, which more than doubles each time. The stage keeps the margins, so
    // that planning again states the same problem to the session.
    loop {
        let formulation = planning::formulate(input, candidates, &done, margins)?;
        let plan = if policy.takes_feedback {
            engine.sessions.plan(lowered.spec.key, &formulation.problem)
        } else {
            solve(&formulation.problem).map(Arc::new)
        };
        let proposal = formulation.read(plan.map_err(planning::no_plan)?);
        let schedule = schedule::build(input, &proposal, engine.options.concurrent_regions);
        let Some(overflow) = schedule.overflow(machine) else {
            return Ok((proposal, schedule));
        };
        let (needed, capacity) = (overflow.needed_bytes, overflow.capacity_bytes);
        let margin = &mut margins[overflow.memory];
        if *margin > capacity {
            let name = &machine.owner_of(overflow.memory).name;
            let [needed, capacity] = [needed, capacity].map(text::bytes);
            let cause = format_args!("the program needs {needed} on {name}, which has room for {capacity}");
            return Err(Error::too_large(cause));
        }
        *margin = margin
            .saturating_mul(2)
            .saturating_add((needed - capacity).max(capacity / 256));
    }
}

/// A nearby shape's decision, unless one of its offers is not made for this stage, or it does not fit in memory.
pub(super) fn reuse(
    engine: &EngineInner,
    stage: &Stage,
    policy: &Policy,
    bucket: &Bucket,
) -> Option<Scheduled> {
    let (margins, stage) = (lock(&stage.margins).clone(), &*stage.lowered);
    let machine = engine.executor.devices.snapshot();
    let input = PlanningInput {
        stage,
        machine: &machine,
        policy,
    };
    let offers = bucket.offers(input)?;
    let done = done_setups(engine, stage, &offers);
    let proposal = bucket.propose(input, offers, &done);
    let schedule = schedule::build(input, &proposal, engine.options.concurrent_regions);
    let overflows = |memory: &MemorySnapshot| {
        let needed = schedule.allocated_bytes[memory.id].saturating_add(margins[memory.id]);
        memory.capacity().is_some_and(|capacity| needed > capacity)
    };
    if machine.memories.iter().any(overflows) {
        return None;
    }
    Some(Scheduled {
        proposal,
        schedule,
        machine,
        _measured: Vec::new(),
    })
}

/// Which of these offers' set-ups and weights are on their devices now. A frozen engine plans as if none were.
pub(super) fn done_setups(engine: &EngineInner, stage: &LoweredStage, offers: &[PricedOffer]) -> DoneSetups {
    let mut done = DoneSetups::default();
    if engine.options.is_frozen {
        return done;
    }
    for priced in offers {
        let entry = &engine.executor.devices[priced.device];
        let Some(device) = entry.running() else { continue };
        for setup in priced
            .offer
            .setups
            .iter()
            .filter(|setup| device.has_done(setup.key))
        {
            done.insert(entry.id, ResidentKey::Setup(setup.key));
        }
        if entry.has_own_memory() {
            let memory = engine.executor.memory(entry.memory);
            let weights = priced
                .region(stage)
                .inputs
                .iter()
                .filter_map(|&input| stage.graph[input].constant());
            for key in weights
                .flat_map(|weight| [ResidentKey::Weight(weight.id()), ResidentKey::Pinned(weight.id())])
                .filter(|&key| memory.holds(key))
            {
                done.insert(entry.id, key);
            }
        }
    }
    done
}

fn warn_if_adapted(engine: &EngineInner, placement: &Placement) {
    if placement
        .solution
        .as_ref()
        .is_some_and(|solution| solution.adherence == Adherence::DevicesOnly)
    {
        let message = "the saved plan's regions or candidates have changed, so each operator follows its saved device \
                       and the rest is planned afresh; save the plan again to keep it exactly";
        engine
            .executor
            .devices
            .warnings
            .warn(WarningKind::SavedPlanAdapted, message.into());
    }
}

impl Scheduled {
    /// Whether preparing it would hold a call up for long enough to leave that to another thread.
    pub fn is_worth_deferring(&self, engine: &EngineInner) -> bool {
        const NOTICEABLE_NS: u64 = 2_000_000;
        // Deferring solves the problem twice more.
        const DEFERRING_NS_PER_LAUNCH: u64 = 200_000;
        let Proposal {
            placement,
            unpaid_ns,
            offers,
        } = &self.proposal;
        let deferring_ns = DEFERRING_NS_PER_LAUNCH * offers.len() as u64;
        engine.options.has_tiering
            && !engine.options.is_frozen
            && *unpaid_ns > placement.predicted_ns.max(NOTICEABLE_NS).max(deferring_ns)
    }

    /// Starts its devices, checks its schedule and prepares it.
    pub fn prepare(
        self,
        engine: &EngineInner,
        stage: &Arc<Stage>,
        interrupts: &Interrupts<'_>,
    ) -> Result<Preparation, Failure> {
        let lowered = &stage.lowered;
        let devices = &engine.executor.devices;
        let unstarted = self.unstarted_devices();
        if !unstarted.is_empty() {
            for device in unstarted.iter() {
                devices.probe(device);
            }
            return Ok(Preparation::Outdated);
        }
        let Self {
            proposal,
            schedule,
            machine,
            _measured,
        } = self;
        let checked = schedule::check(schedule, lowered, &proposal, &machine).map_err(|violation| {
            Error::new(
                ErrorKind::NoPlan,
                format_args!("internal error: a schedule failed its check: {violation}"),
            )
        })?;
        match PreparedSchedule::new(
            &engine.executor,
            &machine,
            lowered,
            &proposal.offers,
            checked,
            interrupts,
        ) {
            Ok(prepared) if devices.forget_outdated_timings(prepared.running_devices) => {
                Ok(Preparation::Outdated)
            }
            Ok(prepared) => Ok(Preparation::Ready(CachedPlan::new(
                stage,
                proposal.placement,
                Arc::new(prepared),
                machine,
            ))),
            Err(PrepareError::Fault {
                device,
                launch: Some(launch),
                fault,
            }) if matches!(
                fault,
                Fault::Prepare(_) | Fault::Unavailable { setup: Some(_), .. }
            ) =>
            {
                devices.ban(
                    device,
                    proposal.offers[launch].key_to_ban(lowered, &fault),
                    &fault,
                );
                Ok(Preparation::Outdated)
            }
            Err(PrepareError::Fault { device, fault, .. }) => Err(Failure::on(device, fault)),
            Err(PrepareError::Interrupted(error)) => Err(error.into()),
        }
    }

    /// The devices that it uses and that its snapshot only assumed to exist.
    fn unstarted_devices(&self) -> DeviceSet {
        let state_device = self.machine[self.proposal.placement.decision.state_memory].owner;
        let copying = self
            .schedule
            .copies()
            .flat_map(|copy| [copy.link.device, self.machine[copy.link.to].owner]);
        let used = self
            .proposal
            .offers
            .iter()
            .map(|priced| priced.device)
            .chain(copying)
            .chain([state_device]);
        used.filter(|&device| !self.machine[device].is_started).collect()
    }
}
