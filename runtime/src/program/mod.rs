//! Programs, loaded or built.

mod builder;
pub(crate) mod load;

use std::fmt;
use std::path::Path;
use std::sync::Arc;

pub use builder::{ProgramBuilder, Window};
pub use placewise_program::builder::Var;
pub use placewise_program::onnx::Attribute;
use placewise_program::source::{self, ValueInfo};
pub use placewise_program::source::{Dim, Header};

use crate::{DType, Error, Operator, Result, TensorView};

/// An array program whose sizes may be symbols. It belongs to no engine, and clones share its weights.
#[derive(Clone)]
pub struct Program(source::Program, Arc<[Operator]>);

/// One of a program's inputs or outputs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Port(ValueInfo);

impl Program {
    /// Reads an ONNX model, and any weights that it keeps in files in its folder. A model with operators or types
    /// that cannot be run is refused, with all of them listed; [`Engine::load`](crate::Engine::load) may take it.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        load::from_path(None, path.as_ref())
    }

    /// Reads an ONNX model that holds all its weights.
    pub fn from_bytes(bytes: impl Into<Vec<u8>>) -> Result<Self> {
        load::from_bytes(bytes.into())
    }

    /// Starts a program that is built in code.
    pub fn builder() -> ProgramBuilder {
        ProgramBuilder::default()
    }

    #[cfg(feature = "internal")]
    #[doc(hidden)]
    pub fn internal(&self) -> &source::Program {
        &self.0
    }

    pub(crate) fn source(&self) -> &source::Program {
        &self.0
    }

    /// The embedder's operators, by the numbers of the program's opaque primitives.
    pub(crate) fn operators(&self) -> &Arc<[Operator]> {
        &self.1
    }

    /// The program with these outputs or intermediate values as its outputs.
    pub(crate) fn with_outputs(&self, names: &[&str]) -> Result<Self> {
        Ok(Self(
            self.0.select_outputs(names).map_err(Error::options)?,
            self.1.clone(),
        ))
    }

    fn plain(source: source::Program) -> Self {
        Self(source, Arc::default())
    }

    /// The inputs that each call must give, in order.
    pub fn inputs(&self) -> Vec<Port> {
        ports(self.0.inputs())
    }

    /// The inputs that have a default. Each is a constant unless [`with_supplied`](Self::with_supplied) names it.
    pub fn optional_inputs(&self) -> Vec<Port> {
        ports(self.0.optional_inputs())
    }

    /// The outputs, in order.
    pub fn outputs(&self) -> Vec<Port> {
        ports(self.0.outputs())
    }

    /// The model's own entries, and its `producer`, `graph`, `description` and `opset` where it has them.
    pub fn metadata(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0
            .metadata()
            .iter()
            .map(|(key, value)| (key.as_str(), value.as_str()))
    }

    /// The descriptive fields of its file, each by itself.
    pub fn header(&self) -> &Header {
        self.0.header()
    }

    /// Each type of operator that it uses, such as `MatMul`, with how many there are, in the order of their names.
    pub fn operator_counts(&self) -> Vec<(String, usize)> {
        let counts = self.0.operator_counts().into_iter();
        counts
            .map(|(operator, count)| (operator.to_string(), count))
            .collect()
    }

    /// The named weights.
    pub fn parameters(&self) -> impl Iterator<Item = (&str, TensorView<'_>)> {
        self.0
            .parameters()
            .map(|(name, tensor)| (name, TensorView::of_constant(tensor)))
    }

    /// Replaces a named weight with a copy of `value`, which has its type and shape. Functions that were compiled
    /// before keep the old one.
    pub fn set_parameter(&mut self, name: &str, value: &TensorView<'_>) -> Result<()> {
        self.0 = self
            .0
            .with_parameter(name, value.to_constant()?)
            .map_err(Error::input)?;
        Ok(())
    }

    /// The program with these optional inputs appended to its required ones.
    pub fn with_supplied(&self, names: &[&str]) -> Result<Self> {
        Ok(Self(
            self.0.with_supplied(names).map_err(Error::input)?,
            self.1.clone(),
        ))
    }
}

fn ports(infos: &[ValueInfo]) -> Vec<Port> {
    infos.iter().cloned().map(Port).collect()
}

impl fmt::Debug for Program {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(formatter)
    }
}

impl Port {
    /// Its name.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// The type of its elements. That of an input is always known.
    pub fn dtype(&self) -> Option<DType> {
        self.0.dtype
    }

    /// Its size along each axis, or `None` if even the number of axes is unknown.
    pub fn dims(&self) -> Option<&[Dim]> {
        self.0.dims.as_deref()
    }
}

/// Such as `` `x` (f32 [batch, 784]) ``.
impl fmt::Display for Port {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(formatter)
    }
}
