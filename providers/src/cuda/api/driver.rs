//! The driver: its functions, its devices, and its errors sorted into faults.

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::path::PathBuf;

use cudarc::driver::sys::{
    self, CUcontext, CUdevice, CUdevice_attribute, CUdeviceptr, CUevent, CUfunction, CUfunction_attribute,
    CUgraph, CUgraphExec, CUlaunchConfig, CUmodule, CUpointer_attribute, CUresult, CUstream,
    CUstreamCaptureMode, CUstreamCaptureStatus, CUtensorMap, CUtensorMapDataType, CUtensorMapFloatOOBfill,
    CUtensorMapInterleave, CUtensorMapL2promotion, CUtensorMapSwizzle,
};

use crate::contract::Fault;

pub const OLDEST_CUDA: u32 = 12;
pub const NEWEST_CUDA: u32 = 13;

/// Compute capabilities, as 10 × major + minor.
pub const VOLTA: u32 = 70;
pub const TURING: u32 = 75;
pub const AMPERE: u32 = 80;
pub const HOPPER: u32 = 90;

super::functions! {
    cuInit(c_uint);
    cuDriverGetVersion(*mut c_int);
    cuDeviceGetCount(*mut c_int);
    cuDeviceGet(*mut CUdevice, c_int);
    cuDeviceGetName(*mut c_char, c_int, CUdevice);
    cuDeviceTotalMem_v2(*mut usize, CUdevice);
    cuDeviceGetAttribute(*mut c_int, CUdevice_attribute, CUdevice);
    cuDevicePrimaryCtxRetain(*mut CUcontext, CUdevice);
    cuDevicePrimaryCtxRelease_v2(CUdevice);
    cuCtxSetCurrent(CUcontext);
    cuCtxSynchronize();
    cuStreamIsCapturing(CUstream, *mut CUstreamCaptureStatus);
    cuStreamCreate(*mut CUstream, c_uint);
    cuStreamDestroy_v2(CUstream);
    cuStreamSynchronize(CUstream);
    cuStreamWaitEvent(CUstream, CUevent, c_uint);
    cuEventCreate(*mut CUevent, c_uint);
    cuEventDestroy_v2(CUevent);
    cuEventRecord(CUevent, CUstream);
    cuEventQuery(CUevent);
    cuEventSynchronize(CUevent);
    cuMemGetInfo_v2(*mut usize, *mut usize);
    cuMemAlloc_v2(*mut CUdeviceptr, usize);
    cuMemFree_v2(CUdeviceptr);
    cuMemHostAlloc(*mut *mut c_void, usize, c_uint);
    cuMemFreeHost(*mut c_void);
    cuMemHostRegister_v2(*mut c_void, usize, c_uint);
    cuMemHostUnregister(*mut c_void);
    cuDeviceCanAccessPeer(*mut c_int, CUdevice, CUdevice);
    cuCtxEnablePeerAccess(CUcontext, c_uint);
    cuPointerGetAttribute(*mut c_void, CUpointer_attribute, CUdeviceptr);
    cuMemcpyPeerAsync(CUdeviceptr, CUcontext, CUdeviceptr, CUcontext, usize, CUstream);
    cuMemsetD8Async(CUdeviceptr, u8, usize, CUstream);
    cuMemcpyHtoDAsync_v2(CUdeviceptr, *const c_void, usize, CUstream);
    cuMemcpyDtoHAsync_v2(*mut c_void, CUdeviceptr, usize, CUstream);
    cuMemcpyDtoDAsync_v2(CUdeviceptr, CUdeviceptr, usize, CUstream);
    cuModuleLoadData(*mut CUmodule, *const c_void);
    cuModuleUnload(CUmodule);
    cuModuleGetFunction(*mut CUfunction, CUmodule, *const c_char);
    cuFuncSetAttribute(CUfunction, CUfunction_attribute, c_int);
    cuLaunchKernelEx(*const CUlaunchConfig, CUfunction, *mut *mut c_void, *mut *mut c_void);
    cuTensorMapEncodeTiled(
        *mut CUtensorMap, CUtensorMapDataType, u32, *mut c_void, *const u64, *const u64, *const u32, *const u32,
        CUtensorMapInterleave, CUtensorMapSwizzle, CUtensorMapL2promotion, CUtensorMapFloatOOBfill
    );
    cuTensorMapEncodeIm2col(
        *mut CUtensorMap, CUtensorMapDataType, u32, *mut c_void, *const u64, *const u64, *const c_int, *const c_int,
        u32, u32, *const u32, CUtensorMapInterleave, CUtensorMapSwizzle, CUtensorMapL2promotion,
        CUtensorMapFloatOOBfill
    );
    cuStreamBeginCapture_v2(CUstream, CUstreamCaptureMode);
    cuStreamEndCapture(CUstream, *mut CUgraph);
    cuGraphDestroy(CUgraph);
    cuGraphInstantiateWithFlags(*mut CUgraphExec, CUgraph, u64);
    cuGraphExecDestroy(CUgraphExec);
    cuGraphLaunch(CUgraphExec, CUstream);
}

