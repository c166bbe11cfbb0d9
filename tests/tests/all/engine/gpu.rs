//! The engine on a CUDA device. Run these one at a time (`--test-threads=1`): one takes all the device's memory.

use placewise::placement::{Analysis, CandidateKind, MemoryId};
use placewise::{DType, ErrorKind};

use super::programs::{self, WIDTH};
use super::*;

fn on_cuda() -> EngineBuilder {
    Engine::builder()
        .devices("cuda")
        .expected_calls(u64::MAX)
        .tiering(false)
}

/// For programs too large for the reference.
#[track_caller]
fn assert_matches_host(function: &Function, inputs: &[Tensor]) -> Outputs {
    let expected = Engine::cpu()
        .compile(function.program())
        .unwrap()
        .run(&views(inputs))
        .unwrap();
    let outputs = function.run(&views(inputs)).unwrap();
    let pairs = outputs[0]
        .as_slice::<f32>()
        .unwrap()
        .iter()
        .zip(expected[0].as_slice::<f32>().unwrap());
    assert_eq!(
        pairs.filter(|(a, b)| (*a - *b).abs() < 1e-4).count(),
        expected[0].shape().iter().product::<usize>()
    );
    outputs
}

#[test]
#[ignore = "needs a CUDA device"]
fn random_programs_stages_and_loops_are_right() {
    let engine = on_cuda().build().unwrap();
    programs::for_all_random(0..4, |program, seed| {
        let function = engine.compile(&program).unwrap();
        for n in [5, 5, 5, 6] {
            assert_eq!(
                devices(&run_and_compare(&function, &programs::random_inputs(seed, n))),
                ["cuda:0"]
            );
        }
    });
    run_and_compare(
        &engine
            .compile(&programs::with_control_flow("counted_loop"))
            .unwrap(),
        &stages::counted(9),
    );
    run_and_compare(
        &engine
            .compile(&programs::with_control_flow("data_dependent"))
            .unwrap(),
        &[floats(0, &[6])],
    );
}

#[test]
#[ignore = "needs a CUDA device"]
fn a_hundred_replays_with_fresh_inputs_in_fresh_buffers_match_the_reference() {
    let engine = on_cuda().frozen(true).build().unwrap();
    let (function, mut kept) = (engine.compile(&programs::layers(12, WIDTH)).unwrap(), Vec::new());
    for seed in 0..101 {
        let inputs = [floats(seed, &[4, WIDTH])];
        kept.push((run_and_compare(&function, &inputs), inputs));
    }
    let plan = function
        .call()
        .input(0, kept[0].1[0].view().unwrap())
        .plan()
        .unwrap();
    assert!(
        plan.steps
            .iter()
            .any(|step| step.kind == CandidateKind::ProviderGraph),
        "{:?}",
        plan.steps
    );
    assert!(
        engine.counters().graphs_replayed >= 100,
        "{:?}",
        engine.counters()
    );
}

#[test]
#[ignore = "needs a CUDA device"]
fn a_hundred_training_steps_move_only_the_batch_and_the_loss() {
    let engine = on_cuda().frozen(true).build().unwrap();
    let function = engine.compile(&programs::training_step()).unwrap();
    let mut w = floats(0, &[WIDTH, WIDTH]);
    let mut step = || train(&function, &mut w);
    let (first_loss, before) = (step(), engine.counters());
    assert!((0..100).map(|_| step()).reduce(|_, loss| loss).unwrap() < first_loss / 2.0);
    let after = engine.counters();
    assert_eq!(
        after.uploaded_bytes - before.uploaded_bytes,
        100 * 2 * 16 * WIDTH as u64 * 4
    );
    assert_eq!(after.downloaded_bytes - before.downloaded_bytes, 100 * 4);
    assert_eq!(w.residency(), ["cuda:0"]);
}

#[test]
#[ignore = "needs a CUDA device"]
fn eight_threads_share_the_device() {
    let function = on_cuda()
        .build()
        .unwrap()
        .compile(&programs::layers(6, WIDTH))
        .unwrap();
    std::thread::scope(|scope| {
        for thread in 0..8 {
            let function = &function;
            scope.spawn(move || {
                (0..20).for_each(|call| {
                    drop(run_and_compare(
                        function,
                        &[floats(thread * 100 + call, &[4, WIDTH])],
                    ))
                })
            });
        }
    });
}

#[test]
#[ignore = "needs a CUDA device"]
fn host_accessible_memory_feeds_calls_and_keeps_the_device_alive() {
    let (engine, program) = (on_cuda().build().unwrap(), programs::layers(1, WIDTH));
    let function = engine.compile(&program).unwrap();
    let mut x = [engine
        .host_accessible("cuda", DType::F32, &[4, WIDTH])
        .unwrap()
        .unwrap()];
    for seed in 0..3 {
        x[0].as_mut_slice()
            .unwrap()
            .copy_from_slice(floats(seed, &[4, WIDTH]).as_slice::<f32>().unwrap());
        assert_are(
            &function.run(&[(&x[0]).into()]).unwrap(),
            &reference(&program, &x),
        );
    }
    drop((function, engine));
    assert_eq!(
        x[0].as_bytes().unwrap(),
        floats(2, &[4, WIDTH]).as_bytes().unwrap()
    );
}

#[test]
#[ignore = "needs a CUDA device"]
fn handles_are_lent_and_a_failed_write_loses_the_tensor() {
    let (cuda, mut x) = (on_cuda().build().unwrap().cuda("cuda").unwrap(), floats(0, &[4]));
    assert!(!cuda.context().is_null() && cuda.read(&x).unwrap() != 0);
    cuda.write(&mut x, |_| Ok::<_, String>(())).unwrap();
    assert_eq!(x.residency(), ["cuda:0"]);
    assert_eq!(x.as_bytes().unwrap(), floats(0, &[4]).as_bytes().unwrap());
    assert_eq!(
        cuda.write(&mut x, |_| Err("the launch failed"))
            .unwrap_err()
            .kind(),
        ErrorKind::ValueLost
    );
    assert_eq!(x.as_bytes().unwrap_err().kind(), ErrorKind::ValueLost);
}

