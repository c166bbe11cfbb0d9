//! Accounts of a call or a plan, for people.

pub mod summary;
pub mod trace;

use placewise_placement::Plan;

/// A plan and the plans of its program's other stages.
pub fn stages(plan: &Plan) -> Vec<&Plan> {
    std::iter::once(plan)
        .chain(plan.other_stages.iter().flat_map(stages))
        .collect()
}
