//! One GPU. Its context is made, and each library loaded, only when something needs it.

use std::ffi::c_void;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::thread;

use placewise_program::region::Region;

use super::api::cublaslt::CublasLt;
use super::api::cudnn::Cudnn;
use super::api::driver::{AMPERE, Driver, Gpu, VOLTA};
use super::api::{Optional, Search};
use super::context::{Context, DeviceMemory, PinnedMemory};
use super::executable::Steps;
use super::kernels::{Kernels, NEEDS_AMPERE};
use super::prefetch::PinnedInPlace;
use super::prior::{self, ampere_setup};
use super::queue::CudaQueue;
use super::recipe::MOST_SPLIT_TILES;
use super::staging::Ring;
use super::streamed::OnHostMemory;
use super::weights::PackedWeights;
use super::{CudaOptions, recipe_of};
use crate::contract::{
    Allocation, Device, DeviceInfo, DeviceProperties, Executable, Fault, LibraryVersion, Offer, Peer,
    Precision, Queue, SetupKey, Span,
};

/// The shortest wait of any system's watchdog, which is Windows's.
const WATCHDOG_NS: u64 = 2_000_000_000;

/// One GPU.
pub struct CudaDevice {
    info: DeviceInfo,
    options: CudaOptions,
    gpu: Gpu,
    driver: Arc<Driver>,
    search: Search,
    kernels: OnceLock<Kernels>,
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
        let mut info = DeviceInfo::new(format!("cuda:{ordinal}"), gpu.name.clone());
        info.driver = driver.version_name();
        info.memory_bytes = Some(gpu.memory_bytes as u64);
        info.precision = if options.tf32 {
            Precision::Tf32
        } else {
            Precision::F32
        };
        Self {
            info,
            options: options.clone(),
            search: options.search(driver.newest_cuda_for(&gpu)),
            gpu,
            driver: driver.clone(),
            kernels: OnceLock::new(),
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

    /// Orders the device's stream after the work that is queued on another.
    ///
    /// # Safety
    ///
    /// `stream` is a live `CUstream` of the primary context, or a default stream.
    pub unsafe fn wait_for_stream(&self, stream: *mut c_void) -> Result<(), Fault> {
        // SAFETY: the caller's promise.
        unsafe { self.enter()?.context.wait_for_stream(stream.cast()) }
    }

    /// Waits for the device's stream.
    pub fn synchronize_stream(&self) -> Result<(), Fault> {
        self.enter()?.context.synchronize()
    }

    /// Waits for every stream of the primary context.
    pub fn synchronize_all(&self) -> Result<(), Fault> {
        self.enter()?.context.synchronize_all()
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
        if self.gpu.architecture < VOLTA {
            let (major, minor) = (self.gpu.architecture / 10, self.gpu.architecture % 10);
            return Err(Fault::Unavailable {
                setup: None,
                cause: format!("{} has compute capability {major}.{minor}", self.gpu.name),
                remedy: "CUDA needs 7.0 or later, but the `wgpu` provider may run on it".into(),
            });
        }
        // Each of the two takes tens of milliseconds. Without a second thread, NVRTC is loaded when it is needed.
        let context = thread::scope(|scope| {
            _ = thread::Builder::new().spawn_scoped(scope, || self.kernels());
            Context::new(&self.driver, &self.gpu)
        })?;
        let arrivals = DeviceMemory::new(&context, MOST_SPLIT_TILES * size_of::<u32>())?;
        arrivals.clear()?;
        let ring = Ring::new(&context, self.options.pool.clone());
        Ok(self.started.get_or_init(|| {
            Arc::new(Started {
                cublaslt: OnceLock::new(),
                cudnn: OnceLock::new(),
                search: self.search.clone(),
                ring,
                weights: PackedWeights::default(),
                arrivals,
                context,
            })
        }))
    }

    fn kernels(&self) -> &Kernels {
        let cache_folder = self.options.cache_folder.as_deref();
        self.kernels
            .get_or_init(|| Kernels::new(&self.search, self.gpu.architecture, cache_folder))
    }

    fn loaded_version(&self, library: Optional) -> Option<u64> {
        Some(match library {
            Optional::Nvrtc => self.kernels.get()?.nvrtc.as_ref().ok()?.version,
            Optional::CublasLt => self.started.get()?.cublaslt.get()?.as_ref().ok()?.version,
            Optional::Cudnn => self.started.get()?.cudnn.get()?.as_ref().ok()?.version,
        })
    }
}

// SAFETY: its allocations, queues and executables are of one device, and do what its offers state.
unsafe impl Device for CudaDevice {
    fn info(&self) -> &DeviceInfo {
        &self.info
    }

