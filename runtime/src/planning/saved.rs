//! Holds a problem to the choices of a plan that was saved earlier.

use placewise_placement::{CandidateId, CandidateKind, Pin, Plan, RegionId, Step};

use super::draft::Draft;
use super::region_name;
use crate::{Error, Result};

impl Draft<'_> {
    /// Pins every region to the candidate that the saved plan chose, after checking that the plan is for these
    /// regions and that this machine has its candidates.
    pub fn follow(&mut self, saved: &Plan) -> Result<()> {
        let mut stages = [saved].into_iter().chain(&saved.other_stages);
        let Some(plan) = stages.find(|stage| self.difference(stage).is_none()) else {
            let difference = self.difference(saved).unwrap_or_default();
            return Err(Error::options(format_args!(
                "the saved plan is for another program or other shapes: {difference}"
            )));
        };
        let mut ways_of = vec![Vec::new(); self.task.regions.len()];
        self.menu
            .ways
            .iter()
            .enumerate()
            .for_each(|(index, way)| ways_of[way.region].push(index));
        for step in &plan.steps {
            let regions = plan.problem[step.candidate].regions();
            let candidate = self.counterpart(plan, step, &ways_of[regions.start])?;
            regions.for_each(|region| self.builder.pin(RegionId::new(region), Pin::Candidate(candidate)));
        }
        Ok(())
    }

    fn difference(&self, plan: &Plan) -> Option<String> {
        let (task, problem) = (self.task, &plan.problem);
        let (saved, own) = (problem.regions().len(), task.regions.len());
        if saved != own || problem.values().len() != task.values.len() {
            let values = (problem.values().len(), task.values.len());
            return Some(format!(
                "it has {saved} regions and {} values, and the program {own} and {}",
                values.0, values.1
            ));
        }
        let renamed = problem
            .regions()
            .iter()
            .zip(&task.regions)
            .find_map(|(saved, own)| {
                let name = region_name(own);
                (*saved.name != *name).then(|| {
                    format!(
                        "it has the region {:?} where the program has {name:?}",
                        saved.name
                    )
                })
            });
        renamed.or_else(|| {
            problem
                .values()
                .iter()
                .zip(&task.values)
                .find_map(|(saved, &own)| {
                    let bytes = task.graph[own].bytes() as u64;
                    (saved.bytes != bytes).then(|| {
                        format!(
                            "{:?} has {} bytes in it, and {bytes} here",
                            saved.name, saved.bytes
                        )
                    })
                })
        })
    }

    /// The candidate of this problem that a saved step means. `ways` are those of its first region.
    fn counterpart(&mut self, plan: &Plan, step: &Step, ways: &[usize]) -> Result<CandidateId> {
        let saved = &plan.problem[step.candidate];
        let refuse = |reason: &dyn std::fmt::Display| {
            let (region, identity, device) = (&plan.problem[step.region].name, &saved.identity, &step.device);
            Error::options(format_args!(
                "the saved plan runs {region:?} as {identity:?} on {device:?}, but {reason}"
            ))
        };
        let site = self
            .menu
            .sites
            .iter()
            .map(|(site, _)| site)
            .find(|site| *site.name == *step.device);
        let site = site
            .ok_or_else(|| refuse(&"that device is missing or not allowed"))?
            .index;
        let found = if saved.kind == CandidateKind::ProviderGraph {
            let members = self
                .cheapest_capturable(site)
                .drain(saved.regions())
                .collect::<Option<_>>();
            members.and_then(|members| self.offer_run(members))
        } else {
            let is_it = |way: &super::Way| {
                way.site == site && way.offer.name == &*saved.identity && way.ruled_out.is_none()
            };
            ways.iter()
                .copied()
                .find(|&way| is_it(&self.menu.ways[way]) && self.menu.ways[way].regions() == saved.regions())
                .map(CandidateId::new)
        };
        let obstacle = || {
            self.obstacle(step.region.index(), site)
                .unwrap_or_else(|| "there is no such candidate here".into())
        };
        found.ok_or_else(|| refuse(&obstacle()))
    }
}
