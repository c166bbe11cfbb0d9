//! The parts of a placement problem.

use placewise_placement::*;

use super::prelude::*;

mod candidate {
    use super::*;
    implements!(Candidate: Clone + Debug + DeserializeOwned + Eq + Hash + PartialEq + RefUnwindSafe + Send + Serialize + Sync + Unpin + UnwindSafe);
    fn new(identity: impl Into<Name>, region: RegionId, kind: CandidateKind, cost: Cost) -> Candidate { Candidate::new(identity, region, kind, cost) }
    fn on(this: Candidate, device: DeviceId, memory: MemoryId) -> Candidate { Candidate::on(this, device, memory) }
    fn reading(this: Candidate, memory: MemoryId) -> Candidate { Candidate::reading(this, memory) }
    fn writing(this: Candidate, memories: impl Into<MemorySet>) -> Candidate { Candidate::writing(this, memories) }
    fn covering(this: Candidate, regions: usize) -> Candidate { Candidate::covering(this, regions) }
    fn with_preparation(this: Candidate, preparation: Preparation) -> Candidate { Candidate::with_preparation(this, preparation) }
    fn with_setup(this: Candidate, setup: SetupId) -> Candidate { Candidate::with_setup(this, setup) }
    fn with_guard(this: Candidate, guard: Guard) -> Candidate { Candidate::with_guard(this, guard) }
    fn with_guard_on(this: Candidate, region: RegionId, guard: Guard) -> Candidate { Candidate::with_guard_on(this, region, guard) }
    fn ruled_out_by(this: Candidate, reason: impl Into<Name>) -> Candidate { Candidate::ruled_out_by(this, reason) }
    fn with_note(this: Candidate, note: impl Into<Name>) -> Candidate { Candidate::with_note(this, note) }
    fn regions(this: &Candidate) -> Range<usize> { Candidate::regions(this) }
    fn residency(this: &Candidate) -> Residency { Candidate::residency(this) }
    field!(Candidate, identity: Name);
    field!(Candidate, region: RegionId);
    field!(Candidate, span: u32);
    field!(Candidate, kind: CandidateKind);
    field!(Candidate, device: DeviceId);
    field!(Candidate, reads: MemoryId);
    field!(Candidate, writes: MemorySet);
    field!(Candidate, preparation: Preparation);
    field!(Candidate, cost: Cost);
    field!(Candidate, setups: Vec<SetupId>);
    field!(Candidate, guards: Vec<RegionGuard>);
    field!(Candidate, ruled_out: Option<Name>);
    field!(Candidate, notes: Vec<Name>);
}

mod candidate_id {
    use super::*;
    implements!(CandidateId: Clone + Copy + Debug + DeserializeOwned + Eq + Hash + Ord + PartialEq + PartialOrd + RefUnwindSafe + Send + Serialize + Sync + Unpin + UnwindSafe);
    const fn new(index: usize) -> CandidateId { CandidateId::new(index) }
    const fn index(this: CandidateId) -> usize { CandidateId::index(this) }
}

mod candidate_kind {
    use super::*;
    implements!(CandidateKind: Clone + Copy + Debug + DeserializeOwned + Display + Eq + Hash + Ord + PartialEq + PartialOrd + RefUnwindSafe + Send + Serialize + Sync + Unpin + UnwindSafe);
    fn is_provider(this: CandidateKind) -> bool { CandidateKind::is_provider(this) }
    fn name(this: CandidateKind) -> &'static str { CandidateKind::name(this) }
    fn variants(this: CandidateKind) {
        match this {
            CandidateKind::SharedRuntime => {}
            CandidateKind::GenericNativeCpu => {}
            CandidateKind::SpecializedNativeCpu => {}
            CandidateKind::VectorizedNativeCpu => {}
            CandidateKind::CpuLibrary => {}
            CandidateKind::ProviderOperation => {}
            CandidateKind::ProviderLibrary => {}
            CandidateKind::ProviderFusion => {}
            CandidateKind::ProviderGraph => {}
            _ => {}
        }
    }
}

