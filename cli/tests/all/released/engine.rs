//! The engine, its errors, and the traits and types that extend it.

use placewise::*;

use super::prelude::*;

mod pending {
    use super::*;
    implements!(Pending<Outputs>: Debug + Future + RefUnwindSafe + Send + Sync + Unpin + UnwindSafe);
}

mod progress {
    use super::*;
    implements!(Progress<'static>: Clone + Copy + Debug + RefUnwindSafe + Send + Sync + Unpin + UnwindSafe);
    fn device<'a>(this: &Progress<'a>) -> &'a str { Progress::device(this) }
    fn done<'a>(this: &Progress<'a>) -> usize { Progress::done(this) }
    fn total<'a>(this: &Progress<'a>) -> usize { Progress::total(this) }
}

mod blocker {
    use super::*;
    implements!(Blocker: Clone + Debug + Eq + PartialEq + RefUnwindSafe + Send + Sync + Unpin + UnwindSafe);
    field!(Blocker, operators: Vec<String>);
    field!(Blocker, reason: String);
}

mod counters {
    use super::*;
    implements!(Counters: Clone + Debug + Default + Eq + PartialEq + RefUnwindSafe + Send + Sync + Unpin + UnwindSafe);
    field!(Counters, plans_solved: u64);
    field!(Counters, plans_widened: u64);
    field!(Counters, plans_cached: u64);
    field!(Counters, regions_prepared: u64);
    field!(Counters, setups_done: u64);
    field!(Counters, graphs_captured: u64);
    field!(Counters, graphs_replayed: u64);
    field!(Counters, calls_sampled: u64);
    field!(Counters, fallbacks: u64);
    field!(Counters, uploaded_bytes: u64);
    field!(Counters, downloaded_bytes: u64);
    field!(Counters, memory: Vec<MemoryUse>);
}

mod cuda {
    use super::*;
    implements!(Cuda: Debug + Send + Sync + Unpin);
    fn context(this: &Cuda) -> *mut c_void { Cuda::context(this) }
    fn stream(this: &Cuda) -> *mut c_void { Cuda::stream(this) }
    fn read(this: &Cuda, tensor: &Tensor) -> Result<u64> { Cuda::read(this, tensor) }
    fn write<E: fmt::Display>(this: &Cuda, tensor: &mut Tensor, write: impl FnOnce(u64) -> Result<(), E>) -> Result<()> { Cuda::write(this, tensor, write) }
}

mod device_info {
    use super::*;
    implements!(DeviceInfo: Clone + Debug + Eq + PartialEq + RefUnwindSafe + Send + Sync + Unpin + UnwindSafe);
    field!(DeviceInfo, name: String);
    field!(DeviceInfo, hardware: String);
    field!(DeviceInfo, driver: String);
    field!(DeviceInfo, memory_bytes: Option<u64>);
    field!(DeviceInfo, precision: String);
    field!(DeviceInfo, is_software: bool);
}

mod device_status {
    use super::*;
    implements!(DeviceStatus: Clone + Debug + Eq + PartialEq + RefUnwindSafe + Send + Sync + Unpin + UnwindSafe);
    field!(DeviceStatus, name: String);
    field!(DeviceStatus, info: Option<DeviceInfo>);
    field!(DeviceStatus, missing: Vec<Missing>);
}

