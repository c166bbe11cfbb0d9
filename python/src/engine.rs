//! Engines. `placewise/_engines.py` decides which models share one.

use std::path::PathBuf;
use std::sync::Arc;

use placewise::{CompileOptions, EngineBuilder, Optimization, Profile};
use placewise_cli::Cache;
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::call::Function;
use crate::detached;
use crate::errors::{FormatError, issue_warnings, raise, warn};
use crate::fork::ProcessLocal;
use crate::placement::Plan;
use crate::program::Program;

/// `EngineOptions` of `placewise/_engines.py`.
#[derive(FromPyObject)]
struct EngineOptions {
    devices: String,
    threads: Option<usize>,
    concurrent_regions: usize,
    fuses: bool,
    memory_limits: Vec<(String, u64)>,
    expected_calls: Option<u64>,
    frozen: bool,
    tf32: bool,
    profile: Option<Vec<u8>>,
    is_offline: bool,
}

/// `Installation` of `placewise/_installation.py`.
#[derive(FromPyObject)]
struct Installation {
    cache: Option<PathBuf>,
    cuda_libraries: Vec<PathBuf>,
    onnxruntime: Option<PathBuf>,
}

#[pyclass(frozen, weakref, module = "placewise._native")]
pub struct Engine(ProcessLocal<Arc<placewise::Engine>>);

impl Engine {
    pub fn inner(&self) -> PyResult<&Arc<placewise::Engine>> {
        self.0.get()
    }

    /// A shared engine that has this device.
    pub fn for_device<'py>(py: Python<'py>, device: &str) -> PyResult<Bound<'py, Self>> {
        let engine = py
            .import("placewise._engines")?
            .call_method1("for_device", (device,))?;
        Ok(engine.cast_into()?)
    }

    /// Runs engine code with the GIL released, and issues its warnings.
    fn detached<T: Send>(
        &self,
        py: Python<'_>,
        work: impl FnOnce(&placewise::Engine) -> placewise::Result<T> + Send,
    ) -> PyResult<T> {
        let engine = self.inner()?;
        let outcome = detached(py, || work(engine));
        issue_warnings(py, engine)?;
        outcome
    }
}

/// A builder with no cache and no profile.
fn builder(options: &EngineOptions, installation: &Installation) -> EngineBuilder {
    let mut builder = placewise::Engine::builder();
    if let Some(threads) = options.threads {
        builder = builder.threads(threads);
    }
    for folder in &installation.cuda_libraries {
        builder = builder.library_folder(folder);
    }
    if let Some(library) = &installation.onnxruntime {
        builder = builder.ort_fallback(library);
    }
    builder
}

#[derive(IntoPyObject)]
struct DeviceFields {
    name: String,
    hardware: Option<String>,
    driver: Option<String>,
    memory_bytes: Option<u64>,
    is_software: bool,
    missing: Vec<String>,
}

#[pymethods]
impl Engine {
    /// With `threads_of`, it takes its workers from that engine's pool.
    #[new]
    #[pyo3(signature = (options, installation, threads_of = None))]
    fn new(
        py: Python<'_>,
        options: EngineOptions,
        installation: Installation,
        threads_of: Option<&Self>,
    ) -> PyResult<Self> {
        let mut builder = builder(&options, &installation);
        if let Some(other) = threads_of {
            builder = builder.share_threads(other.inner()?);
        }
        let cache = Cache::find(installation.cache);
        let profile = match (&options.profile, &cache) {
            (Some(json), _) => {
                Some(Profile::from_json(json).map_err(|error| FormatError::new_err(error.to_string()))?)
            }
            (None, Some(cache)) => match cache.profile_for(&builder.clone().build().map_err(raise)?) {
                Ok(profile) => profile,
                Err(problem) => warn(py, &problem).map(|()| None)?,
            },
            (None, None) => None,
        };
        builder = match profile {
            Some(profile) if options.is_offline => builder.plan_for(profile),
            Some(profile) => builder.profile(profile),
            None => builder,
        };
        if let Some(cache) = &cache {
            builder = builder.cache_folder(cache.kernels());
        }
        for (device, bytes) in &options.memory_limits {
            builder = builder.memory_limit(device, *bytes);
        }
        if let Some(calls) = options.expected_calls {
            builder = builder.expected_calls(calls);
        }
        let builder = builder
            .devices(&options.devices)
            .concurrent_regions(options.concurrent_regions)
            .optimization(if options.fuses {
                Optimization::Full
            } else {
                Optimization::Basic
            })
            .frozen(options.frozen)
            .tf32(options.tf32);
        let engine = detached(py, || builder.build())?;
        issue_warnings(py, &engine)?;
        Ok(Self(ProcessLocal::new(Arc::new(engine))))
    }

    /// An engine that only lends its threads to others.
    #[staticmethod]
    fn with_threads(threads: Option<usize>) -> PyResult<Self> {
        let mut builder = placewise::Engine::builder().devices("cpu");
        if let Some(threads) = threads {
            builder = builder.threads(threads);
        }
        Ok(Self(ProcessLocal::new(Arc::new(builder.build().map_err(raise)?))))
    }

