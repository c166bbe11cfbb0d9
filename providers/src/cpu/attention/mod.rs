//! Attention, without ever holding a whole matrix of scores.

mod few_queries;
mod flash;
mod heads;
mod softmax;

use placewise_program::region::{Access, SoftmaxAttention};
use placewise_program::tensor::DType;

pub(super) use few_queries::FewQueries;
pub(super) use flash::FlashAttention;
pub(super) use heads::Heads;

use super::convert::Conversion;
use super::queue::start_of;
use super::simd::Processor;
use super::stack::Stack;
use crate::contract::Buffers;

/// A stack of matrices, and its conversion to `f32`.
struct Operand {
    stack: Stack,
    to_floats: Conversion,
}

/// How many of attention's keys count.
struct KeyCount {
    most: usize,
    length: Option<Access>,
}

impl Operand {
    fn new(access: &Access, processor: Processor) -> Self {
        Self {
            stack: Stack::of_matrices(access),
            to_floats: Conversion::new(processor, access.dtype, DType::F32, 0),
        }
    }
}

impl KeyCount {
    fn of(attention: &SoftmaxAttention) -> Self {
        Self {
            most: attention.values.view.shape[3],
            length: attention.length.clone(),
        }
    }

    /// # Safety
    ///
    /// The buffers are the region's.
    unsafe fn read(&self, buffers: &Buffers<'_>) -> usize {
        let Some(Access { slot, view, .. }) = &self.length else {
            return self.most;
        };
        // SAFETY: the access is one `I64` of that buffer.
        let length = unsafe { start_of(*slot, buffers).cast::<i64>().add(view.offset).read() };
        length.clamp(1, self.most as i64) as usize
    }
}
