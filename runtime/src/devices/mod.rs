//! The devices that an engine may use: which they are, how they are started, and how healthy they are.
//!
//! [`Devices`] is the live table, which any thread may change. [`Machine`] is an immutable snapshot of it, and is all
//! that planning sees.

mod device;
mod failure;
mod health;
mod ids;
mod machine;
mod options;
#[cfg(feature = "ort")]
mod ort;
mod registry;
mod selection;
mod status;
mod table;
mod timings;
mod warnings;

pub(crate) use device::{DeviceEntry, DeviceSpec};
pub(crate) use failure::{Failure, device_error};
pub(crate) use health::FaultReport;
pub(crate) use ids::{DeviceId, DeviceSet, MemoryId, MemorySet, PerDevice, PerMemory};
pub(crate) use machine::{DeviceSnapshot, Direction, Link, Machine, MemorySnapshot};
pub(crate) use options::{DeviceOptions, MemoryLimit};
#[cfg(not(target_family = "wasm"))]
pub(crate) use registry::as_cuda;
#[cfg(feature = "wgpu-31")]
pub(crate) use registry::as_wgpu;
pub(crate) use registry::standard_name;
pub(crate) use selection::Mode;
pub use status::{DeviceInfo, DeviceStatus, Missing};
pub(crate) use table::Devices;
pub(crate) use timings::{OfferTiming, RegionSignature, RegionTiming};
pub use warnings::{Warning, WarningKind};
