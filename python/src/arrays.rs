//! NumPy arrays as the engine's views, and host memory as NumPy arrays. Neither way copies.

use std::ffi::c_int;
use std::ptr::null_mut;

use numpy::npyffi::{self, NPY_ARRAY_WRITEABLE, NpyTypes, PY_ARRAY_API, npy_intp};
use numpy::{PyArrayDescr, PyArrayDescrMethods, PyUntypedArray, PyUntypedArrayMethods};
use placewise::{DType, TensorView};
use pyo3::prelude::*;
use smallvec::SmallVec;

use crate::errors::{InputError, raise};
use crate::fork::ProcessLocal;

pub type Array<'py> = Bound<'py, PyUntypedArray>;

pub fn dtype_of(descr: &Bound<'_, PyArrayDescr>) -> PyResult<DType> {
    Ok(match (descr.kind(), descr.itemsize()) {
        (b'b', 1) => DType::Bool,
        (b'u', 1) => DType::U8,
        (b'u', 2) => DType::U16,
        (b'u', 4) => DType::U32,
        (b'u', 8) => DType::U64,
        (b'i', 1) => DType::I8,
        (b'i', 2) => DType::I16,
        (b'i', 4) => DType::I32,
        (b'i', 8) => DType::I64,
        (b'f', 2) => DType::F16,
        (b'f', 4) => DType::F32,
        (b'f', 8) => DType::F64,
        (_, 2) if descr.getattr("name")?.eq("bfloat16")? => DType::BF16,
        _ => {
            return Err(InputError::new_err(format!(
                "placewise has no element type for {descr}"
            )));
        }
    })
}

pub fn descr_of(py: Python<'_>, dtype: DType) -> PyResult<Bound<'_, PyArrayDescr>> {
    Ok(match dtype {
        DType::Bool => numpy::dtype::<bool>(py),
        DType::U8 => numpy::dtype::<u8>(py),
        DType::U16 => numpy::dtype::<u16>(py),
        DType::U32 => numpy::dtype::<u32>(py),
        DType::U64 => numpy::dtype::<u64>(py),
        DType::I8 => numpy::dtype::<i8>(py),
        DType::I16 => numpy::dtype::<i16>(py),
        DType::I32 => numpy::dtype::<i32>(py),
        DType::I64 => numpy::dtype::<i64>(py),
        DType::F16 => PyArrayDescr::new(py, "float16")?,
        DType::F32 => numpy::dtype::<f32>(py),
        DType::F64 => numpy::dtype::<f64>(py),
        DType::BF16 => PyArrayDescr::new(py, py.import("ml_dtypes")?.getattr("bfloat16")?)?,
        _ => {
            return Err(InputError::new_err(format!(
                "NumPy has no element type for {dtype}"
            )));
        }
    })
}

/// An array whose elements the engine can read where they lie.
pub struct Readable<'py> {
    array: Array<'py>,
    dtype: DType,
}

impl<'py> Readable<'py> {
    /// Copies the array only if it is misaligned, has the other byte order, or is of `bool`s with gaps between them.
    pub fn new(array: Array<'py>) -> PyResult<Self> {
        let descr = array.dtype();
        let dtype = dtype_of(&descr)?;
        let size = dtype.size();
        let is_aligned = data(&array).addr().is_multiple_of(size)
            && array
                .strides()
                .iter()
                .all(|stride| stride.unsigned_abs().is_multiple_of(size));
        let is_swapped = descr.is_native_byteorder() == Some(false);
        if is_aligned && !is_swapped && (dtype != DType::Bool || array.is_contiguous()) {
            return Ok(Self { array, dtype });
        }
        let copy = array.call_method1("astype", (descr_of(array.py(), dtype)?, "C"))?;
        Ok(Self {
            array: copy.cast_into()?,
            dtype,
        })
    }

