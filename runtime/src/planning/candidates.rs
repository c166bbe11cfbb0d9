//! The priced offers for all of a stage's regions, from the devices that are worth asking.

use placewise_placement::Name;

use super::setups::{price, saturating_sum, start_up_ns};
use super::{LoweredStage, PlanningInput, PricedOffer, joined, offers};
use crate::devices::{DeviceId, DeviceSet, DeviceSnapshot, MemoryId, Mode};
use crate::error::{Error, ErrorKind, Result};

#[derive(Default)]
pub(crate) struct Candidates {
    /// The devices that were asked, in the order of the problem's ids.
    pub(super) devices: Vec<DeviceId>,
    /// In the order of the problem's ids.
    pub offers: Vec<PricedOffer>,
    pub(super) unsupported: Vec<Unsupported>,
    /// Why each other device was not asked.
    pub(super) notes: Vec<Name>,
    /// The cheapest start-up among the devices that were not asked because it would not repay itself.
    pub(super) skipped_start_up_ns: Option<u64>,
}

/// A region that a device offers nothing for.
pub(super) struct Unsupported {
    pub region: usize,
    pub device: DeviceId,
    pub reason: Name,
}

impl Candidates {
    pub fn collect(input: PlanningInput<'_>) -> Result<Self> {
        let PlanningInput {
            stage,
            machine,
            policy,
        } = input;
        let mut candidates = Self::default();
        candidates.ask(input, machine.host());
        if policy.takes_feedback && stage.saved.is_none() && !policy.is_frozen {
            for offers in candidates.offers.chunk_by_mut(|a, b| a.regions == b.regions) {
                retire_reference(offers);
            }
        }
        let may_skip = machine.mode.allows_host() && !policy.prices_every_device;
        let host_ns = candidates.host_only_ns(input);
        let mut absent = Vec::new();
        for device in &machine.devices[1..] {
            if let Some(cause) = why_unusable(stage, device) {
                // A device that has joined only to run foreign operators was not asked for.
                if machine.mode == Mode::Required && !device.is_fallback {
                    let cause = format_args!("{} is not usable: {cause}", device.name);
                    return Err(Error::new(ErrorKind::DeviceFailed, cause));
                }
                if device.is_started {
                    candidates
                        .notes
                        .push(format!("{} is left out: {cause}", device.name).into());
                } else {
                    absent.push(&*device.name);
                }
            } else if may_skip
                && !is_involved(stage, device)
                && let Some(hopeless) = why_hopeless(input, device, host_ns)
            {
                candidates.skip(device, hopeless);
            } else {
                candidates.ask(input, device);
            }
        }
        if !absent.is_empty() {
            let note = format!("not present: {}; `placewise devices` says why", absent.join(", "));
            candidates.notes.push(note.into());
        }
        Ok(candidates)
    }

    fn ask(&mut self, input: PlanningInput<'_>, device: &DeviceSnapshot) {
        let first = self.offers.len();
        for region in 0..input.stage.regions.len() {
            if let Err(reason) = offers::ask(input, device, region, &mut self.offers) {
                self.unsupported.push(Unsupported {
                    region,
                    device: device.id,
                    reason,
                });
            }
        }
        let joined = joined::offers(input, device, &self.offers[first..]);
        self.offers.extend(joined);
        self.devices.push(device.id);
    }

    fn skip(&mut self, device: &DeviceSnapshot, hopeless: Hopeless) {
        let reason = match hopeless {
            Hopeless::StartUp(start_up_ns) => {
                let cheapest = self.skipped_start_up_ns.unwrap_or(u64::MAX).min(start_up_ns);
                self.skipped_start_up_ns = Some(cheapest);
                "starting it would cost more than the whole plan on the host"
            }
            Hopeless::RoundTrip => "a copy there and back takes far longer than the whole plan on the host",
        };
        let verdict = if device.is_started {
            "is left out"
        } else {
            "was not looked for"
        };
        self.notes
            .push(format!("{} {verdict}: {reason}", device.name).into());
    }

    /// What the stage costs on the host alone, with its part of the set-ups.
    fn host_only_ns(&self, input: PlanningInput<'_>) -> u64 {
        let host = input.machine.host();
        let by_region = self.cheapest_on_host(input.stage, |priced| {
            let setups = priced
                .offer
                .setups
                .iter()
                .map(|setup| input.policy.amortize(price(host, setup.work)));
            saturating_sum(setups).saturating_add(priced.cost.risk_adjusted_ns().unwrap_or(u64::MAX))
        });
        saturating_sum(by_region)
    }

