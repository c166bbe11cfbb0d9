//! Blocking copies to, from and within a device's memory, outside a schedule, and the count of all copied bytes.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use placewise_providers::contract::{Fault, Queue, Span};

use super::{Buffer, Memory};
use crate::sync::lock;

#[derive(Default)]
pub(super) struct Copies {
    /// Each copy takes a queue out, so that copies do not wait for each other here.
    idle_queues: Mutex<Vec<Box<dyn Queue>>>,
    uploaded_bytes: AtomicU64,
    downloaded_bytes: AtomicU64,
}

/// The bytes that were copied to and from one memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Traffic {
    pub uploaded_bytes: u64,
    pub downloaded_bytes: u64,
}

impl Memory {
    pub fn upload(self: &Arc<Self>, bytes: &[u8]) -> Result<Buffer, Fault> {
        let buffer = self.allocate(bytes.len())?;
        // SAFETY: the buffer is new and as long as the slice, and both outlive the wait.
        self.copy(bytes.len(), |queue| unsafe {
            queue.upload(Span::of(bytes), buffer.span())
        })?;
        self.copies.uploaded_bytes.fetch_add(bytes.len() as u64, Relaxed);
        Ok(buffer)
    }

    /// # Safety
    ///
    /// `from` is a written span of this memory, which nothing frees or writes until this returns.
    pub unsafe fn download(self: &Arc<Self>, from: Span) -> Result<Buffer, Fault> {
        let buffer = self.host().allocate_output(from.bytes)?;
        // SAFETY: the caller's promise, and the target is new and as long as the source.
        self.copy(from.bytes, |queue| unsafe { queue.download(from, buffer.span()) })?;
        self.copies.downloaded_bytes.fetch_add(from.bytes as u64, Relaxed);
        Ok(buffer)
    }

    /// # Safety
    ///
    /// Both are spans of this memory with one length. `from` is written, and nothing else uses `to` meanwhile.
    pub unsafe fn copy_within(&self, from: Span, to: Span) -> Result<(), Fault> {
        if self.is_host() && from.bytes > 0 {
            // SAFETY: the caller's promise.
            unsafe { to.pointer().copy_from(from.pointer(), from.bytes) };
            return Ok(());
        }
        // SAFETY: the caller's promise.
        self.copy(from.bytes, |queue| unsafe { queue.copy(from, to) })
    }

    /// Several copies within a device's memory, with one wait.
    ///
    /// # Safety
    ///
    /// Each pair is as for [`Self::copy_within`].
    pub unsafe fn copy_each(&self, mut pairs: impl Iterator<Item = (Span, Span)>) -> Result<(), Fault> {
        // SAFETY: the caller's promise.
        self.run(|queue| pairs.try_for_each(|(from, to)| unsafe { queue.copy(from, to) }))
    }

    /// Queues a copy and waits for it.
    fn copy(
        &self,
        bytes: usize,
        enqueue: impl FnOnce(&mut dyn Queue) -> Result<(), Fault>,
    ) -> Result<(), Fault> {
        if bytes == 0 {
            return Ok(());
        }
        self.run(enqueue)
    }

    fn run(&self, enqueue: impl FnOnce(&mut dyn Queue) -> Result<(), Fault>) -> Result<(), Fault> {
        let idle = lock(&self.copies.idle_queues).pop();
        let mut queue = match idle {
            Some(queue) => queue,
            None => self
                .device
                .queue()
                .inspect_err(|fault| self.mark_if_lost(fault))?,
        };
        let outcome = enqueue(queue.as_mut()).and(queue.wait());
        queue.end_call();
        lock(&self.copies.idle_queues).push(queue);
        outcome.inspect_err(|fault| self.mark_if_lost(fault))
    }

    /// Counts the copies that a schedule has made.
    #[inline]
    pub fn count_traffic(&self, traffic: Traffic) {
        self.copies
            .uploaded_bytes
            .fetch_add(traffic.uploaded_bytes, Relaxed);
        self.copies
            .downloaded_bytes
            .fetch_add(traffic.downloaded_bytes, Relaxed);
    }

    pub fn traffic(&self) -> Traffic {
        Traffic {
            uploaded_bytes: self.copies.uploaded_bytes.load(Relaxed),
            downloaded_bytes: self.copies.downloaded_bytes.load(Relaxed),
        }
    }
}
