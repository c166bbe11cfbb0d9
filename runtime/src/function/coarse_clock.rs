//! Feedback from a clock that moves in steps, as a browser's does.
//!
//! Such a clock reads a short time as no step or one. The median of those readings is far off, but their mean is right,
//! since a call starts anywhere between two steps.

use std::sync::Mutex;

use placewise_placement::Plan;

use crate::execute::Frame;
use crate::sync::lock;

/// A time of this many of the clock's steps is taken as it is read.
const TRUSTED_STEPS: u64 = 16;
/// The mean follows about this many of the latest readings.
const MAX_READINGS: u64 = 64;

/// The mean of one plan's readings that were too short to trust.
#[derive(Default)]
pub(super) struct ShortCalls(Mutex<Mean>);

#[derive(Default)]
struct Mean {
    nanoseconds: f64,
    readings: u64,
}

impl ShortCalls {
    /// The prediction counts as the first reading, so that the time is never taken to be 0.
    pub fn smoothed(&self, elapsed_ns: u64, predicted_ns: u64, resolution_ns: u64) -> u64 {
        if elapsed_ns / TRUSTED_STEPS >= resolution_ns {
            return elapsed_ns;
        }
        let mut mean = lock(&self.0);
        if mean.readings == 0 {
            *mean = Mean {
                nanoseconds: predicted_ns as f64,
                readings: 1,
            };
        }
        mean.readings = MAX_READINGS.min(mean.readings + 1);
        mean.nanoseconds += (elapsed_ns as f64 - mean.nanoseconds) / mean.readings as f64;
        mean.nanoseconds as u64
    }
}

/// Divides what the trusted parts leave of a call among its other steps and transfers, by their predictions.
pub(super) fn share_out(plan: &Plan, frame: &mut Frame, elapsed_ns: u64, resolution_ns: u64) {
    let steps = plan.steps.iter().map(|step| step.predicted_ns);
    let predictions = steps.chain(plan.transfers.iter().map(|transfer| transfer.predicted_ns));
    let times = frame.step_ns.iter_mut().chain(&mut frame.transfer_ns);
    let (trusted, short): (Vec<_>, Vec<_>) = times
        .zip(predictions)
        .partition(|(time_ns, _)| **time_ns / TRUSTED_STEPS >= resolution_ns);
    let left_ns = elapsed_ns.saturating_sub(trusted.iter().map(|(time_ns, _)| **time_ns).sum());
    let short_ns: u64 = short.iter().map(|(_, predicted_ns)| predicted_ns).sum();
    for (time_ns, predicted_ns) in short {
        *time_ns = (left_ns as f64 * predicted_ns as f64 / short_ns.max(1) as f64) as u64;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn calls_shorter_than_a_step_come_to_their_true_time_and_long_ones_are_kept() {
        let (calls, tick) = (ShortCalls::default(), |now_ns: u64| now_ns / 100_000 * 100_000);
        let readings = (0..300).map(|call| tick(call * 137_000 + 30_000) - tick(call * 137_000));
        let times: Vec<_> = readings
            .map(|reading| calls.smoothed(reading, 5_000, 100_000))
            .collect();
        assert!(times.iter().all(|&time_ns| time_ns > 0));
        assert!(
            times[200..]
                .iter()
                .all(|time_ns| (27_000..33_000).contains(time_ns)),
            "{times:?}"
        );
        assert_eq!(calls.smoothed(4_200_000, 5_000, 100_000), 4_200_000);
    }
}
