//! One call's share of a device's stream: its copies, its report of an index out of range, and its graphs.

use std::sync::Arc;

use cudarc::driver::sys::{CUgraphExec, CUstream, CUstreamCaptureMode};
use placewise_program::graph::SourceId;

use super::api::Owned;
use super::context::{Context, DeviceMemory, PinnedMemory, Stream};
use super::device::Started;
use super::executable::Steps;
use super::prefetch::CopyStream;
use super::recipe::{Buffer, MAPPED_BYTES};
use super::staging::{Direction, Transfer, copy_on_host};
use crate::contract::{
    Allocation, Buffers, EventId, Executable, Fault, OperandError, Queue, Span, own_queue,
};

/// The driver puts an upload this small into the stream itself, which is quicker than any staging.
const INLINE_BYTES: usize = 32 << 10;

/// Downloads up to this size wait in the queue's own pinned memory, so that several cost one wait.
const STAGED_BYTES: usize = 256 << 10;
const MOST_STAGED: usize = 64;

pub struct CudaQueue {
    /// Each download that has yet to leave the staging memory, with where it goes.
    staged: Vec<(Span, Span)>,
    /// Whether the stream may still be writing the caller's pinned memory, or reading it.
    uses_host_memory: bool,
    recording: Option<Recording>,
    /// Made for the first prefetch.
    copies: Option<CopyStream>,
    memory: Arc<QueueMemory>,
    pub started: Arc<Started>,
}

/// See `Status` in `memory.cu`.
struct QueueMemory {
    claim: DeviceMemory,
    /// The record, then the staging memory.
    pinned: PinnedMemory,
}

/// Work is recorded on a stream of its own, so that other threads can go on using the device's.
struct Recording {
    stream: Stream,
    copies: Option<CopyStream>,
    steps: Vec<Steps>,
}

struct Graph {
    instance: Owned<CUgraphExec>,
    _steps: Vec<Steps>,
    memory: Arc<QueueMemory>,
}

/// Where each of a recipe's buffers is, for one run.
#[derive(Clone, Copy)]
pub struct Addresses<'a> {
    buffers: Buffers<'a>,
    claim: Span,
    record: Span,
    arrivals: Span,
}

impl Addresses<'_> {
    pub fn span(&self, buffer: Buffer) -> Span {
        match buffer {
            Buffer::Input(position) => self.buffers.inputs[position as usize],
            Buffer::Output(position) => self.buffers.outputs[position as usize],
            Buffer::Scratch => self.buffers.scratch,
            Buffer::Packed(_) => unreachable!("an executable holds its packed weights itself"),
            Buffer::Claim => self.claim,
            Buffer::Record => self.record,
            Buffer::Arrivals => self.arrivals,
        }
    }
}

impl QueueMemory {
    /// An extent, an index and an operator. The extent is 0 until there is something to report.
    fn record(&self) -> *mut [i64; 3] {
        self.pinned.span().pointer().cast()
    }

    fn staging(&self) -> Span {
        self.pinned.span().part(Span::ALIGNMENT, MAPPED_BYTES)
    }

    /// # Safety
    ///
    /// None of the queue's work is running.
    unsafe fn clear(&self) -> Result<(), Fault> {
        // SAFETY: the record is live and aligned, and no kernel is writing it.
        unsafe { self.record().write_volatile([0; 3]) };
        self.claim.clear()
    }
}

impl CudaQueue {
    pub fn new(started: &Arc<Started>) -> Result<Self, Fault> {
        let claim = DeviceMemory::new(&started.context, size_of::<u32>())?;
        let memory = QueueMemory {
            claim,
            pinned: PinnedMemory::new(&started.context, Span::ALIGNMENT + MAPPED_BYTES)?,
        };
        // SAFETY: there is no work yet.
        unsafe { memory.clear()? };
        let (staged, memory, started) = (Vec::with_capacity(MOST_STAGED), Arc::new(memory), started.clone());
        Ok(Self {
            staged,
            uses_host_memory: false,
            recording: None,
            copies: None,
            memory,
            started,
        })
    }

    fn context(&self) -> &Context {
        &self.started.context
    }

    /// Where launches go.
    pub fn stream(&self) -> CUstream {
        self.recording
            .as_ref()
            .map_or(&self.context().stream, |recording| &recording.stream)
            .raw()
    }

    fn copies(&mut self) -> &mut Option<CopyStream> {
        self.recording
            .as_mut()
            .map_or(&mut self.copies, |recording| &mut recording.copies)
    }

