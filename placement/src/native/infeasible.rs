//! Names the limit that keeps a problem from having a plan.

use super::lower::Lowering;
use crate::problem::validate::place;
use crate::solver::{self, InfeasibleCore};
use crate::{Infeasible, Limit, RegionId, Solver, units};

/// Explains a network that is proved to have no valid labels.
pub(super) fn explain(lowering: &Lowering<'_>, solver: &Solver<'_>) -> Infeasible {
    let problem = lowering.problem;
    let region_name = |region: RegionId| place("region", region.index(), &problem[region].name);
    if let Some(region) = first_region_past_any_cover(lowering) {
        let pinned = problem.regions().iter().any(|region| region.pin.is_some());
        let message = format!(
            "the candidates that are allowed overlap, and no choice of them covers {} once",
            region_name(region)
        );
        return Infeasible {
            shortfalls: Vec::new(),
            limit: if pinned { Limit::Pin } else { Limit::Candidates },
            region: Some(region),
            message,
        };
    }
    let (limit, region, message) =
        match solver::infeasible_core(&lowering.network, problem.regions().len(), solver) {
            InfeasibleCore::Constraints => (
                Limit::Combined,
                None,
                "no choice of candidates has links for all the values".to_owned(),
            ),
            InfeasibleCore::Resources => (
                Limit::Combined,
                None,
                "the values do not fit in the memories together".to_owned(),
            ),
            InfeasibleCore::Resource { resource, time } => {
                let memory = lowering
                    .memories
                    .bounded
                    .iter()
                    .nth(resource)
                    .expect("resources are bounded memories");
                let region = time.map(RegionId::new);
                let room = problem[memory]
                    .capacity_bytes
                    .unwrap_or(u64::MAX)
                    .saturating_sub(problem[memory].exempt_bytes);
                let message = format!(
                    "the {} of {:?} are too few",
                    units::bytes(room),
                    problem[memory].name
                );
                (Limit::Memory(memory), region, message)
            }
        };
    Infeasible {
        shortfalls: Vec::new(),
        limit,
        region,
        message,
    }
}

/// The furthest region that a run of whole steps from the start reaches, if none reaches the end.
fn first_region_past_any_cover(lowering: &Lowering<'_>) -> Option<RegionId> {
    let regions = lowering.choices.len();
    let mut reached = vec![false; regions + 1];
    reached[0] = true;
    for region in 0..regions {
        for choice in lowering
            .choices
            .get(region)
            .iter()
            .filter(|choice| choice.first as usize == region)
        {
            reached[choice.end as usize] |= reached[region];
        }
    }
    reached
        .iter()
        .rposition(|&reached| reached)
        .filter(|&furthest| furthest < regions)
        .map(RegionId::new)
}
