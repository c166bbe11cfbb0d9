//! Fits an assignment's copies into memory: evicts where a memory overflows, and then prefetches into what is free.

use std::borrow::Cow;
use std::ops::Range;

use ordered_float::OrderedFloat;
use rustc_hash::FxHashMap;

use super::copies::{self, Copies, Gap};
use super::{Assignment, Scheduler};
use crate::native::assemble::{self, steps_of};
use crate::{MemoryId, ValueId};

pub(super) struct Layout<'a> {
    scheduler: &'a Scheduler<'a>,
    assignment: &'a Assignment,
    /// For each value.
    pub copies: Cow<'a, [Copies]>,
    /// For each memory that is bounded, its free bytes at each slot. They are negative where it overflows.
    free: Vec<Vec<i128>>,
    /// The work that evicting and prefetching took.
    pub work: usize,
}

impl<'a> Layout<'a> {
    /// `copies` are those of [`copies::place_all`].
    pub fn new(scheduler: &'a Scheduler<'a>, assignment: &'a Assignment, copies: Cow<'a, [Copies]>) -> Self {
        let mut layout = Self::unchanged(scheduler, assignment, copies);
        if !scheduler.problem.is_version_1() {
            layout.evict();
            layout.prefetch();
        }
        layout
    }

    /// With nothing evicted, and nothing prefetched into a bounded memory.
    pub fn unchanged(
        scheduler: &'a Scheduler<'a>,
        assignment: &'a Assignment,
        copies: Cow<'a, [Copies]>,
    ) -> Self {
        let mut layout = Self {
            scheduler,
            assignment,
            copies,
            free: Vec::new(),
            work: 0,
        };
        layout.count();
        layout
    }

    pub fn excess_bytes(&self) -> u128 {
        let least = self.free.iter().filter_map(|free| free.iter().min());
        least.map(|&bytes| bytes.min(0).unsigned_abs()).sum()
    }

    /// The least that a bounded memory has free, not counting the copies of the weights that can stream.
    pub fn room_for_weights(&self, memory: MemoryId) -> i128 {
        let mut free = self.free[memory.index()].clone();
        for &id in &self.scheduler.streamable {
            let fetched = self.copies[id.index()]
                .iter()
                .filter(|copy| copy.memory == memory && copy.fetch.is_some());
            for copy in fetched {
                take(
                    &mut free,
                    copy.slots.clone(),
                    -i128::from(self.scheduler.problem[id].bytes),
                );
            }
        }
        free.into_iter().min().unwrap_or(0)
    }

    fn count(&mut self) {
        let (problem, choices) = (self.scheduler.problem, &self.assignment.choices);
        let (bounded, slots) = (self.scheduler.memories.bounded, choices.len() + 2);
        let mut changes = vec![Vec::new(); problem.memories().len()];
        if bounded.is_empty() || choices.is_empty() {
            self.free = changes;
            return;
        }
        for memory in bounded.iter() {
            changes[memory.index()] = vec![0i128; slots + 1];
        }
        let mut hold = |memory: MemoryId, slots: Range<usize>, bytes: i128| {
            if bounded.contains(memory) && !slots.is_empty() {
                changes[memory.index()][slots.start] += bytes;
                changes[memory.index()][slots.end] -= bytes;
            }
        };
        for (id, copies) in (0..).map(ValueId::new).zip(&*self.copies) {
            for copy in copies {
                hold(copy.memory, copy.slots.clone(), problem[id].bytes.into());
            }
            if let Some((memory, slots, bytes)) = self.shared_with_input(id) {
                hold(memory, slots, -i128::from(bytes));
            }
        }
        for choice in steps_of(choices) {
            let candidate = &problem[choice.id];
            let slots = choice.first as usize + 1..choice.end as usize + 1;
            hold(
                problem[candidate.device].memory,
                slots,
                candidate.cost.scratch_bytes.into(),
            );
        }
        for setup in assemble::setups(problem, choices)
            .iter()
            .map(|paid| &problem[paid.setup])
        {
            hold(setup.memory, 0..slots, setup.resident_bytes.into());
        }
        for (changes, memory) in changes.iter_mut().zip(problem.memories()) {
            changes.pop();
            let mut free = i128::from(memory.capacity_bytes.unwrap_or(0));
            for change in changes {
                free -= *change;
                *change = free;
            }
        }
        self.free = changes;
    }

    /// Where, when and in how many bytes a value lies in the buffer of the input that it overwrites.
    fn shared_with_input(&self, id: ValueId) -> Option<(MemoryId, Range<usize>, u64)> {
        let problem = self.scheduler.problem;
        let (input, memory) = (
            problem[id].overwrites?,
            self.assignment.choices[problem.producer(id)?.index()].reads,
        );
        let new = self.copies[id.index()]
            .iter()
            .find(|copy| copy.memory == memory && copy.fetch.is_none())?;
        let old = self.copies[input.index()]
            .iter()
            .rfind(|copy| copy.memory == memory)?;
        let slots = new.slots.start.max(old.slots.start)..new.slots.end.min(old.slots.end);
        Some((memory, slots, problem[id].bytes.min(problem[input].bytes)))
    }

