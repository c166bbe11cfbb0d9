//! A contest instance that is read is solved or refused.

#![no_main]

use placewise_fuzz::{quick_solver, unless_unsolvable};
use placewise_placement::iopddl::Instance;

libfuzzer_sys::fuzz_target!(|json: &[u8]| {
    let Ok(instance) = Instance::from_json(json) else {
        return;
    };
    if let Some(answer) = unless_unsolvable(instance.solve(&quick_solver())) {
        assert!(answer.lower_bound <= answer.cost);
    }
});
