//! A provider's ways to run a region. The runtime prices them and makes them the planner's candidates.

use std::hash::{Hash, Hasher};

use placewise_cost_model::Work;
use placewise_placement::CandidateKind;
use smallvec::SmallVec;

/// Where a value is, as one provider sees it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Memory {
    Host,
    /// The device's own.
    Device,
}

/// One way to run one region.
#[derive(Clone, Debug)]
pub struct Offer {
    /// Unique among the provider's offers for the region, and the same for every shape: `simd`, `cublaslt`.
    pub name: &'static str,
    pub kind: CandidateKind,
    /// Where it reads the inputs that are not constants.
    pub reads: Memory,
    pub writes: Memory,
    /// The work of one run.
    pub work: SmallVec<[Work; 2]>,
    pub scratch_bytes: usize,
    pub setups: SmallVec<[Setup; 2]>,
    /// What it takes for granted, besides the region's types and layouts.
    pub assumptions: SmallVec<[Assumption; 2]>,
    /// Whether [`Queue::capture`](super::Queue::capture) can record it.
    pub is_capturable: bool,
}

impl Offer {
    /// An offer that reads and writes one memory and needs nothing else.
    pub fn new(
        name: &'static str,
        kind: CandidateKind,
        memory: Memory,
        work: impl IntoIterator<Item = Work>,
    ) -> Self {
        Self {
            name,
            kind,
            reads: memory,
            writes: memory,
            work: work.into_iter().collect(),
            scratch_bytes: 0,
            setups: SmallVec::new(),
            assumptions: SmallVec::new(),
            is_capturable: false,
        }
    }
}

/// What an offer's guards state.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Assumption {
    /// It is tuned to these very sizes.
    ExactShapes,
    /// Such as `avx2`.
    CpuFeature(&'static str),
    /// Such as `cublaslt` or `tf32`.
    Capability(&'static str),
}

/// Work that is done once on a device, however many offers name it: loading a library, compiling a kernel, packing
/// a weight. Uploading weights is the runtime's own affair.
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
    /// Only prices hang on a key. Compiled code and packed weights are kept under what they were made from.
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
