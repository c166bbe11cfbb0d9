//! Winograd's F(2 × 2, 3 × 3), which takes 16 multiplications for four outputs instead of 36.
//!
//! Each 4 × 4 patch of the input and each filter is transformed to 16 points. At each point a GEMM sums over the
//! channels, and the 16 sums are transformed to a 2 × 2 tile of outputs. Unlike the larger forms it only adds and halves,
//! so an output depends on nothing outside its own window, and 8-bit operands give exact results.

use placewise_program::region::{Conv, Region};
use placewise_program::tensor::DType;

use super::filters::{Filters, Tap};
use super::geometry::{Area, Axis, Geometry, Padder};
use crate::contract::Buffers;
use crate::cpu::blockwise::{Block, BlockKernel, Tiling};
use crate::cpu::gemm::{Arithmetic, Gemm, Operands, Panels, RowStarts, Segment};
use crate::cpu::grid::Grid;
use crate::cpu::queue::start_of;
use crate::cpu::simd::{Float, Isa, MOST_LANES, Processor, Routine, Single, Vector};
use crate::cpu::weights::{Form, Packing};

const POINTS: usize = 16;
/// With fewer channels or filters, the transforms cost more than they save.
const LEAST_CHANNELS: usize = 16;
/// The channels are summed in one sequence. This also keeps four times an 8-bit result within `i32`.
const MOST_CHANNELS: usize = 1024;
/// With fewer outputs for each filter, reading the larger weights takes most of the time that is saved.
const LEAST_OUTPUTS: usize = 128;
/// A block holds two whole rows of outputs or more.
const WIDEST_ROW: usize = 1024;
/// The sums at the points take four times a block's bytes, and must stay in the L2 cache too.
const BLOCK_BYTES: usize = 100 << 10;

pub(in crate::cpu) struct Winograd {
    geometry: Geometry,
    filters: Filters,
    /// Of `f32`, or of `i16` for 8-bit operands, whose filters are scaled by 4 to stay integers.
    gemm: Gemm,
    padder: Padder,
    packing: Packing,
}

/// Where the parts of a block's workspace are, in bytes. The padded input comes first.
struct Workspace {
    /// One row of the points, for every tile.
    transformed: usize,
    /// Every point, for every tile.
    sums: usize,
    end: usize,
}

impl Winograd {
    /// For constant, ungrouped 3 × 3 filters with no stride or dilation, and sums in `f32` or of 8-bit integers.
    pub fn new(region: &Region, conv: &Conv, processor: Processor) -> Option<Self> {
        let geometry = Geometry::new(&conv.input, &conv.window)?.with_whole_rows();
        let filters = Filters::new(&conv.weights, processor);
        let suits = |axis: &Axis| axis.size == 3 && axis.stride == 1 && axis.dilation == 1;
        let applies = conv.groups == 1
            && suits(&geometry.height)
            && suits(&geometry.width)
            && geometry.width.output <= WIDEST_ROW
            && (LEAST_CHANNELS..=MOST_CHANNELS).contains(&filters.channels)
            && conv.input.view.shape[0] * geometry.height.output * geometry.width.output >= LEAST_OUTPUTS
            && filters.count >= LEAST_CHANNELS;
        let operands = match conv.input.dtype {
            _ if !applies => return None,
            DType::F32 | DType::F16 | DType::BF16 => DType::F32,
            DType::U8 | DType::I8 => DType::I16,
            _ => return None,
        };
        let gemm = Gemm::new(processor, operands, operands);
        let bytes = POINTS * gemm.packed_bytes(filters.channels, filters.count);
        Some(Self {
            packing: Packing::new(
                region,
                filters.slot,
                conv.weights.view.clone(),
                Form::Winograd(gemm),
                bytes,
            )?,
            padder: Padder::new(processor, geometry.dtype, DType::F32, -conv.input_zero_point, 0),
            geometry,
            filters,
            gemm,
        })
    }

    fn is_integer(&self) -> bool {
        self.gemm.arithmetic == Arithmetic::Dot16
    }

    /// The outputs of some rows of the result, rounded up to whole tiles.
    fn tiled_area(&self, matrix: usize, rows: &std::ops::Range<usize>) -> Area {
        let Area { image, y, x } = self.geometry.area(matrix, rows);
        Area {
            image,
            y: y.start..y.end.next_multiple_of(2),
            x: 0..x.end.next_multiple_of(2),
        }
    }

    /// The bytes from one tile's transformed channels to the next's.
    fn transformed_pitch(&self) -> usize {
        self.filters.channels.next_multiple_of(self.gemm.lanes()) * self.gemm.left_form().size()
    }

