//! A saved session is restored, planned with and saved again.

#![no_main]

use placewise_fuzz::unless_unsolvable;
use placewise_placement::{Observation, PlanKey, Problem, Session};

libfuzzer_sys::fuzz_target!(|json: &[u8]| {
    let mut session = Session::new();
    if session.restore(json).is_err() {
        return;
    }
    let (key, problem) = (
        PlanKey::new(1, 2),
        Problem::from_json(include_bytes!("../../fixtures/problems/recommender.json")).unwrap(),
    );
    for elapsed_ns in [1_000, 1_000_000] {
        unless_unsolvable(session.plan(key, &problem));
        session.observe(key, Observation::call(elapsed_ns));
    }
    Session::new().restore(session.save()).unwrap();
});
