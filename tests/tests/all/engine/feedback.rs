//! Feedback under a fake clock, and tiering.

use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use placewise::{Cost, DType, Implementation, Kernel, Link, Operator, Provider, ProviderError, RegionView};
use placewise_cost_model::Rates;
use placewise_tests::simulated::Simulated;

use super::programs::{self, WIDTH};
use super::*;

const ELEMENTS: usize = 1000;

/// A machine whose clock moves only by what its work truly costs. It is also the provider of its one device.
#[derive(Clone)]
struct World(Arc<Truth>);

struct Truth {
    now_ns: AtomicU64,
    host_ns: u64,
    device_ns: u64,
    ns_per_byte: AtomicU64,
    noise: f64,
    rng: Mutex<fastrand::Rng>,
}

impl World {
    fn new(host_ns: u64, device_ns: u64, noise: f64, seed: u64) -> Self {
        let (now_ns, ns_per_byte, rng) = (
            AtomicU64::new(0),
            AtomicU64::new(10),
            Mutex::new(fastrand::Rng::with_seed(seed)),
        );
        Self(Arc::new(Truth {
            now_ns,
            host_ns,
            device_ns,
            ns_per_byte,
            noise,
            rng,
        }))
    }

    fn spend(&self, nanoseconds: u64) {
        let factor = 1.0 + self.0.noise * (self.0.rng.lock().unwrap().f64() * 2.0 - 1.0);
        self.0
            .now_ns
            .fetch_add((nanoseconds as f64 * factor) as u64, Relaxed);
    }

    fn engine(&self) -> EngineBuilder {
        let world = self.clone();
        let builder = Engine::builder()
            .provider(self.clone())
            .devices("cpu,world")
            .expected_calls(u64::MAX);
        builder.internal_clock(move || world.0.now_ns.load(Relaxed))
    }

    /// One region that takes its true time on either device, and is said to take these.
    fn program(&self, host_ns: u64, device_ns: u64) -> Program {
        let (host, device) = (self.clone(), self.clone());
        let on_host = Implementation::on_host("host", move |_| {
            host.spend(host.0.host_ns);
            Ok(())
        });
        let on_device = Implementation::on_device("device", "world", move |_| {
            device.spend(device.0.device_ns);
            Ok(())
        });
        let operator = Operator::new("Work")
            .with(on_host.with_cost(move |_| Cost::execution(host_ns)))
            .with(on_device.with_cost(move |_| Cost::execution(device_ns)));
        let mut builder = Program::builder();
        let x = builder.input("x", DType::F32, &[ELEMENTS.into()]).unwrap();
        let y = builder
            .apply(&operator, &[x], &[(DType::F32, &[ELEMENTS.into()])])
            .unwrap()[0];
        builder.output("y", y).unwrap();
        builder.finish().unwrap()
    }

    fn copy(&self, bytes: usize) -> Result<(), ProviderError> {
        self.spend(bytes as u64 * self.0.ns_per_byte.load(Relaxed));
        Ok(())
    }
}

impl Provider for World {
    type Buffer = ();

    fn name(&self) -> &str {
        "world"
    }

    fn link(&self) -> Link {
        Link::new(0, 1_000_000_000 / self.0.ns_per_byte.load(Relaxed))
    }

    fn offer(&self, _: &RegionView) -> Result<Cost, String> {
        Err("it runs only its own operator".into())
    }

    fn prepare(&self, _: &RegionView) -> Result<Kernel<()>, ProviderError> {
        Err(ProviderError::Failed("it offered nothing".into()))
    }

    fn allocate(&self, _: usize) -> Result<(), ProviderError> {
        Ok(())
    }

    fn upload(&self, from: &[u8], (): &mut ()) -> Result<(), ProviderError> {
        self.copy(from.len())
    }

    fn download(&self, (): &(), to: &mut [u8]) -> Result<(), ProviderError> {
        self.copy(to.len())
    }
}

/// Whether each of some calls ran on the device.
fn history(function: &Function, calls: usize) -> Vec<bool> {
    let x = [floats(0, &[ELEMENTS])];
    (0..calls)
        .map(|_| devices(&function.run(&views(&x)).unwrap()) == ["world:0"])
        .collect()
}

const MS: u64 = 1_000_000;

#[test]
fn an_estimate_that_is_wrong_by_ten_times_is_corrected_within_fifty_calls() {
    // The true times on the host and the device, then the stated ones.
    let cases = [
        (3, 10, 3, 1),
        (30, 10, 3, 10),
        (30, 10, 30, 100),
        (10, 30, 100, 30),
    ];
    for (host, device, stated_host, stated_device) in cases {
        let world = World::new(host * MS, device * MS, 0.05, 1);
        let function = world
            .engine()
            .build()
            .unwrap()
            .compile(&world.program(stated_host * MS, stated_device * MS))
            .unwrap();
        let history = history(&function, 80);
        assert_ne!(history[0], device < host, "the estimates should mislead");
        assert!(
            history[50..]
                .iter()
                .all(|&on_device| on_device == (device < host)),
            "{host}, {device}: {history:?}"
        );
    }
}

