//! One run of a schedule. It is suspended before each wait, so that its caller chooses when to block.

use placewise_providers::contract::Fault;

use super::frame::Lane;
use super::{
    Executor, Frame, Interrupts, OutputBuffer, PreparedRivals, PreparedSchedule, Tensors, binding, replay,
    verify,
};
use crate::devices::{DeviceId, Direction, Failure};
use crate::schedule::{CopyOp, Op};
use crate::tensor::Input;

/// How closely a run is watched.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum ProfilingLevel {
    #[default]
    Off,
    /// The clock is read between ops, and devices run ahead as usual.
    Sampled,
    /// Each op is waited for, so that it has a time of its own.
    Recorded,
    /// Also, each launch is compared with the reference. That blocks.
    Verified,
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
        while let Some(op) = schedule.ops.get(self.next_op) {
            self.next_op += 1;
            interrupts.check()?;
            self.read_clock();
            let device = schedule.device_of(op);
            let outcome = match op {
                Op::Wait(_) => return Ok(self.suspend(device)),
                Op::Copy(copy) => self.copy(copy),
                _ if profiling == ProfilingLevel::Verified => Ok(self.launch_and_verify(op, device)?),
                _ if !self.invocation.rivals.is_empty() => self.tune_and_launch(op, device),
                _ if self.invocation.traces_faults => self.launch_one_by_one(op, device),
                Op::Launch(launch) => self.launch(*launch, device),
                Op::Concurrent(launches) => self.launch_concurrently(launches),
                // SAFETY: see `launch`.
                Op::Replay(launches) => unsafe {
                    replay::run(self.executor, self.prepared, self.frame, launches.clone())
                },
            };
            outcome.map_err(|fault| self.prepared.failure(device, fault))?;
            if profiling >= ProfilingLevel::Recorded {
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
        binding::hand_over(self.prepared, self.frame, self.invocation.arguments, outputs);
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
    fn launch(&mut self, launch: usize, device: DeviceId) -> Result<(), Fault> {
        let queue = self.frame.queues.get(&self.executor.devices, device)?;
        let buffers = self.prepared.buffers(launch, &self.frame.slot_spans);
        // SAFETY: the spans are bound, and stay valid until the queues have been waited for, since dropping `self`
        // waits. The ops are performed in order, so the checker has proved the rest of what the contract asks.
        unsafe { self.prepared.kernels[launch].executable.run(queue, buffers) }
    }

    fn copy(&mut self, copy: &CopyOp) -> Result<(), Fault> {
        let (from, to) = (self.frame.slot_spans[copy.from], self.frame.slot_spans[copy.to]);
        if from.bytes == 0 {
            return Ok(());
        }
        let queue = self.frame.queues.get(&self.executor.devices, copy.link.device)?;
        // SAFETY: see `launch`.
        unsafe {
            match copy.link.direction {
                Direction::Upload => queue.upload(from, to),
                Direction::Download => queue.download(from, to),
            }
        }
    }

    fn launch_concurrently(&mut self, launches: &[usize]) -> Result<(), Fault> {
        let (devices, prepared) = (&self.executor.devices, self.prepared);
        let Frame {
            lanes,
            slot_spans,
            queues,
            ..
        } = &mut *self.frame;
        // The host's own queue must exist, since it puts the pool's workers to sleep when the call ends.
        queues.get(devices, DeviceId::HOST)?;
        while lanes.len() < launches.len() {
            lanes.push(Lane {
                queue: devices.start(DeviceId::HOST)?.queue()?,
                outcome: Ok(()),
            });
        }
        let lanes = &mut lanes[..launches.len()];
        devices.thread_pool().for_each_mut(lanes, |position, lane| {
            let (kernel, buffers) = (
                &prepared.kernels[launches[position]],
                prepared.buffers(launches[position], slot_spans),
            );
            // SAFETY: see `launch`. The checker takes the launches of this op to run all at once.
            lane.outcome = unsafe { kernel.executable.run(lane.queue.as_mut(), buffers) };
        });
        lanes.iter().try_for_each(|lane| lane.outcome.clone())
    }

    /// Runs an op's launches one by one, each after the timing of its rivals.
    #[cold]
    fn tune_and_launch(&mut self, op: &Op, device: DeviceId) -> Result<(), Fault> {
        let rivals = self.invocation.rivals;
        self.frame.rival_times.resize_with(rivals.len(), Vec::new);
        for launch in op.launches() {
            if let Ok(position) = rivals.binary_search_by_key(&launch, |prepared| prepared.rivals.launch) {
                let queue = self.frame.queues.get(&self.executor.devices, device)?;
                let own = self.prepared.kernels[launch].executable.as_ref();
                let buffers = self.prepared.buffers(launch, &self.frame.slot_spans);
                // SAFETY: the rivals are this launch's, and it is due. See `launch` for the rest.
                self.frame.rival_times[position] =
                    unsafe { rivals[position].time(self.executor, queue, own, buffers) }?;
            }
            self.launch(launch, device)?;
        }
        Ok(())
    }

    #[cold]
    fn launch_one_by_one(&mut self, op: &Op, device: DeviceId) -> Result<(), Fault> {
        self.frame.queues.get(&self.executor.devices, device)?.wait()?;
        for launch in op.launches() {
            self.frame.failed_launch = Some(launch);
            self.launch(launch, device)?;
            self.frame.queues.get(&self.executor.devices, device)?.wait()?;
            self.frame.failed_launch = None;
        }
        Ok(())
    }

    fn launch_and_verify(&mut self, op: &Op, device: DeviceId) -> Result<(), Failure> {
        for launch in op.launches() {
            self.launch(launch, device)
                .map_err(|fault| self.prepared.failure(device, fault))?;
            self.wait(device)?;
            // SAFETY: the launch has just finished, and no op has run since.
            unsafe { verify::compare_with_reference(self.executor, self.prepared, self.frame, launch) }?;
        }
        Ok(())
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
