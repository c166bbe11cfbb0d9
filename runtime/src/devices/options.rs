//! The options that say which devices an engine has.

use placewise_cost_model::MachineDevice;

use super::registry::{GPUS, ProviderOptions};
use crate::profile::Profile;

#[derive(Clone)]
pub(crate) struct DeviceOptions {
    /// As the user gave them: `auto`, `gpu`, `cuda,cpu`.
    pub names: String,
    /// Whether a call may finish on the host when the one device that is named fails.
    pub allows_fallback: bool,
    pub providers: ProviderOptions,
    pub limits: Vec<MemoryLimit>,
    pub profile: Option<Profile>,
    /// Whether the profile is of another machine, for which plans are made and never run.
    pub is_offline: bool,
}

#[derive(Clone)]
pub(crate) struct MemoryLimit {
    /// The standard name of a device or a provider, or `gpu`.
    pub device: String,
    pub bytes: u64,
}

impl Default for DeviceOptions {
    fn default() -> Self {
        Self {
            names: "auto".into(),
            allows_fallback: false,
            providers: ProviderOptions::default(),
            limits: Vec::new(),
            profile: None,
            is_offline: false,
        }
    }
}

impl DeviceOptions {
    /// What the profile says about a device.
    pub(super) fn profiled(&self, device: &str) -> Option<&MachineDevice> {
        self.profile
            .as_ref()?
            .machine()
            .devices
            .iter()
            .find(|profiled| profiled.name == device)
    }

    pub(super) fn limit_for(&self, device: &str, provider: &str) -> Option<u64> {
        let applies =
            |name: &str| name == device || name == provider || name == "gpu" && GPUS.contains(&provider);
        self.limits
            .iter()
            .filter(|limit| applies(&limit.device))
            .map(|limit| limit.bytes)
            .min()
    }
}
