//! Lowers values. One with several readers, or one that may fill a memory, is a variable whose labels are the
//! sets of memories that hold it. Any other is just a cost between its producer and its reader.

use smallvec::SmallVec;

use super::choices::Choice;
use super::lower::Lowering;
use super::routes::{Routes, supersets};
use crate::network::{FORBIDDEN, admit};
use crate::problem::validate::place;
use crate::{Infeasible, Lifetime, Limit, MemoryId, MemorySet, RegionId, SolveError, ValueId};

/// For each label of a value's producer, the memories that get the value without a copy. `None` stands for
/// a label that keeps it inside. An input has one entry.
type Origins = SmallVec<[Option<MemorySet>; 8]>;
type Table = SmallVec<[f64; 32]>;

impl Lowering<'_> {
    pub(super) fn add_values(&mut self) -> Result<(), SolveError> {
        let problem = self.problem;
        let mut routes = Routes::new(problem, self.memories.working);
        let mut work = 0;
        for id in (0..problem.values().len()).map(ValueId::new) {
            routes.price(id);
            let origins = self.origins(id);
            // Routing over many memories takes time as tables do, so it counts towards the same limit.
            work += origins.len() * routes.work() / 64;
            admit(work)?;
            let takes_room = !self.memories.bounded.is_empty() && problem[id].bytes > 0;
            if takes_room || problem.readers(id).len() > 1 {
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
            None => Origins::from_elem(
                Some(self.problem[id].starts_in.intersection(self.memories.working)),
                1,
            ),
            Some(region) => {
                let origin = |choice: &Choice| (!self.stays_inside(id, choice)).then_some(choice.writes);
                self.choices.get(region.index()).iter().map(origin).collect()
            }
        }
    }

    /// The memory that a reader's choice needs the value in: none if that choice also writes it.
    pub(crate) fn need(&self, id: ValueId, choice: &Choice) -> MemorySet {
        let writes_it = self
            .problem
            .producer(id)
            .is_some_and(|producer| choice.covers(producer));
        if writes_it {
            MemorySet::EMPTY
        } else {
            choice.reads.into()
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
                .map(|choice| self.need(id, choice).union(ends_in))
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
        let wanted = readers.fold(ends_in, |wanted, choice| wanted.with(choice.reads));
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
                            let mut relays = held.minus(sources.union(wanted)).iter();
                            cost(held) < FORBIDDEN
                                && relays.all(|relay| cost(held) < cost(held.minus(relay.into())))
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
        let sets = self.useful_holders(id, origins, routes);
        if sets.is_empty() {
            return Err(self.no_route(id, None).into());
        }
        let mut table = Table::new();
        for origin in origins {
            match *origin {
                None => table.extend(
                    sets.iter()
                        .map(|held| if held.is_empty() { 0.0 } else { FORBIDDEN }),
                ),
                Some(sources) => {
                    let costs = routes.spread(sources);
                    table.extend(sets.iter().map(|held| costs[held.0 as usize]));
                }
            }
        }
        let variable = self.network.variables();
        if let Some(producer) = problem.producer(id) {
            self.network.add_variable(sets.iter().map(|_| 0.0));
            self.network.add_pair(producer.index(), variable, |row, column| {
                table[row * sets.len() + column]
            })?;
        } else {
            self.network.add_variable(table);
        }
        for &reader in problem.readers(id) {
            let needs: SmallVec<[MemorySet; 8]> = self
                .choices
                .get(reader.index())
                .iter()
                .map(|choice| self.need(id, choice))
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
            let (from, until) = self.lifetime(id);
            for held in &sets {
                let demands: SmallVec<[_; 2]> = held
                    .iter()
                    .filter_map(|memory| self.demand(memory, from, until, problem[id].bytes))
                    .collect();
                self.network.demands.push(demands);
            }
        }
        self.value_variables.push(Some(variable as u32));
        self.holders.push(sets);
        Ok(())
    }

    /// The regions during which a value's copies take memory.
    fn lifetime(&self, id: ValueId) -> (usize, usize) {
        let problem = self.problem;
        let value = &self.problem[id];
        if value.lifetime != Lifetime::Transient {
            return (0, usize::MAX);
        }
        let from = problem.producer(id).map_or(0, RegionId::index);
        let last = problem.readers(id).last().map_or(from, |reader| reader.index());
        (
            from,
            if value.ends_in.is_empty() {
                last + 1
            } else {
                usize::MAX
            },
        )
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
            limit: Limit::Route(id),
            region: reader,
            message,
        }
    }
}
