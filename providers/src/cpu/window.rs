//! Channels-first pooling and depthwise convolution: a window slid over each plane by itself.
//!
//! A plane is first copied with its padding, and with the last axis sorted by position modulo the stride. Every tap
//! is then a contiguous load at a fixed distance from the result's position, with no edges to test.

use std::array::from_fn;
use std::marker::PhantomData;

use placewise_cost_model::Work;
use placewise_program::graph::{Layout, Primitive, ReduceOp, Window};
use placewise_program::region::{Access, Body, Kernel, Region, Slot};
use placewise_program::tensor::DType;

use super::blockwise::division::Cut;
use super::fused::Epilogue;
use super::grid::{Grid, Transfer, copier};
use super::offers::Estimate;
use super::queue::{CpuQueue, Outcome, Sharing, start_of};
use super::simd::{Compiled, Float, Isa, Quad, Real, Routine, Vector};
use super::stack::Stack;
use super::{Machine, math, prior};
use crate::contract::{Buffers, Executable, Fault, Queue, own_queue};

/// Taps are summed in sequence, which stays accurate for this many.
const MOST_TAPS: usize = 4096;
/// A padded plane is one thread's workspace, so it has a bound.
const MOST_PADDED: usize = 1 << 26;
/// The elements of the result that a task covers, unless one plane has more.
const BLOCK: usize = 8192;

/// One of three spatial axes. Missing ones have size 1.
#[derive(Clone, Copy)]
struct Axis {
    /// The part of the input that some window meets.
    input: usize,
    input_stride: isize,
    output: usize,
    stride: usize,
    pad: usize,
    size: usize,
    dilation: usize,
    padded: usize,
}

pub(super) struct Windows<'a> {
    input: &'a Access,
    weights: Option<&'a Access>,
    op: ReduceOp,
    epilogue: Option<&'a Kernel>,
    axes: [Axis; 3],
    /// The result's planes.
    planes: Cut,
    plane_count: usize,
    machine: Machine,
}

impl<'a> Windows<'a> {
    /// For pooling, or a convolution whose groups each have one channel, of floats over at most three axes.
    pub fn new(region: &'a Region, machine: Machine) -> Option<Self> {
        let (input, weights, window, op, epilogue) = match &region.body {
            Body::Single {
                primitive:
                    Primitive::Pool {
                        window,
                        op,
                        layout: Layout::ChannelsFirst,
                    },
                operands,
            } => (&operands[0], None, &**window, *op, None),
            Body::Conv { conv, epilogue }
                if conv.layout == Layout::ChannelsFirst
                    && conv.groups > 1
                    && conv.weights.view.shape[1] == 1 =>
            {
                (
                    &conv.input,
                    Some(&conv.weights),
                    &conv.window,
                    ReduceOp::Sum,
                    epilogue.as_ref(),
                )
            }
            _ => return None,
        };
        let missing = 3usize.checked_sub(window.size.len())?;
        let axes = from_fn(|axis| Axis::new(input, window, axis.checked_sub(missing)));
        let plane_count =
            input.view.shape[0] * weights.map_or(input.view.shape[1], |weights| weights.view.shape[0]);
        let positions: usize = window.output.iter().product();
        let planes = Cut::new(
            plane_count,
            1,
            (BLOCK / positions).min(plane_count.div_ceil(4 * machine.threads - 3)),
        );
        let windows = Self {
            input,
            weights,
            op,
            epilogue,
            axes,
            planes,
            plane_count,
            machine,
        };
        let padded = axes.iter().try_fold(1usize, |len, axis| {
            len.checked_mul(axis.padded.checked_add(axis.stride)?)
        })?;
        let fits = matches!(input.dtype, DType::F32 | DType::F64)
            && windows.taps() <= MOST_TAPS
            && padded <= MOST_PADDED;
        (fits && weights.is_none_or(|weights| weights.view.is_contiguous())).then_some(windows)
    }