    fn workspace(&self, area: &Area, columns: usize) -> Workspace {
        let tiles = area.y.len() * area.x.len() / 4;
        let transformed = self.padder.bytes(&self.geometry, area, self.filters.channels);
        let sums = transformed + (4 * tiles * self.transformed_pitch()).next_multiple_of(64);
        let end = sums + POINTS * tiles * columns.next_multiple_of(self.gemm.lanes()) * 4;
        Workspace {
            transformed,
            sums,
            end: end.next_multiple_of(64),
        }
    }

    /// The transformed filters at one point, from the panel that starts at `column`. A panel's points are together.
    fn panels(&self, packed: *mut u8, point: usize, column: usize) -> Panels {
        let one = self.gemm.panels(packed, self.filters.channels);
        let start =
            packed.wrapping_offset((column / self.gemm.panel() * POINTS + point) as isize * one.panel);
        Panels {
            start,
            panel: POINTS as isize * one.panel,
            ..one
        }
    }

    /// Writes one channel of a panel, from four times its transformed weights.
    unsafe fn write_weights(&self, panel: Panels, channel: usize, values: &[f32]) {
        // SAFETY: the caller promises a panel with a step for this channel, and integer weights fit `i16`.
        unsafe {
            if self.is_integer() {
                let pairs = panel
                    .start
                    .offset((channel / 2) as isize * panel.row)
                    .cast::<i16>();
                for (column, value) in values.iter().enumerate() {
                    pairs
                        .add(2 * column + channel % 2)
                        .write(value.to_int_unchecked());
                }
            } else {
                let row = panel.start.offset(channel as isize * panel.row).cast::<f32>();
                for (column, value) in values.iter().enumerate() {
                    row.add(column).write(0.25 * value);
                }
            }
        }
    }

    /// Works out each output that is not finite by the plain sum, since the transforms turn an infinity into NaN.
    #[cold]
    unsafe fn repair(&self, buffers: &Buffers<'_>, block: &Block, padded: Grid) {
        let (weights, width) = (start_of(self.filters.slot, buffers), self.geometry.width.output);
        for row in 0..block.rows.len() {
            for (column, filter) in block.columns.clone().enumerate() {
                // SAFETY: the output is the block's, and its window lies in the padded copy.
                unsafe {
                    let output = block.result.at::<f32>(row, column);
                    if !output.read().is_finite() {
                        output.write(self.plain_sum(padded.from(row / width, row % width), weights, filter));
                    }
                }
            }
        }
    }

    unsafe fn plain_sum(&self, window: Grid, weights: *const u8, filter: usize) -> f32 {
        let mut sum = 0.0;
        for channel in 0..self.filters.channels {
            for tap in (0..9).map(|tap| Tap {
                channel,
                y: tap / 3,
                x: tap % 3,
            }) {
                // SAFETY: the caller promises the window and the weights.
                unsafe {
                    let input = window.at::<f32>(tap.y, tap.x).add(channel).read();
                    sum += f64::from(input) * self.filters.read(weights, filter, tap);
                }
                if sum.is_nan() {
                    return f32::NAN;
                }
            }
        }
        sum as f32
    }
}

/// One weight of each of a panel's filters.
type Across = [f32; MOST_LANES];

/// Twice the filters' transform along one axis.
fn transform_filters(a: &Across, b: &Across, c: &Across) -> [Across; 4] {
    let mut points = [[0.0; MOST_LANES]; 4];
    for lane in 0..MOST_LANES {
        let outer = a[lane] + c[lane];
        points[0][lane] = 2.0 * a[lane];
        points[1][lane] = outer + b[lane];
        points[2][lane] = outer - b[lane];
        points[3][lane] = 2.0 * c[lane];
    }
    points
}

impl BlockKernel for Winograd {
    fn tiling(&self) -> Tiling {
        Tiling {
            row_unit: 2 * self.geometry.width.output,
            column_unit: self.gemm.panel(),
            block_width: 128,
            block_bytes: BLOCK_BYTES,
            ..self.geometry.tiling(self.filters.count)
        }
    }

    fn operations(&self, rows: usize, columns: usize) -> f64 {
        /// The work of either transform for one channel of one tile.
        const TRANSFORM: f64 = 80.0;
        let (area, channels) = (self.tiled_area(0, &(0..rows)), self.filters.channels);
        let tiles = area.y.len() * area.x.len() / 4;
        2.0 * self.padder.operations(&self.geometry, &area, channels)
            + TRANSFORM * (tiles * (channels + columns)) as f64
            + POINTS as f64 * self.gemm.operations(tiles, self.gemm.steps(channels), columns)
    }

