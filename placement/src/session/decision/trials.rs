//! Which plan to try in the kept one's place, and when the credit for trials allows it.

use std::sync::Arc;

use rustc_hash::FxHashSet;

use super::{Decision, Live, runs_alike};
use crate::native::{self, Solved};
use crate::session::SessionOptions;
use crate::session::correct::{Outlook, corrected, replay};
use crate::session::learned::{Subject, selection_of, subjects_of};
use crate::session::retry::{Evidence, Retry, SPELL};
use crate::{Plan, Problem, Solver, StopReason};

/// A review solves twice, and a trial brings one as it starts and one as it ends.
const SOLVES_PER_TRIAL: f64 = 4.0;

/// The next plan to try.
#[derive(Clone, Debug)]
pub(super) struct Prospect {
    plan: Arc<Plan>,
    /// The credit that its trial needs: one call, the one-off work that the kept plan has not done, and any long search.
    pub needed_ns: f64,
}

impl Decision {
    /// Remembers a plan that has just lost, if it would win at the speed that it once had or was said to have.
    pub(super) fn consider_retry(&mut self, rival: &Plan, reviewed: &Live, options: &SessionOptions) {
        let kept = selection_of(&reviewed.kept);
        self.retry.take_if(|retry| retry.selection == kept);
        let (subject, selection) = (Subject::plan(rival), selection_of(rival));
        let is_known = self
            .retry
            .as_ref()
            .is_some_and(|retry| retry.selection == selection);
        let Some(measured_ns) = self
            .learned
            .estimate(&subject)
            .filter(|_| selection != kept && !is_known)
        else {
            return;
        };
        let kept_ns = reviewed.reviewed_ns.unwrap_or(reviewed.kept.predicted_ns) as f64;
        let hoped_ns = (kept_ns * (1.0 - options.clear_gain)).min(measured_ns as f64 / SPELL);
        let evidence = if self
            .learned
            .best(&subject)
            .is_some_and(|best_ns| (best_ns as f64) < hoped_ns)
        {
            Evidence::WasMeasured
        } else if self.retry.is_none() && stated_ns(rival, &reviewed.stated) < hoped_ns {
            Evidence::Estimate
        } else {
            return;
        };
        self.retry = Some(Retry::new(selection, evidence, self.learned.calls));
    }

    pub(super) fn start_retry_if_due(&mut self, options: &SessionOptions) {
        let (Some(live), Some(retry)) = (&mut self.live, &mut self.retry) else {
            return;
        };
        if self.learned.calls < retry.due_at || self.learned.credit_ns <= 0 || !live.is_free() {
            return;
        }
        retry.back_off(self.learned.calls);
        match replay(&retry.selection, &live.kept, &options.solver()) {
            Some(plan) if !runs_alike(&plan, &live.kept) => {
                let one_off_ns = one_off_ns(&plan, &live.kept, &live.stated);
                self.learned.credit_ns = self.learned.credit_ns.saturating_sub(one_off_ns as i64);
                live.trial = Some(Arc::new(plan));
                live.is_retry = true;
            }
            _ => self.retry = None,
        }
    }

    pub(super) fn start_trial_if_due(&mut self) {
        let Self {
            learned,
            live: Some(live),
            ..
        } = self
        else {
            return;
        };
        let is_free = live.is_free();
        let credit = learned.credit_ns as f64;
        let due = live
            .prospect
            .take_if(|prospect| is_free && prospect.needed_ns <= credit);
        let Some(Prospect { plan, needed_ns }) = due else {
            return;
        };
        for subject in subjects_of(&plan) {
            learned.forget_if_stale(&subject);
        }
        learned.credit_ns = learned.credit_ns.saturating_sub(needed_ns as i64);
        learned.trials = learned.trials.saturating_add(1);
        live.trial = Some(plan);
    }

    /// A plan that would be a clear gain if what is not measured were as quick as it plausibly could be.
    pub(super) fn prospect(
        &self,
        stated: &Problem,
        kept: &Plan,
        best: &Plan,
        call_ns: u64,
        options: &SessionOptions,
    ) -> Option<Prospect> {
        if options.frozen || options.trial_share <= 0.0 {
            return None;
        }
        let solver: Solver<'_> = options.solver();
        let Solved {
            plan: optimistic,
            work,
        } = native::solve(&corrected(stated, &self.learned, Outlook::Optimistic), &solver).ok()?;
        let is_promising =
            (optimistic.objective_ns as f64) < kept.objective_ns as f64 * (1.0 - options.clear_gain);
        if !is_promising || self.measured_ns(&optimistic).is_some() {
            return None;
        }
        let plan = replay(&selection_of(&optimistic), best, &solver)?;
        // An unproved search can take many calls' time, and finds a new plan to try whenever a cost changes.
        let search_ns = match optimistic.stop {
            StopReason::Optimal => 0.0,
            _ => SOLVES_PER_TRIAL * work as f64,
        };
        Some(Prospect {
            needed_ns: call_ns as f64 + one_off_ns(&plan, kept, stated) + search_ns,
            plan: Arc::new(plan),
        })
    }
}

/// The set-ups and uploads that a plan needs and the kept one has not done.
fn one_off_ns(plan: &Plan, kept: &Plan, stated: &Problem) -> f64 {
    let is_paid = |setup| {
        kept.setups
            .binary_search_by_key(&setup, |paid| paid.setup)
            .is_ok()
    };
    let setups = plan
        .setups
        .iter()
        .filter(|paid| !is_paid(paid.setup))
        .map(|paid| stated[paid.setup].cost_ns as f64);
    let resident = kept.transfers.iter().filter(|copy| copy.count == 0);
    let resident: FxHashSet<_> = resident.map(|copy| (copy.value, copy.to)).collect();
    let weights = plan
        .transfers
        .iter()
        .filter(|copy| copy.count == 0 && !resident.contains(&(copy.value, copy.to)));
    let uploads = weights.map(|copy| stated[copy.link].transfer_ns(copy.bytes).unwrap_or(u64::MAX) as f64);
    setups.chain(uploads).sum()
}

/// One call of a plan by the caller's own estimates.
fn stated_ns(plan: &Plan, stated: &Problem) -> f64 {
    let steps = plan.steps.iter().map(|step| {
        stated[step.candidate].cost.total_ns().unwrap_or(u64::MAX) as f64
            * stated[step.region].executions as f64
    });
    let copies = plan
        .transfers
        .iter()
        .map(|copy| stated[copy.link].transfer_ns(copy.bytes).unwrap_or(u64::MAX) as f64 * copy.count as f64);
    steps.chain(copies).sum::<f64>() / plan.overlap()
}
