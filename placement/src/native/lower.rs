//! Lowers regions and set-ups to variables. Region `r` is variable `r`, with a label for each choice.

use smallvec::SmallVec;

use super::choices::{self, Choice, Memories, Prune};
use super::share;
use crate::lists::Lists;
use crate::network::{Demand, FORBIDDEN, Network, cost};
use crate::{Lifetime, MemoryId, MemorySet, Problem, RegionId, SetupId, SolveError, ValueId};

pub(crate) struct Lowering<'p> {
    pub problem: &'p Problem,
    pub memories: Memories,
    pub network: Network,
    /// The labels of each region's variable.
    pub choices: Lists<Choice>,
    /// The variable of each value that has one.
    pub value_variables: Vec<Option<u32>>,
    /// For each value, the sets of memories that its variable's labels stand for.
    pub holders: Lists<MemorySet>,
}

/// For each set-up that matters, the labels that need it: a region and a label, in order.
type Users = Lists<(u32, u32)>;

impl<'p> Lowering<'p> {
    pub fn with(problem: &'p Problem, prune: Prune) -> Result<Self, SolveError> {
        let memories = Memories::of(problem);
        let choices = choices::of_regions(problem, memories, prune)?;
        let (regions, values) = (problem.regions().len(), problem.values().len());
        let capacities = memories.bounded.iter().filter_map(|memory| problem[memory].capacity_bytes);
        let network = Network {
            unary: Lists::with_capacity(regions + values, choices.items().len() + values),
            pairs: Vec::with_capacity(2 * regions),
            tables: Lists::with_capacity(2 * regions, 12 * regions),
            limits: capacities.flat_map(|capacity| std::iter::repeat_n(capacity, regions)).collect(),
            ..Network::default()
        };
        let (value_variables, holders) = (Vec::with_capacity(values), Lists::with_capacity(values, 0));
        let mut this = Self { problem, memories, network, choices, value_variables, holders };
        let users = this.users_of_setups();
        for region in 0..regions {
            this.add_region(region, &users)?;
        }
        this.add_values()?;
        for setup in 0..users.len() {
            this.add_shared_setup(SetupId::new(setup), users.get(setup))?;
        }
        this.network.auxiliaries = this.network.variables() - regions;
        Ok(this)
    }

    fn users_of_setups(&self) -> Users {
        let problem = self.problem;
        let matters = |id: SetupId| share(problem, problem[id].cost_ns) > 0 || self.residence(id).is_some();
        let mut uses = Vec::new();
        let mut latest_user = vec![None; problem.setups().len()];
        for region in 0..self.choices.len() as u32 {
            let starting_here =
                (0..).zip(self.choices.get(region as usize)).filter(|(_, choice)| choice.first == region);
            for (label, choice) in starting_here {
                for &setup in problem[choice.id].setups.iter().filter(|&&setup| matters(setup)) {
                    if latest_user[setup.index()].replace(choice.id) != Some(choice.id) {
                        uses.push((setup.index(), (region, label)));
                    }
                }
            }
        }
        Lists::grouped(problem.setups().len(), uses.iter().copied())
    }

    /// What holding `bytes` at the regions `from..until` takes from a memory, if that memory is bounded.
    pub(super) fn demand(&self, memory: MemoryId, from: usize, until: usize, bytes: u64) -> Option<Demand> {
        let regions = self.choices.len();
        let until = until.min(regions);
        let resource = self.memories.resource(memory).filter(|_| bytes > 0 && from < until)?;
        let slot = |time: usize| (resource * regions + time) as u32;
        Some(Demand { from: slot(from), until: slot(until), bytes })
    }

    fn residence(&self, id: SetupId) -> Option<Demand> {
        self.demand(self.problem[id].memory, 0, usize::MAX, self.problem[id].resident_bytes)
    }

