//! Exhaustive search over the schedules of a problem with two memories, no loop and no covering candidate. It is
//! written from the manual's rules, and tries every cover, home, copy, second copy, position and order.

use placewise_placement::*;

const DEVICE: MemoryId = MemoryId::new(1);

#[derive(Clone, Copy)]
struct Copy {
    value: ValueId,
    link: Link,
    position: usize,
    is_resident: bool,
}

#[derive(Clone, Copy)]
enum Op<'a> {
    Step(&'a Candidate),
    Copy(Copy),
}

/// The least objective of any valid plan.
pub fn optimum(problem: &Problem) -> Option<u64> {
    let regions = (0..problem.regions().len()).map(RegionId::new);
    let covers = product(regions.map(|region| {
        problem
            .candidates_of(region)
            .iter()
            .map(|&id| &problem[id])
            .collect()
    }));
    let homes = product(values(problem).map(|id| match problem.carried_from(id) {
        Some(_) => vec![Some(MemoryId::HOST), Some(DEVICE)],
        None => vec![None],
    }));
    let mut best = None;
    for (cover, homes) in covers
        .iter()
        .flat_map(|cover| homes.iter().map(move |homes| (cover, homes)))
    {
        let case = Case {
            problem,
            cover,
            homes,
        };
        for copies in product(values(problem).map(|id| case.ways_to_copy(id))) {
            let copies = copies.concat();
            let at = |position| {
                orders(
                    &copies
                        .iter()
                        .copied()
                        .filter(|copy| copy.position == position)
                        .collect::<Vec<_>>(),
                )
            };
            for by_position in product((0..=cover.len()).map(at)) {
                let steps = cover.iter().map(|&step| Some(Op::Step(step))).chain([None]);
                let ops = by_position
                    .iter()
                    .zip(steps)
                    .flat_map(|(copies, step)| copies.iter().map(|&copy| Op::Copy(copy)).chain(step));
                best = best
                    .into_iter()
                    .chain(case.objective(&ops.collect::<Vec<_>>()))
                    .min();
            }
        }
    }
    best
}

fn values(problem: &Problem) -> impl Iterator<Item = ValueId> + use<> {
    (0..problem.values().len()).map(ValueId::new)
}

fn product<T: Clone>(lists: impl Iterator<Item = Vec<T>>) -> Vec<Vec<T>> {
    lists.fold(vec![Vec::new()], |heads, list| {
        let longer = |head: &Vec<T>| {
            list.iter()
                .map(|item| [&head[..], std::slice::from_ref(item)].concat())
                .collect::<Vec<_>>()
        };
        heads.iter().flat_map(longer).collect()
    })
}

fn orders(copies: &[Copy]) -> Vec<Vec<Copy>> {
    let starting_with = |first: usize| {
        let rest = orders(&[&copies[..first], &copies[first + 1..]].concat());
        rest.into_iter()
            .map(move |rest| [&copies[first..=first], &rest].concat())
    };
    if copies.is_empty() {
        vec![Vec::new()]
    } else {
        (0..copies.len()).flat_map(starting_with).collect()
    }
}

struct Case<'a> {
    problem: &'a Problem,
    cover: &'a [&'a Candidate],
    homes: &'a [Option<MemoryId>],
}

/// One copy of a value, from its making to its last use, in moments. Moment 0 is the start, and op `i` is `i + 1`.
struct Life {
    memory: MemoryId,
    first: usize,
    last: usize,
    is_kept: bool,
    is_used: bool,
}

