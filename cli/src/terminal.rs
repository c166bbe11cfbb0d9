//! The two standard streams. Nothing that a terminal would act on passes through.

use std::fmt::Display;
use std::io::{self, IsTerminal, Write};

use crate::failure::{Failure, Result};
use crate::text::inert;

/// Writes a result to standard output. A reader that has left, as `head` does, is no failure.
pub fn print(text: &str) -> Result<()> {
    let mut stdout = io::stdout().lock();
    match stdout
        .write_all(inert(text).as_bytes())
        .and_then(|()| stdout.flush())
    {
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

/// A bar that is redrawn on a terminal. A log gets one line, at the start.
pub fn progress(task: &str, done: usize, total: usize) {
    const BAR_WIDTH: usize = 30;
    let mut stderr = io::stderr();
    if stderr.is_terminal() {
        let bar = "#".repeat(BAR_WIDTH * done / total.max(1));
        let end = if done == total { "\n" } else { "" };
        let _ = write!(stderr, "\r{} [{bar:BAR_WIDTH$}] {done}/{total}{end}", inert(task));
    } else if done == 0 {
        note(task);
    }
}

fn remark(label: &str, message: &dyn Display) {
    // With standard error gone there is nowhere left to complain.
    let _ = io::stderr().write_all(inert(&format!("{label}: {message}\n")).as_bytes());
}
