//! NVIDIA GPUs: generated kernels, cuBLASLt and cuDNN. `docs/cuda.md` describes the whole.

use std::ffi::c_void;
use std::path::PathBuf;
use std::sync::Arc;

use placewise_cost_model::DeviceProfile;
use placewise_program::region::Region;

use crate::contract::{Device, Fault, Memory, Offer, Provider, Unsupported};

/// How the CUDA provider finds its libraries and computes.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct CudaOptions {
    /// Lets cuBLASLt and cuDNN round the operands of `f32` products to TF32.
    pub tf32: bool,
    /// Where compiled kernels are kept between processes. With none, they are compiled each time.
    pub cache_folder: Option<PathBuf>,
    /// Searched before the system's own places: folders of libraries, or of NVIDIA's pip wheels.
    pub library_folders: Vec<PathBuf>,
    /// The most threads that stage a large copy, the caller's included. With none, it follows the core count.
    pub copy_threads: Option<usize>,
}

/// The provider named `cuda`.
#[derive(Debug, Default)]
pub struct CudaProvider {}

impl CudaProvider {
    /// Loads nothing.
    pub fn new(_options: CudaOptions) -> Self {
        Self {}
    }
}

impl Provider for CudaProvider {
    fn name(&self) -> &str {
        "cuda"
    }

    fn memory(&self) -> Memory {
        Memory::Device
    }

    fn prior(&self) -> DeviceProfile {
        DeviceProfile::default()
    }

    fn offer(&self, _region: &Region, _offers: &mut Vec<Offer>) -> Result<(), Unsupported> {
        Err(Unsupported("there is no CUDA kernel for it".into()))
    }

    fn devices(&self) -> Result<Vec<Arc<dyn Device>>, Fault> {
        Ok(Vec::new())
    }
}

/// One GPU.
pub struct CudaDevice {}

impl CudaDevice {
    /// The device's primary `CUcontext`, valid while this device lives.
    pub fn raw_context(&self) -> Result<*mut c_void, Fault> {
        Err(Fault::Failed("there is no context".into()))
    }

    /// The `CUstream` that orders all of the device's work, valid while this device lives.
    pub fn raw_stream(&self) -> Result<*mut c_void, Fault> {
        Err(Fault::Failed("there is no stream".into()))
    }
}