mod engine {
    use super::*;
    implements!(Engine: Clone + Debug + Send + Sync + Unpin);
    fn calibrate(this: &Engine, progress: impl FnMut(&Progress<'_>)) -> Result<Profile> { Engine::calibrate(this, progress) }
    fn profile_key(this: &Engine) -> String { Engine::profile_key(this) }
    fn cuda(this: &Engine, device: &str) -> Result<Cuda> { Engine::cuda(this, device) }
    fn auto() -> Engine { Engine::auto() }
    fn cpu() -> Engine { Engine::cpu() }
    fn builder() -> EngineBuilder { Engine::builder() }
    fn compile(this: &Engine, program: &Program) -> Result<Function> { Engine::compile(this, program) }
    fn compile_with(this: &Engine, program: &Program, options: CompileOptions) -> Result<Function> { Engine::compile_with(this, program, options) }
    fn supports(this: &Engine, program: &Program, device: &str, inputs: &[Input<'_>]) -> Result<Vec<Blocker>> { Engine::supports(this, program, device, inputs) }
    fn devices(this: &Engine) -> Vec<DeviceStatus> { Engine::devices(this) }
    fn upload(this: &Engine, tensor: &Tensor, device: &str) -> Result<()> { Engine::upload(this, tensor, device) }
    fn host_accessible(this: &Engine, device: &str, dtype: DType, shape: &[usize]) -> Result<Option<Tensor>> { Engine::host_accessible(this, device, dtype, shape) }
    fn take_warnings(this: &Engine) -> Vec<Warning> { Engine::take_warnings(this) }
    fn counters(this: &Engine) -> Counters { Engine::counters(this) }
    fn trim(this: &Engine) { Engine::trim(this) }
    fn save_session(this: &Engine) -> String { Engine::save_session(this) }
    fn load(this: &Engine, path: impl AsRef<Path>) -> Result<Program> { Engine::load(this, path) }
    fn load_bytes(this: &Engine, bytes: &[u8]) -> Result<Program> { Engine::load_bytes(this, bytes) }
}

mod engine_builder {
    use super::*;
    implements!(EngineBuilder: Clone + Debug + Default + Send + Sync + Unpin);
    fn devices(this: EngineBuilder, devices: &str) -> EngineBuilder { EngineBuilder::devices(this, devices) }
    fn threads(this: EngineBuilder, threads: usize) -> EngineBuilder { EngineBuilder::threads(this, threads) }
    fn concurrent_regions(this: EngineBuilder, regions: usize) -> EngineBuilder { EngineBuilder::concurrent_regions(this, regions) }
    fn optimization(this: EngineBuilder, level: Optimization) -> EngineBuilder { EngineBuilder::optimization(this, level) }
    fn memory_limit(this: EngineBuilder, device: &str, bytes: u64) -> EngineBuilder { EngineBuilder::memory_limit(this, device, bytes) }
    fn expected_calls(this: EngineBuilder, calls: u64) -> EngineBuilder { EngineBuilder::expected_calls(this, calls) }
    fn tiering(this: EngineBuilder, is_on: bool) -> EngineBuilder { EngineBuilder::tiering(this, is_on) }
    fn frozen(this: EngineBuilder, is_frozen: bool) -> EngineBuilder { EngineBuilder::frozen(this, is_frozen) }
    fn cached_plans(this: EngineBuilder, plans: usize) -> EngineBuilder { EngineBuilder::cached_plans(this, plans) }
    fn tf32(this: EngineBuilder, is_allowed: bool) -> EngineBuilder { EngineBuilder::tf32(this, is_allowed) }
    fn cache_folder(this: EngineBuilder, folder: impl Into<PathBuf>) -> EngineBuilder { EngineBuilder::cache_folder(this, folder) }
    fn library_folder(this: EngineBuilder, folder: impl Into<PathBuf>) -> EngineBuilder { EngineBuilder::library_folder(this, folder) }
    fn profile(this: EngineBuilder, profile: Profile) -> EngineBuilder { EngineBuilder::profile(this, profile) }
    fn plan_for(this: EngineBuilder, profile: Profile) -> EngineBuilder { EngineBuilder::plan_for(this, profile) }
    fn session(this: EngineBuilder, json: impl Into<String>) -> EngineBuilder { EngineBuilder::session(this, json) }
    fn provider(this: EngineBuilder, provider: impl Provider) -> EngineBuilder { EngineBuilder::provider(this, provider) }
    fn build(this: EngineBuilder) -> Result<Engine> { EngineBuilder::build(this) }
}

mod missing {
    use super::*;
    implements!(Missing: Clone + Debug + Display + Eq + PartialEq + RefUnwindSafe + Send + Sync + Unpin + UnwindSafe);
    field!(Missing, cause: String);
    field!(Missing, remedy: String);
}

mod optimization {
    use super::*;
    implements!(Optimization: Clone + Copy + Debug + Default + Eq + Ord + PartialEq + PartialOrd + RefUnwindSafe + Send + Sync + Unpin + UnwindSafe);
    fn variants(this: Optimization) {
        match this {
            Optimization::None => {}
            Optimization::Basic => {}
            Optimization::Full => {}
            _ => {}
        }
    }
}

mod warning {
    use super::*;
    implements!(Warning: Clone + Debug + Display + Eq + PartialEq + RefUnwindSafe + Send + Sync + Unpin + UnwindSafe);
    field!(Warning, kind: WarningKind);
    field!(Warning, message: String);
}

mod warning_kind {
    use super::*;
    implements!(WarningKind: Clone + Copy + Debug + Eq + Hash + PartialEq + RefUnwindSafe + Send + Sync + Unpin + UnwindSafe);
    fn variants(this: WarningKind) {
        match this {
            WarningKind::DeviceMissing => {}
            WarningKind::CandidateRemoved => {}
            WarningKind::Fallback => {}
            WarningKind::DeviceSetAside => {}
            WarningKind::ProfileIgnored => {}
            WarningKind::Cache => {}
            _ => {}
        }
    }
}

mod error {
    use super::*;
    implements!(Error: Clone + Debug + Display + Eq + PartialEq + RefUnwindSafe + Send + Sync + Unpin + UnwindSafe + std::error::Error);
    fn kind(this: &Error) -> ErrorKind { Error::kind(this) }
    fn is_refusal(this: &Error) -> bool { Error::is_refusal(this) }
}

mod error_kind {
    use super::*;
    implements!(ErrorKind: Clone + Copy + Debug + Eq + Hash + PartialEq + RefUnwindSafe + Send + Sync + Unpin + UnwindSafe);
    fn variants(this: ErrorKind) {
        match this {
            ErrorKind::Program => {}
            ErrorKind::Input => {}
            ErrorKind::Options => {}
            ErrorKind::NoPlan => {}
            ErrorKind::DeviceMissing => {}
            ErrorKind::DeviceFailed => {}
            ErrorKind::OutOfMemory => {}
            ErrorKind::ValueLost => {}
            ErrorKind::Cancelled => {}
            ErrorKind::DeadlineExceeded => {}
            ErrorKind::Mismatch => {}
            _ => {}
        }
    }
}

mod device_operands {
    use super::*;
    implements!(DeviceOperands<'static>: Debug + Deref + RefUnwindSafe + Send + Sync + Unpin + UnwindSafe);
    fn input_address<'x>(this: &DeviceOperands<'x>, position: usize) -> u64 { DeviceOperands::input_address(this, position) }
    fn output_address<'x>(this: &DeviceOperands<'x>, position: usize) -> u64 { DeviceOperands::output_address(this, position) }
}

mod fact {
    use super::*;
    implements!(Fact: Clone + Debug + RefUnwindSafe + Send + Sync + Unpin + UnwindSafe);
    fn new(name: impl Into<String>) -> Fact { Fact::new(name) }
    fn name(this: &Fact) -> &str { Fact::name(this) }
    fn revision(this: &Fact) -> u64 { Fact::revision(this) }
    fn set_revision(this: &Fact, revision: u64) { Fact::set_revision(this, revision) }
}

mod host_operands {
    use super::*;
    implements!(HostOperands<'static>: Debug + Deref + RefUnwindSafe + Send + Sync + Unpin + UnwindSafe);
    fn input<'a, T: Element>(this: &HostOperands<'a>, position: usize) -> Result<&'a [T]> { HostOperands::input(this, position) }
    fn input_bytes<'a>(this: &HostOperands<'a>, position: usize) -> &'a [u8] { HostOperands::input_bytes(this, position) }
    fn output<'s, 'a, T: Element>(this: &'s mut HostOperands<'a>, position: usize) -> Result<&'s mut [T]> { HostOperands::output(this, position) }
    fn output_bytes<'s, 'a>(this: &'s mut HostOperands<'a>, position: usize) -> Result<&'s mut [u8]> { HostOperands::output_bytes(this, position) }
}

mod implementation {
    use super::*;
    implements!(Implementation: Clone + Debug + Send + Sync + Unpin);
    fn on_host(name: &'static str, run: impl Fn(&mut HostOperands<'_>) -> Result<(), BoxError> + Send + Sync + 'static) -> Implementation { Implementation::on_host(name, run) }
    fn on_device(name: &'static str, device: &str, run: impl Fn(&DeviceOperands<'_>) -> Result<(), BoxError> + Send + Sync + 'static) -> Implementation { Implementation::on_device(name, device, run) }
    fn with_cost(this: Implementation, cost: impl Fn(&Operands) -> Cost + Send + Sync + 'static) -> Implementation { Implementation::with_cost(this, cost) }
    fn with_guard(this: Implementation, condition: &str, holds: impl Fn(&Operands) -> bool + Send + Sync + 'static) -> Implementation { Implementation::with_guard(this, condition, holds) }
    fn assuming(this: Implementation, fact: &Fact) -> Implementation { Implementation::assuming(this, fact) }
}

mod link {
    use super::*;
    implements!(Link: Clone + Copy + Debug + Eq + PartialEq + RefUnwindSafe + Send + Sync + Unpin + UnwindSafe);
    fn new(latency_ns: u64, bytes_per_second: u64) -> Link { Link::new(latency_ns, bytes_per_second) }
    field!(Link, latency_ns: u64);
    field!(Link, bytes_per_second: u64);
}

mod node_view {
    use super::*;
    implements!(NodeView<'static>: Clone + Copy + Debug + RefUnwindSafe + Send + Sync + Unpin + UnwindSafe);
    fn operation<'a>(this: NodeView<'a>) -> String { NodeView::operation(this) }
    fn name<'a>(this: NodeView<'a>) -> &'a str { NodeView::name(this) }
    fn operands<'a>(this: NodeView<'a>) -> impl ExactSizeIterator<Item = OperandView<'a>> { NodeView::operands(this) }
    fn result<'a>(this: NodeView<'a>) -> ValueView<'a> { NodeView::result(this) }
}

mod operand_view {
    use super::*;
    implements!(OperandView<'static>: Clone + Copy + Debug + RefUnwindSafe + Send + Sync + Unpin + UnwindSafe);
    fn value<'a>(this: OperandView<'a>) -> ValueView<'a> { OperandView::value(this) }
    fn shape<'a>(this: OperandView<'a>) -> &'a [usize] { OperandView::shape(this) }
    fn strides<'a>(this: OperandView<'a>) -> &'a [isize] { OperandView::strides(this) }
    fn offset<'a>(this: OperandView<'a>) -> usize { OperandView::offset(this) }
    fn positions<'a>(this: OperandView<'a>) -> impl ExactSizeIterator<Item = usize> { OperandView::positions(this) }
}

