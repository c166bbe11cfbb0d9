//! Counts of what an engine has done.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::Executor;
use crate::memory::MemoryUse;

/// What an engine has done since it was made.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Counters {
    /// Times that the planner was asked for a placement.
    pub plans_solved: u64,
    /// New shapes that reused the placement of a shape near them.
    pub plans_widened: u64,
    /// Plans in the caches of all compiled programs now.
    pub plans_cached: u64,
    /// Regions that were bound to their shapes.
    pub regions_prepared: u64,
    /// One-off work that this needed: kernels compiled, libraries loaded, weights packed.
    pub setups_done: u64,
    /// Runs of device regions that were captured as a graph.
    pub graphs_captured: u64,
    /// Times that one of those was replayed.
    pub graphs_replayed: u64,
    /// Calls that were timed for feedback or for tuning.
    pub calls_sampled: u64,
    /// Regions whose rival kernels were timed. Equal regions count once.
    pub regions_tuned: u64,
    /// Times that a call started again after a fault.
    pub fallbacks: u64,
    /// Bytes copied from the host to devices, weights included.
    pub uploaded_bytes: u64,
    /// Bytes copied from devices to the host.
    pub downloaded_bytes: u64,
    /// The host's memory, and that of each device that has been started. With no limit on the host, outputs below
    /// 64 KiB are left out.
    pub memory: Vec<MemoryUse>,
}

#[derive(Default)]
pub(crate) struct Counter(AtomicU64);

impl Counter {
    pub fn add(&self, count: u64) {
        self.0.fetch_add(count, Relaxed);
    }

    fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }
}

/// The parts of [`Counters`] that are counted as they happen.
#[derive(Default)]
pub(crate) struct LiveCounters {
    pub plans_solved: Counter,
    pub plans_reused: Counter,
    pub regions_prepared: Counter,
    pub setups_done: Counter,
    pub graphs_captured: Counter,
    pub graphs_replayed: Counter,
    pub calls_sampled: Counter,
    pub regions_tuned: Counter,
    pub fallbacks: Counter,
}

impl Executor {
    pub fn read_counters(&self, plans_cached: u64) -> Counters {
        let owners = self
            .devices
            .iter()
            .filter(|device| device.is_host() || device.has_own_memory());
        let memories: Vec<_> = owners.filter_map(|device| self.memory_of(device.id)).collect();
        let live = &self.counters;
        Counters {
            plans_solved: live.plans_solved.get(),
            plans_widened: live.plans_reused.get(),
            plans_cached,
            regions_prepared: live.regions_prepared.get(),
            setups_done: live.setups_done.get(),
            graphs_captured: live.graphs_captured.get(),
            graphs_replayed: live.graphs_replayed.get(),
            calls_sampled: live.calls_sampled.get(),
            regions_tuned: live.regions_tuned.get(),
            fallbacks: live.fallbacks.get(),
            uploaded_bytes: memories
                .iter()
                .map(|memory| memory.traffic().uploaded_bytes)
                .sum(),
            downloaded_bytes: memories
                .iter()
                .map(|memory| memory.traffic().downloaded_bytes)
                .sum(),
            memory: memories.iter().map(|memory| memory.usage()).collect(),
        }
    }
}
