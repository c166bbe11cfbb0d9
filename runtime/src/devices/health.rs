//! Counts each device's faults, demotes a device that keeps failing, and gives it another chance later.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};

use placewise_providers::contract::{Fault, SetupKey};

use super::device::DeviceState;
use super::{DeviceEntry, DeviceId, DeviceSet, Devices, WarningKind};
use crate::sync::lock;

/// A device is demoted after this many failed calls in a row.
const MAX_FAILURES: u32 = 3;
/// A demotion is undone after this long, and after twice as long each further time, up to the maximum.
const FIRST_BACK_OFF_NS: u64 = 1_000_000_000;
const MAX_BACK_OFF_NS: u64 = 3600 * FIRST_BACK_OFF_NS;

/// What warm calls read with no lock. A call that succeeds on the device resets it.
#[derive(Default)]
pub(super) struct FailureCounts {
    failed: AtomicU32,
    out_of_memory: AtomicU32,
    /// Whether cached plans were evicted to make room.
    has_evicted: AtomicBool,
    /// Whether a candidate was blamed and ruled out.
    has_blamed: AtomicBool,
}

/// The demotions that are in force, and when they end.
#[derive(Clone, Default)]
pub(super) struct Probation {
    /// In the engine's time.
    ends_at_ns: Option<u64>,
    back_off_ns: u64,
    is_suspended: bool,
    banned: Vec<SetupKey>,
    /// The size of the memory before less was assumed.
    installed_bytes: Option<Option<u64>>,
    /// The offer that the last failure was traced to.
    last_culprit: Option<SetupKey>,
}

/// A fault that ended an attempt at a call, with what is known about it.
pub(crate) struct FaultReport<'a> {
    pub fault: &'a Fault,
    /// The fingerprint of the offer that it was traced to.
    pub culprit: Option<SetupKey>,
    /// Whether the caller requires the device, which is then never demoted unless it is lost.
    pub is_required: bool,
    /// The most that the device's memory was seen to hold.
    pub peak_bytes: u64,
    pub now_ns: u64,
}

/// A change to a device after which its cached plans must be evicted.
pub(crate) struct Demotion {
    pub reason: String,
}

impl Probation {
    fn extend(&mut self, now_ns: u64) {
        self.back_off_ns = (2 * self.back_off_ns).clamp(FIRST_BACK_OFF_NS, MAX_BACK_OFF_NS);
        self.ends_at_ns = Some(now_ns.saturating_add(self.back_off_ns));
    }
}

impl Devices {
    /// Rules out the offers that need a set-up, or have a fingerprint, because one of them could not be prepared.
    pub fn ban(&self, device: DeviceId, key: SetupKey, fault: &Fault) {
        let device = &self[device];
        Arc::make_mut(&mut lock(&device.state).bans).insert(key, fault.to_string().into());
        let message = format!("{}: {fault}; other candidates are used", device.name);
        self.warnings.warn(WarningKind::CandidateRemoved, message);
    }

    /// Whether the last call on any of these devices failed, so that the next should find out which launch does.
    #[inline]
    pub fn any_is_failing(&self, devices: DeviceSet) -> bool {
        devices
            .without(DeviceId::HOST)
            .iter()
            .any(|device| self[device].failures.failed.load(Relaxed) != 0)
    }

    #[inline]
    pub fn record_success(&self, devices: DeviceSet) {
        for device in devices.without(DeviceId::HOST).iter() {
            let counts = &self[device].failures;
            // Stores only when needed, so that warm calls share the cache line.
            if counts.failed.load(Relaxed) != 0
                || counts.has_evicted.load(Relaxed)
                || counts.has_blamed.load(Relaxed)
            {
                counts.failed.store(0, Relaxed);
                counts.out_of_memory.store(0, Relaxed);
                counts.has_evicted.store(false, Relaxed);
                counts.has_blamed.store(false, Relaxed);
            }
        }
    }

    /// Counts a failed call. A lost device is disabled for good. Other faults demote it for a while once they recur.
    pub fn record_fault(&self, device: DeviceId, report: &FaultReport<'_>) -> Option<Demotion> {
        let device = &self[device];
        match report.fault {
            _ if device.is_host() => None,
            fault @ (Fault::Lost(_) | Fault::Unavailable { .. }) => {
                lock(&device.state).probation.is_suspended = false;
                Some(self.disable(device, &fault.to_string()))
            }
            _ if report.is_required => None,
            Fault::OutOfMemory { .. } => {
                let failures = device.failures.out_of_memory.fetch_add(1, Relaxed) + 1;
                (device.has_own_memory() && failures >= MAX_FAILURES)
                    .then(|| self.assume_less_memory(device, report))
            }
            _ => self.record_failed_launch(device, report),
        }
    }

