//! Offers runs of device regions as captured graphs.
//!
//! The runs are not enumerated. The problem is solved as if every launch were replayed, and the longest runs of that
//! plan become candidates of the real problem.

use placewise_placement::{Candidate, CandidateId, CandidateKind, Cost, RegionId, Setup, solve};
use placewise_providers::contract::MemorySpace;

use super::draft::{Draft, build};
use crate::{Optimization, Result};

pub(super) const GRAPH: &str = "graph";

impl Draft<'_> {
    pub fn offer_graphs(&mut self) -> Result<()> {
        let ways = 0..self.menu.ways.len();
        let may_pay = self.task.regions.len() > 1 && self.engine.settings.optimization == Optimization::Full;
        if !may_pay || !ways.clone().any(|way| self.is_capturable(way)) {
            return Ok(());
        }
        let mut hopeful = self.builder.clone();
        for way in ways.filter(|&way| self.is_capturable(way)) {
            hopeful.candidate_mut(CandidateId::new(way)).cost = self.replayed_cost(way);
        }
        // If there is no plan, solving the real problem says why.
        let Ok(plan) = solve(&build(hopeful)?) else {
            return Ok(());
        };
        self.offer_runs(
            &plan
                .steps
                .iter()
                .map(|step| Some(step.candidate.index()))
                .collect::<Vec<_>>(),
        );
        // Feedback may yet move work to a device that the estimates pass over, and it should find graphs there.
        for (site, _) in &self.menu.sites[1..] {
            self.offer_runs(&self.cheapest_capturable(site.index));
        }
        Ok(())
    }

    fn is_capturable(&self, way: usize) -> bool {
        let way = &self.menu.ways[way];
        let stays_on_device =
            (way.offer.reads, way.offer.writes) == (MemorySpace::Device, MemorySpace::Device);
        let pin = self.task.pins.get(way.region).copied().flatten();
        way.offer.is_capturable
            && stays_on_device
            && way.ruled_out.is_none()
            && pin.is_none_or(|site| site == way.site)
    }

    fn launches(&self, way: usize) -> u32 {
        self.menu.ways[way]
            .offer
            .work
            .iter()
            .map(|work| work.launches)
            .sum()
    }

    /// A way's cost as one of many in a graph.
    fn replayed_cost(&self, index: usize) -> Cost {
        const TYPICAL_LAUNCHES: u32 = 64;
        let way = &self.menu.ways[index];
        let mut cost = way.cost;
        if let Some(replay) = self.engine.sites[way.site].provider.replay(TYPICAL_LAUNCHES) {
            let whole = self
                .state(way.site)
                .rates
                .price(&[replay.each_call])
                .total_ns()
                .unwrap_or(u64::MAX);
            let share = (whole / u64::from(TYPICAL_LAUNCHES)).saturating_mul(self.launches(index).into());
            cost.queue_ns = cost.queue_ns.min(share);
        }
        cost
    }

    /// For each region, a site's best way that can be captured.
    pub fn cheapest_capturable(&self, site: usize) -> Vec<Option<usize>> {
        let mut best: Vec<Option<(Option<u64>, usize)>> = vec![None; self.task.regions.len()];
        for (index, way) in self.menu.ways.iter().enumerate() {
            if way.site == site && self.is_capturable(index) {
                let offered = (self.replayed_cost(index).total_ns(), index);
                best[way.region] = Some(best[way.region].map_or(offered, |known| known.min(offered)));
            }
        }
        best.into_iter()
            .map(|best| best.map(|(_, index)| index))
            .collect()
    }

    /// Offers the longest capturable runs of a choice of one way, or none, for each region.
    fn offer_runs(&mut self, chosen: &[Option<usize>]) {
        let site_of = |way: &Option<usize>| {
            way.filter(|&way| self.is_capturable(way))
                .map(|way| self.menu.ways[way].site)
        };
        let runs = chosen.chunk_by(|a, b| site_of(a).is_some() && site_of(a) == site_of(b));
        let runs: Vec<Vec<_>> = runs
            .filter(|run| run.len() > 1)
            .map(|run| run.iter().flatten().copied().collect())
            .collect();
        let extent = |run: &[usize]| {
            (
                self.menu.ways[run[0]].site,
                self.menu.ways[run[0]].region,
                run.len(),
            )
        };
        let known: rustc_hash::FxHashSet<_> = self.graphs.iter().map(|run| extent(run)).collect();
        let new: Vec<_> = runs
            .into_iter()
            .filter(|run| !known.contains(&extent(run)))
            .collect();
        new.into_iter().for_each(|run| _ = self.offer_run(run));
    }

    /// Adds the candidate that replays these ways, of consecutive regions, if their device can.
    pub fn offer_run(&mut self, run: Vec<usize>) -> Option<CandidateId> {
        let ways = &self.menu.ways;
        let (first, rates) = (&ways[run[0]], &self.state(ways[run[0]].site).rates);
        let site = &self.engine.sites[first.site];
        let replay = site
            .provider
            .replay(run.iter().map(|&way| self.launches(way)).sum())?;
        let mut cost = rates
            .price(&[replay.each_call])
            .with_scratch(self.inner_bytes(&run));
        cost.execution_ns = run
            .iter()
            .map(|&way| ways[way].cost.execution_ns)
            .fold(cost.execution_ns, u64::saturating_add);
        let cost = super::with_call(cost, first.region);
        let capture = Setup::new("capture a graph", rates.price(&[replay.capture]).total_ns()?);
        let mut graph = Candidate::new(
            GRAPH,
            RegionId::new(first.region),
            CandidateKind::ProviderGraph,
            cost,
        )
        .on(self.device(first.site)?, self.memory(site.memory))
        .covering(run.len())
        .with_setup(self.builder.add_setup(capture));
        for &way in &run {
            let member = self.candidate_mut(way);
            graph.setups.extend(&member.setups);
            graph.guards.extend(member.guards.iter().cloned());
            if graph.notes.is_empty() {
                graph.notes.clone_from(&member.notes);
            }
            if member.preparation != placewise_placement::Preparation::Ready {
                graph.preparation = member.preparation;
            }
        }
        graph.setups.sort_unstable();
        graph.setups.dedup();
        self.graphs.push(run);
        Some(self.builder.add_candidate(graph))
    }

    /// The most bytes that a run holds at once in scratch and in values that never leave it. The planner counts
    /// neither.
    fn inner_bytes(&self, run: &[usize]) -> u64 {
        let (task, first) = (self.task, self.menu.ways[run[0]].region);
        let mut last_readers = rustc_hash::FxHashMap::default();
        for (index, region) in task.regions.iter().enumerate().skip(first).take(run.len()) {
            last_readers.extend(region.inputs.iter().map(|&input| (input, index)));
        }
        // Finding the values that do leave takes a look at the whole task, which only a limit is worth.
        let later = task.regions[first + run.len()..]
            .iter()
            .take_while(|_| self.has_capacity);
        for value in later.flat_map(|region| &region.inputs).chain(&task.graph.outputs) {
            last_readers.remove(value);
        }
        let (mut freed_after, mut held, mut peak) = (vec![0; run.len()], 0, 0);
        for (offset, &way) in run.iter().enumerate() {
            for output in &task.regions[first + offset].outputs {
                if let Some(&last) = last_readers.get(output) {
                    let bytes = task.graph[*output].bytes() as u64;
                    (held, freed_after[last - first]) = (
                        bytes.saturating_add(held),
                        bytes.saturating_add(freed_after[last - first]),
                    );
                }
            }
            peak = peak.max(held.saturating_add(self.menu.ways[way].cost.scratch_bytes));
            held = held.saturating_sub(freed_after[offset]);
        }
        peak
    }
}
