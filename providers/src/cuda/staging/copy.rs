//! Copies on the host, and plain uploads and downloads as chunks for the ring.

use cudarc::driver::sys::CUstream;

use super::{Chunks, Part, Plan, chunk_bytes};
use crate::contract::{Fault, Span};
use crate::cuda::context::Context;

/// # Safety
///
/// The spans are live host memory of one length, they do not overlap, and nothing else writes either or reads `to`.
pub unsafe fn copy_on_host(from: Span, to: Span) {
    // SAFETY: the caller's promise.
    unsafe { std::ptr::copy_nonoverlapping(from.pointer(), to.pointer(), from.bytes) };
}

/// Copies one part, past the caches: the link reads memory faster than it reads another core's cache.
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

pub struct Transfer<'a> {
    context: &'a Context,
    host: Span,
    device: Span,
    is_download: bool,
}

impl<'a> Transfer<'a> {
    /// # Safety
    ///
    /// The spans are valid as the queue's contract says.
    pub unsafe fn new(context: &'a Context, host: Span, device: Span, is_download: bool) -> Self {
        Self {
            context,
            host,
            device,
            is_download,
        }
    }

    /// A chunk on the host, in the buffer and on the device.
    fn spans(&self, chunk: usize, buffer: Span) -> [Span; 3] {
        let step = chunk_bytes(self.host.bytes);
        let bytes = step.min(self.host.bytes - chunk * step);
        [
            self.host.part(chunk * step, bytes),
            buffer.part(0, bytes),
            self.device.part(chunk * step, bytes),
        ]
    }
}

impl Chunks for Transfer<'_> {
    fn plan(&self) -> Plan {
        let bytes = chunk_bytes(self.host.bytes).min(self.host.bytes);
        let (filled_bytes, emptied_bytes) = if self.is_download { (0, bytes) } else { (bytes, 0) };
        Plan {
            chunks: self.host.bytes.div_ceil(bytes),
            filled_bytes,
            emptied_bytes,
            is_concurrent: false,
        }
    }

    fn fill(&self, chunk: usize, part: Part, buffer: Span) {
        let [host, buffer, _] = self.spans(chunk, buffer);
        // SAFETY: the spans are valid, and this part of the buffer is this thread's.
        unsafe { copy_part(host, buffer, part) };
    }

    fn queue(&self, chunk: usize, buffer: Span, _: CUstream) -> Result<(), Fault> {
        let [_, buffer, device] = self.spans(chunk, buffer);
        // SAFETY: the spans are valid, and the buffer is this chunk's until its event has passed.
        unsafe {
            if self.is_download {
                self.context.download(device, buffer)
            } else {
                self.context.upload(buffer, device)
            }
        }
    }

    fn empty(&self, chunk: usize, part: Part, buffer: Span) {
        let [host, buffer, _] = self.spans(chunk, buffer);
        // SAFETY: as in `fill`.
        unsafe { copy_part(buffer, host, part) };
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
            (0..2).for_each(|index| unsafe { copy_part(from, to, Part { index, count: 2 }) });
            assert_eq!(target, expected);
        }
    }
}
