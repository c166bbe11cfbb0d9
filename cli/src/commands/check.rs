//! `placewise check`: replays a plan against its problem.

use std::path::Path;

use placewise_placement::{Plan, check};

use crate::failure::{Refuse, Result};
use crate::{files, terminal};

pub fn execute(path: &Path) -> Result<()> {
    let plan = Plan::from_json(files::read_json(path)?).or_refuse(path)?;
    check(&plan).or_refuse(path)?;
    let Plan {
        steps,
        transfers,
        objective_ns,
        ..
    } = plan;
    terminal::print(&format!(
        "The plan is valid. Steps: {}. Transfers: {}. Objective: {objective_ns} ns.\n",
        steps.len(),
        transfers.len()
    ))
}
