//! From the command line's options to an engine, a compiled model and its inputs.

use std::path::Path;
use std::time::{Duration, Instant};

use placewise::{Call, CompileOptions, Engine, EngineBuilder, Function};
use placewise_placement::Plan;

use crate::arguments::{InputArguments, PlacementArguments};
use crate::failure::{Failure, Refuse, Result};
use crate::inputs::{self, Inputs, Purpose};
use crate::machine::{self, report_warnings};
use crate::{files, progress};

/// The number of expected calls at which one-off costs vanish.
pub const STEADY_STATE: u64 = u64::MAX;

/// What a command asks of a model.
pub struct Request<'a> {
    pub path: &'a Path,
    pub inputs: &'a InputArguments,
    pub placement: &'a PlacementArguments,
    pub saved_plan: Option<&'a Path>,
    pub default_runs: u64,
    pub purpose: Purpose,
}

/// A compiled model with its inputs.
pub struct Model {
    pub function: Function,
    pub inputs: Inputs,
    /// Reading and compiling the model, without reading its inputs.
    pub load_time: Duration,
    deadline: Option<Instant>,
    engine: Engine,
}

#[allow(
    unsafe_code,
    reason = "only the user can promise that a mapped file stays as it is"
)]
fn load(engine: &Engine, request: &Request<'_>) -> placewise::Result<placewise::Program> {
    if request.placement.map_weights {
        // SAFETY: the flag's help asks that of the user.
        unsafe { engine.load_mapped(request.path) }
    } else {
        engine.load(request.path)
    }
}

impl Model {
    pub fn open(request: &Request<'_>) -> Result<Self> {
        let started = Instant::now();
        progress::working("loading the model");
        let engine = engine_for(request)?.build()?;
        let program = inputs::with_given_defaults(load(&engine, request)?, request.inputs)?;
        let function = engine.compile_with(&program, compile_options(request)?);
        report_warnings(&engine);
        let function = function.map_err(|error| Failure::from(error).in_file(request.path))?;
        let load_time = started.elapsed();
        let inputs = Inputs::gather(&program, request.inputs, request.purpose)?;
        Ok(Self {
            function,
            inputs,
            load_time,
            deadline: request.placement.timeout.map(|timeout| started + timeout),
            engine,
        })
    }

    /// A call that has all its inputs.
    pub fn call(&self) -> Result<Call<'_>> {
        self.inputs.given_to(self.function.call())
    }

    /// As [`call`](Self::call), under `--timeout`.
    pub fn first_call(&self) -> Result<Call<'_>> {
        Ok(self.deadline.into_iter().fold(self.call()?, Call::deadline))
    }

    pub fn plan(&self) -> Result<Plan> {
        progress::working("planning");
        self.checked(self.first_call()?.plan())
    }

    /// Shows what the engine has warned of, a fallback above all, whether or not the work succeeded.
    pub fn checked<T>(&self, result: Result<T, placewise::Error>) -> Result<T> {
        report_warnings(&self.engine);
        Ok(result?)
    }
}

pub fn read_plan(path: &Path) -> Result<Plan> {
    Plan::from_json(files::read_json(path)?).or_refuse(path)
}

fn engine_for(request: &Request<'_>) -> Result<EngineBuilder> {
    let placement = request.placement;
    // A command shows the plan that it was asked for, not the one that happens to be ready first.
    let mut builder = machine::engine(&placement.machine)?
        .tiering(false)
        .devices(placement.device.as_deref().unwrap_or("auto"))
        .expected_calls(placement.runs.map_or(request.default_runs, u64::from))
        .tf32(placement.tf32);
    for (device, bytes) in &placement.memory_limit {
        builder = builder.memory_limit(device, *bytes);
    }
    Ok(match (&placement.profile, request.purpose) {
        (Some(path), Purpose::Planning) => builder.plan_for(machine::read_profile(path)?),
        (Some(path), Purpose::Running) => builder.profile(machine::read_profile(path)?),
        (None, _) => match machine::cached_profile(&placement.machine)? {
            Some(profile) => builder.profile(profile),
            None => builder,
        },
    })
}

fn compile_options(request: &Request<'_>) -> Result<CompileOptions> {
    let mut options = CompileOptions::new();
    for (pattern, device) in &request.placement.pin {
        options = options.pin(pattern, device);
    }
    if let Some(path) = request.saved_plan {
        options = options.use_plan(read_plan(path)?);
    }
    Ok(options)
}
