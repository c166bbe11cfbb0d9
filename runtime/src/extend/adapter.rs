//! Presents a public [`Provider`] through the whole contract.
//!
//! The device says that no allocation may be divided, so a kernel's spans are whole buffers. A span's base is the
//! address of the provider's own `Buffer`. A copy may still start within one, as when a loop stacks its outputs.

use std::cell::UnsafeCell;
use std::sync::{Arc, OnceLock};

use placewise_cost_model::{Curve, DeviceProfile, Rates, Work};
use placewise_placement::CandidateKind;
use placewise_program::graph::Primitive;
use placewise_program::graph::SourceId;
use placewise_program::region::{Body, Region};
use placewise_providers::contract::{
    self, Allocation, Buffers, Device, DeviceInfo, Executable, Fault, MemorySpace, Offer, Queue, SetupKey,
    Span, Unsupported,
};
use smallvec::SmallVec;

use super::{Kernel, Provider, ProviderError, RegionView};

/// The family of work whose unit is the provider's own nanosecond.
const STATED: &str = "stated";

pub(crate) fn adapt(provider: impl Provider) -> Arc<dyn contract::Provider> {
    Arc::new(Adapter {
        provider: Arc::new(provider),
        device: OnceLock::new(),
    })
}

struct Adapter<P> {
    provider: Arc<P>,
    device: OnceLock<Result<Arc<AdaptedDevice<P>>, Fault>>,
}

struct AdaptedDevice<P> {
    provider: Arc<P>,
    info: DeviceInfo,
}

struct AdaptedQueue<P>(Arc<P>);

/// With the operator that its bad operands are laid to.
struct AdaptedKernel<P: Provider>(Kernel<P::Buffer>, SourceId);

struct AdaptedBuffer<P: Provider> {
    /// Shared, so that moving the allocation asserts nothing about the pointers to it.
    buffer: Arc<Cell<P::Buffer>>,
    bytes: usize,
    _provider: Arc<P>,
}

#[repr(transparent)]
struct Cell<B>(UnsafeCell<B>);

// SAFETY: the contract lets a buffer be written by one thread at a time, and never while another reads it.
unsafe impl<B: Send + Sync> Sync for Cell<B> {}

fn fault(error: ProviderError, bytes: usize) -> Fault {
    match error {
        ProviderError::OutOfMemory => Fault::OutOfMemory { bytes },
        ProviderError::Failed(cause) => Fault::Failed(cause),
        ProviderError::Lost(cause) => Fault::Lost(cause),
        ProviderError::Operands(cause) => Fault::Failed(cause.to_string()),
    }
}

/// A span, with all of its buffer that lies before it.
fn from_start(span: Span) -> Span {
    Span {
        offset: 0,
        bytes: span.offset + span.bytes,
        ..span
    }
}

fn buffer_of<P: Provider>(span: Span) -> *mut P::Buffer {
    std::ptr::with_exposed_provenance_mut(span.base)
}

// SAFETY: each offer names the memories that its executable reads and writes.
unsafe impl<P: Provider> contract::Provider for Adapter<P> {
    fn name(&self) -> &str {
        self.provider.name()
    }

    fn memory(&self) -> MemorySpace {
        MemorySpace::Device
    }

    fn largest_arena_bytes(&self) -> usize {
        0
    }

    fn needs_expanded_graphs(&self) -> bool {
        true
    }

    fn prior(&self) -> DeviceProfile {
        let link = self.provider.link();
        let curve = Curve::from_bandwidths(
            link.latency_ns as f64,
            &[(1 << 30, link.bytes_per_second.max(1) as f64 / 1e9)],
        );
        let families = [(STATED, Rates::new(0.0, 1.0))];
        let mut profile = DeviceProfile::new(families);
        profile.upload = curve.clone();
        profile.download = curve;
        profile
    }

    fn offer(&self, region: &placewise_contract::Region, offers: &mut Vec<Offer>) -> Result<(), Unsupported> {
        let region: &Region = region.into();
        if let Body::Single {
            primitive: Primitive::Opaque(_),
            ..
        } = region.body
        {
            return Err(Unsupported("only its owner can run an opaque operator".into()));
        }
        let cost = self
            .provider
            .offer(&RegionView(region.clone()))
            .map_err(|reason| Unsupported(reason.into()))?;
        let work = Work::new(STATED, cost.total_ns().unwrap_or(u64::MAX).min(1 << 48) as f64, 0);
        offers.push(Offer::new(
            "kernel",
            CandidateKind::ProviderFusion,
            MemorySpace::Device,
            [work],
        ));
        Ok(())
    }

    fn devices(&self) -> Result<Vec<Arc<dyn Device>>, Fault> {
        let started = self.device.get_or_init(|| {
            let unavailable = |cause| Fault::Unavailable {
                setup: None,
                cause,
                remedy: "see the provider's own manual".into(),
            };
            let (name, hardware) = (
                format!("{}:0", self.name()),
                self.provider.start().map_err(unavailable)?,
            );
            let info = DeviceInfo::new(name, hardware);
            Ok(Arc::new(AdaptedDevice {
                provider: self.provider.clone(),
                info,
            }))
        });
        Ok(vec![started.clone()?])
    }
}

