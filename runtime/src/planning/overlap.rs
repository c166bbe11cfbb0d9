//! Says when a stage needs a schedule in which devices and links work at once.
//!
//! A serial problem is solved exactly in about a microsecond for each region, and a concurrent one takes a hundred
//! times as long. So a stage is stated as concurrent only if it does not fit, or has branches that could overlap.

use super::setups::saturating_sum;
use super::{Candidates, LoweredStage, PlanningInput};
use crate::devices::{DeviceId, MemorySet, MemorySnapshot, PerDevice};

/// Overlapping branches must be able to save one part in this many of a call.
const MIN_GAIN: u64 = 8;
/// A branch must take this long, and as long as this many round trips to a device.
const MIN_BRANCH_NS: u64 = 50_000;
const MIN_BRANCH_ROUND_TRIPS: f64 = 10.0;

/// A weight that is less than one part in this many of a memory is not worth streaming, and stays a set-up.
const MAX_STREAMED_WEIGHTS: u64 = 2_000;

/// A plan leaves this much of a full memory free for timing rivals, and as much again for the holes in its arena.
pub(crate) fn headroom(capacity: u64) -> u64 {
    capacity / 64
}

/// A quick test of whether a stage could come near filling a device's memory.
pub(super) fn may_bind(input: PlanningInput<'_>, memory: &MemorySnapshot) -> bool {
    let values = input.stage.graph.values.iter().map(|value| value.bytes() as u64);
    memory
        .capacity()
        .is_some_and(|capacity| capacity / 2 < saturating_sum(values))
}

/// The positions among a stage's weights of those that are worth streaming to these memories.
pub(super) fn streamable_weights(input: PlanningInput<'_>, too_small: MemorySet) -> Vec<usize> {
    let PlanningInput { stage, machine, .. } = input;
    let Some(capacity) = too_small
        .iter()
        .filter_map(|memory| machine[memory].capacity())
        .min()
    else {
        return Vec::new();
    };
    let is_large =
        |&position: &usize| stage.bytes(stage.weights()[position]) > capacity / MAX_STREAMED_WEIGHTS;
    (0..stage.weights().len()).filter(is_large).collect()
}

/// Whether a device's memory is too small to run a whole stage with all its weights resident.
pub(super) fn is_too_small(
    stage: &LoweredStage,
    candidates: &Candidates,
    memory: &MemorySnapshot,
    margin: u64,
) -> bool {
    let Some(capacity) = memory.capacity() else {
        return false;
    };
    let mut scratch = vec![None::<(u64, u64)>; stage.regions.len()];
    for priced in candidates
        .offers
        .iter()
        .filter(|priced| priced.device == memory.owner && priced.division.is_none())
    {
        let own = (
            priced.cost.total_ns().unwrap_or(u64::MAX),
            priced.cost.scratch_bytes,
        );
        let quickest = &mut scratch[priced.regions.start];
        *quickest = Some(quickest.map_or(own, |known| known.min(own)));
    }
    let mut last_readers = vec![0; stage.values.len()];
    for (index, region) in stage.regions.iter().enumerate() {
        for position in stage.reads(region) {
            last_readers[position] = index;
        }
    }
    for position in stage
        .graph
        .outputs
        .iter()
        .filter_map(|&output| stage.position(output))
    {
        last_readers[position] = stage.regions.len();
    }
    let bytes = |value| u128::from(stage.bytes(value));
    let mut freed = vec![0; stage.regions.len() + 1];
    for (&value, &last) in stage.values.iter().zip(&last_readers) {
        freed[last] += bytes(value);
    }
    let mut live: u128 = stage
        .graph
        .inputs
        .iter()
        .chain(stage.weights())
        .map(|&value| bytes(value))
        .sum();
    let mut peak = live;
    for ((region, freed), scratch) in stage.regions.iter().zip(freed).zip(scratch) {
        live += region.outputs.iter().map(|&output| bytes(output)).sum::<u128>();
        peak = peak.max(live + u128::from(scratch.map_or(0, |(_, bytes)| bytes)));
        live = live.saturating_sub(freed);
    }
    peak + u128::from(margin) > capacity.into()
}

