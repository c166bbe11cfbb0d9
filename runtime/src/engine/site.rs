//! The devices that an engine may place work on. Each is assumed to exist until a plan wants it.

use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, OnceLock};

use placewise_cost_model::DeviceProfile;
use placewise_providers::contract::{self, Device, Fault, Provider, SetupKey};
use rustc_hash::FxHashMap;

use crate::lock;
use crate::memory::Memory;

/// The planner's limit on memories.
pub(crate) const MOST_SITES: usize = 12;
/// The position of the CPU, and of the host's memory.
pub(crate) const HOST: usize = 0;

/// One device of one provider.
pub(crate) struct Site {
    pub index: usize,
    pub name: Arc<str>,
    pub provider: Arc<dyn Provider>,
    /// Its position among the provider's devices.
    pub ordinal: usize,
    /// The memory that it keeps values in: `index`, or the host's.
    pub memory: usize,
    pub limit: Option<u64>,
    pub started: OnceLock<Result<Started, Fault>>,
    pub state: Mutex<SiteState>,
    /// Calls in a row that it has failed.
    pub strikes: AtomicU32,
    /// Whether it ran out of memory, and has finished no call since.
    pub is_short: AtomicBool,
    /// Calls in a row that it has had no room for.
    pub shortages: AtomicU32,
}

pub(crate) struct Started {
    pub device: Arc<dyn Device>,
    pub memory: Arc<Memory>,
}

/// What planning needs to know about a site, and may change.
#[derive(Clone, Default)]
pub(crate) struct SiteState {
    pub rates: Arc<DeviceProfile>,
    /// The size of its memory, from a profile or from the device.
    pub installed_bytes: Option<u64>,
    /// Why it runs nothing.
    pub out: Option<Arc<str>>,
    /// Why offers that need a set-up, or that have a fingerprint, cannot be prepared.
    pub bans: Arc<FxHashMap<SetupKey, Arc<str>>>,
}

impl Site {
    pub fn new(index: usize, provider: Arc<dyn Provider>, ordinal: usize, limit: Option<u64>) -> Self {
        Self {
            index,
            name: site_name(provider.name(), ordinal).into(),
            ordinal,
            memory: if provider.memory() == contract::MemorySpace::Device {
                index
            } else {
                HOST
            },
            limit,
            started: OnceLock::new(),
            state: Mutex::new(SiteState {
                rates: Arc::new(provider.prior()),
                ..SiteState::default()
            }),
            strikes: AtomicU32::new(0),
            is_short: AtomicBool::new(false),
            shortages: AtomicU32::new(0),
            provider,
        }
    }

    /// The device, if it has been started and was there.
    #[inline]
    pub fn running(&self) -> Option<&Started> {
        self.started.get()?.as_ref().ok()
    }

    /// The memory that one of its offers means.
    pub fn resolve(&self, memory: contract::MemorySpace) -> usize {
        if memory == contract::MemorySpace::Device {
            self.memory
        } else {
            HOST
        }
    }

    /// Whether a name that the user gave, in its standard form, means this site.
    pub fn answers_to(&self, name: &str) -> bool {
        *self.name == *name || self.provider.name() == name
    }

    pub fn snapshot(&self) -> SiteState {
        lock(&self.state).clone()
    }
}

/// `cpu`, `cuda:0`, or for a provider that is one device, such as `ort:cpu`, its own name.
pub(crate) fn site_name(provider: &str, ordinal: usize) -> String {
    if provider == "cpu" || provider.contains(':') {
        provider.to_owned()
    } else {
        format!("{provider}:{ordinal}")
    }
}

/// A list that only grows, so that calls read it with no lock.
#[derive(Default)]
pub(crate) struct Sites {
    slots: [OnceLock<Site>; MOST_SITES],
    claimed: AtomicUsize,
}

impl Sites {
    /// Adds the site that `make` makes for the next position, unless the list is full.
    pub fn add(&self, make: impl FnOnce(usize) -> Site) -> Option<&Site> {
        let index = self.claimed.fetch_add(1, Ordering::Relaxed);
        Some(self.slots.get(index)?.get_or_init(|| make(index)))
    }

    pub fn iter(&self) -> impl Iterator<Item = &Site> + Clone {
        self.slots.iter().map_while(OnceLock::get)
    }
}

impl std::ops::Index<usize> for Sites {
    type Output = Site;

    #[inline]
    fn index(&self, index: usize) -> &Site {
        self.slots[index].get().expect("positions come from the list")
    }
}

/// The positions of the bits that are set.
#[inline]
pub(crate) fn members(mut set: u32) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let lowest = (set != 0).then(|| set.trailing_zeros() as usize)?;
        set &= set - 1;
        Some(lowest)
    })
}
