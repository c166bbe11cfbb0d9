//! `placewise devices`: what is present, and how to get what is not.

use placewise::DeviceStatus;
use serde_json::json;

use crate::arguments::MachineArguments;
use crate::failure::Result;
use crate::text::{self, Table};
use crate::{machine, terminal};

pub fn execute(machine: &MachineArguments, json: bool) -> Result<()> {
    let engine = machine::engine(machine)?.build()?;
    let devices = engine.devices();
    machine::report_warnings(&engine);
    if json {
        terminal::print_json(&devices.iter().map(to_json).collect::<Vec<_>>())
    } else {
        terminal::print(&to_text(&devices))
    }
}

fn to_json(device: &DeviceStatus) -> serde_json::Value {
    let info = device.info.as_ref();
    let missing = device
        .missing
        .iter()
        .map(|missing| json!({ "cause": missing.cause, "remedy": missing.remedy }));
    json!({
        "name": device.name,
        "available": info.is_some(),
        "hardware": info.map(|info| &info.hardware),
        "driver": info.map(|info| &info.driver),
        "memory_bytes": info.map(|info| info.memory_bytes),
        "software": info.map(|info| info.is_software),
        "missing": missing.collect::<Vec<_>>(),
    })
}

fn to_text(devices: &[DeviceStatus]) -> String {
    let mut table = Table::new(&["Device", "Status", "Hardware", ">Memory", "Driver"]);
    let mut advice = String::new();
    for device in devices {
        let name = device.name.to_string();
        match &device.info {
            None => table.add([name, "missing".into()]),
            Some(info) => {
                let status = match (info.is_software, device.missing.is_empty()) {
                    (true, _) => "software",
                    (false, true) => "ready",
                    (false, false) => "limited",
                };
                let memory = info.memory_bytes.map(text::bytes).unwrap_or_default();
                table.add([
                    name,
                    status.into(),
                    info.hardware.to_string(),
                    memory,
                    info.driver.to_string(),
                ]);
            }
        }
        for missing in &device.missing {
            advice += &format!("\n{}: {}\n", device.name, missing.cause);
            if !missing.remedy.is_empty() {
                advice += &text::wrapped("  ", &missing.remedy);
            }
        }
    }
    format!("{table}{advice}")
}
