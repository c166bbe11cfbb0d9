//! A provider's offers to run a region. The runtime prices each, and makes it a candidate for the planner.

use std::hash::{Hash, Hasher};

use placewise_cost_model::Work;
use placewise_placement::CandidateKind;

/// Where a value is, as one provider sees it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum MemorySpace {
    Host,
    /// The device's own.
    Device,
}

/// How the operands of `f32` matmuls and convolutions are rounded.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Precision {
    /// Not at all.
    #[default]
    F32,
    /// To the 10 mantissa bits of NVIDIA's TensorFloat-32.
    Tf32,
}

impl Precision {
    /// As plans and device lists write it.
    pub fn name(self) -> &'static str {
        match self {
            Self::F32 => "f32",
            Self::Tf32 => "tf32",
        }
    }
}

/// One implementation of one region, with the work that it would take.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Offer {
    /// Unique among the provider's offers for the region, and the same for every shape: `simd`, `cublaslt`.
    pub name: &'static str,
    pub kind: CandidateKind,
    /// Where it reads the inputs that are not constants.
    pub reads: MemorySpace,
    pub writes: MemorySpace,
    /// The work of one run.
    pub work: Vec<Work>,
    pub scratch_bytes: usize,
    pub setups: Vec<Setup>,
    /// What it takes for granted, besides the region's types and layouts.
    pub assumptions: Vec<Assumption>,
    pub precision: Precision,
    /// Whether [`Queue::capture`](super::Queue::capture) can record it.
    pub is_capturable: bool,
    /// Whether it only updates output 0, which the runtime has filled with input 0. The two may be the very same span,
    /// so it does not read the input. Only a region that [is in place](crate::Region::is_in_place)
    /// has such offers.
    pub is_in_place: bool,
}

impl Offer {
    /// An offer that reads and writes one memory and needs nothing else.
    pub fn new(
        name: &'static str,
        kind: CandidateKind,
        memory: MemorySpace,
        work: impl IntoIterator<Item = Work>,
    ) -> Self {
        Self {
            name,
            kind,
            reads: memory,
            writes: memory,
            work: work.into_iter().collect(),
            scratch_bytes: 0,
            setups: Vec::new(),
            assumptions: Vec::new(),
            precision: Precision::F32,
            is_capturable: false,
            is_in_place: false,
        }
    }
}

/// What an offer's guards state.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Assumption {
    /// It is tuned to these very sizes.
    ExactShapes,
    /// Such as `avx2`.
    CpuFeature(&'static str),
    /// Such as `cublaslt`.
    Capability(&'static str),
}

/// Work that is done once on a device, however many offers name it: loading a library, compiling a kernel, packing
/// a weight. The runtime uploads weights itself.
#[derive(Clone, Debug)]
pub struct Setup {
    pub key: SetupKey,
    /// For the user: `load cuBLASLt`, `compile kernel`.
    pub label: &'static str,
    pub work: Work,
    /// What it leaves in the provider's memory.
    pub resident_bytes: u64,
}

/// Equal for set-ups that are the same work.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SetupKey(pub u64);

impl SetupKey {
    /// A collision only misprices a set-up: compiled code and packed weights are cached by their full source.
    pub fn of(identity: &impl Hash) -> Self {
        let mut hasher = rustc_hash::FxHasher::default();
        identity.hash(&mut hasher);
        Self(hasher.finish())
    }
}

/// The work of running captured launches as one.
#[derive(Clone, Copy, Debug)]
pub struct Replay {
    /// Each call's, in place of the launches' own queue time.
    pub each_call: Work,
    /// Once.
    pub capture: Work,
}
