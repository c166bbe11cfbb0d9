//! What recorded calls and refusals say, on a simulated device and a clock that only its work moves.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use placewise::{DType, Dim, EventKind, Explanation, ProgramBuilder, Result, Var};

use super::*;

const WIDTH: usize = 256;

/// Each reading of the clock takes a microsecond.
fn engine_on(device: &Simulated) -> Engine {
    let now_ns = AtomicU64::new(0);
    let builder = beside(device).devices("sim").threads(1).frozen(true);
    builder
        .internal_clock(move || now_ns.fetch_add(1_000, Relaxed))
        .build()
        .unwrap()
}

fn program_of(body: impl FnOnce(&mut ProgramBuilder, Var) -> Result<Var>) -> Program {
    let mut builder = Program::builder();
    let x = builder
        .input("x", DType::F32, &[Dim::Fixed(WIDTH), Dim::Fixed(WIDTH)])
        .unwrap();
    let y = body(&mut builder, x).unwrap();
    builder.output("y", y).unwrap();
    builder.finish().unwrap()
}

fn layers(builder: &mut ProgramBuilder, x: Var) -> Result<Var> {
    (0..3).try_fold(x, |x, _| {
        let (mean, wave) = (builder.sum(x, &[0], true)?, builder.cumulative_sum(x, 1)?);
        builder.sub(wave, mean)
    })
}

fn recorded(engine: &Engine, program: &Program) -> Outputs {
    let x = Tensor::new(&vec![1.0f32; WIDTH * WIDTH], &[WIDTH, WIDTH]).unwrap();
    let function = engine.compile(program).unwrap();
    function
        .call()
        .input("x", x.view().unwrap())
        .record()
        .run()
        .unwrap()
}

#[test]
fn a_device_that_is_not_allowed_is_ruled_out_for_that_reason_alone() {
    let engine = engine_on(&Simulated::default());
    let function = engine.compile(&program_of(|builder, x| builder.neg(x))).unwrap();
    let plan = function
        .call()
        .input("x", Input::placeholder(DType::F32, &[WIDTH, WIDTH]))
        .plan()
        .unwrap();
    let json = plan.to_json();
    assert!(
        json.contains("not among the allowed devices") && !json.contains("tuned code"),
        "{json}"
    );
}

/// Doubles `x` twenty times, by a condition that only the data decides.
fn doubling(builder: &mut ProgramBuilder, x: Var) -> Result<Var> {
    let limit = builder.number(DType::F32, 1e6);
    let is_small = |builder: &mut ProgramBuilder, values: &[Var]| {
        let greatest = builder.max(values[0], &[0, 1], false)?;
        builder.less(greatest, limit)
    };
    Ok(builder.while_loop(&[x], is_small, |builder, values| {
        Ok(vec![builder.add(values[0], values[0])?])
    })?[0])
}

#[test]
fn a_loop_accounts_for_every_trip_and_every_copy() {
    let device = Simulated::default();
    let outputs = recorded(&engine_on(&device), &program_of(doubling));
    let (plan, counters) = (outputs.plan().unwrap(), device.counters());
    let moved = (counters.uploaded_bytes + counters.downloaded_bytes) as u64;
    let planned = plan.stages().into_iter().flat_map(|stage| {
        stage
            .transfers
            .iter()
            .map(|copy| copy.bytes * (copy.count * stage.runs).max(1))
    });
    assert_eq!(
        planned
            .chain(plan.unplanned.iter().map(|work| work.bytes))
            .sum::<u64>(),
        moved
    );
    let copies = outputs
        .timeline()
        .iter()
        .filter(|event| event.kind == EventKind::Transfer);
    assert_eq!(copies.map(|event| event.bytes).sum::<u64>(), moved);
    assert_eq!(plan.stages().iter().map(|stage| stage.runs).max(), Some(20));
    insta::assert_snapshot!(Explanation::new(plan).unwrap().text());
}

#[test]
fn a_model_of_several_stages_is_explained_whole_or_says_first_that_it_is_not() {
    let program = program_of(|builder, x| {
        let x = layers(builder, x)?;
        let (totals, zero) = (builder.sum(x, &[0], false)?, builder.number(DType::F32, 0.0));
        let is_negative = builder.less(totals, zero)?;
        let kept = builder.compress(x, 1, is_negative)?;
        layers(builder, kept)
    });
    let engine = engine_on(&Simulated::default());
    let function = engine.compile(&program).unwrap();
    let first = function
        .call()
        .input("x", Input::placeholder(DType::F32, &[WIDTH, WIDTH]))
        .plan()
        .unwrap();
    assert!(
        Explanation::new(&first)
            .unwrap()
            .text()
            .starts_with("Only the first stage")
    );
    insta::assert_snapshot!(
        Explanation::new(recorded(&engine, &program).plan().unwrap())
            .unwrap()
            .text()
    );
}

#[test]
fn each_region_of_a_captured_graph_has_a_time_and_an_event_of_its_own() {
    let outputs = recorded(&engine_on(&Simulated::default()), &program_of(layers));
    let plan = outputs.plan().unwrap();
    let [graph] = &plan.steps[..] else {
        panic!("{:?}", plan.steps)
    };
    assert!(graph.span > 3);
    assert_eq!(graph.regions_measured_ns, vec![1_000; graph.span as usize]);
    assert_eq!(graph.measured_ns, Some(1_000 * u64::from(graph.span)));
    let steps = outputs
        .timeline()
        .iter()
        .filter(|event| event.kind == EventKind::Step);
    assert!(
        steps
            .map(|event| &*event.name)
            .eq(plan.problem.regions().iter().map(|region| &*region.name))
    );
}

#[test]
fn the_size_that_a_refusal_names_is_enough_as_a_limit() {
    let plan_under = |bytes: u64| {
        let engine = Engine::builder()
            .devices("cpu")
            .memory_limit("cpu", bytes)
            .build()?;
        let function = engine.compile(&program_of(layers))?;
        function
            .call()
            .input("x", Input::placeholder(DType::F32, &[WIDTH, WIDTH]))
            .plan()
    };
    let message = plan_under(1_000).unwrap_err().to_string();
    let (_, rest) = message.split_once("has room for 1.00 kB, and ").expect(&message);
    let (megabytes, rest) = rest.split_once(" MB is enough").expect(&message);
    assert!(
        rest.contains("besides 262 kB that its limit does not count; it is then fullest at"),
        "{message}"
    );
    plan_under((megabytes.parse::<f64>().unwrap() * 1e6).round() as u64).unwrap();
}