    fn operand_bytes(&self) -> usize {
        self.geometry.input_bytes + self.packing.bytes
    }

    fn workspace_bytes(&self, rows: usize, columns: usize) -> usize {
        self.workspace(&self.tiled_area(0, &(0..rows)), columns).end
    }

    fn packing(&self) -> Option<Packing> {
        Some(self.packing.clone())
    }

    unsafe fn pack(&self, weight: *mut u8, to: *mut u8) {
        let (panel, mut taps) = (self.gemm.panel(), [[0.0; MOST_LANES]; 9]);
        // SAFETY: only the filters' own weights are read, and each point's panel has a step for each channel.
        unsafe {
            to.write_bytes(0, self.packing.bytes);
            for first in (0..self.filters.count).step_by(panel) {
                let width = panel.min(self.filters.count - first);
                let panels: [Panels; POINTS] = std::array::from_fn(|point| self.panels(to, point, first));
                for channel in 0..self.filters.channels {
                    for (index, across) in taps.iter_mut().enumerate() {
                        let tap = Tap {
                            channel,
                            y: index / 3,
                            x: index % 3,
                        };
                        self.filters.read_across(weight, first, tap, &mut across[..width]);
                    }
                    let [top, middle, bottom] =
                        [0, 3, 6].map(|row| transform_filters(&taps[row], &taps[row + 1], &taps[row + 2]));
                    for x in 0..4 {
                        for (y, values) in transform_filters(&top[x], &middle[x], &bottom[x])
                            .iter()
                            .enumerate()
                        {
                            self.write_weights(panels[4 * y + x], channel, &values[..width]);
                        }
                    }
                }
            }
        }
    }

    unsafe fn run(&self, buffers: &Buffers<'_>, block: &Block) {
        let (geometry, gemm, channels) = (&self.geometry, self.gemm, self.filters.channels);
        let area = self.tiled_area(block.matrix, &block.rows);
        let (workspace, tiles) = (
            self.workspace(&area, block.columns.len()),
            area.y.len() * area.x.len() / 4,
        );
        let columns = block.columns.len().next_multiple_of(gemm.lanes());
        // In both of these a line is a tile and a column is a point.
        let transformed = Grid::dense(
            block.workspace.wrapping_add(workspace.transformed),
            tiles,
            self.transformed_pitch(),
        )
        .transposed();
        let sums = Grid::dense(block.workspace.wrapping_add(workspace.sums), POINTS, columns * 4);
        let (transform_input, transform_output) = match self.is_integer() {
            true => (
                gemm.processor.compile::<Input<true>, _, _>(),
                gemm.processor.compile::<Output<true>, _, _>(),
            ),
            false => (
                gemm.processor.compile::<Input<false>, _, _>(),
                gemm.processor.compile::<Output<false>, _, _>(),
            ),
        };
        let segments = &[Segment {
            offset: 0,
            steps: gemm.steps(channels),
        }];
        // SAFETY: the caller's promise. The workspace's parts are sized for this area's tiles.
        unsafe {
            let padded = self.padder.copy(
                geometry,
                &area,
                geometry.input(buffers, &area, 0),
                channels,
                block.workspace,
            );
            let patches = Patches {
                padded,
                down: area.y.len() / 2,
                across: area.x.len() / 2,
                channels,
                transformed,
            };
            for y in 0..4 {
                transform_input(&patches, &y);
                for x in 0..4 {
                    let right = self.panels(block.packed, 4 * y + x, block.columns.start);
                    gemm.multiply(&Operands {
                        rows: RowStarts::of_matrix(transformed.from(0, x), tiles),
                        segments,
                        right,
                        columns,
                        addend: None,
                        result: Grid {
                            column: 4,
                            ..sums.from(0, 4 * y + x)
                        },
                        ahead: right.panel / POINTS as isize,
                    });
                }
            }
            let width = geometry.width.output;
            let outputs = Outputs {
                sums,
                result: block.result,
                height: block.rows.len() / width,
                width,
                columns: block.columns.len(),
            };
            let mut is_finite = true;
            transform_output(&outputs, &(&raw mut is_finite));
            if !is_finite {
                self.repair(buffers, block, padded);
            }
        }
    }
}

/// The 4 × 4 patches of a padded input, which start at every second position.
struct Patches {
    padded: Grid,
    down: usize,
    across: usize,
    channels: usize,
    transformed: Grid,
}

