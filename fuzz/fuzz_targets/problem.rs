//! A problem that is read survives being written, and is solved or refused.

#![no_main]

use placewise_fuzz::{quick_solver, unless_unsolvable};
use placewise_placement::Problem;

libfuzzer_sys::fuzz_target!(|json: &[u8]| {
    let Ok(problem) = Problem::from_json(json) else {
        return;
    };
    assert_eq!(Problem::from_json(problem.to_json()).as_ref(), Ok(&problem));
    if let Some(plan) = unless_unsolvable(quick_solver().solve(&problem)) {
        assert!(plan.lower_bound_ns <= plan.objective_ns);
    }
});
