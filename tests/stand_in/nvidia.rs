//! A stand-in for NVIDIA's driver and for NVRTC, built as one shared library by the tests that use it.
//!
//! It reports several kinds of GPU, keeps their memory on the host, and runs no kernel. `NVRTC_VERSION` is set when
//! it is built. C lets a callee ignore trailing arguments, so each function declares only those that it uses.

#![allow(non_snake_case)]

use std::ffi::{CStr, c_char, c_void};
use std::sync::Mutex;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

const GIB: usize = 1 << 30;

struct Gpu {
    name: &'static CStr,
    architecture: i32,
    multiprocessors: i32,
    double_ratio: i32,
    has_watchdog: bool,
    is_integrated: bool,
}

const fn gpu(name: &'static CStr, architecture: i32, multiprocessors: i32, double_ratio: i32) -> Gpu {
    Gpu { name, architecture, multiprocessors, double_ratio, has_watchdog: false, is_integrated: false }
}

/// In the order of their ordinals. Each has 16 GiB, of which 4 are free.
const GPUS: [Gpu; 7] = [
    gpu(c"RTX 3060", 86, 28, 64),
    gpu(c"GTX 1080", 61, 20, 32),
    gpu(c"V100", 70, 80, 2),
    gpu(c"RTX 5090", 120, 170, 64),
    gpu(c"B300", 103, 148, 64),
    Gpu { is_integrated: true, ..gpu(c"Orin", 87, 16, 64) },
    Gpu { has_watchdog: true, ..gpu(c"RTX 3060 with a display", 86, 28, 64) },
];

/// Statuses that a test may set, each returned once.
#[unsafe(no_mangle)]
static NEXT_CAPTURE_STATUS: AtomicU32 = AtomicU32::new(0);
#[unsafe(no_mangle)]
static NEXT_LAUNCH_STATUS: AtomicU32 = AtomicU32::new(0);

/// The last option of the last compilation, which stands in for its machine code.
static TARGET: Mutex<Vec<u8>> = Mutex::new(Vec::new());

unsafe extern "C" {
    fn aligned_alloc(alignment: usize, bytes: usize) -> *mut c_void;
    fn free(memory: *mut c_void);
}

macro_rules! export {
    ($($($name:ident)|+ ($($arguments:tt)*) $body:block)*) => {$(export!(@each $($name)+, ($($arguments)*) $body);)*};
    (@each $($name:ident)+, $arguments:tt $body:block) => {$(
        #[unsafe(no_mangle)]
        #[allow(unused_unsafe)]
        unsafe extern "C" fn $name $arguments -> u32 {
            // SAFETY: callers pass what the real function would need.
            unsafe { $body }
        }
    )+};
}

