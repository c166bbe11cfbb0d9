//! What the timestamps of a timed run say about its plan's steps and transfers.

use std::ops::Range;

use placewise_placement::Plan;
use rustc_hash::FxHashMap;

use super::{Frame, ProfilingLevel};
use crate::devices::{DeviceId, Devices, Direction, PerDevice};
use crate::planning::Decision;
use crate::schedule::{Op, Schedule};

/// One thing that happened during a recorded call.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Event {
    /// What sort of work it was.
    pub kind: EventKind,
    /// The region, or the value that was copied.
    pub name: String,
    /// The device that did it.
    pub device: String,
    /// When it began, counted from the start of the call.
    pub start_ns: u64,
    /// How long it took, until the device had finished it.
    pub duration_ns: u64,
    /// For a transfer, its size.
    pub bytes: u64,
}

/// The sorts of [`Event`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum EventKind {
    /// Lowering a stage and solving its placement.
    Plan,
    /// Starting devices, compiling kernels, packing and uploading weights.
    Prepare,
    /// One of a plan's steps.
    Step,
    /// One of a plan's transfers.
    Transfer,
}

impl Event {
    /// `times` is in the engine's nanoseconds.
    pub(crate) fn new(kind: EventKind, name: String, device: &str, times: Range<u64>) -> Self {
        Self {
            kind,
            name,
            device: device.into(),
            start_ns: times.start,
            duration_ns: times.end.saturating_sub(times.start),
            bytes: 0,
        }
    }
}

/// The measured and the predicted time of some ops.
#[derive(Clone, Copy, Default)]
struct Times {
    measured_ns: f64,
    predicted_ns: f64,
}

/// Fills the frame's times of steps and transfers from a run at this level, and returns the whole run's time.
///
/// Unless each op was waited for, a device's time shows up wherever the host happened to wait. It is then divided
/// among that device's ops in proportion to the plan's predictions. If the plan overlaps its work, that time is only
/// compared with what the host was expected to wait.
pub(crate) fn attribute_times(
    schedule: &Schedule,
    frame: &mut Frame,
    plan: &Plan,
    level: ProfilingLevel,
) -> u64 {
    let Frame {
        timestamps,
        step_ns,
        transfer_ns,
        ..
    } = frame;
    // A part that is predicted to be free still takes a share, or it could never be corrected.
    let step_prediction = |step: usize| plan.steps[step].predicted_ns.max(1) as f64;
    let transfer_prediction = |transfer: usize| plan.transfers[transfer].predicted_ns.max(1) as f64;
    let ops = || timed_ops(schedule, level).enumerate();
    let times_of = |position: usize, op: &Op| Times {
        measured_ns: timestamps[position + 1].saturating_sub(timestamps[position]) as f64,
        predicted_ns: {
            let copies = op.copies().map(|copy| transfer_prediction(copy.transfer));
            let (steps_ns, copies_ns): (f64, f64) =
                (steps_of(schedule, op).map(step_prediction).sum(), copies.sum());
            // A graph's prefetches run beside its launches.
            steps_ns.max(copies_ns)
        },
    };
    let is_the_hosts = |op: &Op| {
        op.launches()
            .all(|launch| schedule.launches[launch].device == DeviceId::HOST)
            && schedule.device_of(op) == DeviceId::HOST
    };
    let mut totals = PerDevice::<Times>::default();
    for (position, op) in ops() {
        let (total, times) = (&mut totals[schedule.device_of(op)], times_of(position, op));
        total.measured_ns += times.measured_ns;
        total.predicted_ns += times.predicted_ns;
    }
    if plan.problem.is_concurrent() {
        let (mut waited, mut hosts) = (Times::default(), Times::default());
        for (position, op) in ops() {
            let (total, times) = (
                if is_the_hosts(op) { &mut hosts } else { &mut waited },
                times_of(position, op),
            );
            total.measured_ns += times.measured_ns;
            total.predicted_ns += times.predicted_ns;
        }
        // What ends while the host is still at its own work is not seen, and is taken to have been as predicted.
        let visible_ns = (plan.predicted_ns as f64 - hosts.predicted_ns).max(0.0);
        let hidden_ns = (busiest_ns(plan) - visible_ns).max(0.0);
        for total in totals.values_mut() {
            total.measured_ns = waited.measured_ns + hidden_ns;
            total.predicted_ns = (visible_ns + hidden_ns).max(1.0);
        }
    }
    step_ns.clear();
    step_ns.resize(plan.steps.len(), 0);
    transfer_ns.clear();
    transfer_ns.resize(plan.transfers.len(), 0);
    for (position, op) in ops() {
        let device = schedule.device_of(op);
        let has_own_time = level >= ProfilingLevel::Recorded || is_the_hosts(op);
        let times = if has_own_time {
            times_of(position, op)
        } else {
            totals[device]
        };
        let scale =
            |predicted_ns: f64| (predicted_ns * times.measured_ns / times.predicted_ns).round() as u64;
        for copy in op.copies() {
            transfer_ns[copy.transfer] = scale(transfer_prediction(copy.transfer));
        }
        for step in steps_of(schedule, op) {
            step_ns[step] += scale(step_prediction(step));
        }
    }
    timestamps[timestamps.len() - 1].saturating_sub(timestamps[0])
}

