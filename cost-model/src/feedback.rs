//! Turning noisy timings into corrections that can be trusted.

use serde::{Deserialize, Serialize};

use crate::{Confidence, Cost, CostSource};

/// The latest timings of one thing. Their median ignores outliers, and follows a real change once it has
/// lasted for half of the window.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "Vec<u64>", into = "Vec<u64>")]
pub struct Samples(Vec<u64>);

impl Samples {
    /// How many timings are kept.
    pub const WINDOW: usize = 15;
    /// The fewest timings whose median survives one outlier.
    pub const ENOUGH: usize = 3;
    /// Timings are cut off here, at three days, so that their sums cannot overflow.
    const LARGEST: u64 = 1 << 48;

    /// Adds a timing, and forgets the oldest if the window is full.
    pub fn push(&mut self, sample: u64) {
        if self.0.len() == Self::WINDOW {
            self.0.remove(0);
        }
        self.0.push(sample.min(Self::LARGEST));
    }

    /// Forgets all but the newest timings.
    pub fn keep_latest(&mut self, count: usize) {
        self.0.drain(..self.0.len().saturating_sub(count));
    }

    /// Whether the newest few timings are all this many times the median, which is then out of date.
    pub fn has_jumped(&self, factor: f64) -> bool {
        self.estimate().is_some_and(|middle| {
            let mut newest = self.0.iter().rev().take(Self::ENOUGH);
            newest.all(|&sample| sample as f64 > factor * middle.max(1) as f64)
        })
    }

    /// The number of timings kept.
    pub fn count(&self) -> usize {
        self.0.len()
    }

    /// The newest timing.
    pub fn latest(&self) -> Option<u64> {
        self.0.last().copied()
    }

    /// The median, once there are enough timings. Of two middle ones it is the lower, since noise only adds time.
    pub fn estimate(&self) -> Option<u64> {
        (self.count() >= Self::ENOUGH).then(|| median(self.0.iter().copied()))
    }

    /// The typical distance of a timing from the median, as a fraction of the median.
    pub fn noise(&self) -> f64 {
        self.estimate().map_or(0.0, |middle| {
            median(self.0.iter().map(|sample| sample.abs_diff(middle))) as f64 / middle.max(1) as f64
        })
    }

    /// A cost with its time replaced by the measured one, once there are enough timings.
    pub fn correct(&self, cost: &Cost) -> Option<Cost> {
        let confidence = if self.count() > Self::WINDOW / 2 {
            Confidence::High
        } else {
            Confidence::Medium
        };
        Some(Cost {
            confidence,
            source: CostSource::Observation,
            ..rescaled(cost, self.estimate()?)
        })
    }
}

fn median(samples: impl ExactSizeIterator<Item = u64>) -> u64 {
    let mut buffer = [0; Samples::WINDOW];
    let used = &mut buffer[..samples.len()];
    for (slot, sample) in used.iter_mut().zip(samples) {
        *slot = sample;
    }
    *used.select_nth_unstable((used.len() - 1) / 2).1
}

impl From<Vec<u64>> for Samples {
    fn from(timings: Vec<u64>) -> Self {
        let mut samples = Self::default();
        for timing in timings {
            samples.push(timing);
        }
        samples
    }
}

impl From<Samples> for Vec<u64> {
    fn from(samples: Samples) -> Self {
        samples.0
    }
}

/// The same cost with its parts in the same proportions, summing to `total_ns`.
pub fn rescaled(cost: &Cost, total_ns: u64) -> Cost {
    let old_total = cost
        .parts()
        .map(|(_, part)| u128::from(part))
        .sum::<u128>()
        .max(1);
    let scale = |part: u64| (u128::from(part) * u128::from(total_ns) / old_total) as u64;
    let others = Cost {
        prepare_ns: scale(cost.prepare_ns),
        upload_ns: scale(cost.upload_ns),
        allocation_ns: scale(cost.allocation_ns),
        queue_ns: scale(cost.queue_ns),
        execution_ns: 0,
        synchronization_ns: scale(cost.synchronization_ns),
        download_ns: scale(cost.download_ns),
        downstream_ns: scale(cost.downstream_ns),
        ..*cost
    };
    Cost {
        execution_ns: total_ns - others.parts().map(|(_, part)| part).sum::<u64>(),
        ..others
    }
}

/// How many times too high an estimate of this confidence may plausibly be.
pub fn plausible_error(confidence: Confidence) -> f64 {
    match confidence {
        Confidence::Prior | Confidence::Low => 12.0,
        Confidence::Medium => 4.0,
        Confidence::High => 1.5,
        Confidence::Exact => 1.0,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn outliers_are_ignored_and_lasting_changes_are_followed() {
        assert_eq!(Samples::from(vec![100, 100]).estimate(), None);
        let mut samples = Samples::from(vec![u64::MAX, 100, 102]);
        assert_eq!(samples.estimate(), Some(102));
        for _ in 0..20 {
            samples.push(100);
        }
        for _ in 0..7 {
            samples.push(1000);
        }
        assert_eq!((samples.estimate(), samples.noise()), (Some(100), 0.0));
        samples.push(1000);
        assert_eq!(samples.estimate(), Some(1000));
    }

    #[test]
    fn a_correction_keeps_proportions_and_gains_confidence() {
        let cost = Cost {
            queue_ns: 10,
            execution_ns: 30,
            scratch_bytes: 7,
            ..Cost::default()
        };
        let corrected = Samples::from(vec![401; 3]).correct(&cost).unwrap();
        assert_eq!(
            (
                corrected.queue_ns,
                corrected.execution_ns,
                corrected.scratch_bytes
            ),
            (100, 301, 7)
        );
        assert_eq!(
            (corrected.confidence, corrected.source),
            (Confidence::Medium, CostSource::Observation)
        );
        assert_eq!(
            Samples::from(vec![5; 8]).correct(&cost).unwrap().confidence,
            Confidence::High
        );
        assert_eq!(rescaled(&Cost::default(), 9).total_ns(), Some(9));
    }
}