    fn taps(&self) -> usize {
        self.axes.iter().map(|axis| axis.size).product()
    }

    fn positions(&self) -> usize {
        self.axes.iter().map(|axis| axis.output).product()
    }

    pub fn estimate(&self) -> Option<Estimate> {
        let ([depth, height, width], size, positions) =
            (self.axes, self.input.dtype.size(), self.positions());
        let copying = self.input.view.len()
            * if width.stride > 1 || width.input_stride != 1 {
                8
            } else {
                2
            };
        let lanes = self.machine.processor.vector_bytes() / size;
        let row = (width.output.next_multiple_of(lanes) * size / 4)
            * self.taps()
            * if self.op == ReduceOp::Max { 2 } else { 1 };
        let operations = copying + self.plane_count * (depth.output * height.output * (row + 150) + 800);
        let bytes = (self.input.view.distinct_len() + self.plane_count * positions) * size;
        let work = Work::new(prior::ELEMENTWISE, operations as f64, bytes as u64);
        let mut estimate =
            Estimate::new([work.with_threads(self.machine.threads.min(self.planes.parts) as u32)]);
        if let Some(kernel) = self.epilogue {
            estimate.add_within(
                prior::ELEMENTWISE,
                Epilogue::operations(kernel, positions, positions, self.machine.processor)?,
            );
        }
        Some(estimate)
    }

    pub fn prepare(self) -> Option<impl Executable + use<>> {
        let (
            Self {
                input,
                axes,
                machine: Machine { processor, threads },
                ..
            },
            positions,
        ) = (&self, self.positions());
        let (size, shape) = (input.dtype.size(), &input.view.shape);
        let epilogue = match self.epilogue {
            Some(kernel) => Some(Epilogue::new(kernel, positions, positions, *processor)?),
            None => None,
        };
        let geometry = Geometry::new(*axes);
        // A vector's lanes past the end of a row read on, into this margin at the last.
        let padded_bytes = (geometry.padded_len() * size + 64).next_multiple_of(64);
        let block_bytes = if epilogue.is_some() {
            (self.planes.longest() * positions * size).next_multiple_of(64)
        } else {
            0
        };
        let workspace_bytes =
            block_bytes + padded_bytes.max(epilogue.as_ref().map_or(0, Epilogue::workspace_bytes));
        let repeats = self.plane_count / (shape[0] * shape[1]);
        let filters = |weights: &Access| {
            Stack::new(
                weights,
                [(shape[0], 0), (shape[1] * repeats, self.taps() as isize)],
                (0, 1),
            )
        };
        Some(Sliding {
            input: Stack::new(
                input,
                input.view.axes().take(2).chain([(repeats, 0)]),
                (axes[1].input_stride, axes[2].input_stride),
            ),
            weights: self.weights.map(filters),
            slide: match (input.dtype, self.op, self.weights) {
                (DType::F32, ReduceOp::Max, _) => processor.compile::<Slide<f32, MAXIMUM>, _, _>(),
                (DType::F32, _, None) => processor.compile::<Slide<f32, SUM>, _, _>(),
                (DType::F32, _, Some(_)) => processor.compile::<Slide<f32, WEIGHTED>, _, _>(),
                (_, ReduceOp::Max, _) => processor.compile::<Slide<f64, MAXIMUM>, _, _>(),
                (_, _, None) => processor.compile::<Slide<f64, SUM>, _, _>(),
                (_, _, Some(_)) => processor.compile::<Slide<f64, WEIGHTED>, _, _>(),
            },
            copy: copier(*processor, size),
            padding: self.op.identity(input.dtype).bits(),
            sharing: Sharing {
                threads: *threads,
                tasks: self.planes.parts,
                workspace_bytes,
            },
            planes: self.planes,
            geometry,
            epilogue,
            size,
            positions,
            padded_bytes,
            block_bytes,
        })
    }
}

