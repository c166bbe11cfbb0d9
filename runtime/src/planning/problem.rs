//! Builds the planner's problem for a stage: its devices, memories, links, values, regions and candidates.

use placewise_placement::{
    self as planner, Candidate, CandidateId, Cost, CostSource, Guard, Lifetime, Name, Preparation, Problem,
    ProblemBuilder, RegionId, SetupId, ValueId,
};
use placewise_program::graph;
use placewise_program::region::Region;
use placewise_providers::contract::{Assumption, MemorySpace, Precision};
use rustc_hash::FxHashMap;

use super::links::straight_links;
use super::overlap::{has_branches_to_overlap, headroom, is_too_small, may_bind, streamable_weights};
use super::setups::{SetupTarget, SharedSetups};
use super::{CALL_NS, Candidates, DoneSetups, Goal, PlanningInput, PricedOffer, region_name};
use crate::devices::{DeviceId, Direction, MemoryId, MemorySet, MemorySnapshot, PerDevice, PerMemory};
use crate::error::{Error, ErrorKind, Result};
use crate::tensor::Role;

const IS_LISTED: &str = "a device that made an offer is in the problem, with its memory";

/// A problem that is being built. Its first candidates are the priced offers, in order, and the rest are graphs.
///
/// It has only the devices that were asked for offers, so the planner's ids are not the engine's.
pub(super) struct StageProblem<'a> {
    pub input: PlanningInput<'a>,
    pub candidates: &'a Candidates,
    pub done: &'a DoneSetups,
    pub builder: ProblemBuilder,
    device_ids: PerDevice<Option<planner::DeviceId>>,
    /// The engine's id for each of the problem's memories.
    pub memories: Vec<MemoryId>,
    pub state_memory: MemoryId,
    /// For each graph candidate, the offers that it replays.
    pub graphs: Vec<Vec<usize>>,
    /// For each offer, the one-off cost that is left to pay for it.
    pub unpaid_ns: Vec<u64>,
    /// Whether any memory may be too small.
    pub has_capacity: bool,
    /// The devices' memories that are too small for the whole stage. If there is one, values can be evicted.
    too_small: MemorySet,
    /// Whether devices and links work at once. Such a problem has no graph candidates: the schedule captures what it can.
    pub is_concurrent: bool,
    /// The weights that can stream, as positions among the stage's. They are the problem's last values.
    pub streamable: Vec<usize>,
    weight_ids: FxHashMap<graph::ValueId, ValueId>,
    /// For each memory, a set-up whose resident bytes stand for the alignment and holes of its arena, which the
    /// planner does not count.
    pub paddings: PerMemory<Option<SetupId>>,
}

impl<'a> StageProblem<'a> {
    pub fn new(
        input: PlanningInput<'a>,
        candidates: &'a Candidates,
        done: &'a DoneSetups,
        margins: &PerMemory<u64>,
    ) -> Result<Self> {
        let mut builder = Problem::builder();
        builder.reserve(
            input.stage.regions.len(),
            input.stage.values.len(),
            candidates.offers.len(),
        );
        builder.set_expected_calls(input.policy.expected_calls);
        let memories = candidates
            .devices
            .iter()
            .map(|&device| &input.machine[input.machine[device].memory]);
        let too_small: MemorySet = memories
            .filter(|memory| memory.id != MemoryId::HOST && may_bind(input, memory))
            .filter(|memory| is_too_small(input.stage, candidates, memory, margins[memory.id]))
            .map(|memory| memory.id)
            .collect();
        let saved = input.stage.saved.as_ref().and_then(|saved| saved.is_concurrent());
        let is_concurrent =
            !too_small.is_empty() || saved.unwrap_or_else(|| has_branches_to_overlap(input, candidates));
        builder.set_concurrent(is_concurrent);
        let mut problem = Self {
            input,
            candidates,
            done,
            builder,
            device_ids: PerDevice::default(),
            memories: vec![MemoryId::HOST],
            state_memory: MemoryId::HOST,
            graphs: Vec::new(),
            unpaid_ns: Vec::with_capacity(candidates.offers.len()),
            has_capacity: false,
            too_small,
            is_concurrent,
            streamable: streamable_weights(input, too_small),
            weight_ids: FxHashMap::default(),
            paddings: PerMemory::default(),
        };
        problem.add_machine(margins);
        problem.check_memories()?;
        problem.add_program();
        let mut setups = SharedSetups::new(input, done);
        for priced in &candidates.offers {
            problem.add_candidate(priced, &mut setups);
        }
        problem.add_pins()?;
        problem.set_state_memory(MemoryId::HOST);
        Ok(problem)
    }

