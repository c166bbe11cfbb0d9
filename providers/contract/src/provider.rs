//! A kind of device.

use std::sync::Arc;

use crate::{Device, DeviceProfile, Fault, MemorySpace, Offer, Region, Replay, Unsupported, Work};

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
    /// 1 to 32 of `a-z`, `0-9`, `_` and `-`. Its devices are `NAME:0`, `NAME:1` and so on.
    fn name(&self) -> &str;

    /// Where its devices keep values and weights.
    fn memory(&self) -> MemorySpace;

    /// The largest allocation that may be divided between values by offset. With 0, each value gets an allocation
    /// of its own, and an executable's spans have the offset 0. A copy's may have any.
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

    /// Whether [`Queue::prefetch`](crate::Queue::prefetch) copies on a queue of its own, while the device computes.
    fn has_copy_queue(&self) -> bool {
        false
    }

    /// Whether it fuses by itself, and so is also asked about each longest run of regions that it supports, as one.
    /// Only the IR describes such a region, so this is not part of the API.
    #[doc(hidden)]
    fn joins_regions(&self) -> bool {
        false
    }

    /// Whether it must be shown plain primitives only: half-precision matmuls and convolutions widened, and attention
    /// and dequantisation written out. That holds for every device of the engine, so it slows the others.
    fn needs_expanded_graphs(&self) -> bool {
        false
    }

    /// Whether its devices have [`Device::prepare_foreign`].
    #[doc(hidden)]
    fn runs_foreign_operators(&self) -> bool {
        false
    }

    /// Finds its devices, best first. Each call returns the same ones.
    fn devices(&self) -> Result<Vec<Arc<dyn Device>>, Fault>;
}
