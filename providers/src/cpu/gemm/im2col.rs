//! A convolution's input as the right operand of a matmul, gathered one block at a time.
//!
//! Row `channel × taps + tap` and column `position` hold the input element that the tap meets at that position.

use std::marker::PhantomData;
use std::ops::Range;

use placewise_program::graph::Window;
use placewise_program::tensor::View;

use super::Gemm;
use crate::cpu::simd::{Float, Isa, MOST_LANES, Real, Routine, Vector};

/// One spatial axis.
#[derive(Clone, Copy)]
struct Axis {
    input: isize,
    input_stride: isize,
    output: usize,
    stride: isize,
    pad: isize,
    size: usize,
    dilation: isize,
}

#[derive(Clone)]
pub(in crate::cpu) struct Im2col {
    axes: Vec<Axis>,
    channel_stride: isize,
    /// How far each tap is from the window's first, in elements.
    taps: Vec<isize>,
}

struct Block {
    input: *mut u8,
    channels: Range<usize>,
    positions: Range<usize>,
    to: *mut u8,
}

impl Im2col {
    /// `input` is `[n, channels, space..]`.
    pub fn new(input: &View, window: &Window) -> Self {
        let axis = |(index, (input, input_stride)): (usize, (usize, isize))| Axis {
            input: input as isize,
            input_stride,
            output: window.output[index],
            stride: window.strides[index] as isize,
            pad: window.pads_before[index] as isize,
            size: window.size[index],
            dilation: window.dilations[index] as isize,
        };
        let axes: Vec<_> = input.axes().skip(2).enumerate().map(axis).collect();
        let mut taps = vec![0isize];
        for &Axis {
            size,
            dilation,
            input_stride,
            ..
        } in &axes
        {
            let step = dilation.wrapping_mul(input_stride);
            let along =
                |outer: isize| (0..size as isize).map(move |tap| outer.wrapping_add(tap.wrapping_mul(step)));
            taps = taps.into_iter().flat_map(along).collect();
        }
        Self {
            axes,
            channel_stride: input.strides[1],
            taps,
        }
    }

    /// Writes whole channels' rows as panels, and uses one more panel's room after them.
    pub(super) unsafe fn pack(
        &self,
        gemm: Gemm,
        input: *mut u8,
        rows: Range<usize>,
        positions: Range<usize>,
        to: *mut u8,
    ) {
        let channels = rows.start / self.taps.len()..rows.end / self.taps.len();
        // Elements are only moved, so integers go as floats of their size.
        let run = match gemm.size() {
            4 => gemm.processor.compile::<Gather<f32>, _, _>(),
            _ => gemm.processor.compile::<Gather<f64>, _, _>(),
        };
        // SAFETY: the caller promises the input's channels, and the room.
        unsafe {
            run(
                self,
                &Block {
                    input,
                    channels,
                    positions,
                    to,
                },
            )
        }
    }

    /// For a panel's positions, finds where each window starts, and writes 1 for each tap and position that meets the
    /// input and 0 for the others. `meets` has a row of `panel` elements for each tap.
    #[inline(always)]
    fn locate<T: Real>(&self, positions: Range<usize>, panel: usize, meets: &mut [T]) -> [isize; MOST_LANES] {
        let mut starts = [0isize; MOST_LANES];
        for (lane, meets) in meets[..panel].iter_mut().enumerate() {
            *meets = T::from_f64(f64::from(lane < positions.len()));
        }
        let (mut inner, mut known_taps) = (1, 1);
        for axis in self.axes.iter().rev() {
            let (mut within, mut output) = (positions.start % inner, positions.start / inner % axis.output);
            let mut firsts = [0isize; MOST_LANES];
            for (first, start) in firsts[..panel].iter_mut().zip(&mut starts) {
                *first = output as isize * axis.stride - axis.pad;
                *start = start.wrapping_add(first.wrapping_mul(axis.input_stride));
                within += 1;
                if within == inner {
                    (within, output) = (0, if output + 1 == axis.output { 0 } else { output + 1 });
                }
            }
            // The rows for the inner axes are repeated for each of this axis's taps, the first in place and so last.
            for tap in (0..axis.size).rev() {
                for known in 0..known_taps {
                    for (lane, first) in firsts[..panel].iter().enumerate() {
                        let is_inside =
                            ((first + tap as isize * axis.dilation) as usize) < axis.input as usize;
                        meets[(tap * known_taps + known) * panel + lane] = if is_inside {
                            meets[known * panel + lane]
                        } else {
                            T::default()
                        };
                    }
                }
            }
            (inner, known_taps) = (inner * axis.output, known_taps * axis.size);
        }
        // Lanes past the end follow on from the last, so that they do not spoil a contiguous run.
        for lane in positions.len()..panel {
            starts[lane] = starts[lane - 1].wrapping_add(1);
        }
        starts
    }
}

