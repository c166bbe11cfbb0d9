//! Interleaves the devices' ops so that one thread keeps them all busy.
//!
//! Each device keeps the plan's order, so its memory is used as the plan counted it. A device that runs ahead is given
//! all that it can start before the thread does anything that blocks.

use std::collections::VecDeque;

use placewise_providers::contract::MemorySpace;
use rustc_hash::{FxHashMap, FxHashSet};

use super::concurrent::is_worth_a_thread;
use super::{Op, Schedule};
use crate::devices::{DeviceId, Direction, Machine, PerDevice};
use crate::planning::PricedOffer;

struct Interleaver<'a> {
    schedule: &'a Schedule,
    slots: &'a [usize],
    offers: &'a [PricedOffer],
    machine: &'a Machine,
    /// Each device's ops, with their positions in the plan's order.
    queues: PerDevice<VecDeque<(usize, Op)>>,
    /// The locations whose writers are still in those queues.
    unwritten: FxHashSet<usize>,
    /// The targets of copies that the host has not waited for, with their devices.
    in_flight: FxHashMap<usize, DeviceId>,
    ops: Vec<Op>,
}

/// What keeps the first op of a queue from being issued.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Obstacle {
    None,
    /// An input is on its way from this device.
    InFlight(DeviceId),
    Unwritten,
}

/// `slots` has the location behind each slot.
pub(super) fn devices(schedule: &mut Schedule, slots: &[usize], offers: &[PricedOffer], machine: &Machine) {
    let ops = std::mem::take(&mut schedule.ops);
    let mut interleaver = Interleaver {
        schedule,
        slots,
        offers,
        machine,
        queues: PerDevice::default(),
        unwritten: ops
            .iter()
            .flat_map(|op| schedule.writes(op))
            .map(|slot| slots[slot])
            .collect(),
        in_flight: FxHashMap::default(),
        ops: Vec::with_capacity(ops.len()),
    };
    for (position, op) in ops.into_iter().enumerate() {
        interleaver.queues[schedule.device_of(&op)].push_back((position, op));
    }
    while interleaver.step() {}
    schedule.ops = interleaver.ops;
}

impl Interleaver<'_> {
    /// Issues the most urgent op. False if none is left.
    fn step(&mut self) -> bool {
        let mut heads: Vec<_> = (self.machine.devices.iter())
            .filter_map(|device| {
                self.queues[device.id]
                    .front()
                    .map(|(position, op)| (*position, device.id, self.obstacle(op)))
            })
            .collect();
        heads.sort_unstable_by_key(|&(position, ..)| position);
        let awaited = heads.iter().find_map(|&(.., obstacle)| match obstacle {
            Obstacle::InFlight(device) => Some(device),
            _ => None,
        });
        let ready = heads.iter().filter(|&&(.., obstacle)| obstacle == Obstacle::None);
        let ready: Vec<_> = ready.map(|&(_, device, _)| device).collect();
        let launches: Vec<_> = ready
            .iter()
            .copied()
            .filter(|&device| self.blocking_launch(device).is_some())
            .collect();
        // More work for a device that is about to be waited for would only make that wait longer.
        if let Some(&device) = ready
            .iter()
            .find(|&&device| Some(device) != awaited && !self.blocks(device))
        {
            self.issue(device);
        } else if let Some(&first) = launches.first() {
            self.launch_together(first, &launches);
        } else if let Some(&device) = ready
            .iter()
            .find(|&&device| self.is_download(device) && awaited.is_none_or(|awaited| awaited == device))
        {
            self.issue(device);
        } else if let Some(device) = awaited {
            self.ops.push(Op::Wait(device));
            self.in_flight.retain(|_, sender| *sender != device);
        } else {
            return false;
        }
        true
    }

    fn obstacle(&self, op: &Op) -> Obstacle {
        let (reads, writes) = (self.schedule.reads(op), self.schedule.writes(op));
        // An update in place does not wait for itself.
        let is_other = |location: &usize| writes.iter().all(|&slot| self.slots[slot] != *location);
        let mut locations = reads.iter().map(|&slot| self.slots[slot]).filter(is_other);
        if locations
            .clone()
            .any(|location| self.unwritten.contains(&location))
        {
            return Obstacle::Unwritten;
        }
        let sender = locations.find_map(|location| self.in_flight.get(&location));
        sender.map_or(Obstacle::None, |&device| Obstacle::InFlight(device))
    }

    fn head(&self, device: DeviceId) -> Option<&Op> {
        self.queues[device].front().map(|(_, op)| op)
    }

    /// A large one holds the thread until the device has done its earlier work.
    fn is_download(&self, device: DeviceId) -> bool {
        matches!(self.head(device), Some(Op::Copy(copy)) if copy.link.direction != Direction::Upload)
    }

    /// A device's next op, if that is a launch which keeps a thread until it is done.
    fn blocking_launch(&self, device: DeviceId) -> Option<usize> {
        let &Op::Launch(launch) = self.head(device)? else {
            return None;
        };
        let offer = &self.offers[launch].offer;
        let is_queued = self.machine[device].provider.runs_ahead()
            && [offer.reads, offer.writes] == [MemorySpace::Device; 2];
        (!is_queued).then_some(launch)
    }

    fn blocks(&self, device: DeviceId) -> bool {
        self.is_download(device) || self.blocking_launch(device).is_some()
    }

    /// Runs the long ones among these devices' blocking launches on a thread each, once the short ones are out of the
    /// way. Devices that work in the host's memory share its cores, so they take turns.
    fn launch_together(&mut self, first: DeviceId, devices: &[DeviceId]) {
        let is_long = |device| {
            self.blocking_launch(device)
                .is_some_and(|launch| is_worth_a_thread(&self.offers[launch]))
        };
        let is_apart = |device: DeviceId| device == DeviceId::HOST || self.machine[device].has_own_memory();
        if devices.len() == 1 {
            return self.issue(first);
        }
        if let Some(&alone) = devices
            .iter()
            .find(|&&device| !is_long(device) || !is_apart(device))
        {
            return self.issue(alone);
        }
        let start = self.ops.len();
        for &device in devices {
            self.issue(device);
        }
        let launches = self.ops.split_off(start).iter().flat_map(Op::launches).collect();
        self.ops.push(Op::Concurrent(launches));
    }

    fn issue(&mut self, device: DeviceId) {
        let is_download = self.is_download(device);
        let Some((_, op)) = self.queues[device].pop_front() else {
            return;
        };
        for location in self.schedule.writes(&op).into_iter().map(|slot| self.slots[slot]) {
            self.unwritten.remove(&location);
            if is_download {
                self.in_flight.insert(location, device);
            }
        }
        self.ops.push(op);
    }
}
