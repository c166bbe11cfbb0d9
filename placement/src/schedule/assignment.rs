//! The choices that fix a plan.

use super::Scheduler;
use crate::native::choices::Choice;
use crate::native::lower::Lowering;
use crate::{Candidate, MemoryId, Plan, Problem, ValueId, check};

#[derive(Clone)]
pub(crate) struct Assignment {
    /// For each region, the choice that covers it, at its full cost.
    pub choices: Vec<Choice>,
    /// For each value, whether it is a weight that is fetched on every call.
    pub streamed: Vec<bool>,
    /// For each value that is a carried input, its memory.
    pub homes: Vec<MemoryId>,
}

impl Assignment {
    pub(super) fn of_labels(lowering: &Lowering<'_>, labels: &[u32]) -> Self {
        let problem = lowering.problem;
        let values = (0..problem.values().len()).map(ValueId::new);
        let is_streamed = |id| lowering.held(labels, id).is_some_and(|held| held.is_streamed);
        Self {
            choices: lowering
                .chosen(labels)
                .iter()
                .map(|choice| Choice::new(problem, choice.id))
                .collect(),
            streamed: values.clone().map(is_streamed).collect(),
            homes: values
                .map(|id| lowering.home(labels, id).unwrap_or(MemoryId::HOST))
                .collect(),
        }
    }

    /// The assignment behind a valid plan.
    pub fn of_plan(plan: &Plan) -> Self {
        let problem = &plan.problem;
        let steps = plan
            .steps
            .iter()
            .map(|step| (Choice::new(problem, step.candidate), step.span as usize));
        let mut this = Self {
            choices: steps
                .flat_map(|(choice, span)| std::iter::repeat_n(choice, span))
                .collect(),
            streamed: vec![false; problem.values().len()],
            homes: vec![MemoryId::HOST; problem.values().len()],
        };
        for transfer in plan.transfers.iter().filter(|transfer| plan.streams(transfer)) {
            this.streamed[transfer.value.index()] = true;
        }
        for carried in &plan.carried {
            this.homes[carried.value.index()] = carried.memory;
        }
        this
    }

    /// The assignment behind a plan of another problem with the same parts. A region whose choice is no longer allowed
    /// gets its cheapest. `None` if the problems are not alike.
    pub(super) fn adapted(scheduler: &Scheduler<'_>, plan: &Plan) -> Option<Self> {
        let (new, old) = (scheduler.problem, &plan.problem);
        let sizes = |problem: &Problem| {
            [
                problem.memories().len(),
                problem.values().len(),
                problem.regions().len(),
            ]
        };
        let covers_alike = new
            .candidates()
            .iter()
            .map(Candidate::regions)
            .eq(old.candidates().iter().map(Candidate::regions));
        if sizes(new) != sizes(old) || !covers_alike || check(plan).is_err() {
            return None;
        }
        let mut this = Self::of_plan(plan);
        for (streamed, value) in this.streamed.iter_mut().zip(new.values()) {
            *streamed &= value.can_stream();
        }
        for region in 0..this.choices.len() {
            let options = scheduler.options.get(region);
            match options.iter().find(|option| option.id == this.choices[region].id) {
                Some(&same) => this.choices[region] = same,
                None => {
                    let &cheapest = options
                        .iter()
                        .min_by_key(|option| (option.end - option.first, option.objective_ns))?;
                    this.set(scheduler, cheapest).then_some(())?;
                }
            }
        }
        Some(this)
    }

    /// As `clone_from` does, with no allocation.
    pub(super) fn copy_from(&mut self, other: &Self) {
        self.choices.copy_from_slice(&other.choices);
        self.streamed.copy_from_slice(&other.streamed);
        self.homes.copy_from_slice(&other.homes);
    }

    /// Whether the two differ at most in which weights stream.
    pub(super) fn places_like(&self, other: &Self) -> bool {
        self.homes == other.homes && self.choices.iter().zip(&other.choices).all(|(a, b)| a.id == b.id)
    }

    /// Puts a choice in. What is left of a longer one that it cuts into gets the most similar single choices. False
    /// if there are none, which leaves this assignment broken.
    pub fn set(&mut self, scheduler: &Scheduler<'_>, choice: Choice) -> bool {
        let (first, end) = (choice.first as usize, choice.end as usize);
        let left_over =
            (self.choices[first].first as usize..first).chain(end..self.choices[end - 1].end as usize);
        for region in left_over {
            let old = self.choices[region];
            let singles = || {
                scheduler
                    .options
                    .get(region)
                    .iter()
                    .filter(|option| option.end - option.first == 1)
            };
            match singles().min_by_key(|option| (!scheduler.runs_alike(option, &old), option.objective_ns)) {
                Some(&single) => self.choices[region] = single,
                None => return false,
            }
        }
        self.choices[first..end].fill(choice);
        true
    }
}