    /// The planner's id for a device, if it was asked for offers.
    pub fn device_id(&self, device: DeviceId) -> Option<planner::DeviceId> {
        self.device_ids[device]
    }

    pub fn memory_id(&self, memory: MemoryId) -> Option<planner::MemoryId> {
        self.memories
            .iter()
            .position(|&listed| listed == memory)
            .map(planner::MemoryId::new)
    }

    /// A candidate on an offer's device, which reads and writes where the offer does.
    pub fn place_like(&self, priced: &PricedOffer, candidate: Candidate) -> Candidate {
        let device = &self.input.machine[priced.device];
        let memory = |space| self.memory_id(device.resolve(space)).expect(IS_LISTED);
        candidate
            .on(
                self.device_id(device.id).expect(IS_LISTED),
                memory(priced.offer.reads),
            )
            .writing(memory(priced.offer.writes))
    }

    pub fn candidate_mut(&mut self, offer: usize) -> &mut Candidate {
        self.builder.candidate_mut(CandidateId::new(offer))
    }

    fn add_machine(&mut self, margins: &PerMemory<u64>) {
        let machine = self.input.machine;
        self.device_ids[DeviceId::HOST] = Some(planner::DeviceId::HOST);
        self.add_capacity(&machine[MemoryId::HOST], planner::MemoryId::HOST, margins);
        for &device in &self.candidates.devices[1..] {
            let device = &machine[device];
            let mut memory = planner::MemoryId::HOST;
            if device.has_own_memory() {
                memory = self.builder.add_memory(planner::Memory::new(device.name.clone()));
                self.memories.push(device.memory);
                self.add_capacity(&machine[device.memory], memory, margins);
            }
            let added = self
                .builder
                .add_device(planner::Device::new(device.name.clone(), memory));
            self.device_ids[device.id] = Some(added);
        }
        self.add_links();
    }

    fn add_links(&mut self) {
        let (machine, is_pinned) = (self.input.machine, self.is_mostly_pinned());
        for link in machine.links() {
            let (Some(from), Some(to)) = (self.memory_id(link.from), self.memory_id(link.to)) else {
                continue;
            };
            // A copy takes its turn in its device's queue, and the host stages an upload.
            let occupied: planner::MemorySet = match link.direction {
                _ if !self.is_concurrent => planner::MemorySet::EMPTY,
                Direction::Upload | Direction::ToPeer => [from, to].into(),
                Direction::Download => from.into(),
            };
            for straight in straight_links(machine.curve(link, is_pinned), from, to) {
                self.builder.add_link(straight.occupying(occupied));
            }
            if self.too_small.contains(link.to)
                && link.direction == Direction::Upload
                && machine[link.device].provider.has_copy_queue()
            {
                for straight in straight_links(machine.curve(link, true), from, to) {
                    self.builder.add_link(straight.for_weights_only());
                }
            }
        }
    }

    /// Whether most of the bytes that start on the host alone are pinned. One link serves all values, so they decide
    /// which of its curves is priced.
    fn is_mostly_pinned(&self) -> bool {
        let stage = self.input.stage;
        let (mut pinned, mut pageable) = (0u64, 0u64);
        for (argument, value) in stage.arguments() {
            if argument.residency == MemorySet::only(MemoryId::HOST) {
                let total = if argument.is_pinned {
                    &mut pinned
                } else {
                    &mut pageable
                };
                *total = total.saturating_add(stage.bytes(value));
            }
        }
        pinned > pageable
    }

    fn add_capacity(&mut self, memory: &MemorySnapshot, id: planner::MemoryId, margins: &PerMemory<u64>) {
        let (stage, graph) = (self.input.stage, &self.input.stage.graph);
        let capacity = if memory.id == MemoryId::HOST {
            let Some(limit) = memory.limit else { return };
            // The planner counts the caller's inputs and the weights that can stream, which the engine does not allocate.
            let weights = self.streamable.iter().map(|&position| &stage.weights()[position]);
            let inputs: usize = graph
                .inputs
                .iter()
                .chain(weights)
                .map(|&input| graph[input].bytes())
                .sum();
            self.builder.memory_mut(id).exempt_bytes = inputs as u64;
            Some(limit.saturating_add(inputs as u64))
        } else {
            // A capacity makes the problem harder, so one that is far from binding is left out.
            if may_bind(self.input, memory) {
                memory.capacity()
            } else {
                memory.limit
            }
        };
        self.builder.memory_mut(id).capacity_bytes = capacity;
        self.has_capacity |= capacity.is_some();
        let spare = capacity
            .filter(|_| self.too_small.contains(memory.id))
            .map_or(0, |capacity| 2 * headroom(capacity));
        let padding = planner::Setup::new("padding between values", 0);
        let padding = padding.with_resident(id, margins[memory.id].saturating_add(spare));
        self.paddings[memory.id] = Some(self.builder.add_setup(padding));
    }

