//! The life of one key's decision: keep the plan, switch for a clear gain, or try another for a few calls.

mod trials;

use std::sync::Arc;

use ordered_float::OrderedFloat;
use placewise_cost_model::feedback::Samples;

use super::correct::{Outlook, corrected, replay};
use super::learned::{Learned, Selection, Subject, selection_of};
use super::observation::{Event, Observation, implied_call_ns};
use super::retry::Retry;
use super::{Advice, SessionOptions};
use crate::{DeviceId, Plan, Problem, SolveError};
use trials::Prospect;

/// A new plan is judged after this many timed calls, or after fewer if it is this many times slower.
const CALLS_TO_JUDGE: u64 = 5;
const PLAINLY_SLOWER: f64 = 1.5;
/// A few timings that are this many times the usual ones replace them all.
const JUMP: f64 = 3.0;
/// A decision is not settled while a trial is due within this many calls.
const SOON: f64 = 64.0;

#[derive(Clone, Debug, Default)]
pub(super) struct Decision {
    pub learned: Learned,
    /// What a restored session had chosen, until a problem arrives.
    pub restored: Option<Selection>,
    live: Option<Live>,
    retry: Option<Retry>,
}

#[derive(Clone, Debug)]
struct Live {
    /// The problem as the caller stated it.
    stated: Problem,
    /// The plan in force.
    kept: Arc<Plan>,
    /// A plan that runs in its place for now.
    trial: Option<Arc<Plan>>,
    /// Whether the trial is a retry, which ends at its first call unless that is quick.
    is_retry: bool,
    /// The plan that the caller has, and that observations are about.
    running: Arc<Plan>,
    /// The plan before the last switch, until the new one has been judged.
    previous: Option<Selection>,
    prospect: Option<Prospect>,
    /// Timed calls of the running plan.
    timed_calls: u64,
    /// Timed candidates since the last whole call.
    timed_candidates: usize,
    /// The count of calls at the last review.
    reviewed_at: u64,
    /// The kept plan's measured time at the last review.
    reviewed_ns: Option<u64>,
}

impl Live {
    fn wanted(&self) -> &Arc<Plan> {
        self.trial.as_ref().unwrap_or(&self.kept)
    }

    /// Whether the kept plan is running and has been judged, so that a trial may begin.
    fn is_free(&self) -> bool {
        self.trial.is_none() && self.previous.is_none() && runs_alike(&self.running, &self.kept)
    }
}

/// Whether two plans of one stated problem run the same steps and copies.
fn runs_alike(a: &Plan, b: &Plan) -> bool {
    let steps = |plan: &Plan| plan.steps.iter().map(|step| step.candidate).collect::<Vec<_>>();
    let copies = |plan: &Plan| {
        plan.transfers
            .iter()
            .map(|copy| (copy.value, copy.link, copy.count))
            .collect::<Vec<_>>()
    };
    std::ptr::eq(a, b) || steps(a) == steps(b) && copies(a) == copies(b)
}

impl Decision {
    pub fn restore(learned: Learned, selection: Option<Selection>) -> Self {
        Self {
            learned,
            restored: selection,
            live: None,
            retry: None,
        }
    }

    pub fn selection(&self) -> Option<Selection> {
        self.live
            .as_ref()
            .map(|live| selection_of(&live.kept))
            .or_else(|| self.restored.clone())
    }

    pub fn running(&self) -> Option<Arc<Plan>> {
        self.live.as_ref().map(|live| live.running.clone())
    }

    pub fn plan(&mut self, problem: &Problem, options: &SessionOptions) -> Result<Arc<Plan>, SolveError> {
        let live = match self.live.take_if(|live| live.stated == *problem) {
            Some(live) => live,
            None => self.carry_trial_into(self.review(problem, None, options)?, options),
        };
        let live = self.live.insert(live);
        if !runs_alike(&live.running, live.wanted()) {
            live.timed_calls = 0;
            live.timed_candidates = 0;
        }
        live.running = live.wanted().clone();
        Ok(live.running.clone())
    }

    /// Paying for a trial's set-ups changes the caller's problem, which must not end the trial.
    fn carry_trial_into(&self, new: Live, options: &SessionOptions) -> Live {
        let Some(
            old @ Live {
                trial: Some(trial), ..
            },
        ) = &self.live
        else {
            return new;
        };
        let Some(carried) = replay(&selection_of(trial), &new.kept, &options.solver()).map(Arc::new) else {
            return new;
        };
        let timed_calls = if runs_alike(&old.running, trial) {
            old.timed_calls
        } else {
            0
        };
        Live {
            running: carried.clone(),
            trial: Some(carried),
            is_retry: old.is_retry,
            prospect: None,
            timed_calls,
            ..new
        }
    }

