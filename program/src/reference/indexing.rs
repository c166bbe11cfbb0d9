//! Primitives that move elements.

use std::cmp::Ordering;

use super::{Input, binary};
use crate::ProgramError;
use crate::graph::{IndexedAxis, ReduceOp};
use crate::tensor::{DType, Scalar, View};

/// Copies the elements that `view` sees into a dense buffer.
pub fn copy_view(bytes: &[u8], view: &View, dtype: DType, output: &mut [u8]) {
    fn copy_row<const SIZE: usize>(bytes: &[u8], start: usize, stride: isize, row: &mut [u8]) {
        let (elements, _) = bytes.as_chunks::<SIZE>();
        for (column, element) in row.as_chunks_mut::<SIZE>().0.iter_mut().enumerate() {
            *element = elements[start.wrapping_add_signed(column as isize * stride)];
        }
    }
    if view.is_empty() {
        return;
    }
    let mut rows = view.coalesced();
    let (row_len, stride) = rows.shape.pop().zip(rows.strides.pop()).unwrap_or((1, 1));
    for (row, start) in output
        .chunks_exact_mut(row_len * dtype.size())
        .zip(rows.offsets())
    {
        match dtype.size() {
            size if stride == 1 => row.copy_from_slice(&bytes[start * size..][..row_len * size]),
            1 => copy_row::<1>(bytes, start, stride, row),
            2 => copy_row::<2>(bytes, start, stride, row),
            4 => copy_row::<4>(bytes, start, stride, row),
            _ => copy_row::<8>(bytes, start, stride, row),
        }
    }
}

/// How far an index moves a position: see [`IndexedAxis`].
#[inline]
pub fn resolve_index(index: i64, axis: IndexedAxis) -> Result<isize, ProgramError> {
    let extent = axis.extent as i64;
    if !(-extent..extent).contains(&index) {
        return Err(ProgramError::IndexOutOfRange {
            index,
            extent: axis.extent,
        });
    }
    Ok((if index < 0 { index + extent } else { index }) as isize * axis.stride)
}

fn indexed_offsets<'a>(
    base: &View,
    indices: &'a [Input<'a>],
    axes: &'a [IndexedAxis],
) -> impl Iterator<Item = Result<usize, ProgramError>> + use<'a> {
    let mut readers: Vec<_> = indices.iter().map(|input| input.scalars()).collect();
    base.offsets().map(move |offset| {
        let mut indices = readers.iter_mut().filter_map(Iterator::next).zip(axes);
        indices.try_fold(offset, |offset, (index, &axis)| {
            Ok(offset.wrapping_add_signed(resolve_index(index.to_i128() as i64, axis)?))
        })
    })
}

pub(super) fn gather(
    inputs: &[Input<'_>],
    axes: &[IndexedAxis],
    output: &mut [u8],
) -> Result<(), ProgramError> {
    let data = inputs[0];
    for (position, offset) in indexed_offsets(data.view, &inputs[1..], axes).enumerate() {
        Scalar::read(data.dtype, data.bytes, offset?).write(output, position);
    }
    Ok(())
}

pub(super) fn scatter(
    inputs: &[Input<'_>],
    base: &View,
    axes: &[IndexedAxis],
    combine: Option<ReduceOp>,
    output: &mut [u8],
) -> Result<(), ProgramError> {
    let data = inputs[0];
    copy_view(data.bytes, data.view, data.dtype, output);
    for (update, offset) in inputs[1].scalars().zip(indexed_offsets(base, &inputs[2..], axes)) {
        let offset = offset?;
        let old = Scalar::read(data.dtype, output, offset);
        combine
            .map_or(update, |op| binary(op.combiner(), old, update))
            .write(output, offset);
    }
    Ok(())
}

pub(super) fn concat(inputs: &[Input<'_>], axis: usize, shape: &[usize], output: &mut [u8]) {
    let blocks: usize = shape[..axis].iter().product();
    let (block_bytes, mut start) = (output.len() / blocks, 0);
    for part in inputs {
        let mut dense = vec![0; part.view.len() * part.dtype.size()];
        copy_view(part.bytes, part.view, part.dtype, &mut dense);
        let bytes = dense.len() / blocks;
        for (block, piece) in output
            .chunks_exact_mut(block_bytes)
            .zip(dense.chunks_exact(bytes))
        {
            block[start..][..bytes].copy_from_slice(piece);
        }
        start += bytes;
    }
}

pub(super) fn arg_sort(input: Input<'_>, count: usize, descending: bool, output: &mut [u8]) {
    let row_len = input.view.shape[input.view.rank() - 1];
    let mut elements = input.scalars();
    for positions in output.chunks_exact_mut(count * size_of::<i64>()) {
        let mut row: Vec<_> = elements.by_ref().take(row_len).enumerate().collect();
        row.sort_by(|&(_, a), &(_, b)| if descending { compare(b, a) } else { compare(a, b) });
        for (place, &(position, _)) in row[..count].iter().enumerate() {
            Scalar::of(position as i64).write(positions, place);
        }
    }
}

fn compare(a: Scalar, b: Scalar) -> Ordering {
    if !a.dtype().is_float() {
        return a.to_i128().cmp(&b.to_i128());
    }
    let (a, b) = (a.to_f64(), b.to_f64());
    a.partial_cmp(&b).unwrap_or_else(|| a.is_nan().cmp(&b.is_nan()))
}
