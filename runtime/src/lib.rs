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
//! | See what runs where, and why | [`Call::plan`], [`Call::record`], [`Function::last_miss`] |
//! | Plan your own code beside ours | [`Operator`], [`Provider`] |
//!
//! The crate reads no environment variable and prints nothing: it reports through [`Error`], [`Warning`] and `tracing`.

#![warn(missing_docs)]

mod awaited;
mod calibrate;
mod engine;
mod error;
mod extend;
mod function;
mod memory;
mod planning;
mod profile;
mod program;
mod script;
mod tensor;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use awaited::Pending;
pub use calibrate::Progress;
pub use engine::{
    Blocker, Counters, Cuda, DeviceInfo, DeviceStatus, Engine, EngineBuilder, Missing, Optimization, Warning,
    WarningKind,
};
pub use error::{Error, ErrorKind, Result};
pub use extend::{
    BoxError, DeviceOperands, Fact, HostOperands, Implementation, Kernel, Link, NodeView, OperandView,
    Operands, Operator, Provider, ProviderError, RegionView, ValueView,
};
pub use function::{Call, Cancellation, CompileOptions, Event, EventKind, Function, Outputs, PortKey};
pub use memory::MemoryUse;
pub use placewise_cost_model::FitQuality;
pub use placewise_placement::{self as placement, Cost, Plan};
pub use profile::{Profile, ProfiledDevice};
pub use program::{Dim, Port, Program, ProgramBuilder, Var};
pub use tensor::{DType, Element, Input, Tensor, TensorView};

/// A panic in an embedder's closure leaves the engine's own data whole, so a poisoned lock is taken as it is.
#[inline]
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
