//! What a candidate assumes.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{MemoryId, Name, RegionId};

/// An assumption that must hold for a candidate to be right.
///
/// The planner records guards and never evaluates them: the caller does, and rules out a candidate whose
/// guard fails. `input` is a position among the region's inputs.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's sentence names its fields")]
pub enum Guard {
    /// `input` has exactly these `dimensions`.
    Shape { input: u32, dimensions: Vec<u64> },
    /// `input` has from `min` to `max` elements, both included.
    SizeRange { input: u32, min: u64, max: u64 },
    /// `input` has elements of the type with this `name`.
    ElementType { input: u32, name: Name },
    /// `input` has the layout with this `name`.
    Layout { input: u32, name: Name },
    /// `memory` holds a current copy of `input`.
    Residency { input: u32, memory: MemoryId },
    /// `input` shares its storage with no other value.
    NoAlias { input: u32 },
    /// The processor has the feature with this `name`.
    CpuFeature { name: Name },
    /// The candidate's device has the capability with this `name`.
    DeviceCapability { name: Name },
    /// The candidate's device has not been reset since `epoch`.
    DeviceEpoch { epoch: u64 },
    /// The embedder's own fact `id` is still at `revision`.
    Fact { id: u64, revision: u64 },
}

impl fmt::Display for Guard {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Shape { input, dimensions } => write!(out, "input {input} has shape {dimensions:?}"),
            Self::SizeRange { input, min, max } => write!(out, "input {input} has {min} to {max} elements"),
            Self::ElementType { input, name } => write!(out, "input {input} has type {name}"),
            Self::Layout { input, name } => write!(out, "input {input} has layout {name}"),
            Self::Residency { input, memory } => write!(out, "input {input} is in memory {}", memory.index()),
            Self::NoAlias { input } => write!(out, "input {input} aliases nothing"),
            Self::CpuFeature { name } => write!(out, "the processor has {name}"),
            Self::DeviceCapability { name } => write!(out, "the device has {name}"),
            Self::DeviceEpoch { epoch } => write!(out, "the device is at epoch {epoch}"),
            Self::Fact { id, revision } => write!(out, "fact {id} is at revision {revision}"),
        }
    }
}

/// A guard and the region that it is about.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct RegionGuard {
    /// One of the regions that the candidate covers.
    pub region: RegionId,
    /// The assumption.
    pub guard: Guard,
}
