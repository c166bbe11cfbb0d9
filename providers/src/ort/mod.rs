//! ONNX Runtime as a provider: one for each of its execution providers.
//!
//! A region, or a run of regions, is written back as an ONNX model. Its session reads and writes the host's memory,
//! and is compared with the reference before it is used.

mod device;
mod executable;
mod execution_provider;
mod export;
mod foreign;
mod library;
mod pinned;
mod prior;
mod session;
mod trial;
mod value;

use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use placewise_cost_model::{DeviceProfile, Work};
use placewise_program::region::Region;

pub use execution_provider::ExecutionProvider;

use crate::contract::{Device, Fault, MemorySpace, Offer, Provider, Unsupported};
use device::OrtDevice;

/// Where ONNX Runtime is, and how its sessions are made.
#[derive(Clone, Debug)]
pub struct OrtOptions {
    /// The shared library, or the folder that holds it.
    pub library: PathBuf,
    /// The most host threads that share one operator.
    pub threads: usize,
    /// Whether sessions share a pool that lives as long as the process. A forked child would hang on it while exiting.
    pub shares_threads: bool,
    pub optimization: Optimization,
}

/// How far ONNX Runtime rewrites a model.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Optimization {
    None,
    Basic,
    #[default]
    Full,
}

/// One execution provider, which is one device.
pub struct OrtProvider {
    target: ExecutionProvider,
    options: OrtOptions,
    device: OnceLock<Result<Arc<OrtDevice>, Fault>>,
}

impl OrtProvider {
    /// Loads nothing.
    pub fn new(target: ExecutionProvider, options: OrtOptions) -> Self {
        Self {
            target,
            options,
            device: OnceLock::new(),
        }
    }

    fn start(&self) -> Result<Arc<OrtDevice>, Fault> {
        let (target, threads) = (self.target, self.options.threads.max(1));
        let shared_threads = if self.options.shares_threads { threads } else { 1 };
        let library = library::load(&self.options.library, shared_threads).map_err(Fault::Failed)?;
        OrtDevice::start(session::Settings {
            library,
            target,
            threads,
            optimization: self.options.optimization,
        })
        .map(Arc::new)
    }
}

// SAFETY: each offer names the memories that its executable reads and writes.
unsafe impl Provider for OrtProvider {
    fn name(&self) -> &str {
        self.target.device_name()
    }

    fn memory(&self) -> MemorySpace {
        MemorySpace::Host
    }

    fn largest_arena_bytes(&self) -> usize {
        isize::MAX as usize
    }

    fn prior(&self) -> DeviceProfile {
        prior::profile(self.target)
    }

    fn start_up(&self) -> Option<Work> {
        Some(prior::start_up())
    }

    fn offer(&self, region: &placewise_contract::Region, offers: &mut Vec<Offer>) -> Result<(), Unsupported> {
        let region: &Region = region.into();
        let expanded = region.expanded();
        let region = expanded.as_ref().unwrap_or(region);
        export::check_support(region, self.target)?;
        let mut offer = prior::offer(region, self.options.threads);
        offer.precision = self.target.precision();
        offers.push(offer);
        Ok(())
    }

    fn joins_regions(&self) -> bool {
        true
    }

    fn runs_foreign_operators(&self) -> bool {
        true
    }

    fn devices(&self) -> Result<Vec<Arc<dyn Device>>, Fault> {
        Ok(vec![self.device.get_or_init(|| self.start()).clone()?])
    }
}
