//! The ring of pinned buffers through which the host's pageable memory reaches the device.
//!
//! One thread copies far more slowly than the link does, so the pool's workers help to fill and empty each buffer, a
//! part each. Only the caller calls the driver: threads that contend for its lock sleep, and lose more than they gain.

mod buffers;
mod copy;
mod job;
#[cfg(test)]
mod tests;

use std::ops::Range;
use std::sync::{Arc, Mutex, PoisonError};

use cudarc::driver::sys::CUstream;

pub use copy::{Direction, Transfer, copy_on_host, copy_part};

use super::context::Context;
use super::recipe::CHUNK_BYTES;
use crate::contract::{Fault, Span};
use crate::threads::ThreadPool;
use buffers::PinnedBuffers;
use job::RingState;

const BUFFERS: usize = 8;

/// A smaller chunk spends more time in the driver than on the link.
const MIN_CHUNK_BYTES: usize = 256 << 10;

/// What a thread copies at a time.
const PART_BYTES: usize = 128 << 10;

/// Work on the host's memory, cut into chunks that are independent of each other.
///
/// # Safety
///
/// To call an `unsafe` method: the spans that `self` holds are valid as the queue's contract says, and `buffer` is
/// pinned memory of `CHUNK_BYTES` that no other chunk is using. No other thread is copying the same part.
pub trait Chunks: Sync {
    fn plan(&self) -> ChunkPlan;

    /// Writes one part of a chunk's buffer.
    unsafe fn fill(&self, chunk: usize, part: Part, buffer: Span);

    /// Queues the device's work on a buffer that is full.
    unsafe fn submit(&self, chunk: usize, buffer: Span, stream: CUstream) -> Result<(), Fault>;

    /// Reads one part of a chunk's buffer, once the device's work on it is done.
    unsafe fn empty(&self, chunk: usize, part: Part, buffer: Span);
}

#[derive(Clone, Copy, Debug)]
pub struct ChunkPlan {
    pub chunks: usize,
    /// The bytes of a whole chunk that the host writes before the device's work.
    pub filled_bytes: usize,
    /// The bytes of a whole chunk that the host reads after the device's work.
    pub emptied_bytes: usize,
    /// Whether chunks run side by side on streams of their own, and not in the order of the device's stream.
    pub is_concurrent: bool,
}

/// One of the equal shares of a copy.
#[derive(Clone, Copy, Debug)]
pub struct Part {
    index: usize,
    count: usize,
}

impl Part {
    fn of(self, bytes: usize) -> Range<usize> {
        let step = bytes.div_ceil(self.count).next_multiple_of(64);
        bytes.min(self.index * step)..bytes.min((self.index + 1) * step)
    }
}

/// The size of chunk that spreads this many bytes over the buffers.
pub fn chunk_bytes(bytes: usize) -> usize {
    (bytes / BUFFERS)
        .next_multiple_of(4096)
        .clamp(MIN_CHUNK_BYTES, CHUNK_BYTES)
}

pub struct Ring {
    /// Allocated on first use.
    state: Mutex<Option<RingState<PinnedBuffers>>>,
    pool: ThreadPool,
    context: Arc<Context>,
}

impl Ring {
    pub fn new(context: &Arc<Context>, pool: ThreadPool) -> Self {
        Self {
            state: Mutex::default(),
            pool,
            context: context.clone(),
        }
    }

    /// Returns when the host's part is done. If nothing is emptied, the device's part may still be queued.
    ///
    /// # Safety
    ///
    /// The spans that `chunks` holds are valid as the queue's contract says.
    pub unsafe fn run(&self, chunks: &dyn Chunks) -> Result<(), Fault> {
        // A job that panicked has drained the ring, so a poisoned lock still guards a sound state.
        let mut state = self.state.lock().unwrap_or_else(PoisonError::into_inner);
        let state = match &mut *state {
            Some(state) => state,
            none => none.insert(RingState::new(PinnedBuffers::new(&self.context)?)),
        };
        // SAFETY: the caller's promise.
        unsafe { state.run(&self.pool, chunks) }
    }
}
