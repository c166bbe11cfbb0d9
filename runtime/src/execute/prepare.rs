//! Gives a checked schedule its executables and its weights.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use placewise_program::graph::Primitive;
use placewise_program::region::Region;
use placewise_program::tensor::Tensor;
use placewise_providers::contract::{Buffers, Executable, Fault, Span};
use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;

use super::divided::Divided;
use super::in_place::InPlace;
use super::{Executor, Interrupts};
use crate::devices::{DeviceId, DeviceSet, Direction, Failure, Machine, MemoryId, PerMemory};
use crate::error::Error;
use crate::memory::{Resident, Traffic};
use crate::planning::{LoweredStage, PricedOffer, region_name};
use crate::schedule::{BufferKind, CheckedSchedule, Op, Schedule};

/// A schedule that is ready to run. Many threads may run it at once, each with a [`Frame`](super::Frame).
pub(crate) struct PreparedSchedule {
    /// Unique for the life of the process.
    pub(super) id: u64,
    pub schedule: CheckedSchedule,
    pub(super) stage: Arc<LoweredStage>,
    /// One for each launch.
    pub(super) kernels: Vec<Kernel>,
    /// For each of the schedule's buffers that is a weight, where it lies.
    pub(super) weights: Vec<Span>,
    /// The devices whose queues it uses.
    pub devices: DeviceSet,
    /// Those of them that run its launches.
    pub running_devices: DeviceSet,
    /// Whether nothing can fail once its buffers are allocated, so that it may write straight to the caller's.
    pub(super) is_infallible: bool,
    /// The bytes that one run copies, for each memory that has any.
    pub(super) traffic: SmallVec<[(MemoryId, Traffic); 1]>,
    _residents: Vec<Arc<Resident>>,
}

pub(super) struct Kernel {
    pub executable: Box<dyn Executable>,
    /// The first region that it runs, and all of them as one if they are joined.
    pub first_region: usize,
    pub joined: Option<Arc<Region>>,
}

pub(crate) enum PrepareError {
    Fault {
        device: DeviceId,
        /// The launch whose offer could not be prepared, if that was the fault.
        launch: Option<usize>,
        fault: Fault,
    },
    Interrupted(Error),
}

impl PreparedSchedule {
    /// Does the set-ups and uploads the weights. The schedule was checked for this stage and these offers, and its
    /// devices have been started.
    pub fn new(
        executor: &Executor,
        machine: &Machine,
        stage: &Arc<LoweredStage>,
        offers: &[PricedOffer],
        schedule: CheckedSchedule,
        interrupts: &Interrupts<'_>,
    ) -> Result<Self, PrepareError> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let mut residents = reserve_for_setups(executor, offers)?;
        let kernels = prepare_kernels(executor, machine, stage, offers, interrupts)?;
        let mut weights = vec![Span::default(); schedule.buffers.len()];
        for (span, buffer) in weights.iter_mut().zip(&schedule.buffers) {
            let BufferKind::Weight(value) = buffer.kind else {
                continue;
            };
            let Some(weight) = stage.graph[value].constant() else {
                continue;
            };
            if buffer.memory == MemoryId::HOST {
                // The stage's graph keeps it alive.
                *span = Span::of(weight.bytes());
            } else {
                let memory = executor.memory(buffer.memory);
                let failed = |fault| PrepareError::Fault {
                    device: memory.owner,
                    launch: None,
                    fault,
                };
                let resident = memory.weight(weight).map_err(failed)?;
                *span = resident.span();
                residents.push(resident);
            }
        }
        for (memory, weight) in streamed_weights(stage, &schedule) {
            let memory = executor.memory(memory);
            residents.push(memory.pin(weight).map_err(|fault| PrepareError::Fault {
                device: memory.owner,
                launch: None,
                fault,
            })?);
        }
        let running_devices: DeviceSet = offers.iter().map(|priced| priced.device).collect();
        let sharing = offers
            .iter()
            .filter_map(|priced| priced.division.as_ref())
            .any(|division| division.on_host.is_some());
        let devices = running_devices | schedule.copies().map(|copy| copy.link.device).collect();
        Ok(Self {
            id: NEXT_ID.fetch_add(1, Relaxed),
            stage: stage.clone(),
            kernels,
            weights,
            devices,
            running_devices: running_devices | sharing.then_some(DeviceId::HOST).into_iter().collect(),
            is_infallible: devices.without(DeviceId::HOST).is_empty() && is_infallible_on_host(stage, offers),
            traffic: traffic(machine, offers, &schedule),
            schedule,
            _residents: residents,
        })
    }

    /// A launch's operands, among the spans of all the schedule's slots.
    #[inline]
    pub(super) fn buffers<'a>(&self, launch: usize, spans: &'a [Span]) -> Buffers<'a> {
        let launch = &self.schedule.launches[launch];
        Buffers {
            inputs: &spans[launch.inputs()],
            outputs: &spans[launch.outputs()],
            scratch: spans[launch.scratch()],
        }
    }

    /// A fault of the program's own, such as an index out of range, names its operator and ends the call.
    #[cold]
    pub(super) fn failure(&self, device: DeviceId, fault: Fault) -> Failure {
        if let Fault::Program { operator, cause } = &fault
            && let Some(source) = self.stage.graph.sources.get(operator.0 as usize)
        {
            return Error::input(format_args!(
                "node {:?} ({}): {cause}",
                source.name, source.operator
            ))
            .caused_by(&cause.clone().into())
            .into();
        }
        Failure::on(device, fault)
    }

    /// The first calls touch new memory and capture graphs, so their times say little about the later ones.
    pub fn warm_up_calls(&self) -> u64 {
        if self.schedule.ops.iter().any(|op| matches!(op, Op::Replay(_))) {
            2
        } else {
            1
        }
    }

    /// About what it costs to time a run and learn from it.
    pub fn sampling_ns(&self) -> u64 {
        // A concurrent plan has a step for each launch of a graph.
        let steps = self.schedule.launches.last().map_or(0, |last| last.step + 1);
        2_000 + 400 * self.schedule.ops.len().max(steps) as u64
    }
}

