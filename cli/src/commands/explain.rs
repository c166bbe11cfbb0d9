//! `placewise explain`: where the time of a model or a plan goes, why, and what to change.

use placewise::{Explanation, Plan};

use super::results;
use crate::arguments::{ExplainArguments, model_option};
use crate::failure::{Failure, Refuse, Result};
use crate::inputs::Purpose;
use crate::model::{self, Model, Request, STEADY_STATE};
use crate::{files, progress, terminal};

pub fn execute(arguments: &ExplainArguments) -> Result<()> {
    let ExplainArguments {
        file,
        region,
        html,
        inputs,
        placement,
    } = arguments;
    files::check_destinations(&[file], &[html.as_deref()])?;
    let plan = if file
        .extension()
        .is_some_and(|extension| extension.eq_ignore_ascii_case("onnx"))
    {
        plan_of_model(arguments)?
    } else if let Some(option) = model_option(inputs, placement) {
        return Err(
            Failure::refused(format!("{option} applies to a model, and this is a plan")).in_file(file),
        );
    } else {
        model::read_plan(file)?
    };
    progress::working("solving for the alternatives");
    let explanation = Explanation::new(&plan).or_refuse(file)?;
    let report = match region {
        Some(name) => explanation.region(name).or_refuse(file)?,
        None => explanation.text(),
    };
    if let Some(destination) = html {
        let title = file.file_name().unwrap_or_default().to_string_lossy();
        files::write_text(destination, &explanation.html(&title))?;
    }
    terminal::print(&report)
}

/// A model of several stages is run, since only then are the later ones planned. With a profile, which may describe
/// another machine, it is not.
fn plan_of_model(arguments: &ExplainArguments) -> Result<Plan> {
    let open = |purpose| {
        Model::open(&Request {
            path: &arguments.file,
            inputs: &arguments.inputs,
            placement: &arguments.placement,
            saved_plan: None,
            default_runs: STEADY_STATE,
            purpose,
        })
    };
    let plan = open(Purpose::Planning)?.plan()?;
    if !plan.partial || arguments.placement.profile.is_some() {
        return Ok(plan);
    }
    terminal::note("the model has several stages, so it is run in order to plan them all");
    let model = open(Purpose::Running)?;
    progress::working("running the model");
    // The first call's times would hold the first touches of its memory.
    model.checked(model.first_call()?.run())?;
    results::recorded_plan(&model.checked(model.call()?.record().run())?).cloned()
}
