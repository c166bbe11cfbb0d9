//! Tuning as planning sees it: measured times correct the prices, and this says what is still to be measured.
//!
//! A launch's rivals are its device's other offers for the same region and memories, such as another tile size or a
//! library's other algorithm. Any of them can run in its place on the very same operands.

use std::hash::{Hash, Hasher};

use placewise_cost_model::feedback::rescaled;
use placewise_placement::{Confidence, Cost, CostSource};
use placewise_program::graph::{Primitive, ValueId, Window};
use placewise_program::region::Region;
use placewise_providers::contract::{Fault, Setup};
use rustc_hash::{FxHashSet, FxHasher};

use super::setups::saturating_sum;
use super::{Decision, PlanningInput, Policy, PricedOffer, offers};
use crate::devices::{DeviceSnapshot, OfferTiming, RegionSignature, RegionTiming};

/// A rival that is estimated to take longer than this is not worth one run, however wrong the estimate may be.
const MAX_RIVAL_NS: u64 = 2_000_000_000;
/// About how often a rival is run to time it, and what capturing those runs takes.
const TIMED_RUNS: u64 = 5;
const CAPTURE_NS: u64 = 500_000;
/// Tuning makes a region look at most this many times dearer than its best estimate. The device may have been busy
/// when it was timed, and feedback soon corrects a price that is too low, but never runs one that is far too high.
const MAX_RAISE: f64 = 2.0;

/// The offers that could take one launch's place, at their estimated costs.
#[derive(Clone)]
pub(crate) struct Rivals {
    pub launch: usize,
    region: RegionSignature,
    /// The launch's own offer first.
    pub offers: Vec<PricedOffer>,
}

/// The timing of a region, or of one near it in size, unless the policy ignores timings.
pub(super) fn timing_of<'a>(
    input: PlanningInput<'_>,
    device: &'a DeviceSnapshot,
    region: &Region,
) -> Option<&'a RegionTiming> {
    if input.policy.is_frozen || device.timings.is_empty() {
        return None;
    }
    device.timings.nearest(&signature(region))
}

/// Corrects the prices of one device's offers for a region.
pub(super) fn correct_prices(timing: &RegionTiming, offers: &mut [PricedOffer]) {
    let tuned_ns = |priced: &PricedOffer| {
        let timed = timing.offer(priced.offer.name)?;
        Some(timed_ns(priced) as f64 * timed.measured_ns as f64 / timed.estimated_ns.max(1) as f64)
    };
    let (mut best_tuned_ns, mut best_estimate_ns) = (f64::INFINITY, f64::INFINITY);
    for priced in offers.iter() {
        if let Some(tuned_ns) = tuned_ns(priced) {
            best_tuned_ns = best_tuned_ns.min(tuned_ns.max(1.0));
            best_estimate_ns = best_estimate_ns.min(timed_ns(priced) as f64);
        }
    }
    let scale = (MAX_RAISE * best_estimate_ns / best_tuned_ns).min(1.0);
    for priced in offers {
        if let Some(tuned_ns) = tuned_ns(priced) {
            priced.cost = with_timed_ns(priced, (tuned_ns * scale).ceil() as u64);
        }
    }
}

/// The part of an offer's cost that tuning measures. One that can be captured is timed in a graph, with no launch.
fn timed_ns(priced: &PricedOffer) -> u64 {
    let cost = &priced.cost;
    if priced.offer.is_capturable {
        cost.execution_ns
    } else {
        cost.total_ns().unwrap_or(u64::MAX)
    }
    .max(1)
}

fn with_timed_ns(priced: &PricedOffer, nanoseconds: u64) -> Cost {
    let mut cost = priced.cost;
    if priced.offer.is_capturable {
        cost.execution_ns = nanoseconds;
    } else {
        cost = rescaled(&cost, nanoseconds);
    }
    // A region that is timed alone finds its operands in the caches, as it may not in a whole call.
    cost.confidence = Confidence::Medium;
    cost.source = CostSource::Observation;
    cost
}

/// The launches of a decision that have a rival which has not been timed on their very region. Of equal regions on
/// one device, only the first is listed.
pub(crate) fn untimed_rivals(input: PlanningInput<'_>, decision: &Decision) -> Vec<Rivals> {
    // Under a frozen policy, the prices are the plain estimates.
    let policy = &Policy {
        is_frozen: true,
        offers_every_variant: true,
        ..input.policy.clone()
    };
    let input = PlanningInput { policy, ..input };
    let mut seen = FxHashSet::default();
    let mut untimed = Vec::new();
    for (launch, choice) in decision.launches.iter().enumerate() {
        let (device, region) = (
            &input.machine[choice.device],
            signature(&input.stage.regions[choice.regions.start]),
        );
        let mut offered = Vec::new();
        // An update in place cannot be repeated.
        if choice.regions.len() > 1
            || input.stage.regions[choice.regions.start].is_in_place
            || !seen.insert((device.id, region.clone()))
            || offers::ask(input, device, choice.regions.start, &mut offered).is_err()
        {
            continue;
        }
        let Some(own) = offered
            .iter()
            .position(|priced| priced.offer.name == choice.offer)
        else {
            continue;
        };
        let mut offers = vec![offered.remove(own)];
        offered.retain(|priced| is_rival(priced, &offers[0]));
        offers.extend(offered);
        let timing = device
            .timings
            .nearest(&region)
            .filter(|timing| timing.region == region);
        let is_timed = |priced: &PricedOffer| {
            let timed = timing.and_then(|timing| timing.offer(priced.offer.name));
            timed.is_some_and(|timed| timed.estimated_ns == timed_ns(priced))
        };
        if offers.len() > 1 && !offers.iter().all(is_timed) {
            untimed.push(Rivals {
                launch,
                region,
                offers,
            });
        }
    }
    untimed
}

