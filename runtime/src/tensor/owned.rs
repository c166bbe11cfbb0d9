//! Owned arrays, which know the memories that hold a current copy of them.

use std::fmt;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use placewise_program::tensor::Shape;
use placewise_providers::contract::{Fault, Span};

use super::{DType, Element, TensorView, byte_count, elements, elements_mut};
use crate::engine::{Failure, device_error};
use crate::memory::{Buffer, Memory};
use crate::{Error, ErrorKind, Result, lock};

/// A dense, row-major array that lives on the host, on devices, or on both.
///
/// Every copy that it holds is current. Reading it on the host fetches a copy if there is none there, a call that
/// needs it on a device leaves a copy there, and writing to it drops all the others.
///
/// ```
/// use placewise::Tensor;
///
/// let mut tensor = Tensor::new(&[1.0f32, 2.0], &[2])?;
/// tensor.as_mut_slice::<f32>()?[1] = 5.0;
/// assert_eq!(tensor.as_slice::<f32>()?, [1.0, 5.0]);
/// assert_eq!(tensor.residency(), ["cpu"]);
/// # Ok::<(), placewise::Error>(())
/// ```
pub struct Tensor {
    dtype: DType,
    shape: Shape,
    host: OnceLock<Buffer>,
    /// A copy is removed only through `&mut self`, so its span is valid for as long as the tensor is borrowed.
    devices: Mutex<Vec<Buffer>>,
}

impl Tensor {
    /// Copies row-major elements, which must fill the shape.
    pub fn new<T: Element>(elements: &[T], shape: &[usize]) -> Result<Self> {
        TensorView::new(elements, shape)?.to_tensor()
    }

    /// Zeros, on the host.
    pub fn zeros(dtype: DType, shape: &[usize]) -> Result<Self> {
        let buffer = Buffer::on_heap(byte_count(dtype, shape)?);
        Ok(Self::zeroed(
            dtype,
            shape,
            buffer.map_err(|fault| Error::new(ErrorKind::OutOfMemory, fault))?,
        ))
    }

    pub(crate) fn zeroed(dtype: DType, shape: &[usize], host: Buffer) -> Self {
        // SAFETY: the buffer is host memory of this length, and nothing else has it.
        unsafe { host.span().pointer().write_bytes(0, host.span().bytes) };
        let mut tensor = Self::without_copies(dtype, shape);
        tensor.adopt(host);
        tensor
    }

    /// It must be given a copy before it is used.
    #[inline]
    pub(crate) fn without_copies(dtype: DType, shape: &[usize]) -> Self {
        Self {
            dtype,
            shape: Shape::from_slice(shape),
            host: OnceLock::new(),
            devices: Mutex::default(),
        }
    }

    /// The type of its elements.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// Its size along each axis.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The same elements under another shape. Nothing moves.
    pub fn reshaped(mut self, shape: &[usize]) -> Result<Self> {
        if byte_count(self.dtype, shape)? != self.byte_len() {
            return Err(Error::input(format_args!(
                "shape {:?} cannot be reshaped to {shape:?}",
                self.shape
            )));
        }
        self.shape = Shape::from_slice(shape);
        Ok(self)
    }

    /// The devices whose memories hold it now, such as `cpu` and `cuda:0`. Empty if it is lost.
    pub fn residency(&self) -> Vec<String> {
        let devices = lock(&self.devices);
        let memories = devices
            .iter()
            .filter_map(Buffer::device_memory)
            .filter(|memory| !memory.is_lost());
        let host = self.host.get().map(|_| "cpu");
        host.into_iter()
            .chain(memories.map(|memory| memory.name()))
            .map(str::to_owned)
            .collect()
    }

    /// Its elements, which must have the type `T`. They are fetched from a device if the host has no copy.
    pub fn as_slice<T: Element>(&self) -> Result<&[T]> {
        elements(self.dtype, self.as_bytes()?)
    }

    /// Its elements, to change. The copies on devices are dropped.
    pub fn as_mut_slice<T: Element>(&mut self) -> Result<&mut [T]> {
        super::check_type::<T>(self.dtype)?;
        elements_mut(self.dtype, self.as_mut_bytes()?)
    }

    /// Its elements' bytes. They are fetched from a device if the host has no copy.
    #[inline]
    pub fn as_bytes(&self) -> Result<&[u8]> {
        let span = self
            .host_span()
            .map_or_else(|| self.fetch().map_err(|(_, fault)| self.unreadable(&fault)), Ok)?;
        // SAFETY: the host's copy is written before it is set, and changes only through `&mut self`.
        Ok(unsafe { span.as_slice() })
    }

    /// Its elements' bytes, to change. The copies on devices are dropped.
    pub fn as_mut_bytes(&mut self) -> Result<&mut [u8]> {
        self.as_bytes()?;
        self.devices_mut().clear();
        // SAFETY: the host's copy is there now, and the tensor is borrowed exclusively.
        Ok(unsafe { self.host_span().unwrap_or_default().as_mut_slice() })
    }

