//! Keeps what several primitives fold from a weight, so that every shape's plan shares it.

use std::sync::{Mutex, PoisonError};

use super::{Context, Lowered};
use crate::graph::Operand;
use crate::tensor::{TensorId, View, WeakTensor};

/// The graph's own cache knows one primitive at a time, and loses the values between them. As there, the result
/// lives only as long as a plan holds it.
#[derive(Default)]
pub(crate) struct Memo(Mutex<Option<Folded>>);

struct Folded {
    from: Vec<(TensorId, View)>,
    tensor: WeakTensor,
    view: View,
}

impl Context<'_> {
    /// What `derive` gives, which must depend on `operands` alone.
    pub fn remembered(
        &self,
        memo: &Memo,
        operands: &[Option<&Operand>],
        derive: &dyn Fn() -> Lowered,
    ) -> Lowered {
        let identify = |operand: &&Operand| Some((self.buffer_of(operand)?.id(), operand.view.clone()));
        let Some(from) = operands
            .iter()
            .flatten()
            .map(identify)
            .collect::<Option<Vec<_>>>()
        else {
            return derive();
        };
        let mut last = memo.0.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(folded) = last.as_ref().filter(|folded| folded.from == from)
            && let Some(tensor) = folded.tensor.upgrade()
        {
            return Ok(self.constant(tensor).with_view(folded.view.clone()));
        }
        let result = derive()?;
        *last = self.buffer_of(&result).map(|tensor| Folded {
            from,
            tensor: tensor.downgrade(),
            view: result.view.clone(),
        });
        Ok(result)
    }
}
