//! Offers consecutive regions of one device as a captured graph.
//!
//! There are too many such runs to list. So the problem is first solved as if every launch were replayed, and the
//! longest runs of that plan become candidates of the real problem.

use placewise_placement::{
    Candidate, CandidateId, CandidateKind, Cost, CostSource, Preparation, ProblemBuilder, RegionId, Setup,
    solve,
};
use placewise_providers::contract::MemorySpace;
use rustc_hash::{FxHashMap, FxHashSet};

use super::problem::{StageProblem, build, with_call};
use super::setups::{price, saturating_sum};
use super::{PlanningInput, PricedOffer};
use crate::devices::DeviceId;
use crate::error::Result;
use crate::optimization::Optimization;

/// The identity of every graph candidate.
const GRAPH: &str = "graph";

pub(super) fn offer(problem: &mut StageProblem<'_>) -> Result<()> {
    let (input, candidates) = (problem.input, problem.candidates);
    if !may_pay(input)
        || !candidates
            .offers
            .iter()
            .any(|priced| is_capturable(input, priced))
    {
        return Ok(());
    }
    // If there is no plan, solving the real problem says why.
    let Ok(plan) = solve(&build(as_replayed(problem))?) else {
        return Ok(());
    };
    // A saved plan may have added graphs already, and those are no offers.
    let chosen: Vec<_> = plan
        .steps
        .iter()
        .map(|step| Some(step.candidate.index()).filter(|&index| index < candidates.offers.len()))
        .collect();
    add_longest_runs(problem, &chosen);
    // Feedback may yet move work to a device that the estimates reject, and it should find graphs there.
    for &device in &candidates.devices[1..] {
        add_longest_runs(problem, &cheapest_capturable(problem, device));
    }
    Ok(())
}

/// The problem as if every launch that can be captured were replayed.
pub(super) fn as_replayed(problem: &StageProblem<'_>) -> ProblemBuilder {
    let mut builder = problem.builder.clone();
    if may_pay(problem.input) {
        set_replayed_costs(problem.input, &problem.candidates.offers, &mut builder);
    }
    builder
}

fn may_pay(input: PlanningInput<'_>) -> bool {
    input.stage.regions.len() > 1 && input.policy.optimization == Optimization::Full
}

fn set_replayed_costs(input: PlanningInput<'_>, offers: &[PricedOffer], builder: &mut ProblemBuilder) {
    for (index, priced) in offers
        .iter()
        .enumerate()
        .filter(|(_, priced)| is_capturable(input, priced))
    {
        builder.candidate_mut(CandidateId::new(index)).cost =
            with_call(replayed_cost(input, priced), priced.regions.start);
    }
}

fn is_capturable(input: PlanningInput<'_>, priced: &PricedOffer) -> bool {
    let offer = &priced.offer;
    offer.is_capturable
        && offer.reads == MemorySpace::Device
        && offer.writes == MemorySpace::Device
        && priced.is_valid()
        && input.stage.may_run_on(priced.regions.start, priced.device)
}

/// The launches to charge for. A tuned offer was timed in a graph, so its time has the gaps between its own.
fn launches(priced: &PricedOffer) -> u32 {
    match priced.cost.source {
        CostSource::Observation => 1,
        _ => priced.offer.work.iter().map(|work| work.launches).sum(),
    }
}

/// An offer's cost as one of many in a graph.
fn replayed_cost(input: PlanningInput<'_>, priced: &PricedOffer) -> Cost {
    const TYPICAL_LAUNCHES: u32 = 64;
    let device = &input.machine[priced.device];
    let mut cost = priced.cost;
    if let Some(replay) = device.provider.replay(TYPICAL_LAUNCHES) {
        let launch_ns = price(device, replay.each_call) / u64::from(TYPICAL_LAUNCHES);
        cost.queue_ns = cost
            .queue_ns
            .min(launch_ns.saturating_mul(launches(priced).into()));
    }
    cost
}

/// For each region, a device's cheapest offer that can be captured.
pub(super) fn cheapest_capturable(problem: &StageProblem<'_>, device: DeviceId) -> Vec<Option<usize>> {
    let (input, offers) = (problem.input, &problem.candidates.offers);
    let cost_ns = |index: usize| {
        replayed_cost(input, &offers[index])
            .total_ns()
            .unwrap_or(u64::MAX)
    };
    let mut cheapest = vec![None; input.stage.regions.len()];
    for (index, priced) in offers.iter().enumerate() {
        let best = &mut cheapest[priced.regions.start];
        if priced.device == device
            && is_capturable(input, priced)
            && best.is_none_or(|best| cost_ns(index) < cost_ns(best))
        {
            *best = Some(index);
        }
    }
    cheapest
}

