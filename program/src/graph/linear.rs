//! Matmuls, convolution and pooling.

use smallvec::smallvec;

use super::{BinaryOp, ConvParams, GraphBuilder, Layout, Operand, Primitive, Quantization, ReduceOp, Window};
use crate::ProgramError;
use crate::tensor::{DType, Scalar, Shape, View, broadcast_shapes, element_count};

type Built = Result<Operand, ProgramError>;

/// A weight of [`Primitive::QuantizedMatMul`].
#[derive(Clone, Debug)]
pub struct QuantizedWeight {
    pub packed: Operand,
    pub scales: Operand,
    pub zero_points: Option<Operand>,
    pub format: Quantization,
}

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
        let (right_batch, &[right_k, n]) = right.shape().split_last_chunk().ok_or_else(misfit)?;
        let batch = broadcast_shapes(left_batch, right_batch)
            .filter(|_| k == right_k)
            .ok_or_else(misfit)?;
        let with_batch = |rows, columns| -> Shape { batch.iter().copied().chain([rows, columns]).collect() };
        let is_byte = |dtype| matches!(dtype, DType::U8 | DType::I8);
        let dtype = match (left.dtype, right.dtype) {
            (a, b) if is_byte(a) && is_byte(b) => DType::I32,
            (a, b) if a == b && (a.is_float() || a.size() >= 4) => a,
            (a, b) => {
                return Err(ProgramError::invalid(format!(
                    "a matmul does not take {a} and {b}"
                )));
            }
        };
        if k == 0 {
            return self.filled(Scalar::from_i128(dtype, 0), &with_batch(m, n));
        }
        self.keep_rounded(left);
        self.keep_rounded(right);
        let mut operands = smallvec![
            self.broadcast(left, &with_batch(m, k))?,
            self.broadcast(right, &with_batch(k, n))?
        ];
        stack_rows(&mut operands);
        let stacked: Shape = operands[0].shape()[..operands[0].rank() - 1]
            .iter()
            .copied()
            .chain([n])
            .collect();
        let wide = if dtype.is_half() { DType::F32 } else { dtype };
        let matmul = self.add(Primitive::MatMul, operands, wide, &stacked)?;
        let matmul = self.reshape(&matmul, &with_batch(m, n))?;
        self.cast(&matmul, dtype)
    }

    /// Multiplies `[batch.., k]` by a quantised weight, giving `[batch.., n]` of the left operand's type.
    pub fn quantized_matmul(&mut self, left: &Operand, weight: &QuantizedWeight) -> Built {
        let QuantizedWeight {
            packed,
            scales,
            zero_points,
            format,
        } = weight;
        let misfit = || {
            let [left, packed, scales] =
                [left, packed, scales].map(|x| format!("{} {:?}", x.dtype, x.shape()));
            ProgramError::invalid(format!(
                "{left} cannot be multiplied by {}-bit weights {packed} in groups of {}, with scales {scales}",
                format.bits, format.group_size
            ))
        };
        let (Some((&k, batch)), &[n, groups, group_bytes]) = (left.shape().split_last(), packed.shape())
        else {
            return Err(misfit());
        };
        let is_single_or_half = |x: &Operand| x.dtype == DType::F32 || x.dtype.is_half();
        let fits = matches!(format.bits, 4 | 8)
            && format.group_size > 0
            && format.group_size.is_multiple_of(16)
            && k > 0
            && groups == k.div_ceil(format.group_size)
            && group_bytes == format.group_bytes()
            && packed.dtype == DType::U8
            && is_single_or_half(left)
            && is_single_or_half(scales)
            && scales.shape() == [n, groups]
            && zero_points
                .as_ref()
                .is_none_or(|zeros| zeros.dtype == DType::U8 && zeros.shape() == [n, groups]);
        if !fits {
            return Err(misfit());
        }
        self.keep_rounded(left);
        let m = batch.iter().product();
        let mut operands = smallvec![self.reshape(left, &[m, k])?];
        for part in [packed, scales].into_iter().chain(zero_points) {
            operands.push(self.dense(part)?);
        }
        let sums = self.add(Primitive::QuantizedMatMul(*format), operands, DType::F32, &[m, n])?;
        let shape: Shape = batch.iter().copied().chain([n]).collect();
        self.cast(&sums.with_view(View::dense(&shape)), left.dtype)
    }

    /// A quantised weight's elements, as `F32` `[n, k]`.
    pub fn dequantized(&mut self, weight: &QuantizedWeight, k: usize) -> Built {
        let (n, groups) = (weight.packed.shape()[0], weight.packed.shape()[1]);
        let group_size = weight.format.group_size;
        let levels = if weight.format.bits == 4 {
            self.nibbles(&weight.packed)?
        } else {
            weight.packed.clone()
        };
        let zero_points = match &weight.zero_points {
            Some(zero_points) => self.reshape(zero_points, &[n, groups, 1])?,
            None => self.scalar(Scalar::of(weight.format.default_zero_point())),
        };
        let scales = self.reshape(&weight.scales, &[n, groups, 1])?;
        let [levels, zero_points, scales] = [levels, zero_points, scales].map(|x| self.cast(&x, DType::F32));
        let centred = self.binary(BinaryOp::Sub, &levels?, &zero_points?)?;
        let elements = self.binary(BinaryOp::Mul, &centred, &scales?)?;
        let rows = self.reshape(&elements, &[n, groups * group_size])?;
        Ok(rows.with_view(rows.view.sliced(1, 0, k, 1)))
    }

    /// The two halves of each `U8`, the low one first, along a last axis that is twice as long.
    pub fn nibbles(&mut self, bytes: &Operand) -> Built {
        let column = bytes.with_view(View::from_axes(
            bytes.view.offset,
            bytes.view.axes().chain([(1, 0)]),
        ));
        let (mask, shift) = (self.scalar(Scalar::of(15u8)), self.scalar(Scalar::of(4u8)));
        let low = self.binary(BinaryOp::And, &column, &mask)?;
        let high = self.binary(BinaryOp::ShiftRight, &column, &shift)?;
        let pairs = self.concat(&[low, high], bytes.rank())?;
        let mut shape = Shape::from_slice(bytes.shape());
        match shape.last_mut() {
            Some(last) => *last *= 2,
            None => shape.push(2),
        }
        self.reshape(&pairs, &shape)
    }

    /// A convolution with no zero point, whose result has its channels first.
    pub fn conv(&mut self, input: &Operand, weights: &Operand, window: Window, groups: usize) -> Built {
        let params = ConvParams {
            window,
            groups,
            input_zero_point: 0,
            layout: Layout::ChannelsFirst,
        };
        self.conv_with(input, weights, params)
    }

    /// See [`Primitive::Conv`]. The result is viewed as `[n, filters, space..]` in either layout. It is `I32` for 8-bit
    /// operands, and otherwise has their type.
    pub fn conv_with(&mut self, input: &Operand, weights: &Operand, params: ConvParams) -> Built {
        let (window, groups) = (&params.window, params.groups);
        let shape = windowed_shape(input, window, weights.shape().first().copied().unwrap_or(0))?;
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
        let dtype = match (input.dtype, weights.dtype) {
            (DType::U8 | DType::I8, DType::I8) => DType::I32,
            (a, b) if a == b && (a.is_float() || a == DType::I32) && params.input_zero_point == 0 => a,
            (a, b) => {
                return Err(ProgramError::invalid(format!(
                    "a convolution does not take {a} and {b}"
                )));
            }
        };
        if input.view.is_empty() {
            return self.filled(Scalar::from_i128(dtype, 0), &shape);
        }
        self.keep_rounded(input);
        self.keep_rounded(weights);
        let wide = if dtype.is_half() { DType::F32 } else { dtype };
        let order = params.layout.order(shape.len());
        let operands = smallvec![input.clone(), weights.clone()];
        let sums = self.add_in_order(Primitive::Conv(Box::new(params)), operands, wide, &shape, &order)?;
        self.cast(&sums, dtype)
    }

    /// A pool whose result has its channels first.
    pub fn pool(&mut self, op: ReduceOp, input: &Operand, window: Window) -> Built {
        self.pool_with(op, input, window, Layout::ChannelsFirst)
    }

    /// See [`Primitive::Pool`]. The result is viewed as `[n, channels, space..]` in either layout.
    pub fn pool_with(&mut self, op: ReduceOp, input: &Operand, window: Window, layout: Layout) -> Built {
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
        let read = if op == ReduceOp::Max {
            self.keep_rounded(input);
            input.clone()
        } else {
            self.widened(input)?
        };
        let (dtype, order) = (read.dtype, layout.order(shape.len()));
        let primitive = Primitive::Pool {
            window: Box::new(window),
            op,
            layout,
        };
        let result = self.add_in_order(primitive, smallvec![read], dtype, &shape, &order)?;
        self.cast(&result, input.dtype)
    }

    /// Adds a node that writes the axes of `shape` in the given order, and views its result as `shape`.
    fn add_in_order(
        &mut self,
        primitive: Primitive,
        operands: smallvec::SmallVec<[Operand; 2]>,
        dtype: DType,
        shape: &[usize],
        order: &[usize],
    ) -> Built {
        let stored: Shape = order.iter().map(|&axis| shape[axis]).collect();
        let result = self.add(primitive, operands, dtype, &stored)?;
        Ok(result.with_view(View::stored_as(shape, order)))
    }
}

/// Makes one tall matmul out of a batch that shares its right operand.
fn stack_rows(operands: &mut smallvec::SmallVec<[Operand; 2]>) {
    let [left, right] = &mut operands[..] else { return };
    let batch = left.rank() - 2;
    let shared = right
        .view
        .axes()
        .take(batch)
        .all(|(size, stride)| size == 1 || stride == 0);
    let (rows, k) = (left.shape()[..=batch].iter().product(), left.shape()[batch + 1]);
    if shared && let Some(stacked) = left.view.reshaped(&[rows, k]) {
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