pub struct Driver {
    pub api: Functions,
    describe: Describe,
    /// The CUDA that it runs, as 1000 × major + 10 × minor.
    pub version: u32,
}

/// `cuGetErrorString`, taking any number.
type Describe = unsafe extern "C" fn(u32, *mut *const c_char) -> u32;

/// A GPU as the driver describes it, before it has a context.
#[derive(Clone, Debug)]
pub struct Gpu {
    pub handle: CUdevice,
    pub name: String,
    pub memory_bytes: usize,
    /// The compute capability, as 10 × major + minor.
    pub architecture: u32,
    pub multiprocessors: u32,
    pub clock_khz: u32,
    pub memory_clock_khz: u32,
    pub memory_bus_bits: u32,
    pub cache_bytes: u32,
    /// How many times faster it is in `f32` than in `f64`.
    pub double_ratio: u32,
    pub has_watchdog: bool,
    pub is_integrated: bool,
}

impl Driver {
    pub fn load(folders: &[PathBuf]) -> Result<Self, Fault> {
        let unavailable = |cause: String| Fault::Unavailable {
            setup: None,
            cause: format!("the NVIDIA driver cannot be used: {cause}"),
            remedy: "CUDA needs an NVIDIA GPU and its driver, version 525 or later".into(),
        };
        let name = if cfg!(windows) {
            "nvcuda.dll"
        } else {
            "libcuda.so.1"
        };
        let library = super::open(folders, &[name.into()]).map_err(unavailable)?;
        let api = Functions::resolve(library).map_err(unavailable)?;
        // SAFETY: this is the function's signature, with its enums as numbers.
        let describe = unsafe { library.get::<Describe>("cuGetErrorString") };
        let describe = *describe.map_err(|error| unavailable(error.to_string()))?;
        let mut version = 0;
        // SAFETY: both may be called before anything else, and the pointer is to a live integer.
        let (_, started) = unsafe { ((api.cuDriverGetVersion)(&raw mut version), (api.cuInit)(0)) };
        let driver = Self {
            api,
            describe,
            version: version as u32,
        };
        if started != 0 {
            return Err(unavailable(driver.describe(started)));
        }
        if driver.major() < OLDEST_CUDA {
            return Err(unavailable(format!(
                "it is too old, and runs only {}",
                driver.version_name()
            )));
        }
        Ok(driver)
    }

    pub fn major(&self) -> u32 {
        self.version / 1000
    }

    pub fn version_name(&self) -> String {
        format!("CUDA {}.{}", self.major(), self.version % 1000 / 10)
    }

    pub fn gpus(&self) -> Result<Vec<Gpu>, Fault> {
        let mut count = 0;
        // SAFETY: the pointer is to a live integer.
        self.check("count the GPUs", unsafe {
            (self.api.cuDeviceGetCount)(&raw mut count)
        })?;
        (0..count).map(|ordinal| self.gpu(ordinal)).collect()
    }

