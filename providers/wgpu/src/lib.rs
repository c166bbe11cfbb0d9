//! Any GPU with a Vulkan, Metal, DirectX 12 or OpenGL driver, or a browser's WebGPU, through wgpu and generated WGSL.
//!
//! This crate is internal to placewise and changes without notice. Use `placewise`.

mod batch;
mod context;
mod device;
mod memory;
mod pipeline;
#[cfg_attr(target_family = "wasm", path = "browser.rs")]
#[cfg_attr(not(target_family = "wasm"), path = "native/mod.rs")]
mod platform;
mod prior;
mod queue;
mod requirements;
mod wgsl;

use std::sync::{Arc, OnceLock};

use placewise_contract::{
    Assumption, Body, CandidateKind, Device, DeviceProfile, Fault, MemorySpace, Offer, Provider, Region,
    Setup, Unsupported, Work,
};

pub use ::wgpu as api;
pub use device::WgpuDevice;
pub use platform::WgpuOptions;

use requirements::Requirement;
use wgsl::{Recipe, Variant};

/// An open device, with its queue.
pub type Handles = (api::Device, api::Queue);

/// Offers generated kernels for every region that WGSL can compute correctly.
#[cfg_attr(not(target_family = "wasm"), derive(Default))]
pub struct WgpuProvider {
    options: WgpuOptions,
    device: OnceLock<Result<Arc<WgpuDevice>, Fault>>,
}

impl WgpuProvider {
    /// Loads no driver.
    pub fn new(options: WgpuOptions) -> Self {
        Self {
            options,
            device: OnceLock::new(),
        }
    }
}

fn offer_for(variant: Variant, region: &Region, body: &Body) -> Result<Offer, Unsupported> {
    let recipe = Recipe::new(region, body, variant)?;
    let requirements = Requirement::all_of(region, &recipe)?;
    let work = recipe.launches.iter().map(|launch| launch.work);
    let mut offer = Offer::new(
        variant.name(),
        CandidateKind::ProviderFusion,
        MemorySpace::Device,
        work,
    );
    offer.scratch_bytes = recipe.scratch_bytes;
    offer.is_in_place = recipe.is_in_place;
    offer.assumptions.extend(
        requirements
            .iter()
            .map(|required| Assumption::Capability(required.name)),
    );
    offer
        .setups
        .extend(requirements.iter().map(|required| required.setup()));
    offer.setups.extend(recipe.launches.iter().map(|launch| Setup {
        key: pipeline::compile_key(launch),
        label: "compile shader",
        work: Work::new(prior::COMPILE, launch.code.len() as f64, 0),
        resident_bytes: 0,
    }));
    offer.setups.sort_by_key(|setup| setup.key);
    offer.setups.dedup_by_key(|setup| setup.key);
    Ok(offer)
}

// SAFETY: each offer names the memories that its executable reads and writes.
unsafe impl Provider for WgpuProvider {
    fn name(&self) -> &str {
        "wgpu"
    }

    fn memory(&self) -> MemorySpace {
        MemorySpace::Device
    }

    /// One dispatch cannot both read and write parts of one buffer.
    fn largest_arena_bytes(&self) -> usize {
        0
    }

    fn prior(&self) -> DeviceProfile {
        prior::profile()
    }

    fn start_up(&self) -> Option<Work> {
        (!self.options.is_open()).then(|| Work::new(prior::START, 0.0, 0))
    }

    fn may_be_present(&self) -> bool {
        match self.device.get() {
            Some(opened) => opened.as_ref().is_ok_and(|device| !device.info().is_software),
            None => self.options.may_have_gpu(),
        }
    }

    fn is_only_emulated(&self) -> bool {
        !self.options.may_have_gpu()
    }

    fn offer(&self, region: &Region, offers: &mut Vec<Offer>) -> Result<(), Unsupported> {
        let (before, mut refusal) = (offers.len(), None);
        let body = region.body();
        for variant in Variant::all_for(region, &body) {
            match offer_for(variant, region, &body) {
                Ok(offer) => offers.push(offer),
                Err(why) => refusal = Some(why),
            }
        }
        match refusal {
            Some(why) if offers.len() == before => Err(why),
            _ => Ok(()),
        }
    }

    fn devices(&self) -> Result<Vec<Arc<dyn Device>>, Fault> {
        let open = || WgpuDevice::new(self.options.open()?).map(Arc::new);
        Ok(vec![self.device.get_or_init(open).clone()?])
    }
}