mod operands {
    use super::*;
    implements!(Operands: Clone + Debug + RefUnwindSafe + Send + Sync + Unpin + UnwindSafe);
    fn input_count(this: &Operands) -> usize { Operands::input_count(this) }
    fn output_count(this: &Operands) -> usize { Operands::output_count(this) }
    fn input_dtype(this: &Operands, position: usize) -> DType { Operands::input_dtype(this, position) }
    fn input_shape<'s>(this: &'s Operands, position: usize) -> &'s [usize] { Operands::input_shape(this, position) }
    fn output_dtype(this: &Operands, position: usize) -> DType { Operands::output_dtype(this, position) }
    fn output_shape<'s>(this: &'s Operands, position: usize) -> &'s [usize] { Operands::output_shape(this, position) }
}

mod operator {
    use super::*;
    implements!(Operator: Clone + Debug + Send + Sync + Unpin);
    fn new(name: &str) -> Operator { Operator::new(name) }
    fn with(this: Operator, implementation: Implementation) -> Operator { Operator::with(this, implementation) }
    fn name(this: &Operator) -> &str { Operator::name(this) }
}

mod provider_error {
    use super::*;
    implements!(ProviderError: Clone + Debug + Display + Eq + PartialEq + RefUnwindSafe + Send + Sync + Unpin + UnwindSafe + std::error::Error);
    fn variants(this: ProviderError) {
        match this {
            ProviderError::OutOfMemory => {}
            ProviderError::Failed(a) => { let _: String = a; }
            ProviderError::Lost(a) => { let _: String = a; }
            _ => {}
        }
    }
}

