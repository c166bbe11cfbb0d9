//! Borrowed host arrays, in any layout.

use std::fmt;

use placewise_program::reference::copy_view;
use placewise_program::tensor::{self as internal, View};

use super::{DType, Element, Tensor, byte_count, dtype_of, elements, not_elements};
use crate::{Error, ErrorKind, Result};

/// An array in the caller's memory. A call reads it where it lies, and keeps nothing derived from it.
///
/// ```
/// use placewise::TensorView;
///
/// let elements = [1.0, 2.0, 3.0, 4.0, 5.0, 6.0];
/// let by_columns = TensorView::new(&elements, &[2, 3])?.column_major();
/// assert_eq!(by_columns.to_tensor()?.as_slice::<f64>()?, [1.0, 3.0, 5.0, 2.0, 4.0, 6.0]);
/// let backwards = TensorView::strided(&elements, &[3], &[-2], 5)?;
/// assert_eq!(backwards.to_tensor()?.as_slice::<f64>()?, [6.0, 4.0, 2.0]);
/// # Ok::<(), placewise::Error>(())
/// ```
#[derive(Clone)]
pub struct TensorView<'a> {
    pub(crate) dtype: DType,
    /// From the lowest element that the view reaches to the highest.
    pub(crate) bytes: &'a [u8],
    pub(crate) view: View,
    /// Found once, since every call asks.
    is_row_major: bool,
}

impl<'a> TensorView<'a> {
    /// A row-major array. The elements must fill the shape.
    #[inline]
    pub fn new<T: Element>(elements: &'a [T], shape: &[usize]) -> Result<Self> {
        Self::dense(dtype_of::<T>(), bytemuck::cast_slice(elements), shape)
    }

    /// A row-major array of elements in the machine's byte order, aligned to their size.
    pub fn from_bytes(dtype: DType, bytes: &'a [u8], shape: &[usize]) -> Result<Self> {
        check_bytes(dtype, bytes)?;
        Self::dense(dtype, bytes, shape)
    }

    pub(crate) fn dense(dtype: DType, bytes: &'a [u8], shape: &[usize]) -> Result<Self> {
        let needed = byte_count(dtype, shape)?;
        if needed != bytes.len() {
            let (needed, given) = (needed / dtype.size(), bytes.len() as f64 / dtype.size() as f64);
            return Err(Error::input(format_args!(
                "shape {shape:?} needs {needed} elements, not {given}"
            )));
        }
        Ok(Self {
            dtype,
            bytes,
            view: View::dense(shape),
            is_row_major: true,
        })
    }

    /// An array whose element at `coordinates` is `elements[offset + Σ coordinate × stride]`. A stride of 0
    /// repeats, and a negative one runs backwards.
    pub fn strided<T: Element>(
        elements: &'a [T],
        shape: &[usize],
        strides: &[isize],
        offset: usize,
    ) -> Result<Self> {
        Self::with_strides(
            dtype_of::<T>(),
            bytemuck::cast_slice(elements),
            shape,
            strides,
            offset,
        )
    }

    /// As [`strided`](Self::strided), for bytes such as [`from_bytes`](Self::from_bytes) takes. The strides and the
    /// offset still count elements.
    pub fn from_strided_bytes(
        dtype: DType,
        bytes: &'a [u8],
        shape: &[usize],
        strides: &[isize],
        offset: usize,
    ) -> Result<Self> {
        check_bytes(dtype, bytes)?;
        Self::with_strides(dtype, bytes, shape, strides, offset)
    }

