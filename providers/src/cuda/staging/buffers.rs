//! The ring's pinned buffers, and the driver's events and streams that go with them.

use std::sync::Arc;

use cudarc::driver::sys::{CUresult, CUstream};

use super::BUFFERS;
use crate::contract::{Allocation, Fault, Span};
use crate::cuda::context::{Context, Event, PinnedMemory, Stream};
use crate::cuda::recipe::CHUNK_BYTES;

/// What the ring needs of the driver. The tests have a stand-in.
pub(super) trait Buffers {
    /// `BUFFERS` buffers of `CHUNK_BYTES`, one after another.
    fn memory(&self) -> Span;

    /// The device's stream, or one of several for chunks that run concurrently.
    fn stream(&self, chunk: usize, is_concurrent: bool) -> CUstream;

    /// Records a buffer's event after the work that `stream` has so far.
    ///
    /// # Safety
    ///
    /// `stream` came from [`Self::stream`].
    unsafe fn record(&self, buffer: usize, stream: CUstream) -> Result<(), Fault>;

    /// Whether the buffer's event has completed.
    fn is_complete(&self, buffer: usize) -> Result<bool, Fault>;

    /// Waits for the buffer's event.
    fn wait(&self, buffer: usize) -> Result<(), Fault>;

    /// Waits for every stream. A fault is left for a queue to report.
    fn drain(&self);
}

pub(super) struct PinnedBuffers {
    events: Vec<Event>,
    streams: Vec<Stream>,
    memory: PinnedMemory,
    context: Arc<Context>,
}

impl PinnedBuffers {
    pub fn new(context: &Arc<Context>) -> Result<Self, Fault> {
        Ok(Self {
            events: (0..BUFFERS)
                .map(|_| context.new_event())
                .collect::<Result<_, _>>()?,
            streams: (0..BUFFERS / 2)
                .map(|_| context.new_stream())
                .collect::<Result<_, _>>()?,
            memory: PinnedMemory::new(context, BUFFERS * CHUNK_BYTES)?,
            context: context.clone(),
        })
    }
}

impl Buffers for PinnedBuffers {
    fn memory(&self) -> Span {
        self.memory.span()
    }

    fn stream(&self, chunk: usize, is_concurrent: bool) -> CUstream {
        if is_concurrent {
            self.streams[chunk % self.streams.len()].raw()
        } else {
            self.context.stream.raw()
        }
    }

    unsafe fn record(&self, buffer: usize, stream: CUstream) -> Result<(), Fault> {
        // SAFETY: the event and the stream are live.
        let status = unsafe { (self.context.api().cuEventRecord)(self.events[buffer].raw(), stream) };
        self.context.check("mark a chunk", status)
    }

    fn is_complete(&self, buffer: usize) -> Result<bool, Fault> {
        // SAFETY: the event is live.
        let status = unsafe { (self.context.api().cuEventQuery)(self.events[buffer].raw()) };
        if status == CUresult::CUDA_ERROR_NOT_READY as u32 {
            return Ok(false);
        }
        self.context.check("finish a chunk", status)?;
        Ok(true)
    }

    fn wait(&self, buffer: usize) -> Result<(), Fault> {
        // SAFETY: the event is live.
        let status = unsafe { (self.context.api().cuEventSynchronize)(self.events[buffer].raw()) };
        self.context.check("finish its work", status)
    }

    fn drain(&self) {
        for stream in &self.streams {
            // SAFETY: the stream is live.
            unsafe { (self.context.api().cuStreamSynchronize)(stream.raw()) };
        }
        self.context.settle();
    }
}
