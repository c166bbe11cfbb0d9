//! Holds a problem to the choices of a plan that was saved earlier.
//!
//! A later release may divide the same program into other regions, or make other offers for them. The plan's devices
//! are then followed, operator by operator, and the candidates on them are chosen afresh.

use std::cell::RefCell;
use std::fmt::Display;
use std::sync::Arc;

use placewise_placement::{CandidateId, CandidateKind, Lifetime, Pin, Plan, RegionId, Step, Value, check};
use placewise_program::graph::SourceId;
use placewise_program::source;
use rustc_hash::{FxHashMap, FxHashSet};

use super::describe::is_heavy;
use super::problem::StageProblem;
use super::{LoweredStage, graphs, region_name};
use crate::devices::{DeviceId, Machine};
use crate::error::{Error, Result};

/// A saved plan that has passed the planner's checker.
#[derive(Clone)]
pub(crate) struct SavedPlan {
    /// One for each stage.
    stages: Vec<Arc<Plan>>,
    /// Whether the program has every operator that the plan names.
    has_known_operators: bool,
}

/// What a saved plan says about one stage.
pub(super) enum SavedStage {
    /// Its regions are the stage's.
    Plan(Arc<Plan>),
    /// For each of the stage's regions, the device that its operators had.
    Devices(Vec<Option<DeviceId>>),
}

/// How closely a problem follows a saved plan.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Adherence {
    NoSavedPlan,
    /// Every step is the saved one.
    Exact,
    /// Some regions have only their saved device.
    DevicesOnly,
}

impl SavedStage {
    pub(super) fn is_concurrent(&self) -> Option<bool> {
        let Self::Plan(plan) = self else { return None };
        Some(plan.problem.is_concurrent())
    }

    /// The name of the candidate that starts at a region.
    pub(super) fn offer_for(&self, region: usize) -> Option<&str> {
        let Self::Plan(plan) = self else { return None };
        let position = plan
            .steps
            .binary_search_by_key(&region, |step| step.region.index())
            .ok()?;
        Some(&plan.problem[plan.steps[position].candidate].identity)
    }
}

impl SavedPlan {
    pub fn new(plan: &Plan, program: &source::Program) -> Result<Self> {
        check(plan)
            .map_err(|faults| Error::options(format_args!("the saved plan is not valid: {faults}")))?;
        let mut first = plan.clone();
        let later = std::mem::take(&mut first.other_stages);
        let stages: Vec<_> = [first].into_iter().chain(later).map(Arc::new).collect();
        let regions = stages.iter().flat_map(|stage| stage.problem.regions());
        let unknown: FxHashSet<_> = regions
            .flat_map(|region| &region.operators)
            .map(|name| name.as_str())
            .collect();
        let unknown = RefCell::new(unknown);
        let has_known_operators = program.any_operator(&|source| {
            let mut unknown = unknown.borrow_mut();
            unknown.remove(&*source.name);
            unknown.is_empty()
        });
        Ok(Self {
            stages,
            has_known_operators,
        })
    }

    pub(super) fn with_same_regions(&self, stage: &LoweredStage) -> Option<SavedStage> {
        let plan = self
            .stages
            .iter()
            .find(|plan| difference(plan, stage).is_none())?;
        Some(SavedStage::Plan(plan.clone()))
    }

    /// For each of the graph's operators, its saved device, if the plan is for the same work in other regions.
    pub(super) fn devices_of_operators(
        &self,
        stage: &LoweredStage,
        machine: &Machine,
    ) -> Result<Vec<Option<DeviceId>>> {
        for plan in &self.stages {
            let steps = steps_of_operators(plan);
            if !(self.has_known_operators
                && has_same_arguments(plan, stage)
                && covers_heavy_work(&steps, stage))
            {
                continue;
            }
            let mut devices = Vec::with_capacity(stage.graph.sources.len());
            for source in stage.graph.sources.iter() {
                let step = steps.get(&*source.name);
                devices.push(step.map(|step| device_of(plan, step, machine)).transpose()?);
            }
            return Ok(devices);
        }
        let difference = difference(&self.stages[0], stage).unwrap_or_default();
        Err(Error::options(format_args!(
            "the saved plan is for another program or other shapes: {difference}"
        )))
    }
}

/// The first way in which a plan's regions and values are not a stage's.
fn difference(plan: &Plan, stage: &LoweredStage) -> Option<String> {
    let (regions, values) = (plan.problem.regions(), without_weights(plan));
    if regions.len() != stage.regions.len() || values.len() != stage.values.len() {
        return Some(format!(
            "it has {} regions and {} values, and the program {} and {}",
            regions.len(),
            values.len(),
            stage.regions.len(),
            stage.values.len()
        ));
    }
    for (saved, region) in regions.iter().zip(&stage.regions) {
        let name = region_name(region);
        if *saved.name != *name {
            return Some(format!(
                "it has the region {:?} where the program has {name:?}",
                saved.name
            ));
        }
    }
    for (saved, &value) in values.iter().zip(&stage.values) {
        let bytes = stage.bytes(value);
        if saved.bytes != bytes {
            return Some(format!(
                "{:?} has {} bytes in it, and {bytes} here",
                saved.name, saved.bytes
            ));
        }
    }
    None
}

/// A plan's values, less the weights that can stream, which come last.
fn without_weights(plan: &Plan) -> &[Value] {
    let values = plan.problem.values();
    &values[..values.partition_point(|value| value.lifetime != Lifetime::Weight)]
}

