//! One piece of work's turn on the ring. Each chunk is filled, queued, passed by the device and emptied, and its
//! buffer then goes to a later one.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::thread;

use cudarc::driver::sys::CUresult;

use super::{BUFFERS, Buffers, Chunks, PART_BYTES, Part, Plan};
use crate::contract::{Fault, Span};
use crate::cuda::context::Context;
use crate::cuda::recipe::CHUNK_BYTES;

pub(super) struct Turn<'a> {
    chunks: &'a dyn Chunks,
    plan: Plan,
    memory: Span,
    /// The ring's number for chunk 0.
    first: usize,
    filling: Copies,
    emptying: Copies,
    is_over: AtomicBool,
}

/// Parts to copy, which any thread may claim once the leader has opened their chunk.
#[derive(Default)]
struct Copies {
    /// In each chunk.
    parts: usize,
    claimed: AtomicUsize,
    open_chunks: AtomicUsize,
    /// The parts that are done, of each buffer.
    done: [AtomicUsize; BUFFERS],
}

impl Copies {
    fn new(bytes: usize) -> Self {
        Self {
            parts: bytes.div_ceil(PART_BYTES),
            ..Self::default()
        }
    }

    /// Copies the next part, if one is open.
    fn take(&self, copy: impl FnOnce(usize, Part)) -> bool {
        let open = self.open_chunks.load(Ordering::Acquire) * self.parts;
        let claim = |claimed| (claimed < open).then_some(claimed + 1);
        let Ok(claimed) = self
            .claimed
            .fetch_update(Ordering::Relaxed, Ordering::Relaxed, claim)
        else {
            return false;
        };
        let chunk = claimed / self.parts;
        copy(
            chunk,
            Part {
                index: claimed % self.parts,
                count: self.parts,
            },
        );
        self.done[chunk % BUFFERS].fetch_add(1, Ordering::Release);
        true
    }

    fn has_done(&self, chunk: usize) -> bool {
        self.done[chunk % BUFFERS].load(Ordering::Acquire) >= (chunk / BUFFERS + 1) * self.parts
    }
}

impl<'a> Turn<'a> {
    pub fn new(chunks: &'a dyn Chunks, buffers: &Buffers) -> Self {
        let (plan, memory, first) = (chunks.plan(), buffers.span(), buffers.queued);
        let (filling, emptying) = (Copies::new(plan.filled_bytes), Copies::new(plan.emptied_bytes));
        Self {
            chunks,
            plan,
            memory,
            first,
            filling,
            emptying,
            is_over: AtomicBool::new(false),
        }
    }

    pub fn parts(&self) -> usize {
        self.plan.chunks * (self.filling.parts + self.emptying.parts)
    }

    /// Waits for the work ahead of a download, so that helpers are not kept awake through it.
    pub fn begin(&self, context: &Context, buffers: &mut Buffers) -> Result<(), Fault> {
        if self.filling.parts > 0 || self.plan.is_concurrent {
            return Ok(());
        }
        // The stream orders these after the uploads that are still reading the buffers.
        (0..self.plan.chunks.min(BUFFERS)).try_for_each(|chunk| self.queue(context, buffers, chunk))?;
        // SAFETY: the event is live.
        let status =
            unsafe { (context.api().cuEventSynchronize)(buffers.events[self.first % BUFFERS].raw()) };
        buffers.passed = self.first + 1;
        context.check("finish its work", status)
    }

    pub fn help(&self) {
        while !self.is_over.load(Ordering::Relaxed) {
            self.copy_or_yield();
        }
    }

    pub fn lead(&self, context: &Context, buffers: &mut Buffers) -> Result<(), Fault> {
        let outcome = self.advance(context, buffers);
        self.is_over.store(true, Ordering::Relaxed);
        outcome
    }

    fn advance(&self, context: &Context, buffers: &mut Buffers) -> Result<(), Fault> {
        let (count, empties, mut emptied) = (self.plan.chunks, self.emptying.parts > 0, 0);
        loop {
            let (queued, passed) = (
                buffers.queued - self.first,
                buffers.passed.saturating_sub(self.first),
            );
            while emptied < passed && self.emptying.has_done(emptied) {
                emptied += 1;
            }
            if count == if empties { emptied } else { queued } {
                return Ok(());
            }
            let open = (buffers.passed.min(self.first + emptied) + BUFFERS - self.first).min(count);
            self.filling.open_chunks.store(open, Ordering::Release);
            self.emptying.open_chunks.store(passed, Ordering::Release);
            if queued < open && self.filling.has_done(queued) {
                self.queue(context, buffers, queued)?;
            } else if (empties || open < count) && next_has_passed(context, buffers)? {
                buffers.passed += 1;
            } else {
                self.copy_or_yield();
            }
        }
    }

    fn queue(&self, context: &Context, buffers: &mut Buffers, chunk: usize) -> Result<(), Fault> {
        let stream = if self.plan.is_concurrent {
            &buffers.streams[chunk % buffers.streams.len()]
        } else {
            &context.stream
        };
        self.chunks.queue(chunk, self.buffer(chunk), stream.raw())?;
        let event = buffers.events[buffers.queued % BUFFERS].raw();
        buffers.queued += 1;
        // SAFETY: the event and the stream are live.
        context.check("mark a chunk", unsafe {
            (context.api().cuEventRecord)(event, stream.raw())
        })
    }

    fn copy_or_yield(&self) {
        let has_copied = self
            .emptying
            .take(|chunk, part| self.chunks.empty(chunk, part, self.buffer(chunk)))
            || self
                .filling
                .take(|chunk, part| self.chunks.fill(chunk, part, self.buffer(chunk)));
        if !has_copied {
            thread::yield_now();
        }
    }

    fn buffer(&self, chunk: usize) -> Span {
        self.memory
            .part((self.first + chunk) % BUFFERS * CHUNK_BYTES, CHUNK_BYTES)
    }
}

/// Whether the device has finished the oldest chunk that it was not known to have.
fn next_has_passed(context: &Context, buffers: &Buffers) -> Result<bool, Fault> {
    if buffers.passed == buffers.queued {
        return Ok(false);
    }
    // SAFETY: the event is live.
    match unsafe { (context.api().cuEventQuery)(buffers.events[buffers.passed % BUFFERS].raw()) } {
        status if status == CUresult::CUDA_ERROR_NOT_READY as u32 => Ok(false),
        status => context.check("finish a chunk", status).map(|()| true),
    }
}
