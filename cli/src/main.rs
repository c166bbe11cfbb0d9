//! The placewise command line: arguments, files, tables and reports.

#![deny(unsafe_code)]

mod arguments;
mod arrays;
mod commands;
mod explain;
mod failure;
mod files;
mod inputs;
mod limits;
mod machine;
mod model;
mod report;
mod terminal;
mod text;

use std::process::ExitCode;
use std::time::Instant;

use clap::Parser;

fn main() -> ExitCode {
    let started = Instant::now();
    match commands::dispatch(arguments::Command::parse(), started) {
        Ok(()) => ExitCode::SUCCESS,
        Err(failure) => {
            terminal::error(&failure);
            failure.exit_code()
        }
    }
}
