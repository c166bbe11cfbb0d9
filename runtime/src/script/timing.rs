//! Runs that are timed or can be interrupted, and what their times say about a plan's steps and transfers.

use placewise_placement::Plan;
use placewise_providers::contract::Fault;

use super::{Attention, Frame, Op, Script};
use crate::engine::{Failure, HOST, MOST_SITES, Shared};
use crate::function::Interrupts;
use crate::{Event, EventKind};

impl Script {
    /// # Safety
    ///
    /// The frame's spans are bound for this script, and stay valid until its queues have been waited for.
    pub(super) unsafe fn run_watched(
        &self,
        engine: &Shared,
        frame: &mut Frame,
        attention: Attention,
        interrupts: &Interrupts<'_>,
    ) -> Result<(), Failure> {
        frame.marks.clear();
        let mark = |frame: &mut Frame| {
            frame
                .marks
                .extend((attention != Attention::None).then(|| engine.now_ns()))
        };
        for op in &self.ops {
            interrupts.check()?;
            mark(frame);
            if attention == Attention::Verified && op.regions().next().is_some() {
                // SAFETY: the caller's promise, and the ops are performed in order.
                op.regions()
                    .try_for_each(|region| unsafe { self.run_and_verify(engine, frame, region) })?;
                continue;
            }
            // SAFETY: as above.
            unsafe { self.perform(engine, frame, op) }?;
            if attention >= Attention::Recorded && !matches!(op, Op::Wait(_)) {
                let site = op.site(&self.launches);
                self.finish(engine, frame, site)
                    .map_err(|fault| self.failure(site, fault))?;
            }
        }
        mark(frame);
        Ok(())
    }

    pub(super) fn finish(&self, engine: &Shared, frame: &mut Frame, site: usize) -> Result<(), Fault> {
        frame.queues.of(engine, site)?.wait()
    }

    /// Its first calls touch new memory and capture graphs, so their times say little about the later ones.
    pub fn warming_calls(&self) -> u64 {
        if self.ops.iter().any(|op| matches!(op, Op::Replay(_))) {
            2
        } else {
            1
        }
    }

    /// About what timing a run and learning from it costs.
    pub fn sampling_ns(&self) -> u64 {
        2_000 + 400 * self.ops.len() as u64
    }

    /// Fills the frame's times of steps and transfers from a timed run, and returns the whole time.
    ///
    /// Unless each op was waited for, a device's time shows up wherever the host happened to wait, so it is shared
    /// among that device's ops as the plan predicts.
    pub fn share_out_times(&self, frame: &mut Frame, plan: &Plan, was_each_waited_for: bool) -> u64 {
        let Frame {
            marks,
            step_ns,
            transfer_ns,
            ..
        } = frame;
        let timed_ops = || {
            self.ops.iter().zip(
                marks
                    .windows(2)
                    .map(|pair| pair[1].saturating_sub(pair[0]) as f64),
            )
        };
        let predicted = |op: &Op| match op {
            Op::Copy { transfer, .. } => plan.transfers[*transfer].predicted_ns.max(1) as f64,
            _ => self
                .steps_of(op)
                .map(|step| plan.steps[step].predicted_ns.max(1) as f64)
                .sum(),
        };
        let mut totals = [(0.0, 0.0); MOST_SITES];
        for (op, elapsed) in timed_ops() {
            let (measured, expected) = &mut totals[op.site(&self.launches)];
            (*measured, *expected) = (*measured + elapsed, *expected + predicted(op));
        }
        for (times, count) in [
            (&mut *step_ns, plan.steps.len()),
            (&mut *transfer_ns, plan.transfers.len()),
        ] {
            times.clear();
            times.resize(count, 0);
        }
        for (op, elapsed) in timed_ops().filter(|(op, _)| !matches!(op, Op::Wait(_))) {
            let site = op.site(&self.launches);
            let (measured, expected) = if was_each_waited_for || site == HOST {
                (elapsed, predicted(op))
            } else {
                totals[site]
            };
            let scaled =
                |predicted_ns: u64| (predicted_ns.max(1) as f64 * measured / expected).round() as u64;
            if let Op::Copy { transfer, .. } = *op {
                transfer_ns[transfer] = scaled(plan.transfers[transfer].predicted_ns);
            }
            self.steps_of(op)
                .for_each(|step| step_ns[step] = scaled(plan.steps[step].predicted_ns));
        }
        marks
            .last()
            .zip(marks.first())
            .map_or(0, |(last, first)| last.saturating_sub(*first))
    }

    fn steps_of(&self, op: &Op) -> impl Iterator<Item = usize> {
        let steps = if matches!(op, Op::Replay(_)) {
            1
        } else {
            usize::MAX
        };
        op.regions().take(steps).map(|region| self.launches[region].step)
    }

    /// The steps and transfers of a recorded run, in the engine's time.
    pub fn events(&self, engine: &Shared, frame: &Frame, plan: &Plan) -> Vec<Event> {
        let mut events = Vec::with_capacity(self.ops.len());
        for (op, pair) in self.ops.iter().zip(frame.marks.windows(2)) {
            let device = &engine.sites[op.site(&self.launches)].name;
            let event = |kind, name: String, bytes| Event {
                bytes,
                ..Event::new(kind, name, device, pair[0], pair[1])
            };
            if let Op::Copy {
                transfer, is_upload, ..
            } = *op
            {
                let (transfer, verb) = (
                    &plan.transfers[transfer],
                    if is_upload { "upload" } else { "download" },
                );
                let name = format!("{verb} {}", plan.problem[transfer.value].name);
                events.push(event(EventKind::Transfer, name, transfer.bytes));
            }
            events.extend(self.steps_of(op).map(|step| &plan.steps[step]).map(|step| {
                let more = if step.span > 1 {
                    format!(" and {} more", step.span - 1)
                } else {
                    String::new()
                };
                event(
                    EventKind::Step,
                    format!("{}{more}", plan.problem[step.region].name),
                    0,
                )
            }));
        }
        events
    }
}
