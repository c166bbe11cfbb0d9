//! Fits a device's rates to timings.
//!
//! Errors are ratios, so a 10 µs kernel counts as much as a 10 ms one. A sample far from the rest is given little
//! weight, and each rate is tied loosely to its prior, which it keeps if no sample bears on it.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Confidence, CostSource, DeviceProfile, Work};

/// Past this error, as the logarithm of a ratio, a sample's pull stops growing.
const OUTLIER_FROM: f64 = 0.15;
/// A prior's weight, where a sample's is 1.
const PRIOR_WEIGHT: f64 = 0.01;
const MOST_ROUNDS: usize = 60;

/// One timing.
#[derive(Clone, Debug, PartialEq)]
pub struct Sample {
    pub work: Vec<Work>,
    pub nanoseconds: f64,
}

/// How far predictions are from measurements: 0.1 means by a factor of 1.1, either way.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct FitQuality {
    /// The number of measurements.
    pub samples: usize,
    /// Half of the errors are smaller.
    pub median_error: f64,
    /// The largest error.
    pub worst_error: f64,
}

/// The rates that explain the samples best. The links are left as they are: those are measured directly.
pub fn fit(prior: &DeviceProfile, samples: &[Sample]) -> (DeviceProfile, FitQuality) {
    let model = Model { prior, samples };
    let mut scales = vec![0.0; free_rates(&mut prior.clone()).count()];
    let mut damping = 1.0;
    for _ in 0..MOST_ROUNDS {
        let trial = model.step(&scales, damping);
        if model.loss(&trial) < model.loss(&scales) {
            scales = trial;
            damping /= 3.0;
        } else {
            damping *= 4.0;
        }
    }
    let mut profile = model.profile(&scales);
    profile.memory.make_rising();
    profile.shared_memory.make_rising();
    let quality = quality(&profile, samples);
    profile.source = CostSource::Calibration;
    profile.confidence = if quality.median_error <= 0.15 {
        Confidence::Medium
    } else {
        Confidence::Low
    };
    (profile, quality)
}

fn free_rates(profile: &mut DeviceProfile) -> impl Iterator<Item = &mut f64> {
    let families = profile.families.values_mut();
    let curves = profile.memory.0.iter_mut().chain(&mut profile.shared_memory.0);
    families
        .flat_map(|rates| {
            [
                &mut rates.launch_ns,
                &mut rates.operation_ns,
                &mut rates.memory_factor,
            ]
        })
        .chain(curves.map(|(_, nanoseconds)| nanoseconds))
        .chain([&mut profile.wake_ns, &mut profile.synchronize_ns])
}

/// The logarithm of each prediction over its measurement.
fn errors(profile: &DeviceProfile, samples: &[Sample]) -> Vec<f64> {
    samples
        .iter()
        .map(|sample| (profile.nanoseconds(&sample.work).max(1.0) / sample.nanoseconds.max(1.0)).ln())
        .collect()
}

fn quality(profile: &DeviceProfile, samples: &[Sample]) -> FitQuality {
    let mut sizes: Vec<f64> = errors(profile, samples)
        .into_iter()
        .map(|error| error.abs().exp_m1())
        .collect();
    sizes.sort_by(f64::total_cmp);
    let at = |position: usize| sizes.get(position).copied().unwrap_or(0.0);
    FitQuality {
        samples: sizes.len(),
        median_error: at(sizes.len() / 2),
        worst_error: at(sizes.len().wrapping_sub(1)),
    }
}

/// The regression. Its unknowns are the logarithms of the factors by which the prior's rates are scaled.
struct Model<'a> {
    prior: &'a DeviceProfile,
    samples: &'a [Sample],
}

