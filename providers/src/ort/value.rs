//! ONNX Runtime's tensors, over memory of ours or of its own.

use std::ptr::{self, NonNull};

use ort::memory::MemoryInfo;
use ort::{AsPointer, ortsys, sys};
use placewise_program::tensor::{DType, Shape};

use super::export::element_type;
use crate::contract::Span;

/// Laid out as the C API's pointer, so that a slice of `Option<Value>` is its array of values.
#[repr(transparent)]
pub(super) struct Value(NonNull<sys::OrtValue>);

// SAFETY: a tensor belongs to no thread, and nothing here changes one through a shared reference.
unsafe impl Send for Value {}
// SAFETY: as for `Send`.
unsafe impl Sync for Value {}

impl Value {
    /// A tensor that copies nothing. `memory` describes the host's.
    ///
    /// # Safety
    ///
    /// The span is host memory that holds the elements, and outlives the value.
    pub unsafe fn over(
        memory: &MemoryInfo<'_>,
        span: Span,
        dtype: DType,
        shape: &[usize],
    ) -> ort::Result<Self> {
        let sizes: smallvec::SmallVec<[i64; 8]> = shape.iter().map(|&size| size as i64).collect();
        let mut value = ptr::null_mut();
        ortsys![unsafe CreateTensorWithDataAsOrtValue(
            memory.ptr(),
            span.pointer().cast(),
            span.bytes,
            sizes.as_ptr(),
            sizes.len(),
            element_type(dtype),
            &mut value,
        )?; nonNull(value)];
        Ok(Self(value))
    }

    pub fn pointer(&self) -> *const sys::OrtValue {
        self.0.as_ptr()
    }

    /// The type, shape and bytes of a result in the host's memory. The type must be one of ours.
    pub fn contents(&self) -> ort::Result<(DType, Shape, &[u8])> {
        let mut info = ptr::null_mut();
        ortsys![unsafe GetTensorTypeAndShape(self.pointer(), &mut info)?];
        // SAFETY: the library has just made it, and it is released below.
        let described = unsafe { describe(info) };
        ortsys![unsafe ReleaseTensorTypeAndShapeInfo(info)];
        let (dtype, shape) = described?;
        let mut data = ptr::null_mut();
        ortsys![unsafe GetTensorMutableData(self.0.as_ptr(), &mut data)?];
        let bytes = shape.iter().product::<usize>() * dtype.size();
        // SAFETY: the value holds these bytes while it lives, and no run is writing them.
        Ok((dtype, shape, unsafe {
            Span {
                base: data.expose_provenance(),
                offset: 0,
                bytes,
            }
            .as_slice()
        }))
    }
}

/// # Safety
///
/// `info` is live.
unsafe fn describe(info: *const sys::OrtTensorTypeAndShapeInfo) -> ort::Result<(DType, Shape)> {
    use DType::{BF16, Bool, F16, F32, F64, I8, I16, I32, I64, U8, U16, U32, U64};
    // A newer library may name a type that the enumeration lacks, so the code is read as a number.
    let (mut code, mut rank) = (0i32, 0);
    ortsys![unsafe GetTensorElementType(info, ptr::from_mut(&mut code).cast())?];
    ortsys![unsafe GetDimensionsCount(info, &mut rank)?];
    let mut sizes = vec![0i64; rank];
    ortsys![unsafe GetDimensions(info, sizes.as_mut_ptr(), rank)?];
    let dtype = [Bool, U8, U16, U32, U64, I8, I16, I32, I64, F16, BF16, F32, F64]
        .into_iter()
        .find(|&dtype| element_type(dtype) as i32 == code)
        .ok_or_else(|| {
            ort::Error::new(format!(
                "a result has ONNX's element type {code}, which placewise lacks"
            ))
        })?;
    Ok((dtype, sizes.into_iter().map(|size| size as usize).collect()))
}

impl Drop for Value {
    fn drop(&mut self) {
        ortsys![unsafe ReleaseValue(self.0.as_ptr())];
    }
}
