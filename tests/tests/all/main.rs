//! One binary for all the tests across crates, since each binary is slow to link.

mod alternatives;
mod builder;
mod cpu;
mod cuda;
mod engine;
mod fusion;
#[cfg(all(feature = "ort", feature = "wgpu"))]
mod operators;
#[cfg(feature = "ort")]
mod ort;
mod precision;
mod profiles;
mod providers;
#[cfg(feature = "wgpu")]
mod wgpu;
