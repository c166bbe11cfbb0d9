//! Primitives that move elements: gather, scatter, concatenation and sorting.

use smallvec::{SmallVec, smallvec};

use super::{GraphBuilder, IndexedAxes, IndexedAxis, Operand, Primitive, ReduceOp};
use crate::ProgramError;
use crate::tensor::{DType, Shape, View};

type Built = Result<Operand, ProgramError>;

impl GraphBuilder<'_> {
    /// See [`Primitive::Gather`]. The view of `data` has the result's shape, and the indices broadcast to it.
    ///
    /// With every index in range, each position must lie inside the value.
    pub fn gather(&mut self, data: &Operand, indices: &[(Operand, IndexedAxis)]) -> Built {
        let mut operands = smallvec![data.clone()];
        let axes = self.push_indices(&mut operands, indices, &data.view, self.value(data.value).len())?;
        self.add(Primitive::Gather { axes }, operands, data.dtype, data.shape())
    }

    /// Picks positions of one axis, whose place the indices' axes take.
    pub fn take(&mut self, data: &Operand, axis: usize, indices: &Operand) -> Built {
        let no_axis = || ProgramError::invalid(format!("shape {:?} has no axis {axis}", data.shape()));
        let (extent, stride) = data.view.axes().nth(axis).ok_or_else(no_axis)?;
        let (before, after) = (data.view.axes().take(axis), data.view.axes().skip(axis + 1));
        let repeated = |(size, _): (usize, isize)| (size, 0);
        let base = before
            .clone()
            .chain(indices.view.axes().map(repeated))
            .chain(after.clone());
        let spread = before
            .map(repeated)
            .chain(indices.view.axes())
            .chain(after.map(repeated));
        let indices = indices.with_view(View::from_axes(indices.view.offset, spread));
        self.gather(
            &data.with_view(View::from_axes(data.view.offset, base)),
            &[(indices, IndexedAxis { extent, stride })],
        )
    }

    /// See [`Primitive::Scatter`]. `base` and the strides address the dense result; `base` has the shape of
    /// `updates`, and the indices broadcast to it.
    pub fn scatter(
        &mut self,
        data: &Operand,
        updates: &Operand,
        base: View,
        indices: &[(Operand, IndexedAxis)],
        combine: Option<ReduceOp>,
    ) -> Built {
        if data.dtype != updates.dtype || combine.is_some_and(|op| !op.combiner().accepts(data.dtype)) {
            return Err(ProgramError::invalid(format!(
                "{} cannot be updated with {}",
                data.dtype, updates.dtype
            )));
        }
        let updates = self.broadcast(updates, &base.shape)?;
        if base.is_empty() {
            return Ok(data.clone());
        }
        let mut operands = match combine {
            Some(_) => smallvec![self.widened(data)?, self.widened(&updates)?],
            None => smallvec![data.clone(), updates],
        };
        let axes = self.push_indices(&mut operands, indices, &base, data.view.len())?;
        let dtype = operands[0].dtype;
        let result = self.add(
            Primitive::Scatter {
                base: Box::new(base),
                axes,
                combine,
            },
            operands,
            dtype,
            data.shape(),
        )?;
        self.cast(&result, data.dtype)
    }

    pub fn concat(&mut self, parts: &[Operand], axis: usize) -> Built {
        let first = parts
            .first()
            .ok_or_else(|| ProgramError::invalid("there is nothing to concatenate"))?;
        let mut shape = Shape::from_slice(first.shape());
        let mut total = 0usize;
        for part in parts {
            let others_match = |(at, (a, b)): (usize, (&usize, &usize))| at == axis || a == b;
            let fits = axis < shape.len() && part.rank() == shape.len() && part.dtype == first.dtype;
            if !fits || !part.shape().iter().zip(&shape).enumerate().all(others_match) {
                return Err(ProgramError::invalid(format!(
                    "{} {shape:?} and {} {:?} cannot be joined along axis {axis}",
                    first.dtype,
                    part.dtype,
                    part.shape()
                )));
            }
            total = total.saturating_add(part.shape()[axis]);
        }
        shape[axis] = total;
        let mut operands: SmallVec<[Operand; 2]> = parts
            .iter()
            .filter(|part| part.shape()[axis] > 0)
            .cloned()
            .collect();
        if operands.len() == 1 {
            return Ok(operands.remove(0));
        }
        self.add(Primitive::Concat { axis }, operands, first.dtype, &shape)
    }

    /// See [`Primitive::ArgSort`].
    pub fn arg_sort(&mut self, operand: &Operand, count: usize, descending: bool) -> Built {
        let mut shape = Shape::from_slice(operand.shape());
        match shape.last_mut() {
            Some(last) if count <= *last => *last = count,
            _ => {
                return Err(ProgramError::invalid(format!(
                    "shape {shape:?} has no {count} elements to pick"
                )));
            }
        }
        let wide = self.widened(operand)?;
        self.add(
            Primitive::ArgSort { count, descending },
            smallvec![wide],
            DType::I64,
            &shape,
        )
    }

    /// Providers trust that in-range indices stay inside the buffer, so that is checked here.
    fn push_indices(
        &mut self,
        operands: &mut SmallVec<[Operand; 2]>,
        indices: &[(Operand, IndexedAxis)],
        base: &View,
        len: usize,
    ) -> Result<IndexedAxes, ProgramError> {
        for (index, axis) in indices {
            if !matches!(index.dtype, DType::I64 | DType::I32) {
                return Err(ProgramError::invalid(format!(
                    "indices are {}, and must be i64 or i32",
                    index.dtype
                )));
            }
            if axis.extent == 0 && !base.is_empty() {
                return Err(ProgramError::invalid("an axis of size 0 cannot be indexed"));
            }
            operands.push(self.broadcast(index, &base.shape)?);
        }
        let indexed = indices.iter().map(|(_, axis)| (axis.extent, axis.stride));
        if !View::from_axes(base.offset, base.axes().chain(indexed)).fits(len) {
            return Err(ProgramError::invalid(format!(
                "indices of shape {:?} reach outside the data",
                base.shape
            )));
        }
        Ok(indices.iter().map(|&(_, axis)| axis).collect())
    }
}