struct Gather<T>(PhantomData<T>);

impl<T: Real> Routine<Im2col, Block> for Gather<T> {
    #[inline(always)]
    unsafe fn run<I: Isa>(im2col: &Im2col, block: &Block) {
        let (lanes, taps) = (T::In::<I>::LANES, im2col.taps.len());
        let (panel, rows) = (I::TILE_VECTORS * lanes, block.channels.len() * taps);
        let (to, panels) = (block.to.cast::<T>(), block.positions.len().div_ceil(panel));
        for index in 0..panels {
            let first = block.positions.start + index * panel;
            // SAFETY: the caller promises room for the panels and one more. The input is read only where a tap
            // meets it.
            unsafe {
                let meets = std::slice::from_raw_parts_mut(to.add(panels * rows * panel), taps * panel);
                let starts = im2col.locate(first..block.positions.end.min(first + panel), panel, meets);
                for vector in 0..I::TILE_VECTORS.min((block.positions.end - first).div_ceil(lanes)) {
                    let starts = &starts[vector * lanes..][..lanes];
                    let is_contiguous = starts.windows(2).all(|pair| pair[1] == pair[0].wrapping_add(1));
                    for (tap, &reach) in im2col.taps.iter().enumerate() {
                        let meets = &meets[tap * panel + vector * lanes..][..lanes];
                        let column = Column {
                            from: block.input.cast::<T>().wrapping_offset(
                                reach.wrapping_add(block.channels.start as isize * im2col.channel_stride),
                            ),
                            from_stride: im2col.channel_stride,
                            to: to.add((index * rows + tap) * panel + vector * lanes),
                            to_stride: taps * panel,
                            channels: block.channels.len(),
                        };
                        if is_contiguous {
                            column.load::<T::In<I>>(starts[0], meets)
                        } else {
                            column.gather(starts, meets)
                        }
                    }
                }
            }
        }
    }
}

/// One vector of positions and one tap, through all the channels.
struct Column<T> {
    from: *const T,
    from_stride: isize,
    to: *mut T,
    to_stride: usize,
    channels: usize,
}

impl<T: Real> Column<T> {
    #[inline(always)]
    unsafe fn load<V: Float<Element = T>>(&self, start: isize, meets: &[T]) {
        // SAFETY: see `Gather::run`.
        unsafe {
            let mask = V::of(0.0).less(V::load(meets.as_ptr()));
            for channel in 0..self.channels {
                let from = self
                    .from
                    .wrapping_offset(start.wrapping_add(channel as isize * self.from_stride));
                V::load_where(from, mask).store(self.to.add(channel * self.to_stride));
            }
        }
    }

    #[inline(always)]
    unsafe fn gather(&self, starts: &[isize], meets: &[T]) {
        let meets_all = meets.iter().all(|&meets| meets != T::default());
        for channel in 0..self.channels {
            let from = self.from.wrapping_offset(channel as isize * self.from_stride);
            for (lane, (&start, &meets)) in starts.iter().zip(meets).enumerate() {
                // SAFETY: see `Gather::run`.
                unsafe {
                    let element = if meets_all || meets != T::default() {
                        from.wrapping_offset(start).read()
                    } else {
                        T::default()
                    };
                    self.to.add(channel * self.to_stride + lane).write(element);
                }
            }
        }
    }
}
