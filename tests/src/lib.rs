//! What the tests across crates share: random programs, the suite that every provider passes, and a simulated device.

pub mod compare;
pub mod harness;
pub mod patterns;
pub mod random;
pub mod simulated;
pub mod suite;
pub mod timing;

#[cfg(doctest)]
#[doc = include_str!("../../README.md")]
struct Readme;
