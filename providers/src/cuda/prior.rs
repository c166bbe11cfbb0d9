//! The families in which work is counted, and their rates on a data-centre GPU.
//!
//! A kernel's operations are the cycles that it would take on the GPU that the constants here describe, idle lanes
//! and waits for memory included. What a cycle of each family costs on the GPU at hand is estimated from its driver's
//! figures, and measured by calibration.

use placewise_cost_model::{Curve, DeviceProfile, Rates, Work};

use super::api::Optional;
use super::api::driver::Gpu;
use super::weights::PackedWeight;
use crate::contract::{Replay, Setup, SetupKey};

pub const KERNEL: &str = "kernel";
pub const DOUBLE_KERNEL: &str = "kernel_f64";
pub const TILED: &str = "tiled";
pub const DOUBLE_TILED: &str = "tiled_f64";
pub const MMA: &str = "mma";
pub const CUBLASLT: &str = "cublaslt";
pub const DOUBLE_CUBLASLT: &str = "cublaslt_f64";
pub const TF32_CUBLASLT: &str = "cublaslt_tf32";
pub const MMA_CUBLASLT: &str = "cublaslt_mma";
pub const CUDNN: &str = "cudnn";
pub const TF32_CUDNN: &str = "cudnn_tf32";
pub const MMA_CUDNN: &str = "cudnn_mma";

// Set-ups are counted in milliseconds on a typical machine, and graphs in launches.
pub const COMPILE: &str = "compile";
const START: &str = "start";
const LOAD: &str = "load";
const PACK: &str = "pack";
const CAPTURE: &str = "capture";
const REPLAY: &str = "replay";

pub const MULTIPROCESSORS: usize = 132;
/// The instructions that a multiprocessor issues in a cycle.
pub const LANES: f64 = 128.0;
pub const RESIDENT_THREADS: usize = MULTIPROCESSORS * 1024;
/// From asking the shared cache for an element to having it.
pub const LOAD_CYCLES: f64 = 500.0;

/// What kernels get from the shared cache and from main memory.
const CACHE_GB_PER_S: f64 = 4_000.0;
const MAIN_GB_PER_S: f64 = 2_700.0;

/// The cycles of a kernel whose threads each issue `instructions`, and would alone take `latency` cycles.
pub fn kernel_cycles(threads: usize, instructions: f64, latency: f64) -> f64 {
    (threads as f64 * instructions / (MULTIPROCESSORS as f64 * LANES)).hypot(latency)
}

pub fn start_up() -> Work {
    Work::new(START, 250.0, 0)
}

pub fn library_setup(library: Optional) -> Setup {
    let (label, milliseconds) = match library {
        Optional::Nvrtc => ("load NVRTC", 40.0),
        Optional::CublasLt => ("load cuBLASLt", 580.0),
        Optional::Cudnn => ("load cuDNN", 800.0),
    };
    Setup {
        key: library.key(),
        label,
        work: Work::new(LOAD, milliseconds, 0),
        resident_bytes: 0,
    }
}

/// It is no work, but it fails on an older GPU, which rules out at once all the offers that name it.
pub fn ampere_setup() -> Setup {
    Setup {
        key: SetupKey::of(&"sm_80"),
        label: "check for compute capability 8.0",
        work: Work::new(LOAD, 0.0, 0),
        resident_bytes: 0,
    }
}

pub fn packing_setup(weight: &PackedWeight) -> Setup {
    Setup {
        key: weight.key(),
        label: "pack weights",
        work: Work::new(PACK, 0.1 + 5e-6 * weight.view.len() as f64, 0),
        resident_bytes: weight.bytes() as u64,
    }
}

pub fn replay(launches: u32) -> Replay {
    Replay {
        each_call: Work::new(REPLAY, launches.into(), 0),
        capture: Work::new(CAPTURE, launches.into(), 0),
    }
}