mod region_view {
    use super::*;
    implements!(RegionView: Clone + Debug + RefUnwindSafe + Send + Sync + Unpin + UnwindSafe);
    fn inputs(this: &RegionView) -> impl ExactSizeIterator<Item = ValueView<'_>> { RegionView::inputs(this) }
    fn outputs(this: &RegionView) -> impl ExactSizeIterator<Item = ValueView<'_>> { RegionView::outputs(this) }
    fn nodes(this: &RegionView) -> impl ExactSizeIterator<Item = NodeView<'_>> { RegionView::nodes(this) }
    fn evaluate(this: &RegionView, inputs: &[&[u8]]) -> Result<Vec<Vec<u8>>, ProviderError> { RegionView::evaluate(this, inputs) }
}

mod value_view {
    use super::*;
    implements!(ValueView<'static>: Clone + Copy + Debug + RefUnwindSafe + Send + Sync + Unpin + UnwindSafe);
    fn id<'a>(this: ValueView<'a>) -> usize { ValueView::id(this) }
    fn dtype<'a>(this: ValueView<'a>) -> DType { ValueView::dtype(this) }
    fn shape<'a>(this: ValueView<'a>) -> &'a [usize] { ValueView::shape(this) }
    fn byte_len<'a>(this: ValueView<'a>) -> usize { ValueView::byte_len(this) }
    fn constant<'a>(this: ValueView<'a>) -> Option<TensorView<'a>> { ValueView::constant(this) }
}

