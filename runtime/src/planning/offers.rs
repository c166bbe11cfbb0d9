//! One device's offers for one region, priced at its rates.

use std::hash::{Hash, Hasher};
use std::ops::Range;
use std::sync::Arc;

use placewise_placement::{CandidateKind, Cost, Name};
use placewise_program::region::Region;
use placewise_providers::contract::{Fault, Offer, SetupKey};

use super::placement::Choice;
use super::{Division, LoweredStage, PlanningInput, division, tuning};
use crate::devices::{DeviceId, DeviceSnapshot, MemoryId, RegionTiming};
use crate::extend::Implementation;
use crate::optimization::Optimization;

/// An offer with its device, its regions and its price: what becomes one candidate of the problem.
#[derive(Clone)]
pub(crate) struct PricedOffer {
    pub device: DeviceId,
    /// One region, unless they are joined.
    pub regions: Range<usize>,
    /// The regions as one, for a provider that fuses by itself.
    pub joined: Option<Arc<Region>>,
    pub offer: Offer,
    /// The embedder's code, if that is what runs.
    pub custom: Option<Implementation>,
    /// Its parts, if it runs the region by rows.
    pub division: Option<Arc<Division>>,
    pub cost: Cost,
    pub ruled_out: Option<Name>,
}

impl PricedOffer {
    /// A provider's offer for `region`, which is `regions` of its stage.
    pub(super) fn new(device: &DeviceSnapshot, regions: Range<usize>, region: &Region, offer: Offer) -> Self {
        Self {
            device: device.id,
            regions,
            joined: None,
            custom: None,
            division: None,
            cost: device
                .rates
                .price(&offer.work)
                .with_scratch(offer.scratch_bytes as u64),
            ruled_out: ban(device, region, &offer).or_else(|| outlasts_watchdog(device, &offer)),
            offer,
        }
    }

    /// The work that it runs.
    pub fn region<'a>(&'a self, stage: &'a LoweredStage) -> &'a Region {
        self.joined
            .as_deref()
            .unwrap_or(&stage.regions[self.regions.start])
    }

    pub(super) fn is_valid(&self) -> bool {
        self.ruled_out.is_none()
    }

    /// Whether it is the CPU's reference evaluator.
    pub(super) fn is_reference(&self) -> bool {
        self.custom.is_none() && is_reference(&self.offer)
    }

    /// What to ban now that it has failed to prepare: the set-up that is missing, or else offers like it.
    pub fn key_to_ban(&self, stage: &LoweredStage, fault: &Fault) -> SetupKey {
        match fault {
            Fault::Unavailable { setup: Some(key), .. }
                if self.offer.setups.iter().any(|setup| setup.key == *key) =>
            {
                *key
            }
            _ => fingerprint(self.region(stage), &self.offer),
        }
    }
}

/// Appends a device's offers for one of the stage's regions, or says why it has none.
pub(super) fn ask(
    input: PlanningInput<'_>,
    device: &DeviceSnapshot,
    index: usize,
    priced: &mut Vec<PricedOffer>,
) -> Result<(), Name> {
    let region = &input.stage.regions[index];
    if let Some(operator) = input.stage.custom_operator(region) {
        let offers = operator.offers(device, region, &input.stage.spec.facts);
        if offers.is_empty() {
            return Err(format!("{} has no implementation for it", operator.name()).into());
        }
        priced.extend(offers.into_iter().map(|custom| PricedOffer {
            device: device.id,
            regions: index..index + 1,
            joined: None,
            offer: custom.offer,
            custom: Some(custom.implementation),
            division: None,
            cost: custom.cost,
            ruled_out: custom.failed_guard,
        }));
        return Ok(());
    }
    let mut offers = Vec::new();
    device
        .provider
        .offer(region.into(), &mut offers)
        .map_err(|unsupported| Name::from(unsupported.0))?;
    let timing = tuning::timing_of(input, device, region);
    let fastest = timing
        .and_then(RegionTiming::fastest)
        .map(|timed| timed.name.as_str());
    let saved = input
        .stage
        .saved
        .as_ref()
        .and_then(|saved| saved.offer_for(index));
    if input.policy.offers_every_variant {
        device
            .provider
            .offer_variants(region.into(), &|_| true, &mut offers);
    } else if fastest.or(saved).is_some() {
        let is_wanted = |name: &str| [fastest, saved].contains(&Some(name));
        device
            .provider
            .offer_variants(region.into(), &is_wanted, &mut offers);
    }
    drop_unsupported(device, &mut offers)?;
    if device.is_host() {
        if input.policy.optimization == Optimization::None {
            offers.retain(is_reference);
        } else if input.machine[MemoryId::HOST].limit.is_some() && offers.len() > 1 {
            // The reference allocates its own temporaries, which no limit could hold it to.
            offers.retain(|offer| !is_reference(offer));
        }
    }
    let first = priced.len();
    priced.extend(
        offers
            .into_iter()
            .map(|offer| PricedOffer::new(device, index..index + 1, region, offer)),
    );
    if input.policy.optimization == Optimization::Full {
        let by_rows = division::offers(input, device, index, &priced[first..]);
        priced.extend(by_rows);
    }
    if let Some(timing) = timing {
        tuning::correct_prices(timing, &mut priced[first..]);
    }
    Ok(())
}