/// Each weight that a schedule prefetches, with the memory that it goes to.
pub(super) fn streamed_weights<'a>(
    stage: &'a LoweredStage,
    schedule: &'a Schedule,
) -> impl Iterator<Item = (MemoryId, &'a Tensor)> {
    let uploads = schedule
        .copies()
        .filter(|copy| copy.link.direction == Direction::Upload);
    uploads.filter_map(|copy| Some((copy.link.to, stage.graph[copy.value].constant()?)))
}

fn is_infallible_on_host(stage: &LoweredStage, offers: &[PricedOffer]) -> bool {
    let graph = &stage.graph;
    let checks_indices = graph.nodes.iter().any(|node| {
        matches!(
            node.primitive,
            Primitive::Gather { .. } | Primitive::Scatter { .. }
        )
    });
    // A region's working memory may run out, so only the last may write an output.
    let outputs: FxHashSet<_> = graph.outputs.iter().collect();
    let mut earlier = stage
        .regions
        .iter()
        .rev()
        .skip(1)
        .flat_map(|region| &region.outputs);
    !checks_indices
        && !earlier.any(|value| outputs.contains(value))
        && offers.iter().all(|priced| priced.custom.is_none())
}

fn traffic(
    machine: &Machine,
    offers: &[PricedOffer],
    schedule: &CheckedSchedule,
) -> SmallVec<[(MemoryId, Traffic); 1]> {
    let mut totals = PerMemory::<Traffic>::default();
    for copy in schedule.copies() {
        let bytes = schedule.slots[copy.from].bytes as u64;
        match copy.link.direction {
            Direction::Upload => totals[copy.link.to].uploaded_bytes += bytes,
            Direction::Download => totals[copy.link.from].downloaded_bytes += bytes,
            Direction::ToPeer => {}
        }
    }
    // A launch that works on the host's memory makes its own copies.
    for priced in offers {
        let total = &mut totals[machine[priced.device].memory];
        for work in &priced.offer.work {
            total.uploaded_bytes += work.uploaded_bytes;
            total.downloaded_bytes += work.downloaded_bytes;
        }
    }
    let by_memory = machine
        .memories
        .iter()
        .map(|memory| (memory.id, totals[memory.id]));
    by_memory
        .filter(|(_, total)| *total != Traffic::default())
        .collect()
}

