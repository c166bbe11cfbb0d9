//! Adds up what a plan holds in each memory while each region runs.

use super::replay::Trace;
use super::{Checker, FaultKind};
use crate::{Lifetime, MemoryId};

impl Checker<'_> {
    pub(super) fn capacity(&mut self, traces: &[Trace]) {
        let problem = self.problem;
        for (position, memory) in problem.memories().iter().enumerate() {
            let Some(capacity) = memory.capacity_bytes else {
                continue;
            };
            let usage = self.usage(MemoryId::new(position), traces);
            let peak = usage.iter().enumerate().rev().max_by_key(|(_, bytes)| **bytes);
            if let Some((region, bytes)) = peak.filter(|(_, bytes)| **bytes > i128::from(capacity)) {
                let message = format!(
                    "{:?} holds {bytes} bytes while region {region} ({:?}) runs, over its capacity of {capacity}",
                    memory.name,
                    problem.regions()[region].name
                );
                self.fault(FaultKind::Capacity, message);
            }
        }
    }

    /// The bytes in one memory at each region.
    pub(super) fn usage(&self, memory: MemoryId, traces: &[Trace]) -> Vec<i128> {
        let (plan, problem) = (self.plan, self.problem);
        let end = problem.regions().len();
        let mut changes = vec![0i128; end + 1];
        let mut hold = |from: usize, until: usize, bytes: u64| {
            changes[from] += i128::from(bytes);
            changes[until.min(end)] -= i128::from(bytes);
        };
        let candidate_at = |region| {
            &problem[plan.steps[plan
                .steps
                .partition_point(|step| problem[step.candidate].regions().end <= region)]
            .candidate]
        };
        for (value, trace) in problem
            .values()
            .iter()
            .zip(traces)
            .filter(|(_, trace)| trace.holders.contains(memory))
        {
            if value.lifetime != Lifetime::Transient {
                hold(0, end, value.bytes);
                continue;
            }
            // A step that covers several regions has its outputs from its start, and its inputs to its end.
            let from = trace.producer.map_or(0, |region| match candidate_at(region) {
                writer if writer.writes.contains(memory) => writer.region.index(),
                _ => region,
            });
            let until = match trace.last_reader.map(|region| (region, candidate_at(region))) {
                _ if !value.ends_in.is_empty() => end,
                Some((_, reader)) if reader.reads == memory => reader.regions().end,
                Some((region, _)) => region + 1,
                None => trace.producer.map_or(1, |region| region + 1),
            };
            hold(from, until, value.bytes);
        }
        for candidate in plan.steps.iter().map(|step| &problem[step.candidate]) {
            if problem[candidate.device].memory == memory {
                hold(
                    candidate.region.index(),
                    candidate.regions().end,
                    candidate.cost.scratch_bytes,
                );
            }
        }
        for setup in plan
            .setups
            .iter()
            .filter_map(|paid| problem.setups().get(paid.setup.index()))
        {
            if setup.memory == memory {
                hold(0, end, setup.resident_bytes);
            }
        }
        let running_total = |held: &mut i128, change: &i128| {
            *held += change;
            Some(*held)
        };
        changes[..end].iter().scan(0, running_total).collect()
    }
}
