//! Depthwise convolution and pooling, in which each channel of the result reads only its own channel of the input.
//!
//! The arithmetic is `f32`, which is exact for 8-bit operands too. An `f32` input with its channels last is read where
//! it is, and any other is converted one block at a time.

use std::ops::Range;

use placewise_program::graph::{ReduceOp, Window};
use placewise_program::region::{Access, Conv, Region};
use placewise_program::tensor::DType;

use super::filters::{Filters, Tap};
use super::geometry::{Axis, Geometry, Padder};
use crate::contract::Buffers;
use crate::cpu::blockwise::{Block, BlockKernel, Tiling};
use crate::cpu::grid::Grid;
use crate::cpu::simd::{Compiled, Isa, MOST_LANES, Processor, Routine, Single};
use crate::cpu::weights::{Form, Packing};
use crate::cpu::{math, prior};

/// Taps are summed in sequence, which stays accurate for this many.
const MOST_TAPS: usize = 4096;
/// So many products of a centred byte and an `i8` stay below 2^24, and are exact in `f32`.
const MOST_INTEGER_TAPS: usize = 512;
/// A block of the result, and the input that it reads, stay in the L2 cache.
const BLOCK_BYTES: usize = 96 << 10;

const MAXIMUM: u8 = 0;
const SUM: u8 = 1;
const WEIGHTED: u8 = 2;

pub(in crate::cpu) struct Depthwise {
    geometry: Geometry,
    channels: usize,
    /// Packed as `f32`, with all the channels of one tap together. A pool has none.
    weights: Option<(Filters, Packing)>,
    padder: Option<Padder>,
    /// Whether taps in the padding are skipped. They need not be where a padded copy holds zeros for a sum.
    skips_padding: bool,
    result_type: DType,
    lanes: usize,
    run_row: Compiled<Row>,
}

impl Depthwise {
    /// For constant weights with one filter for each channel, and sums in `f32` or of 8-bit integers.
    pub fn of_conv(region: &Region, conv: &Conv, processor: Processor) -> Option<Self> {
        let (channels, taps) = (
            conv.input.view.shape[1],
            conv.window.size.iter().product::<usize>(),
        );
        let is_exact = conv.input.dtype.size() == 1 && taps <= MOST_INTEGER_TAPS;
        if conv.groups != channels
            || conv.weights.view.shape[0] != channels
            || conv.dtype != DType::F32 && !is_exact
        {
            return None;
        }
        let sums = Self::new(&conv.input, &conv.window, conv.input_zero_point, processor)?;
        let (view, bytes) = (conv.weights.view.clone(), taps * sums.weight_pitch());
        let packing = Packing::new(region, conv.weights.slot, view, Form::Depthwise, bytes)?;
        Some(Self {
            weights: Some((Filters::new(&conv.weights, processor), packing)),
            result_type: conv.dtype,
            run_row: processor.compile::<Fold<WEIGHTED>, _, _>(),
            ..sums
        })
    }

    /// For sums of `f32`, and maxima of floats up to 32 bits or of 8-bit integers.
    pub fn of_pool(input: &Access, window: &Window, op: ReduceOp, processor: Processor) -> Option<Self> {
        let sums = Self::new(input, window, 0, processor)?;
        match (op, input.dtype) {
            (ReduceOp::Sum, DType::F32) => Some(sums),
            (ReduceOp::Max, DType::F32 | DType::F16 | DType::BF16 | DType::U8 | DType::I8) => Some(Self {
                skips_padding: true,
                result_type: input.dtype,
                run_row: processor.compile::<Fold<MAXIMUM>, _, _>(),
                ..sums
            }),
            _ => None,
        }
    }

    /// The plain sum of each window.
    fn new(input: &Access, window: &Window, zero_point: i32, processor: Processor) -> Option<Self> {
        let geometry = Geometry::new(input, window).filter(|geometry| geometry.taps() <= MOST_TAPS)?;
        let reads_in_place = input.dtype == DType::F32 && geometry.has_contiguous_channels();
        Some(Self {
            geometry,
            channels: input.view.shape[1],
            weights: None,
            padder: (!reads_in_place)
                .then(|| Padder::new(processor, input.dtype, DType::F32, -zero_point, 0)),
            skips_padding: reads_in_place,
            result_type: DType::F32,
            lanes: processor.vector_bytes() / 4,
            run_row: processor.compile::<Fold<SUM>, _, _>(),
        })
    }

    /// The bytes from one tap's weights to the next's.
    fn weight_pitch(&self) -> usize {
        self.channels.next_multiple_of(16) * 4
    }

    /// The taps of an output that are to be read.
    fn taps(&self, axis: &Axis, output: usize) -> Range<usize> {
        let first = axis.first_tap(output);
        if !self.skips_padding || first >= 0 && first as usize + axis.extent(1) <= axis.input {
            return 0..axis.size;
        }
        let before = |position: isize| {
            ((position - first).max(0) as usize)
                .div_ceil(axis.dilation)
                .min(axis.size)
        };
        before(0)..before(axis.input as isize)
    }