mod device {
    use super::*;
    implements!(Device: Clone + Debug + DeserializeOwned + Eq + Hash + PartialEq + RefUnwindSafe + Send + Serialize + Sync + Unpin + UnwindSafe);
    fn new(name: impl Into<Name>, memory: MemoryId) -> Device { Device::new(name, memory) }
    field!(Device, name: Name);
    field!(Device, memory: MemoryId);
    field!(Device, lost: bool);
}

mod device_id {
    use super::*;
    implements!(DeviceId: Clone + Copy + Debug + DeserializeOwned + Eq + Hash + Ord + PartialEq + PartialOrd + RefUnwindSafe + Send + Serialize + Sync + Unpin + UnwindSafe);
    const fn new(index: usize) -> DeviceId { DeviceId::new(index) }
    const fn index(this: DeviceId) -> usize { DeviceId::index(this) }
    const HOST: DeviceId = DeviceId::HOST;
}

mod guard {
    use super::*;
    implements!(Guard: Clone + Debug + DeserializeOwned + Display + Eq + Hash + Ord + PartialEq + PartialOrd + RefUnwindSafe + Send + Serialize + Sync + Unpin + UnwindSafe);
    fn variants(this: Guard) {
        match this {
            Guard::Shape { input, dimensions } => { let _: u32 = input; let _: Vec<u64> = dimensions; }
            Guard::SizeRange { input, min, max } => { let _: u32 = input; let _: u64 = min; let _: u64 = max; }
            Guard::ElementType { input, name } => { let _: u32 = input; let _: Name = name; }
            Guard::Layout { input, name } => { let _: u32 = input; let _: Name = name; }
            Guard::Residency { input, memory } => { let _: u32 = input; let _: MemoryId = memory; }
            Guard::NoAlias { input } => { let _: u32 = input; }
            Guard::CpuFeature { name } => { let _: Name = name; }
            Guard::DeviceCapability { name } => { let _: Name = name; }
            Guard::DeviceEpoch { epoch } => { let _: u64 = epoch; }
            Guard::Fact { id, revision } => { let _: u64 = id; let _: u64 = revision; }
            _ => {}
        }
    }
}

mod lifetime {
    use super::*;
    implements!(Lifetime: Clone + Copy + Debug + Default + DeserializeOwned + Eq + Hash + PartialEq + RefUnwindSafe + Send + Serialize + Sync + Unpin + UnwindSafe);
    fn variants(this: Lifetime) {
        match this {
            Lifetime::Transient => {}
            Lifetime::State => {}
            Lifetime::Weight => {}
            _ => {}
        }
    }
}

mod link {
    use super::*;
    implements!(Link: Clone + Copy + Debug + DeserializeOwned + Eq + Hash + PartialEq + RefUnwindSafe + Send + Serialize + Sync + Unpin + UnwindSafe);
    fn new(from: MemoryId, to: MemoryId, latency_ns: u64, bytes_per_second: u64) -> Link { Link::new(from, to, latency_ns, bytes_per_second) }
    fn transfer_ns(this: &Link, bytes: u64) -> Option<u64> { Link::transfer_ns(this, bytes) }
    field!(Link, from: MemoryId);
    field!(Link, to: MemoryId);
    field!(Link, latency_ns: u64);
    field!(Link, bytes_per_second: u64);
}

mod link_id {
    use super::*;
    implements!(LinkId: Clone + Copy + Debug + DeserializeOwned + Eq + Hash + Ord + PartialEq + PartialOrd + RefUnwindSafe + Send + Serialize + Sync + Unpin + UnwindSafe);
    const fn new(index: usize) -> LinkId { LinkId::new(index) }
    const fn index(this: LinkId) -> usize { LinkId::index(this) }
}

mod memory {
    use super::*;
    implements!(Memory: Clone + Debug + DeserializeOwned + Eq + Hash + PartialEq + RefUnwindSafe + Send + Serialize + Sync + Unpin + UnwindSafe);
    fn new(name: impl Into<Name>) -> Memory { Memory::new(name) }
    fn with_capacity(this: Memory, bytes: u64) -> Memory { Memory::with_capacity(this, bytes) }
    field!(Memory, name: Name);
    field!(Memory, capacity_bytes: Option<u64>);
}

