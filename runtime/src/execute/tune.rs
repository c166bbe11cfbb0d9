//! Times a launch's rivals in its place, during a real call.
//!
//! When a launch is due its inputs are ready and nothing reads its outputs yet, so any offer for the same region may
//! run on them, as often as need be. The launch itself runs last.

use std::sync::Arc;

use placewise_providers::contract::{Buffers, Executable, Fault, Queue};

use super::Executor;
use super::prepare::prepare_kernel;
use crate::devices::DeviceId;
use crate::memory::{Buffer, Resident};
use crate::planning::{LoweredStage, PricedOffer, Rivals};

/// A kernel is repeated for about this long, within these counts.
const PATIENCE_NS: u64 = 3_000_000;
const MIN_RUNS: u64 = 2;
const MAX_RUNS: u64 = 7;
/// A captured kernel is replayed in a graph about this long, so that launching the graph counts for little.
const GRAPH_NS: u64 = 300_000;
const MAX_RUNS_IN_GRAPH: u64 = 32;
/// A kernel whose first runs are this many times slower than the best so far gets no more.
const HOPELESS: u64 = 3;

/// One launch's rivals, ready to run.
pub(crate) struct PreparedRivals {
    pub rivals: Rivals,
    /// One for each offer but the launch's own.
    kernels: Vec<Result<Rival, Fault>>,
}

struct Rival {
    executable: Box<dyn Executable>,
    _residents: Vec<Arc<Resident>>,
}

/// For each of a launch's rival offers, the time of one run, or why it could not run.
pub(crate) type RivalTimes = Vec<Result<u64, Fault>>;

impl PreparedRivals {
    /// A rival that cannot be prepared, or that does not fit in memory, has that fault in place of its time.
    pub fn all(executor: &Executor, stage: &LoweredStage, round: Vec<Rivals>) -> Vec<Self> {
        let offers: Vec<_> = round.iter().flat_map(|rivals| &rivals.offers[1..]).collect();
        let prepare = |priced: &&PricedOffer| Rival::prepare(executor, stage, priced);
        // Compiling a device's kernels is slow, so it is shared out. The host's threads are busy with calls.
        let kernels = if offers.iter().all(|priced| priced.device == DeviceId::HOST) {
            offers.iter().map(prepare).collect()
        } else {
            executor.devices.thread_pool().map(&offers, prepare)
        };
        let mut kernels = kernels.into_iter();
        let with_kernels = |rivals: Rivals| Self {
            kernels: kernels.by_ref().take(rivals.offers.len() - 1).collect(),
            rivals,
        };
        round.into_iter().map(with_kernels).collect()
    }

    /// Times the launch's own kernel and each rival. It blocks, and leaves the queue idle. The error is a fault that
    /// is no rival's doing: one in earlier work or in the launch's own kernel, or the loss of the device.
    ///
    /// # Safety
    ///
    /// The rivals were found for this launch of the schedule that is running. The launch is due, `own` is its kernel,
    /// `queue` is its device's, and `buffers` are its operands.
    pub(super) unsafe fn time(
        &self,
        executor: &Executor,
        queue: &mut dyn Queue,
        own: &dyn Executable,
        buffers: Buffers<'_>,
    ) -> Result<RivalTimes, Fault> {
        queue.wait()?;
        let offers = &self.rivals.offers;
        let mut stopwatch = Stopwatch {
            executor,
            queue,
            best_ns: u64::MAX,
        };
        // SAFETY: the caller's promise.
        let mut times = vec![Ok(unsafe { stopwatch.time(own, &offers[0], buffers) }?)];
        for (priced, kernel) in offers[1..].iter().zip(&self.kernels) {
            let time = kernel.as_ref().map_err(Fault::clone).and_then(|kernel| {
                let lacks_room = priced.offer.scratch_bytes > buffers.scratch.bytes;
                let memory = executor.memory(executor.devices[priced.device].memory);
                let scratch = lacks_room
                    .then(|| memory.allocate(priced.offer.scratch_bytes))
                    .transpose()?;
                let buffers = Buffers {
                    scratch: scratch.as_ref().map_or(buffers.scratch, Buffer::span),
                    ..buffers
                };
                // SAFETY: a rival has the launch's region and memories, and its scratch outlives the waits.
                unsafe { stopwatch.time(kernel.executable.as_ref(), priced, buffers) }
            });
            if let Err(fault @ Fault::Lost(_)) = time {
                return Err(fault);
            }
            times.push(time);
        }
        Ok(times)
    }
}

impl Rival {
    fn prepare(executor: &Executor, stage: &LoweredStage, priced: &PricedOffer) -> Result<Self, Fault> {
        executor.devices.start(priced.device)?;
        let memory = executor.memory(executor.devices[priced.device].memory);
        let mut residents = Vec::new();
        for setup in priced
            .offer
            .setups
            .iter()
            .filter(|setup| setup.resident_bytes > 0)
        {
            residents.push(memory.reserve_for(setup.key, setup.resident_bytes as usize)?);
        }
        Ok(Self {
            executable: prepare_kernel(executor, stage, priced)?,
            _residents: residents,
        })
    }
}

struct Stopwatch<'a> {
    executor: &'a Executor,
    queue: &'a mut dyn Queue,
    /// The quickest single run so far, with its launch and its wait.
    best_ns: u64,
}

impl Stopwatch<'_> {
    /// The least time of one run, since noise only adds time.
    ///
    /// # Safety
    ///
    /// The kernel may run on these buffers and this queue.
    unsafe fn time(
        &mut self,
        kernel: &dyn Executable,
        priced: &PricedOffer,
        buffers: Buffers<'_>,
    ) -> Result<u64, Fault> {
        // SAFETY: the caller's promise, and `fastest` waits for each run.
        let mut run = |queue: &mut dyn Queue| unsafe { kernel.run(queue, buffers) };
        let mut run_ns = self.fastest(MIN_RUNS, &mut run)?;
        self.best_ns = self.best_ns.min(run_ns);
        let is_hopeless = run_ns / HOPELESS > self.best_ns;
        let runs_in_graph = (GRAPH_NS / run_ns).min(MAX_RUNS_IN_GRAPH);
        if priced.offer.is_capturable && runs_in_graph > 1 {
            match self
                .queue
                .capture(&mut |queue| (0..runs_in_graph).try_for_each(|_| run(queue)))
            {
                Ok(graph) => {
                    // SAFETY: it was captured on this queue, and on buffers that are still valid.
                    let mut replay = |queue: &mut dyn Queue| unsafe { graph.run(queue, Buffers::default()) };
                    return Ok((self.fastest(MIN_RUNS + 1, &mut replay)? / runs_in_graph).max(1));
                }
                Err(Fault::Prepare(_)) => {}
                Err(fault) => return Err(fault),
            }
        }
        if !is_hopeless {
            let more_runs = (PATIENCE_NS / run_ns).clamp(1, MAX_RUNS - MIN_RUNS);
            run_ns = run_ns.min(self.fastest(more_runs, &mut run)?);
        }
        Ok(run_ns)
    }

    fn fastest(
        &mut self,
        runs: u64,
        run: &mut dyn FnMut(&mut dyn Queue) -> Result<(), Fault>,
    ) -> Result<u64, Fault> {
        let mut fastest_ns = u64::MAX;
        for _ in 0..runs {
            let start_ns = self.executor.now_ns();
            run(self.queue).and(self.queue.wait())?;
            fastest_ns = fastest_ns.min(self.executor.now_ns().saturating_sub(start_ns));
        }
        Ok(fastest_ns.max(1))
    }
}
