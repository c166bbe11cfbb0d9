//! Tuning under a fake clock, on a device whose kernel with the best estimate is the slowest.

use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use placewise::{Counters, WarningKind};
use placewise_cost_model::Rates;
use placewise_providers::contract::Fault;

use super::programs::{self, WIDTH};
use super::*;

const LAYERS: usize = 4;
const ROWS: usize = 16;

/// A device on which `fused` takes 500 µs, `tiled` 30 µs and `small` 60 µs, though their estimates rise in that order.
struct Bench {
    device: Simulated,
    now_ns: Arc<AtomicU64>,
    /// The offers that have run since this was last emptied.
    ran: Arc<Mutex<Vec<String>>>,
}

impl Bench {
    fn new(captures: bool, broken: &'static str) -> Self {
        Self::with_settings(
            Settings {
                captures,
                ..Settings::default()
            },
            broken,
        )
    }

    fn with_settings(settings: Settings, broken: &'static str) -> Self {
        let (now_ns, ran) = (Arc::new(AtomicU64::new(0)), Arc::new(Mutex::new(Vec::new())));
        let (clock, log) = (now_ns.clone(), ran.clone());
        let mut settings = Settings {
            rivals: &["tiled", "small"],
            ..settings
        };
        settings
            .profile
            .families
            .insert("kernel".into(), Rates::new(2000.0, 150.0));
        settings.on_run = Arc::new(move |name, _| {
            if name == broken {
                return Err(Fault::Failed("an illegal instruction".into()));
            }
            let true_us = [("fused", 500), ("tiled", 30), ("small", 60)]
                .into_iter()
                .find(|(known, _)| *known == name);
            clock.fetch_add(true_us.unwrap().1 * 1000, Relaxed);
            log.lock().unwrap().push(name.to_owned());
            Ok(())
        });
        Self {
            device: Simulated::new(settings),
            now_ns,
            ran,
        }
    }

    fn engine(&self) -> EngineBuilder {
        let now_ns = self.now_ns.clone();
        beside(&self.device)
            .devices("sim")
            .internal_clock(move || now_ns.load(Relaxed))
    }

    /// The offers that one call runs. Its results are compared with the reference.
    fn call(&self, function: &Function, rows: usize) -> Vec<String> {
        self.ran.lock().unwrap().clear();
        run_and_compare(function, &[floats(0, &[rows, WIDTH])]);
        self.ran.lock().unwrap().clone()
    }

    /// Returns the calls that it took.
    fn settle(&self, function: &Function) -> usize {
        let calls = (1..5000).find(|_| !self.call(function, ROWS).is_empty() && function.is_settled());
        calls.expect("the plan should settle")
    }
}

fn layers(engine: &Engine, count: usize) -> Function {
    engine.compile(&programs::layers(count, WIDTH)).unwrap()
}

#[test]
fn a_slow_kernel_is_found_and_replaced_even_inside_a_captured_graph() {
    for (captures, has_tiering) in [(true, false), (false, false), (true, true)] {
        let bench = Bench::new(captures, "");
        let engine = bench.engine().tiering(has_tiering).build().unwrap();
        let function = layers(&engine, LAYERS);
        assert_eq!(bench.call(&function, ROWS), ["fused"; LAYERS]);
        bench.settle(&function);
        assert_eq!(bench.call(&function, ROWS), ["tiled"; LAYERS]);
        let Counters {
            regions_tuned,
            graphs_replayed,
            ..
        } = engine.counters();
        assert_eq!(
            (regions_tuned, graphs_replayed > 0),
            (1, captures),
            "equal regions are timed once"
        );
        let plan = function
            .call()
            .input(0, floats(0, &[ROWS, WIDTH]).view().unwrap())
            .plan()
            .unwrap();
        assert!(
            (120_000..125_000).contains(&plan.predicted_ns),
            "{}",
            plan.predicted_ns
        );
    }
}

#[test]
fn timings_carry_to_other_programs_and_to_nearby_shapes_only() {
    let bench = Bench::new(true, "");
    let engine = bench.engine().build().unwrap();
    bench.settle(&layers(&engine, LAYERS));
    assert_eq!(bench.call(&layers(&engine, 2), ROWS), ["tiled"; 2]);
    assert_eq!(bench.call(&layers(&engine, 3), ROWS + 9), ["tiled"; 3]);
    assert_eq!(bench.call(&layers(&engine, 3), ROWS * 3), ["fused"; 3]);
}

