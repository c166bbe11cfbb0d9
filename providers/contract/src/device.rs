//! One device: what it is, and its memory.

use std::any::Any;

use crate::{
    Curve, DeviceProfile, Executable, Fault, ForeignExecutable, Offer, Precision, Queue, Region, SetupKey,
    Span,
};

/// What a user is told about a device, and what a profile is keyed by.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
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

impl DeviceInfo {
    /// A real device that rounds nothing, and whose memory has no known size.
    pub fn new(name: impl Into<String>, hardware: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            hardware: hardware.into(),
            ..Self::default()
        }
    }
}

/// What planning should know about one device, beyond what its provider assumes of them all.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct DeviceProperties {
    /// Rates that suit it better than [`Provider::prior`](crate::Provider::prior).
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
    #[doc(hidden)]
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
