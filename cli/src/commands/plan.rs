//! `placewise plan`: plans a model without running it, or hands a placement problem on.

use std::time::Instant;

use super::plan_problem;
use crate::arguments::{PlanArguments, ProblemFormat, model_option};
use crate::failure::{Failure, Result};
use crate::inputs::Purpose;
use crate::model::{Model, Request, STEADY_STATE};
use crate::terminal;

pub fn execute(arguments: &PlanArguments, started: Instant) -> Result<()> {
    let PlanArguments {
        file,
        inputs,
        placement,
        format,
        device_margin,
        time_limit,
    } = arguments;
    if *device_margin && *format != Some(ProblemFormat::Runmat) {
        return Err(Failure::refused("--device-margin applies to --format runmat"));
    }
    if format.is_some()
        || file
            .extension()
            .is_some_and(|extension| extension.eq_ignore_ascii_case("json"))
    {
        return match model_option(inputs, placement) {
            Some(option) => Err(Failure::refused(format!(
                "{option} applies to a model, and this is a placement problem"
            ))
            .in_file(file)),
            None => plan_problem::execute(
                file,
                format.unwrap_or_default(),
                *device_margin,
                *time_limit,
                started,
            ),
        };
    }
    if time_limit.is_some() {
        return Err(Failure::refused(
            "--time-limit applies to a placement problem; for one not named *.json, add --format native",
        ));
    }
    let model = Model::open(&Request {
        path: file,
        inputs,
        placement,
        saved_plan: None,
        default_runs: STEADY_STATE,
        purpose: Purpose::Planning,
    })?;
    let plan = model.plan()?;
    if plan.partial {
        terminal::note(
            "this is only the first stage: later ones are planned when they run, so `run --plan` has them",
        );
    }
    terminal::print(&plan.to_json())
}
