//! When the user's list of devices leaves out the CPU, it runs only what no other device can run or has room for.

use placewise_placement::{CandidateId, solve};

use super::problem::{StageProblem, build};
use super::{PlanningInput, no_plan, region_name};
use crate::devices::{DeviceId, Mode};
use crate::error::{Error, ErrorKind, Result};

/// Rules out the host's offers for each region that can go elsewhere.
pub(super) fn use_as_last_resort(problem: &mut StageProblem<'_>) -> Result<()> {
    let (stage, candidates) = (problem.input.stage, problem.candidates);
    let able_devices = candidates.able_devices(stage).into_iter();
    let mut leaves_host: Vec<_> = able_devices
        .map(|able| !able.without(DeviceId::HOST).is_empty())
        .collect();
    if problem.input.machine.mode == Mode::Required {
        check_required_device(problem, &leaves_host)?;
    }
    if problem.has_capacity {
        leaves_host = regions_that_fit_elsewhere(problem)?;
    }
    for (index, priced) in candidates.offers.iter().enumerate() {
        let region = priced.regions.start;
        if priced.device == DeviceId::HOST && leaves_host[region] && stage.pin(region) != Some(DeviceId::HOST)
        {
            let candidate = problem.candidate_mut(index);
            // That tuned code is better is no reason, once that code is ruled out too.
            candidate.ruled_out.take_if(|_| priced.is_reference());
            candidate
                .ruled_out
                .get_or_insert("cpu is not among the allowed devices".into());
        }
    }
    Ok(())
}

/// A required device that offers for a region, and can prepare none of those offers, has failed.
fn check_required_device(problem: &StageProblem<'_>, leaves_host: &[bool]) -> Result<()> {
    let PlanningInput { stage, machine, .. } = problem.input;
    for priced in &problem.candidates.offers {
        if priced.device != DeviceId::HOST && priced.custom.is_none() && !leaves_host[priced.regions.start] {
            let device = &machine[priced.device].name;
            let region = region_name(&stage.regions[priced.regions.start]);
            let cause = priced.ruled_out.clone().unwrap_or_default();
            return Err(Error::new(
                ErrorKind::DeviceFailed,
                format_args!("{device} cannot run {region:?}: {cause}"),
            ));
        }
    }
    Ok(())
}

/// Solves with a penalty on each of the host's offers, so that as few regions as possible stay there. The penalty
/// stays out of the real problem, whose costs people read.
fn regions_that_fit_elsewhere(problem: &StageProblem<'_>) -> Result<Vec<bool>> {
    const PENALTY_NS: u64 = 1 << 30;
    let offers = &problem.candidates.offers;
    let mut penalized = problem.builder.clone();
    for (index, priced) in offers.iter().enumerate() {
        if priced.device == DeviceId::HOST {
            penalized
                .candidate_mut(CandidateId::new(index))
                .cost
                .downstream_ns = PENALTY_NS;
        }
    }
    let mut leaves_host = vec![false; problem.input.stage.regions.len()];
    for step in solve(&build(penalized)?).map_err(no_plan)?.steps {
        let priced = &offers[step.candidate.index()];
        leaves_host[priced.regions.clone()].fill(priced.device != DeviceId::HOST);
    }
    Ok(leaves_host)
}
