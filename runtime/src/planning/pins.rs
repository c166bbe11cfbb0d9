//! The caller's say in a placement: pins, and a saved plan.

use wildmatch::WildMatch;

use super::SavedPlan;
use crate::devices::DeviceId;

/// Runs the operators whose names match a pattern on a device.
#[derive(Clone)]
pub(crate) struct Pin {
    pub pattern: WildMatch,
    pub device: DeviceId,
}

#[derive(Clone, Default)]
pub(crate) struct Constraints {
    pub pins: Vec<Pin>,
    pub saved: Option<SavedPlan>,
}

impl Constraints {
    /// Of several pins that match an operator, the last counts.
    pub fn pinned_device(&self, operator: &str) -> Option<DeviceId> {
        let pin = self.pins.iter().rfind(|pin| pin.pattern.matches(operator));
        pin.map(|pin| pin.device)
    }

    /// Whether a call must fail, and not fall back, when this device does.
    pub fn requires(&self, device: DeviceId) -> bool {
        self.saved.is_some() || self.pins.iter().any(|pin| pin.device == device)
    }
}
