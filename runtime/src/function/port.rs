//! Names an input or an output of a call.

use std::fmt;

use crate::error::{Error, Result};

/// An input or an output, by name (`&str`) or by position (`usize`).
#[derive(Clone, Copy, Debug)]
pub struct PortKey<'a>(pub(super) Key<'a>);

#[derive(Clone, Copy, Debug)]
pub(super) enum Key<'a> {
    Position(usize),
    Name(&'a str),
}

impl From<usize> for PortKey<'_> {
    fn from(position: usize) -> Self {
        Self(Key::Position(position))
    }
}

impl<'a> From<&'a str> for PortKey<'a> {
    fn from(name: &'a str) -> Self {
        Self(Key::Name(name))
    }
}

impl<'a> From<&'a String> for PortKey<'a> {
    fn from(name: &'a String) -> Self {
        Self(Key::Name(name))
    }
}

impl fmt::Display for PortKey<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            Key::Position(position) => write!(formatter, "{position}"),
            Key::Name(name) => write!(formatter, "{name:?}"),
        }
    }
}

impl PortKey<'_> {
    #[inline]
    pub(super) fn find<'n>(
        self,
        noun: &str,
        names: impl ExactSizeIterator<Item = &'n str> + Clone,
    ) -> Result<usize> {
        let found = match self.0 {
            Key::Position(position) => (position < names.len()).then_some(position),
            Key::Name(name) => names.clone().position(|known| known == name),
        };
        found.ok_or_else(|| {
            Error::input(format_args!(
                "there is no {noun} {self}, only {:?}",
                names.collect::<Vec<_>>()
            ))
        })
    }
}
