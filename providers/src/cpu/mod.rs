//! The host's processor as a provider.

mod device;
mod memory;
mod prior;
mod reference;

use std::sync::{Arc, OnceLock};

use placewise_cost_model::DeviceProfile;
use placewise_program::graph::Primitive;
use placewise_program::region::{Body, Region};

pub use memory::{HostAllocation, advise_huge_pages};

use crate::contract::{Device, Fault, Memory, Offer, Provider, Unsupported};
use device::CpuDevice;

/// How the CPU provider may use the machine.
#[derive(Clone, Debug, Default)]
pub struct CpuOptions {
    /// The most threads that share one region, the caller's included. By default, the size of `pool`, or else the
    /// number of processors.
    pub threads: Option<usize>,
    /// The pool to take helpers from. Without one, a pool is started when a region is first shared.
    pub pool: Option<Arc<rayon::ThreadPool>>,
}

/// Offers the plain reference and tuned code for every region but the opaque ones.
pub struct CpuProvider {
    options: CpuOptions,
    device: OnceLock<Arc<CpuDevice>>,
}

impl CpuProvider {
    /// Starts no thread.
    pub fn new(options: CpuOptions) -> Self {
        Self { options, device: OnceLock::new() }
    }

    /// The most threads that share one region.
    pub fn threads(&self) -> usize {
        let pooled = self.options.pool.as_ref().map(|pool| pool.current_num_threads());
        let processors = || std::thread::available_parallelism().map_or(1, usize::from);
        self.options.threads.or(pooled).unwrap_or_else(processors).max(1)
    }
}

impl Default for CpuProvider {
    fn default() -> Self {
        Self::new(CpuOptions::default())
    }
}

impl Provider for CpuProvider {
    fn name(&self) -> &str {
        "cpu"
    }

    fn memory(&self) -> Memory {
        Memory::Host
    }

    fn prior(&self) -> DeviceProfile {
        prior::profile()
    }

    fn offer(&self, region: &Region, offers: &mut Vec<Offer>) -> Result<(), Unsupported> {
        if let Body::Single { primitive: Primitive::Opaque(_), .. } = region.body {
            return Err(Unsupported("only its owner can run an opaque operator".into()));
        }
        offers.push(reference::offer(region));
        Ok(())
    }

    fn devices(&self) -> Result<Vec<Arc<dyn Device>>, Fault> {
        Ok(vec![self.device.get_or_init(|| Arc::new(CpuDevice::new())).clone()])
    }
}
