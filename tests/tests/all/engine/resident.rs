//! Values that stay on a device between calls.

use placewise::{DType, Function, Tensor};
use placewise_tests::random::for_all;
use placewise_tests::simulated::Simulated;
use proptest::prelude::*;
use proptest::sample::{Index, select};

use super::programs::{self, WIDTH};
use super::*;

/// A tensor that the engine moves about, and a twin on the host that says what it must hold.
struct Tracked {
    tensor: Tensor,
    twin: Tensor,
}

impl Tracked {
    fn new(seed: u64) -> Self {
        Self {
            tensor: floats(seed, &[3, WIDTH]),
            twin: floats(seed, &[3, WIDTH]),
        }
    }

    fn check(&self) {
        assert_eq!(
            self.tensor.as_bytes().unwrap(),
            self.twin.as_bytes().unwrap(),
            "a stale copy was read"
        );
    }
}

/// Programs from `a` and `b` to `p` whose results are exact on every device, so that any stale element shows.
fn exact_programs() -> [Program; 3] {
    [0, 1, 2].map(|kind| {
        let mut builder = Program::builder();
        let [a, b] = ["a", "b"].map(|name| {
            builder
                .input(name, DType::F32, &[3.into(), WIDTH.into()])
                .unwrap()
        });
        let largest = builder.max(a, &[0], true).unwrap();
        let p = [builder.minimum(largest, b), builder.neg(a), Ok(b)][kind]
            .clone()
            .unwrap();
        builder.output("p", p).unwrap();
        builder.finish().unwrap()
    })
}

/// One thing that a caller does. Each index picks among the live values.
#[derive(Clone, Debug)]
enum Action {
    Read(Index),
    Write {
        value: Index,
        element: usize,
        number: f32,
    },
    Upload(Index),
    Drop(Index),
    Call {
        function: usize,
        first: Index,
        second: Index,
        output: Output,
    },
}

#[derive(Clone, Debug)]
enum Output {
    ToHost,
    Kept,
    KeptOnDevice,
    AsState,
}

fn actions() -> impl Strategy<Value = Vec<Action>> {
    let output = select(&[
        Output::ToHost,
        Output::Kept,
        Output::KeptOnDevice,
        Output::AsState,
    ]);
    let index = any::<Index>;
    let action = prop_oneof![
        1 => index().prop_map(Action::Read),
        1 => (index(), 0..24usize, 0f32..1.0).prop_map(|(value, element, number)| Action::Write { value, element, number }),
        1 => index().prop_map(Action::Upload),
        3 => index().prop_map(Action::Drop),
        3 => (0..3usize, index(), index(), output)
            .prop_map(|(function, first, second, output)| Action::Call { function, first, second, output }),
    ];
    prop::collection::vec(action, 0..300)
}

/// Returns the values that take the place of `first`.
fn call(function: &Function, mut first: Tracked, second: &Tracked, output: Output) -> Vec<Tracked> {
    let twins = [&first.twin, &second.twin].map(|twin| twin.view().unwrap().to_tensor().unwrap());
    let expected = reference(function.program(), &twins).remove(0);
    let twin = Tensor::new(expected.elements::<f32>().unwrap(), expected.shape()).unwrap();
    let call = function.call().input("b", &second.tensor);
    let call = match output {
        Output::AsState => {
            call.state("a", "p", &mut first.tensor).run().unwrap();
            return vec![Tracked { twin, ..first }];
        }
        Output::Kept => call.keep("p"),
        Output::KeptOnDevice => call.keep_on("p", "sim"),
        Output::ToHost => call,
    };
    let tensor = call.input("a", &first.tensor).run().unwrap().take("p").unwrap();
    vec![first, Tracked { tensor, twin }]
}

#[test]
fn random_calls_writes_reads_and_drops_never_read_a_stale_copy() {
    let mut only_on_device = 0;
    for_all(0..12, (actions(), (0..1000u64).no_shrink()), |(actions, seed)| {
        let (device, mut rng) = (choosy(seed), fastrand::Rng::with_seed(seed));
        let engine = beside(&device).frozen(seed % 2 == 0).build().unwrap();
        let functions = exact_programs().map(|program| engine.compile(&program).unwrap());
        let mut values = Vec::new();
        for action in actions {
            values.extend((values.len()..3).map(|_| Tracked::new(rng.u64(..))));
            only_on_device += usize::from(values[rng.usize(0..values.len())].tensor.residency() == ["sim:0"]);
            match action {
                Action::Read(value) => value.get(&values).check(),
                Action::Write {
                    value,
                    element,
                    number,
                } => {
                    let Tracked { tensor, twin } = value.get_mut(&mut values);
                    for tensor in [tensor, twin] {
                        tensor.as_mut_slice::<f32>().unwrap()[element] = number;
                    }
                }
                Action::Upload(value) => engine.upload(&value.get(&values).tensor, "sim").unwrap(),
                Action::Drop(value) => drop(values.swap_remove(value.index(values.len()))),
                Action::Call {
                    function,
                    first,
                    second,
                    output,
                } => {
                    let first = values.swap_remove(first.index(values.len()));
                    let made = call(&functions[function], first, second.get(&values), output);
                    values.extend(made);
                }
            }
        }
        values.iter().for_each(Tracked::check);
        drop((values, functions, engine));
        assert_eq!(device.counters().live_bytes, 0);
    });
    assert!(
        only_on_device > 100,
        "only {only_on_device} values were on the device alone"
    );
}

