//! An error of the embedder's own code that blames the call's data.

use std::error::Error;
use std::fmt;

use placewise_program::graph::SourceId;
use placewise_program::{ProgramError, SharedError};
use placewise_providers::contract::Fault;

use super::BoxError;

/// Says that an operator's or a kernel's operands are at fault, as with a singular matrix or a bad index.
///
/// The call then fails as [`Input`](crate::ErrorKind::Input), and no device is blamed or tried in its place. The error
/// that this was made from is that call's [`source`](Error::source), and can be downcast there.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct OperandError(SharedError);

impl OperandError {
    /// Wraps an error, or a message.
    pub fn new(cause: impl Into<BoxError>) -> Self {
        Self(SharedError(cause.into().into()))
    }

    pub(super) fn into_cause(self) -> ProgramError {
        ProgramError::Refused(self.0)
    }

    pub(super) fn at(self, operator: SourceId) -> Fault {
        Fault::Program {
            operator,
            cause: self.into_cause(),
        }
    }
}

impl fmt::Display for OperandError {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.0.fmt(formatter)
    }
}

impl Error for OperandError {}

// It is only read, and a `ProviderError` has always been safe to carry across a panic.
impl std::panic::UnwindSafe for OperandError {}
impl std::panic::RefUnwindSafe for OperandError {}
