//! One binary for all the tests across crates, since each binary is slow to link.

mod cuda;
mod engine;
mod fusion;
#[cfg(feature = "ort")]
mod ort;
mod providers;
