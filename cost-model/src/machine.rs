//! A whole machine's measured rates, in the form in which they are stored.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{DeviceProfile, FitQuality};

/// The measured rates of one machine's devices.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "Profile")]
pub struct MachineProfile {
    /// The version of the format.
    #[schemars(range(min = 1, max = 1))]
    pub version: u64,
    /// The host threads that were in use.
    pub threads: usize,
    pub devices: Vec<MachineDevice>,
}

/// One device: what it is, and its rates.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct MachineDevice {
    /// As in plans: `cpu`, `cuda:0`.
    pub name: String,
    pub hardware: String,
    /// The driver's version, or the instruction set in use.
    pub driver: String,
    pub memory_bytes: Option<u64>,
    /// How well the rates predict the measurements that they were fitted to.
    pub fit: Option<FitQuality>,
    pub rates: DeviceProfile,
}

impl MachineProfile {
    pub const VERSION: u64 = 1;
    pub const MOST_THREADS: usize = 4096;
    pub const MOST_DEVICES: usize = 64;

    /// Says what is wrong with a profile that was read, and where.
    pub fn validate(&self) -> Result<(), String> {
        if self.version != Self::VERSION {
            return Err(format!(
                "version {} is unknown, and this release reads {}",
                self.version,
                Self::VERSION
            ));
        }
        if !(1..=Self::MOST_THREADS).contains(&self.threads) {
            return Err(format!(
                "threads is {}, and must be 1 to {}",
                self.threads,
                Self::MOST_THREADS
            ));
        }
        if self.devices.len() > Self::MOST_DEVICES {
            return Err(format!(
                "it has {} devices, and the limit is {}",
                self.devices.len(),
                Self::MOST_DEVICES
            ));
        }
        for (position, device) in self.devices.iter().enumerate() {
            if self.devices[..position]
                .iter()
                .any(|other| other.name == device.name)
            {
                return Err(format!("device {:?} is listed twice", device.name));
            }
            device
                .rates
                .validate()
                .map_err(|cause| format!("device {:?}: {cause}", device.name))?;
        }
        Ok(())
    }
}

impl MachineDevice {
    /// The measured rates, with the prior's for the families that came after the profile was made.
    pub fn rates_over(&self, prior: DeviceProfile) -> DeviceProfile {
        let mut families = prior.families;
        families.extend(self.rates.families.clone());
        DeviceProfile {
            families,
            ..self.rates.clone()
        }
    }
}
