//! Adds up what a plan holds in each memory at each moment.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::LazyLock;

use smallvec::{SmallVec, smallvec};

use super::replay::Trace;
use super::{Checker, FaultKind};
use crate::{Candidate, Held, MemoryId, Name, Peak, Plan, Value};

/// By its position in the problem.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Owner {
    Value(usize),
    Setup(usize),
    Scratch,
}

/// Room that something takes for a while. It is negative where two values share a buffer.
struct Hold<'a> {
    owner: Owner,
    name: &'a Name,
    moments: Range<usize>,
    bytes: i128,
}

/// Numbers the moments at which memory is counted: the regions, and from version 2 on also the start of the call and
/// each transfer, in the plan's order.
pub(super) struct Moments {
    of_regions: Vec<usize>,
    pub of_transfers: Vec<usize>,
    pub count: usize,
}

impl Moments {
    pub fn of(plan: &Plan) -> Self {
        let regions = plan.problem.regions().len();
        let mut this = Self {
            of_regions: Vec::with_capacity(regions),
            of_transfers: Vec::new(),
            count: 0,
        };
        let mut transfers = plan.transfers[..0].iter().peekable();
        if !plan.problem.is_version_1() {
            transfers = plan.transfers.iter().peekable();
            this.count = 1;
        }
        let first_region = |step: usize| plan.steps.get(step).map_or(regions, |step| step.region.index());
        for region in 0..=regions {
            while transfers
                .next_if(|next| first_region(next.before_step).min(regions) <= region)
                .is_some()
            {
                this.of_transfers.push(this.count);
                this.count += 1;
            }
            if region < regions {
                this.of_regions.push(this.count);
                this.count += 1;
            }
        }
        this
    }

    /// The moments from the first of these regions to the last.
    pub fn of_regions(&self, regions: Range<usize>) -> Range<usize> {
        self.of_regions[regions.start]..self.of_regions[regions.end - 1] + 1
    }

    /// The region that runs at a moment or next after it, or else the last.
    fn region_at(&self, moment: usize) -> Option<usize> {
        let last = self.of_regions.len().checked_sub(1)?;
        Some(self.of_regions.partition_point(|&own| own < moment).min(last))
    }

    pub fn by_region(&self, usage: &[i128]) -> Vec<i128> {
        let mut most = vec![0; self.of_regions.len()];
        for (moment, &bytes) in usage.iter().enumerate() {
            if let Some(region) = self.region_at(moment) {
                most[region] = most[region].max(bytes);
            }
        }
        most
    }
}

