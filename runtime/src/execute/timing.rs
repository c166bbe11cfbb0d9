//! What the timestamps of a timed run say about its plan's steps and transfers.

use std::ops::Range;

use placewise_placement::Plan;

use super::{Frame, ProfilingLevel};
use crate::devices::{DeviceId, Devices, Direction, PerDevice};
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
/// among that device's ops in proportion to the plan's predictions.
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
    let times_of = |position: usize| Times {
        measured_ns: timestamps[position + 1].saturating_sub(timestamps[position]) as f64,
        predicted_ns: match &schedule.ops[position] {
            Op::Copy(copy) => transfer_prediction(copy.transfer),
            op => steps_of(schedule, op).map(step_prediction).sum(),
        },
    };
    let mut totals = PerDevice::<Times>::default();
    for (position, op) in schedule.ops.iter().enumerate() {
        let (total, times) = (&mut totals[schedule.device_of(op)], times_of(position));
        total.measured_ns += times.measured_ns;
        total.predicted_ns += times.predicted_ns;
    }
    step_ns.clear();
    step_ns.resize(plan.steps.len(), 0);
    transfer_ns.clear();
    transfer_ns.resize(plan.transfers.len(), 0);
    for (position, op) in schedule.ops.iter().enumerate() {
        let device = schedule.device_of(op);
        let has_own_time = level >= ProfilingLevel::Recorded || device == DeviceId::HOST;
        let times = if has_own_time {
            times_of(position)
        } else {
            totals[device]
        };
        let scale =
            |predicted_ns: f64| (predicted_ns * times.measured_ns / times.predicted_ns).round() as u64;
        if let Op::Copy(copy) = op {
            transfer_ns[copy.transfer] = scale(transfer_prediction(copy.transfer));
        }
        for step in steps_of(schedule, op) {
            step_ns[step] = scale(step_prediction(step));
        }
    }
    timestamps[schedule.ops.len()].saturating_sub(timestamps[0])
}

/// The plan's steps that an op runs. All the launches of a graph are one step.
fn steps_of(schedule: &Schedule, op: &Op) -> impl Iterator<Item = usize> {
    let count = if matches!(op, Op::Replay(_)) {
        1
    } else {
        usize::MAX
    };
    op.launches()
        .take(count)
        .map(|launch| schedule.launches[launch].step)
}

/// The steps and transfers of a recorded run, in the engine's time.
pub(crate) fn events(devices: &Devices, schedule: &Schedule, frame: &Frame, plan: &Plan) -> Vec<Event> {
    let mut events = Vec::with_capacity(schedule.ops.len());
    for (op, timestamps) in schedule.ops.iter().zip(frame.timestamps.windows(2)) {
        let device = &devices[schedule.device_of(op)].name;
        let event = |kind, name| Event::new(kind, name, device, timestamps[0]..timestamps[1]);
        if let Op::Copy(copy) = op {
            let transfer = &plan.transfers[copy.transfer];
            let verb = match copy.link.direction {
                Direction::Upload => "upload",
                Direction::Download => "download",
            };
            let name = format!("{verb} {}", plan.problem[transfer.value].name);
            events.push(Event {
                bytes: transfer.bytes,
                ..event(EventKind::Transfer, name)
            });
        }
        for step in steps_of(schedule, op) {
            let step = &plan.steps[step];
            let region = &plan.problem[step.region].name;
            let name = match step.span {
                1 => region.to_string(),
                span => format!("{region} and {} more", span - 1),
            };
            events.push(event(EventKind::Step, name));
        }
    }
    events
}
