//! Exhaustive search, written from the manual's rules and sharing nothing with the solver or the checker.

use placewise_placement::*;

/// The least objective of any valid plan.
pub fn optimum(problem: &Problem) -> Option<u64> {
    best_cover(problem, &mut Vec::new())
}

/// `chosen` has the candidate of each region so far.
fn best_cover<'a>(problem: &'a Problem, chosen: &mut Vec<&'a Candidate>) -> Option<u64> {
    let next = chosen.len();
    if next == problem.regions().len() {
        return best_copies(problem, chosen);
    }
    let starting_here = problem
        .candidates()
        .iter()
        .enumerate()
        .filter(|(_, candidate)| candidate.region.index() == next);
    let allowed = starting_here.filter(|&(id, _)| is_allowed(problem, CandidateId::new(id)));
    let totals = allowed.filter_map(|(_, candidate)| {
        chosen.extend(candidate.regions().map(|_| candidate));
        let rest = best_cover(problem, chosen);
        chosen.truncate(next);
        Some(rest? + candidate.cost.risk_adjusted_ns()? * problem[candidate.region].executions)
    });
    totals.min()
}

fn memories(problem: &Problem) -> impl Iterator<Item = MemoryId> + use<> {
    (0..problem.memories().len()).map(MemoryId::new)
}

fn works(problem: &Problem, memory: MemoryId) -> bool {
    memory == MemoryId::HOST
        || problem
            .devices()
            .iter()
            .any(|device| device.memory == memory && !device.lost)
}

fn is_allowed(problem: &Problem, id: CandidateId) -> bool {
    let candidate = &problem[id];
    let pins = [
        None,
        Some(Pin::Device(candidate.device)),
        Some(Pin::Candidate(id)),
    ];
    candidate.ruled_out.is_none()
        && !problem[candidate.device].lost
        && candidate
            .writes
            .with(candidate.reads)
            .iter()
            .all(|memory| works(problem, memory))
        && problem.regions()[candidate.regions()]
            .iter()
            .all(|region| pins.contains(&region.pin))
}

fn share(problem: &Problem, one_off_ns: u64) -> u64 {
    problem.expected_calls().map_or(0, |calls| one_off_ns / calls)
}

fn best_copies(problem: &Problem, chosen: &[&Candidate]) -> Option<u64> {
    let mut setups: Vec<SetupId> = chosen
        .iter()
        .flat_map(|candidate| candidate.setups.clone())
        .collect();
    setups.sort();
    setups.dedup();
    let mut used = Vec::new();
    for memory in memories(problem) {
        let resident = setups
            .iter()
            .map(|&id| &problem[id])
            .filter(|setup| setup.memory == memory);
        let resident: u64 = resident.map(|setup| setup.resident_bytes).sum();
        let scratch = |candidate: &Candidate| {
            u64::from(problem[candidate.device].memory == memory) * candidate.cost.scratch_bytes
        };
        used.extend(chosen.iter().map(|candidate| resident + scratch(candidate)));
    }
    let options: Vec<_> = (0..problem.values().len())
        .map(|id| Flow::new(problem, chosen, ValueId::new(id)).options())
        .collect();
    let copies = best_combination(problem, &options, &used)?;
    Some(
        copies
            + setups
                .iter()
                .map(|&id| share(problem, problem[id].cost_ns))
                .sum::<u64>(),
    )
}

/// A cost, and the bytes taken in each memory at each region.
type Placing = (u64, Vec<u64>);

fn best_combination(problem: &Problem, options: &[Vec<Placing>], used: &[u64]) -> Option<u64> {
    let by_memory = used.chunks(problem.regions().len()).zip(problem.memories());
    if by_memory.into_iter().any(|(used, memory)| {
        memory
            .capacity_bytes
            .is_some_and(|capacity| used.iter().any(|&bytes| bytes > capacity))
    }) {
        return None;
    }
    let Some((first, rest)) = options.split_first() else {
        return Some(0);
    };
    let totals = first.iter().filter_map(|(cost, taken)| {
        let used: Vec<u64> = used.iter().zip(taken).map(|(a, b)| a + b).collect();
        Some(cost + best_combination(problem, rest, &used)?)
    });
    totals.min()
}

