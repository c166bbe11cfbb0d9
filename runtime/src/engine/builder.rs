//! An engine's options.

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use super::Engine;
use crate::devices::{DeviceOptions, Devices, MemoryLimit, standard_name};
use crate::error::{Error, Result};
use crate::execute::{Clock, Executor};
use crate::extend::{self, Provider};
use crate::function::{EngineInner, PlanOptions};
use crate::optimization::Optimization;
use crate::profile::Profile;

/// Collects an [`Engine`]'s options. Nothing is checked until [`build`](Self::build).
///
/// ```
/// let engine = placewise::Engine::builder().devices("cpu").threads(2).memory_limit("cpu", 1 << 30).build()?;
/// # Ok::<(), placewise::Error>(())
/// ```
#[derive(Clone, Default)]
#[must_use]
pub struct EngineBuilder {
    pub(super) devices: DeviceOptions,
    plans: PlanOptions,
    session: Option<String>,
    clock: Option<Clock>,
}

impl EngineBuilder {
    /// The devices that plans may use. Letter case is ignored.
    ///
    /// - `auto`, the default: all that are present. None is started until a plan wants it.
    /// - A list such as `cuda,cpu`: those, with a warning for each that is missing.
    /// - One name, such as `cpu`, `cuda`, `cuda:1` or `gpu` (the best GPU present): every region that it can run goes
    ///   there. If it is missing or fails, that is an error, with no fallback.
    pub fn devices(mut self, devices: &str) -> Self {
        self.devices.names = devices.into();
        self
    }

    /// Treats one named device as a list does: if it is missing or fails, that is a warning, and the CPU takes over.
    pub fn allow_fallback(mut self, is_allowed: bool) -> Self {
        self.devices.allows_fallback = is_allowed;
        self
    }

    /// Says that the clock moves in steps this long, as a browser's does. Feedback then averages the times that are too
    /// short for it, and kernels are not tuned.
    pub fn clock_resolution(mut self, resolution: Duration) -> Self {
        self.plans.clock_resolution_ns = resolution.as_nanos().try_into().unwrap_or(u64::MAX);
        self
    }

    /// The most host threads that share one region, the caller's included. The default is one for each processor.
    pub fn threads(mut self, threads: usize) -> Self {
        self.devices.providers.threads = Some(threads);
        self
    }

    /// The most independent host regions of one call that run side by side. The default, 1, runs them in turn.
    pub fn concurrent_regions(mut self, regions: usize) -> Self {
        self.plans.concurrent_regions = regions;
        self
    }

    /// Takes worker threads from the caller's pool, and starts none.
    #[cfg(feature = "rayon-1")]
    pub fn rayon_pool(mut self, pool: Arc<rayon::ThreadPool>) -> Self {
        self.devices.providers.rayon_pool = Some(pool);
        self
    }

    /// Takes worker threads from another engine's pool, so that the two do not compete for cores. A region then takes
    /// no more threads than that pool has, whatever [`threads`](Self::threads) says.
    pub fn share_threads(mut self, other: &Engine) -> Self {
        self.devices.providers.shared_pool = Some(other.device_table().thread_pool().clone());
        self
    }

    /// How much work goes into making regions fast.
    pub fn optimization(mut self, level: Optimization) -> Self {
        self.plans.optimization = level;
        self
    }

    /// Bounds what the engine allocates in a device's memory: weights, values, workspaces and pools. Work that does
    /// not fit goes elsewhere. A provider's name, such as `cuda`, sets the limit for each of its devices.
    pub fn memory_limit(mut self, device: &str, bytes: u64) -> Self {
        self.devices.limits.push(MemoryLimit {
            device: standard_name(device),
            bytes,
        });
        self
    }

    /// The number of calls that one-off costs, such as starting a device or compiling a kernel, are spread over.
    /// `u64::MAX` is the steady state, in which they cost nothing.
    ///
    /// By default a program is expected to be called as often again as it has been so far.
    pub fn expected_calls(mut self, calls: u64) -> Self {
        self.plans.expected_calls = Some(calls);
        self
    }

    /// Whether a call runs at once on what is ready, while another thread prepares a better plan. It is on by
    /// default. With it off, the call that finds the better plan prepares it.
    pub fn tiering(mut self, is_on: bool) -> Self {
        self.plans.has_tiering = is_on;
        self
    }

    /// Keeps one plan for each set of guards, so that the same inputs give the same bits on every call, unless a
    /// device fails. There is no tiering, tuning or feedback, and by default plans are made for the steady state.
    pub fn frozen(mut self, is_frozen: bool) -> Self {
        self.plans.is_frozen = is_frozen;
        self
    }

