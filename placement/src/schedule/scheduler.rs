//! From an assignment to a schedule: copies, spills, prefetches, and then times.

use std::borrow::Cow;

use super::Assignment;
use super::copies::{Copies, Fetch, place_all};
use super::memory::Layout;
use super::timeline::Timeline;
use crate::lists::Lists;
use crate::native::assemble::{self, step_positions, steps_of};
use crate::native::carried::possible_homes;
use crate::native::choices::{self, Choice, Memories, Prune};
use crate::native::share;
use crate::solver::Budget;
use crate::{Carried, Infeasible, Plan, Problem, SolveError, Transfer, ValueId};

pub(crate) struct Scheduler<'p> {
    pub problem: &'p Problem,
    pub memories: Memories,
    /// For each region, the allowed choices that cover it.
    pub(super) options: Lists<Choice>,
    /// The weights that can stream, in the order of their first readers.
    pub(super) streamable: Vec<ValueId>,
    /// For each carried input, the memories that it may lie in.
    pub(super) homes: Vec<Vec<Carried>>,
    /// About the work of scheduling one assignment whose copies are known.
    pub(super) work: usize,
}

/// The better of two is the lesser.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Score {
    /// The bytes by which the memories' peaks pass their capacities.
    pub excess_bytes: u128,
    pub objective_ns: u64,
    /// All the work added up. Less of it leaves more to gain from the next change.
    pub busy_ns: u64,
}

impl Score {
    /// For an assignment whose values cannot get to their readers.
    pub const INVALID: Self = Self {
        excess_bytes: u128::MAX,
        objective_ns: u64::MAX,
        busy_ns: u64::MAX,
    };

    pub fn fits(&self) -> bool {
        self.excess_bytes == 0
    }
}

impl<'p> Scheduler<'p> {
    pub fn new(problem: &'p Problem) -> Result<Self, Infeasible> {
        let memories = Memories::of(problem);
        let values = (0..problem.values().len()).map(ValueId::new);
        let mut streamable: Vec<_> = values.clone().filter(|&id| problem[id].can_stream()).collect();
        streamable.sort_by_key(|&id| problem.readers(id).first().copied());
        let carried = values.clone().filter(|&id| problem.carried_from(id).is_some());
        let reads: usize = values.map(|id| problem.readers(id).len()).sum();
        Ok(Self {
            problem,
            memories,
            options: choices::of_regions(problem, memories, Prune::Nothing, None)?,
            streamable,
            homes: carried
                .map(|id| possible_homes(problem, memories.working, id))
                .collect(),
            work: 200
                + if problem.is_concurrent() { 40 } else { 20 }
                    * (problem.regions().len() + problem.values().len() + reads),
        })
    }

    /// Whether two choices run on one device, between the same memories.
    pub(super) fn runs_alike(&self, a: &Choice, b: &Choice) -> bool {
        (a.reads, a.writes) == (b.reads, b.writes) && self.problem[a.id].device == self.problem[b.id].device
    }

    pub(super) fn score(&self, assignment: &Assignment, budget: &mut Budget<'_>) -> Score {
        budget.spend(2 * self.work);
        place_all(self, assignment).map_or(Score::INVALID, |copies| {
            self.score_with(assignment, copies.into(), budget)
        })
    }

    /// `copies` are the assignment's, as [`place_all`] gives them.
    pub(super) fn score_with(
        &self,
        assignment: &Assignment,
        copies: Cow<'_, [Copies]>,
        budget: &mut Budget<'_>,
    ) -> Score {
        let layout = Layout::new(self, assignment, copies);
        budget.spend(self.work + layout.work);
        let fetches = in_order(&layout.copies);
        let steps = steps_of(&assignment.choices).map(|choice| choice.objective_ns);
        let busy_ns = steps
            .chain(fetches.iter().map(Fetch::total_ns))
            .fold(0, u64::saturating_add);
        let call_ns = if self.problem.is_concurrent() {
            Timeline::new(self.problem, assignment, &fetches, |choice| choice.objective_ns).end_ns
        } else {
            busy_ns
        };
        Score {
            excess_bytes: layout.excess_bytes(),
            objective_ns: call_ns.saturating_add(self.one_off_ns(assignment, &fetches)),
            busy_ns,
        }
    }

