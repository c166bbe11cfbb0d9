//! Solving, plans, sessions and the foreign formats.

use placewise_placement::*;

use super::prelude::*;

mod iopddl_instance {
    use super::*;
    use placewise_placement::iopddl::*;
    implements!(Instance: Clone + Debug + RefUnwindSafe + Send + Sync + Unpin + UnwindSafe);
    fn from_json(json: impl AsRef<[u8]>) -> Result<Instance, FormatError> { Instance::from_json(json) }
    fn solve(this: &Instance, solver: &Solver<'_>) -> Result<Answer, SolveError> { Instance::solve(this, solver) }
}

mod iopddl_answer {
    use super::*;
    use placewise_placement::iopddl::*;
    implements!(Answer: Clone + Debug + Eq + PartialEq + RefUnwindSafe + Send + Sync + Unpin + UnwindSafe);
    field!(Answer, strategies: Vec<u32>);
    field!(Answer, cost: u64);
    field!(Answer, lower_bound: u64);
    field!(Answer, stop: StopReason);
}

mod runmat_feedback {
    use super::*;
    use placewise_placement::runmat::*;
    implements!(Feedback: Clone + Debug + DeserializeOwned + Eq + PartialEq + RefUnwindSafe + Send + Sync + Unpin + UnwindSafe);
    fn from_json(json: impl AsRef<[u8]>) -> Result<Feedback, FormatError> { Feedback::from_json(json) }
}

mod runmat_invalidation {
    use super::*;
    use placewise_placement::runmat::Invalidation;
    implements!(Invalidation: Clone + Debug + DeserializeOwned + Eq + PartialEq + RefUnwindSafe + Send + Sync + Unpin + UnwindSafe);
    fn from_json(json: impl AsRef<[u8]>) -> Result<Invalidation, FormatError> { Invalidation::from_json(json) }
}

mod runmat_request {
    use super::*;
    use placewise_placement::runmat::*;
    implements!(Request: Clone + Debug + DeserializeOwned + PartialEq + RefUnwindSafe + Send + Sync + Unpin + UnwindSafe);
    fn from_json(json: impl AsRef<[u8]>) -> Result<Request, FormatError> { Request::from_json(json) }
    fn with_device_margin(this: Request) -> Request { Request::with_device_margin(this) }
    fn solve(this: &Request, solver: &Solver<'_>) -> Result<Decision, SolveError> { Request::solve(this, solver) }
}

mod runmat_decision {
    use super::*;
    use placewise_placement::runmat::*;
    implements!(Decision: Clone + Debug + Eq + PartialEq + RefUnwindSafe + Send + Serialize + Sync + Unpin + UnwindSafe);
    fn to_json(this: &Decision) -> String { Decision::to_json(this) }
    field!(Decision, selections: Vec<Selection>);
    field!(Decision, predicted_total_ns: u64);
    field!(Decision, from_cache: bool);
}

mod runmat_selection {
    use super::*;
    use placewise_placement::runmat::*;
    implements!(Selection: Clone + Debug + Eq + PartialEq + RefUnwindSafe + Send + Serialize + Sync + Unpin + UnwindSafe);
    field!(Selection, node: Name);
    field!(Selection, candidate: Name);
    field!(Selection, kind: CandidateKind);
}

mod analysis {
    use super::*;
    implements!(Analysis<'static>: Debug + RefUnwindSafe + Send + Sync + Unpin + UnwindSafe);
    fn new<'a>(plan: &'a Plan) -> Result<Analysis<'a>, CheckError> { Analysis::new(plan) }
    fn rejections<'a>(this: &Analysis<'a>, region: RegionId) -> Vec<Rejection> { Analysis::rejections(this, region) }
    fn alternative<'a>(this: &Analysis<'a>, candidate: CandidateId) -> Result<Plan, SolveError> { Analysis::alternative(this, candidate) }
    fn all_on<'a>(this: &Analysis<'a>, device: DeviceId) -> Result<Plan, SolveError> { Analysis::all_on(this, device) }
    fn memory_use<'a>(this: &Analysis<'a>, memory: MemoryId) -> Vec<u64> { Analysis::memory_use(this, memory) }
    fn peak_bytes<'a>(this: &Analysis<'a>, memory: MemoryId) -> u64 { Analysis::peak_bytes(this, memory) }
    fn readers<'a>(this: &Analysis<'a>, transfer: &Transfer) -> Vec<RegionId> { Analysis::readers(this, transfer) }
}