/// Drops the offers that need what a device's hardware lacks, and says why if that leaves none.
pub(super) fn drop_unsupported(device: &DeviceSnapshot, offers: &mut Vec<Offer>) -> Result<(), Name> {
    for (key, cause) in device.unsupported.iter() {
        offers.retain(|offer| offer.setups.iter().all(|setup| setup.key != *key));
        if offers.is_empty() {
            return Err(cause.clone().into());
        }
    }
    Ok(())
}

/// What to ban in order to rule out a chosen offer, and those like it. Joined and custom offers have no such key.
pub(crate) fn fingerprint_of(input: PlanningInput<'_>, choice: &Choice) -> Option<SetupKey> {
    let mut offered = Vec::new();
    ask(
        input,
        &input.machine[choice.device],
        choice.regions.start,
        &mut offered,
    )
    .ok()?;
    let priced = offered
        .iter()
        .find(|priced| Choice::of(priced) == *choice && priced.custom.is_none())?;
    Some(fingerprint(priced.region(input.stage), &priced.offer))
}

fn is_reference(offer: &Offer) -> bool {
    offer.kind == CandidateKind::SharedRuntime
}

/// A reset would lose all that is on the device, so an estimate of half the watchdog's patience is already too long.
fn outlasts_watchdog(device: &DeviceSnapshot, offer: &Offer) -> Option<Name> {
    let longest_ns = device.watchdog_ns? as f64 / 2.0;
    let is_too_long = offer
        .work
        .iter()
        .any(|&work| device.rates.nanoseconds(&[work]) > longest_ns);
    is_too_long.then(|| "it may run for so long that the system's watchdog would reset the GPU".into())
}

/// Why an offer like this one, or one with a set-up of this one's, could not be prepared.
fn ban(device: &DeviceSnapshot, region: &Region, offer: &Offer) -> Option<Name> {
    if device.bans.is_empty() {
        return None;
    }
    let mut keys = offer
        .setups
        .iter()
        .map(|setup| setup.key)
        .chain([fingerprint(region, offer)]);
    keys.find_map(|key| device.bans.get(&key).cloned())
        .map(Name::from)
}

/// Equal for offers that would fail to prepare alike. Generated code serves every shape but a huge one, while a
/// library may refuse any.
fn fingerprint(region: &Region, offer: &Offer) -> SetupKey {
    const HUGE_BYTES: usize = 1 << 26;
    let mut hasher = rustc_hash::FxHasher::default();
    offer.name.hash(&mut hasher);
    region.body.name().hash(&mut hasher);
    for kernel in region.body.kernels() {
        kernel.code.hash(&mut hasher);
    }
    for &value in region.inputs.iter().chain(&region.outputs) {
        let value = &region.graph[value];
        value.dtype.hash(&mut hasher);
        (value.bytes() / HUGE_BYTES).checked_ilog2().hash(&mut hasher);
        if offer.kind == CandidateKind::ProviderLibrary {
            value.shape.hash(&mut hasher);
        }
    }
    SetupKey(hasher.finish())
}
