//! Devices that are missing, fail or are lost.

use placewise::{ErrorKind, WarningKind};
use placewise_providers::contract::Fault;
use placewise_tests::simulated::Simulated;

use super::programs::{self, WIDTH};
use super::*;

fn faults() -> [Fault; 4] {
    let failed = || "it was told to fail".to_owned();
    [
        Fault::Failed(failed()),
        Fault::OutOfMemory { bytes: 1 },
        Fault::Lost(failed()),
        Fault::Prepare(failed()),
    ]
}

fn warnings(engine: &Engine) -> Vec<WarningKind> {
    engine
        .take_warnings()
        .iter()
        .map(|warning| warning.kind)
        .collect()
}

/// Runs `calls` with a fault at each point in turn, until one run has none. Each run leaks nothing.
fn at_every_point(seed: u64, fault: &Fault, calls: impl Fn(&Engine)) -> usize {
    let meets_fault = |&point: &usize| {
        let device = choosy(seed);
        let engine = frozen_beside(&device);
        device.fail_at(point, fault.clone());
        calls(&engine);
        drop(engine);
        assert_eq!(
            device.counters().live_bytes,
            0,
            "seed {seed}, {fault} at point {point}"
        );
        !device.is_fault_pending()
    };
    (0..).take_while(meets_fault).count()
}

#[test]
fn with_a_fault_at_every_point_each_call_is_right_and_state_is_whole_or_lost() {
    let mut points = 0;
    for seed in [1, 3] {
        let (program, [start, b]) = (programs::random(seed), programs::random_inputs(seed, 2));
        let mut expected = vec![reference(&program, &programs::random_inputs(seed, 2))];
        for step in 0..2 {
            let a = Tensor::new(expected[step][0].elements::<f32>().unwrap(), &[2, WIDTH]).unwrap();
            expected.push(reference(&program, &[a, b.view().unwrap().to_tensor().unwrap()]));
        }
        for fault in faults() {
            let is_lost = |error: placewise::Error| {
                assert!(
                    matches!(fault, Fault::Lost(_)) && error.kind() == ErrorKind::ValueLost,
                    "{fault}: {error:?}"
                );
            };
            points += at_every_point(seed, &fault, |engine| {
                let (function, mut a) = (
                    engine.compile(&program).unwrap(),
                    start.view().unwrap().to_tensor().unwrap(),
                );
                for expected in &expected {
                    match function
                        .call()
                        .state("a", "p", &mut a)
                        .input("b", b.view().unwrap())
                        .run()
                    {
                        Ok(outputs) => assert_are(&outputs, &expected[1..]),
                        Err(error) => {
                            return [error, a.as_bytes().unwrap_err()].into_iter().for_each(is_lost);
                        }
                    }
                }
                a.as_bytes()
                    .map_or_else(is_lost, |_| assert_is(&a, &expected[2][0]));
            });
        }
    }
    assert!(points > 100, "only {points} faults were met");
}

#[test]
fn with_a_fault_at_every_point_a_loop_is_finished() {
    let (program, inputs) = (programs::with_control_flow("counted_loop"), stages::counted(3));
    let expected = reference(&program, &inputs);
    for (seed, fault) in (0..).zip(faults()) {
        let run = |engine: &Engine| {
            assert_are(
                &engine.compile(&program).unwrap().run(&views(&inputs)).unwrap(),
                &expected,
            )
        };
        assert!(at_every_point(seed % 2, &fault, run) > 5);
    }
}

#[test]
fn a_fallback_is_reported_once_and_a_device_that_keeps_failing_is_set_aside() {
    let device = Simulated::default();
    let engine = frozen_beside(&device);
    let (function, inputs) = (
        engine.compile(&programs::axpy()).unwrap(),
        programs::axpy_inputs(0, 4),
    );
    assert_eq!(devices(&run_and_compare(&function, &inputs)), ["sim:0"]);
    device.fail_always(Some(Fault::Failed("the launch timed out".into())));
    let outputs = run_and_compare(&function, &inputs);
    assert!(outputs.fell_back() && devices(&outputs) == ["cpu"]);
    let [warning] = &engine.take_warnings()[..] else {
        panic!("one warning is due")
    };
    assert!(
        warning.message.contains("sim:0") && warning.message.contains("timed out"),
        "{warning}"
    );
    (0..2).for_each(|_| assert!(run_and_compare(&function, &inputs).fell_back()));
    assert_eq!(warnings(&engine), [WarningKind::DeviceSetAside]);
    let tried = device.counters().fault_points;
    assert!(!run_and_compare(&function, &inputs).fell_back());
    assert_eq!(
        (device.counters().fault_points, device.counters().live_bytes),
        (tried, 0)
    );
}

