//! The ring of pinned buffers through which the host's ordinary memory reaches the device.
//!
//! One thread copies far more slowly than the link does, so several take chunks in turn. Each has two buffers, and
//! fills or empties one while the device works on the other.

mod crew;

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, PoisonError};

use cudarc::driver::sys::CUstream;

use super::context::{Context, Event, PinnedMemory, Stream};
use super::recipe::CHUNK_BYTES;
use crate::contract::{Allocation, Fault, Span};
use crew::Crew;

/// A smaller chunk spends more time in the driver than on the link.
const LEAST_CHUNK_BYTES: usize = 256 << 10;

/// Work on the host's memory, cut into chunks that are independent of each other.
pub trait Chunks: Sync {
    /// Whether `finish` does anything.
    const RETURNS_DATA: bool;
    /// Whether chunks run side by side on streams of their own, and not in the order of the device's stream.
    const IS_CONCURRENT: bool = false;

    fn count(&self) -> usize;

    /// Fills the buffer, and queues the device's work on it.
    fn start(&self, chunk: usize, buffer: Span, stream: CUstream) -> Result<(), Fault>;

    /// Empties the buffer, once that work is done.
    fn finish(&self, _chunk: usize, _buffer: Span) {}
}

pub struct Ring {
    crew: Mutex<Crew>,
    /// One for each thread, made when it is first used.
    lanes: Vec<Mutex<Option<Lane>>>,
    context: Arc<Context>,
}

struct Lane {
    /// Each marks the end of the device's work on one of the buffers.
    events: [Event; 2],
    stream: Stream,
    buffers: PinnedMemory,
    next: usize,
}

impl Ring {
    pub fn new(context: &Arc<Context>, threads: usize) -> Self {
        let lanes = (0..threads.max(1)).map(|_| Mutex::default()).collect();
        Self { crew: Mutex::default(), lanes, context: context.clone() }
    }

    /// The size of chunk that gives each thread a few.
    pub fn chunk_bytes(&self, bytes: usize) -> usize {
        (bytes / (2 * self.lanes.len())).next_multiple_of(4096).clamp(LEAST_CHUNK_BYTES, CHUNK_BYTES)
    }

    /// Returns when the host's part is done. Unless the chunks return data, the device's may still be queued.
    pub fn run<C: Chunks>(&self, chunks: &C) -> Result<(), Fault> {
        let (next, first_fault) = (AtomicUsize::new(0), Mutex::new(None));
        let take = || Some(next.fetch_add(1, Ordering::Relaxed)).filter(|&chunk| chunk < chunks.count());
        let job = |thread: usize| {
            if let Err(fault) = self.work(thread, chunks, take) {
                next.store(chunks.count(), Ordering::Relaxed);
                first_fault.lock().unwrap_or_else(PoisonError::into_inner).get_or_insert(fault);
            }
        };
        let threads = self.lanes.len().min(chunks.count());
        self.crew.lock().unwrap_or_else(PoisonError::into_inner).run(threads, &job);
        first_fault.into_inner().unwrap_or_else(PoisonError::into_inner).map_or(Ok(()), Err)
    }

    fn work<C: Chunks>(
        &self,
        thread: usize,
        chunks: &C,
        take: impl Fn() -> Option<usize>,
    ) -> Result<(), Fault> {
        let mut lane = self.lanes[thread].lock().unwrap_or_else(PoisonError::into_inner);
        self.context.enter()?;
        let lane = match &mut *lane {
            Some(lane) => lane,
            none => none.insert(Lane::new(&self.context)?),
        };
        let outcome = lane.work(&self.context, chunks, take);
        if outcome.is_err() {
            // SAFETY: the stream is live. Nothing that failed halfway may go on using the buffers.
            unsafe { (self.context.api().cuStreamSynchronize)(lane.stream.raw()) };
            self.context.settle();
        }
        outcome
    }

    /// # Safety
    ///
    /// As for [`Queue::upload`](crate::contract::Queue::upload).
    pub unsafe fn upload(&self, from: Span, to: Span) -> Result<(), Fault> {
        self.run(&Transfer::<false> { ring: self, host: from, device: to })
    }

