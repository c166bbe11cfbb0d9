//! Caches that grow in place, and plans that serve every size up to a capacity.

use placewise::{DType, ErrorKind};
use placewise_cost_model::Curve;
use placewise_providers::contract::Fault;
use placewise_tests::random::{for_all, programs as random_programs};

use super::programs::{self, WIDTH};
use super::*;

fn copy_of(tensor: &Tensor) -> Tensor {
    tensor.view().unwrap().to_tensor().unwrap()
}

fn as_tensor(rows: &internal::Tensor) -> Tensor {
    Tensor::new(rows.elements::<f32>().unwrap(), rows.shape()).unwrap()
}

/// Appends rows to `past`, which holds what `known` does, and checks the other outputs. It gives the new cache, which it
/// has not read, and what that should hold.
pub(super) fn step(
    function: &Function,
    past: &Tensor,
    known: &Tensor,
    seed: u64,
    rows: usize,
) -> [Tensor; 2] {
    let new = floats(seed, &[rows, WIDTH]);
    let call = function
        .call()
        .next_state("past", "present", past)
        .input("new", new.view().unwrap());
    let (mut outputs, expected) = (
        call.run().unwrap(),
        reference(function.program(), &[copy_of(known), new]),
    );
    let present = outputs.take("present").unwrap();
    assert_are(&outputs, &expected[1..]);
    [present, as_tensor(&expected[0])]
}

#[track_caller]
pub(super) fn assert_holds([cache, known]: &[Tensor; 2]) {
    assert_eq!(
        (cache.shape(), cache.as_bytes().unwrap()),
        (known.shape(), known.as_bytes().unwrap())
    );
}

pub(super) fn start(rows: usize) -> [Tensor; 2] {
    [(); 2].map(|()| floats(0, &[rows, WIDTH]))
}

/// `present` is `past` and then `new`, and `p` is the mean of its rows.
pub(super) fn running_mean() -> Program {
    let mut builder = Program::builder();
    let parts = ["past", "new"].map(|name| {
        builder
            .input(name, DType::F32, &[name.into(), WIDTH.into()])
            .unwrap()
    });
    let present = builder.concat(&parts, 0).unwrap();
    let weights = builder.softmax(present, 0).unwrap();
    let weighted = builder.mul(weights, present).unwrap();
    let mean = builder.mean(weighted, &[0], false).unwrap();
    builder.output("present", present).unwrap();
    builder.output("p", mean).unwrap();
    builder.finish().unwrap()
}

#[test]
fn any_sequence_of_extents_gives_what_exact_plans_do_and_continuations_stay_apart() {
    let mut seed = 0;
    for_all(0..24, random_programs(), |recipe| {
        seed += 1;
        let engine = match seed % 3 {
            0 => Engine::builder().devices("cpu").build().unwrap(),
            _ => frozen_beside(&choosy(seed)),
        };
        let (function, mut rng) = (
            engine.compile(&recipe.build_on_cache()).unwrap(),
            fastrand::Rng::with_seed(seed),
        );
        let mut caches = vec![start(rng.usize(55..62))];
        for turn in 0..12 {
            // Mostly the newest, as a decoder does, and otherwise an older one, as a search does.
            let from = if rng.u8(0..3) > 0 {
                caches.len() - 1
            } else {
                rng.usize(..caches.len())
            };
            let [past, known] = &caches[from];
            caches.push(step(
                &function,
                past,
                known,
                100 * seed + turn,
                [1, 1, 3][rng.usize(..3)],
            ));
            if rng.bool() {
                caches.remove(rng.usize(..caches.len()));
            }
        }
        caches.iter().for_each(assert_holds);
    });
}

