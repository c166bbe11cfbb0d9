//! Lowers regions and set-ups to variables. Region `r` is variable `r`, with a label for each choice.
//!
//! The network states a version 1 problem exactly. For any other it is a relaxation: no plan costs less than its
//! optimum, but its labels may need spills, or more time than they are charged.

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::carried::Home;
use super::choices::{self, Choice, Memories, Prune};
use super::multipliers::Multipliers;
use super::routes::{Arrivals, arrival_times, copies_in_a_call};
use super::share;
use super::values::Holders;
use crate::lists::Lists;
use crate::network::{Demand, FORBIDDEN, Network, cost};
use crate::{MemoryId, Problem, RegionId, SetupId, SolveError, ValueId};

pub(crate) struct Lowering<'p> {
    pub problem: &'p Problem,
    pub memories: Memories,
    /// With none, the costs are a serial sum.
    pub multipliers: Option<&'p Multipliers<'p>>,
    pub network: Network,
    /// The labels of each region's variable.
    pub choices: Lists<Choice>,
    /// The variable of each value that has one.
    pub value_variables: Vec<Option<u32>>,
    /// For each value, the sets of memories that its variable's labels stand for.
    pub holders: Lists<Holders>,
    /// The variable of each carried input.
    pub homes: FxHashMap<ValueId, Home>,
}

/// A label that needs a set-up.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct User {
    region: u32,
    label: u32,
}

/// For each set-up that matters, its users in order.
type Users = Lists<User>;

/// A label's need of a set-up that no other region can need.
#[derive(Clone, Copy)]
struct PrivateNeed {
    label: u32,
    setup: SetupId,
}

impl<'p> Lowering<'p> {
    pub fn with(
        problem: &'p Problem,
        prune: Prune,
        multipliers: Option<&'p Multipliers<'p>>,
    ) -> Result<Self, SolveError> {
        let memories = Memories::of(problem);
        let choices = choices::of_regions(problem, memories, prune, multipliers)?;
        let (regions, values) = (problem.regions().len(), problem.values().len());
        let capacities = memories
            .bounded
            .iter()
            .filter_map(|memory| problem[memory].capacity_bytes);
        let network = Network {
            unary: Lists::with_capacity(regions + values, choices.items().len() + values),
            pairs: Vec::with_capacity(2 * regions),
            tables: Lists::with_capacity(2 * regions, 12 * regions),
            limits: capacities
                .flat_map(|capacity| std::iter::repeat_n(capacity, regions))
                .collect(),
            ..Network::default()
        };
        let value_variables = Vec::with_capacity(values);
        let holders = Lists::with_capacity(values, 0);
        let mut this = Self {
            problem,
            memories,
            multipliers,
            homes: FxHashMap::default(),
            network,
            choices,
            value_variables,
            holders,
        };
        let users = this.users_of_setups();
        let private = private_setups(&users, regions);
        for region in 0..regions {
            this.add_region(region, private.get(region))?;
        }
        this.add_homes();
        this.add_values()?;
        this.add_path()?;
        let before_setups = this.network.variables();
        for setup in 0..users.len() {
            this.add_shared_setup(SetupId::new(setup), users.get(setup))?;
        }
        this.network.fixed_costs = this.network.variables() - before_setups;
        this.network.auxiliaries = this.network.variables() - regions;
        Ok(this)
    }

    /// Which labels need each set-up. A choice that covers several regions has a label on each, and any of them could
    /// carry its need. It goes where a single region's choice has the same need, or else on the first region, so that
    /// a set-up of one region stays a unary cost and needs no variable.
    fn users_of_setups(&self) -> Users {
        let problem = self.problem;
        let matters =
            |id: &SetupId| share(problem, problem[*id].cost_ns) > 0 || self.residence(*id).is_some();
        let needs = |choice: &Choice| problem[choice.id].setups.iter().copied().filter(matters);
        let mut uses = Vec::new();
        // For each set-up of a long choice: its first label, until it is needed at some region.
        let mut long_needs = FxHashMap::default();
        for region in 0..self.choices.len() as u32 {
            let labels = || (0..).zip(self.choices.get(region as usize));
            let long = || labels().filter(|(_, choice)| choice.end - choice.first > 1);
            for (label, choice) in long().filter(|(_, choice)| choice.first == region) {
                long_needs
                    .extend(needs(choice).map(|setup| ((choice.id, setup), Some(User { region, label }))));
            }
            for (label, choice) in labels().filter(|(_, choice)| choice.end - choice.first == 1) {
                for setup in needs(choice) {
                    uses.push((setup.index(), User { region, label }));
                    for (label, covering) in long() {
                        if let Some(first) = long_needs.get_mut(&(covering.id, setup)) {
                            *first = None;
                            uses.push((setup.index(), User { region, label }));
                        }
                    }
                }
            }
        }
        uses.extend(
            long_needs
                .into_iter()
                .filter_map(|((_, setup), first)| Some((setup.index(), first?))),
        );
        let mut users: Users = Lists::grouped(problem.setups().len(), uses.iter().copied());
        for setup in 0..users.len() {
            users.get_mut(setup).sort_unstable();
        }
        users
    }

