//! What keeps a device from running all of a stage.

use super::{PlanningInput, offers};
use crate::devices::{DeviceId, DeviceSnapshot};

/// One reason that a device cannot run part of a program.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Blocker {
    /// The names of the operators concerned.
    pub operators: Vec<String>,
    /// What the device lacks.
    pub reason: String,
}

/// Why a device cannot run each region that it cannot, with one entry for each reason.
pub(crate) fn blockers(input: PlanningInput<'_>, device: DeviceId) -> Vec<Blocker> {
    let mut blockers: Vec<Blocker> = Vec::new();
    for (index, region) in input.stage.regions.iter().enumerate() {
        let Some(reason) = obstacle(input, &input.machine[device], index) else {
            continue;
        };
        let operators = region
            .sources()
            .into_iter()
            .map(|source| region.graph[source].name.to_string());
        match blockers.iter_mut().find(|blocker| blocker.reason == reason) {
            Some(blocker) => blocker.operators.extend(operators),
            None => blockers.push(Blocker {
                operators: operators.collect(),
                reason,
            }),
        }
    }
    blockers
}

fn obstacle(input: PlanningInput<'_>, device: &DeviceSnapshot, region: usize) -> Option<String> {
    if let Some(cause) = &device.disabled {
        return Some(cause.to_string());
    }
    let mut priced = Vec::new();
    if let Err(reason) = offers::ask(input, device, region, &mut priced) {
        return Some(reason.to_string());
    }
    if priced.iter().any(|priced| priced.is_valid()) {
        return None;
    }
    priced.pop()?.ruled_out.map(|reason| reason.to_string())
}
