//! Follows a plan's steps and transfers in order, tracking which memories hold each value.

use std::ops::Range;

use super::{Checker, FaultKind};
use crate::{MemoryId, MemorySet, Transfer, ValueId};

/// What became of one value in a replay.
#[derive(Clone, Default)]
pub(super) struct Trace {
    pub holders: MemorySet,
    pub producer: Option<usize>,
    pub last_reader: Option<usize>,
    /// The execution count of its busiest reader.
    most_reads: u64,
    /// For a weight that has been copied, whether that happens on every call.
    is_streamed: Option<bool>,
    /// In the order that they were made. Version 1 has no use for them.
    pub copies: Vec<TracedCopy>,
}

#[derive(Clone)]
pub(super) struct TracedCopy {
    pub memory: MemoryId,
    /// From its making to its last use.
    pub moments: Range<usize>,
    /// Whether it stays from call to call.
    pub is_kept: bool,
    /// The transfer that made it, until something uses it.
    unused_transfer: Option<usize>,
}

impl Trace {
    fn start_in(&mut self, memories: MemorySet, moments: Option<Range<usize>>, is_kept: bool) {
        self.holders = memories;
        if let Some(moments) = moments {
            self.copies.extend(memories.iter().map(|memory| TracedCopy {
                memory,
                moments: moments.clone(),
                is_kept,
                unused_transfer: None,
            }));
        }
    }

    /// Keeps the latest copy in a memory until a moment has passed.
    fn use_until(&mut self, memory: MemoryId, end: usize) {
        if let Some(copy) = self.copies.iter_mut().rfind(|copy| copy.memory == memory) {
            copy.moments.end = copy.moments.end.max(end);
            copy.unused_transfer = None;
        }
    }
}

impl Checker<'_> {
    pub(super) fn replay(&mut self) -> Vec<Trace> {
        let plan = self.plan;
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
        self.finish(&mut traces);
        traces
    }

    fn finish(&mut self, traces: &mut [Trace]) {
        let problem = self.problem;
        for (value, trace) in problem.values().iter().zip(traces) {
            let home = value.carried_to.and_then(|input| self.home_of(input));
            for memory in value.ends_in.iter().chain(home) {
                trace.use_until(memory, self.moments.count);
                if !trace.holders.contains(memory) {
                    let message = format!(
                        "the output {:?} does not end in {:?}",
                        value.name, problem[memory].name
                    );
                    self.fault(FaultKind::MissingValue, message);
                }
            }
            for index in trace.copies.iter().filter_map(|copy| copy.unused_transfer) {
                let message = format!(
                    "transfer {index} of {:?} makes a copy that nothing uses",
                    value.name
                );
                self.fault(FaultKind::Transfer, message);
            }
        }
    }

    fn starting_traces(&self) -> Vec<Trace> {
        let problem = self.problem;
        let mut traces = vec![Trace::default(); problem.values().len()];
        for (id, trace) in (0..).map(ValueId::new).zip(&mut traces) {
            let starts_in = self.home_of(id).map_or(problem[id].starts_in, MemorySet::from);
            let surviving = starts_in.iter().filter(|&memory| !self.is_lost(memory)).collect();
            trace.start_in(
                surviving,
                (!problem.is_version_1()).then_some(0..1),
                !problem[id].is_transient(),
            );
        }
        for (position, region) in problem.regions().iter().enumerate() {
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
        let moments = self.moments.of_regions(covered.clone());
        let is_inside = |region: Option<usize>| region.is_some_and(|region| covered.contains(&region));
        for region in &problem.regions()[covered.clone()] {
            for &input in &region.inputs {
                let trace = &mut traces[input.index()];
                trace.use_until(candidate.reads, moments.end);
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
                let stays_inside = is_inside(trace.last_reader) && !value.is_output() && value.is_transient();
                if !stays_inside {
                    let moments = (!problem.is_version_1()).then(|| moments.clone());
                    trace.start_in(candidate.writes, moments, !value.is_transient());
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
        let is_resident = value.is_weight() && !(value.evictable && transfer.count > 0);
        let count = match trace
            .producer
            .map_or(1, |region| problem.regions()[region].executions)
        {
            _ if is_resident => 0,
            _ if value.evictable => trace.most_reads.max(1),
            executions => executions.min(trace.most_reads.max(1)),
        };
        let stays = |copy: &TracedCopy| copy.memory == link.to && copy.is_kept;
        let may_have_gone = value.evictable && !trace.copies.iter().any(stays);
        let rules = [
            (
                trace.holders.contains(link.from),
                "its source does not hold the value yet",
            ),
            (
                !trace.holders.contains(link.to) || may_have_gone,
                "its target already holds the value",
            ),
            (!self.is_lost(link.to), "its target is lost"),
            (
                value.is_weight() || !link.weights_only,
                "its link carries only weights",
            ),
            (
                *trace.is_streamed.get_or_insert(!is_resident) != is_resident,
                "a weight's copies are all resident, or all streamed",
            ),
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
        if let Some(&moment) = self.moments.of_transfers.get(index) {
            trace.use_until(link.from, moment + 1);
            trace.copies.push(TracedCopy {
                memory: link.to,
                moments: moment..moment + 1,
                is_kept: is_resident,
                unused_transfer: Some(index),
            });
        }
        match link.transfer_ns(value.bytes) {
            Some(once) => self.transfer_figures(index, once, count),
            None => self.fault(
                FaultKind::Cost,
                format!("the time of transfer {index} overflows 64 bits"),
            ),
        }
    }

    fn transfer_figures(&mut self, index: usize, once: u64, count: u64) {
        let transfer = &self.plan.transfers[index];
        let predicted = u128::from(once) * u128::from(count);
        let one_off = if count == 0 {
            self.share_of_one_call(once)
        } else {
            0
        };
        self.figure(
            format_args!("predicted_ns of transfer {index}"),
            transfer.predicted_ns,
            predicted,
        );
        self.figure(
            format_args!("objective_ns of transfer {index}"),
            transfer.objective_ns,
            predicted + one_off,
        );
        self.predicted = self.predicted.saturating_add(predicted);
        self.risk_adjusted = self.risk_adjusted.saturating_add(predicted);
        self.one_off += one_off;
    }
}
