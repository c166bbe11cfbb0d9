//! The Lagrangian relaxation of a schedule.
//!
//! A schedule is at least as long as any device or link is busy, and as any chain of dependent work. So it is at least
//! as long as a weighted mean of those times, which is a sum over candidates and transfers, as a network can state.

use crate::{Candidate, Link, Problem, RegionId, ValueId};

/// Multipliers are whole numbers of these parts, so that rounding never raises a bound.
pub(crate) const ONE: u64 = 1 << 20;

/// A chain of regions, each of which reads what the one before wrote.
pub(crate) struct Path {
    /// How many of the regions before each one are on it.
    before: Vec<u32>,
    /// The values that join its regions, each with its reader.
    pub edges: Vec<(ValueId, RegionId)>,
}

/// They give a true bound if they add up to [`ONE`] at most.
pub(crate) struct Multipliers<'a> {
    pub path: &'a Path,
    /// The path's, each device's, and then one for each ordered pair of memories: see [`terms`].
    pub weights: Vec<u64>,
}

/// The positions of the multipliers.
pub(crate) mod terms {
    use crate::{DeviceId, Link, Problem};

    pub const PATH: usize = 0;

    pub fn device(device: DeviceId) -> usize {
        1 + device.index()
    }

    pub fn link(problem: &Problem, link: &Link) -> usize {
        1 + problem.devices().len() + link.from.index() * problem.memories().len() + link.to.index()
    }

    pub fn count(problem: &Problem) -> usize {
        1 + problem.devices().len() + problem.memories().len().pow(2)
    }

    /// The terms that a copy over a link adds to.
    pub fn of_copy(problem: &Problem, over: &Link) -> impl Iterator<Item = usize> {
        let devices = (0..problem.devices().len()).map(DeviceId::new);
        let occupied = devices.filter(|&id| over.occupies.contains(problem[id].memory));
        occupied.map(device).chain([link(problem, over)])
    }
}

impl Path {
    /// The longest chain, when each region takes `time`.
    pub fn longest(problem: &Problem, time: impl Fn(RegionId) -> u64) -> Self {
        let count = problem.regions().len();
        let mut lengths = vec![0u64; count];
        let mut entered_by = vec![None; count];
        for (position, region) in problem.regions().iter().enumerate() {
            let made = region
                .inputs
                .iter()
                .filter_map(|&input| Some((input, problem.producer(input)?)));
            entered_by[position] = made.max_by_key(|(_, producer)| lengths[producer.index()]);
            let before = entered_by[position].map_or(0, |(_, producer)| lengths[producer.index()]);
            lengths[position] = before.saturating_add(time(RegionId::new(position)));
        }
        let (mut before, mut edges) = (vec![0; count + 1], Vec::new());
        let mut next = (0..count).max_by_key(|&region| lengths[region]);
        while let Some(region) = next {
            before[region + 1] = 1;
            edges.extend(entered_by[region].map(|(value, _)| (value, RegionId::new(region))));
            next = entered_by[region].map(|(_, producer)| producer.index());
        }
        for region in 0..count {
            before[region + 1] += before[region];
        }
        Self { before, edges }
    }

    pub fn crosses(&self, candidate: &Candidate) -> bool {
        self.before[candidate.regions().end] > self.before[candidate.region.index()]
    }
}

impl Multipliers<'_> {
    pub fn of_step(&self, candidate: &Candidate, nanoseconds: u64) -> u64 {
        let on_path = if self.path.crosses(candidate) {
            self.weights[terms::PATH]
        } else {
            0
        };
        scale(
            nanoseconds,
            on_path + self.weights[terms::device(candidate.device)],
        )
    }

    pub fn of_copy(&self, problem: &Problem, link: &Link, nanoseconds: u64) -> u64 {
        scale(
            nanoseconds,
            terms::of_copy(problem, link).map(|term| self.weights[term]).sum(),
        )
    }

    pub fn of_path(&self, nanoseconds: u64) -> u64 {
        scale(nanoseconds, self.weights[terms::PATH])
    }
}

fn scale(nanoseconds: u64, weight: u64) -> u64 {
    (u128::from(nanoseconds) * u128::from(weight) / u128::from(ONE))
        .try_into()
        .unwrap_or(u64::MAX)
}