    /// The outputs from `first` on, up to `end`, that read the same taps as `first` does.
    fn run_end(&self, first: usize, end: usize) -> usize {
        let axis = &self.geometry.width;
        match self.taps(axis, first).len() == axis.size {
            true if self.skips_padding => end.min((axis.input + axis.pad - axis.extent(1)) / axis.stride + 1),
            true => end,
            false => first + 1,
        }
    }
}

impl BlockKernel for Depthwise {
    fn tiling(&self) -> Tiling {
        // Narrower blocks are taller, so a padded copy repeats fewer rows.
        let block_width = if self.padder.is_some() {
            MOST_LANES
        } else {
            8 * MOST_LANES
        };
        Tiling {
            element_size: self.result_type.size(),
            column_unit: 2 * self.lanes,
            block_width,
            block_bytes: BLOCK_BYTES / 4 * self.result_type.size(),
            ..self.geometry.tiling(self.channels)
        }
    }

    fn family(&self) -> &'static str {
        prior::ELEMENTWISE
    }

    fn operations(&self, rows: usize, columns: usize) -> f64 {
        let area = self.geometry.area(0, &(0..rows));
        let padding = self
            .padder
            .map_or(0.0, |padder| padder.operations(&self.geometry, &area, columns));
        let outputs = (rows * columns.next_multiple_of(self.lanes)) as f64;
        padding + outputs * (0.7 * self.geometry.taps() as f64 + 1.0) + 1000.0 * area.y.len() as f64
    }

    fn operand_bytes(&self) -> usize {
        self.geometry.input_bytes + self.weights.as_ref().map_or(0, |(_, packing)| packing.bytes)
    }

    fn workspace_bytes(&self, rows: usize, columns: usize) -> usize {
        let area = self.geometry.area(0, &(0..rows));
        self.padder
            .map_or(0, |padder| padder.bytes(&self.geometry, &area, columns))
    }

    fn packing(&self) -> Option<Packing> {
        self.weights.as_ref().map(|(_, packing)| packing.clone())
    }

    unsafe fn pack(&self, weight: *mut u8, to: *mut u8) {
        let Some((filters, packing)) = &self.weights else {
            return;
        };
        // SAFETY: the caller promises the weights, and room for every tap of every channel.
        unsafe {
            to.write_bytes(0, packing.bytes);
            for index in 0..self.geometry.taps() {
                let tap = Tap {
                    channel: 0,
                    y: index / self.geometry.width.size,
                    x: index % self.geometry.width.size,
                };
                let across =
                    std::slice::from_raw_parts_mut(to.add(index * self.weight_pitch()).cast(), self.channels);
                filters.read_across(weight, 0, tap, across);
            }
        }
    }

    unsafe fn run(&self, buffers: &Buffers<'_>, block: &Block) {
        let (geometry, channels) = (&self.geometry, block.columns.len());
        let (Geometry { height, width, .. }, area) = (geometry, geometry.area(block.matrix, &block.rows));
        let mut input = geometry.input(buffers, &area, block.columns.start);
        let weights = Grid::dense(
            block.packed.wrapping_add(4 * block.columns.start),
            width.size,
            self.weight_pitch(),
        );
        // SAFETY: the caller's promise. Only taps inside the input, or inside the padded copy, are read.
        unsafe {
            if let Some(padder) = &self.padder {
                input = padder.copy(geometry, &area, input, channels, block.workspace);
            }
            for (line, y) in area.y.clone().enumerate() {
                let (taps_down, mut x) = (self.taps(height, y), area.x.start);
                while x < area.x.end {
                    let (taps_across, end) = (self.taps(width, x), self.run_end(x, area.x.end));
                    let first = input.from(line * height.stride, (x - area.x.start) * width.stride);
                    let taps = Grid {
                        start: first.start,
                        line: input.line * height.dilation as isize,
                        column: input.column * width.dilation as isize,
                    };
                    let row = Row {
                        taps: taps.from(taps_down.start, taps_across.start),
                        weights: weights.from(taps_down.start, taps_across.start),
                        taps_down: taps_down.len(),
                        taps_across: taps_across.len(),
                        output_stride: input.column * width.stride as isize,
                        outputs: end - x,
                        channels,
                        result: block.result.from(line * area.x.len() + x - area.x.start, 0),
                        result_type: self.result_type,
                    };
                    (self.run_row)(&row, &());
                    x = end;
                }
            }
        }
    }
}

/// Consecutive outputs along a row, which all read the same taps of their windows.
struct Row {
    /// The first output's taps, and their weights. The channels of each are contiguous `f32`.
    taps: Grid,
    weights: Grid,
    taps_down: usize,
    taps_across: usize,
    /// The bytes from one output's window to the next's.
    output_stride: isize,
    outputs: usize,
    channels: usize,
    result: Grid,
    result_type: DType,
}

