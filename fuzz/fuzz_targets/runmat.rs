//! RunMat's requests, feedback and invalidations.

#![no_main]

use placewise_fuzz::{quick_solver, unless_unsolvable};
use placewise_placement::Session;
use placewise_placement::runmat::{Feedback, Invalidation, Request};

libfuzzer_sys::fuzz_target!(|json: &[u8]| {
    if let Ok(request) = Request::from_json(json) {
        unless_unsolvable(request.solve(&quick_solver()));
        unless_unsolvable(request.with_device_margin().solve(&quick_solver()));
    } else if let Ok(feedback) = Feedback::from_json(json) {
        Session::new().observe_runmat(&feedback);
    } else if let Ok(invalidation) = Invalidation::from_json(json) {
        Session::new().invalidate_runmat(&invalidation);
    }
});
