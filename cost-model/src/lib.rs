//! Costs, machine profiles, fitting and feedback.
//!
//! This crate is internal to placewise and changes without notice. Use `placewise` or
//! `placewise-placement`. It needs no thread, file or clock of its own.

#![forbid(unsafe_code)]

mod cost;
mod curve;
mod device;
pub mod feedback;
mod fit;
mod machine;
mod work;

pub use cost::{Confidence, Cost, CostSource};
pub use curve::Curve;
pub use device::{DeviceProfile, Rates};
pub use fit::{FitQuality, Sample, fit};
pub use machine::{MachineDevice, MachineProfile};
pub use work::Work;
