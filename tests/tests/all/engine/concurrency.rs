//! Slow work on one thread holds no lock that another needs. Each test stops one thread in the middle of that work,
//! so a held lock shows as the other thread never finishing.

use std::sync::Mutex;
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::Duration;

use placewise::{Cost, DType, Implementation, Kernel, Operator, Provider, ProviderError, RegionView};

use super::extending::{Adder, around};
use super::programs::{self, WIDTH};
use super::*;

/// Stops the first thread that passes it after it has been armed.
#[derive(Clone, Default)]
struct Gate(Arc<Mutex<Option<Armed>>>);

struct Armed {
    arrived: Sender<()>,
    released: Receiver<()>,
}

impl Gate {
    fn pass(&self) {
        let armed = self.0.lock().unwrap().take();
        if let Some(Armed { arrived, released }) = armed {
            arrived.send(()).unwrap();
            _ = released.recv();
        }
    }

    /// Runs `slow` up to the gate, and `other` to its end while `slow` waits there.
    fn assert_overtaken(&self, slow: impl FnOnce() + Send, other: impl FnOnce() + Send) {
        const PATIENCE: Duration = Duration::from_secs(120);
        let ((arrived, has_arrived), (release, released)) = (mpsc::channel(), mpsc::channel());
        *self.0.lock().unwrap() = Some(Armed { arrived, released });
        let (finished, has_finished) = mpsc::channel();
        std::thread::scope(|scope| {
            let _release: Sender<()> = release;
            scope.spawn(slow);
            has_arrived
                .recv_timeout(PATIENCE)
                .expect("the slow work should reach the gate");
            scope.spawn(move || {
                other();
                finished.send(()).unwrap();
            });
            has_finished
                .recv_timeout(PATIENCE)
                .expect("the other work should not wait for it");
        });
    }
}

#[test]
fn planning_delays_neither_other_programs_nor_other_shapes() {
    let gate = Gate::default();
    let in_planning = gate.clone();
    let implementation = Implementation::on_host("zeros", |_| Ok(())).with_cost(move |_| {
        in_planning.pass();
        Cost::execution(100)
    });
    let engine = Engine::cpu();
    let slow = engine
        .compile(&around(&Operator::new("Zeros").with(implementation)))
        .unwrap();
    let run_slow = |n| drop(slow.run(&views(&[floats(0, &[n])])).unwrap());
    run_slow(1);
    gate.assert_overtaken(
        || run_slow(2),
        || {
            run_slow(1);
            run_slow(3);
            let other = engine.compile(&programs::layers(2, WIDTH)).unwrap();
            (0..20).for_each(|seed| drop(run_and_compare(&other, &[floats(seed, &[4, WIDTH])])));
        },
    );
    assert!(engine.counters().calls_sampled > 0);
}

/// [`Adder`], with a gate in each copy.
struct Gated(Adder, Gate);

impl Provider for Gated {
    type Buffer = Vec<f32>;

    fn name(&self) -> &str {
        self.0.name()
    }

    fn offer(&self, region: &RegionView) -> Result<Cost, String> {
        self.0.offer(region)
    }

    fn prepare(&self, region: &RegionView) -> Result<Kernel<Vec<f32>>, ProviderError> {
        self.0.prepare(region)
    }

    fn allocate(&self, bytes: usize) -> Result<Vec<f32>, ProviderError> {
        self.0.allocate(bytes)
    }

    fn upload(&self, from: &[u8], to: &mut Vec<f32>) -> Result<(), ProviderError> {
        self.1.pass();
        self.0.upload(from, to)
    }

    fn download(&self, from: &Vec<f32>, to: &mut [u8]) -> Result<(), ProviderError> {
        self.1.pass();
        self.0.download(from, to)
    }
}

fn adds_a_weight(seed: u64) -> Program {
    let mut builder = Program::builder();
    let x = builder.input("x", DType::F32, &[WIDTH.into()]).unwrap();
    let weight = builder.constant(&floats(seed, &[WIDTH]).view().unwrap()).unwrap();
    let y = builder.add(x, weight).unwrap();
    builder.output("y", y).unwrap();
    builder.finish().unwrap()
}

#[test]
fn a_copy_delays_no_other_work_on_its_device() {
    let gate = Gate::default();
    let engine = Engine::builder()
        .provider(Gated(Adder { error: 0.0 }, gate.clone()))
        .devices("adder")
        .build()
        .unwrap();
    let x = [floats(0, &[WIDTH])];
    let run_new_program = |seed| {
        drop(run_and_compare(
            &engine.compile(&adds_a_weight(seed)).unwrap(),
            &x,
        ))
    };
    gate.assert_overtaken(|| run_new_program(1), || run_new_program(2));

    let function = engine.compile(&adds_a_weight(3)).unwrap();
    let on_device = function
        .call()
        .input(0, &x[0])
        .keep(0)
        .run()
        .unwrap()
        .take(0)
        .unwrap();
    gate.assert_overtaken(
        || assert_is(&on_device, &reference(function.program(), &x)[0]),
        || {
            assert_eq!(on_device.residency(), ["adder:0"]);
            function.run(&[(&on_device).into()]).unwrap();
        },
    );
}
