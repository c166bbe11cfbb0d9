//! Operators that placewise lacks, run between two stages by a provider that knows ONNX.

use std::sync::{Arc, Mutex, OnceLock, Weak};

use placewise_placement::{
    Candidate, CandidateKind, Confidence, Cost, CostSource, Device, DeviceId, MemoryId, Plan, Problem,
    Region, Unsupported, solve,
};
use placewise_program::onnx::{Binding, Foreign};
use placewise_program::source::{ForeignCall, Place};
use placewise_program::tensor::{self as internal, DType, TensorId};
use placewise_providers::contract::{Fault, ForeignExecutable, ForeignInput};
use rustc_hash::FxHashMap;

use super::compiled::{Compiled, Position};
use super::guards::contents;
use crate::engine::{Failure, Shared, device_error};
use crate::{Error, ErrorKind, Event, EventKind, Input, Result, lock};

/// Constants from this size on are taken for weights, and written into the operator's model.
const LEAST_WEIGHT_BYTES: usize = 1024;

/// What follows a stage that ends at a foreign operator.
pub(super) struct ForeignStep {
    pub call: Box<ForeignCall>,
    pub after: Arc<Position>,
    loaded: OnceLock<Arc<Loaded>>,
}

struct Loaded {
    site: usize,
    executable: Box<dyn ForeignExecutable>,
}

/// The models that a program's stages hold, so that one serves every shape. Each goes by its operator's address and,
/// for each input, its type and the weight that it is.
#[derive(Default)]
pub(super) struct ForeignModels(Mutex<FxHashMap<Identity, Weak<Loaded>>>);

type Identity = (usize, Vec<(DType, Option<TensorId>)>);

/// One run of a foreign operator.
pub(super) struct Ran {
    pub results: Vec<internal::Tensor>,
    pub site: usize,
    /// When it began and ended, in the engine's time.
    times_ns: (u64, u64),
}

impl ForeignStep {
    pub fn new(call: Box<ForeignCall>, after: Arc<Position>) -> Self {
        Self {
            call,
            after,
            loaded: OnceLock::new(),
        }
    }

    /// `inputs` has one value for each of the call's.
    pub fn run(&self, compiled: &Compiled, inputs: &[Input<'_>]) -> Result<Ran, Failure> {
        let loaded = match self.loaded.get() {
            Some(loaded) => loaded,
            None => {
                let loaded = self.load(compiled, inputs)?;
                self.loaded.get_or_init(|| loaded)
            }
        };
        let open = inputs
            .iter()
            .zip(&self.call.inputs)
            .filter(|(_, place)| weight(place).is_none());
        let (mut views, mut copies) = (Vec::new(), Vec::new());
        for (input, _) in open {
            contents(&compiled.engine, input)?;
            let view = input.contents()?;
            copies.push((!view.is_row_major()).then(|| view.to_constant()).transpose()?);
            views.push(view);
        }
        let given = views.iter().zip(&copies).map(|(view, copy)| {
            let bytes = copy
                .as_ref()
                .map_or_else(|| view.as_bytes(), |copy| Ok(copy.bytes()))?;
            Ok(ForeignInput {
                dtype: view.dtype(),
                shape: view.shape(),
                bytes,
            })
        });
        let began_ns = compiled.engine.now_ns();
        let results = loaded
            .executable
            .run(&given.collect::<Result<Vec<_>>>()?)
            .map_err(|fault| {
                let place = format!("{} on {}", self.place(), compiled.engine.sites[loaded.site].name);
                match fault {
                    // Nothing has checked these inputs' shapes and contents but the provider.
                    Fault::Failed(cause) => Error::input(format_args!("{place}: {cause}")),
                    fault => device_error(&place, &fault),
                }
            })?;
        Ok(Ran {
            results,
            site: loaded.site,
            times_ns: (began_ns, compiled.engine.now_ns()),
        })
    }

    fn load(&self, compiled: &Compiled, inputs: &[Input<'_>]) -> Result<Arc<Loaded>> {
        let (operator, given) = (
            &self.call.operator,
            inputs.iter().map(Input::dtype).zip(&self.call.inputs),
        );
        let types = given
            .clone()
            .map(|(dtype, place)| (dtype, weight(place).map(internal::Tensor::id)));
        let identity = (Arc::as_ptr(operator).addr(), types.collect());
        let mut models = lock(&compiled.foreign_models.0);
        if let Some(loaded) = models.get(&identity).and_then(Weak::upgrade) {
            return Ok(loaded);
        }
        let bindings: Vec<_> = given
            .map(|(dtype, place)| weight(place).map_or(Binding::Open(dtype), Binding::Weight))
            .collect();
        let loaded = Arc::new(self.load_on_first_able(compiled, &operator.to_model(&bindings))?);
        models.retain(|_, known| known.strong_count() > 0);
        models.insert(identity, Arc::downgrade(&loaded));
        Ok(loaded)
    }

    /// Tries the site that the operator is pinned to, or else each in the engine's order.
    fn load_on_first_able(&self, compiled: &Compiled, model: &[u8]) -> Result<Loaded> {
        let (engine, mut causes) = (&*compiled.engine, Vec::new());
        let mut pins = compiled.pins.0.iter().rev();
        let pin = pins
            .find(|(pattern, _)| pattern.matches(self.call.operator.label()))
            .map(|&(_, site)| site);
        for site in engine
            .foreign_sites()
            .filter(|site| pin.is_none_or(|pinned| pinned == site.index))
        {
            match engine
                .start(site)
                .map(|started| started.device.prepare_foreign(model))
            {
                Ok(Ok(executable)) => {
                    return Ok(Loaded {
                        site: site.index,
                        executable,
                    });
                }
                Ok(Err(fault)) => causes.push(format!("{} {fault}", site.name)),
                Err(_) => {}
            }
        }
        let cause = match pin {
            Some(site) if causes.is_empty() => format!("it is pinned to {}", engine.sites[site].name),
            None if causes.is_empty() => "this engine has no ONNX Runtime to run it".into(),
            _ => causes.join("; "),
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
    pub fn describe(&self, engine: &Shared, ran: &Ran) -> (Event, Option<Plan>) {
        let (operator, device) = (&self.call.operator, &engine.sites[ran.site].name);
        let event = Event::new(
            EventKind::Step,
            operator.label().into(),
            device,
            ran.times_ns.0,
            ran.times_ns.1,
        );
        let plan = plan_of(operator, device, event.duration_ns);
        (event, plan)
    }
}

fn weight(place: &Place) -> Option<&internal::Tensor> {
    match place {
        Place::Constant(tensor) if tensor.bytes().len() >= LEAST_WEIGHT_BYTES => Some(tensor),
        _ => None,
    }
}

fn plan_of(operator: &Foreign, device: &Arc<str>, measured_ns: u64) -> Option<Plan> {
    let mut builder = Problem::builder();
    let device = builder.add_device(Device::new(device.clone(), MemoryId::HOST));
    let mut region = Region::new(operator.label().to_owned());
    region.operators.push(operator.label().to_owned().into());
    let lack = format!("placewise lacks {}", operator.name());
    region.unsupported.push(Unsupported::new(DeviceId::HOST, lack));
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
    plan.stage = Some(format!("the foreign operator {}", operator.name()).into());
    plan.measured_ns = Some(measured_ns);
    plan.steps
        .iter_mut()
        .for_each(|step| step.measured_ns = Some(measured_ns));
    Some(plan)
}
