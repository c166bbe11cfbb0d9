//! The elements behind a Python `Tensor`, which other libraries and other engines may share.

use std::ffi::c_void;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError};

use placewise::{Cuda, DType, Engine, Result, Tensor, TensorView};

/// One of an engine's CUDA devices.
#[derive(Clone)]
pub struct CudaDevice {
    pub engine: Arc<Engine>,
    pub cuda: Cuda,
    pub ordinal: i32,
}

impl CudaDevice {
    pub fn new(engine: &Arc<Engine>, ordinal: i32) -> Result<Self> {
        Ok(Self {
            engine: engine.clone(),
            cuda: engine.cuda(&format!("cuda:{ordinal}"))?,
            ordinal,
        })
    }
}

enum Memory {
    Own(Tensor),
    /// Another library's, on a CUDA device.
    Foreign {
        address: u64,
        _owner: Box<dyn Send + Sync>,
    },
}

pub struct Storage {
    pub dtype: DType,
    pub shape: Vec<usize>,
    /// The device that it is said to be on. Others may hold copies.
    pub device: String,
    pub cuda: Option<CudaDevice>,
    memory: Memory,
    /// Whether another library may write to it, so that no copy of it can be trusted.
    is_shared: AtomicBool,
    /// The CUDA streams that it was exported to.
    consumers: Mutex<Vec<usize>>,
}

/// A tensor's current elements, in a form that one engine can read.
pub enum Current<'a> {
    Kept(&'a Tensor),
    Temporary(Tensor),
}

impl Current<'_> {
    pub fn tensor(&self) -> &Tensor {
        match self {
            Self::Kept(tensor) => tensor,
            Self::Temporary(tensor) => tensor,
        }
    }
}

impl Storage {
    /// Takes a tensor that `engine` has made. It is on the last device that holds it.
    pub fn own(engine: &Arc<Engine>, tensor: Tensor) -> Result<Self> {
        Self::own_after(engine, tensor, &mut None)
    }

    /// The same for one of many. `last` remembers a CUDA device, since finding one asks the driver.
    pub fn own_after(engine: &Arc<Engine>, tensor: Tensor, last: &mut Option<CudaDevice>) -> Result<Self> {
        let device = tensor.residency().pop().unwrap_or_else(|| "cpu".into());
        let ordinal = device
            .strip_prefix("cuda:")
            .and_then(|ordinal| ordinal.parse().ok());
        if let Some(ordinal) = ordinal
            && last.as_ref().is_none_or(|known| known.ordinal != ordinal)
        {
            *last = Some(CudaDevice::new(engine, ordinal)?);
        }
        Ok(Self {
            dtype: tensor.dtype(),
            shape: tensor.shape().to_vec(),
            cuda: ordinal.and_then(|_| last.clone()),
            device,
            memory: Memory::Own(tensor),
            is_shared: AtomicBool::new(false),
            consumers: Mutex::default(),
        })
    }

    /// # Safety
    ///
    /// The address is of row-major elements on the device, which are valid while `owner` lives. The work that writes
    /// them is ordered before the device's stream.
    pub unsafe fn foreign(
        device: CudaDevice,
        dtype: DType,
        shape: Vec<usize>,
        address: u64,
        owner: Box<dyn Send + Sync>,
    ) -> Self {
        Self {
            dtype,
            shape,
            device: format!("cuda:{}", device.ordinal),
            cuda: Some(device),
            memory: Memory::Foreign {
                address,
                _owner: owner,
            },
            is_shared: AtomicBool::new(true),
            consumers: Mutex::default(),
        }
    }

    /// The tensor, if its copies are all current.
    pub fn unshared(&self) -> Option<&Tensor> {
        match &self.memory {
            Memory::Own(tensor) if !self.is_shared.load(Relaxed) => Some(tensor),
            _ => None,
        }
    }

    /// Where its elements are: on its CUDA device if it has one, and otherwise on the host.
    fn address(&self) -> Result<u64> {
        match (&self.memory, &self.cuda) {
            (Memory::Foreign { address, .. }, _) => Ok(*address),
            (Memory::Own(tensor), Some(device)) => device.cuda.read(tensor),
            (Memory::Own(tensor), None) => Ok(tensor.as_bytes()?.as_ptr().expose_provenance() as u64),
        }
    }

    /// Gives its address to another library, which may use it on a CUDA stream of its own.
    pub fn share(&self, stream: Option<usize>) -> Result<u64> {
        let address = self.address()?;
        self.is_shared.store(true, Relaxed);
        let mut consumers = self.consumers.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(stream) = stream.filter(|stream| !consumers.contains(stream)) {
            consumers.push(stream);
        }
        Ok(address)
    }

    /// Its elements for a call on `engine`, or with `None`, for reading on the host.
    pub fn current(self: &Arc<Self>, engine: Option<&Arc<Engine>>) -> Result<Current<'_>> {
        let Some(home) = &self.cuda else {
            let Memory::Own(tensor) = &self.memory else {
                unreachable!("foreign memory is on a CUDA device")
            };
            if self.unshared().is_some() {
                return Ok(Current::Kept(tensor));
            }
            let view = TensorView::from_bytes(self.dtype, tensor.as_bytes()?, &self.shape)?;
            return Ok(Current::Temporary(view.to_tensor()?));
        };
        // An engine that lacks the device reads the tensor through the host.
        let other = engine
            .filter(|engine| !Arc::ptr_eq(engine, &home.engine))
            .and_then(|engine| CudaDevice::new(engine, home.ordinal).ok());
        if let Some(other) = &other {
            // SAFETY: the stream is live, and of the same device.
            unsafe { other.cuda.wait_for_stream(home.cuda.stream())? };
        } else if let Some(tensor) = self.unshared() {
            return Ok(Current::Kept(tensor));
        }
        let reader = &other.as_ref().unwrap_or(home).cuda;
        // SAFETY: the elements are on this device while the storage lives, and their writers come before its stream.
        let borrowed = unsafe { reader.borrow(self.dtype, &self.shape, self.address()?, self.clone()) };
        borrowed.map(Current::Temporary)
    }
}

impl Drop for Storage {
    /// The memory goes back to the engine's pool, while a consumer's kernels may still be reading it.
    fn drop(&mut self) {
        let consumers = self.consumers.get_mut().unwrap_or_else(PoisonError::into_inner);
        if let Some(device) = &self.cuda {
            for &stream in consumers.iter() {
                let stream: *mut c_void = std::ptr::with_exposed_provenance_mut(stream);
                // SAFETY: a consumer's stream must outlive the tensors that it took, as `docs/python.md` says.
                _ = unsafe { device.cuda.wait_for_stream(stream) };
            }
        }
    }
}
