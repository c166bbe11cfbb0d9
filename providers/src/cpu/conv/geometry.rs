//! Which part of the input a block of the result reads, and padded copies of that part.

use std::ops::Range;

use placewise_program::graph::Window;
use placewise_program::region::{Access, Slot};
use placewise_program::tensor::DType;

use crate::contract::Buffers;
use crate::cpu::blockwise::{RESULT_BYTES, Tiling};
use crate::cpu::convert::Conversion;
use crate::cpu::gemm::MOST_ROWS;
use crate::cpu::grid::{Grid, Transfer};
use crate::cpu::queue::start_of;
use crate::cpu::simd::Processor;

/// Rows of the result with more positions than this are divided between blocks.
const WIDEST_WHOLE_ROW: usize = 256;
/// A padded copy is part of one thread's workspace, so an image with all its padding has a bound, in elements.
const MOST_PADDED: usize = 1 << 31;
/// Vectors and steps may read this many bytes past the end of a padded copy.
const MARGIN: usize = 64;

/// One spatial axis.
#[derive(Clone, Copy, Debug)]
pub(super) struct Axis {
    pub input: usize,
    /// In bytes.
    pub input_stride: isize,
    pub output: usize,
    pub stride: usize,
    pub pad: usize,
    pub size: usize,
    pub dilation: usize,
}

impl Axis {
    const MISSING: Self = Self {
        input: 1,
        input_stride: 0,
        output: 1,
        stride: 1,
        pad: 0,
        size: 1,
        dilation: 1,
    };

    fn new(input: &Access, window: &Window, axis: usize) -> Self {
        let mut new = Self {
            input: input.view.shape[axis + 2],
            input_stride: input.view.strides[axis + 2] * input.dtype.size() as isize,
            output: window.output[axis],
            stride: window.strides[axis],
            pad: window.pads_before[axis],
            size: window.size[axis],
            dilation: window.dilations[axis],
        };
        // A strided window of one tap skips positions, which then need never be copied.
        if new.size == 1 && new.pad == 0 && new.input > new.stride {
            new.input_stride *= new.stride as isize;
            (new.input, new.stride) = (new.input.div_ceil(new.stride), 1);
        }
        new
    }

    /// Whether each output reads one input, at the same position.
    fn is_pointwise(&self) -> bool {
        self.size == 1 && self.pad == 0 && self.output <= self.input && (self.stride == 1 || self.output == 1)
    }

    /// The inputs, padding included, from the first tap of some consecutive outputs to the last.
    pub fn extent(&self, outputs: usize) -> usize {
        (outputs - 1) * self.stride + (self.size - 1) * self.dilation + 1
    }

    /// The position of an output's first tap, which is negative in the padding.
    pub fn first_tap(&self, output: usize) -> isize {
        (output * self.stride) as isize - self.pad as isize
    }

    /// The part of some outputs' extent that lies in the input, counted from their first tap.
    fn inside(&self, outputs: &Range<usize>) -> Range<usize> {
        let (first, extent) = (self.first_tap(outputs.start), self.extent(outputs.len()) as isize);
        (-first).clamp(0, extent) as usize..(self.input as isize - first).clamp(0, extent) as usize
    }
}

/// A rectangle of one image's outputs.
pub(super) struct Area {
    pub image: usize,
    pub y: Range<usize>,
    pub x: Range<usize>,
}

/// A window over the images of an input with any strides.
#[derive(Clone, Debug)]
pub(super) struct Geometry {
    slot: Slot,
    pub dtype: DType,
    /// These three are in bytes.
    offset: usize,
    image_stride: isize,
    pub channel_stride: isize,
    images: usize,
    pub height: Axis,
    pub width: Axis,
    /// Whether each row of outputs is a matrix of its own, rather than each image.
    divides_rows: bool,
    pub input_bytes: usize,
}

impl Geometry {
    pub fn new(input: &Access, window: &Window) -> Option<Self> {
        let (height, width) = match window.size.len() {
            1 => (Axis::MISSING, Axis::new(input, window, 0)),
            2 => (Axis::new(input, window, 0), Axis::new(input, window, 1)),
            _ => return None,
        };
        let (view, size) = (&input.view, input.dtype.size());
        let padded = height
            .extent(height.output + 1)
            .checked_mul(width.extent(width.output + 1))?;
        if padded.checked_mul(view.shape[1])? > MOST_PADDED {
            return None;
        }
        let mut geometry = Self {
            slot: input.slot,
            dtype: input.dtype,
            offset: view.offset * size,
            image_stride: view.strides[0] * size as isize,
            channel_stride: if view.shape[1] == 1 { 1 } else { view.strides[1] } * size as isize,
            images: view.shape[0],
            height,
            width,
            divides_rows: false,
            input_bytes: view.distinct_len() * size,
        };
        geometry.merge_pointwise_axes();
        geometry.divides_rows = geometry.height.output == 1 || geometry.width.output > WIDEST_WHOLE_ROW;
        Some(geometry)
    }

    /// Makes one long row of a pointwise window's positions, as far as they are evenly spaced.
    fn merge_pointwise_axes(&mut self) {
        let continues = |width: &Axis, stride| stride == width.input_stride * width.output as isize;
        if !self.is_pointwise() || self.height.output > 1 && !continues(&self.width, self.height.input_stride)
        {
            return;
        }
        self.width.output *= self.height.output;
        self.height = Axis::MISSING;
        if continues(&self.width, self.image_stride) {
            self.width.output *= std::mem::replace(&mut self.images, 1);
        }
        (self.width.input, self.width.stride) = (self.width.output, 1);
    }

