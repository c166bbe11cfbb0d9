//! Planning: a pure function of a lowered stage, a snapshot of the machine and a policy.
//!
//! Nothing here takes a lock, starts a device or runs a kernel. Each pass has one input and one output:
//!
//! | Pass | Gives |
//! | --- | --- |
//! | [`LoweredStage::new`] | A graph's regions, with where its values start and must end |
//! | [`Candidates::collect`] | The priced offers of every device that is worth asking |
//! | [`formulate`] | The planner's problem |
//! | The planner, or a session that corrects its costs | A checked plan |
//! | [`Formulation::read`] | The plan in the engine's own ids |
//!
//! A [`Bucket`] lets a nearby shape skip all but the first.

mod alternatives;
mod bucketing;
mod candidates;
mod describe;
mod division;
mod graphs;
mod host;
mod joined;
mod links;
mod offers;
mod overlap;
mod pins;
mod placement;
mod policy;
mod problem;
mod saved;
mod setups;
mod stage;
mod state;
mod support;
mod tuning;

use placewise_placement::{Limit, SolveError};

pub(crate) use bucketing::{Bucket, Buckets};
pub(crate) use candidates::Candidates;
pub(crate) use describe::{describe, region_name};
pub(crate) use division::{Division, Part};
pub(crate) use joined::{offers_to_measure, repays_measuring};
pub(crate) use offers::{PricedOffer, fingerprint_of};
pub(crate) use overlap::headroom;
pub(crate) use pins::{Constraints, Pin};
pub(crate) use placement::{Decision, Formulation, Placement, Proposal, Solution, Transfer, Transferred};
pub(crate) use policy::Policy;
pub(crate) use saved::{Adherence, SavedPlan};
pub(crate) use setups::DoneSetups;
pub(crate) use stage::{Argument, Goal, LoweredStage, StageSpec};
pub use support::Blocker;
pub(crate) use support::blockers;
pub(crate) use tuning::{Rivals, untimed_rivals};

use crate::devices::{Machine, PerMemory};
use crate::error::{Error, ErrorKind, Result};
use problem::StageProblem;

/// About what a call costs besides its steps: checking guards, finding buffers and handing over outputs. It is charged
/// to the first step, in estimates and in timings.
pub(crate) const CALL_NS: u64 = 450;

/// All that a plan depends on.
#[derive(Clone, Copy)]
pub(crate) struct PlanningInput<'a> {
    pub stage: &'a LoweredStage,
    pub machine: &'a Machine,
    pub policy: &'a Policy,
}

/// States a stage's problem for the planner. `margins` has the bytes that the plan must leave free in each memory.
pub(crate) fn formulate<'a>(
    input: PlanningInput<'a>,
    candidates: &'a Candidates,
    done: &'a DoneSetups,
    margins: &PerMemory<u64>,
) -> Result<Formulation<'a>> {
    let mut problem = StageProblem::new(input, candidates, done, margins)?;
    if input.stage.saved.is_none() && !input.machine.mode.allows_host() {
        host::use_as_last_resort(&mut problem)?;
    }
    state::choose_memory(&mut problem)?;
    let adherence = saved::follow(&mut problem)?;
    if problem.is_concurrent {
        // A graph candidate would hold all its weights from its start, so none could stream.
        problem.builder = graphs::as_replayed(&problem);
    } else if adherence != Adherence::Exact {
        graphs::offer(&mut problem)?;
    }
    Formulation::new(problem, adherence)
}

/// The error for a problem that has no plan.
pub(crate) fn no_plan(error: SolveError) -> Error {
    match &error {
        SolveError::Infeasible(proof)
            if matches!(proof.limit, Limit::Memory(_)) || !proof.shortfalls.is_empty() =>
        {
            Error::too_large(&error).with_shortfalls(proof.shortfalls.clone())
        }
        _ => Error::new(ErrorKind::NoPlan, error),
    }
}
