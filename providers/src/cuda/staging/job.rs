//! One pass of chunks through the ring. Each chunk is filled, submitted, completed by the device and emptied, and its
//! buffer then goes to a later chunk.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::thread;

use super::buffers::Buffers;
use super::{BUFFERS, ChunkPlan, Chunks, PART_BYTES, Part};
use crate::contract::{Fault, Span};
use crate::cuda::recipe::CHUNK_BYTES;
use crate::threads::ThreadPool;

/// More threads than this fill no link faster.
const MAX_COPY_THREADS: usize = 12;

/// The ring's buffers, and how far the device has got with them. Chunks are numbered from the ring's start, and chunk
/// `n` uses buffer `n % BUFFERS`.
pub(super) struct RingState<B> {
    buffers: B,
    submitted: usize,
    /// The chunks that the device is known to have finished.
    completed: usize,
}

impl<B: Buffers> RingState<B> {
    pub fn new(buffers: B) -> Self {
        Self {
            buffers,
            submitted: 0,
            completed: 0,
        }
    }

    /// # Safety
    ///
    /// As for [`super::Ring::run`].
    pub unsafe fn run(&mut self, pool: &ThreadPool, chunks: &dyn Chunks) -> Result<(), Fault> {
        let plan = chunks.plan();
        let job = RingJob {
            chunks,
            plan,
            memory: self.buffers.memory(),
            first: self.submitted,
            filling: HostCopies::new(plan.filled_bytes),
            emptying: HostCopies::new(plan.emptied_bytes),
            is_stopped: AtomicBool::new(false),
        };
        let parts = plan.chunks * (job.filling.parts + job.emptying.parts);
        let threads = MAX_COPY_THREADS.min(parts / 2);
        let mut guard = DrainGuard {
            ring: self,
            has_succeeded: false,
        };
        job.begin_download(guard.ring)?;
        pool.with_workers(threads, &|| job.help(), || job.lead(guard.ring))?;
        guard.has_succeeded = true;
        Ok(())
    }

    /// Asks the device about the oldest chunk in flight. True if that has now completed.
    fn poll(&mut self) -> Result<bool, Fault> {
        if self.completed == self.submitted || !self.buffers.is_complete(self.completed % BUFFERS)? {
            return Ok(false);
        }
        self.completed += 1;
        Ok(true)
    }
}

/// After a fault or a panic, waits for the device, so that no work of the failed job goes on using the buffers.
struct DrainGuard<'a, B: Buffers> {
    ring: &'a mut RingState<B>,
    has_succeeded: bool,
}

impl<B: Buffers> Drop for DrainGuard<'_, B> {
    fn drop(&mut self) {
        if !self.has_succeeded {
            self.ring.buffers.drain();
            self.ring.completed = self.ring.submitted;
        }
    }
}

/// Stops a job when any thread leaves it. The others would otherwise wait for ever on a thread that has panicked.
struct StopGuard<'a>(&'a AtomicBool);

impl Drop for StopGuard<'_> {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

/// The host's copies in one direction. Any thread may claim a part once the leader has opened its chunk.
#[derive(Default)]
struct HostCopies {
    /// The parts in each chunk.
    parts: usize,
    open_chunks: AtomicUsize,
    claimed_parts: AtomicUsize,
    /// The parts that are done, for each buffer.
    done: [AtomicUsize; BUFFERS],
}

impl HostCopies {
    fn new(chunk_bytes: usize) -> Self {
        Self {
            parts: chunk_bytes.div_ceil(PART_BYTES),
            ..Self::default()
        }
    }

    /// Claims and copies the next part. False if none is open.
    fn copy_next(&self, copy: impl FnOnce(usize, Part)) -> bool {
        let open = self.open_chunks.load(Ordering::Acquire) * self.parts;
        let claim = |claimed| (claimed < open).then_some(claimed + 1);
        let Ok(claimed) = self
            .claimed_parts
            .fetch_update(Ordering::Relaxed, Ordering::Relaxed, claim)
        else {
            return false;
        };
        let chunk = claimed / self.parts;
        let part = Part {
            index: claimed % self.parts,
            count: self.parts,
        };
        copy(chunk, part);
        self.done[chunk % BUFFERS].fetch_add(1, Ordering::Release);
        true
    }

