//! What `run` and `bench` print: what ran where, what moved, and what came out.

use std::collections::BTreeMap;

use placewise::{DeviceInfo, Event, EventKind};
use placewise_placement::{Plan, Step, UnplannedWork};

use crate::arrays::ArrayRef;
use crate::text::{self, Table};

const NAME_WIDTH: usize = 48;

/// `cpu and cuda:0`.
pub fn devices(devices: &[DeviceInfo]) -> String {
    let names: Vec<&str> = devices.iter().map(|device| &*device.name).collect();
    if names.is_empty() {
        "no device".into()
    } else {
        names.join(" and ")
    }
}

/// Where a first call's time went.
pub fn phases(timeline: &[Event]) -> String {
    let phases = [
        (EventKind::Plan, "planning"),
        (EventKind::Prepare, "set-up"),
        (EventKind::Step, "steps"),
        (EventKind::Transfer, "copies"),
    ];
    let spent = phases.iter().filter_map(|(kind, name)| {
        let events = timeline.iter().filter(|event| event.kind == *kind);
        let total = events
            .map(|event| event.duration_ns)
            .reduce(u64::saturating_add)?;
        Some(format!("{name} {}", text::time(total)))
    });
    text::listed(spent, phases.len())
}

/// The steps by device and kind, and the copies by direction.
pub fn placement(plan: &Plan) -> String {
    let stages = plan.stages();
    format!("{}\n{}", steps(&stages), transfers(&stages))
}

pub fn outputs(arrays: &[(&str, ArrayRef<'_>)]) -> String {
    const SHOWN_OUTPUTS: usize = 8;
    const SHOWN_VALUES: usize = 4;
    let mut table = Table::new(&["Output", "Type", "Values"]);
    for (name, array) in arrays.iter().take(SHOWN_OUTPUTS) {
        let mut values: Vec<String> = array
            .numbers()
            .take(SHOWN_VALUES)
            .map(|number| number.to_string())
            .collect();
        if array.numbers().len() > SHOWN_VALUES {
            values.push("…".into());
        }
        table.add([
            text::clipped(name, NAME_WIDTH),
            text::array_type(array.dtype, array.shape),
            values.join(", "),
        ]);
    }
    if arrays.len() > SHOWN_OUTPUTS {
        table.add([format!("and {} more", arrays.len() - SHOWN_OUTPUTS)]);
    }
    table.to_string()
}

/// Steps or copies that share a row.
#[derive(Default)]
struct Group<'a> {
    count: u64,
    bytes: u64,
    measured_ns: Option<u64>,
    /// The weight and name of the member that stands for the row.
    foremost: Option<(u64, &'a str)>,
}

impl<'a> Group<'a> {
    /// `measured_ns` and `weight` are for each of `runs`.
    fn add(&mut self, name: &'a str, weight: u64, measured_ns: Option<u64>, runs: u64) {
        self.count += runs;
        self.measured_ns = self
            .measured_ns
            .into_iter()
            .chain(measured_ns.map(|ns| ns * runs))
            .reduce(u64::saturating_add);
        self.foremost = self.foremost.max(Some((weight * runs, name)));
    }

    fn add_unplanned(&mut self, work: &'a UnplannedWork) {
        self.add(&work.name, work.measured_ns, Some(work.measured_ns), 1);
        self.count += work.count.saturating_sub(1);
        self.bytes += work.bytes;
    }

    fn time(&self) -> String {
        self.measured_ns.map(text::time).unwrap_or_default()
    }

    fn foremost(&self) -> String {
        text::clipped(self.foremost.unwrap_or_default().1, NAME_WIDTH)
    }
}

fn steps(stages: &[&Plan]) -> String {
    let mut groups: BTreeMap<_, Group<'_>> = BTreeMap::new();
    for plan in stages {
        for Step {
            device,
            kind,
            region,
            measured_ns,
            predicted_ns,
            regions_measured_ns,
            ..
        } in &plan.steps
        {
            let slowest = regions_measured_ns.iter().copied().zip(region.index()..).max();
            let (weight, region) = slowest.unwrap_or((measured_ns.unwrap_or(*predicted_ns), region.index()));
            let group = groups.entry((device.as_str(), kind.name())).or_default();
            group.add(
                &plan.problem.regions()[region].name,
                weight,
                *measured_ns,
                plan.runs,
            );
        }
        for work in plan.unplanned.iter().filter(|work| work.bytes == 0) {
            groups
                .entry((&work.place, "between stages"))
                .or_default()
                .add_unplanned(work);
        }
    }
    if groups.is_empty() {
        return "No step ran: the outputs need no computing.\n".into();
    }
    let mut table = Table::new(&["Device", "Kind", ">Steps", ">Time", "Slowest"]);
    for ((device, kind), group) in groups {
        table.add([
            device.into(),
            kind.to_string(),
            group.count.to_string(),
            group.time(),
            group.foremost(),
        ]);
    }
    table.to_string()
}

fn transfers(stages: &[&Plan]) -> String {
    let mut groups: BTreeMap<String, Group<'_>> = BTreeMap::new();
    let mut streamed = false;
    for Plan {
        problem,
        transfers,
        steps,
        runs,
        unplanned,
        ..
    } in stages
    {
        for transfer in transfers {
            let once = if transfer.count == 0 { ", once" } else { "" };
            let route = format!(
                "{} → {}{once}",
                problem[transfer.from].name, problem[transfer.to].name
            );
            let group = groups.entry(route).or_default();
            group.add(
                &problem[transfer.value].name,
                transfer.bytes,
                transfer.measured_ns,
                if transfer.count == 0 { 1 } else { *runs },
            );
            group.bytes += transfer.bytes * (transfer.count * runs).max(1);
        }
        for work in unplanned.iter().filter(|work| work.bytes > 0) {
            groups
                .entry(format!("{}, between stages", work.place))
                .or_default()
                .add_unplanned(work);
        }
        let mut chosen = steps.iter().map(|step| &problem[step.candidate]);
        streamed |= chosen.any(|candidate| candidate.reads != problem[candidate.device].memory);
    }
    let mut table = Table::new(&["Moved", ">Copies", ">Bytes", ">Time", "Largest"]);
    for (route, group) in &groups {
        table.add([
            route.clone(),
            group.count.to_string(),
            text::bytes(group.bytes),
            group.time(),
            group.foremost(),
        ]);
    }
    let streaming = "Some device steps work on the host's memory, and their time includes moving it.\n";
    match (groups.is_empty(), streamed) {
        (true, false) => "Nothing moved between memories.\n".into(),
        (true, true) => streaming.into(),
        (false, false) => table.to_string(),
        (false, true) => format!("{table}{streaming}"),
    }
}
