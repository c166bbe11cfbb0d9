//! Runs of regions as one step, for providers that fuse by themselves, and the timing of their offers.
//!
//! Counting says little about such a provider's speed. So an offer is prepared and timed before the plan is made,
//! if it is a large part of the stage and the expected calls would repay that.

use std::ops::Range;
use std::sync::{Arc, Mutex};

use placewise_placement::{Cost, Name};
use placewise_program::region::Region;
use placewise_providers::contract::{Executable, Offer};
use rustc_hash::FxHashMap;

use super::menu::{Menu, ban, fingerprint, setup_ns, start_up_ns};
use super::{Task, Way, Wish};
use crate::engine::{HOST, Shared, Site, SiteState};
use crate::{Optimization, lock};

/// The name of every run's offer. No single region has it, so a decision with a run never serves another shape.
const RUN: &str = "run";
/// Work that takes the host less than this is not timed.
const LEAST_TIMED_NS: u64 = 20_000;
/// Nor is work that is less than one part in this many of its stage.
const MOST_TIMED: u64 = 16;
/// A timing is hoped to save one part in this many of the host's time.
const HOPED_GAIN: u64 = 4;
/// About how many runs a timing takes.
const TIMED_RUNS: u64 = 5;

/// What a way has to do with a run. By default, nothing.
#[derive(Clone, Default)]
pub(crate) struct Joining {
    /// The run's regions as one.
    region: Option<Arc<Region>>,
    /// The regions after the way's own that the run covers.
    more: usize,
    /// Whether this only stands for a later region of a run that was chosen.
    is_absorbed: bool,
    /// What was timed, kept so that preparing the plan finds its set-ups done.
    _timed: Option<Arc<dyn Executable>>,
}

/// What a task's offers were timed at, by site and regions.
#[derive(Default)]
pub(crate) struct Timings(Mutex<FxHashMap<(usize, Range<usize>), Cost>>);

impl Way {
    /// The regions that it covers.
    pub fn regions(&self) -> Range<usize> {
        self.region..self.region + 1 + self.joining.more
    }

    /// The run that it covers, as one region.
    pub fn run(&self) -> Option<&Arc<Region>> {
        self.joining.region.as_ref()
    }

    /// What its offer is for. A region that an earlier one's run has absorbed has nothing left to do.
    pub fn work<'a>(&'a self, task: &'a Task) -> Option<&'a Region> {
        (!self.joining.is_absorbed).then(|| self.run().map_or(&task.regions[self.region], |run| run))
    }

    /// A way for each region that it covers: itself, then stand-ins.
    pub(super) fn spread(&self) -> impl Iterator<Item = Self> {
        let stand_in = |region| Self {
            region,
            offer: Offer::new(RUN, self.offer.kind, self.offer.reads, []),
            cost: Cost::default(),
            joining: Joining {
                is_absorbed: true,
                ..Joining::default()
            },
            ..self.clone()
        };
        std::iter::once(self.clone()).chain(self.regions().skip(1).map(stand_in))
    }
}