mod memory_id {
    use super::*;
    implements!(MemoryId: Clone + Copy + Debug + DeserializeOwned + Eq + Hash + Ord + PartialEq + PartialOrd + RefUnwindSafe + Send + Serialize + Sync + Unpin + UnwindSafe);
    const fn new(index: usize) -> MemoryId { MemoryId::new(index) }
    const fn index(this: MemoryId) -> usize { MemoryId::index(this) }
    const HOST: MemoryId = MemoryId::HOST;
}

mod memory_set {
    use super::*;
    implements!(MemorySet: Clone + Copy + Debug + Default + DeserializeOwned + Eq + From<MemoryId> + From<Vec<MemoryId>> + From<[MemoryId; 2]> + FromIterator<MemoryId> + Hash + PartialEq + RefUnwindSafe + Send + Serialize + Sync + Unpin + UnwindSafe);
    const EMPTY: MemorySet = MemorySet::EMPTY;
    fn with(this: MemorySet, memory: MemoryId) -> MemorySet { MemorySet::with(this, memory) }
    fn contains(this: MemorySet, memory: MemoryId) -> bool { MemorySet::contains(this, memory) }
    fn is_empty(this: &MemorySet) -> bool { MemorySet::is_empty(this) }
    fn iter(this: MemorySet) -> impl Iterator<Item = MemoryId> { MemorySet::iter(this) }
}

mod name {
    use super::*;
    implements!(Name: Clone + Debug + Default + Deref + DeserializeOwned + Display + Eq + From<&'static str> + From<Arc<str>> + From<Cow<'static, str>> + From<String> + Hash + Ord + PartialEq + PartialEq<&'static str> + PartialOrd + RefUnwindSafe + Send + Serialize + Sync + Unpin + UnwindSafe);
    fn as_str(this: &Name) -> &str { Name::as_str(this) }
}

mod pin {
    use super::*;
    implements!(Pin: Clone + Copy + Debug + DeserializeOwned + Eq + Hash + PartialEq + RefUnwindSafe + Send + Serialize + Sync + Unpin + UnwindSafe);
    fn variants(this: Pin) {
        match this {
            Pin::Device(a) => { let _: DeviceId = a; }
            Pin::Candidate(a) => { let _: CandidateId = a; }
            _ => {}
        }
    }
}

mod preparation {
    use super::*;
    implements!(Preparation: Clone + Copy + Debug + Default + DeserializeOwned + Eq + Hash + PartialEq + RefUnwindSafe + Send + Serialize + Sync + Unpin + UnwindSafe);
    fn variants(this: Preparation) {
        match this {
            Preparation::Ready => {}
            Preparation::Warm => {}
            Preparation::Cold => {}
            Preparation::Preparing => {}
            _ => {}
        }
    }
}

mod problem {
    use super::*;
    implements!(Problem: Clone + Debug + DeserializeOwned + Eq + Index<CandidateId> + Index<DeviceId> + Index<LinkId> + Index<MemoryId> + Index<RegionId> + Index<SetupId> + Index<ValueId> + PartialEq + RefUnwindSafe + Send + Serialize + Sync + Unpin + UnwindSafe);
    fn memories(this: &Problem) -> &[Memory] { Problem::memories(this) }
    fn devices(this: &Problem) -> &[Device] { Problem::devices(this) }
    fn links(this: &Problem) -> &[Link] { Problem::links(this) }
    fn setups(this: &Problem) -> &[Setup] { Problem::setups(this) }
    fn values(this: &Problem) -> &[Value] { Problem::values(this) }
    fn regions(this: &Problem) -> &[Region] { Problem::regions(this) }
    fn candidates(this: &Problem) -> &[Candidate] { Problem::candidates(this) }
    fn builder() -> ProblemBuilder { Problem::builder() }
    fn into_builder(this: Problem) -> ProblemBuilder { Problem::into_builder(this) }
    fn expected_calls(this: &Problem) -> Option<u64> { Problem::expected_calls(this) }
    fn candidates_of<'s>(this: &'s Problem, region: RegionId) -> &'s [CandidateId] { Problem::candidates_of(this, region) }
    fn producer(this: &Problem, value: ValueId) -> Option<RegionId> { Problem::producer(this, value) }
    fn readers<'s>(this: &'s Problem, value: ValueId) -> &'s [RegionId] { Problem::readers(this, value) }
    fn from_json(json: impl AsRef<[u8]>) -> Result<Problem, FormatError> { Problem::from_json(json) }
    fn to_json(this: &Problem) -> String { Problem::to_json(this) }
    fn json_schema() -> String { Problem::json_schema() }
}

