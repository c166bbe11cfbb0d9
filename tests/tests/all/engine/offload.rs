//! Models that do not fit: weights stream, values spill, and large regions run in pieces.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use placewise::placement::Plan;
use placewise::{CompileOptions, DType};
use placewise_cost_model::{Curve, Rates};
use placewise_providers::contract::Fault;

use super::programs::{self, WIDTH};
use super::*;

const WIDE: usize = 32;
const WEIGHT_BYTES: usize = WIDE * WIDE * 4;

fn limited(device: &Simulated, names: &str, limit: usize) -> EngineBuilder {
    beside(device).devices(names).memory_limit("sim", limit as u64)
}

fn plan_of(function: &Function, inputs: &[Tensor]) -> Plan {
    let inputs = views(inputs).into_iter().enumerate();
    inputs
        .fold(function.call(), |call, (position, input)| {
            call.input(position, input)
        })
        .plan()
        .unwrap()
}

#[test]
fn weights_that_do_not_fit_stream_from_pinned_memory_inside_a_graph() {
    let (device, limit) = (Simulated::default(), 6 * WEIGHT_BYTES);
    let engine = limited(&device, "cpu,sim", limit).frozen(true).build().unwrap();
    let function = engine.compile(&programs::layers(12, WIDE)).unwrap();
    for seed in 0..5 {
        assert_eq!(
            devices(&run_and_compare(&function, &[floats(seed, &[4, WIDE])])),
            ["sim:0"]
        );
    }
    let plan = plan_of(&function, &[floats(0, &[4, WIDE])]);
    let streamed = plan
        .transfers
        .iter()
        .filter(|transfer| plan.streams(transfer))
        .count();
    let counters = device.counters();
    assert!(
        (7..12).contains(&streamed) && counters.peak_bytes <= limit,
        "{streamed}: {counters:?}"
    );
    assert_eq!(
        (counters.prefetches, counters.pinned_bytes),
        (5 * streamed, streamed * WEIGHT_BYTES)
    );
    assert_eq!((counters.captures, counters.replays), (1, 4));
    assert_eq!(engine.counters().uploaded_bytes, counters.uploaded_bytes as u64);
    drop((function, engine));
    assert_eq!(device.counters().pinned_bytes, 0);
}

#[test]
fn a_model_larger_than_the_device_needs_no_option() {
    let device = Simulated::new(Settings {
        capacity_bytes: 6 * WEIGHT_BYTES,
        ..Settings::default()
    });
    let engine = frozen_beside(&device);
    let function = engine.compile(&programs::layers(20, WIDE)).unwrap();
    assert_eq!(
        devices(&run_and_compare(&function, &[floats(0, &[4, WIDE])])),
        ["sim:0"]
    );
    assert_eq!(
        (engine.counters().fallbacks, engine.take_warnings().len()),
        (0, 0)
    );
}

#[test]
fn a_plan_that_streams_can_be_saved_verified_and_recorded() {
    let (device, program, inputs) = (
        Simulated::default(),
        programs::layers(8, WIDE),
        [floats(0, &[4, WIDE])],
    );
    let engine = limited(&device, "cpu,sim", 4 * WEIGHT_BYTES)
        .frozen(true)
        .build()
        .unwrap();
    let saved = Plan::from_json(plan_of(&engine.compile(&program).unwrap(), &inputs).to_json()).unwrap();
    let function = engine
        .compile_with(&program, CompileOptions::new().use_plan(saved))
        .unwrap();
    let outputs = function
        .call()
        .input(0, inputs[0].view().unwrap())
        .verify()
        .run()
        .unwrap();
    assert_are(&outputs, &reference(&program, &inputs));
    let recorded = outputs.plan().unwrap();
    assert!(
        recorded
            .transfers
            .iter()
            .any(|transfer| recorded.streams(transfer))
    );
    assert!(recorded.steps.iter().all(|step| step.measured_ns.is_some()));
    assert_eq!(engine.take_warnings().len(), 0);
}

#[test]
fn a_value_that_waits_long_is_spilled() {
    let mut builder = Program::builder();
    let x = builder
        .input("x", DType::F32, &[WIDE.into(), WIDE.into()])
        .unwrap();
    let mut levels = vec![builder.matmul(x, x).unwrap()];
    for level in 0..4 {
        let squashed = builder.tanh(levels[level]).unwrap();
        levels.push(builder.matmul(squashed, squashed).unwrap());
    }
    let y = levels.into_iter().rev().reduce(|sum, level| {
        let product = builder.matmul(sum, level).unwrap();
        builder.tanh(product).unwrap()
    });
    builder.output("y", y.unwrap()).unwrap();
    let (device, limit) = (Simulated::default(), 4 * WEIGHT_BYTES);
    let engine = limited(&device, "sim", limit).frozen(true).build().unwrap();
    let function = engine.compile(&builder.finish().unwrap()).unwrap();
    let quarter: Vec<f32> = floats(0, &[WIDE, WIDE])
        .as_slice::<f32>()
        .unwrap()
        .iter()
        .map(|x| x / 4.0)
        .collect();
    assert_eq!(
        devices(&run_and_compare(
            &function,
            &[Tensor::new(&quarter, &[WIDE, WIDE]).unwrap()]
        )),
        ["sim:0"]
    );
    assert!(
        device.counters().downloads > 1 && device.counters().peak_bytes <= limit,
        "{:?}",
        device.counters()
    );
}

