//! Compiled programs, and everything that happens between a call and its outputs.
//!
//! A warm call goes from [`call`] through [`fallback`] and [`attempt`] to the executor, by way of one look in the
//! [`cache`]. When no plan's [`guards`] hold, [`miss`] lowers the [`stage`] and takes it down the [`pipeline`]. From
//! then on the plan's [`lifecycle`] says when [`feedback`] times it or replaces it.

mod attempt;
mod awaited;
mod background;
mod cache;
mod call;
mod coarse_clock;
mod compiled;
mod context;
mod control_flow;
mod fallback;
mod feedback;
mod foreign;
mod foreign_trials;
mod guards;
mod inspect;
mod lifecycle;
mod measure;
mod miss;
mod options;
mod outputs;
mod padded_call;
mod padding;
mod pipeline;
mod points;
mod port;
mod record;
mod refusal;
mod sessions;
mod stack;
mod stage;
mod tuning;

use std::fmt;
use std::sync::Arc;

pub use awaited::Pending;
pub use call::Call;
pub(crate) use context::{EngineInner, PlanOptions};
pub use options::CompileOptions;
pub use outputs::Outputs;
pub use port::PortKey;

use crate::devices::DeviceId;
use crate::error::{Error, Result};
use crate::planning::Blocker;
use crate::program::Program;
use crate::sync::lock;
use crate::tensor::{Input, TensorView};
use attempt::Request;
use compiled::CompiledFunction;

/// A program that an [`Engine`](crate::Engine) has made callable.
///
/// It keeps a plan for each set of guards that it has met: the inputs' types, shapes, layouts and residency, and
/// the [`Fact`](crate::Fact)s that its operators assume. A call whose guards hold runs that plan's steps at once.
/// It is `Send` and `Sync`, and clones share the plans.
#[derive(Clone)]
pub struct Function(Arc<Owner>);

/// Another thread may be preparing a plan, and must not outlive the last handle.
struct Owner(Arc<CompiledFunction>);

impl Drop for Owner {
    fn drop(&mut self) {
        self.0.background.stop();
    }
}

impl Function {
    pub(crate) fn new(engine: Arc<EngineInner>, program: &Program, options: CompileOptions) -> Result<Self> {
        CompiledFunction::new(engine, program, options).map(|compiled| Self(Arc::new(Owner(compiled))))
    }

    #[inline]
    fn compiled(&self) -> &Arc<CompiledFunction> {
        &self.0.0
    }

    /// Runs it on inputs in the program's order, and returns every output on the host.
    #[inline]
    pub fn run(&self, inputs: &[Input<'_>]) -> Result<Outputs> {
        fallback::run(self.compiled(), &Request::new(inputs))
    }

    /// Starts a call with inputs by name, or with anything else that [`run`](Self::run) has no place for.
    #[inline]
    pub fn call(&self) -> Call<'_> {
        Call::new(self.compiled())
    }

    /// The program as it was compiled, with only the outputs that were asked for.
    pub fn program(&self) -> &Program {
        &self.compiled().program
    }

    /// The names of the outputs, in order.
    pub fn output_names(&self) -> impl ExactSizeIterator<Item = &str> {
        self.compiled().output_names.names.iter().map(|name| &**name)
    }

    /// Plans and prepares for inputs like these, which may be placeholders, so that the first such call is warm.
    pub fn prepare(&self, inputs: &[Input<'_>]) -> Result<()> {
        inspect::prepare(self.compiled(), &Request::new(inputs))
    }

    /// Prepares for row-major host inputs of all shapes from `smallest` to `largest`, by preparing a shape for each
    /// doubling between them. A call with another then reuses the nearest one's placement and kernels, unless
    /// the engine is frozen or the program has operators of the caller's. Both may be placeholders.
    pub fn prepare_range(&self, smallest: &[Input<'_>], largest: &[Input<'_>]) -> Result<()> {
        let pairs = || smallest.iter().zip(largest);
        if smallest.len() != largest.len()
            || pairs().any(|(small, large)| small.shape().len() != large.shape().len())
        {
            return Err(Error::input(
                "the two ends of a range need as many inputs, each with as many axes",
            ));
        }
        let growths = pairs().map(|(small, large)| growth_by_axis(small, large).product());
        let doublings = growths.fold(1.0, f64::max).log2().ceil().max(1.0);
        for step in 0..=doublings as u32 {
            let fraction = f64::from(step) / doublings;
            let inputs: Vec<_> = pairs()
                .map(|(small, large)| placeholder_between(small, large, fraction))
                .collect();
            self.prepare(&inputs)?;
        }
        Ok(())
    }

    /// Replaces one of the program's parameters with a copy of `value`, which has its type and shape. The other
    /// weights stay on their devices. Clones of this function keep the old value.
    pub fn set_parameter(&mut self, name: &str, value: &TensorView<'_>) -> Result<()> {
        let old = self.compiled();
        let mut program = old.program.clone();
        program.set_parameter(name, value)?;
        *self = Self(Arc::new(Owner(old.with_program(program))));
        Ok(())
    }

    /// Why the last call that found no cached plan needed a new one, such as the guard that failed.
    pub fn last_miss(&self) -> Option<String> {
        lock(&self.compiled().cache).last_miss.clone()
    }

    /// Whether the plans of the last call are there to stay: nothing better is being prepared, each has been timed, and
    /// no trial of another is near.
    pub fn is_settled(&self) -> bool {
        let function = self.compiled();
        let is_settled = lock(&function.cache).is_settled(&function.points.start);
        is_settled && function.background.is_idle()
    }

    /// The last call's launches: each one's region, device and offer.
    #[cfg(feature = "internal")]
    #[doc(hidden)]
    pub fn internal_launches(&self) -> Vec<(placewise_program::region::Region, String, &'static str)> {
        let cache = lock(&self.compiled().cache);
        let mut launches = Vec::new();
        if let Some(plan) = cache.entries().next().map(|entry| &entry.plan) {
            for choice in &plan.placement.decision.launches {
                let region = plan.stage.lowered.regions[choice.regions.start].clone();
                launches.push((region, plan.machine[choice.device].name.to_string(), choice.offer));
            }
        }
        launches
    }

    pub(crate) fn blockers(&self, device: DeviceId, inputs: &[Input<'_>]) -> Result<Vec<Blocker>> {
        inspect::blockers(self.compiled(), &Request::new(inputs), device)
    }
}

/// How many times larger one input is than another, along each axis.
fn growth_by_axis(small: &Input<'_>, large: &Input<'_>) -> impl Iterator<Item = f64> {
    let sizes = small.shape().iter().zip(large.shape());
    sizes.map(|(&small, &large)| large.max(1) as f64 / small.max(1) as f64)
}

/// An input whose sizes lie this fraction of the way from one's to another's, on a logarithmic scale.
fn placeholder_between(small: &Input<'_>, large: &Input<'_>, fraction: f64) -> Input<'static> {
    let mut shape = small.shape().to_vec();
    for (axis, growth) in growth_by_axis(small, large).enumerate() {
        if shape[axis] != large.shape()[axis] {
            shape[axis] = (shape[axis].max(1) as f64 * growth.powf(fraction)).round() as usize;
        }
    }
    Input::placeholder(small.dtype(), &shape)
}

impl fmt::Debug for Function {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_tuple("Function").field(self.program()).finish()
    }
}