/// Transforms every patch to one row of its points. Integers are exact in `f32`, and fit `i16` afterwards.
struct Input<const IS_INTEGER: bool>;

impl<const IS_INTEGER: bool> Routine<Patches, usize> for Input<IS_INTEGER> {
    #[inline(always)]
    unsafe fn run<I: Isa>(
        &Patches {
            padded,
            down,
            across,
            channels,
            transformed,
        }: &Patches,
        &row: &usize,
    ) {
        let (first, second, sign) = [(0, 2, -1.0), (1, 2, 1.0), (2, 1, -1.0), (1, 3, -1.0)][row];
        let sign = I::F32::of(sign);
        for y in 0..down {
            for x in 0..across {
                let (patch, to) = (padded.from(2 * y, 2 * x), transformed.from(y * across + x, 0));
                for channel in (0..channels).step_by(I::F32::LANES) {
                    // SAFETY: the last vector reads on into the next position or the margin, and each tile's
                    // transformed channels are rounded up to whole vectors.
                    unsafe {
                        let mut mixed = [sign; 4];
                        for (column, mixed) in mixed.iter_mut().enumerate() {
                            let upper = I::F32::load(patch.at::<f32>(first, column).add(channel));
                            *mixed = I::F32::load(patch.at::<f32>(second, column).add(channel))
                                .mul_add(sign, upper);
                        }
                        let [a, b, c, d] = mixed;
                        for (point, value) in [a - c, b + c, c - b, b - d].into_iter().enumerate() {
                            if IS_INTEGER {
                                value
                                    .floats_to_integers()
                                    .store_u16(to.at::<u16>(0, point).add(channel));
                            } else {
                                value.store(to.at::<f32>(0, point).add(channel));
                            }
                        }
                    }
                }
            }
        }
    }
}

/// A block's outputs, whose last tiles may reach past them.
struct Outputs {
    sums: Grid,
    result: Grid,
    height: usize,
    width: usize,
    columns: usize,
}

/// Transforms the sums to outputs, and writes whether they are all finite.
struct Output<const IS_INTEGER: bool>;

impl<const IS_INTEGER: bool> Output<IS_INTEGER> {
    #[inline(always)]
    fn along<V: Single>([a, b, c, d]: [V; 4]) -> [V; 2] {
        if IS_INTEGER {
            [a.add_bits(b).add_bits(c), b.sub_bits(c).sub_bits(d)]
        } else {
            [a + b + c, b - c - d]
        }
    }
}

#[allow(clippy::needless_range_loop)]
impl<const IS_INTEGER: bool> Routine<Outputs, *mut bool> for Output<IS_INTEGER> {
    #[inline(always)]
    unsafe fn run<I: Isa>(
        &Outputs {
            sums,
            result,
            height,
            width,
            columns,
        }: &Outputs,
        &is_finite: &*mut bool,
    ) {
        let (zero, lanes, across) = (I::F32::of(0.0), I::F32::LANES, width.div_ceil(2));
        // Zero times anything finite is zero.
        let mut probes = [zero; 2];
        // SAFETY: the sums are rounded up to whole vectors, and only the block's own outputs are written.
        unsafe {
            for y in (0..height).step_by(2) {
                for x in (0..width).step_by(2) {
                    let tile = sums.from(y / 2 * across + x / 2, 0);
                    for column in (0..columns).step_by(lanes) {
                        let mut rows = [[zero; 2]; 4];
                        for row in 0..4 {
                            let mut points = [zero; 4];
                            for index in 0..4 {
                                points[index] = I::F32::load(tile.at::<f32>(0, 4 * row + index).add(column));
                            }
                            rows[row] = Self::along(points);
                        }
                        for right in 0..2 {
                            let pair =
                                Self::along([rows[0][right], rows[1][right], rows[2][right], rows[3][right]]);
                            for down in 0..2 {
                                if y + down == height || x + right == width {
                                    continue;
                                }
                                let mut value = pair[down];
                                if IS_INTEGER {
                                    value = value.shift_right_signed(2);
                                } else {
                                    probes[down] = value.mul_add(zero, probes[down]);
                                }
                                let to = result.at::<f32>((y + down) * width + x + right, column);
                                if column + lanes <= columns {
                                    value.store(to);
                                } else {
                                    value.store_first(to, columns - column);
                                }
                            }
                        }
                    }
                }
            }
            is_finite.write(I::F32::all((probes[0] + probes[1]).equals(zero)));
        }
    }
}
