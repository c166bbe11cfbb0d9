//! One memory: allocation under its limit, from its pool where possible.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use placewise_providers::contract::{Device, Fault};

use super::copy::Copies;
use super::pool::{Block, Pool};
use super::resident::Residents;
use super::{Buffer, MemoryUse, size_class};
use crate::devices::{DeviceId, DeviceSpec, MemoryId};
use crate::sync::lock;

/// The host's memory, or one device's.
pub(crate) struct Memory {
    pub id: MemoryId,
    /// The device that allocates in it, and that its faults count against.
    pub owner: DeviceId,
    pub device: Arc<dyn Device>,
    /// The host's memory of the same engine, unless this is it.
    host: Option<Arc<Memory>>,
    limit: Option<usize>,
    pool: Mutex<Pool>,
    is_lost: AtomicBool,
    pub(super) residents: Residents,
    pub(super) copies: Copies,
}

impl Memory {
    pub(super) fn new(
        owner: &DeviceSpec,
        device: Arc<dyn Device>,
        host: Option<Arc<Self>>,
        limit: Option<u64>,
    ) -> Self {
        Self {
            id: owner.memory,
            owner: owner.id,
            device,
            host,
            limit: limit.map(|bytes| usize::try_from(bytes).unwrap_or(usize::MAX)),
            pool: Mutex::default(),
            is_lost: AtomicBool::new(false),
            residents: Residents::default(),
            copies: Copies::default(),
        }
    }

    pub fn name(&self) -> &str {
        &self.device.info().name
    }

    #[inline]
    pub fn is_host(&self) -> bool {
        self.id == MemoryId::HOST
    }

    /// The host's memory of the same engine.
    pub fn host(self: &Arc<Self>) -> &Arc<Self> {
        self.host.as_ref().unwrap_or(self)
    }

    /// Whether its contents went with its device.
    pub fn is_lost(&self) -> bool {
        self.is_lost.load(Relaxed)
    }

    pub fn mark_if_lost(&self, fault: &Fault) {
        if matches!(fault, Fault::Lost(_)) && !self.is_host() {
            self.is_lost.store(true, Relaxed);
            self.trim();
        }
    }

    /// A buffer that may outlive the call. A small one on the host comes straight from the heap, which is quicker
    /// than the pool.
    #[inline]
    pub fn allocate_output(self: &Arc<Self>, bytes: usize) -> Result<Buffer, Fault> {
        const MIN_POOLED_BYTES: usize = 64 << 10;
        if bytes < MIN_POOLED_BYTES && self.is_host() && self.limit.is_none() {
            return Buffer::on_heap(bytes);
        }
        self.allocate(bytes)
    }

    /// An uninitialised buffer that goes back to the pool when it is dropped.
    pub fn allocate(self: &Arc<Self>, bytes: usize) -> Result<Buffer, Fault> {
        // Under a limit, a buffer must take no more than the plan gave it.
        let is_limited = self.limit.is_some();
        let capacity = size_class(bytes, is_limited);
        let max_capacity = if is_limited {
            capacity
        } else {
            capacity.saturating_add(capacity / 2)
        };
        let idle = lock(&self.pool).reuse(capacity..=max_capacity);
        let block = match idle {
            Some(block) => block,
            None => self.allocate_block(capacity)?,
        };
        Ok(Buffer::pooled(self.clone(), block, bytes))
    }

    fn allocate_block(&self, bytes: usize) -> Result<Block, Fault> {
        self.reserve(bytes)?;
        let mut allocation = self.device.allocate(bytes);
        if matches!(allocation, Err(Fault::OutOfMemory { .. })) && self.trim() {
            allocation = self.device.allocate(bytes);
        }
        if let Err(fault) = &allocation {
            self.release(bytes);
            self.mark_if_lost(fault);
        }
        Ok(Block::new(allocation?, bytes))
    }

    /// Counts bytes against the limit, freeing idle buffers to make room.
    pub(super) fn reserve(&self, bytes: usize) -> Result<(), Fault> {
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
        if lock(&self.pool).reserve(bytes, limit) {
            Ok(())
        } else {
            Err(Fault::OutOfMemory { bytes })
        }
    }

    pub(super) fn release(&self, bytes: usize) {
        lock(&self.pool).release(bytes);
    }

    pub(super) fn give_back(&self, block: Block) {
        lock(&self.pool).give_back(block, !self.is_lost());
    }

    /// Frees the idle buffers, and says whether there were any.
    pub fn trim(&self) -> bool {
        lock(&self.pool).trim()
    }

    pub fn usage(&self) -> MemoryUse {
        lock(&self.pool).usage(self.name())
    }
}