/// One value under one cover.
struct Flow<'a> {
    problem: &'a Problem,
    chosen: &'a [&'a Candidate],
    value: &'a Value,
    producer: Option<usize>,
    readers: Vec<usize>,
}

impl<'a> Flow<'a> {
    fn new(problem: &'a Problem, chosen: &'a [&'a Candidate], id: ValueId) -> Self {
        let producer = problem
            .regions()
            .iter()
            .position(|region| region.outputs.contains(&id));
        let readers = (0..chosen.len())
            .filter(|&region| problem.regions()[region].inputs.contains(&id))
            .collect();
        Self {
            problem,
            chosen,
            value: &problem[id],
            producer,
            readers,
        }
    }

    fn outside_readers(&self) -> impl Iterator<Item = &Candidate> {
        let candidates = self.readers.iter().map(|&region| self.chosen[region]);
        candidates.filter(|candidate| {
            self.producer
                .is_none_or(|producer| !candidate.regions().contains(&producer))
        })
    }

    fn options(&self) -> Vec<Placing> {
        let is_internal = !self.readers.is_empty()
            && self.outside_readers().next().is_none()
            && self.value.ends_in.is_empty()
            && self.value.lifetime == Lifetime::Transient;
        let sources = match self.producer {
            Some(_) if is_internal => MemorySet::EMPTY,
            Some(region) => self.chosen[region].writes,
            None => self
                .value
                .starts_in
                .iter()
                .filter(|&memory| works(self.problem, memory))
                .collect(),
        };
        let needed = self
            .outside_readers()
            .fold(self.value.ends_in, |needed, reader| needed.with(reader.reads));
        let mut ends = Vec::new();
        self.spread(sources, needed, 0, &mut ends);
        ends.sort_by_key(|&(held, cost)| (Vec::from(held), cost));
        ends.dedup_by_key(|(held, _)| *held);
        let taken = |held: MemorySet| {
            let slots = memories(self.problem)
                .flat_map(|memory| (0..self.chosen.len()).map(move |time| (memory, time)));
            slots
                .map(|(memory, time)| {
                    u64::from(held.contains(memory) && self.is_live(memory, time)) * self.value.bytes
                })
                .collect()
        };
        ends.into_iter().map(|(held, cost)| (cost, taken(held))).collect()
    }

    /// Tries every sequence of copies until the needed memories hold the value.
    fn spread(&self, held: MemorySet, needed: MemorySet, cost: u64, ends: &mut Vec<(MemorySet, u64)>) {
        if needed.iter().all(|memory| held.contains(memory)) {
            return ends.push((held, cost));
        }
        let executions = |region: &usize| self.problem.regions()[*region].executions;
        let count = self
            .producer
            .as_ref()
            .map_or(1, executions)
            .min(self.readers.iter().map(executions).max().unwrap_or(1));
        for link in self.problem.links() {
            if held.contains(link.from) && !held.contains(link.to) && works(self.problem, link.to) {
                let once =
                    link.latency_ns + (self.value.bytes * 1_000_000_000).div_ceil(link.bytes_per_second);
                let added = if self.value.lifetime == Lifetime::Weight {
                    share(self.problem, once)
                } else {
                    once * count
                };
                self.spread(held.with(link.to), needed, cost + added, ends);
            }
        }
    }

    fn is_live(&self, memory: MemoryId, time: usize) -> bool {
        let (born, step) = (self.producer.unwrap_or(0), self.chosen[time]);
        let dies = if self.value.ends_in.is_empty() {
            self.readers.last().copied().unwrap_or(born)
        } else {
            usize::MAX
        };
        let will_be_written = self.producer.is_some()
            && step.regions().contains(&born)
            && time < born
            && step.writes.contains(memory);
        let was_read =
            !self.readers.is_empty() && step.regions().contains(&dies) && time > dies && step.reads == memory;
        self.value.lifetime != Lifetime::Transient
            || (born..=dies).contains(&time)
            || will_be_written
            || was_read
    }
}