impl Case<'_> {
    fn share(&self, one_off_ns: u64) -> u64 {
        self.problem
            .expected_calls()
            .map_or(0, |calls| one_off_ns / calls)
    }

    /// The lists of up to two copies that are valid by themselves.
    fn ways_to_copy(&self, id: ValueId) -> Vec<Vec<Copy>> {
        let value = &self.problem[id];
        let is_weight = value.lifetime == Lifetime::Weight;
        let mut singles = Vec::new();
        for &link in self
            .problem
            .links()
            .iter()
            .filter(|link| is_weight || !link.weights_only)
        {
            for position in 0..=self.cover.len() {
                let modes = [false, true]
                    .into_iter()
                    .filter(|&is_resident| is_resident == is_weight || is_weight && value.evictable);
                singles.extend(modes.map(|is_resident| Copy {
                    value: id,
                    link,
                    position,
                    is_resident,
                }));
            }
        }
        let mut ways: Vec<Vec<Copy>> = singles
            .iter()
            .map(|&copy| vec![copy])
            .chain([Vec::new()])
            .collect();
        for first in singles
            .iter()
            .filter(|first| value.evictable && !first.is_resident)
        {
            let seconds = singles
                .iter()
                .filter(|second| second.position >= first.position && !second.is_resident);
            ways.extend(seconds.map(|&second| vec![*first, second]));
        }
        ways.retain(|copies| {
            let mut ops: Vec<_> = self.cover.iter().map(|&step| Op::Step(step)).collect();
            copies
                .iter()
                .rev()
                .for_each(|&copy| ops.insert(copy.position, Op::Copy(copy)));
            self.lives(id, &ops).is_some()
        });
        ways
    }

    /// `None` if the value is ever missing, or is copied where it may not be or for nothing.
    fn lives(&self, id: ValueId, ops: &[Op<'_>]) -> Option<Vec<Life>> {
        let (problem, value) = (self.problem, &self.problem[id]);
        let is_transient = value.lifetime == Lifetime::Transient;
        let original = |memory, moment| Life {
            memory,
            first: moment,
            last: moment,
            is_kept: !is_transient,
            is_used: true,
        };
        let starts_in = self.homes[id.index()].map_or(value.starts_in, MemorySet::from);
        let mut lives: Vec<_> = starts_in.iter().map(|memory| original(memory, 0)).collect();
        let read = |lives: &mut Vec<Life>, memory, moment| {
            let life = lives.iter_mut().rfind(|life| life.memory == memory)?;
            (life.last, life.is_used) = (moment, true);
            Some(())
        };
        let (mut made, mut last_read) = (0, None);
        for (op, moment) in ops.iter().zip(1..) {
            match *op {
                Op::Step(step) if problem[step.region].inputs.contains(&id) => {
                    read(&mut lives, step.reads, moment)?;
                    last_read = Some(moment);
                }
                Op::Step(step) if problem[step.region].outputs.contains(&id) => {
                    lives.extend(step.writes.iter().map(|memory| original(memory, moment)));
                    made = moment;
                }
                Op::Copy(copy) if copy.value == id => {
                    read(&mut lives, copy.link.from, moment)?;
                    if lives
                        .iter()
                        .any(|life| life.memory == copy.link.to && (life.is_kept || !value.evictable))
                    {
                        return None;
                    }
                    lives.push(Life {
                        is_kept: copy.is_resident,
                        is_used: false,
                        ..original(copy.link.to, moment)
                    });
                }
                _ => {}
            }
        }
        let home = value.carried_to.and_then(|input| self.homes[input.index()]);
        for memory in value.ends_in.iter().chain(home) {
            read(&mut lives, memory, ops.len())?;
            last_read = Some(ops.len());
        }
        let first_step = ops.iter().position(|op| matches!(op, Op::Step(_)))? + 1;
        for life in &mut lives {
            if life.is_kept || !(value.evictable || is_transient) {
                (life.first, life.last) = (0, ops.len());
            } else if !value.evictable {
                (life.first, life.last) = (made, last_read.unwrap_or(made.max(first_step)));
            }
        }
        lives.iter().all(|life| life.is_used).then_some(lives)
    }

    fn fits(&self, ops: &[Op<'_>]) -> Option<()> {
        let problem = self.problem;
        let lives: Vec<_> = values(problem)
            .map(|id| self.lives(id, ops))
            .collect::<Option<_>>()?;
        let capacity = problem[DEVICE].capacity_bytes.unwrap_or(u64::MAX);
        for moment in 0..=ops.len() {
            let is_here = |life: &Life| life.memory == DEVICE && (life.first..=life.last).contains(&moment);
            let mut bytes = match moment.checked_sub(1).map(|op| ops[op]) {
                Some(Op::Step(step)) if problem[step.device].memory == DEVICE => step.cost.scratch_bytes,
                _ => 0,
            };
            for (id, own) in values(problem)
                .zip(&lives)
                .filter(|(_, own)| own.iter().any(is_here))
            {
                let on_device = |life: &&Life| life.memory == DEVICE;
                let shared = problem[id].overwrites.filter(|input| {
                    let writer = self.cover[problem.producer(id).unwrap().index()];
                    let (new, old) = (
                        own.iter().find(on_device),
                        lives[input.index()].iter().rfind(on_device),
                    );
                    writer.reads == DEVICE
                        && writer.writes.contains(DEVICE)
                        && new.is_some_and(is_here)
                        && old.is_some_and(is_here)
                });
                bytes += problem[id]
                    .bytes
                    .saturating_sub(shared.map_or(0, |input| problem[input].bytes));
            }
            (bytes <= capacity).then_some(())?;
        }
        Some(())
    }

    fn objective(&self, ops: &[Op<'_>]) -> Option<u64> {
        self.fits(ops)?;
        let problem = self.problem;
        let mut one_off_ns = 0;
        for (id, home) in values(problem).zip(self.homes) {
            if let Some(home) = home.filter(|&home| !problem[id].starts_in.contains(home)) {
                let links = problem
                    .links()
                    .iter()
                    .filter(|link| link.to == home && !link.weights_only);
                one_off_ns += self.share(
                    links
                        .filter_map(|link| link.transfer_ns(problem[id].bytes))
                        .min()?,
                );
            }
        }
        let mut ends: Vec<(Op<'_>, u64)> = Vec::new();
        for &op in ops {
            let duration_ns = match op {
                Op::Step(step) => step.cost.risk_adjusted_ns()?,
                Op::Copy(copy) => copy.link.transfer_ns(problem[copy.value].bytes)?,
            };
            if matches!(op, Op::Copy(copy) if copy.is_resident) {
                one_off_ns += self.share(duration_ns);
                continue;
            }
            let before = ends.iter().filter(|&&(earlier, _)| self.must_follow(op, earlier));
            ends.push((op, before.map(|&(_, end)| end).max().unwrap_or(0) + duration_ns));
        }
        Some(one_off_ns + ends.iter().map(|&(_, end)| end).max().unwrap_or(0))
    }

    fn must_follow(&self, op: Op<'_>, earlier: Op<'_>) -> bool {
        let problem = self.problem;
        let keeps_busy = |op, device: usize| match op {
            Op::Step(step) => step.device.index() == device,
            Op::Copy(copy) => copy.link.occupies.contains(problem.devices()[device].memory),
        };
        let has_scratch_in =
            |step: &Candidate, memory| step.cost.scratch_bytes > 0 && problem[step.device].memory == memory;
        let delivers = |value, memory| match earlier {
            Op::Step(step) => problem[step.region].outputs.contains(&value) && step.writes.contains(memory),
            Op::Copy(copy) => copy.value == value && copy.link.to == memory,
        };
        let may_free = |memory| match earlier {
            Op::Step(step) => step.writes.with(step.reads).contains(memory) || has_scratch_in(step, memory),
            Op::Copy(copy) => copy.link.from == memory && problem[copy.value].lifetime != Lifetime::Weight,
        };
        let takes_room = problem[DEVICE].capacity_bytes.is_some() && may_free(DEVICE);
        let is_needed = match op {
            Op::Step(step) => {
                let region = &problem[step.region];
                let overwrites = step.writes.contains(step.reads)
                    && region.outputs.iter().any(|&id| problem[id].overwrites.is_some());
                region.inputs.iter().any(|&input| delivers(input, step.reads))
                    || takes_room && (step.writes.contains(DEVICE) || has_scratch_in(step, DEVICE))
                    || overwrites && may_free(step.reads)
            }
            Op::Copy(copy) => {
                delivers(copy.value, copy.link.from)
                    || takes_room && copy.link.to == DEVICE
                    || matches!(earlier, Op::Copy(other) if other.link.to == copy.link.to)
            }
        };
        !problem.is_concurrent()
            || is_needed
            || (0..problem.devices().len())
                .any(|device| keeps_busy(op, device) && keeps_busy(earlier, device))
    }
}
