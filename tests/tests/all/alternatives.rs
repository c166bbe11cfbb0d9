//! Which form of a stage's graph the engine plans.

use std::sync::Arc;

use placewise::{DType, Engine, EngineBuilder, Program, Tensor};
use placewise_tests::simulated::{Settings, Simulated};

const WIDTH: usize = 8;

fn ramp(shape: &[usize], step: f32) -> Tensor {
    let elements: Vec<_> = (0..shape.iter().product())
        .map(|at| (at as f32 * step).sin())
        .collect();
    Tensor::new(&elements, shape).unwrap()
}

/// Queries, keys and values of one input, and attention over them.
fn self_attention() -> Program {
    let mut builder = Program::builder();
    let x = builder
        .input("x", DType::F32, &["rows".into(), WIDTH.into()])
        .unwrap();
    let [queries, keys, values] = [0.3, 0.7, 1.1].map(|step| {
        let weight = builder
            .constant(&ramp(&[WIDTH, WIDTH], step).view().unwrap())
            .unwrap();
        builder.matmul(x, weight).unwrap()
    });
    let keys = builder.transpose(keys, &[1, 0]).unwrap();
    let scores = builder.matmul(queries, keys).unwrap();
    let probabilities = builder.softmax(scores, 1).unwrap();
    let mixed = builder.matmul(probabilities, values).unwrap();
    builder.output("mixed", mixed).unwrap();
    builder.finish().unwrap()
}

/// The number of regions in the plan, and the result.
fn outcome(builder: EngineBuilder) -> (usize, Vec<f32>) {
    let function = builder
        .frozen(true)
        .build()
        .unwrap()
        .compile(&self_attention())
        .unwrap();
    let x = ramp(&[5, WIDTH], 0.9);
    let plan = function.call().input("x", &x).plan().unwrap();
    let outputs = function.run(&[(&x).into()]).unwrap();
    (
        plan.problem.regions().len(),
        outputs[0].as_slice().unwrap().to_vec(),
    )
}

#[test]
fn matmuls_are_merged_for_a_device_with_slow_launches_and_not_for_the_host() {
    let mut slow_launches = Settings::default();
    let rates = placewise_cost_model::Rates::new(5000.0, 0.0);
    slow_launches.profile.families.insert("kernel".into(), rates);
    let (host_regions, expected) = outcome(Engine::builder().devices("cpu"));
    let device = Arc::new(Simulated::new(slow_launches));
    let (device_regions, merged) = outcome(Engine::builder().device_provider(device).devices("sim"));
    assert_eq!((host_regions, device_regions), (4, 2));
    for (merged, expected) in merged.iter().zip(&expected) {
        assert!((merged - expected).abs() < 1e-4, "{merged} is not {expected}");
    }
}
