//! Compiled programs, and everything that happens between a call and its outputs.

mod attempt;
mod background;
mod cache;
mod call;
mod compiled;
mod entry;
mod foreign;
mod guards;
mod interrupts;
mod options;
mod outputs;
mod record;
mod review;
mod stages;

use std::fmt;
use std::sync::Arc;

pub use call::{Call, PortKey};
pub(crate) use compiled::Compiled;
pub use interrupts::Cancellation;
pub(crate) use interrupts::Interrupts;
pub use options::CompileOptions;
pub use outputs::Outputs;
pub use record::{Event, EventKind};

use crate::engine::{Shared, Site};
use crate::{Blocker, Error, Input, Program, Result, TensorView, lock, planning};
use attempt::Request;

/// A program that an [`Engine`](crate::Engine) has made callable.
///
/// It keeps a plan for each set of guards that it has met: the inputs' types, shapes, layouts and whereabouts, and
/// the [`Fact`](crate::Fact)s that its operators assume. A call whose guards hold runs that plan's steps at once.
/// It is `Send` and `Sync`, and clones share the plans.
#[derive(Clone)]
pub struct Function(Arc<Owner>);

/// Another thread may be preparing a plan, and must not outlive the last handle.
struct Owner(Arc<Compiled>);

impl Drop for Owner {
    fn drop(&mut self) {
        self.0.background.stop();
    }
}

impl Function {
    pub(crate) fn new(engine: Arc<Shared>, program: &Program, options: CompileOptions) -> Result<Self> {
        Compiled::new(engine, program, options).map(|compiled| Self(Arc::new(Owner(compiled))))
    }

    #[inline]
    fn compiled(&self) -> &Arc<Compiled> {
        &self.0.0
    }

    /// Runs it on inputs in the program's order, and returns every output on the host.
    #[inline]
    pub fn run(&self, inputs: &[Input<'_>]) -> Result<Outputs> {
        self.compiled().call(&Request::new(inputs))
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
        self.compiled().labels.names.iter().map(|name| &**name)
    }

    /// Plans and prepares for inputs like these, which may be placeholders, so that the first such call is warm.
    pub fn prepare(&self, inputs: &[Input<'_>]) -> Result<()> {
        self.compiled().prepare(&Request::new(inputs))
    }

    /// Prepares for row-major host inputs of all shapes from `smallest` to `largest`, by preparing a shape for each
    /// doubling between them. A call with another then takes over the nearest one's placement and kernels, unless
    /// the engine is frozen or the program has operators of the caller's. Both may be placeholders.
    pub fn prepare_range(&self, smallest: &[Input<'_>], largest: &[Input<'_>]) -> Result<()> {
        let pairs = || smallest.iter().zip(largest);
        if smallest.len() != largest.len() || pairs().any(|(a, b)| a.shape().len() != b.shape().len()) {
            return Err(Error::input(
                "the two ends of a range need as many inputs, each with as many axes",
            ));
        }
        let growth = |small: usize, large: usize| large.max(1) as f64 / small.max(1) as f64;
        let sizes = |(a, b): (&Input<'_>, &Input<'_>)| {
            a.shape()
                .iter()
                .zip(b.shape())
                .map(|(&a, &b)| growth(a, b))
                .product()
        };
        let steps = pairs().map(sizes).fold(1.0, f64::max).log2().ceil().max(1.0);
        (0..=steps as u32).try_for_each(|step| {
            let size = |(&a, &b): (&usize, &usize)| {
                if a == b {
                    a
                } else {
                    (a.max(1) as f64 * growth(a, b).powf(f64::from(step) / steps)).round() as usize
                }
            };
            let between = |(a, b): (&Input<'_>, &Input<'_>)| {
                Input::placeholder(
                    a.dtype(),
                    &a.shape().iter().zip(b.shape()).map(size).collect::<Vec<_>>(),
                )
            };
            self.prepare(&pairs().map(between).collect::<Vec<_>>())
        })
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

    /// Whether the plan of the last call is there to stay: nothing better is being prepared, it has been timed, and
    /// no trial of another is near.
    pub fn is_settled(&self) -> bool {
        self.compiled().is_settled()
    }

    pub(crate) fn blockers(&self, site: &Site, inputs: &[Input<'_>]) -> Result<Vec<Blocker>> {
        let compiled = self.compiled();
        Ok(planning::blockers(
            &compiled.engine,
            &compiled.first_stage(&Request::new(inputs))?.task,
            site,
        ))
    }
}

impl fmt::Debug for Function {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_tuple("Function").field(self.program()).finish()
    }
}
