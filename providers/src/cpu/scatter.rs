//! Scatters. Updates are applied in order on one thread, as a later one may land on an earlier one.

use std::sync::Arc;

use placewise_cost_model::Work;
use placewise_program::graph::{IndexedAxis, Primitive, ReduceOp, SourceId};
use placewise_program::reference;
use placewise_program::region::{Access, Body, Code, Instruction, Kernel, Level, Op, Region, Register, Slot};
use placewise_program::tensor::{DType, Scalar, View};
use smallvec::{SmallVec, smallvec};

use super::fused::{Fused, Outline};
use super::grid::{Grid, Transfer, copier};
use super::offers::Estimate;
use super::queue::{BadIndex, Outcome};
use super::simd::Compiled;
use super::stack::Stack;
use super::{Machine, prior};
use crate::contract::{Buffers, Executable, Fault, Queue, own_queue};

/// The updates, as lines along their last axis.
pub(super) struct Scatter {
    /// Copies the data to the result, unless it is updated in place.
    start: Option<Kernel>,
    updates: Stack,
    targets: Stack,
    indices: SmallVec<[(Stack, DType, IndexedAxis); 1]>,
    /// The elements of a line, and how many in a row share their indices: all of them, or one.
    width: usize,
    run: usize,
    combine: Option<ReduceOp>,
    dtype: DType,
    operator: SourceId,
    copy: Compiled<Transfer>,
    machine: Machine,
}

impl Scatter {
    pub fn new(region: &Region, machine: Machine) -> Option<Self> {
        let Body::Single {
            primitive: Primitive::Scatter { base, axes, combine },
            operands,
        } = &region.body
        else {
            return None;
        };
        let [data, updates, indices @ ..] = &operands[..] else {
            return None;
        };
        let result = Access {
            slot: Slot::Output(0),
            dtype: data.dtype,
            view: View::dense(&data.view.shape),
        };
        let indices: SmallVec<[_; 1]> = indices
            .iter()
            .zip(axes)
            .map(|(access, &axis)| (Stack::of_rows(access, &access.view), access.dtype, axis))
            .collect();
        let width = updates.view.shape.last().copied().unwrap_or(1);
        Some(Self {
            updates: Stack::of_rows(updates, &updates.view),
            targets: Stack::of_rows(&result, base),
            run: if indices.iter().all(|(stack, ..)| stack.strides.1 == 0) {
                width.max(1)
            } else {
                1
            },
            start: (!region.is_in_place).then(|| copying(data.clone(), result)),
            indices,
            width,
            combine: *combine,
            dtype: data.dtype,
            operator: region.graph[region.nodes[0]].source,
            copy: copier(machine.processor, data.dtype.size()),
            machine,
        })
    }

    pub fn estimate(&self) -> Estimate {
        let Machine { processor, threads } = self.machine;
        let updates = self.updates.starts.len() * self.width;
        let each = match (self.combine, self.dtype) {
            (None, _) | (Some(ReduceOp::Sum), DType::F32) => 0.2,
            _ => 8.0,
        };
        let operations = each * updates as f64 + 6.0 * (updates / self.run) as f64;
        let scattering = Work::new(
            prior::SCALAR,
            operations,
            2 * (updates * self.dtype.size()) as u64,
        );
        let copying = |start| {
            Outline::new(start, processor)
                .shared(start, threads)
                .work(start, threads)
        };
        Estimate {
            is_in_place: self.start.is_none(),
            ..Estimate::new(self.start.iter().map(copying).chain([scattering]))
        }
    }

    pub fn prepare(self) -> impl Executable {
        Scattering(
            self.start.as_ref().map(|start| Fused::new(start, self.machine)),
            self,
        )
    }

    unsafe fn line(&self, buffers: &Buffers<'_>, line: usize) -> Outcome {
        let (updates, targets) = (
            self.updates.matrix(buffers, line),
            self.targets.matrix(buffers, line),
        );
        for column in (0..self.width).step_by(self.run) {
            let mut to = targets.from(0, column);
            for (stack, dtype, axis) in &self.indices {
                let at = stack.matrix(buffers, line).from(0, column).start;
                // SAFETY: the caller promises the buffers, and an index is an `I32` or an `I64`.
                let index = unsafe {
                    if *dtype == DType::I32 {
                        at.cast::<i32>().read().into()
                    } else {
                        at.cast::<i64>().read()
                    }
                };
                let bad = BadIndex {
                    index,
                    extent: axis.extent,
                    operator: self.operator,
                };
                let reach = reference::resolve_index(index, *axis).map_err(|_| bad)?;
                to.start = to.start.wrapping_offset(reach * self.dtype.size() as isize);
            }
            // SAFETY: with its indices in range, each target lies in the result.
            unsafe { self.apply(to, updates.from(0, column)) };
        }
        Ok(())
    }

    unsafe fn apply(&self, to: Grid, from: Grid) {
        let size = self.dtype.size();
        // SAFETY: the caller promises `run` elements of each, and the updates are not part of the result.
        unsafe {
            match (self.combine, self.dtype) {
                (None, _) => (self.copy)(
                    &Transfer {
                        to,
                        from,
                        lines: 1,
                        width: self.run,
                    },
                    &(),
                ),
                (Some(ReduceOp::Sum), DType::F32) => {
                    (0..self.run).for_each(|column| *to.at::<f32>(0, column) += *from.at::<f32>(0, column))
                }
                (Some(op), dtype) => {
                    for column in 0..self.run {
                        let target = std::slice::from_raw_parts_mut(to.at(0, column), size);
                        let update =
                            Scalar::read(dtype, std::slice::from_raw_parts(from.at(0, column), size), 0);
                        reference::binary(op.combiner(), Scalar::read(dtype, target, 0), update)
                            .write(target, 0);
                    }
                }
            }
        }
    }
}

/// The kernel that copies one access to a dense one of its shape.
fn copying(from: Access, to: Access) -> Kernel {
    let coalesced = from.view.coalesced();
    let view = if coalesced.rank() == 0 {
        View::from_axes(from.view.offset, [(1, 1)])
    } else {
        coalesced
    };
    let step = |op, arguments| Instruction {
        op,
        arguments,
        dtype: to.dtype,
        level: Level::Element,
    };
    let instructions = vec![
        step(Op::Load(0), smallvec![]),
        step(Op::Store(1), smallvec![Register(0)]),
    ];
    Kernel {
        code: Arc::new(Code { instructions }),
        shape: view.shape.clone(),
        row_axes: 0,
        accesses: vec![
            Access {
                view: view.clone(),
                ..from
            },
            Access {
                view: View::dense(&view.shape),
                ..to
            },
        ],
        parameters: SmallVec::new(),
        indexed: SmallVec::new(),
    }
}

struct Scattering(Option<Fused>, Scatter);

// SAFETY: it touches only the buffers that it is given, and writes every byte of its outputs.
unsafe impl Executable for Scattering {
    unsafe fn run(&self, queue: &mut dyn Queue, buffers: Buffers<'_>) -> Result<(), Fault> {
        let Self(start, scatter) = self;
        // SAFETY: the caller's promise.
        unsafe {
            if let Some(start) = start {
                start.run_on(own_queue(queue)?, &buffers)?;
            }
            Ok((0..scatter.updates.starts.len()).try_for_each(|line| scatter.line(&buffers, line))?)
        }
    }
}
