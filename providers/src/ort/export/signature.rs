//! How a region's buffers meet its model.

use placewise_program::graph::{IndexedAxis, MapOp, Primitive, SourceId};
use placewise_program::reference::{self, Input, resolve_index};
use placewise_program::tensor::{DType, Scalar, Tensor, View};

use super::Term;
use crate::contract::Fault;

pub struct Signature {
    pub inputs: Vec<(Feed, Term)>,
    /// The region's outputs, then one for each of `output_checks`.
    pub outputs: Vec<Term>,
    /// Each with the position of the region's input that holds the indices.
    pub input_checks: Vec<(usize, Check)>,
    pub output_checks: Vec<Check>,
}

/// What one of the model's inputs is given.
pub enum Feed {
    /// This position of the region's inputs.
    Whole(usize),
    /// A view of one, which the host casts.
    Converted {
        position: usize,
        from: DType,
        view: View,
    },
}

/// Indices that the host must find in range.
pub struct Check {
    pub(super) dtype: DType,
    pub(super) view: View,
    pub(super) axis: IndexedAxis,
    pub(super) operator: SourceId,
}

impl Feed {
    /// Among the region's inputs.
    pub fn position(&self) -> usize {
        let (Self::Whole(position) | Self::Converted { position, .. }) = *self;
        position
    }

    /// What to give for `term` in place of the region's input, whose bytes these are.
    pub fn converted(&self, bytes: &[u8], term: &Term) -> Result<Option<Tensor>, Fault> {
        let Self::Converted { from, view, .. } = self else {
            return Ok(None);
        };
        let (cast, input) = (
            Primitive::Map(MapOp::Cast),
            Input {
                bytes,
                dtype: *from,
                view,
            },
        );
        Tensor::build(term.dtype, &term.shape, |output| {
            reference::evaluate(&cast, &[input], term.dtype, &term.shape, output)
        })
        .map(Some)
        .map_err(|_| Fault::OutOfMemory {
            bytes: view.len() * term.dtype.size(),
        })
    }
}

impl Check {
    pub fn apply(&self, bytes: &[u8]) -> Result<(), Fault> {
        let mut indices = self
            .view
            .offsets()
            .map(|offset| Scalar::read(self.dtype, bytes, offset).to_i128() as i64);
        indices
            .try_for_each(|index| resolve_index(index, self.axis).map(drop))
            .map_err(|cause| Fault::Program {
                operator: self.operator,
                cause: cause.into(),
            })
    }
}
