//! `placewise run`: one call, and an account of it.

use std::time::Instant;

use super::results;
use crate::arguments::RunArguments;
use crate::failure::Result;
use crate::report::summary;
use crate::{progress, terminal, text};

pub fn execute(
    RunArguments {
        call: arguments,
        verify,
    }: &RunArguments,
) -> Result<()> {
    let model = results::open_model(arguments, 1)?;
    progress::working("planning and running");
    let call = model.first_call()?.record();
    let started = Instant::now();
    let outputs = model.checked(if *verify { call.verify() } else { call }.run())?;
    let call_time = started.elapsed();

    let plan = results::recorded_plan(&outputs)?;
    results::write_outputs(arguments, &outputs)?;
    results::write_record(arguments, plan, &outputs)?;

    let mut report = format!(
        "Ran on {} in {} ({}), after {} to load the model.\n",
        summary::devices(&outputs.devices()),
        text::time(call_time.as_nanos() as u64),
        summary::phases(outputs.timeline()),
        text::time(model.load_time.as_nanos() as u64),
    );
    if *verify {
        report += "Every region agrees with the reference; the time includes that comparison.\n";
    }
    report += &format!(
        "\n{}\n{}",
        summary::placement(plan),
        summary::outputs(&results::arrays(&outputs)?)
    );
    terminal::print(&report)
}
