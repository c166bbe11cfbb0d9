//! Operators that rearrange elements.

use super::sizes::{broadcast, quotient, shared};
use super::{Built, Kind, ProgramBuilder, Var, refuse};
use crate::lower::{Affine, single, slice_range};
use crate::source::{Appended, Dim, describe_dims};
use crate::tensor::{DType, Shape, element_count};

impl ProgramBuilder {
    /// Axis `i` of the result is axis `order[i]` of `x`.
    pub fn transpose(&mut self, x: Var, order: &[usize]) -> Built {
        let (kind, order) = (self.kind(x)?, Shape::from_slice(order));
        if order.len() != kind.dims.len() || !(0..order.len()).all(|axis| order.contains(&axis)) {
            refuse!(
                "Transpose",
                "{order:?} is not an order of the axes of {}",
                kind.describe()
            );
        }
        let kind = Kind {
            dtype: kind.dtype,
            dims: order.iter().map(|&axis| kind.dims[axis].clone()).collect(),
        };
        self.add(
            "Transpose",
            &format!("{order:?}"),
            &[x],
            kind,
            single(move |cx| {
                cx.permute_extents(&order)?;
                cx.permute(cx.input(0)?, &order)
            }),
        )
    }

    /// One size may be [`Dim::Unknown`], and is whatever the others leave.
    pub fn reshape(&mut self, x: Var, dims: &[Dim]) -> Built {
        let (kind, free) = (self.kind(x)?, dims.iter().position(|dim| *dim == Dim::Unknown));
        let given: Vec<_> = dims.iter().filter(|dim| **dim != Dim::Unknown).cloned().collect();
        let mut result = Kind {
            dtype: kind.dtype,
            dims: dims.to_vec(),
        };
        match (free, quotient(&kind.dims, &given)) {
            (Some(free), Some(left)) if given.len() + 1 == dims.len() => result.dims[free] = left,
            (None, Some(Dim::Fixed(1) | Dim::Unknown)) => {}
            _ => refuse!(
                "Reshape",
                "{} cannot be reshaped to {}",
                kind.describe(),
                describe_dims(dims)
            ),
        }
        let mut inputs = vec![x];
        let sizes = self.locate("Reshape", dims, &mut inputs)?;
        let lowering = single(move |cx| {
            let (x, mut shape) = (cx.input(0)?, sizes.resolve(cx)?);
            if let Some(free) = free {
                shape[free] = element_count(&shape)
                    .and_then(|others| x.view.len().checked_div(others))
                    .unwrap_or(0);
            }
            cx.reshape_input(&shape, sizes.extents(cx), free)
        });
        self.add("Reshape", &describe_dims(dims), &inputs, result, lowering)
    }

    /// Repeats `x` along its axes of size 1 and along new leading axes.
    pub fn broadcast(&mut self, x: Var, dims: &[Dim]) -> Built {
        let kind = self.kind(x)?;
        let rules_out = |(got, asked): (&Dim, &Dim)| *asked == Dim::Unknown || shared(got, asked).is_none();
        if broadcast(&kind.dims, dims)
            .is_none_or(|got| got.len() != dims.len() || got.iter().zip(dims).any(rules_out))
        {
            refuse!(
                "Broadcast",
                "{} does not broadcast to {}",
                kind.describe(),
                describe_dims(dims)
            );
        }
        let (result, mut inputs) = (
            Kind {
                dtype: kind.dtype,
                dims: dims.to_vec(),
            },
            vec![x],
        );
        let sizes = self.locate("Broadcast", dims, &mut inputs)?;
        let lowering = single(move |cx| {
            let shape = sizes.resolve(cx)?;
            cx.expand_extents(&shape, &sizes.extents(cx))?;
            cx.broadcast(cx.input(0)?, &shape)
        });
        self.add("Broadcast", &describe_dims(dims), &inputs, result, lowering)
    }

    /// Python's `start:end:step` along one axis: negative bounds count from the end, and bounds are clamped.
    pub fn slice(&mut self, x: Var, axis: usize, start: i64, end: i64, step: i64) -> Built {
        let mut kind = self.kind(x)?.clone();
        kind.check_axis("Slice", axis)?;
        kind.dims[axis] = match (&kind.dims[axis], (start, end, step)) {
            (_, (_, _, 0)) => refuse!("Slice", "the step cannot be 0"),
            (Dim::Fixed(size), _) => Dim::Fixed(slice_range(*size, start, end, step).1),
            (whole, (0, i64::MAX, 1) | (-1 | i64::MAX, i64::MIN, -1)) => whole.clone(),
            _ => Dim::Unknown,
        };
        let lowering = single(move |cx| {
            let (mut extents, bounds) = (cx.extents(0), [start, end].map(Affine::constant));
            let part = cx.slice_padded(cx.input(0)?, &mut extents, axis, bounds, step)?;
            cx.give_extents(|| Ok(extents))?;
            Ok(part)
        });
        self.add(
            "Slice",
            &format!("{axis} {start} {end} {step}"),
            &[x],
            kind,
            lowering,
        )
    }

    pub fn concat(&mut self, parts: &[Var], axis: usize) -> Built {
        let Some((&first, rest)) = parts.split_first() else {
            refuse!("Concat", "there is nothing to join")
        };
        let mut kind = self.kind(first)?.clone();
        kind.check_axis("Concat", axis)?;
        for &part in rest {
            let part = self.kind(part)?;
            let join = |(at, sizes): (usize, (&Dim, &Dim))| match sizes {
                (left, right) if at != axis => shared(left, right),
                (Dim::Fixed(left), Dim::Fixed(right)) => left.checked_add(*right).map(Dim::Fixed),
                _ => Some(Dim::Unknown),
            };
            let joined: Option<Vec<_>> = kind.dims.iter().zip(&part.dims).enumerate().map(join).collect();
            let Some(dims) =
                joined.filter(|_| part.dtype == kind.dtype && part.dims.len() == kind.dims.len())
            else {
                refuse!(
                    "Concat",
                    "{} and {} cannot be joined along axis {axis}",
                    kind.describe(),
                    part.describe()
                )
            };
            kind.dims = dims;
        }
        let inputs: Vec<_> = (0..parts.len()).collect();
        self.body.appended.push(Appended {
            var: first.id,
            axis: axis as i64,
        });
        self.add(
            "Concat",
            &axis.to_string(),
            parts,
            kind,
            single(move |cx| cx.concat_inputs(&inputs, axis)),
        )
    }

    /// Picks positions of one axis, whose place the indices' axes take. A negative index counts from the end.
    pub fn gather(&mut self, x: Var, axis: usize, indices: Var) -> Built {
        let (mut kind, picks) = (self.kind(x)?.clone(), self.kind(indices)?);
        kind.check_axis("Gather", axis)?;
        if !matches!(picks.dtype, DType::I64 | DType::I32) {
            refuse!("Gather", "indices are {}, and must be i64 or i32", picks.dtype);
        }
        kind.dims.splice(axis..=axis, picks.dims.iter().cloned());
        let lowering = single(move |cx| cx.index_input(axis));
        self.add("Gather", &axis.to_string(), &[x, indices], kind, lowering)
    }
}