mod memory_use {
    use super::*;
    implements!(MemoryUse: Clone + Debug + Eq + PartialEq + RefUnwindSafe + Send + Sync + Unpin + UnwindSafe);
    field!(MemoryUse, device: String);
    field!(MemoryUse, used_bytes: u64);
    field!(MemoryUse, pooled_bytes: u64);
    field!(MemoryUse, peak_used_bytes: u64);
    field!(MemoryUse, peak_bytes: u64);
}

mod profile {
    use super::*;
    implements!(Profile: Clone + Debug + PartialEq + RefUnwindSafe + Send + Sync + Unpin + UnwindSafe);
    fn from_json(json: impl AsRef<[u8]>) -> Result<Profile> { Profile::from_json(json) }
    fn to_json(this: &Profile) -> String { Profile::to_json(this) }
    fn json_schema() -> String { Profile::json_schema() }
    fn threads(this: &Profile) -> usize { Profile::threads(this) }
    fn devices(this: &Profile) -> impl Iterator<Item = ProfiledDevice<'_>> { Profile::devices(this) }
    fn completed_from(this: &Profile, earlier: &Profile) -> Profile { Profile::completed_from(this, earlier) }
}

mod profiled_device {
    use super::*;
    implements!(ProfiledDevice<'static>: Clone + Copy + Debug + RefUnwindSafe + Send + Sync + Unpin + UnwindSafe);
    fn name<'a>(this: ProfiledDevice<'a>) -> &'a str { ProfiledDevice::name(this) }
    fn hardware<'a>(this: ProfiledDevice<'a>) -> &'a str { ProfiledDevice::hardware(this) }
    fn driver<'a>(this: ProfiledDevice<'a>) -> &'a str { ProfiledDevice::driver(this) }
    fn memory_bytes<'a>(this: ProfiledDevice<'a>) -> Option<u64> { ProfiledDevice::memory_bytes(this) }
    fn fit<'a>(this: ProfiledDevice<'a>) -> Option<FitQuality> { ProfiledDevice::fit(this) }
}

mod fit_quality {
    use super::*;
    implements!(FitQuality: Clone + Copy + Debug + Default + DeserializeOwned + PartialEq + RefUnwindSafe + Send + Serialize + Sync + Unpin + UnwindSafe);
    field!(FitQuality, samples: usize);
    field!(FitQuality, median_error: f64);
    field!(FitQuality, worst_error: f64);
}

mod aliases {
    use super::*;
    fn result(this: Result<u8>) -> std::result::Result<u8, Error> { this }
    fn box_error(this: BoxError) -> Box<dyn std::error::Error + Send + Sync> { this }
    fn kernel(this: Kernel<u8>) -> Box<dyn Fn(&[&u8], &mut [&mut u8]) -> Result<(), ProviderError> + Send + Sync> { this }
    fn plan(this: Plan) -> placewise_placement::Plan { this }
    fn cost(this: Cost) -> placement::Cost { this }
    implements!(Pending<Outputs>: Future<Output = Result<Outputs>>);
    implements!(HostOperands<'static>: Deref<Target = Operands>);
    implements!(DeviceOperands<'static>: Deref<Target = Operands>);
}

#[cfg(feature = "ort")]
fn ort_library(this: EngineBuilder, path: impl Into<PathBuf>) -> EngineBuilder { EngineBuilder::ort_library(this, path) }
