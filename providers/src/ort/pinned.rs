//! Host memory that an execution provider's device reads with no staging copy.

use std::ffi::c_void;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use ort::memory::{AllocationDevice, Allocator, AllocatorType, MemoryInfo, MemoryType};

use super::session::Session;
use crate::contract::{Allocation, Fault, Span};

/// An execution provider's allocator, with the session that it belongs to.
pub(super) struct PinnedMemory {
    allocator: Mutex<Allocator>,
    _session: Session,
}

struct PinnedAllocation {
    memory: Arc<PinnedMemory>,
    block: usize,
    bytes: usize,
}

impl PinnedMemory {
    pub fn new(session: Session, kind: AllocationDevice<'_>) -> ort::Result<Arc<Self>> {
        let info = MemoryInfo::new(kind, 0, AllocatorType::Device, MemoryType::CPUOutput)?;
        Ok(Arc::new(Self {
            allocator: Mutex::new(Allocator::new(&session.inner, info)?),
            _session: session,
        }))
    }

    pub fn allocate(self: &Arc<Self>, bytes: usize) -> Result<Box<dyn Allocation>, Fault> {
        let padded = bytes
            .checked_add(Span::ALIGNMENT)
            .ok_or(Fault::OutOfMemory { bytes })?;
        let block = self
            .allocator()
            .alloc::<u8>(padded)
            .map_err(|_| Fault::OutOfMemory { bytes })?
            .into_raw();
        Ok(Box::new(PinnedAllocation {
            memory: self.clone(),
            block: block.expose_provenance(),
            bytes,
        }))
    }

    fn allocator(&self) -> MutexGuard<'_, Allocator> {
        self.allocator.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

// SAFETY: the span is the memory that this owns, which is freed only on drop.
unsafe impl Allocation for PinnedAllocation {
    fn span(&self) -> Span {
        Span {
            base: self.block.next_multiple_of(Span::ALIGNMENT),
            offset: 0,
            bytes: self.bytes,
        }
    }
}

impl Drop for PinnedAllocation {
    fn drop(&mut self) {
        // SAFETY: the block came from this allocator, and is freed once.
        unsafe {
            self.memory
                .allocator()
                .free(std::ptr::with_exposed_provenance_mut::<c_void>(self.block))
        }
    }
}
