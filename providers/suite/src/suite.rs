//! The one suite that every provider passes: each offer for each region gives what the reference gives.

use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::sync::Arc;

use placewise_contract::{CandidateKind, Device, Fault, MemorySpace, Offer, OperandError, Provider};
use placewise_program::fuse::partition;
use placewise_program::graph::{NodeId, ValueId};
use placewise_program::reference;
use placewise_program::region::Region;
use placewise_program::rewrite::expand;
use placewise_program::tensor::Tensor;

use crate::harness::{Memory, Start, run_offer};
use crate::random::{Case, for_all, graphs};
use crate::{compare, patterns};

/// The tests that every provider passes. Each runs every offer for every region on the provider's first device, with no
/// runtime in between, and panics with all the offers that disagree with the reference.
pub struct Suite {
    provider: Box<dyn Provider>,
    device: Arc<dyn Device>,
    checks_variants: bool,
}

/// What a run of the suite has checked, so that a provider cannot pass by offering nothing.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Coverage {
    /// The regions that the provider was asked about.
    pub regions: usize,
    /// Those that it made no offer for.
    pub unsupported: usize,
    /// The kinds of its offers.
    pub kinds: HashSet<CandidateKind>,
}

impl Suite {
    /// Starts the provider, and panics if it has no device.
    pub fn new(provider: impl Provider + 'static) -> Self {
        let device = provider.devices().expect("the provider starts").remove(0);
        Self {
            provider: Box::new(provider),
            device,
            checks_variants: false,
        }
    }

    /// Checks each region's variants too, of which there may be dozens.
    #[must_use]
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

    /// Checks the patterns that have kernels of their own, such as attention, normalisation and convolution.
    pub fn model_parts(&self) -> Coverage {
        self.check(patterns::model_parts())
    }

    /// Checks half-precision and quantised work, and channels-last layouts.
    pub fn typed_parts(&self) -> Coverage {
        self.check(patterns::typed_parts())
    }

    /// Checks each operation on the edge values of every element type.
    pub fn edges(&self) -> Coverage {
        self.check(patterns::edges())
    }

    /// Reports every disagreement, since a run on a GPU is too dear to stop at the first.
    #[doc(hidden)]
    pub fn check(&self, cases: impl IntoIterator<Item = Case>) -> Coverage {
        let mut coverage = Coverage::default();
        self.cover(cases, &mut coverage);
        coverage
    }

    fn cover(&self, cases: impl IntoIterator<Item = Case>, coverage: &mut Coverage) {
        let mut failures = Vec::new();
        for mut case in cases {
            if self.provider.needs_expanded_graphs()
                && let Some(graph) = expand(&case.graph)
            {
                case.graph = Arc::new(graph);
            }
            let values = all_values(&case);
            for region in partition(case.graph.clone()) {
                let mut offers = self.offers(&region);
                self.provider
                    .offer_variants((&region).into(), &|_| self.checks_variants, &mut offers);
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
                    self.memory(),
                    region,
                    &offer,
                    &inputs,
                    Start::Directly,
                );
                let cause = OperandError::index_out_of_range(index, extent);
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

    fn memory(&self) -> Memory {
        match self.provider.memory() {
            MemorySpace::Host => Memory::Host,
            MemorySpace::Device if self.provider.largest_arena_bytes() == 0 => Memory::WholeBuffers,
            MemorySpace::Device => Memory::Device,
        }
    }

    fn offers(&self, region: &Region) -> Vec<Offer> {
        let mut offers = Vec::new();
        let outcome = self.provider.offer(region.into(), &mut offers);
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
            let outputs = run_offer(&*self.device, self.memory(), region, offer, &inputs, start)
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
