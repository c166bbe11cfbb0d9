//! One stage, lowered for one set of guards and divided into regions, with where its values start and must end.

use std::sync::{Arc, OnceLock};

use placewise_placement::{Name, PlanKey};
use placewise_program::fuse::{self, FusionOptions};
use placewise_program::graph::{Graph, Primitive, SourceId, ValueId};
use placewise_program::region::{Body, Region};
use rustc_hash::FxHashSet;

use super::Constraints;
use super::alternatives::{self, Form};
use super::saved::SavedStage;
use crate::devices::{DeviceId, DeviceSet, Machine, MemoryId, MemorySet};
use crate::error::Result;
use crate::extend::{FactRevision, Operator};
use crate::optimization::Optimization;
use crate::tensor::Role;

/// What a call says about a stage, besides its graph.
pub(crate) struct StageSpec {
    /// What the session files its timings under.
    pub key: PlanKey,
    /// Its name, unless it is the program's first stage.
    pub label: Option<Name>,
    /// One for each input of the graph.
    pub arguments: Vec<Argument>,
    /// One for each output of the graph.
    pub goals: Vec<Goal>,
    pub output_names: Vec<Option<Arc<str>>>,
    pub operators: Arc<[Operator]>,
    /// The facts that its operators assume, at the revisions that it is planned for.
    pub facts: Vec<FactRevision>,
    /// The devices that have failed during this call.
    pub excluded: DeviceSet,
}

/// It borrows nothing, so another thread can plan it again.
pub(crate) struct LoweredStage {
    pub spec: StageSpec,
    pub graph: Arc<Graph>,
    pub regions: Vec<Region>,
    /// The values that are not constants, in the order of the problem's ids: the arguments, then regions' outputs.
    pub values: Vec<ValueId>,
    /// For each value of the graph, its position among those.
    positions: Vec<Option<u32>>,
    weights: OnceLock<Vec<ValueId>>,
    /// For each region, the device that the caller pinned it to. Empty if there are no pins.
    pub(super) pins: Vec<Option<DeviceId>>,
    pub(super) saved: Option<SavedStage>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Argument {
    pub role: Role,
    /// The memories that held it when the stage was lowered.
    pub residency: MemorySet,
    /// Whether its copy on the host is in pinned memory.
    pub is_pinned: bool,
}

/// Where an output must end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Goal {
    In(MemoryId),
    /// Wherever it is made.
    Anywhere,
    /// In the plan's state memory.
    WithState,
}

impl Argument {
    /// The caller's own host memory.
    pub fn borrowed() -> Self {
        Self {
            role: Role::Borrowed,
            residency: MemorySet::only(MemoryId::HOST),
            is_pinned: false,
        }
    }

    /// The memories that hold it when a run starts.
    pub fn starts_in(self, state_memory: MemoryId) -> MemorySet {
        match self.role {
            Role::Borrowed | Role::Kept => self.residency,
            Role::State => MemorySet::only(state_memory),
            Role::Invariant => MemorySet::only(state_memory).with(MemoryId::HOST),
        }
    }

    /// Whether it is brought to the plan's state memory before a run.
    pub fn migrates(self) -> bool {
        matches!(self.role, Role::State | Role::Invariant)
    }
}

impl Goal {
    pub const HOST: Self = Self::In(MemoryId::HOST);

    pub fn memory(self, state_memory: MemoryId) -> Option<MemoryId> {
        match self {
            Self::In(memory) => Some(memory),
            Self::Anywhere => None,
            Self::WithState => Some(state_memory),
        }
    }
}

impl LoweredStage {
    pub fn new(
        graph: Graph,
        spec: StageSpec,
        constraints: &Constraints,
        optimization: Optimization,
        machine: &Machine,
    ) -> Result<Self> {
        let mut pins = Vec::new();
        if !constraints.pins.is_empty() {
            pins.extend(
                graph
                    .sources
                    .iter()
                    .map(|source| constraints.pinned_device(&source.name)),
            );
        }
        let mut forms = with_options(&pins, optimization, |options| {
            alternatives::forms(graph, options, machine)
        });
        let Form { graph, regions } = forms.remove(0);
        let mut stage = Self::of_regions(graph, regions, &pins, spec);
        if let Some(saved) = &constraints.saved {
            let cheapest = stage.graph.clone();
            stage.saved = saved.with_same_regions(&stage);
            for Form { graph, regions } in forms {
                if stage.saved.is_none() {
                    stage = Self::of_regions(graph, regions, &pins, stage.spec);
                    stage.saved = saved.with_same_regions(&stage);
                }
            }
            if stage.saved.is_none() {
                stage = Self::of_regions(
                    cheapest.clone(),
                    partition(&cheapest, &pins, optimization),
                    &pins,
                    stage.spec,
                );
                // Dividing the graph again keeps apart the operators that the saved plan had on different devices.
                let saved_devices = saved.devices_of_operators(&stage, machine)?;
                let either =
                    |(source, saved): (usize, &Option<_>)| pins.get(source).copied().flatten().or(*saved);
                let devices: Vec<_> = saved_devices.iter().enumerate().map(either).collect();
                let regions = partition(&stage.graph, &devices, optimization);
                stage = Self::of_regions(stage.graph, regions, &pins, stage.spec);
                stage.saved = Some(SavedStage::Devices(devices_of_regions(&stage.regions, &devices)));
            }
        }
        stage.leave_unread_state();
        Ok(stage)
    }

