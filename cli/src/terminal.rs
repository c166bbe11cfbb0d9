//! The two standard streams. Nothing that a terminal would act on passes through.

use std::fmt::Display;
use std::io::{self, Write};

use crate::failure::{Failure, Result};
use crate::progress;
use crate::text::inert;

/// Writes a result to standard output. A reader that has left, as `head` does, is no failure.
pub fn print(text: &str) -> Result<()> {
    print_own(inert(text).as_bytes())
}

/// As [`print`], for text that holds nothing from a user's files.
pub fn print_own(bytes: &[u8]) -> Result<()> {
    progress::clear();
    let mut stdout = io::stdout().lock();
    match stdout.write_all(bytes).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(Failure::failed(error).at("standard output"))
        }
        _ => Ok(()),
    }
}

pub fn print_json(value: &impl serde::Serialize) -> Result<()> {
    print(&(serde_json::to_string_pretty(value).map_err(Failure::failed)? + "\n"))
}

pub fn note(message: impl Display) {
    remark("note", &message);
}

pub fn warn(message: impl Display) {
    remark("warning", &message);
}

pub fn error(message: impl Display) {
    remark("error", &message);
}

fn remark(label: &str, message: &dyn Display) {
    // With standard error gone there is nowhere left to complain.
    let _ = progress::hidden(|| io::stderr().write_all(inert(&format!("{label}: {message}\n")).as_bytes()));
}
