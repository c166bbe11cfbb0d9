//! Scans and sorts, which go through each row in order.

use placewise_cost_model::Work;
use placewise_program::graph::Primitive;
use placewise_program::region::{Body, Region, Slot};
use placewise_program::tensor::{DType, Scalar};

use super::blockwise::division::Cut;
use super::grid::Grid;
use super::offers::Estimate;
use super::queue::{CpuQueue, Sharing, start_of};
use super::stack::Stack;
use super::{Machine, prior};
use crate::contract::{Buffers, Executable, Fault, Queue, own_queue};

/// The elements that make a task worth handing over.
const TASK_ELEMENTS: usize = 4096;

#[derive(Clone, Copy)]
enum Job {
    Scan,
    Sort { count: usize, descending: bool },
}

/// An element's rank among all values of its type, then its position, so that ties keep their order.
type Key = (u64, usize);

pub(super) struct Rows {
    job: Job,
    input: Stack,
    dtype: DType,
    len: usize,
    rows: Cut,
    threads: usize,
}

impl Rows {
    pub fn new(region: &Region, Machine { threads, .. }: Machine) -> Option<Self> {
        let Body::Single { primitive, operands } = &region.body else {
            return None;
        };
        let job = match *primitive {
            Primitive::Scan => Job::Scan,
            Primitive::ArgSort { count, descending } => Job::Sort { count, descending },
            _ => return None,
        };
        let (input, len) = (&operands[0], *operands[0].view.shape.last()?);
        let count = input.view.len() / len;
        let rows = Cut::new(
            count,
            1,
            (TASK_ELEMENTS / len).max(count.div_ceil(16 * threads - 15)),
        );
        Some(Self {
            job,
            input: Stack::of_rows(input, &input.view),
            dtype: input.dtype,
            len,
            rows,
            threads,
        })
    }

    pub fn estimate(&self, region: &Region) -> Estimate {
        let each = match self.job {
            Job::Scan | Job::Sort { count: 1, .. } => 1.0,
            Job::Sort { count, .. } => 4.0 + 2.5 * (count as f64).log2() * count as f64 / self.len as f64,
        };
        let is_common = matches!(self.dtype, DType::F32 | DType::F64 | DType::I32 | DType::I64);
        let operations =
            (self.input.starts.len() * (self.len + 10)) as f64 * (each + if is_common { 0.0 } else { 5.0 });
        let work = Work::new(prior::SCALAR, operations, region.boundary_bytes() as u64);
        Estimate::new([work.with_threads(self.threads.min(self.rows.parts) as u32)])
    }

    unsafe fn scan(&self, row: Grid, to: *mut u8) {
        // SAFETY: the caller promises the row, and room for its sums.
        unsafe {
            match self.dtype {
                DType::F32 => scan(
                    row,
                    self.len,
                    to,
                    |total: f64, x: f32| total + f64::from(x),
                    |total| total as f32,
                ),
                DType::F64 => scan(row, self.len, to, |total: f64, x: f64| total + x, |total| total),
                dtype if dtype.size() == 1 => scan(row, self.len, to, u8::wrapping_add, |total| total),
                dtype if dtype.size() == 2 => scan(row, self.len, to, u16::wrapping_add, |total| total),
                dtype if dtype.size() == 4 => scan(row, self.len, to, u32::wrapping_add, |total| total),
                _ => scan(row, self.len, to, u64::wrapping_add, |total| total),
            }
        }
    }

    unsafe fn sort(&self, row: Grid, count: usize, descending: bool, to: *mut i64, workspace: *mut Key) {
        let flip = if descending { u64::MAX } else { 0 };
        // SAFETY: the caller promises the row, room for `count` positions, and unless that is 1, for a row of keys.
        unsafe {
            let key = |position| (self.rank(row.at(0, position)) ^ flip, position);
            if count == 1 {
                let first = (1..self.len)
                    .map(key)
                    .fold(key(0), |best, next| if next.0 < best.0 { next } else { best });
                return to.write(first.1 as i64);
            }
            (0..self.len).for_each(|position| workspace.add(position).write(key(position)));
            let keys = std::slice::from_raw_parts_mut(workspace, self.len);
            if count < self.len {
                keys.select_nth_unstable(count);
            }
            keys[..count].sort_unstable();
            keys[..count]
                .iter()
                .enumerate()
                .for_each(|(place, key)| to.add(place).write(key.1 as i64));
        }
    }

    #[inline(always)]
    unsafe fn rank(&self, element: *const u8) -> u64 {
        const SIGN: u64 = 1 << 63;
        let of_float = |value: f64| {
            // Adding zero makes the two zeros one.
            let bits = (value + 0.0).to_bits();
            if value.is_nan() {
                u64::MAX
            } else {
                bits ^ ((bits as i64 >> 63) as u64 | SIGN)
            }
        };
        // SAFETY: the caller promises one element.
        unsafe {
            if self.dtype == DType::F32 {
                return of_float(element.cast::<f32>().read().into());
            }
            let scalar = Scalar::read(
                self.dtype,
                std::slice::from_raw_parts(element, self.dtype.size()),
                0,
            );
            if self.dtype.is_float() {
                of_float(scalar.to_f64())
            } else {
                scalar.to_i128() as u64 ^ if self.dtype.is_signed() { SIGN } else { 0 }
            }
        }
    }
}

unsafe fn scan<T: Copy, S: Copy + Default>(
    row: Grid,
    len: usize,
    to: *mut u8,
    add: impl Fn(S, T) -> S,
    narrow: impl Fn(S) -> T,
) {
    let mut total = S::default();
    for position in 0..len {
        // SAFETY: the caller promises `len` elements of each.
        unsafe {
            total = add(total, row.at::<T>(0, position).read());
            to.cast::<T>().add(position).write(narrow(total));
        }
    }
}

// SAFETY: it touches only the buffers that it is given, and writes every byte of its outputs.
unsafe impl Executable for Rows {
    unsafe fn run(&self, queue: &mut dyn Queue, buffers: Buffers<'_>) -> Result<(), Fault> {
        let keeps_keys = matches!(self.job, Job::Sort { count: 2.., .. });
        let workspace_bytes = if keeps_keys {
            self.len * size_of::<Key>()
        } else {
            0
        };
        let sharing = Sharing {
            threads: self.threads,
            tasks: self.rows.parts,
            workspace_bytes,
        };
        own_queue::<CpuQueue>(queue)?.share(sharing, &|task, workspace| {
            for index in self.rows.part(task) {
                let (row, output) = (
                    self.input.matrix(&buffers, index),
                    start_of(Slot::Output(0), &buffers),
                );
                // SAFETY: the caller promises the buffers, and each task has its own rows.
                unsafe {
                    match self.job {
                        Job::Scan => self.scan(row, output.add(index * self.len * self.dtype.size())),
                        Job::Sort { count, descending } => {
                            self.sort(
                                row,
                                count,
                                descending,
                                output.cast::<i64>().add(index * count),
                                workspace.cast(),
                            );
                        }
                    }
                }
            }
            Ok(())
        })
    }
}