mod problem_builder {
    use super::*;
    implements!(ProblemBuilder: Clone + Debug + Default + RefUnwindSafe + Send + Sync + Unpin + UnwindSafe);
    fn add_memory(this: &mut ProblemBuilder, item: Memory) -> MemoryId { ProblemBuilder::add_memory(this, item) }
    fn memory_mut<'s>(this: &'s mut ProblemBuilder, id: MemoryId) -> &'s mut Memory { ProblemBuilder::memory_mut(this, id) }
    fn add_device(this: &mut ProblemBuilder, item: Device) -> DeviceId { ProblemBuilder::add_device(this, item) }
    fn device_mut<'s>(this: &'s mut ProblemBuilder, id: DeviceId) -> &'s mut Device { ProblemBuilder::device_mut(this, id) }
    fn add_link(this: &mut ProblemBuilder, item: Link) -> LinkId { ProblemBuilder::add_link(this, item) }
    fn link_mut<'s>(this: &'s mut ProblemBuilder, id: LinkId) -> &'s mut Link { ProblemBuilder::link_mut(this, id) }
    fn add_setup(this: &mut ProblemBuilder, item: Setup) -> SetupId { ProblemBuilder::add_setup(this, item) }
    fn setup_mut<'s>(this: &'s mut ProblemBuilder, id: SetupId) -> &'s mut Setup { ProblemBuilder::setup_mut(this, id) }
    fn add_value(this: &mut ProblemBuilder, item: Value) -> ValueId { ProblemBuilder::add_value(this, item) }
    fn value_mut<'s>(this: &'s mut ProblemBuilder, id: ValueId) -> &'s mut Value { ProblemBuilder::value_mut(this, id) }
    fn add_region(this: &mut ProblemBuilder, item: Region) -> RegionId { ProblemBuilder::add_region(this, item) }
    fn region_mut<'s>(this: &'s mut ProblemBuilder, id: RegionId) -> &'s mut Region { ProblemBuilder::region_mut(this, id) }
    fn add_candidate(this: &mut ProblemBuilder, item: Candidate) -> CandidateId { ProblemBuilder::add_candidate(this, item) }
    fn candidate_mut<'s>(this: &'s mut ProblemBuilder, id: CandidateId) -> &'s mut Candidate { ProblemBuilder::candidate_mut(this, id) }
    fn reserve(this: &mut ProblemBuilder, regions: usize, values: usize, candidates: usize) { ProblemBuilder::reserve(this, regions, values, candidates) }
    fn set_expected_calls(this: &mut ProblemBuilder, calls: impl Into<Option<u64>>) { ProblemBuilder::set_expected_calls(this, calls) }
    fn pin(this: &mut ProblemBuilder, region: RegionId, pin: Pin) { ProblemBuilder::pin(this, region, pin) }
    fn build(this: ProblemBuilder) -> Result<Problem, ProblemError> { ProblemBuilder::build(this) }
}

mod problem_error {
    use super::*;
    implements!(ProblemError: Clone + Debug + Display + Eq + PartialEq + RefUnwindSafe + Send + Sync + Unpin + UnwindSafe + std::error::Error);
    field!(ProblemError, place: String);
    field!(ProblemError, cause: String);
}

