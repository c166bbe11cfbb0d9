//! What a provider must do. Pooling, residency, retry and timing are written once, above it.
//!
//! The runtime hands out uninitialised buffers and reads them as written afterwards, so each trait is `unsafe` to
//! implement. Safe code cannot make up an allocation, for example:
//!
//! ```compile_fail,E0200
//! use placewise_providers::contract::{Allocation, Span};
//!
//! struct Dangling;
//!
//! impl Allocation for Dangling {
//!     fn span(&self) -> Span {
//!         Span { base: 256, offset: 0, bytes: 1 << 20 }
//!     }
//! }
//! ```

mod fault;
mod foreign;
mod offer;
mod span;

use std::any::Any;
use std::sync::Arc;

use placewise_cost_model::{Cost, Curve, DeviceProfile, Work};
use placewise_program::region::Region;

pub use fault::{Fault, Unsupported};
pub use foreign::{ForeignExecutable, ForeignInput};
pub use offer::{Assumption, MemorySpace, Offer, Precision, Replay, Setup, SetupKey};
pub use span::{Buffers, Span};

/// A kind of device, such as `cpu` or `cuda`.
///
/// Only [`Provider::devices`] may load a driver. The rest works on a machine that has no such device, so that
/// a plan can be made from a profile, and a small run need never start one.
///
/// # Safety
///
/// [`Provider::memory`] and each offer's `reads`, `writes` and `scratch_bytes` are true of its devices and their
/// executables, since the runtime chooses and sizes buffers by them.
pub unsafe trait Provider: Send + Sync {
    fn name(&self) -> &str;

    /// Where its devices keep values and weights.
    fn memory(&self) -> MemorySpace;

    /// The largest allocation that may be divided between values by offset. With 0, each value gets an allocation
    /// of its own, and every span's offset is 0.
    fn largest_arena_bytes(&self) -> usize;

    /// Rates to plan with until the machine has been measured, for every family that its work names.
    fn prior(&self) -> DeviceProfile;

    /// The work of [`Provider::devices`] and of the first use of a device. Every offer needs it.
    fn start_up(&self) -> Option<Work> {
        None
    }

    /// Whether the machine may have such a device, by a quick look that loads no driver.
    fn may_be_present(&self) -> bool {
        true
    }

    /// Whether the same look shows that any device of its own would be emulated, so that `auto` need not load it.
    fn is_only_emulated(&self) -> bool {
        false
    }

    /// Adds its offers for a region, or says why it has none. The same region gets the same offers.
    fn offer(&self, region: &Region, offers: &mut Vec<Offer>) -> Result<(), Unsupported>;

    /// Adds those of a region's variants whose names are wanted. A variant is a further offer that only timing can
    /// tell from the others, such as another tile size or a library's second choice. Few plans need them, so
    /// [`Provider::offer`] leaves them out.
    fn offer_variants(&self, _region: &Region, _is_wanted: &dyn Fn(&str) -> bool, _offers: &mut Vec<Offer>) {}

    /// The work of capturing this many launches and replaying them, if its queues can.
    fn replay(&self, _launches: u32) -> Option<Replay> {
        None
    }

    /// Whether its queues start work as it is queued and do it while the host goes on. Any other device needs a thread
    /// in order to work beside another.
    fn runs_ahead(&self) -> bool {
        false
    }

    /// Whether [`Queue::prefetch`] copies on a queue of its own, while the device computes.
    fn has_copy_queue(&self) -> bool {
        false
    }

    /// Whether it fuses by itself, and so is also asked about each longest run of regions that it supports, as one
    /// [`Region::joined`].
    fn joins_regions(&self) -> bool {
        false
    }

    /// Whether it must be shown graphs in the forms that [`expand`](placewise_program::rewrite::expand) leaves: `f16`
    /// matmuls widened, attention written out, and so on. The public `Provider` promises those.
    fn needs_expanded_graphs(&self) -> bool {
        false
    }

    /// Whether its devices have [`Device::prepare_foreign`].
    fn runs_foreign_operators(&self) -> bool {
        false
    }

    /// Finds its devices, best first. Each call returns the same ones.
    fn devices(&self) -> Result<Vec<Arc<dyn Device>>, Fault>;
}

/// What a user is told about a device, and what a profile is keyed by.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct DeviceInfo {
    /// As in plans: `cpu`, `cuda:0`.
    pub name: String,
    pub hardware: String,
    /// The driver's version, or the instruction set in use.
    pub driver: String,
    pub memory_bytes: Option<u64>,
    /// The lowest precision among its offers.
    pub precision: Precision,
    /// An emulated GPU, which is used only when it is asked for by name.
    pub is_software: bool,
}