#[test]
fn plans_are_made_and_graphs_captured_only_when_a_capacity_doubles() {
    let device = Simulated::default();
    let engine = frozen_beside(&device);
    let (function, mut cache) = (engine.compile(&running_mean()).unwrap(), start(33));
    let mut planned_at = Vec::new();
    for turn in 0..240 {
        let (before, on_device) = (engine.counters(), device.counters());
        cache = step(&function, &cache[0], &cache[1], turn, 1);
        let (after, length) = (engine.counters(), cache[0].shape()[0]);
        if after.plans_solved + after.plans_widened > before.plans_solved + before.plans_widened {
            planned_at.push(length);
        } else if length > planned_at[planned_at.len() - 1] + 2 {
            assert_eq!(after.graphs_captured, before.graphs_captured);
            assert_eq!(device.counters().allocations, on_device.allocations);
            assert!(device.counters().uploaded_bytes - on_device.uploaded_bytes <= WIDTH * 4 + 16);
        }
    }
    assert_eq!(planned_at, [34, 65, 129, 257]);
    assert!(engine.counters().graphs_replayed > 200);
    assert_eq!(cache[0].residency(), ["sim:0"]);
    assert_holds(&cache);
}

#[test]
fn a_fault_in_any_step_loses_no_state() {
    let (program, mut met) = (running_mean(), 0);
    for fault in [
        Fault::Failed("told to".into()),
        Fault::OutOfMemory { bytes: 1 },
        Fault::Prepare("told to".into()),
    ] {
        for point in 0.. {
            let device = Simulated::default();
            let (engine, mut cache) = (frozen_beside(&device), start(62));
            let function = engine.compile(&program).unwrap();
            device.fail_at(point, fault.clone());
            for turn in 0..4 {
                cache = step(&function, &cache[0], &cache[1], turn, 1);
            }
            assert_holds(&cache);
            if device.is_fault_pending() {
                break;
            }
            met += 1;
        }
    }
    assert!(met > 100, "only {met} faults were met");
}

#[test]
fn a_cancelled_step_changes_nothing_and_a_lost_device_is_named() {
    let device = Simulated::default();
    let function = frozen_beside(&device).compile(&running_mean()).unwrap();
    let first = start(5);
    let [mut cache, known] = step(&function, &first[0], &first[1], 1, 1);
    for steps in 0..4 {
        let (asked, new) = (std::sync::atomic::AtomicU32::new(0), floats(9, &[1, WIDTH]));
        let should_cancel = || asked.fetch_add(1, std::sync::atomic::Ordering::Relaxed) >= steps;
        let call = function
            .call()
            .state("past", "present", &mut cache)
            .input("new", &new);
        assert_eq!(
            call.cancel_when(&should_cancel).run().unwrap_err().kind(),
            ErrorKind::Cancelled
        );
    }
    let [cache, known] = step(&function, &cache, &known, 2, 1);
    let [last, _] = step(&function, &cache, &known, 3, 1);
    assert_holds(&[cache, known]);
    device.fail_at(0, Fault::Lost("told to".into()));
    assert_eq!(last.as_bytes().unwrap_err().kind(), ErrorKind::ValueLost);
}

#[test]
fn writing_to_a_cache_changes_no_other() {
    let function = Engine::builder()
        .devices("cpu")
        .build()
        .unwrap()
        .compile(&running_mean())
        .unwrap();
    let first = start(5);
    let earlier = step(&function, &first[0], &first[1], 1, 1);
    let mut later = step(&function, &earlier[0], &earlier[1], 2, 1);
    for tensor in &mut later {
        tensor.as_mut_slice::<f32>().unwrap()[0] = 9.0;
    }
    assert_holds(&step(&function, &later[0], &later[1], 3, 1));
    assert_holds(&earlier);
}

#[test]
fn threads_continue_one_past() {
    let function = Engine::builder()
        .devices("cpu")
        .build()
        .unwrap()
        .compile(&running_mean())
        .unwrap();
    let first = start(5);
    let shared = step(&function, &first[0], &first[1], 1, 1);
    std::thread::scope(|scope| {
        for thread in 0..4 {
            let (function, shared) = (&function, &shared);
            scope.spawn(move || {
                for turn in 0..20 {
                    let next = step(function, &shared[0], &shared[1], 100 * thread + turn, 1);
                    assert_holds(&step(function, &next[0], &next[1], turn, 2));
                }
            });
        }
    });
    assert_holds(&shared);
}

