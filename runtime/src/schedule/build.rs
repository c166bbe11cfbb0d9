//! Writes a decision's ops in order, with a wait wherever the host needs what a device is still sending.

use placewise_program::graph::{Origin, ValueId};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::buffers::{self, Location};
use super::{BufferKind, CopyOp, Launch, Op, Schedule, concurrent};
use crate::devices::{DeviceId, DeviceSet, MemoryId};
use crate::planning::{Decision, PlanningInput, PricedOffer, Proposal, Transfer};
use crate::tensor::Role;

/// The location that every launch without scratch is given.
const NO_SCRATCH: usize = 0;

/// Up to `concurrent_regions` independent launches of the host share one op.
pub(crate) fn build(input: PlanningInput<'_>, proposal: &Proposal, concurrent_regions: usize) -> Schedule {
    let graph = &input.stage.graph;
    let mut builder = Builder {
        input,
        decision: &proposal.placement.decision,
        schedule: Schedule::default(),
        locations: vec![Location {
            kind: BufferKind::Empty,
            memory: MemoryId::HOST,
            bytes: 0,
        }],
        locations_of: vec![SmallVec::new(); graph.values.len()],
        slots: Vec::new(),
        output_positions: graph.outputs.iter().copied().zip(0..).collect(),
        downloads: Vec::new(),
        busy: DeviceSet::EMPTY,
    };
    builder.write_ops(&proposal.offers);
    let Builder {
        mut schedule,
        locations,
        slots,
        ..
    } = builder;
    // Concurrent launches need their buffers at once, which the plan has not counted against a limit.
    if concurrent_regions > 1 && input.machine[MemoryId::HOST].limit.is_none() {
        concurrent::group(&mut schedule, &slots, &proposal.offers, concurrent_regions);
    }
    buffers::assign(&mut schedule, &locations, &slots, input.machine);
    buffers::count_setups(&mut schedule, &proposal.offers, input.machine);
    schedule
}

struct Builder<'a> {
    input: PlanningInput<'a>,
    decision: &'a Decision,
    /// Its buffers and slots are assigned later.
    schedule: Schedule,
    locations: Vec<Location>,
    /// For each value of the graph, its locations: one in each memory that it is ever in.
    locations_of: Vec<SmallVec<[usize; 2]>>,
    /// The location behind each slot.
    slots: Vec<usize>,
    output_positions: FxHashMap<ValueId, usize>,
    downloads: Vec<Download>,
    /// The devices with work that has not been waited for.
    busy: DeviceSet,
}

/// A copy whose target cannot be read until its device has been waited for.
struct Download {
    target: usize,
    device: DeviceId,
}

