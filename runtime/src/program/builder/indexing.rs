//! Reading and writing by positions and masks. An index is an `i64` or an `i32`, a negative one counts from the end, and
//! one that is out of range fails the call.

use placewise_program::graph::ReduceOp;

use super::onnx::axis_attribute;
use super::{ProgramBuilder, built, refusal};
use crate::{DType, Dim, Result, Var};

impl ProgramBuilder {
    /// [`slice`](Self::slice) with bounds that are `i64` scalars. Each length needs a plan, and so does each start unless
    /// the end is the start plus a number.
    pub fn slice_between(&mut self, x: Var, axis: usize, start: Var, end: Var, step: i64) -> Result<Var> {
        let mut dims = self.dims_with("Slice", x, axis)?;
        dims[axis] = Dim::Unknown;
        let (start, end) = (self.reshape(start, &[1.into()])?, self.reshape(end, &[1.into()])?);
        let (axes, steps) = (self.integers(&[axis as i64]), self.integers(&[step]));
        self.standard_one("Slice", &[], &[x, start, end, axes, steps], &dims)
    }

    /// For each of the indices, which have as many axes as `x`, the element that it picks along one axis.
    pub fn take_along_axis(&mut self, x: Var, axis: usize, indices: Var) -> Result<Var> {
        let dims = self.dims_of_indices("GatherElements", x, axis, indices)?;
        self.standard_one("GatherElements", &[axis_attribute(axis)], &[x, indices], &dims)
    }

    /// `x` with `values` written where [`gather`](Self::gather) would read. They are broadcast, and of those with one
    /// index the last wins. If `x` is a [donated](crate::Call::donate) input, only they are written.
    pub fn put(&mut self, x: Var, axis: usize, indices: Var, values: Var) -> Result<Var> {
        built(self.inner.put(x, axis, indices, values, None))
    }

    /// The same with `values` added to what is there, each of them even if several have one index.
    pub fn put_add(&mut self, x: Var, axis: usize, indices: Var, values: Var) -> Result<Var> {
        built(self.inner.put(x, axis, indices, values, Some(ReduceOp::Sum)))
    }

    /// `x` with `values`, which have the indices' shape, written where [`take_along_axis`](Self::take_along_axis) would read.
    pub fn put_along_axis(&mut self, x: Var, axis: usize, indices: Var, values: Var) -> Result<Var> {
        self.dims_of_indices("ScatterElements", x, axis, indices)?;
        let dims = self.dims(x)?.to_vec();
        self.standard_one(
            "ScatterElements",
            &[axis_attribute(axis)],
            &[x, indices, values],
            &dims,
        )
    }

    /// `x` with `values`, which have as many axes, written along one axis from the `i64` scalar `start` on.
    pub fn put_slice(&mut self, x: Var, axis: usize, start: Var, values: Var) -> Result<Var> {
        let offsets = self.positions(values, axis)?;
        let indices = self.add(offsets, start)?;
        self.put(x, axis, indices, values)
    }

    /// The positions of one axis at which a vector of `bool`s holds: `x[mask]`. Each count of them needs a plan for what follows.
    pub fn compress(&mut self, x: Var, axis: usize, mask: Var) -> Result<Var> {
        let positions = self.masked_positions(x, axis, mask)?;
        self.gather(x, axis, positions)
    }

    /// `x` with `values` written to those positions in turn: `x[mask] = values`.
    pub fn put_masked(&mut self, x: Var, axis: usize, mask: Var, values: Var) -> Result<Var> {
        let positions = self.masked_positions(x, axis, mask)?;
        self.put(x, axis, positions, values)
    }

    /// For each axis, the `i64` coordinates of the elements that are not zero, in row-major order.
    pub fn nonzero(&mut self, x: Var) -> Result<Vec<Var>> {
        let dims = [self.dims_with("NonZero", x, 0)?.len().into(), Dim::Unknown];
        let coordinates = self.standard("NonZero", &[], &[Some(x)], &[(DType::I64, &dims)])?;
        self.unstack(coordinates[0], 0)
    }

    fn masked_positions(&mut self, x: Var, axis: usize, mask: Var) -> Result<Var> {
        if self.dtype(mask)? != DType::Bool || self.dims(mask)?.len() != 1 {
            return Err(refusal("Compress", "the mask must be a vector of bools"));
        }
        // Stacking fails for a mask of another length, where broadcasting would take one of length 1.
        let (positions, flags) = (self.positions(x, axis)?, self.cast(mask, DType::I64)?);
        let pairs = self.stack(&[flags, positions], 0)?;
        let flags = self.unstack(pairs, 0)?[0];
        Ok(self.nonzero(flags)?[0])
    }

    fn dims_of_indices(&self, operator: &str, x: Var, axis: usize, indices: Var) -> Result<Vec<Dim>> {
        self.require(operator, indices, |dtype| {
            matches!(dtype, DType::I64 | DType::I32)
        })?;
        let (rank, dims) = (self.dims_with(operator, x, axis)?.len(), self.dims(indices)?);
        if dims.len() != rank {
            return Err(refusal(
                operator,
                format_args!("the indices have {} axes, and need {rank}", dims.len()),
            ));
        }
        Ok(dims.into())
    }
}
