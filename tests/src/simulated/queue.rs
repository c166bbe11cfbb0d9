//! The simulated device's queue, which does nothing until it is waited for.
//!
//! A prefetch spoils its target as early as it may, and fills it as late as it may, so any missing order shows.

use std::sync::Arc;

use placewise_program::reference;
use placewise_program::region::Region;
use placewise_providers::contract::{
    Buffers, EventId, Executable, Fault, MemorySpace, Queue, Span, own_queue,
};

use super::Simulated;
use super::memory::Place;
use crate::harness::POISON;

pub(super) struct Deferred {
    device: Simulated,
    queued: Vec<Task>,
    /// The copies whose events have not been waited for.
    prefetches: Vec<(EventId, Task)>,
    recording: Option<Vec<Recorded>>,
}

enum Recorded {
    Launch(Launch),
    Prefetch(Span, Span, EventId),
    WaitFor(EventId),
}

enum Task {
    Spoil(Place),
    Copy {
        from: Place,
        to: Place,
    },
    Evaluate {
        name: &'static str,
        region: Arc<Region>,
        inputs: Vec<Place>,
        outputs: Vec<Place>,
    },
}

#[derive(Clone)]
pub(super) struct Launcher {
    pub region: Arc<Region>,
    /// Where it reads and writes.
    pub memory: MemorySpace,
    /// Its offer's.
    pub name: &'static str,
}

struct Launch {
    launcher: Launcher,
    inputs: Vec<Span>,
    outputs: Vec<Span>,
}

struct Recording(Vec<Recorded>);

impl Deferred {
    pub fn new(device: Simulated) -> Self {
        Self {
            device,
            queued: Vec::new(),
            prefetches: Vec::new(),
            recording: None,
        }
    }

    fn queue_copy(&mut self, from: Place, to: Place) {
        assert!(self.recording.is_none(), "only executables can be captured");
        self.queued.push(Task::Copy { from, to });
    }

    fn record_or_queue(&mut self, work: Recorded) {
        match &mut self.recording {
            Some(recording) => recording.push(work),
            None => self.queue(&work),
        }
    }

    fn queue(&mut self, work: &Recorded) {
        match *work {
            Recorded::Launch(ref launch) => self.queue_launch(launch),
            Recorded::Prefetch(from, to, event) => {
                let mut state = self.device.state();
                state.counters.prefetches += 1;
                state.counters.uploaded_bytes += from.bytes;
                drop(state);
                self.queued.push(Task::Spoil(Place::on_device(&self.device, to)));
                let (from, to) = (Place::on_host(from), Place::on_device(&self.device, to));
                self.prefetches.push((event, Task::Copy { from, to }));
            }
            Recorded::WaitFor(event) => {
                let copies = self.prefetches.extract_if(.., |(own, _)| *own == event);
                self.queued.extend(copies.map(|(_, copy)| copy));
            }
        }
    }

    fn queue_launch(
        &mut self,
        Launch {
            launcher: Launcher { region, memory, name },
            inputs,
            outputs,
        }: &Launch,
    ) {
        let place = |(&span, &value): (&Span, &placewise_program::graph::ValueId)| {
            let value = &region.graph[value];
            assert_eq!(span.bytes, value.bytes(), "a span must hold its whole value");
            if *memory == MemorySpace::Host && value.constant().is_none() {
                return Place::on_host(span);
            }
            assert!(
                span.offset.is_multiple_of(Span::ALIGNMENT),
                "device spans must be aligned"
            );
            Place::on_device(&self.device, span)
        };
        for (position, output) in outputs.iter().enumerate() {
            let apart = |other: &Span| {
                other.base != output.base
                    || other.offset + other.bytes <= output.offset
                    || output.offset + output.bytes <= other.offset
            };
            let is_update = region.is_in_place && inputs[0] == *output;
            assert!(
                inputs[usize::from(is_update)..]
                    .iter()
                    .chain(&outputs[..position])
                    .all(apart),
                "an output overlaps another buffer"
            );
        }
        let inputs = inputs.iter().zip(&region.inputs).map(place).collect();
        let outputs = outputs.iter().zip(&region.outputs).map(place).collect();
        self.queued.push(Task::Evaluate {
            name,
            region: region.clone(),
            inputs,
            outputs,
        });
    }
}

