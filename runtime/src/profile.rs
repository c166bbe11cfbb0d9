//! Machine profiles: what work and copies cost on one machine, as measured.

use std::sync::Arc;

use placewise_cost_model::{FitQuality, MachineDevice, MachineProfile};
use placewise_placement::json;
use placewise_providers::contract::DeviceInfo;

use crate::error::{Error, Result};

/// The measured rates of one machine's devices, at one thread count.
///
/// Calibration makes one. Keep its JSON wherever you like, and give it to later engines, or use it on another
/// machine to see the plans that the first would choose.
#[derive(Clone, Debug, PartialEq)]
pub struct Profile(Arc<MachineProfile>);

/// One device of a [`Profile`].
#[derive(Clone, Copy, Debug)]
pub struct ProfiledDevice<'a>(&'a MachineDevice);

impl Profile {
    /// Reads a profile that this or any earlier release wrote.
    pub fn from_json(json: impl AsRef<[u8]>) -> Result<Self> {
        let machine: MachineProfile = json::read_versioned(json.as_ref(), "profile", MachineProfile::VERSION)
            .map_err(Error::options)?;
        machine
            .validate()
            .map_err(|cause| Error::options(format_args!("not a valid profile: {cause}")))?;
        Ok(Self::new(machine))
    }

    /// The profile as versioned JSON.
    pub fn to_json(&self) -> String {
        json::write(&self.0)
    }

    /// The JSON Schema of the format.
    pub fn json_schema() -> String {
        json::schema::<MachineProfile>()
    }

    /// The number of host threads that it was measured with.
    pub fn threads(&self) -> usize {
        self.0.threads
    }

    /// The devices that were measured.
    pub fn devices(&self) -> impl Iterator<Item = ProfiledDevice<'_>> {
        self.0.devices.iter().map(ProfiledDevice)
    }

    /// This profile, and from an earlier one the devices that this lacks. Rates that were measured with another
    /// number of threads are not taken.
    #[must_use]
    pub fn completed_from(&self, earlier: &Self) -> Self {
        let mut machine = self.machine().clone();
        if earlier.threads() == self.threads() {
            let is_lacking = |device: &&MachineDevice| self.devices().all(|own| own.name() != device.name);
            machine
                .devices
                .extend(earlier.0.devices.iter().filter(is_lacking).cloned());
            machine.devices.truncate(MachineProfile::MOST_DEVICES);
        }
        Self::new(machine)
    }

    pub(crate) fn new(machine: MachineProfile) -> Self {
        Self(Arc::new(machine))
    }

    pub(crate) fn machine(&self) -> &MachineProfile {
        &self.0
    }

    /// Why its rates for a device of this name do not hold for this one. `None` also if it has no such rates.
    pub(crate) fn mismatch(&self, device: &DeviceInfo, threads: usize) -> Option<String> {
        let measured = self
            .0
            .devices
            .iter()
            .find(|measured| measured.name == device.name)?;
        let (then, now) = if measured.hardware != device.hardware {
            (
                format!("on {:?}", measured.hardware),
                format!("{:?}", device.hardware),
            )
        } else if measured.driver != device.driver {
            (
                format!("with {:?}", measured.driver),
                format!("{:?}", device.driver),
            )
        } else if self.0.threads != threads {
            (format!("with {} threads", self.0.threads), threads.to_string())
        } else {
            return None;
        };
        Some(format!(
            "the profile's rates for {} were measured {then}, not {now}",
            device.name
        ))
    }
}

impl<'a> ProfiledDevice<'a> {
    /// As in plans: `cpu`, `cuda:0`.
    pub fn name(self) -> &'a str {
        &self.0.name
    }

    /// The processor's own name.
    pub fn hardware(self) -> &'a str {
        &self.0.hardware
    }

    /// The driver's version, or the instruction set that was in use.
    pub fn driver(self) -> &'a str {
        &self.0.driver
    }

    /// The size of its memory, if that is known.
    pub fn memory_bytes(self) -> Option<u64> {
        self.0.memory_bytes
    }

    /// How well its rates predict the measurements that they were fitted to.
    pub fn fit(self) -> Option<FitQuality> {
        self.0.fit
    }
}
