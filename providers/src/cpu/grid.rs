//! Strided two-dimensional blocks of memory, and copying between them.

use std::marker::PhantomData;

use super::simd::{Compiled, Isa, Processor, Routine};

/// Where a block's elements are. Strides are in bytes, and may be 0 or negative.
#[derive(Clone, Copy, Debug)]
pub(super) struct Grid {
    pub start: *mut u8,
    pub line: isize,
    pub column: isize,
}

impl Grid {
    /// Contiguous lines that are `pitch` elements apart.
    pub fn dense(start: *mut u8, pitch: usize, size: usize) -> Self {
        Self {
            start,
            line: (pitch * size) as isize,
            column: size as isize,
        }
    }

    #[inline(always)]
    pub fn at<T>(self, line: usize, column: usize) -> *mut T {
        self.start
            .wrapping_offset(line as isize * self.line + column as isize * self.column)
            .cast()
    }

    /// The part that begins at this element.
    #[inline(always)]
    pub fn from(self, line: usize, column: usize) -> Self {
        Self {
            start: self.at(line, column),
            ..self
        }
    }

    #[inline(always)]
    pub fn transposed(self) -> Self {
        Self {
            start: self.start,
            line: self.column,
            column: self.line,
        }
    }
}

/// A copy between two blocks that are apart, or the very same.
#[derive(Clone, Copy)]
pub(super) struct Transfer {
    pub to: Grid,
    pub from: Grid,
    pub lines: usize,
    pub width: usize,
}

impl Transfer {
    /// The same copy, with lines and columns exchanged.
    #[inline(always)]
    pub fn transposed(self) -> Self {
        Self {
            to: self.to.transposed(),
            from: self.from.transposed(),
            lines: self.width,
            width: self.lines,
        }
    }
}

/// Calls a macro with the unsigned integer that has this many bytes.
macro_rules! by_size {
    ($size:expr, $with:ident) => {
        match $size {
            1 => $with!(u8),
            2 => $with!(u16),
            4 => $with!(u32),
            _ => $with!(u64),
        }
    };
}
pub(super) use by_size;

/// The routine that does transfers of elements of this size.
pub(super) fn copier(processor: Processor, size: usize) -> Compiled<Transfer> {
    macro_rules! compiled {
        ($element:ty) => {
            processor.compile::<Copier<$element>, _, _>()
        };
    }
    by_size!(size, compiled)
}

struct Copier<T>(PhantomData<T>);

impl<T: Copy> Routine<Transfer> for Copier<T> {
    #[inline(always)]
    unsafe fn run<I: Isa>(&transfer: &Transfer, _: &()) {
        let Transfer {
            to,
            from,
            lines,
            width,
        } = transfer;
        let size = size_of::<T>() as isize;
        // SAFETY: the caller promises both blocks, and every path stays within `lines` and `width`.
        unsafe {
            if to.column == size && from.column == size {
                for line in 0..lines {
                    copy_line::<T>(to.at(line, 0), from.at(line, 0), width);
                }
            } else if to.column == size && from.column == 0 {
                for line in 0..lines {
                    let (value, to) = (from.at::<T>(line, 0).read(), to.at::<T>(line, 0));
                    for column in 0..width {
                        to.add(column).write(value);
                    }
                }
            } else if size == 4 && to.column == 4 && from.line == 4 {
                transpose::<I>(transfer);
            } else if size == 4 && to.line == 4 && from.column == 4 {
                transpose::<I>(transfer.transposed());
            } else {
                copy_each::<T>(transfer);
            }
        }
    }
}

/// Short lines are copied in pieces of a fixed size, as a call of `memcpy` would cost more than they do.
#[inline(always)]
pub(super) unsafe fn copy_line<T>(to: *mut T, from: *const T, count: usize) {
    const PIECE: usize = 32;
    let (to, from, bytes) = (to.cast::<u8>(), from.cast::<u8>(), count * size_of::<T>());
    // SAFETY: the caller promises both lines, and the last piece ends where they do.
    unsafe {
        if !(PIECE..=16 * PIECE).contains(&bytes) {
            return to.copy_from(from, bytes);
        }
        for piece in 0..bytes.div_ceil(PIECE) {
            let start = (piece * PIECE).min(bytes - PIECE);
            to.add(start).copy_from(from.add(start), PIECE);
        }
    }
}

#[inline(always)]
unsafe fn copy_each<T: Copy>(transfer: Transfer) {
    // A very short inner loop would spend more on starting than on copying.
    let is_narrow = transfer.width < transfer.lines.min(8);
    let Transfer {
        to,
        from,
        lines,
        width,
    } = if is_narrow {
        transfer.transposed()
    } else {
        transfer
    };
    for line in 0..lines {
        for column in 0..width {
            // SAFETY: the caller promises both blocks.
            unsafe { to.at::<T>(line, column).write(from.at::<T>(line, column).read()) };
        }
    }
}

/// The source is contiguous down its lines, and the target along them.
#[inline(always)]
unsafe fn transpose<I: Isa>(transfer: Transfer) {
    let Transfer {
        to,
        from,
        lines,
        width,
    } = transfer;
    // SAFETY: the caller promises both blocks. The last squares are moved back to end at the edges.
    unsafe {
        if lines < 8 || width < 8 {
            return copy_each::<u32>(transfer);
        }
        for column in 0..width.div_ceil(8) {
            for line in 0..lines.div_ceil(8) {
                let (line, column) = ((8 * line).min(lines - 8), (8 * column).min(width - 8));
                I::transpose(from.at(line, column), from.column, to.at(line, column), to.line);
            }
        }
    }
}
