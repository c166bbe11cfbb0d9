//! A task and its menu as the planner's problem.

use placewise_placement::{
    self as placement, Candidate, CandidateId, Device, DeviceId, Guard, Lifetime, Memory, MemoryId,
    MemorySet, Name, Pin, Preparation, Problem, ProblemBuilder, RegionId, SetupId, Value, ValueId,
};
use placewise_providers::contract::{Assumption, Precision};
use rustc_hash::FxHashMap;

use super::links::links;
use super::menu::{Menu, setup_ns, start_up_ns};
use super::{Goal, Role, Task, Way, Wish, region_name, with_call};
use crate::engine::{HOST, MOST_SITES, Shared, Site, SiteState, members};
use crate::memory::ResidentKey;
use crate::{Error, ErrorKind, Result};

/// A problem on its way to the solver. Its first candidates are the menu's ways, in order.
#[derive(Clone)]
pub(super) struct Draft<'a> {
    pub engine: &'a Shared,
    pub task: &'a Task,
    pub menu: &'a Menu<'a>,
    pub builder: ProblemBuilder,
    /// The memory that state is kept in.
    pub home: usize,
    /// For each of the problem's memories, its index in the engine.
    pub memories: Vec<usize>,
    /// For each candidate after the menu's ways, the ways that it replays.
    pub graphs: Vec<Vec<usize>>,
    /// For each way, the one-off cost that is left to pay for it.
    pub unpaid_ns: Vec<u64>,
    pub has_capacity: bool,
    /// For each of the engine's memories, the set-up that stands for what the planner does not count there.
    pub padding: [Option<SetupId>; MOST_SITES],
}

/// The set-ups of the problem so far, each with its cost. One that is done and holds no memory is left out.
type Setups = FxHashMap<(usize, Option<ResidentKey>), Option<(SetupId, u64)>>;

impl<'a> Draft<'a> {
    /// `margins` has, for each memory, bytes that the plan must leave free.
    pub fn new(
        engine: &'a Shared,
        task: &'a Task,
        menu: &'a Menu<'a>,
        wish: &Wish,
        margins: &[u64; MOST_SITES],
    ) -> Result<Self> {
        let mut builder = Problem::builder();
        builder.reserve(task.regions.len(), task.values.len(), menu.ways.len());
        builder.set_expected_calls(wish.calls);
        let (memories, graphs, unpaid_ns) = (vec![HOST], Vec::new(), Vec::with_capacity(menu.ways.len()));
        let mut draft = Self {
            engine,
            task,
            menu,
            builder,
            home: HOST,
            memories,
            graphs,
            unpaid_ns,
            has_capacity: false,
            padding: [None; MOST_SITES],
        };
        draft.add_machine(margins);
        draft.check_memories()?;
        draft.add_program();
        let mut setups = Setups::default();
        menu.ways
            .iter()
            .for_each(|way| draft.add_candidate(way, &mut setups, wish));
        draft.add_pins()?;
        draft.set_home(HOST);
        Ok(draft)
    }

    pub fn device(&self, site: usize) -> Option<DeviceId> {
        self.menu
            .sites
            .iter()
            .position(|(listed, _)| listed.index == site)
            .map(DeviceId::new)
    }