    /// The host's copy as a view, fetched from a device if there is none.
    pub fn view(&self) -> Result<TensorView<'_>> {
        TensorView::dense(self.dtype, self.as_bytes()?, &self.shape)
    }

    pub(crate) fn byte_len(&self) -> usize {
        self.shape.iter().product::<usize>() * self.dtype.size()
    }

    #[inline]
    pub(crate) fn host_span(&self) -> Option<Span> {
        self.host.get().map(Buffer::span)
    }

    #[inline]
    pub(crate) fn is_accessible(&self) -> bool {
        self.host.get().is_some_and(Buffer::is_accessible)
    }

    /// Its copy in one memory.
    pub(crate) fn span_in(&self, memory: &Arc<Memory>) -> Option<Span> {
        if memory.index == 0 {
            return self.host_span();
        }
        lock(&self.devices)
            .iter()
            .find(|copy| is_in(copy, memory))
            .map(Buffer::span)
    }

    /// A bit for each memory of the engine with this host that holds it.
    pub(crate) fn holders(&self, host: &Arc<Memory>) -> u32 {
        let devices = lock(&self.devices);
        let memories = devices.iter().filter_map(Buffer::device_memory);
        let own = memories.filter(|memory| !memory.is_lost() && Arc::ptr_eq(memory.host(), host));
        own.fold(u32::from(self.host.get().is_some()), |holders, memory| {
            holders | 1 << memory.index
        })
    }

    /// Takes a buffer that holds its current elements.
    #[inline]
    pub(crate) fn adopt(&mut self, copy: Buffer) {
        match copy.device_memory() {
            None => self.host = OnceLock::from(copy),
            Some(_) => self.devices_mut().push(copy),
        }
    }

    /// As [`adopt`](Self::adopt), unless another thread has put a copy in that memory meanwhile.
    pub(crate) fn add_copy(&self, copy: Buffer) {
        let Some(memory) = copy.device_memory() else {
            return drop(self.host.set(copy));
        };
        let mut devices = lock(&self.devices);
        if !devices.iter().any(|held| is_in(held, memory)) {
            devices.push(copy);
        }
    }

    /// Makes sure that a memory holds it, and returns that copy. A failure names a device of that memory's engine.
    pub(crate) fn settle_in(&self, memory: &Arc<Memory>) -> Result<Span, Failure> {
        if let Some(span) = self.span_in(memory).filter(|_| !memory.is_lost()) {
            return Ok(span);
        }
        if self.host_span().is_none() {
            self.fetch().map_err(|(source, fault)| match source {
                Some(source) if Arc::ptr_eq(source.host(), memory.host()) => Failure::on(source.index, fault),
                _ => self.unreadable(&fault).into(),
            })?;
        }
        if memory.index != 0 {
            self.add_copy(
                memory
                    .upload(self.as_bytes()?)
                    .map_err(|fault| Failure::on(memory.index, fault))?,
            );
        }
        Ok(self.span_in(memory).unwrap_or_default())
    }

    /// As [`settle_in`](Self::settle_in), outside a call.
    pub(crate) fn bring_to(&self, memory: &Arc<Memory>) -> Result<Span> {
        self.settle_in(memory).map_err(|failure| match failure {
            Failure::Final(error) => error,
            Failure::Device { fault, .. } if self.is_lost() => self.unreadable(&fault),
            Failure::Device { fault, .. } => device_error(memory.name(), &fault),
        })
    }

    pub(crate) fn is_lost(&self) -> bool {
        let is_gone = |copy: &Buffer| copy.device_memory().is_none_or(|memory| memory.is_lost());
        self.host_span().is_none() && lock(&self.devices).iter().all(is_gone)
    }

    /// Drops every copy but the one in a device's memory, which is about to be written.
    pub(crate) fn keep_only(&mut self, memory: &Arc<Memory>) {
        self.host.take();
        self.devices_mut().retain(|copy| is_in(copy, memory));
    }

    /// Drops every copy, so that reading it is an error from now on.
    pub(crate) fn lose(&mut self) {
        self.host.take();
        self.devices_mut().clear();
    }

    /// Gives the host a copy. A fault comes with the memory that it came from.
    #[cold]
    fn fetch(&self) -> Result<Span, (Option<Arc<Memory>>, Fault)> {
        let devices = lock(&self.devices);
        let mut last = (None, Fault::Lost("a write to it failed".into()));
        // A failed copy leaves the source whole, so it is worth one more try.
        for copy in devices.iter().flat_map(|copy| [copy, copy]) {
            if let Some(span) = self.host_span() {
                return Ok(span);
            }
            let Some(memory) = copy.device_memory() else {
                continue;
            };
            let gone = || Fault::Lost(format!("{} is gone", memory.name()));
            match if memory.is_lost() {
                Err(gone())
            } else {
                memory.download(copy)
            } {
                Ok(buffer) => return Ok(self.host.get_or_init(|| buffer).span()),
                Err(fault) => last = (Some(memory.clone()), fault),
            }
        }
        Err(last)
    }

    fn unreadable(&self, fault: &Fault) -> Error {
        let (dtype, shape) = (self.dtype, &self.shape);
        match fault {
            Fault::Lost(cause) => Error::new(
                ErrorKind::ValueLost,
                format_args!("the only copy of a {dtype} tensor of shape {shape:?} is lost: {cause}"),
            ),
            _ => device_error("reading a tensor back", fault),
        }
    }

    fn devices_mut(&mut self) -> &mut Vec<Buffer> {
        self.devices.get_mut().unwrap_or_else(PoisonError::into_inner)
    }
}

fn is_in(copy: &Buffer, memory: &Arc<Memory>) -> bool {
    copy.device_memory()
        .is_some_and(|holder| Arc::ptr_eq(holder, memory))
}

impl fmt::Debug for Tensor {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            formatter,
            "{}{:?} on {:?}",
            self.dtype,
            self.shape(),
            self.residency()
        )
    }
}
