//! Operators that may end a stage part of the way through, for a loop or for work on the host.

use std::sync::Arc;

use super::{Context, Lowered, Outputs};
use crate::ProgramError;
use crate::graph::Operand;
use crate::source::Program;
use crate::tensor::Tensor;

/// An operator that is lowered in two parts, with the caller's work between them.
pub(crate) trait Staged: Send + Sync {
    fn begin(&self, cx: &Context<'_>) -> Lowered<Begun>;

    /// Goes on in the next stage, which has the operator's inputs too. `returned` is what the loop or the function gave.
    fn resume(&self, _cx: &Context<'_>, returned: &[Operand]) -> Lowered<Outputs> {
        Ok(returned.into())
    }
}

/// Work that no primitive can do, such as an algorithm that is sequential or whose result's size depends on data.
pub(crate) type HostFunction = Arc<dyn Fn(&[Tensor]) -> Result<Vec<Tensor>, ProgramError> + Send + Sync>;

pub(crate) enum Begun {
    /// It needed no further stage.
    Done(Outputs),
    /// See [`Loop`](crate::source::Loop) for what the body takes and gives.
    Loop {
        body: Program,
        trips: usize,
        carried: Vec<Operand>,
        captured: Vec<Operand>,
    },
    Host {
        function: HostFunction,
        inputs: Vec<Operand>,
    },
}

impl Begun {
    pub fn on_host(
        inputs: impl Into<Vec<Operand>>,
        function: impl Fn(&[Tensor]) -> Result<Vec<Tensor>, ProgramError> + Send + Sync + 'static,
    ) -> Lowered<Self> {
        Ok(Self::Host {
            function: Arc::new(function),
            inputs: inputs.into(),
        })
    }
}

/// An operator whose outputs are those of its host function.
impl<F: Fn(&Context<'_>) -> Lowered<Begun> + Send + Sync> Staged for F {
    fn begin(&self, cx: &Context<'_>) -> Lowered<Begun> {
        self(cx)
    }
}
