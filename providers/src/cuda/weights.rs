//! Constant weights in the order that a kernel reads them, shared by every executable that does.

use std::sync::{Arc, Mutex, PoisonError, Weak};

use placewise_program::tensor::{DType, Tensor, TensorId, View};
use rustc_hash::FxHashMap;

use super::context::{Context, DeviceMemory};
use crate::contract::{Allocation, Fault, SetupKey, Span};

/// A dense copy of a view of a constant.
#[derive(Clone, Debug)]
pub struct PackedWeight {
    pub tensor: Tensor,
    pub view: View,
    /// The type of the copy.
    pub dtype: DType,
}

/// The packed weights that some executable still holds. The last one to go frees the memory.
#[derive(Default)]
pub struct PackedWeights(Mutex<FxHashMap<SetupKey, Entry>>);

struct Entry {
    tensor: TensorId,
    view: View,
    dtype: DType,
    memory: Weak<DeviceMemory>,
}

impl PackedWeight {
    pub fn key(&self) -> SetupKey {
        SetupKey::of(&(self.tensor.id(), &self.view, self.dtype))
    }

    pub fn bytes(&self) -> usize {
        self.view.len() * self.dtype.size()
    }

    fn upload(&self, context: &Arc<Context>) -> Result<DeviceMemory, Fault> {
        let (size, stored) = (self.dtype.size(), self.tensor.bytes());
        let mut packed = Vec::new();
        let bytes = self.bytes();
        packed
            .try_reserve_exact(bytes)
            .map_err(|_| Fault::OutOfMemory { bytes })?;
        packed.resize(bytes, 0);
        for (element, offset) in packed.chunks_exact_mut(size).zip(self.view.offsets()) {
            if self.dtype == self.tensor.dtype() {
                element.copy_from_slice(&stored[offset * size..][..size]);
            } else {
                self.tensor.get(offset).cast(self.dtype).write(element, 0);
            }
        }
        let memory = DeviceMemory::new(context, bytes)?;
        // SAFETY: the spans have one length, and both outlive the wait that follows.
        let queued = unsafe { context.upload(Span::of(&packed), memory.span()) };
        queued.and(context.synchronize()).map(|()| memory)
    }
}

impl PackedWeights {
    pub fn has(&self, key: SetupKey) -> bool {
        let entries = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        entries
            .get(&key)
            .is_some_and(|entry| entry.memory.strong_count() > 0)
    }

    /// The context must be current.
    pub fn get(&self, context: &Arc<Context>, weight: &PackedWeight) -> Result<Arc<DeviceMemory>, Fault> {
        let lock = || self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let find = |entries: &FxHashMap<SetupKey, Entry>| {
            let entry = entries.get(&weight.key())?;
            let is_same = entry.tensor == weight.tensor.id()
                && entry.view == weight.view
                && entry.dtype == weight.dtype;
            entry.memory.upgrade().filter(|_| is_same)
        };
        if let Some(memory) = find(&lock()) {
            return Ok(memory);
        }
        let memory = Arc::new(weight.upload(context)?);
        let mut entries = lock();
        // Another thread may have packed it meanwhile, and the runtime has counted only one copy.
        if let Some(memory) = find(&entries) {
            return Ok(memory);
        }
        if entries.len() == entries.capacity() {
            entries.retain(|_, entry| entry.memory.strong_count() > 0);
        }
        let entry = Entry {
            tensor: weight.tensor.id(),
            view: weight.view.clone(),
            dtype: weight.dtype,
            memory: Arc::downgrade(&memory),
        };
        entries.insert(weight.key(), entry);
        Ok(memory)
    }
}
