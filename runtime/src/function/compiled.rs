//! What the handles of one compiled program share.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use rustc_hash::FxHashSet;
use wildmatch::WildMatch;

use super::background::Background;
use super::cache::PlanCache;
use super::foreign::ForeignModels;
use super::outputs::OutputNames;
use super::points::ProgramPoints;
use super::stage::Stage;
use super::{CompileOptions, EngineInner};
use crate::error::{Error, Result};
use crate::planning::{Buckets, Constraints, Pin, SavedPlan};
use crate::program::Program;
use crate::sync::{SingleFlight, lock};

pub(super) struct CompiledFunction {
    pub engine: Arc<EngineInner>,
    pub program: Program,
    pub output_names: Arc<OutputNames>,
    pub constraints: Constraints,
    /// Tells it from the engine's other functions of the same program, whose timings are of other plans.
    pub ordinal: u64,
    pub points: ProgramPoints,
    pub cache: Mutex<PlanCache>,
    pub buckets: Mutex<Buckets>,
    /// The cache keys that are being planned for, so that threads that miss together make one plan.
    pub misses: SingleFlight<Arc<[u64]>>,
    pub background: Background,
    pub foreign_models: ForeignModels,
}

impl CompiledFunction {
    pub fn new(engine: Arc<EngineInner>, program: &Program, options: CompileOptions) -> Result<Arc<Self>> {
        let program = match &options.outputs {
            Some(names) => program.with_outputs(&names.iter().map(String::as_str).collect::<Vec<_>>())?,
            None => program.clone(),
        };
        let source = program.source();
        let mut constraints = Constraints::default();
        if let Some(plan) = &options.saved {
            constraints.saved = Some(SavedPlan::new(plan, source)?);
        }
        for (text, device) in &options.pins {
            let pattern = WildMatch::new(text);
            if !source.any_operator(&|operator| pattern.matches(&operator.name)) {
                return Err(Error::options(format_args!(
                    "the pin {text:?} matches no node's name"
                )));
            }
            constraints.pins.push(Pin {
                pattern,
                device: engine.executor.devices.named(device)?.id,
            });
        }
        let mut taken = FxHashSet::default();
        for other in engine.functions() {
            if other.program.source().fingerprint() == source.fingerprint() {
                taken.insert(other.ordinal);
            }
        }
        let ordinal = (0..).find(|ordinal| !taken.contains(ordinal)).unwrap_or(0);
        Ok(Self::register(engine, program, constraints, ordinal))
    }

    /// The same function for a program that differs only in its weights.
    pub fn with_program(&self, program: Program) -> Arc<Self> {
        let new = Self::register(
            self.engine.clone(),
            program,
            self.constraints.clone(),
            self.ordinal,
        );
        new.points
            .start
            .calls
            .store(self.points.start.calls.load(Relaxed), Relaxed);
        let schedules = lock(&self.cache).schedules();
        lock(&new.cache).inherit(schedules);
        new
    }

    fn register(
        engine: Arc<EngineInner>,
        program: Program,
        constraints: Constraints,
        ordinal: u64,
    ) -> Arc<Self> {
        let names = program
            .source()
            .outputs()
            .iter()
            .map(|output| output.name.clone())
            .collect();
        let function = Arc::new(Self {
            output_names: Arc::new(OutputNames::new(engine.clone(), names)),
            points: ProgramPoints::new(program.source()),
            cache: Mutex::new(PlanCache::new(engine.options.cached_plans)),
            buckets: Mutex::default(),
            misses: SingleFlight::default(),
            background: Background::default(),
            foreign_models: ForeignModels::default(),
            engine,
            program,
            constraints,
            ordinal,
        });
        function.engine.register(&function);
        function
    }

    /// The runs of a stage that one-off costs are spread over. `None` is the steady state.
    pub fn expected_calls(&self, stage: &Stage) -> Option<u64> {
        let (options, Stage { point, trips, .. }) = (&self.engine.options, stage);
        let trips = *trips;
        match options.expected_calls {
            Some(u64::MAX) => None,
            Some(calls) => Some(calls.saturating_mul(trips.max(1))),
            None if options.is_frozen => None,
            // A caller who keeps a cache is going to call for every token.
            None if stage.cache_capacity.is_some() && trips <= 1 => None,
            None => Some(point.calls.load(Relaxed).max(trips).max(1)),
        }
    }
}
