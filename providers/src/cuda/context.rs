//! A device's primary context and its one stream, and the memory, streams and events that live in it.

use std::collections::BTreeMap;
use std::ffi::c_void;
use std::ptr::null_mut;
use std::sync::{Arc, PoisonError, RwLock};

use cudarc::driver::sys::{self, CUcontext, CUdevice, CUevent, CUevent_flags, CUstream, CUstream_flags};

use super::api::Owned;
use super::api::driver::{Driver, Functions, Gpu, HOPPER};
use crate::contract::{Allocation, Fault, Span};

pub type Stream = Owned<CUstream>;
pub type Event = Owned<CUevent>;

/// Whoever holds one of its streams or events also holds the context, in a later field.
pub struct Context {
    pub stream: Stream,
    /// The start and the end of each pinned allocation.
    pinned: RwLock<BTreeMap<usize, usize>>,
    /// Whether a kernel may be started before the one before it has ended.
    pub overlaps_launches: bool,
    /// Whether its kernels are compiled to use the tensor memory accelerator.
    pub has_tma: bool,
    primary: Primary,
}

struct Primary {
    raw: CUcontext,
    device: CUdevice,
    driver: Arc<Driver>,
}

// SAFETY: a context may be current on many threads at once.
unsafe impl Send for Primary {}
// SAFETY: as above.
unsafe impl Sync for Primary {}

impl Drop for Primary {
    fn drop(&mut self) {
        // SAFETY: it was retained once, and all that was made in it is gone.
        unsafe { (self.driver.api.cuDevicePrimaryCtxRelease_v2)(self.device) };
    }
}

impl Primary {
    fn enter(&self) -> Result<(), Fault> {
        // SAFETY: the context is retained.
        self.driver.check("enter its context", unsafe {
            (self.driver.api.cuCtxSetCurrent)(self.raw)
        })
    }

    fn new_stream(&self) -> Result<Stream, Fault> {
        let (api, flags) = (&self.driver.api, CUstream_flags::CU_STREAM_NON_BLOCKING as u32);
        // SAFETY: the functions are a pair.
        unsafe {
            Owned::new(api.cuStreamDestroy_v2, |made| {
                self.driver
                    .check("make a stream", (api.cuStreamCreate)(made, flags))
            })
        }
    }
}

impl Context {
    pub fn new(driver: &Arc<Driver>, gpu: &Gpu) -> Result<Arc<Self>, Fault> {
        let mut raw = null_mut();
        // SAFETY: the handle is the driver's own, and the pointer is to a live value.
        let status = unsafe { (driver.api.cuDevicePrimaryCtxRetain)(&raw mut raw, gpu.handle) };
        driver.check("start the device", status)?;
        let primary = Primary {
            raw,
            device: gpu.handle,
            driver: driver.clone(),
        };
        primary.enter()?;
        // Graphs can hold such launches from CUDA 12.3 on.
        let overlaps_launches = gpu.architecture >= HOPPER && driver.version >= 12_030;
        Ok(Arc::new(Self {
            stream: primary.new_stream()?,
            pinned: RwLock::default(),
            overlaps_launches,
            has_tma: gpu.architecture == HOPPER,
            primary,
        }))
    }

    pub fn raw(&self) -> CUcontext {
        self.primary.raw
    }

    pub fn api(&self) -> &Functions {
        &self.primary.driver.api
    }

    /// See [`Driver::check`].
    pub fn check(&self, action: &str, status: u32) -> Result<(), Fault> {
        self.primary.driver.check(action, status)
    }

    /// Makes the context current on this thread. Every way into the provider starts with this.
    pub fn enter(&self) -> Result<(), Fault> {
        self.primary.enter()
    }

    /// The context must be current.
    pub fn free_bytes(&self) -> Result<u64, Fault> {
        let (mut free, mut total) = (0, 0);
        // SAFETY: the pointers are to live integers.
        let status = unsafe { (self.api().cuMemGetInfo_v2)(&raw mut free, &raw mut total) };
        self.check("report its free memory", status)?;
        Ok(free as u64)
    }

