//! What the tests across crates share: random programs, timing and a simulated device.

pub mod random;
pub mod simulated;
pub mod timing;

pub use placewise_suite::{compare, harness, patterns, suite};

#[cfg(doctest)]
#[doc = include_str!("../../README.md")]
struct Readme;
