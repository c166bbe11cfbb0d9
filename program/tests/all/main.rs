//! Known values for ONNX's operators, from import to the reference evaluator, and for the primitives.

mod containers;
mod control;
mod leniency;
mod model;
mod notation;
mod operators;
mod order;
mod precision;
mod primitives;
mod random;
mod rewrite;
mod sketch;
