//! The one suite that every provider passes: each offer for each region gives what the reference gives.

use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::sync::Arc;

use placewise_placement::CandidateKind;
use placewise_program::fuse::partition;
use placewise_program::graph::{NodeId, ValueId};
use placewise_program::region::Region;
use placewise_program::tensor::Tensor;
use placewise_program::{ProgramError, reference};
use placewise_providers::contract::{Device, Fault, MemorySpace, Offer, Provider};

use crate::harness::{Start, run_offer};
use crate::random::{Case, for_all, graphs};
use crate::{compare, patterns};

/// A provider with its first device.
pub struct Suite {
    provider: Box<dyn Provider>,
    device: Arc<dyn Device>,
    checks_variants: bool,
}

/// What a run of the suite has checked, so that a provider cannot pass by offering nothing.
#[derive(Debug, Default)]
pub struct Coverage {
    pub regions: usize,
    pub unsupported: usize,
    pub kinds: HashSet<CandidateKind>,
}

impl Suite {
    pub fn new(provider: impl Provider + 'static) -> Self {
        let device = provider.devices().expect("the provider starts").remove(0);
        Self {
            provider: Box::new(provider),
            device,
            checks_variants: false,
        }
    }

    /// Checks each region's variants too, of which there may be dozens.
    pub fn with_variants(self) -> Self {
        Self {
            checks_variants: true,
            ..self
        }
    }

    /// Checks a random graph for each seed, and shrinks the first that fails.
    pub fn random_programs(&self, seeds: Range<u64>) -> Coverage {
        let mut coverage = Coverage::default();
        for_all(seeds, graphs(), |recipe| {
            self.cover([recipe.build()], &mut coverage)
        });
        coverage
    }

    /// Reports every disagreement, since a run on a GPU is too dear to stop at the first.
    pub fn check(&self, cases: impl IntoIterator<Item = Case>) -> Coverage {
        let mut coverage = Coverage::default();
        self.cover(cases, &mut coverage);
        coverage
    }

    fn cover(&self, cases: impl IntoIterator<Item = Case>, coverage: &mut Coverage) {
        let mut failures = Vec::new();
        for case in cases {
            let values = all_values(&case);
            for region in partition(case.graph.clone()) {
                let mut offers = self.offers(&region);
                self.provider
                    .offer_variants(&region, &|_| self.checks_variants, &mut offers);
                coverage.regions += 1;
                coverage.unsupported += usize::from(offers.is_empty());
                coverage.kinds.extend(offers.iter().map(|offer| offer.kind));
                for offer in &offers {
                    let Err(fault) = self.check_offer(&case, &region, offer, &values) else {
                        continue;
                    };
                    let body = if failures.len() < 3 {
                        format!("{:?}", region.body)
                    } else {
                        region.body.name().into()
                    };
                    failures.push(format!(
                        "{}, offer `{}`: {fault}\n    {body}",
                        case.name, offer.name
                    ));
                }
            }
        }
        assert!(
            failures.is_empty(),
            "{} offers failed:\n{}",
            failures.len(),
            failures.join("\n")
        );
    }

    /// Every offer names the operator and the index, and the device works afterwards.
    pub fn indices_out_of_range(&self) {
        let mut checked = 0;
        for (case, index, extent) in patterns::indices_out_of_range() {
            let [region] = &partition(case.graph.clone())[..] else {
                panic!("{} is one region", case.name)
            };
            let given: HashMap<_, _> = case.graph.inputs.iter().copied().zip(case.inputs).collect();
            let inputs: Vec<_> = region.inputs.iter().map(|value| given[value].clone()).collect();
            for offer in self.offers(region) {
                let outcome = run_offer(
                    &*self.device,
                    self.provider.memory(),
                    region,
                    &offer,
                    &inputs,
                    Start::Directly,
                );
                let cause = ProgramError::IndexOutOfRange { index, extent };
                let expected = Fault::Program {
                    operator: region.sources()[0],
                    cause,
                };
                assert_eq!(
                    outcome.err(),
                    Some(expected),
                    "{}, offer `{}`",
                    case.name,
                    offer.name
                );
                checked += 1;
            }
        }
        assert!(checked > 0, "no gather was offered");
        self.random_programs(0..1);
    }

    fn offers(&self, region: &Region) -> Vec<Offer> {
        let mut offers = Vec::new();
        let outcome = self.provider.offer(region, &mut offers);
        assert_eq!(
            outcome.is_ok(),
            !offers.is_empty(),
            "a provider makes an offer or says why not"
        );
        let (families, own) = (self.provider.prior().families, self.provider.memory());
        for (position, offer) in offers.iter().enumerate() {
            assert!(
                offers[..position].iter().all(|other| other.name != offer.name),
                "two offers share a name"
            );
            assert!(own == MemorySpace::Device || [offer.reads, offer.writes] == [MemorySpace::Host; 2]);
            for work in offer
                .work
                .iter()
                .chain(offer.setups.iter().map(|setup| &setup.work))
            {
                assert!(
                    families.contains_key(work.family),
                    "the prior has no rates for `{}`",
                    work.family
                );
            }
        }
        offers
    }

    fn check_offer(
        &self,
        case: &Case,
        region: &Region,
        offer: &Offer,
        values: &HashMap<ValueId, Tensor>,
    ) -> Result<(), String> {
        let inputs: Vec<_> = region.inputs.iter().map(|value| values[value].clone()).collect();
        let difference = if case.is_compared_by_element {
            compare::difference_by_element
        } else {
            compare::difference
        };
        let starts = [Start::Directly, Start::Replayed];
        for &start in &starts[..1 + usize::from(offer.is_capturable)] {
            let outputs = run_offer(
                &*self.device,
                self.provider.memory(),
                region,
                offer,
                &inputs,
                start,
            )
            .map_err(|fault| format!("{start:?}: {fault}"))?;
            for (position, (bytes, value)) in outputs.iter().zip(&region.outputs).enumerate() {
                if let Some(difference) = difference(&values[value], bytes) {
                    return Err(format!("{start:?}, output {position}: {difference}"));
                }
            }
        }
        Ok(())
    }
}

/// The reference's contents for every value of a case.
pub fn all_values(case: &Case) -> HashMap<ValueId, Tensor> {
    let graph = &case.graph;
    let mut values: HashMap<_, _> = graph
        .inputs
        .iter()
        .copied()
        .zip(case.inputs.iter().cloned())
        .collect();
    let results = reference::evaluate_nodes(graph, (0..graph.nodes.len() as u32).map(NodeId), |value| {
        values[&value].bytes()
    });
    values.extend(results.unwrap_or_else(|error| panic!("{}: {error}", case.name)));
    let constants = (0..)
        .map(ValueId)
        .zip(&graph.values)
        .filter_map(|(id, value)| Some((id, value.constant()?.clone())));
    values.extend(constants);
    values
}
