//! What a recorded call keeps: its plans with measured times, and a timeline.

use std::sync::Arc;

use placewise_placement::{Plan, UnplannedWork};
use rustc_hash::FxHashMap;

use super::EngineInner;
use super::cache::CachedPlan;
use crate::devices::Direction;
use crate::error::Result;
use crate::execute::{Event, EventKind, Frame, ProfilingLevel, attribute_times, events, launch_times};
use crate::planning::describe;
use crate::tensor::LoggedCopy;

/// A long loop's later trips are measured but left off the timeline.
const MAX_EVENTS: usize = 1 << 20;
/// A loop whose values grow has a plan for each trip. Past this many, a trip counts for the last with its decision.
const MAX_PLANS_AT_POINT: usize = 16;

#[derive(Default)]
pub(super) struct Record {
    pub events: Vec<Event>,
    /// Set when the call has finished.
    pub plan: Option<Plan>,
    stages: Vec<RecordedStage>,
    unplanned: Vec<UnplannedWork>,
    /// The positions of the stages that begin at each point of the program.
    by_point: FxHashMap<u64, Vec<usize>>,
}

struct RecordedStage {
    cached: Arc<CachedPlan>,
    /// Its measured times are summed over its runs.
    plan: Plan,
}

impl Record {
    /// Adds the run whose timestamps are in the frame.
    pub fn add(&mut self, engine: &EngineInner, cached: &Arc<CachedPlan>, frame: &mut Frame) -> Result<()> {
        let schedule = &cached.prepared.schedule;
        let position = match self.position_of(cached) {
            Some(position) => position,
            None => {
                let Some(solution) = cached.measured_solution(&engine.sessions) else {
                    return Ok(());
                };
                let mut plan = describe(&solution, &cached.stage.lowered, &schedule.allocated_bytes)?;
                plan.notes.extend(cached.stage.padding_note().map(Into::into));
                plan.runs = 0;
                self.by_point
                    .entry(cached.stage.point.id)
                    .or_default()
                    .push(self.stages.len());
                self.stages.push(RecordedStage {
                    cached: cached.clone(),
                    plan,
                });
                self.stages.len() - 1
            }
        };
        let plan = &mut self.stages[position].plan;
        plan.runs += 1;
        let call_ns = attribute_times(schedule, frame, plan, ProfilingLevel::Recorded);
        let times_ns = frame.step_ns.iter().chain(&frame.transfer_ns).chain([&call_ns]);
        for (measured_ns, time_ns) in measured_times(plan).zip(times_ns) {
            *measured_ns.get_or_insert(0) += time_ns;
        }
        let decision = &cached.placement.decision;
        for (launch, time_ns) in launch_times(schedule, frame) {
            let (position, regions) = (schedule.launches[launch].step, &decision.launches[launch].regions);
            let step = &mut plan.steps[position];
            if step.span > 1 && decision.steps[position].len() == step.span as usize {
                step.regions_measured_ns.resize(step.span as usize, 0);
                step.regions_measured_ns[regions.start - step.region.index()] += time_ns;
            }
        }
        if self.events.len() < MAX_EVENTS {
            self.events
                .extend(events(&engine.executor.devices, schedule, frame, plan, decision));
        }
        Ok(())
    }

    /// Adds a run of the foreign operator that follows a stage. Its last run's plan stands for all of them.
    pub fn add_foreign(&mut self, cached: &Arc<CachedPlan>, event: Event, plan: Option<Plan>) {
        if let Some(position) = self.position_of(cached) {
            let foreign = &mut self.stages[position].plan.other_stages;
            let earlier_runs = foreign.pop().map_or(0, |earlier| earlier.runs);
            if let Some(mut plan) = plan {
                plan.runs += earlier_runs;
                foreign.push(plan);
            }
        }
        self.add_event(event);
    }

    /// Adds work that no plan has, which was done in this place.
    pub fn add_unplanned(&mut self, event: Event, place: &str) {
        let is_same = |work: &UnplannedWork| work.name == &*event.name && work.place == place;
        let position = self
            .unplanned
            .iter()
            .position(is_same)
            .unwrap_or(self.unplanned.len());
        if position == self.unplanned.len() {
            self.unplanned
                .push(UnplannedWork::new(event.name.clone(), place.to_owned()));
        }
        let work = &mut self.unplanned[position];
        work.count += 1;
        work.bytes += event.bytes;
        work.measured_ns += event.duration_ns;
        self.add_event(event);
    }

    pub fn add_copies(&mut self, copies: Vec<LoggedCopy>) {
        for LoggedCopy {
            device,
            direction,
            bytes,
            times_ns,
        } in copies
        {
            let (name, place) = match direction {
                Direction::Download => ("download outside a stage", format!("{device} → host")),
                _ => ("upload outside a stage", format!("host → {device}")),
            };
            let event = Event::new(EventKind::Transfer, name.into(), &device, times_ns);
            self.add_unplanned(Event { bytes, ..event }, &place);
        }
    }

    fn add_event(&mut self, event: Event) {
        if self.events.len() < MAX_EVENTS {
            self.events.push(event);
        }
    }

    /// The stage that a plan's runs count for.
    fn position_of(&self, cached: &Arc<CachedPlan>) -> Option<usize> {
        let at_point = self.by_point.get(&cached.stage.point.id)?;
        let has_no_room = at_point.len() >= MAX_PLANS_AT_POINT;
        at_point.iter().rev().copied().find(|&position| {
            let known = &self.stages[position].cached;
            Arc::ptr_eq(known, cached)
                || (has_no_room && known.placement.decision == cached.placement.decision)
        })
    }

    /// Ends a call that began at this time of the engine's.
    pub fn finish(&mut self, began_ns: u64) {
        for event in &mut self.events {
            event.start_ns = event.start_ns.saturating_sub(began_ns);
        }
        self.events.sort_by_key(|event| event.start_ns);
        let mut plans = Vec::new();
        for RecordedStage { mut plan, .. } in self.stages.drain(..) {
            let runs = plan.runs;
            for measured_ns in measured_times(&mut plan).flatten() {
                *measured_ns /= runs;
            }
            for measured_ns in plan
                .steps
                .iter_mut()
                .flat_map(|step| &mut step.regions_measured_ns)
            {
                *measured_ns /= runs;
            }
            let foreign = std::mem::take(&mut plan.other_stages);
            plans.push(plan);
            plans.extend(foreign);
        }
        if !plans.is_empty() {
            let first = self.plan.insert(plans.remove(0));
            first.other_stages = plans;
            first.unplanned = std::mem::take(&mut self.unplanned);
        }
    }
}

/// The measured time of each step, of each transfer, and then of the whole plan.
fn measured_times(plan: &mut Plan) -> impl Iterator<Item = &mut Option<u64>> {
    let steps = plan.steps.iter_mut().map(|step| &mut step.measured_ns);
    let transfers = plan
        .transfers
        .iter_mut()
        .map(|transfer| &mut transfer.measured_ns);
    steps.chain(transfers).chain([&mut plan.measured_ns])
}