    /// Goes through the overflowing slots of each device's memory, until one cannot be mended.
    fn evict(&mut self) {
        let mut gaps = FxHashMap::<ValueId, Vec<Gap>>::default();
        for memory in self
            .scheduler
            .memories
            .bounded
            .minus(MemoryId::HOST.into())
            .iter()
        {
            let mut from = 0;
            while let Some(offset) = self.free[memory.index()][from..]
                .iter()
                .position(|&free| free < 0)
            {
                from += offset;
                let gap = Gap { memory, slot: from };
                let Some(victim) = self.victim(gap, &gaps) else {
                    break;
                };
                let gaps = gaps.entry(victim).or_default();
                gaps.push(gap);
                if let Some(copies) = copies::place(self.scheduler, self.assignment, victim, gaps) {
                    self.copies.to_mut()[victim.index()] = copies;
                    self.count();
                }
                self.work += self.scheduler.work / 2;
            }
        }
    }

    /// As Belady's rule does, takes the value whose next use is furthest away. One that is larger than need be counts
    /// for less, since all of it must be copied.
    fn victim(&self, gap: Gap, tried: &FxHashMap<ValueId, Vec<Gap>>) -> Option<ValueId> {
        let (problem, choices) = (self.scheduler.problem, &self.assignment.choices);
        let excess = -self.free[gap.memory.index()][gap.slot] as f64;
        let merit = |id: ValueId| {
            let is_here = |copy: &&copies::Copy| copy.memory == gap.memory && copy.slots.contains(&gap.slot);
            let copy = self.copies[id.index()].iter().find(is_here)?;
            let value = &problem[id];
            let can_go = value.is_transient() || copy.fetch.is_some_and(|fetch| fetch.count > 0);
            let is_tried = |gaps: &Vec<Gap>| {
                gaps.iter()
                    .any(|old| (old.memory, old.slot) == (gap.memory, gap.slot))
            };
            let is_being_made = problem
                .producer(id)
                .is_some_and(|region| gap.slot <= choices[region.index()].end as usize);
            if !value.evictable
                || value.bytes == 0
                || !can_go
                || is_being_made
                || tried.get(&id).is_some_and(is_tried)
            {
                return None;
            }
            let mut readers = problem.readers(id).iter().map(|region| &choices[region.index()]);
            let next = readers.find(|reader| reader.reads == gap.memory && reader.end as usize >= gap.slot);
            let next_use = next.map_or(copy.slots.end - 1, |reader| reader.first as usize + 1);
            (next_use > gap.slot)
                .then(|| (next_use - gap.slot) as f64 * (excess / value.bytes as f64).min(1.0))
        };
        let merits = (0..self.copies.len())
            .map(ValueId::new)
            .filter_map(|id| Some((id, merit(id)?)));
        merits
            .max_by_key(|&(_, merit)| OrderedFloat(merit))
            .map(|(id, _)| id)
    }

    /// In the order of need, starts each prefetch as early as there is room for its copy.
    fn prefetch(&mut self) {
        let (problem, choices) = (self.scheduler.problem, &self.assignment.choices);
        let mut late = Vec::new();
        for copies in &*self.copies {
            for (index, copy) in copies.iter().enumerate() {
                let can_move = |fetch: &copies::Fetch| fetch.is_prefetch && fetch.position > fetch.earliest;
                late.extend(copy.fetch.filter(can_move).map(|fetch| (fetch, index)));
            }
        }
        late.sort_by_key(|(fetch, _)| fetch.position);
        // An input that overtook one that is needed sooner would hold that one up on their link.
        let mut latest_input = vec![0; problem.memories().len()];
        for (fetch, index) in late {
            let copy = &mut self.copies.to_mut()[fetch.value.index()][index];
            let (bytes, memory) = (i128::from(problem[fetch.value].bytes), copy.memory.index());
            let is_input = problem.producer(fetch.value).is_none();
            let earliest = if is_input {
                fetch.earliest.max(latest_input[memory])
            } else {
                fetch.earliest
            };
            let (free, mut position) = (&mut self.free[memory], fetch.position);
            while position > earliest {
                let before = choices[position - 1].first as usize;
                if free[before + 1..position + 1].iter().any(|&free| free < bytes) {
                    break;
                }
                position = before;
            }
            take(free, position + 1..fetch.position + 1, bytes);
            self.work += 6 * (fetch.position - position);
            copy.slots.start = position + 1;
            copy.fetch = Some(copies::Fetch { position, ..fetch });
            if is_input {
                latest_input[memory] = position;
            }
        }
    }
}

fn take(free: &mut [i128], slots: Range<usize>, bytes: i128) {
    for free in &mut free[slots] {
        *free -= bytes;
    }
}
