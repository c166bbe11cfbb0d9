//! The copies of one value under an assignment: where each comes from, and when it takes memory.
//!
//! A *position* lies before the region of that index, and always between two steps. A *slot* is a time at which memory
//! is counted: 0 is the start of the call, `r + 1` is region `r`, and the last is the end of the call.

use std::ops::Range;

use smallvec::SmallVec;

use super::{Assignment, Scheduler};
use crate::native::routes::{can_carry, copies_in_a_call};
use crate::{Link, LinkId, MemoryId, MemorySet, Problem, ValueId};

/// In the order that they are made.
pub(super) type Copies = SmallVec<[Copy; 2]>;

#[derive(Clone)]
pub(super) struct Copy {
    pub memory: MemoryId,
    pub slots: Range<usize>,
    /// `None` for one that the value starts as, or is written as.
    pub fetch: Option<Fetch>,
}

#[derive(Clone, Copy)]
pub(super) struct Fetch {
    pub value: ValueId,
    pub link: LinkId,
    pub once_ns: u64,
    pub count: u64,
    pub position: usize,
    /// The position of the step that wants it.
    pub needed_at: usize,
    /// The first position at which its source is there, and the copy that it replaces is gone.
    pub earliest: usize,
    /// Whether to start it before it is needed, as far as memory allows.
    pub is_prefetch: bool,
    /// Whether it comes before the other transfers at its position, so that they can have its source's room.
    pub goes_first: bool,
}

/// A slot at which a memory must not hold an evictable value.
#[derive(Clone, Copy)]
pub(super) struct Gap {
    pub memory: MemoryId,
    pub slot: usize,
}

/// The last copy of a route.
#[derive(Clone, Copy)]
pub(super) struct Hop {
    pub link: LinkId,
    pub once_ns: u64,
}

struct Placer<'a> {
    scheduler: &'a Scheduler<'a>,
    assignment: &'a Assignment,
    id: ValueId,
    gaps: &'a [Gap],
    /// The position at which the value first exists.
    made_at: usize,
    copies: Copies,
}

impl Fetch {
    pub fn total_ns(&self) -> u64 {
        self.once_ns.saturating_mul(self.count)
    }
}

/// Each value's copies, with none evicted. One into a bounded memory is made just before its first use.
pub(super) fn place_all(scheduler: &Scheduler<'_>, assignment: &Assignment) -> Option<Vec<Copies>> {
    let values = (0..scheduler.problem.values().len()).map(ValueId::new);
    values.map(|id| place(scheduler, assignment, id, &[])).collect()
}

/// `None` if no links take the value to where it is needed.
pub(super) fn place(
    scheduler: &Scheduler<'_>,
    assignment: &Assignment,
    id: ValueId,
    gaps: &[Gap],
) -> Option<Copies> {
    let (problem, regions) = (scheduler.problem, assignment.choices.len());
    let (value, writer) = (
        &problem[id],
        problem
            .producer(id)
            .map(|region| &assignment.choices[region.index()]),
    );
    let (origins, slots) = match writer {
        Some(writer) if writer.keeps_inside(problem, id) => return Some(Copies::new()),
        Some(writer) => (writer.writes, writer.first as usize + 1..writer.end as usize + 1),
        None if problem.carried_from(id).is_some() => (assignment.homes[id.index()].into(), 0..1),
        None => (value.starts_in.intersection(scheduler.memories.working), 0..1),
    };
    let original = |memory| Copy {
        memory,
        slots: slots.clone(),
        fetch: None,
    };
    let mut placer = Placer {
        scheduler,
        assignment,
        id,
        gaps,
        made_at: slots.end - 1,
        copies: origins.iter().map(original).collect(),
    };
    // What is evicted waits on the host, unless an original stays anyway.
    if !gaps.is_empty() && value.is_transient() {
        placer.provide(MemoryId::HOST, placer.made_at..placer.made_at)?;
    }
    for reader in problem
        .readers(id)
        .iter()
        .map(|region| &assignment.choices[region.index()])
    {
        if !reader.need(problem, id).is_empty() {
            placer.provide(reader.reads, reader.first as usize..reader.end as usize)?;
        }
    }
    let home = value.carried_to.map(|input| assignment.homes[input.index()]);
    for memory in value.ends_in.iter().chain(home) {
        placer.provide(memory, regions..regions + 1)?;
    }
    Some(placer.finish())
}

/// The links of the cheapest route to a memory from any of `sources`, the last first. A link that keeps devices from
/// their work counts once more for each memory that it occupies.
pub(super) fn route(
    scheduler: &Scheduler<'_>,
    id: ValueId,
    sources: MemorySet,
    to: MemoryId,
) -> Option<SmallVec<[Hop; 2]>> {
    let (problem, value) = (scheduler.problem, &scheduler.problem[id]);
    let mut costs = [u128::MAX; Problem::MAX_MEMORIES];
    let mut hops = [None::<Hop>; Problem::MAX_MEMORIES];
    for memory in sources.iter() {
        costs[memory.index()] = 0;
    }
    let mut changed = sources;
    while !changed.is_empty() {
        let from = std::mem::take(&mut changed);
        for (position, link) in problem.links().iter().enumerate() {
            let is_useful = from.contains(link.from) && link.from != to && !sources.contains(link.to);
            if !is_useful || !can_carry(link, value, scheduler.memories.working) {
                continue;
            }
            let once_ns = link.transfer_ns(value.bytes).unwrap_or(u64::MAX);
            let occupied = if problem.is_concurrent() {
                link.occupies.iter().count()
            } else {
                0
            };
            let cost = costs[link.from.index()] + u128::from(once_ns) * (1 + occupied as u128);
            if cost < costs[link.to.index()] {
                costs[link.to.index()] = cost;
                hops[link.to.index()] = Some(Hop {
                    link: LinkId::new(position),
                    once_ns,
                });
                changed = changed.with(link.to);
            }
        }
    }
    let hops = std::iter::successors(hops[to.index()], |hop| hops[problem[hop.link].from.index()]);
    (costs[to.index()] < u128::MAX).then(|| hops.collect())
}

