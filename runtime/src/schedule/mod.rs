//! Schedules: a decision as launches, copies and waits on the devices' queues, with a buffer assigned to every value.
//!
//! A schedule is plain data, made from a snapshot with no device. [`build`] writes it and [`check`] proves it safe to
//! run. The executor takes only a [`CheckedSchedule`], and its `unsafe` code rests on that proof.

mod arena;
mod buffers;
mod build;
mod check;
mod concurrent;

use std::ops::Range;

use placewise_program::graph::ValueId;

pub(crate) use build::build;
#[cfg(test)]
pub(crate) use check::Problem;
pub(crate) use check::{CheckedSchedule, check};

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
    /// The most bytes that a call has the engine hold in each memory.
    pub allocated_bytes: PerMemory<u64>,
}

#[derive(Clone, Debug)]
pub(crate) enum Op {
    Launch(usize),
    /// Independent launches of the host, on several threads at once.
    Concurrent(Vec<usize>),
    /// Consecutive launches of one device, as a captured graph if their buffers are where they were before.
    Replay(Range<usize>),
    Copy(CopyOp),
    /// Until the device's queue is idle.
    Wait(DeviceId),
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
            Op::Replay(launches) => self.launches[launches.start].device,
            Op::Copy(copy) => copy.link.device,
            Op::Wait(device) => *device,
        }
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
    pub fn launches(&self) -> impl DoubleEndedIterator<Item = usize> {
        let (range, list) = match self {
            Self::Launch(launch) => (*launch..launch + 1, &[][..]),
            Self::Concurrent(launches) => (0..0, &launches[..]),
            Self::Replay(launches) => (launches.clone(), &[][..]),
            Self::Copy(_) | Self::Wait(_) => (0..0, &[][..]),
        };
        range.chain(list.iter().copied())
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
