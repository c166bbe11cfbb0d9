//! Lowers values. One with several readers, or one that may fill a memory, is a variable whose labels are the
//! sets of memories that hold it. Any other is just a cost between its producer and its reader.

use smallvec::SmallVec;

use super::choices::Choice;
use super::lower::Lowering;
use super::routes::{Routes, supersets};
use crate::network::{Demand, FORBIDDEN, admit};
use crate::problem::validate::place;
use crate::{Infeasible, Limit, MemoryId, MemorySet, RegionId, SolveError, ValueId};

/// For each label of a value's producer, the memories that get the value without a copy. `None` stands for
/// a label that keeps it inside. An input has one entry, or if it is carried, one for each home.
type Origins = SmallVec<[Option<MemorySet>; 8]>;
type Table = SmallVec<[f64; 32]>;

/// A label of a value's variable.
#[derive(Clone, Copy)]
pub(crate) struct Holders {
    pub memories: MemorySet,
    /// Whether it is a weight that is copied on every call.
    pub is_streamed: bool,
}

impl Lowering<'_> {
    pub(super) fn add_values(&mut self) -> Result<(), SolveError> {
        let problem = self.problem;
        let mut routes = Routes::new(problem, self.memories.working, self.multipliers);
        let mut work = 0;
        for id in (0..problem.values().len()).map(ValueId::new) {
            routes.price(id, false);
            let origins = self.origins(id);
            // Routing over many memories takes time as tables do, so it counts towards the same limit.
            work += origins.len() * routes.work() / 64;
            admit(work)?;
            let value = &problem[id];
            let is_counted_by_steps = value.evictable && value.is_transient();
            let takes_room = !self.memories.bounded.is_empty() && value.bytes > 0 && !is_counted_by_steps;
            let is_carried = value.carried_to.is_some() || self.homes.contains_key(&id);
            if takes_room || is_carried || value.can_stream() || problem.readers(id).len() > 1 {
                self.add_value_variable(id, &origins, &mut routes)?;
            } else {
                self.add_direct_cost(id, &origins, &mut routes)?;
                self.value_variables.push(None);
                self.holders.push([]);
            }
        }
        Ok(())
    }

    fn origins(&self, id: ValueId) -> Origins {
        match self.problem.producer(id) {
            None => match self.homes.get(&id) {
                Some(home) => home.memories.iter().map(|&memory| Some(memory.into())).collect(),
                None => Origins::from_elem(
                    Some(self.problem[id].starts_in.intersection(self.memories.working)),
                    1,
                ),
            },
            Some(region) => {
                let origin =
                    |choice: &Choice| (!choice.keeps_inside(self.problem, id)).then_some(choice.writes);
                self.choices.get(region.index()).iter().map(origin).collect()
            }
        }
    }

    fn add_direct_cost(
        &mut self,
        id: ValueId,
        origins: &Origins,
        routes: &mut Routes<'_>,
    ) -> Result<(), SolveError> {
        let ends_in = self.problem[id].ends_in;
        let reader = self.problem.readers(id).first().copied();
        let needs: SmallVec<[MemorySet; 8]> = match reader {
            Some(region) => self
                .choices
                .get(region.index())
                .iter()
                .map(|choice| choice.need(self.problem, id).union(ends_in))
                .collect(),
            None => SmallVec::from_elem(ends_in, 1),
        };
        let mut table = Table::new();
        for origin in origins {
            let Some(sources) = *origin else {
                table.extend(
                    needs
                        .iter()
                        .map(|need| if need.is_empty() { 0.0 } else { FORBIDDEN }),
                );
                continue;
            };
            routes.spread(sources);
            table.extend(
                needs
                    .iter()
                    .map(|need| routes.cheapest(need.union(sources), self.memories.working).1),
            );
        }
        if table.iter().all(|&cost| cost == FORBIDDEN) {
            return Err(self.no_route(id, reader).into());
        }
        match (self.problem.producer(id), reader) {
            (Some(producer), Some(reader)) => {
                self.network
                    .add_pair(producer.index(), reader.index(), |row, column| {
                        table[row * needs.len() + column]
                    })?;
            }
            (Some(region), None) | (None, Some(region)) => {
                for (sum, cost) in self.network.unary.get_mut(region.index()).iter_mut().zip(table) {
                    *sum += cost;
                }
            }
            (None, None) => self.network.constant += table[0],
        }
        Ok(())
    }

    /// The sets of memories worth holding a value in: every member is a source, wanted, or a relay that pays.
    fn useful_holders(
        &self,
        id: ValueId,
        origins: &Origins,
        routes: &mut Routes<'_>,
    ) -> SmallVec<[MemorySet; 8]> {
        let ends_in = self.problem[id].ends_in;
        let readers = self
            .problem
            .readers(id)
            .iter()
            .flat_map(|region| self.choices.get(region.index()));
        let mut wanted = readers.fold(ends_in, |wanted, choice| wanted.with(choice.reads));
        // Each reader wants it in one memory, and so does the next call.
        let mut most_wanted = self.problem.readers(id).len();
        if self.problem[id].carried_to.is_some() {
            wanted = self.memories.working;
            most_wanted += 1;
        }
        let mut sets = SmallVec::<[MemorySet; 8]>::new();
        for (position, origin) in origins.iter().enumerate() {
            match *origin {
                _ if origins[..position].contains(origin) => {}
                None => sets.push(MemorySet::EMPTY),
                Some(sources) => {
                    let costs = routes.spread(sources);
                    let cost = |held: MemorySet| costs[held.0 as usize];
                    sets.extend(
                        supersets(sources.union(ends_in), self.memories.working).filter(|&held| {
                            let is_no_relay =
                                |&member: &MemoryId| cost(held) >= cost(held.minus(member.into()));
                            let members = held.minus(sources.union(ends_in)).iter();
                            let mut others = members.filter(is_no_relay).enumerate();
                            cost(held) < FORBIDDEN
                                && others
                                    .all(|(count, member)| count < most_wanted && wanted.contains(member))
                        }),
                    );
                }
            }
        }
        // The host alone, then the host and devices, then devices alone: the order that suits a minimum cut.
        sets.sort_unstable_by_key(|held| (!held.contains(MemoryId::HOST), held.0));
        sets.dedup();
        sets
    }

    fn add_value_variable(
        &mut self,
        id: ValueId,
        origins: &Origins,
        routes: &mut Routes<'_>,
    ) -> Result<(), SolveError> {
        let problem = self.problem;
        let mut labels = SmallVec::<[Holders; 8]>::new();
        // For each label, a cost for each origin.
        let mut columns = Table::new();
        for is_streamed in [false, true] {
            if is_streamed && !problem[id].can_stream() {
                break;
            } else if is_streamed {
                routes.price(id, true);
            }
            let mut sets = self.useful_holders(id, origins, routes);
            sets.retain(|held| !is_streamed || Some(*held) != origins[0]);
            let first = columns.len();
            columns.resize(first + sets.len() * origins.len(), FORBIDDEN);
            for (row, origin) in origins.iter().enumerate() {
                let costs = origin.map(|sources| routes.spread(sources));
                for (column, held) in sets.iter().enumerate() {
                    columns[first + column * origins.len() + row] = match costs {
                        Some(costs) => costs[held.0 as usize],
                        None if held.is_empty() => 0.0,
                        None => FORBIDDEN,
                    };
                }
            }
            labels.extend(sets.iter().map(|&memories| Holders {
                memories,
                is_streamed,
            }));
        }
        if labels.is_empty() {
            return Err(self.no_route(id, None).into());
        }
        let variable = self.network.variables();
        let home = self.homes.get(&id).map(|home| home.variable);
        if let Some(origin) = problem.producer(id).map(RegionId::index).or(home) {
            self.network.add_variable(labels.iter().map(|_| 0.0));
            self.network.add_pair(origin, variable, |row, column| {
                columns[column * origins.len() + row]
            })?;
        } else {
            self.network.add_variable(columns);
        }
        let sets: SmallVec<[MemorySet; 8]> = labels.iter().map(|held| held.memories).collect();
        if let Some(home) = problem[id].carried_to.and_then(|input| self.homes.get(&input)) {
            self.network.add_pair(home.variable, variable, |row, column| {
                if sets[column].contains(home.memories[row]) {
                    0.0
                } else {
                    FORBIDDEN
                }
            })?;
        }
        for &reader in problem.readers(id) {
            let needs: SmallVec<[MemorySet; 8]> = self
                .choices
                .get(reader.index())
                .iter()
                .map(|choice| choice.need(self.problem, id))
                .collect();
            if !needs
                .iter()
                .any(|&need| sets.iter().any(|held| held.includes(need)))
            {
                return Err(self.no_route(id, Some(reader)).into());
            }
            let finds_it = |row: usize, column: usize| {
                if sets[column].includes(needs[row]) {
                    0.0
                } else {
                    FORBIDDEN
                }
            };
            self.network.add_pair(reader.index(), variable, finds_it)?;
        }
        if !self.memories.bounded.is_empty() {
            for &held in &labels {
                let demands = self.demands(id, held);
                self.network.demands.push(demands);
            }
        }
        self.value_variables.push(Some(variable as u32));
        self.holders.push(labels);
        Ok(())
    }

    /// The memory that a value's copies take. For an evictable one it is the least that they can take.
    fn demands(&self, id: ValueId, held: Holders) -> SmallVec<[Demand; 2]> {
        let (problem, value) = (self.problem, &self.problem[id]);
        let fetched = held.memories.minus(value.starts_in);
        let mut demands = SmallVec::new();
        for memory in held.memories.iter() {
            let stays =
                !value.is_transient() && value.starts_in.contains(memory) && !self.homes.contains_key(&id);
            let (from, until) = match problem.readers(id) {
                _ if !value.evictable || stays || (value.is_weight() && !held.is_streamed) => {
                    self.lifetime(id)
                }
                [reader] if held.is_streamed && fetched == memory.into() && !value.is_output() => {
                    (reader.index(), reader.index() + 1)
                }
                _ => continue,
            };
            demands.extend(self.hold(id, memory, from, until));
        }
        demands
    }

    /// The regions during which a value's copies take memory.
    fn lifetime(&self, id: ValueId) -> (usize, usize) {
        let problem = self.problem;
        let value = &self.problem[id];
        if !value.is_transient() {
            return (0, usize::MAX);
        }
        let from = problem.producer(id).map_or(0, RegionId::index);
        let last = problem.readers(id).last().map_or(from, |reader| reader.index());
        (from, if value.is_output() { usize::MAX } else { last + 1 })
    }

    fn no_route(&self, id: ValueId, reader: Option<RegionId>) -> Infeasible {
        let problem = self.problem;
        let value = &self.problem[id];
        let name = place("value", id.index(), &value.name);
        let is_lost =
            !value.starts_in.is_empty() && value.starts_in.intersection(self.memories.working).is_empty();
        let message = match reader {
            _ if is_lost => format!("the only copies of {name} are in memories that are lost"),
            Some(region) if value.ends_in.is_empty() => {
                format!(
                    "no links take {name} to {}",
                    place("region", region.index(), &problem[region].name)
                )
            }
            _ => format!("no links take {name} to every memory that needs it"),
        };
        Infeasible {
            shortfalls: Vec::new(),
            limit: Limit::Route(id),
            region: reader,
            message,
        }
    }
}
