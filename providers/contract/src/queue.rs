//! Ordered work on a device.

use std::any::Any;

use crate::{Buffers, Cost, Fault, Span};

/// One of a queue's events, which marks the end of a prefetch. The numbers are small, and are used again in each call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct EventId(pub usize);

/// Orders one call's work on a device. Work may be done at once or later, but in order, and by the time that
/// [`Queue::wait`] returns. No method allocates host memory once it is warm.
///
/// # Safety
///
/// To implement: a copy writes every byte of its target and nothing else. No queued work outlasts `drain`, and none
/// outlasts `wait` but a prefetch whose event has not been waited for.
///
/// To call a copy: both spans have the same length, lie in the memories that the method names, and stay valid until `wait` returns.
/// Until then nothing but this queue's work may write the source or touch the target.
#[allow(clippy::missing_safety_doc)]
pub unsafe trait Queue: Any + Send {
    /// From any host memory to the device's.
    unsafe fn upload(&mut self, from: Span, to: Span) -> Result<(), Fault>;

    /// From the device's memory to any host memory.
    unsafe fn download(&mut self, from: Span, to: Span) -> Result<(), Fault>;

    /// Within the device's memory.
    unsafe fn copy(&mut self, from: Span, to: Span) -> Result<(), Fault>;

    /// From the device's memory to a peer's. It is done when this queue's `wait` returns.
    unsafe fn copy_to_peer(&mut self, _from: Span, _to: Span) -> Result<(), Fault> {
        Err(Fault::Failed("this device has no peers".into()))
    }

    /// An upload on the copy queue. It begins after the work that has been queued so far, and runs beside later work,
    /// none of which may touch its target before [`Queue::wait_for`] its event. Nothing writes its source.
    unsafe fn prefetch(&mut self, from: Span, to: Span, _event: EventId) -> Result<(), Fault> {
        // SAFETY: the caller's promise.
        unsafe { self.upload(from, to) }
    }

    /// Makes the work that is queued from now on wait for a prefetch. The host does not wait.
    fn wait_for(&mut self, _event: EventId) -> Result<(), Fault> {
        Ok(())
    }

    /// Waits for all queued work and all prefetches, and ignores their faults.
    fn drain(&mut self) {
        _ = self.wait();
    }

    /// Waits for all queued work, and reports the first fault in it, an index out of range included. Even on a
    /// fault, no queued work touches memory afterwards.
    fn wait(&mut self) -> Result<(), Fault>;

    /// Ends a call: lets go of threads that were kept awake for it.
    fn end_call(&mut self) {}

    /// Records, without running, the capturable executables that `record` runs on this queue, and the prefetches that
    /// it both starts and waits for. The result replays them on this queue, on the very spans that were recorded; it
    /// ignores the buffers that it is given.
    fn capture(
        &mut self,
        _record: &mut dyn FnMut(&mut dyn Queue) -> Result<(), Fault>,
    ) -> Result<Box<dyn Executable>, Fault> {
        Err(Fault::Prepare("this device cannot capture work".into()))
    }
}

/// A prepared offer. Several threads may run it at once, each with its own queue and buffers.
///
/// # Safety
///
/// `run` writes nothing but its outputs and scratch. If it and the next `wait` succeed, every byte of the outputs has
/// been written.
pub unsafe trait Executable: Send + Sync {
    /// Queues the region's work, and allocates no host memory once it is warm.
    /// If it reads or writes the host's memory, it is done with that when it returns.
    ///
    /// # Safety
    ///
    /// `queue` is of the device that prepared this. The buffers are as [`Buffers`] describes, and stay valid until
    /// the queue's `wait` returns.
    unsafe fn run(&self, queue: &mut dyn Queue, buffers: Buffers<'_>) -> Result<(), Fault>;

    /// The cost of one run, timed on inputs of its own, for work that counting says little about.
    fn measure(&self) -> Option<Result<Cost, Fault>> {
        None
    }
}

/// The provider's own type behind a queue.
pub fn own_queue<Q: Queue>(queue: &mut dyn Queue) -> Result<&mut Q, Fault> {
    (queue as &mut dyn Any)
        .downcast_mut()
        .ok_or_else(|| Fault::Failed("the queue is another provider's".into()))
}
