//! Weights packed as GEMM's B operand, shared by every executable that multiplies by them.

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
    k: usize,
    columns: usize,
}

impl Recipe {
    /// For a stack that repeats one matrix of the tensor.
    pub fn new(tensor: &Tensor, gemm: Gemm, matrix: &Stack, k: usize, columns: usize) -> Self {
        let (offset, strides) = (matrix.starts.offset, matrix.strides);
        Self {
            tensor: tensor.id(),
            arithmetic: gemm.arithmetic,
            offset,
            strides,
            k,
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
            .is_some_and(|(_, packed_b)| packed_b.strong_count() > 0)
    }

    /// The packed B for a recipe, which was made from these same arguments.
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
            .and_then(|(_, packed_b)| packed_b.upgrade());
        if let Some(packed_b) = known {
            return Ok(packed_b);
        }
        let packed_b = Arc::new(HostAllocation::new(gemm.stored_bytes(recipe.k, recipe.columns))?);
        let from = matrix.matrix_in(tensor.bytes().as_ptr().cast_mut(), 0);
        // SAFETY: an operand's view lies within its tensor, which is only read, and the packed B is new.
        unsafe { gemm.store(from, recipe.k, recipe.columns, packed_b.span().pointer()) };
        let mut packed = lock();
        if packed.len() == packed.capacity() {
            packed.retain(|_, (_, packed_b)| packed_b.strong_count() > 0);
        }
        packed.insert(recipe.key(), (recipe, Arc::downgrade(&packed_b)));
        Ok(packed_b)
    }
}
