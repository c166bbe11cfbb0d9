//! The host as a device.

use placewise_program::region::Region;

use super::queue::CpuQueue;
use super::simd::Processor;
use super::weights::PackedWeights;
use super::{HostAllocation, Machine, offers, reference};
use crate::contract::{Allocation, Device, DeviceInfo, Executable, Fault, Offer, Queue, SetupKey};
use crate::threads::ThreadPool;

pub(super) struct CpuDevice {
    info: DeviceInfo,
    processor: Processor,
    pool: ThreadPool,
    weights: PackedWeights,
}

impl CpuDevice {
    pub fn new(processor: Processor, pool: ThreadPool) -> Self {
        let mut info = DeviceInfo::new(
            "cpu",
            brand()
                .or_else(arm_part)
                .unwrap_or_else(|| std::env::consts::ARCH.into()),
        );
        info.driver = processor.instruction_set().name().into();
        Self {
            info,
            processor,
            pool,
            weights: PackedWeights::default(),
        }
    }
}

/// The name that the processor gives itself.
fn brand() -> Option<String> {
    #[cfg(target_arch = "x86_64")]
    {
        let leaves = [0x8000_0002, 0x8000_0003, 0x8000_0004].map(std::arch::x86_64::__cpuid);
        let words = leaves
            .iter()
            .flat_map(|leaf| [leaf.eax, leaf.ebx, leaf.ecx, leaf.edx]);
        let name = String::from_utf8(
            words
                .flat_map(u32::to_le_bytes)
                .take_while(|&byte| byte != 0)
                .collect(),
        )
        .ok()?;
        Some(name.trim().to_owned()).filter(|name| !name.is_empty())
    }
    #[cfg(not(target_arch = "x86_64"))]
    None
}

/// Arm's processors have numbers for names, which Linux lists.
fn arm_part() -> Option<String> {
    let report = std::fs::read_to_string("/proc/cpuinfo").ok()?;
    let field = |name| {
        report
            .lines()
            .find_map(|line| Some(line.strip_prefix(name)?.split_once(':')?.1.trim()))
    };
    Some(format!(
        "Arm implementer {} part {}",
        field("CPU implementer")?,
        field("CPU part")?
    ))
}

// SAFETY: its allocations, queues and executables are of one device, and do what its offers state.
unsafe impl Device for CpuDevice {
    fn info(&self) -> &DeviceInfo {
        &self.info
    }

    fn has_done(&self, setup: SetupKey) -> bool {
        if setup == offers::START_THREADS {
            self.pool.has_started()
        } else {
            self.weights.has(setup)
        }
    }

    fn prepare(
        &self,
        region: &placewise_contract::Region,
        offer: &Offer,
    ) -> Result<Box<dyn Executable>, Fault> {
        let region: &Region = region.into();
        if offer.name == reference::NAME {
            return Ok(Box::new(reference::Reference(region.clone())));
        }
        offers::prepare(
            region,
            offer,
            Machine {
                processor: self.processor,
                threads: self.pool.threads(),
            },
            &self.weights,
        )
    }

    fn allocate(&self, bytes: usize) -> Result<Box<dyn Allocation>, Fault> {
        Ok(Box::new(HostAllocation::new(bytes)?))
    }

    fn queue(&self) -> Result<Box<dyn Queue>, Fault> {
        Ok(Box::new(CpuQueue::new(self.pool.clone())))
    }
}
