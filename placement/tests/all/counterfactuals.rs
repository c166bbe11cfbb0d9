//! Every stated cause, loss and size, against solving again.

use std::collections::HashSet;
use std::mem::discriminant;

use placewise_placement::*;
use proptest::prelude::*;
use proptest::test_runner::TestRunner;

use crate::decoder::decoder;
use crate::properties::{changed, proved};
use crate::random::{self, config, dice};
use crate::schedules::with_new_features;

fn device_of(plan: &Plan, region: RegionId) -> DeviceId {
    plan.problem[plan.steps[plan.step_of(region)].candidate].device
}

/// Each region, with each device that it does not run on.
fn elsewhere(plan: &Plan) -> Vec<(RegionId, DeviceId)> {
    let regions = (0..plan.problem.regions().len()).map(RegionId::new);
    let pairs = regions.flat_map(|region| {
        (0..plan.problem.devices().len()).map(move |device| (region, DeviceId::new(device)))
    });
    pairs
        .filter(|&(region, device)| device_of(plan, region) != device)
        .collect()
}

#[test]
fn removing_a_cause_flips_the_choice_and_a_loss_is_that_of_a_forced_solve() {
    let kinds = std::cell::RefCell::new(HashSet::new());
    let outcome = TestRunner::new(config(400)).run(&dice(), |mut dice| {
        let problem = random::problem(&mut dice);
        let Ok(plan) = solve(&problem) else { return Ok(()) };
        let analysis = Analysis::new(&plan).unwrap();
        for (region, device) in elsewhere(&plan) {
            let on_device = |problem: &Problem| {
                proved(&changed(problem, |builder| {
                    builder.pin(region, Pin::Device(device))
                }))
            };
            let forced = analysis.forced(region, Pin::Device(device)).ok();
            prop_assert!(forced.as_ref().is_none_or(|forced| forced.is_proved));
            prop_assert_eq!(
                forced.map(|forced| forced.loss_ns),
                on_device(&problem).map(|ns| ns as i64 - plan.objective_ns as i64)
            );
            for Counterfactual {
                change, plan: stated, ..
            } in analysis.causes(region, device)
            {
                let again = solve(&change.applied_to(&problem).unwrap()).unwrap();
                prop_assert_eq!(again.objective_ns, stated.objective_ns);
                prop_assert_eq!(device_of(&again, region), device, "{:?}", change);
                kinds.borrow_mut().insert(discriminant(&change));
            }
        }
        Ok(())
    });
    outcome.unwrap();
    assert_eq!(
        kinds.borrow().len(),
        6,
        "every kind but a kept output is a cause in some problem"
    );
}

proptest! {
    #![proptest_config(config(40))]

    #[test]
    fn a_cause_in_a_schedule_comes_with_a_valid_and_cheaper_plan(mut dice in dice()) {
        let problem = with_new_features(&random::problem(&mut dice), &mut dice);
        let Ok(plan) = solve(&problem) else { return Ok(()) };
        let analysis = Analysis::new(&plan).unwrap();
        for (region, device) in elsewhere(&plan).into_iter().take(2) {
            for cause in analysis.causes(region, device) {
                prop_assert_eq!(&cause.plan.problem, &cause.change.applied_to(&problem).unwrap());
                prop_assert_eq!(check(&cause.plan), Ok(()));
                prop_assert!(device_of(&cause.plan, region) == device && cause.plan.objective_ns < plan.objective_ns);
            }
        }
    }
}

#[test]
fn a_refusal_for_memory_names_a_size_that_is_enough_and_what_fills_it() {
    let refused = std::cell::Cell::new(0);
    let outcome = TestRunner::new(config(400)).run(&dice(), |mut dice| {
        let problem = changed(&random::problem(&mut dice), |builder| {
            builder.memory_mut(MemoryId::HOST).capacity_bytes = Some(dice.up_to(20));
        });
        let Err(SolveError::Infeasible(proof)) = solve(&problem) else {
            return Ok(());
        };
        let unlimited = changed(&problem, |builder| {
            for memory in (0..problem.memories().len()).map(MemoryId::new) {
                builder.memory_mut(memory).capacity_bytes = None;
            }
        });
        prop_assert_eq!(proof.shortfalls.is_empty(), solve(&unlimited).is_err());
        let raised = changed(&problem, |builder| {
            for shortfall in &proof.shortfalls {
                builder.memory_mut(shortfall.id).capacity_bytes = Some(shortfall.enough_bytes);
            }
        });
        for Shortfall {
            peak, enough_bytes, ..
        } in &proof.shortfalls
        {
            prop_assert!(solve(&raised).is_ok());
            prop_assert!(peak.bytes <= *enough_bytes);
            prop_assert_eq!(peak.held.iter().map(|held| held.bytes).sum::<u64>(), peak.bytes);
            prop_assert!(
                peak.held
                    .iter()
                    .take(1)
                    .all(|held| proof.message.contains(held.name.as_str()))
            );
            refused.set(refused.get() + 1);
        }
        Ok(())
    });
    outcome.unwrap();
    assert!(refused.get() > 50);
}

#[test]
fn a_search_that_starts_from_a_plan_ends_no_worse_and_ignores_a_stranger() {
    let problem = decoder(4, 64).build().unwrap();
    let good = solve(&problem).unwrap();
    let hurried = Solver::new().with_work_limit(0);
    assert!(hurried.starting_from(&good).solve(&problem).unwrap().objective_ns <= good.objective_ns);
    let other = decoder(3, 64).build().unwrap();
    assert_eq!(hurried.starting_from(&good).solve(&other), hurried.solve(&other));
}
