//! Guards, the plan cache, widening and captured graphs, by the engine's counters.

use placewise::{Counters, DType, Engine, Input};
use placewise_tests::simulated::Simulated;

use super::programs::{self, WIDTH};
use super::*;

fn preparing(counters: Counters) -> [u64; 4] {
    [
        counters.plans_solved,
        counters.plans_widened,
        counters.regions_prepared,
        counters.setups_done,
    ]
}

#[test]
fn the_second_pass_over_five_shapes_plans_and_compiles_nothing() {
    for engine in [Engine::auto(), beside(&Simulated::default()).build().unwrap()] {
        let function = engine.compile(&programs::layers(2, WIDTH)).unwrap();
        let pass = || [1, 40, 3, 200, 7].map(|n| drop(run_and_compare(&function, &[floats(0, &[n, WIDTH])])));
        pass();
        let first = preparing(engine.counters());
        pass();
        assert_eq!(preparing(engine.counters()), first);
        assert_eq!(engine.counters().plans_cached, 5);
    }
}

#[test]
fn a_scalar_argument_never_replans() {
    let engine = Engine::builder().devices("cpu").frozen(true).build().unwrap();
    let function = engine.compile(&programs::axpy()).unwrap();
    (0..10).for_each(|seed| drop(run_and_compare(&function, &programs::axpy_inputs(seed, 2))));
    assert_eq!(
        (engine.counters().plans_solved, engine.counters().regions_prepared),
        (1, 1)
    );
}

#[test]
fn a_thousand_shapes_reuse_decisions_and_keep_the_cache_and_memory_bounded() {
    let device = Simulated::default();
    // Under a limit, no call is padded.
    let engine = beside(&device).devices("sim").memory_limit("cpu", 1 << 30);
    let engine = engine.cached_plans(16).build().unwrap();
    let mut builder = Program::builder();
    let x = builder.input("x", DType::F32, &["n".into()]).unwrap();
    let y = builder.neg(x).unwrap();
    builder.output("y", y).unwrap();
    let function = engine.compile(&builder.finish().unwrap()).unwrap();
    let mut sizes: Vec<_> = (2..=1001).collect();
    fastrand::Rng::with_seed(1).shuffle(&mut sizes);
    sizes
        .into_iter()
        .for_each(|n| drop(run_and_compare(&function, &[floats(0, &[n])])));
    let (counters, largest_call) = (engine.counters(), 2 * 4096);
    assert_eq!(counters.plans_cached, 16);
    assert!(
        counters.plans_solved <= 12 && counters.plans_widened >= 988,
        "{counters:?}"
    );
    assert_eq!(device.counters().compiles, 1);
    assert!(
        device.counters().peak_bytes <= 3 * largest_call,
        "{:?}",
        device.counters()
    );
}

#[test]
fn a_failed_guard_can_be_read() {
    let engine = frozen_beside(&Simulated::default());
    let function = engine.compile(&programs::layers(1, WIDTH)).unwrap();
    let reason = |x: Input<'_>| function.run(&[x]).map(|_| function.last_miss().unwrap()).unwrap();
    let (small, large) = (floats(0, &[2, WIDTH]), floats(0, &[5, WIDTH]));
    assert_eq!(reason(small.view().unwrap().into()), "there was no plan yet");
    assert_eq!(
        reason(large.view().unwrap().into()),
        "input \"x\" has shape [5, 8], not [2, 8]"
    );
    assert_eq!(
        reason(large.view().unwrap().column_major().into()),
        "input \"x\" has strides [1, 5], not [8, 1]"
    );
    reason((&large).into());
    assert_eq!(
        large.residency(),
        ["cpu"],
        "a frozen call leaves its inputs alone"
    );
    engine.upload(&large, "sim").unwrap();
    assert_eq!(
        reason((&large).into()),
        "input \"x\" is on cpu and sim:0, not on cpu"
    );
}

