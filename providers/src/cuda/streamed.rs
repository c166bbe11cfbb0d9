//! Runs a fused kernel on the host's memory. The kernel reads and writes pinned copies straight over the link, so a
//! chunk's upload, arithmetic and download are one launch, and the link carries both directions at once.

use std::ops::Range;

use cudarc::driver::sys::CUstream;

use super::executable::{Bound, Steps};
use super::kernels::Function;
use super::queue::{Addresses, CudaQueue};
use super::recipe::{Buffer, Launch, Streamed, Streaming};
use super::staging::{ChunkPlan, Chunks, Part, chunk_bytes, copy_on_host, copy_part};
use crate::contract::{Buffers, Executable, Fault, Queue, Span, own_queue};

pub struct OnHostMemory {
    pub steps: Steps,
    pub streaming: Streaming,
}

/// One run's buffers, with the values that are mapped whole laid out in the queue's staging memory.
struct Mapping<'a> {
    streaming: &'a Streaming,
    addresses: Addresses<'a>,
    staging: Span,
}

impl Mapping<'_> {
    /// Each value that is mapped whole, with its copy.
    fn whole(&self) -> impl Iterator<Item = (Buffer, Span)> {
        self.streaming.whole.iter().scan(0, |offset, &buffer| {
            let copy = self.staging.part(*offset, self.addresses.span(buffer).bytes);
            *offset += copy.bytes.next_multiple_of(Span::ALIGNMENT);
            Some((buffer, copy))
        })
    }

    fn address(&self, buffer: Buffer) -> usize {
        let copy = self.whole().find(|&(mapped, _)| mapped == buffer);
        copy.map_or_else(|| self.addresses.span(buffer), |(_, copy)| copy)
            .address()
    }
}

fn is_input(buffer: Buffer) -> bool {
    matches!(buffer, Buffer::Input(_))
}

// SAFETY: it touches only the buffers that it is given, and writes every byte of its outputs.
unsafe impl Executable for OnHostMemory {
    unsafe fn run(&self, queue: &mut dyn Queue, buffers: Buffers<'_>) -> Result<(), Fault> {
        let queue = own_queue::<CudaQueue>(queue)?;
        let staging = queue.idle_staging()?;
        let mapping = Mapping {
            streaming: &self.streaming,
            addresses: queue.addresses(buffers),
            staging,
        };
        // SAFETY: the caller's promise, and the staging memory is this run's until the device has finished.
        unsafe {
            for (buffer, copy) in mapping.whole().filter(|&(buffer, _)| is_input(buffer)) {
                copy_on_host(mapping.addresses.span(buffer), copy);
            }
            let queued = self.queue_steps(queue, &mapping);
            queued.and(queue.started.context.synchronize())?;
            for (buffer, copy) in mapping.whole().filter(|&(buffer, _)| !is_input(buffer)) {
                copy_on_host(copy, mapping.addresses.span(buffer));
            }
        }
        Ok(())
    }
}

impl OnHostMemory {
    /// # Safety
    ///
    /// As for [`Executable::run`].
    unsafe fn queue_steps(&self, queue: &CudaQueue, mapping: &Mapping<'_>) -> Result<(), Fault> {
        let mut steps = &self.steps.bound[..];
        if let [Bound::Launch(function, launch), rest @ ..] = steps
            && !self.streaming.streamed.is_empty()
        {
            // The chunks run on other streams, and may need what the device's own is still uploading.
            queue.started.context.synchronize()?;
            let (ring, streamed) = (&queue.started.ring, self.streaming.streamed.iter());
            let bytes = streamed
                .map(|value| mapping.addresses.span(value.buffer).bytes)
                .sum();
            let chunk_blocks = self.streaming.chunk_blocks(chunk_bytes(bytes));
            let pipeline = Pipeline {
                mapping,
                function,
                launch,
                chunk_blocks,
            };
            // SAFETY: the caller's promise.
            unsafe { ring.run(&pipeline)? };
            steps = rest;
        }
        // SAFETY: the caller's promise. A launch that joins partial results touches no streamed value.
        steps
            .iter()
            .try_for_each(|step| unsafe { step.run(queue, |buffer| mapping.address(buffer)) })
    }
}

/// A launch, cut into chunks of its blocks.
struct Pipeline<'a> {
    mapping: &'a Mapping<'a>,
    function: &'a Function,
    launch: &'a Launch,
    chunk_blocks: usize,
}

/// One chunk of a streamed value.
struct Piece {
    buffer: Buffer,
    /// From the start of the value.
    offset: usize,
    host: Span,
    copy: Span,
}

impl Pipeline<'_> {
    fn blocks(&self, chunk: usize) -> Range<usize> {
        chunk * self.chunk_blocks..self.launch.blocks.min((chunk + 1) * self.chunk_blocks)
    }

    fn pieces(&self, chunk: usize, pinned: Span) -> impl Iterator<Item = Piece> {
        self.mapping
            .streaming
            .streamed
            .iter()
            .scan(0, move |used, &Streamed { buffer, block_bytes }| {
                let (whole, step) = (
                    self.mapping.addresses.span(buffer),
                    self.chunk_blocks * block_bytes,
                );
                let (offset, bytes) = (chunk * step, step.min(whole.bytes - chunk * step));
                let copy = pinned.part(*used, bytes);
                *used += bytes.next_multiple_of(Span::ALIGNMENT);
                Some(Piece {
                    buffer,
                    offset,
                    host: whole.part(offset, bytes),
                    copy,
                })
            })
    }
}

impl Chunks for Pipeline<'_> {
    fn plan(&self) -> ChunkPlan {
        let bytes = |of_inputs| {
            let values = self
                .mapping
                .streaming
                .streamed
                .iter()
                .filter(|value| is_input(value.buffer) == of_inputs);
            values.map(|value| value.block_bytes * self.chunk_blocks).sum()
        };
        // Even with no output in it, a chunk is waited for, since the device's own stream does not follow it.
        let (chunks, emptied_bytes): (_, usize) =
            (self.launch.blocks.div_ceil(self.chunk_blocks), bytes(false));
        ChunkPlan {
            chunks,
            filled_bytes: bytes(true),
            emptied_bytes: emptied_bytes.max(1),
            is_concurrent: true,
        }
    }

    unsafe fn fill(&self, chunk: usize, part: Part, pinned: Span) {
        for piece in self.pieces(chunk, pinned).filter(|piece| is_input(piece.buffer)) {
            // SAFETY: the buffers are valid, and this part of the pinned one is this thread's.
            unsafe { copy_part(piece.host, piece.copy, part) };
        }
    }

    unsafe fn submit(&self, chunk: usize, pinned: Span, stream: CUstream) -> Result<(), Fault> {
        // The kernel is told where each value would start, were all of it laid out around this chunk.
        let address = |buffer| match self.pieces(chunk, pinned).find(|piece| piece.buffer == buffer) {
            Some(piece) => piece.copy.address().wrapping_sub(piece.offset),
            None => self.mapping.address(buffer),
        };
        // SAFETY: the buffers are valid, and these blocks touch only this chunk of each streamed value.
        unsafe {
            self.function
                .launch(self.launch, self.blocks(chunk), address, stream)
        }
    }

    unsafe fn empty(&self, chunk: usize, part: Part, pinned: Span) {
        for piece in self.pieces(chunk, pinned).filter(|piece| !is_input(piece.buffer)) {
            // SAFETY: the buffers are valid, and the device has finished with this chunk.
            unsafe { copy_part(piece.copy, piece.host, part) };
        }
    }
}
