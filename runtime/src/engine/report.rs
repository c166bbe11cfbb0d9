//! What an engine says about its devices and its work.

use std::fmt;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use placewise_providers::contract::{self, Fault};

use crate::MemoryUse;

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
    /// How it computes `f32` products: `f32` or `tf32`.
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
    pub(crate) fn of(fault: Fault) -> Self {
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

/// Something that went otherwise than was asked or planned, though the results are right.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Warning {
    /// What sort of thing happened.
    pub kind: WarningKind,
    /// The device and the cause.
    pub message: String,
}

/// The sorts of [`Warning`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum WarningKind {
    /// A device that was listed is missing.
    DeviceMissing,
    /// Some of a device's candidates cannot be prepared, and others take their place.
    CandidateRemoved,
    /// A device failed during a call, which was finished elsewhere.
    Fallback,
    /// A device is lost or kept failing, and is no longer used.
    DeviceSetAside,
    /// A profile describes other hardware, so built-in rates are used.
    ProfileIgnored,
    /// A file in the cache folder was damaged and has been made again, or could not be written.
    Cache,
}

impl fmt::Display for Warning {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.message)
    }
}

/// One reason that a device cannot run part of a program.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Blocker {
    /// The names of the operators concerned.
    pub operators: Vec<String>,
    /// What the device lacks.
    pub reason: String,
}

/// What an engine has done since it was made.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Counters {
    /// Times that the planner was asked for a placement.
    pub plans_solved: u64,
    /// New shapes that took over the placement of a shape near them.
    pub plans_widened: u64,
    /// Plans in the caches of all compiled programs now.
    pub plans_cached: u64,
    /// Regions that were bound to their shapes.
    pub regions_prepared: u64,
    /// One-off work that this needed: kernels compiled, libraries loaded, weights packed.
    pub setups_done: u64,
    /// Runs of device regions that were captured as one.
    pub graphs_captured: u64,
    /// Times that one of those was replayed.
    pub graphs_replayed: u64,
    /// Calls that were timed for feedback.
    pub calls_sampled: u64,
    /// Times that a call started again after a fault.
    pub fallbacks: u64,
    /// Bytes copied from the host to devices, weights included.
    pub uploaded_bytes: u64,
    /// Bytes copied from devices to the host.
    pub downloaded_bytes: u64,
    /// The host's memory, and that of each device that has been started. With no limit on the host, outputs below
    /// 64 KiB are left out.
    pub memory: Vec<MemoryUse>,
}

#[derive(Default)]
pub(crate) struct Tally(AtomicU64);

impl Tally {
    pub fn add(&self, count: u64) {
        self.0.fetch_add(count, Relaxed);
    }

    pub fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }
}

/// The live form of [`Counters`].
#[derive(Default)]
pub(crate) struct Tallies {
    pub plans_solved: Tally,
    pub plans_widened: Tally,
    pub regions_prepared: Tally,
    pub setups_done: Tally,
    pub graphs_captured: Tally,
    pub graphs_replayed: Tally,
    pub calls_sampled: Tally,
    pub fallbacks: Tally,
}
