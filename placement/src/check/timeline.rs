//! Replays a concurrent plan in time. Each step and transfer starts as soon as all of these have ended:
//!
//! - the work before it on its device, or between its two memories and on the devices that its link occupies;
//! - whatever brought its inputs to the memory that it reads;
//! - if it writes a memory that has a capacity, or overwrites an input: the earlier steps that use that memory, and
//!   the earlier transfers out of it of anything but a weight. Its room may be theirs.

use super::{Checker, FaultKind};
use crate::{Candidate, Cost, MemoryId, Plan, Problem, Transfer};

struct Clocks<'a> {
    problem: &'a Problem,
    devices: Vec<u128>,
    /// By source, then target.
    links: Vec<Vec<u128>>,
    /// When the work so far is done with each memory.
    memories: Vec<u128>,
    /// By value, then memory.
    arrivals: Vec<u128>,
    end: u128,
}

struct Timeline {
    steps: Vec<u128>,
    transfers: Vec<Option<u128>>,
    end: u128,
}

impl Checker<'_> {
    /// Checks the stated starts, and puts the schedule's lengths in place of the sums.
    pub(super) fn timeline(&mut self) {
        let plan = self.plan;
        if !self.problem.is_concurrent() {
            let steps = plan.steps.iter().map(|step| step.start_ns);
            if steps
                .chain(plan.transfers.iter().map(|transfer| transfer.start_ns))
                .any(|start| start.is_some())
            {
                let message = "the plan states a start_ns, but its problem is not concurrent".to_owned();
                self.fault(FaultKind::Cost, message);
            }
            return;
        }
        // A transfer that names nothing has no time.
        if self.faults.iter().any(|fault| fault.kind == FaultKind::Transfer) {
            return;
        }
        let expected = Timeline::of(plan, Cost::total_ns);
        for (position, (step, start)) in plan.steps.iter().zip(expected.steps).enumerate() {
            self.start(&format!("step {position}"), step.start_ns, Some(start));
        }
        for (index, (transfer, start)) in plan.transfers.iter().zip(expected.transfers).enumerate() {
            self.start(&format!("transfer {index}"), transfer.start_ns, start);
        }
        self.predicted = expected.end;
        self.risk_adjusted = Timeline::of(plan, Cost::risk_adjusted_ns).end;
    }

    fn start(&mut self, what: &str, stated: Option<u64>, actual: Option<u128>) {
        match (stated, actual) {
            (Some(stated), Some(actual)) => self.figure(format_args!("start_ns of {what}"), stated, actual),
            (None, None) => {}
            (None, Some(_)) => self.fault(FaultKind::Cost, format!("{what} has no start_ns")),
            (Some(_), None) => self.fault(
                FaultKind::Cost,
                format!("{what} has a start_ns, but no warm call makes it"),
            ),
        }
    }
}

impl Timeline {
    fn of(plan: &Plan, time: impl Fn(&Cost) -> Option<u64>) -> Self {
        let problem = &plan.problem;
        let memories = problem.memories().len();
        let mut clocks = Clocks {
            problem,
            devices: vec![0; problem.devices().len()],
            links: vec![vec![0; memories]; memories],
            memories: vec![0; memories],
            arrivals: vec![0; problem.values().len() * memories],
            end: 0,
        };
        let (mut steps, mut transfers) = (Vec::new(), Vec::new());
        let mut pending = plan.transfers.iter().peekable();
        for position in 0..=plan.steps.len() {
            while let Some(transfer) = pending.next_if(|next| next.before_step <= position) {
                transfers.push((transfer.count > 0).then(|| clocks.copy(transfer)));
            }
            if let Some(step) = plan.steps.get(position) {
                let candidate = &problem[step.candidate];
                let once = u128::from(time(&candidate.cost).unwrap_or(u64::MAX));
                steps.push(clocks.run(candidate, once * u128::from(problem[candidate.region].executions)));
            }
        }
        Self {
            steps,
            transfers,
            end: clocks.end,
        }
    }
}

impl Clocks<'_> {
    fn arrival(&mut self, value: usize, memory: MemoryId) -> &mut u128 {
        &mut self.arrivals[value * self.memories.len() + memory.index()]
    }

    fn room_in(&self, memory: MemoryId) -> u128 {
        match self.problem[memory].capacity_bytes {
            Some(_) => self.memories[memory.index()],
            None => 0,
        }
    }

    fn copy(&mut self, transfer: &Transfer) -> u128 {
        let problem = self.problem;
        let (link, from, to) = (
            &problem[transfer.link],
            transfer.from.index(),
            transfer.to.index(),
        );
        let devices = 0..problem.devices().len();
        let occupied = devices.filter(|&device| link.occupies.contains(problem.devices()[device].memory));
        let mut start = self.links[from][to].max(self.room_in(link.to));
        start = start.max(*self.arrival(transfer.value.index(), link.from));
        for device in occupied.clone() {
            start = start.max(self.devices[device]);
        }
        let end = start + u128::from(transfer.predicted_ns);
        for device in occupied {
            self.devices[device] = end;
        }
        self.links[from][to] = end;
        *self.arrival(transfer.value.index(), link.to) = end;
        if !problem[transfer.value].is_weight() {
            self.memories[from] = self.memories[from].max(end);
        }
        self.end = self.end.max(end);
        start
    }

    fn run(&mut self, candidate: &Candidate, duration: u128) -> u128 {
        let problem = self.problem;
        let regions = &problem.regions()[candidate.regions()];
        let outputs = regions.iter().flat_map(|region| &region.outputs);
        let mut written = candidate.writes;
        if candidate.cost.scratch_bytes > 0 {
            written = written.with(problem[candidate.device].memory);
        }
        let mut start = self.devices[candidate.device.index()];
        for input in regions.iter().flat_map(|region| &region.inputs) {
            start = start.max(*self.arrival(input.index(), candidate.reads));
        }
        for memory in written.iter() {
            start = start.max(self.room_in(memory));
        }
        let overwrites = outputs
            .clone()
            .any(|&output| problem[output].overwrites.is_some());
        if overwrites && candidate.writes.contains(candidate.reads) {
            start = start.max(self.memories[candidate.reads.index()]);
        }
        let end = start + duration;
        self.devices[candidate.device.index()] = end;
        for output in outputs {
            for memory in candidate.writes.iter() {
                *self.arrival(output.index(), memory) = end;
            }
        }
        for memory in written.with(candidate.reads).iter() {
            self.memories[memory.index()] = self.memories[memory.index()].max(end);
        }
        self.end = self.end.max(end);
        start
    }
}
