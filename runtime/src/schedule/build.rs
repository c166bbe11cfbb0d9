//! Writes a decision's launches and copies in the plan's order, and takes them through the passes that finish a schedule.

use placewise_program::graph::{Origin, ValueId};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::buffers::{self, Location};
use super::{Alias, BufferKind, CopyOp, Launch, Op, Schedule, concurrent, graphs, interleave, waits};
use crate::devices::MemoryId;
use crate::planning::{Decision, PlanningInput, PricedOffer, Proposal, Transfer, Transferred};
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
        concurrent_regions,
        output_positions: graph.outputs.iter().copied().zip(0..).collect(),
    };
    builder.write_ops(&proposal.offers);
    let Builder {
        mut schedule,
        locations,
        slots,
        ..
    } = builder;
    if proposal.placement.decision.is_concurrent {
        interleave::devices(&mut schedule, &slots, &proposal.offers, input.machine);
    }
    waits::insert(&mut schedule, &slots, input.machine);
    // Concurrent launches need their buffers at once, which the plan has not counted against a limit.
    if concurrent_regions > 1 && input.machine[MemoryId::HOST].limit.is_none() {
        concurrent::group(&mut schedule, &slots, &proposal.offers, concurrent_regions);
    }
    buffers::count_setups(&mut schedule, &proposal.offers, input.machine);
    buffers::assign(&mut schedule, &locations, &slots, input.machine);
    graphs::group(&mut schedule, input, proposal);
    schedule
}

struct Builder<'a> {
    input: PlanningInput<'a>,
    decision: &'a Decision,
    /// Its buffers and slots are assigned later.
    schedule: Schedule,
    locations: Vec<Location>,
    /// For each value of the graph, its locations. A value that is evicted and comes back has a new one.
    locations_of: Vec<SmallVec<[usize; 2]>>,
    /// The location behind each slot.
    slots: Vec<usize>,
    output_positions: FxHashMap<ValueId, usize>,
    concurrent_regions: usize,
}

impl Builder<'_> {
    fn write_ops(&mut self, offers: &[PricedOffer]) {
        let mut transfers = self.decision.transfers.iter().enumerate().peekable();
        for (step, launches) in self.decision.steps.iter().enumerate() {
            while let Some((position, transfer)) = transfers.next_if(|(_, next)| next.before_step <= step) {
                self.copy(position, transfer);
            }
            for launch in launches.clone() {
                self.add_launch(step, &offers[launch]);
                self.schedule.ops.push(Op::Launch(launch));
            }
        }
        for (position, transfer) in transfers {
            self.copy(position, transfer);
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
        let PlanningInput { stage, machine, .. } = self.input;
        let link = machine
            .link(transfer.from, transfer.to)
            .expect("a plan copies only over links");
        let value = match transfer.value {
            Transferred::Value(position) => stage.values[position],
            // A nearby shape may have fewer weights.
            Transferred::StreamedWeight(position) if position < stage.weights().len() => {
                stage.weights()[position]
            }
            Transferred::StreamedWeight(_) | Transferred::ResidentWeight => return,
        };
        let is_weight = stage.graph[value].constant().is_some();
        let source = self.location(value, transfer.from);
        let is_back = self.latest(value, transfer.to).is_some();
        let kind = if is_weight || is_back {
            BufferKind::Arena
        } else {
            self.kind_of(value, transfer.to)
        };
        let target = self.add_location(value, transfer.to, kind);
        let copy = CopyOp {
            transfer: position,
            value,
            link,
            from: self.add_slot(source),
            to: self.add_slot(target),
        };
        let is_prefetch = is_weight && transfer.from == MemoryId::HOST && stage.bytes(value) > 0;
        self.schedule.ops.push(if is_prefetch {
            Op::Prefetch(copy)
        } else {
            Op::Copy(copy)
        });
    }

    fn add_launch(&mut self, step: usize, priced: &PricedOffer) {
        let PlanningInput { stage, machine, .. } = self.input;
        let (region, device, offer) = (priced.region(stage), &machine[priced.device], &priced.offer);
        let first = self.slots.len();
        for &input in &region.inputs {
            let is_weight = stage.graph[input].constant().is_some();
            let location = self.location(
                input,
                if is_weight {
                    device.memory
                } else {
                    device.resolve(offer.reads)
                },
            );
            self.add_slot(location);
        }
        if offer.is_in_place {
            self.alias(priced, self.slots[first]);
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

    /// Gives an update's output the location of its data, if that is the donated argument itself, the output may end
    /// there, and the plan is done with the argument.
    fn alias(&mut self, priced: &PricedOffer, location: usize) {
        let (stage, Location { kind, memory, .. }) = (self.input.stage, self.locations[location]);
        let (data, result) = (priced.region(stage).inputs[0], priced.region(stage).outputs[0]);
        let (BufferKind::Argument(argument), BufferKind::Output(output)) =
            (kind, self.kind_of(result, memory))
        else {
            return;
        };
        let is_copied =
            |transfer: &Transfer| transfer.value == Transferred::Value(argument) && transfer.from == memory;
        let reads = |launch: &usize| {
            let regions = &stage.regions[self.decision.launches[*launch].regions.clone()];
            regions.iter().any(|region| region.inputs.contains(&data))
        };
        // Launches that run at once are ordered only by what they write.
        let own = self.schedule.launches.len();
        let runs_at_once = self.concurrent_regions > 1 || self.decision.is_concurrent;
        let first_rival = if runs_at_once { 0 } else { own };
        let is_read_later = (first_rival..self.decision.launches.len())
            .filter(|&launch| launch != own)
            .any(|launch| reads(&launch));
        if !is_read_later && !self.decision.transfers.iter().any(is_copied) {
            self.locations_of[result.index()].push(location);
            self.schedule.aliases.push(Alias {
                output,
                argument,
                memory,
            });
        }
    }

    fn add_slot(&mut self, location: usize) -> usize {
        self.slots.push(location);
        self.slots.len() - 1
    }

    fn latest(&self, value: ValueId, memory: MemoryId) -> Option<usize> {
        let mut known = self.locations_of[value.index()].iter().copied();
        known.rfind(|&location| self.locations[location].memory == memory)
    }

    fn location(&mut self, value: ValueId, memory: MemoryId) -> usize {
        self.latest(value, memory)
            .unwrap_or_else(|| self.add_location(value, memory, self.kind_of(value, memory)))
    }

    fn add_location(&mut self, value: ValueId, memory: MemoryId, kind: BufferKind) -> usize {
        let location = self.locations.len();
        let bytes = self.input.stage.graph[value].bytes();
        self.locations.push(Location { kind, memory, bytes });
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
