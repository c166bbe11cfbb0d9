//! The embedder's own code as candidates: single operators, and whole providers.

mod adapter;
mod fact;
mod operands;
mod operator;
mod provider;
mod region;

pub(crate) use adapter::adapt;
pub use fact::Fact;
pub(crate) use fact::FactRevision;
pub use operands::{DeviceOperands, HostOperands, Operands};
pub use operator::{Implementation, Operator};
pub use placewise_contract::OperandError;
pub use provider::{Kernel, Link, Provider, ProviderError};
pub use region::{NodeView, OperandView, RegionView, ValueView};

/// The error of the caller's own code.
pub type BoxError = Box<dyn std::error::Error + Send + Sync>;
