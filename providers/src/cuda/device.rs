//! One GPU. Its context is made, and each library loaded, only when something needs it.

use std::ffi::c_void;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use placewise_program::region::Region;

use super::api::cublaslt::CublasLt;
use super::api::cudnn::Cudnn;
use super::api::driver::{AMPERE, Driver, Gpu};
use super::api::{Optional, Search};
use super::cache::Cache;
use super::context::{Context, DeviceMemory, PinnedMemory};
use super::executable::Steps;
use super::kernels::Kernels;
use super::prior::ampere_setup;
use super::queue::CudaQueue;
use super::recipe::MOST_SPLIT_TILES;
use super::staging::Ring;
use super::streamed::OnHostMemory;
use super::weights::PackedWeights;
use super::{CudaOptions, recipe_of};
use crate::contract::{Allocation, Device, DeviceInfo, Executable, Fault, Offer, Precision, Queue, SetupKey};

/// One GPU.
pub struct CudaDevice {
    info: DeviceInfo,
    options: CudaOptions,
    gpu: Gpu,
    driver: Arc<Driver>,
    kernels: Kernels,
    started: OnceLock<Arc<Started>>,
    /// Held while the device is started. A failure is not kept, since memory may be free the next time.
    starting: Mutex<()>,
}

/// What a device's queues and executables share.
pub struct Started {
    cublaslt: OnceLock<Result<CublasLt, Fault>>,
    cudnn: OnceLock<Result<Cudnn, Fault>>,
    search: Search,
    pub ring: Ring,
    pub weights: PackedWeights,
    pub arrivals: DeviceMemory,
    pub context: Arc<Context>,
}

impl Started {
    pub fn cublaslt(&self) -> Result<&CublasLt, Fault> {
        self.cublaslt
            .get_or_init(|| CublasLt::load(&self.search))
            .as_ref()
            .map_err(Fault::clone)
    }

    pub fn cudnn(&self) -> Result<&Cudnn, Fault> {
        self.cudnn
            .get_or_init(|| Cudnn::load(&self.search))
            .as_ref()
            .map_err(Fault::clone)
    }
}

impl Drop for Started {
    fn drop(&mut self) {
        self.context.settle();
    }
}

impl CudaDevice {
    pub(super) fn new(driver: &Arc<Driver>, ordinal: usize, gpu: Gpu, options: &CudaOptions) -> Self {
        let info = DeviceInfo {
            name: format!("cuda:{ordinal}"),
            hardware: gpu.name.clone(),
            driver: driver.version_name(),
            memory_bytes: Some(gpu.memory_bytes as u64),
            precision: if options.tf32 {
                Precision::Tf32
            } else {
                Precision::F32
            },
            is_software: false,
        };
        let cache = options
            .cache_folder
            .as_ref()
            .map(|folder| Cache::new(folder, driver.major(), gpu.architecture));
        let kernels = Kernels::new(options.search(driver.major()), gpu.architecture, cache);
        let (options, driver) = (options.clone(), driver.clone());
        Self {
            info,
            options,
            gpu,
            driver,
            kernels,
            started: OnceLock::new(),
            starting: Mutex::new(()),
        }
    }

    /// The device's primary `CUcontext`, valid while this device lives. It is left current on this thread.
    pub fn raw_context(&self) -> Result<*mut c_void, Fault> {
        Ok(self.enter()?.context.raw().cast())
    }

    /// The `CUstream` that orders all of the device's work, valid while this device lives.
    pub fn raw_stream(&self) -> Result<*mut c_void, Fault> {
        Ok(self.enter()?.context.stream.raw().cast())
    }

    /// Starts the device if need be, and makes its context current.
    fn enter(&self) -> Result<&Arc<Started>, Fault> {
        let started = self.started.get().map_or_else(|| self.start(), Ok)?;
        started.context.enter().map(|()| started)
    }

    fn start(&self) -> Result<&Arc<Started>, Fault> {
        let _starting = self.starting.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(started) = self.started.get() {
            return Ok(started);
        }
        let context = Context::new(&self.driver, &self.gpu)?;
        let arrivals = DeviceMemory::new(&context, MOST_SPLIT_TILES * size_of::<u32>())?;
        arrivals.clear()?;
        let ring = Ring::new(&context, self.options.pool.clone());
        let (cublaslt, cudnn, search) = (
            OnceLock::new(),
            OnceLock::new(),
            self.options.search(self.driver.major()),
        );
        Ok(self.started.get_or_init(|| {
            Arc::new(Started {
                cublaslt,
                cudnn,
                search,
                ring,
                weights: PackedWeights::default(),
                arrivals,
                context,
            })
        }))
    }

    fn has_loaded(&self, library: Optional) -> bool {
        let started = self.started.get();
        match library {
            Optional::Nvrtc => self.kernels.has_nvrtc(),
            Optional::CublasLt => started
                .and_then(|started| started.cublaslt.get())
                .is_some_and(Result::is_ok),
            Optional::Cudnn => started
                .and_then(|started| started.cudnn.get())
                .is_some_and(Result::is_ok),
        }
    }
}

// SAFETY: its allocations, queues and executables are of one device, and do what its offers state.
unsafe impl Device for CudaDevice {
    fn info(&self) -> &DeviceInfo {
        &self.info
    }

    fn take_cache_warnings(&self) -> Vec<String> {
        self.kernels.cache.iter().flat_map(Cache::take_warnings).collect()
    }

    fn missing(&self) -> Vec<Fault> {
        match self.enter() {
            Ok(started) => [
                self.kernels.nvrtc().err(),
                started.cublaslt().err(),
                started.cudnn().err(),
            ]
            .into_iter()
            .flatten()
            .collect(),
            Err(fault) => vec![Fault::Unavailable {
                setup: None,
                cause: fault.to_string(),
                remedy: "see whether `nvidia-smi` shows the GPU, with memory to spare".into(),
            }],
        }
    }

    fn has_done(&self, setup: SetupKey) -> bool {
        if let Some(library) = Optional::ALL.into_iter().find(|library| library.key() == setup) {
            return self.has_loaded(library);
        }
        if setup == ampere_setup().key {
            return self.gpu.architecture >= AMPERE;
        }
        self.kernels.is_compiled(setup)
            || self
                .started
                .get()
                .is_some_and(|started| started.weights.has(setup))
    }

    fn prepare(&self, region: &Region, offer: &Offer) -> Result<Box<dyn Executable>, Fault> {
        let mut recipe = recipe_of(region, offer, self.options.tf32)?;
        let steps = Steps::new(self.enter()?, &self.kernels, &mut recipe)?;
        Ok(match recipe.streaming {
            Some(streaming) => Box::new(OnHostMemory { steps, streaming }),
            None => Box::new(steps),
        })
    }

    fn allocate(&self, bytes: usize) -> Result<Box<dyn Allocation>, Fault> {
        Ok(Box::new(DeviceMemory::new(&self.enter()?.context, bytes)?))
    }

    fn allocate_pinned(&self, bytes: usize) -> Option<Result<Box<dyn Allocation>, Fault>> {
        let memory = self
            .enter()
            .and_then(|started| PinnedMemory::new(&started.context, bytes));
        Some(memory.map(|memory| Box::new(memory) as _))
    }

    fn queue(&self) -> Result<Box<dyn Queue>, Fault> {
        Ok(Box::new(CudaQueue::new(self.enter()?)?))
    }
}
