//! Every way to run each of a task's regions, priced, from the sites that are worth asking.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use placewise_placement::{CandidateKind, Name};
use placewise_program::graph::Primitive;
use placewise_program::region::{Body, Region};
use placewise_providers::contract::{Offer, Setup, SetupKey};

use super::{Task, Way, Wish};
use crate::engine::{HOST, Mode, Shared, Site, SiteState};
use crate::{Blocker, Error, ErrorKind, Operator, Optimization, Result};

pub(super) struct Menu<'a> {
    /// The sites of the problem, in the order of its devices.
    pub sites: Vec<(&'a Site, SiteState)>,
    pub ways: Vec<Way>,
    /// Regions that a site offers nothing for, as `(region, site, reason)`.
    pub unsupported: Vec<(usize, usize, Name)>,
    pub notes: Vec<Name>,
    /// The least that it would cost to start a site that was left out for that reason.
    pub skipped_start_ns: Option<u64>,
}

impl<'a> Menu<'a> {
    pub fn collect(engine: &'a Shared, task: &Task, wish: &Wish) -> Result<Self> {
        let mut menu = Self {
            sites: Vec::new(),
            ways: Vec::new(),
            unsupported: Vec::new(),
            notes: Vec::new(),
            skipped_start_ns: None,
        };
        menu.ask(engine, task, &engine.sites[HOST], engine.sites[HOST].snapshot());
        if wish.learns && task.saved.is_none() && !engine.settings.is_frozen {
            menu.ways
                .chunk_by_mut(|a, b| a.region == b.region)
                .for_each(retire_reference);
        }
        let is_free =
            matches!(engine.mode, Mode::Auto | Mode::Listed { has_host: true }) && !wish.is_thorough;
        let (involved, host_ns) = (task.involved_sites(), menu.host_ns(task, wish));
        for site in engine.sites.iter().skip(1) {
            let state = site.snapshot();
            let failed = (task.excluded & 1 << site.index != 0).then_some("it failed during this call");
            if let Some(cause) = state.out.as_deref().or(failed) {
                if engine.mode == Mode::Required {
                    return Err(Error::new(
                        ErrorKind::DeviceFailed,
                        format_args!("{} is not usable: {cause}", site.name),
                    ));
                }
                menu.notes
                    .push(format!("{} is left out: {cause}", site.name).into());
            } else if !(is_free
                && involved & 1 << site.index == 0
                && menu.skips(engine, site, &state, host_ns, wish))
            {
                let first = menu.ways.len();
                menu.ask(engine, task, site, state);
                menu.join_and_time(engine, task, wish, first);
            }
        }
        Ok(menu)
    }

    /// What the task costs on the host alone, with its share of the set-ups.
    fn host_ns(&self, task: &Task, wish: &Wish) -> u64 {
        let rates = &self.sites[HOST].1.rates;
        let mut best = vec![u64::MAX; task.regions.len()];
        for way in self.ways.iter().filter(|way| way.ruled_out.is_none()) {
            let setups = way
                .offer
                .setups
                .iter()
                .map(|setup| wish.share(rates.price(&[setup.work]).total_ns()));
            let total = setups.fold(
                way.cost.risk_adjusted_ns().unwrap_or(u64::MAX),
                u64::saturating_add,
            );
            best[way.region] = best[way.region].min(total);
        }
        best.into_iter().fold(0, u64::saturating_add)
    }

    /// Whether a site cannot be part of the best plan, so that it need not be asked for offers.
    fn skips(&mut self, engine: &Shared, site: &Site, state: &SiteState, host_ns: u64, wish: &Wish) -> bool {
        /// How wrong the estimates may be without this hiding a better plan from feedback.
        const DOUBT: u64 = 16;
        let start_ns = start_up_ns(engine, site, state);
        let round_trip_ns = (state.rates.upload.nanoseconds(0) + state.rates.download.nanoseconds(0)) as u64;
        let reason = if wish.share(Some(start_ns)) > host_ns {
            self.skipped_start_ns = Some(
                self.skipped_start_ns
                    .map_or(start_ns, |least| least.min(start_ns)),
            );
            "starting it would cost more than the whole plan on the host"
        } else if host_ns.saturating_mul(DOUBT) < round_trip_ns {
            "a copy there and back takes far longer than the whole plan on the host"
        } else {
            return false;
        };
        let verdict = if site.running().is_some() {
            "is left out"
        } else {
            "was not looked for"
        };
        self.notes
            .push(format!("{} {verdict}: {reason}", site.name).into());
        true
    }

    fn ask(&mut self, engine: &Shared, task: &Task, site: &'a Site, state: SiteState) {
        let mut offers = Vec::new();
        for index in 0..task.regions.len() {
            if let Err(reason) = offer(engine, task, index, (site, &state), &mut offers, &mut self.ways) {
                self.unsupported.push((index, site.index, reason));
            }
        }
        self.sites.push((site, state));
    }
}

/// For a provider's offers. The caller's own implementations may be of this kind too.
fn is_reference(offer: &Offer) -> bool {
    offer.kind == CandidateKind::SharedRuntime
}

