//! Version 2: streaming, spilling, overlap, carried values and overwritten inputs.

use placewise_placement::*;
use proptest::prelude::*;

use crate::decoder::{VRAM, decoder};
use crate::properties::{changed, proved};
use crate::random::{self, Dice, config, dice};
use crate::schedule_oracle::optimum;

const GPU: DeviceId = DeviceId::new(1);

fn exact(nanoseconds: u64) -> Cost {
    Cost::execution(nanoseconds).with_confidence(Confidence::Exact)
}

/// The host and a device, with links that take a nanosecond for each byte.
fn machine(capacity_bytes: Option<u64>) -> ProblemBuilder {
    let mut builder = Problem::builder();
    builder.add_memory(Memory::new("vram"));
    builder.memory_mut(VRAM).capacity_bytes = capacity_bytes;
    builder.add_device(Device::new("gpu", VRAM));
    builder.add_link(Link::new(MemoryId::HOST, VRAM, 0, 1_000_000_000));
    builder.add_link(Link::new(VRAM, MemoryId::HOST, 0, 1_000_000_000));
    builder
}

fn add_on_gpu(builder: &mut ProblemBuilder, inputs: &[ValueId], output: Value, nanoseconds: u64) -> ValueId {
    let output = builder.add_value(output);
    let region = builder.add_region(Region::new("work").reading(inputs.to_vec()).writing([output]));
    builder.add_candidate(
        Candidate::new(
            "kernel",
            region,
            CandidateKind::ProviderFusion,
            exact(nanoseconds),
        )
        .on(GPU, VRAM),
    );
    output
}

/// Switches on each new feature at random.
pub fn with_new_features(problem: &Problem, dice: &mut Dice) -> Problem {
    let mut best = changed(problem, |builder| {
        builder.set_concurrent(!dice.one_in(4));
        for id in (0..problem.values().len()).map(ValueId::new) {
            builder.value_mut(id).evictable = !dice.one_in(3);
        }
        for id in (0..problem.links().len()).map(LinkId::new) {
            let Link { from, to, .. } = problem[id];
            builder.link_mut(id).occupies =
                dice.pick(&[MemorySet::EMPTY, MemorySet::EMPTY, from.into(), [from, to].into()]);
            builder.link_mut(id).weights_only = dice.one_in(12);
        }
    });
    for attempt in 0..8 {
        let [output, input] = [(); 2].map(|()| ValueId::new(dice.below(problem.values().len())));
        let mut builder = best.clone().into_builder();
        let value = builder.value_mut(output);
        *if attempt == 0 {
            &mut value.carried_to
        } else {
            &mut value.overwrites
        } = Some(input);
        best = builder.build().unwrap_or(best);
    }
    best
}

/// Small enough for exhaustive search.
fn tiny_problem(dice: &mut Dice) -> Problem {
    let mut builder = machine((!dice.one_in(5)).then(|| 8 + dice.up_to(24)));
    builder.set_expected_calls(dice.pick(&[None, Some(2)]));
    let input = |builder: &mut ProblemBuilder, dice: &mut Dice, lifetime| {
        let value = Value::new("input", 1 + dice.up_to(12)).with_lifetime(lifetime);
        builder.add_value(value.starting_in(if dice.one_in(8) { VRAM } else { MemoryId::HOST }))
    };
    let lifetime = dice.pick(&[Lifetime::Transient, Lifetime::Transient, Lifetime::State]);
    let mut values = vec![
        input(&mut builder, dice, Lifetime::Weight),
        input(&mut builder, dice, lifetime),
    ];
    for _ in 0..2 + dice.below(2) {
        let inputs = [dice.pick(&values), dice.pick(&values)];
        values.push(add_on_gpu(
            &mut builder,
            &inputs,
            Value::new("made", dice.up_to(12)),
            dice.up_to(20),
        ));
        let region = RegionId::new(values.len() - 3);
        let cost = Cost::execution(dice.up_to(80));
        builder.add_candidate(Candidate::new("simd", region, CandidateKind::CpuLibrary, cost));
        builder
            .candidate_mut(CandidateId::new(2 * region.index()))
            .cost
            .scratch_bytes = dice.up_to(1) * dice.up_to(6);
    }
    builder.value_mut(values[values.len() - 1]).ends_in = MemoryId::HOST.into();
    with_new_features(&builder.build().unwrap(), dice)
}

