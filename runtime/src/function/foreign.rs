//! Operators that placewise lacks, run between two stages by a provider that knows ONNX.

use std::ops::Range;
use std::sync::{Arc, Mutex, OnceLock, Weak};

use placewise_placement::{
    self as planner, Candidate, CandidateKind, Confidence, Cost, CostSource, Device, MemoryId, Plan, Problem,
    Region, Unsupported, solve,
};
use placewise_program::onnx::{Binding, Foreign};
use placewise_program::source::{ForeignCall, Place};
use placewise_program::tensor::{self as internal, DType, TensorId};
use placewise_providers::contract::{Fault, ForeignExecutable, ForeignInput, Precision};
use rustc_hash::FxHashMap;

use super::compiled::CompiledFunction;
use super::foreign_trials::Trials;
use super::guards::contents;
use super::points::ProgramPoint;
use crate::devices::{DeviceId, Devices, Failure, device_error};
use crate::error::{Error, ErrorKind, Result};
use crate::execute::{Event, EventKind};
use crate::sync::{SingleFlight, lock};
use crate::tensor::Input;

/// Constants from this size on are taken for weights, and written into the operator's model.
const MIN_WEIGHT_BYTES: usize = 1024;

/// What follows a stage that ends at a foreign operator.
pub(super) struct ForeignStep {
    pub call: Box<ForeignCall>,
    pub after: Arc<ProgramPoint>,
    loaded: OnceLock<Loaded>,
}

/// The operator on each device that takes it.
struct Loaded {
    models: Arc<[Model]>,
    /// Each stage times the devices for itself, since the fastest depends on the shapes.
    trials: Mutex<Trials>,
}

/// One operator as an ONNX model, loaded on a device.
struct Model {
    device: DeviceId,
    executable: Box<dyn ForeignExecutable>,
}

/// The models that a function's stages hold, so that one serves every shape.
#[derive(Default)]
pub(super) struct ForeignModels {
    loaded: Mutex<FxHashMap<ModelKey, Weak<[Model]>>>,
    loading: SingleFlight<ModelKey>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct ModelKey {
    operator_address: usize,
    /// Each input's type, and the weight that it is.
    inputs: Vec<(DType, Option<TensorId>)>,
}

/// One run of a foreign operator.
pub(super) struct ForeignRun {
    pub results: Vec<internal::Tensor>,
    pub device: DeviceId,
    /// In the engine's time.
    times_ns: Range<u64>,
}

impl ForeignStep {
    pub fn new(call: Box<ForeignCall>, after: Arc<ProgramPoint>) -> Self {
        Self {
            call,
            after,
            loaded: OnceLock::new(),
        }
    }