impl Placer<'_> {
    /// The latest copy in a memory, if no gap parts it from a position.
    fn usable(&self, memory: MemoryId, position: usize) -> Option<usize> {
        let index = self.copies.iter().rposition(|copy| copy.memory == memory)?;
        let between = self.copies[index].slots.end..position + 1;
        let is_evicted = self
            .gaps
            .iter()
            .any(|gap| gap.memory == memory && between.contains(&gap.slot));
        (!is_evicted || self.stays(&self.copies[index])).then_some(index)
    }

    /// Whether a copy is held from call to call.
    fn stays(&self, copy: &Copy) -> bool {
        !self.scheduler.problem[self.id].is_transient() && copy.fetch.is_none_or(|fetch| fetch.count == 0)
    }

    /// Has a memory hold the value during some regions.
    fn provide(&mut self, memory: MemoryId, regions: Range<usize>) -> Option<()> {
        if self.usable(memory, regions.start).is_none() {
            let holders = self.copies.iter().map(|copy| copy.memory);
            let sources = holders
                .filter(|&holder| self.usable(holder, regions.start).is_some())
                .collect();
            for &hop in route(self.scheduler, self.id, sources, memory)?.iter().rev() {
                self.fetch(hop, regions.start);
            }
        }
        let copy = self.copies.iter_mut().rfind(|copy| copy.memory == memory)?;
        copy.slots.end = copy.slots.end.max(regions.end + 1);
        Some(())
    }

    fn fetch(&mut self, hop: Hop, needed_at: usize) {
        let (problem, bounded) = (self.scheduler.problem, self.scheduler.memories.bounded);
        let (value, link) = (&problem[self.id], &problem[hop.link]);
        let latest = |memory| self.copies.iter().rposition(|copy| copy.memory == memory);
        let source = latest(link.from).expect("a route starts at a copy");
        let source_fetch = self.copies[source].fetch;
        let replaced_at = latest(link.to).map_or(0, |replaced| self.position_after(&self.copies[replaced]));
        let earliest = source_fetch
            .map_or(self.made_at, |fetch| fetch.position)
            .max(replaced_at)
            .min(needed_at);
        let count = copies_in_a_call(problem, self.id, self.assignment.streamed[self.id.index()]);
        let is_prefetch = count > 0 && problem.is_concurrent() && self.delays_nothing(link);
        let frees_memory = count > 0 && value.evictable && bounded.contains(link.from);
        let has_room = !value.evictable || !bounded.contains(link.to);
        let position = if has_room && (is_prefetch || frees_memory) {
            earliest
        } else {
            needed_at
        };
        let goes_first =
            frees_memory && has_room && source_fetch.is_none_or(|fetch| fetch.position < position);
        let source = &mut self.copies[source];
        source.slots.end = source.slots.end.max(position + if goes_first { 1 } else { 2 });
        self.copies.push(Copy {
            memory: link.to,
            slots: position + 1..position + 2,
            fetch: Some(Fetch {
                value: self.id,
                link: hop.link,
                once_ns: hop.once_ns,
                count,
                position,
                needed_at,
                earliest,
                is_prefetch,
                goes_first,
            }),
        });
    }

    /// The first position after a copy's last slot.
    fn position_after(&self, copy: &Copy) -> usize {
        let last_region = copy
            .slots
            .end
            .checked_sub(2)
            .and_then(|region| self.assignment.choices.get(region));
        last_region.map_or(copy.slots.end - 1, |choice| choice.end as usize)
    }

    /// Whether an early copy over this link makes no device wait for another.
    fn delays_nothing(&self, link: &Link) -> bool {
        let problem = self.scheduler.problem;
        problem.producer(self.id).is_none_or(|region| {
            let writer = problem[self.assignment.choices[region.index()].id].device;
            link.occupies.minus(problem[writer].memory.into()).is_empty()
        })
    }

    /// Widens the copies that are not dropped after use.
    fn finish(mut self) -> Copies {
        let (problem, choices) = (self.scheduler.problem, &self.assignment.choices);
        let (value, end) = (&problem[self.id], choices.len() + 2);
        let producer = problem.producer(self.id).map(|region| region.index());
        let last_reader = problem.readers(self.id).last().map(|region| region.index());
        for index in 0..self.copies.len() {
            let memory = self.copies[index].memory;
            if self.stays(&self.copies[index]) || !(value.evictable || value.is_transient()) {
                self.copies[index].slots = 0..end;
            } else if !value.evictable {
                let from = match producer {
                    Some(region) if choices[region].writes.contains(memory) => {
                        choices[region].first as usize + 1
                    }
                    Some(region) => region + 1,
                    None => 0,
                };
                let until = match last_reader {
                    _ if value.is_output() => end,
                    Some(region) if choices[region].reads == memory => choices[region].end as usize + 1,
                    _ => last_reader.or(producer).unwrap_or(0) + 2,
                };
                self.copies[index].slots = from..until;
            }
        }
        self.copies
    }
}
