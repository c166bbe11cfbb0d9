//! Changes of axes, and repeating and padding.

use placewise_program::builder::broadcast;

use super::{ProgramBuilder, refusal};
use crate::{DType, Dim, Result, Var};

impl ProgramBuilder {
    /// Inserts an axis of size 1.
    pub fn expand_dims(&mut self, x: Var, axis: usize) -> Result<Var> {
        let mut dims = self.dims(x)?.to_vec();
        if axis > dims.len() {
            return Err(refusal(
                "Unsqueeze",
                format_args!("a value of {} axes cannot get an axis {axis}", dims.len()),
            ));
        }
        dims.insert(axis, 1.into());
        let axes = self.integers(&[axis as i64]);
        self.standard_one("Unsqueeze", &[], &[x, axes], &dims)
    }

    /// Drops an axis of size 1.
    pub fn squeeze(&mut self, x: Var, axis: usize) -> Result<Var> {
        let mut dims = self.dims_with("Squeeze", x, axis)?;
        if let Dim::Fixed(size @ (0 | 2..)) = dims.remove(axis) {
            return Err(refusal("Squeeze", format_args!("axis {axis} has size {size}")));
        }
        let axes = self.integers(&[axis as i64]);
        self.standard_one("Squeeze", &[], &[x, axes], &dims)
    }

    /// Reverses one axis.
    pub fn flip(&mut self, x: Var, axis: usize) -> Result<Var> {
        self.slice(x, axis, -1, i64::MIN, -1)
    }

    /// Moves one axis to another position, and keeps the order of the rest.
    pub fn moveaxis(&mut self, x: Var, from: usize, to: usize) -> Result<Var> {
        let rank = self.dims_with("Transpose", x, from.max(to))?.len();
        let mut order: Vec<_> = (0..rank).filter(|&axis| axis != from).collect();
        order.insert(to, from);
        self.transpose(x, &order)
    }

    /// Swaps the last two axes.
    pub fn matrix_transpose(&mut self, x: Var) -> Result<Var> {
        let rank = self.dims_with("Transpose", x, 1)?.len();
        self.moveaxis(x, rank - 1, rank - 2)
    }

    /// Each value repeated to the shape that all broadcast to.
    pub fn broadcast_arrays(&mut self, values: &[Var]) -> Result<Vec<Var>> {
        let to_all = |&x: &Var| {
            values
                .iter()
                .try_fold(x, |x, &other| self.broadcast_like(x, other))
        };
        values.iter().map(to_all).collect()
    }

    /// Values of one shape, side by side along a new axis.
    pub fn stack(&mut self, parts: &[Var], axis: usize) -> Result<Var> {
        let parts: Result<Vec<_>> = parts.iter().map(|&part| self.expand_dims(part, axis)).collect();
        self.concat(&parts?, axis)
    }

    /// Each position of an axis of fixed size, as a value without that axis.
    pub fn unstack(&mut self, x: Var, axis: usize) -> Result<Vec<Var>> {
        let Dim::Fixed(size) = self.dims_with("Unstack", x, axis)?[axis] else {
            return Err(refusal("Unstack", format_args!("axis {axis} has no fixed size")));
        };
        let part = |position| {
            let position = self.integer(position);
            self.gather(x, axis, position)
        };
        (0..size as i64).map(part).collect()
    }

    /// Moves the elements along an axis by the `i64` scalar `shift`. Those that leave one end come in at the other.
    pub fn roll(&mut self, x: Var, axis: usize, shift: Var) -> Result<Var> {
        let (positions, size) = (self.positions(x, axis)?, self.size(x, axis)?);
        let sources = self.sub(positions, shift)?;
        // A negative index counts from the end.
        let sources = self.rem(sources, size)?;
        self.gather(x, axis, sources)
    }

    /// Repeats each position of an axis. `counts` is an `i64` for all, or a vector with one for each.
    pub fn repeat(&mut self, x: Var, axis: usize, counts: Var) -> Result<Var> {
        let (positions, zero, one) = (self.positions(x, axis)?, self.integer(0), self.integer(1));
        let counts = self.broadcast_like(counts, positions)?;
        let (ends, total) = (self.cumulative_sum(counts, 0)?, self.sum(counts, &[0], false)?);
        let targets = self.arange(zero, total, one)?;
        let sources = self.searchsorted(ends, targets, true)?;
        self.gather(x, axis, sources)
    }

    /// Repeats the whole of `x`, so many times along each axis.
    pub fn tile(&mut self, x: Var, counts: &[usize]) -> Result<Var> {
        let dims = self.dims(x)?;
        if dims.len() != counts.len() {
            return Err(refusal(
                "Tile",
                format_args!("{} axes need as many counts, not {counts:?}", dims.len()),
            ));
        }
        let tiled = |(dim, &count): (&Dim, &usize)| changed(dim, count != 1, |size| size.checked_mul(count));
        let dims: Vec<_> = dims.iter().zip(counts).map(tiled).collect();
        let counts = self.integers(&counts.iter().map(|&count| count as i64).collect::<Vec<_>>());
        self.standard_one("Tile", &[], &[x, counts], &dims)
    }

    /// Adds positions before and after one axis, which hold the scalar `fill`.
    pub fn pad(&mut self, x: Var, axis: usize, before: usize, after: usize, fill: Var) -> Result<Var> {
        let (mut dims, dtype) = (self.dims_with("Pad", x, axis)?, self.dtype(x)?);
        self.require("Pad", fill, |own: DType| own == dtype)?;
        let added = before.saturating_add(after);
        dims[axis] = changed(&dims[axis], added > 0, |size| size.checked_add(added));
        let (pads, axes) = (
            self.integers(&[before as i64, after as i64]),
            self.integers(&[axis as i64]),
        );
        self.standard_one("Pad", &[], &[x, pads, fill, axes], &dims)
    }

    /// `x` repeated to the shape that it and `other` broadcast to.
    pub(super) fn broadcast_like(&mut self, x: Var, other: Var) -> Result<Var> {
        let Some(dims) = broadcast(self.dims(x)?, self.dims(other)?) else {
            let (own, other) = (self.dims(x)?, self.dims(other)?);
            return Err(refusal(
                "Expand",
                format_args!("{own:?} and {other:?} do not broadcast"),
            ));
        };
        let shape = self.shape(other)?;
        self.standard_one("Expand", &[], &[x, shape], &dims)
    }
}

/// What is known of a size after a change, if it is made at all.
pub(super) fn changed(dim: &Dim, is_made: bool, change: impl FnOnce(usize) -> Option<usize>) -> Dim {
    match dim {
        _ if !is_made => dim.clone(),
        Dim::Fixed(size) => change(*size).map_or(Dim::Unknown, Dim::Fixed),
        _ => Dim::Unknown,
    }
}