impl Axis {
    fn new(input: &Access, window: &Window, axis: Option<usize>) -> Self {
        let of = |values: &[usize], missing| axis.map_or(missing, |axis| values[axis]);
        let (output, stride, pad) = (
            of(&window.output, 1),
            of(&window.strides, 1),
            of(&window.pads_before, 0),
        );
        let (size, dilation) = (of(&window.size, 1), of(&window.dilations, 1));
        let padded = (output - 1)
            .saturating_mul(stride)
            .saturating_add((size - 1).saturating_mul(dilation))
            .saturating_add(1);
        let (met, input_stride) = (
            of(&input.view.shape[2..], 1),
            axis.map_or(0, |axis| input.view.strides[axis + 2]),
        );
        Self {
            input: met.min(padded.saturating_sub(pad)),
            input_stride,
            output,
            stride,
            pad,
            size,
            dilation,
            padded,
        }
    }
}

/// The padded plane, in elements.
struct Geometry {
    axes: [Axis; 3],
    /// The elements of a row that have one remainder by the stride.
    phase: usize,
    row: usize,
    slice: usize,
    taps: Vec<usize>,
}

impl Geometry {
    fn new(axes @ [depth, height, width]: [Axis; 3]) -> Self {
        let phase = width.padded.div_ceil(width.stride);
        let (row, slice) = (phase * width.stride, phase * width.stride * height.padded);
        let along = |axis: Axis| (0..axis.size).map(move |tap| tap * axis.dilation);
        let in_row = move |start: usize| {
            along(width).map(move |x| start + x % width.stride * phase + x / width.stride)
        };
        let taps = along(depth).flat_map(|z| along(height).flat_map(move |y| in_row(z * slice + y * row)));
        Self {
            axes,
            phase,
            row,
            slice,
            taps: taps.collect(),
        }
    }

    fn padded_len(&self) -> usize {
        self.slice * self.axes[0].padded
    }
}

/// One plane's memory.
struct Plane {
    padded: *mut u8,
    weights: *mut u8,
    result: *mut u8,
}

struct Sliding {
    input: Stack,
    weights: Option<Stack>,
    geometry: Geometry,
    slide: Compiled<Geometry, Plane>,
    copy: Compiled<Transfer>,
    epilogue: Option<Epilogue>,
    /// The bits of what the padding holds.
    padding: u64,
    planes: Cut,
    sharing: Sharing,
    size: usize,
    positions: usize,
    padded_bytes: usize,
    block_bytes: usize,
}

impl Sliding {
    unsafe fn task(&self, buffers: &Buffers<'_>, task: usize, workspace: *mut u8) -> Outcome {
        let (planes, padded) = (self.planes.part(task), workspace.wrapping_add(self.block_bytes));
        let block = match self.epilogue {
            Some(_) => Grid::dense(workspace, self.positions, self.size),
            None => Grid::dense(start_of(Slot::Output(0), buffers), self.positions, self.size)
                .from(planes.start, 0),
        };
        let padding = if self.size == 4 {
            self.padding << 32 | self.padding
        } else {
            self.padding
        };
        // SAFETY: the buffers are the region's, each task has its own planes, and the workspace was sized for this.
        unsafe {
            (0..self.padded_bytes / 8).for_each(|word| padded.cast::<u64>().add(word).write(padding));
            for (line, plane) in planes.clone().enumerate() {
                self.pad(self.input.matrix(buffers, plane), padded);
                let weights = self
                    .weights
                    .as_ref()
                    .map_or(padded, |weights| weights.matrix(buffers, plane).start);
                (self.slide)(
                    &self.geometry,
                    &Plane {
                        padded,
                        weights,
                        result: block.at(line, 0),
                    },
                );
            }
            self.epilogue.as_ref().map_or(Ok(()), |epilogue| {
                epilogue.run(buffers, block, planes, 0..self.positions, padded)
            })
        }
    }