mod reason {
    use super::*;
    implements!(Reason: Clone + Debug + Eq + PartialEq + RefUnwindSafe + Send + Sync + Unpin + UnwindSafe);
    fn variants(this: Reason) {
        match this {
            Reason::Guard(a) => { let _: Name = a; }
            Reason::NoSupport(a) => { let _: Name = a; }
            Reason::LostDevice => {}
            Reason::Pinned => {}
            Reason::Memory(a) => { let _: MemoryId = a; }
            Reason::Impossible(a) => { let _: String = a; }
            Reason::Loses { at_least_ns, at_most_ns } => { let _: i64 = at_least_ns; let _: Option<i64> = at_most_ns; }
            _ => {}
        }
    }
}

mod rejection {
    use super::*;
    implements!(Rejection: Clone + Debug + Eq + PartialEq + RefUnwindSafe + Send + Sync + Unpin + UnwindSafe);
    field!(Rejection, candidate: Option<CandidateId>);
    field!(Rejection, device: DeviceId);
    field!(Rejection, reason: Reason);
}

mod check_error {
    use super::*;
    implements!(CheckError: Clone + Debug + Display + Eq + PartialEq + RefUnwindSafe + Send + Sync + Unpin + UnwindSafe + std::error::Error);
    field!(CheckError, faults: Vec<Fault>);
}

mod fault {
    use super::*;
    implements!(Fault: Clone + Debug + Eq + PartialEq + RefUnwindSafe + Send + Sync + Unpin + UnwindSafe);
    field!(Fault, kind: FaultKind);
    field!(Fault, message: String);
}

mod fault_kind {
    use super::*;
    implements!(FaultKind: Clone + Copy + Debug + Eq + Hash + PartialEq + RefUnwindSafe + Send + Sync + Unpin + UnwindSafe);
    fn variants(this: FaultKind) {
        match this {
            FaultKind::Cover => {}
            FaultKind::Forbidden => {}
            FaultKind::MissingValue => {}
            FaultKind::Transfer => {}
            FaultKind::Setup => {}
            FaultKind::Capacity => {}
            FaultKind::Cost => {}
            _ => {}
        }
    }
}

fn check(plan: &Plan) -> Result<(), CheckError> { ::placewise_placement::check(plan) }

mod paid_setup {
    use super::*;
    implements!(PaidSetup: Clone + Debug + DeserializeOwned + Eq + PartialEq + RefUnwindSafe + Send + Serialize + Sync + Unpin + UnwindSafe);
    field!(PaidSetup, setup: SetupId);
    field!(PaidSetup, objective_ns: u64);
}

mod plan {
    use super::*;
    implements!(Plan: Clone + Debug + DeserializeOwned + Eq + PartialEq + RefUnwindSafe + Send + Serialize + Sync + Unpin + UnwindSafe);
    fn from_json(json: impl AsRef<[u8]>) -> Result<Plan, FormatError> { Plan::from_json(json) }
    fn to_json(this: &Plan) -> String { Plan::to_json(this) }
    fn json_schema() -> String { Plan::json_schema() }
    fn step_of(this: &Plan, region: RegionId) -> usize { Plan::step_of(this, region) }
    field!(Plan, objective_ns: u64);
    field!(Plan, lower_bound_ns: u64);
    field!(Plan, predicted_ns: u64);
    field!(Plan, measured_ns: Option<u64>);
    field!(Plan, stop: StopReason);
    field!(Plan, notes: Vec<Name>);
    field!(Plan, steps: Vec<Step>);
    field!(Plan, transfers: Vec<Transfer>);
    field!(Plan, setups: Vec<PaidSetup>);
    field!(Plan, problem: Problem);
    field!(Plan, stage: Option<Name>);
    field!(Plan, other_stages: Vec<Plan>);
}

mod step {
    use super::*;
    implements!(Step: Clone + Debug + DeserializeOwned + Eq + PartialEq + RefUnwindSafe + Send + Serialize + Sync + Unpin + UnwindSafe);
    field!(Step, candidate: CandidateId);
    field!(Step, region: RegionId);
    field!(Step, span: u32);
    field!(Step, kind: CandidateKind);
    field!(Step, device: Name);
    field!(Step, predicted_ns: u64);
    field!(Step, measured_ns: Option<u64>);
}

