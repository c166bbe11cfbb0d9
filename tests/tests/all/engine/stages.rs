//! Shapes that depend on data, branches and loops.

use std::time::{Duration, Instant};

use placewise::{Engine, ErrorKind, Tensor};
use placewise_tests::simulated::Simulated;

use super::programs::{WIDTH, with_control_flow};
use super::*;

fn engines() -> impl Iterator<Item = Engine> {
    let mixed = (0..4).map(|seed| beside(&choosy(seed)).build().unwrap());
    [Engine::cpu(), frozen_beside(&Simulated::default())]
        .into_iter()
        .chain(mixed)
}

pub fn counted(trips: i64) -> [Tensor; 3] {
    let w: Vec<_> = floats(2, &[64])
        .as_slice::<f32>()
        .unwrap()
        .iter()
        .map(|w| w / 4.0)
        .collect();
    [
        Tensor::new(&[trips], &[]).unwrap(),
        floats(1, &[3, WIDTH]),
        Tensor::new(&w, &[WIDTH, WIDTH]).unwrap(),
    ]
}

#[test]
fn shapes_and_branches_follow_the_data() {
    for engine in engines() {
        let function = engine.compile(&with_control_flow("data_dependent")).unwrap();
        (0..12).for_each(|seed| drop(run_and_compare(&function, &[floats(seed % 8, &[6])])));
        assert_eq!(
            run_and_compare(&function, &[Tensor::new(&[-1.0f32; 6], &[6]).unwrap()])["picked"].shape(),
            [0]
        );
    }
}

#[test]
fn loops_are_right_for_any_number_of_trips() {
    for engine in engines() {
        let function = engine.compile(&with_control_flow("counted_loop")).unwrap();
        for trips in [5, 1, 0, 12] {
            run_and_compare(&function, &counted(trips));
        }
        let function = engine.compile(&with_control_flow("while_loop")).unwrap();
        for bound in [0.01f32, 2.0] {
            run_and_compare(&function, &[floats(0, &[9]), Tensor::new(&[bound], &[]).unwrap()]);
        }
    }
}

#[test]
fn carried_and_captured_values_stay_on_the_device_between_trips() {
    let device = Simulated::default();
    let engine = frozen_beside(&device);
    let function = engine.compile(&with_control_flow("counted_loop")).unwrap();
    run_and_compare(&function, &counted(40));
    let (counters, x_bytes) = (device.counters(), 3 * WIDTH * 4);
    assert!(counters.launches + counters.replays >= 40, "{counters:?}");
    assert!(
        counters.uploaded_bytes <= 2 * x_bytes + WIDTH * WIDTH * 4,
        "{counters:?}"
    );
    assert_eq!(counters.downloaded_bytes, x_bytes + 40 * 4);
    assert!(engine.counters().plans_solved <= 4, "{:?}", engine.counters());
}

#[test]
fn a_deadline_ends_an_endless_loop() {
    let function = Engine::cpu().compile(&with_control_flow("while_loop")).unwrap();
    let x = floats(0, &[4]);
    let call = function.call().input("x", &x).input("bound", -1.0f32);
    let error = call
        .deadline(Instant::now() + Duration::from_millis(20))
        .run()
        .unwrap_err();
    assert_eq!(error.kind(), ErrorKind::DeadlineExceeded);
}

#[test]
fn a_recorded_call_has_a_plan_for_each_stage() {
    let function = frozen_beside(&Simulated::default())
        .compile(&with_control_flow("counted_loop"))
        .unwrap();
    let [trips, x, w] = counted(6);
    let outputs = function
        .call()
        .input(0, &trips)
        .input(1, &x)
        .input(2, &w)
        .record()
        .run()
        .unwrap();
    let plan = outputs.plan().unwrap();
    placewise::placement::check(plan).unwrap();
    assert_eq!(plan.other_stages.len(), 2);
    assert_eq!(plan.other_stages[0].runs, 6);
}