    /// Measures the devices, keeps the profile in the cache, and returns it as JSON.
    #[staticmethod]
    fn calibrate(
        py: Python<'_>,
        options: EngineOptions,
        installation: Installation,
        progress: Py<PyAny>,
    ) -> PyResult<String> {
        let builder = builder(&options, &installation).devices(&options.devices);
        let engine = detached(py, || builder.build())?;
        let mut raised = Ok(());
        let profile = detached(py, || {
            engine.calibrate(|step| {
                if raised.is_ok() {
                    let arguments = (step.device(), step.done(), step.total());
                    raised = Python::attach(|py| progress.call1(py, arguments).map(drop));
                }
            })
        });
        raised?;
        issue_warnings(py, &engine)?;
        let profile = profile?;
        if let Some(cache) = Cache::find(installation.cache)
            && let Err(problem) = cache.keep_profile(&engine, &profile)
        {
            warn(py, &problem)?;
        }
        Ok(profile.to_json())
    }

    fn load(&self, py: Python<'_>, path: PathBuf, is_mapped: bool) -> PyResult<Program> {
        let program = self.detached(py, |engine| {
            if is_mapped {
                // SAFETY: the documentation of `map_weights` asks the user to leave the files as they are.
                unsafe { engine.load_mapped(path) }
            } else {
                engine.load(path)
            }
        });
        program.map(Program)
    }

    fn load_bytes(&self, py: Python<'_>, content: &[u8]) -> PyResult<Program> {
        self.detached(py, |engine| engine.load_bytes(content))
            .map(Program)
    }

    fn compile(
        &self,
        py: Python<'_>,
        program: &Program,
        outputs: Vec<String>,
        pins: Vec<(String, String)>,
        plan: Option<&Plan>,
    ) -> PyResult<Function> {
        let mut options = CompileOptions::new().outputs(outputs);
        for (pattern, device) in &pins {
            options = options.pin(pattern, device);
        }
        if let Some(plan) = plan {
            options = options.use_plan(plan.inner().clone());
        }
        let function = self.detached(py, |engine| engine.compile_with(&program.0, options))?;
        Ok(Function::new(function, self.inner()?.clone()))
    }

    fn devices(&self, py: Python<'_>) -> PyResult<Vec<DeviceFields>> {
        let statuses = self.detached(py, |engine| Ok(engine.devices()))?;
        let fields = statuses.into_iter().map(|status| DeviceFields {
            name: status.name,
            hardware: status.info.as_ref().map(|info| info.hardware.clone()),
            driver: status.info.as_ref().map(|info| info.driver.clone()),
            memory_bytes: status.info.as_ref().and_then(|info| info.memory_bytes),
            is_software: status.info.is_some_and(|info| info.is_software),
            missing: status.missing.iter().map(ToString::to_string).collect(),
        });
        Ok(fields.collect())
    }

    /// Whether a device is present, and is not emulated. It starts none.
    fn has_hardware(&self, py: Python<'_>, device: &str) -> PyResult<bool> {
        self.detached(py, |engine| Ok(engine.device(device).is_ok()))
    }

    fn threads(&self) -> PyResult<usize> {
        Ok(self.inner()?.threads())
    }

    fn counters<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        let (counters, fields) = (self.inner()?.counters(), PyDict::new(py));
        fields.set_item("plans_solved", counters.plans_solved)?;
        fields.set_item("plans_widened", counters.plans_widened)?;
        fields.set_item("graphs_captured", counters.graphs_captured)?;
        fields.set_item("fallbacks", counters.fallbacks)?;
        fields.set_item("uploaded_bytes", counters.uploaded_bytes)?;
        fields.set_item("downloaded_bytes", counters.downloaded_bytes)?;
        let (used, peak) = (PyDict::new(py), PyDict::new(py));
        for memory in &counters.memory {
            used.set_item(&memory.device, memory.used_bytes)?;
            peak.set_item(&memory.device, memory.peak_bytes)?;
        }
        fields.set_item("used_bytes", used)?;
        fields.set_item("peak_bytes", peak)?;
        Ok(fields)
    }

    fn trim(&self, py: Python<'_>) -> PyResult<()> {
        self.detached(py, |engine| {
            engine.trim();
            Ok(())
        })
    }

    /// Waits for all the work on a CUDA device, other libraries' included.
    fn synchronize(&self, py: Python<'_>, device: &str) -> PyResult<()> {
        self.detached(py, |engine| engine.cuda(device)?.synchronize_device())
    }

    /// Orders the engine's later work on a CUDA device after what is queued on a live stream of the caller's.
    fn wait_for_stream(&self, py: Python<'_>, device: &str, stream: usize) -> PyResult<()> {
        self.detached(py, |engine| {
            // SAFETY: the caller's promise.
            unsafe {
                engine
                    .cuda(device)?
                    .wait_for_stream(std::ptr::with_exposed_provenance_mut(stream))
            }
        })
    }
}
