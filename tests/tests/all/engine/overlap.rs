//! Several devices at work on one call: independent branches, divided regions and copies between peers.

use std::sync::{Condvar, Mutex};
use std::time::Duration;

use placewise::{CompileOptions, DType};
use placewise_cost_model::Rates;

use super::programs;
use super::*;

const WIDE: usize = 32;

/// Two chains of three layers, and their sum.
fn branches() -> Program {
    let mut builder = Program::builder();
    let x = builder.input("x", DType::F32, &[4.into(), WIDE.into()]).unwrap();
    let [left, right] = [0, 3].map(|first: u64| {
        (first..first + 3).fold(x, |x, layer| {
            let weight = builder.parameter(
                &format!("w{layer}"),
                &floats(layer, &[WIDE, WIDE]).view().unwrap(),
            );
            let product = builder.matmul(x, weight.unwrap()).unwrap();
            builder.tanh(product).unwrap()
        })
    });
    builder.output("left", left).unwrap();
    builder.output("right", right).unwrap();
    builder.finish().unwrap()
}

/// A device on which each region is said to take about a millisecond.
fn slow(name: &'static str) -> Settings {
    let mut settings = Settings {
        name,
        ..Settings::default()
    };
    settings
        .profile
        .families
        .insert("kernel".into(), Rates::new(0.0, 4e3));
    settings
}

fn engine_on(devices: &[&Simulated]) -> Engine {
    let builder = Engine::builder().devices("left,right").threads(2).frozen(true);
    devices
        .iter()
        .fold(builder, |builder, &device| {
            builder.device_provider(Arc::new(device.clone()))
        })
        .build()
        .unwrap()
}

#[test]
fn two_equal_branches_are_queued_on_two_devices_before_either_is_waited_for() {
    let right = Simulated::new(slow("right"));
    let (other, queued_by_then) = (right.clone(), Arc::new(Mutex::new(Vec::new())));
    let seen = queued_by_then.clone();
    let left = Simulated::new(Settings {
        on_run: Arc::new(move |_, _| {
            seen.lock().unwrap().push(other.counters().launches);
            Ok(())
        }),
        ..slow("left")
    });
    let (function, inputs) = (
        engine_on(&[&left, &right]).compile(&branches()).unwrap(),
        [floats(0, &[4, WIDE])],
    );
    assert_eq!(
        devices(&run_and_compare(&function, &inputs)),
        ["left:0", "right:0"]
    );
    assert_eq!(*queued_by_then.lock().unwrap(), [3; 3]);
    let plan = function
        .call()
        .input(0, inputs[0].view().unwrap())
        .plan()
        .unwrap();
    let both_ns: u64 = plan.steps.iter().map(|step| step.predicted_ns).sum();
    assert!(
        plan.predicted_ns < both_ns / 100 * 51,
        "{} of {both_ns}",
        plan.predicted_ns
    );
}

#[test]
fn devices_that_block_run_their_branches_on_a_thread_each() {
    // Each kernel waits for its opposite number on the other device.
    let (arrivals, is_alone) = (
        Arc::new((Mutex::new(0usize), Condvar::new())),
        Arc::new(Mutex::new(false)),
    );
    let [left, right] = ["left", "right"].map(|name| {
        let (arrivals, is_alone) = (arrivals.clone(), is_alone.clone());
        let meet = move |_: &str, _: &_| {
            let mut count = arrivals.0.lock().unwrap();
            *count += 1;
            let goal = count.next_multiple_of(2);
            arrivals.1.notify_all();
            let waited = arrivals
                .1
                .wait_timeout_while(count, Duration::from_secs(5), |count| *count < goal);
            *is_alone.lock().unwrap() |= waited.unwrap().1.timed_out();
            Ok(())
        };
        Simulated::new(Settings {
            runs_ahead: false,
            on_run: Arc::new(meet),
            ..slow(name)
        })
    });
    run_and_compare(
        &engine_on(&[&left, &right]).compile(&branches()).unwrap(),
        &[floats(0, &[4, WIDE])],
    );
    assert_eq!(
        (*arrivals.0.lock().unwrap(), *is_alone.lock().unwrap()),
        (6, false)
    );
}

#[test]
fn a_value_goes_straight_to_a_peer() {
    let right = Simulated::new(slow("right"));
    let left = Simulated::new(Settings {
        peers: vec![right.clone()],
        supports: Arc::new(|region| region.nodes[0].0 == 0),
        ..slow("left")
    });
    let engine = engine_on(&[&left, &right]);
    let program = programs::layers(2, WIDE);
    let first = {
        let function = engine.compile(&program).unwrap();
        function
            .call()
            .input(0, floats(0, &[4, WIDE]).view().unwrap())
            .plan()
            .unwrap()
            .problem
            .regions()[0]
            .name
            .clone()
    };
    let function = engine
        .compile_with(&program, CompileOptions::new().pin(&first, "left"))
        .unwrap();
    assert_eq!(
        devices(&run_and_compare(&function, &[floats(0, &[4, WIDE])])),
        ["left:0", "right:0"]
    );
    assert_eq!(
        (left.counters().copies_to_peers, left.counters().downloads),
        (1, 0)
    );
}

#[test]
fn a_region_is_divided_between_the_host_and_a_device_that_is_as_quick() {
    let mut builder = Program::builder();
    let x = builder
        .input("x", DType::F32, &["n".into(), WIDE.into()])
        .unwrap();
    let y = (0..4).fold(x, |x, _| builder.sin(x).unwrap());
    let y = builder.softmax(y, 1).unwrap();
    builder.output("y", y).unwrap();
    let cases = [
        (builder.finish().unwrap(), [floats(0, &[1001, WIDE])]),
        (programs::layers(1, 64), [floats(0, &[401, 64])]),
    ];
    for (program, inputs) in cases {
        let plan_on = |engine: &Engine| {
            let function = engine.compile(&program).unwrap();
            let call = views(&inputs)
                .into_iter()
                .enumerate()
                .fold(function.call(), |call, (at, input)| call.input(at, input));
            call.plan().unwrap()
        };
        let host_ns = plan_on(
            &Engine::builder()
                .devices("cpu")
                .threads(1)
                .frozen(true)
                .build()
                .unwrap(),
        )
        .predicted_ns as f64;
        let mut settings = Settings::default();
        settings
            .profile
            .families
            .insert("kernel".into(), Rates::new(0.0, 1.0));
        let operations = plan_on(
            &beside(&Simulated::new(settings.clone()))
                .devices("sim")
                .build()
                .unwrap(),
        )
        .steps[0]
            .predicted_ns;
        settings
            .profile
            .families
            .insert("kernel".into(), Rates::new(0.0, host_ns / operations as f64));
        let device = Simulated::new(settings);
        let engine = beside(&device).threads(1).frozen(true).build().unwrap();
        assert_eq!(
            devices(&run_and_compare(&engine.compile(&program).unwrap(), &inputs)),
            ["cpu", "sim:0"]
        );
        let plan = plan_on(&engine);
        assert!(
            plan.problem[plan.steps[0].candidate]
                .identity
                .starts_with("divided")
        );
        assert!((plan.predicted_ns as f64) < 0.8 * host_ns);
    }
}
