//! Typed positions in a problem's lists.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

macro_rules! ids {
    ($($(#[$doc:meta])* $name:ident;)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
        pub struct $name(u32);

        impl $name {
            /// The id of the item at this position in its list.
            pub const fn new(index: usize) -> Self {
                Self(if index < u32::MAX as usize { index as u32 } else { u32::MAX })
            }

            /// The item's position in its list. Items are numbered in the order that they were added.
            pub const fn index(self) -> usize {
                self.0 as usize
            }
        }
    )*};
}

ids! {
    /// A position in the problem's memories. The host's memory is 0.
    MemoryId;
    /// A position in the problem's devices. The host is 0.
    DeviceId;
    /// A position in the problem's links.
    LinkId;
    /// A position in the problem's values.
    ValueId;
    /// A position in the problem's regions, which is also the order that they run in.
    RegionId;
    /// A position in the problem's set-ups.
    SetupId;
    /// A position in the problem's candidates.
    CandidateId;
}

impl MemoryId {
    /// The host's memory, which every problem has.
    pub const HOST: Self = Self(0);
}

impl DeviceId {
    /// The host's processor, which every problem has.
    pub const HOST: Self = Self(0);
}

/// A set of memories.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(from = "Vec<MemoryId>", into = "Vec<MemoryId>")]
pub struct MemorySet(pub(crate) u32);

impl MemorySet {
    /// No memory.
    pub const EMPTY: Self = Self(0);

    /// This set and one more memory.
    #[must_use]
    pub fn with(self, memory: MemoryId) -> Self {
        // No problem has this many memories, so validation refuses the last bit.
        Self(self.0 | 1 << memory.0.min(u32::BITS - 1))
    }

    /// Whether the memory is in the set.
    pub fn contains(self, memory: MemoryId) -> bool {
        self.includes(memory.into())
    }

    /// Whether the set has no member.
    pub fn is_empty(&self) -> bool {
        self.0 == 0
    }

    /// The members, in order.
    pub fn iter(self) -> impl Iterator<Item = MemoryId> {
        let mut rest = self.0;
        std::iter::from_fn(move || {
            let lowest = (rest != 0).then(|| MemoryId(rest.trailing_zeros()))?;
            rest &= rest - 1;
            Some(lowest)
        })
    }

    pub(crate) fn includes(self, other: Self) -> bool {
        other.0 & !self.0 == 0
    }

    pub(crate) fn union(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    pub(crate) fn intersection(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }

    pub(crate) fn minus(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }
}

impl From<MemoryId> for MemorySet {
    fn from(memory: MemoryId) -> Self {
        Self::EMPTY.with(memory)
    }
}

impl FromIterator<MemoryId> for MemorySet {
    fn from_iter<I: IntoIterator<Item = MemoryId>>(memories: I) -> Self {
        memories.into_iter().fold(Self::EMPTY, Self::with)
    }
}

impl<const N: usize> From<[MemoryId; N]> for MemorySet {
    fn from(memories: [MemoryId; N]) -> Self {
        memories.into_iter().collect()
    }
}

impl From<Vec<MemoryId>> for MemorySet {
    fn from(memories: Vec<MemoryId>) -> Self {
        memories.into_iter().collect()
    }
}

impl From<MemorySet> for Vec<MemoryId> {
    fn from(set: MemorySet) -> Self {
        set.iter().collect()
    }
}

impl fmt::Debug for MemorySet {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_set()
            .entries(self.iter().map(MemoryId::index))
            .finish()
    }
}