mod region {
    use super::*;
    implements!(Region: Clone + Debug + DeserializeOwned + Eq + Hash + PartialEq + RefUnwindSafe + Send + Serialize + Sync + Unpin + UnwindSafe);
    fn new(name: impl Into<Name>) -> Region { Region::new(name) }
    fn reading(this: Region, values: impl IntoIterator<Item = ValueId>) -> Region { Region::reading(this, values) }
    fn writing(this: Region, values: impl IntoIterator<Item = ValueId>) -> Region { Region::writing(this, values) }
    fn with_operators<N: Into<Name>>(this: Region, names: impl IntoIterator<Item = N>) -> Region { Region::with_operators(this, names) }
    fn with_executions(this: Region, executions: u64) -> Region { Region::with_executions(this, executions) }
    fn unsupported_on(this: Region, device: DeviceId, reason: impl Into<Name>) -> Region { Region::unsupported_on(this, device, reason) }
    field!(Region, name: Name);
    field!(Region, operators: Vec<Name>);
    field!(Region, inputs: Vec<ValueId>);
    field!(Region, outputs: Vec<ValueId>);
    field!(Region, executions: u64);
    field!(Region, pin: Option<Pin>);
    field!(Region, unsupported: Vec<Unsupported>);
}

mod region_guard {
    use super::*;
    implements!(RegionGuard: Clone + Debug + DeserializeOwned + Eq + Hash + Ord + PartialEq + PartialOrd + RefUnwindSafe + Send + Serialize + Sync + Unpin + UnwindSafe);
    field!(RegionGuard, region: RegionId);
    field!(RegionGuard, guard: Guard);
}

mod region_id {
    use super::*;
    implements!(RegionId: Clone + Copy + Debug + DeserializeOwned + Eq + Hash + Ord + PartialEq + PartialOrd + RefUnwindSafe + Send + Serialize + Sync + Unpin + UnwindSafe);
    const fn new(index: usize) -> RegionId { RegionId::new(index) }
    const fn index(this: RegionId) -> usize { RegionId::index(this) }
}

mod residency {
    use super::*;
    implements!(Residency: Clone + Copy + Debug + DeserializeOwned + Eq + Hash + PartialEq + RefUnwindSafe + Send + Serialize + Sync + Unpin + UnwindSafe);
    fn variants(this: Residency) {
        match this {
            Residency::Host => {}
            Residency::Provider => {}
            Residency::Mirrored => {}
            Residency::Unknown => {}
            _ => {}
        }
    }
}

mod setup {
    use super::*;
    implements!(Setup: Clone + Debug + DeserializeOwned + Eq + Hash + PartialEq + RefUnwindSafe + Send + Serialize + Sync + Unpin + UnwindSafe);
    fn new(name: impl Into<Name>, cost_ns: u64) -> Setup { Setup::new(name, cost_ns) }
    fn with_resident(this: Setup, memory: MemoryId, resident_bytes: u64) -> Setup { Setup::with_resident(this, memory, resident_bytes) }
    field!(Setup, name: Name);
    field!(Setup, cost_ns: u64);
    field!(Setup, resident_bytes: u64);
    field!(Setup, memory: MemoryId);
}

mod setup_id {
    use super::*;
    implements!(SetupId: Clone + Copy + Debug + DeserializeOwned + Eq + Hash + Ord + PartialEq + PartialOrd + RefUnwindSafe + Send + Serialize + Sync + Unpin + UnwindSafe);
    const fn new(index: usize) -> SetupId { SetupId::new(index) }
    const fn index(this: SetupId) -> usize { SetupId::index(this) }
}

mod unsupported {
    use super::*;
    implements!(Unsupported: Clone + Debug + DeserializeOwned + Eq + Hash + PartialEq + RefUnwindSafe + Send + Serialize + Sync + Unpin + UnwindSafe);
    fn new(device: DeviceId, reason: impl Into<Name>) -> Unsupported { Unsupported::new(device, reason) }
    field!(Unsupported, device: DeviceId);
    field!(Unsupported, reason: Name);
}