/// Keeps feedback from trying the reference, which allocates in every call, where one of a region's other ways on the
/// host needs no set-up and costs no more.
fn retire_reference(ways: &mut [Way]) {
    let is_plain = |way: &Way| way.own.is_none() && is_reference(&way.offer);
    let price = |way: &Way| way.cost.risk_adjusted_ns().unwrap_or(u64::MAX);
    let is_ready = |way: &&Way| !is_plain(way) && way.ruled_out.is_none() && way.offer.setups.is_empty();
    let Some(tuned_ns) = ways.iter().filter(is_ready).map(price).min() else {
        return;
    };
    for way in ways
        .iter_mut()
        .filter(|way| is_plain(way) && price(way) >= tuned_ns)
    {
        way.ruled_out
            .get_or_insert("tuned code costs no more, and allocates nothing".into());
    }
}

/// Appends one site's ways to run one region. `offers` is scratch.
pub(super) fn offer(
    engine: &Shared,
    task: &Task,
    index: usize,
    (site, state): (&Site, &SiteState),
    offers: &mut Vec<Offer>,
    ways: &mut Vec<Way>,
) -> Result<(), Name> {
    let region = &task.regions[index];
    if let Some(operator) = own_operator(task, region) {
        return operator.offer(site, task, index, ways);
    }
    offers.clear();
    site.provider
        .offer(region, offers)
        .map_err(|unsupported| Name::from(unsupported.0))?;
    let is_plain = site.index == HOST && engine.settings.optimization == Optimization::None;
    // The reference allocates its own temporaries, which no limit could hold it to.
    if site.index == HOST && site.limit.is_some() && !is_plain && offers.len() > 1 {
        offers.retain(|offer| !is_reference(offer));
    }
    ways.extend(
        offers
            .drain(..)
            .filter(|offer| !is_plain || is_reference(offer))
            .map(|offer| {
                let cost = state
                    .rates
                    .price(&offer.work)
                    .with_scratch(offer.scratch_bytes as u64);
                let ruled_out = ban(state, region, &offer).map(Name::from);
                Way {
                    site: site.index,
                    region: index,
                    offer,
                    own: None,
                    cost,
                    ruled_out,
                    joining: Default::default(),
                }
            }),
    );
    Ok(())
}

pub(super) fn own_operator<'a>(task: &'a Task, region: &Region) -> Option<&'a Operator> {
    match region.body {
        Body::Single {
            primitive: Primitive::Opaque(id),
            ..
        } => task.operators.get(id as usize),
        _ => None,
    }
}

pub(super) fn ban(state: &SiteState, region: &Region, offer: &Offer) -> Option<Arc<str>> {
    if state.bans.is_empty() {
        return None;
    }
    let mut keys = offer
        .setups
        .iter()
        .map(|setup| setup.key)
        .chain([fingerprint(region, offer)]);
    keys.find_map(|key| state.bans.get(&key).cloned())
}

/// Equal for offers that would fail to prepare alike. Generated code serves every shape; a library may refuse one.
pub(super) fn fingerprint(region: &Region, offer: &Offer) -> SetupKey {
    let mut hasher = rustc_hash::FxHasher::default();
    (offer.name, region.body.name()).hash(&mut hasher);
    region
        .body
        .kernels()
        .iter()
        .for_each(|kernel| kernel.code.hash(&mut hasher));
    for value in region
        .inputs
        .iter()
        .chain(&region.outputs)
        .map(|&value| &region.graph[value])
    {
        let size_class = value.bytes().checked_ilog2().filter(|&bits| bits >= 26);
        (
            value.dtype,
            size_class,
            (offer.kind == CandidateKind::ProviderLibrary).then_some(&value.shape),
        )
            .hash(&mut hasher);
    }
    SetupKey(hasher.finish())
}

/// What is left to pay for starting a site.
pub(super) fn start_up_ns(engine: &Shared, site: &Site, state: &SiteState) -> u64 {
    let work = site
        .provider
        .start_up()
        .filter(|_| site.running().is_none() || engine.settings.is_frozen);
    work.map_or(0, |work| {
        state.rates.price(&[work]).total_ns().unwrap_or(u64::MAX)
    })
}

/// What is left to pay for a set-up. A frozen engine's plans do not depend on what has run before.
pub(super) fn setup_ns(engine: &Shared, site: &Site, state: &SiteState, setup: &Setup) -> u64 {
    let is_done = site
        .running()
        .is_some_and(|started| started.device.has_done(setup.key));
    if is_done && !engine.settings.is_frozen {
        0
    } else {
        state.rates.price(&[setup.work]).total_ns().unwrap_or(u64::MAX)
    }
}

/// Why a site cannot run each region that it cannot, one entry for each reason.
pub(crate) fn blockers(engine: &Shared, task: &Task, site: &Site) -> Vec<Blocker> {
    let absence = if engine.settings.is_imagined {
        None
    } else {
        engine.start(site).err()
    };
    for fault in site.running().iter().flat_map(|started| started.device.missing()) {
        if let placewise_providers::contract::Fault::Unavailable { setup: Some(key), .. } = fault {
            engine.ban(site, key, &fault);
        }
    }
    let state = site.snapshot();
    let out = absence
        .map(|fault| fault.to_string())
        .or(state.out.as_deref().map(str::to_owned));
    let mut blockers: Vec<Blocker> = Vec::new();
    for (index, region) in task.regions.iter().enumerate() {
        let mut ways = Vec::new();
        let refusal = offer(engine, task, index, (site, &state), &mut Vec::new(), &mut ways).err();
        let ruled_out = ways
            .iter()
            .map(|way| way.ruled_out.clone())
            .collect::<Option<Vec<_>>>()
            .and_then(|mut all| all.pop());
        let Some(reason) = out
            .clone()
            .or(refusal.or(ruled_out).map(|reason| reason.to_string()))
        else {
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
