//! Rewrites a problem's estimates in the light of what was measured.

use placewise_cost_model::feedback::{plausible_error, rescaled};

use super::learned::{Learned, Subject, selection_of};
use crate::native::choices::{Choice, Memories, obstacle};
use crate::schedule::{Assignment, Scheduler};
use crate::{
    Candidate, CandidateId, Cost, DeviceId, Link, MemoryId, Pin, Plan, Problem, ProblemBuilder, RegionId,
    Solver, StopReason,
};

/// Links' timings are kept in these parts of their estimates.
pub(super) const MILLION: f64 = 1e6;
/// How many times too high an estimate may be when a relative was measured, or it was itself long ago.
const RESIDUAL_ERROR: f64 = 2.0;

/// Which end of an estimate's plausible range to take.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Outlook {
    Expected,
    /// What has not been measured lately is as quick as it could plausibly be.
    Optimistic,
}

pub(super) fn corrected(problem: &Problem, learned: &Learned, outlook: Outlook) -> Problem {
    if learned.is_empty() && outlook == Outlook::Expected {
        return problem.clone();
    }
    let ratios = device_ratios(problem, learned);
    // Estimates that are far off for one device cast the same doubt on the others.
    let surprise = ratios
        .iter()
        .flatten()
        .fold(1.0, |most: f64, ratio| most.max(1.0 / ratio));
    let doubt = |cost: &Cost| match plausible_error(cost.confidence) {
        error if error > 1.0 => error.max(surprise),
        exact => exact,
    };
    let hope = |error: f64| {
        if outlook == Outlook::Optimistic {
            1.0 / error
        } else {
            1.0
        }
    };
    let hope_if_stale = |subject: &Subject| {
        if learned.is_stale(subject) {
            hope(RESIDUAL_ERROR)
        } else {
            1.0
        }
    };
    let mut builder = problem.clone().into_builder();
    let mut doubt_of_links: f64 = 1.0;
    for candidate in &mut builder.0.candidates {
        let subject = Subject::candidate(problem, candidate);
        let error = doubt(&candidate.cost);
        if candidate.device != DeviceId::HOST {
            doubt_of_links = doubt_of_links.max(error);
            if learned.is_disabled(&subject) {
                candidate
                    .ruled_out
                    .get_or_insert("it kept failing, and was set aside".into());
            }
        }
        let measured = learned
            .samples(&subject)
            .and_then(|samples| samples.correct(&candidate.cost));
        let factor = match (measured, ratios[candidate.device.index()]) {
            // An old timing says no more than the estimate that it replaced.
            (Some(measured), _) if outlook == Outlook::Optimistic && learned.is_stale(&subject) => {
                let total = |cost: &Cost| cost.total_ns().unwrap_or(u64::MAX).max(1) as f64;
                hope(RESIDUAL_ERROR).min(hope(error) * total(&candidate.cost) / total(&measured))
            }
            (Some(_), _) => 1.0,
            // A large slowdown may be the measured relative's alone.
            (None, Some(ratio)) => ratio * hope(error.min(RESIDUAL_ERROR.max(ratio))),
            (None, None) => hope(error),
        };
        candidate.cost = scaled(problem, candidate, &measured.unwrap_or(candidate.cost), factor);
    }
    for link in &mut builder.0.links {
        let subject = Subject::link(problem, link);
        let measured = learned
            .estimate(&subject)
            .map(|millionths| millionths.max(1) as f64 / MILLION);
        scale_link(
            link,
            measured.map_or(hope(doubt_of_links), |ratio| ratio * hope_if_stale(&subject)),
        );
    }
    rebuilt(builder)
}

fn rebuilt(builder: ProblemBuilder) -> Problem {
    builder
        .build()
        .expect("corrections and pins keep a valid problem valid")
}

