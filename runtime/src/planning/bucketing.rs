//! Shape bucketing: a decision serves the shapes near the one that it was made for, so that they need no solving.
//!
//! A plan's launches and transfers hold for any stage with the same regions and wiring. Only its memory changes with
//! the sizes, and the new schedule counts that afresh.

use std::collections::VecDeque;
use std::ops::RangeInclusive;
use std::sync::Arc;

use placewise_providers::contract::{MemorySpace, Offer};

use super::setups::saturating_sum;
use super::{
    Decision, DoneSetups, Goal, LoweredStage, Placement, PlanningInput, PricedOffer, Proposal, offers,
};
use crate::devices::{DeviceId, DeviceSet, MemorySet};
use crate::tensor::Role;

const MAX_BUCKETS: usize = 64;
/// A decision serves sizes this many times smaller and larger than its own.
const REACH: u64 = 2;
/// A decision that skipped a set-up is made again when the expected calls have grown this many times.
const CALLS_GROWTH: u64 = 8;

/// One program's buckets, the newest last.
#[derive(Default)]
pub(crate) struct Buckets(VecDeque<Arc<Bucket>>);

/// A range of sizes, and the decision that serves it.
pub(crate) struct Bucket {
    structure: Structure,
    /// One range for each of [`sizes`].
    ranges: Vec<RangeInclusive<u64>>,
    decision: Arc<Decision>,
    /// One for each of the decision's launches.
    interfaces: Vec<Interface>,
    /// The expected calls from which a set-up that the decision skipped may repay itself.
    expires_at_calls: Option<u64>,
}

/// Everything about a stage that a decision's validity rests on, but for sizes.
#[derive(PartialEq, Eq)]
struct Structure {
    program: u64,
    excluded: DeviceSet,
    /// Each argument's role and, unless it migrates, its residency.
    arguments: Vec<(Role, Option<MemorySet>)>,
    regions: Vec<RegionStructure>,
    /// What all the regions read, in order.
    reads: Vec<usize>,
    /// Each output's position among the values, and its goal.
    outputs: Vec<(Option<usize>, Goal)>,
}

#[derive(PartialEq, Eq)]
struct RegionStructure {
    body: &'static str,
    read_count: usize,
    output_count: usize,
    pin: Option<DeviceId>,
}

/// What a decision's transfers and graphs take for granted about an offer.
#[derive(PartialEq, Eq)]
struct Interface {
    reads: MemorySpace,
    writes: MemorySpace,
    is_capturable: bool,
}

impl Buckets {
    /// Remembers a decision that was made for this many expected calls. It merges with the buckets that it overlaps
    /// and agrees with.
    pub fn insert(&mut self, stage: &LoweredStage, proposal: &Proposal, expected_calls: Option<u64>) {
        if stage.saved.is_some() {
            return;
        }
        let Placement {
            decision, solution, ..
        } = &proposal.placement;
        let skipped_a_setup = solution
            .as_ref()
            .is_some_and(|solution| solution.skipped_setup_ns.is_some());
        let mut new = Bucket {
            structure: Structure::of(stage),
            ranges: sizes(stage).into_iter().map(nearby).collect(),
            decision: decision.clone(),
            interfaces: proposal
                .offers
                .iter()
                .map(|priced| Interface::of(&priced.offer))
                .collect(),
            expires_at_calls: expected_calls
                .filter(|_| skipped_a_setup)
                .map(|calls| calls.saturating_mul(CALLS_GROWTH)),
        };
        for known in std::mem::take(&mut self.0) {
            if new.agrees_with(&known) {
                new.extend_over(&known);
            } else {
                self.0.push_back(known);
            }
        }
        if self.0.len() == MAX_BUCKETS {
            self.0.pop_front();
        }
        self.0.push_back(Arc::new(new));
    }

    /// The newest bucket that a stage lies in, unless it has expired.
    pub fn find(&self, stage: &LoweredStage, expected_calls: Option<u64>) -> Option<Arc<Bucket>> {
        let (structure, sizes) = (Structure::of(stage), sizes(stage));
        let bucket = self.0.iter().rfind(|bucket| {
            bucket.structure == structure
                && bucket
                    .ranges
                    .iter()
                    .zip(&sizes)
                    .all(|(range, size)| range.contains(size))
        })?;
        let has_expired = bucket
            .expires_at_calls
            .is_some_and(|limit| expected_calls.is_none_or(|calls| calls >= limit));
        (!has_expired).then(|| bucket.clone())
    }

