//! Local search over assignments, by simulated annealing. It may pass through assignments that do not fit, at a price
//! for each byte too many.

use smallvec::SmallVec;

use super::copies::{self, Copies};
use super::{Assignment, Scheduler, Score};
use crate::ValueId;
use crate::network::MAX_COST;
use crate::solver::Budget;
use crate::solver::random::Random;

/// The changes to try for each candidate and weight. A concurrent problem starts from a rounded relaxation, which needs
/// only polishing.
const CHANGES: usize = 700;
const POLISHING_CHANGES: usize = 20;
/// With fewer changes for each than this, only those that lose nothing are accepted.
const CHANGES_TO_ANNEAL: usize = 100;
/// The temperature falls this many times, between these parts of a region's mean cost.
const COOLINGS: f64 = 3.0;
const HOTTEST: f64 = 0.6;
const COLDEST: f64 = 0.18;
/// With each change the price of a byte too many rises by this part, or if the assignment fits, falls by twice that.
const PRICE_STEP: f64 = 0.0005;
/// The work of a change, besides scoring it.
const CHANGE_WORK: usize = 1_500;

/// Improves an assignment until one fits and costs at most `goal_ns`, or the budget ends.
pub(super) fn anneal(
    scheduler: &Scheduler<'_>,
    start: (Score, Assignment),
    goal_ns: f64,
    budget: &mut Budget<'_>,
) -> Assignment {
    let (problem, regions) = (scheduler.problem, start.1.choices.len());
    let Some(copies) = copies::place_all(scheduler, &start.1).filter(|_| regions > 0) else {
        return start.1;
    };
    let choices = scheduler.options.items().len() + scheduler.streamable.len();
    let is_polishing = problem.is_concurrent() && start.0.fits();
    let wanted = choices * if is_polishing { POLISHING_CHANGES } else { CHANGES };
    let mut changes = (budget.left() / (scheduler.work + CHANGE_WORK) as u64).min(wanted as u64) as usize;
    if changes < CHANGES_TO_ANNEAL * choices {
        // Such polishing gains little in a large problem, so it takes only half of the work that is left.
        let affordable = budget.left() / 2 / scheduler.work as u64;
        changes = (changes.min(POLISHING_CHANGES * choices) as u64).min(affordable) as usize;
    }
    let scale_ns = start.0.objective_ns.clamp(1, MAX_COST) as f64;
    let region_ns = if changes < CHANGES_TO_ANNEAL * choices {
        0.0
    } else {
        scale_ns / regions as f64
    };
    let capacities = scheduler
        .memories
        .bounded
        .iter()
        .filter_map(|memory| problem[memory].capacity_bytes);
    let mut ns_per_byte = scale_ns / capacities.max().unwrap_or(0).max(1) as f64;

    let (mut best, mut present) = (start.clone(), start.0);
    let mut walk = Walk {
        scheduler,
        accepted: start.1.clone(),
        trial: start.1,
        copies,
        replaced: Vec::new(),
    };
    let mut random = Random::new(0);
    for count in 0..changes {
        if budget.is_over() || best.0.fits() && best.0.objective_ns as f64 <= goal_ns {
            break;
        }
        budget.spend(CHANGE_WORK);
        // A change may gain only together with another, as a swap does.
        let is_whole =
            (0..=usize::from(random.below(8) == 0)).all(|_| change(scheduler, &mut walk.trial, &mut random));
        let score = if is_whole { walk.score(budget) } else { None };
        // An equal schedule with less streaming would only have less slack.
        if let Some(score) = score
            .filter(|new| (new.excess_bytes, new.objective_ns) < (best.0.excess_bytes, best.0.objective_ns))
        {
            best = (score, walk.trial.clone());
        }
        let cooled = (COOLINGS * count as f64 / changes as f64).fract();
        let temperature_ns = region_ns * (HOTTEST + cooled * (COLDEST - HOTTEST));
        let allowance_ns = temperature_ns * exponential(&mut random);
        let energy = |score: Score| {
            score.objective_ns as f64
                + ns_per_byte * score.excess_bytes as f64
                + score.busy_ns as f64 / 1000.0
        };
        // With no temperature there would be no way back from an assignment that does not fit.
        let may_overflow = region_ns > 0.0 || !present.fits();
        match score.filter(|&score| {
            (score.fits() || may_overflow) && energy(score) <= energy(present) + allowance_ns
        }) {
            Some(score) => {
                present = score;
                walk.accept();
            }
            None => walk.undo(),
        }
        ns_per_byte *= if present.fits() {
            1.0 - 2.0 * PRICE_STEP
        } else {
            1.0 + PRICE_STEP
        };
    }
    best.1
}

