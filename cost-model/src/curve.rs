//! Time against bytes, for memories and links whose speed depends on the size.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Points of `(bytes, nanoseconds)` in rising order of bytes, joined by straight lines.
///
/// Before the first point the time is that point's, and past the last it grows in proportion.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct Curve(pub Vec<(u64, f64)>);

impl Curve {
    /// From a latency and `(bytes, gigabytes a second)` at each size.
    pub fn from_bandwidths(latency_ns: f64, bandwidths: &[(u64, f64)]) -> Self {
        let points = bandwidths
            .iter()
            .map(|&(bytes, rate)| (bytes, latency_ns + bytes as f64 / rate));
        Self([(0, latency_ns)].into_iter().chain(points).collect())
    }

    /// Lowers each time that is above a later one, since noise only ever adds to a timing.
    pub fn make_rising(&mut self) {
        let mut least = f64::INFINITY;
        for (_, nanoseconds) in self.0.iter_mut().rev() {
            least = least.min(*nanoseconds);
            *nanoseconds = least;
        }
    }

    pub fn nanoseconds(&self, bytes: u64) -> f64 {
        let after = self.0.partition_point(|&(size, _)| size < bytes);
        match (
            after.checked_sub(1).map(|before| self.0[before]),
            self.0.get(after),
        ) {
            (Some((low, low_ns)), Some(&(high, high_ns))) => {
                low_ns + (high_ns - low_ns) * (bytes - low) as f64 / (high - low) as f64
            }
            (Some((last, last_ns)), None) => last_ns * bytes as f64 / last.max(1) as f64,
            (None, Some(&(_, first_ns))) => first_ns,
            (None, None) => 0.0,
        }
    }
}
