//! What the engine adds to a call: `cargo bench -p placewise --bench calls [-- [SECTION] [MINILM.onnx]]`.
//!
//! Figures that are compared come from rounds that take turns, and each is the median of its rounds.

use std::hint::black_box;
use std::time::{Duration, Instant};

use placewise::{DType, Engine, Function, Input, Program, Result, Tensor, TensorView};

const ROUNDS: usize = 41;

fn main() -> Result<()> {
    let arguments: Vec<_> = std::env::args()
        .skip(1)
        .filter(|argument| !argument.starts_with('-'))
        .collect();
    let (models, wanted): (Vec<_>, Vec<_>) =
        arguments.iter().partition(|argument| argument.ends_with(".onnx"));
    let is_wanted = |name: &str| wanted.is_empty() || wanted.iter().any(|wanted| *wanted == name);
    let sections = [
        ("warm", warm_call as fn() -> _),
        ("shape", new_shape),
        ("turns", in_turn),
        ("idle", idle),
        ("chain", chains),
        ("beside", beside_planning),
        ("donate", assignment),
    ];
    sections
        .iter()
        .filter(|(name, _)| is_wanted(name))
        .try_for_each(|(_, section)| section())?;
    models.into_iter().try_for_each(|model| ragged_batches(model))
}

/// `x(i) = v` on a long vector, with `x` donated and with it borrowed.
fn assignment() -> Result<()> {
    const LEN: usize = 100_000_000;
    let mut builder = Program::builder();
    let x = builder.input("x", DType::F32, &["n".into()])?;
    let (index, value) = (
        builder.input("i", DType::I64, &[])?,
        builder.input("v", DType::F32, &[])?,
    );
    let assigned = builder.put(x, 0, index, value)?;
    builder.output("y", assigned)?;
    let (function, mut x) = (
        Engine::cpu().compile(&builder.finish()?)?,
        Tensor::zeros(DType::F32, &[LEN])?,
    );
    for (label, is_donated, calls) in [("donated", true, 1001), ("borrowed", false, 5)] {
        let mut samples = Vec::new();
        for turn in 0..calls {
            let (start, call) = (
                Instant::now(),
                function.call().input("i", turn * 99_991i64).input("v", 1f32),
            );
            x = if is_donated {
                call.donate("x", x).run()
            } else {
                call.input("x", &x).run()
            }?
            .take(0)?;
            samples.push(start.elapsed().as_nanos() as f64);
        }
        println!(
            "assigning one of {LEN} elements, {label}: {:.1} µs",
            median(samples) / 1e3
        );
    }
    Ok(())
}

fn median(mut samples: Vec<f64>) -> f64 {
    samples.sort_by(f64::total_cmp);
    samples[samples.len() / 2]
}

/// The nanoseconds of one call of each contender.
fn race<const N: usize>(calls: usize, mut contenders: [&mut dyn FnMut(); N]) -> [f64; N] {
    let mut samples = [const { Vec::new() }; N];
    for _ in 0..ROUNDS {
        for (contender, samples) in contenders.iter_mut().zip(&mut samples) {
            let start = Instant::now();
            (0..calls).for_each(|_| contender());
            samples.push(start.elapsed().as_nanos() as f64 / calls as f64);
        }
    }
    samples.map(median)
}

