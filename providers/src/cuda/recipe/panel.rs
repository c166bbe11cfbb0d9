//! How a matrix is copied into the panels of `panel.cu`.

use placewise_program::region::Access;

use super::{Builder, Launch};

/// The bytes of one row of a panel.
pub(super) const ROW_BYTES: usize = 128;

/// The bytes that one asynchronous copy moves.
pub(super) const CHUNK_BYTES: usize = 16;

/// `panel.cu` has these values as constants.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Copying {
    Chunks = 0,
    ElementsAlongRows = 1,
    ElementsAcrossRows = 2,
}

/// How one operand reaches shared memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Panels {
    /// Whether a panel's rows are the matrix's columns.
    pub is_transposed: bool,
    pub copying: Copying,
}

impl Copying {
    /// For panels whose rows run along one axis of an access, and follow each other along another.
    pub fn of(access: &Access, along: usize, across: usize) -> Self {
        let view = &access.view;
        let spacing = |axis: usize| match view.strides[axis] {
            stride if stride == 0 || view.shape[axis] == 1 => usize::MAX,
            stride => stride.unsigned_abs(),
        };
        if has_aligned_runs(access, along, CHUNK_BYTES / access.dtype.size()) {
            Self::Chunks
        } else if spacing(along) <= spacing(across) {
            Self::ElementsAlongRows
        } else {
            Self::ElementsAcrossRows
        }
    }
}

impl Panels {
    /// For the matrices in an access's last two axes, with their rows as the panels' rows where that is no slower.
    pub fn of(access: &Access) -> Self {
        let (rows, columns) = (access.view.rank() - 2, access.view.rank() - 1);
        let copying = Copying::of(access, columns, rows);
        // Tensor cores transpose only 16-bit elements.
        let is_transposed = copying != Copying::Chunks
            && access.dtype.size() == 2
            && Copying::of(access, rows, columns) == Copying::Chunks;
        Self {
            is_transposed,
            copying: if is_transposed { Copying::Chunks } else { copying },
        }
    }
}

/// Whether an axis divides into aligned runs of `len` consecutive elements.
pub(super) fn has_aligned_runs(access: &Access, along: usize, len: usize) -> bool {
    let keeps_alignment = |(axis, (size, stride)): (usize, (usize, isize))| {
        if axis == along {
            stride == 1 && size.is_multiple_of(len)
        } else {
            size == 1 || stride % len as isize == 0
        }
    };
    access.view.offset.is_multiple_of(len) && access.view.axes().enumerate().all(keeps_alignment)
}

/// The access with its last two axes exchanged.
pub(super) fn transposed(access: &Access) -> Access {
    let (mut access, rank) = (access.clone(), access.view.rank());
    access.view.shape.swap(rank - 2, rank - 1);
    access.view.strides.swap(rank - 2, rank - 1);
    access
}

impl Builder {
    /// Pushes a `Strided`.
    pub(super) fn strided(&self, launch: &mut Launch, access: &Access) {
        let (view, rank) = (&access.view, access.view.rank());
        launch.spans(view).pointer(self.place(access));
        launch
            .stride(view.strides[rank - 2])
            .stride(view.strides[rank - 1]);
    }
}
