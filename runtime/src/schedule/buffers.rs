//! Buffer assignment: finds when each value is live, and packs the intermediate ones into an arena in each memory.

use rustc_hash::{FxHashMap, FxHashSet};

use super::arena::{self, LiveInterval};
use super::{BufferKind, BufferSpec, Op, Schedule, Slot};
use crate::devices::{Machine, MemoryId, MemorySet, PerDevice};
use crate::memory::size_class;
use crate::planning::{PricedOffer, headroom};

/// One value in one memory, or one launch's scratch, before it is known where it lies. All but the arenas' become
/// buffers as they are.
pub(super) type Location = BufferSpec;

/// Fills a schedule's buffers and slots. `slots` has the location behind each slot.
pub(super) fn assign(schedule: &mut Schedule, locations: &[Location], slots: &[usize], machine: &Machine) {
    let mut assigned = Vec::with_capacity(locations.len());
    let mut with_arenas = MemorySet::EMPTY;
    for &location in locations {
        assigned.push(Slot {
            buffer: schedule.buffers.len(),
            offset: 0,
            bytes: location.bytes,
        });
        if location.kind == BufferKind::Arena {
            with_arenas.insert(location.memory);
        } else {
            add_buffer(schedule, location, machine);
        }
    }
    if !with_arenas.is_empty() {
        let mut intervals = live_intervals(schedule, locations, slots, machine);
        for memory in with_arenas.iter() {
            let is_here = |&index: &usize| {
                locations[index].kind == BufferKind::Arena && locations[index].memory == memory
            };
            let here: Vec<_> = (0..locations.len()).filter(is_here).collect();
            let mut own: Vec<_> = here.iter().map(|&index| intervals[index]).collect();
            let room = machine[memory].capacity().map_or(u64::MAX, |capacity| {
                (capacity - headroom(capacity)).saturating_sub(schedule.allocated_bytes[memory])
            });
            let layout = arena::pack(
                &mut own,
                room.try_into().unwrap_or(usize::MAX),
                machine[memory].largest_arena_bytes,
            );
            for (&index, interval) in here.iter().zip(own) {
                intervals[index] = interval;
            }
            for (index, place) in here.into_iter().zip(layout.places) {
                assigned[index].buffer = schedule.buffers.len() + place.block;
                assigned[index].offset = place.offset;
            }
            for bytes in layout.blocks {
                add_buffer(
                    schedule,
                    BufferSpec {
                        kind: BufferKind::Arena,
                        memory,
                        bytes,
                    },
                    machine,
                );
            }
        }
        delay_prefetches(schedule, |slot| intervals[slots[slot]].first);
    }
    schedule.slots = slots.iter().map(|&location| assigned[location]).collect();
}

/// Moves each prefetch to the time from which the arena has room for it.
fn delay_prefetches(schedule: &mut Schedule, first_time: impl Fn(usize) -> usize) {
    if !schedule.ops.iter().any(|op| matches!(op, Op::Prefetch(_))) {
        return;
    }
    let mut timed: Vec<_> = std::mem::take(&mut schedule.ops)
        .into_iter()
        .enumerate()
        .collect();
    timed.sort_by_key(|(time, op)| match op {
        Op::Prefetch(copy) => (first_time(copy.to), 0),
        _ => (*time, 1),
    });
    schedule.ops = timed.into_iter().map(|(_, op)| op).collect();
}

fn add_buffer(schedule: &mut Schedule, buffer: BufferSpec, machine: &Machine) {
    let is_allocated = match buffer.kind {
        BufferKind::Empty => false,
        // On the host these are the program's and the caller's own memory.
        BufferKind::Weight(_) | BufferKind::Argument(_) => buffer.memory != MemoryId::HOST,
        BufferKind::ArgumentCopy(_) | BufferKind::Output(_) | BufferKind::Arena => true,
    };
    if is_allocated {
        let bytes = size_class(buffer.bytes, machine[buffer.memory].limit.is_some());
        count(schedule, buffer.memory, bytes as u64);
    }
    schedule.buffers.push(buffer);
}

/// Counts what the offers' set-ups leave in memory, such as packed weights.
pub(super) fn count_setups(schedule: &mut Schedule, offers: &[PricedOffer], machine: &Machine) {
    let mut counted = FxHashSet::default();
    for priced in offers {
        for setup in &priced.offer.setups {
            if setup.resident_bytes > 0 && counted.insert((priced.device, setup.key)) {
                count(schedule, machine[priced.device].memory, setup.resident_bytes);
            }
        }
    }
}

fn count(schedule: &mut Schedule, memory: MemoryId, bytes: u64) {
    schedule.allocated_bytes[memory] = schedule.allocated_bytes[memory].saturating_add(bytes);
}

/// The first and last time at which each location is needed. Each op is one time.
fn live_intervals(
    schedule: &Schedule,
    locations: &[Location],
    slots: &[usize],
    machine: &Machine,
) -> Vec<LiveInterval> {
    let unused = |location: &Location| LiveInterval {
        bytes: location.bytes,
        first: usize::MAX,
        last: 0,
        needed: None,
    };
    let mut intervals: Vec<_> = locations.iter().map(unused).collect();
    // Going backwards, each device's next wait and each event's are known when a copy is reached.
    let (mut next_wait, mut event_waits) = (PerDevice::<usize>::default(), FxHashMap::default());
    for (time, op) in schedule.ops.iter().enumerate().rev() {
        let mut extend = |slot: usize, last: usize| {
            let interval = &mut intervals[slots[slot]];
            interval.first = time;
            interval.last = interval.last.max(last);
        };
        match op {
            Op::Wait(device) => next_wait[*device] = time,
            Op::WaitForEvent(_, event) => _ = event_waits.insert(*event, time),
            Op::Prefetch(copy) => {
                extend(copy.to, event_waits[&copy.event()]);
                intervals[slots[copy.to]].needed = Some(event_waits[&copy.event()]);
            }
            Op::Copy(copy) => {
                // A device orders the work on its own memory, but may touch the other end until it is waited for.
                let device = copy.link.device;
                let last = |memory| {
                    if memory == machine[device].memory {
                        time
                    } else {
                        next_wait[device]
                    }
                };
                extend(copy.from, last(copy.link.from));
                extend(copy.to, last(copy.link.to));
            }
            Op::Launch(_) | Op::Concurrent(_) | Op::Replay(_) => {
                for slot in op
                    .launches()
                    .flat_map(|launch| schedule.launches[launch].slots.clone())
                {
                    extend(slot, time);
                }
            }
        }
    }
    intervals
}