    /// `pins` has a device, or none, for each of the graph's operators. It is empty if there are no pins.
    fn of_regions(
        graph: Arc<Graph>,
        regions: Vec<Region>,
        pins: &[Option<DeviceId>],
        spec: StageSpec,
    ) -> Self {
        let made = regions.iter().flat_map(|region| &region.outputs);
        let values: Vec<_> = graph.inputs.iter().chain(made).copied().collect();
        let mut positions = vec![None; graph.values.len()];
        for (position, value) in values.iter().enumerate() {
            positions[value.index()] = Some(position as u32);
        }
        let pins = devices_of_regions(&regions, pins);
        Self {
            spec,
            graph,
            regions,
            values,
            positions,
            weights: OnceLock::new(),
            pins,
            saved: None,
        }
    }

    /// State that no region reads need not migrate.
    fn leave_unread_state(&mut self) {
        if !self.spec.arguments.iter().any(|argument| argument.migrates()) {
            return;
        }
        let mut is_read = vec![false; self.values.len()];
        for value in self.regions.iter().flat_map(|region| self.reads(region)) {
            is_read[value] = true;
        }
        for (argument, is_read) in self.spec.arguments.iter_mut().zip(is_read) {
            if argument.migrates() && !is_read {
                *argument = Argument::borrowed();
            }
        }
    }

    /// The positions among [`Self::values`] of what a region reads, but for constants.
    pub fn reads<'a>(&'a self, region: &'a Region) -> impl Iterator<Item = usize> + 'a {
        region.inputs.iter().filter_map(|value| self.position(*value))
    }

    pub fn position(&self, value: ValueId) -> Option<usize> {
        self.positions[value.index()].map(|position| position as usize)
    }

    /// The constants that regions read, each once, in the order of their first readers.
    pub fn weights(&self) -> &[ValueId] {
        self.weights.get_or_init(|| {
            let mut seen = FxHashSet::default();
            let inputs = self.regions.iter().flat_map(|region| &region.inputs).copied();
            inputs
                .filter(|&input| self.graph[input].constant().is_some() && seen.insert(input))
                .collect()
        })
    }

    pub fn bytes(&self, value: ValueId) -> u64 {
        self.graph[value].bytes() as u64
    }

    /// Each argument, with its value in the graph.
    pub(super) fn arguments(&self) -> impl Iterator<Item = (Argument, ValueId)> {
        self.spec
            .arguments
            .iter()
            .copied()
            .zip(self.graph.inputs.iter().copied())
    }

    /// Whether a region's pin, if it has one, lets it run on a device.
    pub(super) fn may_run_on(&self, region: usize, device: DeviceId) -> bool {
        self.pin(region).is_none_or(|pinned| pinned == device)
    }

    pub(super) fn pin(&self, region: usize) -> Option<DeviceId> {
        self.pins.get(region).copied().flatten()
    }

    /// The embedder's operator, if that is what a region is.
    pub(super) fn custom_operator(&self, region: &Region) -> Option<&Operator> {
        match region.body {
            Body::Single {
                primitive: Primitive::Opaque(id),
                ..
            } => self.spec.operators.get(id as usize),
            _ => None,
        }
    }
}

fn partition(graph: &Arc<Graph>, devices: &[Option<DeviceId>], optimization: Optimization) -> Vec<Region> {
    with_options(devices, optimization, |options| {
        fuse::partition_with(graph.clone(), options)
    })
}

/// Lends the options under which no two operators that are bound for different devices are joined.
fn with_options<T>(
    devices: &[Option<DeviceId>],
    optimization: Optimization,
    apply: impl FnOnce(FusionOptions<'_>) -> T,
) -> T {
    let class_of =
        |source: SourceId| devices[source.0 as usize].map_or(0, |device| device.index() as u32 + 1);
    let options = FusionOptions {
        keep_separate: optimization < Optimization::Full,
        class_of: if devices.is_empty() { None } else { Some(&class_of) },
    };
    apply(options)
}

/// For each region, the device of its last operator that has one. Empty if `devices` is.
fn devices_of_regions(regions: &[Region], devices: &[Option<DeviceId>]) -> Vec<Option<DeviceId>> {
    if devices.is_empty() {
        return Vec::new();
    }
    let device_of = |region: &Region| {
        let mut sources = region.nodes.iter().rev().map(|&node| region.graph[node].source);
        sources.find_map(|source| devices[source.0 as usize])
    };
    regions.iter().map(device_of).collect()
}
