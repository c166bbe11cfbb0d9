//! Copies and gathers. They take any strides.

use placewise_program::tensor::DType;

use crate::cpu::fused::step::{Detail, Frame, Run, Step};
use crate::cpu::grid::{Transfer, by_size, copy_line};
use crate::cpu::queue::BadIndex;
use crate::cpu::simd::prefetch;

pub(in crate::cpu::fused) unsafe fn copy(step: &Step, frame: &Frame) {
    let Detail::Copy(copier) = step.detail else { return };
    let (lines, width) = frame.size(step);
    // SAFETY: the step's places hold its extent.
    unsafe {
        copier(
            &Transfer {
                to: frame.grid(&step.to),
                from: frame.grid(&step.from[0]),
                lines,
                width,
            },
            &(),
        )
    }
}

/// The loop that checks the indices in argument 0, and adds how far they reach to the byte offsets in argument 1.
pub(in crate::cpu::fused) fn resolve(indices: DType) -> Run {
    if indices == DType::I32 {
        resolve_as::<i32>
    } else {
        resolve_as::<i64>
    }
}

unsafe fn resolve_as<T: Copy + Into<i64>>(step: &Step, frame: &Frame) {
    let Detail::Index(axis, operator) = step.detail else {
        return;
    };
    let (lines, width) = frame.size(step);
    // SAFETY: the step's places hold its extent.
    unsafe {
        let (to, [indices, offsets, _]) = frame.grids(step);
        for line in 0..lines {
            for column in 0..width {
                let index: i64 = indices.at::<T>(line, column).read().into();
                let mut position = if index < 0 {
                    index + axis.extent as i64
                } else {
                    index
                };
                if position as u64 >= axis.extent as u64 {
                    frame.report(BadIndex {
                        index,
                        extent: axis.extent,
                        operator,
                    });
                    position = 0;
                }
                let offset = offsets.at::<i64>(line, column).read() + position * axis.stride as i64;
                to.at::<i64>(line, column).write(offset);
            }
        }
    }
}

/// The loop that reads argument 0, moved by the byte offsets in argument 1.
pub(in crate::cpu::fused) fn fetch(dtype: DType) -> Run {
    macro_rules! sized {
        ($element:ty) => {
            fetch_as::<$element>
        };
    }
    by_size!(dtype.size(), sized)
}

unsafe fn fetch_as<T: Copy>(step: &Step, frame: &Frame) {
    /// How much of each row to ask for at once. The processor's own prefetcher takes over in longer ones.
    const FETCHED_BYTES: usize = 512;
    let (lines, width) = frame.size(step);
    // SAFETY: the step's places hold its extent, and the offsets came from indices that were checked.
    unsafe {
        let (to, [table, offsets, _]) = frame.grids(step);
        let source = |line, column| {
            table
                .at::<T>(line, column)
                .byte_offset(offsets.at::<i64>(line, column).read() as isize)
        };
        if offsets.column == 0 && table.column == to.column {
            // Rows lie anywhere in the table, so all their cache misses are started before any is waited for.
            for line in 0..lines {
                let bytes = (0..FETCHED_BYTES.min(width * size_of::<T>() + 63)).step_by(64);
                bytes.for_each(|byte| prefetch(source(line, 0).cast::<u8>().wrapping_add(byte)));
            }
            return (0..lines).for_each(|line| copy_line(to.at::<T>(line, 0), source(line, 0), width));
        }
        for line in 0..lines {
            (0..width).for_each(|column| to.at::<T>(line, column).write(source(line, column).read()));
        }
    }
}
