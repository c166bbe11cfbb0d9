//! The warm path: find the buffers, follow the ops, hand over the outputs.

use std::sync::atomic::Ordering::Relaxed;

use placewise_providers::contract::{Fault, Span};
use smallvec::SmallVec;

use super::{Base, Frame, Op, Script};
use crate::engine::{Failure, HOST, Shared};
use crate::function::Interrupts;
use crate::{DType, Error, Input, Tensor};

/// A stage's outputs. Most programs have one or two.
pub(crate) type Tensors = SmallVec<[Option<Tensor>; 2]>;

/// The buffer that the caller gave for an output, if any.
pub(crate) type CallersBuffer = Option<(DType, Span)>;

/// How closely a run is watched.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Attention {
    #[default]
    None,
    /// The clock is read between ops, and devices run ahead as usual.
    Sampled,
    /// Each op is waited for, so that it has a time of its own.
    Recorded,
    /// Also, each region is compared with the reference.
    Verified,
}

/// Keeps the run's buffers until no queued work can touch them, even if an embedder's closure panics.
struct Running<'a> {
    frame: &'a mut Frame,
    is_finished: bool,
}

impl Drop for Running<'_> {
    #[inline]
    fn drop(&mut self) {
        if !self.is_finished {
            self.frame.queues.drain();
        }
        // The pools hand out the newest first, so this order gives each base the same buffer next time.
        while self.frame.buffers.pop().is_some() {}
    }
}

