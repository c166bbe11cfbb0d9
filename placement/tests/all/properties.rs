//! The solver against exhaustive search.

use placewise_placement::*;
use proptest::prelude::*;

use crate::oracle::optimum;
use crate::random::{self, config, dice};

/// The proved optimum, or `None` for a proof that there is no plan.
pub fn proved(problem: &Problem) -> Option<u64> {
    match solve(problem) {
        Ok(plan) => {
            assert_eq!(
                (plan.stop, plan.lower_bound_ns),
                (StopReason::Optimal, plan.objective_ns)
            );
            Some(plan.objective_ns)
        }
        Err(SolveError::Infeasible(_)) => None,
        Err(error) => panic!("{error}"),
    }
}

pub fn changed(problem: &Problem, change: impl FnOnce(&mut ProblemBuilder)) -> Problem {
    let mut builder = problem.clone().into_builder();
    change(&mut builder);
    builder.build().unwrap()
}

proptest! {
    #![proptest_config(config(300))]

    #[test]
    fn the_plan_costs_what_exhaustive_search_finds(mut dice in dice()) {
        let problem = random::problem(&mut dice);
        prop_assert_eq!(proved(&problem), optimum(&problem), "{}", problem.to_json());
    }

    #[test]
    fn a_search_that_is_cut_short_brackets_the_optimum(mut dice in dice(), work in 0..30_000u64, at_once: bool) {
        let problem = random::problem(&mut dice);
        let best = proved(&problem);
        match Solver::new().with_work_limit(work).stop_when(&|| at_once).solve(&problem) {
            Ok(plan) => prop_assert!((plan.lower_bound_ns..=plan.objective_ns).contains(&best.unwrap())),
            Err(SolveError::NotFound { lower_bound_ns, .. }) => prop_assert!(best.is_none_or(|best| lower_bound_ns <= best)),
            Err(error) => prop_assert!(matches!(error, SolveError::Infeasible(_)) && best.is_none()),
        }
    }

    #[test]
    fn another_candidate_or_more_memory_never_hurts(mut dice in dice()) {
        let problem = random::problem(&mut dice);
        let region = RegionId::new(dice.below(problem.regions().len()));
        let extra = random::candidate(&problem, region, "extra".into(), &mut dice);
        let memory = MemoryId::new(dice.below(problem.memories().len()));
        let roomier = problem[memory].capacity_bytes.map(|bytes| bytes + dice.up_to(20));
        let cost = |problem: &Problem| proved(problem).unwrap_or(u64::MAX);
        let wider = changed(&problem, |builder| _ = builder.add_candidate(extra));
        let larger = changed(&problem, |builder| builder.memory_mut(memory).capacity_bytes = roomier);
        prop_assert!(cost(&wider).max(cost(&larger)) <= cost(&problem));
    }

    #[test]
    fn a_memory_that_is_blamed_is_enough_to_leave_no_plan(mut dice in dice()) {
        let problem = random::problem(&mut dice);
        if let Err(SolveError::Infeasible(Infeasible { limit: Limit::Memory(blamed), .. })) = solve(&problem) {
            let with_limit = |kept: Option<MemoryId>| changed(&problem, |builder| {
                let others = (0..problem.memories().len()).map(MemoryId::new).filter(|&memory| Some(memory) != kept);
                others.for_each(|memory| builder.memory_mut(memory).capacity_bytes = None);
            });
            prop_assert!(optimum(&with_limit(Some(blamed))).is_none() && proved(&with_limit(None)).is_some());
        }
    }

    #[test]
    fn json_round_trips(mut dice in dice()) {
        let problem = random::problem(&mut dice);
        prop_assert_eq!(&Problem::from_json(problem.to_json()).unwrap(), &problem);
        if let Ok(plan) = solve(&problem) {
            prop_assert_eq!(Plan::from_json(plan.to_json()).unwrap(), plan);
        }
    }

    #[test]
    fn huge_figures_give_a_checked_plan_or_an_error(mut dice in dice()) {
        let problem = random::problem(&mut dice);
        let mut builder = problem.clone().into_builder();
        let huge = |dice: &mut random::Dice| (u64::MAX >> dice.pick(&[0, 1, 2, 11, 13])) - dice.up_to(2);
        for _ in 0..1 + dice.below(6) {
            let candidate = CandidateId::new(dice.below(problem.candidates().len()));
            match dice.below(5) {
                0 => builder.value_mut(ValueId::new(dice.below(problem.values().len()))).bytes = huge(&mut dice),
                1 => builder.memory_mut(MemoryId::new(dice.below(problem.memories().len()))).capacity_bytes = Some(huge(&mut dice)),
                2 => builder.candidate_mut(candidate).cost.scratch_bytes = huge(&mut dice),
                _ => builder.candidate_mut(candidate).cost.execution_ns = huge(&mut dice),
            }
        }
        match builder.build().map(|problem| solve(&problem)) {
            Err(error) => prop_assert!(error.cause.contains("overflows")),
            Ok(Ok(plan)) => {
                let steps: u128 = plan.steps.iter().map(|step| u128::from(step.predicted_ns)).sum();
                prop_assert!(steps <= plan.objective_ns.into() && plan.objective_ns < 1 << 52);
            }
            Ok(Err(error)) => prop_assert!(matches!(error, SolveError::Overflow | SolveError::Infeasible(_)), "{error}"),
        }
    }
}