    /// What holding `bytes` at the regions `from..until` takes from a memory, if that memory is bounded.
    pub(super) fn demand(&self, memory: MemoryId, from: usize, until: usize, bytes: u64) -> Option<Demand> {
        let regions = self.choices.len();
        let until = until.min(regions);
        if bytes == 0 || from >= until {
            return None;
        }
        let resource = self.memories.resource(memory)?;
        let slot = |time: usize| (resource * regions + time) as u32;
        Some(Demand {
            from: slot(from),
            until: slot(until),
            bytes,
        })
    }

    fn residence(&self, id: SetupId) -> Option<Demand> {
        self.demand(
            self.problem[id].memory,
            0,
            usize::MAX,
            self.problem[id].resident_bytes,
        )
    }

    /// A choice's own cost is on its first region.
    fn add_region(&mut self, region: usize, private: &[PrivateNeed]) -> Result<(), SolveError> {
        let problem = self.problem;
        let choices = self.choices.get(region);
        let mut costs = SmallVec::<[f64; 8]>::new();
        for (label, choice) in (0..).zip(choices) {
            let starts_here = choice.first as usize == region;
            let setups = || {
                private
                    .iter()
                    .filter(|need| need.label == label)
                    .map(|need| need.setup)
            };
            let shares = setups().map(|setup| share(problem, problem[setup].cost_ns));
            let total = cost(shares.fold(
                if starts_here { choice.objective_ns } else { 0 },
                u64::saturating_add,
            ));
            let mut demands = Vec::new();
            if !self.memories.bounded.is_empty() {
                demands.extend(setups().filter_map(|setup| self.residence(setup)));
                if starts_here {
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

    /// What a value's copy takes from a memory at the regions `from..until`, less what it may share with the input
    /// that it overwrites.
    pub(super) fn hold(
        &self,
        id: ValueId,
        memory: MemoryId,
        from: usize,
        until: usize,
    ) -> impl Iterator<Item = Demand> {
        let (problem, bytes) = (self.problem, self.problem[id].bytes);
        let (shared_bytes, shared_until) = match problem[id].overwrites.zip(problem.producer(id)) {
            None => (0, 0),
            Some((input, _)) if !problem[input].is_transient() => (problem[input].bytes, usize::MAX),
            Some((input, producer)) => {
                let ends = self
                    .choices
                    .get(producer.index())
                    .iter()
                    .map(|choice| choice.end as usize);
                (problem[input].bytes, ends.max().unwrap_or(0))
            }
        };
        let sharing = self.demand(
            memory,
            from,
            until.min(shared_until),
            bytes.saturating_sub(shared_bytes),
        );
        sharing
            .into_iter()
            .chain(self.demand(memory, from.max(shared_until), until, bytes))
    }

    /// A step's scratch, and its evictable operands, which take memory at least while it runs. One that covers several
    /// regions also has its other outputs from its start and its other inputs to its end, which is longer than the
    /// values' own variables hold them.
    fn step_demands(&self, choice: &Choice, demands: &mut Vec<Demand>) {
        let problem = self.problem;
        let candidate = &self.problem[choice.id];
        let (first, end) = (choice.first as usize, choice.end as usize);
        demands.extend(self.demand(
            problem[candidate.device].memory,
            first,
            end,
            candidate.cost.scratch_bytes,
        ));
        if candidate.span == 1 && problem.is_version_1() {
            return;
        }
        let regions = &problem.regions()[first..end];
        let is_counted = |&id: &ValueId| problem[id].is_transient() && !choice.keeps_inside(problem, id);
        for (position, region) in (first..).zip(regions) {
            for id in region.outputs.iter().copied().filter(is_counted) {
                let until = if problem[id].evictable { end } else { position };
                demands.extend(
                    choice
                        .writes
                        .iter()
                        .flat_map(|memory| self.hold(id, memory, first, until)),
                );
            }
        }
        let inputs = regions.iter().flat_map(|region| &region.inputs);
        let mut inputs: Vec<ValueId> = inputs.copied().filter(is_counted).collect();
        inputs.sort_unstable();
        inputs.dedup();
        for id in inputs {
            let last_reader = problem.readers(id).last().map_or(0, |region| region.index());
            if !problem[id].evictable && !problem[id].is_output() {
                demands.extend(self.hold(id, choice.reads, last_reader + 1, end));
            } else if problem[id].evictable && !choice.need(problem, id).is_empty() {
                demands.extend(self.hold(id, choice.reads, first, end));
            }
        }
    }

    /// Charges the path's multiplier for the copies between its regions.
    fn add_path(&mut self) -> Result<(), SolveError> {
        let Some(multipliers) = self
            .multipliers
            .filter(|multipliers| multipliers.of_path(u64::MAX) > 0)
        else {
            return Ok(());
        };
        for &(id, reader) in &multipliers.path.edges {
            let Some(producer) = self.problem.producer(id) else {
                continue;
            };
            let (writers, readers) = (
                self.choices.get(producer.index()),
                self.choices.get(reader.index()),
            );
            let delays: Vec<_> = writers.iter().map(|writer| self.delays(id, writer)).collect();
            self.network
                .add_pair(producer.index(), reader.index(), |row, column| {
                    let delay = (!readers[column].covers(producer))
                        .then(|| delays[row][readers[column].reads.index()]);
                    cost(multipliers.of_path(delay.flatten().unwrap_or(0)))
                })?;
        }
        Ok(())
    }

    /// The least time from a writer's end until each memory has its value.
    pub(crate) fn delays(&self, id: ValueId, writer: &Choice) -> Arrivals {
        let count = copies_in_a_call(self.problem, id, false);
        arrival_times(self.problem, self.memories.working, id, writer.writes)
            .map(|once| once.map(|once| once.saturating_mul(count)))
    }

    /// A set-up that several regions can need is a variable: paid or not.
    fn add_shared_setup(&mut self, id: SetupId, users: &[User]) -> Result<(), SolveError> {
        if is_of_one_region(users) != Some(false) {
            return Ok(());
        }
        // The minimum cut wants the host's labels first, so "paid" comes first only for a set-up of the host.
        let first_user = &self.choices.get(users[0].region as usize)[users[0].label as usize];
        let paid = usize::from(first_user.reads != MemoryId::HOST);
        let price = cost(share(self.problem, self.problem[id].cost_ns));
        let variable = self
            .network
            .add_variable((0..2).map(|label| if label == paid { price } else { 0.0 }));
        if !self.memories.bounded.is_empty() {
            let residence = self.residence(id);
            for label in 0..2 {
                self.network.demands.push(residence.filter(|_| label == paid));
            }
        }
        for group in users.chunk_by(|a, b| a.region == b.region) {
            self.network
                .add_pair(group[0].region as usize, variable, |label, state| {
                    let needs = group
                        .binary_search_by_key(&label, |user| user.label as usize)
                        .is_ok();
                    if needs && state != paid { FORBIDDEN } else { 0.0 }
                })?;
        }
        Ok(())
    }
}

/// For each region, the set-ups that it alone can need, each with a label that does.
fn private_setups(users: &Users, regions: usize) -> Lists<PrivateNeed> {
    let private = (0..users.len()).filter(|&setup| is_of_one_region(users.get(setup)) == Some(true));
    let needs = private.flat_map(|setup| {
        let distinct = users.get(setup).chunk_by(|a, b| a == b).map(|same| same[0]);
        distinct.map(move |User { region, label }| {
            (
                region as usize,
                PrivateNeed {
                    label,
                    setup: SetupId::new(setup),
                },
            )
        })
    });
    Lists::grouped(regions, needs)
}

/// `None` for a set-up that nothing needs.
fn is_of_one_region(users: &[User]) -> Option<bool> {
    Some(users.first()?.region == users.last()?.region)
}