impl Builder<'_> {
    fn write_ops(&mut self, offers: &[PricedOffer]) {
        let mut transfers = self.decision.transfers.iter().enumerate().peekable();
        for (step, launches) in self.decision.steps.iter().enumerate() {
            while let Some((position, transfer)) = transfers.next_if(|(_, next)| next.before_step <= step) {
                self.copy(position, transfer);
            }
            for priced in &offers[launches.clone()] {
                self.add_launch(step, priced);
            }
            self.busy.insert(offers[launches.start].device);
            self.schedule.ops.push(match launches.len() {
                1 => Op::Launch(launches.start),
                _ => Op::Replay(launches.clone()),
            });
        }
        for (position, transfer) in transfers {
            self.copy(position, transfer);
        }
        for device in self.busy.without(DeviceId::HOST).iter() {
            self.wait(device);
        }
        // An output that is a constant has no elements, so no op writes it.
        let graph = &self.input.stage.graph;
        for (position, &output) in graph.outputs.iter().enumerate() {
            if graph[output].constant().is_some() {
                self.locations.push(Location {
                    kind: BufferKind::Output(position),
                    memory: MemoryId::HOST,
                    bytes: 0,
                });
            }
        }
    }

    fn copy(&mut self, position: usize, transfer: &Transfer) {
        let value = self.input.stage.values[transfer.value];
        let link = self
            .input
            .machine
            .link(transfer.from, transfer.to)
            .expect("a plan copies only over links");
        let source = self.read(value, transfer.from);
        let target = self.location(value, transfer.to);
        let (from, to) = (self.add_slot(source), self.add_slot(target));
        self.schedule.ops.push(Op::Copy(CopyOp {
            transfer: position,
            value,
            link,
            from,
            to,
        }));
        self.busy.insert(link.device);
        if transfer.to != self.input.machine[link.device].memory {
            self.downloads.push(Download {
                target,
                device: link.device,
            });
        }
    }

    fn add_launch(&mut self, step: usize, priced: &PricedOffer) {
        let PlanningInput { stage, machine, .. } = self.input;
        let (region, device, offer) = (priced.region(stage), &machine[priced.device], &priced.offer);
        let first = self.slots.len();
        for &input in &region.inputs {
            let is_weight = stage.graph[input].constant().is_some();
            let location = self.read(
                input,
                if is_weight {
                    device.memory
                } else {
                    device.resolve(offer.reads)
                },
            );
            self.add_slot(location);
        }
        for &output in &region.outputs {
            let location = self.location(output, device.resolve(offer.writes));
            self.add_slot(location);
        }
        if offer.scratch_bytes == 0 {
            self.add_slot(NO_SCRATCH);
        } else {
            self.add_slot(self.locations.len());
            self.locations.push(Location {
                kind: BufferKind::Arena,
                memory: device.memory,
                bytes: offer.scratch_bytes,
            });
        }
        let slots = first..self.slots.len();
        self.schedule.launches.push(Launch {
            device: device.id,
            step,
            slots,
            input_count: region.inputs.len(),
        });
    }

    fn add_slot(&mut self, location: usize) -> usize {
        self.slots.push(location);
        self.slots.len() - 1
    }

    /// A value's location, once it has arrived. The host waits for a device only here and at the end.
    fn read(&mut self, value: ValueId, memory: MemoryId) -> usize {
        let location = self.location(value, memory);
        if let Some(download) = self.downloads.iter().find(|download| download.target == location) {
            self.wait(download.device);
        }
        location
    }

    fn wait(&mut self, device: DeviceId) {
        self.schedule.ops.push(Op::Wait(device));
        self.downloads.retain(|download| download.device != device);
        self.busy = self.busy.without(device);
    }

    fn location(&mut self, value: ValueId, memory: MemoryId) -> usize {
        let mut known = self.locations_of[value.index()].iter().copied();
        if let Some(location) = known.find(|&location| self.locations[location].memory == memory) {
            return location;
        }
        let location = self.locations.len();
        let bytes = self.input.stage.graph[value].bytes();
        self.locations.push(Location {
            kind: self.kind_of(value, memory),
            memory,
            bytes,
        });
        self.locations_of[value.index()].push(location);
        location
    }

    fn kind_of(&self, value: ValueId, memory: MemoryId) -> BufferKind {
        let PlanningInput { stage, policy, .. } = self.input;
        let state_memory = self.decision.state_memory;
        match stage.graph[value].origin {
            Origin::Constant { .. } => BufferKind::Weight(value),
            Origin::Input(position) => {
                let argument = stage.spec.arguments[position];
                if argument.starts_in(state_memory).contains(memory) {
                    BufferKind::Argument(position)
                } else if argument.role == Role::Kept && !policy.is_frozen {
                    // A frozen engine keeps no copy: it would change the next call's guards, and so its plan.
                    BufferKind::ArgumentCopy(position)
                } else {
                    BufferKind::Arena
                }
            }
            Origin::Node(_) => match self.output_positions.get(&value) {
                Some(&position)
                    if stage.spec.goals[position]
                        .memory(state_memory)
                        .is_none_or(|goal| goal == memory) =>
                {
                    BufferKind::Output(position)
                }
                _ => BufferKind::Arena,
            },
        }
    }
}
