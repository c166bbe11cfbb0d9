//! Maps, reductions and scans.

use smallvec::{SmallVec, smallvec};

use super::{BinaryOp, GraphBuilder, MapOp, Operand, Primitive, ReduceOp, UnaryOp};
use crate::ProgramError;
use crate::tensor::{DType, Scalar, Shape, View, broadcast_shapes};

type Built = Result<Operand, ProgramError>;

impl GraphBuilder<'_> {
    pub fn unary(&mut self, op: UnaryOp, operand: &Operand) -> Built {
        if !op.accepts(operand.dtype) {
            return Err(ProgramError::invalid(format!(
                "{op:?} does not take {}",
                operand.dtype
            )));
        }
        let wide = self.widened(operand)?;
        let result = self.map(MapOp::Unary(op), &[&wide], wide.dtype)?;
        self.cast(&result, operand.dtype)
    }

    /// Broadcasts as NumPy does.
    pub fn binary(&mut self, op: BinaryOp, left: &Operand, right: &Operand) -> Built {
        if left.dtype != right.dtype || !op.accepts(left.dtype) {
            return Err(ProgramError::invalid(format!(
                "{op:?} does not take {} and {}",
                left.dtype, right.dtype
            )));
        }
        if op == BinaryOp::Pow && self.is_literal(right, 2.0) {
            return self.binary(BinaryOp::Mul, left, left);
        }
        let (wide_left, wide_right) = (
            self.widened_beside(left, right)?,
            self.widened_beside(right, left)?,
        );
        if op.is_comparison() {
            return self.map(MapOp::Binary(op), &[&wide_left, &wide_right], DType::Bool);
        }
        let result = self.map(MapOp::Binary(op), &[&wide_left, &wide_right], wide_left.dtype)?;
        self.cast(&result, left.dtype)
    }

    pub fn select(&mut self, condition: &Operand, then: &Operand, otherwise: &Operand) -> Built {
        if condition.dtype != DType::Bool || then.dtype != otherwise.dtype {
            let types = format!("{}, {} and {}", condition.dtype, then.dtype, otherwise.dtype);
            return Err(ProgramError::invalid(format!(
                "a choice takes bool and two equal types, not {types}"
            )));
        }
        self.map(MapOp::Select, &[condition, then, otherwise], then.dtype)
    }

    /// Folds the given axes away, or to size 1 if `keep_axes`. `Bool` takes `Min` and `Max` only.
    pub fn reduce(&mut self, op: ReduceOp, operand: &Operand, axes: &[usize], keep_axes: bool) -> Built {
        let rank = operand.rank();
        if let Some(axis) = axes.iter().find(|&&axis| axis >= rank) {
            return Err(ProgramError::invalid(format!(
                "shape {:?} has no axis {axis}",
                operand.shape()
            )));
        }
        if !op.combiner().accepts(operand.dtype) {
            return Err(ProgramError::invalid(format!(
                "{op:?} does not take {}",
                operand.dtype
            )));
        }
        let (folded, kept): (Shape, Shape) = (0..rank).partition(|axis| axes.contains(axis));
        let sizes = |axes: &Shape| -> Shape { axes.iter().map(|&axis| operand.shape()[axis]).collect() };
        let (kept_shape, count) = (sizes(&kept), sizes(&folded).iter().product::<usize>());
        let result = match count {
            0 => self.filled(op.identity(operand.dtype), &kept_shape)?,
            1 => operand.with_view(operand.view.permuted(&kept)),
            _ => {
                let wide = self.widened(operand)?;
                let order: Shape = kept.iter().chain(&folded).copied().collect();
                let read = smallvec![wide.with_view(wide.view.permuted(&order))];
                let result = self.add(
                    Primitive::Reduce {
                        op,
                        axes: folded.len(),
                    },
                    read,
                    wide.dtype,
                    &kept_shape,
                )?;
                self.cast(&result, operand.dtype)?
            }
        };
        if !keep_axes {
            return Ok(result);
        }
        let shape: Shape = (0..rank)
            .map(|axis| {
                if axes.contains(&axis) {
                    1
                } else {
                    operand.shape()[axis]
                }
            })
            .collect();
        self.reshape(&result, &shape)
    }

    /// Running sums along the last axis.
    pub fn scan(&mut self, operand: &Operand) -> Built {
        if operand.rank() == 0 || operand.dtype == DType::Bool {
            return Err(ProgramError::invalid("a running sum needs numbers along an axis"));
        }
        let wide = self.widened(operand)?;
        let result = self.add(Primitive::Scan, smallvec![wide.clone()], wide.dtype, wide.shape())?;
        self.cast(&result, operand.dtype)
    }

    fn is_literal(&self, operand: &Operand, number: f64) -> bool {
        let literal = self
            .value(operand.value)
            .constant()
            .filter(|_| operand.rank() == 0);
        literal
            .is_some_and(|tensor| tensor.get(operand.view.offset) == Scalar::from_f64(operand.dtype, number))
    }

    /// An axis along which every operand repeats is computed once, and repeated by the result's view.
    pub(super) fn map(&mut self, op: MapOp, operands: &[&Operand], dtype: DType) -> Built {
        let mut shape = Shape::from_slice(operands[0].shape());
        for operand in &operands[1..] {
            shape = broadcast_shapes(&shape, operand.shape()).ok_or_else(|| {
                ProgramError::invalid(format!(
                    "shapes {shape:?} and {:?} do not broadcast",
                    operand.shape()
                ))
            })?;
        }
        let mut read: SmallVec<[Operand; 2]> = SmallVec::new();
        for operand in operands {
            read.push(self.broadcast(operand, &shape)?);
        }
        let repeats =
            |axis: usize| shape[axis] > 1 && read.iter().all(|operand| operand.view.strides[axis] == 0);
        if !(0..shape.len()).any(repeats) {
            return self.add(Primitive::Map(op), read, dtype, &shape);
        }
        let distinct: Shape = (0..shape.len())
            .map(|axis| if repeats(axis) { 1 } else { shape[axis] })
            .collect();
        for operand in &mut read {
            operand.view = View {
                shape: distinct.clone(),
                ..operand.view.clone()
            };
        }
        let result = self.add(Primitive::Map(op), read, dtype, &distinct)?;
        self.broadcast(&result, &shape)
    }
}