    /// A choice's whole cost is on its first region, with the set-ups that no other region can need.
    fn add_region(&mut self, region: usize, users: &Users) -> Result<(), SolveError> {
        let (problem, choices) = (self.problem, self.choices.get(region));
        let mut costs = SmallVec::<[f64; 8]>::new();
        for choice in choices {
            let (mut total, mut demands) = (0.0, Vec::new());
            if choice.first as usize == region {
                let is_private = |setup: &SetupId| is_of_one_region(users.get(setup.index())) == Some(true);
                let mut setups: SmallVec<[SetupId; 8]> =
                    problem[choice.id].setups.iter().copied().filter(is_private).collect();
                setups.sort_unstable();
                setups.dedup();
                let shares = setups.iter().map(|&setup| share(problem, problem[setup].cost_ns));
                total = cost(shares.fold(choice.objective_ns, u64::saturating_add));
                if !self.memories.bounded.is_empty() {
                    demands.extend(setups.iter().filter_map(|&setup| self.residence(setup)));
                    self.step_demands(choice, &mut demands);
                }
            }
            costs.push(total);
            if !self.memories.bounded.is_empty() {
                self.network.demands.push(demands);
            }
        }
        self.network.add_variable(costs);
        let here = RegionId::new(region);
        let continues = |choice: &Choice| (choice.first as usize) < region && choice.covers(here);
        if choices.iter().any(continues) {
            let before = self.choices.get(region - 1);
            self.network.add_pair(region - 1, region, |row, column| {
                let (earlier, later) = (&before[row], &choices[column]);
                if earlier.id == later.id || !(continues(earlier) || continues(later)) {
                    0.0
                } else {
                    FORBIDDEN
                }
            })?;
        }
        Ok(())
    }

    /// A step's scratch. One that covers several regions also has its outputs from its start and its inputs
    /// to its end, which is longer than the values' own variables hold them.
    fn step_demands(&self, choice: &Choice, demands: &mut Vec<Demand>) {
        let (problem, candidate) = (self.problem, &self.problem[choice.id]);
        let (first, end) = (choice.first as usize, choice.end as usize);
        demands.extend(self.demand(
            problem[candidate.device].memory,
            first,
            end,
            candidate.cost.scratch_bytes,
        ));
        if candidate.span == 1 {
            return;
        }
        let is_transient = |id: &&ValueId| problem[**id].lifetime == Lifetime::Transient;
        for region in candidate.regions().map(RegionId::new) {
            for &id in problem[region]
                .outputs
                .iter()
                .filter(is_transient)
                .filter(|&&id| !self.stays_inside(id, choice))
            {
                let early = |memory| self.demand(memory, first, region.index(), problem[id].bytes);
                demands.extend(choice.writes.iter().filter_map(early));
            }
            let mut inputs: Vec<ValueId> =
                problem[region].inputs.iter().filter(is_transient).copied().collect();
            inputs.sort_unstable();
            inputs.dedup();
            for id in inputs {
                let dies_here = problem.readers(id).last() == Some(&region) && problem[id].ends_in.is_empty();
                if dies_here && !self.stays_inside(id, choice) {
                    demands.extend(self.demand(choice.reads, region.index() + 1, end, problem[id].bytes));
                }
            }
        }
    }

    /// Whether a choice writes a value that only its own regions read.
    pub(super) fn stays_inside(&self, id: ValueId, choice: &Choice) -> bool {
        let is_covered = |region: Option<RegionId>| region.is_some_and(|region| choice.covers(region));
        choice.end - choice.first > 1
            && is_covered(self.problem.producer(id))
            && is_covered(self.problem.readers(id).last().copied())
            && self.problem[id].ends_in.is_empty()
            && self.problem[id].lifetime == Lifetime::Transient
    }

    /// A set-up that several regions can need is a variable: paid or not.
    fn add_shared_setup(&mut self, id: SetupId, users: &[(u32, u32)]) -> Result<(), SolveError> {
        if is_of_one_region(users) != Some(false) {
            return Ok(());
        }
        // Labels run from the host's side to the device's.
        let paid =
            usize::from(self.choices.get(users[0].0 as usize)[users[0].1 as usize].reads != MemoryId::HOST);
        let price = cost(share(self.problem, self.problem[id].cost_ns));
        let variable = self.network.add_variable((0..2).map(|label| if label == paid { price } else { 0.0 }));
        if !self.memories.bounded.is_empty() {
            let residence = self.residence(id);
            (0..2).for_each(|label| self.network.demands.push(residence.filter(|_| label == paid)));
        }
        for group in users.chunk_by(|a, b| a.0 == b.0) {
            self.network.add_pair(group[0].0 as usize, variable, |label, state| {
                let needs = group.binary_search_by_key(&label, |user| user.1 as usize).is_ok();
                if needs && state != paid { FORBIDDEN } else { 0.0 }
            })?;
        }
        Ok(())
    }
}

/// `None` for a set-up that nothing needs.
fn is_of_one_region(users: &[(u32, u32)]) -> Option<bool> {
    Some(users.first()?.0 == users.last()?.0)
}
