//! The providers for the CPU, CUDA and ONNX Runtime.
//!
//! This crate is internal to placewise and changes without notice. Use `placewise`.

pub mod cpu;
#[cfg(not(target_family = "wasm"))]
pub mod cuda;
#[cfg(feature = "ort")]
pub mod ort;
pub mod threads;

pub use placewise_contract as contract;