/// About exponentially distributed, with a mean of 1. It calls no logarithm, whose last bit differs between systems.
fn exponential(random: &mut Random) -> f64 {
    let halvings = f64::from(random.next().leading_zeros()) + random.below(1024) as f64 / 1024.0;
    halvings / 1.5
}

/// An assignment that is changed in place, so that only the copies near a change are worked out again.
struct Walk<'a> {
    scheduler: &'a Scheduler<'a>,
    accepted: Assignment,
    trial: Assignment,
    copies: Vec<Copies>,
    /// The copies of `accepted` that those of `trial` have taken the place of.
    replaced: Vec<(ValueId, Copies)>,
}

impl Walk<'_> {
    /// `None` if the trial is no change, or its values cannot get to their readers.
    fn score(&mut self, budget: &mut Budget<'_>) -> Option<Score> {
        let (scheduler, problem) = (self.scheduler, self.scheduler.problem);
        let (old, new) = (&self.accepted, &self.trial);
        let mut touched = SmallVec::<[ValueId; 32]>::new();
        for (region, (old, new)) in problem.regions().iter().zip(old.choices.iter().zip(&new.choices)) {
            if !old.moves_like(new) || problem.is_concurrent() && old.id != new.id {
                touched.extend(region.inputs.iter().chain(&region.outputs).copied());
            }
        }
        touched.extend(
            scheduler
                .streamable
                .iter()
                .copied()
                .filter(|id| old.streamed[id.index()] != new.streamed[id.index()]),
        );
        for input in scheduler
            .homes
            .iter()
            .filter_map(|homes| Some(homes.first()?.value))
        {
            if old.homes[input.index()] != new.homes[input.index()] {
                touched.extend(problem.carried_from(input).into_iter().chain([input]));
            }
        }
        touched.sort_unstable();
        touched.dedup();
        if touched.is_empty() && old.places_like(new) {
            return None;
        }
        for id in touched {
            let copies = copies::place(scheduler, new, id, &[])?;
            self.replaced
                .push((id, std::mem::replace(&mut self.copies[id.index()], copies)));
        }
        Some(scheduler.score_with(new, self.copies[..].into(), budget))
    }

    fn accept(&mut self) {
        self.accepted.copy_from(&self.trial);
        self.replaced.clear();
    }

    fn undo(&mut self) {
        self.trial.copy_from(&self.accepted);
        for (id, copies) in self.replaced.drain(..) {
            self.copies[id.index()] = copies;
        }
    }
}

/// Makes one random change. False if that leaves a region uncovered.
fn change(scheduler: &Scheduler<'_>, assignment: &mut Assignment, random: &mut Random) -> bool {
    let regions = assignment.choices.len();
    let pick = random.below(regions + scheduler.streamable.len() + scheduler.homes.len());
    let Some(pick) = pick.checked_sub(regions) else {
        return move_regions(scheduler, assignment, pick, random);
    };
    if let Some(weight) = scheduler.streamable.get(pick) {
        assignment.streamed[weight.index()] ^= true;
        return true;
    }
    let homes = &scheduler.homes[pick - scheduler.streamable.len()];
    if let Some(home) = homes.get(random.below(homes.len())) {
        assignment.homes[home.value.index()] = home.memory;
    }
    true
}

/// Gives a region another choice, and half of the time takes some of the next regions along to its device.
fn move_regions(
    scheduler: &Scheduler<'_>,
    assignment: &mut Assignment,
    region: usize,
    random: &mut Random,
) -> bool {
    let (options, regions) = (scheduler.options.get(region), assignment.choices.len());
    let others = || {
        options
            .iter()
            .filter(|option| option.id != assignment.choices[region].id)
    };
    let Some(&leader) = others().nth(random.below(others().count())) else {
        return true;
    };
    let followers = (0..regions).take_while(|_| random.below(2) == 0).count();
    let mut is_whole = assignment.set(scheduler, leader);
    for next in (leader.end as usize..regions).take(followers) {
        let singles = scheduler
            .options
            .get(next)
            .iter()
            .filter(|option| option.end - option.first == 1);
        let alike = singles.filter(|option| scheduler.runs_alike(option, &leader));
        if let Some(&option) = alike.min_by_key(|option| option.objective_ns) {
            is_whole = is_whole && assignment.set(scheduler, option);
        }
    }
    is_whole
}
