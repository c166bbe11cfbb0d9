//! What timings have taught about one key. This is the part of a session that is saved.

use std::collections::{BTreeMap, BTreeSet};

use placewise_cost_model::feedback::Samples;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::problem::is_default;
use crate::{Candidate, Link, Name, Plan, Problem};

/// A device candidate that fails this often in a row is disabled.
const FAILURES_TO_DISABLE: u32 = 3;
/// The most things whose timings one key keeps, and the most whole plans among them.
const MAX_SUBJECTS: usize = 1 << 18;
const MAX_PLANS: usize = 16;
/// Timings are doubted after this many calls without a new one, and four times as late after each trial.
const FIRST_PATIENCE: u64 = 1024;

/// Something that is timed, named so that it is found again in a problem that has changed.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub(crate) enum Subject {
    /// A whole call of the plan with this fingerprint, in nanoseconds.
    Plan(u64),
    /// One execution of a candidate, in nanoseconds.
    Candidate {
        region: usize,
        span: u32,
        device: Name,
        identity: Name,
    },
    /// The copies between two memories, in millionths of their estimate.
    Link { from: Name, to: Name },
    /// One execution of every candidate with this identity, as RunMat reports it, in nanoseconds.
    Identity(Name),
    /// A weight that a plan streams. This and the next are only parts of a selection, and have no timings.
    Streamed { value: usize },
    /// The memory that a plan keeps a carried input in.
    Carried { value: usize, memory: Name },
}

impl Subject {
    pub fn candidate(problem: &Problem, candidate: &Candidate) -> Self {
        Self::Candidate {
            region: candidate.region.index(),
            span: candidate.span,
            device: problem[candidate.device].name.clone(),
            identity: candidate.identity.clone(),
        }
    }

    pub fn is_about_a_value(&self) -> bool {
        matches!(self, Self::Streamed { .. } | Self::Carried { .. })
    }

    pub fn link(problem: &Problem, link: &Link) -> Self {
        Self::Link {
            from: problem[link.from].name.clone(),
            to: problem[link.to].name.clone(),
        }
    }

    pub fn plan(plan: &Plan) -> Self {
        let mut hash = Sha256::new();
        for step in &plan.steps {
            let identity = &plan.problem[step.candidate].identity;
            for part in [
                step.device.as_bytes(),
                b"\0",
                identity.as_bytes(),
                b"\0",
                &step.span.to_le_bytes(),
            ] {
                hash.update(part);
            }
        }
        for choice in choices_about_values(plan) {
            hash.update(crate::json::write_compact(&choice));
        }
        // Six bytes stay exact in any JSON reader.
        Self::Plan(
            hash.finalize()[..6]
                .iter()
                .fold(0, |number, &byte| number << 8 | u64::from(byte)),
        )
    }
}

/// A plan's candidates, in order, and then its choices about values.
pub(crate) type Selection = Vec<Subject>;

pub(super) fn selection_of(plan: &Plan) -> Selection {
    let steps = plan.steps.iter();
    let candidates = steps.map(|step| Subject::candidate(&plan.problem, &plan.problem[step.candidate]));
    candidates.chain(choices_about_values(plan)).collect()
}

fn choices_about_values(plan: &Plan) -> impl Iterator<Item = Subject> {
    let streamed = plan.transfers.iter().filter(|transfer| plan.streams(transfer));
    let streamed: BTreeSet<_> = streamed.map(|transfer| transfer.value.index()).collect();
    let carried = plan.carried.iter().map(|carried| Subject::Carried {
        value: carried.value.index(),
        memory: plan.problem[carried.memory].name.clone(),
    });
    streamed
        .into_iter()
        .map(|value| Subject::Streamed { value })
        .chain(carried)
}

