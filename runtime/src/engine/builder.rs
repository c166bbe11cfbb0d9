//! An engine's options.

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use placewise_cost_model::MachineDevice;
use placewise_providers::contract;

use super::registry::{ProviderOptions, standard_name};
use super::{Engine, Shared};
use crate::{Profile, Provider, Result, extend};

/// How much work goes into making regions fast.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Optimization {
    /// Every primitive is a region of its own, and the host runs the plain reference. It serves to find faults.
    None,
    /// Tuned code for each primitive, with no fusion and no captured graphs.
    Basic,
    /// Everything.
    #[default]
    Full,
}

pub(crate) type Clock = Arc<dyn Fn() -> u64 + Send + Sync>;

#[derive(Clone)]
pub(crate) struct Settings {
    pub devices: String,
    pub providers: ProviderOptions,
    pub concurrent_regions: usize,
    pub optimization: Optimization,
    pub limits: Vec<(String, u64)>,
    pub expected_calls: Option<u64>,
    pub has_tiering: bool,
    pub is_frozen: bool,
    pub cached_plans: usize,
    pub profile: Option<Profile>,
    /// Whether the profile is of another machine, for which plans are made and never run.
    pub is_imagined: bool,
    pub clock: Option<Clock>,
}

impl Settings {
    /// What the profile says about a device.
    pub fn described(&self, device: &str) -> Option<&MachineDevice> {
        self.profile
            .as_ref()?
            .machine()
            .devices
            .iter()
            .find(|described| described.name == device)
    }
}

/// Collects an [`Engine`]'s options. Nothing is checked until [`build`](Self::build).
///
/// ```
/// let engine = placewise::Engine::builder().devices("cpu").threads(2).memory_limit("cpu", 1 << 30).build()?;
/// # Ok::<(), placewise::Error>(())
/// ```
#[derive(Clone)]
#[must_use]
pub struct EngineBuilder {
    pub(crate) settings: Settings,
    pub(super) added: Vec<Arc<dyn contract::Provider>>,
    pub(super) session: Option<String>,
}

impl Default for EngineBuilder {
    fn default() -> Self {
        let settings = Settings {
            devices: "auto".into(),
            providers: ProviderOptions::default(),
            concurrent_regions: 1,
            optimization: Optimization::Full,
            limits: Vec::new(),
            expected_calls: None,
            has_tiering: true,
            is_frozen: false,
            cached_plans: 256,
            profile: None,
            is_imagined: false,
            clock: None,
        };
        Self {
            settings,
            added: Vec::new(),
            session: None,
        }
    }
}

impl EngineBuilder {
    /// The devices that plans may use. Letter case is ignored.
    ///
    /// - `auto`, the default: all that are present. None is started until a plan wants it.
    /// - A list such as `cuda,cpu`: those, with a warning for each that is missing.
    /// - One name, such as `cpu`, `cuda`, `cuda:1` or `gpu` (the best GPU present): every region that it can run goes
    ///   there. If it is missing or fails, that is an error, with no fallback.
    pub fn devices(mut self, devices: &str) -> Self {
        self.settings.devices = devices.into();
        self
    }

    /// The most host threads that share one region, the caller's included. The default is one for each processor.
    pub fn threads(mut self, threads: usize) -> Self {
        self.settings.providers.threads = Some(threads);
        self
    }

    /// The most independent host regions of one call that run side by side. The default, 1, runs them in turn.
    pub fn concurrent_regions(mut self, regions: usize) -> Self {
        self.settings.concurrent_regions = regions;
        self
    }

    /// Takes helper threads from the caller's pool, and starts none.
    #[cfg(feature = "rayon-1")]
    pub fn rayon_pool(mut self, pool: Arc<rayon::ThreadPool>) -> Self {
        self.settings.providers.pool = Some(pool);
        self
    }

    /// How much work goes into making regions fast.
    pub fn optimization(mut self, level: Optimization) -> Self {
        self.settings.optimization = level;
        self
    }

    /// Bounds what the engine allocates in a device's memory: weights, values, workspaces and pools. Work that does
    /// not fit goes elsewhere. A provider's name, such as `cuda`, sets the limit for each of its devices.
    pub fn memory_limit(mut self, device: &str, bytes: u64) -> Self {
        self.settings.limits.push((standard_name(device), bytes));
        self
    }

