//! Runs a property on seeded cases, so that every run tests the same ones and no regression file is needed.

use std::cell::RefCell;
use std::ops::Range;

use proptest::strategy::Strategy;
use proptest::test_runner::{Config, RngSeed, TestRunner};

/// Checks a property, which fails by panicking, on the strategy's value for each seed.
///
/// The first failure is shrunk and then reported with its seed. The property is called more than once for a seed
/// only while shrinking, so a passing test can count what it has covered.
pub fn for_all<S: Strategy>(seeds: Range<u64>, strategy: S, property: impl FnMut(S::Value)) {
    let property = RefCell::new(property);
    for seed in seeds {
        let outcome = runner(seed).run(&strategy, |value| {
            property.borrow_mut()(value);
            Ok(())
        });
        if let Err(failure) = outcome {
            panic!("seed {seed}: {failure}");
        }
    }
}

/// The value that [`for_all`] tests for this seed.
pub fn sample<S: Strategy>(seed: u64, strategy: S) -> S::Value {
    let mut drawn = None;
    for_all(seed..seed + 1, strategy, |value| drawn = Some(value));
    drawn.expect("one case runs for each seed")
}

fn runner(seed: u64) -> TestRunner {
    TestRunner::new(Config {
        cases: 1,
        rng_seed: RngSeed::Fixed(seed),
        failure_persistence: None,
        max_shrink_iters: 1000,
        // On a GPU each try compiles kernels.
        max_shrink_time: 30_000,
        ..Config::default()
    })
}
