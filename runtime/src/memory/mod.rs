//! Memories, and the buffers in them. Everything that the engine allocates is counted and pooled here.

mod allocator;
mod buffer;
mod copy;
mod pool;
mod resident;

use std::sync::{Arc, OnceLock};

pub(crate) use allocator::Memory;
pub(crate) use buffer::Buffer;
pub(crate) use copy::Traffic;
pub use pool::MemoryUse;
pub(crate) use pool::size_class;
pub(crate) use resident::{Resident, ResidentKey};

use crate::devices::{Devices, MemoryId, PerMemory};

/// An engine's memories. Each is made when it is first used, after its device has been started.
#[derive(Default)]
pub(crate) struct Memories(PerMemory<OnceLock<Arc<Memory>>>);

impl Memories {
    /// `None` if the memory's device is not running.
    #[inline]
    pub fn get(&self, devices: &Devices, id: MemoryId) -> Option<&Arc<Memory>> {
        self.0[id].get().or_else(|| self.open(devices, id))
    }

    #[cold]
    fn open(&self, devices: &Devices, id: MemoryId) -> Option<&Arc<Memory>> {
        let owner = devices.owner_of(id);
        let device = owner.running()?.clone();
        let host = match id {
            MemoryId::HOST => None,
            _ => Some(self.get(devices, MemoryId::HOST)?.clone()),
        };
        Some(self.0[id].get_or_init(|| Arc::new(Memory::new(owner, device, host, devices.limit_of(id)))))
    }

    /// Frees every memory's idle buffers.
    pub fn trim(&self) {
        for memory in self.0.values().filter_map(OnceLock::get) {
            memory.trim();
        }
    }
}

impl Drop for Memories {
    /// A tensor keeps its memory alive after the engine is gone, and should not keep that memory's pool too.
    fn drop(&mut self) {
        self.trim();
    }
}
