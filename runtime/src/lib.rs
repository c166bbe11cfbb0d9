//! Runs array programs where they are cheapest, on the CPU or a GPU, and says why.
//!
//! Load or build a [`Program`], compile it on an [`Engine`], and call the [`Function`]. The first call with new shapes
//! divides the program into regions, prices every way to run each with the copies between them, and checks the
//! cheapest plan. Later calls check that plan's guards and run its steps.
//!
//! ```
//! use placewise::{DType, Engine, Program, TensorView};
//!
//! let mut builder = Program::builder();
//! let x = builder.input("x", DType::F32, &["n".into()])?;
//! let scale = builder.input("scale", DType::F32, &[])?;
//! let scaled = builder.mul(x, scale)?;
//! let y = builder.sqrt(scaled)?;
//! builder.output("y", y)?;
//!
//! let function = Engine::auto().compile(&builder.finish()?)?;
//! let x = TensorView::new(&[1.0f32, 4.0, 9.0], &[3])?;
//! let outputs = function.call().input("x", x).input("scale", 4.0f32).run()?;
//! assert_eq!(outputs["y"].as_slice::<f32>()?, [2.0, 4.0, 6.0]);
//! # Ok::<(), placewise::Error>(())
//! ```
//!
//! | To | See |
//! | --- | --- |
//! | Choose devices, threads and memory limits | [`EngineBuilder`] |
//! | Keep values on a device between calls | [`Call::keep`], [`Call::state`], [`Tensor`] |
//! | See what runs where, and why | [`Call::plan`], [`Explanation`], [`Call::record`], [`Function::last_miss`] |
//! | Plan your own code beside ours | [`Operator`], [`Provider`], [`provider`] |
//!
//! The crate reads no environment variable and prints nothing: it reports through [`Error`], [`Warning`] and `tracing`.

#![warn(missing_docs)]

// The layers, lowest first. Each uses only those before it, which `tests/layers.rs` checks.
mod error;

mod sync;

#[doc(hidden)]
pub mod text;

mod explain;

mod optimization;

mod profile;

mod devices;

mod memory;

mod tensor;

mod extend;

mod program;

mod planning;

mod schedule;

mod execute;

mod function;

mod calibrate;

mod engine;

#[cfg(test)]
mod tests;

/// The whole provider contract, for a real device: queues, events, set-ups, several offers, and every setting of the work.
///
/// [`EngineBuilder::device_provider`] adds one. The simpler [`Provider`] is an adapter over it.
pub mod provider {
    pub use placewise_contract::*;
    #[cfg(feature = "provider-suite")]
    pub use placewise_suite::suite::{Coverage, Suite};
}

pub use calibrate::Progress;
pub use devices::{DeviceInfo, DeviceStatus, Missing, Warning, WarningKind};
#[cfg(not(target_family = "wasm"))]
pub use engine::Cuda;
pub use engine::{Engine, EngineBuilder};
pub use error::{Error, ErrorKind, Result};
pub use execute::{Cancellation, Counters, Event, EventKind};
pub use explain::Explanation;
pub use extend::{
    BoxError, DeviceOperands, Fact, HostOperands, Implementation, Kernel, Link, NodeView, OperandError,
    OperandView, Operands, Operator, Provider, ProviderError, RegionView, ValueView,
};
pub use function::{Call, CompileOptions, Function, Outputs, Pending, PortKey};
pub use memory::MemoryUse;
pub use optimization::Optimization;
pub use placewise_cost_model::FitQuality;
pub use placewise_placement::{self as placement, Cost, Plan};
#[doc(hidden)]
pub use placewise_providers::cpu::free_memory_if_below;
pub use planning::Blocker;
pub use profile::{Profile, ProfiledDevice};
pub use program::{Attribute, Dim, Header, Port, Program, ProgramBuilder, Var, Window};
pub use tensor::{DType, Element, Input, Tensor, TensorView};