    pub fn addresses<'a>(&self, buffers: Buffers<'a>) -> Addresses<'a> {
        let (claim, record) = (self.memory.claim.span(), self.memory.pinned.span());
        Addresses {
            buffers,
            claim,
            record,
            arrivals: self.started.arrivals.span(),
        }
    }

    pub fn keep_if_recording(&mut self, steps: &Steps) {
        if let Some(recording) = &mut self.recording {
            recording.steps.push(steps.clone());
        }
    }

    /// The staging memory, once the queue's earlier work is done with it and with the rest of the host's memory.
    pub fn idle_staging(&mut self) -> Result<Span, Fault> {
        self.enter_to_copy()?;
        if self.uses_host_memory {
            self.finish_copies()?;
        }
        Ok(self.memory.staging())
    }

    fn enter_to_copy(&self) -> Result<(), Fault> {
        if self.recording.is_some() {
            return Err(Fault::Prepare(
                "work on the host's memory cannot be captured".into(),
            ));
        }
        self.context().enter()
    }

    fn finish_copies(&mut self) -> Result<(), Fault> {
        let outcome = self.context().synchronize();
        self.uses_host_memory = false;
        for (copy, target) in self.staged.drain(..).filter(|_| outcome.is_ok()) {
            // SAFETY: the download is done, and its target is valid until the wait returns.
            unsafe { copy_on_host(copy, target) };
        }
        outcome
    }

    /// Reserves part of the staging memory for a download.
    fn stage(&mut self, target: Span) -> Result<Span, Fault> {
        let staging = self.memory.staging();
        let used = self
            .staged
            .last()
            .map_or(0, |(copy, _)| copy.offset - staging.offset + copy.bytes);
        let mut offset = used.next_multiple_of(Span::ALIGNMENT);
        if self.staged.len() == MOST_STAGED || offset + target.bytes > staging.bytes {
            self.finish_copies()?;
            offset = 0;
        }
        Ok(staging.part(offset, target.bytes))
    }

    /// Finishes the staged downloads if a copy is about to use the memory that one of them is for.
    fn order_after_staged(&mut self, span: Span) -> Result<(), Fault> {
        let overlaps = |other: Span| {
            other.address() < span.address() + span.bytes && span.address() < other.address() + other.bytes
        };
        if self.staged.iter().any(|&(_, target)| overlaps(target)) {
            self.finish_copies()
        } else {
            Ok(())
        }
    }
}

// SAFETY: each copy writes its whole target, and no queued work outlasts `wait`.
unsafe impl Queue for CudaQueue {
    unsafe fn upload(&mut self, from: Span, to: Span) -> Result<(), Fault> {
        self.enter_to_copy()?;
        self.order_after_staged(from)?;
        let is_pinned = self.context().is_pinned(from);
        self.uses_host_memory |= is_pinned;
        if is_pinned || from.bytes <= INLINE_BYTES {
            // SAFETY: the caller's promise.
            return unsafe { self.context().upload(from, to) };
        }
        let transfer = Transfer {
            context: self.context(),
            host: from,
            device: to,
            direction: Direction::Upload,
        };
        // SAFETY: the caller's promise.
        unsafe { self.started.ring.run(&transfer) }
    }

    unsafe fn download(&mut self, from: Span, to: Span) -> Result<(), Fault> {
        self.enter_to_copy()?;
        self.order_after_staged(to)?;
        let is_pinned = self.context().is_pinned(to);
        if !is_pinned && to.bytes > STAGED_BYTES {
            let transfer = Transfer {
                context: self.context(),
                host: to,
                device: from,
                direction: Direction::Download,
            };
            // SAFETY: the caller's promise.
            return unsafe { self.started.ring.run(&transfer) };
        }
        let target = if is_pinned { to } else { self.stage(to)? };
        // SAFETY: the caller's promise, and the staging memory lives as long as the queue.
        unsafe { self.context().download(from, target)? };
        self.staged.extend((!is_pinned).then_some((target, to)));
        self.uses_host_memory = true;
        Ok(())
    }

    unsafe fn copy(&mut self, from: Span, to: Span) -> Result<(), Fault> {
        let (context, target, source) = (self.context(), to.address() as u64, from.address() as u64);
        context.enter()?;
        // SAFETY: the caller's promise.
        context.check("copy", unsafe {
            (context.api().cuMemcpyDtoDAsync_v2)(target, source, from.bytes, self.stream())
        })
    }

