//! Axes, sizes and changes of view.

use super::{Context, Lowered, invalid};
use crate::ProgramError;
use crate::graph::Operand;
use crate::tensor::{DType, Scalar, Shape, View};

/// A longer run of positions is counted by a provider, where its memory is accounted for.
const LONGEST_CONSTANT_RUN: usize = 1 << 16;

/// An axis that may count from the end.
pub(crate) fn resolve_axis(axis: i64, rank: usize) -> Result<usize, ProgramError> {
    let resolved = usize::try_from(if axis < 0 { axis + rank as i64 } else { axis });
    let Some(axis) = resolved.ok().filter(|&axis| axis < rank) else {
        invalid!("axis {axis} is out of range for {rank} axes")
    };
    Ok(axis)
}

/// Distinct axes that may count from the end.
pub(crate) fn resolve_axes(axes: &[i64], rank: usize) -> Result<Shape, ProgramError> {
    let mut resolved = Shape::new();
    for &axis in axes {
        let axis = resolve_axis(axis, rank)?;
        if resolved.contains(&axis) {
            invalid!("axis {axis} is named twice");
        }
        resolved.push(axis);
    }
    Ok(resolved)
}

/// The same, for a list in which an axis may be named again.
pub(crate) fn resolve_axis_set(axes: &[i64], rank: usize) -> Result<Shape, ProgramError> {
    let mut resolved = Shape::new();
    for &axis in axes {
        let axis = resolve_axis(axis, rank)?;
        if !resolved.contains(&axis) {
            resolved.push(axis);
        }
    }
    Ok(resolved)
}

pub(crate) fn to_size(size: i64) -> Result<usize, ProgramError> {
    usize::try_from(size).map_err(|_| ProgramError::invalid(format!("a size cannot be {size}")))
}

/// The nearest size. A cast would wrap where sizes have 32 bits, and exporters write "no limit" as the largest `I64`.
pub(crate) fn saturating_size(count: i128) -> usize {
    count.clamp(0, usize::MAX as i128) as usize
}

pub(crate) fn to_sizes(sizes: &[i64]) -> Result<Shape, ProgramError> {
    sizes.iter().map(|&size| to_size(size)).collect()
}

/// The first position and the count of a slice with Python's rules. `step` is not 0.
pub(crate) fn slice_range(size: usize, start: i64, end: i64, step: i64) -> (usize, usize) {
    if size == 0 {
        return (0, 0);
    }
    let size = size as i64;
    let from_end = |bound: i64| if bound < 0 { bound + size } else { bound };
    let (start, span) = if step > 0 {
        let start = from_end(start).clamp(0, size);
        (start, from_end(end).clamp(0, size) - start)
    } else {
        let start = from_end(start).clamp(0, size - 1);
        (start, start - from_end(end).clamp(-1, size - 1))
    };
    (
        start as usize,
        (span.max(0) as u64).div_ceil(step.unsigned_abs()) as usize,
    )
}

