//! Searches among schedules, where a network only relaxes the problem or has not finished it.
//!
//! An [`Assignment`] says where each region runs and which weights stream. The [`Scheduler`] derives all else from it,
//! and gives its true cost. Assignments come from the relaxations and from a greedy pass, and a local search improves
//! the best.

mod assignment;
mod copies;
mod greedy;
mod improve;
mod memory;
mod mix;
mod relax;
mod scheduler;
mod simplex;
mod streaming;
mod timeline;

pub(crate) use assignment::Assignment;
use mix::{Mix, Scope};
use relax::Column;
pub(crate) use scheduler::Scheduler;
use scheduler::Score;

use crate::native::Progress;
use crate::native::choices::Choice;
use crate::native::lower::Lowering;
use crate::solver::Budget;
use crate::{DeviceId, Plan, SolveError};

/// How many of the best placements get a thorough choice of the weights to stream.
const FINALISTS: usize = 3;
/// A plan this near to its bound is not worth more work.
const CLOSE_ENOUGH: f64 = 1.01;

/// The assignments that have been scheduled, the best first.
struct Ranking<'a> {
    scheduler: &'a Scheduler<'a>,
    entries: Vec<(Score, Assignment)>,
}

/// `labels` are the best that were found for the network of the serial sum, which is `lowering`'s. `start` is a
/// plan of a like problem.
pub(crate) fn search(
    lowering: &Lowering<'_>,
    labels: Option<&[u32]>,
    start: Option<&Plan>,
    progress: &mut Progress,
    budget: &mut Budget<'_>,
) -> Result<(), SolveError> {
    let scheduler = Scheduler::new(lowering.problem)?;
    let mut ranking = Ranking {
        scheduler: &scheduler,
        entries: Vec::new(),
    };
    let serial = labels.map(|labels| Assignment::of_labels(lowering, labels));
    let start = start.and_then(|plan| Assignment::adapted(&scheduler, plan));
    for assignment in start
        .into_iter()
        .chain(serial)
        .chain(greedy::assign(&scheduler, budget))
    {
        ranking.add(assignment, budget);
    }
    if lowering.problem.is_concurrent() {
        let relaxed = budget.lend(budget.left() / 2, |budget| {
            relax::ascend(&scheduler, ranking.best_ns(), budget)
        })?;
        progress.bound = progress.bound.max(relaxed.bound);
        if ranking
            .best_ns()
            .is_none_or(|best_ns| best_ns as f64 > progress.bound * CLOSE_ENOUGH)
        {
            budget.lend(budget.left() / 2, |budget| {
                ranking.add_mixes(relaxed.columns, budget)
            });
        }
    }
    ranking.add_all_on_each_device(budget);
    ranking.add_with_less_scratch(budget);
    ranking.entries.truncate(FINALISTS);
    let finalists = ranking.entries.into_iter();
    let finalists = finalists.map(|entry| streaming::choose_thoroughly(&scheduler, entry, budget));
    if let Some(best) = finalists.min_by_key(|(score, _)| *score) {
        let best = improve::anneal(&scheduler, best, progress.bound * CLOSE_ENOUGH, budget);
        progress.offer(scheduler.plan(&best));
    }
    Ok(())
}

/// The plan of a network's labels, if its schedule fits.
pub(crate) fn plan_of_labels(lowering: &Lowering<'_>, labels: &[u32]) -> Option<Result<Plan, SolveError>> {
    Scheduler::new(lowering.problem)
        .ok()?
        .plan(&Assignment::of_labels(lowering, labels))
}

impl Ranking<'_> {
    fn add(&mut self, assignment: Assignment, budget: &mut Budget<'_>) {
        if self
            .entries
            .iter()
            .any(|(_, known)| known.places_like(&assignment))
        {
            return;
        }
        let entry = streaming::choose_quickly(self.scheduler, assignment, budget);
        let position = self.entries.partition_point(|(score, _)| *score <= entry.0);
        self.entries.insert(position, entry);
    }

    fn best_ns(&self) -> Option<u64> {
        let (score, _) = self.entries.first()?;
        score.fits().then_some(score.objective_ns)
    }

    /// Moving the last few regions to a device saves their copies only all at once, which the local search seldom tries.
    fn add_all_on_each_device(&mut self, budget: &mut Budget<'_>) {
        let Some((_, best)) = self.entries.first().cloned() else {
            return;
        };
        let (scheduler, problem) = (self.scheduler, self.scheduler.problem);
        for device in (1..problem.devices().len()).map(DeviceId::new) {
            let mut moved = best.clone();
            let is_there = |choice: &Choice| problem[choice.id].device == device;
            for (region, own) in moved.choices.iter_mut().enumerate() {
                if own.end - own.first == 1 && !is_there(own) {
                    let options = scheduler.options.get(region).iter();
                    let there = options.filter(|option| option.end - option.first == 1 && is_there(option));
                    *own = there
                        .min_by_key(|option| option.objective_ns)
                        .map_or(*own, |option| *option);
                }
            }
            self.add(moved, budget);
        }
    }

    /// Alike layers have alike peaks, so less scratch leaves more room for weights only if all of them take less.
    fn add_with_less_scratch(&mut self, budget: &mut Budget<'_>) {
        let scheduler = self.scheduler;
        let Some((_, best)) = self
            .entries
            .first()
            .filter(|_| !scheduler.streamable.is_empty())
            .cloned()
        else {
            return;
        };
        let scratch = |choice: &Choice| scheduler.problem[choice.id].cost.scratch_bytes;
        let most = best.choices.iter().map(scratch).max().unwrap_or(0);
        for limit in [most / 4 * 3, most / 2, most / 4, 0] {
            let mut leaner = best.clone();
            for (region, own) in leaner
                .choices
                .iter_mut()
                .enumerate()
                .filter(|(_, own)| own.end - own.first == 1)
            {
                let alike = scheduler.options.get(region).iter();
                let alike =
                    alike.filter(|option| option.moves_like(own) && scheduler.runs_alike(option, own));
                // A candidate that is far slower is no way to save memory.
                let near = alike.filter(|option| option.objective_ns / 2 <= own.objective_ns);
                *own = near
                    .min_by_key(|option| (scratch(option).max(limit), option.objective_ns))
                    .map_or(*own, |option| *option);
            }
            self.add(leaner, budget);
        }
    }

    /// A relaxation prices alike layers alike, so each of its columns sends them all the same way. Letting the devices
    /// take turns, with the shares that they have in the best mix, keeps each resource busy all through the call.
    fn add_mixes(&mut self, mut columns: Vec<Column>, budget: &mut Budget<'_>) {
        columns.retain(|column| column.part > 0.001);
        for column in &columns {
            self.add(column.assignment.clone(), budget);
        }
        for scope in [Scope::Disputed, Scope::Movable] {
            if let Some(mix) = Mix::of(self.scheduler, &columns, scope) {
                self.add_turns(&mix, budget);
            }
        }
    }

    fn add_turns(&mut self, mix: &Mix, budget: &mut Budget<'_>) {
        /// The mix leaves no room for values on their way, so a little more for each device is tried too.
        const MORE: f64 = 0.05;
        for favoured in (0..=mix.shares.len()).rev() {
            let mut shares = mix.shares.clone();
            shares
                .iter_mut()
                .skip(favoured)
                .take(1)
                .for_each(|share| *share += MORE);
            for turns in mix.useful_turns() {
                if !budget.is_over() {
                    self.add(mix.in_turns(&shares, turns), budget);
                }
            }
        }
    }
}