    pub fn synchronize(&self) -> Result<(), Fault> {
        // SAFETY: the stream is live.
        self.check("finish its work", unsafe {
            (self.api().cuStreamSynchronize)(self.stream.raw())
        })
    }

    /// Waits for every stream of the context, other libraries' included.
    pub fn synchronize_all(&self) -> Result<(), Fault> {
        // SAFETY: it takes no argument.
        self.check("finish the device's work", unsafe {
            (self.api().cuCtxSynchronize)()
        })
    }

    /// Orders the context's stream after the work that is queued on another.
    ///
    /// # Safety
    ///
    /// `other` is a live stream of this context, or a default stream.
    pub unsafe fn wait_for_stream(&self, other: CUstream) -> Result<(), Fault> {
        let (api, check) = (self.api(), |status| self.check("wait for another stream", status));
        let mut capture = sys::CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE;
        // SAFETY: the caller's promise, and an event may be destroyed while a stream waits for it.
        unsafe {
            check((api.cuStreamIsCapturing)(other, &raw mut capture))?;
            // A stream that is being captured runs nothing, and waiting for it would draw ours into its graph.
            if capture != sys::CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE {
                return Ok(());
            }
            let event = self.new_event()?;
            check((api.cuEventRecord)(event.raw(), other))?;
            check((api.cuStreamWaitEvent)(self.stream.raw(), event.raw(), 0))
        }
    }

    /// Waits before something that queued work may use is freed. A fault is left for a queue to report.
    pub fn settle(&self) {
        let _ = self.enter().and_then(|()| self.synchronize());
    }

    pub fn new_stream(&self) -> Result<Stream, Fault> {
        self.primary.new_stream()
    }

    pub fn new_event(&self) -> Result<Event, Fault> {
        let (api, flags) = (self.api(), CUevent_flags::CU_EVENT_DISABLE_TIMING as u32);
        // SAFETY: the functions are a pair.
        unsafe {
            Owned::new(api.cuEventDestroy_v2, |made| {
                self.check("make an event", (api.cuEventCreate)(made, flags))
            })
        }
    }

    /// # Safety
    ///
    /// `from` is host memory and `to` is device memory, of one length, and they stay valid until the copy is done.
    pub unsafe fn upload(&self, from: Span, to: Span) -> Result<(), Fault> {
        let (target, source) = (to.address() as u64, from.pointer().cast());
        // SAFETY: the caller's promise.
        self.check("upload", unsafe {
            (self.api().cuMemcpyHtoDAsync_v2)(target, source, from.bytes, self.stream.raw())
        })
    }

    /// # Safety
    ///
    /// `from` is device memory and `to` is host memory, of one length, and they stay valid until the copy is done.
    pub unsafe fn download(&self, from: Span, to: Span) -> Result<(), Fault> {
        let (target, source) = (to.pointer().cast(), from.address() as u64);
        // SAFETY: the caller's promise.
        self.check("download", unsafe {
            (self.api().cuMemcpyDtoHAsync_v2)(target, source, from.bytes, self.stream.raw())
        })
    }

    /// # Safety
    ///
    /// `from` is this device's memory and `to` a peer's, of one length, and they stay valid until the copy is done.
    pub unsafe fn copy_to_peer(&self, from: Span, to: Span) -> Result<(), Fault> {
        let (api, target, source) = (self.api(), to.address() as u64, from.address() as u64);
        let (mut peer, attribute): (CUcontext, _) =
            (null_mut(), sys::CUpointer_attribute::CU_POINTER_ATTRIBUTE_CONTEXT);
        // SAFETY: the caller's promise, and the pointer is to a live handle.
        unsafe {
            self.check(
                "find a peer",
                (api.cuPointerGetAttribute)((&raw mut peer).cast(), attribute, target),
            )?;
            // It fails if access is enabled already, or cannot be. The driver then stages the copy if it must.
            (api.cuCtxEnablePeerAccess)(peer, 0);
            let status =
                (api.cuMemcpyPeerAsync)(target, peer, source, self.raw(), from.bytes, self.stream.raw());
            self.check("copy to a peer", status)
        }
    }

