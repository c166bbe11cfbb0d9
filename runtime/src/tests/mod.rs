//! Tests that need several layers' insides at once. The engine's own tests, in the `tests` crate, use the public API.

mod checker;
mod layers;
mod suspending;

use std::sync::Arc;

use placewise_placement::{PlanKey, solve};
use placewise_program::graph::Graph;
use placewise_program::region::Region;
use placewise_program::source::{Cursor, InputLayout, LowerError};
use placewise_tests::random::{ProgramRecipe, WIDTH};
use placewise_tests::simulated::{Settings, Simulated};

use crate::devices::{DeviceOptions, DeviceSet, Devices, Machine, MemoryLimit, PerMemory};
use crate::optimization::Optimization;
use crate::planning::{
    self, Argument, Candidates, Constraints, DoneSetups, Goal, LoweredStage, PlanningInput, Proposal,
    StageSpec,
};
use crate::tensor::DType;

/// The host and two simulated devices, each of which takes about a third of all regions. The memory of `right` cannot be
/// divided by offset.
fn two_devices(seed: u64) -> (Devices, [Simulated; 2]) {
    let takes_by = |salt: u64| {
        Arc::new(move |region: &Region| {
            fastrand::Rng::with_seed(seed ^ salt << 32 ^ u64::from(region.nodes[0].0)).u8(0..3) == 0
        })
    };
    let simulated = [
        Settings {
            name: "left",
            supports: takes_by(0),
            maps_host_memory: seed.is_multiple_of(4),
            ..Settings::default()
        },
        Settings {
            name: "right",
            supports: takes_by(1),
            largest_arena_bytes: 0,
            ..Settings::default()
        },
    ]
    .map(Simulated::new);
    let mut options = DeviceOptions {
        names: "cpu,left,right".into(),
        ..DeviceOptions::default()
    };
    options.providers.custom = simulated
        .iter()
        .map(|device| Arc::new(device.clone()) as _)
        .collect();
    (Devices::new(options, Optimization::Full).unwrap(), simulated)
}

const WIDE: usize = 32;
const WEIGHT_BYTES: usize = WIDE * WIDE * 4;

/// The host, and a simulated device with this limit.
fn limited_device(captures: bool, limit: usize) -> Devices {
    let mut options = DeviceOptions {
        names: "cpu,sim".into(),
        limits: vec![MemoryLimit {
            device: "sim".into(),
            bytes: limit as u64,
        }],
        ..DeviceOptions::default()
    };
    options.providers.custom = vec![Arc::new(Simulated::new(Settings {
        captures,
        ..Settings::default()
    }))];
    Devices::new(options, Optimization::Full).unwrap()
}

/// A chain of matmuls, each with a weight of its own.
fn layers(count: usize) -> Graph {
    let mut builder = crate::Program::builder();
    let mut x = builder.input("x", DType::F32, &[2.into(), WIDE.into()]).unwrap();
    for layer in 0..count {
        let weight = crate::Tensor::new(&[layer as f32; WIDE * WIDE], &[WIDE, WIDE]).unwrap();
        let weight = builder
            .parameter(&format!("w{layer}"), &weight.view().unwrap())
            .unwrap();
        x = builder.matmul(x, weight).unwrap();
    }
    builder.output("y", x).unwrap();
    let layouts = [InputLayout::dense(DType::F32, &[2, WIDE])];
    let mut read = |_| -> Result<_, LowerError> { unreachable!("no shape depends on an input") };
    builder
        .finish()
        .unwrap()
        .source()
        .lower(&Cursor::default(), &layouts, &mut read)
        .unwrap()
        .graph
}

/// A random program's one stage, for inputs of this many rows.
fn graph_of(recipe: &ProgramRecipe, rows: usize) -> Graph {
    let layouts = [(); 2].map(|()| InputLayout::dense(DType::F32, &[rows, WIDTH]));
    let mut read = |_| -> Result<_, LowerError> { unreachable!("no shape depends on an input") };
    recipe
        .build()
        .internal()
        .lower(&Cursor::default(), &layouts, &mut read)
        .unwrap()
        .graph
}

/// The arguments and goals are used in turn, as often as the graph needs.
fn stage_of(graph: Graph, arguments: &[Argument], goals: &[Goal], machine: &Machine) -> LoweredStage {
    let spec = StageSpec {
        key: PlanKey::new(0, 0),
        label: None,
        arguments: arguments
            .iter()
            .copied()
            .cycle()
            .take(graph.inputs.len())
            .collect(),
        goals: goals.iter().copied().cycle().take(graph.outputs.len()).collect(),
        output_names: vec![None; graph.outputs.len()],
        operators: Arc::default(),
        facts: Vec::new(),
        excluded: DeviceSet::EMPTY,
    };
    LoweredStage::new(graph, spec, &Constraints::default(), Optimization::Full, machine).unwrap()
}

fn propose(input: PlanningInput<'_>) -> Proposal {
    let (candidates, done) = (Candidates::collect(input).unwrap(), DoneSetups::default());
    let formulation = planning::formulate(input, &candidates, &done, &PerMemory::default()).unwrap();
    formulation.read(Arc::new(solve(&formulation.problem).unwrap()))
}