impl Checker<'_> {
    pub(super) fn capacity(&mut self, traces: &[Trace]) {
        let problem = self.problem;
        for (position, memory) in problem.memories().iter().enumerate() {
            let Some(capacity) = memory.capacity_bytes else {
                continue;
            };
            let usage = self
                .moments
                .by_region(&self.usage(MemoryId::new(position), traces));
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

    /// The bytes in one memory at each moment.
    pub(super) fn usage(&self, memory: MemoryId, traces: &[Trace]) -> Vec<i128> {
        if self.problem.regions().is_empty() {
            return Vec::new();
        }
        let end = self.moments.count;
        let mut changes = vec![0i128; end + 1];
        for Hold { moments, bytes, .. } in self.holds(memory, traces) {
            changes[moments.start] += bytes;
            changes[moments.end] -= bytes;
        }
        let running_total = |held: &mut i128, change: &i128| {
            *held += change;
            Some(*held)
        };
        changes[..end].iter().scan(0, running_total).collect()
    }

    pub(super) fn peak(&self, memory: MemoryId, traces: &[Trace]) -> Option<Peak> {
        let usage = self.usage(memory, traces);
        let (moment, &bytes) = usage.iter().enumerate().rev().max_by_key(|(_, bytes)| **bytes)?;
        let mut by_owner = BTreeMap::<(Owner, &Name), i128>::new();
        for hold in self.holds(memory, traces) {
            if hold.moments.contains(&moment) {
                *by_owner.entry((hold.owner, hold.name)).or_default() += hold.bytes;
            }
        }
        let saturated = |bytes: i128| bytes.try_into().unwrap_or(u64::MAX);
        let held = by_owner.into_iter().filter(|&(_, bytes)| bytes > 0);
        let mut held: Vec<_> = held
            .map(|((_, name), bytes)| Held {
                name: name.clone(),
                bytes: saturated(bytes),
            })
            .collect();
        held.sort_by_key(|held| Reverse(held.bytes));
        Some(Peak {
            bytes: saturated(bytes),
            region: self.problem.regions()[self.moments.region_at(moment)?]
                .name
                .clone(),
            held,
        })
    }

    fn holds(&self, memory: MemoryId, traces: &[Trace]) -> Vec<Hold<'_>> {
        static SCRATCH: LazyLock<Name> = LazyLock::new(|| "scratch".into());
        let (plan, problem, end) = (self.plan, self.problem, self.moments.count);
        let mut holds = Vec::new();
        let mut hold = |owner, name, moments: Range<usize>, bytes: i128| {
            if !moments.is_empty() && bytes != 0 {
                holds.push(Hold {
                    owner,
                    name,
                    moments,
                    bytes,
                });
            }
        };
        for (position, (value, trace)) in problem.values().iter().zip(traces).enumerate() {
            let lives = self.lives(value, trace, memory);
            for life in &lives {
                hold(
                    Owner::Value(position),
                    &value.name,
                    life.clone(),
                    value.bytes.into(),
                );
            }
            let Some((input, producer)) = value.overwrites.zip(trace.producer) else {
                continue;
            };
            let writer = self.candidate_at(producer);
            let old_lives = self.lives(&problem[input], &traces[input.index()], memory);
            if let Some((new, old)) = lives.first().zip(old_lives.last())
                && writer.reads == memory
                && writer.writes.contains(memory)
            {
                let shared = value.bytes.min(problem[input].bytes);
                hold(
                    Owner::Value(input.index()),
                    &problem[input].name,
                    new.start.max(old.start)..new.end.min(old.end),
                    -i128::from(shared),
                );
            }
        }
        for candidate in plan.steps.iter().map(|step| &problem[step.candidate]) {
            if problem[candidate.device].memory == memory {
                hold(
                    Owner::Scratch,
                    &*SCRATCH,
                    self.moments.of_regions(candidate.regions()),
                    candidate.cost.scratch_bytes.into(),
                );
            }
        }
        for position in plan.setups.iter().map(|paid| paid.setup.index()) {
            if let Some(setup) = problem
                .setups()
                .get(position)
                .filter(|setup| setup.memory == memory)
            {
                hold(
                    Owner::Setup(position),
                    &setup.name,
                    0..end,
                    setup.resident_bytes.into(),
                );
            }
        }
        holds
    }

    fn candidate_at(&self, region: usize) -> &Candidate {
        let (plan, problem) = (self.plan, self.problem);
        let step = plan
            .steps
            .partition_point(|step| problem[step.candidate].regions().end <= region);
        &problem[plan.steps[step].candidate]
    }

    /// When each of a value's copies in one memory takes room there.
    fn lives(&self, value: &Value, trace: &Trace, memory: MemoryId) -> SmallVec<[Range<usize>; 1]> {
        let end = self.moments.count;
        if value.evictable {
            let copies = trace.copies.iter().filter(|copy| copy.memory == memory);
            return copies
                .map(|copy| {
                    if copy.is_kept {
                        0..end
                    } else {
                        copy.moments.clone()
                    }
                })
                .collect();
        }
        if !trace.holders.contains(memory) {
            return SmallVec::new();
        }
        if !value.is_transient() {
            return smallvec![0..end];
        }
        // A step that covers several regions has its outputs from its start, and its inputs to its end.
        let first = trace.producer.map(|region| match self.candidate_at(region) {
            writer if writer.writes.contains(memory) => writer.region.index(),
            _ => region,
        });
        let last = match trace
            .last_reader
            .map(|region| (region, self.candidate_at(region)))
        {
            Some((_, reader)) if reader.reads == memory => reader.regions().end - 1,
            Some((region, _)) => region,
            None => trace.producer.unwrap_or(0),
        };
        let moments = self.moments.of_regions(first.unwrap_or(0)..last + 1);
        let from = if first.is_some() { moments.start } else { 0 };
        smallvec![from..if value.is_output() { end } else { moments.end }]
    }
}
