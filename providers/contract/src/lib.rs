//! What a provider must do. Pricing, placement, pooling, residency, retry and timing are written once, above it.
//!
//! Use this crate as `placewise::provider`. A [`Provider`] makes [`Offer`]s for each [`Region`], whose [`Body`] says what
//! is to be computed. Its [`Device`] prepares an offer as an [`Executable`], which runs on a [`Queue`].
//!
//! The runtime hands out uninitialised buffers and reads them as written afterwards, so each trait is `unsafe` to
//! implement. Safe code cannot make up an allocation, for example:
//!
//! ```compile_fail,E0200
//! use placewise_contract::{Allocation, Span};
//!
//! struct Dangling;
//!
//! impl Allocation for Dangling {
//!     fn span(&self) -> Span {
//!         Span { base: 256, offset: 0, bytes: 1 << 20 }
//!     }
//! }
//! ```

mod body;
mod convert;
mod device;
mod fault;
mod foreign;
mod kernel;
mod offer;
mod operand_error;
mod operation;
mod provider;
mod queue;
mod region;
mod span;
mod view;

pub use body::{
    Attention, Body, Conv, Layout, MatMul, MatMulSizes, Pool, Quantization, QuantizedMatMul, Scatter,
    SoftmaxAttention, Sort, Window,
};
pub use device::{Allocation, Device, DeviceInfo, DeviceProperties, LibraryVersion, Peer};
pub use fault::{Fault, Unsupported};
#[doc(hidden)]
pub use foreign::{ForeignExecutable, ForeignInput};
pub use kernel::{Code, IndexedAxis, Instruction, Kernel, Level, Op, Pass, Register, Schedule};
pub use offer::{Assumption, MemorySpace, Offer, Precision, Replay, Setup, SetupKey};
pub use operand_error::OperandError;
pub use operation::{BinaryOp, MapOp, ReduceOp, UnaryOp};
pub use placewise_cost_model::{Cost, Curve, DeviceProfile, Rates, Work};
pub use placewise_placement::CandidateKind;
pub use placewise_program::graph::SourceId as OperatorId;
pub use placewise_program::tensor::{DType, Scalar};
pub use provider::Provider;
pub use queue::{EventId, Executable, Queue, own_queue};
pub use region::{Region, Value};
pub use span::{Buffers, Span};
pub use view::{Access, Slot, View};
