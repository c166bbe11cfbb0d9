//! What all functions of one engine share, and what is done about a device's faults across all of them.

use std::hash::BuildHasher;
use std::sync::{Arc, Mutex, Weak};

use placewise_providers::contract::{Fault, SetupKey};
use rustc_hash::FxBuildHasher;

use super::compiled::CompiledFunction;
use super::sessions::Sessions;
use crate::devices::{DeviceId, FaultReport};
use crate::error::Result;
use crate::execute::{Counters, Executor};
use crate::optimization::Optimization;
use crate::planning::Policy;
use crate::sync::lock;

/// The engine's options that are about its functions' plans.
#[derive(Clone)]
pub(crate) struct PlanOptions {
    pub optimization: Optimization,
    pub concurrent_regions: usize,
    /// `None` expects as many calls again as there have been, and `u64::MAX` is the steady state.
    pub expected_calls: Option<u64>,
    pub has_tiering: bool,
    pub is_frozen: bool,
    pub cached_plans: usize,
    /// 0 for a clock that is finer than any step.
    pub clock_resolution_ns: u64,
}

pub(crate) struct EngineInner {
    pub executor: Executor,
    pub sessions: Sessions,
    pub(super) options: PlanOptions,
    /// Part of each key in the session, so that a session that was saved on another machine teaches nothing.
    pub(super) machine_id: u64,
    functions: Mutex<Vec<Weak<CompiledFunction>>>,
}

impl Default for PlanOptions {
    fn default() -> Self {
        Self {
            optimization: Optimization::Full,
            concurrent_regions: 1,
            expected_calls: None,
            has_tiering: true,
            is_frozen: false,
            cached_plans: 256,
            clock_resolution_ns: 0,
        }
    }
}

impl PlanOptions {
    pub(super) fn policy(&self, expected_calls: Option<u64>) -> Policy {
        Policy {
            optimization: self.optimization,
            is_frozen: self.is_frozen,
            expected_calls,
            ..Policy::default()
        }
    }
}

impl EngineInner {
    pub fn new(executor: Executor, options: PlanOptions, saved_session: Option<&str>) -> Result<Self> {
        let devices = &executor.devices;
        Ok(Self {
            machine_id: FxBuildHasher.hash_one((devices.host_hardware(), devices.thread_pool().threads())),
            sessions: Sessions::new(&options, saved_session)?,
            functions: Mutex::default(),
            executor,
            options,
        })
    }

    pub(super) fn register(&self, function: &Arc<CompiledFunction>) {
        let mut functions = lock(&self.functions);
        if functions.len() == functions.capacity() {
            functions.retain(|function| function.strong_count() > 0);
        }
        functions.push(Arc::downgrade(function));
    }

    /// Every function that is still alive.
    pub(super) fn functions(&self) -> Vec<Arc<CompiledFunction>> {
        lock(&self.functions).iter().filter_map(Weak::upgrade).collect()
    }

    pub fn counters(&self) -> Counters {
        let plans_cached = self
            .functions()
            .iter()
            .map(|function| lock(&function.cache).len() as u64)
            .sum();
        self.executor.read_counters(plans_cached)
    }

    /// Counts a fault against a device, and evicts its plans if that demotes it.
    pub(super) fn record_fault(
        &self,
        device: DeviceId,
        fault: &Fault,
        culprit: Option<SetupKey>,
        is_required: bool,
    ) {
        let mut report = FaultReport {
            fault,
            culprit,
            is_required,
            peak_bytes: 0,
            now_ns: self.executor.now_ns(),
        };
        if let Some(memory) = self.executor.memory_of(device) {
            memory.mark_if_lost(fault);
            report.peak_bytes = memory.usage().peak_used_bytes;
        }
        if let Some(demotion) = self.executor.devices.record_fault(device, &report) {
            self.evict_plans(device, &demotion.reason);
        }
    }

    /// Frees all that is kept for a device between calls: the cached plans that use it, the weights that only they
    /// held, the idle frames and its memory's pool.
    pub(super) fn evict_plans(&self, device: DeviceId, reason: &str) {
        for function in self.functions() {
            lock(&function.buckets).clear();
        }
        self.make_room(device, reason);
    }

    /// Frees what plans hold on a device. Their decisions stay, so that plans which take turns there are not solved again.
    pub(super) fn make_room(&self, device: DeviceId, reason: &str) {
        for function in self.functions() {
            let evicted = lock(&function.cache).evict_users_of(device, reason);
            drop(evicted);
        }
        self.executor.frames.clear();
        if let Some(memory) = self.executor.memory_of(device) {
            memory.trim();
        }
    }
}
