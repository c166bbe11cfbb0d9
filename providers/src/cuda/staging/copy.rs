//! Copies on the host, and plain uploads and downloads as chunks for the ring.

use cudarc::driver::sys::CUstream;

use super::{ChunkPlan, Chunks, Part, chunk_bytes};
use crate::contract::{Fault, Span};
use crate::cuda::context::Context;

/// # Safety
///
/// The spans are live host memory of one length, they do not overlap, and nothing else writes either or reads `to`.
pub unsafe fn copy_on_host(from: Span, to: Span) {
    // SAFETY: the caller's promise.
    unsafe { std::ptr::copy_nonoverlapping(from.pointer(), to.pointer(), from.bytes) };
}

/// Copies one part with non-temporal stores: the link reads memory faster than it reads another core's cache.
///
/// # Safety
///
/// As for [`copy_on_host`], within the part.
pub unsafe fn copy_part(from: Span, to: Span, part: Part) {
    let range = part.of(from.bytes);
    let [from, to] = [from, to].map(|span| span.part(range.start, range.len()));
    #[cfg(target_arch = "x86_64")]
    // SAFETY: the caller's promise. The stores are aligned, and fenced before any other access.
    unsafe {
        use std::arch::x86_64::{_mm_loadu_si128, _mm_sfence, _mm_stream_si128};
        let head = (to.address().wrapping_neg() % 64).min(to.bytes);
        let tail = head + (to.bytes - head) / 64 * 64;
        for at in (head..tail).step_by(16) {
            _mm_stream_si128(
                to.pointer().add(at).cast(),
                _mm_loadu_si128(from.pointer().add(at).cast()),
            );
        }
        _mm_sfence();
        copy_on_host(from.part(0, head), to.part(0, head));
        copy_on_host(from.part(tail, to.bytes - tail), to.part(tail, to.bytes - tail));
    }
    #[cfg(not(target_arch = "x86_64"))]
    // SAFETY: the caller's promise.
    unsafe {
        copy_on_host(from, to);
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    Upload,
    Download,
}

/// A copy between pageable host memory and the device.
pub struct Transfer<'a> {
    pub context: &'a Context,
    pub host: Span,
    pub device: Span,
    pub direction: Direction,
}

/// Where one chunk lies in each memory.
struct ChunkSpans {
    host: Span,
    pinned: Span,
    device: Span,
}

impl Transfer<'_> {
    fn spans(&self, chunk: usize, buffer: Span) -> ChunkSpans {
        let step = chunk_bytes(self.host.bytes);
        let bytes = step.min(self.host.bytes - chunk * step);
        ChunkSpans {
            host: self.host.part(chunk * step, bytes),
            pinned: buffer.part(0, bytes),
            device: self.device.part(chunk * step, bytes),
        }
    }
}

impl Chunks for Transfer<'_> {
    fn plan(&self) -> ChunkPlan {
        let bytes = chunk_bytes(self.host.bytes).min(self.host.bytes);
        let is_upload = self.direction == Direction::Upload;
        ChunkPlan {
            chunks: self.host.bytes.div_ceil(bytes),
            filled_bytes: if is_upload { bytes } else { 0 },
            emptied_bytes: if is_upload { 0 } else { bytes },
            is_concurrent: false,
        }
    }

    unsafe fn fill(&self, chunk: usize, part: Part, buffer: Span) {
        let spans = self.spans(chunk, buffer);
        // SAFETY: the caller's promise.
        unsafe { copy_part(spans.host, spans.pinned, part) };
    }

    unsafe fn submit(&self, chunk: usize, buffer: Span, _: CUstream) -> Result<(), Fault> {
        let spans = self.spans(chunk, buffer);
        // SAFETY: the caller's promise.
        unsafe {
            match self.direction {
                Direction::Upload => self.context.upload(spans.pinned, spans.device),
                Direction::Download => self.context.download(spans.device, spans.pinned),
            }
        }
    }

    unsafe fn empty(&self, chunk: usize, part: Part, buffer: Span) {
        let spans = self.spans(chunk, buffer);
        // SAFETY: the caller's promise.
        unsafe { copy_part(spans.pinned, spans.host, part) };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_copy_of_any_alignment_writes_its_bytes_and_no_others() {
        let source: Vec<u8> = (1..=250).collect();
        for (start, bytes) in (0..64).flat_map(|start| [0, 5, 64, 250].map(|bytes| (start, bytes))) {
            let (mut target, mut expected) = (vec![0; 320], vec![0; 320]);
            expected[start..][..bytes].copy_from_slice(&source[..bytes]);
            let (from, to) = (
                Span::of(&source[..bytes]),
                Span::of_mut(&mut target[start..][..bytes]),
            );
            // SAFETY: the spans are of two live vectors.
            unsafe {
                copy_part(from, to, Part { index: 0, count: 2 });
                copy_part(from, to, Part { index: 1, count: 2 });
            }
            assert_eq!(target, expected);
        }
    }
}
