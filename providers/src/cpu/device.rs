//! The host as a device.

use placewise_program::region::Region;

use super::{HostAllocation, reference};
use crate::contract::{Allocation, Device, DeviceInfo, Executable, Fault, Offer, Queue, SetupKey, Span};

pub(super) struct CpuDevice {
    info: DeviceInfo,
}

impl CpuDevice {
    pub(super) fn new() -> Self {
        let info = DeviceInfo {
            name: "cpu".into(),
            hardware: std::env::consts::ARCH.into(),
            precision: "f32",
            largest_arena_bytes: isize::MAX as usize,
            ..DeviceInfo::default()
        };
        Self { info }
    }
}

impl Device for CpuDevice {
    fn info(&self) -> &DeviceInfo {
        &self.info
    }

    fn has_done(&self, _setup: SetupKey) -> bool {
        false
    }

    fn prepare(&self, region: &Region, _offer: &Offer) -> Result<Box<dyn Executable>, Fault> {
        Ok(Box::new(reference::Reference(region.clone())))
    }

    fn allocate(&self, bytes: usize) -> Result<Box<dyn Allocation>, Fault> {
        Ok(Box::new(HostAllocation::new(bytes)?))
    }

    fn queue(&self) -> Result<Box<dyn Queue>, Fault> {
        Ok(Box::new(CpuQueue))
    }
}

/// Does all work at once.
struct CpuQueue;

impl Queue for CpuQueue {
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
}
