//! Runs a region by rows, on a device and perhaps on the host at the same time.

use std::ops::Range;
use std::sync::{Arc, Mutex};

use placewise_providers::contract::{Allocation, Buffers, Device, Executable, Fault, Queue, Span};
use smallvec::SmallVec;

use super::Executor;
use crate::devices::DeviceId;
use crate::planning::{Division, Part};
use crate::sync::lock;

type Spans = SmallVec<[Span; 8]>;

pub(super) struct Divided {
    division: Arc<Division>,
    /// One for each of the device's parts.
    on_device: Vec<Box<dyn Executable>>,
    on_host: Option<Box<dyn Executable>>,
    host: Arc<dyn Device>,
    /// One for each thread that has run it at the same time.
    idle: Mutex<Vec<HostState>>,
}

struct HostState {
    queue: Box<dyn Queue>,
    scratch: Box<dyn Allocation>,
}

/// A piece's result on the device, with where it goes.
struct Download {
    from: Span,
    to: Span,
}

impl Divided {
    pub fn prepare(executor: &Executor, device: DeviceId, division: &Arc<Division>) -> Result<Self, Fault> {
        let (device, host) = (
            executor.devices.start(device)?,
            executor.devices.start(DeviceId::HOST)?,
        );
        let prepare =
            |device: &dyn Device, part: &Part| device.prepare((&part.piece.region).into(), &part.offer);
        Ok(Self {
            on_device: division
                .on_device
                .iter()
                .map(|part| prepare(&**device, part))
                .collect::<Result<_, _>>()?,
            on_host: division
                .on_host
                .as_ref()
                .map(|part| prepare(&**host, part))
                .transpose()?,
            division: division.clone(),
            host: host.clone(),
            idle: Mutex::default(),
        })
    }

    fn rows_of(&self, whole: Span, rows: &Range<usize>) -> Span {
        let row_bytes = whole.bytes / self.division.rows;
        whole.part(rows.start * row_bytes, rows.len() * row_bytes)
    }

    /// The host's side of a piece's inputs and outputs.
    fn operands(&self, part: &Part, rows: &Range<usize>, whole: Buffers<'_>) -> (Spans, Spans) {
        let input = |&position: &usize| match self.division.is_divided[position] {
            true => self.rows_of(whole.inputs[position], rows),
            false => whole.inputs[position],
        };
        let outputs = part
            .piece
            .outputs
            .iter()
            .map(|&position| self.rows_of(whole.outputs[position], rows));
        (part.piece.inputs.iter().map(input).collect(), outputs.collect())
    }

    /// Uploads a piece's inputs into the scratch and launches it.
    ///
    /// # Safety
    ///
    /// As for [`Executable::run`], and the last piece's downloads have been queued.
    unsafe fn launch(
        &self,
        index: usize,
        rows: Range<usize>,
        queue: &mut dyn Queue,
        whole: Buffers<'_>,
    ) -> Result<SmallVec<[Download; 2]>, Fault> {
        let part = &self.division.on_device[index];
        let (region, mut offset) = (&part.piece.region, 0);
        let mut take = |bytes: usize| {
            offset += bytes.next_multiple_of(Span::ALIGNMENT);
            whole
                .scratch
                .part(offset - bytes.next_multiple_of(Span::ALIGNMENT), bytes)
        };
        let (mut inputs, targets) = self.operands(part, &rows, whole);
        for (span, &value) in inputs.iter_mut().zip(&region.inputs) {
            if region.graph[value].constant().is_none() {
                let on_host = std::mem::replace(span, take(span.bytes));
                // SAFETY: the caller's promise, and the scratch has room for each of the part's buffers.
                unsafe { queue.upload(on_host, *span) }?;
            }
        }
        let outputs: Spans = targets.iter().map(|target| take(target.bytes)).collect();
        let buffers = Buffers {
            inputs: &inputs,
            outputs: &outputs,
            scratch: take(part.offer.scratch_bytes),
        };
        // SAFETY: the buffers are the piece's, in the device's memory, and the queue orders it after the uploads.
        unsafe { self.on_device[index].run(queue, buffers) }?;
        Ok(outputs
            .iter()
            .zip(targets)
            .map(|(&from, to)| Download { from, to })
            .collect())
    }

    /// # Safety
    ///
    /// As for [`Executable::run`].
    unsafe fn run_on_host(&self, whole: Buffers<'_>) -> Result<(), Fault> {
        let Some((part, kernel)) = self.division.on_host.as_ref().zip(self.on_host.as_ref()) else {
            return Ok(());
        };
        let idle = lock(&self.idle).pop();
        let mut state = match idle {
            Some(state) => state,
            None => HostState {
                queue: self.host.queue()?,
                scratch: self.host.allocate(part.offer.scratch_bytes.max(1))?,
            },
        };
        let (region, (mut inputs, outputs)) = (&part.piece.region, self.operands(part, &part.rows, whole));
        for (span, &value) in inputs.iter_mut().zip(&region.inputs) {
            if let Some(weight) = region.graph[value].constant() {
                *span = Span::of(weight.bytes());
            }
        }
        let buffers = Buffers {
            inputs: &inputs,
            outputs: &outputs,
            scratch: state.scratch.span(),
        };
        // SAFETY: the caller's promise. The host's rows of the outputs are apart from the device's.
        let outcome = unsafe { kernel.run(state.queue.as_mut(), buffers) }.and(state.queue.wait());
        state.queue.end_call();
        lock(&self.idle).push(state);
        outcome
    }

    /// # Safety
    ///
    /// As for [`Executable::run`], and the queue is waited for afterwards.
    unsafe fn run_parts(&self, queue: &mut dyn Queue, whole: Buffers<'_>) -> Result<(), Fault> {
        let mut late = SmallVec::<[Download; 2]>::new();
        // SAFETY: the caller's promise. Downloads are late only if the device has one piece.
        unsafe {
            for (index, part) in self.division.on_device.iter().enumerate() {
                for start in part.rows.clone().step_by(part.piece_rows) {
                    late = self.launch(index, start..start + part.piece_rows, queue, whole)?;
                    if self.division.downloads_early {
                        late.drain(..)
                            .try_for_each(|copy| queue.download(copy.from, copy.to))?;
                    }
                }
            }
            self.run_on_host(whole)?;
            late.into_iter()
                .try_for_each(|copy| queue.download(copy.from, copy.to))
        }
    }
}

// SAFETY: the parts cover the rows of each output, and touch nothing else but the scratch.
unsafe impl Executable for Divided {
    unsafe fn run(&self, queue: &mut dyn Queue, buffers: Buffers<'_>) -> Result<(), Fault> {
        // SAFETY: the caller's promise, and the wait ends the copies to and from the host's memory.
        unsafe { self.run_parts(queue, buffers) }.and(queue.wait())
    }
}
