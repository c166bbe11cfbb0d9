//! The list scheduler: takes steps and transfers in the plan's order, and starts each as soon as it can.

use super::Assignment;
use super::copies::Fetch;
use crate::native::assemble::steps_of;
use crate::native::choices::Choice;
use crate::{MemoryId, Problem, ValueId};

pub(super) struct Timeline {
    /// When each step starts.
    pub steps: Vec<u64>,
    /// When each transfer starts, unless it is made only once.
    pub fetches: Vec<Option<u64>>,
    pub end_ns: u64,
}

/// When each thing is next free, or ready.
struct Resources<'p> {
    problem: &'p Problem,
    devices: Vec<u64>,
    links: Vec<u64>,
    /// When all that may free room in each memory has ended.
    memories: Vec<u64>,
    copies: Vec<u64>,
}

impl Timeline {
    pub fn new(
        problem: &Problem,
        assignment: &Assignment,
        fetches: &[Fetch],
        time: impl Fn(&Choice) -> u64,
    ) -> Self {
        let memories = problem.memories().len();
        let mut resources = Resources {
            problem,
            devices: vec![0; problem.devices().len()],
            links: vec![0; memories * memories],
            memories: vec![0; memories],
            copies: vec![0; problem.values().len() * memories],
        };
        let mut steps = Vec::with_capacity(assignment.choices.len());
        let mut starts = Vec::with_capacity(fetches.len());
        let mut fetches = fetches.iter().peekable();
        for choice in steps_of(&assignment.choices) {
            while let Some(fetch) = fetches.next_if(|next| next.position <= choice.first as usize) {
                starts.push(resources.fetch(fetch));
            }
            steps.push(resources.run(choice, time(choice)));
        }
        for fetch in fetches {
            starts.push(resources.fetch(fetch));
        }
        Self {
            steps,
            fetches: starts,
            end_ns: resources
                .devices
                .into_iter()
                .chain(resources.links)
                .max()
                .unwrap_or(0),
        }
    }
}

impl Resources<'_> {
    fn copy(&self, value: ValueId, memory: MemoryId) -> usize {
        value.index() * self.memories.len() + memory.index()
    }

    fn room(&self, memory: MemoryId) -> u64 {
        self.problem[memory]
            .capacity_bytes
            .map_or(0, |_| self.memories[memory.index()])
    }

    fn release(&mut self, memory: MemoryId, end: u64) {
        self.memories[memory.index()] = self.memories[memory.index()].max(end);
    }

    fn fetch(&mut self, fetch: &Fetch) -> Option<u64> {
        if fetch.count == 0 {
            return None;
        }
        let (problem, link) = (self.problem, &self.problem[fetch.link]);
        let pair = link.from.index() * self.memories.len() + link.to.index();
        let is_occupied = |device: usize| link.occupies.contains(problem.devices()[device].memory);
        let occupied = (0..self.devices.len()).filter(|&device| is_occupied(device));
        let ready = self.copies[self.copy(fetch.value, link.from)];
        let start = occupied
            .clone()
            .map(|device| self.devices[device])
            .fold(ready, u64::max);
        let start = start.max(self.links[pair]).max(self.room(link.to));
        let end = start.saturating_add(fetch.total_ns());
        for device in occupied {
            self.devices[device] = end;
        }
        let target = self.copy(fetch.value, link.to);
        self.copies[target] = end;
        self.links[pair] = end;
        if !problem[fetch.value].is_weight() {
            self.release(link.from, end);
        }
        Some(start)
    }

    fn run(&mut self, choice: &Choice, duration_ns: u64) -> u64 {
        let (problem, candidate) = (self.problem, &self.problem[choice.id]);
        let regions = &problem.regions()[candidate.regions()];
        let scratch = (candidate.cost.scratch_bytes > 0).then(|| problem[candidate.device].memory);
        let written = choice.writes.iter().chain(scratch);
        let mut start = written
            .map(|memory| self.room(memory))
            .fold(self.devices[candidate.device.index()], u64::max);
        for region in regions {
            for &input in &region.inputs {
                start = start.max(self.copies[self.copy(input, choice.reads)]);
            }
            let overwrites = region
                .outputs
                .iter()
                .any(|&output| problem[output].overwrites.is_some());
            if overwrites && choice.writes.contains(choice.reads) {
                start = start.max(self.memories[choice.reads.index()]);
            }
        }
        let end = start.saturating_add(duration_ns);
        self.devices[candidate.device.index()] = end;
        for &output in regions.iter().flat_map(|region| &region.outputs) {
            for memory in choice.writes.iter() {
                let copy = self.copy(output, memory);
                self.copies[copy] = end;
            }
        }
        for memory in choice.writes.with(choice.reads).iter().chain(scratch) {
            self.release(memory, end);
        }
        start
    }
}
