//! Bringing column-major elements into row-major order.

use super::Array;
use crate::failure::Result;

/// One axis of a block, with its stride in bytes on each side.
#[derive(Clone, Copy)]
struct Axis {
    size: usize,
    source_stride: usize,
    target_stride: usize,
}

impl Array {
    /// The array that this one's bytes spell when they are read in Fortran's order.
    pub(super) fn read_as_column_major(self) -> Result<Self> {
        let sizes: Vec<usize> = self.shape.iter().copied().filter(|&size| size != 1).collect();
        if sizes.len() < 2 || self.byte_count == 0 {
            return Ok(self);
        }
        let stride = |faster: &[usize]| faster.iter().product::<usize>() * self.dtype.size();
        let mut axes: Vec<Axis> = (0..sizes.len())
            .map(|axis| Axis {
                size: sizes[axis],
                source_stride: stride(&sizes[..axis]),
                target_stride: stride(&sizes[axis + 1..]),
            })
            .collect();
        let mut result = Self::zeros(self.dtype, &self.shape)?;
        copy_block(
            &mut axes,
            self.view().bytes,
            result.bytes_mut(),
            self.dtype.size(),
        );
        Ok(result)
    }
}

/// Halves the longest axis until a block fits in the cache, so that neither side is walked across.
fn copy_block(axes: &mut [Axis], source: &[u8], target: &mut [u8], element_size: usize) {
    const BLOCK_ELEMENTS: usize = 1024;
    if axes.iter().map(|axis| axis.size).product::<usize>() <= BLOCK_ELEMENTS {
        return copy_elements(axes, source, target, element_size);
    }
    let longest = (0..axes.len()).max_by_key(|&axis| axes[axis].size).unwrap_or(0);
    let Axis {
        size,
        source_stride,
        target_stride,
    } = axes[longest];
    for (start, end) in [(0, size / 2), (size / 2, size)] {
        axes[longest].size = end - start;
        copy_block(
            axes,
            &source[start * source_stride..],
            &mut target[start * target_stride..],
            element_size,
        );
    }
    axes[longest].size = size;
}

fn copy_elements(axes: &[Axis], source: &[u8], target: &mut [u8], element_size: usize) {
    let Some((axis, inner)) = axes.split_first() else {
        return target[..element_size].copy_from_slice(&source[..element_size]);
    };
    for index in 0..axis.size {
        copy_elements(
            inner,
            &source[index * axis.source_stride..],
            &mut target[index * axis.target_stride..],
            element_size,
        );
    }
}

#[cfg(test)]
mod tests {
    use placewise::DType;

    use super::*;

    #[test]
    fn every_element_lands_at_its_row_major_position() {
        let mut array = Array::zeros(DType::U32, &[37, 1, 5, 41]).unwrap();
        let elements: &mut [u32] = bytemuck::cast_slice_mut(array.bytes_mut());
        for (position, element) in (0..).zip(elements) {
            *element = (position % 37 * 5 + position / 37 % 5) * 41 + position / (37 * 5);
        }
        let ordered = array.read_as_column_major().unwrap();
        assert!(
            bytemuck::cast_slice::<u8, u32>(ordered.view().bytes)
                .iter()
                .copied()
                .eq(0..37 * 5 * 41)
        );
    }
}
