//! Element types, scalars, strided views and immutable host tensors.

mod dtype;
mod scalar;
mod storage;
mod view;

pub use dtype::{DType, Element};
pub use scalar::Scalar;
pub use storage::{Tensor, TensorId, WeakTensor};
pub use view::{Offsets, Shape, Strides, View, broadcast_shapes, element_count};

/// The most axes that a tensor may have.
pub const MAX_RANK: usize = 32;
