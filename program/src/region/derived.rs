//! What the generators of GPU code share: small kernels and matmuls derived from a region, and facts about layouts.

use std::sync::Arc;

use smallvec::{SmallVec, smallvec};

use super::{Access, Code, Conv, Instruction, Kernel, Level, MatMul, Op, Register, Slot};
use crate::tensor::{DType, Shape, View};

/// The first `rank` axes of views of one shape, merged wherever all the views allow it.
pub fn coalesce(views: &[&View], rank: usize) -> SmallVec<[View; 4]> {
    let mut merged: SmallVec<[View; 4]> = views
        .iter()
        .map(|view| View::from_axes(view.offset, []))
        .collect();
    for (axis, &size) in views[0].shape[..rank]
        .iter()
        .enumerate()
        .filter(|&(_, &size)| size != 1)
    {
        let continues = |(merged, view): (&View, &&View)| {
            merged.strides.last() == Some(&(view.strides[axis] * size as isize))
        };
        let merges = merged.iter().zip(views).all(continues);
        for (merged, view) in merged.iter_mut().zip(views) {
            let outer = if merges {
                merged.strides.pop().and(merged.shape.pop())
            } else {
                None
            };
            merged.shape.push(outer.unwrap_or(1) * size);
            merged.strides.push(view.strides[axis]);
        }
    }
    merged
}

/// Whether more of the elements that it moves lie next to those of the next row than to their own row's.
pub fn is_columnwise(kernel: &Kernel) -> bool {
    let rank = kernel.shape.len();
    if kernel.row_axes == 0 || kernel.row_axes == rank {
        return false;
    }
    let along = |axis: usize| -> usize {
        let moved = |instruction: &Instruction| {
            let (Op::Load(access) | Op::Store(access) | Op::Gather { access, .. }) = instruction.op else {
                return None;
            };
            let view = &kernel.accesses[usize::from(access)].view;
            let is_gather = matches!(instruction.op, Op::Gather { .. });
            (instruction.level == Level::Element && view.strides[axis].abs() == 1).then(|| {
                if is_gather {
                    kernel.elements()
                } else {
                    view.distinct_len()
                }
            })
        };
        kernel.code.instructions.iter().filter_map(moved).sum()
    };
    along(rank - kernel.row_axes - 1) > along(rank - 1)
}

/// The kernel that copies one access to another of the same shape.
pub fn copy_kernel(from: &Access, to: &Access) -> Kernel {
    let (dtype, level) = (from.dtype, Level::Element);
    let instructions = vec![
        Instruction {
            op: Op::Load(0),
            arguments: smallvec![],
            dtype,
            level,
        },
        Instruction {
            op: Op::Store(1),
            arguments: smallvec![Register(0)],
            dtype,
            level,
        },
    ];
    let views = coalesce(&[&from.view, &to.view], from.view.rank()).into_iter();
    let views = views.map(|view| {
        if view.rank() == 0 {
            View::from_axes(view.offset, [(1, 1)])
        } else {
            view
        }
    });
    let accesses: Vec<_> = [from.slot, to.slot]
        .into_iter()
        .zip(views)
        .map(|(slot, view)| Access { slot, dtype, view })
        .collect();
    Kernel {
        code: Arc::new(Code { instructions }),
        shape: Shape::from_slice(&accesses[0].view.shape),
        row_axes: 0,
        accesses,
        parameters: smallvec![],
        indexed: smallvec![],
    }
}

/// The epilogue that only stores a matmul.
pub fn store_accumulator(to: &Access) -> Kernel {
    copy_kernel(&accumulator_access(to.dtype, &to.view.shape), to)
}

pub fn accumulator_access(dtype: DType, shape: &[usize]) -> Access {
    Access {
        slot: Slot::Accumulator,
        dtype,
        view: View::dense(shape),
    }
}

/// `[batch.., m, n]`.
pub fn result_shape(matmul: &MatMul) -> Shape {
    let mut shape = Shape::from_slice(&matmul.left.view.shape);
    shape.pop();
    shape.push(matmul.sizes().n);
    shape
}

/// A convolution whose window is one element, as the weights times each image.
pub fn as_matmul(conv: &Conv) -> Option<MatMul> {
    let (window, input) = (&conv.window, &conv.input.view);
    let is_pointwise = window.size.iter().chain(&window.strides).all(|&size| size == 1)
        && window.pads_before.iter().all(|&pad| pad == 0)
        && window.output[..] == input.shape[2..];
    if !is_pointwise || conv.groups > 1 {
        return None;
    }
    let (images, channels, filters) = (input.shape[0], input.shape[1], conv.weights.view.shape[0]);
    let left = conv
        .weights
        .view
        .reshaped(&[filters, channels])?
        .broadcast(&[images, filters, channels])?;
    let right = input.reshaped(&[images, channels, window.output.iter().product()])?;
    Some(MatMul {
        left: Access {
            view: left,
            ..conv.weights
        },
        right: Access {
            view: right,
            ..conv.input
        },
        dtype: conv.input.dtype,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn axes_merge_only_where_every_view_allows() {
        let dense = View::dense(&[2, 1, 3, 4]);
        let repeated = View::dense(&[3, 4]).broadcast(&dense.shape).unwrap();
        let merged = coalesce(&[&dense, &repeated], 4);
        assert_eq!(
            merged[..],
            [View::dense(&[2, 12]), View::from_axes(0, [(2, 0), (12, 1)])]
        );
    }
}
