//! Memory limits bound what is really allocated.

use placewise::placement::{Analysis, MemoryId};
use placewise::{DType, ErrorKind};
use placewise_tests::simulated::Simulated;

use super::programs;
use super::*;

const WIDE: usize = 32;
const WEIGHT_BYTES: usize = WIDE * WIDE * 4;

#[test]
fn a_model_larger_than_the_limit_stays_within_it() {
    for (names, limit) in [("cpu,sim", 3 * WEIGHT_BYTES + 900), ("sim", 4 * WEIGHT_BYTES)] {
        let device = Simulated::default();
        let engine = beside(&device)
            .devices(names)
            .memory_limit("sim", limit as u64)
            .build()
            .unwrap();
        let function = engine.compile(&programs::layers(6, WIDE)).unwrap();
        assert_eq!(
            devices(&run_and_compare(&function, &[floats(0, &[3, WIDE])])),
            ["sim:0"]
        );
        for n in [5, 1, 9, 3, 20, 2] {
            run_and_compare(&function, &[floats(0, &[n, WIDE])]);
        }
        assert!(device.counters().peak_bytes <= limit, "{:?}", device.counters());
        assert_eq!(engine.counters().fallbacks, 0);
    }
}

#[test]
fn random_programs_keep_random_limits_and_their_predicted_peaks() {
    let mut on_device = 0;
    programs::for_all_random(0..40, |program, seed| {
        let (device, limit) = (choosy(seed), fastrand::Rng::with_seed(seed).usize(0..4000));
        let engine = beside(&device)
            .memory_limit("sim:0", limit as u64)
            .frozen(true)
            .build()
            .unwrap();
        let (function, inputs) = (
            engine.compile(&program).unwrap(),
            programs::random_inputs(seed, 11),
        );
        on_device += devices(&run_and_compare(&function, &inputs))
            .iter()
            .filter(|name| *name == "sim:0")
            .count();
        let plan = function
            .call()
            .input(0, inputs[0].view().unwrap())
            .input(1, inputs[1].view().unwrap())
            .plan()
            .unwrap();
        let predicted = Analysis::new(&plan).unwrap().peak_bytes(MemoryId::new(1)) as usize;
        let measured = device.counters().peak_bytes;
        assert!(
            measured <= predicted && predicted <= limit,
            "seed {seed}: {measured}, {predicted}, {limit}"
        );
        assert_eq!(engine.counters().fallbacks, 0);
    });
    assert!(on_device >= 15, "only {on_device} plans used the device");
}

#[test]
fn the_weights_of_cached_plans_make_way_for_another_program() {
    let (device, limit) = (Simulated::default(), 3 * WEIGHT_BYTES);
    let engine = beside(&device)
        .devices("sim")
        .memory_limit("sim", limit as u64)
        .build()
        .unwrap();
    let functions = [(); 2].map(|()| engine.compile(&programs::layers(2, WIDE)).unwrap());
    for function in functions.iter().cycle().take(6) {
        assert_eq!(
            devices(&run_and_compare(function, &[floats(0, &[2, WIDE])])),
            ["sim:0"]
        );
    }
    assert!(device.counters().peak_bytes <= limit);
}

#[test]
fn a_call_whose_memory_is_taken_midway_is_right() {
    let device = Simulated::new(Settings {
        capacity_bytes: 16 * WEIGHT_BYTES,
        ..Settings::default()
    });
    let function = frozen_beside(&device)
        .compile(&programs::layers(2, WIDE))
        .unwrap();
    run_and_compare(&function, &[floats(0, &[2, WIDE])]);
    let (rival, hoard) = (frozen_beside(&device), floats(0, &[13 * WIDE, WIDE]));
    rival.upload(&hoard, "sim").unwrap();
    let larger = [floats(0, &[40, WIDE])];
    assert!(run_and_compare(&function, &larger).fell_back());
    drop((hoard, rival));
    assert_eq!(devices(&run_and_compare(&function, &larger)), ["sim:0"]);
}

#[test]
fn a_device_that_stays_short_of_memory_is_given_what_fits() {
    let device = Simulated::new(Settings {
        capacity_bytes: 16 * WEIGHT_BYTES,
        ..Settings::default()
    });
    let (rival, hoard) = (frozen_beside(&device), floats(0, &[12 * WIDE, WIDE]));
    rival.upload(&hoard, "sim").unwrap();
    let function = frozen_beside(&device)
        .compile(&programs::layers(8, WIDE))
        .unwrap();
    let calls: Vec<_> = (0..8)
        .map(|seed| run_and_compare(&function, &[floats(seed, &[2, WIDE])]))
        .collect();
    assert!(calls[0].fell_back() && calls[5..].iter().all(|outputs| !outputs.fell_back()));
    assert_eq!(devices(&calls[7]), ["sim:0"]);
    assert!(device.counters().prefetches > 0);
}

#[test]
fn a_call_that_cannot_fit_on_the_host_is_refused_before_the_memory_is_taken() {
    let mut builder = Program::builder();
    let [column, row] = [
        ("column", ["n".into(), 1.into()]),
        ("row", [1.into(), "n".into()]),
    ]
    .map(|(name, dims)| builder.input(name, DType::F32, &dims).unwrap());
    let table = builder.mul(column, row).unwrap();
    builder.output("table", table).unwrap();
    let program = builder.finish().unwrap();
    let limited = Engine::builder()
        .devices("cpu")
        .memory_limit("cpu", 100_000)
        .build()
        .unwrap();
    for (engine, n) in [(limited, 200), (Engine::cpu(), 1 << 20)] {
        let function = engine.compile(&program).unwrap();
        let zeros = [[n, 1], [1, n]].map(|shape| Tensor::zeros(DType::F32, &shape).unwrap());
        assert_eq!(
            function.run(&views(&zeros)).unwrap_err().kind(),
            ErrorKind::OutOfMemory
        );
        run_and_compare(&function, &[floats(0, &[100, 1]), floats(1, &[1, 100])]);
        assert!(engine.counters().memory[0].pooled_bytes <= 100_000);
    }
}
