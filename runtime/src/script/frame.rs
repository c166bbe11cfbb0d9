//! What one call needs for itself, kept for the next so that a warm call allocates nothing.

use std::sync::Mutex;

use placewise_providers::contract::{Fault, Queue, Span};

use super::replay::Captures;
use crate::engine::{MOST_SITES, Shared, members};
use crate::lock;
use crate::memory::Buffer;

#[derive(Default)]
pub(crate) struct Frame {
    /// The guards of the stage at hand, as words.
    pub key: Vec<u64>,
    /// The times of a timed run's steps and transfers.
    pub step_ns: Vec<u64>,
    pub transfer_ns: Vec<u64>,
    /// When each op of a timed run began, and then when the last ended.
    pub(super) marks: Vec<u64>,
    pub(super) bases: Vec<Span>,
    /// One for each of the script's slots.
    pub(super) spans: Vec<Span>,
    /// What the run has allocated, each with its base.
    pub(super) buffers: Vec<(usize, Buffer)>,
    /// They are dropped before the queues that they were captured on.
    pub(super) captures: Captures,
    pub(super) queues: Queues,
    pub(super) side_queues: Vec<Box<dyn Queue>>,
}

impl Frame {
    /// Ends a call that a device failed in.
    pub fn discard(mut self: Box<Self>, sites: u32) {
        self.queues.rest(sites);
    }
}

/// A queue for each site that has been used.
#[derive(Default)]
pub(super) struct Queues([Option<Box<dyn Queue>>; MOST_SITES]);

impl Queues {
    #[inline]
    pub fn of(&mut self, engine: &Shared, site: usize) -> Result<&mut dyn Queue, Fault> {
        let queue = match &mut self.0[site] {
            Some(queue) => queue,
            slot => slot.insert(engine.start(&engine.sites[site])?.device.queue()?),
        };
        Ok(queue.as_mut())
    }

    /// Waits until no queued work can touch memory. Its faults add nothing to the one that ended the run.
    pub fn drain(&mut self) {
        self.0.iter_mut().flatten().for_each(|queue| drop(queue.wait()));
    }

    #[inline]
    pub fn rest(&mut self, sites: u32) {
        members(sites).for_each(|site| self.0[site].iter_mut().for_each(|queue| queue.end_call()));
    }
}

/// The frames that no call is using.
#[derive(Default)]
#[allow(
    clippy::vec_box,
    reason = "a frame is large, and is moved twice in every call"
)]
pub(crate) struct Frames(Mutex<Vec<Box<Frame>>>);

impl Frames {
    #[inline]
    pub fn take(&self) -> Box<Frame> {
        let idle = lock(&self.0).pop();
        idle.unwrap_or_default()
    }

    /// Ends a call that ran on these sites.
    #[inline]
    pub fn give_back(&self, mut frame: Box<Frame>, sites: u32) {
        frame.queues.rest(sites);
        lock(&self.0).push(frame);
    }

    pub fn clear(&self) {
        let idle = std::mem::take(&mut *lock(&self.0));
        drop(idle);
    }
}
