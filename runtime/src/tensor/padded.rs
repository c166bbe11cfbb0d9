//! A tensor's elements in a buffer whose axes are longer than its own, so that it can grow where it lies.
//!
//! A tensor and those that have grown from it share one such copy, and each reads only its own part. Only a call that
//! holds the [`Claim`] touches the rest, so appending changes nothing that anyone holds.

use std::sync::{Arc, Mutex};

use placewise_program::tensor::{Shape, View};
use placewise_providers::contract::{Fault, Span};

use super::{DType, Tensor};
use crate::memory::{Buffer, Memory};
use crate::sync::lock;

/// Stands for the length of the longest tensor while a call may be writing.
const CLAIMED: usize = usize::MAX;

pub(crate) struct PaddedCopy {
    buffer: Arc<Buffer>,
    shape: Shape,
    /// Where it was allocated. An offline engine has no memory to count it in.
    memory: Option<Arc<Memory>>,
    /// The elements of the longest tensor that shares it.
    longest: Mutex<usize>,
}

/// The right to read and write a copy's padding.
pub(crate) struct Claim {
    copy: Arc<PaddedCopy>,
    /// What [`PaddedCopy::longest`] will be.
    longest: usize,
}

/// The elements of a tensor of `shape`, in the corner of a buffer of `outer`.
#[derive(Clone, Copy)]
pub(crate) struct Block<'a> {
    pub span: Span,
    pub outer: &'a [usize],
}

impl PaddedCopy {
    /// The memory that holds it, or `None` for the host's.
    pub fn device_memory(&self) -> Option<&Arc<Memory>> {
        self.buffer.device_memory()
    }

    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    pub fn block(&self) -> Block<'_> {
        Block {
            span: self.buffer.span(),
            outer: &self.shape,
        }
    }

    /// The elements of a tensor that shares it, in a dense buffer of the same memory.
    pub(super) fn cropped(&self, dtype: DType, shape: &[usize]) -> Result<Buffer, Fault> {
        let buffer = allocate(
            self.memory.as_ref(),
            shape.iter().product::<usize>() * dtype.size(),
        )?;
        let to = Block {
            span: buffer.span(),
            outer: shape,
        };
        // SAFETY: the tensor's own part is written and never changes, and the target is new.
        unsafe { copy_block(self.device_memory(), dtype, shape, self.block(), to)? };
        Ok(buffer)
    }
}

impl Claim {
    /// A new copy, of shape `outer`, of the elements that `from` holds for a tensor of `shape`.
    ///
    /// # Safety
    ///
    /// `from` lies in `memory`, or on the host if there is none. Its elements are written, and nothing changes them meanwhile.
    pub unsafe fn on_new_copy(
        memory: Option<&Arc<Memory>>,
        dtype: DType,
        shape: &[usize],
        from: Block<'_>,
        outer: &[usize],
    ) -> Result<Self, Fault> {
        let buffer = allocate(memory, outer.iter().product::<usize>() * dtype.size())?;
        let (span, device) = (buffer.span(), buffer.device_memory());
        // SAFETY: the caller's promise, and the target is new. The host's kernels may not read uninitialised bytes.
        unsafe {
            if device.is_none() {
                span.pointer().write_bytes(0, span.bytes);
            }
            copy_block(device, dtype, shape, from, Block { span, outer })?;
        }
        Ok(Self::on_whole(Arc::new(buffer), memory, outer, shape))
    }

    fn on_whole(buffer: Arc<Buffer>, memory: Option<&Arc<Memory>>, outer: &[usize], shape: &[usize]) -> Self {
        let copy = PaddedCopy {
            buffer,
            shape: outer.into(),
            memory: memory.cloned(),
            longest: Mutex::new(CLAIMED),
        };
        Self {
            copy: Arc::new(copy),
            longest: shape.iter().product(),
        }
    }

    /// The whole buffer as a tensor, for a call that may append to it.
    pub fn donate(&self, dtype: DType) -> Tensor {
        let mut whole = Tensor::without_copies(dtype, &self.copy.shape);
        whole.adopt(Buffer::shared(self.copy.buffer.clone()));
        whole.donate();
        whole
    }

    pub fn is_among(&self, buffers: &[Arc<Buffer>]) -> bool {
        buffers
            .iter()
            .any(|buffer| Arc::ptr_eq(buffer, &self.copy.buffer))
    }

    /// The tensor that the buffer holds now that it has been appended to.
    pub fn into_tensor(mut self, dtype: DType, shape: &[usize]) -> Tensor {
        let tensor = Tensor::without_copies(dtype, shape);
        tensor.keep_padded(&self);
        self.longest = shape.iter().product();
        tensor
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        *lock(&self.copy.longest) = self.longest;
    }
}

impl Tensor {
    pub(crate) fn padded(&self) -> Option<&PaddedCopy> {
        self.padded.get().map(|copy| &**copy)
    }

    /// Claims its padded copy, unless another call has, or a longer tensor still shares it.
    pub(crate) fn claim(&self) -> Option<Claim> {
        let (copy, len) = (self.padded.get()?, self.shape().iter().product());
        let mut longest = lock(&copy.longest);
        if *longest != len && Arc::strong_count(copy) > 1 {
            return None;
        }
        *longest = CLAIMED;
        Some(Claim {
            copy: copy.clone(),
            longest: len,
        })
    }

    /// Keeps a padded copy of its elements, unless it has one.
    pub(crate) fn keep_padded(&self, claim: &Claim) {
        self.padded.get_or_init(|| claim.copy.clone());
    }

    /// The corner of a call's output as a tensor. Nothing moves. `host` is the engine's.
    pub(crate) fn into_corner(mut self, shape: &[usize], host: &Arc<Memory>) -> Self {
        let buffer = self.devices_mut().pop().or_else(|| self.host.take());
        let buffer = buffer.expect("an output has a copy").into_shared();
        let memory = buffer.device_memory().unwrap_or(host).clone();
        Claim::on_whole(buffer, Some(&memory), self.shape(), shape).into_tensor(self.dtype(), shape)
    }
}

fn allocate(memory: Option<&Arc<Memory>>, bytes: usize) -> Result<Buffer, Fault> {
    memory.map_or_else(|| Buffer::on_heap(bytes), |memory| memory.allocate_output(bytes))
}

/// Copies the elements of a tensor of `shape` within a device's memory, or within the host's.
///
/// # Safety
///
/// Both blocks lie in that memory and are at least of that shape. `from` is written, and nothing else uses `to`.
unsafe fn copy_block(
    device: Option<&Arc<Memory>>,
    dtype: DType,
    shape: &[usize],
    from: Block<'_>,
    to: Block<'_>,
) -> Result<(), Fault> {
    // The axes after the last padded one are whole, so they run on.
    let last =
        (0..shape.len()).rfind(|&axis| from.outer[axis] != to.outer[axis] || to.outer[axis] != shape[axis]);
    let (outside, inside) = shape.split_at(last.unwrap_or(0));
    let run_bytes = inside.iter().product::<usize>() * dtype.size();
    let runs = |block: Block<'_>| {
        let strides = View::dense(block.outer).strides;
        let span = block.span;
        let starts = View::from_axes(0, outside.iter().copied().zip(strides)).offsets();
        starts.map(move |start| span.part(start * dtype.size(), run_bytes))
    };
    let pairs = runs(from).zip(runs(to));
    // SAFETY: the caller's promise.
    unsafe {
        let Some(memory) = device else {
            pairs.for_each(|(from, to)| to.pointer().copy_from_nonoverlapping(from.pointer(), run_bytes));
            return Ok(());
        };
        memory.copy_each(pairs)
    }
}
