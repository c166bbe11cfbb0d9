//! Buffers on the device. They have no addresses, so a span's base is its buffer's number.

use std::sync::Arc;

use super::context::{Context, lock};
use crate::contract::{Allocation, Fault, Span};

/// A buffer whose memory is freed on drop, though cached bind groups may still name it.
pub(super) struct Block(pub wgpu::Buffer);

impl Drop for Block {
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
        let (block, base) = (Block(context.storage(bytes)?), context.fresh_number());
        lock(&context.blocks).insert(base, Arc::new(block));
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
        let block = lock(&self.context.blocks).remove(&self.span.base);
        drop(block);
    }
}

impl Context {
    pub fn block(&self, span: Span) -> Result<Arc<Block>, Fault> {
        let block = lock(&self.blocks).get(&span.base).cloned();
        block.ok_or_else(|| Fault::Failed("a span is not in this device's memory".into()))
    }
}