#[test]
fn a_prepared_range_needs_no_solving_or_compiling() {
    let device = Simulated::default();
    let engine = beside(&device).build().unwrap();
    let function = engine.compile(&programs::layers(2, WIDTH)).unwrap();
    let [smallest, largest] = [2, 100].map(|n| [Input::placeholder(DType::F32, &[n, WIDTH])]);
    function.prepare_range(&smallest, &largest).unwrap();
    let prepared = (engine.counters().plans_solved, device.counters().compiles);
    assert_eq!(device.counters().launches, 0);
    for n in [2, 3, 9, 23, 64, 99, 100] {
        run_and_compare(&function, &[floats(0, &[n, WIDTH])]);
    }
    assert_eq!(
        (engine.counters().plans_solved, device.counters().compiles),
        prepared
    );
}

#[test]
fn replays_are_right_with_fresh_inputs_in_fresh_buffers() {
    let device = Simulated::default();
    let engine = frozen_beside(&device);
    let function = engine.compile(&programs::layers(3, WIDTH)).unwrap();
    let mut kept = Vec::new();
    for seed in 0..102 {
        let inputs = [floats(seed, &[4, WIDTH])];
        kept.push((run_and_compare(&function, &inputs), inputs));
    }
    assert_eq!((device.counters().captures, device.counters().replays), (1, 101));
}

#[test]
fn a_captured_run_is_right_when_resident_values_move() {
    let device = Simulated::default();
    let engine = frozen_beside(&device);
    let function = engine.compile(&programs::layers(3, WIDTH)).unwrap();
    let (mut rng, mut kept) = (fastrand::Rng::with_seed(2), Vec::new());
    for seed in 0..100 {
        let inputs = [floats(seed, &[4, WIDTH])];
        engine.upload(&inputs[0], "sim").unwrap();
        let outputs = function.call().input("x", &inputs[0]).keep("y").run().unwrap();
        assert_are(&outputs, &reference(function.program(), &inputs));
        kept.push((outputs, inputs));
        kept.retain(|_| rng.u8(0..3) == 0);
    }
    assert!(
        device.counters().captures > 1 && device.counters().replays > 20,
        "{:?}",
        device.counters()
    );
}

#[test]
fn a_mixed_plan_captures_each_run_of_device_regions() {
    let device = Simulated::default();
    let options = placewise::CompileOptions::new()
        .pin("*_6", "cpu")
        .pin("*_7", "cpu")
        .pin("*_8", "cpu");
    let function = frozen_beside(&device)
        .compile_with(&programs::layers(5, WIDTH), options)
        .unwrap();
    let inputs = [floats(0, &[4, WIDTH])];
    (0..3).for_each(|_| drop(run_and_compare(&function, &inputs)));
    let plan = function
        .call()
        .input(0, inputs[0].view().unwrap())
        .plan()
        .unwrap();
    let steps: Vec<_> = plan
        .steps
        .iter()
        .map(|step| (step.device.as_str(), step.span))
        .collect();
    assert_eq!(steps, [("sim:0", 2), ("cpu", 1), ("sim:0", 2)]);
    assert_eq!((device.counters().captures, device.counters().replays), (2, 4));
}

#[test]
fn more_programs_than_one_may_cache_plans_all_settle() {
    let engine = Engine::builder().devices("cpu").cached_plans(1).build().unwrap();
    let functions: Vec<_> = (1..=6)
        .map(|count| engine.compile(&programs::layers(count, WIDTH)).unwrap())
        .collect();
    let inputs = [floats(0, &[2, WIDTH])];
    let is_settled_after_a_call = |function: &placewise::Function| {
        function.run(&[(&inputs[0]).into()]).unwrap();
        function.is_settled()
    };
    let rounds = (0..5000).find(|_| {
        functions
            .iter()
            .filter(|function| is_settled_after_a_call(function))
            .count()
            == 6
    });
    assert!(rounds.is_some());
}

#[test]
fn large_plans_that_served_one_call_are_evicted_first() {
    let engine = Engine::builder()
        .devices("cpu")
        .cached_plans(8)
        .expected_calls(1)
        .build()
        .unwrap();
    let function = engine.compile(&programs::layers(600, WIDTH)).unwrap();
    let prepares = |rows| {
        let before = engine.counters().regions_prepared;
        function.run(&[(&floats(0, &[rows, WIDTH])).into()]).unwrap();
        engine.counters().regions_prepared > before
    };
    assert!((20..26).all(prepares));
    // The first was solved for its own shape, and the last is the newest.
    assert_eq!([20, 25, 21].map(prepares), [false, false, true]);
}