pub fn profile() -> DeviceProfile {
    const CYCLE_NS: f64 = 0.55;
    let millisecond = Rates::new(0.0, 1e6);
    let (kernel, library) = (Rates::new(3_000.0, CYCLE_NS), Rates::new(6_000.0, CYCLE_NS));
    let kernels = [KERNEL, DOUBLE_KERNEL, TILED, DOUBLE_TILED, MMA].map(|family| (family, kernel));
    let libraries = [
        CUBLASLT,
        DOUBLE_CUBLASLT,
        TF32_CUBLASLT,
        MMA_CUBLASLT,
        CUDNN,
        TF32_CUDNN,
        MMA_CUDNN,
    ]
    .map(|family| (family, library));
    let setups = [START, LOAD, COMPILE, PACK].map(|family| (family, millisecond));
    let graphs = [
        (CAPTURE, Rates::new(50_000.0, 8_000.0)),
        (REPLAY, Rates::new(4_000.0, 1_000.0)),
    ];
    let families = kernels.into_iter().chain(libraries).chain(setups).chain(graphs);
    let link = [
        (256 << 10, 9.0),
        (2 << 20, 15.0),
        (16 << 20, 35.0),
        (256 << 20, 45.0),
    ];
    let mut profile = DeviceProfile::new(families);
    profile.memory = Curve::from_bandwidths(0.0, &[(16 << 20, CACHE_GB_PER_S), (256 << 20, MAIN_GB_PER_S)]);
    profile.synchronize_ns = 5_000.0;
    profile.upload = Curve::from_bandwidths(4_000.0, &link);
    profile.download = Curve::from_bandwidths(9_000.0, &link);
    profile.pinned_upload = Curve::from_bandwidths(4_000.0, &[(16 << 20, 50.0)]);
    profile.pinned_download = Curve::from_bandwidths(9_000.0, &[(16 << 20, 50.0)]);
    profile
}

/// The rates of [`profile`], scaled by how a GPU's peak throughputs compare with those of the GPU that it describes.
pub fn profile_of(gpu: &Gpu) -> DeviceProfile {
    const CLOCK_KHZ: f64 = 1_980_000.0;
    const DOUBLE_RATIO: f64 = 2.0;
    const TENSOR_LANES: f64 = 2048.0;
    const MEMORY_GB_PER_S: f64 = 4800.0;
    // The multiply-adds that a multiprocessor does in a cycle in `f32`, and in `f16` with `f32` sums.
    let (lanes, tensor_lanes) = match gpu.architecture {
        ..80 => (64.0, 512.0),
        80 => (64.0, 1024.0),
        90 => (LANES, TENSOR_LANES),
        100 | 103 => (LANES, 2.0 * TENSOR_LANES),
        _ => (LANES, 384.0),
    };
    let cycles_per_ms = f64::from(gpu.multiprocessors.max(1)) * f64::from(gpu.clock_khz.max(1));
    let slowdown = MULTIPROCESSORS as f64 * CLOCK_KHZ / cycles_per_ms;
    let single = slowdown * LANES / lanes;
    let double = single * (f64::from(gpu.double_ratio) / DOUBLE_RATIO).max(1.0);
    let tensor = slowdown * TENSOR_LANES / tensor_lanes;

    let mut profile = profile();
    for (family, rates) in &mut profile.families {
        rates.operation_ns *= match family.as_str() {
            KERNEL | TILED | CUBLASLT | CUDNN => single,
            // Only these have tensor cores that make the library as quick in `f64` as in `f32`.
            DOUBLE_CUBLASLT if !matches!(gpu.architecture, 80 | 90 | 100) => DOUBLE_RATIO * double,
            DOUBLE_KERNEL | DOUBLE_TILED | DOUBLE_CUBLASLT => double,
            // Generated kernels use nothing that came after Hopper's tensor cores.
            MMA => tensor.max(slowdown),
            TF32_CUBLASLT | MMA_CUBLASLT | TF32_CUDNN | MMA_CUDNN => tensor,
            _ => 1.0,
        };
    }
    // Memory moves data on both edges of its clock. An integrated GPU's driver may report none.
    let peak_gb_per_s = 2e-6 * f64::from(gpu.memory_clock_khz) * f64::from(gpu.memory_bus_bits / 8);
    if peak_gb_per_s > 0.0 {
        // A narrow bus is easier to keep busy than a wide one.
        let reached =
            (0.8 * peak_gb_per_s).min(MAIN_GB_PER_S * peak_gb_per_s.max(MEMORY_GB_PER_S) / MEMORY_GB_PER_S);
        let cached_bytes = u64::from(gpu.cache_bytes / 4).clamp(1, 64 << 20);
        let cached = (CACHE_GB_PER_S / slowdown).max(reached);
        profile.memory = Curve::from_bandwidths(0.0, &[(cached_bytes, cached), (16 * cached_bytes, reached)]);
    }
    profile
}
