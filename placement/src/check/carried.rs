//! Checks where carried inputs lie, and what it costs to bring them there.

use super::{Checker, FaultKind};
use crate::{Carried, MemoryId, ValueId};

impl Checker<'_> {
    pub(super) fn carried(&mut self) {
        let (plan, problem) = (self.plan, self.problem);
        let inputs = problem.values().iter().filter_map(|value| value.carried_to);
        let mut inputs: Vec<_> = inputs.collect();
        inputs.sort_unstable();
        if !plan.carried.iter().map(|carried| carried.value).eq(inputs) {
            let message = "the plan does not list each carried input once, in order".to_owned();
            return self.fault(FaultKind::MissingValue, message);
        }
        for carried in &plan.carried {
            let name = &problem[carried.value].name;
            let Some(once) = self.time_to_bring(carried) else {
                let message = format!(
                    "no links take the carried input {name:?} to memory {}",
                    carried.memory.index()
                );
                self.fault(FaultKind::MissingValue, message);
                continue;
            };
            let share = self.share_of_one_call(once);
            self.figure(
                format_args!("objective_ns of the carried input {name:?}"),
                carried.objective_ns,
                share,
            );
            self.one_off += share;
        }
    }

    /// The memory that the plan keeps a carried input in.
    pub(super) fn home_of(&self, input: ValueId) -> Option<MemoryId> {
        let carried = &self.plan.carried;
        let position = carried
            .binary_search_by_key(&input, |carried| carried.value)
            .ok()?;
        let memory = carried[position].memory;
        (self.problem.carried_from(input).is_some() && memory.index() < self.problem.memories().len())
            .then_some(memory)
    }

    /// The quickest chain of copies from where the input is before the first call.
    fn time_to_bring(&self, carried: &Carried) -> Option<u64> {
        let (problem, value) = (self.problem, &self.problem[carried.value]);
        let mut times = vec![None::<u64>; problem.memories().len()];
        for memory in value.starts_in.iter().filter(|&memory| !self.is_lost(memory)) {
            times[memory.index()] = Some(0);
        }
        for _ in problem.memories() {
            for link in problem
                .links()
                .iter()
                .filter(|link| !link.weights_only && !self.is_lost(link.to))
            {
                let once = link.transfer_ns(value.bytes).unwrap_or(u64::MAX);
                let by_this = times[link.from.index()].map(|before| before.saturating_add(once));
                times[link.to.index()] = by_this.into_iter().chain(times[link.to.index()]).min();
            }
        }
        *times.get(carried.memory.index())?
    }
}