    /// Whether a span of the host's memory lies in a [`PinnedMemory`].
    pub fn is_pinned(&self, span: Span) -> bool {
        let pinned = self.pinned.read().unwrap_or_else(PoisonError::into_inner);
        pinned
            .range(..=span.address())
            .next_back()
            .is_some_and(|(_, &end)| span.address() + span.bytes <= end)
    }
}

/// The device's own memory.
pub struct DeviceMemory {
    span: Span,
    context: Arc<Context>,
}

impl DeviceMemory {
    pub fn new(context: &Arc<Context>, bytes: usize) -> Result<Self, Fault> {
        let mut address = 0;
        // SAFETY: the pointer is to a live integer.
        let status = unsafe { (context.api().cuMemAlloc_v2)(&raw mut address, bytes) };
        context.primary.driver.check_allocation(bytes, status)?;
        Ok(Self {
            span: Span {
                base: address as usize,
                offset: 0,
                bytes,
            },
            context: context.clone(),
        })
    }

    /// Queues the writing of zeros over all of it.
    pub fn clear(&self) -> Result<(), Fault> {
        let (context, address) = (&self.context, self.span.address() as u64);
        // SAFETY: the memory is live, and is not freed before the stream is idle.
        let status =
            unsafe { (context.api().cuMemsetD8Async)(address, 0, self.span.bytes, context.stream.raw()) };
        context.check("clear memory", status)
    }
}

// SAFETY: the span is the memory that this owns, which is freed only on drop.
unsafe impl Allocation for DeviceMemory {
    fn span(&self) -> Span {
        self.span
    }
}

impl Drop for DeviceMemory {
    fn drop(&mut self) {
        self.context.settle();
        // SAFETY: it was allocated in this context, and no queued work is left to use it.
        unsafe { (self.context.api().cuMemFree_v2)(self.span.address() as u64) };
    }
}

/// Host memory that the device reads and writes directly, at the same address.
pub struct PinnedMemory {
    span: Span,
    context: Arc<Context>,
}

impl PinnedMemory {
    pub fn new(context: &Arc<Context>, bytes: usize) -> Result<Self, Fault> {
        let (mut pointer, flags) = (
            null_mut::<c_void>(),
            sys::CU_MEMHOSTALLOC_PORTABLE | sys::CU_MEMHOSTALLOC_DEVICEMAP,
        );
        // SAFETY: the pointer is to a live value.
        let status = unsafe { (context.api().cuMemHostAlloc)(&raw mut pointer, bytes, flags) };
        context.primary.driver.check_allocation(bytes, status)?;
        let base = pointer.expose_provenance();
        context
            .pinned
            .write()
            .unwrap_or_else(PoisonError::into_inner)
            .insert(base, base + bytes);
        Ok(Self {
            span: Span {
                base,
                offset: 0,
                bytes,
            },
            context: context.clone(),
        })
    }
}

// SAFETY: the span is the memory that this owns, which is freed only on drop.
unsafe impl Allocation for PinnedMemory {
    fn span(&self) -> Span {
        self.span
    }
}

impl Drop for PinnedMemory {
    fn drop(&mut self) {
        self.context.settle();
        self.context
            .pinned
            .write()
            .unwrap_or_else(PoisonError::into_inner)
            .remove(&self.span.base);
        // SAFETY: it was allocated in this context, and no queued work is left to use it.
        unsafe { (self.context.api().cuMemFreeHost)(self.span.pointer().cast()) };
    }
}
