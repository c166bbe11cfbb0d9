//! An immutable snapshot of an engine's devices, memories and links.
//!
//! Reading one takes no lock and loads no driver, so a snapshot of absent hardware is as good as any other.

use std::ops::{Deref, Index};
use std::sync::Arc;

use placewise_cost_model::{Curve, DeviceProfile};
use placewise_providers::contract::{Peer, SetupKey};
use rustc_hash::FxHashMap;

use super::timings::Timings;
use super::{DeviceId, DeviceSpec, Devices, MemoryId, Mode};
use crate::sync::lock;

#[derive(Clone)]
pub(crate) struct Machine {
    pub mode: Mode,
    /// How often a demoted device had been given another chance.
    pub reinstatements: u64,
    /// Whether it lists devices that nobody has named or described, and that may not exist.
    pub assumes_devices: bool,
    /// In the order of their ids.
    pub devices: Vec<DeviceSnapshot>,
    /// In the order of their ids.
    pub memories: Vec<MemorySnapshot>,
}

#[derive(Clone)]
pub(crate) struct DeviceSnapshot {
    spec: Arc<DeviceSpec>,
    pub is_started: bool,
    /// Why plans may not use it.
    pub disabled: Option<Arc<str>>,
    pub rates: Arc<DeviceProfile>,
    /// Why the offers that need a set-up, or that have a fingerprint, cannot be prepared.
    pub bans: Arc<FxHashMap<SetupKey, Arc<str>>>,
    /// Why its hardware cannot run the offers that need a set-up.
    pub unsupported: Arc<[(SetupKey, String)]>,
    /// How long a kernel may run before the system resets the device.
    pub watchdog_ns: Option<u64>,
    peers: Arc<[Peer]>,
    pub timings: Arc<Timings>,
}

#[derive(Clone, Copy)]
pub(crate) struct MemorySnapshot {
    pub id: MemoryId,
    /// The device that allocates in it, and whose name it goes by.
    pub owner: DeviceId,
    /// The user's limit.
    pub limit: Option<u64>,
    pub installed_bytes: Option<u64>,
    /// The largest allocation that may be divided between values by offset.
    pub largest_arena_bytes: usize,
}

/// A way to copy from one memory to another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Link {
    pub from: MemoryId,
    pub to: MemoryId,
    /// The device whose queue makes the copies.
    pub device: DeviceId,
    pub direction: Direction,
}

/// Which of a queue's methods copies over a link.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Direction {
    Upload,
    Download,
    ToPeer,
}

impl Devices {
    pub fn snapshot(&self) -> Machine {
        let mut machine = Machine {
            mode: self.mode,
            reinstatements: 0,
            assumes_devices: self.mode == Mode::Auto && !self.options.is_offline,
            devices: Vec::new(),
            memories: Vec::new(),
        };
        for device in self.iter() {
            let state = lock(&device.state).clone();
            if device.is_host() || device.has_own_memory() {
                machine.memories.push(MemorySnapshot {
                    id: device.memory,
                    owner: device.id,
                    limit: self.limit_of(device.memory),
                    installed_bytes: state.installed_bytes,
                    largest_arena_bytes: device.provider.largest_arena_bytes(),
                });
            }
            machine.reinstatements += state.reinstatements;
            machine.devices.push(DeviceSnapshot {
                spec: device.spec.clone(),
                is_started: device.running().is_some(),
                disabled: state.disabled,
                rates: state.rates,
                bans: state.bans,
                unsupported: state.unsupported,
                watchdog_ns: state.watchdog_ns,
                peers: state.peers,
                timings: state.timings,
            });
        }
        machine
    }
}

impl Machine {
    pub fn host(&self) -> &DeviceSnapshot {
        &self[DeviceId::HOST]
    }

    pub fn owner_of(&self, memory: MemoryId) -> &DeviceSnapshot {
        &self[self[memory].owner]
    }

    pub fn links(&self) -> impl Iterator<Item = Link> {
        let pairs = self
            .memories
            .iter()
            .flat_map(|to| self.memories.iter().map(|from| (from.id, to.id)));
        let mut links: Vec<_> = pairs.filter_map(|(from, to)| self.link(from, to)).collect();
        links.sort_by_key(|link| (link.device, link.direction));
        links.into_iter()
    }

    /// Each device that has a memory of its own copies to and from the host's, and to its peers'.
    pub fn link(&self, from: MemoryId, to: MemoryId) -> Option<Link> {
        let (device, direction) = match (from, to) {
            _ if from == to => return None,
            (MemoryId::HOST, _) => (self[to].owner, Direction::Upload),
            (_, MemoryId::HOST) => (self[from].owner, Direction::Download),
            _ => (self.peer(from, to).map(|_| self[from].owner)?, Direction::ToPeer),
        };
        Some(Link {
            from,
            to,
            device,
            direction,
        })
    }

    fn peer(&self, from: MemoryId, to: MemoryId) -> Option<&Peer> {
        self.owner_of(from)
            .peers
            .iter()
            .find(|peer| *peer.name == *self.owner_of(to).name)
    }

    /// A link's time against bytes. `is_pinned` says whether uploads start in pinned memory.
    pub fn curve(&self, link: Link, is_pinned: bool) -> &Curve {
        let rates = &self[link.device].rates;
        match link.direction {
            Direction::Upload if is_pinned && !rates.pinned_upload.0.is_empty() => &rates.pinned_upload,
            Direction::Upload => &rates.upload,
            Direction::ToPeer => self
                .peer(link.from, link.to)
                .map_or(&rates.download, |peer| &peer.curve),
            Direction::Download => &rates.download,
        }
    }
}

impl MemorySnapshot {
    /// The installed bytes, less what a driver keeps for itself.
    pub fn usable_bytes(&self) -> Option<u64> {
        self.installed_bytes.map(|bytes| bytes - bytes / 16)
    }

    /// The most that a plan may allocate in it.
    pub fn capacity(&self) -> Option<u64> {
        self.limit.into_iter().chain(self.usable_bytes()).min()
    }
}

impl Index<DeviceId> for Machine {
    type Output = DeviceSnapshot;

    fn index(&self, device: DeviceId) -> &DeviceSnapshot {
        &self.devices[device.index()]
    }
}

impl Index<MemoryId> for Machine {
    type Output = MemorySnapshot;

    fn index(&self, memory: MemoryId) -> &MemorySnapshot {
        &self.memories[memory.index()]
    }
}

impl Deref for DeviceSnapshot {
    type Target = DeviceSpec;

    fn deref(&self) -> &DeviceSpec {
        &self.spec
    }
}
