//! Reads a network's labels back as a plan.

use super::choices::Choice;
use super::lower::Lowering;
use super::routes::Routes;
use super::share;
use crate::json::Version;
use crate::{MemorySet, PaidSetup, Plan, Problem, SetupId, Step, StopReason, Transfer, ValueId};

/// The plan of labels that are valid, with no bound yet. `None` if a total overflows.
pub(crate) fn plan(lowering: &Lowering<'_>, labels: &[u32]) -> Option<Plan> {
    let problem = lowering.problem;
    let regions = problem.regions().len();
    let mut chosen: Vec<&Choice> = Vec::with_capacity(regions);
    let mut step_of_region = Vec::with_capacity(regions);
    for (region, &label) in labels[..regions].iter().enumerate() {
        let choice = &lowering.choices.get(region)[label as usize];
        if choice.first as usize == region {
            chosen.push(choice);
        }
        step_of_region.push(chosen.len() - 1);
    }
    let steps: Vec<Step> = chosen.iter().map(|choice| step(problem, choice)).collect();
    let transfers = transfers(lowering, labels, &chosen, &step_of_region);
    let setups = setups(problem, &chosen);
    let objective_ns = (chosen.iter().map(|choice| choice.objective_ns))
        .chain(transfers.iter().map(|transfer| transfer.objective_ns))
        .chain(setups.iter().map(|setup| setup.objective_ns))
        .try_fold(0, u64::checked_add)?;
    let predicted_ns = (steps.iter().map(|step| step.predicted_ns))
        .chain(transfers.iter().map(|transfer| transfer.predicted_ns))
        .try_fold(0, u64::checked_add)?;
    Some(Plan {
        version: Version,
        objective_ns,
        lower_bound_ns: 0,
        predicted_ns,
        measured_ns: None,
        stop: StopReason::WorkLimit,
        notes: Vec::new(),
        steps,
        transfers,
        setups,
        problem: problem.clone(),
        stage: None,
        other_stages: Vec::new(),
    })
}

fn step(problem: &Problem, choice: &Choice) -> Step {
    let candidate = &problem[choice.id];
    let once = candidate.cost.total_ns().unwrap_or(u64::MAX);
    Step {
        candidate: choice.id,
        region: candidate.region,
        span: candidate.span,
        kind: candidate.kind,
        device: problem[candidate.device].name.clone(),
        predicted_ns: once.saturating_mul(problem[candidate.region].executions),
        measured_ns: None,
    }
}

fn setups(problem: &Problem, chosen: &[&Choice]) -> Vec<PaidSetup> {
    let mut needed = vec![false; problem.setups().len()];
    for setup in chosen.iter().flat_map(|choice| &problem[choice.id].setups) {
        needed[setup.index()] = true;
    }
    let ids = (0..needed.len()).filter(|&setup| needed[setup]).map(SetupId::new);
    ids.map(|setup| PaidSetup {
        setup,
        objective_ns: share(problem, problem[setup].cost_ns),
    })
    .collect()
}

/// Each copy is made as late as it can be: just before the first step that needs it, or a copy of it.
fn transfers(
    lowering: &Lowering<'_>,
    labels: &[u32],
    chosen: &[&Choice],
    step_of_region: &[usize],
) -> Vec<Transfer> {
    let problem = lowering.problem;
    let mut routes = None;
    let mut transfers = Vec::new();
    for (id, value) in (0..).map(ValueId::new).zip(problem.values()) {
        let sources = match problem.producer(id) {
            Some(region) => chosen[step_of_region[region.index()]].writes,
            None => value.starts_in.intersection(lowering.memories.working),
        };
        let reading_steps = problem
            .readers(id)
            .iter()
            .map(|region| step_of_region[region.index()]);
        let needs = reading_steps.map(|step| (step, lowering.need(id, chosen[step])));
        let needed = needs
            .clone()
            .fold(value.ends_in, |needed, (_, need)| needed.union(need));
        if sources.includes(needed) {
            continue;
        }
        let allowed: MemorySet = lowering.value_variables[id.index()]
            .map_or(lowering.memories.working, |variable| {
                lowering.holders.get(id.index())[labels[variable as usize] as usize]
            });
        let routes = routes.get_or_insert_with(|| Routes::new(problem, lowering.memories.working));
        routes.price(id);
        routes.spread(sources);
        let start = transfers.len();
        for hop in routes.copies(routes.cheapest(needed.union(sources), allowed).0) {
            let readers = needs
                .clone()
                .filter(|(_, need)| need.contains(hop.to))
                .map(|(step, _)| step);
            let relayed = transfers[start..]
                .iter()
                .filter(|later: &&Transfer| later.from == hop.to);
            let before_step = readers
                .take(1)
                .chain(relayed.map(|later| later.before_step))
                .min();
            transfers.push(Transfer {
                value: id,
                bytes: value.bytes,
                from: hop.from,
                to: hop.to,
                link: hop.link,
                before_step: before_step.unwrap_or(chosen.len()),
                count: routes.count,
                predicted_ns: hop.predicted_ns,
                objective_ns: hop.objective_ns,
                measured_ns: None,
            });
        }
        transfers[start..].reverse();
    }
    transfers.sort_by_key(|transfer| transfer.before_step);
    transfers
}