    pub fn state(&self, site: usize) -> &'a SiteState {
        &self.menu.sites[self.device(site).map_or(HOST, DeviceId::index)].1
    }

    /// A memory that is not in the problem stands for the host's.
    pub fn memory(&self, memory: usize) -> MemoryId {
        self.memories
            .iter()
            .position(|&listed| listed == memory)
            .map_or(MemoryId::HOST, MemoryId::new)
    }

    pub fn problem(&self) -> Result<Problem> {
        build(self.builder.clone())
    }

    fn add_machine(&mut self, margins: &[u64; MOST_SITES]) {
        for (site, state) in &self.menu.sites {
            let mut memory = MemoryId::HOST;
            if site.memory != HOST {
                memory = self.builder.add_memory(Memory::new(site.name.clone()));
                self.memories.push(site.memory);
                let is_direct = self.task.is_mostly_accessible() && !state.rates.pinned_upload.0.is_empty();
                let upload = if is_direct {
                    &state.rates.pinned_upload
                } else {
                    &state.rates.upload
                };
                let up = links(upload, MemoryId::HOST, memory);
                for link in up
                    .into_iter()
                    .chain(links(&state.rates.download, memory, MemoryId::HOST))
                {
                    self.builder.add_link(link);
                }
            }
            if site.index != HOST {
                self.builder.add_device(Device::new(site.name.clone(), memory));
            }
            if site.memory == site.index
                && let Some(capacity) = self.capacity(site, state)
            {
                self.builder.memory_mut(memory).capacity_bytes = Some(capacity);
                self.has_capacity = true;
            }
            if site.memory == site.index && (site.index != HOST || site.limit.is_some()) {
                let padding = placement::Setup::new("padding between values", 0);
                self.padding[site.index] = Some(
                    self.builder
                        .add_setup(padding.with_resident(memory, margins[site.index])),
                );
            }
        }
    }

    /// Another thread may have set a device aside since the task was made.
    fn check_memories(&self) -> Result<()> {
        let listed = self
            .memories
            .iter()
            .fold(0, |listed, memory| listed | 1u32 << memory);
        let is_stranded = self
            .task
            .arguments
            .iter()
            .any(|argument| argument.starts_in(HOST) & listed == 0);
        let mut goals = self.task.goals.iter().filter_map(|goal| goal.memory(HOST));
        if is_stranded || goals.any(|memory| listed & 1 << memory == 0) {
            return Err(Error::new(
                ErrorKind::DeviceFailed,
                "a device that the call needs has just been set aside",
            ));
        }
        Ok(())
    }

    fn capacity(&self, site: &Site, state: &SiteState) -> Option<u64> {
        let graph = &self.task.graph;
        if site.index == HOST {
            // The planner counts the caller's inputs, which the engine does not allocate.
            let inputs: usize = graph.inputs.iter().map(|&input| graph[input].bytes()).sum();
            return site.limit.map(|limit| limit.saturating_add(inputs as u64));
        }
        let everything = graph
            .values
            .iter()
            .map(|value| value.bytes() as u64)
            .fold(0, u64::saturating_add);
        let usable = state
            .installed_bytes
            .map(usable_bytes)
            .filter(|&usable| usable / 2 < everything);
        site.limit.into_iter().chain(usable).min()
    }

    fn add_program(&mut self) {
        let (task, graph) = (self.task, &self.task.graph);
        for &value in &task.values {
            self.builder
                .add_value(Value::new(graph.name_of(value), graph[value].bytes() as u64));
        }
        for (&output, name) in graph.outputs.iter().zip(&task.output_names) {
            if let Some((position, name)) = task.position(output).zip(name.clone()) {
                self.builder.value_mut(ValueId::new(position)).name = name.into();
            }
        }
        for region in &task.regions {
            let outputs = region.outputs.iter().filter_map(|&output| task.position(output));
            let named = placement::Region::new(region_name(region));
            self.builder.add_region(
                named
                    .reading(task.reads(region).map(ValueId::new))
                    .writing(outputs.map(ValueId::new)),
            );
        }
        for (region, site, reason) in &self.menu.unsupported {
            let unsupported = self
                .device(*site)
                .map(|device| placement::Unsupported::new(device, reason.clone()));
            self.builder
                .region_mut(RegionId::new(*region))
                .unsupported
                .extend(unsupported);
        }
    }

    /// Says where the arguments start and the outputs end, with state kept in this memory.
    pub fn set_home(&mut self, home: usize) {
        self.home = home;
        for (position, argument) in self.task.arguments.iter().enumerate() {
            let listed = members(argument.starts_in(home)).filter(|memory| self.memories.contains(memory));
            let starts_in: MemorySet = listed.map(|memory| self.memory(memory)).collect();
            let value = self.builder.value_mut(ValueId::new(position));
            value.starts_in = starts_in;
            value.lifetime = if argument.role == Role::Borrowed {
                Lifetime::Transient
            } else {
                Lifetime::State
            };
        }
        for (&output, goal) in self.task.graph.outputs.iter().zip(&self.task.goals) {
            let Some(position) = self.task.position(output) else {
                continue;
            };
            let ends_in = goal
                .memory(home)
                .map_or(MemorySet::EMPTY, |memory| self.memory(memory).into());
            let value = self.builder.value_mut(ValueId::new(position));
            value.ends_in = ends_in;
            value.lifetime = if *goal == Goal::Anywhere {
                Lifetime::State
            } else {
                Lifetime::Transient
            };
        }
    }

    fn add_candidate(&mut self, way: &Way, setups: &mut Setups, wish: &Wish) {
        let (site, offer) = (&self.engine.sites[way.site], &way.offer);
        let cost = with_call(way.cost, way.region);
        let mut candidate = Candidate::new(offer.name, RegionId::new(way.region), offer.kind, cost)
            .on(
                self.device(way.site).unwrap_or(DeviceId::HOST),
                self.memory(site.resolve(offer.reads)),
            )
            .writing(self.memory(site.resolve(offer.writes)))
            .covering(way.regions().len());
        candidate.ruled_out = way.ruled_out.clone();
        let (code_ns, weights_ns) = self.add_setups(way, &mut candidate.setups, setups);
        self.unpaid_ns.push(code_ns.saturating_add(weights_ns));
        let is_wanted = |decision: &std::sync::Arc<super::Decision>| {
            decision.choices[way.region] == (way.site, offer.name)
        };
        candidate.preparation = match (code_ns, weights_ns) {
            (0, 0) => Preparation::Ready,
            _ if wish.being_prepared.as_ref().is_some_and(is_wanted) => Preparation::Preparing,
            (0, _) => Preparation::Warm,
            _ => Preparation::Cold,
        };
        let region = &self.task.regions[way.region];
        for assumption in &offer.assumptions {
            candidate = match *assumption {
                Assumption::CpuFeature(name) => candidate.with_guard(Guard::CpuFeature { name: name.into() }),
                Assumption::Capability(name) => {
                    candidate.with_guard(Guard::DeviceCapability { name: name.into() })
                }
                Assumption::ExactShapes => {
                    self.task
                        .reads(region)
                        .zip(0..)
                        .fold(candidate, |candidate, (value, input)| {
                            let dimensions = region.graph[self.task.values[value]]
                                .shape
                                .iter()
                                .map(|&size| size as u64)
                                .collect();
                            candidate.with_guard(Guard::Shape { input, dimensions })
                        })
                }
            };
        }
        if offer.precision != Precision::F32 {
            let guard = Guard::DeviceCapability {
                name: offer.precision.name().into(),
            };
            candidate = candidate
                .with_guard(guard)
                .with_note(format!("precision: {}", offer.precision.name()));
        }
        let facts = way.own.iter().flat_map(|own| own.assumed_facts());
        self.builder
            .add_candidate(facts.fold(candidate, Candidate::with_guard));
    }

    /// Names a way's set-ups, and returns what is left to pay for its code and for its weights.
    fn add_setups(&mut self, way: &Way, named: &mut Vec<SetupId>, setups: &mut Setups) -> (u64, u64) {
        let (engine, site, state) = (self.engine, &self.engine.sites[way.site], self.state(way.site));
        let memory = self.memory(site.memory);
        named.extend(self.padding[site.memory]);
        let mut need = |key, make: &dyn Fn() -> (u64, u64), name: &dyn Fn() -> Name| {
            let added = setups.entry((way.site, key)).or_insert_with(|| {
                let (cost_ns, bytes) = make();
                let setup = || placement::Setup::new(name(), cost_ns).with_resident(memory, bytes);
                (cost_ns > 0 || bytes > 0).then(|| (self.builder.add_setup(setup()), cost_ns))
            });
            named.extend(added.map(|(id, _)| id));
            added.map_or(0, |(_, cost_ns)| cost_ns)
        };
        let (mut code_ns, mut weights_ns) = (0u64, 0u64);
        if way.site != HOST {
            code_ns = need(None, &|| (start_up_ns(engine, site, state), 0), &|| {
                format!("start {}", site.name).into()
            });
        }
        for setup in &way.offer.setups {
            let make = || (setup_ns(engine, site, state, setup), setup.resident_bytes);
            code_ns = code_ns.saturating_add(need(Some(ResidentKey::Setup(setup.key)), &make, &|| {
                setup.label.into()
            }));
        }
        let graph = &self.task.graph;
        for &input in self.task.regions[way.region]
            .inputs
            .iter()
            .filter(|_| site.memory != HOST)
        {
            let Some(key) = graph[input]
                .constant()
                .map(|tensor| ResidentKey::Weight(tensor.id()))
            else {
                continue;
            };
            let make = || {
                let is_there = site.running().is_some_and(|started| started.memory.holds(key))
                    && !engine.settings.is_frozen;
                let bytes = graph[input].bytes() as u64;
                (
                    if is_there {
                        0
                    } else {
                        state.rates.upload.nanoseconds(bytes) as u64
                    },
                    bytes,
                )
            };
            weights_ns += need(Some(key), &make, &|| {
                format!("upload of {}", graph.name_of(input)).into()
            });
        }
        (code_ns, weights_ns)
    }

    fn add_pins(&mut self) -> Result<()> {
        if self.task.pins.is_empty() {
            return Ok(());
        }
        let mut is_served = vec![false; self.task.pins.len()];
        for way in self.menu.ways.iter().filter(|way| way.ruled_out.is_none()) {
            is_served[way.region] |= self.task.pins[way.region] == Some(way.site);
        }
        for (region, site) in self
            .task
            .pins
            .iter()
            .enumerate()
            .filter_map(|(region, site)| Some((region, (*site)?)))
        {
            match self.device(site).filter(|_| is_served[region]) {
                Some(device) => self.builder.pin(RegionId::new(region), Pin::Device(device)),
                None => return Err(self.refuse_pin(region, site)),
            }
        }
        Ok(())
    }

    fn refuse_pin(&self, region: usize, site: usize) -> Error {
        let (name, device) = (region_name(&self.task.regions[region]), &self.engine.sites[site]);
        let (kind, reason) = match self.device(site) {
            None => (ErrorKind::DeviceMissing, device.snapshot().out.map(Name::from)),
            Some(_) => (ErrorKind::NoPlan, self.obstacle(region, site)),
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

    /// Why a site has no valid way to run a region.
    pub fn obstacle(&self, region: usize, site: usize) -> Option<Name> {
        let unsupported = self
            .menu
            .unsupported
            .iter()
            .find(|(at, by, _)| (*at, *by) == (region, site));
        let mut ways = self
            .menu
            .ways
            .iter()
            .filter(|way| (way.region, way.site) == (region, site));
        unsupported
            .map(|(.., reason)| reason.clone())
            .or_else(|| ways.find_map(|way| way.ruled_out.clone()))
    }

    pub fn candidate_mut(&mut self, way: usize) -> &mut Candidate {
        self.builder.candidate_mut(CandidateId::new(way))
    }
}

/// A driver keeps some of a device's memory for itself.
pub(super) fn usable_bytes(installed: u64) -> u64 {
    installed - installed / 16
}

pub(super) fn build(builder: ProblemBuilder) -> Result<Problem> {
    builder
        .build()
        .map_err(|error| Error::new(ErrorKind::NoPlan, error))
}