    fn gpu(&self, ordinal: c_int) -> Result<Gpu, Fault> {
        use CUdevice_attribute::*;
        let check = |status| self.check("describe a GPU", status);
        let (mut handle, mut name, mut memory_bytes) = (0, [0u8; 256], 0);
        // SAFETY: each pointer is to a live value, and the name's length leaves its last zero.
        unsafe {
            check((self.api.cuDeviceGet)(&raw mut handle, ordinal))?;
            check((self.api.cuDeviceGetName)(name.as_mut_ptr().cast(), 255, handle))?;
            check((self.api.cuDeviceTotalMem_v2)(&raw mut memory_bytes, handle))?;
        }
        let read = |attribute| {
            let mut value = 0;
            // SAFETY: the handle is the driver's own, and the pointer is to a live integer.
            check(unsafe { (self.api.cuDeviceGetAttribute)(&raw mut value, attribute, handle) })?;
            Ok::<_, Fault>(value as u32)
        };
        let name = CStr::from_bytes_until_nul(&name).unwrap_or_default();
        Ok(Gpu {
            handle,
            name: name.to_string_lossy().into_owned(),
            memory_bytes,
            architecture: 10 * read(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?
                + read(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?,
            multiprocessors: read(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?,
            clock_khz: read(CU_DEVICE_ATTRIBUTE_CLOCK_RATE)?,
            memory_clock_khz: read(CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE)?,
            memory_bus_bits: read(CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH)?,
            cache_bytes: read(CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE)?,
            double_ratio: read(CU_DEVICE_ATTRIBUTE_SINGLE_TO_DOUBLE_PRECISION_PERF_RATIO)?,
            has_watchdog: read(CU_DEVICE_ATTRIBUTE_KERNEL_EXEC_TIMEOUT)? != 0,
            is_integrated: read(CU_DEVICE_ATTRIBUTE_INTEGRATED)? != 0,
        })
    }

    /// The ordinals of the GPUs whose memories this one can write.
    pub fn peers_of(&self, gpu: &Gpu) -> Result<Vec<usize>, Fault> {
        let mut peers = Vec::new();
        for (ordinal, other) in self
            .gpus()?
            .iter()
            .enumerate()
            .filter(|(_, other)| other.handle != gpu.handle)
        {
            let mut can_access = 0;
            // SAFETY: the handles are the driver's own, and the pointer is to a live integer.
            let status =
                unsafe { (self.api.cuDeviceCanAccessPeer)(&raw mut can_access, gpu.handle, other.handle) };
            self.check("find a GPU's peers", status)?;
            peers.extend((can_access != 0).then_some(ordinal));
        }
        Ok(peers)
    }

    /// The newest CUDA whose libraries work on a GPU. Those of CUDA 13 start at Turing.
    pub fn newest_cuda_for(&self, gpu: &Gpu) -> u32 {
        if gpu.architecture < TURING {
            OLDEST_CUDA
        } else {
            self.major()
        }
    }

    /// Turns a status into a fault. `action` completes "could not ...".
    #[inline]
    pub fn check(&self, action: &str, status: u32) -> Result<(), Fault> {
        if status == 0 {
            Ok(())
        } else {
            Err(self.fault(action, status))
        }
    }

    /// As [`Driver::check`], for an allocation of this size.
    pub fn check_allocation(&self, bytes: usize, status: u32) -> Result<(), Fault> {
        if status == CUresult::CUDA_ERROR_OUT_OF_MEMORY as u32 {
            return Err(Fault::OutOfMemory { bytes });
        }
        self.check("allocate memory", status)
    }

    #[cold]
    fn fault(&self, action: &str, status: u32) -> Fault {
        let message = format!("CUDA could not {action}: {}", self.describe(status));
        if ends_context(status) {
            Fault::Lost(message)
        } else {
            Fault::Failed(message)
        }
    }

    fn describe(&self, status: u32) -> String {
        let mut text = std::ptr::null();
        // SAFETY: the driver leaves either null or a static string.
        let text = unsafe {
            (self.describe)(status, &raw mut text);
            if text.is_null() {
                c"unknown error"
            } else {
                CStr::from_ptr(text)
            }
        };
        format!("{} (error {status})", text.to_string_lossy())
    }
}

/// Whether the driver refuses all further work in the context after this error.
fn ends_context(status: u32) -> bool {
    use CUresult::*;
    const FATAL: [CUresult; 15] = [
        CUDA_ERROR_DEINITIALIZED,
        CUDA_ERROR_DEVICE_UNAVAILABLE,
        CUDA_ERROR_ECC_UNCORRECTABLE,
        CUDA_ERROR_NVLINK_UNCORRECTABLE,
        CUDA_ERROR_ILLEGAL_ADDRESS,
        CUDA_ERROR_LAUNCH_TIMEOUT,
        CUDA_ERROR_CONTEXT_IS_DESTROYED,
        CUDA_ERROR_ASSERT,
        CUDA_ERROR_HARDWARE_STACK_ERROR,
        CUDA_ERROR_ILLEGAL_INSTRUCTION,
        CUDA_ERROR_MISALIGNED_ADDRESS,
        CUDA_ERROR_INVALID_ADDRESS_SPACE,
        CUDA_ERROR_INVALID_PC,
        CUDA_ERROR_LAUNCH_FAILED,
        CUDA_ERROR_UNKNOWN,
    ];
    /// By number, since not every version of the header has them.
    const LATER_FATAL: [u32; 5] = [226, 721, 810, 911, 918];
    FATAL.iter().any(|&fatal| fatal as u32 == status) || LATER_FATAL.contains(&status)
}