mod value {
    use super::*;
    implements!(Value: Clone + Debug + DeserializeOwned + Eq + Hash + PartialEq + RefUnwindSafe + Send + Serialize + Sync + Unpin + UnwindSafe);
    fn new(name: impl Into<Name>, bytes: u64) -> Value { Value::new(name, bytes) }
    fn starting_in(this: Value, memories: impl Into<MemorySet>) -> Value { Value::starting_in(this, memories) }
    fn ending_in(this: Value, memories: impl Into<MemorySet>) -> Value { Value::ending_in(this, memories) }
    fn with_lifetime(this: Value, lifetime: Lifetime) -> Value { Value::with_lifetime(this, lifetime) }
    field!(Value, name: Name);
    field!(Value, bytes: u64);
    field!(Value, starts_in: MemorySet);
    field!(Value, ends_in: MemorySet);
    field!(Value, lifetime: Lifetime);
}

mod value_id {
    use super::*;
    implements!(ValueId: Clone + Copy + Debug + DeserializeOwned + Eq + Hash + Ord + PartialEq + PartialOrd + RefUnwindSafe + Send + Serialize + Sync + Unpin + UnwindSafe);
    const fn new(index: usize) -> ValueId { ValueId::new(index) }
    const fn index(this: ValueId) -> usize { ValueId::index(this) }
}

mod cost {
    use super::*;
    implements!(Cost: Clone + Copy + Debug + Default + DeserializeOwned + Eq + Hash + PartialEq + RefUnwindSafe + Send + Serialize + Sync + Unpin + UnwindSafe);
    fn execution(nanoseconds: u64) -> Cost { Cost::execution(nanoseconds) }
    fn with_confidence(this: Cost, confidence: Confidence) -> Cost { Cost::with_confidence(this, confidence) }
    fn with_scratch(this: Cost, scratch_bytes: u64) -> Cost { Cost::with_scratch(this, scratch_bytes) }
    fn parts(this: &Cost) -> impl Iterator<Item = (&'static str, u64)> + use<> { Cost::parts(this) }
    fn total_ns(this: &Cost) -> Option<u64> { Cost::total_ns(this) }
    fn risk_adjusted_ns(this: &Cost) -> Option<u64> { Cost::risk_adjusted_ns(this) }
    field!(Cost, prepare_ns: u64);
    field!(Cost, upload_ns: u64);
    field!(Cost, allocation_ns: u64);
    field!(Cost, queue_ns: u64);
    field!(Cost, execution_ns: u64);
    field!(Cost, synchronization_ns: u64);
    field!(Cost, download_ns: u64);
    field!(Cost, downstream_ns: u64);
    field!(Cost, scratch_bytes: u64);
    field!(Cost, confidence: Confidence);
    field!(Cost, source: CostSource);
}

mod cost_source {
    use super::*;
    implements!(CostSource: Clone + Copy + Debug + Default + DeserializeOwned + Eq + Hash + PartialEq + RefUnwindSafe + Send + Serialize + Sync + Unpin + UnwindSafe);
    fn variants(this: CostSource) {
        match this {
            CostSource::Prior => {}
            CostSource::Calibration => {}
            CostSource::Observation => {}
            CostSource::Synthetic => {}
            _ => {}
        }
    }
}

mod confidence {
    use super::*;
    implements!(Confidence: Clone + Copy + Debug + Default + DeserializeOwned + Eq + Hash + Ord + PartialEq + PartialOrd + RefUnwindSafe + Send + Serialize + Sync + Unpin + UnwindSafe);
    fn premium_basis_points(this: Confidence) -> u32 { Confidence::premium_basis_points(this) }
    fn variants(this: Confidence) {
        match this {
            Confidence::Prior => {}
            Confidence::Low => {}
            Confidence::Medium => {}
            Confidence::High => {}
            Confidence::Exact => {}
            _ => {}
        }
    }
}

mod conversions {
    use super::*;
    implements!(Problem: Index<CandidateId, Output = Candidate>);
    implements!(Problem: Index<DeviceId, Output = Device>);
    implements!(Problem: Index<LinkId, Output = Link>);
    implements!(Problem: Index<MemoryId, Output = Memory>);
    implements!(Problem: Index<RegionId, Output = Region>);
    implements!(Problem: Index<SetupId, Output = Setup>);
    implements!(Problem: Index<ValueId, Output = Value>);
    implements!(Vec<MemoryId>: From<MemorySet>);
}