    /// For each region, the lowest price among the host's valid offers.
    pub(super) fn cheapest_on_host(
        &self,
        stage: &LoweredStage,
        price: impl Fn(&PricedOffer) -> u64,
    ) -> Vec<u64> {
        let mut cheapest = vec![u64::MAX; stage.regions.len()];
        for priced in &self.offers {
            if priced.device == DeviceId::HOST && priced.is_valid() {
                let region = priced.regions.start;
                cheapest[region] = cheapest[region].min(price(priced));
            }
        }
        cheapest
    }

    /// For each region, the devices that have a valid offer for it.
    pub(super) fn able_devices(&self, stage: &LoweredStage) -> Vec<DeviceSet> {
        let mut able = vec![DeviceSet::EMPTY; stage.regions.len()];
        for priced in self.offers.iter().filter(|priced| priced.is_valid()) {
            able[priced.regions.start].insert(priced.device);
        }
        able
    }

    /// Why a device has no valid offer for a region.
    pub(super) fn obstacle(&self, region: usize, device: DeviceId) -> Option<Name> {
        let mut unsupported = self.unsupported.iter();
        if let Some(found) = unsupported.find(|found| found.region == region && found.device == device) {
            return Some(found.reason.clone());
        }
        let mut offers = self
            .offers
            .iter()
            .filter(|priced| priced.regions.start == region && priced.device == device);
        offers.find_map(|priced| priced.ruled_out.clone())
    }
}

/// Why a device cannot be part of the best plan, so that it need not be asked for offers.
enum Hopeless {
    /// It would take this long to start.
    StartUp(u64),
    RoundTrip,
}

fn why_hopeless(input: PlanningInput<'_>, device: &DeviceSnapshot, host_ns: u64) -> Option<Hopeless> {
    /// How wrong the estimates may be without this hiding a better plan from feedback.
    const MAX_ERROR: u64 = 16;
    let start_up_ns = start_up_ns(device, input.policy);
    let round_trip_ns = device.rates.upload.nanoseconds(0) + device.rates.download.nanoseconds(0);
    if input.policy.amortize(start_up_ns) > host_ns {
        Some(Hopeless::StartUp(start_up_ns))
    } else if host_ns.saturating_mul(MAX_ERROR) < round_trip_ns as u64 {
        Some(Hopeless::RoundTrip)
    } else {
        None
    }
}

fn why_unusable<'a>(stage: &LoweredStage, device: &'a DeviceSnapshot) -> Option<&'a str> {
    match &device.disabled {
        Some(cause) => Some(cause),
        None if stage.spec.excluded.contains(device.id) => Some("it failed during this call"),
        None => None,
    }
}

/// Whether the caller's values or constraints involve a device, whatever it costs.
fn is_involved(stage: &LoweredStage, device: &DeviceSnapshot) -> bool {
    let holds_argument = stage
        .spec
        .arguments
        .iter()
        .any(|argument| argument.residency.contains(device.memory));
    let gets_output = stage
        .spec
        .goals
        .iter()
        .any(|goal| goal.memory(MemoryId::HOST) == Some(device.memory));
    let is_named = stage.saved.is_some() || stage.pins.contains(&Some(device.id));
    is_named || device.has_own_memory() && (holds_argument || gets_output)
}

/// Keeps feedback from trying the reference evaluator, which allocates in every call, where another of a region's
/// offers on the host needs no set-up and costs no more.
fn retire_reference(offers: &mut [PricedOffer]) {
    let price = |priced: &PricedOffer| priced.cost.risk_adjusted_ns().unwrap_or(u64::MAX);
    let is_ready =
        |priced: &&PricedOffer| !priced.is_reference() && priced.is_valid() && priced.offer.setups.is_empty();
    let Some(tuned_ns) = offers.iter().filter(is_ready).map(price).min() else {
        return;
    };
    for priced in offers {
        if priced.is_reference() && price(priced) >= tuned_ns {
            priced
                .ruled_out
                .get_or_insert("tuned code costs no more, and allocates nothing".into());
        }
    }
}
