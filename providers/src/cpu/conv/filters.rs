//! A convolution's weights, as they lie in the model.

use placewise_program::region::{Access, Slot};
use placewise_program::tensor::{DType, Scalar};

use crate::cpu::convert::Conversion;
use crate::cpu::grid::{Grid, Transfer};
use crate::cpu::simd::Processor;

/// Weights `[filters, channels, height, width]`. The offset and the strides are in bytes.
#[derive(Clone, Copy)]
pub(super) struct Filters {
    pub slot: Slot,
    pub dtype: DType,
    pub count: usize,
    /// In one group.
    pub channels: usize,
    offset: isize,
    strides: [isize; 4],
    to_floats: Conversion,
}

/// One weight of every filter.
#[derive(Clone, Copy)]
pub(super) struct Tap {
    pub channel: usize,
    pub y: usize,
    pub x: usize,
}

impl Filters {
    /// For a window over one or two axes.
    pub fn new(weights: &Access, processor: Processor) -> Self {
        let (view, size) = (&weights.view, weights.dtype.size() as isize);
        let row_stride = if view.rank() == 4 { view.strides[2] } else { 0 };
        Self {
            slot: weights.slot,
            dtype: weights.dtype,
            count: view.shape[0],
            channels: view.shape[1],
            offset: view.offset as isize * size,
            strides: [
                view.strides[0],
                view.strides[1],
                row_stride,
                view.strides[view.rank() - 1],
            ]
            .map(|stride| stride * size),
            to_floats: Conversion::new(processor, weights.dtype, DType::F32, 0),
        }
    }

    pub fn filter_stride(&self) -> isize {
        self.strides[0]
    }

    /// The distance in bytes from the tensor's start to one weight.
    pub fn offset(&self, filter: usize, tap: Tap) -> isize {
        let position = [filter, tap.channel, tap.y, tap.x];
        self.offset
            + position
                .iter()
                .zip(self.strides)
                .map(|(&index, stride)| index as isize * stride)
                .sum::<isize>()
    }

    /// # Safety
    ///
    /// `tensor` is the start of the weights, which have this filter and tap.
    pub unsafe fn read(&self, tensor: *const u8, filter: usize, tap: Tap) -> f64 {
        // SAFETY: the caller's promise.
        let bytes =
            unsafe { std::slice::from_raw_parts(tensor.offset(self.offset(filter, tap)), self.dtype.size()) };
        Scalar::read(self.dtype, bytes, 0).to_f64()
    }

    /// Reads one tap of as many filters as `to` has room for, from `first` on.
    ///
    /// # Safety
    ///
    /// As for [`Self::read`], for each of those filters.
    pub unsafe fn read_across(&self, tensor: *mut u8, first: usize, tap: Tap, to: &mut [f32]) {
        let from = Grid {
            start: tensor.wrapping_offset(self.offset(first, tap)),
            line: 0,
            column: self.filter_stride(),
        };
        let transfer = Transfer {
            to: Grid::dense(to.as_mut_ptr().cast(), 0, 4),
            from,
            lines: 1,
            width: to.len(),
        };
        // SAFETY: the caller's promise.
        unsafe { self.to_floats.run(transfer) }
    }
}
