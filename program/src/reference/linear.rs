//! Matmuls, convolution and pooling, as plain loops.

use std::num::Wrapping;
use std::ops::{AddAssign, Mul};

use super::{Input, accumulate, accumulator};
use crate::graph::{ConvParams, Layout, Quantization, ReduceOp, Window};
use crate::tensor::{DType, Scalar, Shape};

/// What products are summed in.
trait Wide: Copy + Default + AddAssign + Mul<Output = Self> {
    fn widen(scalar: Scalar) -> Self;
    fn narrow(self, dtype: DType) -> Scalar;

    fn read_all(input: Input<'_>) -> Vec<Self> {
        input.scalars().map(Self::widen).collect()
    }
}

impl Wide for f64 {
    fn widen(scalar: Scalar) -> Self {
        scalar.to_f64()
    }

    fn narrow(self, dtype: DType) -> Scalar {
        Scalar::from_f64(dtype, self)
    }
}

impl Wide for Wrapping<i64> {
    fn widen(scalar: Scalar) -> Self {
        Self(scalar.to_i128() as i64)
    }

    fn narrow(self, dtype: DType) -> Scalar {
        Scalar::from_i128(dtype, i128::from(self.0))
    }
}

pub(super) fn matmul(left: Input<'_>, right: Input<'_>, dtype: DType, output: &mut [u8]) {
    if matches!(right.dtype, DType::U8 | DType::I8) && right.view.is_contiguous() {
        return multiply_by_bytes(left, right, dtype, output);
    }
    let multiply = if dtype.is_float() {
        multiply::<f64>
    } else {
        multiply::<Wrapping<i64>>
    };
    multiply(left, right, dtype, output);
}

fn multiply<T: Wide>(left: Input<'_>, right: Input<'_>, dtype: DType, output: &mut [u8]) {
    let rank = left.view.rank();
    let (m, k, n) = (
        left.view.shape[rank - 2],
        left.view.shape[rank - 1],
        right.view.shape[rank - 1],
    );
    let (mut lefts, mut rights) = (left.scalars().map(T::widen), right.scalars().map(T::widen));
    let (mut matrix, mut sums) = (Vec::new(), vec![T::default(); n]);
    for (row, written) in output.chunks_exact_mut(n * dtype.size()).enumerate() {
        if row % m == 0 {
            matrix = rights.by_ref().take(k * n).collect();
        }
        sums.fill(T::default());
        for (right_row, factor) in matrix.chunks_exact(n).zip(&mut lefts) {
            sums.iter_mut()
                .zip(right_row)
                .for_each(|(sum, &element)| *sum += factor * element);
        }
        sums.iter()
            .enumerate()
            .for_each(|(column, sum)| sum.narrow(dtype).write(written, column));
    }
}

/// Every quantized weight is folded through here, so it is read where it lies.
fn multiply_by_bytes(left: Input<'_>, right: Input<'_>, dtype: DType, output: &mut [u8]) {
    let rank = left.view.rank();
    let (m, k, n) = (
        left.view.shape[rank - 2],
        left.view.shape[rank - 1],
        right.view.shape[rank - 1],
    );
    let sign_bit = if right.dtype.is_signed() { 0x80 } else { 0 };
    let (mut lefts, mut sums) = (
        left.scalars().map(|factor| factor.to_i128() as i32),
        vec![0i32; n],
    );
    for (row, written) in output.chunks_exact_mut(n * dtype.size()).enumerate() {
        let matrix = &right.bytes[right.view.offset + row / m * k * n..][..k * n];
        sums.fill(0);
        for (right_row, factor) in matrix.chunks_exact(n).zip(&mut lefts) {
            for (sum, &byte) in sums.iter_mut().zip(right_row) {
                *sum = sum.wrapping_add(factor * (i32::from(byte ^ sign_bit) - i32::from(sign_bit)));
            }
        }
        sums.iter()
            .enumerate()
            .for_each(|(column, &sum)| Scalar::from_i128(dtype, sum.into()).write(written, column));
    }
}

