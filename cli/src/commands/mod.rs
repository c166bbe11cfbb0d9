//! One module for each command.

mod check;
mod plan_problem;

use std::time::Instant;

use crate::arguments::Command;
use crate::failure::Result;

pub fn dispatch(command: Command, started: Instant) -> Result<()> {
    match command {
        Command::Plan(arguments) => plan_problem::execute(
            &arguments.file,
            arguments.format.unwrap_or_default(),
            arguments.time_limit,
            started,
        ),
        Command::Check { plan } => check::execute(&plan),
    }
}
