//! A device or a candidate that was demoted gets another chance, under a fake clock.

use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use placewise::WarningKind;
use placewise_providers::contract::Fault;

use super::programs::{self, WIDTH};
use super::*;

/// Each reading of the clock takes this long, so a call on the host takes a few milliseconds.
const TICK_NS: u64 = 1_000_000;

fn ticking(device: &Simulated) -> Engine {
    let now_ns = AtomicU64::new(0);
    let builder = beside(device).internal_clock(move || now_ns.fetch_add(TICK_NS, Relaxed));
    builder.build().unwrap()
}

/// Whether each of some calls ran on the device.
fn history(function: &Function, calls: usize) -> Vec<bool> {
    let inputs = programs::axpy_inputs(0, 4);
    let is_on_device = |_| devices(&run_and_compare(function, &inputs)) == ["sim:0"];
    (0..calls).map(is_on_device).collect()
}

#[test]
fn a_device_that_was_set_aside_is_tried_again_with_back_off() {
    for fault in [Fault::Failed("a timeout".into()), Fault::OutOfMemory { bytes: 1 }] {
        let device = Simulated::default();
        let engine = ticking(&device);
        let function = engine.compile(&programs::axpy()).unwrap();
        assert_eq!(history(&function, 1), [true]);
        let points_before = device.counters().fault_points;
        device.fail_always(Some(fault.clone()));
        assert!(!history(&function, 3000).contains(&true));
        let attempts = device.counters().fault_points - points_before;
        assert!((4..20).contains(&attempts), "{fault}: {attempts} attempts");
        device.fail_always(None);
        assert!(history(&function, 8000).contains(&true), "{fault}");
    }
}

#[test]
fn a_candidate_that_keeps_failing_is_set_aside_and_its_device_is_not() {
    let ran = Arc::new(Mutex::new(Vec::new()));
    let log = ran.clone();
    let device = Simulated::new(Settings {
        maps_host_memory: true,
        on_run: Arc::new(move |name, _| {
            log.lock().unwrap().push(name.to_owned());
            match name {
                "fused" => Err(Fault::Failed("an illegal instruction".into())),
                _ => Ok(()),
            }
        }),
        ..Settings::default()
    });
    let engine = frozen_beside(&device);
    let function = engine.compile(&programs::layers(3, WIDTH)).unwrap();
    let inputs = [floats(0, &[16, WIDTH])];
    let fell_back: Vec<_> = (0..5)
        .map(|_| run_and_compare(&function, &inputs).fell_back())
        .collect();
    assert_eq!(fell_back, [true, true, true, false, false]);
    assert_eq!(ran.lock().unwrap().last().unwrap(), "mapped");
    let warnings: Vec<_> = engine
        .take_warnings()
        .iter()
        .map(|warning| warning.kind)
        .collect();
    assert_eq!(warnings, [WarningKind::Fallback, WarningKind::CandidateRemoved]);
}

#[test]
fn a_plan_that_is_reused_on_an_untimed_device_is_timed_at_once() {
    let engine = ticking(&Simulated::default());
    let function = engine.compile(&programs::layers(1, WIDTH)).unwrap();
    for rows in [20, 21, 21, 21, 21] {
        run_and_compare(&function, &[floats(0, &[rows, WIDTH])]);
    }
    assert!(engine.counters().calls_sampled > 0);
}
