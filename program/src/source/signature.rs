//! What a program says about its inputs and outputs.

use std::fmt;
use std::sync::Arc;

use crate::tensor::DType;

/// The size of one axis, as far as it is known before a call.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Dim {
    /// Always this size.
    Fixed(usize),
    /// Any size, the same wherever the inputs use this name.
    Symbol(Arc<str>),
    /// Any size.
    Unknown,
}

/// An input or an output.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ValueInfo {
    pub name: Arc<str>,
    /// Always known for a model's inputs. `None` for an intermediate value.
    pub dtype: Option<DType>,
    /// `None` if even the number of axes is unknown.
    pub dims: Option<Vec<Dim>>,
}

impl From<usize> for Dim {
    fn from(size: usize) -> Self {
        Self::Fixed(size)
    }
}

impl From<&str> for Dim {
    fn from(symbol: &str) -> Self {
        Self::Symbol(symbol.into())
    }
}

impl fmt::Display for Dim {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Fixed(size) => write!(formatter, "{size}"),
            Self::Symbol(name) => formatter.write_str(name),
            Self::Unknown => formatter.write_str("?"),
        }
    }
}

/// Such as `[batch, 784]`.
pub(crate) fn describe_dims(dims: &[Dim]) -> String {
    format!(
        "[{}]",
        dims.iter().map(Dim::to_string).collect::<Vec<_>>().join(", ")
    )
}

/// Such as `` `x` (f32 [batch, 784]) ``.
impl fmt::Display for ValueInfo {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "`{}`", self.name)?;
        match (self.dtype, &self.dims) {
            (Some(dtype), Some(dims)) => write!(formatter, " ({dtype} {})", describe_dims(dims)),
            (Some(dtype), None) => write!(formatter, " ({dtype})"),
            (None, _) => Ok(()),
        }
    }
}
