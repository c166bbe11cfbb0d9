//! The arrays that go into calls and come out of them.

mod copy_log;
mod input;
mod owned;
mod padded;
mod residency;
mod view;

pub(crate) use copy_log::{CopyLog, LoggedCopy};
pub use input::Input;
pub(crate) use input::{Role, Source};
pub use owned::Tensor;
pub(crate) use padded::{Block, Claim};
pub use placewise_program::tensor::DType;
use placewise_program::tensor::{self as internal, element_count};
pub use view::TensorView;

use crate::{Error, Result};

/// A Rust type that is one of the element types. With the feature `half-2`, the `half` crate's `f16` and `bf16` are
/// among them. Without it, pass and read their bytes.
pub trait Element: sealed::Sealed {}

mod sealed {
    pub trait Sealed: placewise_program::tensor::Element {}
}

macro_rules! elements {
    ($($rust:ty),*) => {$(
        impl sealed::Sealed for $rust {}
        impl Element for $rust {}
    )*};
}

elements!(bool, u8, u16, u32, u64, i8, i16, i32, i64, f32, f64);
#[cfg(feature = "half-2")]
elements!(half::f16, half::bf16);

pub(crate) fn dtype_of<T: Element>() -> DType {
    <T as internal::Element>::DTYPE
}

/// The bytes of a dense tensor.
pub(crate) fn byte_count(dtype: DType, shape: &[usize]) -> Result<usize> {
    if shape.len() > internal::MAX_RANK {
        let limit = internal::MAX_RANK;
        return Err(Error::input(format_args!(
            "a tensor has {} axes, and the limit is {limit}",
            shape.len()
        )));
    }
    let count = element_count(shape)
        .ok_or_else(|| Error::input(format_args!("shape {shape:?} is too large to address")))?;
    Ok(count * dtype.size())
}

fn check_type<T: Element>(dtype: DType) -> Result<()> {
    let asked = dtype_of::<T>();
    if asked == dtype {
        Ok(())
    } else {
        Err(Error::input(format_args!(
            "the tensor holds {dtype}, not {asked}"
        )))
    }
}

fn not_elements(dtype: DType) -> Error {
    Error::input(format_args!(
        "the bytes are not valid {dtype} elements, or are not aligned for them"
    ))
}

pub(crate) fn elements<T: Element>(dtype: DType, bytes: &[u8]) -> Result<&[T]> {
    check_type::<T>(dtype)?;
    if bytes.is_empty() {
        return Ok(&[]);
    }
    bytemuck::checked::try_cast_slice(bytes).map_err(|_| not_elements(dtype))
}

pub(crate) fn elements_mut<T: Element>(dtype: DType, bytes: &mut [u8]) -> Result<&mut [T]> {
    check_type::<T>(dtype)?;
    if bytes.is_empty() {
        return Ok(&mut []);
    }
    bytemuck::checked::try_cast_slice_mut(bytes).map_err(|_| not_elements(dtype))
}