/// For each device, measured time over estimated time, which its unmeasured candidates inherit.
fn device_ratios(problem: &Problem, learned: &Learned) -> Vec<Option<f64>> {
    let mut sums = vec![(0.0, 0.0); problem.devices().len()];
    for candidate in problem.candidates() {
        if let Some(measured) = learned.estimate(&Subject::candidate(problem, candidate)) {
            let executions = problem[candidate.region].executions as f64;
            let (measured_sum, estimated_sum) = &mut sums[candidate.device.index()];
            *measured_sum += executions * measured.max(1) as f64;
            *estimated_sum += executions * candidate.cost.total_ns().unwrap_or(u64::MAX) as f64;
        }
    }
    sums.into_iter()
        .map(|(measured, estimated)| (estimated > 0.0).then(|| measured / estimated))
        .collect()
}

fn scaled(problem: &Problem, candidate: &Candidate, cost: &Cost, factor: f64) -> Cost {
    let total = cost.total_ns().unwrap_or(u64::MAX);
    let largest = (u64::MAX / 2) / problem[candidate.region].executions;
    if factor == 1.0 && total <= largest {
        *cost
    } else {
        rescaled(cost, ((total as f64 * factor) as u64).min(largest))
    }
}

fn scale_link(link: &mut Link, factor: f64) {
    if factor != 1.0 {
        link.latency_ns = (link.latency_ns as f64 * factor) as u64;
        link.bytes_per_second = ((link.bytes_per_second as f64 / factor) as u64).max(1);
    }
}

/// The plan that runs `selection` in `best`'s problem, if the selection is still on offer there and valid.
pub(super) fn replay(selection: &[Subject], best: &Plan, solver: &Solver<'_>) -> Option<Plan> {
    let problem = &best.problem;
    let working = Memories::of(problem).working;
    let find = |subject: &Subject| -> Option<CandidateId> {
        let Subject::Candidate { region, .. } = *subject else {
            return None;
        };
        let offered = problem
            .regions()
            .get(region)
            .map(|_| problem.candidates_of(RegionId::new(region)))?;
        let is_it = |id: &CandidateId| Subject::candidate(problem, &problem[*id]) == *subject;
        offered
            .iter()
            .copied()
            .filter(is_it)
            .find(|&id| obstacle(problem, working, id).is_none())
    };
    let (about_values, candidates): (Vec<_>, Vec<_>) =
        selection.iter().partition(|subject| subject.is_about_a_value());
    let chosen: Vec<CandidateId> = candidates.into_iter().map(find).collect::<Option<_>>()?;
    if selection == selection_of(best) {
        return Some(best.clone());
    }
    let mut plan = if problem.is_version_1() {
        let mut builder = problem.clone().into_builder();
        for &id in &chosen {
            builder.pin(problem[id].region, Pin::Candidate(id));
        }
        solver.solve(&rebuilt(builder)).ok()?
    } else {
        Scheduler::new(problem)
            .ok()?
            .plan(&assignment(best, &chosen, &about_values)?)?
            .ok()?
    };
    plan.problem = problem.clone();
    plan.lower_bound_ns = best.lower_bound_ns;
    plan.stop = if plan.objective_ns == plan.lower_bound_ns {
        StopReason::Optimal
    } else {
        StopReason::Session
    };
    crate::check(&plan).is_ok().then_some(plan)
}

/// A selection as an assignment of `best`'s problem, if its candidates cover the regions in order.
fn assignment(best: &Plan, chosen: &[CandidateId], about_values: &[&Subject]) -> Option<Assignment> {
    let problem = &best.problem;
    let mut assignment = Assignment::of_plan(best);
    assignment.choices.clear();
    for &id in chosen {
        let regions = problem[id].regions();
        (regions.start == assignment.choices.len()).then_some(())?;
        assignment.choices.resize(regions.end, Choice::new(problem, id));
    }
    assignment.streamed.fill(false);
    for &subject in about_values {
        match subject {
            Subject::Streamed { value } => {
                assignment.streamed[*value] = problem.values().get(*value)?.can_stream()
            }
            Subject::Carried { value, memory } => {
                let memory = problem
                    .memories()
                    .iter()
                    .position(|listed| listed.name == *memory)?;
                *assignment.homes.get_mut(*value)? = MemoryId::new(memory);
            }
            _ => {}
        }
    }
    (assignment.choices.len() == problem.regions().len()).then_some(assignment)
}
