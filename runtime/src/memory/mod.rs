//! Memories, and the buffers in them. Everything that the engine allocates is counted and pooled here.

mod buffer;
mod ledger;
mod resident;

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use placewise_providers::contract::{Device, Fault, Queue, Span};

pub(crate) use buffer::Buffer;
pub use ledger::MemoryUse;
pub(crate) use ledger::capacity_for;
pub(crate) use resident::{Resident, ResidentKey};

use crate::lock;
use ledger::{Block, Ledger};
use resident::Residents;

/// The host's memory, or one device's.
pub(crate) struct Memory {
    /// The position of its device among the engine's; 0 for the host.
    pub index: usize,
    pub device: Arc<dyn Device>,
    /// `None` for the host's own.
    host: Option<Arc<Memory>>,
    limit: Option<usize>,
    ledger: Mutex<Ledger>,
    residents: Mutex<Residents>,
    /// For copies that are made outside a call.
    queue: Mutex<Option<Box<dyn Queue>>>,
    is_lost: AtomicBool,
    pub uploaded_bytes: AtomicU64,
    pub downloaded_bytes: AtomicU64,
}

impl Memory {
    pub fn new(
        index: usize,
        device: Arc<dyn Device>,
        host: Option<Arc<Self>>,
        limit: Option<u64>,
    ) -> Arc<Self> {
        Arc::new(Self {
            index,
            device,
            host,
            limit: limit.map(|bytes| usize::try_from(bytes).unwrap_or(usize::MAX)),
            ledger: Mutex::default(),
            residents: Mutex::default(),
            queue: Mutex::default(),
            is_lost: AtomicBool::new(false),
            uploaded_bytes: AtomicU64::new(0),
            downloaded_bytes: AtomicU64::new(0),
        })
    }

    pub fn name(&self) -> &str {
        &self.device.info().name
    }

    /// The host's memory of the same engine.
    pub fn host(self: &Arc<Self>) -> &Arc<Self> {
        self.host.as_ref().unwrap_or(self)
    }

    pub fn is_lost(&self) -> bool {
        self.is_lost.load(Relaxed)
    }

    /// Notes what a fault says about this memory.
    pub fn witness(&self, fault: &Fault) {
        if matches!(fault, Fault::Lost(_)) && self.host.is_some() {
            self.is_lost.store(true, Relaxed);
            self.trim();
        }
    }

    /// A buffer that may outlive the call. A small one on the host comes straight from the allocator, which is
    /// quicker than the pool.
    #[inline]
    pub fn take_to_keep(self: &Arc<Self>, bytes: usize) -> Result<Buffer, Fault> {
        const POOLED_FROM: usize = 64 << 10;
        if bytes < POOLED_FROM && self.host.is_none() && self.limit.is_none() {
            return Buffer::on_heap(bytes);
        }
        self.take(bytes)
    }

    /// A buffer that goes back to the pool when it is dropped. It may hold anything.
    pub fn take(self: &Arc<Self>, bytes: usize) -> Result<Buffer, Fault> {
        // Under a limit, a buffer must take no more than the plan gave it.
        let is_tight = self.limit.is_some();
        let capacity = ledger::capacity_for(bytes, is_tight);
        let idle = lock(&self.ledger).reuse(
            capacity,
            if is_tight {
                capacity
            } else {
                capacity + capacity / 2
            },
        );
        let block = idle.map_or_else(|| self.allocate(capacity), Ok)?;
        Ok(Buffer::pooled(self.clone(), block, bytes))
    }

    fn allocate(&self, bytes: usize) -> Result<Block, Fault> {
        self.reserve(bytes)?;
        let allocation = self.device.allocate(bytes).or_else(|fault| match fault {
            Fault::OutOfMemory { .. } if self.trim() => self.device.allocate(bytes),
            fault => Err(fault),
        });
        allocation
            .map(|allocation| Block::new(allocation, bytes))
            .inspect_err(|fault| {
                self.release(bytes);
                self.witness(fault);
            })
    }

    /// Counts bytes against the limit, freeing idle buffers to make room.
    fn reserve(&self, bytes: usize) -> Result<(), Fault> {
        let installed = self
            .device
            .info()
            .memory_bytes
            .and_then(|bytes| usize::try_from(bytes).ok());
        let limit = self
            .limit
            .into_iter()
            .chain(installed)
            .min()
            .unwrap_or(usize::MAX);
        lock(&self.ledger)
            .reserve(bytes, limit)
            .then_some(())
            .ok_or(Fault::OutOfMemory { bytes })
    }

    fn release(&self, bytes: usize) {
        lock(&self.ledger).release(bytes);
    }

    fn give_back(&self, block: Block) {
        lock(&self.ledger).give_back(block, !self.is_lost());
    }

    /// Frees the idle buffers, and says whether there were any.
    pub fn trim(&self) -> bool {
        lock(&self.ledger).trim()
    }

    pub fn usage(&self) -> MemoryUse {
        lock(&self.ledger).usage(self.name())
    }

    /// Copies bytes to this device's memory, and waits.
    pub fn upload(self: &Arc<Self>, bytes: &[u8]) -> Result<Buffer, Fault> {
        let buffer = self.take(bytes.len())?;
        // SAFETY: the buffer is new and as long as the slice, and both outlive the wait.
        self.copy(bytes.len(), |queue| unsafe {
            queue.upload(Span::of(bytes), buffer.span())
        })?;
        self.uploaded_bytes.fetch_add(bytes.len() as u64, Relaxed);
        Ok(buffer)
    }

    /// Copies one of this device's buffers to the host, and waits.
    pub fn download(self: &Arc<Self>, from: &Buffer) -> Result<Buffer, Fault> {
        let bytes = from.span().bytes;
        let buffer = self.host().take_to_keep(bytes)?;
        // SAFETY: the target is new and as long as the source, which is borrowed until the wait is over.
        self.copy(bytes, |queue| unsafe {
            queue.download(from.span(), buffer.span())
        })?;
        self.downloaded_bytes.fetch_add(bytes as u64, Relaxed);
        Ok(buffer)
    }

    fn copy(
        &self,
        bytes: usize,
        enqueue: impl FnOnce(&mut dyn Queue) -> Result<(), Fault>,
    ) -> Result<(), Fault> {
        if bytes == 0 {
            return Ok(());
        }
        let mut kept = lock(&self.queue);
        let outcome = kept
            .take()
            .map_or_else(|| self.device.queue(), Ok)
            .and_then(|queue| {
                let queue = kept.insert(queue);
                let outcome = enqueue(queue.as_mut()).and(queue.wait());
                queue.end_call();
                outcome
            });
        outcome.inspect_err(|fault| self.witness(fault))
    }
}
