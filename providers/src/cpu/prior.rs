//! The families of work, and their rates on an ordinary processor.

use placewise_cost_model::{Curve, DeviceProfile, Rates};

use super::Machine;

/// The plain evaluator. The unit is one element of one primitive.
pub(super) const REFERENCE: &str = "reference";
/// Fused kernels, windows and copies. The unit is one simple operation on one `f32`.
pub(super) const ELEMENTWISE: &str = "elementwise";
/// Matmuls and convolutions. The unit is one `f32` multiply-add, idle lanes included.
pub(super) const MATMUL: &str = "matmul";
/// The same for integers, whose speed beside that of floats differs between processors.
pub(super) const INTEGER_MATMUL: &str = "matmul_integer";
/// The same for weights that are expanded from 16, 8 or 4 bits on the way.
pub(super) const NARROW_MATMUL: &str = "matmul_narrow";
/// Scans, scatters and sorts. The unit is one element moved or compared by scalar code.
pub(super) const SCALAR: &str = "scalar";
/// Packing a weight into fresh memory. The unit is one byte.
pub(super) const PACKING: &str = "packing";
/// Starting the pool. The unit is one thread.
pub(super) const THREADS: &str = "threads";

/// A core at 3 GHz that does a vector operation each cycle, or nearly two vector multiply-adds.
pub(super) fn profile(Machine { processor, threads }: Machine) -> DeviceProfile {
    const CYCLE_NS: f64 = 1.0 / 3.0;
    // The widest vectors run at a lower rate.
    let lanes = (processor.vector_bytes() as f64 / 4.0).min(12.0);
    let matmul = Rates::new(100.0, CYCLE_NS / lanes / 1.8);
    let families = [
        (REFERENCE, Rates::new(400.0, 8.0)),
        (ELEMENTWISE, Rates::new(20.0, CYCLE_NS / lanes)),
        (MATMUL, matmul),
        (INTEGER_MATMUL, matmul),
        (NARROW_MATMUL, matmul),
        (SCALAR, Rates::new(30.0, 1.0)),
        (PACKING, Rates::new(1000.0, 0.3)),
        (THREADS, Rates::new(20_000.0, 30_000.0)),
    ];
    let alone = [
        (32 << 10, 150.0),
        (512 << 10, 80.0),
        (8 << 20, 45.0),
        (128 << 20, 15.0),
    ];
    // Each core brings its own caches, while main memory is soon saturated.
    let limits = [f64::INFINITY, f64::INFINITY, 400.0, 120.0];
    let shared = alone
        .into_iter()
        .zip(limits)
        .map(|((bytes, rate), limit)| (bytes, limit.min(rate * threads as f64)));
    let mut profile = DeviceProfile::new(families);
    profile.memory = Curve::from_bandwidths(0.0, &alone);
    profile.shared_memory = Curve::from_bandwidths(0.0, &shared.collect::<Vec<_>>());
    profile.wake_ns = 1500.0 + 100.0 * threads as f64;
    profile
}
