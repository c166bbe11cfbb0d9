//! One run of a schedule. It is suspended before each wait, so that its caller chooses when to block.

use placewise_providers::contract::Fault;

use super::frame::Lane;
use super::{
    Executor, Frame, Interrupts, OutputBuffer, PreparedRivals, PreparedSchedule, Tensors, binding, ops,
    replay, verify,
};
use crate::devices::{DeviceId, Failure};
use crate::schedule::Op;
use crate::tensor::Input;

/// How closely a run is watched.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum ProfilingLevel {
    #[default]
    Off,
    /// The clock is read between ops, and devices run ahead as usual.
    Sampled,
    /// Each op is waited for, those of a graph too, so that it has a time of its own.
    Recorded,
    /// Also, each launch is compared with the reference. That blocks.
    Verified,
}

impl ProfilingLevel {
    /// The parts of an op that each get a timestamp.
    #[inline]
    pub fn timed_parts(self, op: &Op) -> &[Op] {
        if self >= Self::Recorded {
            op.parts()
        } else {
            std::slice::from_ref(op)
        }
    }
}

/// What one run is given. The schedule's guards hold for the arguments.
#[derive(Clone, Copy)]
pub(crate) struct Invocation<'a> {
    pub arguments: &'a [Input<'a>],
    /// For each output, a buffer of the caller's that it may be written straight into. It may be empty.
    pub output_buffers: &'a [Option<OutputBuffer<'a>>],
    pub profiling: ProfilingLevel,
    pub interrupts: &'a Interrupts<'a>,
    /// The rivals to time in this run, which were found for its schedule, in the order of their launches.
    pub rivals: &'a [PreparedRivals],
    /// Whether to wait for each launch by itself, so that a fault is traced to [`Frame::failed_launch`]. That blocks.
    pub traces_faults: bool,
}

/// A run that has begun. Dropping it waits for its queued work before its buffers are freed, even in a panic.
pub(crate) struct Execution<'a> {
    executor: &'a Executor,
    prepared: &'a PreparedSchedule,
    frame: &'a mut Frame,
    invocation: Invocation<'a>,
    next_op: usize,
    /// A recorded run takes a graph's ops one by one. This is the next of them.
    next_part: usize,
    /// The device that must be idle before the next op.
    awaited: Option<DeviceId>,
    is_finished: bool,
}

pub(crate) enum Progress<'a> {
    /// All the work before a wait is queued. Resuming blocks only if the device has not yet done it.
    Suspended(Execution<'a>),
    Finished,
}

/// Runs a schedule to its end, blocking at each wait, and appends its outputs.
#[inline]
pub(crate) fn run(
    executor: &Executor,
    prepared: &PreparedSchedule,
    frame: &mut Frame,
    invocation: Invocation<'_>,
    outputs: &mut Tensors,
) -> Result<(), Failure> {
    // SAFETY: the execution is finished or dropped here.
    let mut execution = unsafe { Execution::start(executor, prepared, frame, invocation) }?;
    while let Progress::Suspended(suspended) = execution.resume(outputs)? {
        execution = suspended;
    }
    Ok(())
}

impl<'a> Execution<'a> {
    /// Binds the schedule's buffers, and queues nothing.
    ///
    /// # Safety
    ///
    /// The execution must not be leaked: its queued work reads the arguments until it is finished or dropped.
    #[inline]
    pub unsafe fn start(
        executor: &'a Executor,
        prepared: &'a PreparedSchedule,
        frame: &'a mut Frame,
        invocation: Invocation<'a>,
    ) -> Result<Self, Failure> {
        // A call that fails must leave the caller's buffers as they were.
        let cannot_fail = prepared.is_infallible
            && invocation.profiling != ProfilingLevel::Verified
            && invocation.interrupts.is_empty()
            && invocation.rivals.is_empty();
        let is_direct = cannot_fail && binding::fit(prepared, invocation.output_buffers);
        let output_buffers = if is_direct { invocation.output_buffers } else { &[] };
        frame.timestamps.clear();
        frame.rival_times.clear();
        frame.failed_launch = None;
        let execution = Self {
            executor,
            prepared,
            frame,
            invocation,
            next_op: 0,
            next_part: 0,
            awaited: None,
            is_finished: false,
        };
        binding::bind(
            executor,
            prepared,
            execution.frame,
            invocation.arguments,
            output_buffers,
        )?;
        Ok(execution)
    }