#[test]
fn a_region_that_does_not_fit_runs_in_pieces() {
    let cases: [(Program, Vec<Tensor>); 2] = [
        (programs::axpy(), programs::axpy_inputs(0, 10_007).into()),
        (programs::layers(1, WIDE), vec![floats(0, &[301, WIDE])]),
    ];
    for (program, inputs) in cases {
        let (device, limit) = (Simulated::default(), 5 * WEIGHT_BYTES);
        let function = limited(&device, "sim", limit)
            .frozen(true)
            .build()
            .unwrap()
            .compile(&program)
            .unwrap();
        assert_eq!(devices(&run_and_compare(&function, &inputs)), ["sim:0"]);
        assert!(
            device.counters().launches > 4 && device.counters().peak_bytes <= limit,
            "{:?}",
            device.counters()
        );
    }
}

#[test]
fn a_better_plan_takes_the_room_of_the_one_before_it() {
    // Tuning finds a kernel so much quicker that the link becomes the limit, and other weights should stay.
    let now_ns = Arc::new(AtomicU64::new(0));
    let (ticking, read) = (now_ns.clone(), now_ns.clone());
    let mut settings = Settings {
        rivals: &["quick"],
        on_run: Arc::new(move |name, _| {
            Ok(_ = ticking.fetch_add(if name == "quick" { 1_000 } else { 100_000 }, Relaxed))
        }),
        ..Settings::default()
    };
    settings
        .profile
        .families
        .insert("kernel".into(), Rates::new(0.0, 10.0));
    settings.profile.upload = Curve::from_bandwidths(0.0, &[(1 << 20, 1.0)]);
    let (device, limit) = (Simulated::new(settings), 8 * WEIGHT_BYTES);
    let engine = limited(&device, "sim", limit)
        .internal_clock(move || read.load(Relaxed))
        .build()
        .unwrap();
    let function = engine.compile(&programs::layers(10, WIDE)).unwrap();
    let calls = (0..200).take_while(|&seed| {
        assert!(!run_and_compare(&function, &[floats(seed, &[2, WIDE])]).fell_back());
        !function.is_settled()
    });
    assert!(calls.count() < 200 && device.counters().peak_bytes <= limit);
    assert_eq!(
        function.last_miss().unwrap(),
        "a better plan needed the last one's memory"
    );
    assert_eq!(engine.take_warnings(), []);
}

#[test]
fn random_programs_under_random_limits_and_faults_give_the_reference_s_results() {
    let (mut streamed, mut fell_back) = (0, 0);
    programs::for_all_random(0..60, |program, seed| {
        let mut rng = fastrand::Rng::with_seed(seed);
        let device = Simulated::new(Settings {
            runs_ahead: rng.u8(0..4) > 0,
            captures: rng.bool(),
            largest_arena_bytes: if rng.u8(0..5) == 0 { 0 } else { usize::MAX },
            ..if rng.bool() {
                choosy_settings(seed)
            } else {
                Settings::default()
            }
        });
        let (rows, limit) = (rng.usize(1..20), rng.usize(3..12) * WIDTH * 32);
        let engine = limited(&device, "cpu,sim", limit)
            .frozen(rng.bool())
            .build()
            .unwrap();
        let function = engine.compile(&program).unwrap();
        for call in 0..5 {
            if call == 3 {
                let faults = [
                    Fault::Failed("injected".into()),
                    Fault::OutOfMemory { bytes: 1 },
                    Fault::Lost("injected".into()),
                ];
                device.fail_at(rng.usize(0..12), rng.choice(faults).unwrap());
            }
            fell_back += usize::from(
                run_and_compare(&function, &programs::random_inputs(seed + call, rows)).fell_back(),
            );
        }
        assert!(device.counters().peak_bytes <= limit);
        streamed += usize::from(device.counters().prefetches > 0);
    });
    assert!(streamed >= 3 && fell_back >= 10, "{streamed}, {fell_back}");
}

#[test]
fn a_fault_at_any_point_of_a_streaming_call_is_survived() {
    let (program, inputs) = (programs::layers(6, WIDE), [floats(0, &[2, WIDE])]);
    for point in 0.. {
        let device = Simulated::default();
        let function = limited(&device, "cpu,sim", 3 * WEIGHT_BYTES)
            .frozen(true)
            .build()
            .unwrap()
            .compile(&program)
            .unwrap();
        run_and_compare(&function, &inputs);
        device.fail_at(point, Fault::Failed("injected".into()));
        run_and_compare(&function, &inputs);
        if device.is_fault_pending() {
            return assert!(point > 12, "only {point} points");
        }
        run_and_compare(&function, &inputs);
    }
}
