//! Places each region in turn where it would finish first, as HEFT does, among the memories that still have room.
//!
//! Alike devices look the same to a relaxation, which then cannot divide work between them. This pass can: it fills one
//! and goes on to the next, and gives an independent branch to one that is idle.

use super::copies::route;
use super::{Assignment, Scheduler};
use crate::native::choices::Choice;
use crate::native::share;
use crate::solver::Budget;
use crate::{MemoryId, MemorySet, ValueId};

struct State<'a> {
    scheduler: &'a Scheduler<'a>,
    /// When each device is free. A serial problem has one time for all.
    free_ns: Vec<u64>,
    holders: Vec<MemorySet>,
    made_ns: Vec<u64>,
    is_paid: Vec<bool>,
    /// What stays in each memory throughout.
    resident_bytes: Vec<u128>,
}

/// The better of two is the lesser.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Estimate {
    overflows: bool,
    /// With its share of one-off costs, and scaled to one region.
    rank_ns: u64,
    end_ns: u64,
    resident_bytes: Vec<u128>,
}

/// `None` if it runs into a region that no choice can start at.
pub(super) fn assign(scheduler: &Scheduler<'_>, budget: &mut Budget<'_>) -> Option<Assignment> {
    let problem = scheduler.problem;
    let mut assignment = Assignment {
        choices: Vec::with_capacity(problem.regions().len()),
        streamed: vec![false; problem.values().len()],
        homes: vec![MemoryId::HOST; problem.values().len()],
    };
    let working = scheduler.memories.working;
    let mut state = State {
        scheduler,
        free_ns: vec![0; problem.devices().len()],
        holders: problem
            .values()
            .iter()
            .map(|value| value.starts_in.intersection(working))
            .collect(),
        made_ns: vec![0; problem.values().len()],
        is_paid: vec![false; problem.setups().len()],
        resident_bytes: vec![0; problem.memories().len()],
    };
    for homes in &scheduler.homes {
        let home = homes.iter().min_by_key(|home| home.objective_ns)?;
        assignment.homes[home.value.index()] = home.memory;
        state.holders[home.value.index()] = home.memory.into();
    }
    while assignment.choices.len() < problem.regions().len() {
        let region = assignment.choices.len();
        let options = scheduler
            .options
            .get(region)
            .iter()
            .filter(|option| option.first as usize == region);
        budget.spend(200 * scheduler.options.get(region).len());
        let estimates = options.filter_map(|option| Some((state.estimate(option)?, *option)));
        let (estimate, choice) = estimates.min_by(|a, b| a.0.cmp(&b.0))?;
        state.commit(&choice, estimate);
        assignment.choices.resize(choice.end as usize, choice);
    }
    Some(assignment)
}

impl State<'_> {
    fn clock(&self, choice: &Choice) -> usize {
        let problem = self.scheduler.problem;
        if problem.is_concurrent() {
            problem[choice.id].device.index()
        } else {
            0
        }
    }

    fn inputs(&self, choice: &Choice) -> Vec<ValueId> {
        let problem = self.scheduler.problem;
        let regions = &problem.regions()[problem[choice.id].regions()];
        let mut inputs: Vec<_> = regions
            .iter()
            .flat_map(|region| region.inputs.iter().copied())
            .collect();
        inputs.retain(|&id| !choice.need(problem, id).is_empty());
        inputs.sort_unstable();
        inputs.dedup();
        inputs
    }

    fn estimate(&self, choice: &Choice) -> Option<Estimate> {
        let (problem, candidate) = (self.scheduler.problem, &self.scheduler.problem[choice.id]);
        let free_ns = self.free_ns[self.clock(choice)];
        let (mut start_ns, mut one_off_ns) = (free_ns, 0u64);
        let mut resident_bytes = self.resident_bytes.clone();
        let mut operand_bytes = vec![0u128; resident_bytes.len()];
        operand_bytes[problem[candidate.device].memory.index()] = candidate.cost.scratch_bytes.into();
        for id in self.inputs(choice) {
            let (value, is_there) = (&problem[id], self.holders[id.index()].contains(choice.reads));
            let hops = route(self.scheduler, id, self.holders[id.index()], choice.reads)?;
            let copy_ns = hops.iter().map(|hop| hop.once_ns).fold(0, u64::saturating_add);
            if value.is_weight() {
                one_off_ns = one_off_ns.saturating_add(copy_ns);
            } else {
                let sent_ns = if problem.is_concurrent() {
                    self.made_ns[id.index()]
                } else {
                    start_ns
                };
                start_ns = start_ns.max(sent_ns.saturating_add(copy_ns));
            }
            if value.is_transient() || value.evictable {
                operand_bytes[choice.reads.index()] += u128::from(value.bytes);
            } else if !is_there {
                resident_bytes[choice.reads.index()] += u128::from(value.bytes);
            }
        }
        for &id in problem.regions()[choice.end as usize - 1].outputs.iter() {
            for memory in choice.writes.iter() {
                operand_bytes[memory.index()] += u128::from(problem[id].bytes);
            }
        }
        for setup in candidate
            .setups
            .iter()
            .filter(|id| !self.is_paid[id.index()])
            .map(|&id| &problem[id])
        {
            one_off_ns = one_off_ns.saturating_add(setup.cost_ns);
            resident_bytes[setup.memory.index()] += u128::from(setup.resident_bytes);
        }
        let overflows = self.scheduler.memories.bounded.iter().any(|memory| {
            let held = resident_bytes[memory.index()] + operand_bytes[memory.index()];
            problem[memory]
                .capacity_bytes
                .is_some_and(|capacity| held > capacity.into())
        });
        let own_ns = choice.objective_ns.saturating_add(share(problem, one_off_ns));
        Some(Estimate {
            overflows,
            rank_ns: start_ns.saturating_add(own_ns / u64::from(candidate.span)),
            end_ns: start_ns.saturating_add(choice.objective_ns),
            resident_bytes,
        })
    }

    fn commit(&mut self, choice: &Choice, estimate: Estimate) {
        let (problem, candidate) = (self.scheduler.problem, &self.scheduler.problem[choice.id]);
        for id in self.inputs(choice) {
            self.holders[id.index()] = self.holders[id.index()].with(choice.reads);
        }
        for id in problem.regions()[candidate.regions()]
            .iter()
            .flat_map(|region| &region.outputs)
        {
            self.holders[id.index()] = choice.writes;
            self.made_ns[id.index()] = estimate.end_ns;
        }
        for setup in &candidate.setups {
            self.is_paid[setup.index()] = true;
        }
        let clock = self.clock(choice);
        self.free_ns[clock] = estimate.end_ns;
        self.resident_bytes = estimate.resident_bytes;
    }
}
