//! Problems too large for exhaustive search.

use placewise_placement::*;

use crate::properties::proved;
use crate::transformer::{halve_memory, transformer};

#[test]
fn a_transformer_is_proved_in_the_steady_state_and_for_one_call() {
    let steady = proved(&transformer(1_000).build().unwrap()).unwrap();
    let mut builder = transformer(1_000);
    builder.set_expected_calls(1);
    assert!(proved(&builder.build().unwrap()).unwrap() > steady);
}

#[test]
fn a_model_larger_than_the_device_is_split_the_same_way_every_time() {
    let mut builder = transformer(48);
    halve_memory(&mut builder);
    let (problem, solver) = (builder.build().unwrap(), Solver::new().with_work_limit(5_000_000));
    let plan = solver.solve(&problem).unwrap();
    assert!(plan.steps.iter().any(|step| step.kind.is_provider()));
    assert!(
        plan.objective_ns
            < Analysis::new(&plan)
                .unwrap()
                .all_on(DeviceId::HOST)
                .unwrap()
                .objective_ns
    );
    assert_eq!(solver.solve(&problem).unwrap(), plan);
}

/// Each region reads two earlier values, drawn from anywhere, so no order of elimination has small tables.
#[test]
fn a_tangle_on_the_host_and_one_device_is_proved() {
    let mut builder = Problem::builder();
    let vram = builder.add_memory(Memory::new("gpu"));
    let gpu = builder.add_device(Device::new("gpu", vram));
    builder.add_link(Link::new(MemoryId::HOST, vram, 20, 1_000_000_000));
    builder.add_link(Link::new(vram, MemoryId::HOST, 20, 1_000_000_000));
    let draw = |seed: usize, bound: usize| (seed.wrapping_mul(2_654_435_761) >> 7) % bound;
    builder.add_value(Value::new("input", 10).starting_in(MemoryId::HOST));
    for position in 0..600 {
        let inputs = [1, 2].map(|which| ValueId::new(draw(7 * position + which, position + 1)));
        let output = builder.add_value(Value::new("value", draw(7 * position + 3, 60) as u64));
        let region = builder.add_region(Region::new("region").reading(inputs).writing([output]));
        let [here, there] =
            [4, 5].map(|which| Cost::execution(draw((7 * position + which).pow(2), 300) as u64));
        builder.add_candidate(Candidate::new("host", region, CandidateKind::CpuLibrary, here));
        builder.add_candidate(
            Candidate::new("device", region, CandidateKind::ProviderFusion, there).on(gpu, vram),
        );
    }
    let plan = solve(&builder.build().unwrap()).unwrap();
    assert_eq!(plan.stop, StopReason::Optimal);
    assert!(plan.transfers.len() > 20);
}

/// As when a device is required and nothing is compiled yet: every candidate needs some of the shared set-ups.
fn with_shared_setups(seed: usize, setups: usize, regions: usize) -> Problem {
    let mut builder = Problem::builder();
    builder.set_expected_calls(1);
    let draw = |at: usize, bound: usize| ((seed * 7919 + at).pow(2).wrapping_mul(2_654_435_761) >> 9) % bound;
    let setups: Vec<_> = (0..setups)
        .map(|at| builder.add_setup(Setup::new("compile", 100 + draw(at, 4_000) as u64)))
        .collect();
    for position in 0..regions {
        let region = builder.add_region(Region::new("region"));
        for (way, name) in ["fused", "operations", "library", "tiled"]
            .into_iter()
            .enumerate()
        {
            let at = 100 + 40 * position + 10 * way;
            let cost = Cost::execution(draw(at, 500) as u64);
            let mut candidate = Candidate::new(name, region, CandidateKind::CpuLibrary, cost);
            candidate
                .setups
                .extend((0..=way / 2).map(|which| setups[draw(at + 1 + which, setups.len())]));
            builder.add_candidate(candidate);
        }
    }
    builder.build().unwrap()
}

#[test]
fn a_plan_is_found_on_any_budget_when_no_candidate_is_free_of_setups() {
    for seed in 1..6 {
        check(
            &Solver::new()
                .with_work_limit(1)
                .solve(&with_shared_setups(seed, 60, 300))
                .unwrap(),
        )
        .unwrap();
    }
}

#[test]
fn the_best_set_of_shared_setups_is_found_and_proved() {
    const SETUPS: usize = 12;
    for seed in 1..6 {
        let problem = with_shared_setups(seed, SETUPS, 30);
        let cost_with = |paid: usize| {
            let is_paid = |setup: &SetupId| paid & 1 << setup.index() != 0;
            let cheapest = |ways: &[Candidate]| {
                let ready = ways.iter().filter(|way| way.setups.iter().all(is_paid));
                ready.filter_map(|way| way.cost.risk_adjusted_ns()).min()
            };
            let charges = (0..SETUPS)
                .map(SetupId::new)
                .filter(is_paid)
                .map(|setup| Some(problem[setup].cost_ns));
            problem
                .candidates()
                .chunks(4)
                .map(cheapest)
                .chain(charges)
                .sum::<Option<u64>>()
        };
        assert_eq!(proved(&problem), (0..1 << SETUPS).filter_map(cost_with).min());
    }
}
