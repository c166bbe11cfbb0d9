//! The ring of pinned buffers through which the host's ordinary memory reaches the device.
//!
//! One thread copies far more slowly than the link does, so several fill and empty each buffer, a part each. Only
//! the caller speaks to the driver: threads that contend for its lock sleep, and lose more than they gain.

mod copy;
mod crew;
mod turn;

use std::ops::Range;
use std::sync::{Arc, Mutex, PoisonError};

use cudarc::driver::sys::CUstream;

pub use copy::{Transfer, copy_on_host, copy_part};

use super::context::{Context, Event, PinnedMemory, Stream};
use super::recipe::CHUNK_BYTES;
use crate::contract::{Allocation, Fault, Span};
use crew::Crew;
use turn::Turn;

const BUFFERS: usize = 8;

/// A smaller chunk spends more time in the driver than on the link.
const LEAST_CHUNK_BYTES: usize = 256 << 10;

/// What a thread copies at a time.
const PART_BYTES: usize = 128 << 10;

/// Work on the host's memory, cut into chunks that are independent of each other.
pub trait Chunks: Sync {
    fn plan(&self) -> Plan;

    /// Writes one part of a chunk's buffer.
    fn fill(&self, chunk: usize, part: Part, buffer: Span);

    /// Queues the device's work on a buffer that is full.
    fn queue(&self, chunk: usize, buffer: Span, stream: CUstream) -> Result<(), Fault>;

    /// Reads one part of a chunk's buffer, once that work is done.
    fn empty(&self, chunk: usize, part: Part, buffer: Span);
}

#[derive(Clone, Copy, Debug)]
pub struct Plan {
    pub chunks: usize,
    /// The bytes of a whole chunk that are written before the device's work, and those that are read after it.
    pub filled_bytes: usize,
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
        .clamp(LEAST_CHUNK_BYTES, CHUNK_BYTES)
}

pub struct Ring {
    /// Made when they are first used.
    parts: Mutex<Option<(Crew, Buffers)>>,
    threads: usize,
    context: Arc<Context>,
}

/// Chunks take the buffers in turn, and are numbered from the ring's start.
struct Buffers {
    /// Each marks the end of the device's work on one buffer.
    events: Vec<Event>,
    streams: Vec<Stream>,
    memory: PinnedMemory,
    /// The chunks that have been queued, and those of them that the device is known to have finished.
    queued: usize,
    passed: usize,
}

impl Ring {
    pub fn new(context: &Arc<Context>, threads: usize) -> Self {
        Self {
            parts: Mutex::default(),
            threads,
            context: context.clone(),
        }
    }

    /// Returns when the host's part is done. If nothing is emptied, the device's may still be queued.
    pub fn run(&self, chunks: &dyn Chunks) -> Result<(), Fault> {
        let mut parts = self.parts.lock().unwrap_or_else(PoisonError::into_inner);
        let (crew, buffers) = match &mut *parts {
            Some(parts) => parts,
            none => none.insert((Crew::default(), Buffers::new(&self.context)?)),
        };
        let turn = Turn::new(chunks, buffers);
        let threads = self.threads.min(turn.parts() / 2);
        let outcome = turn
            .begin(&self.context, buffers)
            .and_then(|()| crew.run(threads, &|| turn.help(), || turn.lead(&self.context, buffers)));
        if outcome.is_err() {
            buffers.settle(&self.context);
        }
        outcome
    }
}

impl Buffers {
    fn new(context: &Arc<Context>) -> Result<Self, Fault> {
        Ok(Self {
            events: (0..BUFFERS)
                .map(|_| context.new_event())
                .collect::<Result<_, _>>()?,
            streams: (0..BUFFERS / 2)
                .map(|_| context.new_stream())
                .collect::<Result<_, _>>()?,
            memory: PinnedMemory::new(context, BUFFERS * CHUNK_BYTES)?,
            queued: 0,
            passed: 0,
        })
    }

    fn span(&self) -> Span {
        self.memory.span()
    }

    /// Nothing that failed halfway may go on using the buffers.
    fn settle(&mut self, context: &Context) {
        for stream in &self.streams {
            // SAFETY: the stream is live.
            unsafe { (context.api().cuStreamSynchronize)(stream.raw()) };
        }
        context.settle();
        self.passed = self.queued;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_parts_of_a_copy_cover_it_once() {
        for (bytes, count) in [(0, 3), (1, 16), (65, 2), (1000, 7), (CHUNK_BYTES, 16)] {
            let covered = (0..count).flat_map(|index| Part { index, count }.of(bytes));
            assert!(covered.eq(0..bytes), "{bytes} bytes in {count} parts");
        }
    }
}
