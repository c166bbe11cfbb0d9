//! Buffers on the device. They have no addresses, so a span's base is its buffer's id.

use std::sync::Arc;

use placewise_contract::{Allocation, Fault, Span};

use super::context::{Context, lock};

/// A buffer whose memory is freed on drop, though cached bind groups may still name it.
pub(super) struct OwnedBuffer(pub wgpu::Buffer);

impl Drop for OwnedBuffer {
    fn drop(&mut self) {
        self.0.destroy();
    }
}

pub(super) struct WgpuAllocation {
    context: Arc<Context>,
    span: Span,
}

impl WgpuAllocation {
    pub fn new(context: &Arc<Context>, bytes: usize) -> Result<Self, Fault> {
        let buffer = OwnedBuffer(context.storage(bytes)?);
        let base = context.next_id();
        lock(&context.buffers).insert(base, Arc::new(buffer));
        Ok(Self {
            context: context.clone(),
            span: Span {
                base,
                offset: 0,
                bytes,
            },
        })
    }
}

// SAFETY: the span is the memory that this owns, which is freed only on drop.
unsafe impl Allocation for WgpuAllocation {
    fn span(&self) -> Span {
        self.span
    }
}

impl Drop for WgpuAllocation {
    fn drop(&mut self) {
        // The buffer is destroyed after the lock is released.
        let buffer = lock(&self.context.buffers).remove(&self.span.base);
        drop(buffer);
    }
}

impl Context {
    pub fn buffer_of(&self, span: Span) -> Result<Arc<OwnedBuffer>, Fault> {
        let buffer = lock(&self.buffers).get(&span.base).cloned();
        buffer.ok_or_else(|| Fault::Failed("a span is not in this device's memory".into()))
    }
}
