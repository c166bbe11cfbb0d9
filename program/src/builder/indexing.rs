//! Assignment to positions of an axis, and binary search.

use super::sizes::broadcast;
use super::{Built, Kind, ProgramBuilder, Var, refuse};
use crate::graph::{IndexedAxis, ReduceOp};
use crate::lower::single;
use crate::tensor::{DType, Scalar, View};

impl ProgramBuilder {
    /// `x` with values written, or combined, where [`Self::gather`] would read.
    pub fn put(
        &mut self,
        x: Var,
        axis: usize,
        indices: Var,
        values: Var,
        combine: Option<ReduceOp>,
    ) -> Built {
        let (kind, picks, given) = (self.kind(x)?.clone(), self.kind(indices)?, self.kind(values)?);
        kind.check_axis("Put", axis)?;
        if !matches!(picks.dtype, DType::I64 | DType::I32) {
            refuse!("Put", "indices are {}, and must be i64 or i32", picks.dtype);
        }
        let mut part = kind.clone();
        part.dims.splice(axis..=axis, picks.dims.iter().cloned());
        if given.dtype != kind.dtype
            || given.dims.len() > part.dims.len()
            || broadcast(&part.dims, &given.dims).is_none()
        {
            refuse!(
                "Put",
                "{} cannot be written to {}",
                given.describe(),
                part.describe()
            );
        }
        let lowering = single(move |cx| {
            let (x, mut indices) = (cx.input(0)?, cx.input(1)?.clone());
            let mut axes: Vec<_> = View::dense(x.shape()).axes().collect();
            let (extent, stride) = axes[axis];
            axes.splice(axis..=axis, indices.shape().iter().map(|&size| (size, 0)));
            for _ in axis + 1..x.rank() {
                indices = cx.unsqueeze(&indices, indices.rank());
            }
            let indexed = [(indices, IndexedAxis { extent, stride })];
            cx.scatter(x, cx.input(2)?, View::from_axes(0, axes), &indexed, combine)
        });
        self.add(
            "Put",
            &format!("{axis} {combine:?}"),
            &[x, indices, values],
            kind,
            lowering,
        )
    }

    /// For each value, how many elements of a rising vector are less than it, or with `counts_equal`, no greater.
    pub fn searchsorted(&mut self, sorted: Var, values: Var, counts_equal: bool) -> Built {
        let (vector, sought) = (self.kind(sorted)?, self.kind(values)?);
        if vector.dims.len() != 1 || vector.dtype != sought.dtype {
            refuse!(
                "SearchSorted",
                "{} cannot be looked for in {}",
                sought.describe(),
                vector.describe()
            );
        }
        let kind = Kind {
            dtype: DType::I64,
            dims: sought.dims.clone(),
        };
        let lowering = single(move |cx| {
            let (sorted, values) = (cx.input(0)?, cx.input(1)?);
            let (len, mut count) = (sorted.view.len(), cx.filled(Scalar::of(0i64), values.shape())?);
            // Each round finds one bit of the count, from the highest down. NaN sorts last.
            for bit in (0..usize::BITS - len.leading_zeros()).rev() {
                let next = cx.min(
                    &cx.add(&count, (1usize << bit) as f64)?,
                    &cx.sized(DType::I64, len as f64),
                )?;
                let element = cx.take(sorted, 0, &cx.sub(&next, 1.0)?)?;
                let is_before = if counts_equal {
                    cx.or(&cx.less_or_equal(&element, values)?, &cx.is_nan(values)?)?
                } else {
                    cx.not(&cx.or(&cx.less_or_equal(values, &element)?, &cx.is_nan(&element)?)?)?
                };
                count = cx.select(&is_before, &next, &count)?;
            }
            Ok(count)
        });
        self.add(
            "SearchSorted",
            &counts_equal.to_string(),
            &[sorted, values],
            kind,
            lowering,
        )
    }
}
