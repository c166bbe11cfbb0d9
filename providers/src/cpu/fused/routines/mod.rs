//! The loops that steps run, and the choice among them.

mod float;
mod fold;
mod movement;
pub(super) mod pipeline;
mod plain;

use placewise_program::graph::{BinaryOp, MapOp};
use placewise_program::reference;
use placewise_program::tensor::{DType, Scalar};

pub(super) use float::can_chain;
pub(super) use fold::fold;
pub(super) use movement::{copy, fetch, resolve};
pub(super) use plain::is_plain;

use super::step::{Detail, Frame, Run, Step};
use crate::cpu::grid::Grid;
use crate::cpu::simd::Processor;

/// One or two elementwise operations. A chain rounds after each, just as two steps would.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Operation {
    Map(MapOp),
    /// `second(first(a, b), c)`, or with `swapped`, `second(c, first(a, b))`.
    Chain {
        first: BinaryOp,
        second: BinaryOp,
        swapped: bool,
    },
}

/// The vector loop for an operation, if there is one. Bit `i` of `scalars` says that argument `i` is the same all
/// along a line; the other arguments and the target are contiguous. `from` is the type of the last argument.
pub(super) fn vectorized(
    processor: Processor,
    op: Operation,
    from: DType,
    to: DType,
    scalars: u8,
) -> Option<Run> {
    match (op, from, to) {
        (
            Operation::Chain {
                first,
                second,
                swapped,
            },
            ..,
        ) => float::chain(processor, first, second, swapped, scalars),
        (Operation::Map(op @ (MapOp::Unary(_) | MapOp::Binary(_))), DType::F32, DType::F32) => {
            float::map::<f32>(processor, op, scalars)
        }
        (Operation::Map(op @ (MapOp::Unary(_) | MapOp::Binary(_))), DType::F64, DType::F64) => {
            float::map::<f64>(processor, op, scalars)
        }
        (Operation::Map(op), ..) => plain::map(processor, op, from, to, scalars),
    }
}

/// Any operation on any types with any strides, one element at a time.
pub(super) unsafe fn by_reference(step: &Step, frame: &Frame) {
    let Detail::Map {
        op,
        from: types,
        to: dtype,
    } = step.detail
    else {
        return;
    };
    let (lines, width) = frame.size(step);
    // SAFETY: the step's places hold its extent.
    unsafe {
        let (to, from) = frame.grids(step);
        for line in 0..lines {
            for column in 0..width {
                let arguments =
                    [0, 1, 2].map(|position| read(from[position].from(line, column), types[position]));
                write(to.from(line, column), reference::map(op, &arguments, dtype));
            }
        }
    }
}

unsafe fn read(at: Grid, dtype: DType) -> Scalar {
    // SAFETY: the caller promises one element there.
    Scalar::read(
        dtype,
        unsafe { std::slice::from_raw_parts(at.start, dtype.size()) },
        0,
    )
}

unsafe fn write(at: Grid, value: Scalar) {
    // SAFETY: the caller promises room for one element there.
    value.write(
        unsafe { std::slice::from_raw_parts_mut(at.start, value.dtype().size()) },
        0,
    );
}