mod stop_reason {
    use super::*;
    implements!(StopReason: Clone + Copy + Debug + DeserializeOwned + Eq + Hash + PartialEq + RefUnwindSafe + Send + Serialize + Sync + Unpin + UnwindSafe);
    fn variants(this: StopReason) {
        match this {
            StopReason::Optimal => {}
            StopReason::WorkLimit => {}
            StopReason::Interrupted => {}
            StopReason::Session => {}
            _ => {}
        }
    }
}

mod transfer {
    use super::*;
    implements!(Transfer: Clone + Debug + DeserializeOwned + Eq + PartialEq + RefUnwindSafe + Send + Serialize + Sync + Unpin + UnwindSafe);
    field!(Transfer, value: ValueId);
    field!(Transfer, bytes: u64);
    field!(Transfer, from: MemoryId);
    field!(Transfer, to: MemoryId);
    field!(Transfer, link: LinkId);
    field!(Transfer, before_step: usize);
    field!(Transfer, count: u64);
    field!(Transfer, predicted_ns: u64);
    field!(Transfer, objective_ns: u64);
    field!(Transfer, measured_ns: Option<u64>);
}

mod advice {
    use super::*;
    implements!(Advice: Clone + Copy + Debug + Eq + PartialEq + RefUnwindSafe + Send + Sync + Unpin + UnwindSafe);
    fn variants(this: Advice) {
        match this {
            Advice::Keep => {}
            Advice::Replan => {}
            _ => {}
        }
    }
}

mod invalidation {
    use super::*;
    implements!(Invalidation: Clone + Copy + Debug + Eq + PartialEq + RefUnwindSafe + Send + Sync + Unpin + UnwindSafe);
    fn variants(this: Invalidation) {
        match this {
            Invalidation::All => {}
            Invalidation::Program(a) => { let _: u64 = a; }
            Invalidation::Provider(a) => { let _: u64 = a; }
            Invalidation::Policy(a) => { let _: u64 = a; }
            Invalidation::Signature(a) => { let _: PlanKey = a; }
            _ => {}
        }
    }
}

mod observation {
    use super::*;
    implements!(Observation<'static>: Clone + Copy + Debug + RefUnwindSafe + Send + Sync + Unpin + UnwindSafe);
    fn call<'a>(elapsed_ns: u64) -> Observation<'a> { Observation::call(elapsed_ns) }
    fn candidate<'a>(candidate: CandidateId, elapsed_ns: u64) -> Observation<'a> { Observation::candidate(candidate, elapsed_ns) }
    fn failure<'a>(candidate: CandidateId) -> Observation<'a> { Observation::failure(candidate) }
    fn with_steps<'a>(this: Observation<'a>, elapsed_ns: &'a [u64]) -> Observation<'a> { Observation::with_steps(this, elapsed_ns) }
    fn with_transfers<'a>(this: Observation<'a>, elapsed_ns: &'a [u64]) -> Observation<'a> { Observation::with_transfers(this, elapsed_ns) }
    fn standing_for<'a>(this: Observation<'a>, calls: u64) -> Observation<'a> { Observation::standing_for(this, calls) }
}

mod plan_key {
    use super::*;
    implements!(PlanKey: Clone + Copy + Debug + DeserializeOwned + Eq + Hash + PartialEq + RefUnwindSafe + Send + Serialize + Sync + Unpin + UnwindSafe);
    const fn new(program: u64, signature: u64) -> PlanKey { PlanKey::new(program, signature) }
    fn with_provider(this: PlanKey, provider: u64) -> PlanKey { PlanKey::with_provider(this, provider) }
    fn with_policy(this: PlanKey, policy: u64) -> PlanKey { PlanKey::with_policy(this, policy) }
    field!(PlanKey, program: u64);
    field!(PlanKey, signature: u64);
    field!(PlanKey, provider: u64);
    field!(PlanKey, policy: u64);
}

