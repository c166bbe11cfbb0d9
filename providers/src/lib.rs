//! The provider contract, and the built-in providers.
//!
//! This crate is internal to placewise and changes without notice. Use `placewise`.

pub mod contract;
pub mod cpu;
pub mod cuda;
mod gpu;
#[cfg(feature = "ort")]
pub mod ort;
pub mod threads;
#[cfg(feature = "wgpu")]
pub mod wgpu;
