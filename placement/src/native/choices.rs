//! Which candidates are worth a label: those that are allowed, and that no other beats outright.

use super::multipliers::Multipliers;
use super::share;
use crate::lists::Lists;
use crate::problem::validate::place;
use crate::{
    Candidate, CandidateId, Infeasible, Limit, MemoryId, MemorySet, Pin, Problem, RegionId, ValueId,
};

/// The memories that can be used, and those among them that a plan could overfill.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Memories {
    pub working: MemorySet,
    pub bounded: MemorySet,
}

impl Memories {
    pub fn of(problem: &Problem) -> Self {
        let all: MemorySet = (0..problem.memories().len()).map(MemoryId::new).collect();
        let of_devices = |lost: bool| -> MemorySet {
            problem
                .devices()
                .iter()
                .filter(|device| device.lost == lost)
                .map(|device| device.memory)
                .collect()
        };
        let working = all
            .minus(of_devices(true))
            .union(of_devices(false))
            .with(MemoryId::HOST);
        let mut everything = None;
        let can_overfill = |&memory: &MemoryId| {
            problem[memory].capacity_bytes.is_some_and(|capacity| {
                u128::from(capacity) < *everything.get_or_insert_with(|| all_bytes(problem))
            })
        };
        Self {
            working,
            bounded: all.iter().filter(can_overfill).collect(),
        }
    }

    /// A bounded memory's position among the network's resources.
    pub fn resource(self, memory: MemoryId) -> Option<usize> {
        self.bounded.iter().position(|bounded| bounded == memory)
    }
}

/// More than any plan holds in one memory.
fn all_bytes(problem: &Problem) -> u128 {
    let values = problem.values().iter().map(|value| value.bytes);
    let setups = problem.setups().iter().map(|setup| setup.resident_bytes);
    let scratch = problem
        .candidates()
        .iter()
        .map(|candidate| candidate.cost.scratch_bytes)
        .max();
    values.chain(setups).chain(scratch).map(u128::from).sum()
}

/// What keeps a candidate out of every plan.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Obstacle {
    RuledOut,
    Lost,
    Pin(RegionId),
}

pub(crate) fn obstacle(problem: &Problem, working: MemorySet, id: CandidateId) -> Option<Obstacle> {
    let candidate = &problem[id];
    if candidate.ruled_out.is_some() {
        return Some(Obstacle::RuledOut);
    }
    if problem[candidate.device].lost || !working.includes(candidate.writes.with(candidate.reads)) {
        return Some(Obstacle::Lost);
    }
    let goes_against = |&region: &RegionId| match problem[region].pin {
        None => false,
        Some(Pin::Device(device)) => device != candidate.device,
        Some(Pin::Candidate(pinned)) => pinned != id,
    };
    candidate
        .regions()
        .map(RegionId::new)
        .find(goes_against)
        .map(Obstacle::Pin)
}

/// A candidate with what the lowering reads most, close together.
#[derive(Clone, Copy)]
pub(crate) struct Choice {
    pub id: CandidateId,
    pub first: u32,
    pub end: u32,
    pub reads: MemoryId,
    pub writes: MemorySet,
    /// All its executions, with the premium for uncertainty.
    pub objective_ns: u64,
}

impl Choice {
    pub fn new(problem: &Problem, id: CandidateId) -> Self {
        let candidate = &problem[id];
        let once = candidate.cost.risk_adjusted_ns().unwrap_or(u64::MAX);
        Self {
            id,
            first: candidate.region.index() as u32,
            end: candidate.regions().end as u32,
            reads: candidate.reads,
            writes: candidate.writes,
            objective_ns: once.saturating_mul(problem[candidate.region].executions),
        }
    }

    pub fn covers(&self, region: RegionId) -> bool {
        (self.first..self.end).contains(&(region.index() as u32))
    }

    /// Whether it writes a value that only its own regions read.
    pub fn keeps_inside(&self, problem: &Problem, id: ValueId) -> bool {
        let is_covered = |region: Option<RegionId>| region.is_some_and(|region| self.covers(region));
        self.end - self.first > 1
            && is_covered(problem.producer(id))
            && is_covered(problem.readers(id).last().copied())
            && !problem[id].is_output()
            && problem[id].is_transient()
    }

    /// The memory that it needs an input in: none if it also writes that value.
    pub fn need(&self, problem: &Problem, id: ValueId) -> MemorySet {
        match problem.producer(id) {
            Some(producer) if self.covers(producer) => MemorySet::EMPTY,
            _ => self.reads.into(),
        }
    }

