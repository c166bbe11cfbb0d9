//! Owned bytes in some memory.

use std::sync::Arc;

use placewise_providers::contract::{Allocation, Fault, Span};

use super::Memory;
use super::pool::Block;

/// Bytes that may hold anything until they are written. In the host's memory they are aligned for every element.
pub(crate) struct Buffer {
    span: Span,
    owner: Owner,
}

enum Owner {
    /// Only the vector's capacity is used.
    Heap { _words: Vec<u64> },
    Pooled {
        memory: Arc<Memory>,
        block: Option<Block>,
    },
    /// Host memory that a device copies from with no staging.
    Pinned { _allocation: Box<dyn Allocation> },
    /// A device's memory that the embedder allocated, so that it counts against no limit.
    Borrowed {
        memory: Arc<Memory>,
        _owner: Box<dyn Send + Sync>,
    },
    /// The buffer of a donated tensor, which an output may take over.
    Shared(Arc<Buffer>),
}

impl Buffer {
    #[inline]
    pub fn on_heap(bytes: usize) -> Result<Self, Fault> {
        let mut words = Vec::<u64>::new();
        words
            .try_reserve_exact(bytes.div_ceil(8))
            .map_err(|_| Fault::OutOfMemory { bytes })?;
        let span = Span {
            base: words.as_mut_ptr().expose_provenance(),
            offset: 0,
            bytes,
        };
        Ok(Self {
            span,
            owner: Owner::Heap { _words: words },
        })
    }

    pub(super) fn pooled(memory: Arc<Memory>, block: Block, bytes: usize) -> Self {
        Self {
            span: block.span.part(0, bytes),
            owner: Owner::Pooled {
                memory,
                block: Some(block),
            },
        }
    }

    pub fn pinned(allocation: Box<dyn Allocation>, bytes: usize) -> Self {
        Self {
            span: allocation.span().part(0, bytes),
            owner: Owner::Pinned {
                _allocation: allocation,
            },
        }
    }

    /// # Safety
    ///
    /// The span is in a device's `memory`, is aligned, and is valid for as long as `owner` lives.
    pub unsafe fn borrowed(memory: Arc<Memory>, span: Span, owner: Box<dyn Send + Sync>) -> Self {
        Self {
            span,
            owner: Owner::Borrowed {
                memory,
                _owner: owner,
            },
        }
    }

    pub fn shared(whole: Arc<Self>) -> Self {
        Self {
            span: whole.span,
            owner: Owner::Shared(whole),
        }
    }

    /// What a [shared](Self::shared) buffer shares.
    pub fn as_shared(&self) -> Option<&Arc<Self>> {
        match &self.owner {
            Owner::Shared(whole) => Some(whole),
            _ => None,
        }
    }

    pub fn into_shared(self) -> Arc<Self> {
        self.as_shared().cloned().unwrap_or_else(|| Arc::new(self))
    }

    #[inline]
    pub fn span(&self) -> Span {
        self.span
    }

    /// Keeps only its first bytes. It frees none.
    pub fn truncate(&mut self, bytes: usize) {
        self.span = self.span.part(0, bytes);
    }

    #[inline]
    pub fn is_pinned(&self) -> bool {
        match &self.owner {
            Owner::Shared(whole) => whole.is_pinned(),
            owner => matches!(owner, Owner::Pinned { .. }),
        }
    }

    /// The device memory that holds it, or `None` for the host's.
    #[inline]
    pub fn device_memory(&self) -> Option<&Arc<Memory>> {
        match &self.owner {
            Owner::Pooled { memory, .. } if !memory.is_host() => Some(memory),
            Owner::Borrowed { memory, .. } => Some(memory),
            Owner::Shared(whole) => whole.device_memory(),
            _ => None,
        }
    }
}

impl Drop for Owner {
    #[inline]
    fn drop(&mut self) {
        if let Self::Pooled { memory, block } = self
            && let Some(block) = block.take()
        {
            memory.give_back(block);
        }
    }
}
