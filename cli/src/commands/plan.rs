//! `placewise plan`: plans a model without running it, or hands a placement problem on.

use std::time::Instant;

use super::plan_problem;
use crate::arguments::{PlanArguments, ProblemFormat};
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
        return match model_option(arguments) {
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
    terminal::print(&model.checked(model.first_call()?.plan())?.to_json())
}

/// An option that was given, and that a problem file would silently override.
fn model_option(
    PlanArguments {
        inputs, placement, ..
    }: &PlanArguments,
) -> Option<&'static str> {
    let options = [
        ("--inputs", inputs.inputs.is_some()),
        ("--input", !inputs.input.is_empty()),
        ("--dim", !inputs.dim.is_empty()),
        ("--state", !inputs.state.is_empty()),
        ("--timeout", placement.timeout.is_some()),
        ("--device", placement.device.is_some()),
        ("--runs", placement.runs.is_some()),
        ("--memory-limit", !placement.memory_limit.is_empty()),
        ("--pin", !placement.pin.is_empty()),
        ("--profile", placement.profile.is_some()),
        ("--tf32", placement.tf32),
    ];
    options
        .into_iter()
        .find_map(|(option, given)| given.then_some(option))
}
