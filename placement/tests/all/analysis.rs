//! Explanations against solving again.

use placewise_placement::*;
use proptest::prelude::*;

use crate::properties::{changed, proved};
use crate::random::{self, config, dice};

proptest! {
    #![proptest_config(config(150))]

    #[test]
    fn each_loss_equals_solving_with_the_candidate_pinned(mut dice in dice()) {
        let problem = random::problem(&mut dice);
        let Ok(plan) = solve(&problem) else { return Ok(()) };
        let analysis = Analysis::new(&plan).unwrap();
        for region in (0..problem.regions().len()).map(RegionId::new) {
            let rejections = analysis.rejections(region);
            prop_assert_eq!(rejections.len() + 1, problem.candidates_of(region).len());
            for Rejection { candidate, reason, .. } in rejections {
                let id = candidate.unwrap();
                let pinned = proved(&changed(&problem, |builder| builder.pin(problem[id].region, Pin::Candidate(id))));
                let loss = pinned.map(|total| (total - plan.objective_ns.min(total)) as i64);
                match reason {
                    Reason::Loses { at_least_ns, at_most_ns } => prop_assert_eq!((Some(at_least_ns), at_most_ns), (loss, loss)),
                    Reason::Pinned => prop_assert!(problem.regions()[problem[id].regions()].iter().any(|region| region.pin.is_some())),
                    _ => prop_assert_eq!(loss, None),
                }
            }
        }
    }

    #[test]
    fn a_plan_that_is_not_proved_gets_ranges_around_the_true_loss(mut dice in dice()) {
        let Ok(mut plan) = solve(&random::problem(&mut dice)) else { return Ok(()) };
        (plan.stop, plan.lower_bound_ns) = (StopReason::WorkLimit, plan.objective_ns / 2);
        let analysis = Analysis::new(&plan).unwrap();
        for rejection in analysis.rejections(RegionId::new(0)) {
            if let Reason::Loses { at_least_ns, at_most_ns } = rejection.reason {
                let loss = analysis.alternative(rejection.candidate.unwrap()).unwrap().objective_ns - plan.objective_ns;
                prop_assert!((at_least_ns..=at_most_ns.unwrap()).contains(&(loss as i64)));
                prop_assert!(plan.objective_ns == 0 || Some(at_least_ns) != at_most_ns);
            }
        }
    }

    #[test]
    fn every_transfer_has_a_reader_or_delivers_an_output(mut dice in dice()) {
        let Ok(plan) = solve(&random::problem(&mut dice)) else { return Ok(()) };
        let analysis = Analysis::new(&plan).unwrap();
        for transfer in &plan.transfers {
            let first_need = analysis.readers(transfer).first().map_or(plan.steps.len(), |&region| plan.step_of(region));
            prop_assert_eq!(first_need, transfer.before_step);
            prop_assert!(first_need < plan.steps.len() || !plan.problem[transfer.value].ends_in.is_empty());
        }
    }
}