#[test]
fn a_plan_that_was_made_before_another_program_was_tuned_is_tuned_too() {
    let bench = Bench::new(true, "");
    let engine = bench.engine().build().unwrap();
    let earlier = layers(&engine, 2);
    bench.call(&earlier, ROWS);
    bench.settle(&layers(&engine, LAYERS));
    bench.settle(&earlier);
    assert_eq!(bench.call(&earlier, ROWS), ["tiled"; 2]);
}

#[test]
fn a_second_engine_reads_the_timings_and_a_frozen_one_ignores_them() {
    let (bench, folder) = (Bench::new(true, ""), tempfile::tempdir().unwrap());
    let builder = || bench.engine().cache_folder(folder.path());
    bench.settle(&layers(&builder().build().unwrap(), LAYERS));

    let second = builder().build().unwrap();
    let function = layers(&second, LAYERS);
    assert_eq!(bench.call(&function, ROWS), ["tiled"; LAYERS]);
    bench.settle(&function);
    assert_eq!(second.counters().regions_tuned, 0);

    let frozen = layers(&builder().frozen(true).build().unwrap(), LAYERS);
    assert!((0..20).all(|_| bench.call(&frozen, ROWS) == ["fused"; LAYERS]));

    for file in std::fs::read_dir(folder.path()).unwrap() {
        std::fs::write(file.unwrap().path(), "[{").unwrap();
    }
    let third = builder().build().unwrap();
    assert_eq!(third.take_warnings()[0].kind, WarningKind::Cache);
    bench.settle(&layers(&third, LAYERS));
    assert_eq!(third.counters().regions_tuned, 1);
    assert!(builder().build().unwrap().take_warnings().is_empty());
}

#[test]
fn timings_are_forgotten_when_a_library_is_upgraded() {
    let folder = tempfile::tempdir().unwrap();
    let regions_tuned = |library_version| {
        let bench = Bench::with_settings(
            Settings {
                library_version,
                ..Settings::default()
            },
            "",
        );
        let engine = bench.engine().cache_folder(folder.path()).build().unwrap();
        bench.settle(&layers(&engine, LAYERS));
        engine.counters().regions_tuned
    };
    assert_eq!([1, 1, 2, 2].map(regions_tuned), [1, 0, 1, 0]);
}

#[test]
fn a_saved_plan_may_name_a_variant_that_was_never_timed_here() {
    let bench = Bench::new(false, "");
    let function = layers(&bench.engine().build().unwrap(), LAYERS);
    bench.settle(&function);
    let plan = function
        .call()
        .input(0, floats(0, &[ROWS, WIDTH]).view().unwrap())
        .plan()
        .unwrap();
    let options = placewise::CompileOptions::default().use_plan(plan);
    let following = bench
        .engine()
        .build()
        .unwrap()
        .compile_with(function.program(), options)
        .unwrap();
    assert_eq!(bench.call(&following, ROWS), ["tiled"; LAYERS]);
}

#[test]
fn tuning_waits_until_the_calls_would_repay_it() {
    let bench = Bench::new(true, "");
    let engine = bench.engine().expected_calls(1).build().unwrap();
    let function = layers(&engine, 1);
    (0..100).for_each(|_| drop(bench.call(&function, ROWS)));
    assert_eq!(engine.counters().regions_tuned, 0);
}

#[test]
fn a_rival_that_fails_is_ruled_out_and_the_call_goes_on() {
    let bench = Bench::new(true, "tiled");
    let engine = bench.engine().build().unwrap();
    let function = layers(&engine, LAYERS);
    bench.settle(&function);
    assert_eq!(bench.call(&function, ROWS), ["small"; LAYERS]);
    let warnings: Vec<_> = engine
        .take_warnings()
        .iter()
        .map(|warning| warning.kind)
        .collect();
    assert_eq!(
        (&warnings[..], engine.counters().fallbacks),
        (&[WarningKind::CandidateRemoved][..], 0)
    );
}