    /// Whether the two look the same to every value.
    pub fn moves_like(&self, other: &Self) -> bool {
        (self.first, self.end, self.reads, self.writes) == (other.first, other.end, other.reads, other.writes)
    }
}

/// Which of the allowed candidates get no label.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Prune {
    Nothing,
    /// Those that another beats in every plan.
    Dominated,
}

/// The labels of each region.
pub(crate) fn of_regions(
    problem: &Problem,
    memories: Memories,
    prune: Prune,
    multipliers: Option<&Multipliers<'_>>,
) -> Result<Lists<Choice>, Infeasible> {
    let regions = problem.regions().len();
    let mut lists: Lists<Choice> = Lists::with_capacity(regions, 2 * regions);
    let mut kept: Vec<Choice> = Vec::with_capacity(8);
    for region in (0..regions).map(RegionId::new) {
        kept.retain(|choice| choice.covers(region));
        for &id in problem.candidates_of(region) {
            if problem[id].region != region || obstacle(problem, memories.working, id).is_some() {
                continue;
            }
            let mut choice = Choice::new(problem, id);
            if let Some(multipliers) = multipliers {
                choice.objective_ns = multipliers.of_step(&problem[id], choice.objective_ns);
            }
            if prune == Prune::Dominated {
                if kept.iter().any(|other| beats(problem, memories, other, &choice)) {
                    continue;
                }
                kept.retain(|other| !beats(problem, memories, &choice, other));
            }
            kept.push(choice);
        }
        if kept.is_empty() {
            return Err(no_candidate(problem, memories, region));
        }
        // With the host's choices first, pair costs between the host and one device suit a minimum cut.
        kept.sort_by_key(|choice| choice.reads);
        lists.push(kept.iter().copied());
    }
    Ok(lists)
}

/// Whether putting `winner` in the place of `loser` never makes a plan dearer or invalid.
fn beats(problem: &Problem, memories: Memories, winner: &Choice, loser: &Choice) -> bool {
    if !winner.moves_like(loser) || winner.objective_ns > loser.objective_ns {
        return false;
    }
    let (ours, theirs) = (&problem[winner.id], &problem[loser.id]);
    let scratch_memory = |candidate: &Candidate| problem[candidate.device].memory;
    let is_free = |memory, bytes| bytes == 0 || !memories.bounded.contains(memory);
    let scratch_fits = is_free(scratch_memory(ours), ours.cost.scratch_bytes)
        || scratch_memory(ours) == scratch_memory(theirs)
            && ours.cost.scratch_bytes <= theirs.cost.scratch_bytes;
    let mut margin = loser.objective_ns - winner.objective_ns;
    if !scratch_fits {
        return false;
    }
    // The winner must pay, out of its margin, for each set-up that the loser does not need too.
    for id in &ours.setups {
        let setup = &problem[*id];
        let cost = share(problem, setup.cost_ns);
        let fits = is_free(setup.memory, setup.resident_bytes);
        // Long lists are not searched, which only keeps a label that could have gone.
        if (fits && cost == 0) || theirs.setups.iter().take(32).any(|other| other == id) {
            continue;
        }
        if !fits || cost > margin {
            return false;
        }
        margin -= cost;
    }
    true
}

fn no_candidate(problem: &Problem, memories: Memories, region: RegionId) -> Infeasible {
    let mut limit = Limit::Candidates;
    let mut causes = Vec::new();
    for &id in problem.candidates_of(region) {
        let candidate = &problem[id];
        let cause = match obstacle(problem, memories.working, id) {
            Some(Obstacle::Pin(pinned)) => {
                limit = Limit::Pin;
                format!("goes against the pin of {:?}", problem[pinned].name)
            }
            Some(Obstacle::Lost) => "needs a device that is lost".to_owned(),
            _ => format!(
                "is ruled out by {:?}",
                candidate.ruled_out.clone().unwrap_or_default()
            ),
        };
        causes.push(format!(
            "{:?} on {:?} {cause}",
            candidate.identity, problem[candidate.device].name
        ));
    }
    let unsupported = problem[region].unsupported.iter();
    causes.extend(unsupported.map(|entry| {
        format!(
            "{:?} has no support: {:?}",
            problem[entry.device].name, entry.reason
        )
    }));
    if causes.is_empty() {
        causes.push("none is offered".to_owned());
    }
    let name = place("region", region.index(), &problem[region].name);
    Infeasible {
        shortfalls: Vec::new(),
        limit,
        region: Some(region),
        message: format!("{name} has no usable candidate: {}", causes.join("; ")),
    }
}
