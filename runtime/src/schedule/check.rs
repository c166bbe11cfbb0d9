//! The schedule checker. It shares no logic with the builder: it runs the ops on symbols in place of bytes, keeping
//! track of which value each range of each buffer holds.
//!
//! A schedule that passes has these properties, whatever order its queues really work in:
//!
//! 1. Each slot lies inside its buffer, in the memory that its op works on, and has the size of its value. It is
//!    aligned, and is at offset 0 in a memory whose allocations cannot be divided.
//! 2. Each read finds the value that it wants, so no two live values overlap.
//! 3. A write overlaps no other operand of its op, and never touches a weight or the caller's argument. The one
//!    exception is an update in place of a donated argument, whose old value is gone from then on.
//! 4. Nothing conflicts with the far end of a copy until that copy's device has been waited for, nor with the target of
//!    a prefetch until its event has. A peer is idle when a copy to it starts.
//! 5. A graph waits for the events of its own prefetches, and for no other.
//! 6. At the end each device and event has been waited for, and each buffer that outlives the call holds its value.
//!
//! It takes from the provider contract that a queue works in order, that a prefetch starts after its queue's earlier
//! work, and that a launch is done with the host's memory when it returns.

use std::collections::BTreeMap;
use std::ops::{Deref, Range};

use placewise_program::graph::ValueId;
use placewise_providers::contract::{EventId, MemorySpace, Span};
use smallvec::SmallVec;

use super::violation::{Problem, Violation};
use super::{Alias, BufferKind, CopyOp, GraphOp, Op, Schedule, Slot};
use crate::devices::{DeviceId, DeviceSet, Direction, Machine, MemoryId};
use crate::planning::{LoweredStage, Proposal};

/// A schedule that has passed [`check`].
pub(crate) struct CheckedSchedule(Schedule);

impl Deref for CheckedSchedule {
    type Target = Schedule;

    #[inline]
    fn deref(&self) -> &Schedule {
        &self.0
    }
}

pub(crate) fn check(
    schedule: Schedule,
    stage: &LoweredStage,
    proposal: &Proposal,
    machine: &Machine,
) -> Result<CheckedSchedule, Violation> {
    let mut checker = Checker {
        schedule: &schedule,
        stage,
        proposal,
        machine,
        contents: BTreeMap::new(),
        overwritten: Vec::new(),
        in_flight: Vec::new(),
        busy: DeviceSet::EMPTY,
    };
    checker.start().map_err(|problem| Violation { op: 0, problem })?;
    for (position, op) in schedule.ops.iter().enumerate() {
        checker.step(op).map_err(|problem| Violation {
            op: position,
            problem,
        })?;
    }
    checker.finish().map_err(|problem| Violation {
        op: schedule.ops.len(),
        problem,
    })?;
    Ok(CheckedSchedule(schedule))
}

struct Checker<'a> {
    schedule: &'a Schedule,
    stage: &'a LoweredStage,
    proposal: &'a Proposal,
    machine: &'a Machine,
    /// The disjoint ranges that hold a whole value, by buffer and offset.
    contents: BTreeMap<(usize, usize), Stored>,
    /// The values that later writes have destroyed. They tell an overlap from a value that never arrived.
    overwritten: Vec<Stored>,
    in_flight: Vec<InFlight>,
    busy: DeviceSet,
}

#[derive(Clone, Copy, PartialEq, Eq)]
struct Stored {
    slot: Slot,
    value: ValueId,
}

/// The end of a queued copy that lies outside its device's own memory, or the target of a prefetch.
struct InFlight {
    device: DeviceId,
    /// A prefetch ends with its event, and any other copy with a wait for its device.
    event: Option<EventId>,
    slot: Slot,
    is_written: bool,
}

/// What one op reads and writes. A write with no value is scratch.
#[derive(Default)]
struct Accesses {
    reads: SmallVec<[Stored; 8]>,
    writes: SmallVec<[(Slot, Option<ValueId>); 4]>,
    /// The donated arguments among the writes.
    updated: SmallVec<[Slot; 1]>,
}

/// An empty value takes a byte, since a custom provider is given a whole buffer for it.
fn range(slot: Slot) -> Range<usize> {
    slot.offset..slot.offset + slot.bytes.max(1)
}

fn overlap(a: Slot, b: Slot) -> bool {
    a.buffer == b.buffer && range(a).start < range(b).end && range(b).start < range(a).end
}

