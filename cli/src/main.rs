//! The placewise command line: arguments, files, tables and reports.

#![forbid(unsafe_code)]

mod arguments;
mod commands;
mod failure;
mod files;
mod terminal;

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
