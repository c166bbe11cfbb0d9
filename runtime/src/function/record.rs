//! What a recorded call keeps: its plans with measured times, and a timeline.

use std::sync::Arc;

use placewise_placement::Plan;

use super::entry::Entry;
use crate::engine::Shared;
use crate::script::Frame;
use crate::{Result, planning};

/// A long loop's later trips are measured but left off the timeline.
const MOST_EVENTS: usize = 1 << 20;

/// One thing that happened during a recorded call.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Event {
    /// What sort of work it was.
    pub kind: EventKind,
    /// The region, or the value that was copied.
    pub name: String,
    /// The device that did it.
    pub device: String,
    /// When it began, counted from the start of the call.
    pub start_ns: u64,
    /// How long it took, until the device had finished it.
    pub duration_ns: u64,
    /// For a transfer, its size.
    pub bytes: u64,
}

/// The sorts of [`Event`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum EventKind {
    /// Lowering a stage and solving its placement.
    Plan,
    /// Starting devices, compiling kernels, packing and uploading weights.
    Prepare,
    /// One of a plan's steps.
    Step,
    /// One of a plan's transfers.
    Transfer,
}

impl Event {
    pub(crate) fn new(kind: EventKind, name: String, device: &str, start_ns: u64, end_ns: u64) -> Self {
        Self {
            kind,
            name,
            device: device.into(),
            start_ns,
            duration_ns: end_ns.saturating_sub(start_ns),
            bytes: 0,
        }
    }
}

#[derive(Default)]
pub(super) struct Record {
    pub events: Vec<Event>,
    /// Set when the call has finished.
    pub plan: Option<Plan>,
    /// Each plan that has run, with its times summed over its runs, and their number.
    stages: Vec<(Arc<Entry>, Plan, u64)>,
}

impl Record {
    /// Adds the run whose marks are in the frame.
    pub fn add(&mut self, engine: &Shared, entry: &Arc<Entry>, frame: &mut Frame) -> Result<()> {
        let Some(solved) = &entry.prepared.plan else {
            return Ok(());
        };
        let script = &entry.prepared.script;
        let known = self
            .stages
            .iter()
            .rposition(|(known, ..)| Arc::ptr_eq(known, entry));
        let (_, plan, runs) = match known {
            Some(position) => &mut self.stages[position],
            None => self.stages.push_mut((
                entry.clone(),
                planning::describe(solved, &entry.stage.task, &entry.prepared.remarks)?,
                0,
            )),
        };
        *runs += 1;
        *plan.measured_ns.get_or_insert(0) += script.share_out_times(frame, plan, true);
        plan.steps
            .iter_mut()
            .zip(&frame.step_ns)
            .for_each(|(step, ns)| *step.measured_ns.get_or_insert(0) += ns);
        plan.transfers
            .iter_mut()
            .zip(&frame.transfer_ns)
            .for_each(|(copy, ns)| *copy.measured_ns.get_or_insert(0) += ns);
        if self.events.len() < MOST_EVENTS {
            self.events.extend(script.events(engine, frame, plan));
        }
        Ok(())
    }

    /// Adds the run of the foreign operator that follows an entry's stage. Its plan is that of its last run.
    pub fn add_foreign(&mut self, entry: &Arc<Entry>, event: Event, plan: Option<Plan>) {
        if let Some((_, stage, _)) = self
            .stages
            .iter_mut()
            .rfind(|(known, ..)| Arc::ptr_eq(known, entry))
        {
            stage.other_stages = plan.into_iter().collect();
        }
        self.events
            .extend((self.events.len() < MOST_EVENTS).then_some(event));
    }

    /// Ends a call that began at this time of the engine's.
    pub fn finish(&mut self, began_ns: u64) {
        self.events
            .iter_mut()
            .for_each(|event| event.start_ns = event.start_ns.saturating_sub(began_ns));
        let mut plans = self.stages.drain(..).flat_map(|(_, mut plan, runs)| {
            if runs > 1 {
                let steps = plan.steps.iter_mut().map(|step| &mut step.measured_ns);
                let transfers = plan
                    .transfers
                    .iter_mut()
                    .map(|transfer| &mut transfer.measured_ns);
                steps
                    .chain(transfers)
                    .chain([&mut plan.measured_ns])
                    .flatten()
                    .for_each(|ns| *ns /= runs);
                plan.notes.push(
                    format!("it ran {runs} times in the call, and its times are those of one run").into(),
                );
            }
            let foreign = std::mem::take(&mut plan.other_stages);
            std::iter::once(plan).chain(foreign)
        });
        self.plan = plans.next().map(|mut first| {
            first.other_stages = plans.collect();
            first
        });
    }
}
