//! WebGL 2 fragment shaders for `f32` maps, reductions, matmuls, convolutions and pools.
//!
//! This crate is internal to placewise and changes without notice. It is empty unless it is built for wasm with one thread.

#![cfg(all(target_family = "wasm", not(target_feature = "atomics")))]

mod context;
mod device;
mod glsl;
mod texture;

use std::sync::{Arc, OnceLock};

use placewise_contract::{
    CandidateKind, Curve, Device, DeviceProfile, Fault, MemorySpace, Offer, Provider, Rates, Region, Setup,
    SetupKey, Unsupported, Work,
};

use device::WebglDevice;
use glsl::Recipe;

/// Lets the event loop run, given how often one wait has done so already. It returns `false` if it cannot.
pub type Pause = fn(u32) -> bool;

/// The unit is one load or arithmetic operation for one element.
const DRAW: &str = "draw";
const COMPILE: &str = "compile";
const START: &str = "start";

pub struct WebglProvider {
    pause: Pause,
    device: OnceLock<Result<Arc<WebglDevice>, Fault>>,
}

impl WebglProvider {
    /// Makes no context.
    pub fn new(pause: Pause) -> Self {
        Self {
            pause,
            device: OnceLock::new(),
        }
    }

    /// Whether its context has been lost, so that only a new provider can work.
    pub fn is_lost(&self) -> bool {
        self.device
            .get()
            .is_some_and(|device| device.as_ref().is_ok_and(|device| device.is_lost()))
    }
}

// SAFETY: each offer reads and writes the device's memory, and needs no scratch.
unsafe impl Provider for WebglProvider {
    fn name(&self) -> &str {
        "webgl"
    }

    fn memory(&self) -> MemorySpace {
        MemorySpace::Device
    }

    /// A draw cannot read the texture that it writes.
    fn largest_arena_bytes(&self) -> usize {
        0
    }

    /// An integrated GPU, reached through the browser's GPU process.
    fn prior(&self) -> DeviceProfile {
        let families = [
            (DRAW, Rates::new(30_000.0, 0.02)),
            (COMPILE, Rates::new(20e6, 0.0)),
            (START, Rates::new(50e6, 0.0)),
        ];
        let mut profile = DeviceProfile::new(families);
        profile.memory = Curve::from_bandwidths(0.0, &[(64 << 20, 40.0)]);
        profile.synchronize_ns = 1e6;
        profile.upload = Curve::from_bandwidths(50_000.0, &[(64 << 20, 2.0)]);
        profile.download = Curve::from_bandwidths(2e6, &[(64 << 20, 1.0)]);
        profile
    }

    fn start_up(&self) -> Option<Work> {
        Some(Work::new(START, 0.0, 0))
    }

    fn may_be_present(&self) -> bool {
        self.device
            .get()
            .is_none_or(|opened| opened.as_ref().is_ok_and(|device| !device.info().is_software))
    }

    fn offer(&self, region: &Region, offers: &mut Vec<Offer>) -> Result<(), Unsupported> {
        let recipe = Recipe::new(region)?;
        let work = recipe
            .draws
            .iter()
            .map(|draw| Work::new(DRAW, draw.operations, 8 * draw.elements as u64));
        let mut offer = Offer::new(
            "shaders",
            CandidateKind::ProviderFusion,
            MemorySpace::Device,
            work,
        );
        offer.setups.extend(recipe.draws.iter().map(|draw| Setup {
            key: SetupKey::of(&draw.source),
            label: "compile shader",
            work: Work::new(COMPILE, 0.0, 0),
            resident_bytes: 0,
        }));
        offer.setups.sort_by_key(|setup| setup.key);
        offer.setups.dedup_by_key(|setup| setup.key);
        offers.push(offer);
        Ok(())
    }

    fn devices(&self) -> Result<Vec<Arc<dyn Device>>, Fault> {
        Ok(vec![
            self.device
                .get_or_init(|| WebglDevice::new(self.pause).map(Arc::new))
                .clone()?,
        ])
    }
}