    /// `inputs` has one value for each of the call's.
    pub fn run(&self, function: &CompiledFunction, inputs: &[Input<'_>]) -> Result<ForeignRun, Failure> {
        let executor = &function.engine.executor;
        let Loaded { models, trials } = match self.loaded.get() {
            Some(loaded) => loaded,
            None => {
                let models = self.load(function, inputs)?;
                let trials = Mutex::new(Trials::new(models.len()));
                self.loaded.get_or_init(|| Loaded { models, trials })
            }
        };
        // The weights are in the model, and the other inputs must be row-major on the host.
        let mut views = Vec::new();
        let mut row_major_copies = Vec::new();
        for (input, place) in inputs.iter().zip(&self.call.inputs) {
            if weight(place).is_none() {
                contents(executor, input)?;
                let view = input.contents()?;
                row_major_copies.push(if view.is_row_major() {
                    None
                } else {
                    Some(view.to_constant()?)
                });
                views.push(view);
            }
        }
        let given = views
            .iter()
            .zip(&row_major_copies)
            .map(|(view, copy)| ForeignInput {
                dtype: view.dtype(),
                shape: view.shape(),
                bytes: copy.as_ref().map_or(view.bytes, internal::Tensor::bytes),
            });
        let given: Vec<_> = given.collect();
        let chosen = lock(trials).next();
        match self.run_on(function, &models[chosen], &given) {
            Ok(run) => {
                lock(trials).record(chosen, run.times_ns.end - run.times_ns.start);
                Ok(run)
            }
            Err(failure) if chosen == 0 => Err(failure),
            Err(_) => {
                // The inputs are to blame if the first device refuses them too.
                let run = self.run_on(function, &models[0], &given)?;
                lock(trials).rule_out(chosen);
                Ok(run)
            }
        }
    }

    fn run_on(
        &self,
        function: &CompiledFunction,
        model: &Model,
        given: &[ForeignInput<'_>],
    ) -> Result<ForeignRun, Failure> {
        let executor = &function.engine.executor;
        let began_ns = executor.now_ns();
        let results = model.executable.run(given).map_err(|fault| {
            let place = format!("{} on {}", self.place(), executor.devices[model.device].name);
            match fault {
                // Nothing has checked these inputs' shapes and contents but the provider.
                Fault::Failed(cause) => Error::input(format_args!("{place}: {cause}")),
                fault => device_error(&place, &fault),
            }
        })?;
        Ok(ForeignRun {
            results,
            device: model.device,
            times_ns: began_ns..executor.now_ns(),
        })
    }

    fn load(&self, function: &CompiledFunction, inputs: &[Input<'_>]) -> Result<Arc<[Model]>> {
        let (operator, models) = (&self.call.operator, &function.foreign_models);
        let given = || {
            inputs
                .iter()
                .map(Input::dtype)
                .zip(self.call.inputs.iter().map(weight))
        };
        let key = ModelKey {
            operator_address: Arc::as_ptr(operator).addr(),
            inputs: given()
                .map(|(dtype, weight)| (dtype, weight.map(internal::Tensor::id)))
                .collect(),
        };
        let _claim = models.loading.claim(key.clone());
        if let Some(model) = lock(&models.loaded).get(&key).and_then(Weak::upgrade) {
            return Ok(model);
        }
        let bindings: Vec<_> = given()
            .map(|(dtype, weight)| weight.map_or(Binding::Open(dtype), Binding::Weight))
            .collect();
        let model = Arc::from(self.load_on_devices(function, &operator.to_model(&bindings))?);
        let mut loaded = lock(&models.loaded);
        loaded.retain(|_, known| known.strong_count() > 0);
        loaded.insert(key, Arc::downgrade(&model));
        Ok(model)
    }

    /// Loads it on the device that it is pinned to, or else on each that takes it. A frozen engine measures nothing,
    /// so it stops at the first.
    fn load_on_devices(&self, function: &CompiledFunction, model: &[u8]) -> Result<Vec<Model>> {
        let devices = &function.engine.executor.devices;
        let pin = function.constraints.pinned_device(self.call.operator.label());
        let (mut models, mut causes) = (Vec::new(), Vec::new());
        for device in devices.for_foreign_operators() {
            if pin.is_none_or(|pinned| pinned == device.id)
                && let Ok(running) = devices.start(device.id)
                // Timing must not trade precision for speed.
                && (models.is_empty() || running.info().precision == Precision::F32)
            {
                match running.prepare_foreign(model) {
                    Ok(executable) => models.push(Model {
                        device: device.id,
                        executable,
                    }),
                    Err(fault) => causes.push(format!("{} {fault}", device.name)),
                }
            }
            if function.engine.options.is_frozen && !models.is_empty() {
                break;
            }
        }
        if !models.is_empty() {
            return Ok(models);
        }
        let cause = match pin {
            _ if !causes.is_empty() => causes.join("; "),
            Some(device) => format!("it is pinned to {}", devices[device].name),
            None => "this engine has no ONNX Runtime to run it".into(),
        };
        Err(Error::new(
            ErrorKind::Program,
            format_args!("placewise lacks {}, and {cause}", self.place()),
        ))
    }

    fn place(&self) -> String {
        format!("{} `{}`", self.call.operator.name(), self.call.operator.label())
    }

    /// A run as an event and as a plan of one step.
    pub fn describe(&self, devices: &Devices, run: &ForeignRun) -> (Event, Option<Plan>) {
        let (operator, device) = (&self.call.operator, &devices[run.device].name);
        let event = Event::new(
            EventKind::Step,
            operator.label().into(),
            device,
            run.times_ns.clone(),
        );
        let plan = plan_of(operator, device, event.duration_ns);
        (event, plan)
    }
}

fn weight(place: &Place) -> Option<&internal::Tensor> {
    match place {
        Place::Constant(tensor) if tensor.bytes().len() >= MIN_WEIGHT_BYTES => Some(tensor),
        _ => None,
    }
}

fn plan_of(operator: &Foreign, device: &Arc<str>, measured_ns: u64) -> Option<Plan> {
    let mut builder = Problem::builder();
    let device = builder.add_device(Device::new(device.clone(), MemoryId::HOST));
    let mut region = Region::new(operator.label().to_owned());
    region.operators.push(operator.label().to_owned().into());
    let lack = format!("placewise lacks {}", operator.name());
    region
        .unsupported
        .push(Unsupported::new(planner::DeviceId::HOST, lack));
    let mut cost = Cost::execution(measured_ns).with_confidence(Confidence::Low);
    cost.source = CostSource::Observation;
    let candidate = Candidate::new(
        "foreign",
        builder.add_region(region),
        CandidateKind::ProviderLibrary,
        cost,
    );
    builder.add_candidate(candidate.on(device, MemoryId::HOST));
    let mut plan = solve(&builder.build().ok()?).ok()?;
    plan.add_names();
    plan.stage = Some(format!("the foreign operator {}", operator.name()).into());
    plan.measured_ns = Some(measured_ns);
    plan.steps[0].measured_ns = Some(measured_ns);
    Some(plan)
}