    pub fn is_settled(&self, options: &SessionOptions) -> bool {
        let Some(live) = &self.live else { return false };
        let kept = self.learned.samples(&Subject::plan(&live.kept));
        let call_ns = kept.and_then(Samples::estimate).unwrap_or(0) as f64;
        let credit_soon = self.learned.credit_ns as f64 + SOON * call_ns * options.trial_share;
        let is_judged =
            live.previous.is_none() && kept.is_some_and(|kept| kept.count() as u64 >= CALLS_TO_JUDGE);
        let trial_is_near = live.trial.is_some()
            || live
                .prospect
                .as_ref()
                .is_some_and(|prospect| prospect.needed_ns <= credit_soon);
        runs_alike(&live.running, live.wanted()) && (options.frozen || is_judged && !trial_is_near)
    }

    pub fn observe(&mut self, observation: &Observation<'_>, options: &SessionOptions) -> Advice {
        let Some(live) = &self.live else {
            return Advice::Replan;
        };
        let (stated, had_kept, had_trial) = (live.stated.clone(), live.kept.clone(), live.trial.clone());
        if self.record(observation, options) {
            match self.review(&stated, had_trial.as_deref(), options) {
                Ok(reviewed) => {
                    for rival in had_trial.iter().chain([&had_kept]) {
                        self.consider_retry(rival, &reviewed, options);
                    }
                    self.continue_with(reviewed);
                }
                // The caller's next `plan` solves again and gets the error.
                Err(_) => {
                    self.restored = self.selection();
                    self.live = None;
                }
            }
        }
        self.start_retry_if_due(options);
        self.start_trial_if_due();
        match &self.live {
            Some(live) if runs_alike(&live.running, live.wanted()) => Advice::Keep,
            _ => Advice::Replan,
        }
    }

    fn continue_with(&mut self, reviewed: Live) {
        if let Some(live) = &mut self.live {
            let Live {
                timed_calls,
                timed_candidates,
                ..
            } = *live;
            let running = if runs_alike(&live.running, &reviewed.kept) {
                &reviewed.kept
            } else {
                &live.running
            };
            *live = Live {
                running: running.clone(),
                timed_calls,
                timed_candidates,
                ..reviewed
            };
        }
    }

    /// Takes an observation in, and says whether the decision is due for review.
    fn record(&mut self, observation: &Observation<'_>, options: &SessionOptions) -> bool {
        let Self {
            learned,
            live: Some(live),
            ..
        } = self
        else {
            return false;
        };
        let (stated, running) = (&live.stated, &live.running);
        let subject_of = |id: crate::CandidateId| {
            stated
                .candidates()
                .get(id.index())
                .map(|candidate| Subject::candidate(stated, candidate))
        };
        let elapsed_ns = match observation.event {
            Event::Failure(id) => {
                let Some(subject) = subject_of(id).filter(|_| stated[id].device != DeviceId::HOST) else {
                    return false;
                };
                learned.record_failure(subject.clone());
                return live.trial.is_some() || learned.is_disabled(&subject);
            }
            Event::Candidate(id, _) if options.frozen => {
                if let Some(subject) = subject_of(id) {
                    learned.record_success(&subject);
                }
                return false;
            }
            Event::Call(_) if options.frozen => {
                for subject in &selection_of(running) {
                    learned.record_success(subject);
                }
                return false;
            }
            Event::Candidate(id, elapsed_ns) => {
                if let Some(subject) = subject_of(id) {
                    learned.record(subject, elapsed_ns);
                }
                live.timed_candidates += 1;
                if live.timed_candidates < running.steps.len() {
                    return false;
                }
                learned.calls = learned.calls.saturating_add(observation.calls);
                implied_call_ns(running, learned)
            }
            Event::Call(_) if !observation.suits(running) => return false,
            Event::Call(elapsed_ns) => {
                learned.calls = learned.calls.saturating_add(observation.calls);
                observation.share_out(elapsed_ns, running, stated, learned);
                elapsed_ns
            }
        };
        live.timed_candidates = 0;
        self.record_call(elapsed_ns, observation.calls, options)
    }