    /// Another thread may have disabled a device since the stage was lowered.
    fn check_memories(&self) -> Result<()> {
        let spec = &self.input.stage.spec;
        let is_listed = |memory| self.memories.contains(&memory);
        let has_arguments = spec
            .arguments
            .iter()
            .all(|argument| argument.starts_in(MemoryId::HOST).iter().any(is_listed));
        let has_goals = spec
            .goals
            .iter()
            .filter_map(|goal| goal.memory(MemoryId::HOST))
            .all(is_listed);
        if has_arguments && has_goals {
            return Ok(());
        }
        Err(Error::new(
            ErrorKind::DeviceFailed,
            "a device that the call needs has just been set aside",
        ))
    }

    fn add_program(&mut self) {
        let stage = self.input.stage;
        for &value in &stage.values {
            let mut value = planner::Value::new(stage.graph.name_of(value), stage.bytes(value));
            value.evictable = !self.too_small.is_empty();
            self.builder.add_value(value);
        }
        for (&output, name) in stage.graph.outputs.iter().zip(&stage.spec.output_names) {
            if let (Some(position), Some(name)) = (stage.position(output), name) {
                self.builder.value_mut(ValueId::new(position)).name = name.clone().into();
            }
        }
        for weight in self.streamable.iter().map(|&position| stage.weights()[position]) {
            let value = planner::Value::new(stage.graph.name_of(weight), stage.bytes(weight));
            let value = value
                .starting_in(planner::MemoryId::HOST)
                .with_lifetime(Lifetime::Weight);
            self.weight_ids
                .insert(weight, self.builder.add_value(value.evictable()));
        }
        for region in stage.regions.iter().filter(|region| region.is_in_place) {
            if let [Some(data), Some(result)] =
                [region.inputs[0], region.outputs[0]].map(|value| stage.position(value))
            {
                self.builder.value_mut(ValueId::new(result)).overwrites = Some(ValueId::new(data));
            }
        }
        for region in &stage.regions {
            let weights = region
                .inputs
                .iter()
                .filter_map(|input| self.weight_ids.get(input).copied());
            let reads = stage.reads(region).map(ValueId::new).chain(weights);
            let writes = region
                .outputs
                .iter()
                .filter_map(|&output| stage.position(output))
                .map(ValueId::new);
            self.builder.add_region(
                planner::Region::new(region_name(region))
                    .reading(reads)
                    .writing(writes),
            );
        }
        for unsupported in &self.candidates.unsupported {
            if let Some(device) = self.device_id(unsupported.device) {
                let region = self.builder.region_mut(RegionId::new(unsupported.region));
                region
                    .unsupported
                    .push(planner::Unsupported::new(device, unsupported.reason.clone()));
            }
        }
    }

    /// Says where the arguments start and the outputs end, with state kept in this memory.
    pub fn set_state_memory(&mut self, state_memory: MemoryId) {
        let stage = self.input.stage;
        self.state_memory = state_memory;
        for (position, argument) in stage.spec.arguments.iter().enumerate() {
            let starts_in = argument.starts_in(state_memory).iter();
            let starts_in = starts_in.filter_map(|memory| self.memory_id(memory)).collect();
            let value = self.builder.value_mut(ValueId::new(position));
            value.starts_in = starts_in;
            let is_overwritten =
                |region: &Region| region.is_in_place && region.inputs[0] == stage.values[position];
            let is_used_up = stage.graph.donated.contains(&stage.values[position])
                && stage.regions.iter().any(is_overwritten);
            value.lifetime = if argument.role == Role::Borrowed || is_used_up {
                Lifetime::Transient
            } else {
                Lifetime::State
            };
            value.evictable &= argument.role == Role::Borrowed;
        }
        for (&output, goal) in stage.graph.outputs.iter().zip(&stage.spec.goals) {
            let Some(position) = stage.position(output) else {
                continue;
            };
            let ends_in = goal
                .memory(state_memory)
                .and_then(|memory| self.memory_id(memory));
            let value = self.builder.value_mut(ValueId::new(position));
            value.ends_in = ends_in.into_iter().collect();
            value.lifetime = if *goal == Goal::Anywhere {
                Lifetime::State
            } else {
                Lifetime::Transient
            };
            value.evictable &= *goal == Goal::HOST;
        }
    }

