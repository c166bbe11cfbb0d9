//! What running a candidate once is expected to cost, and how far that is trusted.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The expected cost of one execution of a candidate, in integer nanoseconds.
///
/// Copies of values between memories are left out: the planner prices those.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Cost {
    /// Compiling or preparing that is repeated on every call.
    pub prepare_ns: u64,
    /// Uploads that the candidate makes itself.
    pub upload_ns: u64,
    /// Allocating its outputs and scratch.
    pub allocation_ns: u64,
    /// Launching, or waking threads.
    pub queue_ns: u64,
    /// The work itself.
    pub execution_ns: u64,
    /// Waiting for a device.
    pub synchronization_ns: u64,
    /// Downloads that the candidate makes itself.
    pub download_ns: u64,
    /// What this choice adds to work outside the program.
    pub downstream_ns: u64,
    /// Memory needed only while the candidate runs.
    pub scratch_bytes: u64,
    /// How far the figures are trusted.
    pub confidence: Confidence,
    /// Where the figures came from.
    pub source: CostSource,
}

impl Cost {
    /// A cost that is all execution, at the confidence of a prior.
    pub fn execution(nanoseconds: u64) -> Self {
        Self {
            execution_ns: nanoseconds,
            ..Self::default()
        }
    }

    /// The same cost at another confidence.
    #[must_use]
    pub fn with_confidence(self, confidence: Confidence) -> Self {
        Self { confidence, ..self }
    }

    /// The same cost with this much scratch memory.
    #[must_use]
    pub fn with_scratch(self, scratch_bytes: u64) -> Self {
        Self {
            scratch_bytes,
            ..self
        }
    }

    /// Each part of the time, with its name.
    pub fn parts(&self) -> impl Iterator<Item = (&'static str, u64)> + use<> {
        [
            ("prepare", self.prepare_ns),
            ("upload", self.upload_ns),
            ("allocation", self.allocation_ns),
            ("queue", self.queue_ns),
            ("execution", self.execution_ns),
            ("synchronization", self.synchronization_ns),
            ("download", self.download_ns),
            ("downstream", self.downstream_ns),
        ]
        .into_iter()
    }

    /// The sum of the parts, or `None` if it overflows.
    pub fn total_ns(&self) -> Option<u64> {
        self.parts()
            .try_fold(0u64, |sum, (_, part)| sum.checked_add(part))
    }

    /// The sum of the parts with the premium for uncertainty, or `None` if it overflows.
    pub fn risk_adjusted_ns(&self) -> Option<u64> {
        let total = self.total_ns()?;
        let premium =
            (u128::from(total) * u128::from(self.confidence.premium_basis_points())).div_ceil(10_000);
        total.checked_add(u64::try_from(premium).ok()?)
    }
}

/// How far an estimate is trusted. The planner adds a premium to those that it trusts less.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Confidence {
    /// A guess made without measuring this machine: a premium of 25%.
    #[default]
    Prior,
    /// A premium of 15%.
    Low,
    /// A premium of 5%.
    Medium,
    /// A premium of 1%.
    High,
    /// No premium.
    Exact,
}

impl Confidence {
    /// The premium, in hundredths of a percent.
    pub fn premium_basis_points(self) -> u32 {
        match self {
            Self::Prior => 2500,
            Self::Low => 1500,
            Self::Medium => 500,
            Self::High => 100,
            Self::Exact => 0,
        }
    }
}

/// Where an estimate came from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum CostSource {
    /// Counted work over built-in rates, or the caller's own figure.
    #[default]
    Prior,
    /// Counted work over rates measured on this machine.
    Calibration,
    /// Timings of this very candidate.
    Observation,
    /// Made up, for a test or a benchmark.
    Synthetic,
}
