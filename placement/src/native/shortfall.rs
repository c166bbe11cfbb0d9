//! Finds how much memory would give a plan to a problem that has none.

use super::choices::Memories;
use crate::{Infeasible, Limit, MemoryId, MemorySet, Plan, Problem, Shortfall, Solver, check, units};

/// Each search need only find a plan, not a good one.
const WORK: u64 = 20_000_000;
/// The bisection ends within one part in this many of the least size, or after so many searches.
const PRECISION: u64 = 32;
const MAX_SEARCHES: usize = 8;

pub(super) fn with_sizes(mut proof: Infeasible, problem: &Problem, solver: &Solver<'_>) -> Infeasible {
    let (solver, bounded) = (solver.with_work_limit(WORK), Memories::of(problem).bounded);
    let of_all = || shortfalls(problem, bounded, &solver);
    let found = match proof.limit {
        Limit::Memory(memory) => shortfalls(problem, memory.into(), &solver).or_else(of_all),
        Limit::Combined if !bounded.is_empty() => of_all(),
        _ => None,
    };
    if let Some(found) = found.filter(|found| !found.is_empty()) {
        proof.message = found
            .iter()
            .map(Shortfall::to_string)
            .collect::<Vec<_>>()
            .join(". Also, ");
        proof.shortfalls = found;
    }
    proof
}

/// Lifts these memories' limits, and then lowers each in turn as far as a plan is still found.
fn shortfalls(problem: &Problem, memories: MemorySet, solver: &Solver<'_>) -> Option<Vec<Shortfall>> {
    let mut builder = problem.clone().into_builder();
    for memory in memories.iter() {
        builder.memory_mut(memory).capacity_bytes = None;
    }
    let search = |builder: &crate::ProblemBuilder| {
        Some(super::search(&builder.clone().build().ok()?, solver).ok()?.plan)
    };
    let peak_bytes = |plan: &Plan, memory: MemoryId| check::peak(plan, memory).map_or(0, |peak| peak.bytes);
    let mut plan = search(&builder)?;
    let mut raised = Vec::new();
    for memory in memories.iter() {
        let (given, exempt) = (problem[memory].capacity_bytes?, problem[memory].exempt_bytes);
        let (mut too_little, mut enough) = (given, peak_bytes(&plan, memory));
        for _ in 0..MAX_SEARCHES {
            if enough.saturating_sub(too_little) <= (enough / PRECISION).max(1) {
                break;
            }
            let middle = too_little.midpoint(enough);
            builder.memory_mut(memory).capacity_bytes = Some(middle);
            match search(&builder) {
                Some(smaller) => (enough, plan) = (peak_bytes(&smaller, memory), smaller),
                None => too_little = middle,
            }
        }
        if enough > given {
            enough = units::rounded_up(enough.saturating_sub(exempt)).saturating_add(exempt);
            raised.push((memory, enough));
        }
        builder.memory_mut(memory).capacity_bytes = Some(enough.max(given));
    }
    let shortfall = |(id, enough_bytes): (MemoryId, u64)| {
        Some(Shortfall {
            id,
            memory: problem[id].clone(),
            enough_bytes,
            peak: check::peak(&plan, id)?,
        })
    };
    raised.into_iter().map(shortfall).collect()
}
