//! The families in which work is counted, and their rates on a data-centre GPU.
//!
//! A kernel's operations are the cycles that it would take on the GPU that the constants here describe, idle lanes
//! and waits for memory included. Calibration finds what a cycle of each family costs on the GPU at hand.

use placewise_cost_model::{Curve, DeviceProfile, Rates, Work};

use super::api::Optional;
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
    const MILLISECOND: Rates = Rates {
        launch_ns: 0.0,
        operation_ns: 1e6,
        memory_factor: 1.0,
    };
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
    let setups = [START, LOAD, COMPILE, PACK].map(|family| (family, MILLISECOND));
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
    DeviceProfile {
        families: families
            .map(|(family, rates)| (family.to_owned(), rates))
            .collect(),
        memory: Curve::from_bandwidths(0.0, &[(16 << 20, 4_000.0), (256 << 20, 2_700.0)]),
        synchronize_ns: 5_000.0,
        upload: Curve::from_bandwidths(4_000.0, &link),
        download: Curve::from_bandwidths(9_000.0, &link),
        pinned_upload: Curve::from_bandwidths(4_000.0, &[(16 << 20, 50.0)]),
        pinned_download: Curve::from_bandwidths(9_000.0, &[(16 << 20, 50.0)]),
        ..DeviceProfile::default()
    }
}