fn timed_ops(schedule: &Schedule, level: ProfilingLevel) -> impl Iterator<Item = &Op> {
    schedule.ops.iter().flat_map(move |op| level.timed_parts(op))
}

/// Each launch of a recorded run that had an op to itself, with its time.
pub(crate) fn launch_times(schedule: &Schedule, frame: &Frame) -> impl Iterator<Item = (usize, u64)> {
    let ops = timed_ops(schedule, ProfilingLevel::Recorded).zip(frame.timestamps.windows(2));
    ops.filter_map(|(op, timestamps)| match op {
        &Op::Launch(launch) => Some((launch, timestamps[1].saturating_sub(timestamps[0]))),
        _ => None,
    })
}

/// The predicted time of the busiest link, or device other than the host.
fn busiest_ns(plan: &Plan) -> f64 {
    let (mut devices, mut links) = (FxHashMap::<_, u64>::default(), FxHashMap::<_, u64>::default());
    for step in plan.steps.iter().filter(|step| step.kind.is_provider()) {
        *devices.entry(plan.problem[step.candidate].device).or_default() += step.predicted_ns;
    }
    for transfer in &plan.transfers {
        *links.entry((transfer.from, transfer.to)).or_default() += transfer.predicted_ns;
    }
    devices
        .into_values()
        .chain(links.into_values())
        .max()
        .unwrap_or(0) as f64
}

/// The plan's steps that an op runs. All the launches of a graph candidate are one step.
fn steps_of(schedule: &Schedule, op: &Op) -> impl Iterator<Item = usize> {
    let mut previous = None;
    let steps = op.launches().map(|launch| schedule.launches[launch].step);
    steps.filter(move |&step| previous.replace(step) != Some(step))
}

/// The steps and transfers of a recorded run, in the engine's time.
pub(crate) fn events(
    devices: &Devices,
    schedule: &Schedule,
    frame: &Frame,
    plan: &Plan,
    decision: &Decision,
) -> Vec<Event> {
    let mut events = Vec::with_capacity(schedule.ops.len());
    for (op, timestamps) in timed_ops(schedule, ProfilingLevel::Recorded).zip(frame.timestamps.windows(2)) {
        let device = &devices[schedule.device_of(op)].name;
        let event = |kind, name| Event::new(kind, name, device, timestamps[0]..timestamps[1]);
        if let Op::Copy(copy) | Op::Prefetch(copy) = op {
            let transfer = &plan.transfers[copy.transfer];
            let verb = match copy.link.direction {
                Direction::Upload => "upload",
                Direction::Download => "download",
                Direction::ToPeer => "copy",
            };
            let name = format!("{verb} {}", plan.problem[transfer.value].name);
            events.push(Event {
                bytes: transfer.bytes,
                ..event(EventKind::Transfer, name)
            });
        }
        for launch in op.launches() {
            let regions = &plan.problem.regions()[decision.launches[launch].regions.clone()];
            let name = match regions.len() {
                1 => regions[0].name.to_string(),
                count => format!("{} and {} more", regions[0].name, count - 1),
            };
            let device = &devices[schedule.launches[launch].device].name;
            events.push(Event::new(
                EventKind::Step,
                name,
                device,
                timestamps[0]..timestamps[1],
            ));
        }
    }
    events
}
