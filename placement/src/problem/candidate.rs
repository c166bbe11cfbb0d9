//! One way to run a region, or a run of regions.

use std::fmt;
use std::ops::Range;

use placewise_cost_model::Cost;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    DeviceId, Guard, MemoryId, MemorySet, Name, RegionGuard, RegionId, SetupId, is_default, is_one, one,
};

/// What sort of code a candidate runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum CandidateKind {
    /// The plain reference, one operator at a time.
    SharedRuntime,
    /// The fused region on the calling thread, for any shape.
    GenericNativeCpu,
    /// The fused region with shapes fixed and constants folded or packed.
    SpecializedNativeCpu,
    /// The fused region in SIMD blocks, across threads.
    VectorizedNativeCpu,
    /// A tuned library on the host.
    CpuLibrary,
    /// One device kernel for each operator.
    ProviderOperation,
    /// A device's library.
    ProviderLibrary,
    /// One generated kernel for the whole region.
    ProviderFusion,
    /// A run of device regions captured once and replayed.
    ProviderGraph,
}

impl CandidateKind {
    /// Whether it is one of the kinds that run on a device other than the host.
    pub fn is_provider(self) -> bool {
        matches!(
            self,
            Self::ProviderOperation | Self::ProviderLibrary | Self::ProviderFusion | Self::ProviderGraph
        )
    }

    /// Its name in JSON, such as `provider_fusion`.
    pub fn name(self) -> &'static str {
        match self {
            Self::SharedRuntime => "shared_runtime",
            Self::GenericNativeCpu => "generic_native_cpu",
            Self::SpecializedNativeCpu => "specialized_native_cpu",
            Self::VectorizedNativeCpu => "vectorized_native_cpu",
            Self::CpuLibrary => "cpu_library",
            Self::ProviderOperation => "provider_operation",
            Self::ProviderLibrary => "provider_library",
            Self::ProviderFusion => "provider_fusion",
            Self::ProviderGraph => "provider_graph",
        }
    }
}

impl fmt::Display for CandidateKind {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(self.name())
    }
}

/// How far a candidate is from being able to run. What is left to do is priced by its set-ups.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Preparation {
    /// It can run now.
    #[default]
    Ready,
    /// Its code is compiled, and only needs loading.
    Warm,
    /// Nothing has been done yet.
    Cold,
    /// It is being prepared in the background.
    Preparing,
}

/// Where a candidate leaves its outputs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Residency {
    /// In the host's memory alone.
    Host,
    /// In device memory alone.
    Provider,
    /// In both.
    Mirrored,
    /// Not stated, so that every reader pays for a copy. Only foreign formats have it.
    Unknown,
}

/// One way to run a region, or several consecutive regions as one step.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Candidate {
    /// 1 to 128 bytes with no control character. A session knows a candidate by this, its regions and its
    /// device's name.
    pub identity: Name,
    /// The first region that it covers.
    pub region: RegionId,
    /// How many consecutive regions it covers. They must have the same execution count.
    #[serde(default = "one::<u32>", skip_serializing_if = "is_one")]
    pub span: u32,
    /// What sort of code it runs. Provider kinds, and only they, run on a device other than the host.
    pub kind: CandidateKind,
    /// What executes it.
    pub device: DeviceId,
    /// The memory that it reads its inputs from.
    pub reads: MemoryId,
    /// The memories that it leaves its outputs in: at least one.
    pub writes: MemorySet,
    /// How far it is from being able to run.
    #[serde(default, skip_serializing_if = "is_default")]
    pub preparation: Preparation,
    /// The cost of one execution, without the copies that the planner inserts.
    pub cost: Cost,
    /// The one-off work that it needs.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub setups: Vec<SetupId>,
    /// What it assumes: sorted, unique, and about its own regions.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub guards: Vec<RegionGuard>,
    /// Why no plan may use it, such as the guard that failed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ruled_out: Option<Name>,
    /// Remarks for people, such as `precision: tf32`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub notes: Vec<Name>,
}

impl Candidate {
    /// A ready candidate for one region, on the host and in its memory.
    pub fn new(identity: impl Into<Name>, region: RegionId, kind: CandidateKind, cost: Cost) -> Self {
        Self {
            identity: identity.into(),
            region,
            span: 1,
            kind,
            device: DeviceId::HOST,
            reads: MemoryId::HOST,
            writes: MemoryId::HOST.into(),
            preparation: Preparation::Ready,
            cost,
            setups: Vec::new(),
            guards: Vec::new(),
            ruled_out: None,
            notes: Vec::new(),
        }
    }

    /// Runs it on a device, reading and writing one memory.
    #[must_use]
    pub fn on(self, device: DeviceId, memory: MemoryId) -> Self {
        Self {
            device,
            reads: memory,
            writes: memory.into(),
            ..self
        }
    }

    /// Sets the memory that it reads its inputs from.
    #[must_use]
    pub fn reading(self, memory: MemoryId) -> Self {
        Self {
            reads: memory,
            ..self
        }
    }

    /// Sets the memories that it leaves its outputs in.
    #[must_use]
    pub fn writing(self, memories: impl Into<MemorySet>) -> Self {
        Self {
            writes: memories.into(),
            ..self
        }
    }

    /// Makes it cover this many consecutive regions, its own first.
    #[must_use]
    pub fn covering(self, regions: usize) -> Self {
        Self {
            span: regions.try_into().unwrap_or(u32::MAX),
            ..self
        }
    }

    /// Sets how far it is from being able to run.
    #[must_use]
    pub fn with_preparation(self, preparation: Preparation) -> Self {
        Self { preparation, ..self }
    }

    /// Adds a set-up that it needs. Naming one twice changes nothing.
    #[must_use]
    pub fn with_setup(mut self, setup: SetupId) -> Self {
        self.setups.push(setup);
        self
    }

    /// Adds a guard about its first region.
    #[must_use]
    pub fn with_guard(self, guard: Guard) -> Self {
        let region = self.region;
        self.with_guard_on(region, guard)
    }

    /// Adds a guard about one of the regions that it covers, keeping the guards sorted and unique.
    #[must_use]
    pub fn with_guard_on(mut self, region: RegionId, guard: Guard) -> Self {
        let guard = RegionGuard { region, guard };
        if let Err(position) = self.guards.binary_search(&guard) {
            self.guards.insert(position, guard);
        }
        self
    }

    /// Keeps it out of every plan, for a reason that explanations show.
    #[must_use]
    pub fn ruled_out_by(self, reason: impl Into<Name>) -> Self {
        Self {
            ruled_out: Some(reason.into()),
            ..self
        }
    }

    /// Adds a remark for people.
    #[must_use]
    pub fn with_note(mut self, note: impl Into<Name>) -> Self {
        self.notes.push(note.into());
        self
    }

    /// The positions of the regions that it covers.
    pub fn regions(&self) -> Range<usize> {
        self.region.index()..self.region.index().saturating_add(self.span as usize)
    }

    /// Where it leaves its outputs.
    pub fn residency(&self) -> Residency {
        match (
            self.writes.contains(MemoryId::HOST),
            self.writes.minus(MemoryId::HOST.into()).is_empty(),
        ) {
            (true, true) => Residency::Host,
            (true, false) => Residency::Mirrored,
            (false, false) => Residency::Provider,
            (false, true) => Residency::Unknown,
        }
    }
}