impl Script {
    /// Runs it on arguments that its guards hold for, and appends its outputs. `targets` may give, for an output, a
    /// buffer of the caller's: if the output is written straight there, it is `None` among the tensors.
    #[inline]
    pub fn run(
        &self,
        engine: &Shared,
        frame: &mut Frame,
        (arguments, targets): (&[Input<'_>], &[CallersBuffer]),
        (attention, interrupts): (Attention, &Interrupts<'_>),
        outputs: &mut Tensors,
    ) -> Result<(), Failure> {
        let is_plain = attention == Attention::None && interrupts.is_empty();
        let is_direct = self.is_infallible
            && attention != Attention::Verified
            && interrupts.is_empty()
            && self.fits(targets);
        let mut running = Running {
            frame,
            is_finished: false,
        };
        let frame = &mut *running.frame;
        self.bind(engine, frame, arguments, if is_direct { targets } else { &[] })?;
        if is_plain {
            // SAFETY: the spans are bound, and `running` keeps them valid until the queues have been waited for.
            self.ops
                .iter()
                .try_for_each(|op| unsafe { self.perform(engine, frame, op) })?;
        } else {
            // SAFETY: as above.
            unsafe { self.run_watched(engine, frame, attention, interrupts) }?;
        }
        self.hand_over(frame, arguments, outputs);
        running.is_finished = true;
        for &(memory, uploaded, downloaded) in &self.traffic {
            engine.memory(memory).uploaded_bytes.fetch_add(uploaded, Relaxed);
            engine
                .memory(memory)
                .downloaded_bytes
                .fetch_add(downloaded, Relaxed);
        }
        Ok(())
    }

    /// Whether each of the caller's buffers has its output's type and size.
    #[inline]
    fn fits(&self, targets: &[CallersBuffer]) -> bool {
        let expected = self
            .outputs
            .iter()
            .map(|(dtype, shape)| (*dtype, shape.iter().product::<usize>() * dtype.size()));
        targets
            .iter()
            .zip(expected)
            .all(|(target, expected)| target.is_none_or(|(dtype, span)| (dtype, span.bytes) == expected))
    }

    #[inline]
    fn bind(
        &self,
        engine: &Shared,
        frame: &mut Frame,
        arguments: &[Input<'_>],
        targets: &[CallersBuffer],
    ) -> Result<(), Failure> {
        frame.bases.clear();
        for (index, &base) in self.bases.iter().enumerate() {
            let mut keep = |memory: usize, taken: Result<crate::memory::Buffer, Fault>| {
                let buffer = taken.map_err(|fault| Failure::on(memory, fault))?;
                Ok::<_, Failure>(frame.buffers.push_mut((index, buffer)).1.span())
            };
            let span = match base {
                Base::Fixed(span) => span,
                Base::Argument { position, memory } => argument_span(engine, &arguments[position], memory)?,
                Base::Output {
                    position,
                    memory: HOST,
                    ..
                } if let Some(&Some((_, target))) = targets.get(position) => target,
                Base::Output { memory, bytes, .. } | Base::ArgumentCopy { memory, bytes, .. } => {
                    keep(memory, engine.memory(memory).take_to_keep(bytes))?
                }
                Base::Arena { memory, bytes } => keep(memory, engine.memory(memory).take(bytes))?,
            };
            frame.bases.push(span);
        }
        let Frame { bases, spans, .. } = frame;
        spans.clear();
        spans.extend(
            self.slots
                .iter()
                .map(|slot| bases[slot.base].part(slot.offset, slot.bytes)),
        );
        Ok(())
    }

    #[inline]
    fn hand_over(&self, frame: &mut Frame, arguments: &[Input<'_>], outputs: &mut Tensors) {
        let first = outputs.len();
        self.outputs.iter().for_each(|_| outputs.push(None));
        while let Some((base, buffer)) = frame.buffers.pop() {
            match self.bases[base] {
                Base::Output { position, .. } => {
                    let (dtype, shape) = &self.outputs[position];
                    let output = &mut outputs[first + position];
                    output
                        .get_or_insert_with(|| Tensor::without_copies(*dtype, shape))
                        .adopt(buffer);
                }
                Base::ArgumentCopy { position, .. } if let Some(tensor) = arguments[position].tensor() => {
                    tensor.add_copy(buffer);
                }
                _ => {}
            }
        }
    }

    /// # Safety
    ///
    /// The frame's spans are bound for this script and stay valid until its queues have been waited for, and the ops
    /// before this one have been performed.
    #[inline]
    pub(super) unsafe fn perform(&self, engine: &Shared, frame: &mut Frame, op: &Op) -> Result<(), Failure> {
        let site = op.site(&self.launches);
        let Frame { queues, spans, .. } = frame;
        // SAFETY: the caller's promise. The outline put each span in the memory that its op names, let no two that
        // are in use overlap, and waits before the host touches what a device may.
        let outcome = unsafe {
            match *op {
                Op::Launch(region) => queues.of(engine, site).and_then(|queue| {
                    self.executables[region].run(queue, self.launches[region].buffers(spans))
                }),
                Op::Copy { slot, .. } if spans[slot].bytes == 0 => Ok(()),
                Op::Copy { is_upload, slot, .. } => queues.of(engine, site).and_then(|queue| {
                    let (from, to) = (spans[slot], spans[slot + 1]);
                    if is_upload {
                        queue.upload(from, to)
                    } else {
                        queue.download(from, to)
                    }
                }),
                Op::Wait(_) => queues.of(engine, site).and_then(|queue| queue.wait()),
                Op::Replay(ref regions) => self.replay(engine, frame, regions.clone()),
                Op::SideBySide(ref regions) => self.run_side_by_side(engine, frame, regions),
            }
        };
        outcome.map_err(|fault| self.failure(site, fault))
    }

    #[cold]
    pub(super) fn failure(&self, site: usize, fault: Fault) -> Failure {
        match fault {
            Fault::Program { operator, cause }
                if let Some(source) = self.task.graph.sources.get(operator.0 as usize) =>
            {
                Error::input(format_args!(
                    "node {:?} ({}): {cause}",
                    source.name, source.operator
                ))
                .into()
            }
            fault => Failure::on(site, fault),
        }
    }
}

#[inline]
fn argument_span(engine: &Shared, argument: &Input<'_>, memory: usize) -> Result<Span, Failure> {
    let found = match argument.tensor() {
        Some(tensor) => tensor.span_in(engine.memory(memory)),
        None => argument.host_span(),
    };
    found.ok_or_else(|| {
        Error::input("a placeholder has no elements, so it can be planned for but not run").into()
    })
}
