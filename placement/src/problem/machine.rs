//! Memories hold, devices execute and links copy.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{MemoryId, MemorySet, Name, is_default};

/// A place that holds values. Several devices may share one.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Memory {
    /// Its name, such as `host` or `cuda:0`.
    pub name: Name,
    /// The most that a plan may hold in it at once. Without one there is no limit.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub capacity_bytes: Option<u64>,
    /// The part of the capacity that was added to the user's limit, for values that the limit does not count. Only
    /// refusals and explanations use it, to speak of the limit as it was given.
    #[serde(default, skip_serializing_if = "is_default")]
    pub exempt_bytes: u64,
}

impl Memory {
    /// A memory with no limit.
    pub fn new(name: impl Into<Name>) -> Self {
        Self {
            name: name.into(),
            capacity_bytes: None,
            exempt_bytes: 0,
        }
    }

    /// The same memory with a limit.
    #[must_use]
    pub fn with_capacity(self, bytes: u64) -> Self {
        Self {
            capacity_bytes: Some(bytes),
            ..self
        }
    }
}

/// Something that runs candidates.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Device {
    /// Its name, such as `cpu` or `cuda:0`.
    pub name: Name,
    /// Its own memory, which holds its candidates' scratch.
    pub memory: MemoryId,
    /// A lost device runs nothing. A memory other than the host's is lost when all its devices are.
    #[serde(default, skip_serializing_if = "is_default")]
    pub lost: bool,
}

impl Device {
    /// A working device.
    pub fn new(name: impl Into<Name>, memory: MemoryId) -> Self {
        Self {
            name: name.into(),
            memory,
            lost: false,
        }
    }
}

/// A way to copy values in one direction. Of several links between two memories, a copy takes the cheapest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Link {
    /// The memory that it reads.
    pub from: MemoryId,
    /// The memory that it writes.
    pub to: MemoryId,
    /// The fixed cost of a copy.
    pub latency_ns: u64,
    /// Its bandwidth, above zero.
    pub bytes_per_second: u64,
    /// The memories whose devices take part in a copy, and so run nothing else meanwhile, as a host does that stages
    /// pageable memory. It matters only in a concurrent problem.
    #[serde(default, skip_serializing_if = "MemorySet::is_empty")]
    pub occupies: MemorySet,
    /// Whether it carries nothing but weights, as when only they can be pinned before the call.
    #[serde(default, skip_serializing_if = "is_default")]
    pub weights_only: bool,
}

impl Link {
    /// A link in one direction.
    pub fn new(from: MemoryId, to: MemoryId, latency_ns: u64, bytes_per_second: u64) -> Self {
        Self {
            from,
            to,
            latency_ns,
            bytes_per_second,
            occupies: MemorySet::EMPTY,
            weights_only: false,
        }
    }

    /// The same link, keeping the devices of these memories busy while it copies.
    #[must_use]
    pub fn occupying(self, memories: impl Into<MemorySet>) -> Self {
        Self {
            occupies: memories.into(),
            ..self
        }
    }

    /// The same link, for weights alone.
    #[must_use]
    pub fn for_weights_only(self) -> Self {
        Self {
            weights_only: true,
            ..self
        }
    }

    /// The time of one copy, rounded up, or `None` if it overflows.
    pub fn transfer_ns(&self, bytes: u64) -> Option<u64> {
        const NS_PER_SECOND: u64 = 1_000_000_000;
        let rate = std::num::NonZero::new(self.bytes_per_second)?.get();
        let streaming = match bytes.checked_mul(NS_PER_SECOND) {
            Some(scaled) => scaled.div_ceil(rate),
            None => (u128::from(bytes) * u128::from(NS_PER_SECOND))
                .div_ceil(rate.into())
                .try_into()
                .ok()?,
        };
        self.latency_ns.checked_add(streaming)
    }
}

/// One-off work that candidates share: starting a device, compiling a kernel, uploading a weight.
///
/// A plan pays for it once, however many of its candidates name it, spread over the expected calls.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Setup {
    /// What it does, such as `upload of embedding.weight`.
    pub name: Name,
    /// Its time. Zero for one that is already done but still takes memory.
    pub cost_ns: u64,
    /// What it leaves in `memory` throughout every call.
    #[serde(default, skip_serializing_if = "is_default")]
    pub resident_bytes: u64,
    /// The memory that holds `resident_bytes`.
    #[serde(default = "host_memory")]
    pub memory: MemoryId,
}

fn host_memory() -> MemoryId {
    MemoryId::HOST
}

impl Setup {
    /// A set-up that takes no memory.
    pub fn new(name: impl Into<Name>, cost_ns: u64) -> Self {
        Self {
            name: name.into(),
            cost_ns,
            resident_bytes: 0,
            memory: MemoryId::HOST,
        }
    }

    /// The same set-up, leaving this many bytes in a memory.
    #[must_use]
    pub fn with_resident(self, memory: MemoryId, resident_bytes: u64) -> Self {
        Self {
            memory,
            resident_bytes,
            ..self
        }
    }
}