    fn with_strides(
        dtype: DType,
        bytes: &'a [u8],
        shape: &[usize],
        strides: &[isize],
        offset: usize,
    ) -> Result<Self> {
        byte_count(dtype, shape)?;
        let element_count = bytes.len() / dtype.size();
        let view = View {
            shape: shape.into(),
            strides: strides.into(),
            offset,
        };
        if strides.len() != shape.len() || !view.fits(element_count) {
            return Err(Error::input(format_args!(
                "shape {shape:?} with strides {strides:?} from offset {offset} does not lie within {element_count} elements"
            )));
        }
        if view.is_empty() {
            return Self::dense(dtype, &[], shape);
        }
        // Only the part that is reached is ever copied, and equal layouts get equal guards wherever they start.
        let reaches = || view.axes().map(|(size, stride)| (size as isize - 1) * stride);
        let lowest = offset.wrapping_add_signed(reaches().filter(|&reach| reach < 0).sum());
        let highest = offset.wrapping_add_signed(reaches().filter(|&reach| reach > 0).sum());
        let axes = view
            .axes()
            .map(|(size, stride)| (size, if size == 1 { 0 } else { stride }));
        let view = View::from_axes(offset - lowest, axes);
        Ok(Self {
            dtype,
            bytes: &bytes[lowest * dtype.size()..(highest + 1) * dtype.size()],
            is_row_major: view.is_whole(highest + 1 - lowest),
            view,
        })
    }

    /// Reads the elements of a view from [`new`](Self::new) or [`from_bytes`](Self::from_bytes) with the first axis
    /// fastest, as Fortran, MATLAB and Julia store them. The shape stays. Other views are returned as they are.
    #[must_use]
    pub fn column_major(mut self) -> Self {
        if self.is_row_major() && !self.view.is_empty() {
            let mut stride = 1;
            for (axis, &size) in self.view.shape.iter().enumerate() {
                self.view.strides[axis] = stride;
                stride *= size as isize;
            }
            self.is_row_major = self.view.is_whole(self.view.len());
        }
        self
    }

    /// The type of its elements.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// Its size along each axis.
    pub fn shape(&self) -> &[usize] {
        &self.view.shape
    }

    /// Its elements, if it is row-major and they have the type `T`.
    pub fn as_slice<T: Element>(&self) -> Result<&'a [T]> {
        elements(self.dtype, self.as_bytes()?)
    }

    /// Its elements' bytes, if it is row-major.
    pub fn as_bytes(&self) -> Result<&'a [u8]> {
        if self.is_row_major() {
            Ok(self.bytes)
        } else {
            Err(Error::input("the view is not row-major"))
        }
    }

    /// A row-major copy.
    pub fn to_tensor(&self) -> Result<Tensor> {
        let mut tensor = Tensor::zeros(self.dtype, self.shape())?;
        copy_view(self.bytes, &self.view, self.dtype, tensor.host_bytes_mut()?);
        Ok(tensor)
    }

    pub(crate) fn of_constant(tensor: &'a internal::Tensor) -> Self {
        Self {
            dtype: tensor.dtype(),
            bytes: tensor.bytes(),
            view: View::dense(tensor.shape()),
            is_row_major: true,
        }
    }

    pub(crate) fn to_constant(&self) -> Result<internal::Tensor> {
        let copy = |bytes: &mut [u8]| {
            copy_view(self.bytes, &self.view, self.dtype, bytes);
            Ok(())
        };
        internal::Tensor::build::<placewise_program::ProgramError>(self.dtype, self.shape(), copy)
            .map_err(|cause| Error::new(ErrorKind::OutOfMemory, cause))
    }

    #[inline]
    pub(crate) fn is_row_major(&self) -> bool {
        self.is_row_major
    }
}

fn check_bytes(dtype: DType, bytes: &[u8]) -> Result<()> {
    let is_aligned = bytes.is_empty() || bytes.as_ptr().addr().is_multiple_of(dtype.size());
    if !is_aligned || dtype == DType::Bool && bytes.iter().any(|&byte| byte > 1) {
        return Err(not_elements(dtype));
    }
    Ok(())
}

impl fmt::Debug for TensorView<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            formatter,
            "{}{:?} with strides {:?}",
            self.dtype,
            self.shape(),
            self.view.strides
        )
    }
}
