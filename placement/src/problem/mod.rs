//! The placement problem, as callers state it.

mod builder;
mod candidate;
mod guard;
mod ids;
mod index;
mod machine;
mod name;
mod program;
pub(crate) mod validate;

use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;

use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

pub(crate) use builder::Parts;
pub use builder::ProblemBuilder;
pub use candidate::{Candidate, CandidateKind, Preparation, Residency};
pub use guard::{Guard, RegionGuard};
pub use ids::{CandidateId, DeviceId, LinkId, MemoryId, MemorySet, RegionId, SetupId, ValueId};
pub use machine::{Device, Link, Memory, Setup};
pub use name::Name;
pub use program::{Lifetime, Pin, Region, Unsupported, Value};
pub use validate::ProblemError;

use crate::json::{self, FormatError};

/// A consistent placement problem. Cloning one is cheap, and an id indexes it: `problem[region].name`.
#[derive(Clone)]
pub struct Problem(Arc<Validated>);

struct Validated {
    parts: Parts,
    index: index::Index,
}

impl Problem {
    /// The most memories that a problem may have, the host's included. Placing a value means choosing a set of
    /// memories, so the work doubles with each one.
    pub const MAX_MEMORIES: usize = 12;

    /// An empty problem with only the host in it.
    pub fn builder() -> ProblemBuilder {
        ProblemBuilder::default()
    }

    /// The problem's parts, to change and build again. They are copied only if the problem is shared.
    pub fn into_builder(self) -> ProblemBuilder {
        ProblemBuilder(Arc::try_unwrap(self.0).map_or_else(|shared| shared.parts.clone(), |own| own.parts))
    }

    /// The number of calls that one-off costs are spread over, or `None` in the steady state.
    pub fn expected_calls(&self) -> Option<u64> {
        self.parts().expected_calls
    }

    /// Whether devices and links work at once.
    pub fn is_concurrent(&self) -> bool {
        self.parts().concurrent
    }

    /// The output that is carried to an input, which then starts each call where the last call left that output.
    pub fn carried_from(&self, input: ValueId) -> Option<ValueId> {
        self.0.index.carried_from.get(&input).copied()
    }

    /// The candidates that cover a region, in the order of their ids.
    pub fn candidates_of(&self, region: RegionId) -> &[CandidateId] {
        self.0.index.candidates.get(region.index())
    }

    /// The region that writes a value, or `None` for an input.
    pub fn producer(&self, value: ValueId) -> Option<RegionId> {
        self.0.index.producers[value.index()]
    }

    /// The regions that read a value, in order, each once.
    pub fn readers(&self, value: ValueId) -> &[RegionId] {
        self.0.index.readers.get(value.index())
    }

    /// Reads a problem in the native JSON format.
    pub fn from_json(json: impl AsRef<[u8]>) -> Result<Self, FormatError> {
        Ok(ProblemBuilder(json::read_versioned(json.as_ref(), "problem", 2)?).build()?)
    }

    /// Writes the problem in the native JSON format.
    pub fn to_json(&self) -> String {
        json::write(self)
    }

    /// The JSON Schema of the native format.
    pub fn json_schema() -> String {
        json::schema::<Self>()
    }

    /// Whether it uses nothing that came with version 2, so that one cost function network states it exactly.
    pub(crate) fn is_version_1(&self) -> bool {
        self.parts().version.0 == 1
    }

    pub(crate) fn parts(&self) -> &Parts {
        &self.0.parts
    }
}

impl PartialEq for Problem {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0) || self.parts() == other.parts()
    }
}

impl Eq for Problem {}

impl fmt::Debug for Problem {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.parts().fmt(formatter)
    }
}

impl Serialize for Problem {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.parts().serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Problem {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        ProblemBuilder(Parts::deserialize(deserializer)?)
            .build()
            .map_err(serde::de::Error::custom)
    }
}

impl JsonSchema for Problem {
    fn schema_name() -> Cow<'static, str> {
        Parts::schema_name()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        Parts::json_schema(generator)
    }
}

pub(crate) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

pub(crate) fn one<T: From<u8>>() -> T {
    T::from(1)
}

pub(crate) fn is_one<T: From<u8> + PartialEq>(value: &T) -> bool {
    *value == one()
}
