//! Measures the offers of providers that fuse by themselves, where planning says that it is worth it.

use std::ops::Range;
use std::sync::Mutex;

use placewise_placement::Cost;
use placewise_providers::contract::{Executable, Fault};
use rustc_hash::FxHashMap;

use super::EngineInner;
use super::pipeline::done_setups;
use super::stage::Stage;
use crate::devices::{DeviceId, Devices, Machine};
use crate::planning::{
    Candidates, LoweredStage, PlanningInput, Policy, PricedOffer, offers_to_measure, repays_measuring,
};
use crate::sync::lock;

/// What one stage's offers were measured at, so that planning it again measures nothing twice.
#[derive(Default)]
pub(super) struct Measurements(Mutex<FxHashMap<Subject, Cost>>);

#[derive(PartialEq, Eq, Hash)]
struct Subject {
    device: DeviceId,
    regions: Range<usize>,
}

/// An offer that was prepared in order to measure it.
pub(super) struct MeasuredKernel {
    subject: Subject,
    _executable: Box<dyn Executable>,
}

impl Subject {
    fn of(priced: &PricedOffer) -> Self {
        Self {
            device: priced.device,
            regions: priced.regions.clone(),
        }
    }
}

impl MeasuredKernel {
    pub fn is_among(&self, offers: &[PricedOffer]) -> bool {
        offers.iter().any(|priced| Subject::of(priced) == self.subject)
    }
}

/// Gives offers their measured costs, or rules them out. Measuring starts devices, so it renews the snapshot.
pub(super) fn measure_offers(
    engine: &EngineInner,
    stage: &Stage,
    policy: &Policy,
    machine: &mut Machine,
    candidates: &mut Candidates,
) -> Vec<MeasuredKernel> {
    let (lowered, devices) = (&*stage.lowered, &engine.executor.devices);
    let mut kernels = Vec::new();
    for unmeasured in offers_to_measure(
        PlanningInput {
            stage: lowered,
            machine,
            policy,
        },
        candidates,
    ) {
        let priced = &mut candidates.offers[unmeasured.offer];
        if let Some(&cost) = lock(&stage.measurements.0).get(&Subject::of(priced)) {
            priced.cost = cost;
            continue;
        }
        let done = done_setups(engine, lowered, std::slice::from_ref(priced));
        if !repays_measuring(
            PlanningInput {
                stage: lowered,
                machine,
                policy,
            },
            priced,
            &done,
            &unmeasured,
        ) {
            continue;
        }
        match measure(devices, lowered, priced) {
            Ok(kernel) => {
                lock(&stage.measurements.0).insert(Subject::of(priced), priced.cost);
                kernels.push(kernel);
            }
            Err(fault) => priced.ruled_out = Some(fault.to_string().into()),
        }
        *machine = devices.snapshot();
    }
    kernels
}

fn measure(
    devices: &Devices,
    stage: &LoweredStage,
    priced: &mut PricedOffer,
) -> Result<MeasuredKernel, Fault> {
    let device = devices.start(priced.device)?;
    let ban = |fault: &Fault| devices.ban(priced.device, priced.key_to_ban(stage, fault), fault);
    let executable = device
        .prepare(priced.region(stage).into(), &priced.offer)
        .inspect_err(ban)?;
    if let Some(cost) = executable.measure().transpose().inspect_err(ban)? {
        priced.cost = cost.with_scratch(priced.cost.scratch_bytes);
    }
    Ok(MeasuredKernel {
        subject: Subject::of(priced),
        _executable: executable,
    })
}
