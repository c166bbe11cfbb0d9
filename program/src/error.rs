//! Why a primitive could not be built or evaluated.

use std::sync::Arc;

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
    /// The embedder's own code has refused its operands.
    #[error("{}", .0.0)]
    Refused(SharedError),
}

/// An error that equals only its own clones.
#[derive(Clone, Debug)]
pub struct SharedError(pub Arc<dyn std::error::Error + Send + Sync>);

impl PartialEq for SharedError {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for SharedError {}

impl ProgramError {
    pub fn invalid(cause: impl Into<String>) -> Self {
        Self::Invalid(cause.into())
    }
}
