//! Plans, recordings, pins, saved plans and verification.

use placewise::placement::{Guard, check};
use placewise::{CompileOptions, DType, ErrorKind, EventKind, Input, Optimization, Plan, WarningKind};
use placewise_tests::simulated::Simulated;

use super::extending::Adder;
use super::programs::{self, WIDTH};
use super::*;

fn plan(function: &Function, rows: usize) -> placewise::Result<Plan> {
    function
        .call()
        .input(0, Input::placeholder(DType::F32, &[rows, WIDTH]))
        .plan()
}

fn places(plan: &Plan) -> Vec<&str> {
    plan.steps
        .iter()
        .flat_map(|step| std::iter::repeat_n(step.device.as_str(), step.span as usize))
        .collect()
}

/// A device that takes everything but the second layer.
fn all_but_the_second() -> Simulated {
    let takes = |region: &placewise_program::region::Region| {
        region
            .sources()
            .iter()
            .all(|&source| &*region.graph[source].name != "matmul_3")
    };
    Simulated::new(Settings {
        supports: Arc::new(takes),
        ..Settings::default()
    })
}

#[test]
fn a_plan_is_made_without_running_and_says_what_it_chose_from() {
    let device = all_but_the_second();
    let engine = frozen_beside(&device);
    let program = programs::layers(3, WIDTH);
    let plan = plan(&engine.compile(&program).unwrap(), 64).unwrap();
    check(&Plan::from_json(plan.to_json()).unwrap()).unwrap();
    assert_eq!(places(&plan), ["sim:0", "cpu", "sim:0"]);
    let second = &plan.problem.regions()[1];
    assert_eq!(
        (&*second.name, second.operators.len(), second.unsupported.len()),
        ("matmul_3", 3, 1)
    );
    let guards = &plan.problem[plan.steps[0].candidate].guards;
    assert!(guards.iter().any(|guard| guard.guard
        == Guard::ElementType {
            input: 0,
            name: "f32".into()
        }));
    let blockers = engine
        .supports(&program, "sim", &[Input::placeholder(DType::F32, &[4, WIDTH])])
        .unwrap();
    assert_eq!(blockers[0].operators, ["matmul_3", "mul_4", "tanh_5"]);
    assert_eq!(
        (device.counters().prepares, device.counters().allocations),
        (0, 0)
    );
}

#[test]
fn a_recorded_call_has_measured_times_and_a_timeline() {
    let function = frozen_beside(&all_but_the_second())
        .compile(&programs::layers(3, WIDTH))
        .unwrap();
    let x = floats(0, &[64, WIDTH]);
    let outputs = function
        .call()
        .input(0, x.view().unwrap())
        .record()
        .run()
        .unwrap();
    let (plan, timeline) = (outputs.plan().unwrap(), outputs.timeline());
    check(plan).unwrap();
    let parts = plan
        .steps
        .iter()
        .map(|step| step.measured_ns)
        .chain(plan.transfers.iter().map(|copy| copy.measured_ns));
    let parts: Vec<_> = parts.map(Option::unwrap).collect();
    assert!(parts.iter().all(|&ns| ns > 0) && parts.iter().sum::<u64>() <= plan.measured_ns.unwrap());
    use EventKind::{Prepare, Step, Transfer};
    let kinds: Vec<_> = timeline.iter().map(|event| event.kind).collect();
    assert_eq!(
        kinds,
        [
            EventKind::Plan,
            Prepare,
            Transfer,
            Step,
            Transfer,
            Step,
            Transfer,
            Step,
            Transfer
        ]
    );
    assert!(
        timeline
            .windows(2)
            .all(|pair| pair[0].start_ns + pair[0].duration_ns <= pair[1].start_ns)
    );
    assert_eq!(
        (&*timeline[8].name, timeline[8].bytes),
        ("download y", 64 * 8 * 4)
    );
}

#[test]
fn pins_are_honoured_or_refused_with_the_reason() {
    let (engine, program) = (frozen_beside(&all_but_the_second()), programs::layers(3, WIDTH));
    let pinned = |pattern, device| {
        plan(
            &engine.compile_with(&program, CompileOptions::new().pin(pattern, device))?,
            64,
        )
    };
    assert_eq!(places(&pinned("*", "CPU").unwrap()), ["cpu"; 3]);
    let split = pinned("tanh_?", "cpu").unwrap();
    assert_eq!(places(&split), ["sim:0", "cpu", "cpu", "cpu", "sim:0", "cpu"]);
    let refusals = [
        (
            pinned("matmul*", "sim"),
            "\"matmul_3\" is pinned to sim:0, which cannot run it: the simulated device does not",
        ),
        (pinned("conv*", "sim"), "matches no node"),
        (pinned("*", "cuda"), "not among this engine's devices"),
    ];
    for (outcome, words) in refusals {
        let error = outcome.unwrap_err();
        assert!(
            error.is_refusal() && error.to_string().contains(words),
            "{error:?} lacks {words}"
        );
    }
}