fn call(function: &Function, inputs: &[Input<'_>]) {
    black_box(function.run(black_box(inputs)).expect("the call is valid"));
}

fn fixture(name: &str) -> Result<Program> {
    Program::from_bytes(match name {
        "black_scholes" => &include_bytes!("../../fixtures/black_scholes.onnx")[..],
        "damped_wave" => include_bytes!("../../fixtures/damped_wave.onnx"),
        _ => include_bytes!("../../fixtures/mlp.onnx"),
    })
}

fn elements(count: usize) -> Vec<f32> {
    (0..count).map(|at| 0.5 + (at % 97) as f32 / 97.0).collect()
}

/// A one-region program on 8 elements, and what feedback adds to it and to a longer call.
fn warm_call() -> Result<()> {
    let mut builder = Program::builder();
    let (x, y) = (
        builder.input("x", DType::F32, &["n".into()])?,
        builder.input("y", DType::F32, &["n".into()])?,
    );
    let product = builder.mul(x, y)?;
    let z = builder.add(product, x)?;
    builder.output("z", z)?;
    let program = builder.finish()?;
    let (learning, frozen) = (
        Engine::auto(),
        Engine::builder().devices("cpu").frozen(true).build()?,
    );
    let (usual, fixed) = (learning.compile(&program)?, frozen.compile(&program)?);
    for (n, calls) in [(8, 10_000), (10_000, 2_000)] {
        let (data, mut buffer) = (elements(n), vec![0.0f32; n]);
        let view = TensorView::new(&data, &[n])?;
        let inputs = [Input::from(&view), Input::from(&view)];
        let mut by_name = || {
            let call = usual
                .call()
                .input("x", &view)
                .input("y", &view)
                .output_into("z", &mut buffer);
            black_box(call.run().expect("the call is valid"));
        };
        let [usual_ns, fixed_ns, named_ns] = race(
            calls,
            [
                &mut || call(&usual, &inputs),
                &mut || call(&fixed, &inputs),
                &mut by_name,
            ],
        );
        println!("warm call on {n} elements: {usual_ns:.0} ns; by name into a buffer: {named_ns:.0} ns");
        println!(
            "  with no feedback: {fixed_ns:.0} ns, so feedback adds {:.1}%",
            (usual_ns / fixed_ns - 1.0) * 100.0
        );
    }
    Ok(())
}

/// The first call of each of 1,000 shapes, against its second.
fn new_shape() -> Result<()> {
    let (engine, data) = (Engine::auto(), elements(1100));
    let function = engine.compile(&fixture("black_scholes")?)?;
    let mut extra_us = Vec::new();
    for n in 100..1100 {
        let view = TensorView::new(&data[..n], &[n])?;
        let [first, second] = [(); 2].map(|()| {
            let start = Instant::now();
            call(&function, &[(&view).into(), (&view).into(), (&view).into()]);
            start.elapsed().as_secs_f64() * 1e6
        });
        extra_us.push(first - second);
    }
    let (first, solved) = (extra_us[0], engine.counters().plans_solved);
    println!(
        "a new shape for black_scholes: {:.1} µs more than a warm call",
        median(extra_us)
    );
    println!("  the first shape: {first:.0} µs more; {solved} of the 1,000 were solved");
    Ok(())
}

/// Three programs of one engine, called in turn and each by itself.
fn in_turn() -> Result<()> {
    let (engine, data) = (Engine::auto(), elements(64 * 784));
    let (vector, batch) = (
        TensorView::new(&data, &[data.len()])?,
        TensorView::new(&data, &[64, 784])?,
    );
    let [a, b, c] = ["black_scholes", "damped_wave", "mlp"].map(|name| engine.compile(&fixture(name)?));
    let cases = [
        (a?, vec![Input::from(&vector); 3]),
        (b?, vec![(&vector).into()]),
        (c?, vec![(&batch).into()]),
    ];
    let run = |at: usize| call(&cases[at].0, &cases[at].1);
    let [a, b, c, all] = race(
        40,
        [&mut || run(0), &mut || run(1), &mut || run(2), &mut || {
            (0..3).for_each(run)
        }],
    );
    println!(
        "three programs in turn: {:.0} µs, {:.2} x the sum of their separate times",
        all / 1e3,
        all / (a + b + c)
    );
    Ok(())
}

/// The processor time of an engine that has used its threads and is then left alone.
fn idle() -> Result<()> {
    let running_ns = || -> Option<u64> {
        let of_thread = |thread: std::fs::DirEntry| -> Option<u64> {
            std::fs::read_to_string(thread.path().join("schedstat"))
                .ok()?
                .split(' ')
                .next()?
                .parse()
                .ok()
        };
        let others = std::fs::read_dir("/proc/self/task")
            .ok()?
            .flatten()
            .filter(|thread| thread.file_name() != *std::process::id().to_string());
        others.map(of_thread).sum()
    };
    let (function, data) = (
        Engine::cpu().compile(&fixture("damped_wave")?)?,
        elements(1 << 20),
    );
    let inputs = [TensorView::new(&data, &[data.len()])?.into()];
    (0..10).for_each(|_| call(&function, &inputs));
    std::thread::sleep(Duration::from_millis(20));
    let before = running_ns();
    std::thread::sleep(Duration::from_millis(300));
    match before.zip(running_ns()) {
        Some((before, after)) => println!(
            "an idle engine's threads ran for {} ns in 300 ms, after {before} ns of work",
            after - before
        ),
        None => println!("an idle engine: not measured, as this system has no /proc"),
    }
    Ok(())
}

/// A chain of operators on an 8 x 8 matrix, in which every fourth begins a region.
fn chain(operators: usize) -> Result<Program> {
    let mut builder = Program::builder();
    let mut x = builder.input("x", DType::F32, &[8.into(), 8.into()])?;
    let weights = builder.constant(&TensorView::new(&elements(64), &[8, 8])?)?;
    for position in 0..operators {
        x = if position % 4 == 0 {
            builder.matmul(x, weights)?
        } else {
            builder.sin(x)?
        };
    }
    builder.output("y", x)?;
    builder.finish()
}

/// A small program's warm calls and first calls, while another thread plans large models: first on another engine,
/// which shares only the processor, and then on the same one.
fn beside_planning() -> Result<()> {
    const LARGE_PLANS: usize = 4;
    let (small, large, data) = (chain(8)?, chain(100_000)?, elements(64));
    let inputs = [TensorView::new(&data, &[8, 8])?.into()];
    for (label, is_shared) in [("another engine", false), ("the same engine", true)] {
        let engine = Engine::cpu();
        let planning_engine = if is_shared { engine.clone() } else { Engine::cpu() };
        let warm = engine.compile(&small)?;
        call(&warm, &inputs);
        let (mut warm_us, mut first_us) = (Vec::new(), Vec::new());
        std::thread::scope(|scope| -> Result<()> {
            let planner = scope.spawn(|| {
                (0..LARGE_PLANS).try_for_each(|_| planning_engine.compile(&large)?.prepare(&inputs))
            });
            while !planner.is_finished() {
                let cold = engine.compile(&small)?;
                for (function, times_us) in [(&warm, &mut warm_us), (&cold, &mut first_us)] {
                    let start = Instant::now();
                    call(function, &inputs);
                    times_us.push(start.elapsed().as_secs_f64() * 1e6);
                }
            }
            planner.join().expect("planning does not panic")
        })?;
        println!("while {label} plans {LARGE_PLANS} chains of 100,000 operators:");
        for (name, mut times_us) in [("a warm call", warm_us), ("a first call", first_us)] {
            times_us.sort_by(f64::total_cmp);
            // A lock that is held while planning would delay one call for each plan.
            let slowest = times_us[times_us.len().saturating_sub(LARGE_PLANS)];
            println!(
                "  {name}: median {:.1} µs, and the {LARGE_PLANS}th slowest {slowest:.0} µs",
                median(times_us)
            );
        }
    }
    Ok(())
}

/// Building, planning and running chains of 10,000 and 100,000 operators.
fn chains() -> Result<()> {
    let data = elements(64);
    let inputs = [TensorView::new(&data, &[8, 8])?.into()];
    let seconds = |operators: usize| -> Result<f64> {
        let start = Instant::now();
        call(&Engine::auto().compile(&chain(operators)?)?, &inputs);
        Ok(start.elapsed().as_secs_f64())
    };
    let (short, long) = (seconds(10_000)?, seconds(100_000)?);
    println!(
        "chains of 10,000 and 100,000 operators: {short:.3} s and {long:.3} s, {:.1} x",
        long / short
    );
    Ok(())
}

/// What a new shape costs a model with MiniLM's three inputs.
fn ragged_batches(model: &str) -> Result<()> {
    let function = Engine::cpu().compile(&Program::load(model)?)?;
    let mut extra_ms = Vec::new();
    for tokens in 8..48 {
        let ids = vec![1i64; tokens];
        let view = TensorView::new(&ids, &[1, tokens])?;
        let [first, second] = [(); 2].map(|()| {
            let start = Instant::now();
            call(&function, &[(&view).into(), (&view).into(), (&view).into()]);
            start.elapsed().as_secs_f64() * 1e3
        });
        extra_ms.push(first - second);
    }
    println!(
        "a new shape for {model}: {:.2} ms more than a warm call",
        median(extra_ms)
    );
    Ok(())
}
