//! One module for each command.

mod bench;
mod calibrate;
mod check;
mod completions;
mod devices;
mod explain;
mod inspect;
mod plan;
mod plan_problem;
mod results;
mod run;

use std::time::Instant;

use crate::arguments::Command;
use crate::failure::Result;

pub fn dispatch(command: Command, started: Instant) -> Result<()> {
    match command {
        Command::Run(arguments) => run::execute(&arguments),
        Command::Bench(arguments) => bench::execute(&arguments),
        Command::Plan(arguments) => plan::execute(&arguments, started),
        Command::Check { plan } => check::execute(&plan),
        Command::Explain(arguments) => explain::execute(&arguments),
        Command::Inspect { model, json, machine } => inspect::execute(&model, &machine, json),
        Command::Completions { shell } => completions::execute(shell),
        Command::Devices { json, machine } => devices::execute(&machine, json),
        Command::Calibrate(arguments) => calibrate::execute(&arguments),
    }
}
