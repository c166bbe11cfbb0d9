//! Times some calls, tells the session, and changes the plan when it or the number of calls says so.

use std::sync::Arc;

use placewise_placement::{Advice, Observation};

use super::compiled::Compiled;
use super::entry::Entry;
use crate::engine::{Failure, Shared};
use crate::lock;
use crate::planning::{CALL_NS, Prepared, Wish, decide};
use crate::script::Frame;

/// The calls after a miss that neither are timed nor can lead to planning.
const QUIET_CALLS: u64 = 2;
/// The session needs every call until it has settled, but a plan is given no more than this many.
const EAGER_SAMPLES: u32 = 48;
/// Later, timing and planning take one part in this many of the running time.
const PARTS_OF_RUNNING_TIME: u64 = 400;

/// When a cached plan is next looked at.
pub(super) struct Schedule {
    calls: u64,
    /// `u64::MAX` while a review is under way, and when there will be none.
    due_at: u64,
    reviewed_at: u64,
    samples: u32,
    spent_ns: u64,
    /// The running time when set-ups were last weighed against it.
    weighed_at_ns: u64,
    /// Whether the plan stays, whatever the session thinks.
    is_fixed: bool,
}

impl Schedule {
    pub fn new(engine: &Shared, entry: &Entry) -> Self {
        let Prepared {
            plan, predicted_ns, ..
        } = &entry.prepared;
        let is_fixed = engine.settings.is_frozen
            || entry.stage.task.saved.is_some()
            || entry.stage.task.regions.is_empty();
        let due_at = match plan {
            _ if is_fixed || entry.is_stopgap => u64::MAX,
            Some(_) => QUIET_CALLS,
            // A borrowed decision is solved for its own shape once that is a small part of its running time.
            None => (entry.stage.task.regions.len() as u64 * 200_000 / predicted_ns.max(&1)).max(QUIET_CALLS),
        };
        Self {
            calls: 0,
            due_at,
            reviewed_at: 0,
            samples: 0,
            spent_ns: 0,
            weighed_at_ns: 0,
            is_fixed,
        }
    }

    /// Counts a call, and says whether it is the one to time. If so, that call must review or resume.
    #[inline]
    pub fn tick(&mut self) -> bool {
        self.calls += 1;
        let is_due = self.calls >= self.due_at;
        if is_due {
            self.due_at = u64::MAX;
        }
        is_due
    }

    pub fn resume(&mut self) {
        self.due_at = self.calls + 1;
    }
}

impl Compiled {
    /// Learns from the timed run whose marks are in the frame.
    #[cold]
    pub(super) fn review(self: &Arc<Self>, entry: &Arc<Entry>, frame: &mut Frame) {
        let (
            engine,
            Prepared {
                script,
                plan,
                rival_setup_ns,
                ..
            },
        ) = (&self.engine, &entry.prepared);
        let Some(plan) = plan else {
            return self.improve(entry, true);
        };
        engine.tallies.calls_sampled.add(1);
        let elapsed_ns = script.share_out_times(frame, plan, false) + CALL_NS;
        frame
            .step_ns
            .iter_mut()
            .take(1)
            .for_each(|first| *first += CALL_NS);
        let Some(calls) = self.with_schedule(entry, |schedule| {
            schedule.calls - std::mem::replace(&mut schedule.reviewed_at, schedule.calls)
        }) else {
            return;
        };
        let observation = Observation::call(elapsed_ns)
            .with_steps(&frame.step_ns)
            .with_transfers(&frame.transfer_ns);
        // Another thread may be solving, and a sample is not worth waiting for.
        let (advice, is_settled) = engine
            .session
            .try_lock()
            .map_or((Advice::Keep, false), |mut session| {
                let key = entry.stage.task.key;
                (
                    session.observe(key, observation.standing_for(calls)),
                    session.is_settled(key),
                )
            });
        let is_growing = engine.settings.expected_calls.is_none();
        let replans = self.with_schedule(entry, |schedule| {
            schedule.samples += 1;
            schedule.spent_ns = schedule.spent_ns.saturating_add(elapsed_ns.saturating_mul(calls));
            // As with renting or buying: a set-up is weighed again once as much time has been spent without it.
            let solving_ns = script.sampling_ns() * PARTS_OF_RUNNING_TIME / 4;
            let threshold = rival_setup_ns.map(|setup_ns| {
                setup_ns
                    .max(schedule.weighed_at_ns.saturating_mul(2))
                    .max(solving_ns)
            });
            let is_repaid = is_growing && threshold.is_some_and(|threshold| schedule.spent_ns >= threshold);
            if is_repaid {
                schedule.weighed_at_ns = schedule.spent_ns;
            }
            let gap = (script.sampling_ns() * PARTS_OF_RUNNING_TIME / elapsed_ns.max(1)).max(1);
            let replans = is_repaid || advice == Advice::Replan;
            if !replans {
                schedule.due_at = schedule.calls
                    + if is_settled || schedule.samples > EAGER_SAMPLES {
                        gap
                    } else {
                        1
                    };
            }
            replans
        });
        if replans == Some(true) {
            self.improve(entry, true);
        }
    }

