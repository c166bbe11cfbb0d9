//! Follows a plan's steps and transfers in order, tracking which memories hold each value.

use super::{Checker, FaultKind};
use crate::{Lifetime, MemorySet, Transfer};

/// What became of one value in a replay.
#[derive(Clone, Copy, Default)]
pub(super) struct Trace {
    pub holders: MemorySet,
    pub producer: Option<usize>,
    pub last_reader: Option<usize>,
    /// The execution count of its busiest reader.
    most_reads: u64,
}

impl Checker<'_> {
    pub(super) fn replay(&mut self) -> Vec<Trace> {
        let (plan, problem) = (self.plan, self.problem);
        let mut traces = self.starting_traces();
        let mut transfers = plan.transfers.iter().enumerate().peekable();
        for position in 0..=plan.steps.len() {
            let is_last = position == plan.steps.len();
            while let Some((index, transfer)) =
                transfers.next_if(|(_, next)| is_last || next.before_step <= position)
            {
                if transfer.before_step != position {
                    let message = format!(
                        "transfer {index} comes before step {}: out of order",
                        transfer.before_step
                    );
                    self.fault(FaultKind::Transfer, message);
                }
                self.transfer(index, transfer, &mut traces);
            }
            if !is_last {
                self.step(position, &mut traces);
            }
        }
        for (value, trace) in problem.values().iter().zip(&traces) {
            for memory in value
                .ends_in
                .iter()
                .filter(|&memory| !trace.holders.contains(memory))
            {
                let message = format!(
                    "the output {:?} does not end in {:?}",
                    value.name, problem[memory].name
                );
                self.fault(FaultKind::MissingValue, message);
            }
        }
        traces
    }

    fn starting_traces(&self) -> Vec<Trace> {
        let surviving =
            |memories: MemorySet| memories.iter().filter(|&memory| !self.is_lost(memory)).collect();
        let values = self.problem.values().iter();
        let mut traces: Vec<_> = values
            .map(|value| Trace {
                holders: surviving(value.starts_in),
                ..Trace::default()
            })
            .collect();
        for (position, region) in self.problem.regions().iter().enumerate() {
            for value in &region.inputs {
                let trace = &mut traces[value.index()];
                trace.last_reader = Some(position);
                trace.most_reads = trace.most_reads.max(region.executions);
            }
            for value in &region.outputs {
                traces[value.index()].producer = Some(position);
            }
        }
        traces
    }

    fn step(&mut self, position: usize, traces: &mut [Trace]) {
        let problem = self.problem;
        let candidate = &problem[self.plan.steps[position].candidate];
        let covered = candidate.regions();
        let is_inside = |region: Option<usize>| region.is_some_and(|region| covered.contains(&region));
        for region in &problem.regions()[covered.clone()] {
            for &input in &region.inputs {
                let trace = traces[input.index()];
                if !is_inside(trace.producer) && !trace.holders.contains(candidate.reads) {
                    let value = &problem[input].name;
                    let memory = &problem[candidate.reads].name;
                    let message = format!(
                        "step {position} ({:?}) reads {value:?}, which is not in {memory:?}",
                        region.name
                    );
                    self.fault(FaultKind::MissingValue, message);
                }
            }
            for &output in &region.outputs {
                let value = &problem[output];
                let trace = &mut traces[output.index()];
                let stays_inside = is_inside(trace.last_reader)
                    && value.ends_in.is_empty()
                    && value.lifetime == Lifetime::Transient;
                if !stays_inside {
                    trace.holders = candidate.writes;
                }
            }
        }
    }

    fn transfer(&mut self, index: usize, transfer: &Transfer, traces: &mut [Trace]) {
        let problem = self.problem;
        let link = problem.links().get(transfer.link.index());
        let link = link.filter(|link| (link.from, link.to) == (transfer.from, transfer.to));
        let (Some(link), Some(value)) = (link, problem.values().get(transfer.value.index())) else {
            let message = format!(
                "transfer {index} names a value, or a link between its memories, that does not exist"
            );
            return self.fault(FaultKind::Transfer, message);
        };
        let trace = &mut traces[transfer.value.index()];
        let executions = trace
            .producer
            .map_or(1, |region| problem.regions()[region].executions);
        let is_weight = value.lifetime == Lifetime::Weight;
        let count = if is_weight {
            0
        } else {
            executions.min(trace.most_reads.max(1))
        };
        let rules = [
            (
                trace.holders.contains(link.from),
                "its source does not hold the value yet",
            ),
            (
                !trace.holders.contains(link.to),
                "its target already holds the value",
            ),
            (!self.is_lost(link.to), "its target is lost"),
            (transfer.bytes == value.bytes, "its size is not the value's"),
            (
                transfer.count == count,
                "its count does not follow from the regions' execution counts",
            ),
        ];
        for (_, cause) in rules.iter().filter(|(holds, _)| !holds) {
            let (from, to) = (&problem[link.from].name, &problem[link.to].name);
            let message = format!(
                "transfer {index} of {:?} from {from:?} to {to:?}: {cause}",
                value.name
            );
            self.fault(FaultKind::Transfer, message);
        }
        trace.holders = trace.holders.with(link.to);
        let Some(once) = link.transfer_ns(value.bytes) else {
            return self.fault(
                FaultKind::Cost,
                format!("the time of transfer {index} overflows 64 bits"),
            );
        };
        let predicted = u128::from(once) * u128::from(count);
        let objective = if is_weight {
            self.share_of_one_call(once)
        } else {
            predicted
        };
        self.figure(
            format_args!("predicted_ns of transfer {index}"),
            transfer.predicted_ns,
            predicted,
        );
        self.figure(
            format_args!("objective_ns of transfer {index}"),
            transfer.objective_ns,
            objective,
        );
        self.predicted = self.predicted.saturating_add(predicted);
        self.objective = self.objective.saturating_add(objective);
    }
}