    fn take_cache_warnings(&self) -> Vec<String> {
        let cache = self.kernels.get().and_then(|kernels| kernels.cache.as_ref());
        cache.map(|cache| cache.take_warnings()).unwrap_or_default()
    }

    fn properties(&self) -> Result<DeviceProperties, Fault> {
        let free_bytes = match self.enter().and_then(|started| started.context.free_bytes()) {
            Err(fault @ Fault::Unavailable { .. }) => return Err(fault),
            // A device that is too full to start may have room later.
            outcome => outcome.ok(),
        };
        let lacks_ampere = self.gpu.architecture < AMPERE;
        let prior = prior::profile_of(&self.gpu);
        // The bus that they share with the host is the slowest link that peers can have.
        let peer = |ordinal| Peer {
            name: format!("cuda:{ordinal}"),
            curve: prior.pinned_download.clone(),
        };
        let mut properties = DeviceProperties::default();
        properties.peers = self.driver.peers_of(&self.gpu)?.into_iter().map(peer).collect();
        properties.prior = Some(prior);
        properties.free_bytes = free_bytes;
        properties.shares_host_memory = self.gpu.is_integrated;
        properties.watchdog_ns = self.gpu.has_watchdog.then_some(WATCHDOG_NS);
        properties.unsupported =
            Vec::from_iter(lacks_ampere.then(|| (ampere_setup().key, NEEDS_AMPERE.into())));
        Ok(properties)
    }

    fn loaded_libraries(&self) -> Vec<LibraryVersion> {
        let loaded = |library: Optional| {
            Some(LibraryVersion {
                name: library.name(),
                version: self.loaded_version(library)?,
            })
        };
        Optional::ALL.into_iter().filter_map(loaded).collect()
    }

    fn missing(&self) -> Vec<Fault> {
        match self.enter() {
            Ok(started) => [
                self.kernels().nvrtc.as_ref().err().cloned(),
                started.cublaslt().err(),
                started.cudnn().err(),
            ]
            .into_iter()
            .flatten()
            .collect(),
            Err(fault @ Fault::Unavailable { .. }) => vec![fault],
            Err(fault) => vec![Fault::Unavailable {
                setup: None,
                cause: fault.to_string(),
                remedy: "see whether `nvidia-smi` shows the GPU, with memory to spare".into(),
            }],
        }
    }

    fn has_done(&self, setup: SetupKey) -> bool {
        if let Some(library) = Optional::ALL.into_iter().find(|library| library.key() == setup) {
            return self.loaded_version(library).is_some();
        }
        if setup == ampere_setup().key {
            return self.gpu.architecture >= AMPERE;
        }
        self.kernels
            .get()
            .is_some_and(|kernels| kernels.is_compiled(setup))
            || self
                .started
                .get()
                .is_some_and(|started| started.weights.has(setup))
    }

    fn prepare(
        &self,
        region: &placewise_contract::Region,
        offer: &Offer,
    ) -> Result<Box<dyn Executable>, Fault> {
        let region: &Region = region.into();
        let mut recipe = recipe_of(region, offer, self.options.tf32)?;
        let steps = Steps::new(self.enter()?, self.kernels(), &mut recipe)?;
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

    unsafe fn pin(&self, span: Span) -> Option<Box<dyn Allocation>> {
        // SAFETY: the caller's promise, and entering makes the context current.
        let pinned = unsafe { PinnedInPlace::new(&self.enter().ok()?.context, span) };
        Some(Box::new(pinned?))
    }

    fn queue(&self) -> Result<Box<dyn Queue>, Fault> {
        Ok(Box::new(CudaQueue::new(self.enter()?)?))
    }
}
