//! A region, with the IR hidden.

use std::fmt;

use placewise_program::graph::ValueId;
use placewise_program::{reference, region as ir};

use crate::{Body, DType, Fault, OperatorId, convert};

/// Work that runs as one step, with all sizes known. It reads whole values and writes whole values, each dense and
/// row-major. A clone is cheap enough for an executable to keep.
#[derive(Clone)]
#[repr(transparent)]
pub struct Region(ir::Region);

/// An input or an output of a [`Region`].
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Value<'a> {
    pub dtype: DType,
    pub shape: &'a [usize],
    /// Its bytes, if it is a weight or a constant. They are the same in every run, so they may be packed once.
    pub constant: Option<&'a [u8]>,
}

impl Value<'_> {
    /// Its size in bytes.
    pub fn byte_len(self) -> usize {
        self.shape.iter().product::<usize>() * self.dtype.size()
    }
}

impl Region {
    /// The values behind [`Slot::Input`](crate::Slot::Input), in order. Weights are among them.
    pub fn inputs(&self) -> impl ExactSizeIterator<Item = Value<'_>> {
        self.0.inputs.iter().map(|&value| self.value(value))
    }

    /// The values behind [`Slot::Output`](crate::Slot::Output), in order.
    pub fn outputs(&self) -> impl ExactSizeIterator<Item = Value<'_>> {
        self.0.outputs.iter().map(|&value| self.value(value))
    }

    /// What it computes. The description is made anew by each call.
    pub fn body(&self) -> Body {
        convert::body(&self.0)
    }

    /// Whether it is a scatter whose output is meant to take over the buffer of input 0, which is donated.
    pub fn is_in_place(&self) -> bool {
        self.0.is_in_place
    }

    /// The first of the program's operators that it came from, to be named in a [`Fault::Program`].
    pub fn operator(&self) -> OperatorId {
        self.0.sources()[0]
    }

    /// The bytes of each output, as the slow reference works them out from the bytes of each input. It defines what an
    /// executable must compute.
    pub fn evaluate(&self, inputs: &[&[u8]]) -> Result<Vec<Vec<u8>>, Fault> {
        let region = &self.0;
        let lengths = inputs.iter().map(|bytes| bytes.len());
        if !self.inputs().map(Value::byte_len).eq(lengths) {
            return Err(Fault::Failed(
                "the bytes are not those of the region's inputs".into(),
            ));
        }
        let given = |value| {
            let position = region.inputs.iter().position(|&input| input == value);
            position.map_or(&[][..], |at| inputs[at])
        };
        let results = reference::evaluate_nodes(&region.graph, region.nodes.iter().copied(), given);
        let results = results.map_err(|error| Fault::Program {
            operator: region.graph[error.node].source,
            cause: error.cause.into(),
        })?;
        Ok(region
            .outputs
            .iter()
            .map(|output| results[output].bytes().to_vec())
            .collect())
    }

    fn value(&self, value: ValueId) -> Value<'_> {
        let value = &self.0.graph[value];
        Value {
            dtype: value.dtype,
            shape: &value.shape,
            constant: value.constant().map(|tensor| tensor.bytes()),
        }
    }
}

// Only a crate that depends on `placewise-program` can name the IR, and so use these two.
#[doc(hidden)]
impl<'a> From<&'a ir::Region> for &'a Region {
    fn from(region: &'a ir::Region) -> Self {
        // SAFETY: `Region` is a transparent wrapper.
        unsafe { &*std::ptr::from_ref(region).cast() }
    }
}

#[doc(hidden)]
impl<'a> From<&'a Region> for &'a ir::Region {
    fn from(region: &'a Region) -> Self {
        &region.0
    }
}

impl fmt::Debug for Region {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.body().fmt(formatter)
    }
}
