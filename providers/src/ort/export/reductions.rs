//! Reductions, running sums and sorting.

use std::cmp::Reverse;

use placewise_program::graph::{Operand, ReduceOp};
use placewise_program::tensor::{DType, Scalar, Shape};

use super::Exporter;
use super::maps::carrier;
use super::model::{Attribute, Operator, Term, signed};

/// ONNX Runtime adds `f32` one after another, so longer sums are done in `f64`.
const LONGEST_SINGLE_PRECISION_SUM: usize = 4096;

impl Exporter<'_> {
    pub(super) fn reduce(&mut self, op: ReduceOp, operand: &Operand, axes: usize) -> Term {
        let result = match op {
            ReduceOp::Sum if operand.dtype.is_float() => self.sum_floats("ReduceSum", operand, axes),
            ReduceOp::Sum => self.sum_integers(operand, axes),
            ReduceOp::Product => self.sum_floats("ReduceProd", operand, axes),
            // Some releases' `ReduceMin` and `ReduceMax` are wrong for `I64` past 31 bits.
            _ if carrier(operand.dtype) == DType::I64 => {
                let rows = self.read_rows(operand, axes);
                self.top(&rows, 1, op == ReduceOp::Max).0
            }
            ReduceOp::Min => self.extreme("ReduceMin", operand, axes),
            ReduceOp::Max => self.extreme("ReduceMax", operand, axes),
        };
        self.model.convert(&result, operand.dtype)
    }

    pub(super) fn sum_floats(&mut self, name: &'static str, operand: &Operand, axes: usize) -> Term {
        let (x, folded) = self.read_to_fold(operand, axes);
        let x = self.accumulated(&x, folded.iter().map(|&axis| x.shape[axis]).product());
        let sum = self.fold(name, &x, &folded);
        self.model.convert(&sum, operand.dtype)
    }

    /// A product with ones wraps, as it must, where `ReduceSum` rounds and saturates.
    fn sum_integers(&mut self, operand: &Operand, axes: usize) -> Term {
        let rows = self.read_rows(operand, axes);
        let one = self.model.number(&rows, 1.0);
        let ones = self.model.expand(&one, &[rows.shape[1], 1]);
        self.model.add(
            "MatMul",
            &[&rows, &ones],
            Vec::new(),
            (rows.dtype, &[rows.shape[0], 1]),
        )
    }

    /// The operand as a matrix with a row for each result.
    fn read_rows(&mut self, operand: &Operand, axes: usize) -> Term {
        let (kept, folded) = operand.shape().split_at(operand.rank() - axes);
        let x = self.read(operand);
        let x = self.model.carried(&x);
        self.model
            .reshape(&x, &[kept.iter().product(), folded.iter().product()])
    }

    /// ONNX leaves the least and the greatest of a row with a NaN undefined.
    fn extreme(&mut self, name: &'static str, operand: &Operand, axes: usize) -> Term {
        let (x, folded) = self.read_to_fold(operand, axes);
        let x = if x.dtype == DType::Bool {
            self.model.convert(&x, DType::F32)
        } else {
            self.model.carried(&x)
        };
        let extreme = self.fold(name, &x, &folded);
        if !operand.dtype.is_float() {
            return extreme;
        }
        let is_nan = self.model.is_nan(&x);
        let marks = self.model.convert(&is_nan, DType::F32);
        let mark = self.fold("ReduceMax", &marks, &folded);
        let has_nan = self.model.convert(&mark, DType::Bool);
        self.model.replace(&extreme, &has_nan, f64::NAN)
    }

    /// The operand with its axes in the buffer's order where that leaves the result's order alone, which spares
    /// a transpose, and the axes of it to fold.
    fn read_to_fold(&mut self, operand: &Operand, axes: usize) -> (Term, Shape) {
        let kept = operand.rank() - axes;
        let mut order: Shape = (0..operand.rank()).collect();
        if !operand.view.is_contiguous() {
            order.sort_by_key(|&axis| Reverse(operand.view.strides[axis].unsigned_abs()));
        }
        if !order
            .iter()
            .filter(|&&axis| axis < kept && operand.shape()[axis] > 1)
            .is_sorted()
        {
            order.sort_unstable();
        }
        let folded = (0..order.len())
            .filter(|&position| order[position] >= kept)
            .collect();
        (
            self.read(&operand.with_view(operand.view.permuted(&order))),
            folded,
        )
    }

    fn fold(&mut self, name: &'static str, x: &Term, folded: &[usize]) -> Term {
        let mut shape = x.shape.clone();
        folded.iter().for_each(|&axis| shape[axis] = 1);
        // The fusion of a normalisation looks for the last axis under this name.
        let axes = if *folded == [shape.len() - 1] {
            vec![-1]
        } else {
            signed(folded)
        };
        let axes = self.model.integers(&axes);
        self.model.add(name, &[x, &axes], Vec::new(), (x.dtype, &shape))
    }

    /// `x` in the type that `count` of its elements are summed in.
    fn accumulated(&mut self, x: &Term, count: usize) -> Term {
        if x.dtype == DType::F32 && count > LONGEST_SINGLE_PRECISION_SUM && self.target.has_every_type() {
            self.model.convert(x, DType::F64)
        } else {
            self.model.carried(x)
        }
    }

    pub(super) fn scan(&mut self, operand: &Operand) -> Term {
        let x = self.read(operand);
        let x = self.accumulated(&x, x.shape[operand.rank() - 1]);
        let axis = self.model.scalar(Scalar::of(operand.rank() as i64 - 1));
        let sums = self
            .model
            .add("CumSum", &[&x, &axis], Vec::new(), (x.dtype, &x.shape));
        self.model.convert(&sums, operand.dtype)
    }

    pub(super) fn arg_sort(&mut self, operand: &Operand, count: usize, descending: bool) -> Term {
        let x = self.read(operand);
        let keys = if x.dtype.is_float() {
            self.with_nan_greatest(&x)
        } else {
            self.model.carried(&x)
        };
        self.top(&keys, count, descending).1
    }

    /// The first `count` keys of each row in sorted order, and their positions.
    fn top(&mut self, keys: &Term, count: usize, descending: bool) -> (Term, Term) {
        let mut shape = keys.shape.clone();
        shape[keys.shape.len() - 1] = count;
        let count = self.model.integers(&[count as i64]);
        let (values, positions) = (
            self.model.term(keys.dtype, &shape),
            self.model.term(DType::I64, &shape),
        );
        self.model.operators.push(Operator {
            name: "TopK",
            inputs: vec![keys.id, count.id],
            outputs: vec![values.id, positions.id],
            attributes: vec![("largest", Attribute::Int(descending.into()))],
        });
        (values, positions)
    }

    /// `F32` keys in `F64`, which has room for infinity below NaN.
    fn with_nan_greatest(&mut self, x: &Term) -> Term {
        let wide = self.model.convert(x, DType::F64);
        let (finite, is_nan) = (
            self.model.with_number("Min", &wide, f64::MAX),
            self.model.is_nan(x),
        );
        self.model.replace(&finite, &is_nan, f64::INFINITY)
    }
}