impl Context<'_> {
    pub fn permute(&self, x: &Operand, order: &[usize]) -> Lowered {
        if order.len() != x.rank() || !(0..order.len()).all(|axis| order.contains(&axis)) {
            invalid!("{order:?} is not an order of {} axes", x.rank());
        }
        Ok(x.with_view(x.view.permuted(order)))
    }

    /// Moves one axis to another position, keeping the order of the rest.
    pub fn move_axis(&self, x: &Operand, from: usize, to: usize) -> Operand {
        let mut order: Shape = (0..x.rank()).filter(|&axis| axis != from).collect();
        order.insert(to, from);
        x.with_view(x.view.permuted(&order))
    }

    /// Swaps the last two axes.
    pub fn transpose(&self, x: &Operand) -> Lowered {
        if x.rank() < 2 {
            invalid!("shape {:?} is not that of a matrix", x.shape());
        }
        Ok(self.move_axis(x, x.rank() - 1, x.rank() - 2))
    }

    /// Inserts an axis of size 1.
    pub fn unsqueeze(&self, x: &Operand, axis: usize) -> Operand {
        let mut result = x.clone();
        result.view.shape.insert(axis, 1);
        result.view.strides.insert(axis, 0);
        result
    }

    /// `count` consecutive positions of one axis.
    pub fn narrow(&self, x: &Operand, axis: usize, start: usize, count: usize) -> Lowered {
        if x.shape()
            .get(axis)
            .is_none_or(|&size| start.saturating_add(count) > size)
        {
            invalid!(
                "shape {:?} has no {count} positions from {start} along axis {axis}",
                x.shape()
            );
        }
        Ok(x.with_view(x.view.sliced(axis, start, count, 1)))
    }

    /// One position of an axis, without that axis.
    pub fn pick(&self, x: &Operand, axis: usize, position: usize) -> Lowered {
        let mut result = self.narrow(x, axis, position, 1)?;
        result.view.shape.remove(axis);
        result.view.strides.remove(axis);
        Ok(result)
    }

    /// See [`slice_range`].
    pub fn slice(&self, x: &Operand, axis: usize, start: i64, end: i64, step: i64) -> Lowered {
        if step == 0 {
            invalid!("a slice cannot have a step of 0");
        }
        let (start, count) = slice_range(x.shape()[axis], start, end, step);
        Ok(x.with_view(x.view.sliced(axis, start, count, step as isize)))
    }

    pub fn flip(&self, x: &Operand, axis: usize) -> Operand {
        let size = x.shape()[axis];
        x.with_view(x.view.sliced(axis, size.saturating_sub(1), size, -1))
    }

    /// A vector's elements along one of `rank` axes, ready to broadcast.
    pub fn along(&self, vector: &Operand, axis: usize, rank: usize) -> Lowered {
        if vector.rank() > 1 || axis >= rank {
            invalid!(
                "shape {:?} cannot lie along axis {axis} of {rank}",
                vector.shape()
            );
        }
        let own = vector.view.axes().next().unwrap_or((1, 0));
        let axes = (0..rank).map(|at| if at == axis { own } else { (1, 0) });
        Ok(vector.with_view(View::from_axes(vector.view.offset, axes)))
    }

    /// The `I64` numbers from 0 up to `len`.
    pub fn positions(&self, len: usize) -> Lowered {
        if len <= LONGEST_CONSTANT_RUN {
            return self.table(DType::I64, len, &|position| Scalar::of(position as i64));
        }
        self.sub(&self.scan(&self.filled(Scalar::of(1i64), &[len])?)?, 1.0)
    }

    /// Picks positions of one axis. Constant indices in even steps give a view.
    pub fn index(&self, data: &Operand, axis: usize, indices: &Operand) -> Lowered {
        let Some(&extent) = data.shape().get(axis) else {
            invalid!(
                "a tensor of shape {:?} has no axis {axis} to pick from",
                data.shape()
            )
        };
        match self.progression(indices, extent) {
            Some((first, steps)) if !data.view.is_empty() => {
                let mut view = data.view.sliced(axis, first, 1, 1);
                view.shape.remove(axis);
                let stride = view.strides.remove(axis);
                view.shape.insert_from_slice(axis, indices.shape());
                view.strides
                    .insert_many(axis, steps.strides.iter().map(|step| step * stride));
                self.broadcast(&data.with_view(view.clone()), &view.shape)
            }
            _ => self.take(data, axis, indices),
        }
    }

    /// Constant indices as a first position and a view of steps from it, if they are in range and that regular.
    fn progression(&self, indices: &Operand, extent: usize) -> Option<(usize, View)> {
        let buffer = self.buffer_of(indices)?;
        if !matches!(indices.dtype, DType::I64 | DType::I32)
            || !(1..=LONGEST_CONSTANT_RUN).contains(&indices.view.len())
        {
            return None;
        }
        let position = |offset| resolve_axis(buffer.get(offset).to_i128() as i64, extent).ok();
        let first = position(indices.view.offset)?;
        let mut steps = View {
            offset: first,
            ..indices.view.clone()
        };
        for (step, &size) in steps.strides.iter_mut().zip(indices.shape()) {
            let second = if size > 1 {
                position(indices.view.offset.wrapping_add_signed(*step))?
            } else {
                first
            };
            *step = second as isize - first as isize;
        }
        let is_regular =
            steps.fits(extent) && indices.view.offsets().map(position).eq(steps.offsets().map(Some));
        is_regular.then_some((first, steps))
    }

    /// Adds positions that hold `fill` before and after one axis.
    pub fn pad(&self, x: &Operand, axis: usize, before: usize, after: usize, fill: &Operand) -> Lowered {
        if before == 0 && after == 0 {
            return Ok(x.clone());
        }
        let border = |count| {
            let mut shape = Shape::from_slice(x.shape());
            shape[axis] = count;
            self.broadcast(fill, &shape)
        };
        self.concat(&[border(before)?, x.clone(), border(after)?], axis)
    }

    /// NumPy's product, in which a vector stands for a row on the left and a column on the right.
    pub fn dot(&self, left: &Operand, right: &Operand) -> Lowered {
        match (left.rank(), right.rank()) {
            (1, 1..) => {
                let product = self.dot(&self.unsqueeze(left, 0), right)?;
                self.pick(&product, right.rank().saturating_sub(2), 0)
            }
            (2.., 1) => self.pick(&self.matmul(left, &self.unsqueeze(right, 1))?, left.rank() - 1, 0),
            _ => self.matmul(left, right),
        }
    }
}
