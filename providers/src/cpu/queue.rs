//! The host's queue, which does all work at once, and holds each thread's workspace.

use std::sync::{Mutex, PoisonError};

use placewise_program::graph::SourceId;
use placewise_program::region::Slot;

use super::HostAllocation;
use crate::contract::{Allocation, Buffers, Fault, OperandError, Queue, Span};
use crate::threads::ThreadPool;

pub(super) struct CpuQueue {
    pool: ThreadPool,
    /// Tiles and packed blocks. It is the same memory for every region, so it stays in cache.
    workspace: Workspace,
    /// What one region's tasks leave for one another.
    partials: Workspace,
}

/// Memory that grows to the largest size asked of it, and holds anything.
#[derive(Default)]
struct Workspace(Option<HostAllocation>);

impl Workspace {
    #[inline]
    fn at_least(&mut self, bytes: usize) -> Result<Span, Fault> {
        let span = self.0.as_ref().map(Allocation::span).unwrap_or_default();
        if span.bytes >= bytes {
            Ok(span)
        } else {
            self.grow(bytes)
        }
    }

    #[cold]
    fn grow(&mut self, bytes: usize) -> Result<Span, Fault> {
        self.0 = None;
        Ok(self
            .0
            .insert(HostAllocation::new(bytes.next_multiple_of(16 << 10))?)
            .span())
    }
}

/// An index out of range.
#[derive(Clone, Copy, Debug)]
pub(super) struct BadIndex {
    pub index: i64,
    pub extent: usize,
    pub operator: SourceId,
}

pub(super) type Outcome = Result<(), BadIndex>;

/// How a region's work is divided.
#[derive(Clone, Copy, Debug)]
pub(super) struct Sharing {
    pub threads: usize,
    pub tasks: usize,
    /// For each thread.
    pub workspace_bytes: usize,
}

impl CpuQueue {
    pub fn new(pool: ThreadPool) -> Self {
        Self {
            pool,
            workspace: Workspace::default(),
            partials: Workspace::default(),
        }
    }

    /// The calling thread's workspace, until the next use of the queue.
    #[inline]
    pub fn workspace(&mut self, bytes: usize) -> Result<Span, Fault> {
        self.workspace.at_least(bytes)
    }

    pub fn partials(&mut self, bytes: usize) -> Result<Span, Fault> {
        self.partials.at_least(bytes)
    }

    /// Runs each task with its thread's workspace. Of several faults it reports that of the lowest task.
    pub fn share(
        &mut self,
        sharing: Sharing,
        task: &(dyn Fn(usize, *mut u8) -> Outcome + Sync),
    ) -> Result<(), Fault> {
        let Sharing {
            threads,
            tasks,
            workspace_bytes,
        } = sharing;
        if threads.min(tasks) <= 1 {
            let workspace = self.workspace(workspace_bytes)?.pointer();
            return Ok((0..tasks).try_for_each(|index| task(index, workspace))?);
        }
        // A page between two threads' parts keeps each one's prefetcher out of the other's.
        let stride = workspace_bytes.next_multiple_of(4096) + 4096;
        let workspace = self.workspace(stride * threads)?;
        let first_fault = Mutex::new(None::<(usize, BadIndex)>);
        self.pool.for_each(threads, tasks, &|index, thread| {
            if let Err(fault) = task(index, workspace.part(thread * stride, stride).pointer()) {
                let mut first = first_fault.lock().unwrap_or_else(PoisonError::into_inner);
                if first.is_none_or(|(earlier, _)| index < earlier) {
                    *first = Some((index, fault));
                }
            }
        });
        let first_fault = first_fault.into_inner().unwrap_or_else(PoisonError::into_inner);
        first_fault.map_or(Ok(()), |(_, fault)| Err(fault.into()))
    }
}

impl From<BadIndex> for Fault {
    fn from(
        BadIndex {
            index,
            extent,
            operator,
        }: BadIndex,
    ) -> Self {
        Self::Program {
            operator,
            cause: OperandError::index_out_of_range(index, extent),
        }
    }
}

/// The first byte of a buffer. An accumulator that is kept whole is in the scratch.
#[inline]
pub(super) fn start_of(slot: Slot, buffers: &Buffers<'_>) -> *mut u8 {
    match slot {
        Slot::Input(position) => buffers.inputs[position as usize].pointer(),
        Slot::Output(position) => buffers.outputs[position as usize].pointer(),
        Slot::Accumulator => buffers.scratch.pointer(),
    }
}

// SAFETY: each copy writes its whole target, and no queued work outlasts `wait`.
unsafe impl Queue for CpuQueue {
    unsafe fn upload(&mut self, from: Span, to: Span) -> Result<(), Fault> {
        // SAFETY: the caller's promise, as the device's memory is the host's.
        unsafe { self.copy(from, to) }
    }

    unsafe fn download(&mut self, from: Span, to: Span) -> Result<(), Fault> {
        // SAFETY: as for `upload`.
        unsafe { self.copy(from, to) }
    }

    unsafe fn copy(&mut self, from: Span, to: Span) -> Result<(), Fault> {
        // SAFETY: both spans are live host memory, and nothing else touches the target.
        unsafe { to.as_mut_slice().copy_from_slice(from.as_slice()) };
        Ok(())
    }

    fn wait(&mut self) -> Result<(), Fault> {
        Ok(())
    }

    fn end_call(&mut self) {
        self.pool.end_call();
    }
}