#[test]
fn a_settled_plan_predicts_what_it_was_measured_to_take() {
    let world = World::new(3 * MS, 100 * MS, 0.0, 1);
    let function = world
        .engine()
        .build()
        .unwrap()
        .compile(&world.program(MS, 100 * MS))
        .unwrap();
    assert_eq!(history(&function, 30), [false; 30]);
    let x = floats(0, &[ELEMENTS]);
    let predicted_ns = function
        .call()
        .input(0, x.view().unwrap())
        .plan()
        .unwrap()
        .predicted_ns;
    assert!(predicted_ns.abs_diff(3 * MS) < 1000, "{predicted_ns}");
}

#[test]
fn noise_causes_no_flapping() {
    for seed in 0..5 {
        let world = World::new(10 * MS, 10 * MS, 0.2, seed);
        let function = world
            .engine()
            .build()
            .unwrap()
            .compile(&world.program(10 * MS, 10 * MS))
            .unwrap();
        let history = history(&function, 1000);
        let switches = history.windows(2).filter(|pair| pair[0] != pair[1]).count();
        let on_device = history.iter().filter(|&&on_device| on_device).count();
        assert!(
            switches <= 6,
            "seed {seed}: {switches} switches, and {on_device} calls on the device"
        );
    }
}

#[test]
fn halving_a_links_bandwidth_moves_the_crossover() {
    // The copies take 80 µs, and then 160 µs.
    let world = World::new(130_000, 10_000, 0.02, 1);
    let program = world.program(130_000, 10_000);
    let function = world.engine().build().unwrap().compile(&program).unwrap();
    assert_eq!(history(&function, 200).last(), Some(&true));
    world.0.ns_per_byte.store(20, Relaxed);
    assert_eq!(
        history(&function, 400).last(),
        Some(&false),
        "timed calls should find the slower link"
    );
    assert_eq!(
        history(&world.engine().build().unwrap().compile(&program).unwrap(), 1),
        [false],
        "so should its profile"
    );
}

#[test]
fn what_was_learned_is_restored_and_a_frozen_engine_learns_nothing() {
    let world = World::new(3 * MS, 10 * MS, 0.0, 1);
    let (engine, program) = (world.engine().build().unwrap(), world.program(3 * MS, MS));
    let function = engine.compile(&program).unwrap();
    assert!(!function.is_settled());
    assert_eq!(history(&function, 100).last(), Some(&false));
    assert!(function.is_settled());
    let restored = world.engine().session(engine.save_session()).build().unwrap();
    assert_eq!(history(&restored.compile(&program).unwrap(), 1), [false]);
    let frozen = world.engine().frozen(true).build().unwrap();
    assert_eq!(history(&frozen.compile(&program).unwrap(), 100), [true; 100]);
    assert_eq!(frozen.counters().calls_sampled, 0);
}

/// A device that takes this long to start.
fn slow_to_start(start_ns: f64) -> Simulated {
    let mut settings = Settings::default();
    settings
        .profile
        .families
        .insert("start".into(), Rates::new(start_ns, 0.0));
    Simulated::new(settings)
}

fn lazily(device: &Simulated) -> EngineBuilder {
    Engine::builder().device_provider(Arc::new(device.clone()))
}

#[test]
fn a_small_one_shot_run_never_starts_a_device() {
    let device = slow_to_start(2e8);
    for builder in [lazily(&device), lazily(&device).expected_calls(1)] {
        let function = builder
            .build()
            .unwrap()
            .compile(&programs::layers(2, WIDTH))
            .unwrap();
        run_and_compare(&function, &[floats(0, &[64, WIDTH])]);
    }
    assert_eq!(device.counters().starts, 0);
}

/// Calls a function until a call runs on the device, and returns how many ran on the host.
fn calls_until_on_device(function: &Function) -> usize {
    let inputs = [floats(0, &[64, WIDTH])];
    let expected = reference(function.program(), &inputs);
    let is_on_host = |call: &usize| {
        let outputs = function.run(&views(&inputs)).unwrap();
        assert_are(&outputs, &expected);
        assert!(*call < 100_000, "the device was never used");
        devices(&outputs) == ["cpu"]
    };
    (0..).take_while(is_on_host).count()
}

#[test]
fn the_first_call_runs_on_what_is_ready_while_the_device_is_prepared() {
    let engine = lazily(&slow_to_start(2e8)).expected_calls(u64::MAX);
    let compile = |builder: EngineBuilder| {
        builder
            .build()
            .unwrap()
            .compile(&programs::layers(2, WIDTH))
            .unwrap()
    };
    assert!(calls_until_on_device(&compile(engine.clone())) > 0);
    assert_eq!(
        calls_until_on_device(&compile(
            lazily(&slow_to_start(2e8))
                .expected_calls(u64::MAX)
                .tiering(false)
        )),
        0
    );
}

#[test]
fn a_device_is_started_once_the_calls_so_far_would_have_repaid_it() {
    let (device, now_ns) = (slow_to_start(3e6), AtomicU64::new(0));
    // Each op of the host's plan seems to take 10 µs, so 150 calls cost as much as the start.
    let engine = lazily(&device)
        .tiering(false)
        .internal_clock(move || now_ns.fetch_add(10_000, Relaxed))
        .build()
        .unwrap();
    let calls = calls_until_on_device(&engine.compile(&programs::layers(2, WIDTH)).unwrap());
    assert!(
        (100..2000).contains(&calls),
        "the device was started after {calls} calls"
    );
}
