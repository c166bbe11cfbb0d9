//! What fills a memory.

use std::fmt;

use crate::{Name, units};

/// What a memory holds when it is fullest.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Peak {
    /// All of it.
    pub bytes: u64,
    /// The name of the region that runs then, or next.
    pub region: Name,
    /// Its parts, the largest first.
    pub held: Vec<Held>,
}

/// A value, a set-up or scratch in a memory.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Held {
    /// The value's name, the set-up's, or `scratch`.
    pub name: Name,
    /// The room that it takes.
    pub bytes: u64,
}

/// Such as `at "fc2", with "w" (4.00 MB), "x" (1.00 MB), "y" (512 kB) and 2 more (8.00 kB)`.
impl fmt::Display for Peak {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        const MOST_NAMED: usize = 3;
        write!(formatter, "at {:?}", self.region)?;
        let (named, rest) = self.held.split_at(self.held.len().min(MOST_NAMED));
        for (position, Held { name, bytes }) in named.iter().enumerate() {
            let lead = if position == 0 { "with " } else { "" };
            write!(formatter, ", {lead}{name:?} ({})", units::bytes(*bytes))?;
        }
        if !rest.is_empty() {
            let bytes = rest.iter().map(|held| held.bytes).fold(0, u64::saturating_add);
            write!(formatter, " and {} more ({})", rest.len(), units::bytes(bytes))?;
        }
        Ok(())
    }
}