impl Menu<'_> {
    /// Adds the runs of the site that was asked last, whose ways begin at `first`, and times what is worth it.
    pub(super) fn join_and_time(&mut self, engine: &Shared, task: &Task, wish: &Wish, first: usize) {
        let Some((site, state)) = self
            .sites
            .last()
            .filter(|(site, _)| site.provider.joins_regions())
            .cloned()
        else {
            return;
        };
        if engine.settings.optimization == Optimization::Full {
            let (runs, readers) = (longest_runs(task, site, &self.ways[first..]), last_readers(task));
            self.ways.extend(
                runs.into_iter()
                    .filter_map(|run| run_way(task, site, &state, run, &readers)),
            );
        }
        let mut host_ns = vec![u64::MAX; task.regions.len()];
        for way in self
            .ways
            .iter()
            .filter(|way| way.site == HOST && way.ruled_out.is_none())
        {
            host_ns[way.region] = host_ns[way.region].min(way.cost.total_ns().unwrap_or(u64::MAX));
        }
        let sum = |regions: Range<usize>| host_ns[regions].iter().copied().fold(0, u64::saturating_add);
        let least_ns = LEAST_TIMED_NS.max(sum(0..host_ns.len()) / MOST_TIMED);
        // A plan that is only to be read, or that must run at once, runs nothing.
        let may_time = wish.learns && task.saved.is_none() && !engine.settings.is_imagined;
        for way in self.ways[first..]
            .iter_mut()
            .filter(|way| way.ruled_out.is_none() && way.own.is_none())
        {
            let (key, host_ns) = ((site.index, way.regions()), sum(way.regions()));
            let known = lock(&task.timings.0).get(&key).copied();
            let is_worth_it = || {
                let setups = way
                    .offer
                    .setups
                    .iter()
                    .map(|setup| setup_ns(engine, site, &state, setup));
                let timing_ns = host_ns.saturating_mul(TIMED_RUNS);
                let once_ns = setups
                    .chain([start_up_ns(engine, site, &state)])
                    .try_fold(timing_ns, u64::checked_add);
                wish.share(once_ns) <= host_ns / HOPED_GAIN
            };
            if let Some(cost) = known {
                way.cost = cost;
            } else if may_time && host_ns >= least_ns && is_worth_it() {
                match time(engine, task, site, way) {
                    Ok(()) => _ = lock(&task.timings.0).insert(key, way.cost),
                    Err(cause) => way.ruled_out = Some(cause),
                }
            }
        }
    }
}

/// The longest runs, of two regions or more, that a site has a way for and that are pinned to no other.
fn longest_runs(task: &Task, site: &Site, ways: &[Way]) -> Vec<Range<usize>> {
    let is_allowed = |way: &&Way| {
        let pin = task.pins.get(way.region).copied().flatten();
        way.ruled_out.is_none() && way.own.is_none() && pin.is_none_or(|pinned| pinned == site.index)
    };
    let mut regions: Vec<_> = ways.iter().filter(is_allowed).map(|way| way.region).collect();
    regions.dedup();
    regions
        .chunk_by(|a, b| a + 1 == *b)
        .filter(|run| run.len() > 1)
        .map(|run| run[0]..run[0] + run.len())
        .collect()
}

fn run_way(
    task: &Task,
    site: &Site,
    state: &SiteState,
    run: Range<usize>,
    last_readers: &[usize],
) -> Option<Way> {
    let region = Region::joined(&task.regions[run.clone()], |value| {
        last_readers[value.index()] >= run.end
    });
    let mut offers = Vec::new();
    site.provider.offer(&region, &mut offers).ok()?;
    let offer = Offer {
        name: RUN,
        ..offers.pop()?
    };
    Some(Way {
        site: site.index,
        region: run.start,
        own: None,
        cost: state
            .rates
            .price(&offer.work)
            .with_scratch(offer.scratch_bytes as u64),
        ruled_out: ban(state, &region, &offer).map(Name::from),
        joining: Joining {
            region: Some(Arc::new(region)),
            more: run.len() - 1,
            ..Joining::default()
        },
        offer,
    })
}

/// For each value of the graph, the last region that reads it. The caller reads the outputs after all of them.
fn last_readers(task: &Task) -> Vec<usize> {
    let mut readers = vec![0; task.graph.values.len()];
    for (index, region) in task.regions.iter().enumerate() {
        region
            .inputs
            .iter()
            .for_each(|input| readers[input.index()] = index);
    }
    task.graph
        .outputs
        .iter()
        .for_each(|output| readers[output.index()] = usize::MAX);
    readers
}

/// Gives a way its measured cost, or says why it cannot run.
fn time(engine: &Shared, task: &Task, site: &Site, way: &mut Way) -> Result<(), Name> {
    let device = &engine.start(site).map_err(|fault| fault.to_string())?.device;
    let Some(region) = way.work(task) else {
        return Ok(());
    };
    let timed = device
        .prepare(region, &way.offer)
        .and_then(|prepared| Ok((prepared.measure().transpose()?, prepared)));
    let (measured, prepared) = timed.map_err(|fault| {
        engine.ban(site, fingerprint(region, &way.offer), &fault);
        fault.to_string()
    })?;
    way.cost = measured.map_or(way.cost, |cost| cost.with_scratch(way.cost.scratch_bytes));
    way.joining._timed = Some(prepared.into());
    Ok(())
}
