//! Regions and the values that flow between them.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{CandidateId, DeviceId, MemorySet, Name, ValueId, is_default, is_one, one};

/// Data that regions read and write. It either starts in some memories or is written by one region.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Value {
    /// Its name.
    pub name: Name,
    /// Its size.
    pub bytes: u64,
    /// For an input, the memories that hold it when a call starts.
    #[serde(default, skip_serializing_if = "MemorySet::is_empty")]
    pub starts_in: MemorySet,
    /// For an output, the memories that must all hold it when a call ends.
    #[serde(default, skip_serializing_if = "MemorySet::is_empty")]
    pub ends_in: MemorySet,
    /// How long its copies are kept.
    #[serde(default, skip_serializing_if = "is_default")]
    pub lifetime: Lifetime,
    /// Whether a copy takes memory only from its arrival to its last use there, and may be fetched again later. Such
    /// a weight may be streamed: fetched on every call, and then dropped.
    #[serde(default, skip_serializing_if = "is_default")]
    pub evictable: bool,
    /// For an output, the input that it is in the next call, as round a loop. The plan chooses the memory that the
    /// two meet in.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub carried_to: Option<ValueId>,
    /// The value whose buffer it takes over, where its producer reads and writes one memory. That producer must be
    /// the other value's last reader.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub overwrites: Option<ValueId>,
}

/// How long the copies of a value take memory, and how often they are made.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Lifetime {
    /// Held from its producer to its last reader anywhere, and copied on every call.
    #[default]
    Transient,
    /// Held throughout, and copied on every call, since calls change it.
    State,
    /// An input that never changes: held throughout, and its copies are spread over the expected calls.
    Weight,
}

impl Value {
    /// A transient value that a region will write.
    pub fn new(name: impl Into<Name>, bytes: u64) -> Self {
        let nowhere = MemorySet::EMPTY;
        Self {
            name: name.into(),
            bytes,
            starts_in: nowhere,
            ends_in: nowhere,
            lifetime: Lifetime::Transient,
            evictable: false,
            carried_to: None,
            overwrites: None,
        }
    }

    /// Makes it an input that these memories hold.
    #[must_use]
    pub fn starting_in(self, memories: impl Into<MemorySet>) -> Self {
        Self {
            starts_in: memories.into(),
            ..self
        }
    }

    /// Makes it an output that these memories must hold.
    #[must_use]
    pub fn ending_in(self, memories: impl Into<MemorySet>) -> Self {
        Self {
            ends_in: memories.into(),
            ..self
        }
    }

    /// Makes it a weight or state.
    #[must_use]
    pub fn with_lifetime(self, lifetime: Lifetime) -> Self {
        Self { lifetime, ..self }
    }

    /// Lets its copies be dropped and fetched again, so that it can be streamed or spilled.
    #[must_use]
    pub fn evictable(self) -> Self {
        Self {
            evictable: true,
            ..self
        }
    }

    /// Makes it an output that the next call takes as this input.
    #[must_use]
    pub fn carried_to(self, input: ValueId) -> Self {
        Self {
            carried_to: Some(input),
            ..self
        }
    }

    /// Lets it be made in the buffer of a value that its producer is the last to read.
    #[must_use]
    pub fn overwriting(self, input: ValueId) -> Self {
        Self {
            overwrites: Some(input),
            ..self
        }
    }

    /// Whether it outlives the call.
    pub(crate) fn is_output(&self) -> bool {
        !self.ends_in.is_empty() || self.carried_to.is_some()
    }

    pub(crate) fn is_weight(&self) -> bool {
        self.lifetime == Lifetime::Weight
    }

    pub(crate) fn is_transient(&self) -> bool {
        self.lifetime == Lifetime::Transient
    }

    /// Whether a plan chooses between keeping it resident and streaming it.
    pub(crate) fn can_stream(&self) -> bool {
        self.evictable && self.is_weight()
    }
}

/// A part of the program that is placed as a whole. Regions run in the order that they were added.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Region {
    /// Its name.
    pub name: Name,
    /// The names of the source program's operators that it came from.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub operators: Vec<Name>,
    /// The values that it reads: inputs, or outputs of earlier regions.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub inputs: Vec<ValueId>,
    /// The values that it writes.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub outputs: Vec<ValueId>,
    /// How often it is expected to run in one call, at least once.
    #[serde(default = "one::<u64>", skip_serializing_if = "is_one")]
    pub executions: u64,
    /// What it must run on.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pin: Option<Pin>,
    /// The devices that offered no candidate for it. Only explanations use them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unsupported: Vec<Unsupported>,
}

/// A choice that the caller has made for the planner.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Pin {
    /// Any candidate on this device.
    Device(DeviceId),
    /// This very candidate.
    Candidate(CandidateId),
}

/// Why a device offered no candidate for a region.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Unsupported {
    /// The device.
    pub device: DeviceId,
    /// What it lacks.
    pub reason: Name,
}

impl Region {
    /// A region that runs once, and as yet reads and writes nothing.
    pub fn new(name: impl Into<Name>) -> Self {
        Self {
            name: name.into(),
            operators: Vec::new(),
            inputs: Vec::new(),
            outputs: Vec::new(),
            executions: 1,
            pin: None,
            unsupported: Vec::new(),
        }
    }

    /// Adds values that it reads. Naming one twice changes nothing.
    #[must_use]
    pub fn reading(mut self, values: impl IntoIterator<Item = ValueId>) -> Self {
        self.inputs.extend(values);
        self
    }

    /// Adds values that it writes.
    #[must_use]
    pub fn writing(mut self, values: impl IntoIterator<Item = ValueId>) -> Self {
        self.outputs.extend(values);
        self
    }

    /// Adds the names of source operators.
    #[must_use]
    pub fn with_operators<N: Into<Name>>(mut self, names: impl IntoIterator<Item = N>) -> Self {
        self.operators.extend(names.into_iter().map(Into::into));
        self
    }

    /// Sets how often it is expected to run in one call, as the body of a loop does.
    #[must_use]
    pub fn with_executions(self, executions: u64) -> Self {
        Self { executions, ..self }
    }

    /// Records why a device offers nothing for it.
    #[must_use]
    pub fn unsupported_on(mut self, device: DeviceId, reason: impl Into<Name>) -> Self {
        self.unsupported.push(Unsupported::new(device, reason));
        self
    }
}

impl Unsupported {
    /// A device and what it lacks.
    pub fn new(device: DeviceId, reason: impl Into<Name>) -> Self {
        Self {
            device,
            reason: reason.into(),
        }
    }
}
