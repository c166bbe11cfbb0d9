//! Lowers carried inputs. Each is a variable whose labels are the memories that it may lie in between calls.

use super::lower::Lowering;
use super::routes::arrival_times;
use super::share;
use crate::network::cost;
use crate::{Carried, MemoryId, MemorySet, Problem, ValueId};

pub(crate) struct Home {
    pub variable: usize,
    /// One for each label.
    pub memories: Vec<MemoryId>,
}

/// Each memory that a carried input can be brought to, with what that adds to the objective.
pub(crate) fn possible_homes(problem: &Problem, working: MemorySet, input: ValueId) -> Vec<Carried> {
    let times = arrival_times(
        problem,
        working,
        input,
        problem[input].starts_in.intersection(working),
    );
    let carried = |memory: MemoryId| {
        Some(Carried {
            value: input,
            memory,
            objective_ns: share(problem, times[memory.index()]?),
        })
    };
    working.iter().filter_map(carried).collect()
}

impl Lowering<'_> {
    pub(super) fn add_homes(&mut self) {
        let problem = self.problem;
        for input in problem.values().iter().filter_map(|value| value.carried_to) {
            let homes = possible_homes(problem, self.memories.working, input);
            // The input's own lowering says that it is lost.
            if homes.is_empty() {
                continue;
            }
            let variable = self
                .network
                .add_variable(homes.iter().map(|home| cost(home.objective_ns)));
            let memories: Vec<_> = homes.iter().map(|home| home.memory).collect();
            if !self.memories.bounded.is_empty() {
                // The variable of an evictable input cannot tell which of its copies is the one that stays.
                let stays = problem[input].evictable && !problem[input].is_transient();
                for &memory in &memories {
                    let demand = self.demand(memory, 0, usize::MAX, problem[input].bytes);
                    self.network.demands.push(demand.filter(|_| stays));
                }
            }
            self.homes.insert(input, Home { variable, memories });
        }
    }
}