    pub fn clear(&mut self) {
        self.0.clear();
    }
}

impl Bucket {
    fn agrees_with(&self, other: &Self) -> bool {
        let overlap = |(a, b): (&RangeInclusive<u64>, &RangeInclusive<u64>)| {
            a.start() <= b.end() && b.start() <= a.end()
        };
        self.structure == other.structure
            && self.decision == other.decision
            && self.ranges.iter().zip(&other.ranges).all(overlap)
    }

    fn extend_over(&mut self, other: &Self) {
        for (range, other) in self.ranges.iter_mut().zip(&other.ranges) {
            *range = *range.start().min(other.start())..=*range.end().max(other.end());
        }
    }

    /// The decision's offers for a stage in this bucket, unless one of them is not made for these shapes. Joined
    /// offers never are, since their prices are measured.
    pub fn offers(&self, input: PlanningInput<'_>) -> Option<Vec<PricedOffer>> {
        let mut chosen = Vec::with_capacity(self.decision.launches.len());
        let mut offered = Vec::new();
        for (choice, interface) in self.decision.launches.iter().zip(&self.interfaces) {
            let device = &input.machine[choice.device];
            if device.disabled.is_some() || choice.regions.len() > 1 {
                return None;
            }
            offers::ask(input, device, choice.regions.start, &mut offered).ok()?;
            chosen.push(offered.drain(..).find(|priced| {
                priced.offer.name == choice.offer
                    && priced.is_valid()
                    && Interface::of(&priced.offer) == *interface
            })?);
        }
        Some(chosen)
    }

    /// The decision with the result of [`Self::offers`].
    pub fn propose(&self, input: PlanningInput<'_>, offers: Vec<PricedOffer>, done: &DoneSetups) -> Proposal {
        let mut unpaid_ns = 0u64;
        for priced in &offers {
            for setup in &priced.offer.setups {
                unpaid_ns = unpaid_ns.saturating_add(done.setup_ns(&input.machine[priced.device], setup));
            }
        }
        let predicted_ns = saturating_sum(offers.iter().filter_map(|priced| priced.cost.total_ns()));
        let placement = Placement {
            decision: self.decision.clone(),
            predicted_ns,
            estimated_ns: predicted_ns,
            solution: None,
        };
        Proposal {
            placement,
            offers,
            unpaid_ns,
        }
    }
}

impl Structure {
    fn of(stage: &LoweredStage) -> Self {
        let spec = &stage.spec;
        let arguments = spec.arguments.iter().map(|argument| {
            (
                argument.role,
                (!argument.migrates()).then_some(argument.residency),
            )
        });
        let regions = stage
            .regions
            .iter()
            .enumerate()
            .map(|(index, region)| RegionStructure {
                body: region.body.name(),
                read_count: stage.reads(region).count(),
                output_count: region.outputs.len(),
                pin: stage.pin(index),
            });
        let outputs = stage.graph.outputs.iter().map(|&output| stage.position(output));
        Self {
            program: spec.key.program,
            excluded: spec.excluded,
            arguments: arguments.collect(),
            regions: regions.collect(),
            reads: stage
                .regions
                .iter()
                .flat_map(|region| stage.reads(region))
                .collect(),
            outputs: outputs.zip(spec.goals.iter().copied()).collect(),
        }
    }
}

impl Interface {
    fn of(offer: &Offer) -> Self {
        Self {
            reads: offer.reads,
            writes: offer.writes,
            is_capturable: offer.is_capturable,
        }
    }
}

/// The bytes of each argument, and then of all that the regions make.
fn sizes(stage: &LoweredStage) -> Vec<u64> {
    let (arguments, made) = stage.values.split_at(stage.spec.arguments.len());
    let made_bytes = saturating_sum(made.iter().map(|&value| stage.bytes(value)));
    arguments
        .iter()
        .map(|&value| stage.bytes(value))
        .chain([made_bytes])
        .collect()
}

/// The sizes that a decision for this one serves.
pub(super) fn nearby(size: u64) -> RangeInclusive<u64> {
    size / REACH..=size.saturating_mul(REACH)
}
