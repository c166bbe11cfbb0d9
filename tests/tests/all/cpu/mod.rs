//! What is particular to the CPU provider, on every instruction set that this processor has.

mod math;
mod narrow;
mod shapes;

use std::sync::Arc;

use placewise_placement::CandidateKind;
use placewise_program::fuse::partition;
use placewise_program::graph::ValueId;
use placewise_program::region::Region;
use placewise_providers::contract::{Device, Offer, Provider};
use placewise_providers::cpu::{CpuOptions, CpuProvider, InstructionSet};
use placewise_providers::threads::ThreadPool;
use placewise_tests::harness::{Memory, Start, run_offer};
use placewise_tests::patterns;
use placewise_tests::random::Case;
use placewise_tests::suite::{Suite, all_values};

fn provider(instruction_set: InstructionSet, threads: usize) -> CpuProvider {
    CpuProvider::new(CpuOptions {
        pool: ThreadPool::with_threads(threads),
        instruction_set: Some(instruction_set),
    })
}

/// One named offer for a case's first region.
struct Chosen {
    device: Arc<dyn Device>,
    region: Region,
    offer: Offer,
}

impl Chosen {
    fn new(provider: &CpuProvider, case: &Case, name: &str) -> Self {
        let (region, mut offers) = (partition(case.graph.clone()).remove(0), Vec::new());
        provider.offer((&region).into(), &mut offers).unwrap();
        let offer = offers
            .into_iter()
            .find(|offer| offer.name == name)
            .expect("the offer is made");
        Self {
            device: provider.devices().unwrap().remove(0),
            region,
            offer,
        }
    }

    fn first_output(&self, case: &Case) -> Vec<u8> {
        let contents = |value: &ValueId| match case.graph.inputs.iter().position(|input| input == value) {
            Some(position) => case.inputs[position].clone(),
            None => case.graph[*value].constant().unwrap().clone(),
        };
        let inputs: Vec<_> = self.region.inputs.iter().map(contents).collect();
        run_offer(
            &*self.device,
            Memory::Host,
            &self.region,
            &self.offer,
            &inputs,
            Start::Directly,
        )
        .unwrap()
        .remove(0)
    }
}

#[test]
fn the_other_instruction_sets_pass_the_suite() {
    for instruction_set in InstructionSet::available().skip(1) {
        let suite = Suite::new(provider(instruction_set, 3));
        suite.random_programs(300..360);
        suite.check(patterns::edges());
    }
}

#[test]
fn every_host_kind_is_offered() {
    use CandidateKind::*;
    let cases = [
        patterns::layers(2, 9, 20),
        patterns::normalisation(1, 8),
        patterns::normalisation(40, 300),
    ];
    let kinds = Suite::new(provider(InstructionSet::Portable, 2))
        .check(cases)
        .kinds;
    assert_eq!(
        kinds,
        [
            SharedRuntime,
            GenericNativeCpu,
            SpecializedNativeCpu,
            VectorizedNativeCpu,
            CpuLibrary
        ]
        .into()
    );
}

#[test]
fn a_shared_sum_has_the_same_bits_whoever_works_on_it() {
    let case = patterns::normalisation(1, 50_000);
    let chosen = Chosen::new(&provider(InstructionSet::Portable, 4), &case, "simd-threads");
    let first = chosen.first_output(&case);
    std::thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| (0..5).for_each(|_| assert_eq!(chosen.first_output(&case), first)));
        }
    });
    let expected = &all_values(&case)[&chosen.region.outputs[0]];
    assert_eq!(placewise_tests::compare::difference(expected, &first), None);
}

#[test]
fn a_packed_weight_lasts_as_long_as_the_executables_that_use_it() {
    let Chosen {
        device,
        region,
        offer,
    } = Chosen::new(
        &CpuProvider::default(),
        &patterns::layers(4, 8, 40),
        "gemm-packed",
    );
    let packing = offer.setups[0].key;
    assert!(!device.has_done(packing));
    let mut executables = vec![
        device.prepare((&region).into(), &offer).unwrap(),
        device.prepare((&region).into(), &offer).unwrap(),
    ];
    executables.remove(0);
    assert!(device.has_done(packing));
    executables.clear();
    assert!(!device.has_done(packing));
}