struct Fold<const KIND: u8>;

impl<const KIND: u8> Routine<Row> for Fold<KIND> {
    #[inline(always)]
    unsafe fn run<I: Isa>(row: &Row, _: &()) {
        let mut output = 0;
        // SAFETY: the caller promises the row.
        unsafe {
            while output + 4 <= row.outputs {
                Self::all_channels::<I::F32, 4, 2>(row, output);
                output += 4;
            }
            if output + 2 <= row.outputs {
                Self::all_channels::<I::F32, 2, 4>(row, output);
                output += 2;
            }
            if output < row.outputs {
                Self::all_channels::<I::F32, 1, 4>(row, output);
            }
        }
    }
}

// Iterators would do as well when optimised, but are many times slower when not.
#[allow(clippy::needless_range_loop)]
impl<const KIND: u8> Fold<KIND> {
    #[inline(always)]
    unsafe fn all_channels<V: Single, const OUTPUTS: usize, const VECTORS: usize>(row: &Row, output: usize) {
        let mut channel = 0;
        // SAFETY: as for `run`.
        unsafe {
            while channel + VECTORS * V::LANES <= row.channels {
                Self::tile::<V, OUTPUTS, VECTORS>(row, output, channel, V::LANES);
                channel += VECTORS * V::LANES;
            }
            while channel < row.channels {
                Self::tile::<V, OUTPUTS, 1>(row, output, channel, V::LANES.min(row.channels - channel));
                channel += V::LANES;
            }
        }
    }

    /// Folds a few outputs by a few vectors, of which a single one may have fewer `lanes` than are in a register.
    #[inline(always)]
    unsafe fn tile<V: Single, const OUTPUTS: usize, const VECTORS: usize>(
        row: &Row,
        output: usize,
        channel: usize,
        lanes: usize,
    ) {
        let start = V::of(if KIND == MAXIMUM { f64::NEG_INFINITY } else { 0.0 });
        let mut totals = [[start; VECTORS]; OUTPUTS];
        // SAFETY: as for `run`. The weights are rounded up to whole vectors.
        unsafe {
            for y in 0..row.taps_down {
                for x in 0..row.taps_across {
                    let tap = row
                        .taps
                        .at::<f32>(y, x)
                        .wrapping_byte_offset(output as isize * row.output_stride);
                    for vector in 0..VECTORS {
                        let at = channel + vector * V::LANES;
                        let weight = if KIND == WEIGHTED {
                            V::load(row.weights.at::<f32>(y, x).add(at))
                        } else {
                            start
                        };
                        for index in 0..OUTPUTS {
                            let from = tap.add(at).byte_offset(index as isize * row.output_stride);
                            let input = if VECTORS > 1 {
                                V::load(from)
                            } else {
                                V::load_first(from, lanes, V::of(0.0))
                            };
                            let total = &mut totals[index][vector];
                            *total = match KIND {
                                MAXIMUM => math::max(input, *total),
                                SUM => input + *total,
                                _ => input.mul_add(weight, *total),
                            };
                        }
                    }
                }
            }
            for index in 0..OUTPUTS {
                for vector in 0..VECTORS {
                    let to = row.result.at(output + index, channel + vector * V::LANES);
                    Self::store(totals[index][vector], row.result_type, to, lanes);
                }
            }
        }
    }

    #[inline(always)]
    unsafe fn store<V: Single>(total: V, dtype: DType, to: *mut u8, lanes: usize) {
        // SAFETY: the caller promises `lanes` elements of the type.
        unsafe {
            if KIND == MAXIMUM && dtype != DType::F32 {
                return Self::store_narrow(total, dtype, to, lanes);
            }
            let total = if KIND == WEIGHTED && dtype == DType::I32 {
                total.floats_to_integers()
            } else {
                total
            };
            if lanes == V::LANES {
                total.store(to.cast())
            } else {
                total.store_first(to.cast(), lanes)
            }
        }
    }

    /// Stores a maximum in the input's own type, which holds it exactly.
    #[inline(always)]
    unsafe fn store_narrow<V: Single>(total: V, dtype: DType, to: *mut u8, lanes: usize) {
        let mut halves = [0; MOST_LANES];
        // SAFETY: the caller promises `lanes` elements of the type.
        unsafe {
            match dtype {
                DType::F16 => total.store_f16(halves.as_mut_ptr()),
                DType::BF16 => total.shift_right(16).store_u16(halves.as_mut_ptr()),
                _ => {
                    // A window that lies wholly in the padding gives the type's lowest value.
                    let lowest = V::of(if dtype == DType::I8 { -128.0 } else { 0.0 });
                    return total
                        .max_or(lowest)
                        .floats_to_integers()
                        .store_first_bytes(to, lanes);
                }
            }
            to.cast::<u16>().copy_from_nonoverlapping(halves.as_ptr(), lanes);
        }
    }
}
