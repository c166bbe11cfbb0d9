//! A session bound to a region's buffers.

use std::sync::Arc;

use placewise_cost_model::Cost;
use placewise_program::region::Region;
use smallvec::SmallVec;

use super::device::Loaded;
use super::export::{Signature, Term};
use super::session::describe;
use super::trial;
use super::value::Value;
use crate::contract::{Buffers, Executable, Fault, Queue, Span};

type Values = SmallVec<[Option<Value>; 8]>;

pub(super) struct Prepared {
    pub loaded: Arc<Loaded>,
    pub signature: Signature,
    pub region: Region,
}

impl Prepared {
    /// # Safety
    ///
    /// The spans are the region's inputs and outputs in the host's memory, as [`Buffers`] describes them.
    pub unsafe fn run_on(&self, inputs: &[Span], outputs: &[Span]) -> Result<(), Fault> {
        let (session, signature) = (&self.loaded.session, &self.signature);
        let failed = |error| Fault::Failed(describe(&error));
        // SAFETY: nothing writes an input during the run.
        let input = |position: usize| unsafe { inputs[position].as_slice() };
        signature
            .input_checks
            .iter()
            .try_for_each(|(position, check)| check.apply(input(*position)))?;
        let converted = signature
            .inputs
            .iter()
            .map(|(feed, term)| feed.converted(input(feed.position()), term));
        let converted: SmallVec<[_; 8]> = converted.collect::<Result<_, _>>()?;
        let lend = |(span, term): (Span, &Term)| {
            // SAFETY: each span holds its whole value, and the loan ends with this call.
            unsafe { session.lend(span, term.dtype, &term.shape) }.map_err(failed)
        };
        let given = signature
            .inputs
            .iter()
            .zip(&converted)
            .map(|((feed, term), converted)| {
                (
                    converted
                        .as_ref()
                        .map_or(inputs[feed.position()], |tensor| Span::of(tensor.bytes())),
                    term,
                )
            });
        let given: Values = given.map(lend).collect::<Result<_, _>>()?;
        let mut made: Values = outputs
            .iter()
            .copied()
            .zip(&signature.outputs)
            .map(lend)
            .collect::<Result<_, _>>()?;
        made.resize_with(signature.outputs.len(), || None);
        session.run(&given, &mut made).map_err(failed)?;
        for (check, watched) in signature
            .output_checks
            .iter()
            .zip(made[outputs.len()..].iter().flatten())
        {
            check.apply(watched.contents().map_err(failed)?.2)?;
        }
        Ok(())
    }
}

// SAFETY: it touches only the buffers that it is given, and writes every byte of its outputs.
unsafe impl Executable for Prepared {
    unsafe fn run(&self, _queue: &mut dyn Queue, buffers: Buffers<'_>) -> Result<(), Fault> {
        // SAFETY: the caller's promise, as the offer reads and writes the host's memory.
        unsafe { self.run_on(buffers.inputs, buffers.outputs) }
    }

    fn measure(&self) -> Option<Result<Cost, Fault>> {
        let known = self.loaded.measured.get().copied();
        Some(known.map_or_else(
            || trial::time(self).map(|cost| *self.loaded.measured.get_or_init(|| cost)),
            Ok,
        ))
    }
}
