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
    assert!(plan.objective_ns < Analysis::new(&plan).unwrap().all_on(DeviceId::HOST).unwrap().objective_ns);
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
