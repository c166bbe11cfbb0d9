//! Aligned host memory, on huge pages where it is large.

use std::alloc::{self, Layout};
use std::ptr::NonNull;

use super::free_memory_if_below;
use crate::contract::{Allocation, Fault, Span};

const HUGE_PAGE: usize = 2 << 20;

/// Uninitialised host memory, aligned to [`Span::ALIGNMENT`].
#[derive(Debug)]
pub struct HostAllocation {
    block: NonNull<u8>,
    layout: Layout,
    span: Span,
}

// SAFETY: it owns its block, and hands out only addresses.
unsafe impl Send for HostAllocation {}
// SAFETY: as for `Send`.
unsafe impl Sync for HostAllocation {}

impl HostAllocation {
    /// Fails, rather than aborts, without the memory.
    pub fn new(bytes: usize) -> Result<Self, Fault> {
        // Aligning by hand keeps the allocator on its plain path, where it reuses freed blocks.
        let alignment = if bytes >= HUGE_PAGE && cfg!(target_os = "linux") {
            HUGE_PAGE
        } else {
            Span::ALIGNMENT
        };
        let layout = bytes
            .checked_add(alignment)
            .and_then(|padded| Layout::from_size_align(padded, 1).ok());
        let layout = layout
            .filter(|_| free_memory_if_below(bytes as u64).is_none())
            .ok_or(Fault::OutOfMemory { bytes })?;
        // SAFETY: the layout's size is not 0.
        let block = NonNull::new(unsafe { alloc::alloc(layout) }).ok_or(Fault::OutOfMemory { bytes })?;
        let base = block.as_ptr().expose_provenance().next_multiple_of(alignment);
        let span = Span {
            base,
            offset: 0,
            bytes,
        };
        advise_huge_pages(span);
        Ok(Self { block, layout, span })
    }
}

// SAFETY: the span is the memory that this owns, which is freed only on drop.
unsafe impl Allocation for HostAllocation {
    fn span(&self) -> Span {
        self.span
    }
}

impl Drop for HostAllocation {
    fn drop(&mut self) {
        // SAFETY: the block came from `alloc` with this layout.
        unsafe { alloc::dealloc(self.block.as_ptr(), self.layout) }
    }
}

/// Asks for huge pages behind host memory that is about to be written for the first time, which spares 511 of each
/// 512 page faults. It does nothing to a span that holds no whole huge page, or on systems other than Linux.
pub fn advise_huge_pages(span: Span) {
    let start = span.address().next_multiple_of(HUGE_PAGE);
    let end = (span.address() + span.bytes) / HUGE_PAGE * HUGE_PAGE;
    if start < end {
        #[cfg(target_os = "linux")]
        // SAFETY: this advice changes neither the contents of memory nor the right to use it.
        unsafe {
            libc::madvise(
                std::ptr::with_exposed_provenance_mut(start),
                end - start,
                libc::MADV_HUGEPAGE,
            );
        }
    }
}