#[test]
fn sizes_that_keep_changing_share_plans_until_one_recurs() {
    let engine = Engine::builder().devices("cpu").build().unwrap();
    let function = engine.compile(&super::programs::random(4)).unwrap();
    let plans = || engine.counters().plans_solved + engine.counters().plans_widened;
    for rows in 1..=64 {
        run_and_compare(&function, &super::programs::random_inputs(rows as u64, rows));
    }
    let (shared, inputs) = (plans(), super::programs::random_inputs(0, 40));
    assert!(shared < 24, "{shared} plans");
    for _ in 0..300 {
        function.run(&views(&inputs)).unwrap();
    }
    assert!(function.last_miss().unwrap().contains("has shape [40, 8]"));
}

/// Layers that each append their input to a cache, and attend to that.
fn decoder(layers: usize, width: usize) -> Program {
    programs::build(|builder| {
        let mut x = builder.input("x", DType::F32, &["tokens".into(), width.into()])?;
        let scale = builder.number(DType::F32, (width as f64).sqrt().recip());
        for layer in 0..layers {
            let past = builder.input(
                &format!("past{layer}"),
                DType::F32,
                &["past".into(), width.into()],
            )?;
            let present = builder.concat(&[past, x], 0)?;
            builder.output(&format!("present{layer}"), present)?;
            let keys = builder.transpose(present, &[1, 0])?;
            let scores = builder.matmul(x, keys)?;
            let weights = builder.softmax(scores, 1)?;
            let mixed = builder.matmul(weights, present)?;
            let matrix = builder.parameter(
                &format!("w{layer}"),
                &floats(layer as u64, &[width, width]).view()?,
            )?;
            let product = builder.matmul(mixed, matrix)?;
            let scaled = builder.mul(product, scale)?;
            x = builder.add(x, scaled)?;
        }
        builder.output("y", x)
    })
}

#[test]
fn with_half_the_memory_a_prompt_streams_and_tokens_split_over_one_cache() {
    const LAYERS: usize = 4;
    const WIDE: usize = 384;
    let mut settings = Settings {
        runs_ahead: true,
        // The host then appends in place, while the device works.
        supports: Arc::new(|region| !region.is_in_place),
        ..Settings::default()
    };
    settings.profile.upload = Curve::from_bandwidths(0.0, &[(1 << 20, 12.0)]);
    let (device, limit) = (Simulated::new(settings), LAYERS * WIDE * WIDE * 2);
    let engine = beside(&device).memory_limit("sim", limit as u64).build().unwrap();
    let function = engine.compile(&decoder(LAYERS, WIDE)).unwrap();
    let plans = || engine.counters().plans_solved + engine.counters().plans_widened;
    for sequence in 0..2 {
        let solved = engine.counters().plans_solved;
        let mut caches: Vec<_> = (0..LAYERS).map(|_| floats(0, &[0, WIDE])).collect();
        let mut known: Vec<_> = caches.iter().map(copy_of).collect();
        for (seed, tokens) in [30, 1, 1].into_iter().enumerate() {
            let (x, before) = (floats(seed as u64, &[tokens, WIDE]), device.counters());
            let (mut call, planned) = (function.call().input("x", x.view().unwrap()), plans());
            for (layer, cache) in caches.iter_mut().enumerate() {
                call = call.state(layer + 1, layer, cache);
            }
            let outputs = call.run().unwrap();
            known.insert(0, x);
            let mut expected = reference(function.program(), &known);
            assert_is(&outputs["y"], &expected.pop().unwrap());
            known = expected.iter().map(as_tensor).collect();
            assert_eq!(
                device.counters().prefetches > before.prefetches,
                tokens > 1,
                "{seed}: {:?}",
                devices(&outputs)
            );
            assert!(!outputs.fell_back() && (seed < 2 || plans() == planned));
            assert!(tokens > 1 || devices(&outputs) == ["cpu", "sim:0"]);
        }
        assert!(sequence == 0 || engine.counters().plans_solved == solved);
    }
    assert!(device.counters().peak_bytes <= limit);
    assert_eq!(engine.take_warnings(), []);
}
