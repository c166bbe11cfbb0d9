//! One stage, lowered for one set of guards, with where its values start and must end.

use std::sync::Arc;

use placewise_placement::{Name, Plan, PlanKey};
use placewise_program::fuse::{self, FusionOptions};
use placewise_program::graph::{Graph, Source, SourceId, ValueId};
use placewise_program::region::Region;
use wildmatch::WildMatch;

use super::joined::Timings;
use crate::engine::HOST;
use crate::{Fact, Operator, Optimization};

/// Everything that planning needs. It borrows nothing, so another thread can plan it again.
pub(crate) struct Task {
    pub key: PlanKey,
    /// Its name, unless it is the program's first stage.
    pub label: Option<Name>,
    pub graph: Arc<Graph>,
    pub regions: Vec<Region>,
    /// The values that are not constants, in the order of the problem's ids: the arguments, then regions' outputs.
    pub values: Vec<ValueId>,
    /// For each value of the graph, its position among those.
    pub positions: Vec<Option<u32>>,
    pub arguments: Vec<Argument>,
    /// For each output of the graph.
    pub goals: Vec<Goal>,
    pub output_names: Vec<Option<Arc<str>>>,
    /// For each region, the site that the caller pinned it to. Empty if there are no pins.
    pub pins: Vec<Option<usize>>,
    pub saved: Option<Arc<Plan>>,
    pub operators: Arc<[Operator]>,
    /// The facts that its operators assume, with their revisions when it was made.
    pub facts: Vec<(Fact, u64)>,
    /// The sites that have failed during this call.
    pub excluded: u32,
    pub timings: Timings,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Argument {
    pub role: Role,
    /// The memories that held it when the task was made.
    pub holders: u32,
    /// Whether its copy on the host is one that devices read with no staging.
    pub is_accessible: bool,
}

/// How an argument is given, which says what a copy of it is worth.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    /// Host memory that is the caller's again after the call.
    Borrowed,
    /// A tensor, which keeps the copies that are made of it.
    Kept,
    /// A tensor that an output replaces. It moves to the plan's home once, and stays there.
    State,
    /// A tensor that every trip of a loop reads. It is copied to the plan's home once.
    Invariant,
}

/// Where an output must end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Goal {
    In(usize),
    /// Wherever it is made.
    Anywhere,
    /// In the plan's home.
    WithState,
}

impl Argument {
    pub const BORROWED: Self = Self {
        role: Role::Borrowed,
        holders: 1 << HOST,
        is_accessible: false,
    };

    /// The memories that hold it when a run starts.
    pub fn starts_in(self, home: usize) -> u32 {
        match self.role {
            Role::Borrowed | Role::Kept => self.holders,
            Role::State => 1 << home,
            Role::Invariant => 1 << home | 1 << HOST,
        }
    }

    /// Whether it is moved before a run, to where the plan wants it.
    pub fn settles(self) -> bool {
        matches!(self.role, Role::State | Role::Invariant)
    }
}

impl Goal {
    pub fn memory(self, home: usize) -> Option<usize> {
        match self {
            Self::In(memory) => Some(memory),
            Self::Anywhere => None,
            Self::WithState => Some(home),
        }
    }

    /// A number that no other goal has.
    pub fn word(self) -> u64 {
        match self {
            Self::Anywhere => 0,
            Self::WithState => 1,
            Self::In(memory) => 2 + memory as u64,
        }
    }
}

/// Patterns of node names, each with a site. Of several that match, the last counts.
#[derive(Clone, Default)]
pub(crate) struct Pins(pub Vec<(WildMatch, usize)>);

impl Pins {
    fn site_of(&self, source: &Source) -> Option<usize> {
        self.0
            .iter()
            .rev()
            .find(|(pattern, _)| pattern.matches(&source.name))
            .map(|&(_, site)| site)
    }
}

impl Task {
    /// Divides a graph into regions. Its arguments are on the host, and so must its outputs be.
    pub fn new(
        key: PlanKey,
        graph: Graph,
        level: Optimization,
        pins: &Pins,
        operators: Arc<[Operator]>,
    ) -> Self {
        let graph = Arc::new(graph);
        let is_pinned = !pins.0.is_empty();
        let sites: Vec<_> = graph
            .sources
            .iter()
            .take_while(|_| is_pinned)
            .map(|source| pins.site_of(source))
            .collect();
        let class_of = |source: SourceId| sites[source.0 as usize].map_or(0, |site| site as u32 + 1);
        let options = FusionOptions {
            keep_separate: level < Optimization::Full,
            class_of: is_pinned.then_some(&class_of),
        };
        let regions = fuse::partition_with(graph.clone(), options);
        let made = regions.iter().flat_map(|region| &region.outputs);
        let values: Vec<_> = graph.inputs.iter().chain(made).copied().collect();
        let mut positions = vec![None; graph.values.len()];
        values
            .iter()
            .zip(0..)
            .for_each(|(value, position)| positions[value.index()] = Some(position));
        let pin_of = |region: &Region| {
            region
                .nodes
                .iter()
                .rev()
                .find_map(|&node| sites[graph[node].source.0 as usize])
        };
        let facts = operators
            .iter()
            .flat_map(Operator::facts)
            .map(|fact| (fact.clone(), fact.revision()));
        Self {
            facts: facts.collect(),
            key,
            label: None,
            arguments: vec![Argument::BORROWED; graph.inputs.len()],
            goals: vec![Goal::In(HOST); graph.outputs.len()],
            output_names: vec![None; graph.outputs.len()],
            pins: regions.iter().take_while(|_| is_pinned).map(pin_of).collect(),
            saved: None,
            operators,
            excluded: 0,
            timings: Timings::default(),
            graph,
            regions,
            values,
            positions,
        }
    }

    /// The positions of the values that a region reads, but for constants.
    pub fn reads<'a>(&'a self, region: &'a Region) -> impl Iterator<Item = usize> + 'a {
        region.inputs.iter().filter_map(|value| self.position(*value))
    }

    pub fn position(&self, value: ValueId) -> Option<usize> {
        self.positions[value.index()].map(|position| position as usize)
    }

    /// Whether most of the bytes that start on the host alone are in host-accessible memory. One link serves all
    /// values, so they decide which is priced.
    pub fn is_mostly_accessible(&self) -> bool {
        let on_host = self
            .arguments
            .iter()
            .zip(&self.graph.inputs)
            .filter(|(argument, _)| argument.holders == 1 << HOST);
        let vote = |(argument, &value): (&Argument, &ValueId)| {
            self.graph[value].bytes() as i128 * if argument.is_accessible { 1 } else { -1 }
        };
        on_host.map(vote).sum::<i128>() > 0
    }

    /// Whether the plan must choose a memory for state.
    pub fn needs_home(&self) -> bool {
        self.arguments.iter().any(|argument| argument.settles()) || self.goals.contains(&Goal::WithState)
    }

    /// The sites that the caller's values or wishes involve, whatever the costs.
    pub fn involved_sites(&self) -> u32 {
        let holders = self
            .arguments
            .iter()
            .fold(0, |sites, argument| sites | argument.holders);
        let goals = self.goals.iter().filter_map(|goal| goal.memory(HOST));
        let named = goals
            .chain(self.pins.iter().flatten().copied())
            .fold(holders, |sites, site| sites | 1 << site);
        if self.saved.is_some() { u32::MAX } else { named }
    }
}