    /// An offer that has failed twice running is ruled out. If the failures go on without it, or cannot be traced to
    /// one offer, the whole device is disabled.
    fn record_failed_launch(&self, device: &DeviceEntry, report: &FaultReport<'_>) -> Option<Demotion> {
        let counts = &device.failures;
        let failures = counts.failed.fetch_add(1, Relaxed) + 1;
        let mut state = lock(&device.state);
        let last_culprit = std::mem::replace(&mut state.probation.last_culprit, report.culprit);
        if failures < MAX_FAILURES || state.disabled.is_some() {
            return None;
        }
        state.probation.extend(report.now_ns);
        if let Some(culprit) = report.culprit
            && last_culprit == Some(culprit)
            && !counts.has_blamed.swap(true, Relaxed)
        {
            state.probation.banned.push(culprit);
            drop(state);
            counts.failed.store(0, Relaxed);
            self.ban(device.id, culprit, report.fault);
            return Some(Demotion {
                reason: format!("one of {}'s candidates kept failing", device.name),
            });
        }
        state.probation.is_suspended = true;
        drop(state);
        Some(self.disable(
            device,
            &format!("{MAX_FAILURES} calls in a row failed: {}", report.fault),
        ))
    }

    /// Whether to evict cached plans from a device that is out of memory. It is not worth it if the last eviction
    /// did not help.
    pub fn begin_eviction(&self, device: DeviceId) -> bool {
        device == DeviceId::HOST || !self[device].failures.has_evicted.swap(true, Relaxed)
    }

    /// Whether its plans have been evicted for lack of memory, and no call has succeeded on it since.
    pub fn has_evicted(&self, device: DeviceId) -> bool {
        self[device].failures.has_evicted.load(Relaxed)
    }

    /// Has later plans fit in what the device was seen to hold, or else in half of what they last assumed.
    fn assume_less_memory(&self, device: &DeviceEntry, report: &FaultReport<'_>) -> Demotion {
        let mut state = lock(&device.state);
        let bytes = match state.installed_bytes {
            Some(assumed) if assumed <= report.peak_bytes => assumed / 2,
            _ => report.peak_bytes,
        };
        let before = state.installed_bytes.replace(bytes);
        state.probation.installed_bytes.get_or_insert(before);
        state.probation.extend(report.now_ns);
        drop(state);
        let reason = format!(
            "{} keeps running out of memory, so plans now take at most {} there",
            device.name,
            crate::text::bytes(bytes)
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

    /// Undoes the demotions whose back-off is over, and returns the number of times that that has ever been done. A
    /// plan from a snapshot with a lower number should be made again. `now_ns` is asked only if a device is demoted.
    pub fn reinstate(&self, now_ns: impl Fn() -> u64) -> u64 {
        let mut reinstatements = 0;
        for device in self.iter().skip(1) {
            let ends_at_ns = lock(&device.state).probation.ends_at_ns;
            let is_over = ends_at_ns.is_some_and(|ends_at_ns| now_ns() >= ends_at_ns);
            let mut state = lock(&device.state);
            if is_over && state.probation.ends_at_ns == ends_at_ns {
                end_probation(device, &mut state);
            }
            reinstatements += state.reinstatements;
        }
        reinstatements
    }
}

/// The counts of failures stay, so a device that is no better is demoted again after one more.
fn end_probation(device: &DeviceEntry, state: &mut DeviceState) {
    let next = Probation {
        back_off_ns: state.probation.back_off_ns,
        ..Probation::default()
    };
    let ended = std::mem::replace(&mut state.probation, next);
    if ended.is_suspended {
        state.disabled = None;
        device.is_disabled.store(false, Relaxed);
    }
    for key in ended.banned {
        Arc::make_mut(&mut state.bans).remove(&key);
    }
    if let Some(bytes) = ended.installed_bytes {
        state.installed_bytes = bytes;
    }
    state.reinstatements += 1;
}
