//! Packed weights, shared by every executable that reads them in the same form.

use std::sync::{Arc, Mutex, PoisonError, Weak};

use placewise_cost_model::Work;
use placewise_program::region::{Region, Slot};
use placewise_program::tensor::{TensorId, View};
use rustc_hash::FxHashMap;

use super::gemm::{Gemm, StoredMatrix};
use super::{HostAllocation, prior};
use crate::contract::{Allocation, Fault, Setup, SetupKey};

/// The layout of a packed weight, with all that its contents depend on but the weight itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Form {
    Matrix(StoredMatrix),
    /// One matrix for each group of a convolution's filters, whose K is made of runs of `run_len` elements.
    Filters {
        matrix: StoredMatrix,
        run_len: usize,
    },
    Winograd(Gemm),
    Depthwise,
}

/// What a packed weight is made from.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Recipe {
    tensor: TensorId,
    view: View,
    form: Form,
}

/// A constant that a kernel reads in a layout of its own.
#[derive(Clone, Debug)]
pub(super) struct Packing {
    slot: Slot,
    recipe: Recipe,
    pub bytes: usize,
}

impl Packing {
    /// `None` unless the slot holds a constant.
    pub fn new(region: &Region, slot: Slot, view: View, form: Form, bytes: usize) -> Option<Self> {
        let tensor = region.value(slot)?.constant()?.id();
        Some(Self {
            slot,
            recipe: Recipe { tensor, view, form },
            bytes,
        })
    }

    pub fn setup(&self) -> Setup {
        Setup {
            key: SetupKey::of(&self.recipe),
            label: "pack weight",
            work: Work::new(prior::PACKING, self.bytes as f64, 0),
            resident_bytes: self.bytes as u64,
        }
    }
}

/// The packed weights that some executable still holds. The last one to go frees the memory.
#[derive(Default)]
pub(super) struct PackedWeights(Mutex<FxHashMap<SetupKey, (Recipe, Weak<HostAllocation>)>>);

impl PackedWeights {
    pub fn has(&self, key: SetupKey) -> bool {
        let packed = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        packed
            .get(&key)
            .is_some_and(|(_, memory)| memory.strong_count() > 0)
    }

    /// Finds a packed weight, or else has `pack` write it. `pack` gets the tensor's first byte and the new memory.
    pub fn get(
        &self,
        region: &Region,
        packing: Packing,
        pack: &dyn Fn(*mut u8, *mut u8),
    ) -> Result<Arc<HostAllocation>, Fault> {
        let lock = || self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let key = SetupKey::of(&packing.recipe);
        if let Some((recipe, memory)) = lock().get(&key)
            && *recipe == packing.recipe
            && let Some(memory) = memory.upgrade()
        {
            return Ok(memory);
        }
        let tensor = region.value(packing.slot).and_then(|value| value.constant());
        let tensor = tensor.ok_or_else(|| Fault::Prepare("only a constant can be packed".into()))?;
        let memory = Arc::new(HostAllocation::new(packing.bytes)?);
        pack(tensor.bytes().as_ptr().cast_mut(), memory.span().pointer());
        let mut packed = lock();
        if packed.len() == packed.capacity() {
            packed.retain(|_, (_, memory)| memory.strong_count() > 0);
        }
        packed.insert(key, (packing.recipe, Arc::downgrade(&memory)));
        Ok(memory)
    }
}
