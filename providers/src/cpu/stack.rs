//! An access seen as a stack of matrices.

use placewise_program::region::{Access, Slot};
use placewise_program::tensor::View;

use super::grid::Grid;
use super::queue::start_of;
use crate::contract::Buffers;

#[derive(Clone, Debug)]
pub(super) struct Stack {
    pub slot: Slot,
    /// The bytes in an element.
    size: usize,
    /// Where each matrix starts.
    pub starts: View,
    /// In elements, from row to row and from column to column.
    pub strides: (isize, isize),
}

impl Stack {
    /// The last two axes are the matrix's.
    pub fn of_matrices(access: &Access) -> Self {
        let (view, outer) = (&access.view, access.view.rank() - 2);
        // The stride of an axis of size 1 is never used, so it may as well be the one that allows the most.
        let stride = |axis: usize| {
            if view.shape[axis] == 1 {
                1
            } else {
                view.strides[axis]
            }
        };
        Self::new(
            access,
            view.axes().take(outer),
            (stride(outer), stride(outer + 1)),
        )
    }

    /// Each matrix is one row, along the last axis.
    pub fn of_rows(access: &Access, view: &View) -> Self {
        let outer = view.rank().saturating_sub(1);
        let access = Access {
            view: view.clone(),
            ..*access
        };
        Self::new(
            &access,
            view.axes().take(outer),
            (0, view.strides.get(outer).copied().unwrap_or(1)),
        )
    }

    pub fn new(
        access: &Access,
        axes: impl IntoIterator<Item = (usize, isize)>,
        strides: (isize, isize),
    ) -> Self {
        let starts = View::from_axes(access.view.offset, axes).coalesced();
        Self {
            slot: access.slot,
            size: access.dtype.size(),
            starts,
            strides,
        }
    }

    /// Whether every matrix is the same one.
    pub fn is_repeated(&self) -> bool {
        self.starts.distinct_len() == 1
    }

    /// The same elements as one matrix with all the rows, if they are evenly spaced.
    pub fn as_one(&self, rows: usize) -> Option<Self> {
        let all = View::from_axes(0, self.starts.axes().chain([(rows, self.strides.0)])).coalesced();
        let strides = (all.strides.first().copied().unwrap_or(1), self.strides.1);
        (all.rank() <= 1).then(|| Self {
            starts: View::from_axes(self.starts.offset, []),
            strides,
            ..*self
        })
    }

    /// One matrix of a buffer that starts here.
    #[inline]
    pub fn matrix_in(&self, buffer: *mut u8, mut index: usize) -> Grid {
        let (size, mut offset) = (self.size as isize, self.starts.offset as isize);
        for (len, stride) in self.starts.axes().skip(1).rev() {
            (offset, index) = (offset + (index % len) as isize * stride, index / len);
        }
        offset += index as isize * self.starts.strides.first().copied().unwrap_or(0);
        Grid {
            start: buffer.wrapping_offset(offset * size),
            line: self.strides.0 * size,
            column: self.strides.1 * size,
        }
    }

    #[inline]
    pub fn matrix(&self, buffers: &Buffers<'_>, index: usize) -> Grid {
        self.matrix_in(start_of(self.slot, buffers), index)
    }
}
