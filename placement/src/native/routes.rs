//! The cheapest copies that spread one value from some memories to others.

use super::multipliers::Multipliers;
use super::share;
use crate::network::{FORBIDDEN, cost};
use crate::{Link, LinkId, MemoryId, MemorySet, Problem, Value, ValueId};

/// One copy of a value over one link.
#[derive(Clone, Copy)]
pub(crate) struct Hop {
    pub link: LinkId,
    pub from: MemoryId,
    pub to: MemoryId,
    pub predicted_ns: u64,
    pub objective_ns: u64,
}

/// The routes of one value at a time.
pub(crate) struct Routes<'p> {
    problem: &'p Problem,
    working: MemorySet,
    multipliers: Option<&'p Multipliers<'p>>,
    /// The cheapest link between each two memories that have one.
    hops: Vec<Hop>,
    /// How often a warm call makes each copy.
    pub count: u64,
    /// By set of memories, the cost of spreading the value to exactly that set.
    costs: Vec<f64>,
}

impl<'p> Routes<'p> {
    pub fn new(problem: &'p Problem, working: MemorySet, multipliers: Option<&'p Multipliers<'p>>) -> Self {
        Self {
            problem,
            working,
            multipliers,
            hops: Vec::new(),
            count: 1,
            costs: vec![FORBIDDEN; 1 << problem.memories().len()],
        }
    }

    /// The steps that one call of [`Self::spread`] may take.
    pub fn work(&self) -> usize {
        self.costs.len() * self.hops.len()
    }

    /// Prices the links for a value.
    pub fn price(&mut self, id: ValueId, is_streamed: bool) {
        let problem = self.problem;
        let value = &self.problem[id];
        self.count = copies_in_a_call(problem, id, is_streamed);
        self.hops.clear();
        for (position, link) in problem.links().iter().enumerate() {
            if !can_carry(link, value, self.working) {
                continue;
            }
            let once = link.transfer_ns(value.bytes);
            let predicted_ns = once.unwrap_or(u64::MAX).saturating_mul(self.count);
            let objective_ns = match self.multipliers {
                _ if self.count == 0 => once.map_or(u64::MAX, |once| share(problem, once)),
                Some(multipliers) => multipliers.of_copy(problem, link, predicted_ns),
                None => predicted_ns,
            };
            let hop = Hop {
                link: LinkId::new(position),
                from: link.from,
                to: link.to,
                predicted_ns,
                objective_ns,
            };
            match self
                .hops
                .iter_mut()
                .find(|other| (other.from, other.to) == (hop.from, hop.to))
            {
                Some(other) if hop.objective_ns < other.objective_ns => *other = hop,
                Some(_) => {}
                None => self.hops.push(hop),
            }
        }
    }

    /// By set of memories, the cost of the cheapest tree of copies from `sources` that reaches exactly it.
    pub fn spread(&mut self, sources: MemorySet) -> &[f64] {
        self.costs.fill(FORBIDDEN);
        self.costs[sources.0 as usize] = 0.0;
        for held in supersets(sources, self.working) {
            let so_far = self.costs[held.0 as usize];
            for hop in self
                .hops
                .iter()
                .filter(|hop| held.contains(hop.from) && !held.contains(hop.to))
            {
                let grown = &mut self.costs[held.with(hop.to).0 as usize];
                *grown = grown.min(so_far + cost(hop.objective_ns));
            }
        }
        &self.costs
    }

    /// After [`Self::spread`]: the cheapest set that includes `needed` and lies within `allowed`, and its cost.
    pub fn cheapest(&self, needed: MemorySet, allowed: MemorySet) -> (MemorySet, f64) {
        let priced = supersets(needed, allowed).map(|held| (held, self.costs[held.0 as usize]));
        priced.fold(
            (needed, FORBIDDEN),
            |best, next| if next.1 < best.1 { next } else { best },
        )
    }

    /// After [`Self::spread`]: the copies that reach `held`, the last one first.
    pub fn copies(&self, mut held: MemorySet) -> impl Iterator<Item = Hop> {
        std::iter::from_fn(move || {
            let total = self.costs[held.0 as usize];
            let is_last = |hop: &&Hop| {
                let before = held.minus(hop.to.into());
                before != held
                    && before.contains(hop.from)
                    && self.costs[before.0 as usize] + cost(hop.objective_ns) == total
            };
            let hop = *self.hops.iter().find(is_last).filter(|_| total < FORBIDDEN)?;
            held = held.minus(hop.to.into());
            Some(hop)
        })
    }
}

pub(crate) fn can_carry(link: &Link, value: &Value, working: MemorySet) -> bool {
    working.includes([link.from, link.to].into()) && (value.is_weight() || !link.weights_only)
}

/// How often a warm call makes each of a value's copies: as often as the value is both written and read, or for one
/// that is dropped after use, as often as it is read.
pub(crate) fn copies_in_a_call(problem: &Problem, id: ValueId, is_streamed: bool) -> u64 {
    let executions = problem
        .readers(id)
        .iter()
        .map(|&region| problem[region].executions);
    let reads = || executions.max().unwrap_or(1);
    match problem
        .producer(id)
        .map_or(1, |region| problem[region].executions)
    {
        _ if problem[id].is_weight() && !is_streamed => 0,
        _ if problem[id].evictable => reads(),
        1 => 1,
        writes => writes.min(reads()),
    }
}

/// The time of the quickest chain of single copies from any of `sources` to each memory.
pub(crate) fn arrival_times(
    problem: &Problem,
    working: MemorySet,
    id: ValueId,
    sources: MemorySet,
) -> Arrivals {
    let mut times = [None; Problem::MAX_MEMORIES];
    for memory in sources.iter() {
        times[memory.index()] = Some(0u64);
    }
    let mut is_changing = true;
    while std::mem::take(&mut is_changing) {
        for link in problem
            .links()
            .iter()
            .filter(|link| can_carry(link, &problem[id], working))
        {
            let Some(before) = times[link.from.index()] else {
                continue;
            };
            let after = before.saturating_add(link.transfer_ns(problem[id].bytes).unwrap_or(u64::MAX));
            if times[link.to.index()].is_none_or(|known| after < known) {
                times[link.to.index()] = Some(after);
                is_changing = true;
            }
        }
    }
    times
}

/// A time for each memory, or `None` where no links lead.
pub(crate) type Arrivals = [Option<u64>; Problem::MAX_MEMORIES];

/// Every set from `least` to `most`, each after all its subsets. There is none unless `most` includes `least`.
pub(super) fn supersets(least: MemorySet, most: MemorySet) -> impl Iterator<Item = MemorySet> {
    let optional = most.minus(least).0;
    let first = most.includes(least).then_some(0);
    std::iter::successors(first, move |&extra: &u32| {
        (extra != optional).then(|| extra.wrapping_sub(optional) & optional)
    })
    .map(move |extra| MemorySet(least.0 | extra))
}
