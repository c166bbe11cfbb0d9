//! Reductions that are made of others, running totals, searching and sorting.

use super::onnx::{axis_attribute, flag};
use super::{ProgramBuilder, built};
use crate::{DType, Dim, Result, Var};

impl ProgramBuilder {
    /// Whether no element along some axes is zero.
    pub fn all(&mut self, x: Var, axes: &[usize], keep_axes: bool) -> Result<Var> {
        let flags = self.cast(x, DType::Bool)?;
        self.min(flags, axes, keep_axes)
    }

    /// Whether any element along some axes is not zero.
    pub fn any(&mut self, x: Var, axes: &[usize], keep_axes: bool) -> Result<Var> {
        let flags = self.cast(x, DType::Bool)?;
        self.max(flags, axes, keep_axes)
    }

    /// How many elements along some axes are not zero, as `i64`.
    pub fn count_nonzero(&mut self, x: Var, axes: &[usize], keep_axes: bool) -> Result<Var> {
        let flags = self.cast(x, DType::Bool)?;
        let ones = self.cast(flags, DType::I64)?;
        self.sum(ones, axes, keep_axes)
    }

    /// The variance along some axes. The sum of squares is divided by their count less `correction`.
    pub fn var(&mut self, x: Var, axes: &[usize], correction: f64, keep_axes: bool) -> Result<Var> {
        let dtype = self.require("Variance", x, DType::is_float)?;
        let wide = if dtype.is_half() { DType::F32 } else { dtype };
        let (x, mut count) = (self.cast(x, wide)?, self.integer(1));
        let mean = self.mean(x, axes, true)?;
        let deviations = self.sub(x, mean)?;
        let squares = self.square(deviations)?;
        for &axis in axes {
            let size = self.size(x, axis)?;
            count = self.mul(count, size)?;
        }
        let (count, correction) = (self.cast(count, wide)?, self.number(wide, correction));
        let (total, divisor) = (self.sum(squares, axes, keep_axes)?, self.sub(count, correction)?);
        let variance = self.div(total, divisor)?;
        self.cast(variance, dtype)
    }

    /// The square root of [`var`](Self::var).
    pub fn std(&mut self, x: Var, axes: &[usize], correction: f64, keep_axes: bool) -> Result<Var> {
        let variance = self.var(x, axes, correction, keep_axes)?;
        self.sqrt(variance)
    }

    /// The running sums along one axis, each with its own element.
    pub fn cumulative_sum(&mut self, x: Var, axis: usize) -> Result<Var> {
        self.running("CumSum", x, axis)
    }

    /// The running products along one axis, each with its own element.
    pub fn cumulative_prod(&mut self, x: Var, axis: usize) -> Result<Var> {
        self.running("CumProd", x, axis)
    }

    /// Each element but the first along one axis, less the one before it.
    pub fn diff(&mut self, x: Var, axis: usize) -> Result<Var> {
        let (later, earlier) = (
            self.slice(x, axis, 1, i64::MAX, 1)?,
            self.slice(x, axis, 0, -1, 1)?,
        );
        self.sub(later, earlier)
    }

    /// The `i64` position of the first greatest element along one axis.
    pub fn argmax(&mut self, x: Var, axis: usize, keep_axis: bool) -> Result<Var> {
        self.position_of_extreme("ArgMax", x, axis, keep_axis)
    }

    /// The `i64` position of the first least element along one axis.
    pub fn argmin(&mut self, x: Var, axis: usize, keep_axis: bool) -> Result<Var> {
        self.position_of_extreme("ArgMin", x, axis, keep_axis)
    }

    /// The elements along one axis in order. NaN counts as the greatest.
    pub fn sort(&mut self, x: Var, axis: usize, is_descending: bool) -> Result<Var> {
        Ok(self.sorted(x, axis, is_descending)?[0])
    }

    /// The `i64` positions that those elements had. Equal ones keep their order.
    pub fn argsort(&mut self, x: Var, axis: usize, is_descending: bool) -> Result<Var> {
        Ok(self.sorted(x, axis, is_descending)?[1])
    }

    /// For each value, the `i64` position at which it belongs in a rising vector: before its equals, or after them.
    pub fn searchsorted(&mut self, sorted: Var, values: Var, is_after_equals: bool) -> Result<Var> {
        built(self.inner.searchsorted(sorted, values, is_after_equals))
    }

    /// The distinct elements in order; the first row-major position of each; for each element of `x`, the position of
    /// its own among them; and how often each occurs. The host works them out.
    pub fn unique_all(&mut self, x: Var) -> Result<[Var; 4]> {
        let (vector, dims) = (&[Dim::Unknown][..], self.dims(x)?.to_vec());
        let results = [self.dtype(x)?, DType::I64, DType::I64, DType::I64].map(|dtype| (dtype, vector));
        let (found, shape) = (
            self.standard("Unique", &[], &[Some(x)], &results)?,
            self.shape(x)?,
        );
        let inverse = self.standard_one("Reshape", &[flag("allowzero", true)], &[found[2], shape], &dims)?;
        Ok([found[0], found[1], inverse, found[3]])
    }

    fn running(&mut self, operator: &str, x: Var, axis: usize) -> Result<Var> {
        self.require(operator, x, |dtype| dtype != DType::Bool)?;
        let (dims, axis) = (self.dims_with(operator, x, axis)?, self.integer(axis as i64));
        self.standard_one(operator, &[], &[x, axis], &dims)
    }

    fn position_of_extreme(&mut self, operator: &str, x: Var, axis: usize, keep_axis: bool) -> Result<Var> {
        let mut dims = self.dims_with(operator, x, axis)?;
        dims.splice(axis..=axis, keep_axis.then_some(Dim::Fixed(1)));
        let attributes = [axis_attribute(axis), flag("keepdims", keep_axis)];
        Ok(self.standard(operator, &attributes, &[Some(x)], &[(DType::I64, &dims)])?[0])
    }

    /// The sorted elements, and their positions.
    fn sorted(&mut self, x: Var, axis: usize, is_descending: bool) -> Result<Vec<Var>> {
        let (dims, count) = (self.dims_with("TopK", x, axis)?, self.size(x, axis)?);
        let attributes = [axis_attribute(axis), flag("largest", is_descending)];
        let results = [(self.dtype(x)?, &dims[..]), (DType::I64, &dims[..])];
        self.standard("TopK", &attributes, &[Some(x), Some(count)], &results)
    }
}