#[test]
fn a_device_that_fails_now_and_then_is_kept() {
    let device = Simulated::default();
    let function = frozen_beside(&device).compile(&programs::axpy()).unwrap();
    let inputs = programs::axpy_inputs(0, 4);
    for _ in 0..5 {
        assert_eq!(devices(&run_and_compare(&function, &inputs)), ["sim:0"]);
        device.fail_at(1, Fault::Failed("a hiccup".into()));
        assert!(run_and_compare(&function, &inputs).fell_back());
    }
}

#[test]
fn a_required_device_gives_an_error_and_no_fallback() {
    let inputs = programs::axpy_inputs(0, 4);
    for fault in faults() {
        let device = Simulated::default();
        let engine = beside(&device).devices("sim").build().unwrap();
        device.fail_always(Some(fault.clone()));
        let error = engine
            .compile(&programs::axpy())
            .unwrap()
            .run(&views(&inputs))
            .unwrap_err();
        assert!(
            !error.is_refusal() && error.to_string().contains("sim:0"),
            "{fault}: {error:?}"
        );
        assert_eq!(engine.counters().fallbacks, 0);
    }
}

#[test]
fn a_missing_device_is_an_error_a_warning_or_nothing_as_it_was_asked_for() {
    let device = Simulated::default();
    device.fail_always(Some(Fault::Unavailable {
        setup: None,
        cause: "no driver".into(),
        remedy: "install it".into(),
    }));
    let error = beside(&device).devices("sim").build().unwrap_err();
    assert_eq!(
        (error.kind(), &*error.to_string()),
        (
            ErrorKind::DeviceMissing,
            "sim:0 is not available: no driver; install it"
        )
    );
    for (names, expected) in [("sim,cpu", &[WarningKind::DeviceMissing][..]), ("auto", &[])] {
        let engine = beside(&device).devices(names).build().unwrap();
        let outputs = run_and_compare(
            &engine.compile(&programs::axpy()).unwrap(),
            &programs::axpy_inputs(0, 4),
        );
        assert_eq!(
            (devices(&outputs), &warnings(&engine)[..]),
            (vec!["cpu".to_owned()], expected)
        );
        let status = engine
            .devices()
            .into_iter()
            .find(|status| status.name == "sim")
            .unwrap();
        assert_eq!(status.missing[0].remedy, "install it");
    }
}

#[test]
fn a_kernel_that_will_not_compile_removes_only_its_own_candidate() {
    let device = Simulated::default();
    let engine = frozen_beside(&device);
    let function = engine.compile(&programs::training_step()).unwrap();
    let inputs = [
        floats(0, &[WIDTH, WIDTH]),
        floats(1, &[16, WIDTH]),
        floats(2, &[16, WIDTH]),
    ];
    device.fail_at(0, Fault::Prepare("a syntax error".into()));
    assert_eq!(devices(&run_and_compare(&function, &inputs)), ["cpu", "sim:0"]);
    assert_eq!(warnings(&engine), [WarningKind::CandidateRemoved]);
    let blockers = engine
        .supports(function.program(), "sim", &views(&inputs))
        .unwrap();
    assert!(
        blockers.len() == 1 && blockers[0].reason.contains("a syntax error"),
        "{blockers:?}"
    );
}

#[test]
fn a_value_whose_only_copy_is_lost_gives_a_typed_error_from_then_on() {
    let device = Simulated::default();
    let function = frozen_beside(&device)
        .compile(&programs::layers(1, WIDTH))
        .unwrap();
    let x = [floats(0, &[4, WIDTH])];
    let mut only_there = function
        .call()
        .input(0, &x[0])
        .keep(0)
        .run()
        .unwrap()
        .take(0)
        .unwrap();
    device.fail_at(0, Fault::Lost("it fell off the bus".into()));
    assert_eq!(
        function.run(&[(&only_there).into()]).unwrap_err().kind(),
        ErrorKind::ValueLost
    );
    assert_eq!(
        function.run(&[(&only_there).into()]).unwrap_err().kind(),
        ErrorKind::ValueLost
    );
    assert_eq!(
        only_there.as_mut_slice::<f32>().unwrap_err().kind(),
        ErrorKind::ValueLost
    );
    assert!(only_there.residency().is_empty() && x[0].residency() == ["cpu"]);
    assert_are(
        &function.run(&[(&x[0]).into()]).unwrap(),
        &reference(function.program(), &x),
    );
}
