//! The suite that every provider passes, with its cases.
//!
//! This crate is internal to placewise and changes without notice. Use `placewise::provider::Suite`.

pub mod compare;
pub mod harness;
pub mod patterns;
pub mod random;
pub mod suite;