impl Model<'_> {
    fn profile(&self, scales: &[f64]) -> DeviceProfile {
        let mut profile = self.prior.clone();
        for (rate, scale) in free_rates(&mut profile).zip(scales) {
            *rate *= scale.exp();
        }
        profile
    }

    fn errors(&self, scales: &[f64]) -> Vec<f64> {
        errors(&self.profile(scales), self.samples)
    }

    /// Huber's loss, and the pull of the priors.
    fn loss(&self, scales: &[f64]) -> f64 {
        let huber =
            |error: f64| error.abs().min(OUTLIER_FROM) * (2.0 * error.abs() - error.abs().min(OUTLIER_FROM));
        self.errors(scales).into_iter().map(huber).sum::<f64>() + PRIOR_WEIGHT * dot(scales, scales)
    }

    /// One Levenberg-Marquardt step on the reweighted errors.
    fn step(&self, scales: &[f64], damping: f64) -> Vec<f64> {
        const NUDGE: f64 = 1e-4;
        let errors = self.errors(scales);
        let weights: Vec<f64> = errors
            .iter()
            .map(|error| (OUTLIER_FROM / error.abs()).min(1.0).sqrt())
            .collect();
        let slope = |unknown: usize| -> Vec<f64> {
            let mut nudged = scales.to_vec();
            nudged[unknown] += NUDGE;
            let changes = self
                .errors(&nudged)
                .into_iter()
                .zip(&errors)
                .map(|(after, before)| (after - before) / NUDGE);
            changes
                .zip(&weights)
                .map(|(change, weight)| change * weight)
                .collect()
        };
        let slopes: Vec<_> = (0..scales.len()).map(slope).collect();
        let mut left: Vec<f64> = errors
            .iter()
            .zip(&weights)
            .map(|(error, weight)| error * weight)
            .collect();
        let mut stepped = scales.to_vec();
        // Gauss-Seidel sweeps solve the damped linear problem closely enough for one step.
        for _ in 0..30 {
            for ((scale, start), slope) in stepped.iter_mut().zip(scales).zip(&slopes) {
                let gradient = dot(slope, &left) + PRIOR_WEIGHT * *scale + damping * (*scale - start);
                let change = -gradient / (dot(slope, slope) + PRIOR_WEIGHT + damping);
                *scale += change;
                for (error, slope) in left.iter_mut().zip(slope) {
                    *error += change * slope;
                }
            }
        }
        stepped
    }
}

fn dot(left: &[f64], right: &[f64]) -> f64 {
    left.iter().zip(right).map(|(a, b)| a * b).sum()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Curve, Rates};

    fn machine(launch_ns: f64, operation_ns: f64, bandwidth: f64) -> DeviceProfile {
        let families = [
            ("used", Rates::new(launch_ns, operation_ns)),
            ("unused", Rates::new(7.0, 3.0)),
        ];
        DeviceProfile {
            families: families
                .into_iter()
                .map(|(name, rates)| (name.into(), rates))
                .collect(),
            memory: Curve::from_bandwidths(0.0, &[(1 << 16, 8.0 * bandwidth), (1 << 26, bandwidth)]),
            ..DeviceProfile::default()
        }
    }

    fn timings(truth: &DeviceProfile) -> Vec<Sample> {
        let sizes =
            (2..14).flat_map(|size| [0.01, 1.0, 50.0].map(|intensity| (1u64 << (2 * size), intensity)));
        let work = sizes.map(|(bytes, intensity)| vec![Work::new("used", bytes as f64 * intensity, bytes)]);
        work.map(|work| Sample {
            nanoseconds: truth.nanoseconds(&work),
            work,
        })
        .collect()
    }

    #[test]
    fn recovers_rates_from_a_prior_that_is_far_off() {
        let prior = machine(100.0, 1.0, 50.0);
        let samples = timings(&machine(900.0, 0.1, 10.0));
        let (fitted, quality) = fit(&prior, &samples);
        assert!(quality.worst_error < 0.03, "{quality:?}");
        assert!((fitted.families["used"].operation_ns / 0.1 - 1.0).abs() < 0.02);
        assert_eq!(fitted.families["unused"], prior.families["unused"]);
        assert_eq!(
            (fitted.source, fitted.confidence),
            (CostSource::Calibration, Confidence::Medium)
        );
    }

    #[test]
    fn is_not_moved_by_a_few_wild_timings() {
        let clean = timings(&machine(900.0, 0.1, 10.0));
        let mut samples = clean.clone();
        for sample in samples.iter_mut().step_by(11) {
            sample.nanoseconds *= 30.0;
        }
        let (fitted, reported) = fit(&machine(100.0, 1.0, 50.0), &samples);
        assert!(quality(&fitted, &clean).worst_error < 0.1);
        assert!(reported.worst_error > 20.0);
    }
}
