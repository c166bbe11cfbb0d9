//! The engine, through its public API, on the host and on the simulated device.

mod allocations;
mod awaited;
mod bindings;
mod cache;
mod calls;
mod concurrency;
mod explaining;
mod extending;
mod faults;
mod feedback;
mod gpu;
mod growing;
mod inspecting;
mod limits;
mod offload;
mod overlap;
mod programs;
mod recovery;
mod resident;
mod soundness;
mod stages;
mod tuning;
#[cfg(feature = "wgpu")]
mod wgpu;

use std::sync::Arc;

use placewise::{Engine, EngineBuilder, Function, Input, Outputs, Program, Tensor};
use placewise_program::tensor as internal;
use placewise_tests::compare::difference;
use placewise_tests::simulated::{Settings, Simulated};

/// An engine on the host and a simulated device, which plans for the steady state on the calling thread.
fn beside(device: &Simulated) -> EngineBuilder {
    let builder = Engine::builder().device_provider(Arc::new(device.clone()));
    builder.devices("cpu,sim").expected_calls(u64::MAX).tiering(false)
}

/// A device that takes about two regions in three, so that plans are mixed.
fn choosy(seed: u64) -> Simulated {
    Simulated::new(choosy_settings(seed))
}

fn choosy_settings(seed: u64) -> Settings {
    let takes = move |region: &placewise_program::region::Region| {
        fastrand::Rng::with_seed(seed * 1000 + u64::from(region.nodes[0].0)).u8(0..3) > 0
    };
    Settings {
        supports: Arc::new(takes),
        maps_host_memory: seed % 4 == 3,
        ..Settings::default()
    }
}

/// The host's tuned code is slow when it is not optimised, so a device that is only priced as fast would lose its
/// work to feedback. A frozen engine keeps it there.
fn frozen_beside(device: &Simulated) -> Engine {
    beside(device).frozen(true).build().unwrap()
}

/// Seeded `f32`s between -1 and 1.
fn floats(seed: u64, shape: &[usize]) -> Tensor {
    let mut rng = fastrand::Rng::with_seed(seed);
    let elements: Vec<_> = (0..shape.iter().product())
        .map(|_| rng.f32() * 2.0 - 1.0)
        .collect();
    Tensor::new(&elements, shape).unwrap()
}

/// The tensors as plain host memory, of which a call keeps nothing.
fn views(tensors: &[Tensor]) -> Vec<Input<'_>> {
    tensors
        .iter()
        .map(|tensor| tensor.view().unwrap().into())
        .collect()
}

/// The outputs by the reference evaluator, which shares no code with the engine.
fn reference(program: &Program, inputs: &[Tensor]) -> Vec<internal::Tensor> {
    let copy = |tensor: &Tensor| {
        let fill = |bytes: &mut [u8]| {
            bytes.copy_from_slice(tensor.as_bytes().unwrap());
            Ok::<_, placewise_program::ProgramError>(())
        };
        internal::Tensor::build(tensor.dtype(), tensor.shape(), fill).unwrap()
    };
    program
        .internal()
        .evaluate(&inputs.iter().map(copy).collect::<Vec<_>>())
        .unwrap()
}

#[track_caller]
fn assert_is(found: &Tensor, expected: &internal::Tensor) {
    assert_eq!(
        (found.dtype(), found.shape()),
        (expected.dtype(), expected.shape())
    );
    assert_eq!(difference(expected, found.as_bytes().unwrap()), None);
}

#[track_caller]
fn assert_are(outputs: &Outputs, expected: &[internal::Tensor]) {
    assert_eq!(outputs.len(), expected.len());
    outputs
        .iter()
        .zip(expected)
        .for_each(|((_, found), expected)| assert_is(found, expected));
}

/// Runs a function on host inputs, and compares its outputs with the reference's.
#[track_caller]
fn run_and_compare(function: &Function, inputs: &[Tensor]) -> Outputs {
    let outputs = function.run(&views(inputs)).unwrap();
    assert_are(&outputs, &reference(function.program(), inputs));
    outputs
}

/// One step of `programs::training_step` on a fixed batch of 16 rows. It returns the loss.
fn train(function: &Function, w: &mut Tensor) -> f32 {
    let [x, t] = [1, 2].map(|seed| floats(seed, &[16, programs::WIDTH]));
    let call = function
        .call()
        .state("w", "next", w)
        .input("x", x.view().unwrap())
        .input("t", t.view().unwrap());
    call.run().unwrap()["loss"].as_slice::<f32>().unwrap()[0]
}

fn devices(outputs: &Outputs) -> Vec<String> {
    outputs.devices().into_iter().map(|device| device.name).collect()
}
