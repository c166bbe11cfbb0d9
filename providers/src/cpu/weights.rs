//! Weights packed into panels, shared by every executable that multiplies by them.

use std::sync::{Arc, Mutex, PoisonError, Weak};

use placewise_program::tensor::{Tensor, TensorId};
use rustc_hash::FxHashMap;

use super::HostAllocation;
use super::gemm::{Arithmetic, Gemm};
use super::stack::Stack;
use crate::contract::{Allocation, Fault, SetupKey};

/// What a packed matrix was made from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Recipe {
    tensor: TensorId,
    arithmetic: Arithmetic,
    offset: usize,
    strides: (isize, isize),
    depth: usize,
    columns: usize,
}

impl Recipe {
    /// For a stack that repeats one matrix of the tensor.
    pub fn new(tensor: &Tensor, gemm: Gemm, matrix: &Stack, depth: usize, columns: usize) -> Self {
        let (offset, strides) = (matrix.starts.offset, matrix.strides);
        Self {
            tensor: tensor.id(),
            arithmetic: gemm.arithmetic,
            offset,
            strides,
            depth,
            columns,
        }
    }

    pub fn key(&self) -> SetupKey {
        SetupKey::of(self)
    }
}

/// The packed matrices that some executable still holds. The last one to go frees the memory.
#[derive(Default)]
pub(super) struct PackedWeights(Mutex<FxHashMap<SetupKey, (Recipe, Weak<HostAllocation>)>>);

impl PackedWeights {
    pub fn has(&self, key: SetupKey) -> bool {
        let packed = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        packed
            .get(&key)
            .is_some_and(|(_, panels)| panels.strong_count() > 0)
    }

    /// The panels for a recipe, which was made from these same arguments.
    pub fn get(
        &self,
        recipe: Recipe,
        tensor: &Tensor,
        gemm: Gemm,
        matrix: &Stack,
    ) -> Result<Arc<HostAllocation>, Fault> {
        let lock = || self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let known = lock()
            .get(&recipe.key())
            .filter(|(other, _)| *other == recipe)
            .and_then(|(_, panels)| panels.upgrade());
        if let Some(panels) = known {
            return Ok(panels);
        }
        let panels = Arc::new(HostAllocation::new(
            gemm.stored_bytes(recipe.depth, recipe.columns),
        )?);
        let from = matrix.matrix_in(tensor.bytes().as_ptr().cast_mut(), 0);
        // SAFETY: an operand's view lies within its tensor, which is only read, and the panels are new.
        unsafe { gemm.store(from, recipe.depth, recipe.columns, panels.span().pointer()) };
        let mut packed = lock();
        if packed.len() == packed.capacity() {
            packed.retain(|_, (_, panels)| panels.strong_count() > 0);
        }
        packed.insert(recipe.key(), (recipe, Arc::downgrade(&panels)));
        Ok(panels)
    }
}