    pub fn is_pointwise(&self) -> bool {
        self.height.is_pointwise() && self.width.is_pointwise()
    }

    pub fn has_contiguous_channels(&self) -> bool {
        self.channel_stride == self.dtype.size() as isize
    }

    pub fn taps(&self) -> usize {
        self.height.size * self.width.size
    }

    /// The same, with blocks that always hold whole rows of outputs.
    pub fn with_whole_rows(self) -> Self {
        Self {
            divides_rows: false,
            ..self
        }
    }

    /// Blocks of whole rows of outputs or of parts of one row, with all the columns.
    pub fn tiling(&self, columns: usize) -> Tiling {
        let (height, width) = (self.height.output, self.width.output);
        let (matrices, rows, row_unit) = match self.divides_rows {
            true => (self.images * height, width, MOST_ROWS),
            false => (self.images, height * width, width),
        };
        Tiling {
            matrices,
            rows,
            columns,
            element_size: 4,
            row_unit,
            column_unit: columns,
            block_width: columns,
            block_bytes: RESULT_BYTES,
            packs_columns: false,
        }
    }

    /// The outputs in some rows of one matrix of [`Self::tiling`].
    pub fn area(&self, matrix: usize, rows: &Range<usize>) -> Area {
        let (height, width) = (self.height.output, self.width.output);
        if self.divides_rows {
            let y = matrix % height;
            Area {
                image: matrix / height,
                y: y..y + 1,
                x: rows.clone(),
            }
        } else {
            Area {
                image: matrix,
                y: rows.start / width..rows.end.div_ceil(width),
                x: 0..width,
            }
        }
    }

    /// The positions in the padded copy for an area.
    pub fn padded_positions(&self, area: &Area) -> usize {
        self.height.extent(area.y.len()) * self.width.extent(area.x.len())
    }

    /// The input's rows and positions, from one channel of an area's first tap, which may be in the padding.
    pub fn input(&self, buffers: &Buffers<'_>, area: &Area, channel: usize) -> Grid {
        let offset = self.offset as isize
            + area.image as isize * self.image_stride
            + channel as isize * self.channel_stride
            + self.height.first_tap(area.y.start) * self.height.input_stride
            + self.width.first_tap(area.x.start) * self.width.input_stride;
        Grid {
            start: start_of(self.slot, buffers).wrapping_offset(offset),
            line: self.height.input_stride,
            column: self.width.input_stride,
        }
    }
}

/// Copies the input that an area reads, with its padding, to be dense and of the type that a kernel computes in.
#[derive(Clone, Copy)]
pub(super) struct Padder {
    conversion: Conversion,
    size: usize,
    /// Every byte of the padding.
    fill: u8,
}

impl Padder {
    /// `shift` is added to 8-bit elements.
    pub fn new(processor: Processor, from: DType, to: DType, shift: i32, fill: u8) -> Self {
        Self {
            conversion: Conversion::new(processor, from, to, shift),
            size: to.size(),
            fill,
        }
    }

    pub fn bytes(&self, geometry: &Geometry, area: &Area, channels: usize) -> usize {
        (geometry.padded_positions(area) * channels * self.size + MARGIN).next_multiple_of(64)
    }

    /// The work of a copy, in simple operations on one `f32`.
    pub fn operations(&self, geometry: &Geometry, area: &Area, channels: usize) -> f64 {
        let each = match (geometry.has_contiguous_channels(), geometry.dtype.size()) {
            (true, _) => 1.5,
            (false, 4) if channels >= 8 => 5.0,
            (false, _) => 12.0,
        };
        each * (geometry.padded_positions(area) * channels) as f64
            + 300.0 * geometry.height.extent(area.y.len()) as f64
    }

    /// Gives the copy's rows and positions, as [`Geometry::input`] does.
    ///
    /// # Safety
    ///
    /// `input` is [`Geometry::input`] for this area and the first of the channels, and `to` has [`Self::bytes`].
    pub unsafe fn copy(
        &self,
        geometry: &Geometry,
        area: &Area,
        input: Grid,
        channels: usize,
        to: *mut u8,
    ) -> Grid {
        let (height, width) = (
            geometry.height.extent(area.y.len()),
            geometry.width.extent(area.x.len()),
        );
        let (rows, positions) = (geometry.height.inside(&area.y), geometry.width.inside(&area.x));
        let padded = Grid::dense(to, width, channels * self.size);
        let mut filled = to;
        // SAFETY: only positions inside the input are read, and the caller promises room for the copy and its margin.
        unsafe {
            for y in rows.filter(|_| !positions.is_empty()) {
                let to = padded.at::<u8>(y, positions.start);
                filled.write_bytes(self.fill, to.offset_from_unsigned(filled));
                self.conversion.run(Transfer {
                    to: Grid::dense(to, channels, self.size),
                    from: Grid {
                        start: input.at(y, positions.start),
                        line: input.column,
                        column: geometry.channel_stride,
                    },
                    lines: positions.len(),
                    width: channels,
                });
                filled = padded.at(y, positions.end);
            }
            filled.write_bytes(
                self.fill,
                padded.at::<u8>(height, 0).offset_from_unsigned(filled) + MARGIN,
            );
        }
        padded
    }
}
