//! Matrix products, convolution and pooling.

use smallvec::smallvec;

use super::{GraphBuilder, Operand, Primitive, ReduceOp, Window};
use crate::ProgramError;
use crate::tensor::{DType, Scalar, Shape, broadcast_shapes, element_count};

type Built = Result<Operand, ProgramError>;

impl GraphBuilder<'_> {
    /// Multiplies matrices, broadcasting their batch axes. Both operands have two axes or more.
    ///
    /// `U8` and `I8` operands give `I32`; others give their own type.
    pub fn matmul(&mut self, left: &Operand, right: &Operand) -> Built {
        let misfit = || {
            ProgramError::invalid(format!(
                "shapes {:?} and {:?} cannot be multiplied",
                left.shape(),
                right.shape()
            ))
        };
        let (left_batch, &[m, k]) = left.shape().split_last_chunk().ok_or_else(misfit)?;
        let (right_batch, &[depth, n]) = right.shape().split_last_chunk().ok_or_else(misfit)?;
        let batch = broadcast_shapes(left_batch, right_batch)
            .filter(|_| k == depth)
            .ok_or_else(misfit)?;
        let with_batch = |rows, columns| -> Shape { batch.iter().copied().chain([rows, columns]).collect() };
        let is_byte = |dtype| matches!(dtype, DType::U8 | DType::I8);
        let dtype = match (left.dtype, right.dtype) {
            (a, b) if is_byte(a) && is_byte(b) => DType::I32,
            (a, b) if a == b && (a.is_float() || a.size() >= 4) => a,
            (a, b) => {
                return Err(ProgramError::invalid(format!(
                    "a matrix product does not take {a} and {b}"
                )));
            }
        };
        if k == 0 {
            return self.filled(Scalar::from_i128(dtype, 0), &with_batch(m, n));
        }
        let (left, right) = (self.widened(left)?, self.widened(right)?);
        let mut operands = smallvec![
            self.broadcast(&left, &with_batch(m, k))?,
            self.broadcast(&right, &with_batch(k, n))?
        ];
        stack_rows(&mut operands);
        let stacked: Shape = operands[0].shape()[..operands[0].rank() - 1]
            .iter()
            .copied()
            .chain([n])
            .collect();
        let wide = if dtype == DType::F16 { DType::F32 } else { dtype };
        let product = self.add(Primitive::MatMul, operands, wide, &stacked)?;
        let product = self.reshape(&product, &with_batch(m, n))?;
        self.cast(&product, dtype)
    }

    /// See [`Primitive::Conv`].
    pub fn conv(&mut self, input: &Operand, weights: &Operand, window: Window, groups: usize) -> Built {
        let shape = windowed_shape(input, &window, weights.shape().first().copied().unwrap_or(0))?;
        let fits = weights.rank() == input.rank()
            && weights.shape()[2..] == window.size[..]
            && groups > 0
            && weights.shape()[0].is_multiple_of(groups)
            && weights.shape()[1].checked_mul(groups) == Some(input.shape()[1]);
        if !fits {
            let (weights, input) = (weights.shape(), input.shape());
            return Err(ProgramError::invalid(format!(
                "weights of shape {weights:?} in {groups} groups do not fit an input of shape {input:?}"
            )));
        }
        if input.dtype != weights.dtype || !(input.dtype.is_float() || input.dtype == DType::I32) {
            let types = format!("{} and {}", input.dtype, weights.dtype);
            return Err(ProgramError::invalid(format!(
                "a convolution does not take {types}"
            )));
        }
        if input.view.is_empty() {
            return self.filled(Scalar::from_i128(input.dtype, 0), &shape);
        }
        let operands = smallvec![self.widened(input)?, self.widened(weights)?];
        let wide = if input.dtype == DType::F16 {
            DType::F32
        } else {
            input.dtype
        };
        let result = self.add(
            Primitive::Conv {
                window: Box::new(window),
                groups,
            },
            operands,
            wide,
            &shape,
        )?;
        self.cast(&result, input.dtype)
    }

    /// See [`Primitive::Pool`].
    pub fn pool(&mut self, op: ReduceOp, input: &Operand, window: Window) -> Built {
        let shape = windowed_shape(input, &window, input.shape().get(1).copied().unwrap_or(0))?;
        if !matches!(op, ReduceOp::Sum | ReduceOp::Max) || input.dtype == DType::Bool {
            return Err(ProgramError::invalid(format!(
                "pooling does not take {op:?} of {}",
                input.dtype
            )));
        }
        if input.view.is_empty() {
            return self.filled(op.identity(input.dtype), &shape);
        }
        let wide = self.widened(input)?;
        let dtype = wide.dtype;
        let result = self.add(
            Primitive::Pool {
                window: Box::new(window),
                op,
            },
            smallvec![wide],
            dtype,
            &shape,
        )?;
        self.cast(&result, input.dtype)
    }
}

/// Makes one tall product out of a batch that shares its right operand.
fn stack_rows(operands: &mut smallvec::SmallVec<[Operand; 2]>) {
    let [left, right] = &mut operands[..] else { return };
    let batch = left.rank() - 2;
    let shared = right
        .view
        .axes()
        .take(batch)
        .all(|(size, stride)| size == 1 || stride == 0);
    let (rows, depth) = (left.shape()[..=batch].iter().product(), left.shape()[batch + 1]);
    if shared && let Some(stacked) = left.view.reshaped(&[rows, depth]) {
        left.view = stacked;
        right.view = right.view.permuted(&[batch, batch + 1]);
    }
}

fn windowed_shape(input: &Operand, window: &Window, channels: usize) -> Result<Shape, ProgramError> {
    let rank = window.size.len();
    let steps = [&window.size, &window.strides, &window.dilations];
    let lists = [
        &window.size,
        &window.strides,
        &window.dilations,
        &window.pads_before,
        &window.output,
    ];
    let fits = rank > 0
        && input.rank() == rank + 2
        && steps.iter().all(|list| !list.contains(&0))
        && element_count(&window.size).is_some()
        && lists
            .iter()
            .all(|list| list.len() == rank && list.iter().all(|&entry| i32::try_from(entry).is_ok()));
    if !fits {
        let cause = format!(
            "a window of size {:?} does not fit an input of shape {:?}",
            window.size,
            input.shape()
        );
        return Err(ProgramError::invalid(cause));
    }
    Ok([input.shape()[0], channels]
        .into_iter()
        .chain(window.output.iter().copied())
        .collect())
}