    /// The number of calls that one-off costs, such as starting a device or compiling a kernel, are spread over.
    /// `u64::MAX` is the steady state, in which they cost nothing.
    ///
    /// By default a program is expected to be called as often again as it has been so far.
    pub fn expected_calls(mut self, calls: u64) -> Self {
        self.settings.expected_calls = Some(calls);
        self
    }

    /// Whether a call runs at once on what is ready, while another thread prepares a better plan. It is on by
    /// default. With it off, the call that finds the better plan prepares it.
    pub fn tiering(mut self, is_on: bool) -> Self {
        self.settings.has_tiering = is_on;
        self
    }

    /// Keeps one plan for each set of guards, so that the same inputs give the same bits on every call, unless a
    /// device fails. There is no tiering and no feedback, and by default plans are made for the steady state.
    pub fn frozen(mut self, is_frozen: bool) -> Self {
        self.settings.is_frozen = is_frozen;
        self
    }

    /// The most plans that one compiled program keeps, 256 by default. The one used longest ago makes way.
    pub fn cached_plans(mut self, plans: usize) -> Self {
        self.settings.cached_plans = plans;
        self
    }

    /// Lets NVIDIA's libraries round the operands of `f32` products to TF32, which is faster and less exact.
    pub fn tf32(mut self, is_allowed: bool) -> Self {
        self.settings.providers.tf32 = is_allowed;
        self
    }

    /// Where compiled kernels are kept between processes. Without one, nothing is written to disk.
    pub fn cache_folder(mut self, folder: impl Into<PathBuf>) -> Self {
        self.settings.providers.cache_folder = Some(folder.into());
        self
    }

    /// Adds a folder to search for a device's libraries before the system's own places, such as the `site-packages`
    /// that holds NVIDIA's pip wheels.
    pub fn library_folder(mut self, folder: impl Into<PathBuf>) -> Self {
        self.settings.providers.library_folders.push(folder.into());
        self
    }

    /// Plans with rates that were measured on this machine. For a device that turns out to be other hardware, the
    /// engine warns and uses built-in rates.
    pub fn profile(mut self, profile: Profile) -> Self {
        (self.settings.profile, self.settings.is_imagined) = (Some(profile), false);
        self
    }

    /// Plans for the machine that a profile describes, which need not be this one. Such an engine starts no device
    /// and runs nothing.
    pub fn plan_for(mut self, profile: Profile) -> Self {
        self.settings.providers.threads.get_or_insert(profile.threads());
        (self.settings.profile, self.settings.is_imagined) = (Some(profile), true);
        self
    }

    /// Names ONNX Runtime's shared library, or the folder that holds it, such as `onnxruntime/capi` of a pip wheel.
    /// Its execution providers become the devices `ort:cpu`, `ort:openvino` and so on, and [`Engine::load`] leaves to
    /// it the operators that placewise lacks. It is loaded when it is first wanted, and a process can load only one.
    #[cfg(feature = "ort")]
    pub fn ort_library(mut self, path: impl Into<PathBuf>) -> Self {
        self.settings.providers.ort_library = Some(path.into());
        self
    }

    /// Starts from what an earlier engine learned: the text of [`Engine::save_session`].
    pub fn session(mut self, json: impl Into<String>) -> Self {
        self.session = Some(json.into());
        self
    }

    /// Adds a device of the caller's own, named as the provider is.
    pub fn provider(mut self, provider: impl Provider) -> Self {
        self.added.push(extend::adapt(provider));
        self
    }

    #[cfg(feature = "internal")]
    #[doc(hidden)]
    pub fn internal_provider(mut self, provider: Arc<dyn contract::Provider>) -> Self {
        self.added.push(provider);
        self
    }

    /// Replaces the clock that steps are timed by, in nanoseconds.
    #[cfg(feature = "internal")]
    #[doc(hidden)]
    pub fn internal_clock(mut self, clock: impl Fn() -> u64 + Send + Sync + 'static) -> Self {
        self.settings.clock = Some(Arc::new(clock));
        self
    }

    /// Makes the engine. It starts no thread, and only those devices that were asked for by name.
    pub fn build(self) -> Result<Engine> {
        Shared::new(self).map(|shared| Engine(Arc::new(shared)))
    }
}

impl fmt::Debug for EngineBuilder {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("EngineBuilder")
            .field("devices", &self.settings.devices)
            .finish_non_exhaustive()
    }
}
