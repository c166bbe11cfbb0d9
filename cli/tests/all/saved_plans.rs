//! Plans that earlier releases saved must keep running. `fixtures/saved_plans/make.py` froze them.

use std::collections::HashMap;
use std::fs::{self, File};
use std::path::Path;

use placewise::{CompileOptions, DType, Engine, Input, Plan, Profile, Program};
use placewise_program::onnx::schema::{Message, Model};

use crate::support::{Folder, fixture};

const RELEASES: [&str; 1] = ["0.1.0"];

/// MiniLM's graph, with the weights that `make.py` gave it.
fn minilm() -> Vec<u8> {
    const PERIOD: usize = 10_007;
    let weight = |at: u64| ((at.pow(3) % PERIOD as u64) as f32 - (PERIOD / 2) as f32) / 100_000.0;
    let sequence: Vec<u8> = (0..PERIOD as u64)
        .flat_map(|at| weight(at).to_le_bytes())
        .collect();
    let graph = fs::read(Path::new(env!("CARGO_MANIFEST_DIR")).join("../benches/race/minilm_graph.onnx"));
    let mut model = Model::decode(&graph.unwrap()[..]).unwrap();
    for (position, tensor) in model.graph.as_mut().unwrap().initializers.iter_mut().enumerate() {
        let count = tensor.dims.iter().product::<i64>() as usize;
        if tensor.raw.is_empty() && count > 10_000 {
            let (before, after) = sequence.split_at(4 * position);
            let mut bytes = [after, before].concat().repeat(count.div_ceil(PERIOD));
            bytes.truncate(4 * count);
            tensor.raw = bytes.into();
        }
    }
    model.encode_to_vec()
}

fn model(name: &str) -> Vec<u8> {
    match name {
        "minilm" => minilm(),
        _ => fs::read(fixture(&format!("saved_plans/{name}.onnx"))).unwrap(),
    }
}

fn saved_plan(release: &str, name: &str, machine: &str) -> String {
    let archive = File::open(fixture(&format!("saved_plans/{release}.zip"))).unwrap();
    let mut archive = zip::ZipArchive::new(archive).unwrap();
    std::io::read_to_string(archive.by_name(&format!("{name}_{machine}.json")).unwrap()).unwrap()
}

fn device_of_each_operator(plan: &Plan) -> HashMap<String, String> {
    let mut devices = HashMap::new();
    for step in &plan.steps {
        for region in &plan.problem.regions()[plan.problem[step.candidate].regions()] {
            for operator in &region.operators {
                devices.insert(operator.to_string(), step.device.to_string());
            }
        }
    }
    devices
}

/// Operators may be folded or fused otherwise than they were, but those that are left stay on their devices.
#[track_caller]
fn assert_follows(followed: &Plan, saved: &Plan) {
    let (now, then) = (device_of_each_operator(followed), device_of_each_operator(saved));
    let mut compared = 0;
    for (operator, device) in &now {
        if let Some(saved_device) = then.get(operator) {
            assert_eq!(device, saved_device, "the device of {operator}");
            compared += 1;
        }
    }
    assert!(
        2 * compared > now.len(),
        "only {compared} of {} operators are in both plans",
        now.len()
    );
}

/// The sizes in a `.npy` header's shape, however it is spaced.
fn sizes(shape: &str) -> Vec<&str> {
    shape.split_terminator(',').map(str::trim).collect()
}

fn assert_runs(name: &str, machine: &str) {
    let folder = Folder::new()
        .with(&format!("saved_plans/{name}_inputs.npz"))
        .with(&format!("saved_plans/{name}_outputs.npz"));
    folder.write("model.onnx", model(name));
    for release in RELEASES {
        let saved = saved_plan(release, name, machine);
        folder.write("saved.json", &saved);
        let outcome = folder.succeed(&format!(
            "run model.onnx --inputs {name}_inputs.npz --threads 2 --use-plan saved.json --plan ran.json --output out.npz"
        ));
        // The one warning that is allowed says that the regions have changed since the plan was saved.
        assert!(
            outcome.stderr.lines().all(|line| line.contains("saved plan")),
            "{}",
            outcome.stderr
        );
        assert_follows(
            &Plan::from_json(folder.read("ran.json")).unwrap(),
            &Plan::from_json(saved).unwrap(),
        );

        let (_, shape, actual) = folder.arrays("out.npz").remove(0);
        let (_, expected_shape, expected) = folder.arrays(&format!("{name}_outputs.npz")).remove(0);
        assert_eq!(sizes(&shape), sizes(&expected_shape));
        let largest = expected
            .iter()
            .fold(0.0, |largest: f32, value| largest.max(value.abs()));
        for (actual, expected) in actual.iter().zip(&expected) {
            assert!(
                (actual - expected).abs() <= 1e-4 * largest,
                "{actual} is not ONNX Runtime's {expected}"
            );
        }
    }
}

#[test]
fn a_released_plan_runs_minilm() {
    assert_runs("minilm", "cpu");
}

#[test]
fn a_released_plan_runs_a_cnn() {
    assert_runs("cnn", "cpu");
}

#[test]
#[ignore = "needs a GPU"]
fn released_plans_run_split_between_the_cpu_and_a_gpu() {
    assert_runs("minilm", "gpu");
    assert_runs("cnn", "gpu");
}

/// Planning for the profile's machine needs no GPU.
#[test]
fn released_split_plans_keep_each_operator_on_its_device() {
    let profile = Profile::from_json(fs::read(fixture("profiles/gpu.json")).unwrap()).unwrap();
    let engine = Engine::builder().plan_for(profile).build().unwrap();
    for (name, dtype, shape) in [
        ("minilm", DType::I64, &[1, 4][..]),
        ("cnn", DType::F32, &[2, 3, 16, 16]),
    ] {
        let program = Program::from_bytes(model(name)).unwrap();
        for release in RELEASES {
            let saved = Plan::from_json(saved_plan(release, name, "gpu")).unwrap();
            assert!(
                ["cpu", "cuda:0"]
                    .iter()
                    .all(|device| saved.steps.iter().any(|step| step.device == *device))
            );
            let function = engine
                .compile_with(&program, CompileOptions::default().use_plan(saved.clone()))
                .unwrap();
            let mut call = function.call();
            for position in 0..program.inputs().len() {
                call = call.input(position, Input::placeholder(dtype, shape));
            }
            assert_follows(&call.plan().unwrap(), &saved);
        }
    }
}