/// What planning should know about one device, beyond what its provider assumes of them all.
#[derive(Clone, Debug, Default)]
pub struct DeviceProperties {
    /// Rates that suit it better than [`Provider::prior`].
    pub prior: Option<DeviceProfile>,
    /// The part of its memory that no other process holds.
    pub free_bytes: Option<u64>,
    /// Whether its memory is carved out of the host's, as an integrated GPU's is.
    pub shares_host_memory: bool,
    /// How long a kernel may run before the system's watchdog resets the device.
    pub watchdog_ns: Option<u64>,
    /// The set-ups that stand for something that its hardware lacks, and why. Offers that name one are dropped.
    pub unsupported: Vec<(SetupKey, String)>,
    /// The devices whose memories [`Queue::copy_to_peer`] reaches.
    pub peers: Vec<Peer>,
}

/// A link from one device's memory to another's that does not pass through the host's.
#[derive(Clone, Debug)]
pub struct Peer {
    /// The other device's, as in [`DeviceInfo::name`].
    pub name: String,
    pub curve: Curve,
}

/// One of a queue's events, which marks the end of a prefetch. The numbers are small, and are used again in each call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct EventId(pub usize);

/// A loaded library whose version decides how quick some offers are.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LibraryVersion {
    pub name: &'static str,
    pub version: u64,
}

/// One device. It is shared by every program of an engine, and by many threads.
///
/// # Safety
///
/// An allocation has at least the bytes that were asked for, in the memory that its method names. Its queues and
/// executables work on its allocations, and an executable needs no more than its region and offer state.
pub unsafe trait Device: Any + Send + Sync {
    fn info(&self) -> &DeviceInfo;

    /// It may start the device. An error means that the device cannot be used at all.
    fn properties(&self) -> Result<DeviceProperties, Fault> {
        Ok(DeviceProperties::default())
    }

    /// The libraries that it has loaded so far.
    fn loaded_libraries(&self) -> Vec<LibraryVersion> {
        Vec::new()
    }

    /// The optional parts that are missing, such as a library, each as a [`Fault::Unavailable`]. It may load them.
    fn missing(&self) -> Vec<Fault> {
        Vec::new()
    }

    /// What has gone wrong with its cache on disk since this was last asked.
    fn take_cache_warnings(&self) -> Vec<String> {
        Vec::new()
    }

    /// Whether a set-up that an offer named is done, so that it costs nothing more.
    fn has_done(&self, setup: SetupKey) -> bool;

    /// Does an offer's set-ups and binds it to the region's shapes. What a set-up makes is shared between
    /// executables, so preparing the same work for another shape is quick.
    fn prepare(&self, region: &Region, offer: &Offer) -> Result<Box<dyn Executable>, Fault>;

    /// Loads an ONNX model of operators that placewise lacks.
    fn prepare_foreign(&self, _model: &[u8]) -> Result<Box<dyn ForeignExecutable>, Fault> {
        Err(Fault::Prepare("this device runs no foreign operators".into()))
    }

    /// Memory of the device's own, or the host's if it has none. It is aligned to [`Span::ALIGNMENT`], may hold
    /// anything, and is not pooled. `bytes` is not 0.
    fn allocate(&self, bytes: usize) -> Result<Box<dyn Allocation>, Fault>;

    /// Pinned host memory, which the device copies from and to with no staging. `None` if it has no such thing.
    fn allocate_pinned(&self, _bytes: usize) -> Option<Result<Box<dyn Allocation>, Fault>> {
        None
    }

    /// Pins host memory where it lies, until the result is dropped. `None` if the device cannot, in which case copies
    /// from that memory are only slower.
    ///
    /// # Safety
    ///
    /// The span is host memory that stays valid until the result is dropped.
    unsafe fn pin(&self, _span: Span) -> Option<Box<dyn Allocation>> {
        None
    }

    /// A queue for one caller at a time. Callers keep and reuse them.
    fn queue(&self) -> Result<Box<dyn Queue>, Fault>;
}

/// Memory that is freed on drop, once queued work is done with it. It keeps its device alive.
///
/// # Safety
///
/// `span` always gives the same span, which overlaps no other allocation and is valid until this is dropped.
pub unsafe trait Allocation: Send + Sync {
    fn span(&self) -> Span;
}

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