    pub(super) fn with_schedule<T>(&self, entry: &Entry, act: impl FnOnce(&mut Schedule) -> T) -> Option<T> {
        lock(&self.cache)
            .line_of(&entry.stage)
            .map(|line| act(&mut line.schedule))
    }

    /// Plans an entry's stage again, and puts the result in its place. A call leaves slow preparing to another thread.
    pub(super) fn improve(self: &Arc<Self>, entry: &Arc<Entry>, is_in_call: bool) {
        match self.replan(entry, is_in_call) {
            Ok(Some(prepared)) => _ = self.replace(entry, prepared),
            Ok(None) => self.improve_later(entry),
            Err(failure) => {
                // The plan that there is still works. The session may think that another runs, so timing stops.
                tracing::debug!(?failure, "a better plan could not be prepared");
                self.with_schedule(entry, |schedule| schedule.is_fixed = true);
                if let Failure::Device { site, fault } = failure {
                    self.note_fallback(site, &fault);
                }
            }
        }
    }

    /// `None` if a call should not wait for the preparing.
    pub(super) fn replan(&self, entry: &Entry, may_defer: bool) -> Result<Option<Prepared>, Failure> {
        let (stage, old) = (&entry.stage, &entry.prepared);
        loop {
            let calls = self.expected_calls(&stage.position, stage.trips);
            let wish = Wish {
                calls,
                learns: true,
                is_thorough: true,
                home: Some(old.decision.home),
                ..Wish::default()
            };
            let decided = decide(&self.engine, &stage.task, &wish)?;
            let is_same = decided.decision == old.decision;
            if !is_same && may_defer && self.is_worth_deferring(&decided) {
                return Ok(None);
            }
            lock(&self.widening).widen(&stage.task, &decided, calls);
            if is_same {
                return Ok(Some(decided.with_script(old.script.clone())));
            }
            if let Some(prepared) = decided.prepare(&self.engine, &stage.task)? {
                return Ok(Some(prepared));
            }
        }
    }

    pub(super) fn replace(&self, old: &Entry, prepared: Prepared) -> Arc<Entry> {
        let is_new = !Arc::ptr_eq(&prepared.script, &old.prepared.script);
        let entry = Arc::new(Entry {
            stage: old.stage.clone(),
            prepared,
            is_stopgap: false,
        });
        if let Some(line) = lock(&self.cache).line_of(&entry.stage) {
            let schedule = &mut line.schedule;
            if is_new || old.prepared.plan.is_none() {
                schedule.samples = 0;
            }
            if !schedule.is_fixed {
                schedule.due_at = schedule.calls
                    + 1
                    + if is_new {
                        entry.prepared.script.warming_calls()
                    } else {
                        0
                    };
            }
            line.entry = entry.clone();
        }
        entry
    }

    pub(super) fn is_settled(&self) -> bool {
        let newest = lock(&self.cache)
            .newest(|_| true)
            .map(|line| (line.entry.clone(), line.schedule.is_fixed));
        let is_judged = |(entry, is_fixed): (Arc<Entry>, bool)| {
            let is_own = entry.prepared.plan.is_some() && !entry.is_stopgap;
            is_fixed || is_own && lock(&self.engine.session).is_settled(entry.stage.task.key)
        };
        self.background.is_idle() && newest.is_some_and(is_judged)
    }
}