    /// Copies a plane into the middle of the padding.
    unsafe fn pad(&self, plane: Grid, padded: *mut u8) {
        let Geometry {
            axes: [depth, height, width],
            phase,
            row,
            slice,
            ..
        } = self.geometry;
        for z in 0..depth.input {
            let start = plane
                .start
                .wrapping_offset(z as isize * depth.input_stride * self.size as isize);
            for first in 0..width.stride.min(width.input) {
                let x = first + width.pad;
                let at =
                    (z + depth.pad) * slice + height.pad * row + x % width.stride * phase + x / width.stride;
                let from = Grid {
                    column: plane.column * width.stride as isize,
                    ..Grid { start, ..plane }.from(0, first)
                };
                let to = Grid::dense(padded.wrapping_add(at * self.size), row, self.size);
                let transfer = Transfer {
                    to,
                    from,
                    lines: height.input,
                    width: (width.input - first).div_ceil(width.stride),
                };
                // SAFETY: each axis's `input` is cut to what fits the padded plane.
                unsafe { (self.copy)(&transfer, &()) };
            }
        }
    }
}

// SAFETY: it touches only the buffers that it is given, and writes every byte of its outputs.
unsafe impl Executable for Sliding {
    unsafe fn run(&self, queue: &mut dyn Queue, buffers: Buffers<'_>) -> Result<(), Fault> {
        // SAFETY: the caller's promise.
        own_queue::<CpuQueue>(queue)?.share(self.sharing, &|task, workspace| unsafe {
            self.task(&buffers, task, workspace)
        })
    }
}

const MAXIMUM: u8 = 0;
const SUM: u8 = 1;
const WEIGHTED: u8 = 2;

struct Slide<T, const KIND: u8>(PhantomData<T>);

impl<T: Real, const KIND: u8> Slide<T, KIND> {
    #[inline(always)]
    unsafe fn fold<V: Float<Element = T>>(from: *const T, taps: &[usize], weights: *const T) -> V {
        let mut total = V::of(if KIND == MAXIMUM { f64::NEG_INFINITY } else { 0.0 });
        for (tap, &reach) in taps.iter().enumerate() {
            // SAFETY: the caller promises a vector at each tap, and a weight for each if they are used.
            unsafe {
                let met = V::load(from.add(reach));
                total = match KIND {
                    MAXIMUM => math::max(met, total),
                    SUM => met + total,
                    _ => met.mul_add(V::splat(weights.add(tap).read()), total),
                };
            }
        }
        total
    }
}

impl<T: Real, const KIND: u8> Routine<Geometry, Plane> for Slide<T, KIND> {
    #[inline(always)]
    unsafe fn run<I: Isa>(geometry: &Geometry, plane: &Plane) {
        let ([depth, height, width], lanes, weights) =
            (geometry.axes, T::In::<I>::LANES, plane.weights.cast());
        let (mut to, mut left) = (
            plane.result.cast::<T>(),
            depth.output * height.output * width.output,
        );
        for z in 0..depth.output {
            for y in 0..height.output {
                // SAFETY: the padded plane holds every window and a margin. A row's last vector may spill into the
                // next rows, which are written later, but never past the plane.
                unsafe {
                    let from = plane
                        .padded
                        .cast::<T>()
                        .add(z * depth.stride * geometry.slice + y * height.stride * geometry.row);
                    let mut x = 0;
                    while x + 4 * lanes <= width.output {
                        Self::fold::<Quad<T::In<I>>>(from.add(x), &geometry.taps, weights).store(to.add(x));
                        x += 4 * lanes;
                    }
                    while x < width.output {
                        let totals = Self::fold::<T::In<I>>(from.add(x), &geometry.taps, weights);
                        if x + lanes <= left {
                            totals.store(to.add(x))
                        } else {
                            totals.store_first(to.add(x), left - x)
                        }
                        x += lanes;
                    }
                    (to, left) = (to.add(width.output), left - width.output);
                }
            }
        }
    }
}
