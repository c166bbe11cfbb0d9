//! The host's processor as a provider. `docs/cpu.md` describes how it runs each kind of region.

mod attention;
mod blockwise;
mod conv;
mod convert;
mod device;
mod expanded;
mod free_memory;
mod fused;
mod gemm;
mod grid;
mod math;
mod matmul;
mod memory;
mod offers;
mod prior;
mod queue;
mod reference;
mod rows;
mod scatter;
mod simd;
mod stack;
mod weights;
mod window;

use std::sync::{Arc, OnceLock};

use placewise_cost_model::DeviceProfile;
use placewise_program::graph::Primitive;
use placewise_program::region::{Body, Region};

pub use free_memory::free_memory_if_below;
pub use memory::{HostAllocation, advise_huge_pages};
pub use simd::InstructionSet;

use crate::contract::{Device, Fault, MemorySpace, Offer, Provider, Unsupported};
use crate::threads::ThreadPool;
use device::CpuDevice;
use simd::Processor;

/// How the CPU provider may use the machine.
#[derive(Clone, Debug, Default)]
pub struct CpuOptions {
    /// The threads that share a region.
    pub pool: ThreadPool,
    /// By default, and if the processor lacks this one, the best that it has.
    pub instruction_set: Option<InstructionSet>,
}

/// What a region may use.
#[derive(Clone, Copy, Debug)]
struct Machine {
    processor: Processor,
    threads: usize,
}

/// Offers the plain reference and tuned code for every region but the opaque ones.
pub struct CpuProvider {
    processor: Processor,
    pool: ThreadPool,
    device: OnceLock<Arc<CpuDevice>>,
}

impl CpuProvider {
    /// Starts no thread.
    pub fn new(options: CpuOptions) -> Self {
        Self {
            processor: Processor::new(options.instruction_set),
            pool: options.pool,
            device: OnceLock::new(),
        }
    }

    fn machine(&self) -> Machine {
        Machine {
            processor: self.processor,
            threads: self.pool.threads(),
        }
    }
}

impl Default for CpuProvider {
    fn default() -> Self {
        Self::new(CpuOptions::default())
    }
}

// SAFETY: each offer names the memories that its executable reads and writes.
unsafe impl Provider for CpuProvider {
    fn name(&self) -> &str {
        "cpu"
    }

    fn memory(&self) -> MemorySpace {
        MemorySpace::Host
    }

    fn largest_arena_bytes(&self) -> usize {
        isize::MAX as usize
    }

    fn prior(&self) -> DeviceProfile {
        prior::profile(self.machine())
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
        offers.push(reference::offer(region));
        offers::add_tuned(region, self.machine(), offers);
        Ok(())
    }

    fn devices(&self) -> Result<Vec<Arc<dyn Device>>, Fault> {
        Ok(vec![
            self.device
                .get_or_init(|| Arc::new(CpuDevice::new(self.processor, self.pool.clone())))
                .clone(),
        ])
    }
}