proptest! {
    #![proptest_config(config(120))]

    #[test]
    fn the_optimum_lies_between_the_bound_and_the_cost_and_more_memory_never_hurts_it(mut dice in dice()) {
        let problem = tiny_problem(&mut dice);
        let best = optimum(&problem);
        match Solver::new().with_work_limit(1_000_000).solve(&problem) {
            Ok(plan) => prop_assert!((plan.lower_bound_ns..=plan.objective_ns).contains(&best.unwrap()), "{best:?} {}", plan.to_json()),
            Err(error) => prop_assert!(best.is_none(), "{error} {}", problem.to_json()),
        }
        let roomier = problem[VRAM].capacity_bytes.map(|bytes| bytes + dice.up_to(12)).filter(|_| !dice.one_in(4));
        let larger = changed(&problem, |builder| builder.memory_mut(VRAM).capacity_bytes = roomier);
        prop_assert!(optimum(&larger).unwrap_or(u64::MAX) <= best.unwrap_or(u64::MAX));
    }
}

proptest! {
    #![proptest_config(config(400))]

    /// The solver checks each plan, with the checker that shares no code with it.
    #[test]
    fn any_problem_gives_a_checked_plan_that_survives_json_or_a_refusal(mut dice in dice()) {
        let problem = with_new_features(&random::problem(&mut dice), &mut dice);
        match Solver::new().with_work_limit(300_000).solve(&problem) {
            Ok(plan) => prop_assert_eq!(Plan::from_json(plan.to_json()).unwrap(), plan),
            Err(error) => prop_assert!(matches!(error, SolveError::Infeasible(_) | SolveError::NotFound { .. }), "{error} {}", problem.to_json()),
        }
    }

    #[test]
    fn overlap_and_eviction_never_raise_the_bound_above_the_serial_optimum(mut dice in dice()) {
        let problem = random::problem(&mut dice);
        let freer = changed(&problem, |builder| {
            builder.set_concurrent(dice.one_in(2));
            for id in (0..problem.values().len()).map(ValueId::new) {
                builder.value_mut(id).evictable = problem.readers(id).iter().all(|&reader| problem[reader].executions == 1);
            }
        });
        if let Some(serial_ns) = proved(&problem) {
            match Solver::new().with_work_limit(300_000).solve(&freer) {
                Ok(Plan { lower_bound_ns, .. }) | Err(SolveError::NotFound { lower_bound_ns, .. }) => prop_assert!(lower_bound_ns <= serial_ns),
                Err(error) => prop_assert!(false, "{error} {}", freer.to_json()),
            }
        }
    }
}

#[test]
fn one_token_favours_the_host_and_a_long_prompt_favours_streaming() {
    let [short, long] = [1, 2048].map(|tokens| solve(&decoder(8, tokens).build().unwrap()).unwrap());
    let host_ns = |plan: &Plan| {
        plan.steps
            .iter()
            .filter(|step| step.device == "cpu")
            .map(|step| step.predicted_ns)
            .sum::<u64>()
    };
    assert!(host_ns(&short) > short.predicted_ns / 2 && host_ns(&long) < long.predicted_ns / 2);
    assert!(
        long.transfers
            .iter()
            .filter(|transfer| long.streams(transfer))
            .count()
            > 16
    );
    for plan in [&short, &long] {
        let analysis = Analysis::new(plan).unwrap();
        assert!(plan.objective_ns <= analysis.without_streaming().unwrap().objective_ns);
        assert!(plan.objective_ns <= analysis.all_on(GPU).unwrap().objective_ns);
    }
    // The link's work is hidden behind the device's.
    assert_eq!(
        Analysis::new(&long).unwrap().loads()[0].resource,
        Resource::Device(GPU)
    );
    assert!(
        long.objective_ns < long.lower_bound_ns / 10 * 11,
        "{} {}",
        long.objective_ns,
        long.lower_bound_ns
    );
}