    unsafe fn copy_to_peer(&mut self, from: Span, to: Span) -> Result<(), Fault> {
        self.enter_to_copy()?;
        // SAFETY: the caller's promise.
        unsafe { self.context().copy_to_peer(from, to) }
    }

    unsafe fn prefetch(&mut self, from: Span, to: Span, event: EventId) -> Result<(), Fault> {
        let (context, kernels) = (self.started.context.clone(), self.stream());
        context.enter()?;
        let copies = match self.copies() {
            Some(copies) => copies,
            missing => missing.insert(CopyStream::new(&context)?),
        };
        // SAFETY: the caller's promise, and the stream is this queue's.
        unsafe { copies.upload(&context, kernels, [from, to], event) }
    }

    fn wait_for(&mut self, event: EventId) -> Result<(), Fault> {
        let event = self.copies().as_ref().and_then(|copies| copies.event(event));
        let event = event
            .ok_or_else(|| Fault::Failed("no prefetch has that event".into()))?
            .raw();
        let context = self.context();
        context.enter()?;
        // SAFETY: the stream and the event are live.
        context.check("wait for a prefetch", unsafe {
            (context.api().cuStreamWaitEvent)(self.stream(), event, 0)
        })
    }

    fn drain(&mut self) {
        _ = self.wait();
        if let Some(copies) = &self.copies {
            _ = copies.synchronize(self.context());
        }
    }

    fn wait(&mut self) -> Result<(), Fault> {
        let entered = self.context().enter();
        entered.and(self.finish_copies())?;
        // SAFETY: the record is live and aligned, and the queue's work is done.
        let [extent, index, operator] = unsafe { self.memory.record().read_volatile() };
        if extent == 0 {
            return Ok(());
        }
        // SAFETY: as above.
        unsafe { self.memory.clear()? };
        let cause = OperandError::index_out_of_range(index, extent as usize);
        Err(Fault::Program {
            operator: SourceId(operator as u32),
            cause,
        })
    }

    fn capture(
        &mut self,
        record: &mut dyn FnMut(&mut dyn Queue) -> Result<(), Fault>,
    ) -> Result<Box<dyn Executable>, Fault> {
        self.enter_to_copy()?;
        // Another thread that synchronises the device voids a capture. Nothing has run, so launching still works.
        self.record_graph(record).map_err(Fault::while_preparing)
    }
}

impl CudaQueue {
    fn record_graph(
        &mut self,
        record: &mut dyn FnMut(&mut dyn Queue) -> Result<(), Fault>,
    ) -> Result<Box<dyn Executable>, Fault> {
        let context = self.started.context.clone();
        let (api, check) = (context.api(), |status| context.check("capture a graph", status));
        let stream = context.new_stream()?;
        let (raw, mode) = (stream.raw(), CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED);
        // SAFETY: the stream is live until the capture has ended, and each pair of functions is for one kind of object.
        unsafe {
            check((api.cuStreamBeginCapture_v2)(raw, mode))?;
            self.recording = Some(Recording {
                stream,
                copies: None,
                steps: Vec::new(),
            });
            let recorded = record(self);
            let graph = Owned::new(api.cuGraphDestroy, |made| {
                check((api.cuStreamEndCapture)(raw, made))
            });
            let steps = self
                .recording
                .take()
                .map(|recording| recording.steps)
                .unwrap_or_default();
            let graph = recorded.and(graph)?;
            let instantiate = |made| check((api.cuGraphInstantiateWithFlags)(made, graph.raw(), 0));
            let instance = Owned::new(api.cuGraphExecDestroy, instantiate)?;
            Ok(Box::new(Graph {
                instance,
                _steps: steps,
                memory: self.memory.clone(),
            }))
        }
    }
}

// SAFETY: it touches only the buffers that it is given, and writes every byte of its outputs.
unsafe impl Executable for Graph {
    unsafe fn run(&self, queue: &mut dyn Queue, _: Buffers<'_>) -> Result<(), Fault> {
        let queue = own_queue::<CudaQueue>(queue)?;
        if !Arc::ptr_eq(&queue.memory, &self.memory) {
            return Err(Fault::Failed(
                "a graph runs only on the queue that captured it".into(),
            ));
        }
        let context = queue.context();
        context.enter()?;
        // SAFETY: the caller's promise covers the spans that were recorded, and the graph holds all else that it uses.
        context.check("replay a graph", unsafe {
            (context.api().cuGraphLaunch)(self.instance.raw(), queue.stream())
        })
    }
}
