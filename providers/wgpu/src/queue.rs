//! One caller's copies and waits. wgpu copies only whole words, so other ranges go through a kernel.

use std::sync::Arc;

use placewise_contract::{Allocation, Buffers, Fault, OperandError, OperatorId, Queue, Span};
use wgpu::BufferUsages;

use super::batch::{Batch, BufferOffset, FAULT_BYTES};
use super::context::Context;
use super::memory::WgpuAllocation;
use super::pipeline::{Dispatch, Pipelines};
use super::wgsl;

/// Large copies are cut into chunks of this size, which bounds the staging memory.
const CHUNK_BYTES: usize = 16 << 20;

/// Bytes on their way to the host.
struct Download {
    /// Where they will be in the read-back buffer.
    offset: usize,
    to: Span,
}

pub(super) struct WgpuQueue {
    context: Arc<Context>,
    pipelines: Arc<Pipelines>,
    pub batch: Batch,
    read_back: Option<wgpu::Buffer>,
    read_back_used: usize,
    downloads: Vec<Download>,
}

fn is_word_aligned(span: Span) -> bool {
    span.offset.is_multiple_of(4) && span.bytes.is_multiple_of(4)
}

fn chunks(from: Span, to: Span) -> impl Iterator<Item = (Span, Span)> {
    (0..from.bytes).step_by(CHUNK_BYTES).map(move |start| {
        let bytes = CHUNK_BYTES.min(from.bytes - start);
        (from.part(start, bytes), to.part(start, bytes))
    })
}

/// The span, grown at both ends to multiples of `alignment`, and the bytes that were added before it.
fn aligned(span: Span, alignment: usize) -> (Span, usize) {
    let before = span.offset % alignment;
    (
        Span {
            offset: span.offset - before,
            bytes: (before + span.bytes).next_multiple_of(4),
            ..span
        },
        before,
    )
}

impl WgpuQueue {
    pub fn new(context: &Arc<Context>, pipelines: &Arc<Pipelines>) -> Result<Self, Fault> {
        Ok(Self {
            context: context.clone(),
            pipelines: pipelines.clone(),
            batch: Batch::new(context)?,
            read_back: None,
            read_back_used: 0,
            downloads: Vec::new(),
        })
    }

    fn upload_chunk(&mut self, bytes: &[u8], to: Span) -> Result<(), Fault> {
        if is_word_aligned(to) {
            // wgpu makes its writes before the next submission, so earlier commands must go first.
            self.batch.flush()?;
            return self.context.write(&self.batch.hold(to)?, to.offset, bytes);
        }
        let mut padded = bytes.to_vec();
        padded.resize(bytes.len().next_multiple_of(4), 0);
        let staged = WgpuAllocation::new(&self.context, padded.len())?;
        self.context.write(&self.batch.hold(staged.span())?, 0, &padded)?;
        self.copy_bytes(staged.span().part(0, bytes.len()), to)
    }

    fn copy_words(&mut self, from: Span, to: Span) -> Result<(), Fault> {
        let source = self.batch.start_of(from)?;
        let target = self.batch.start_of(to)?;
        self.batch.copy(source, target, from.bytes)
    }

    /// Copies any range between two different buffers.
    fn copy_bytes(&mut self, from: Span, to: Span) -> Result<(), Fault> {
        let ((source, from_start), (target, to_start)) =
            (aligned(from, Span::ALIGNMENT), aligned(to, Span::ALIGNMENT));
        let launch = wgsl::byte_copy(from_start, to_start, from.bytes)
            .map_err(|why| Fault::Failed(why.to_string()))?;
        let dispatch = Dispatch::new(&self.context, &self.pipelines, launch)?;
        self.batch.dispatch(
            &dispatch,
            Buffers {
                inputs: &[source],
                outputs: &[target],
                ..Buffers::default()
            },
        )
    }

    /// The read-back buffer, with room for this many more bytes.
    fn reserve_read_back(&mut self, bytes: usize) -> Result<wgpu::Buffer, Fault> {
        let wanted = self.read_back_used + bytes;
        if let Some(buffer) = self
            .read_back
            .as_ref()
            .filter(|buffer| wanted as u64 <= buffer.size())
        {
            return Ok(buffer.clone());
        }
        if !self.downloads.is_empty() {
            self.finish()?;
        }
        let size = wanted.next_power_of_two().clamp(4096, 2 * CHUNK_BYTES);
        let buffer = match self
            .read_back
            .take()
            .filter(|buffer| size as u64 <= buffer.size())
        {
            Some(buffer) => buffer,
            None => self
                .context
                .buffer(size, BufferUsages::MAP_READ | BufferUsages::COPY_DST)?,
        };
        Ok(self.read_back.insert(buffer).clone())
    }

