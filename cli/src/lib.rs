//! The placewise command line: arguments, files, tables and reports.
//!
//! This library is internal, and changes without notice. The Python package shares the command and its cache through it.

#![deny(unsafe_code)]

mod arguments;
mod arrays;
mod cache;
mod commands;
mod failure;
mod files;
mod inputs;
mod limits;
mod machine;
mod model;
mod progress;
mod report;
mod terminal;

use std::ffi::OsString;
use std::time::Instant;

pub use arguments::byte_size;
pub use cache::Cache;
use clap::Parser;
use placewise::text;

/// Runs a command line, whose first word is the program's name, and returns the exit status. It ends the process
/// itself if the words cannot be parsed, or ask for help.
pub fn run(words: impl IntoIterator<Item = OsString>) -> u8 {
    let started = Instant::now();
    let outcome = commands::dispatch(arguments::Command::parse_from(words), started);
    progress::clear();
    match outcome {
        Ok(()) => 0,
        Err(failure) => {
            terminal::error(&failure);
            failure.exit_status()
        }
    }
}
