//! One device of one provider. It is assumed to exist until a plan wants it, and only then is its driver loaded.

use std::ops::Deref;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock};

use placewise_cost_model::DeviceProfile;
use placewise_providers::contract::{Device, Fault, MemorySpace, Peer, Provider, SetupKey};
use rustc_hash::FxHashMap;

use super::health::{FailureCounts, Probation};
use super::timings::Timings;
use super::{DeviceId, MemoryId};
use crate::sync::lock;

/// What never changes about a device.
pub(crate) struct DeviceSpec {
    pub id: DeviceId,
    pub name: Arc<str>,
    pub provider: Arc<dyn Provider>,
    /// Its position among the provider's devices.
    pub ordinal: usize,
    /// The memory that it keeps values and weights in.
    pub memory: MemoryId,
    /// Whether it only runs the operators that placewise lacks.
    pub is_fallback: bool,
}

/// A device in the engine's table.
pub(crate) struct DeviceEntry {
    pub(super) spec: Arc<DeviceSpec>,
    pub(super) opened: OnceLock<Result<Arc<dyn Device>, Fault>>,
    /// Whether its state says that it is disabled, for calls to read with no lock.
    pub(super) is_disabled: AtomicBool,
    /// Whether feedback has timed a call on it.
    pub was_timed: AtomicBool,
    pub(super) state: Mutex<DeviceState>,
    pub(super) failures: FailureCounts,
}

/// What planning needs to know about a device, and running may change.
#[derive(Clone, Default)]
pub(super) struct DeviceState {
    /// Why plans may not use it.
    pub disabled: Option<Arc<str>>,
    pub rates: Arc<DeviceProfile>,
    /// The size of its memory by a profile, or what was free of it when the device was started.
    pub installed_bytes: Option<u64>,
    /// Why the offers that need a set-up, or that have a fingerprint, cannot be prepared.
    pub bans: Arc<FxHashMap<SetupKey, Arc<str>>>,
    /// Why its hardware cannot run the offers that need a set-up.
    pub unsupported: Arc<[(SetupKey, String)]>,
    pub watchdog_ns: Option<u64>,
    pub peers: Arc<[Peer]>,
    pub timings: Arc<Timings>,
    pub probation: Probation,
    /// How often a probation has ended.
    pub reinstatements: u64,
}

impl DeviceSpec {
    pub fn is_host(&self) -> bool {
        self.id == DeviceId::HOST
    }

    pub fn has_own_memory(&self) -> bool {
        self.memory != MemoryId::HOST
    }

    /// The memory that one of its offers means.
    pub fn resolve(&self, space: MemorySpace) -> MemoryId {
        match space {
            MemorySpace::Host => MemoryId::HOST,
            MemorySpace::Device => self.memory,
        }
    }

    /// Whether a name that the user gave, in its standard form, means this device.
    pub fn answers_to(&self, name: &str) -> bool {
        *self.name == *name || self.provider.name() == name
    }
}

impl DeviceEntry {
    pub(super) fn new(spec: DeviceSpec, state: DeviceState) -> Self {
        Self {
            spec: Arc::new(spec),
            opened: OnceLock::new(),
            is_disabled: AtomicBool::new(false),
            was_timed: AtomicBool::new(false),
            state: Mutex::new(state),
            failures: FailureCounts::default(),
        }
    }

    /// The provider's device, if it has been started and was there.
    #[inline]
    pub fn running(&self) -> Option<&Arc<dyn Device>> {
        self.opened.get()?.as_ref().ok()
    }

    #[inline]
    pub fn is_disabled(&self) -> bool {
        self.is_disabled.load(Relaxed)
    }

    pub(super) fn disable(&self, cause: &str) {
        let mut state = lock(&self.state);
        state.disabled = Some(cause.into());
        self.is_disabled.store(true, Relaxed);
    }
}

impl Deref for DeviceEntry {
    type Target = DeviceSpec;

    #[inline]
    fn deref(&self) -> &DeviceSpec {
        &self.spec
    }
}

/// `cpu`, `cuda:0`, or for a provider that is one device, such as `ort:cpu`, its own name.
pub(super) fn device_name(provider: &str, ordinal: usize) -> String {
    if provider == "cpu" || provider.contains(':') {
        provider.to_owned()
    } else {
        format!("{provider}:{ordinal}")
    }
}