fn require(holds: bool, problem: Problem) -> Result<(), Problem> {
    if holds { Ok(()) } else { Err(problem) }
}

impl Checker<'_> {
    /// Fills the buffers that hold a value before the first op.
    fn start(&mut self) -> Result<(), Problem> {
        let (graph, state_memory) = (&self.stage.graph, self.proposal.placement.decision.state_memory);
        for (index, buffer) in self.schedule.buffers.iter().enumerate() {
            let slot = Slot {
                buffer: index,
                offset: 0,
                bytes: buffer.bytes,
            };
            let (value, is_there) = match buffer.kind {
                BufferKind::Weight(value) => (value, graph[value].constant().is_some()),
                BufferKind::Argument(position) => {
                    let starts_in = self.stage.spec.arguments[position].starts_in(state_memory);
                    (graph.inputs[position], starts_in.contains(buffer.memory))
                }
                // A value with no elements needs no writing.
                BufferKind::Output(position) if buffer.bytes == 0 => (graph.outputs[position], true),
                _ => continue,
            };
            require(
                is_there && buffer.bytes == graph[value].bytes(),
                Problem::Misplaced(slot),
            )?;
            self.contents.insert((index, 0), Stored { slot, value });
        }
        Ok(())
    }

    fn step(&mut self, op: &Op) -> Result<(), Problem> {
        let device = self.schedule.device_of(op);
        let was_busy = self.busy.without(DeviceId::HOST);
        if !matches!(op, Op::Concurrent(_)) {
            self.busy.insert(device);
        }
        match op {
            Op::Launch(launch) => self.launch_together(&[*launch]),
            Op::Concurrent(launches) => {
                let mut devices = launches
                    .iter()
                    .map(|&launch| self.schedule.launches[launch].device);
                match devices.find(|&device| was_busy.contains(device)) {
                    Some(busy) => Err(Problem::MissingWait(busy)),
                    None => self.launch_together(launches),
                }
            }
            Op::Replay(graph) => self.replay(graph),
            Op::Copy(copy) => {
                let peer = self.machine[copy.link.to].owner;
                require(
                    copy.link.direction != Direction::ToPeer || !was_busy.contains(peer),
                    Problem::MissingWait(peer),
                )?;
                self.copy(copy)
            }
            Op::Prefetch(copy) => self.prefetch(copy),
            Op::WaitForEvent(_, event) => {
                let position = self.prefetch_with(device, *event);
                self.in_flight
                    .remove(position.ok_or(Problem::Malformed("an event has no prefetch"))?);
                Ok(())
            }
            Op::Wait(_) => {
                self.in_flight
                    .retain(|access| access.device != device || access.event.is_some());
                self.busy = self.busy.without(device);
                Ok(())
            }
        }
    }

    fn replay(&mut self, graph: &GraphOp) -> Result<(), Problem> {
        let mut own_events = Vec::new();
        for op in &graph.ops {
            let is_capturable = match op {
                Op::Launch(launch) => {
                    let offer = &self.proposal.offers[*launch].offer;
                    offer.is_capturable && [offer.reads, offer.writes] == [MemorySpace::Device; 2]
                }
                Op::Prefetch(copy) => {
                    own_events.push(copy.event());
                    true
                }
                Op::WaitForEvent(_, event) => own_events.contains(event),
                _ => false,
            };
            let is_own = is_capturable && self.schedule.device_of(op) == graph.device;
            require(
                is_own,
                Problem::Malformed("a graph has an op that cannot be captured"),
            )?;
            // A graph is replayed if the buffers that it lists are where they were.
            let launches = op
                .launches()
                .flat_map(|launch| self.schedule.launches[launch].slots.clone());
            for slot in launches.chain(op.copies().flat_map(|copy| [copy.from, copy.to])) {
                let buffer = self.schedule.slots[slot].buffer;
                let never_moves = matches!(self.schedule.buffers[buffer].kind, BufferKind::Weight(_));
                require(
                    never_moves || graph.buffers.contains(&buffer),
                    Problem::Malformed("a graph leaves out a buffer"),
                )?;
            }
            self.step(op)?;
        }
        match own_events
            .into_iter()
            .find(|&event| self.prefetch_with(graph.device, event).is_some())
        {
            Some(event) => Err(Problem::MissingEvent(event)),
            None => Ok(()),
        }
    }

    fn prefetch_with(&self, device: DeviceId, event: EventId) -> Option<usize> {
        self.in_flight
            .iter()
            .position(|access| access.device == device && access.event == Some(event))
    }

    fn prefetch(&mut self, copy: &CopyOp) -> Result<(), Problem> {
        let device = copy.link.device;
        let source = self.schedule.buffers[self.schedule.slots[copy.from].buffer].kind;
        let is_of_a_weight =
            copy.link.direction == Direction::Upload && matches!(source, BufferKind::Weight(_));
        require(
            is_of_a_weight,
            Problem::Malformed("a prefetch is no upload of a weight"),
        )?;
        require(
            self.prefetch_with(device, copy.event()).is_none(),
            Problem::MissingEvent(copy.event()),
        )?;
        self.copy(copy)?;
        self.in_flight.push(InFlight {
            device,
            event: Some(copy.event()),
            slot: self.schedule.slots[copy.to],
            is_written: true,
        });
        Ok(())
    }

    fn launch_together(&mut self, launches: &[usize]) -> Result<(), Problem> {
        let mut accesses = Accesses::default();
        for &index in launches {
            let (launch, priced) = (&self.schedule.launches[index], &self.proposal.offers[index]);
            let (region, device, offer) = (
                priced.region(self.stage),
                &self.machine[priced.device],
                &priced.offer,
            );
            let is_the_offer = launch.device == device.id
                && launch.inputs().len() == region.inputs.len()
                && launch.outputs().len() == region.outputs.len();
            require(
                is_the_offer,
                Problem::Malformed("a launch does not match its offer"),
            )?;
            for (slot, &value) in launch.inputs().zip(&region.inputs) {
                let is_weight = self.stage.graph[value].constant().is_some();
                let memory = if is_weight {
                    device.memory
                } else {
                    device.resolve(offer.reads)
                };
                accesses.reads.push(Stored {
                    slot: self.slot_for(slot, value, memory)?,
                    value,
                });
            }
            let slots = &self.schedule.slots;
            if offer.is_in_place && slots[launch.inputs().start] == slots[launch.outputs().start] {
                let data = accesses.reads.remove(accesses.reads.len() - region.inputs.len());
                self.check_holds(data)?;
                accesses.updated.push(data.slot);
                require(
                    self.stage.graph.donated.contains(&data.value),
                    Problem::ReadOnly(data.slot),
                )?;
            }
            for (slot, &value) in launch.outputs().zip(&region.outputs) {
                accesses.writes.push((
                    self.slot_for(slot, value, device.resolve(offer.writes))?,
                    Some(value),
                ));
            }
            if offer.scratch_bytes > 0 {
                accesses.writes.push((
                    self.slot(launch.scratch(), offer.scratch_bytes, device.memory)?,
                    None,
                ));
            }
        }
        self.apply(&accesses)
    }

    fn copy(&mut self, copy: &CopyOp) -> Result<(), Problem> {
        let CopyOp { value, link, .. } = *copy;
        require(
            self.machine.link(link.from, link.to) == Some(link),
            Problem::Malformed("a copy has no link"),
        )?;
        let from = self.slot_for(copy.from, value, link.from)?;
        let to = self.slot_for(copy.to, value, link.to)?;
        let mut accesses = Accesses::default();
        accesses.reads.push(Stored { slot: from, value });
        accesses.writes.push((to, Some(value)));
        self.apply(&accesses)?;
        let own_memory = self.machine[link.device].memory;
        if link.from != own_memory && (!self.is_read_only(from) || self.stage.graph.donated.contains(&value))
        {
            self.in_flight.push(InFlight {
                device: link.device,
                event: None,
                slot: from,
                is_written: false,
            });
        }
        if link.to != own_memory {
            self.in_flight.push(InFlight {
                device: link.device,
                event: None,
                slot: to,
                is_written: true,
            });
        }
        Ok(())
    }

    fn slot_for(&self, index: usize, value: ValueId, memory: MemoryId) -> Result<Slot, Problem> {
        self.slot(index, self.stage.graph[value].bytes(), memory)
    }

    fn slot(&self, index: usize, bytes: usize, memory: MemoryId) -> Result<Slot, Problem> {
        let slot = self.schedule.slots[index];
        let buffer = self.schedule.buffers[slot.buffer];
        let is_divisible = buffer.bytes <= self.machine[buffer.memory].largest_arena_bytes;
        require(slot.offset == 0 || is_divisible, Problem::ForbiddenOffset(slot))?;
        let is_inside = slot
            .offset
            .checked_add(slot.bytes)
            .is_some_and(|end| end <= buffer.bytes);
        let is_aligned = slot.offset.is_multiple_of(Span::ALIGNMENT);
        require(
            is_inside && is_aligned && buffer.memory == memory && slot.bytes == bytes,
            Problem::Misplaced(slot),
        )?;
        Ok(slot)
    }

    fn is_read_only(&self, slot: Slot) -> bool {
        let kind = self.schedule.buffers[slot.buffer].kind;
        matches!(
            kind,
            BufferKind::Empty | BufferKind::Weight(_) | BufferKind::Argument(_)
        )
    }

    /// The accesses happen at once, in no known order.
    fn apply(&mut self, accesses: &Accesses) -> Result<(), Problem> {
        for &read in &accesses.reads {
            self.check_not_in_flight(read.slot, false)?;
            self.check_holds(read)?;
        }
        for (position, &(slot, value)) in accesses.writes.iter().enumerate() {
            require(
                !self.is_read_only(slot) || accesses.updated.contains(&slot),
                Problem::ReadOnly(slot),
            )?;
            let reads = accesses.reads.iter().map(|read| read.slot);
            let mut others = reads.chain(accesses.writes[..position].iter().map(|&(other, _)| other));
            require(!others.any(|other| overlap(slot, other)), Problem::Overlap(slot))?;
            self.check_not_in_flight(slot, true)?;
            self.write(slot, value);
        }
        Ok(())
    }

    fn check_not_in_flight(&self, slot: Slot, is_written: bool) -> Result<(), Problem> {
        let conflicts = |access: &&InFlight| (is_written || access.is_written) && overlap(access.slot, slot);
        match self.in_flight.iter().find(conflicts) {
            Some(access) => Err(access
                .event
                .map_or(Problem::MissingWait(access.device), Problem::MissingEvent)),
            None => Ok(()),
        }
    }

    fn check_holds(&self, wanted: Stored) -> Result<(), Problem> {
        if self.contents.get(&(wanted.slot.buffer, wanted.slot.offset)) == Some(&wanted) {
            Ok(())
        } else if self.overwritten.contains(&wanted) {
            Err(Problem::Overlap(wanted.slot))
        } else {
            Err(Problem::StaleRead(wanted.slot))
        }
    }

    fn write(&mut self, slot: Slot, value: Option<ValueId>) {
        let starting_before_its_end = (slot.buffer, 0)..(slot.buffer, range(slot).end);
        while let Some((&key, &stored)) = self.contents.range(starting_before_its_end.clone()).next_back()
            && overlap(stored.slot, slot)
        {
            self.contents.remove(&key);
            self.overwritten.push(stored);
        }
        if let Some(value) = value {
            self.contents
                .insert((slot.buffer, slot.offset), Stored { slot, value });
        }
    }

    fn finish(&self) -> Result<(), Problem> {
        if let Some(event) = self.in_flight.iter().find_map(|access| access.event) {
            return Err(Problem::MissingEvent(event));
        }
        if let Some(device) = self.busy.without(DeviceId::HOST).iter().next() {
            return Err(Problem::MissingWait(device));
        }
        let (graph, state_memory) = (&self.stage.graph, self.proposal.placement.decision.state_memory);
        let mut is_delivered: SmallVec<[bool; 16]> = smallvec::smallvec![false; graph.outputs.len()];
        for (index, buffer) in self.schedule.buffers.iter().enumerate() {
            let is_alias = |alias: &&Alias| {
                buffer.kind == BufferKind::Argument(alias.argument) && buffer.memory == alias.memory
            };
            let alias = self.schedule.aliases.iter().find(is_alias);
            let value = match alias.map_or(buffer.kind, |alias| BufferKind::Output(alias.output)) {
                BufferKind::ArgumentCopy(position) => graph.inputs[position],
                BufferKind::Output(position) => {
                    let goal = self.stage.spec.goals[position].memory(state_memory);
                    is_delivered[position] |=
                        buffer.bytes == 0 || goal.is_none_or(|goal| goal == buffer.memory);
                    graph.outputs[position]
                }
                _ => continue,
            };
            self.check_holds(Stored {
                slot: Slot {
                    buffer: index,
                    offset: 0,
                    bytes: buffer.bytes,
                },
                value,
            })?;
        }
        require(
            !is_delivered.contains(&false),
            Problem::Malformed("an output does not reach its memory"),
        )
    }
}
