//! Tensors, the program IR and its builder, regions, the reference evaluator and ONNX import.
//!
//! This crate is internal to placewise and changes without notice. Use `placewise`.

#![forbid(unsafe_code)]

pub mod builder;
mod error;
pub mod fuse;
mod gradient;
pub mod graph;
mod lower;
pub mod onnx;
pub mod reference;
pub mod region;
pub mod rewrite;
pub mod source;
pub mod tensor;

pub use error::{ProgramError, SharedError};
