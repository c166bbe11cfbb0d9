//! An error that blames the call's data.

use std::error::Error;
use std::fmt;

use placewise_program::{ProgramError, SharedError};

/// Says that an operator's or a kernel's operands are at fault, as with a singular matrix or a bad index.
///
/// The call then fails as `ErrorKind::Input`, and no device is blamed or tried in its place. The error that this was
/// made from is that call's [`source`](Error::source), and can be downcast there.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct OperandError(ProgramError);

impl OperandError {
    /// Wraps an error, or a message.
    pub fn new(cause: impl Into<Box<dyn Error + Send + Sync>>) -> Self {
        Self(ProgramError::Refused(SharedError(cause.into().into())))
    }

    /// An index of a gather or a scatter that lies outside `-extent..extent`.
    pub fn index_out_of_range(index: i64, extent: usize) -> Self {
        Self(ProgramError::IndexOutOfRange { index, extent })
    }
}

#[doc(hidden)]
impl From<ProgramError> for OperandError {
    fn from(cause: ProgramError) -> Self {
        Self(cause)
    }
}

#[doc(hidden)]
impl From<OperandError> for ProgramError {
    fn from(error: OperandError) -> Self {
        error.0
    }
}

impl fmt::Display for OperandError {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(formatter)
    }
}

impl Error for OperandError {}

// It is only read, and a `ProviderError` has always been safe to carry across a panic.
impl std::panic::UnwindSafe for OperandError {}
impl std::panic::RefUnwindSafe for OperandError {}