pub(super) fn quantized_matmul(inputs: &[Input<'_>], format: Quantization, output: &mut [u8]) {
    let (k, packed) = (inputs[0].view.shape[1], inputs[1]);
    let (n, groups) = (packed.view.shape[0], packed.view.shape[1]);
    let (left, scales) = (f64::read_all(inputs[0]), f64::read_all(inputs[2]));
    let zero_points = inputs.get(3).map(|&zeros| f64::read_all(zeros));
    let bits = usize::from(format.bits);
    let mut weights = vec![0.0; k];
    for column in 0..n {
        let bytes = &packed.bytes[packed.view.offset + column * groups * format.group_bytes()..];
        for (at, weight) in weights.iter_mut().enumerate() {
            let level = bytes[at * bits / 8] >> (at * bits % 8) & (u8::MAX >> (8 - bits));
            let group = column * groups + at / format.group_size;
            let zero = zero_points
                .as_ref()
                .map_or(format.default_zero_point().into(), |zeros| zeros[group]);
            *weight = (f64::from(level) - zero) * scales[group];
        }
        for (row, elements) in left.chunks_exact(k).enumerate() {
            let sum = elements.iter().zip(&weights).map(|(a, b)| a * b).sum();
            Scalar::from_f64(DType::F32, sum).write(output, row * n + column);
        }
    }
}

pub(super) fn conv(
    input: Input<'_>,
    weights: Input<'_>,
    params: &ConvParams,
    dtype: DType,
    output: &mut [u8],
) {
    let correlate = if dtype.is_float() {
        correlate::<f64>
    } else {
        correlate::<Wrapping<i64>>
    };
    correlate(input, weights, params, dtype, output);
}

/// Where a dense result of `channels × positions` for each image keeps one element.
fn result_index(layout: Layout, channels: usize, positions: usize) -> impl Fn(usize, usize, usize) -> usize {
    move |image, channel, position| match layout {
        Layout::ChannelsFirst => (image * channels + channel) * positions + position,
        Layout::ChannelsLast => (image * positions + position) * channels + channel,
    }
}

fn correlate<T: Wide>(
    input: Input<'_>,
    weights: Input<'_>,
    params: &ConvParams,
    dtype: DType,
    output: &mut [u8],
) {
    let (window, groups) = (&params.window, params.groups);
    let (mut elements, factors) = (T::read_all(input), T::read_all(weights));
    if params.input_zero_point != 0 {
        for element in &mut elements {
            *element += T::widen(Scalar::of(-i64::from(params.input_zero_point)));
        }
    }
    let (space, filters, group_channels) = (
        &input.view.shape[2..],
        weights.view.shape[0],
        weights.view.shape[1],
    );
    let (plane, taps): (usize, usize) = (space.iter().product(), window.size.iter().product());
    let positions: usize = window.output.iter().product();
    let index = result_index(params.layout, filters, positions);
    for position in 0..positions {
        let met = meetings(window, space, position);
        for (image, channels) in elements.chunks_exact(groups * group_channels * plane).enumerate() {
            for (filter, factors) in factors.chunks_exact(group_channels * taps).enumerate() {
                let group = &channels[filter / (filters / groups) * group_channels * plane..];
                let mut sum = T::default();
                for (channel, factors) in group.chunks_exact(plane).zip(factors.chunks_exact(taps)) {
                    met.iter()
                        .for_each(|&(tap, at)| sum += channel[at] * factors[tap]);
                }
                sum.narrow(dtype).write(output, index(image, filter, position));
            }
        }
    }
}

pub(super) fn pool(op: ReduceOp, input: Input<'_>, window: &Window, layout: Layout, output: &mut [u8]) {
    let elements: Vec<_> = input.scalars().collect();
    let channels = input.view.shape[1];
    let index = result_index(layout, channels, window.output.iter().product());
    let (space, positions): (_, usize) = (&input.view.shape[2..], window.output.iter().product());
    for position in 0..positions {
        let met = meetings(window, space, position);
        for (number, plane) in elements.chunks_exact(space.iter().product()).enumerate() {
            let start = accumulator(op, input.dtype);
            let total = met.iter().fold(start, |total, &(_, at)| {
                accumulate(op.combiner(), total, plane[at])
            });
            total
                .cast(input.dtype)
                .write(output, index(number / channels, number % channels, position));
        }
    }
}

/// For one result position, each window position that is not padding, with the input position that it meets.
fn meetings(window: &Window, space: &[usize], mut position: usize) -> Vec<(usize, usize)> {
    let mut coordinates = Shape::from_slice(&window.output);
    for coordinate in coordinates.iter_mut().rev() {
        (position, *coordinate) = (position / *coordinate, position % *coordinate);
    }
    let mut met = vec![(0, 0)];
    for (axis, &size) in space.iter().enumerate() {
        let inside = (0..window.size[axis]).filter_map(|tap| {
            let padded = coordinates[axis] * window.strides[axis] + tap * window.dilations[axis];
            padded
                .checked_sub(window.pads_before[axis])
                .filter(|&at| at < size)
                .map(|at| (tap, at))
        });
        let extend = |&(outer_tap, outer_at): &(usize, usize)| {
            inside
                .clone()
                .map(move |(tap, at)| (outer_tap * window.size[axis] + tap, outer_at * size + at))
        };
        met = met.iter().flat_map(extend).collect();
    }
    met
}