    fn record_call(&mut self, elapsed_ns: u64, calls: u64, options: &SessionOptions) -> bool {
        let Self {
            learned,
            live: Some(live),
            ..
        } = self
        else {
            return false;
        };
        let subject = Subject::plan(&live.running);
        learned.record(subject.clone(), elapsed_ns);
        live.timed_calls += 1;
        if !runs_alike(&live.running, live.wanted()) {
            return false;
        }
        if learned
            .samples(&subject)
            .is_some_and(|samples| samples.has_jumped(JUMP))
        {
            learned.keep_latest(&live.running, Samples::ENOUGH);
        }
        if std::mem::take(&mut live.is_retry) {
            if elapsed_ns < live.reviewed_ns.unwrap_or(0) {
                learned.keep_latest(&live.running, 1);
            } else {
                live.timed_calls = CALLS_TO_JUDGE;
            }
        }
        let measured = learned.estimate(&subject);
        let ratio = measured
            .zip(live.reviewed_ns)
            .map_or(1.0, |(now, then)| now.max(1) as f64 / then.max(1) as f64);
        if live.trial.is_some() {
            let lost = elapsed_ns.saturating_sub(live.reviewed_ns.unwrap_or(0)) as f64 * calls as f64;
            learned.credit_ns = learned.credit_ns.saturating_sub(lost as i64);
            return live.timed_calls >= CALLS_TO_JUDGE || ratio > PLAINLY_SLOWER;
        }
        let earned = measured.unwrap_or(0) as f64 * calls as f64 * options.trial_share;
        learned.credit_ns = learned.credit_ns.saturating_add(earned.ceil() as i64);
        let noise = learned.samples(&subject).map_or(0.0, Samples::noise);
        [Samples::ENOUGH as u64, CALLS_TO_JUDGE, Samples::WINDOW as u64].contains(&live.timed_calls)
            || (ratio - 1.0).abs() > options.clear_gain + noise
            || learned.calls - live.reviewed_at > learned.patience().max(live.reviewed_at)
    }

    /// Solves with corrected estimates, and decides between the result and the plans that are known.
    fn review(
        &self,
        stated: &Problem,
        tried: Option<&Plan>,
        options: &SessionOptions,
    ) -> Result<Live, SolveError> {
        let solver = options.solver();
        let best = solver.solve(&corrected(stated, &self.learned, Outlook::Expected))?;
        let incumbent = self
            .selection()
            .and_then(|selection| replay(&selection, &best, &solver));
        let (kept, previous) = match incumbent {
            Some(incumbent) if options.frozen => (incumbent, None),
            Some(incumbent) if self.measured_ns(&incumbent).is_some() => {
                self.contest(incumbent, &best, tried, options)
            }
            _ => (best.clone(), None),
        };
        let reviewed_ns = self.learned.estimate(&Subject::plan(&kept));
        let prospect = reviewed_ns.and_then(|call_ns| self.prospect(stated, &kept, &best, call_ns, options));
        let kept = Arc::new(kept);
        let (stated, running) = (stated.clone(), kept.clone());
        Ok(Live {
            stated,
            kept,
            trial: None,
            is_retry: false,
            running,
            previous,
            prospect,
            timed_calls: 0,
            timed_candidates: 0,
            reviewed_at: self.learned.calls,
            reviewed_ns,
        })
    }

    /// The plan to keep, and the one to go back to if that measures slower.
    fn contest(
        &self,
        incumbent: Plan,
        best: &Plan,
        tried: Option<&Plan>,
        options: &SessionOptions,
    ) -> (Plan, Option<Selection>) {
        let solver = options.solver();
        let samples = self.learned.samples(&Subject::plan(&incumbent));
        let noise = samples.map_or(0.0, Samples::noise);
        let previous = self.live.as_ref().and_then(|live| live.previous.clone());
        let before = previous
            .as_ref()
            .and_then(|selection| replay(selection, best, &solver));
        if let Some(before) = before.filter(|before| {
            self.measured_gain(&incumbent, before)
                .is_some_and(|gain| gain > noise)
        }) {
            return (before, None);
        }
        let gain = |rival: &Plan| {
            let estimated = 1.0 - rival.objective_ns as f64 / incumbent.objective_ns.max(1) as f64;
            self.measured_gain(&incumbent, rival).unwrap_or(estimated)
        };
        let tried = tried.and_then(|plan| replay(&selection_of(plan), best, &solver));
        let rivals = tried.iter().chain([best]).map(|rival| (gain(rival), rival));
        match rivals.max_by_key(|&(gain, _)| OrderedFloat(gain)) {
            Some((gain, rival)) if gain > options.clear_gain + noise => {
                (rival.clone(), Some(selection_of(&incumbent)))
            }
            _ => (
                incumbent,
                previous.filter(|_| samples.is_some_and(|samples| (samples.count() as u64) < CALLS_TO_JUDGE)),
            ),
        }
    }

    /// A whole call's measured time, with the plan's share of its set-ups.
    fn measured_ns(&self, plan: &Plan) -> Option<f64> {
        let subject = Subject::plan(plan);
        let setups: u64 = plan.setups.iter().map(|paid| paid.objective_ns).sum();
        if self.learned.is_stale(&subject) {
            return None;
        }
        let call_ns = self.learned.estimate(&subject)?;
        Some((call_ns + setups).max(1) as f64)
    }

    fn measured_gain(&self, incumbent: &Plan, rival: &Plan) -> Option<f64> {
        Some(1.0 - self.measured_ns(rival)? / self.measured_ns(incumbent)?)
    }
}
