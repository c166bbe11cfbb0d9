//! What stays in a memory between calls, shared by every plan of every program that needs it.

use std::sync::{Arc, Mutex, Weak};

use placewise_program::tensor::{Tensor, TensorId};
use placewise_providers::contract::{Allocation, Fault, SetupKey, Span};
use rustc_hash::FxHashMap;

use super::{Buffer, Memory};
use crate::sync::{SingleFlight, lock};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum ResidentKey {
    Weight(TensorId),
    Pinned(TensorId),
    Setup(SetupKey),
}

/// It lives as long as a plan holds it.
pub(crate) enum Resident {
    Weight(Buffer),
    /// A weight on the host that this memory's device streams. It is unpinned before it is freed.
    Pinned {
        _pin: Option<Box<dyn Allocation>>,
        _weight: Tensor,
    },
    /// Bytes that a provider allocated for itself, which count against the limit too.
    Reserved {
        memory: Arc<Memory>,
        bytes: usize,
    },
}

#[derive(Default)]
pub(super) struct Residents {
    known: Mutex<FxHashMap<ResidentKey, Weak<Resident>>>,
    /// Keeps two threads from uploading the same weight.
    being_made: SingleFlight<ResidentKey>,
}

impl Resident {
    pub fn span(&self) -> Span {
        match self {
            Self::Weight(buffer) => buffer.span(),
            Self::Pinned { .. } | Self::Reserved { .. } => Span::default(),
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

impl Residents {
    fn get_or_make(
        &self,
        key: ResidentKey,
        make: impl FnOnce() -> Result<Resident, Fault>,
    ) -> Result<Arc<Resident>, Fault> {
        let _claim = self.being_made.claim(key);
        if let Some(resident) = lock(&self.known).get(&key).and_then(Weak::upgrade) {
            return Ok(resident);
        }
        let resident = Arc::new(make()?);
        let mut known = lock(&self.known);
        if known.len() == known.capacity() {
            known.retain(|_, resident| resident.strong_count() > 0);
        }
        known.insert(key, Arc::downgrade(&resident));
        Ok(resident)
    }
}

impl Memory {
    pub fn holds(&self, key: ResidentKey) -> bool {
        lock(&self.residents.known)
            .get(&key)
            .is_some_and(|resident| resident.strong_count() > 0)
    }

    /// Keeps what is here already from being freed.
    pub fn keep(&self, key: ResidentKey) -> Option<Arc<Resident>> {
        lock(&self.residents.known).get(&key)?.upgrade()
    }

    /// Pins a weight where it lies on the host, if this memory's device can.
    pub fn pin(&self, tensor: &Tensor) -> Result<Arc<Resident>, Fault> {
        self.residents.get_or_make(ResidentKey::Pinned(tensor.id()), || {
            Ok(Resident::Pinned {
                // SAFETY: the next field keeps the bytes alive, and is dropped later.
                _pin: unsafe { self.device.pin(Span::of(tensor.bytes())) },
                _weight: tensor.clone(),
            })
        })
    }

    /// The weight's copy in this memory, uploaded now if there is none.
    pub fn weight(self: &Arc<Self>, tensor: &Tensor) -> Result<Arc<Resident>, Fault> {
        let upload = || self.upload(tensor.bytes()).map(Resident::Weight);
        self.residents
            .get_or_make(ResidentKey::Weight(tensor.id()), upload)
    }

    /// Counts the bytes that a set-up leaves in this memory.
    pub fn reserve_for(self: &Arc<Self>, setup: SetupKey, bytes: usize) -> Result<Arc<Resident>, Fault> {
        self.residents.get_or_make(ResidentKey::Setup(setup), || {
            self.reserve(bytes)?;
            Ok(Resident::Reserved {
                memory: self.clone(),
                bytes,
            })
        })
    }
}
