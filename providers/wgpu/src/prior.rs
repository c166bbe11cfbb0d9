//! The families of work, and their rates on an ordinary GPU.

use placewise_contract::{Curve, DeviceProfile, Rates};

/// Generated code. The unit is one simple operation of one thread, idle threads included.
pub(super) const KERNEL: &str = "kernel";
/// Tiled matmuls, in the same unit.
pub(super) const MATMUL: &str = "matmul";
/// Tiled convolutions, in the same unit.
pub(super) const CONVOLUTION: &str = "convolution";
/// Making a pipeline. The unit is one byte of WGSL.
pub(super) const COMPILE: &str = "compile";
/// Loading the driver and opening the device.
pub(super) const START: &str = "start";

pub(super) fn profile() -> DeviceProfile {
    const DISPATCH_NS: f64 = 10_000.0;
    let families = [
        (KERNEL, Rates::new(DISPATCH_NS, 4e-4)),
        (MATMUL, Rates::new(DISPATCH_NS, 4e-4)),
        (CONVOLUTION, Rates::new(DISPATCH_NS, 4e-4)),
        (COMPILE, Rates::new(15e6, 5_000.0)),
        (START, Rates::new(400e6, 0.0)),
    ];
    let mut profile = DeviceProfile::new(families);
    profile.memory = Curve::from_bandwidths(0.0, &[(2 << 20, 600.0), (128 << 20, 250.0)]);
    profile.synchronize_ns = 120_000.0;
    profile.upload = Curve::from_bandwidths(15_000.0, &[(1 << 20, 5.0), (128 << 20, 5.0)]);
    profile.download = Curve::from_bandwidths(150_000.0, &[(1 << 20, 4.0), (128 << 20, 4.0)]);
    profile
}