    fn add_candidate(&mut self, priced: &PricedOffer, setups: &mut SharedSetups<'_>) {
        let (offer, first) = (&priced.offer, priced.regions.start);
        let candidate = Candidate::new(
            offer.name,
            RegionId::new(first),
            offer.kind,
            with_call(priced.cost, first),
        );
        let mut candidate = self.place_like(priced, candidate).covering(priced.regions.len());
        candidate.ruled_out = priced.ruled_out.clone();
        let memory = self.input.machine[priced.device].memory;
        candidate.setups.extend(self.paddings[memory]);
        let memory = self.memory_id(memory).expect(IS_LISTED);
        let mut target = SetupTarget {
            builder: &mut self.builder,
            candidate: &mut candidate,
            memory,
        };
        let code_ns = setups.add_code(priced, &mut target);
        // An offer that reads the host's memory still finds its weights in its device's.
        let is_a_value = |weight| offer.reads == MemorySpace::Device && self.weight_ids.contains_key(&weight);
        let weights_ns = setups.add_weights(priced, &mut target, is_a_value);
        self.unpaid_ns.push(code_ns.saturating_add(weights_ns));
        let being_prepared = self.input.policy.being_prepared.as_ref();
        candidate.preparation = match (code_ns, weights_ns) {
            (0, 0) => Preparation::Ready,
            _ if being_prepared.is_some_and(|decision| decision.chooses(priced)) => Preparation::Preparing,
            (0, _) => Preparation::Warm,
            _ => Preparation::Cold,
        };
        if offer.precision != Precision::F32 {
            candidate = candidate.with_note(format!("precision: {}", offer.precision.name()));
        }
        if let Some(division) = &priced.division {
            candidate = candidate.with_note(division.note());
        }
        if priced.cost.source == CostSource::Observation {
            candidate = candidate.with_note("tuned, by timing it and its rivals on the device");
        }
        let candidate = self.with_guards(priced, candidate);
        self.builder.add_candidate(candidate);
    }

    fn with_guards(&self, priced: &PricedOffer, mut candidate: Candidate) -> Candidate {
        let stage = self.input.stage;
        for assumption in &priced.offer.assumptions {
            match *assumption {
                Assumption::CpuFeature(name) => {
                    candidate = candidate.with_guard(Guard::CpuFeature { name: name.into() })
                }
                Assumption::Capability(name) => {
                    candidate = candidate.with_guard(Guard::DeviceCapability { name: name.into() });
                }
                Assumption::ExactShapes => {
                    for (value, input) in stage.reads(&stage.regions[priced.regions.start]).zip(0..) {
                        let shape = &stage.graph[stage.values[value]].shape;
                        let dimensions = shape.iter().map(|&size| size as u64).collect();
                        candidate = candidate.with_guard(Guard::Shape { input, dimensions });
                    }
                }
                other => {
                    unreachable!("the contract is released with this crate, which has no guard for {other:?}")
                }
            }
        }
        let facts = priced.custom.iter().flat_map(|custom| custom.fact_guards());
        facts.fold(candidate, Candidate::with_guard)
    }

    fn add_pins(&mut self) -> Result<()> {
        let stage = self.input.stage;
        if stage.pins.is_empty() {
            return Ok(());
        }
        for (region, able) in self.candidates.able_devices(stage).into_iter().enumerate() {
            let Some(device) = stage.pin(region) else { continue };
            match self.device_id(device) {
                Some(id) if able.contains(device) => {
                    self.builder.pin(RegionId::new(region), planner::Pin::Device(id))
                }
                _ => return Err(self.refuse_pin(region, device)),
            }
        }
        Ok(())
    }

    fn refuse_pin(&self, region: usize, device: DeviceId) -> Error {
        let name = region_name(&self.input.stage.regions[region]);
        let device = &self.input.machine[device];
        let (kind, reason) = match self.device_id(device.id) {
            None => (ErrorKind::DeviceMissing, device.disabled.clone().map(Name::from)),
            Some(_) => (ErrorKind::NoPlan, self.candidates.obstacle(region, device.id)),
        };
        let reason = reason.unwrap_or_else(|| "it failed".into());
        Error::new(
            kind,
            format_args!(
                "{name:?} is pinned to {}, which cannot run it: {reason}",
                device.name
            ),
        )
    }
}

/// A candidate's cost, with [`CALL_NS`] if it begins at the first region.
pub(super) fn with_call(mut cost: Cost, first_region: usize) -> Cost {
    if first_region == 0 {
        cost.queue_ns = cost.queue_ns.saturating_add(CALL_NS);
    }
    cost
}

pub(super) fn build(builder: ProblemBuilder) -> Result<Problem> {
    builder
        .build()
        .map_err(|error| Error::new(ErrorKind::NoPlan, error))
}
