//! NVIDIA GPUs: generated kernels, cuBLASLt and cuDNN. `docs/cuda.md` describes the whole.
//!
//! A region becomes a [`recipe`] with no driver in sight, and its kernels' text comes from [`source`]. Everything
//! else here binds recipes to a device and runs them.

mod api;
mod cache;
mod context;
mod device;
mod executable;
mod kernels;
mod prefetch;
mod prior;
mod queue;
mod recipe;
mod source;
mod staging;
mod streamed;
mod weights;

use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use placewise_cost_model::{DeviceProfile, Work};
use placewise_program::region::Region;

pub use device::CudaDevice;

use crate::contract::{Device, Fault, MemorySpace, Offer, Provider, Replay, Unsupported};
use crate::threads::ThreadPool;
use api::Search;
use api::driver::{Driver, NEWEST_CUDA};
use api::nvrtc::Nvrtc;
use recipe::{Algorithm, Choice, Recipe, Step, Variant};

/// How the CUDA provider finds its libraries and computes.
#[derive(Clone, Debug, Default)]
pub struct CudaOptions {
    /// Lets cuBLASLt and cuDNN round the operands of `f32` matmuls to TF32.
    pub tf32: bool,
    /// Where compiled kernels are kept between processes. With none, they are compiled each time.
    pub cache_folder: Option<PathBuf>,
    /// Searched before the system's own places: folders of libraries, or of NVIDIA's pip wheels.
    pub library_folders: Vec<PathBuf>,
    /// The threads that stage large copies.
    pub pool: ThreadPool,
}

impl CudaOptions {
    fn search(&self, cuda: u32) -> Search {
        Search {
            folders: self.library_folders.clone(),
            cuda,
        }
    }
}

/// The provider named `cuda`.
#[derive(Default)]
pub struct CudaProvider {
    options: CudaOptions,
    devices: OnceLock<Result<Vec<Arc<dyn Device>>, Fault>>,
}

impl CudaProvider {
    /// Loads nothing.
    pub fn new(options: CudaOptions) -> Self {
        Self {
            options,
            devices: OnceLock::new(),
        }
    }

    /// The source of each kernel that an offer launches.
    pub fn sources(&self, region: &Region, offer: &Offer) -> Result<Vec<String>, Fault> {
        let text = |step: &Step| {
            if let Step::Launch(launch) = step {
                Some(launch.text())
            } else {
                None
            }
        };
        Ok(recipe_of(region, offer, self.options.tf32)?
            .steps
            .iter()
            .filter_map(text)
            .collect())
    }

    /// Compiles source to a cubin for an architecture, such as 90. It needs NVRTC, but no driver.
    pub fn compile(&self, source: &str, architecture: u32) -> Result<Vec<u8>, Fault> {
        Nvrtc::load(&self.options.search(NEWEST_CUDA), architecture)?.compile(source)
    }

    fn find_devices(&self) -> Result<Vec<Arc<dyn Device>>, Fault> {
        let driver = Arc::new(Driver::load(&self.options.library_folders)?);
        let device = |(ordinal, gpu)| Arc::new(CudaDevice::new(&driver, ordinal, gpu, &self.options)) as _;
        Ok(driver.gpus()?.into_iter().enumerate().map(device).collect())
    }
}

// SAFETY: each offer names the memories that its executable reads and writes.
unsafe impl Provider for CudaProvider {
    fn name(&self) -> &str {
        "cuda"
    }

    fn memory(&self) -> MemorySpace {
        MemorySpace::Device
    }

    fn largest_arena_bytes(&self) -> usize {
        isize::MAX as usize
    }

    fn prior(&self) -> DeviceProfile {
        prior::profile()
    }

    fn start_up(&self) -> Option<Work> {
        Some(prior::start_up())
    }

    fn may_be_present(&self) -> bool {
        // The second is how WSL shows a GPU.
        cfg!(windows)
            || ["/dev/nvidiactl", "/dev/dxg"]
                .iter()
                .any(|node| std::path::Path::new(node).exists())
    }

    fn offer(&self, region: &placewise_contract::Region, offers: &mut Vec<Offer>) -> Result<(), Unsupported> {
        let region: &Region = region.into();
        let (before, general) = (
            offers.len(),
            Algorithm::Kernel.offer(region, Choice::BestEstimate, self.options.tf32),
        );
        let refusal = general.map(|offer| offers.push(offer));
        offers.extend(Algorithm::others(region).filter_map(|algorithm| {
            algorithm
                .offer(region, Choice::BestEstimate, self.options.tf32)
                .ok()
        }));
        if offers.len() > before { Ok(()) } else { refusal }
    }

    fn offer_variants(
        &self,
        region: &placewise_contract::Region,
        is_wanted: &dyn Fn(&str) -> bool,
        offers: &mut Vec<Offer>,
    ) {
        let region: &Region = region.into();
        let tf32 = self.options.tf32;
        for variant in Variant::all(tf32)
            .iter()
            .filter(|variant| is_wanted(&variant.name))
        {
            offers.extend(variant.offer(region, tf32));
        }
    }

    fn replay(&self, launches: u32) -> Option<Replay> {
        Some(prior::replay(launches))
    }

    fn runs_ahead(&self) -> bool {
        true
    }

    fn has_copy_queue(&self) -> bool {
        true
    }

    fn devices(&self) -> Result<Vec<Arc<dyn Device>>, Fault> {
        self.devices.get_or_init(|| self.find_devices()).clone()
    }
}

fn recipe_of(region: &Region, offer: &Offer, tf32: bool) -> Result<Recipe, Fault> {
    let mut algorithms = [Algorithm::Kernel].into_iter().chain(Algorithm::others(region));
    let recipe = match algorithms.find(|algorithm| algorithm.name(tf32) == offer.name) {
        Some(algorithm) => algorithm.recipe(region, Choice::BestEstimate, tf32),
        None => {
            let variant = Variant::all(tf32)
                .iter()
                .find(|variant| variant.name == offer.name);
            let variant =
                variant.ok_or_else(|| Fault::Prepare(format!("CUDA has no offer named `{}`", offer.name)))?;
            variant.algorithm.recipe(region, variant.choice, tf32)
        }
    };
    recipe.map_err(|reason| Fault::Prepare(reason.to_string()))
}
