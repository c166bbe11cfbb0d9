//! Owned arrays.

use std::fmt;
use std::sync::{Arc, Mutex, OnceLock};

use placewise_program::tensor::Shape;

use super::padded::PaddedCopy;
use super::{DType, Element, TensorView, byte_count, elements, elements_mut};
use crate::error::{Error, ErrorKind, Result};
use crate::memory::Buffer;
use crate::sync::lock;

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
    pub(super) host: OnceLock<Buffer>,
    /// A copy is removed only through `&mut self`, so its span is valid for as long as the tensor is borrowed.
    pub(super) devices: Mutex<Vec<Buffer>>,
    /// A cache that grows has only this copy until something else reads it.
    pub(super) padded: OnceLock<Arc<PaddedCopy>>,
    /// Whether a call may write to it, and let an output take over its buffer. Its copies are then shared.
    pub(super) is_donated: bool,
    /// Whether safe code has had its `bool`s as bytes, and so may have written anything.
    has_unchecked_bools: bool,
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
            padded: OnceLock::new(),
            is_donated: false,
            has_unchecked_bools: false,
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
        self.drop_padding()?;
        self.shape = Shape::from_slice(shape);
        Ok(self)
    }

    /// The devices whose memories hold it now, such as `cpu` and `cuda:0`. Empty if it is lost.
    pub fn residency(&self) -> Vec<String> {
        let (devices, padded) = (lock(&self.devices), self.padded().map(PaddedCopy::device_memory));
        let is_on_host = self.host.get().is_some() || matches!(padded, Some(None));
        let mut names: Vec<String> = is_on_host.then(|| "cpu".into()).into_iter().collect();
        for memory in devices
            .iter()
            .filter_map(Buffer::device_memory)
            .chain(padded.flatten())
        {
            if !memory.is_lost() && names.iter().all(|name| name != memory.name()) {
                names.push(memory.name().into());
            }
        }
        names
    }

    /// Its elements, which must have the type `T`. They are fetched from a device if the host has no copy.
    pub fn as_slice<T: Element>(&self) -> Result<&[T]> {
        elements(self.dtype, self.as_bytes()?)
    }

    /// Its elements, to change. The copies on devices are dropped.
    pub fn as_mut_slice<T: Element>(&mut self) -> Result<&mut [T]> {
        super::check_type::<T>(self.dtype)?;
        elements_mut(self.dtype, self.host_bytes_mut()?)
    }

    /// Its elements' bytes. They are fetched from a device if the host has no copy.
    #[inline]
    pub fn as_bytes(&self) -> Result<&[u8]> {
        if let Some(bytes) = self.host_bytes() {
            return Ok(bytes);
        }
        self.download().map_err(|failed| self.unreadable(&failed.fault))
    }

    /// Its elements' bytes, to change. The copies on devices are dropped. A `bool` tensor that is left with a byte
    /// other than 0 or 1 is refused wherever its elements are read.
    pub fn as_mut_bytes(&mut self) -> Result<&mut [u8]> {
        self.has_unchecked_bools = self.dtype == DType::Bool;
        self.host_bytes_mut()
    }

    /// The host's copy as a view, fetched from a device if there is none.
    pub fn view(&self) -> Result<TensorView<'_>> {
        self.check_elements()?;
        TensorView::dense(self.dtype, self.as_bytes()?, &self.shape)
    }

    fn byte_len(&self) -> usize {
        self.shape.iter().product::<usize>() * self.dtype.size()
    }

    /// Refuses a `bool` tensor in which [`as_mut_bytes`](Self::as_mut_bytes) left a byte that is neither 0 nor 1.
    #[inline]
    pub(crate) fn check_elements(&self) -> Result<()> {
        if self.has_unchecked_bools {
            self.as_slice::<bool>()?;
        }
        Ok(())
    }

    /// The host's copy, for a caller that writes only valid elements. The copies on devices are dropped.
    pub(super) fn host_bytes_mut(&mut self) -> Result<&mut [u8]> {
        self.as_bytes()?;
        self.devices_mut().clear();
        self.padded.take();
        // SAFETY: the host's copy is there now, and the tensor is borrowed exclusively.
        Ok(unsafe { self.host_span().unwrap_or_default().as_mut_slice() })
    }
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