    /// # Safety
    ///
    /// As for [`Queue::download`](crate::contract::Queue::download).
    pub unsafe fn download(&self, from: Span, to: Span) -> Result<(), Fault> {
        self.run(&Transfer::<true> { ring: self, host: to, device: from })
    }
}

impl Lane {
    fn new(context: &Arc<Context>) -> Result<Self, Fault> {
        Ok(Self {
            events: [context.new_event()?, context.new_event()?],
            stream: context.new_stream()?,
            buffers: PinnedMemory::new(context, 2 * CHUNK_BYTES)?,
            next: 0,
        })
    }

    fn work<C: Chunks>(
        &mut self,
        context: &Context,
        chunks: &C,
        take: impl Fn() -> Option<usize>,
    ) -> Result<(), Fault> {
        let (api, stream) = (context.api(), if C::IS_CONCURRENT { &self.stream } else { &context.stream });
        let mut started = [None; 2];
        loop {
            // An earlier chunk is emptied first, so that a thread never claims work that it cannot yet start.
            let (half, buffer) = (self.next, self.buffers.span().part(self.next * CHUNK_BYTES, CHUNK_BYTES));
            let event = self.events[half].raw();
            // SAFETY: the event is live.
            let await_buffer = || context.check("finish a chunk", unsafe { (api.cuEventSynchronize)(event) });
            let earlier = started[half].take().filter(|_| C::RETURNS_DATA);
            if let Some(chunk) = earlier {
                await_buffer()?;
                chunks.finish(chunk, buffer);
            }
            if let Some(chunk) = take() {
                if earlier.is_none() {
                    await_buffer()?;
                }
                chunks.start(chunk, buffer, stream.raw())?;
                // SAFETY: the event and the stream are live.
                context.check("mark a chunk", unsafe { (api.cuEventRecord)(event, stream.raw()) })?;
                started[half] = Some(chunk);
            } else if !C::RETURNS_DATA || started == [None; 2] {
                return Ok(());
            }
            self.next = 1 - half;
        }
    }
}

/// Copies between spans of one length in the host's memory.
///
/// # Safety
///
/// Both are live, they do not overlap, and nothing else writes either or reads `to` meanwhile.
pub unsafe fn copy_on_host(from: Span, to: Span) {
    // SAFETY: the caller's promise.
    unsafe { std::ptr::copy_nonoverlapping(from.pointer(), to.pointer(), from.bytes) };
}

/// A copy whose spans are valid as the queue's contract says.
struct Transfer<'a, const IS_DOWNLOAD: bool> {
    ring: &'a Ring,
    host: Span,
    device: Span,
}

impl<const IS_DOWNLOAD: bool> Transfer<'_, IS_DOWNLOAD> {
    /// A chunk on the host, in the buffer and on the device.
    fn parts(&self, chunk: usize, buffer: Span) -> [Span; 3] {
        let step = self.ring.chunk_bytes(self.host.bytes);
        let bytes = step.min(self.host.bytes - chunk * step);
        [self.host.part(chunk * step, bytes), buffer.part(0, bytes), self.device.part(chunk * step, bytes)]
    }
}

impl<const IS_DOWNLOAD: bool> Chunks for Transfer<'_, IS_DOWNLOAD> {
    const RETURNS_DATA: bool = IS_DOWNLOAD;

    fn count(&self) -> usize {
        self.host.bytes.div_ceil(self.ring.chunk_bytes(self.host.bytes))
    }

    fn start(&self, chunk: usize, buffer: Span, _: CUstream) -> Result<(), Fault> {
        let [host, buffer, device] = self.parts(chunk, buffer);
        // SAFETY: the spans are valid, and the buffer is this chunk's until its event has passed.
        unsafe {
            if IS_DOWNLOAD {
                return self.ring.context.download(device, buffer);
            }
            copy_on_host(host, buffer);
            self.ring.context.upload(buffer, device)
        }
    }

    fn finish(&self, chunk: usize, buffer: Span) {
        let [host, buffer, _] = self.parts(chunk, buffer);
        // SAFETY: as in `start`.
        unsafe { copy_on_host(buffer, host) };
    }
}
