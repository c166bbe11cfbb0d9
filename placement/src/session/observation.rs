//! What a caller reports, and how a report is shared out among a plan's steps and links.

use std::collections::BTreeMap;

use super::correct::MILLION;
use super::learned::{Learned, Subject};
use crate::{CandidateId, Plan, Problem};

/// A measured time or a failure, about the plan that the session last gave for a key.
///
/// Leave one-off work such as compiling out of the times.
#[derive(Clone, Copy, Debug)]
pub struct Observation<'a> {
    pub(super) event: Event,
    steps: &'a [u64],
    transfers: &'a [u64],
    pub(super) calls: u64,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Event {
    Call(u64),
    Candidate(CandidateId, u64),
    Failure(CandidateId),
}

impl<'a> Observation<'a> {
    fn new(event: Event) -> Self {
        Self {
            event,
            steps: &[],
            transfers: &[],
            calls: 1,
        }
    }

    /// A whole call took this long. Parts that are not timed share what is left, in proportion to their estimates.
    pub fn call(elapsed_ns: u64) -> Self {
        Self::new(Event::Call(elapsed_ns))
    }

    /// One execution of a candidate took this long. As many of these as the plan has steps count as a call.
    pub fn candidate(candidate: CandidateId, elapsed_ns: u64) -> Self {
        Self::new(Event::Candidate(candidate, elapsed_ns))
    }

    /// A candidate failed. One on a device that fails three times in a row is disabled until it is invalidated.
    pub fn failure(candidate: CandidateId) -> Self {
        Self::new(Event::Failure(candidate))
    }

    /// Adds to a call the time of each of the plan's steps, with all its executions.
    #[must_use]
    pub fn with_steps(self, elapsed_ns: &'a [u64]) -> Self {
        Self {
            steps: elapsed_ns,
            ..self
        }
    }

    /// Adds to a call the time of each of the plan's transfers, with all its copies.
    #[must_use]
    pub fn with_transfers(self, elapsed_ns: &'a [u64]) -> Self {
        Self {
            transfers: elapsed_ns,
            ..self
        }
    }

    /// Says that this sample stands for several calls, the others of which were not timed.
    #[must_use]
    pub fn standing_for(self, calls: u64) -> Self {
        Self {
            calls: calls.max(1),
            ..self
        }
    }

    /// Whether the timed parts could be this plan's. A call that began before a switch may still report.
    pub(super) fn suits(&self, plan: &Plan) -> bool {
        [0, plan.steps.len()].contains(&self.steps.len())
            && [0, plan.transfers.len()].contains(&self.transfers.len())
    }

    /// Records a call's steps and links. `stated` is the plan's problem before any correction.
    pub(super) fn share_out(&self, elapsed_ns: u64, plan: &Plan, stated: &Problem, learned: &mut Learned) {
        let timed: f64 = self
            .steps
            .iter()
            .chain(self.transfers)
            .map(|&part| part as f64)
            .sum();
        let untimed_steps = if self.steps.is_empty() {
            &plan.steps[..]
        } else {
            &[]
        };
        let untimed_copies = if self.transfers.is_empty() {
            &plan.transfers[..]
        } else {
            &[]
        };
        let steps = untimed_steps.iter().map(|step| step.predicted_ns);
        let copies = untimed_copies.iter().map(|copy| copy.predicted_ns);
        // A part that is predicted to be free still takes a share, or it could never be corrected.
        let untimed: f64 = steps.chain(copies).map(|predicted| predicted.max(1) as f64).sum();
        let left = (elapsed_ns as f64 * plan.overlap() - timed).max(0.0);
        let time_of = |times: &[u64], position: usize, predicted_ns: u64| {
            times.get(position).map_or_else(
                || predicted_ns.max(1) as f64 * left / untimed,
                |&time| time as f64,
            )
        };
        for (position, step) in plan.steps.iter().enumerate() {
            let once =
                time_of(self.steps, position, step.predicted_ns) / stated[step.region].executions as f64;
            learned.record(
                Subject::candidate(stated, &stated[step.candidate]),
                once.round() as u64,
            );
        }
        let mut links = BTreeMap::<Subject, (f64, f64)>::new();
        for (position, transfer) in plan
            .transfers
            .iter()
            .enumerate()
            .filter(|(_, transfer)| transfer.count > 0)
        {
            let link = &stated[transfer.link];
            let (measured, estimated) = links.entry(Subject::link(stated, link)).or_default();
            *measured += time_of(self.transfers, position, transfer.predicted_ns);
            *estimated += link.transfer_ns(transfer.bytes).unwrap_or(u64::MAX) as f64 * transfer.count as f64;
        }
        for (subject, (measured, estimated)) in
            links.into_iter().filter(|(_, (_, estimated))| *estimated > 0.0)
        {
            learned.record(subject, (MILLION * measured / estimated).round() as u64);
        }
    }
}

/// The time of a call, from the latest time of each step that has one.
pub(super) fn implied_call_ns(plan: &Plan, learned: &Learned) -> u64 {
    let problem = &plan.problem;
    let steps = plan.steps.iter().map(|step| {
        let latest = learned
            .samples(&Subject::candidate(problem, &problem[step.candidate]))
            .and_then(|samples| samples.latest());
        latest.map_or(step.predicted_ns, |once| {
            once.saturating_mul(problem[step.region].executions)
        })
    });
    let sum_ns = steps
        .chain(plan.transfers.iter().map(|transfer| transfer.predicted_ns))
        .fold(0, u64::saturating_add);
    (sum_ns as f64 / plan.overlap()) as u64
}