    pub fn view(&self) -> PyResult<TensorView<'_>> {
        let (array, dtype) = (&self.array, self.dtype);
        let (shape, size) = (array.shape(), dtype.size() as isize);
        if array.is_empty() {
            return TensorView::from_bytes(dtype, &[], shape).map_err(raise);
        }
        let reaches = || {
            shape
                .iter()
                .zip(array.strides())
                .map(|(&extent, stride)| (extent as isize - 1) * stride)
        };
        let lowest: isize = reaches().filter(|&reach| reach < 0).sum();
        let highest: isize = reaches().filter(|&reach| reach > 0).sum();
        // SAFETY: an array's elements lie in one allocation, which it keeps alive. As for NumPy's own functions, the
        // user must not resize or write it from another thread meanwhile.
        let bytes = unsafe {
            std::slice::from_raw_parts(data(array).offset(lowest), (highest - lowest + size) as usize)
        };
        if array.is_c_contiguous() {
            return TensorView::from_bytes(dtype, bytes, shape).map_err(raise);
        }
        let strides: SmallVec<[isize; 6]> = array.strides().iter().map(|stride| stride / size).collect();
        TensorView::from_strided_bytes(dtype, bytes, shape, &strides, (-lowest / size) as usize)
            .map_err(raise)
    }
}

fn data(array: &Array<'_>) -> *const u8 {
    // SAFETY: the object is a live array.
    unsafe {
        (*npyffi::_PyArray_GET_ITEM_DATA(array.as_array_ptr()))
            .data
            .cast()
    }
}

/// Elements in the host's memory.
pub struct HostLayout<'a> {
    pub data: *mut u8,
    pub dtype: DType,
    pub shape: &'a [usize],
    /// In bytes. `None` is row-major.
    pub strides: Option<&'a [isize]>,
    pub is_writable: bool,
}

/// The base object of an array whose memory NumPy does not own.
#[pyclass(frozen, module = "placewise._native")]
struct Owner {
    _memory: ProcessLocal<Box<dyn Send + Sync>>,
}

/// # Safety
///
/// The layout's elements are valid for as long as `owner` lives.
pub unsafe fn wrap<'py>(
    py: Python<'py>,
    layout: &HostLayout<'_>,
    owner: Box<dyn Send + Sync>,
) -> PyResult<Bound<'py, PyAny>> {
    let descr = descr_of(py, layout.dtype)?;
    let base = Bound::new(
        py,
        Owner {
            _memory: ProcessLocal::new(owner),
        },
    )?;
    let strides = layout
        .strides
        .map_or(null_mut(), |strides| strides.as_ptr().cast_mut());
    let flags = if layout.is_writable {
        NPY_ARRAY_WRITEABLE
    } else {
        0
    };
    // SAFETY: the caller's promise. NumPy copies the shape and the strides, and takes over both references.
    unsafe {
        let array = PY_ARRAY_API.PyArray_NewFromDescr(
            py,
            npyffi::get_type_object(py, NpyTypes::PyArray_Type),
            descr.into_dtype_ptr(),
            layout.shape.len() as c_int,
            layout.shape.as_ptr().cast::<npy_intp>().cast_mut(),
            strides,
            layout.data.cast(),
            flags,
            null_mut(),
        );
        let array = Bound::from_owned_ptr_or_err(py, array)?;
        if PY_ARRAY_API.PyArray_SetBaseObject(py, array.as_ptr().cast(), base.into_ptr()) != 0 {
            return Err(PyErr::fetch(py));
        }
        Ok(array)
    }
}

/// A writable array that owns the tensor.
pub fn from_tensor(py: Python<'_>, tensor: placewise::Tensor) -> PyResult<Bound<'_, PyAny>> {
    let mut tensor = Box::new(tensor);
    let data = tensor.as_mut_bytes().map_err(raise)?.as_mut_ptr();
    let shape = SmallVec::<[usize; 6]>::from_slice(tensor.shape());
    let layout = HostLayout {
        data,
        dtype: tensor.dtype(),
        shape: &shape,
        strides: None,
        is_writable: true,
    };
    // SAFETY: the tensor's host copy stays where it is until the tensor is dropped.
    unsafe { wrap(py, &layout, tensor) }
}
