//! Reads a network's labels back as a plan.

use super::choices::Choice;
use super::lower::Lowering;
use super::routes::Routes;
use super::share;
use super::values::Holders;
use crate::{
    Carried, MemoryId, MemorySet, PaidSetup, Plan, Problem, SetupId, Step, StopReason, Transfer, ValueId,
};

/// The plan of a version 1 problem's valid labels, with no bound yet. `None` if a total overflows.
pub(crate) fn plan(lowering: &Lowering<'_>, labels: &[u32]) -> Option<Plan> {
    let by_region = lowering.chosen(labels);
    let transfers = transfers(lowering, labels, &by_region);
    serial_plan(lowering.problem, &by_region, transfers, Vec::new())
}

/// The plan that runs each region's choice and these transfers one after another. `None` if a total overflows.
pub(crate) fn serial_plan(
    problem: &Problem,
    by_region: &[Choice],
    transfers: Vec<Transfer>,
    carried: Vec<Carried>,
) -> Option<Plan> {
    let chosen: Vec<&Choice> = steps_of(by_region).collect();
    let steps: Vec<Step> = chosen.iter().map(|choice| step(problem, choice)).collect();
    let setups = setups(problem, by_region);
    let objective_ns = (chosen.iter().map(|choice| choice.objective_ns))
        .chain(transfers.iter().map(|transfer| transfer.objective_ns))
        .chain(setups.iter().map(|setup| setup.objective_ns))
        .chain(carried.iter().map(|carried| carried.objective_ns))
        .try_fold(0, u64::checked_add)?;
    let predicted_ns = (steps.iter().map(|step| step.predicted_ns))
        .chain(transfers.iter().map(|transfer| transfer.predicted_ns))
        .try_fold(0, u64::checked_add)?;
    Some(Plan {
        version: problem.parts().version,
        objective_ns,
        lower_bound_ns: 0,
        predicted_ns,
        measured_ns: None,
        stop: StopReason::WorkLimit,
        notes: Vec::new(),
        steps,
        transfers,
        setups,
        carried,
        problem: problem.clone(),
        stage: None,
        other_stages: Vec::new(),
        runs: 1,
        partial: false,
        unplanned: Vec::new(),
    })
}

/// Each choice once, from a list that has one for each region.
pub(crate) fn steps_of(by_region: &[Choice]) -> impl Iterator<Item = &Choice> + Clone {
    let numbered = by_region.iter().zip(0..);
    numbered
        .filter(|(choice, region)| choice.first == *region)
        .map(|(choice, _)| choice)
}

/// The position of each region's step, and then the number of steps.
pub(crate) fn step_positions(by_region: &[Choice]) -> Vec<usize> {
    let mut positions = Vec::with_capacity(by_region.len() + 1);
    let mut count = 0;
    for choice in steps_of(by_region) {
        positions.resize(choice.end as usize, count);
        count += 1;
    }
    positions.push(count);
    positions
}

impl Lowering<'_> {
    /// The choice of each region.
    pub(crate) fn chosen(&self, labels: &[u32]) -> Vec<Choice> {
        let regions = 0..self.choices.len();
        regions
            .map(|region| self.choices.get(region)[labels[region] as usize])
            .collect()
    }

    /// The memories that hold a value, if it has a variable.
    pub(crate) fn held(&self, labels: &[u32], id: ValueId) -> Option<Holders> {
        let variable = self.value_variables[id.index()]?;
        Some(self.holders.get(id.index())[labels[variable as usize] as usize])
    }

    pub(crate) fn home(&self, labels: &[u32], input: ValueId) -> Option<MemoryId> {
        let home = self.homes.get(&input)?;
        Some(home.memories[labels[home.variable] as usize])
    }
}

fn step(problem: &Problem, choice: &Choice) -> Step {
    let candidate = &problem[choice.id];
    let once = candidate.cost.total_ns().unwrap_or(u64::MAX);
    Step {
        name: None,
        regions_measured_ns: Vec::new(),
        candidate: choice.id,
        region: candidate.region,
        span: candidate.span,
        kind: candidate.kind,
        device: problem[candidate.device].name.clone(),
        predicted_ns: once.saturating_mul(problem[candidate.region].executions),
        start_ns: None,
        measured_ns: None,
    }
}

pub(crate) fn setups(problem: &Problem, by_region: &[Choice]) -> Vec<PaidSetup> {
    let mut needed = vec![false; problem.setups().len()];
    for setup in steps_of(by_region).flat_map(|choice| &problem[choice.id].setups) {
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
pub(crate) fn transfers(lowering: &Lowering<'_>, labels: &[u32], by_region: &[Choice]) -> Vec<Transfer> {
    let problem = lowering.problem;
    let step_of_region = step_positions(by_region);
    let mut routes = None;
    let mut transfers = Vec::new();
    for (id, value) in (0..).map(ValueId::new).zip(problem.values()) {
        let sources = match problem.producer(id) {
            Some(region) => by_region[region.index()].writes,
            None => lowering.home(labels, id).map_or(
                value.starts_in.intersection(lowering.memories.working),
                MemorySet::from,
            ),
        };
        let readers = problem.readers(id).iter().map(|region| region.index());
        let needs = readers.map(|region| (step_of_region[region], by_region[region].need(problem, id)));
        let home = value.carried_to.and_then(|input| lowering.home(labels, input));
        let ends_in = home.into_iter().fold(value.ends_in, MemorySet::with);
        let needed = needs
            .clone()
            .fold(ends_in, |needed, (_, need)| needed.union(need));
        if sources.includes(needed) {
            continue;
        }
        let held = lowering.held(labels, id);
        let allowed = held.map_or(lowering.memories.working, |held| held.memories);
        let routes = routes
            .get_or_insert_with(|| Routes::new(problem, lowering.memories.working, lowering.multipliers));
        routes.price(id, held.is_some_and(|held| held.is_streamed));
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
                name: None,
                from_name: None,
                to_name: None,
                value: id,
                bytes: value.bytes,
                from: hop.from,
                to: hop.to,
                link: hop.link,
                before_step: before_step.unwrap_or(step_of_region[by_region.len()]),
                count: routes.count,
                predicted_ns: hop.predicted_ns,
                objective_ns: hop.objective_ns,
                start_ns: None,
                measured_ns: None,
            });
        }
        transfers[start..].reverse();
    }
    transfers.sort_by_key(|transfer| transfer.before_step);
    transfers
}
