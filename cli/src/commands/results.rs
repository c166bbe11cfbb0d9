//! The files that `run` and `bench` write.

use std::path::Path;

use placewise::Outputs;
use placewise_placement::Plan;

use crate::arguments::CallArguments;
use crate::arrays::{ArrayRef, npy, npz};
use crate::failure::{Failure, Result};
use crate::inputs::Purpose;
use crate::model::{Model, Request};
use crate::report::trace;
use crate::{files, text};

/// Opens the model, once it is clear that its results can be written.
pub fn open_model(arguments: &CallArguments, default_runs: u64) -> Result<Model> {
    let CallArguments {
        model: path,
        inputs,
        output,
        plan,
        trace,
        placement,
        use_plan,
    } = arguments;
    let sources: Vec<&Path> = [Some(&**path), inputs.inputs.as_deref(), use_plan.as_deref()]
        .into_iter()
        .flatten()
        .collect();
    files::check_destinations(&sources, &[output.as_deref(), plan.as_deref(), trace.as_deref()])?;
    let saved_plan = use_plan.as_deref();
    let model = Model::open(&Request {
        path,
        inputs,
        placement,
        saved_plan,
        default_runs,
        purpose: Purpose::Running,
    })?;
    let count = model.function.output_names().len();
    match output {
        Some(path) if holds_one_array(path) && count != 1 => Err(Failure::refused(format!(
            "a .npy file holds one array, and the model has {}: name a .npz file",
            text::counted(count, "output")
        ))
        .in_file(path)),
        _ => Ok(model),
    }
}

pub fn arrays(outputs: &Outputs) -> Result<Vec<(&str, ArrayRef<'_>)>> {
    let mut arrays = Vec::new();
    for (name, tensor) in outputs.iter() {
        arrays.push((
            name,
            ArrayRef {
                dtype: tensor.dtype(),
                shape: tensor.shape(),
                bytes: tensor.as_bytes()?,
            },
        ));
    }
    Ok(arrays)
}

pub fn write_outputs(arguments: &CallArguments, outputs: &Outputs) -> Result<()> {
    let Some(path) = &arguments.output else {
        return Ok(());
    };
    let mut arrays = arrays(outputs)?;
    if holds_one_array(path) {
        return files::write(path, &|file| npy::write(file, arrays[0].1));
    }
    // A model may list one value as an output twice, and an archive holds each name once.
    let mut names = std::collections::HashSet::new();
    arrays.retain(|&(name, _)| names.insert(name));
    files::write(path, &|file| npz::write(file, &arrays))
}

/// Writes the plan and the timeline of a call that was recorded.
pub fn write_record(arguments: &CallArguments, plan: &Plan, recorded: &Outputs) -> Result<()> {
    if let Some(path) = &arguments.plan {
        files::write_text(path, &plan.to_json())?;
    }
    if let Some(path) = &arguments.trace {
        files::write_text(path, &trace::to_json(recorded.timeline()))?;
    }
    Ok(())
}

pub fn recorded_plan(recorded: &Outputs) -> Result<&Plan> {
    recorded
        .plan()
        .ok_or_else(|| Failure::failed("internal error: the call was not recorded"))
}

fn holds_one_array(path: &Path) -> bool {
    path.extension()
        .is_some_and(|extension| extension.eq_ignore_ascii_case("npy"))
}
