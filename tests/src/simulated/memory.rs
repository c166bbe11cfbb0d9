//! The simulated device's memory.

use std::collections::HashMap;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use placewise_providers::contract::{Allocation, Fault, Span};

use super::Simulated;
use crate::harness::POISON;

/// No process has memory here, so using a handle as an address crashes at once.
const FIRST_HANDLE: usize = 1 << (usize::BITS - 2);

/// Devices count together, so that a handle says whose memory it is.
static NEXT_HANDLE: AtomicUsize = AtomicUsize::new(0);

type Block = Arc<Mutex<Vec<u8>>>;

pub(super) type Blocks = HashMap<usize, Block>;

struct Owned {
    device: Simulated,
    span: Span,
}

/// A span that queued work will touch. It keeps device memory alive, as a stream-ordered free does.
pub(super) enum Place {
    Host(Span),
    Device(Block, Span),
}

pub(super) fn allocate(device: &Simulated, bytes: usize) -> Result<Box<dyn Allocation>, Fault> {
    assert!(bytes > 0, "the contract has no empty allocations");
    let mut state = device.fault_point()?;
    let counters = &mut state.counters;
    if bytes > device.0.settings.capacity_bytes - counters.live_bytes {
        return Err(Fault::OutOfMemory { bytes });
    }
    counters.allocations += 1;
    counters.live_bytes += bytes;
    counters.peak_bytes = counters.peak_bytes.max(counters.live_bytes);
    let span = Span {
        base: FIRST_HANDLE + NEXT_HANDLE.fetch_add(1, Relaxed) * Span::ALIGNMENT,
        offset: 0,
        bytes,
    };
    state
        .blocks
        .insert(span.base, Arc::new(Mutex::new(vec![POISON; bytes])));
    Ok(Box::new(Owned {
        device: device.clone(),
        span,
    }))
}

// SAFETY: the span is the memory that this owns, which is freed only on drop.
unsafe impl Allocation for Owned {
    fn span(&self) -> Span {
        self.span
    }
}

impl Drop for Owned {
    fn drop(&mut self) {
        let mut state = self.device.state();
        state.blocks.remove(&self.span.base);
        state.counters.live_bytes -= self.span.bytes;
    }
}

struct Pinned {
    device: Simulated,
    span: Span,
}

pub(super) fn pin(device: &Simulated, span: Span) -> Box<dyn Allocation> {
    device.state().counters.pinned_bytes += span.bytes;
    Box::new(Pinned {
        device: device.clone(),
        span,
    })
}

// SAFETY: the span never changes, and whoever pinned it keeps it valid.
unsafe impl Allocation for Pinned {
    fn span(&self) -> Span {
        self.span
    }
}

impl Drop for Pinned {
    fn drop(&mut self) {
        self.device.state().counters.pinned_bytes -= self.span.bytes;
    }
}

impl Place {
    pub fn on_peer(device: &Simulated, span: Span) -> Self {
        let mut peers = device.0.settings.peers.iter();
        let peer = peers.find(|peer| peer.state().blocks.contains_key(&span.base));
        Self::on_device(peer.expect("the span is not a peer's memory"), span)
    }

    pub fn on_host(span: Span) -> Self {
        assert!(
            span.base < FIRST_HANDLE,
            "device memory was given where the host's was due"
        );
        Self::Host(span)
    }

    pub fn on_device(device: &Simulated, span: Span) -> Self {
        let block = device.state().blocks.get(&span.base).cloned();
        Self::Device(
            block.expect("the span is not live memory of the simulated device"),
            span,
        )
    }

    pub fn read(&self) -> Vec<u8> {
        match self {
            // SAFETY: whoever queued the work promised that the span stays valid until it has been waited for.
            Self::Host(span) => unsafe { span.as_slice() }.to_vec(),
            Self::Device(block, span) => block.lock().unwrap()[span.offset..][..span.bytes].to_vec(),
        }
    }

    pub fn write(&self, bytes: &[u8]) {
        match self {
            // SAFETY: as for `read`, and nothing else touches a target until then.
            Self::Host(span) => unsafe { span.as_mut_slice() }.copy_from_slice(bytes),
            Self::Device(block, span) => {
                block.lock().unwrap()[span.offset..][..span.bytes].copy_from_slice(bytes)
            }
        }
    }
}
