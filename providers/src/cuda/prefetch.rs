//! Uploads that run beside the device's kernels: a second stream with its events, and weights pinned where they lie.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};

use cudarc::driver::sys::{self, CUstream};

use super::context::{Context, Event, Stream};
use crate::contract::{Allocation, EventId, Fault, Span};

/// The driver pins a range once for the whole process, so engines that share a weight count their uses of it here.
static REGISTRATIONS: Mutex<BTreeMap<usize, Registration>> = Mutex::new(BTreeMap::new());

struct Registration {
    users: usize,
    /// A range is unpinned when the context that pinned it ends.
    context: Arc<Context>,
}

/// Whoever holds it also holds its context, which must be current.
pub struct CopyStream {
    stream: Stream,
    /// Marks the kernels that a prefetch comes after.
    start: Event,
    ends: Vec<Option<Event>>,
}

pub struct PinnedInPlace(Span);

impl CopyStream {
    pub fn new(context: &Context) -> Result<Self, Fault> {
        Ok(Self {
            stream: context.new_stream()?,
            start: context.new_event()?,
            ends: Vec::new(),
        })
    }

    /// If `kernels` is being captured, this stream joins that capture.
    ///
    /// # Safety
    ///
    /// As for [`Queue::prefetch`](crate::contract::Queue::prefetch), and `kernels` is a live stream.
    pub unsafe fn upload(
        &mut self,
        context: &Context,
        kernels: CUstream,
        [from, to]: [Span; 2],
        event: EventId,
    ) -> Result<(), Fault> {
        self.ends.resize_with(self.ends.len().max(event.0 + 1), || None);
        let end = match &mut self.ends[event.0] {
            Some(end) => end,
            missing => missing.insert(context.new_event()?),
        };
        let (api, stream) = (context.api(), self.stream.raw());
        let check = |status| context.check("prefetch", status);
        // SAFETY: the caller's promise, and the stream and the events are live.
        unsafe {
            check((api.cuEventRecord)(self.start.raw(), kernels))?;
            check((api.cuStreamWaitEvent)(stream, self.start.raw(), 0))?;
            check((api.cuMemcpyHtoDAsync_v2)(
                to.address() as u64,
                from.pointer().cast(),
                from.bytes,
                stream,
            ))?;
            check((api.cuEventRecord)(end.raw(), stream))
        }
    }

    /// The end of the latest prefetch with this id.
    pub fn event(&self, event: EventId) -> Option<&Event> {
        self.ends.get(event.0)?.as_ref()
    }

    pub fn synchronize(&self, context: &Context) -> Result<(), Fault> {
        // SAFETY: the stream is live.
        context.check("finish its copies", unsafe {
            (context.api().cuStreamSynchronize)(self.stream.raw())
        })
    }
}

impl PinnedInPlace {
    /// # Safety
    ///
    /// The context is current. The span is a whole tensor on the host, and stays valid until the result is dropped.
    pub unsafe fn new(context: &Arc<Context>, span: Span) -> Option<Self> {
        let mut registrations = REGISTRATIONS.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(known) = registrations.get_mut(&span.address()) {
            known.users += 1;
            return Some(Self(span));
        }
        // A mapped file can only be pinned for reading, which not every GPU can do.
        let flags =
            [0, sys::CU_MEMHOSTREGISTER_READ_ONLY].map(|flag| flag | sys::CU_MEMHOSTREGISTER_PORTABLE);
        // SAFETY: the caller's promise.
        let register =
            |flags| unsafe { (context.api().cuMemHostRegister_v2)(span.pointer().cast(), span.bytes, flags) };
        if register(flags[0]) != 0 && register(flags[1]) != 0 {
            return None;
        }
        let context = context.clone();
        registrations.insert(span.address(), Registration { users: 1, context });
        Some(Self(span))
    }
}

// SAFETY: the span never changes, and the caller of `new` keeps it valid.
unsafe impl Allocation for PinnedInPlace {
    fn span(&self) -> Span {
        self.0
    }
}

impl Drop for PinnedInPlace {
    fn drop(&mut self) {
        let mut registrations = REGISTRATIONS.lock().unwrap_or_else(PoisonError::into_inner);
        let Some(registration) = registrations.get_mut(&self.0.address()) else {
            return;
        };
        registration.users -= 1;
        if registration.users == 0 {
            if registration.context.enter().is_ok() {
                // SAFETY: it was registered at this address, and every call drains its prefetches before it ends.
                unsafe { (registration.context.api().cuMemHostUnregister)(self.0.pointer().cast()) };
            }
            registrations.remove(&self.0.address());
        }
    }
}