/// All that a call of a plan times: its candidates, its links and itself.
pub(super) fn subjects_of(plan: &Plan) -> impl Iterator<Item = Subject> {
    let problem = &plan.problem;
    let links = plan
        .transfers
        .iter()
        .map(|transfer| Subject::link(problem, &problem[transfer.link]));
    selection_of(plan)
        .into_iter()
        .chain(links)
        .chain([Subject::plan(plan)])
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Series {
    pub samples: Samples,
    /// The count of calls when it was last timed.
    timed_at: u64,
    #[serde(skip_serializing_if = "is_default")]
    failures_in_a_row: u32,
    /// The lowest that its estimate has been.
    #[serde(skip)]
    best: Option<u64>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Learned {
    #[serde(with = "as_pairs")]
    series: BTreeMap<Subject, Series>,
    pub calls: u64,
    /// How many trials have begun.
    pub trials: u32,
    /// The time that trials may still lose. A trial that loses more leaves a debt.
    pub credit_ns: i64,
}

impl Learned {
    pub fn is_empty(&self) -> bool {
        self.series.is_empty()
    }

    pub fn samples(&self, subject: &Subject) -> Option<&Samples> {
        self.series.get(subject).map(|series| &series.samples)
    }

    pub fn estimate(&self, subject: &Subject) -> Option<u64> {
        self.samples(subject)?.estimate()
    }

    /// The number of calls after which timings are doubted.
    pub fn patience(&self) -> u64 {
        FIRST_PATIENCE << (2 * self.trials.min(10))
    }

    /// Whether a subject was last timed so long ago that the machine may have changed since.
    pub fn is_stale(&self, subject: &Subject) -> bool {
        self.series
            .get(subject)
            .is_some_and(|series| self.calls.saturating_sub(series.timed_at) > self.patience())
    }

    /// Drops timings that are stale, so that new ones count at once.
    pub fn forget_if_stale(&mut self, subject: &Subject) {
        if self.is_stale(subject)
            && let Some(series) = self.series.get_mut(subject)
        {
            *series = Series {
                best: series.best,
                timed_at: self.calls,
                ..Series::default()
            };
        }
    }

    /// Drops all but the newest timings of a plan and its parts, because the machine has changed.
    pub fn keep_latest(&mut self, plan: &Plan, count: usize) {
        for subject in subjects_of(plan) {
            if let Some(series) = self.series.get_mut(&subject) {
                series.samples.keep_latest(count);
            }
        }
    }

    /// The lowest that a subject's estimate has been.
    pub fn best(&self, subject: &Subject) -> Option<u64> {
        self.series.get(subject)?.best
    }

    pub fn is_disabled(&self, subject: &Subject) -> bool {
        self.series
            .get(subject)
            .is_some_and(|series| series.failures_in_a_row >= FAILURES_TO_DISABLE)
    }

    pub fn record(&mut self, subject: Subject, sample: u64) {
        let timed_at = self.calls;
        if let Some(series) = self.series_of(subject) {
            series.samples.push(sample);
            series.best = series.best.into_iter().chain(series.samples.estimate()).min();
            series.timed_at = timed_at;
            series.failures_in_a_row = 0;
        }
    }

    pub fn record_failure(&mut self, subject: Subject) {
        if let Some(series) = self.series_of(subject) {
            series.failures_in_a_row = series.failures_in_a_row.saturating_add(1);
        }
    }

    /// Notes that a subject ran, without keeping its time.
    pub fn record_success(&mut self, subject: &Subject) {
        if let Some(series) = self.series.get_mut(subject) {
            series.failures_in_a_row = 0;
        }
    }

    fn series_of(&mut self, subject: Subject) -> Option<&mut Series> {
        if matches!(subject, Subject::Plan(_)) && !self.series.contains_key(&subject) {
            let plans = self.series.range(..=Subject::Plan(u64::MAX));
            if plans.clone().count() >= MAX_PLANS {
                let oldest = plans.min_by_key(|(_, series)| series.timed_at)?.0.clone();
                self.series.remove(&oldest);
            }
        }
        if self.series.len() >= MAX_SUBJECTS {
            return self.series.get_mut(&subject);
        }
        Some(self.series.entry(subject).or_default())
    }
}

/// JSON has only text for keys.
mod as_pairs {
    use serde::{Deserialize, Deserializer, Serializer};

    use super::{BTreeMap, Series, Subject};

    pub fn serialize<S: Serializer>(
        map: &BTreeMap<Subject, Series>,
        serializer: S,
    ) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(map)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(
        deserializer: D,
    ) -> Result<BTreeMap<Subject, Series>, D::Error> {
        Vec::<(Subject, Series)>::deserialize(deserializer).map(BTreeMap::from_iter)
    }
}
