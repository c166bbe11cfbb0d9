//! Consecutive regions as one offer, for a provider that fuses by itself.
//!
//! Counted work says little about such a provider's speed. So its offers are measured before the plan is made, where
//! they are a large part of the stage and the expected calls would repay that. This module says which they are.

use std::ops::Range;
use std::sync::Arc;

use placewise_program::region::Region;

use super::setups::{saturating_sum, start_up_ns};
use super::{Candidates, DoneSetups, LoweredStage, PlanningInput, PricedOffer};
use crate::devices::{DeviceId, DeviceSnapshot};
use crate::optimization::Optimization;

/// The name of every joined offer.
const JOINED: &str = "run";
/// Work that takes the host less than this is not measured.
const MIN_MEASURED_NS: u64 = 20_000;
/// Nor is work that is less than one part in this many of its stage.
const MAX_MEASURED_PARTS: u64 = 16;
/// A measurement is hoped to save one part in this many of the host's time.
const HOPED_GAIN: u64 = 4;
/// About how many runs a measurement takes.
const MEASURED_RUNS: u64 = 5;

/// An offer whose price is only a guess until it is measured.
pub(crate) struct Unmeasured {
    /// Its position among the candidates' offers.
    pub offer: usize,
    /// What the same regions take on the host.
    host_ns: u64,
}

/// A device's offers for each longest run of two regions or more that `single`, its other offers, cover.
pub(super) fn offers(
    input: PlanningInput<'_>,
    device: &DeviceSnapshot,
    single: &[PricedOffer],
) -> Vec<PricedOffer> {
    let stage = input.stage;
    if !device.provider.joins_regions() || input.policy.optimization != Optimization::Full {
        return Vec::new();
    }
    let is_joinable = |priced: &&PricedOffer| {
        priced.is_valid() && priced.custom.is_none() && stage.may_run_on(priced.regions.start, device.id)
    };
    let mut regions: Vec<_> = single
        .iter()
        .filter(is_joinable)
        .map(|priced| priced.regions.start)
        .collect();
    regions.dedup();
    let last_readers = last_readers(stage);
    let runs = regions.chunk_by(|a, b| a + 1 == *b).filter(|run| run.len() > 1);
    runs.filter_map(|run| join(stage, device, run[0]..run[0] + run.len(), &last_readers))
        .collect()
}

fn join(
    stage: &LoweredStage,
    device: &DeviceSnapshot,
    run: Range<usize>,
    last_readers: &[usize],
) -> Option<PricedOffer> {
    let region = Region::joined(&stage.regions[run.clone()], |value| {
        last_readers[value.index()] >= run.end
    });
    let mut offers = Vec::new();
    device.provider.offer((&region).into(), &mut offers).ok()?;
    let mut offer = offers.pop()?;
    offer.name = JOINED;
    let mut priced = PricedOffer::new(device, run, &region, offer);
    priced.joined = Some(Arc::new(region));
    Some(priced)
}

/// For each value of the graph, the last region that reads it. The caller reads the outputs after all of them.
fn last_readers(stage: &LoweredStage) -> Vec<usize> {
    let mut readers = vec![0; stage.graph.values.len()];
    for (index, region) in stage.regions.iter().enumerate() {
        for input in &region.inputs {
            readers[input.index()] = index;
        }
    }
    for output in &stage.graph.outputs {
        readers[output.index()] = usize::MAX;
    }
    readers
}

/// The offers of providers that fuse by themselves, where they are large enough to measure.
pub(crate) fn offers_to_measure(input: PlanningInput<'_>, candidates: &Candidates) -> Vec<Unmeasured> {
    let joins = |device: DeviceId| input.machine[device].provider.joins_regions();
    if !candidates.devices.iter().copied().any(joins) {
        return Vec::new();
    }
    let by_region =
        candidates.cheapest_on_host(input.stage, |priced| priced.cost.total_ns().unwrap_or(u64::MAX));
    let min_ns = MIN_MEASURED_NS.max(saturating_sum(by_region.iter().copied()) / MAX_MEASURED_PARTS);
    let mut unmeasured = Vec::new();
    for (offer, priced) in candidates.offers.iter().enumerate() {
        let host_ns = saturating_sum(by_region[priced.regions.clone()].iter().copied());
        if joins(priced.device) && priced.is_valid() && priced.custom.is_none() && host_ns >= min_ns {
            unmeasured.push(Unmeasured { offer, host_ns });
        }
    }
    unmeasured
}

/// Whether the expected calls would repay measuring an offer. A plan that is only to be read, that must run at once,
/// or that is dictated by a saved one, measures nothing.
pub(crate) fn repays_measuring(
    input: PlanningInput<'_>,
    priced: &PricedOffer,
    done: &DoneSetups,
    unmeasured: &Unmeasured,
) -> bool {
    let device = &input.machine[priced.device];
    let once_ns = saturating_sum(
        priced
            .offer
            .setups
            .iter()
            .map(|setup| done.setup_ns(device, setup)),
    )
    .saturating_add(start_up_ns(device, input.policy))
    .saturating_add(unmeasured.host_ns.saturating_mul(MEASURED_RUNS));
    input.policy.takes_feedback
        && input.stage.saved.is_none()
        && input.policy.amortize(once_ns) <= unmeasured.host_ns / HOPED_GAIN
}
