//! Finds or allocates a schedule's buffers before a run, and hands its outputs over afterwards.

use std::cell::Cell;
use std::marker::PhantomData;

use placewise_providers::contract::Span;
use smallvec::SmallVec;

use super::frame::Allocation;
use super::{Executor, Frame, PreparedSchedule};
use crate::devices::{Failure, MemoryId};
use crate::error::Error;
use crate::memory::Buffer;
use crate::schedule::BufferKind;
use crate::tensor::{DType, Input, Tensor};

/// A stage's outputs. Most programs have one or two.
pub(crate) type Tensors = SmallVec<[Option<Tensor>; 2]>;

/// Memory of the caller's that a kernel may write an output straight into. Like a `Cell`, it is written through
/// shared references, and stays on one thread.
#[derive(Clone, Copy)]
pub(crate) struct OutputBuffer<'a> {
    dtype: DType,
    span: Span,
    borrow: PhantomData<&'a [Cell<u8>]>,
}

impl<'a> OutputBuffer<'a> {
    /// `None` for `bool`s: a kernel only moves bytes, so they must be checked before the caller sees them.
    #[inline]
    pub fn new(dtype: DType, bytes: &'a mut [u8]) -> Option<Self> {
        (dtype != DType::Bool).then(|| Self {
            dtype,
            span: Span::of_mut(bytes),
            borrow: PhantomData,
        })
    }
}

/// Whether each of the caller's buffers has its output's type and size.
#[inline]
pub(super) fn fit(prepared: &PreparedSchedule, buffers: &[Option<OutputBuffer<'_>>]) -> bool {
    let graph = &prepared.stage.graph;
    buffers.iter().zip(&graph.outputs).all(|(buffer, &output)| {
        buffer.is_none_or(|buffer| {
            buffer.dtype == graph[output].dtype && buffer.span.bytes == graph[output].bytes()
        })
    })
}

/// Fills the frame's spans. An output that has one of `output_buffers` is given that, and nothing is allocated for it.
#[inline]
pub(super) fn bind(
    executor: &Executor,
    prepared: &PreparedSchedule,
    frame: &mut Frame,
    arguments: &[Input<'_>],
    output_buffers: &[Option<OutputBuffer<'_>>],
) -> Result<(), Failure> {
    frame.buffer_spans.clear();
    for (index, buffer) in prepared.schedule.buffers.iter().enumerate() {
        if let BufferKind::Output(position) = buffer.kind
            && buffer.memory == MemoryId::HOST
            && let Some(Some(given)) = output_buffers.get(position)
        {
            frame.buffer_spans.push(given.span);
            continue;
        }
        let span = match buffer.kind {
            BufferKind::Empty | BufferKind::Weight(_) => prepared.weights[index],
            BufferKind::Argument(position) => argument_span(executor, &arguments[position], buffer.memory)?,
            BufferKind::Output(_) | BufferKind::ArgumentCopy(_) | BufferKind::Arena => {
                let memory = executor.memory(buffer.memory);
                let allocated = match buffer.kind {
                    BufferKind::Arena => memory.allocate(buffer.bytes),
                    _ => memory.allocate_output(buffer.bytes),
                };
                let allocated = allocated.map_err(|fault| Failure::on(memory.owner, fault))?;
                let span = allocated.span();
                frame.allocations.push(Allocation {
                    buffer: index,
                    memory: allocated,
                });
                span
            }
        };
        frame.buffer_spans.push(span);
    }
    let Frame {
        buffer_spans,
        slot_spans,
        ..
    } = frame;
    slot_spans.clear();
    // `part` panics if an argument is smaller than the schedule says, which the guards rule out.
    slot_spans.extend(
        prepared
            .schedule
            .slots
            .iter()
            .map(|slot| buffer_spans[slot.buffer].part(slot.offset, slot.bytes)),
    );
    Ok(())
}

#[inline]
fn argument_span(executor: &Executor, argument: &Input<'_>, memory: MemoryId) -> Result<Span, Failure> {
    let span = match argument.tensor() {
        Some(tensor) => tensor.span_in(executor.memory(memory)),
        None if memory == MemoryId::HOST => argument.host_bytes().map(Span::of),
        None => None,
    };
    span.ok_or_else(|| {
        Error::input("a placeholder has no elements, so it can be planned for but not run").into()
    })
}

/// Appends the outputs of a finished run, with `None` for each that went into a buffer of the caller's, and gives the
/// arguments their new copies.
#[inline]
pub(super) fn hand_over(
    executor: &Executor,
    prepared: &PreparedSchedule,
    frame: &mut Frame,
    arguments: &[Input<'_>],
    outputs: &mut Tensors,
) {
    let (graph, first) = (&prepared.stage.graph, outputs.len());
    for _ in &graph.outputs {
        outputs.push(None);
    }
    let mut deliver = |position: usize, copy: Buffer| {
        let (dtype, shape) = (
            graph[graph.outputs[position]].dtype,
            &graph.output_shapes[position],
        );
        outputs[first + position]
            .get_or_insert_with(|| Tensor::without_copies(dtype, shape))
            .adopt(copy);
    };
    for alias in &prepared.schedule.aliases {
        let copy = arguments[alias.argument]
            .tensor()
            .and_then(|tensor| tensor.share(executor.memory(alias.memory)));
        deliver(
            alias.output,
            copy.expect("the guards hold that it is donated, and it was bound"),
        );
    }
    while let Some(Allocation { buffer, memory }) = frame.allocations.pop() {
        match prepared.schedule.buffers[buffer].kind {
            BufferKind::Output(position) => deliver(position, memory),
            BufferKind::ArgumentCopy(position) => {
                if let Some(tensor) = arguments[position].tensor() {
                    tensor.add_copy(memory);
                }
            }
            _ => {}
        }
    }
}