/// Whether running independent branches on different devices could be a clear gain.
pub(super) fn has_branches_to_overlap(input: PlanningInput<'_>, candidates: &Candidates) -> bool {
    let PlanningInput { stage, machine, .. } = input;
    let others = candidates
        .devices
        .iter()
        .map(|&device| &machine[device])
        .filter(|device| device.has_own_memory());
    let round_trips =
        others.map(|device| device.rates.upload.nanoseconds(0) + device.rates.download.nanoseconds(0));
    let Some(round_trip_ns) = round_trips.reduce(f64::min).filter(|_| stage.regions.len() > 1) else {
        return false;
    };
    let rankings = rank_devices(input, candidates);
    let mut times: Vec<u64> = rankings
        .iter()
        .map(|ranking| ranking.best.map_or(0, |(time, _)| time))
        .collect();
    let total_ns = saturating_sum(times.iter().copied());
    let path_ns = take_longest_chain(stage, &mut times);
    let branch_ns = take_longest_chain(stage, &mut times);
    if branch_ns < MIN_BRANCH_NS.max((MIN_BRANCH_ROUND_TRIPS * round_trip_ns) as u64) {
        return false;
    }
    let mut loads = PerDevice::<u64>::default();
    for (time, device) in rankings.iter().filter_map(|ranking| ranking.best) {
        loads[device] = loads[device].saturating_add(time);
    }
    // Work may be best on another device anyway, or a slower device may take a share that suits its speed.
    let elsewhere_ns = total_ns - loads.values().max().map_or(0, |&most| most.min(total_ns));
    let share = |ranking: &Ranking| {
        let ((best, _), second) = ranking.best.zip(ranking.second_ns)?;
        Some((best as f64 * best as f64 / (best as f64 + second as f64 + 1.0)) as u64)
    };
    let shared_ns = saturating_sum(rankings.iter().filter_map(share));
    elsewhere_ns.max(shared_ns).min(total_ns - path_ns.min(total_ns)) > total_ns / MIN_GAIN
}

/// A region's time on its quickest device, and on the next.
#[derive(Clone, Default)]
struct Ranking {
    best: Option<(u64, DeviceId)>,
    second_ns: Option<u64>,
}

fn rank_devices(input: PlanningInput<'_>, candidates: &Candidates) -> Vec<Ranking> {
    let PlanningInput { stage, machine, .. } = input;
    let mut rankings = vec![Ranking::default(); stage.regions.len()];
    // The offers come device by device, and the host's first. It is looked at last, since it may be a last resort.
    for offers in candidates
        .offers
        .chunk_by(|a, b| (a.device, &a.regions) == (b.device, &b.regions))
        .rev()
    {
        let (device, region) = (&machine[offers[0].device], offers[0].regions.start);
        let ranking = &mut rankings[region];
        let is_apart = device.has_own_memory()
            || device.is_host() && (machine.mode.allows_host() || ranking.best.is_none());
        let valid = offers
            .iter()
            .filter(|priced| priced.is_valid() && priced.regions.len() == 1);
        let time = valid.filter_map(|priced| priced.cost.total_ns()).min();
        if let Some(time) = time.filter(|_| is_apart && stage.may_run_on(region, device.id)) {
            let slower_ns = ranking.best.map(|(best, _)| best.max(time));
            ranking.second_ns = ranking.second_ns.into_iter().chain(slower_ns).min();
            ranking.best = ranking.best.into_iter().chain([(time, device.id)]).min();
        }
    }
    rankings
}

/// Returns the time of the longest chain of dependent regions, and sets theirs to zero.
fn take_longest_chain(stage: &LoweredStage, times: &mut [u64]) -> u64 {
    let mut producers = vec![None::<usize>; stage.values.len()];
    let (mut lengths, mut previous) = (vec![0u64; times.len()], vec![None; times.len()]);
    for (index, region) in stage.regions.iter().enumerate() {
        previous[index] = stage
            .reads(region)
            .filter_map(|value| producers[value])
            .max_by_key(|&before| lengths[before]);
        lengths[index] = previous[index]
            .map_or(0, |before| lengths[before])
            .saturating_add(times[index]);
        for position in region.outputs.iter().filter_map(|&output| stage.position(output)) {
            producers[position] = Some(index);
        }
    }
    let last = (0..times.len()).max_by_key(|&index| lengths[index]);
    for index in std::iter::successors(last, |&index| previous[index]) {
        times[index] = 0;
    }
    last.map_or(0, |last| lengths[last])
}
