//! What stays in a memory between calls, shared by every plan of every program that needs it.

use std::sync::{Arc, Weak};

use placewise_program::tensor::{Tensor, TensorId};
use placewise_providers::contract::{Fault, SetupKey, Span};
use rustc_hash::FxHashMap;

use super::{Buffer, Memory};
use crate::lock;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum ResidentKey {
    Weight(TensorId),
    Setup(SetupKey),
}

/// It lives as long as a plan holds it.
pub(crate) enum Resident {
    Weight(Buffer),
    /// Bytes that a provider allocated for itself, which count against the limit too.
    Reserved {
        memory: Arc<Memory>,
        bytes: usize,
    },
}

pub(super) type Residents = FxHashMap<ResidentKey, Weak<Resident>>;

impl Resident {
    pub fn span(&self) -> Span {
        match self {
            Self::Weight(buffer) => buffer.span(),
            Self::Reserved { .. } => Span::default(),
        }
    }
}

impl Drop for Resident {
    fn drop(&mut self) {
        if let Self::Reserved { memory, bytes } = self {
            memory.release(*bytes);
        }
    }
}

impl Memory {
    pub fn holds(&self, key: ResidentKey) -> bool {
        lock(&self.residents)
            .get(&key)
            .is_some_and(|resident| resident.strong_count() > 0)
    }

    /// The weight's copy on this device, uploaded now if there is none.
    pub fn weight(self: &Arc<Self>, tensor: &Tensor) -> Result<Arc<Resident>, Fault> {
        self.share(ResidentKey::Weight(tensor.id()), || {
            self.upload(tensor.bytes()).map(Resident::Weight)
        })
    }

    /// Counts what a set-up leaves here.
    pub fn reserve_for(self: &Arc<Self>, setup: SetupKey, bytes: usize) -> Result<Arc<Resident>, Fault> {
        self.share(ResidentKey::Setup(setup), || {
            self.reserve(bytes).map(|()| Resident::Reserved {
                memory: self.clone(),
                bytes,
            })
        })
    }

    fn share(
        &self,
        key: ResidentKey,
        make: impl FnOnce() -> Result<Resident, Fault>,
    ) -> Result<Arc<Resident>, Fault> {
        // The lock is held while it is made, so that two threads never upload the same weight.
        let mut residents = lock(&self.residents);
        if let Some(resident) = residents.get(&key).and_then(Weak::upgrade) {
            return Ok(resident);
        }
        if residents.len() == residents.capacity() {
            residents.retain(|_, resident| resident.strong_count() > 0);
        }
        let resident = Arc::new(make()?);
        residents.insert(key, Arc::downgrade(&resident));
        Ok(resident)
    }
}
