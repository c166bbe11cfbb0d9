//! Adds a wait wherever an op needs what a queue is still sending, and for each device at the end.

use placewise_providers::contract::EventId;

use super::{Op, Schedule};
use crate::devices::{DeviceId, DeviceSet, Direction, Machine};

/// A copy whose target cannot be read yet.
struct InFlight {
    target: usize,
    device: DeviceId,
    /// With none, the host must wait for the device.
    event: Option<EventId>,
}

#[derive(Default)]
struct Writer {
    ops: Vec<Op>,
    in_flight: Vec<InFlight>,
    /// The devices with work that has not been waited for.
    busy: DeviceSet,
}

/// `slots` has the location behind each slot.
pub(super) fn insert(schedule: &mut Schedule, slots: &[usize], machine: &Machine) {
    if schedule
        .ops
        .iter()
        .all(|op| schedule.device_of(op) == DeviceId::HOST && matches!(op, Op::Launch(_)))
    {
        return;
    }
    let mut writer = Writer::default();
    for op in std::mem::take(&mut schedule.ops) {
        for slot in schedule.reads(&op) {
            writer.wait_for_location(slots[slot]);
        }
        let device = schedule.device_of(&op);
        match &op {
            Op::Wait(_) => {
                writer.wait(device);
                continue;
            }
            // Each runs on a queue of its own, which nothing orders after its device's.
            Op::Concurrent(launches) => {
                for &launch in launches {
                    writer.wait(schedule.launches[launch].device);
                }
                writer.ops.push(op);
                continue;
            }
            Op::Prefetch(copy) => writer.in_flight.push(InFlight {
                target: slots[copy.to],
                device,
                event: Some(copy.event()),
            }),
            Op::Copy(copy) if copy.link.direction != Direction::Upload => {
                // A peer's earlier work may still be using the target's bytes.
                writer.wait(machine[copy.link.to].owner);
                writer.in_flight.push(InFlight {
                    target: slots[copy.to],
                    device,
                    event: None,
                });
            }
            _ => {}
        }
        writer.busy.insert(device);
        writer.ops.push(op);
    }
    while let Some(unread) = writer.in_flight.iter().find(|copy| copy.event.is_some()) {
        writer.wait_for_location(unread.target);
    }
    for device in writer.busy.iter() {
        writer.wait(device);
    }
    schedule.ops = writer.ops;
}

impl Writer {
    fn wait_for_location(&mut self, location: usize) {
        let Some(position) = self.in_flight.iter().position(|copy| copy.target == location) else {
            return;
        };
        let InFlight { device, event, .. } = self.in_flight.remove(position);
        match event {
            Some(event) => {
                self.ops.push(Op::WaitForEvent(device, event));
                self.busy.insert(device);
            }
            None => self.wait(device),
        }
    }

    /// The host's own launches are done when they return.
    fn wait(&mut self, device: DeviceId) {
        if device != DeviceId::HOST && self.busy.contains(device) {
            self.ops.push(Op::Wait(device));
            self.in_flight
                .retain(|copy| copy.device != device || copy.event.is_some());
            self.busy = self.busy.without(device);
        }
    }
}