    /// Goes on until the next wait. At the end it appends the outputs.
    #[inline]
    pub fn resume(mut self, outputs: &mut Tensors) -> Result<Progress<'a>, Failure> {
        if let Some(device) = self.awaited.take() {
            self.wait(device)?;
        }
        let Invocation {
            profiling,
            interrupts,
            ..
        } = self.invocation;
        let schedule = &self.prepared.schedule;
        while let Some(whole) = schedule.ops.get(self.next_op) {
            let parts = profiling.timed_parts(whole);
            let op = &parts[self.next_part];
            self.next_part += 1;
            if self.next_part == parts.len() {
                (self.next_op, self.next_part) = (self.next_op + 1, 0);
            }
            interrupts.check()?;
            self.read_clock();
            let device = schedule.device_of(op);
            let outcome = match op {
                Op::Wait(_) => return Ok(self.suspend(device)),
                _ if profiling == ProfilingLevel::Verified => Ok(self.perform_and_verify(op)?),
                _ if !self.invocation.rivals.is_empty() => Ok(self.one_by_one(op, Self::tune)?),
                _ if self.invocation.traces_faults => Ok(self.one_by_one(op, Self::trace_faults)?),
                Op::Concurrent(launches) => Ok(self.launch_concurrently(launches)?),
                // SAFETY: see `enqueue`.
                Op::Replay(graph) => unsafe {
                    replay::run(self.executor, self.prepared, self.frame, self.next_op, graph)
                },
                _ => self.enqueue(op, device),
            };
            outcome.map_err(|fault| self.prepared.failure(device, fault))?;
            if profiling >= ProfilingLevel::Recorded {
                if let Op::Prefetch(copy) = op {
                    let awaited = self.enqueue(&Op::WaitForEvent(device, copy.event()), device);
                    awaited.map_err(|fault| self.prepared.failure(device, fault))?;
                }
                return Ok(self.suspend(device));
            }
        }
        self.read_clock();
        self.finish(outputs);
        Ok(Progress::Finished)
    }

    fn suspend(mut self, device: DeviceId) -> Progress<'a> {
        self.awaited = Some(device);
        Progress::Suspended(self)
    }

    #[inline]
    fn finish(&mut self, outputs: &mut Tensors) {
        binding::hand_over(
            self.executor,
            self.prepared,
            self.frame,
            self.invocation.arguments,
            outputs,
        );
        self.is_finished = true;
        for &(memory, traffic) in &self.prepared.traffic {
            self.executor.memory(memory).count_traffic(traffic);
        }
    }

    #[inline]
    fn read_clock(&mut self) {
        if self.invocation.profiling != ProfilingLevel::Off {
            self.frame.timestamps.push(self.executor.now_ns());
        }
    }

    fn wait(&mut self, device: DeviceId) -> Result<(), Failure> {
        let queue = self.frame.queues.get(&self.executor.devices, device);
        queue
            .and_then(|queue| queue.wait())
            .map_err(|fault| self.prepared.failure(device, fault))
    }

    #[inline]
    fn enqueue(&mut self, op: &Op, device: DeviceId) -> Result<(), Fault> {
        let queue = self.frame.queues.get(&self.executor.devices, device)?;
        // SAFETY: the spans are bound, and stay valid until the queues have been drained, since dropping `self` does
        // that. The ops are performed in order.
        unsafe { ops::enqueue(self.prepared, op, &self.frame.slot_spans, queue) }
    }

    fn launch_concurrently(&mut self, launches: &[usize]) -> Result<(), Failure> {
        let (devices, prepared) = (&self.executor.devices, self.prepared);
        let Frame {
            lanes,
            slot_spans,
            queues,
            ..
        } = &mut *self.frame;
        // The host's own queue must exist, since it puts the pool's workers to sleep when the call ends.
        queues
            .get(devices, DeviceId::HOST)
            .map_err(|fault| prepared.failure(DeviceId::HOST, fault))?;
        for (position, &launch) in launches.iter().enumerate() {
            let device = prepared.schedule.launches[launch].device;
            let idle = lanes[position..].iter().position(|lane| lane.device == device);
            if idle.is_none() {
                let queue = devices.start(device).and_then(|started| started.queue());
                lanes.push(Lane {
                    device,
                    queue: queue.map_err(|fault| prepared.failure(device, fault))?,
                    outcome: Ok(()),
                });
            }
            let found = idle.map_or(lanes.len() - 1, |offset| position + offset);
            lanes.swap(position, found);
        }
        let lanes = &mut lanes[..launches.len()];
        devices.thread_pool().for_each_mut(lanes, |position, lane| {
            let queue = lane.queue.as_mut();
            // SAFETY: see `enqueue`. The checker takes the launches of this op to run all at once, on idle devices.
            let queued =
                unsafe { ops::enqueue(prepared, &Op::Launch(launches[position]), slot_spans, queue) };
            lane.outcome = queued.and(queue.wait());
        });
        lanes.iter().try_for_each(|lane| {
            lane.outcome
                .clone()
                .map_err(|fault| prepared.failure(lane.device, fault))
        })
    }

    /// Performs an op's parts in turn, each launch by `launch`.
    #[cold]
    fn one_by_one(
        &mut self,
        op: &Op,
        mut launch: impl FnMut(&mut Self, usize, DeviceId) -> Result<(), Fault>,
    ) -> Result<(), Failure> {
        let (prepared, schedule) = (self.prepared, &self.prepared.schedule);
        for part in op.parts() {
            if part.launches().next().is_none() {
                let device = schedule.device_of(part);
                self.enqueue(part, device)
                    .map_err(|fault| prepared.failure(device, fault))?;
            }
            for index in part.launches() {
                let device = schedule.launches[index].device;
                launch(self, index, device).map_err(|fault| prepared.failure(device, fault))?;
                // No later wait is for the launches of a concurrent op.
                if matches!(part, Op::Concurrent(_)) {
                    self.wait(device)?;
                }
            }
        }
        Ok(())
    }

    /// Runs a launch after the timing of its rivals.
    fn tune(&mut self, launch: usize, device: DeviceId) -> Result<(), Fault> {
        let rivals = self.invocation.rivals;
        self.frame.rival_times.resize_with(rivals.len(), Vec::new);
        if let Ok(position) = rivals.binary_search_by_key(&launch, |prepared| prepared.rivals.launch) {
            let queue = self.frame.queues.get(&self.executor.devices, device)?;
            let own = self.prepared.kernels[launch].executable.as_ref();
            let buffers = self.prepared.buffers(launch, &self.frame.slot_spans);
            // SAFETY: the rivals are this launch's, and it is due. See `enqueue` for the rest.
            self.frame.rival_times[position] =
                unsafe { rivals[position].time(self.executor, queue, own, buffers) }?;
        }
        self.enqueue(&Op::Launch(launch), device)
    }

    fn trace_faults(&mut self, launch: usize, device: DeviceId) -> Result<(), Fault> {
        self.frame.queues.get(&self.executor.devices, device)?.wait()?;
        self.frame.failed_launch = Some(launch);
        self.enqueue(&Op::Launch(launch), device)?;
        self.frame.queues.get(&self.executor.devices, device)?.wait()?;
        self.frame.failed_launch = None;
        Ok(())
    }

    #[cold]
    fn perform_and_verify(&mut self, op: &Op) -> Result<(), Failure> {
        let mut verdict = Ok(());
        self.one_by_one(op, |this, launch, device| {
            this.enqueue(&Op::Launch(launch), device)?;
            this.frame.queues.get(&this.executor.devices, device)?.wait()?;
            if verdict.is_ok() {
                // SAFETY: the launch has just finished, and no op has run since.
                verdict = unsafe {
                    verify::compare_with_reference(this.executor, this.prepared, this.frame, launch)
                };
            }
            Ok(())
        })?;
        verdict
    }
}

impl Drop for Execution<'_> {
    #[inline]
    fn drop(&mut self) {
        if !self.is_finished {
            self.frame.queues.drain();
        }
        // The pools hand out the newest first, so this order gives each buffer the same address next time.
        while self.frame.allocations.pop().is_some() {}
    }
}