fn reserve_for_setups(
    executor: &Executor,
    offers: &[PricedOffer],
) -> Result<Vec<Arc<Resident>>, PrepareError> {
    let mut residents = Vec::new();
    for priced in offers {
        for setup in priced
            .offer
            .setups
            .iter()
            .filter(|setup| setup.resident_bytes > 0)
        {
            let memory = executor.memory(executor.devices[priced.device].memory);
            let reserved = memory.reserve_for(setup.key, setup.resident_bytes as usize);
            residents.push(reserved.map_err(|fault| PrepareError::Fault {
                device: priced.device,
                launch: None,
                fault,
            })?);
        }
    }
    Ok(residents)
}

pub(super) fn prepare_kernel(
    executor: &Executor,
    stage: &LoweredStage,
    priced: &PricedOffer,
) -> Result<Box<dyn Executable>, Fault> {
    let region = priced.region(stage);
    match (&priced.custom, &priced.division) {
        (Some(custom), _) => Ok(custom.prepare(region, region_name(region))),
        (_, Some(division)) => Ok(Box::new(Divided::prepare(executor, priced.device, division)?)),
        _ => {
            let executable = executor
                .devices
                .start(priced.device)?
                .prepare(region.into(), &priced.offer)?;
            Ok(if priced.offer.is_in_place {
                Box::new(InPlace(executable))
            } else {
                executable
            })
        }
    }
}

fn prepare_kernels(
    executor: &Executor,
    machine: &Machine,
    stage: &LoweredStage,
    offers: &[PricedOffer],
    interrupts: &Interrupts<'_>,
) -> Result<Vec<Kernel>, PrepareError> {
    // The caller's own check may need the caller's thread.
    let interrupts = Interrupts {
        should_cancel: None,
        ..*interrupts
    };
    let prepare = |launch: usize| {
        interrupts.check().map_err(PrepareError::Interrupted)?;
        prepare_kernel(executor, stage, &offers[launch]).map_err(|fault| PrepareError::Fault {
            device: offers[launch].device,
            launch: Some(launch),
            fault,
        })
    };
    let pending = PendingSetups::find(executor, machine, offers);
    let pool = executor.devices.thread_pool();
    let mut prepared_early = FxHashMap::default();
    // With one thread nothing is gained, and the first fault should end the work.
    if pool.threads() > 1 && pending.slow_launches.len() > 1 {
        let prepared = pool.map(&pending.slow_launches, |&launch| prepare(launch));
        prepared_early.extend(pending.slow_launches.iter().copied().zip(prepared));
    }
    let mut kernels = Vec::with_capacity(offers.len());
    for (launch, priced) in offers.iter().enumerate() {
        let prepared = prepared_early.remove(&launch).unwrap_or_else(|| prepare(launch));
        kernels.push(Kernel {
            executable: prepared?,
            first_region: priced.regions.start,
            joined: priced.joined.clone(),
        });
    }
    executor.counters.regions_prepared.add(stage.regions.len() as u64);
    executor.counters.setups_done.add(pending.count);
    Ok(kernels)
}

/// The set-ups that some offers need and that are not done.
struct PendingSetups {
    count: u64,
    /// The launches that are the first to need a slow one.
    slow_launches: Vec<usize>,
}

impl PendingSetups {
    fn find(executor: &Executor, machine: &Machine, offers: &[PricedOffer]) -> Self {
        const SLOW_NS: u64 = 2_000_000;
        let mut seen = FxHashSet::default();
        let mut slow_launches = Vec::new();
        for (launch, priced) in offers.iter().enumerate() {
            let device = executor.devices[priced.device].running();
            let mut is_slow = false;
            for setup in &priced.offer.setups {
                if !device.is_some_and(|device| device.has_done(setup.key))
                    && seen.insert((priced.device, setup.key))
                {
                    let cost = machine[priced.device].rates.price(&[setup.work]);
                    is_slow |= cost.total_ns().is_none_or(|ns| ns >= SLOW_NS);
                }
            }
            if is_slow {
                slow_launches.push(launch);
            }
        }
        Self {
            count: seen.len() as u64,
            slow_launches,
        }
    }
}