#[test]
#[ignore = "needs a CUDA device"]
fn offloaded_random_programs_and_pieces_are_right() {
    programs::for_all_random(0..12, |program, seed| {
        let engine = on_cuda()
            .memory_limit("cuda", 2_000 + 500 * seed)
            .frozen(true)
            .build()
            .unwrap();
        let function = engine.compile(&program).unwrap();
        for call in 0..3 {
            run_and_compare(&function, &programs::random_inputs(seed + call, 30));
        }
    });
    let engine = on_cuda()
        .memory_limit("cuda", 3 << 20)
        .frozen(true)
        .build()
        .unwrap();
    let function = engine.compile(&programs::layers(2, 256)).unwrap();
    assert_eq!(
        devices(&assert_matches_host(&function, &[floats(0, &[4099, 256])])),
        ["cuda:0"]
    );
}

#[test]
#[ignore = "needs a CUDA device"]
fn offloaded_weights_are_shared_by_two_engines_and_by_threads() {
    let program = programs::layers(12, 256);
    let [first, second] = [(); 2].map(|()| {
        let engine = on_cuda()
            .memory_limit("cuda", 3 << 19)
            .frozen(true)
            .build()
            .unwrap();
        engine.compile(&program).unwrap()
    });
    let run = |function: &Function| {
        (0..4).for_each(|seed| _ = assert_matches_host(function, &[floats(seed, &[16, 256])]))
    };
    std::thread::scope(|scope| {
        scope.spawn(|| run(&first));
        run(&second);
    });
    drop(first);
    run(&second);
}

#[test]
#[ignore = "needs a CUDA device"]
fn large_a_model_over_the_limit_streams_and_keeps_its_predicted_peak() {
    let limit = 60 << 20;
    let engine = on_cuda()
        .memory_limit("cuda", limit)
        .frozen(true)
        .build()
        .unwrap();
    let (function, inputs) = (
        engine.compile(&programs::layers(20, 1024)).unwrap(),
        [floats(0, &[512, 1024])],
    );
    for seed in 0..4 {
        assert_eq!(
            devices(&assert_matches_host(&function, &[floats(seed, &[512, 1024])])),
            ["cuda:0"]
        );
    }
    assert_eq!(
        (
            engine.counters().graphs_captured,
            engine.counters().graphs_replayed
        ),
        (1, 3)
    );
    let plan = function
        .call()
        .input(0, inputs[0].view().unwrap())
        .plan()
        .unwrap();
    let (measured, predicted) = (
        engine.counters().memory[1].peak_bytes,
        Analysis::new(&plan).unwrap().peak_bytes(MemoryId::new(1)),
    );
    assert!(
        measured <= predicted && predicted <= limit,
        "{measured}, {predicted}, {limit}"
    );
}

#[test]
#[ignore = "needs a CUDA device"]
fn large_ten_thousand_random_shapes_leave_memory_flat() {
    let engine = on_cuda().build().unwrap();
    let (function, x) = (
        engine.compile(&programs::layers(3, 64)).unwrap(),
        floats(0, &[4000, 64]),
    );
    let mut rng = fastrand::Rng::with_seed(1);
    let mut held_after = |calls| {
        for _ in 0..calls {
            let rows = rng.usize(1..=4000);
            let rows =
                placewise::TensorView::new(&x.as_slice::<f32>().unwrap()[..rows * 64], &[rows, 64]).unwrap();
            function.run(&[rows.into()]).unwrap();
        }
        let resident_pages = std::fs::read_to_string("/proc/self/statm")
            .unwrap()
            .split(' ')
            .nth(1)
            .unwrap()
            .parse::<u64>()
            .unwrap();
        (resident_pages * 4096, engine.counters().memory[1].peak_bytes)
    };
    let (early, late) = (held_after(2000), held_after(8000));
    println!("host and device bytes after 2,000 calls: {early:?}; after 10,000: {late:?}");
    assert!(
        late.0 <= early.0 + (16 << 20) && late.1 <= early.1 + early.1 / 4,
        "{early:?}, then {late:?}"
    );
}

#[test]
#[ignore = "needs a CUDA device"]
fn large_a_run_whose_memory_is_taken_midway_is_right() {
    let engine = on_cuda().devices("cuda,cpu").frozen(true).build().unwrap();
    let function = engine.compile(&programs::layers(4, 1024)).unwrap();
    assert_eq!(
        devices(&assert_matches_host(&function, &[floats(0, &[256, 1024])])),
        ["cuda:0"]
    );
    let (rival, mut hoard) = (on_cuda().frozen(true).build().unwrap(), Vec::new());
    for bytes in [1 << 32, 1 << 28, 1 << 23] {
        let mut builder = Program::builder();
        let x = builder.input("x", DType::F32, &[]).unwrap();
        let filled = builder.broadcast(x, &[(bytes / 4).into()]).unwrap();
        builder.output("filled", filled).unwrap();
        let fill = rival.compile(&builder.finish().unwrap()).unwrap();
        hoard.extend(std::iter::from_fn(|| {
            fill.call().input(0, 1.0f32).keep_on(0, "cuda").run().ok()
        }));
    }
    let larger = [floats(0, &[8192, 1024])];
    assert!(assert_matches_host(&function, &larger).fell_back());
    drop(hoard);
    rival.trim();
    assert_eq!(devices(&assert_matches_host(&function, &larger)), ["cuda:0"]);
}
