//! What tuning has measured on one device, and its file in the cache folder.

use std::collections::BTreeMap;
use std::hash::BuildHasher;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use placewise_providers::contract::DeviceInfo;
use rustc_hash::FxBuildHasher;
use serde::{Deserialize, Serialize};

use super::{DeviceEntry, DeviceId, DeviceSet, Devices, WarningKind};
use crate::sync::lock;

/// Bounds the table, and the time to read it. The oldest timing is dropped first.
const MAX_TIMINGS: usize = 2048;
/// A timing serves regions whose every size is within this factor of its own.
const REACH: usize = 2;

/// Equal for regions that do the same work, in any program and any process.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct RegionSignature {
    /// A hash of all but its sizes: its primitives, their wiring, and their operands' types and layouts.
    pub kind: u64,
    pub sizes: Vec<usize>,
}

/// The times of the rival offers for one region.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct RegionTiming {
    pub region: RegionSignature,
    pub offers: Vec<OfferTiming>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct OfferTiming {
    pub name: String,
    /// What the cost model said at the time. If it says otherwise now, the offer or the rates have changed.
    pub estimated_ns: u64,
    pub measured_ns: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Timings {
    /// The versions of the libraries that were timed, by name.
    libraries: BTreeMap<String, u64>,
    /// In order of kind, and for one kind the oldest first.
    entries: Vec<Entry>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Entry {
    /// Higher for a later timing.
    serial: u64,
    timing: RegionTiming,
}

impl RegionTiming {
    pub fn offer(&self, name: &str) -> Option<&OfferTiming> {
        self.offers.iter().find(|offer| offer.name == name)
    }

    pub fn fastest(&self) -> Option<&OfferTiming> {
        self.offers.iter().min_by_key(|offer| offer.measured_ns)
    }
}

impl Timings {
    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// The timing of this very region, or else of the one nearest to it in size.
    pub fn nearest(&self, region: &RegionSignature) -> Option<&RegionTiming> {
        let first = self
            .entries
            .partition_point(|entry| entry.timing.region.kind < region.kind);
        let timings = self.entries[first..].iter().map(|entry| &entry.timing);
        let same_kind = timings.take_while(|timing| timing.region.kind == region.kind);
        let near =
            same_kind.filter_map(|timing| Some((distance(&timing.region.sizes, &region.sizes)?, timing)));
        near.min_by(|(a, _), (b, _)| a.total_cmp(b))
            .map(|(_, timing)| timing)
    }

    /// Replaces what was known about the same offers for the same region.
    fn insert(&mut self, mut timing: RegionTiming) {
        let serial = self
            .entries
            .iter()
            .map(|entry| entry.serial)
            .max()
            .map_or(0, |last| last.saturating_add(1));
        if let Some(known) = self
            .entries
            .iter()
            .position(|entry| entry.timing.region == timing.region)
        {
            let mut others = self.entries.remove(known).timing.offers;
            others.retain(|offer| timing.offer(&offer.name).is_none());
            timing.offers.extend(others);
        } else if self.entries.len() >= MAX_TIMINGS
            && let Some(oldest) =
                (0..self.entries.len()).min_by_key(|&position| self.entries[position].serial)
        {
            self.entries.remove(oldest);
        }
        let position = self
            .entries
            .partition_point(|entry| entry.timing.region.kind <= timing.region.kind);
        self.entries.insert(position, Entry { serial, timing });
    }

    /// A missing file is an empty table.
    fn read(path: &Path) -> io::Result<Self> {
        let mut timings: Self = match std::fs::read(path) {
            Ok(json) => serde_json::from_slice(&json)?,
            Err(error) if error.kind() == io::ErrorKind::NotFound => Self::default(),
            Err(error) => return Err(error),
        };
        timings.entries.sort_by_key(|entry| entry.timing.region.kind);
        Ok(timings)
    }

    /// Another process sees the old file or the new one, and never a part.
    fn write(&self, path: &Path) -> io::Result<()> {
        let folder = path.parent().unwrap_or(path);
        std::fs::create_dir_all(folder)?;
        let mut file = tempfile::NamedTempFile::new_in(folder)?;
        file.write_all(&serde_json::to_vec(self)?)?;
        file.persist(path)?;
        Ok(())
    }
}

/// The product of the ratios between two regions' sizes, unless one is out of reach.
fn distance(a: &[usize], b: &[usize]) -> Option<f64> {
    let mut product = 1.0;
    for (&a, &b) in a.iter().zip(b) {
        let (small, large) = (a.min(b).max(1), a.max(b).max(1));
        if large > small.saturating_mul(REACH) {
            return None;
        }
        product *= large as f64 / small as f64;
    }
    (a.len() == b.len()).then_some(product)
}

impl Devices {
    /// Adds timings to their devices' tables, and saves those.
    pub fn record_timings(&self, timings: Vec<(DeviceId, RegionTiming)>) {
        let mut changed = DeviceSet::EMPTY;
        for (device, timing) in timings {
            Arc::make_mut(&mut lock(&self[device].state).timings).insert(timing);
            changed.insert(device);
        }
        for device in changed.iter().map(|device| &self[device]) {
            let libraries = device.running().map(|running| running.loaded_libraries());
            let mut state = lock(&device.state);
            let timed = &mut Arc::make_mut(&mut state.timings).libraries;
            for library in libraries.into_iter().flatten() {
                timed.insert(library.name.into(), library.version);
            }
            let timings = state.timings.clone();
            drop(state);
            if let Some(path) = device
                .running()
                .and_then(|running| self.timings_file(running.info()))
                && let Err(cause) = timings.write(&path)
            {
                let message = format!(
                    "{} could not be written, so tuning is not kept: {cause}",
                    path.display()
                );
                self.warnings.warn(WarningKind::Cache, message);
            }
        }
    }

    /// Forgets the timings of each device that has loaded another version of a library than was timed, and says
    /// whether there was one. A library is too slow to load merely to ask.
    pub fn forget_outdated_timings(&self, devices: DeviceSet) -> bool {
        let mut has_forgotten = false;
        for device in devices.iter().map(|device| &self[device]) {
            let loaded = device.running().map(|running| running.loaded_libraries());
            let mut state = lock(&device.state);
            let is_outdated = loaded.into_iter().flatten().any(|library| {
                let timed = state.timings.libraries.get(library.name);
                timed.is_some_and(|&version| version != library.version)
            });
            if is_outdated {
                state.timings = Arc::default();
                has_forgotten = true;
            }
        }
        has_forgotten
    }

    pub(super) fn load_timings(&self, device: &DeviceEntry, info: &DeviceInfo) {
        let Some(path) = self.timings_file(info) else {
            return;
        };
        match Timings::read(&path) {
            Ok(timings) => lock(&device.state).timings = Arc::new(timings),
            Err(cause) => {
                let message = format!(
                    "{} could not be read, so {} is tuned again: {cause}",
                    path.display(),
                    device.name
                );
                self.warnings.warn(WarningKind::Cache, message);
            }
        }
    }

    /// Timings hold for one release on one kind of hardware, with its driver, and for one number of threads.
    fn timings_file(&self, device: &DeviceInfo) -> Option<PathBuf> {
        let identity = (
            env!("CARGO_PKG_VERSION"),
            &device.hardware,
            &device.driver,
            self.thread_pool().threads(),
        );
        let name = format!("tuning-{:016x}.json", FxBuildHasher.hash_one(identity));
        Some(self.options.providers.cache_folder.as_ref()?.join(name))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn timing(kind: u64, sizes: &[usize], name: &str) -> RegionTiming {
        RegionTiming {
            region: RegionSignature {
                kind,
                sizes: sizes.to_vec(),
            },
            offers: vec![OfferTiming {
                name: name.into(),
                estimated_ns: 1,
                measured_ns: 2,
            }],
        }
    }

    #[test]
    fn the_nearest_timing_of_the_same_kind_is_found_within_reach() {
        let mut timings = Timings::default();
        for (kind, sizes, name) in [
            (7, [100, 8], "small"),
            (3, [130, 8], "other"),
            (7, [180, 8], "large"),
        ] {
            timings.insert(timing(kind, &sizes, name));
        }
        let nearest = |sizes: &[usize]| Some(&*timings.nearest(&timing(7, sizes, "").region)?.offers[0].name);
        assert_eq!(
            [nearest(&[100, 8]), nearest(&[130, 8]), nearest(&[140, 16])],
            ["small", "small", "large"].map(Some)
        );
        assert_eq!(
            [nearest(&[49, 8]), nearest(&[100, 17]), nearest(&[100])],
            [None; 3]
        );
    }

    #[test]
    fn the_table_is_bounded_and_keeps_a_regions_other_offers() {
        let mut timings = Timings::default();
        timings.insert(timing(9, &[1], "oldest"));
        timings.insert(timing(8, &[1], "first"));
        timings.insert(timing(8, &[1], "second"));
        for size in 1..MAX_TIMINGS {
            timings.insert(timing(1, &[size], "filler"));
        }
        assert_eq!(timings.entries.len(), MAX_TIMINGS);
        assert_eq!(timings.nearest(&timing(9, &[1], "").region), None);
        assert_eq!(
            timings.nearest(&timing(8, &[1], "").region).unwrap().offers.len(),
            2
        );
    }
}
