//! Host arrays, and NumPy's files of them.

mod convert;
mod layout;
pub mod npy;
pub mod npz;
mod number;
mod random;

use placewise::DType;

use crate::failure::{Failure, Result};
use crate::text;
pub use number::Number;

/// A row-major array in the machine's byte order.
#[derive(Debug, PartialEq)]
pub struct Array {
    dtype: DType,
    shape: Vec<usize>,
    byte_count: usize,
    /// Words, so that every element type is aligned.
    words: Vec<u64>,
}

/// The same, borrowed.
#[derive(Clone, Copy, Debug)]
pub struct ArrayRef<'a> {
    pub dtype: DType,
    pub shape: &'a [usize],
    pub bytes: &'a [u8],
}

impl Array {
    /// Refuses a size that the machine has no room for, before taking any memory.
    pub fn zeros(dtype: DType, shape: &[usize]) -> Result<Self> {
        let byte_count = byte_count(dtype, shape)?;
        let too_large = |room: String| {
            let (described, size) = (text::array_type(dtype, shape), text::bytes(byte_count as u64));
            Failure::refused(format!("{described} takes {size}, and {room}"))
        };
        if let Some(free) = placewise::free_memory_if_below(byte_count as u64) {
            return Err(too_large(format!("only {} of memory is free", text::bytes(free))));
        }
        let words = bytemuck::allocation::try_zeroed_vec(byte_count.div_ceil(8))
            .map_err(|()| too_large("the system refused that much memory".into()))?;
        Ok(Self {
            dtype,
            shape: shape.to_vec(),
            byte_count,
            words,
        })
    }

    pub fn view(&self) -> ArrayRef<'_> {
        let bytes = &bytemuck::cast_slice(&self.words)[..self.byte_count];
        ArrayRef {
            dtype: self.dtype,
            shape: &self.shape,
            bytes,
        }
    }

    fn bytes_mut(&mut self) -> &mut [u8] {
        &mut bytemuck::cast_slice_mut(&mut self.words)[..self.byte_count]
    }
}

impl ArrayRef<'_> {
    pub fn numbers(&self) -> impl ExactSizeIterator<Item = Number> {
        self.bytes
            .chunks_exact(self.dtype.size())
            .map(|element| Number::read(self.dtype, element))
    }
}

fn byte_count(dtype: DType, shape: &[usize]) -> Result<usize> {
    if shape.contains(&0) {
        return Ok(0);
    }
    let product = shape
        .iter()
        .try_fold(dtype.size(), |product, &size| product.checked_mul(size));
    product.ok_or_else(|| {
        Failure::refused(format!(
            "{} is too large to address",
            text::array_type(dtype, shape)
        ))
    })
}