    /// Does all queued work, and delivers the downloads.
    fn finish(&mut self) -> Result<(), Fault> {
        let outcome = self.batch.submit().and_then(|()| match &self.read_back {
            Some(buffer) if !self.downloads.is_empty() => self.deliver(buffer),
            _ => self.context.finish(),
        });
        if outcome.is_err() {
            // Earlier submissions may still be running, and the read-back buffer may be left mapped.
            _ = self.context.finish();
            self.read_back = None;
        }
        self.downloads.clear();
        self.read_back_used = 0;
        outcome
    }

    fn deliver(&self, buffer: &wgpu::Buffer) -> Result<(), Fault> {
        let failed = |error: &dyn std::fmt::Display| Fault::Failed(format!("could not read back: {error}"));
        let range = ..self.read_back_used as u64;
        self.context
            .map(buffer, range.end)?
            .map_err(|error| failed(&error))?;
        let view = buffer.get_mapped_range(range).map_err(|error| failed(&error))?;
        for Download { offset, to } in &self.downloads {
            // SAFETY: whoever asked for the download keeps its target live and untouched until the wait is over.
            unsafe { to.as_mut_slice() }.copy_from_slice(&view[*offset..][..to.bytes]);
        }
        drop(view);
        self.context.queued(0, || buffer.unmap())
    }

    /// Does all queued work, and reads and clears the record of an index out of range.
    fn finish_and_check_indices(&mut self) -> Result<(), Fault> {
        let (faults, mut record) = (self.batch.faults.span(), [0u8; FAULT_BYTES]);
        // SAFETY: the record is not touched until `finish` has delivered or dropped every download.
        let asked = unsafe { self.download(faults, Span::of_mut(&mut record)) };
        let finished = self.finish();
        let word = |at: usize| u32::from_le_bytes(record.as_chunks().0[at]);
        let outcome = asked.and(finished).and_then(|()| {
            let index = i64::from(word(3).cast_signed()) << 32 | i64::from(word(2));
            let cause = OperandError::index_out_of_range(index, word(4) as usize);
            if word(0) == 0 {
                Ok(())
            } else {
                Err(Fault::Program {
                    operator: OperatorId(word(1)),
                    cause,
                })
            }
        });
        if outcome.is_err() {
            _ = self.upload_chunk(&[0; FAULT_BYTES], faults);
        }
        outcome
    }
}

// SAFETY: each copy writes its whole target, and no queued work outlasts `wait`.
unsafe impl Queue for WgpuQueue {
    unsafe fn upload(&mut self, from: Span, to: Span) -> Result<(), Fault> {
        let overlaps = |Download { to, .. }: &Download| {
            to.address() < from.address() + from.bytes && from.address() < to.address() + to.bytes
        };
        if self.downloads.iter().any(overlaps) {
            self.finish()?;
        }
        for (from, to) in chunks(from, to) {
            // SAFETY: the source is live host memory, and no queued work is still to write it.
            self.upload_chunk(unsafe { from.as_slice() }, to)?;
            if from.bytes == CHUNK_BYTES {
                // The device takes this chunk while the next is staged.
                self.batch.submit()?;
            }
        }
        Ok(())
    }

    unsafe fn download(&mut self, from: Span, to: Span) -> Result<(), Fault> {
        for (from, to) in chunks(from, to) {
            let (words, before) = aligned(from, 4);
            let buffer = self.reserve_read_back(words.bytes)?;
            let offset = self.read_back_used;
            let source = self.batch.start_of(words)?;
            self.batch
                .copy(source, BufferOffset { buffer, offset }, words.bytes)?;
            self.downloads.push(Download {
                offset: offset + before,
                to,
            });
            self.read_back_used = (offset + words.bytes).next_multiple_of(16);
        }
        Ok(())
    }

    unsafe fn copy(&mut self, from: Span, to: Span) -> Result<(), Fault> {
        if from.bytes > 0 && from.base != to.base && is_word_aligned(from) && is_word_aligned(to) {
            return self.copy_words(from, to);
        }
        // No command can both read and write one buffer.
        for (from, to) in chunks(from, to) {
            let (words, before) = aligned(from, 4);
            let staged = WgpuAllocation::new(&self.context, words.bytes)?;
            self.copy_words(words, staged.span())?;
            self.copy_bytes(staged.span().part(before, from.bytes), to)?;
        }
        Ok(())
    }

    fn wait(&mut self) -> Result<(), Fault> {
        if std::mem::take(&mut self.batch.checks_indices) {
            self.finish_and_check_indices()
        } else {
            self.finish()
        }
    }
}
