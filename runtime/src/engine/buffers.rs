//! The buffers of an embedder's own provider as tensors, and tensors as its buffers.

use placewise_contract::{Allocation, Span};

use super::Engine;
use crate::error::{Error, Result};
use crate::memory::Buffer;
use crate::tensor::{DType, Tensor, byte_count};

impl Engine {
    /// A tensor whose elements are those at the start of the caller's allocation, on a device with a memory of its own.
    /// They are read where they lie and never written. The allocation is dropped when it is no longer needed.
    ///
    /// # Safety
    ///
    /// The allocation is one that the device's queues and executables can work on. It holds valid row-major elements,
    /// which nothing writes from now on.
    pub unsafe fn borrow_allocation(
        &self,
        device: &str,
        dtype: DType,
        shape: &[usize],
        allocation: Box<dyn Allocation>,
    ) -> Result<Tensor> {
        let memory = self.0.executor.memory_named(device)?;
        let (whole, bytes) = (allocation.span(), byte_count(dtype, shape)?);
        if memory.is_host() {
            return Err(Error::options(format_args!("{device} has no memory of its own")));
        }
        if whole.bytes < bytes {
            return Err(Error::options(format_args!(
                "a {dtype} tensor of shape {shape:?} takes {bytes} bytes, but the allocation has {}",
                whole.bytes
            )));
        }
        let mut tensor = Tensor::without_copies(dtype, shape);
        // SAFETY: the caller's promise, and an allocation is aligned.
        tensor.adopt(unsafe { Buffer::borrowed(memory.clone(), whole.part(0, bytes), allocation) });
        Ok(tensor)
    }

    /// Where a tensor's copy lies on a device. One is made if there is none. It may be read, and is valid until the
    /// tensor is changed or dropped.
    pub fn span_of(&self, tensor: &Tensor, device: &str) -> Result<Span> {
        tensor.copy_to(self.0.executor.memory_named(device)?)
    }
}