    /// The most plans that one compiled program keeps, 256 by default, and one more for each of its later
    /// stages. The least recently used is evicted.
    pub fn cached_plans(mut self, plans: usize) -> Self {
        self.plans.cached_plans = plans;
        self
    }

    /// Lets NVIDIA's libraries round the operands of `f32` matmuls and convolutions to TF32, which is faster and less exact.
    pub fn tf32(mut self, is_allowed: bool) -> Self {
        self.devices.providers.tf32 = is_allowed;
        self
    }

    /// Where compiled kernels and their timings are kept between processes. Without one, nothing is written to disk.
    pub fn cache_folder(mut self, folder: impl Into<PathBuf>) -> Self {
        self.devices.providers.cache_folder = Some(folder.into());
        self
    }

    /// Adds a folder to search for a device's libraries before the system's own places, such as the `site-packages`
    /// that holds NVIDIA's pip wheels.
    pub fn library_folder(mut self, folder: impl Into<PathBuf>) -> Self {
        self.devices.providers.library_folders.push(folder.into());
        self
    }

    /// Plans with rates that were measured on this machine. For a device that turns out to be other hardware, the
    /// engine warns and uses built-in rates.
    pub fn profile(mut self, profile: Profile) -> Self {
        self.devices.profile = Some(profile);
        self.devices.is_offline = false;
        self
    }

    /// Plans for the machine that a profile describes, which need not be this one. Such an engine starts no device
    /// and runs nothing.
    pub fn plan_for(mut self, profile: Profile) -> Self {
        self.devices.providers.threads.get_or_insert(profile.threads());
        self.devices.profile = Some(profile);
        self.devices.is_offline = true;
        self
    }

    /// Names ONNX Runtime's shared library, or the folder that holds it, such as `onnxruntime/capi` of a pip wheel.
    /// Its execution providers become the devices `ort:cpu`, `ort:openvino` and so on, and [`Engine::load`] leaves to
    /// it the operators that placewise lacks. It is loaded when it is first wanted, and a process can load only one.
    #[cfg(feature = "ort")]
    pub fn ort_library(mut self, path: impl Into<PathBuf>) -> Self {
        self.devices.providers.ort_library = Some(path.into());
        self.devices.providers.ort_is_fallback = false;
        self
    }

    /// As [`ort_library`](Self::ort_library), but only for the operators that placewise lacks, whatever
    /// [`devices`](Self::devices) says. ONNX Runtime competes for other regions only if that names it.
    #[cfg(feature = "ort")]
    pub fn ort_fallback(mut self, path: impl Into<PathBuf>) -> Self {
        self.devices.providers.ort_library = Some(path.into());
        self.devices.providers.ort_is_fallback = true;
        self
    }

    /// Starts from what an earlier engine learned: the text of [`Engine::save_session`].
    pub fn session(mut self, json: impl Into<String>) -> Self {
        self.session = Some(json.into());
        self
    }

    /// Adds a device of the caller's own, named as the provider is.
    pub fn provider(mut self, provider: impl Provider) -> Self {
        self.devices.providers.custom.push(extend::adapt(provider));
        self
    }

    /// Adds devices of the caller's own that implement the [whole contract](crate::provider).
    pub fn device_provider(mut self, provider: Arc<dyn placewise_contract::Provider>) -> Self {
        self.devices.providers.custom.push(provider);
        self
    }

    /// Replaces the clock that steps are timed by, in nanoseconds.
    #[cfg(feature = "internal")]
    #[doc(hidden)]
    pub fn internal_clock(mut self, clock: impl Fn() -> u64 + Send + Sync + 'static) -> Self {
        self.clock = Some(Arc::new(clock));
        self
    }

    /// Makes the engine. It starts no thread, and only those devices that were asked for by name.
    pub fn build(self) -> Result<Engine> {
        let counts = [
            ("threads", self.devices.providers.threads == Some(0)),
            ("concurrent regions", self.plans.concurrent_regions == 0),
            ("expected calls", self.plans.expected_calls == Some(0)),
            ("cached plans", self.plans.cached_plans == 0),
        ];
        for (what, is_zero) in counts {
            if is_zero {
                return Err(Error::options(format_args!(
                    "the number of {what} must be at least 1"
                )));
            }
        }
        let executor = Executor::new(Devices::new(self.devices, self.plans.optimization)?, self.clock);
        Ok(Engine(Arc::new(EngineInner::new(
            executor,
            self.plans,
            self.session.as_deref(),
        )?)))
    }
}

impl fmt::Debug for EngineBuilder {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("EngineBuilder")
            .field("devices", &self.devices.names)
            .finish_non_exhaustive()
    }
}
