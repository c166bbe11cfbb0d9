//! Why a primitive could not be built or evaluated.

use crate::tensor::DType;

/// A fault of one primitive. The caller adds the source operator that it came from.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ProgramError {
    /// Operands whose shapes, types or attributes do not go together.
    #[error("{0}")]
    Invalid(String),
    #[error("a {dtype} tensor of shape {shape:?} does not fit in memory")]
    TooLarge { dtype: DType, shape: Vec<usize> },
    #[error("index {index} is out of range for an axis of size {extent}")]
    IndexOutOfRange { index: i64, extent: usize },
    /// It is no fault of the program's: the caller pads to more, or not at all.
    #[error("a padded axis needs room for {size} positions")]
    CapacityExceeded { symbol: usize, size: usize },
}

impl ProgramError {
    pub fn invalid(cause: impl Into<String>) -> Self {
        Self::Invalid(cause.into())
    }
}