#[test]
fn a_value_that_waits_long_is_spilled() {
    let mut builder = machine(Some(25));
    let skipped = add_on_gpu(&mut builder, &[], Value::new("skipped", 10).evictable(), 1);
    let first = add_on_gpu(&mut builder, &[], Value::new("first", 10), 1);
    let second = add_on_gpu(&mut builder, &[first], Value::new("second", 10), 1);
    add_on_gpu(&mut builder, &[skipped, second], Value::new("sum", 1), 1);
    let plan = solve(&builder.clone().build().unwrap()).unwrap();
    let moves: Vec<_> = plan
        .transfers
        .iter()
        .map(|copy| (copy.value, copy.to, copy.before_step))
        .collect();
    assert_eq!(
        (moves, plan.predicted_ns),
        (vec![(skipped, MemoryId::HOST, 1), (skipped, VRAM, 3)], 24)
    );
    builder.value_mut(skipped).evictable = false;
    assert!(matches!(
        solve(&builder.build().unwrap()),
        Err(SolveError::Infeasible(_))
    ));
}

#[test]
fn two_equal_branches_take_the_time_of_one() {
    let mut builder = machine(None);
    builder.set_concurrent(true);
    for branch in 0..2 {
        let mut value = builder.add_value(Value::new("input", 0).starting_in(MemoryId::HOST));
        for layer in 0..5 {
            value = add_on_gpu(&mut builder, &[value], Value::new("made", 50), 100);
            builder.add_candidate(Candidate::new(
                "simd",
                RegionId::new(5 * branch + layer),
                CandidateKind::CpuLibrary,
                exact(100),
            ));
        }
    }
    let plan = solve(&builder.build().unwrap()).unwrap();
    assert_eq!((plan.predicted_ns, plan.stop), (500, StopReason::Optimal));
}

#[test]
fn state_is_carried_in_the_memory_that_updates_it_once_the_trips_repay_the_move() {
    let mut builder = machine(Some(100));
    let state = builder.add_value(Value::new("state", 100).starting_in(MemoryId::HOST));
    add_on_gpu(
        &mut builder,
        &[state],
        Value::new("next", 100).carried_to(state).overwriting(state),
        10,
    );
    builder.add_candidate(Candidate::new(
        "simd",
        RegionId::new(0),
        CandidateKind::CpuLibrary,
        exact(40),
    ));
    for (trips, memory, objective_ns) in [(2, MemoryId::HOST, 40), (10, VRAM, 20)] {
        builder.set_expected_calls(trips);
        let plan = solve(&builder.clone().build().unwrap()).unwrap();
        assert_eq!(
            (plan.carried[0].memory, plan.objective_ns, plan.stop),
            (memory, objective_ns, StopReason::Optimal)
        );
        assert!(plan.transfers.is_empty());
    }
}

