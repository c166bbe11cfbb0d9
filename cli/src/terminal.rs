//! The two standard streams. Nothing that a terminal would act on passes through.

use std::borrow::Cow;
use std::fmt::Display;
use std::io::{self, Write};

use crate::failure::{Failure, Result};

/// Writes a result to standard output. A reader that has left, as `head` does, is no failure.
pub fn print(text: &str) -> Result<()> {
    let mut stdout = io::stdout().lock();
    match stdout.write_all(inert(text).as_bytes()).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(Failure::failed(error).at("standard output"))
        }
        _ => Ok(()),
    }
}

pub fn error(message: impl Display) {
    remark("error", &message);
}

fn remark(label: &str, message: &dyn Display) {
    // With standard error gone there is nowhere left to complain.
    let _ = io::stderr().write_all(inert(&format!("{label}: {message}\n")).as_bytes());
}

/// Spells out every control character but the line feed, in the form that JSON reads back.
fn inert(text: &str) -> Cow<'_, str> {
    escape(text, |character| character != '\n' && is_active(character))
}

/// Control characters, and those that reorder or break the line around them.
fn is_active(character: char) -> bool {
    character.is_control() || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

fn escape(text: &str, must_escape: fn(char) -> bool) -> Cow<'_, str> {
    if !text.contains(must_escape) {
        return text.into();
    }
    let mut escaped = String::with_capacity(text.len());
    for character in text.chars() {
        if must_escape(character) {
            escaped += &format!("\\u{:04x}", u32::from(character));
        } else {
            escaped.push(character);
        }
    }
    escaped.into()
}