    /// An assignment's plan, with no bound yet. `None` if it does not fit, or its values cannot get to their readers.
    pub fn plan(&self, assignment: &Assignment) -> Option<Result<Plan, SolveError>> {
        let problem = self.problem;
        let layout = Layout::new(self, assignment, place_all(self, assignment)?.into());
        (layout.excess_bytes() == 0).then_some(())?;
        let (fetches, steps) = (in_order(&layout.copies), step_positions(&assignment.choices));
        let transfer = |fetch: &Fetch| Transfer {
            name: None,
            from_name: None,
            to_name: None,
            value: fetch.value,
            bytes: problem[fetch.value].bytes,
            from: problem[fetch.link].from,
            to: problem[fetch.link].to,
            link: fetch.link,
            before_step: steps[fetch.position],
            count: fetch.count,
            predicted_ns: fetch.total_ns(),
            objective_ns: if fetch.count == 0 {
                share(problem, fetch.once_ns)
            } else {
                fetch.total_ns()
            },
            start_ns: None,
            measured_ns: None,
        };
        let carried: Vec<_> = self.carried(assignment).cloned().collect();
        if carried.len() < self.homes.len() {
            return None;
        }
        let transfers = fetches.iter().map(transfer).collect();
        let Some(mut plan) = assemble::serial_plan(problem, &assignment.choices, transfers, carried) else {
            return Some(Err(SolveError::Overflow));
        };
        if problem.is_concurrent() {
            let risky = Timeline::new(problem, assignment, &fetches, |choice| choice.objective_ns);
            plan.objective_ns = risky.end_ns + self.one_off_ns(assignment, &fetches);
            let predicted_ns = |choice: &Choice| plan.steps[steps[choice.first as usize]].predicted_ns;
            let expected = Timeline::new(problem, assignment, &fetches, predicted_ns);
            plan.predicted_ns = expected.end_ns;
            for (step, start_ns) in plan.steps.iter_mut().zip(expected.steps) {
                step.start_ns = Some(start_ns);
            }
            for (transfer, start_ns) in plan.transfers.iter_mut().zip(expected.fetches) {
                transfer.start_ns = start_ns;
            }
        }
        Some(Ok(plan))
    }

    fn carried(&self, assignment: &Assignment) -> impl Iterator<Item = &Carried> {
        let homes = self.homes.iter().flatten();
        homes.filter(|home| assignment.homes[home.value.index()] == home.memory)
    }

    /// One call's share of the set-ups, of the resident weights' uploads, and of bringing carried inputs home.
    fn one_off_ns(&self, assignment: &Assignment, fetches: &[Fetch]) -> u64 {
        let problem = self.problem;
        if problem.expected_calls().is_none() {
            return 0;
        }
        let setups = assemble::setups(problem, &assignment.choices)
            .into_iter()
            .map(|paid| paid.objective_ns);
        let uploads = fetches
            .iter()
            .filter(|fetch| fetch.count == 0)
            .map(|fetch| share(problem, fetch.once_ns));
        let homes = self.carried(assignment).map(|home| home.objective_ns);
        setups.chain(uploads).chain(homes).fold(0, u64::saturating_add)
    }
}

/// The transfers as a plan lists them. Before each step, those that only free memory come first.
fn in_order(copies: &[Copies]) -> Vec<Fetch> {
    let mut fetches: Vec<Fetch> = copies.iter().flatten().filter_map(|copy| copy.fetch).collect();
    fetches.sort_by_key(|fetch| (fetch.position, !fetch.goes_first, fetch.needed_at));
    fetches
}
