//! One memory's accounts, and its idle buffers.

use std::collections::VecDeque;

use placewise_providers::contract::{Allocation, Span};

/// The most idle buffers that one memory keeps.
const MOST_IDLE: usize = 512;
/// They may take this much, or a few times the largest of them if that is more.
const ALWAYS_IDLE_BYTES: usize = 256 << 20;

/// What an engine holds in one memory.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct MemoryUse {
    /// The device whose memory it is.
    pub device: String,
    /// Bytes in weights, tensors and running calls.
    pub used_bytes: u64,
    /// Bytes kept for later calls.
    pub pooled_bytes: u64,
    /// The most that was ever in use at once.
    pub peak_used_bytes: u64,
    /// The most that was ever allocated at once, the pool included.
    pub peak_bytes: u64,
}

/// An allocation, with the bytes that it is counted as.
pub(super) struct Block {
    pub span: Span,
    capacity: usize,
    _allocation: Box<dyn Allocation>,
}

impl Block {
    pub fn new(allocation: Box<dyn Allocation>, capacity: usize) -> Self {
        Self {
            span: allocation.span(),
            capacity,
            _allocation: allocation,
        }
    }
}

/// Sizes are rounded up by an eighth at most, so that a stream of new shapes finds idle buffers that fit.
pub(crate) fn capacity_for(bytes: usize, is_tight: bool) -> usize {
    let step = if is_tight {
        0
    } else {
        bytes.checked_next_power_of_two().unwrap_or(0) / 16
    };
    bytes
        .max(1)
        .checked_next_multiple_of(step.max(Span::ALIGNMENT))
        .unwrap_or(usize::MAX)
}

#[derive(Default)]
pub(super) struct Ledger {
    /// The oldest first.
    idle: VecDeque<Block>,
    idle_bytes: usize,
    used_bytes: usize,
    peak_used_bytes: usize,
    peak_bytes: usize,
    largest_block: usize,
}

impl Ledger {
    /// The idle block that fits best. Of equals it takes the newest, which is still in the caches and has the
    /// address that captured work expects.
    pub fn reuse(&mut self, least: usize, most: usize) -> Option<Block> {
        let mut best: Option<(usize, usize)> = None;
        for (position, block) in self.idle.iter().enumerate().rev() {
            if (least..=most).contains(&block.capacity) && best.is_none_or(|(_, size)| block.capacity < size)
            {
                best = Some((position, block.capacity));
                if block.capacity == least {
                    break;
                }
            }
        }
        let block = self.idle.remove(best?.0)?;
        self.idle_bytes -= block.capacity;
        self.count(block.capacity);
        Some(block)
    }

    /// Counts new bytes if they fit under the limit, freeing idle blocks to make them fit.
    pub fn reserve(&mut self, bytes: usize, limit: usize) -> bool {
        let Some(room) = limit.checked_sub(self.used_bytes.saturating_add(bytes)) else {
            return false;
        };
        // Idle blocks were passed over, so the shapes have moved on: keep no more than was once needed.
        self.shrink(room.min(self.peak_used_bytes));
        self.count(bytes);
        true
    }

    fn count(&mut self, bytes: usize) {
        self.used_bytes += bytes;
        self.peak_used_bytes = self.peak_used_bytes.max(self.used_bytes);
        self.peak_bytes = self.peak_bytes.max(self.used_bytes + self.idle_bytes);
    }

    pub fn release(&mut self, bytes: usize) {
        self.used_bytes -= bytes;
    }

    pub fn give_back(&mut self, block: Block, is_kept: bool) {
        self.used_bytes -= block.capacity;
        if is_kept {
            self.idle_bytes += block.capacity;
            self.largest_block = self.largest_block.max(block.capacity);
            self.idle.push_back(block);
            self.shrink(ALWAYS_IDLE_BYTES.max(self.largest_block.saturating_mul(4)));
        }
    }

    pub fn trim(&mut self) -> bool {
        let had_any = !self.idle.is_empty();
        self.shrink(0);
        had_any
    }

    fn shrink(&mut self, most_bytes: usize) {
        while self.idle_bytes > most_bytes || self.idle.len() > MOST_IDLE {
            self.idle_bytes -= self.idle.pop_front().map_or(0, |block| block.capacity);
        }
    }

    pub fn usage(&self, device: &str) -> MemoryUse {
        MemoryUse {
            device: device.to_owned(),
            used_bytes: self.used_bytes as u64,
            pooled_bytes: self.idle_bytes as u64,
            peak_used_bytes: self.peak_used_bytes as u64,
            peak_bytes: self.peak_bytes as u64,
        }
    }
}
