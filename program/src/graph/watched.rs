//! What a graph that is being built notes for its gradients.

use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::smallvec;

use super::{GraphBuilder, MapOp, Operand, Primitive, ValueId};
use crate::ProgramError;

#[derive(Default)]
pub(super) struct Watched {
    /// For each copy that [`GraphBuilder::watch`] has made, the value that it copies.
    originals: FxHashMap<ValueId, ValueId>,
    detached: FxHashSet<ValueId>,
}

impl Watched {
    pub fn original(&self, value: ValueId) -> ValueId {
        self.originals.get(&value).copied().unwrap_or(value)
    }
}

impl GraphBuilder<'_> {
    /// A copy to take a gradient with respect to. Nothing folds through it, and its readers can be told from those of
    /// the original. The finished graph reads the original in its place.
    pub(crate) fn watch(&mut self, operand: &Operand) -> Result<Operand, ProgramError> {
        if operand.view.is_empty() || !operand.dtype.is_float() {
            return Ok(operand.clone());
        }
        let dense = self.dense(operand)?;
        let original = self.watched.original(dense.value);
        let copy = self.add_node(
            Primitive::Map(MapOp::Cast),
            smallvec![dense],
            operand.dtype,
            operand.shape(),
        );
        self.watched.originals.insert(copy.value, original);
        Ok(copy)
    }

    pub(crate) fn is_watched(&self, value: ValueId) -> bool {
        self.watched.originals.contains_key(&value)
    }

    /// Lets no gradient pass through a value, since its parts would cancel.
    pub(crate) fn detach(&mut self, value: ValueId) {
        self.watched.detached.insert(value);
    }

    pub(crate) fn is_detached(&self, value: ValueId) -> bool {
        self.watched.detached.contains(&value)
    }
}
