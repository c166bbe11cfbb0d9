//! Which operands Hopper's tensor memory accelerator can copy, and how they are described to it.

use placewise_program::region::{Access, Conv};
use placewise_program::tensor::View;

use super::panel::{CHUNK_BYTES, Copying, Panels, ROW_BYTES, has_aligned_runs, transposed};
use crate::cuda::api::tensor_map::{MappedTensor, TensorMap};

/// The largest stride of a window that a map can have.
const LARGEST_WINDOW_STRIDE: usize = 8;

/// The side of the square panels of a transposed operand.
const SQUARE_SIDE: usize = 64;

fn size(size: usize) -> Option<u64> {
    i32::try_from(size).is_ok().then_some(size as u64)
}

fn byte_stride(access: &Access, stride: isize) -> Option<u64> {
    let bytes = usize::try_from(stride).ok()? * access.dtype.size();
    (bytes > 0 && bytes.is_multiple_of(CHUNK_BYTES) && (bytes as u64) < 1 << 40).then_some(bytes as u64)
}

/// For `[batch.., lines, k]`, whose batch axes have been merged to `batch`.
pub(super) fn matrices(access: &Access, batch: &View, panels: Panels) -> Option<MappedTensor> {
    if panels.copying != Copying::Chunks {
        return None;
    }
    let stored = if panels.is_transposed {
        transposed(access)
    } else {
        access.clone()
    };
    let &[rows, columns] = stored.view.shape.last_chunk()?;
    let pitch = stored.view.strides[stored.view.rank() - 2];
    let (count, matrix_stride) = match batch.strides[..] {
        [] | [0] => (1, pitch),
        [stride] => (batch.shape[0], stride),
        _ => return None,
    };
    let tensor = MappedTensor::Matrices {
        sizes: [size(columns)?, size(rows)?, size(count)?],
        byte_strides: [byte_stride(access, pitch)?, byte_stride(access, matrix_stride)?],
    };
    (pitch >= columns as isize).then_some(tensor)
}

/// For the input of a convolution over two axes, if a panel's row holds the channels of only one tap.
pub(super) fn images(conv: &Conv) -> Option<MappedTensor> {
    let (input, window) = (&conv.input, &conv.window);
    let &[images, channels, height, width] = &input.view.shape[..] else {
        return None;
    };
    let fits = conv.input_zero_point == 0
        && (conv.weights.view.shape[1] * input.dtype.size()).is_multiple_of(ROW_BYTES)
        && has_aligned_runs(input, 1, CHUNK_BYTES / input.dtype.size());
    let (mut first_corner, mut last_corner, mut window_strides) = ([0; 2], [0; 2], [0; 2]);
    for (listed, axis) in [1, 0].into_iter().enumerate() {
        let (stride, side) = (window.strides[axis], input.view.shape[2 + axis]);
        let reach = (window.size[axis] - 1) * window.dilations[axis];
        if stride > LARGEST_WINDOW_STRIDE || u8::try_from(reach).is_err() {
            return None;
        }
        let first = -i64::try_from(window.pads_before[axis]).ok()?;
        let last = first + ((window.output[axis] - 1) * stride) as i64 - (side - 1) as i64;
        first_corner[listed] = i8::try_from(first).ok()?.into();
        last_corner[listed] = i8::try_from(last).ok()?.into();
        window_strides[listed] = stride as u32;
    }
    let stride = |axis: usize| byte_stride(input, input.view.strides[axis]);
    let tensor = MappedTensor::Images {
        sizes: [size(channels)?, size(width)?, size(height)?, size(images)?],
        byte_strides: [stride(3)?, stride(2)?, stride(0)?],
        first_corner,
        last_corner,
        window_strides,
    };
    fits.then_some(tensor)
}

/// The map that copies a tile's `lines` lines of an operand.
pub(super) fn map(tensor: MappedTensor, access: &Access, panels: Panels, lines: usize) -> TensorMap {
    TensorMap {
        element_bytes: access.dtype.size(),
        panel_columns: (ROW_BYTES / access.dtype.size()) as u32,
        panel_rows: if panels.is_transposed { SQUARE_SIDE } else { lines } as u32,
        tensor,
    }
}
