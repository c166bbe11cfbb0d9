//! What an engine says about its devices.

use std::fmt;

use placewise_providers::contract::{self, Fault};

use super::Devices;

/// A device that is present.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct DeviceInfo {
    /// As in plans: `cpu`, `cuda:0`.
    pub name: String,
    /// The processor's or the card's own name.
    pub hardware: String,
    /// The driver's version, or the instruction set in use.
    pub driver: String,
    /// The size of its memory, if that is known.
    pub memory_bytes: Option<u64>,
    /// How it computes `f32` matmuls and convolutions: `f32` or `tf32`.
    pub precision: String,
    /// Whether it is an emulated GPU, which is used only when it is asked for by name.
    pub is_software: bool,
}

impl DeviceInfo {
    pub(crate) fn of(info: &contract::DeviceInfo) -> Self {
        Self {
            name: info.name.clone(),
            hardware: info.hardware.clone(),
            driver: info.driver.clone(),
            memory_bytes: info.memory_bytes,
            precision: info.precision.name().to_owned(),
            is_software: info.is_software,
        }
    }
}

/// A device, or a provider that found none.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct DeviceStatus {
    /// The device's name, or the provider's.
    pub name: String,
    /// The device, if it is present.
    pub info: Option<DeviceInfo>,
    /// Why it is not, or the optional parts that it lacks.
    pub missing: Vec<Missing>,
}

/// Something that a device needs and does not have.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Missing {
    /// What is wrong.
    pub cause: String,
    /// How to put it right. It may be empty.
    pub remedy: String,
}

impl Missing {
    fn of(fault: Fault) -> Self {
        match fault {
            Fault::Unavailable { cause, remedy, .. } => Self { cause, remedy },
            other => Self {
                cause: other.to_string(),
                remedy: String::new(),
            },
        }
    }
}

impl fmt::Display for Missing {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let separator = if self.remedy.is_empty() { "" } else { "; " };
        write!(formatter, "{}{separator}{}", self.cause, self.remedy)
    }
}

impl DeviceStatus {
    pub(super) fn absent(name: &str, missing: Missing) -> Self {
        Self {
            name: name.into(),
            info: None,
            missing: vec![missing],
        }
    }
}

impl Devices {
    /// Every device of every provider, and for a provider with none, why. It loads the drivers and libraries.
    pub fn statuses(&self) -> Vec<DeviceStatus> {
        let mut statuses = Vec::new();
        for provider in &self.registry.providers {
            match provider.devices() {
                Err(fault) => statuses.push(DeviceStatus::absent(provider.name(), Missing::of(fault))),
                Ok(devices) if devices.is_empty() => {
                    let missing = Missing {
                        cause: "it found no device".into(),
                        remedy: String::new(),
                    };
                    statuses.push(DeviceStatus::absent(provider.name(), missing));
                }
                Ok(devices) => statuses.extend(devices.iter().map(|device| DeviceStatus {
                    name: device.info().name.clone(),
                    info: Some(DeviceInfo::of(device.info())),
                    missing: device.missing().into_iter().map(Missing::of).collect(),
                })),
            }
        }
        // Providers that share a library are all absent for the same reason, which is given once.
        statuses.dedup_by(|next, last| {
            last.info.is_none() && next.info.is_none() && next.missing == last.missing
        });
        statuses.extend(self.registry.absent());
        statuses
    }
}