    fn is_done(&self, chunk: usize) -> bool {
        self.done[chunk % BUFFERS].load(Ordering::Acquire) >= (chunk / BUFFERS + 1) * self.parts
    }
}

/// What the leader, which is the caller, shares with the workers. It exists only inside [`RingState::run`], whose
/// caller vouches for the spans in `chunks`.
struct RingJob<'a> {
    chunks: &'a dyn Chunks,
    plan: ChunkPlan,
    memory: Span,
    /// The ring's number for this job's chunk 0.
    first: usize,
    filling: HostCopies,
    emptying: HostCopies,
    is_stopped: AtomicBool,
}

impl RingJob<'_> {
    /// Waits for a download's first chunk, so that workers do not spin through the kernels queued ahead of it.
    fn begin_download(&self, ring: &mut RingState<impl Buffers>) -> Result<(), Fault> {
        if self.filling.parts > 0 || self.plan.is_concurrent {
            return Ok(());
        }
        // The stream orders these after the uploads that are still reading the buffers.
        for chunk in 0..self.plan.chunks.min(BUFFERS) {
            self.submit(ring, chunk)?;
        }
        ring.buffers.wait(self.first % BUFFERS)?;
        ring.completed = self.first + 1;
        Ok(())
    }

    fn help(&self) {
        let _stop = StopGuard(&self.is_stopped);
        while !self.is_stopped.load(Ordering::Relaxed) {
            self.copy_or_yield();
        }
    }

    /// Opens chunks, submits them and polls the device, and copies like a worker in between.
    fn lead(&self, ring: &mut RingState<impl Buffers>) -> Result<(), Fault> {
        let _stop = StopGuard(&self.is_stopped);
        let has_output = self.emptying.parts > 0;
        let mut emptied = 0;
        while !self.is_stopped.load(Ordering::Relaxed) {
            let submitted = ring.submitted - self.first;
            let completed = ring.completed.saturating_sub(self.first);
            while emptied < completed && self.emptying.is_done(emptied) {
                emptied += 1;
            }
            let finished = if has_output { emptied } else { submitted };
            if finished == self.plan.chunks {
                return Ok(());
            }
            // A chunk is open once its buffer's last chunk, perhaps an earlier job's, is completed and emptied.
            let released = ring.completed.min(self.first + emptied);
            let open = (released + BUFFERS - self.first).min(self.plan.chunks);
            self.filling.open_chunks.store(open, Ordering::Release);
            self.emptying.open_chunks.store(completed, Ordering::Release);
            if submitted < open && self.filling.is_done(submitted) {
                self.submit(ring, submitted)?;
                continue;
            }
            let needs_device = has_output || open < self.plan.chunks;
            if needs_device && ring.poll()? {
                continue;
            }
            self.copy_or_yield();
        }
        Err(Fault::Failed("a worker panicked in a staged copy".into()))
    }

    fn submit(&self, ring: &mut RingState<impl Buffers>, chunk: usize) -> Result<(), Fault> {
        let stream = ring.buffers.stream(chunk, self.plan.is_concurrent);
        // SAFETY: the chunk is filled, and its buffer goes to no other until the event below has completed.
        unsafe { self.chunks.submit(chunk, self.buffer(chunk), stream)? };
        let buffer = ring.submitted % BUFFERS;
        ring.submitted += 1;
        // SAFETY: the stream is the buffers' own.
        unsafe { ring.buffers.record(buffer, stream) }
    }

    fn copy_or_yield(&self) {
        // SAFETY: the device has completed the chunk, and this thread alone has claimed the part.
        let empty = |chunk, part| unsafe { self.chunks.empty(chunk, part, self.buffer(chunk)) };
        // SAFETY: the buffer's last chunk is done with it, and this thread alone has claimed the part.
        let fill = |chunk, part| unsafe { self.chunks.fill(chunk, part, self.buffer(chunk)) };
        if !self.emptying.copy_next(empty) && !self.filling.copy_next(fill) {
            thread::yield_now();
        }
    }

    fn buffer(&self, chunk: usize) -> Span {
        self.memory
            .part((self.first + chunk) % BUFFERS * CHUNK_BYTES, CHUNK_BYTES)
    }
}