#[test]
fn a_carry_or_an_overwrite_that_cannot_be_is_refused() {
    let (input, early, late) = (ValueId::new(0), ValueId::new(1), ValueId::new(2));
    type Change<'a> = &'a dyn Fn(Value) -> Value;
    let cases: [(ValueId, Change<'_>, &str); 4] = [
        (input, &|value| value.carried_to(input), "no region writes it"),
        (late, &|value| value.carried_to(early), "no input"),
        (early, &|value| value.overwriting(input), "not the last to read"),
        (
            late,
            &|value| value.overwriting(ValueId::new(9)),
            "there are only 3",
        ),
    ];
    for (id, change, cause) in cases {
        let mut builder = machine(None);
        builder.add_value(Value::new("input", 1).starting_in(MemoryId::HOST));
        add_on_gpu(&mut builder, &[input], Value::new("early", 1), 1);
        add_on_gpu(&mut builder, &[input, early], Value::new("late", 1), 1);
        *builder.value_mut(id) = change(builder.value_mut(id).clone());
        let error = builder.build().unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn the_checker_catches_a_damaged_schedule() {
    let plan = solve(&decoder(2, 512).build().unwrap()).unwrap();
    let last = plan
        .transfers
        .iter()
        .rposition(|transfer| plan.streams(transfer))
        .unwrap();
    let kinds_after = |damage: &dyn Fn(&mut Plan)| {
        let mut damaged = plan.clone();
        damage(&mut damaged);
        check(&damaged)
            .unwrap_err()
            .faults
            .iter()
            .map(|fault| fault.kind)
            .collect::<Vec<_>>()
    };
    let too_early = |plan: &mut Plan| {
        plan.transfers
            .iter_mut()
            .filter(|copy| copy.to == VRAM && copy.bytes > 5 << 20)
            .for_each(|copy| copy.before_step = 0);
        plan.transfers.sort_by_key(|copy| copy.before_step);
    };
    assert!(kinds_after(&too_early).contains(&FaultKind::Capacity));
    assert!(kinds_after(&|plan| _ = plan.transfers.remove(last)).contains(&FaultKind::MissingValue));
    assert!(
        kinds_after(&|plan| plan.transfers.insert(last, plan.transfers[last].clone()))
            .contains(&FaultKind::Transfer)
    );
    assert_eq!(
        kinds_after(&|plan| plan.transfers[last].start_ns = Some(0)),
        [FaultKind::Cost]
    );
    assert_eq!(kinds_after(&|plan| plan.predicted_ns -= 1), [FaultKind::Cost]);
}

#[test]
fn a_session_keeps_the_weights_that_it_streams_through_feedback_and_saving() {
    let (problem, key) = (decoder(3, 512).build().unwrap(), PlanKey::new(1, 0));
    let streamed = |plan: &Plan| {
        plan.transfers
            .iter()
            .filter(|copy| plan.streams(copy))
            .map(|copy| copy.value)
            .collect::<Vec<_>>()
    };
    let mut options = SessionOptions::default();
    (options.trial_share, options.work_limit) = (0.0, Some(5_000_000));
    let mut session = Session::with_options(options.clone());
    let first = session.plan(key, &problem).unwrap();
    while !session.is_settled(key) {
        assert_eq!(
            session.observe(key, Observation::call(first.predicted_ns / 10 * 11)),
            Advice::Keep
        );
    }
    let settled_ns = session.current(key).unwrap().predicted_ns as f64;
    assert!((settled_ns / first.predicted_ns as f64 - 1.1).abs() < 0.01);
    let mut restored = Session::with_options(options);
    restored.restore(session.save()).unwrap();
    assert_eq!(streamed(&restored.plan(key, &problem).unwrap()), streamed(&first));
}

#[test]
fn a_session_makes_no_trial_whose_searches_its_calls_have_not_repaid() {
    let mut builder = decoder(4, 64);
    for candidate in 0..decoder(4, 64).build().unwrap().candidates().len() {
        builder.candidate_mut(CandidateId::new(candidate)).cost.confidence = Confidence::Prior;
    }
    let (problem, key) = (builder.build().unwrap(), PlanKey::new(1, 0));
    let mut options = SessionOptions::default();
    options.work_limit = Some(10_000_000);
    let mut session = Session::with_options(options);
    let call_ns = session.plan(key, &problem).unwrap().predicted_ns;
    for _ in 0..5 {
        assert_eq!(session.observe(key, Observation::call(call_ns)), Advice::Keep);
    }
    assert!(session.is_settled(key));
    let is_tried = |_| session.observe(key, Observation::call(call_ns).standing_for(100)) == Advice::Replan;
    assert!((0..5).any(is_tried));
}
