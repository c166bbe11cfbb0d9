//! Counts each device's faults, and decides when plans must change because of them.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};

use placewise_providers::contract::{Fault, SetupKey};

use super::{DeviceEntry, DeviceId, DeviceSet, Devices, WarningKind};
use crate::sync::lock;

/// A device is demoted after this many failed calls in a row.
const MAX_FAILURES: u32 = 3;

/// Each count is of calls in a row, and a call that succeeds resets it.
#[derive(Default)]
pub(super) struct FailureCounts {
    failed: AtomicU32,
    out_of_memory: AtomicU32,
    /// Whether cached plans were evicted to make room, and no call has succeeded since.
    has_evicted: AtomicBool,
}

/// A change to a device after which its cached plans must be evicted.
pub(crate) struct Demotion {
    pub reason: String,
}

impl Devices {
    /// Rules out the offers that need a set-up, or have a fingerprint, because one of them could not be prepared.
    pub fn ban(&self, device: DeviceId, key: SetupKey, fault: &Fault) {
        let device = &self[device];
        Arc::make_mut(&mut lock(&device.state).bans).insert(key, fault.to_string().into());
        let message = format!("{}: {fault}; other candidates are used", device.name);
        self.warnings.warn(WarningKind::CandidateRemoved, message);
    }

    #[inline]
    pub fn record_success(&self, devices: DeviceSet) {
        for device in devices.without(DeviceId::HOST).iter() {
            let counts = &self[device].failures;
            // Stores only when needed, so that warm calls share the cache line.
            if counts.failed.load(Relaxed) != 0 || counts.has_evicted.load(Relaxed) {
                counts.failed.store(0, Relaxed);
                counts.out_of_memory.store(0, Relaxed);
                counts.has_evicted.store(false, Relaxed);
            }
        }
    }

    /// Counts a failed call. A lost device is disabled at once. One that keeps failing is disabled, and one that
    /// keeps running out of memory is planned for with less, unless the caller requires it.
    ///
    /// `peak_bytes` is the most that the device's memory was seen to hold.
    pub fn record_fault(
        &self,
        device: DeviceId,
        fault: &Fault,
        is_required: bool,
        peak_bytes: u64,
    ) -> Option<Demotion> {
        let device = &self[device];
        if device.is_host() {
            return None;
        }
        let counts = &device.failures;
        match fault {
            Fault::Lost(_) | Fault::Unavailable { .. } => Some(self.disable(device, &fault.to_string())),
            Fault::OutOfMemory { .. } if is_required || !device.has_own_memory() => None,
            Fault::OutOfMemory { .. } => {
                let failures = counts.out_of_memory.fetch_add(1, Relaxed) + 1;
                (failures >= MAX_FAILURES).then(|| self.assume_less_memory(device, peak_bytes))
            }
            _ => {
                let failures = counts.failed.fetch_add(1, Relaxed) + 1;
                if failures < MAX_FAILURES || is_required {
                    return None;
                }
                Some(self.disable(device, &format!("{failures} calls in a row failed: {fault}")))
            }
        }
    }

    /// Whether to evict cached plans from a device that is out of memory. It is not worth it if the last eviction
    /// did not help.
    pub fn begin_eviction(&self, device: DeviceId) -> bool {
        device == DeviceId::HOST || !self[device].failures.has_evicted.swap(true, Relaxed)
    }

    /// Has later plans fit in what the device was seen to hold, or else in half of what they last assumed.
    fn assume_less_memory(&self, device: &DeviceEntry, peak_bytes: u64) -> Demotion {
        let mut state = lock(&device.state);
        let bytes = match state.installed_bytes {
            Some(assumed) if assumed <= peak_bytes => assumed / 2,
            _ => peak_bytes,
        };
        state.installed_bytes = Some(bytes);
        drop(state);
        let reason = format!(
            "{} keeps running out of memory, so plans now take at most {bytes} bytes there",
            device.name
        );
        self.warnings.warn(WarningKind::Fallback, reason.clone());
        Demotion { reason }
    }

    fn disable(&self, device: &DeviceEntry, cause: &str) -> Demotion {
        device.disable(cause);
        let reason = format!("{} is set aside: {cause}", device.name);
        self.warnings.warn(WarningKind::DeviceSetAside, reason.clone());
        Demotion { reason }
    }
}
