//! The wgpu provider on the machine's best adapter. Mesa's software Vulkan driver will do.

mod arithmetic;
pub mod device;
mod kernels;
mod typed;

use std::sync::LazyLock;

use placewise_program::fuse::partition;
use placewise_providers::contract::Provider;
use placewise_tests::patterns;
use placewise_tests::random::{Case, for_all, graphs};
use placewise_tests::suite::{Coverage, Suite};
use placewise_wgpu::WgpuProvider;

/// Shared, so that each shader is compiled once.
static SUITE: LazyLock<Suite> = LazyLock::new(|| Suite::new(WgpuProvider::default()));

fn check(cases: Vec<Case>) {
    assert_few_are_declined(&check_offers(cases));
}

/// Checks every offer, and that nothing is declined but the functions that WGSL lacks for `f64`.
fn check_offers(cases: Vec<Case>) -> Coverage {
    for case in &cases {
        for region in partition(case.graph.clone()) {
            if let Err(why) = WgpuProvider::default().offer((&region).into(), &mut Vec::new()) {
                assert!(why.0.ends_with("` for f64"), "{}: {why}", case.name);
            }
        }
    }
    SUITE.check(cases)
}

fn assert_few_are_declined(coverage: &Coverage) {
    assert!(coverage.unsupported * 10 <= coverage.regions, "{coverage:?}");
}

#[test]
fn agrees_on_random_programs() {
    let mut coverage = Coverage::default();
    for_all(0..100, graphs(), |recipe| {
        let one = check_offers(vec![recipe.build()]);
        coverage.regions += one.regions;
        coverage.unsupported += one.unsupported;
    });
    assert_few_are_declined(&coverage);
}

#[test]
fn agrees_on_the_parts_of_models() {
    check(patterns::model_parts());
}

#[test]
fn agrees_at_the_edges_of_every_type() {
    check(patterns::edges());
}

#[test]
fn reports_an_index_out_of_range() {
    SUITE.indices_out_of_range();
}
