//! What one call needs for itself, kept for the next so that a warm call allocates nothing.

use std::sync::Mutex;

use placewise_providers::contract::{Fault, Queue, Span};

use super::RivalTimes;
use super::replay::CapturedGraphs;
use crate::devices::{DeviceId, DeviceSet, Devices, PerDevice};
use crate::memory::Buffer;
use crate::sync::lock;

#[derive(Default)]
pub(crate) struct Frame {
    /// The cache key of the stage at hand.
    pub key: Vec<u64>,
    /// The times of a timed run's steps and transfers.
    pub step_ns: Vec<u64>,
    pub transfer_ns: Vec<u64>,
    /// What a tuning run has measured, for each of its rivals.
    pub rival_times: Vec<RivalTimes>,
    /// The launch that a run which traces faults has failed in.
    pub failed_launch: Option<usize>,
    /// When each op of a timed run began, and then when the last ended.
    pub(super) timestamps: Vec<u64>,
    /// Where each of the schedule's buffers lies in this run.
    pub(super) buffer_spans: Vec<Span>,
    /// Where each of its slots lies.
    pub(super) slot_spans: Vec<Span>,
    pub(super) allocations: Vec<Allocation>,
    /// They are dropped before the queues that they were captured on.
    pub(super) graphs: CapturedGraphs,
    pub(super) queues: Queues,
    /// One for each launch of a concurrent op.
    pub(super) lanes: Vec<Lane>,
}

/// Memory that a run has allocated for one of its schedule's buffers.
pub(super) struct Allocation {
    pub buffer: usize,
    pub memory: Buffer,
}

pub(super) struct Lane {
    pub device: DeviceId,
    pub queue: Box<dyn Queue>,
    pub outcome: Result<(), Fault>,
}

impl Frame {
    /// Tells the queues of these devices that the call is over.
    #[inline]
    pub fn end_call(&mut self, devices: DeviceSet) {
        for device in devices.iter() {
            if let Some(queue) = &mut self.queues.0[device] {
                queue.end_call();
            }
        }
    }
}

/// A queue for each device that has been used.
#[derive(Default)]
pub(super) struct Queues(PerDevice<Option<Box<dyn Queue>>>);

impl Queues {
    #[inline]
    pub fn get(&mut self, devices: &Devices, device: DeviceId) -> Result<&mut dyn Queue, Fault> {
        let queue = match &mut self.0[device] {
            Some(queue) => queue,
            missing => missing.insert(devices.start(device)?.queue()?),
        };
        Ok(queue.as_mut())
    }

    /// Waits until no queued work can touch memory. Faults are ignored, since one has already ended the run.
    pub fn drain(&mut self) {
        for queue in self.0.values_mut().flatten() {
            queue.drain();
        }
    }
}

/// The frames that no call is using.
#[derive(Default)]
#[allow(
    clippy::vec_box,
    reason = "a frame is large, and is moved twice in every call"
)]
pub(crate) struct FramePool(Mutex<Vec<Box<Frame>>>);

impl FramePool {
    #[inline]
    pub fn take(&self) -> Box<Frame> {
        let idle = lock(&self.0).pop();
        idle.unwrap_or_default()
    }

    #[inline]
    pub fn give_back(&self, frame: Box<Frame>) {
        lock(&self.0).push(frame);
    }

    pub fn clear(&self) {
        // Dropping a queue may wait for its device, so it is done outside the lock.
        let idle = std::mem::take(&mut *lock(&self.0));
        drop(idle);
    }
}
