//! Elementwise math, reductions and products.

use super::sizes::{broadcast, shared};
use super::{Built, Kind, ProgramBuilder, Var, refuse};
use crate::graph::{BinaryOp, ReduceOp, UnaryOp};
use crate::lower::{Lowering, elementwise, single};
use crate::source::Dim;
use crate::tensor::{DType, Shape};

impl ProgramBuilder {
    pub fn unary(&mut self, op: UnaryOp, x: Var) -> Built {
        let (name, kind) = (format!("{op:?}"), self.kind(x)?.clone());
        if !op.accepts(kind.dtype) {
            refuse!(name, "it does not take {}", kind.dtype);
        }
        self.add(
            &name,
            "",
            &[x],
            kind,
            elementwise(single(move |cx| cx.unary(op, cx.input(0)?))),
        )
    }

    /// Broadcasts as NumPy does. Both operands have one type.
    pub fn binary(&mut self, op: BinaryOp, left: Var, right: Var) -> Built {
        let (name, types) = (format!("{op:?}"), (self.dtype(left)?, self.dtype(right)?));
        if types.0 != types.1 || !op.accepts(types.0) {
            refuse!(name, "it does not take {} and {}", types.0, types.1);
        }
        let dtype = if op.is_comparison() { DType::Bool } else { types.0 };
        let dims = self.broadcast_all(&name, &[left, right])?;
        let lowering = elementwise(single(move |cx| cx.binary(op, cx.input(0)?, cx.input(1)?)));
        self.add(&name, "", &[left, right], Kind { dtype, dims }, lowering)
    }

    pub fn select(&mut self, condition: Var, then: Var, otherwise: Var) -> Built {
        let (inputs, dtype) = ([condition, then, otherwise], self.dtype(then)?);
        let (tested, other) = (self.dtype(condition)?, self.dtype(otherwise)?);
        if tested != DType::Bool || other != dtype {
            refuse!(
                "Select",
                "it takes bool and two equal types, not {tested}, {dtype} and {other}"
            );
        }
        let kind = Kind {
            dtype,
            dims: self.broadcast_all("Select", &inputs)?,
        };
        self.add(
            "Select",
            "",
            &inputs,
            kind,
            elementwise(single(|cx| cx.select(cx.input(0)?, cx.input(1)?, cx.input(2)?))),
        )
    }

    pub fn cast(&mut self, x: Var, dtype: DType) -> Built {
        let kind = Kind {
            dtype,
            ..self.kind(x)?.clone()
        };
        self.add(
            "Cast",
            dtype.name(),
            &[x],
            kind,
            elementwise(single(move |cx| cx.convert(cx.input(0)?, dtype))),
        )
    }

    /// Folds the axes away, or to size 1 if `keep_axes`.
    pub fn reduce(&mut self, op: ReduceOp, x: Var, axes: &[usize], keep_axes: bool) -> Built {
        let folded = Shape::from_slice(axes);
        let lowering = single(move |cx| {
            cx.reduce(
                op,
                &cx.ready_to_reduce(cx.input(0)?, op, &folded, keep_axes)?,
                &folded,
                keep_axes,
            )
        });
        self.add_reduction(&format!("Reduce{op:?}"), op, x, axes, keep_axes, lowering)
    }

    pub fn mean(&mut self, x: Var, axes: &[usize], keep_axes: bool) -> Built {
        let folded = Shape::from_slice(axes);
        let lowering = single(move |cx| cx.mean_of_input(cx.input(0)?, &folded, keep_axes));
        self.add_reduction("ReduceMean", ReduceOp::Sum, x, axes, keep_axes, lowering)
    }

    pub fn softmax(&mut self, x: Var, axis: usize) -> Built {
        let kind = self.kind(x)?.clone();
        kind.check_axis("Softmax", axis)?;
        if !kind.dtype.is_float() {
            refuse!("Softmax", "it does not take {}", kind.dtype);
        }
        self.add(
            "Softmax",
            &axis.to_string(),
            &[x],
            kind,
            single(move |cx| cx.softmax(&cx.ready_for_softmax(&[axis])?, &[axis])),
        )
    }

    /// NumPy's product: batch axes broadcast, and a vector is a row on the left and a column on the right.
    pub fn matmul(&mut self, left: Var, right: Var) -> Built {
        let (a, b) = (self.kind(left)?, self.kind(right)?);
        let is_wide = a.dtype.is_float() || a.dtype.size() >= 4;
        let Some(dims) = product_dims(&a.dims, &b.dims).filter(|_| a.dtype == b.dtype && is_wide) else {
            refuse!(
                "MatMul",
                "{} and {} cannot be multiplied",
                a.describe(),
                b.describe()
            )
        };
        let kind = Kind { dtype: a.dtype, dims };
        self.add(
            "MatMul",
            "",
            &[left, right],
            kind,
            single(|cx| match cx.padded_factors()? {
                Some([left, right]) => cx.dot(&left, &right),
                None => cx.dot(cx.input(0)?, cx.input(1)?),
            }),
        )
    }

    fn add_reduction(
        &mut self,
        name: &str,
        op: ReduceOp,
        x: Var,
        axes: &[usize],
        keep_axes: bool,
        lowering: Lowering,
    ) -> Built {
        let kind = self.kind(x)?;
        if !op.combiner().accepts(kind.dtype) {
            refuse!(name, "it does not take {}", kind.dtype);
        }
        for (position, &axis) in axes.iter().enumerate() {
            kind.check_axis(name, axis)?;
            if axes[..position].contains(&axis) {
                refuse!(name, "axis {axis} is named twice");
            }
        }
        let reduced = |(axis, dim): (usize, &Dim)| {
            if axes.contains(&axis) {
                keep_axes.then_some(Dim::Fixed(1))
            } else {
                Some(dim.clone())
            }
        };
        let kind = Kind {
            dtype: kind.dtype,
            dims: kind.dims.iter().enumerate().filter_map(reduced).collect(),
        };
        self.add(name, &format!("{axes:?} {keep_axes}"), &[x], kind, lowering)
    }

    fn broadcast_all(&self, operator: &str, operands: &[Var]) -> Built<Vec<Dim>> {
        let kinds = operands
            .iter()
            .map(|&operand| self.kind(operand))
            .collect::<Built<Vec<_>>>()?;
        let Some(dims) = kinds
            .iter()
            .try_fold(Vec::new(), |dims, kind| broadcast(&dims, &kind.dims))
        else {
            let kinds: Vec<_> = kinds.iter().map(|kind| kind.describe()).collect();
            refuse!(operator, "{} do not broadcast", kinds.join(" and "))
        };
        Ok(dims)
    }
}

fn product_dims(left: &[Dim], right: &[Dim]) -> Option<Vec<Dim>> {
    let (left_batch, left_matrix) = left.split_at(left.len().saturating_sub(2));
    let (right_batch, right_matrix) = right.split_at(right.len().saturating_sub(2));
    let ((depth, rows), (other_depth, columns)) = (left_matrix.split_last()?, right_matrix.split_first()?);
    shared(depth, other_depth)?;
    Some([&broadcast(left_batch, right_batch)?, rows, columns].concat())
}