impl Task {
    fn run(&self, device: &Simulated) -> Result<(), Fault> {
        match self {
            Self::Spoil(place) => place.write(&vec![POISON; place.read().len()]),
            Self::Copy { from, to } => to.write(&from.read()),
            Self::Evaluate {
                name,
                region,
                inputs,
                outputs,
            } => {
                (device.0.settings.on_run)(name, region)?;
                let contents: Vec<_> = inputs.iter().map(Place::read).collect();
                for (bytes, &input) in contents.iter().zip(&region.inputs) {
                    let weight = region.graph[input].constant();
                    assert!(
                        weight.is_none_or(|weight| weight.bytes() == bytes),
                        "a weight was not uploaded whole"
                    );
                }
                let given =
                    |value| &contents[region.inputs.iter().position(|&input| input == value).unwrap()][..];
                let results = reference::evaluate_nodes(&region.graph, region.nodes.iter().copied(), given)
                    .map_err(|error| Fault::Program {
                    operator: region.graph[error.node].source,
                    cause: error.cause.into(),
                })?;
                outputs
                    .iter()
                    .zip(&region.outputs)
                    .for_each(|(place, value)| place.write(results[value].bytes()));
            }
        }
        Ok(())
    }
}

// SAFETY: each copy writes its whole target, and no queued work outlasts `wait`.
unsafe impl Queue for Deferred {
    unsafe fn upload(&mut self, from: Span, to: Span) -> Result<(), Fault> {
        let mut state = self.device.fault_point()?;
        state.counters.uploads += 1;
        state.counters.uploaded_bytes += from.bytes;
        drop(state);
        self.queue_copy(Place::on_host(from), Place::on_device(&self.device, to));
        Ok(())
    }

    unsafe fn download(&mut self, from: Span, to: Span) -> Result<(), Fault> {
        let mut state = self.device.fault_point()?;
        state.counters.downloads += 1;
        state.counters.downloaded_bytes += from.bytes;
        drop(state);
        self.queue_copy(Place::on_device(&self.device, from), Place::on_host(to));
        Ok(())
    }

    unsafe fn copy(&mut self, from: Span, to: Span) -> Result<(), Fault> {
        drop(self.device.fault_point()?);
        self.queue_copy(
            Place::on_device(&self.device, from),
            Place::on_device(&self.device, to),
        );
        Ok(())
    }

    unsafe fn copy_to_peer(&mut self, from: Span, to: Span) -> Result<(), Fault> {
        self.device.fault_point()?.counters.copies_to_peers += 1;
        self.queue_copy(
            Place::on_device(&self.device, from),
            Place::on_peer(&self.device, to),
        );
        Ok(())
    }

    unsafe fn prefetch(&mut self, from: Span, to: Span, event: EventId) -> Result<(), Fault> {
        drop(self.device.fault_point()?);
        self.record_or_queue(Recorded::Prefetch(from, to, event));
        Ok(())
    }

    fn wait_for(&mut self, event: EventId) -> Result<(), Fault> {
        drop(self.device.fault_point()?);
        self.record_or_queue(Recorded::WaitFor(event));
        Ok(())
    }

    fn drain(&mut self) {
        self.queued
            .extend(self.prefetches.drain(..).map(|(_, copy)| copy));
        _ = self.wait();
    }

    /// A wait that fails has done half of the work, so that its targets are neither old nor new.
    fn wait(&mut self) -> Result<(), Fault> {
        let mut queued = std::mem::take(&mut self.queued);
        let outcome = self.device.fault_point().map(drop);
        if outcome.is_err() {
            queued.truncate(queued.len() / 2);
        }
        outcome.and(queued.iter().try_for_each(|task| task.run(&self.device)))
    }

    fn capture(
        &mut self,
        record: &mut dyn FnMut(&mut dyn Queue) -> Result<(), Fault>,
    ) -> Result<Box<dyn Executable>, Fault> {
        self.device.fault_point()?.counters.captures += 1;
        self.recording = Some(Vec::new());
        let outcome = record(self);
        let launches = self.recording.take().unwrap_or_default();
        outcome.map(|()| Box::new(Recording(launches)) as _)
    }
}

// SAFETY: it touches only the buffers that it is given, and writes every byte of its outputs.
unsafe impl Executable for Launcher {
    unsafe fn run(&self, queue: &mut dyn Queue, buffers: Buffers<'_>) -> Result<(), Fault> {
        let queue = own_queue::<Deferred>(queue)?;
        queue.device.fault_point()?.counters.launches += usize::from(queue.recording.is_none());
        let launch = Launch {
            launcher: self.clone(),
            inputs: buffers.inputs.to_vec(),
            outputs: buffers.outputs.to_vec(),
        };
        queue.record_or_queue(Recorded::Launch(launch));
        if self.memory == MemorySpace::Host {
            queue.wait()
        } else {
            Ok(())
        }
    }
}

// SAFETY: it touches only the buffers that it is given, and writes every byte of its outputs.
unsafe impl Executable for Recording {
    unsafe fn run(&self, queue: &mut dyn Queue, _: Buffers<'_>) -> Result<(), Fault> {
        let queue = own_queue::<Deferred>(queue)?;
        queue.device.fault_point()?.counters.replays += 1;
        self.0.iter().for_each(|work| queue.queue(work));
        Ok(())
    }
}