/// Adds a graph for each longest capturable run of `chosen`, which has an offer, or none, for each region.
fn add_longest_runs(problem: &mut StageProblem<'_>, chosen: &[Option<usize>]) {
    let (input, offers) = (problem.input, &problem.candidates.offers);
    let capturing_device = |index: &Option<usize>| {
        let priced = &offers[(*index)?];
        is_capturable(input, priced).then_some(priced.device)
    };
    let extent = |run: &[usize]| (offers[run[0]].device, offers[run[0]].regions.start, run.len());
    let known: FxHashSet<_> = problem.graphs.iter().map(|run| extent(run)).collect();
    for run in
        chosen.chunk_by(|a, b| capturing_device(a).is_some() && capturing_device(a) == capturing_device(b))
    {
        if run.len() > 1 {
            let run: Vec<_> = run.iter().flatten().copied().collect();
            if !known.contains(&extent(&run)) {
                add_graph(problem, run);
            }
        }
    }
}

/// Adds the candidate that replays these offers, of consecutive regions, if their device can.
pub(super) fn add_graph(problem: &mut StageProblem<'_>, run: Vec<usize>) -> Option<CandidateId> {
    let offers = &problem.candidates.offers;
    let members = || run.iter().map(|&index| &offers[index]);
    let first = &offers[run[0]];
    let device = &problem.input.machine[first.device];
    let replay = device.provider.replay(members().map(launches).sum())?;

    let mut cost = device
        .rates
        .price(&[replay.each_call])
        .with_scratch(inner_bytes(problem, &run));
    let members_ns = saturating_sum(members().map(|member| member.cost.execution_ns));
    cost.execution_ns = cost.execution_ns.saturating_add(members_ns);
    let cost = with_call(cost, first.regions.start);
    let capture = Setup::new(
        "capture a graph",
        device.rates.price(&[replay.capture]).total_ns()?,
    );
    let graph = Candidate::new(
        GRAPH,
        RegionId::new(first.regions.start),
        CandidateKind::ProviderGraph,
        cost,
    );
    let mut graph = problem
        .place_like(first, graph)
        .covering(run.len())
        .with_setup(problem.builder.add_setup(capture));

    for &index in &run {
        let member = problem.candidate_mut(index);
        graph.setups.extend(&member.setups);
        graph.guards.extend(member.guards.iter().cloned());
        if graph.notes.is_empty() {
            graph.notes.clone_from(&member.notes);
        }
        if member.preparation != Preparation::Ready {
            graph.preparation = member.preparation;
        }
    }
    graph.setups.sort_unstable();
    graph.setups.dedup();
    problem.graphs.push(run);
    Some(problem.builder.add_candidate(graph))
}

/// The most bytes that a run holds at once in scratch and in the values that never leave it. The planner counts
/// neither.
fn inner_bytes(problem: &StageProblem<'_>, run: &[usize]) -> u64 {
    let (stage, offers) = (problem.input.stage, &problem.candidates.offers);
    let (regions, later) = stage.regions[offers[run[0]].regions.start..].split_at(run.len());
    let mut last_readers = FxHashMap::default();
    for (position, region) in regions.iter().enumerate() {
        last_readers.extend(region.inputs.iter().map(|&input| (input, position)));
    }
    for output in &stage.graph.outputs {
        last_readers.remove(output);
    }
    // Finding the other values that leave takes a look at the whole stage, which only a capacity is worth.
    if problem.has_capacity {
        for input in later.iter().flat_map(|region| &region.inputs) {
            last_readers.remove(input);
        }
    }
    let mut freed_after = vec![0u64; run.len()];
    let (mut live, mut peak) = (0u64, 0);
    for (position, region) in regions.iter().enumerate() {
        for &output in &region.outputs {
            if let Some(&last) = last_readers.get(&output) {
                live = live.saturating_add(stage.bytes(output));
                freed_after[last] = freed_after[last].saturating_add(stage.bytes(output));
            }
        }
        peak = peak.max(live.saturating_add(offers[run[position]].cost.scratch_bytes));
        live = live.saturating_sub(freed_after[position]);
    }
    peak
}
