//! Makes sure that the sizes which a refusal for memory names are enough.
//!
//! The planner finds sizes for its own problem. With more room the engine would state another, with other padding and
//! other offers, so the stage is planned again for a machine that has those sizes.

use std::sync::Arc;

use placewise_placement::{Analysis, Plan, Shortfall, units};

use super::{EngineInner, pipeline};
use crate::devices::{Machine, MemoryId, PerMemory};
use crate::error::{Error, Result};
use crate::planning::{Candidates, PlanningInput, Policy};

const MAX_TRIES: usize = 6;
/// Each try adds at least one part in this many, which covers the padding that grows with a capacity.
const GROWTH: u64 = 24;
const BISECTIONS: usize = 4;

/// Any other error is returned as it is.
pub(super) fn with_tested_sizes(error: Error, engine: &EngineInner, input: PlanningInput<'_>) -> Error {
    let plan_with = |shortfalls: &[Shortfall]| -> Result<Option<Arc<Plan>>> {
        let (mut machine, policy) = (
            input.machine.clone(),
            Policy {
                takes_feedback: false,
                ..input.policy.clone()
            },
        );
        for shortfall in shortfalls {
            give_room(&mut machine, shortfall);
        }
        let input = PlanningInput {
            machine: &machine,
            policy: &policy,
            ..input
        };
        let (proposal, _) = pipeline::fit(
            engine,
            input,
            &Candidates::collect(input)?,
            &mut PerMemory::default(),
        )?;
        Ok(proposal.placement.solution.map(|solution| solution.plan))
    };
    let mut enough = error.shortfalls().to_vec();
    if enough.is_empty() {
        return error;
    }
    let (mut too_little, mut found) = (None, None);
    for _ in 0..MAX_TRIES {
        match plan_with(&enough) {
            Ok(plan) => {
                found = plan;
                break;
            }
            Err(again) => {
                let larger = enough
                    .iter()
                    .map(|shortfall| grown(shortfall, again.shortfalls()))
                    .collect();
                too_little = Some(std::mem::replace(&mut enough, larger));
            }
        }
    }
    let Some(mut plan) = found else { return error };
    if let Some(mut too_little) = too_little {
        for _ in 0..BISECTIONS {
            let between = |(low, high)| with_limit(high, enough_limit(low).midpoint(enough_limit(high)));
            let middle: Vec<_> = too_little.iter().zip(&enough).map(between).collect();
            match plan_with(&middle) {
                Ok(Some(smaller)) => (enough, plan) = (middle, smaller),
                _ => too_little = middle,
            }
        }
    }
    let causes: Vec<_> = enough
        .into_iter()
        .map(|shortfall| with_peak_of(shortfall, &plan).to_string())
        .collect();
    Error::too_large(format_args!("no valid plan exists: {}", causes.join(". Also, ")))
}

/// `later` are the shortfalls of a try with this one's size.
fn grown(shortfall: &Shortfall, later: &[Shortfall]) -> Shortfall {
    let (same, limit) = (
        later
            .iter()
            .find(|later| later.memory.name == shortfall.memory.name),
        enough_limit(shortfall),
    );
    with_limit(
        shortfall,
        same.map_or(0, enough_limit)
            .max(limit.saturating_add(limit / GROWTH + 1)),
    )
}

fn with_limit(shortfall: &Shortfall, limit: u64) -> Shortfall {
    let mut changed = shortfall.clone();
    changed.enough_bytes = units::rounded_up(limit).saturating_add(shortfall.memory.exempt_bytes);
    changed
}

fn with_peak_of(mut shortfall: Shortfall, plan: &Plan) -> Shortfall {
    let position = plan
        .problem
        .memories()
        .iter()
        .position(|memory| memory.name == shortfall.memory.name);
    if let Some(peak) = position.and_then(|position| {
        Analysis::new(plan)
            .ok()?
            .peak(placewise_placement::MemoryId::new(position))
    }) {
        shortfall.peak = peak;
    }
    shortfall
}

fn enough_limit(shortfall: &Shortfall) -> u64 {
    shortfall
        .enough_bytes
        .saturating_sub(shortfall.memory.exempt_bytes)
}

fn give_room(machine: &mut Machine, shortfall: &Shortfall) {
    let owner = machine
        .devices
        .iter()
        .find(|device| shortfall.memory.name == &*device.name);
    let id = owner.map_or(MemoryId::HOST, |device| device.memory);
    for memory in machine.memories.iter_mut().filter(|memory| memory.id == id) {
        (memory.limit, memory.installed_bytes) = (Some(enough_limit(shortfall)), None);
    }
}
