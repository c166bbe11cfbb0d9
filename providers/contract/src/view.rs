//! How a region's body sees its buffers.

use crate::DType;
use crate::convert::{ToIr, ToView};

/// One of the buffers that a region's body touches.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Slot {
    /// This position of [`Region::inputs`](crate::Region::inputs).
    Input(u32),
    /// This position of [`Region::outputs`](crate::Region::outputs).
    Output(u32),
    /// The dense result of the region's matmul or convolution, kept wherever the provider likes. A kernel
    /// has exactly one access to it, which is contiguous: element `i` of the space is element `i` of the matmul.
    Accumulator,
}

/// A buffer, seen through a view.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Access {
    pub slot: Slot,
    pub dtype: DType,
    pub view: View,
}

/// The element at `coordinates` is at `offset + Σ coordinate × stride` of a buffer, counted in elements.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct View {
    pub shape: Vec<usize>,
    /// A stride of 0 repeats, and a negative one runs backwards.
    pub strides: Vec<isize>,
    pub offset: usize,
}

impl Access {
    /// All of a buffer, in row-major order.
    pub fn dense(slot: Slot, dtype: DType, shape: &[usize]) -> Self {
        Self {
            slot,
            dtype,
            view: View::dense(shape),
        }
    }
}

impl View {
    /// The row-major view of a whole buffer.
    pub fn dense(shape: &[usize]) -> Self {
        placewise_program::tensor::View::dense(shape).to_view()
    }

    /// A view of the given `(size, stride)` axes.
    pub fn from_axes(offset: usize, axes: impl IntoIterator<Item = (usize, isize)>) -> Self {
        let (shape, strides) = axes.into_iter().unzip();
        Self {
            shape,
            strides,
            offset,
        }
    }

    /// The number of axes.
    pub fn rank(&self) -> usize {
        self.shape.len()
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.shape.iter().product()
    }

    /// Whether it has no elements.
    pub fn is_empty(&self) -> bool {
        self.shape.contains(&0)
    }

    /// Each axis as `(size, stride)`, outermost first.
    pub fn axes(&self) -> impl DoubleEndedIterator<Item = (usize, isize)> + ExactSizeIterator + Clone + '_ {
        self.shape.iter().copied().zip(self.strides.iter().copied())
    }

    /// Whether it reads consecutive elements in order, from its offset on.
    pub fn is_contiguous(&self) -> bool {
        self.to_ir().is_contiguous()
    }

    /// The number of elements, with those that a stride of 0 repeats counted once.
    pub fn distinct_len(&self) -> usize {
        self.to_ir().distinct_len()
    }

    /// Axis `i` of the result is axis `order[i]` of this view.
    #[must_use]
    pub fn permuted(&self, order: &[usize]) -> Self {
        self.to_ir().permuted(order).to_view()
    }

    /// Repeats along axes of size 1 and new leading axes, if the shapes allow it.
    pub fn broadcast(&self, shape: &[usize]) -> Option<Self> {
        self.to_ir().broadcast(shape).to_view()
    }

    /// The same positions in the same order, over as few axes as possible.
    #[must_use]
    pub fn coalesced(&self) -> Self {
        self.to_ir().coalesced().to_view()
    }

    /// The same positions in the same order under another shape, if strides can express that.
    pub fn reshaped(&self, shape: &[usize]) -> Option<Self> {
        self.to_ir().reshaped(shape).to_view()
    }
}