/// For each operator, the last step that runs a part of it.
fn steps_of_operators(plan: &Plan) -> FxHashMap<&str, &Step> {
    let mut steps = FxHashMap::default();
    for step in &plan.steps {
        for region in &plan.problem.regions()[plan.problem[step.candidate].regions()] {
            steps.extend(region.operators.iter().map(|operator| (operator.as_str(), step)));
        }
    }
    steps
}

fn has_same_arguments(plan: &Plan, stage: &LoweredStage) -> bool {
    let saved = without_weights(plan)
        .iter()
        .filter(|value| !value.starts_in.is_empty());
    saved
        .map(|value| value.bytes)
        .eq(stage.graph.inputs.iter().map(|&input| stage.bytes(input)))
}

/// Whether a plan places every matmul and convolution of a stage. Lighter operators come and go between releases, as
/// they are folded or become views.
fn covers_heavy_work(steps: &FxHashMap<&str, &Step>, stage: &LoweredStage) -> bool {
    let graph = &stage.graph;
    let is_placed = |source: SourceId| steps.contains_key(&*graph[source].name);
    let places_any = stage
        .regions
        .iter()
        .any(|region| region.sources().into_iter().any(is_placed));
    places_any
        && graph
            .nodes
            .iter()
            .all(|node| !is_heavy(&node.primitive) || is_placed(node.source))
}

fn device_of(plan: &Plan, step: &Step, machine: &Machine) -> Result<DeviceId> {
    let mut usable = machine.devices.iter().filter(|device| device.disabled.is_none());
    match usable.find(|device| *device.name == *step.device) {
        Some(device) => Ok(device.id),
        None => Err(refusal(plan, step, &"that device is missing or not allowed")),
    }
}

fn refusal(plan: &Plan, step: &Step, reason: &dyn Display) -> Error {
    let region = &plan.problem[step.region].name;
    let identity = &plan.problem[step.candidate].identity;
    Error::options(format_args!(
        "the saved plan runs {region:?} as {identity:?} on {:?}, but {reason}",
        step.device
    ))
}

/// Pins each region to what the stage's saved plan chose, if it has one.
pub(super) fn follow(problem: &mut StageProblem<'_>) -> Result<Adherence> {
    match &problem.input.stage.saved {
        None => Ok(Adherence::NoSavedPlan),
        Some(SavedStage::Plan(plan)) => follow_steps(problem, plan),
        Some(SavedStage::Devices(devices)) => follow_devices(problem, devices),
    }
}

fn follow_steps(problem: &mut StageProblem<'_>, plan: &Plan) -> Result<Adherence> {
    let (stage, candidates) = (problem.input.stage, problem.candidates);
    let able = candidates.able_devices(stage);
    let mut offers_of = vec![Vec::new(); stage.regions.len()];
    for (index, priced) in candidates.offers.iter().enumerate() {
        offers_of[priced.regions.start].push(index);
    }
    let mut adherence = Adherence::Exact;
    for step in &plan.steps {
        let saved = &plan.problem[step.candidate];
        let device = device_of(plan, step, problem.input.machine)?;
        let Some(device_id) = problem.device_id(device) else {
            return Err(refusal(plan, step, &"that device is missing or not allowed"));
        };
        if let Some(region) = saved.regions().find(|&region| !able[region].contains(device)) {
            let obstacle = candidates
                .obstacle(region, device)
                .unwrap_or("there is no such candidate here".into());
            return Err(refusal(plan, step, &obstacle));
        }
        let candidate = if saved.kind == CandidateKind::ProviderGraph {
            let members = graphs::cheapest_capturable(problem, device)
                .drain(saved.regions())
                .collect::<Option<_>>()
                .filter(|_| !problem.is_concurrent);
            members.and_then(|members| graphs::add_graph(problem, members))
        } else {
            let same = offers_of[saved.regions().start].iter().copied().find(|&index| {
                let priced = &candidates.offers[index];
                priced.device == device
                    && priced.offer.name == &*saved.identity
                    && priced.regions == saved.regions()
            });
            if let Some(reason) = same.and_then(|index| candidates.offers[index].ruled_out.as_ref()) {
                return Err(refusal(plan, step, reason));
            }
            same.map(CandidateId::new)
        };
        if candidate.is_none() {
            adherence = Adherence::DevicesOnly;
        }
        for region in saved.regions() {
            problem.builder.pin(
                RegionId::new(region),
                candidate.map_or(Pin::Device(device_id), Pin::Candidate),
            );
        }
    }
    Ok(adherence)
}

/// A region that its saved device cannot run is new, and goes wherever it is cheapest.
fn follow_devices(problem: &mut StageProblem<'_>, devices: &[Option<DeviceId>]) -> Result<Adherence> {
    let (stage, machine) = (problem.input.stage, problem.input.machine);
    for (region, able) in problem.candidates.able_devices(stage).into_iter().enumerate() {
        let Some(device) = devices[region] else { continue };
        let Some(device_id) = problem.device_id(device) else {
            let (name, device) = (region_name(&stage.regions[region]), &machine[device].name);
            return Err(Error::options(format_args!(
                "the saved plan runs {name:?} on {device:?}, but that device is missing or not allowed"
            )));
        };
        if able.contains(device) && stage.pin(region).is_none() {
            problem.builder.pin(RegionId::new(region), Pin::Device(device_id));
        }
    }
    Ok(Adherence::DevicesOnly)
}