export! {
    cuInit | cuDevicePrimaryCtxRetain | cuDevicePrimaryCtxRelease_v2 | cuCtxSetCurrent | cuStreamCreate
    | cuStreamDestroy_v2 | cuStreamSynchronize | cuEventCreate | cuEventDestroy_v2 | cuEventRecord | cuEventQuery
    | cuStreamWaitEvent | cuMemHostRegister_v2 | cuMemHostUnregister | cuDeviceCanAccessPeer | cuCtxEnablePeerAccess
    | cuPointerGetAttribute | cuMemcpyPeerAsync | cuCtxSynchronize | cuStreamIsCapturing
    | cuEventSynchronize | cuMemsetD8Async | cuModuleLoadData | cuModuleUnload | cuModuleGetFunction
    | cuFuncSetAttribute | cuTensorMapEncodeTiled | cuTensorMapEncodeIm2col | cuStreamBeginCapture_v2 | cuGraphDestroy
    | cuGraphInstantiateWithFlags | cuGraphExecDestroy | cuGraphLaunch | cuGetErrorString | nvrtcCreateProgram
    | nvrtcDestroyProgram | nvrtcGetProgramLogSize | nvrtcGetProgramLog () { 0 }

    cuLaunchKernelEx() { NEXT_LAUNCH_STATUS.swap(0, Relaxed) }
    cuStreamEndCapture() { NEXT_CAPTURE_STATUS.swap(0, Relaxed) }

    cuDriverGetVersion(version: *mut i32) { *version = 13_000; 0 }
    cuDeviceGetCount(count: *mut i32) { *count = GPUS.len() as i32; 0 }
    cuDeviceGet(device: *mut i32, ordinal: i32) { *device = ordinal; 0 }
    cuDeviceGetName(to: *mut c_char, _len: i32, device: i32) {
        let name = GPUS[device as usize].name;
        to.copy_from(name.as_ptr(), name.count_bytes() + 1);
        0
    }
    cuDeviceTotalMem_v2(bytes: *mut usize) { *bytes = 16 * GIB; 0 }
    cuMemGetInfo_v2(free: *mut usize, total: *mut usize) { (*free, *total) = (4 * GIB, 16 * GIB); 0 }
    cuDeviceGetAttribute(value: *mut i32, attribute: u32, device: i32) {
        *value = read_attribute(&GPUS[device as usize], attribute);
        0
    }

    cuMemAlloc_v2 | cuMemHostAlloc(memory: *mut *mut c_void, bytes: usize) {
        *memory = aligned_alloc(256, bytes.next_multiple_of(256));
        0
    }
    cuMemFree_v2 | cuMemFreeHost(memory: *mut c_void) { free(memory); 0 }
    cuMemcpyHtoDAsync_v2 | cuMemcpyDtoHAsync_v2 | cuMemcpyDtoDAsync_v2(to: *mut u8, from: *const u8, bytes: usize) {
        to.copy_from(from, bytes);
        0
    }

    nvrtcVersion(major: *mut i32, minor: *mut i32) { (*major, *minor) = nvrtc_version(); 0 }
    nvrtcGetNumSupportedArchs(count: *mut i32) { *count = architectures().len() as i32; 0 }
    nvrtcGetSupportedArchs(to: *mut i32) { to.copy_from(architectures().as_ptr(), architectures().len()); 0 }
    nvrtcCompileProgram(_program: *mut c_void, count: i32, options: *const *const c_char) {
        *TARGET.lock().unwrap() = CStr::from_ptr(*options.add(count as usize - 1)).to_bytes().to_vec();
        0
    }
    nvrtcGetCUBINSize(_program: *mut c_void, bytes: *mut usize) { *bytes = TARGET.lock().unwrap().len(); 0 }
    nvrtcGetCUBIN(_program: *mut c_void, to: *mut u8) {
        let target = TARGET.lock().unwrap();
        to.copy_from(target.as_ptr(), target.len());
        0
    }
}

/// By the numbers of `CUdevice_attribute`.
fn read_attribute(gpu: &Gpu, attribute: u32) -> i32 {
    match attribute {
        13 => 1_780_000,
        16 => gpu.multiprocessors,
        17 => gpu.has_watchdog.into(),
        18 => gpu.is_integrated.into(),
        36 => 7_500_000,
        37 => 192,
        38 => 3 << 20,
        75 => gpu.architecture / 10,
        76 => gpu.architecture % 10,
        87 => gpu.double_ratio,
        _ => 0,
    }
}

fn nvrtc_version() -> (i32, i32) {
    let version = option_env!("NVRTC_VERSION").unwrap_or("13.0");
    let (major, minor) = version.split_once('.').unwrap();
    (major.parse().unwrap(), minor.parse().unwrap())
}

fn architectures() -> &'static [i32] {
    match nvrtc_version() {
        (12, ..8) => &[61, 70, 75, 80, 86, 87, 89, 90],
        (12, _) => &[61, 70, 75, 80, 86, 87, 89, 90, 100, 101, 120],
        _ => &[75, 80, 86, 87, 89, 90, 100, 103, 110, 120, 121],
    }
}
