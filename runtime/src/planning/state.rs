//! Chooses the one memory in which a stage keeps its state from call to call.

use placewise_placement::solve;

use super::problem::{StageProblem, build};
use super::{Goal, PlanningInput, graphs};
use crate::devices::MemoryId;
use crate::error::Result;

/// Solves with state in each memory, and counts the migration there as a one-off cost.
pub(super) fn choose_memory(problem: &mut StageProblem<'_>) -> Result<()> {
    let PlanningInput { stage, policy, .. } = problem.input;
    let has_state = stage.spec.arguments.iter().any(|argument| argument.migrates())
        || stage.spec.goals.contains(&Goal::WithState);
    if !has_state || problem.memories.len() == 1 {
        return Ok(());
    }
    let mut best = MemoryId::HOST;
    let mut best_ns = u64::MAX;
    for memory in problem.memories.clone() {
        problem.set_state_memory(memory);
        let Ok(plan) = solve(&build(graphs::as_replayed(problem))?) else {
            continue;
        };
        let total_ns = plan
            .objective_ns
            .saturating_add(policy.amortize(migration_ns(problem.input, memory)));
        if total_ns < best_ns {
            best = memory;
            best_ns = total_ns;
        }
    }
    problem.set_state_memory(best);
    Ok(())
}

/// The time to bring all state to a memory, by way of the host.
fn migration_ns(input: PlanningInput<'_>, target: MemoryId) -> u64 {
    let PlanningInput {
        stage,
        machine,
        policy,
    } = input;
    let copy_ns = |from, to, bytes| {
        machine
            .link(from, to)
            .map_or(0.0, |link| machine.curve(link, false).nanoseconds(bytes))
    };
    let mut total_ns = 0.0;
    for (argument, value) in stage.arguments().filter(|(argument, _)| argument.migrates()) {
        let residency = match policy.state_memory {
            Some(memory) => argument.starts_in(memory),
            None => argument.residency,
        };
        if !residency.contains(target)
            && let Some(source) = residency.iter().next()
        {
            let bytes = stage.bytes(value);
            total_ns += copy_ns(source, MemoryId::HOST, bytes) + copy_ns(MemoryId::HOST, target, bytes);
        }
    }
    total_ns as u64
}
