//! One memory's idle buffers, and the count of its bytes in use.

use std::collections::VecDeque;
use std::ops::RangeInclusive;

use placewise_providers::contract::{Allocation, Span};

/// The most idle buffers that one memory keeps.
const MAX_IDLE_BLOCKS: usize = 512;
/// Idle buffers may take this much, or four times the largest of them if that is more.
const IDLE_BYTES: usize = 256 << 20;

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

/// The capacity that is allocated for a size. It is larger by an eighth at most, so that a stream of new shapes finds
/// idle buffers that fit. Under a limit it is only aligned.
pub(crate) fn size_class(bytes: usize, is_limited: bool) -> usize {
    let step = if is_limited {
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
pub(super) struct Pool {
    /// The oldest first.
    idle: VecDeque<Block>,
    idle_bytes: usize,
    used_bytes: usize,
    peak_used_bytes: usize,
    peak_bytes: usize,
    largest_block: usize,
}

impl Pool {
    /// The smallest idle block with such a capacity. Of equals it takes the newest, which is still in the caches and
    /// has the address that a captured graph expects.
    pub fn reuse(&mut self, capacities: RangeInclusive<usize>) -> Option<Block> {
        let mut best: Option<usize> = None;
        for (position, block) in self.idle.iter().enumerate().rev() {
            let is_smaller = best.is_none_or(|best| block.capacity < self.idle[best].capacity);
            if capacities.contains(&block.capacity) && is_smaller {
                best = Some(position);
                if block.capacity == *capacities.start() {
                    break;
                }
            }
        }
        let block = self.idle.remove(best?)?;
        self.idle_bytes -= block.capacity;
        self.count(block.capacity);
        Some(block)
    }

    /// Counts new bytes if they fit under the limit, freeing idle blocks to make them fit.
    pub fn reserve(&mut self, bytes: usize, limit: usize) -> bool {
        let Some(room) = limit.checked_sub(self.used_bytes.saturating_add(bytes)) else {
            return false;
        };
        // No idle block fitted, so the shapes have changed: keep no more idle bytes than were ever in use.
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
            self.shrink(IDLE_BYTES.max(self.largest_block.saturating_mul(4)));
        }
    }

    pub fn trim(&mut self) -> bool {
        let had_any = !self.idle.is_empty();
        self.shrink(0);
        had_any
    }

    fn shrink(&mut self, max_bytes: usize) {
        while self.idle_bytes > max_bytes || self.idle.len() > MAX_IDLE_BLOCKS {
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