#[test]
fn a_saved_plan_is_followed_after_it_is_checked() {
    let (device, program) = (Simulated::default(), programs::layers(4, WIDTH));
    let saved = plan(
        &frozen_beside(&all_but_the_second()).compile(&program).unwrap(),
        64,
    )
    .unwrap();
    let follow = |engine: &Engine, program: &Program, saved: &Plan| {
        engine.compile_with(program, CompileOptions::new().use_plan(saved.clone()))
    };
    let engine = beside(&device).build().unwrap();
    let function = follow(&engine, &program, &saved).unwrap();
    (0..8).for_each(|seed| drop(run_and_compare(&function, &[floats(seed, &[64, WIDTH])])));
    let choices = |plan: &Plan| {
        plan.steps
            .iter()
            .map(|step| (plan.problem[step.candidate].identity.clone(), step.device.clone()))
            .collect::<Vec<_>>()
    };
    assert_eq!(choices(&plan(&function, 64).unwrap()), choices(&saved));
    let mut damaged = saved.clone();
    damaged.transfers.pop();
    let refusals = [
        (plan(&function, 65), "other shapes"),
        (
            follow(&engine, &programs::layers(2, WIDTH), &saved).and_then(|other| plan(&other, 64)),
            "4 regions",
        ),
        (
            follow(&Engine::cpu(), &program, &saved).and_then(|other| plan(&other, 64)),
            "missing or not allowed",
        ),
        (
            follow(&engine, &program, &damaged).and_then(|other| plan(&other, 64)),
            "not valid",
        ),
    ];
    for (outcome, words) in refusals {
        let error = outcome.unwrap_err();
        assert!(
            error.kind() == ErrorKind::Options && error.to_string().contains(words),
            "{error:?} lacks {words}"
        );
    }
}

#[test]
fn a_saved_plan_with_other_regions_is_followed_by_the_device_of_each_operator() {
    // With no fusion the same program has other regions, as it may in another release.
    let program = programs::layers(3, WIDTH);
    let unfused = beside(&Simulated::default())
        .frozen(true)
        .optimization(Optimization::Basic)
        .build()
        .unwrap();
    let pins = CompileOptions::new()
        .pin("*", "sim")
        .pin("matmul_3", "cpu")
        .pin("tanh_8", "cpu");
    let saved = plan(&unfused.compile_with(&program, pins).unwrap(), 64).unwrap();
    let device_of_each_operator = |plan: &Plan| -> Vec<(String, String)> {
        let regions = plan.problem.regions().iter().zip(places(plan));
        regions
            .flat_map(|(region, device)| {
                region
                    .operators
                    .iter()
                    .map(|name| (name.to_string(), device.into()))
            })
            .collect()
    };
    let follow = |engine: &Engine, program: &Program| {
        engine
            .compile_with(program, CompileOptions::new().use_plan(saved.clone()))
            .unwrap()
    };

    let engine = beside(&Simulated::default()).build().unwrap();
    let function = follow(&engine, &program);
    (0..8).for_each(|seed| drop(run_and_compare(&function, &[floats(seed, &[64, WIDTH])])));
    let followed = plan(&function, 64).unwrap();
    assert!(followed.problem.regions().len() < saved.problem.regions().len());
    assert_eq!(
        device_of_each_operator(&followed),
        device_of_each_operator(&saved)
    );
    let warnings: Vec<_> = engine
        .take_warnings()
        .iter()
        .map(|warning| warning.kind)
        .collect();
    assert_eq!(warnings, [WarningKind::SavedPlanAdapted]);

    let refusals = [
        (plan(&function, 65), "other shapes"),
        (
            plan(&follow(&engine, &programs::layers(2, WIDTH)), 64),
            "another program",
        ),
        (
            plan(&follow(&engine, &programs::layers(4, WIDTH)), 64),
            "another program",
        ),
        (
            plan(&follow(&Engine::cpu(), &program), 64),
            "missing or not allowed",
        ),
    ];
    for (outcome, words) in refusals {
        let error = outcome.unwrap_err();
        assert!(
            error.kind() == ErrorKind::Options && error.to_string().contains(words),
            "{error:?} lacks {words}"
        );
    }
}

#[test]
fn a_saved_candidate_that_is_no_longer_offered_gives_way_to_another_on_its_device() {
    let program = programs::layers(3, WIDTH);
    let saved = plan(
        &frozen_beside(&all_but_the_second()).compile(&program).unwrap(),
        64,
    )
    .unwrap();
    let saved = Plan::from_json(saved.to_json().replace("\"fused\"", "\"retired\"")).unwrap();
    let engine = frozen_beside(&Simulated::default());
    let function = engine
        .compile_with(&program, CompileOptions::new().use_plan(saved))
        .unwrap();
    run_and_compare(&function, &[floats(0, &[64, WIDTH])]);
    assert_eq!(places(&plan(&function, 64).unwrap()), ["sim:0", "cpu", "sim:0"]);
    assert_eq!(engine.take_warnings()[0].kind, WarningKind::SavedPlanAdapted);
}

#[test]
fn verifying_passes_right_regions_and_names_the_first_wrong_one() {
    programs::for_all_random(0..8, |program, seed| {
        let function = frozen_beside(&choosy(seed)).compile(&program).unwrap();
        let inputs = programs::random_inputs(seed, 4);
        let outputs = function
            .call()
            .input(0, &inputs[0])
            .input(1, &inputs[1])
            .verify()
            .run()
            .unwrap();
        assert_are(&outputs, &reference(function.program(), &inputs));
    });
    let engine = Engine::builder()
        .provider(Adder { error: 0.5 })
        .devices("adder")
        .optimization(Optimization::Basic);
    let (function, [x, y, a]) = (
        engine.build().unwrap().compile(&programs::axpy()).unwrap(),
        programs::axpy_inputs(0, 2),
    );
    let error = function
        .call()
        .input(0, &x)
        .input(1, &y)
        .input(2, &a)
        .verify()
        .run()
        .unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Mismatch);
    assert!(
        error
            .to_string()
            .starts_with("region 1 (\"add_1\") on adder:0 differs"),
        "{error}"
    );
}
