//! The families of work, and their rates on an ordinary processor.

use placewise_cost_model::{Curve, DeviceProfile, Rates};

/// The plain evaluator. The unit is one element of one primitive.
pub(super) const REFERENCE: &str = "reference";

pub(super) fn profile() -> DeviceProfile {
    let families = [(REFERENCE, Rates::new(400.0, 12.0))];
    DeviceProfile {
        families: families.into_iter().map(|(name, rates)| (name.into(), rates)).collect(),
        memory: Curve::from_bandwidths(
            0.0,
            &[(32 << 10, 100.0), (512 << 10, 60.0), (8 << 20, 35.0), (128 << 20, 12.0)],
        ),
        shared_memory: Curve::from_bandwidths(
            0.0,
            &[(512 << 10, 400.0), (8 << 20, 200.0), (128 << 20, 60.0)],
        ),
        wake_ns: 2500.0,
        ..DeviceProfile::default()
    }
}