#[test]
fn training_steps_move_only_the_batch_and_the_loss() {
    let device = Simulated::default();
    let function = frozen_beside(&device)
        .compile(&programs::training_step())
        .unwrap();
    let mut w = floats(0, &[WIDTH, WIDTH]);
    let mut step = || train(&function, &mut w);
    let (first_loss, before) = (step(), device.counters());
    let last_loss = (0..100).map(|_| step()).reduce(|_, loss| loss).unwrap();
    let after = device.counters();
    assert!(
        last_loss < first_loss / 2.0,
        "the loss went from {first_loss} to {last_loss}"
    );
    assert_eq!(
        after.uploaded_bytes - before.uploaded_bytes,
        100 * 2 * 16 * WIDTH * 4
    );
    assert_eq!(after.downloaded_bytes - before.downloaded_bytes, 100 * 4);
    assert!(after.replays >= 95, "{after:?}");
    assert_eq!(w.residency(), ["sim:0"]);
}

#[test]
fn state_moves_to_a_device_that_one_call_would_not_repay() {
    let mut settings = Settings::default();
    settings.profile.upload = placewise_cost_model::Curve(vec![(0, 0.0), (4, 0.0), (256, 1e6)]);
    let mut builder = Program::builder();
    let x = builder.input("x", DType::F32, &[64.into()]).unwrap();
    let y = builder.sin(x).unwrap();
    builder.output("y", y).unwrap();
    let program = builder.finish().unwrap();
    for (calls, home) in [(1, "cpu"), (1_000_000, "sim:0")] {
        let engine = beside(&Simulated::new(settings.clone()))
            .expected_calls(calls)
            .build()
            .unwrap();
        let mut x = floats(0, &[64]);
        engine
            .compile(&program)
            .unwrap()
            .call()
            .state(0, 0, &mut x)
            .run()
            .unwrap();
        assert_eq!(x.residency(), [home]);
    }
}

#[test]
fn an_output_feeds_another_program_without_leaving_its_device() {
    let device = Simulated::default();
    let engine = frozen_beside(&device);
    let [first, second] = [1, 2].map(|count| engine.compile(&programs::layers(count, WIDTH)).unwrap());
    let x = [floats(0, &[4, WIDTH])];
    let between = [first
        .call()
        .input(0, &x[0])
        .keep(0)
        .run()
        .unwrap()
        .take(0)
        .unwrap()];
    let outputs = second.run(&[(&between[0]).into()]).unwrap();
    assert_eq!(
        (device.counters().downloads, between[0].residency()),
        (1, vec!["sim:0".to_owned()])
    );
    assert_are(&outputs, &reference(second.program(), &between));
    assert_eq!(between[0].residency(), ["cpu", "sim:0"]);
}

#[test]
fn an_input_that_is_also_an_output_stays_on_its_device() {
    let device = Simulated::default();
    let mut builder = Program::builder();
    let x = builder
        .input("x", placewise::DType::F32, &[WIDTH.into()])
        .unwrap();
    builder.output("y", x).unwrap();
    let function = frozen_beside(&device)
        .compile(&builder.finish().unwrap())
        .unwrap();
    let pass = |x: &Tensor| {
        let call = function.call().input(0, x).keep_on(0, "sim");
        call.run().unwrap().take(0).unwrap()
    };
    let x = floats(0, &[WIDTH]);
    let y = pass(&pass(&pass(&x)));
    assert_eq!(
        (device.counters().uploaded_bytes, device.counters().downloads),
        (4 * WIDTH, 0)
    );
    assert_eq!(y.as_bytes().unwrap(), x.as_bytes().unwrap());
}

#[test]
fn a_tensor_outlives_its_engine_and_serves_another() {
    let (device, program) = (Simulated::default(), programs::layers(1, WIDTH));
    let x = floats(0, &[4, WIDTH]);
    let made = [frozen_beside(&device)
        .compile(&program)
        .unwrap()
        .call()
        .input(0, &x)
        .keep(0)
        .run()
        .unwrap()
        .take(0)
        .unwrap()];
    let outputs = frozen_beside(&Simulated::default())
        .compile(&program)
        .unwrap()
        .run(&[(&made[0]).into()])
        .unwrap();
    assert_are(&outputs, &reference(&program, &made));
    drop((x, made));
    assert_eq!(device.counters().live_bytes, 0);
}

#[test]
fn a_device_with_no_host_accessible_memory_gives_none() {
    assert!(
        frozen_beside(&Simulated::default())
            .host_accessible("sim", DType::F32, &[4])
            .unwrap()
            .is_none()
    );
}
