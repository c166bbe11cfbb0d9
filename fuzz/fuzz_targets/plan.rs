//! A plan that is read survives being written, and can be checked.

#![no_main]

use placewise_placement::{Plan, check};

libfuzzer_sys::fuzz_target!(|json: &[u8]| {
    let Ok(plan) = Plan::from_json(json) else { return };
    assert_eq!(Plan::from_json(plan.to_json()).as_ref(), Ok(&plan));
    let _ = check(&plan);
});