/// The embedder's own code is left to feedback's trials, in which no call runs it twice.
fn is_rival(priced: &PricedOffer, own: &PricedOffer) -> bool {
    priced.is_valid()
        && priced.custom.is_none()
        && !priced.is_reference()
        && priced.offer.reads == own.offer.reads
        && priced.offer.writes == own.offer.writes
        && timed_ns(priced) <= MAX_RIVAL_NS
}

impl Rivals {
    /// About what it takes to time them all, once they are prepared.
    pub fn timing_ns(&self) -> u64 {
        saturating_sum(self.offers.iter().map(|priced| {
            let capture_ns = if priced.offer.is_capturable { CAPTURE_NS } else { 0 };
            timed_ns(priced)
                .saturating_mul(TIMED_RUNS)
                .saturating_add(capture_ns)
        }))
    }

    /// The set-ups that the launch's own offer has not done, each once.
    pub fn setups(&self) -> impl Iterator<Item = &Setup> {
        let mut seen: FxHashSet<_> = self.offers[0]
            .offer
            .setups
            .iter()
            .map(|setup| setup.key)
            .collect();
        let setups = self.offers[1..].iter().flat_map(|priced| &priced.offer.setups);
        setups.filter(move |setup| seen.insert(setup.key))
    }

    /// What the rivals' set-ups hold in memory while they are prepared.
    pub fn resident_bytes(&self) -> u64 {
        saturating_sum(self.setups().map(|setup| setup.resident_bytes))
    }

    /// `times` has an entry for each offer. One that failed is noted as no better than the slowest, so that it is
    /// neither chosen nor tried again. One that found no room is left out, since another plan may have some.
    pub fn timing(&self, times: &[Result<u64, Fault>]) -> RegionTiming {
        let slowest_ns = times.iter().flatten().max();
        let outcomes = self.offers.iter().zip(times);
        let offers = outcomes
            .filter(|(_, time)| !matches!(time, Err(Fault::OutOfMemory { .. })))
            .map(|(priced, time)| OfferTiming {
                name: priced.offer.name.into(),
                estimated_ns: timed_ns(priced),
                measured_ns: (time.as_ref().ok().copied())
                    .or(slowest_ns.map(|ns| ns.saturating_mul(2)))
                    .unwrap_or(timed_ns(priced)),
            });
        RegionTiming {
            region: self.region.clone(),
            offers: offers.collect(),
        }
    }
}

fn signature(region: &Region) -> RegionSignature {
    let graph = &region.graph;
    let mut kind = FxHasher::default();
    let mut sizes = Vec::new();
    // Values are numbered as they are met, so that equal regions are wired alike wherever they lie.
    let mut values: Vec<ValueId> = region.inputs.to_vec();
    for &node in &region.nodes {
        let node = &graph[node];
        hash_without_sizes(&node.primitive, &mut kind);
        for operand in &node.operands {
            values
                .iter()
                .position(|&value| value == operand.value)
                .hash(&mut kind);
            operand.dtype.hash(&mut kind);
            graph[operand.value].constant().is_some().hash(&mut kind);
            for (size, stride) in operand.view.axes() {
                // Broadcast, dense, reversed or strided.
                stride.clamp(-1, 2).hash(&mut kind);
                sizes.push(size);
            }
        }
        values.push(node.result());
        graph[node.result()].dtype.hash(&mut kind);
        region.outputs.contains(&node.result()).hash(&mut kind);
    }
    RegionSignature {
        kind: kind.finish(),
        sizes,
    }
}

/// Leaves out the settings that grow with a region's sizes.
fn hash_without_sizes(primitive: &Primitive, hasher: &mut FxHasher) {
    let shape_of = |window: &Window| {
        (
            window.size.clone(),
            window.strides.clone(),
            window.dilations.clone(),
        )
    };
    primitive.name().hash(hasher);
    match primitive {
        Primitive::Conv(conv) => (shape_of(&conv.window), conv.groups == 1, conv.layout).hash(hasher),
        Primitive::Pool { window, op, layout } => (shape_of(window), op, layout).hash(hasher),
        Primitive::Attention(softmax) => softmax.causal.is_some().hash(hasher),
        Primitive::Gather { .. } | Primitive::Scatter { .. } | Primitive::ArgSort { .. } => {}
        other => other.hash(hasher),
    }
}
