//! Schedules: a decision as launches, copies and waits on the devices' queues, with a buffer assigned to every value.
//!
//! A schedule is plain data, made from a snapshot with no device. [`build`] writes it and [`check`] proves it safe to
//! run. The executor takes only a [`CheckedSchedule`], and its `unsafe` code rests on that proof.

mod arena;
mod buffers;
mod build;
mod check;
mod concurrent;
mod graphs;
mod interleave;
mod violation;
mod waits;

use std::ops::Range;

use placewise_program::graph::ValueId;
use placewise_providers::contract::EventId;
use smallvec::SmallVec;

pub(crate) use build::build;
pub(crate) use check::{CheckedSchedule, check};
#[cfg(test)]
pub(crate) use violation::Problem;

use crate::devices::{DeviceId, Link, Machine, MemoryId, PerMemory};

#[derive(Clone, Default)]
pub(crate) struct Schedule {
    pub ops: Vec<Op>,
    /// One for each of the decision's launches.
    pub launches: Vec<Launch>,
    /// What a call finds or allocates before the first op.
    pub buffers: Vec<BufferSpec>,
    /// The operands of all ops, as parts of the buffers.
    pub slots: Vec<Slot>,
    /// The outputs that end in the buffer of a donated argument.
    pub aliases: Vec<Alias>,
    /// The most bytes that a call has the engine hold in each memory.
    pub allocated_bytes: PerMemory<u64>,
}

#[derive(Clone, Debug)]
pub(crate) enum Op {
    Launch(usize),
    /// Independent launches, on several threads at once. All are done when it ends.
    Concurrent(Vec<usize>),
    /// Consecutive ops of one device, as a captured graph if their buffers are where they were before.
    Replay(Box<GraphOp>),
    Copy(CopyOp),
    /// A weight's upload on its device's copy queue. It starts after the device's earlier ops.
    Prefetch(CopyOp),
    /// The device's later ops wait for a prefetch. The host does not.
    WaitForEvent(DeviceId, EventId),
    /// Until the device's queue is idle.
    Wait(DeviceId),
}

#[derive(Clone, Debug)]
pub(crate) struct GraphOp {
    pub device: DeviceId,
    /// Launches, and prefetches with the waits for their events.
    pub ops: Vec<Op>,
    /// The buffers that they touch, but for the weights, which never move.
    pub buffers: Vec<usize>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct CopyOp {
    /// Its position among the plan's transfers.
    pub transfer: usize,
    pub value: ValueId,
    pub link: Link,
    /// Slots.
    pub from: usize,
    pub to: usize,
}

/// One run of one offer.
#[derive(Clone, Debug)]
pub(crate) struct Launch {
    pub device: DeviceId,
    /// The plan's step that it is, or is part of.
    pub step: usize,
    /// Its inputs, then its outputs, then its scratch.
    pub slots: Range<usize>,
    pub input_count: usize,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct BufferSpec {
    pub kind: BufferKind,
    pub memory: MemoryId,
    pub bytes: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum BufferKind {
    /// No memory: the scratch of the launches that need none.
    Empty,
    Weight(ValueId),
    /// The caller's own copy of this argument.
    Argument(usize),
    /// A new copy of this argument, which the caller's tensor keeps after the call.
    ArgumentCopy(usize),
    /// This output of the stage.
    Output(usize),
    /// Intermediate values and scratch, which share it over time.
    Arena,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Slot {
    pub buffer: usize,
    pub offset: usize,
    pub bytes: usize,
}

/// An output that takes over an argument's buffer.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Alias {
    pub output: usize,
    pub argument: usize,
    pub memory: MemoryId,
}

/// A memory that a schedule does not fit in.
pub(crate) struct Overflow {
    pub memory: MemoryId,
    pub needed_bytes: u64,
    pub capacity_bytes: u64,
}

impl Schedule {
    /// The device whose queue an op is on.
    #[inline]
    pub fn device_of(&self, op: &Op) -> DeviceId {
        match op {
            Op::Launch(launch) => self.launches[*launch].device,
            Op::Concurrent(launches) => self.launches[launches[0]].device,
            Op::Replay(graph) => graph.device,
            Op::Copy(copy) | Op::Prefetch(copy) => copy.link.device,
            Op::WaitForEvent(device, _) | Op::Wait(device) => *device,
        }
    }

    /// The slots that an op reads.
    fn reads(&self, op: &Op) -> SmallVec<[usize; 8]> {
        let launches = op.launches().flat_map(|launch| self.launches[launch].inputs());
        launches.chain(op.copies().map(|copy| copy.from)).collect()
    }

    /// The slots that an op writes, scratch included.
    fn writes(&self, op: &Op) -> SmallVec<[usize; 8]> {
        let launches = op.launches().map(|launch| &self.launches[launch]);
        let written = launches.flat_map(|launch| launch.outputs().start..launch.slots.end);
        written.chain(op.copies().map(|copy| copy.to)).collect()
    }

    /// Every copy, those in graphs included.
    pub fn copies(&self) -> impl Iterator<Item = &CopyOp> {
        self.ops.iter().flat_map(Op::copies)
    }

    pub fn memory_of(&self, slot: usize) -> MemoryId {
        self.buffers[self.slots[slot].buffer].memory
    }

    pub fn overflow(&self, machine: &Machine) -> Option<Overflow> {
        machine.memories.iter().find_map(|memory| {
            let (needed_bytes, capacity_bytes) = (self.allocated_bytes[memory.id], memory.capacity()?);
            (needed_bytes > capacity_bytes).then_some(Overflow {
                memory: memory.id,
                needed_bytes,
                capacity_bytes,
            })
        })
    }
}

impl Op {
    /// A graph's ops, or else this one alone.
    #[inline]
    pub fn parts(&self) -> &[Self] {
        match self {
            Self::Replay(graph) => &graph.ops,
            op => std::slice::from_ref(op),
        }
    }

    pub fn launches(&self) -> impl Iterator<Item = usize> {
        let launches = self.parts().iter().flat_map(|op| match op {
            Self::Launch(launch) => std::slice::from_ref(launch),
            Self::Concurrent(launches) => &launches[..],
            _ => &[],
        });
        launches.copied()
    }

    pub fn copies(&self) -> impl Iterator<Item = &CopyOp> {
        self.parts().iter().filter_map(|op| match op {
            Self::Copy(copy) | Self::Prefetch(copy) => Some(copy),
            _ => None,
        })
    }
}

impl CopyOp {
    /// The event that marks its end, if it is a prefetch.
    pub fn event(&self) -> EventId {
        EventId(self.transfer)
    }
}

impl Launch {
    #[inline]
    pub fn inputs(&self) -> Range<usize> {
        self.slots.start..self.slots.start + self.input_count
    }

    #[inline]
    pub fn outputs(&self) -> Range<usize> {
        self.slots.start + self.input_count..self.scratch()
    }

    #[inline]
    pub fn scratch(&self) -> usize {
        self.slots.end - 1
    }
}
