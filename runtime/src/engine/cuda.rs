//! Lends the engine's CUDA context, stream and buffers to the caller's own kernels.

use std::ffi::c_void;
use std::fmt;
use std::sync::Arc;

use super::Engine;
use crate::devices::{as_cuda, device_error};
use crate::error::{Error, ErrorKind, Result};
use crate::memory::Memory;
use crate::tensor::Tensor;

/// One of an engine's CUDA devices, as the driver API sees it. The handles are valid while this lives.
///
/// The engine queues all its work on the one stream, so kernels queued there need no other synchronisation.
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
}

impl fmt::Debug for Cuda {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_tuple("Cuda").field(&self.memory.name()).finish()
    }
}