// SAFETY: its allocations, queues and executables are of one device, and do what its offers state.
unsafe impl<P: Provider> Device for AdaptedDevice<P> {
    fn info(&self) -> &DeviceInfo {
        &self.info
    }

    fn has_done(&self, _setup: SetupKey) -> bool {
        true
    }

    fn prepare(
        &self,
        region: &placewise_contract::Region,
        _offer: &Offer,
    ) -> Result<Box<dyn Executable>, Fault> {
        let region: &Region = region.into();
        match self.provider.prepare(&RegionView(region.clone())) {
            Ok(kernel) => Ok(Box::new(AdaptedKernel::<P>(
                kernel,
                region.graph[region.nodes[0]].source,
            ))),
            Err(ProviderError::Failed(cause)) => Err(Fault::Prepare(cause)),
            Err(other) => Err(fault(other, 0)),
        }
    }

    fn allocate(&self, bytes: usize) -> Result<Box<dyn Allocation>, Fault> {
        let buffer = Arc::new(Cell(UnsafeCell::new(
            self.provider
                .allocate(bytes)
                .map_err(|error| fault(error, bytes))?,
        )));
        Ok(Box::new(AdaptedBuffer {
            buffer,
            bytes,
            _provider: self.provider.clone(),
        }))
    }

    fn queue(&self) -> Result<Box<dyn Queue>, Fault> {
        Ok(Box::new(AdaptedQueue(self.provider.clone())))
    }
}

// SAFETY: the span is the memory that this owns, which is freed only on drop.
unsafe impl<P: Provider> Allocation for AdaptedBuffer<P> {
    fn span(&self) -> Span {
        Span {
            base: self.buffer.0.get().expose_provenance(),
            offset: 0,
            bytes: self.bytes,
        }
    }
}

// SAFETY: each copy writes its whole target, and no queued work outlasts `wait`.
unsafe impl<P: Provider> Queue for AdaptedQueue<P> {
    unsafe fn upload(&mut self, from: Span, to: Span) -> Result<(), Fault> {
        if to.offset > 0 {
            // The provider writes only from a buffer's start, so what lies before is written again.
            let (start, mut bytes) = (from_start(to), vec![0; to.offset + to.bytes]);
            // SAFETY: the caller's promise, and both copies are over when they return.
            return unsafe {
                self.download(start.part(0, to.offset), Span::of_mut(&mut bytes[..to.offset]))?;
                bytes[to.offset..].copy_from_slice(from.as_slice());
                self.upload(Span::of(&bytes), start)
            };
        }
        // SAFETY: the caller's promise: `from` is live host memory, and `to` a live buffer that nothing else touches.
        let (bytes, buffer) = unsafe { (from.as_slice(), &mut *buffer_of::<P>(to)) };
        self.0
            .upload(bytes, buffer)
            .map_err(|error| fault(error, from.bytes))
    }

    unsafe fn download(&mut self, from: Span, to: Span) -> Result<(), Fault> {
        if from.offset > 0 {
            let mut bytes = vec![0; from.offset + from.bytes];
            // SAFETY: the caller's promise, and the download is over when it returns.
            return unsafe {
                self.download(from_start(from), Span::of_mut(&mut bytes))?;
                to.pointer().copy_from(bytes[from.offset..].as_ptr(), to.bytes);
                Ok(())
            };
        }
        // SAFETY: as for `upload`, the other way round. Safe code must not be shown memory that was never written.
        let (buffer, bytes) = unsafe {
            to.pointer().write_bytes(0, to.bytes);
            (&*buffer_of::<P>(from), to.as_mut_slice())
        };
        self.0
            .download(buffer, bytes)
            .map_err(|error| fault(error, from.bytes))
    }

    unsafe fn copy(&mut self, from: Span, to: Span) -> Result<(), Fault> {
        let mut bytes = vec![0; from.bytes];
        // SAFETY: the caller's promise, and both copies are over when they return.
        unsafe {
            self.download(from, Span::of_mut(&mut bytes))
                .and_then(|()| self.upload(Span::of(&bytes), to))
        }
    }

    fn wait(&mut self) -> Result<(), Fault> {
        Ok(())
    }
}

// SAFETY: it touches only the buffers that it is given, and writes every byte of its outputs.
unsafe impl<P: Provider> Executable for AdaptedKernel<P> {
    unsafe fn run(&self, _queue: &mut dyn Queue, buffers: Buffers<'_>) -> Result<(), Fault> {
        // SAFETY: the caller's promise: the inputs are live buffers that nothing writes meanwhile.
        let inputs: SmallVec<[_; 8]> = buffers
            .inputs
            .iter()
            .map(|&span| unsafe { &*buffer_of::<P>(span) })
            .collect();
        // SAFETY: the caller's promise: the outputs are live buffers that overlap nothing.
        let mut outputs: SmallVec<[_; 4]> = buffers
            .outputs
            .iter()
            .map(|&span| unsafe { &mut *buffer_of::<P>(span) })
            .collect();
        self.0(&inputs, &mut outputs).map_err(|error| match error {
            ProviderError::Operands(cause) => Fault::Program {
                operator: self.1,
                cause,
            },
            other => fault(other, 0),
        })
    }
}