mod session {
    use super::*;
    implements!(Session: Clone + Debug + Default + RefUnwindSafe + Send + Sync + Unpin + UnwindSafe);
    fn plan_runmat(this: &mut Session, request: &runmat::Request) -> Result<runmat::Decision, SolveError> { Session::plan_runmat(this, request) }
    fn observe_runmat(this: &mut Session, feedback: &runmat::Feedback) { Session::observe_runmat(this, feedback) }
    fn invalidate_runmat(this: &mut Session, which: &runmat::Invalidation) { Session::invalidate_runmat(this, which) }
    fn save(this: &Session) -> String { Session::save(this) }
    fn restore(this: &mut Session, json: impl AsRef<[u8]>) -> Result<(), FormatError> { Session::restore(this, json) }
    fn new() -> Session { Session::new() }
    fn with_options(options: SessionOptions) -> Session { Session::with_options(options) }
    fn plan(this: &mut Session, key: PlanKey, problem: &Problem) -> Result<Arc<Plan>, SolveError> { Session::plan(this, key, problem) }
    fn observe(this: &mut Session, key: PlanKey, observation: Observation<'_>) -> Advice { Session::observe(this, key, observation) }
    fn is_settled(this: &Session, key: PlanKey) -> bool { Session::is_settled(this, key) }
    fn invalidate(this: &mut Session, which: Invalidation) { Session::invalidate(this, which) }
    fn remembered(this: &Session) -> usize { Session::remembered(this) }
}

mod session_options {
    use super::*;
    implements!(SessionOptions: Clone + Debug + Default + PartialEq + RefUnwindSafe + Send + Sync + Unpin + UnwindSafe);
    field!(SessionOptions, capacity: usize);
    field!(SessionOptions, frozen: bool);
    field!(SessionOptions, clear_gain: f64);
    field!(SessionOptions, trial_share: f64);
    field!(SessionOptions, work_limit: Option<u64>);
}

mod infeasible {
    use super::*;
    implements!(Infeasible: Clone + Debug + Display + Eq + PartialEq + RefUnwindSafe + Send + Sync + Unpin + UnwindSafe + std::error::Error);
    field!(Infeasible, limit: Limit);
    field!(Infeasible, region: Option<RegionId>);
    field!(Infeasible, message: String);
}

mod limit {
    use super::*;
    implements!(Limit: Clone + Copy + Debug + Eq + PartialEq + RefUnwindSafe + Send + Sync + Unpin + UnwindSafe);
    fn variants(this: Limit) {
        match this {
            Limit::Candidates => {}
            Limit::Pin => {}
            Limit::Route(a) => { let _: ValueId = a; }
            Limit::Memory(a) => { let _: MemoryId = a; }
            Limit::Combined => {}
            _ => {}
        }
    }
}

mod solve_error {
    use super::*;
    implements!(SolveError: Clone + Debug + Display + Eq + From<CheckError> + From<Infeasible> + PartialEq + RefUnwindSafe + Send + Sync + Unpin + UnwindSafe + std::error::Error);
    fn variants(this: SolveError) {
        match this {
            SolveError::Infeasible(a) => { let _: Infeasible = a; }
            SolveError::NotFound { lower_bound_ns, stop, .. } => { let _: u64 = lower_bound_ns; let _: StopReason = stop; }
            SolveError::Overflow => {}
            SolveError::TooLarge { limit, .. } => { let _: usize = limit; }
            SolveError::Cancelled => {}
            SolveError::Check(a) => { let _: CheckError = a; }
            _ => {}
        }
    }
}

mod solver {
    use super::*;
    implements!(Solver<'static>: Clone + Copy + Debug + Default + Send + Sync + Unpin);
    fn new<'a>() -> Solver<'a> { Solver::new() }
    fn with_work_limit<'a>(this: Solver<'a>, units: u64) -> Solver<'a> { Solver::with_work_limit(this, units) }
    fn stop_when<'a>(this: Solver<'a>, stop: &'a (dyn Fn() -> bool + Sync)) -> Solver<'a> { Solver::stop_when(this, stop) }
    fn solve<'a>(this: &Solver<'a>, problem: &Problem) -> Result<Plan, SolveError> { Solver::solve(this, problem) }
}

fn solve(problem: &Problem) -> Result<Plan, SolveError> { ::placewise_placement::solve(problem) }

mod format_error {
    use super::*;
    implements!(FormatError: Clone + Debug + Display + Eq + PartialEq + RefUnwindSafe + Send + Sync + Unpin + UnwindSafe + std::error::Error);
    fn variants(this: FormatError) {
        match this {
            FormatError::Syntax { document, cause, .. } => { let _: &str = document; let _: String = cause; }
            FormatError::FutureVersion { document, found, supported, .. } => { let _: &str = document; let _: [u64; 2] = [found, supported]; }
            FormatError::Invalid(a) => { let _: ProblemError = a; }
            _ => {}
        }
    }
}
