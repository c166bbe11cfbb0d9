//! One device's rates, and the price of counted work at those rates.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Confidence, Cost, CostSource, Curve, Work};

/// What one device's work and copies cost: built-in priors, or measured.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct DeviceProfile {
    pub source: CostSource,
    pub confidence: Confidence,
    /// By the name of each [`Work::family`].
    pub families: BTreeMap<String, Rates>,
    /// The time to move bytes through the device's memory, from one host thread or by one kernel.
    pub memory: Curve,
    /// The same with the bytes shared between all host threads. Empty for other devices.
    #[serde(default)]
    pub shared_memory: Curve,
    /// Handing work to other host threads and waiting for them.
    #[serde(default)]
    pub wake_ns: f64,
    /// Waiting for a device that has finished.
    #[serde(default)]
    pub synchronize_ns: f64,
    /// The link from the host's ordinary memory. Empty for the host.
    #[serde(default)]
    pub upload: Curve,
    /// The link to the host's ordinary memory, the wait included.
    #[serde(default)]
    pub download: Curve,
    /// The link from host memory that the device reads with no staging. Empty where there is none.
    #[serde(default)]
    pub pinned_upload: Curve,
    /// The link to such memory.
    #[serde(default)]
    pub pinned_download: Curve,
}

/// The rates of one family of kernels, or of set-ups.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Rates {
    pub launch_ns: f64,
    /// On one thread.
    pub operation_ns: f64,
    /// The family's time for its bytes, as a multiple of the memory curve's.
    pub memory_factor: f64,
}

impl Rates {
    /// Rates for a family that moves its bytes at the speed of the memory curve.
    pub fn new(launch_ns: f64, operation_ns: f64) -> Self {
        Self {
            launch_ns,
            operation_ns,
            memory_factor: 1.0,
        }
    }
}

impl DeviceProfile {
    /// A profile with these families, whose memory and links cost nothing until their curves are set.
    pub fn new<'a>(families: impl IntoIterator<Item = (&'a str, Rates)>) -> Self {
        let families = families.into_iter().map(|(name, rates)| (name.into(), rates));
        Self {
            families: families.collect(),
            ..Self::default()
        }
    }

    /// Prices work done one item after another. Work of a family that has no rates costs only its bytes.
    pub fn price(&self, work: &[Work]) -> Cost {
        let [queue, execution, upload, download, wait] = self.parts_ns(work);
        Cost {
            queue_ns: queue as u64,
            execution_ns: execution.ceil() as u64,
            upload_ns: upload as u64,
            download_ns: download as u64,
            synchronization_ns: wait as u64,
            confidence: self.confidence,
            source: self.source,
            ..Cost::default()
        }
    }

    /// The price's total, before it is rounded.
    pub fn nanoseconds(&self, work: &[Work]) -> f64 {
        self.parts_ns(work).iter().sum()
    }

    /// Says which figure is not a time, or which curve is out of order.
    pub fn validate(&self) -> Result<(), String> {
        const LONGEST_NS: f64 = 1e15;
        let check = |name: &str, figure: f64| {
            let is_valid = (0.0..=LONGEST_NS).contains(&figure);
            is_valid
                .then_some(())
                .ok_or_else(|| format!("{name:?} has {figure:e}, which is not 0 to {LONGEST_NS:e}"))
        };
        check("wake_ns", self.wake_ns)?;
        check("synchronize_ns", self.synchronize_ns)?;
        for (name, rates) in &self.families {
            for rate in [rates.launch_ns, rates.operation_ns, rates.memory_factor] {
                check(name, rate)?;
            }
        }
        let curves = [
            ("memory", &self.memory),
            ("shared_memory", &self.shared_memory),
            ("upload", &self.upload),
            ("download", &self.download),
            ("pinned_upload", &self.pinned_upload),
            ("pinned_download", &self.pinned_download),
        ];
        for (name, Curve(points)) in curves {
            for &(_, nanoseconds) in points {
                check(name, nanoseconds)?;
            }
            if !points.is_sorted_by(|a, b| a.0 < b.0) {
                return Err(format!("the sizes of {name:?} do not rise"));
            }
        }
        Ok(())
    }

    fn parts_ns(&self, work: &[Work]) -> [f64; 5] {
        let mut queue = 0.0;
        let mut execution = 0.0;
        let mut upload = 0.0;
        let mut download = 0.0;
        let mut wait = 0.0;
        for item in work {
            let rates = self
                .families
                .get(item.family)
                .copied()
                .unwrap_or(Rates::new(0.0, 0.0));
            queue += f64::from(item.launches) * rates.launch_ns
                + if item.threads > 1 { self.wake_ns } else { 0.0 };
            let arithmetic = item.operations * rates.operation_ns / f64::from(item.threads.max(1));
            // Arithmetic and memory traffic overlap, but not perfectly.
            execution += arithmetic.hypot(self.memory_ns(item) * rates.memory_factor);
            upload += streaming_ns(&self.upload, item.uploaded_bytes);
            download += streaming_ns(&self.download, item.downloaded_bytes);
            wait += if item.synchronizes {
                self.synchronize_ns
            } else {
                0.0
            };
        }
        if upload + download > 0.0 {
            // A pipeline takes as long as its slowest part, and a little of each of the others.
            let overlapped = upload.hypot(download).hypot(execution) / (upload + download + execution);
            for part in [&mut upload, &mut download, &mut execution] {
                *part *= overlapped;
            }
        }
        [queue, execution, upload, download, wait]
    }

    fn memory_ns(&self, item: &Work) -> f64 {
        let alone = self.memory.nanoseconds(item.bytes);
        if item.threads > 1 {
            self.shared_memory
                .nanoseconds(item.bytes)
                .max(alone / f64::from(item.threads))
        } else {
            alone
        }
    }
}

/// A link's time without its latency, which the work's launches and wait already count.
fn streaming_ns(link: &Curve, bytes: u64) -> f64 {
    (link.nanoseconds(bytes) - link.nanoseconds(0)).max(0.0)
}
