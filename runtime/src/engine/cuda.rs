//! Lends the engine's CUDA context, stream and buffers to the caller's own kernels, and borrows the caller's buffers.

use std::ffi::c_void;
use std::fmt;
use std::sync::Arc;

use placewise_providers::contract::{Fault, Span};
use placewise_providers::cuda::CudaDevice;

use super::Engine;
use crate::devices::{as_cuda, device_error};
use crate::error::{Error, ErrorKind, Result};
use crate::memory::{Buffer, Memory};
use crate::tensor::{DType, Tensor, byte_count};

/// One of an engine's CUDA devices, as the driver API sees it. The handles are valid while this lives.
///
/// The engine queues all its work on the one stream, so kernels queued there need no other synchronisation.
#[derive(Clone)]
pub struct Cuda {
    context: usize,
    stream: usize,
    memory: Arc<Memory>,
}

impl Engine {
    /// Starts a CUDA device, such as `cuda` or `cuda:1`, and lends its handles.
    pub fn cuda(&self, device: &str) -> Result<Cuda> {
        let memory = self.0.executor.memory_named(device)?;
        let not_cuda = || Error::options(format_args!("{device} is not a CUDA device"));
        let cuda = as_cuda(memory.device.as_ref()).ok_or_else(not_cuda)?;
        let address = |handle: Result<*mut c_void, _>| {
            handle
                .map(<*mut c_void>::expose_provenance)
                .map_err(|fault| device_error(device, &fault))
        };
        let (context, stream) = (address(cuda.raw_context())?, address(cuda.raw_stream())?);
        Ok(Cuda {
            context,
            stream,
            memory: memory.clone(),
        })
    }
}

impl Cuda {
    /// The device's primary `CUcontext`.
    pub fn context(&self) -> *mut c_void {
        std::ptr::with_exposed_provenance_mut(self.context)
    }

    /// The `CUstream` that orders the device's work.
    pub fn stream(&self) -> *mut c_void {
        std::ptr::with_exposed_provenance_mut(self.stream)
    }

    /// The `CUdeviceptr` of a tensor's copy on the device, which is made if there is none. It may be read, and is
    /// valid until the tensor is changed or dropped.
    pub fn read(&self, tensor: &Tensor) -> Result<u64> {
        tensor.copy_to(&self.memory).map(|span| span.address() as u64)
    }

    /// Lets `write` queue kernels that change a tensor's copy on the device, given its `CUdeviceptr`. The other copies
    /// are dropped. If `write` fails, the tensor may be half written, so it gives [`ErrorKind::ValueLost`] from then on.
    pub fn write<E: fmt::Display>(
        &self,
        tensor: &mut Tensor,
        write: impl FnOnce(u64) -> Result<(), E>,
    ) -> Result<()> {
        let address = self.read(tensor)?;
        tensor.keep_only(&self.memory);
        write(address).map_err(|cause| {
            tensor.lose();
            Error::new(
                ErrorKind::ValueLost,
                format_args!("a write in place failed, so the tensor is lost: {cause}"),
            )
        })
    }

    /// A tensor whose elements are the caller's, on this device. `owner` is dropped when they are no longer needed.
    /// They are read where they lie if `address` is a multiple of 256, and otherwise copied within the device now.
    ///
    /// # Safety
    ///
    /// `address` is the `CUdeviceptr` of valid row-major elements, which stay valid and unchanged for as long as `owner`
    /// lives. The work that writes them has finished, or [comes before](Self::wait_for_stream) the engine's stream.
    pub unsafe fn borrow(
        &self,
        dtype: DType,
        shape: &[usize],
        address: u64,
        owner: impl Send + Sync + 'static,
    ) -> Result<Tensor> {
        let span = span_at(address, byte_count(dtype, shape)?);
        let mut tensor = Tensor::without_copies(dtype, shape);
        if span.bytes > 0 && span.address().is_multiple_of(Span::ALIGNMENT) {
            // SAFETY: the caller's promise.
            tensor.adopt(unsafe { Buffer::borrowed(self.memory.clone(), span, Box::new(owner)) });
        } else {
            let copy = self.checked(self.memory.allocate(span.bytes))?;
            // SAFETY: the caller's promise, and the target is new.
            self.checked(unsafe { self.memory.copy_within(span, copy.span()) })?;
            tensor.adopt(copy);
        }
        Ok(tensor)
    }

    /// Copies a tensor's elements into the caller's memory on this device, and waits for the copy.
    ///
    /// # Safety
    ///
    /// `address` is a `CUdeviceptr` with room for them, which nothing else uses meanwhile.
    pub unsafe fn copy_to_address(&self, tensor: &Tensor, address: u64) -> Result<()> {
        let from = tensor.copy_to(&self.memory)?;
        // SAFETY: the caller's promise, and the tensor's copy lives while it is borrowed.
        self.checked(unsafe { self.memory.copy_within(from, span_at(address, from.bytes)) })
    }

    /// Orders the engine's later work after what is queued on another stream now. It does not block.
    ///
    /// # Safety
    ///
    /// `stream` is a live `CUstream` of this device's primary context, or a default stream.
    pub unsafe fn wait_for_stream(&self, stream: *mut c_void) -> Result<()> {
        // SAFETY: the caller's promise.
        self.checked(unsafe { self.device().wait_for_stream(stream) })
    }

    /// Blocks until the engine's stream is idle. A call has done so when it returns.
    pub fn synchronize_stream(&self) -> Result<()> {
        self.checked(self.device().synchronize_stream())
    }

    /// Blocks until all the work on the device has finished, whichever library queued it.
    pub fn synchronize_device(&self) -> Result<()> {
        self.checked(self.device().synchronize_all())
    }

    fn device(&self) -> &CudaDevice {
        as_cuda(self.memory.device.as_ref()).expect("`Engine::cuda` has checked it")
    }

    fn checked<T>(&self, outcome: Result<T, Fault>) -> Result<T> {
        outcome.map_err(|fault| device_error(self.memory.name(), &fault))
    }
}

fn span_at(address: u64, bytes: usize) -> Span {
    Span {
        base: address as usize,
        offset: 0,
        bytes,
    }
}

impl fmt::Debug for Cuda {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_tuple("Cuda").field(&self.memory.name()).finish()
    }
}
