//! When each region and copy is expected to run, on a track for each device and link.

use serde::Serialize;

use super::graph::lane_of;
use crate::explain::Account;
use crate::text;

#[derive(Clone, Copy, Serialize)]
pub struct Interval {
    track: usize,
    pub start_ns: u64,
    ns: u64,
}

#[derive(PartialEq, Serialize)]
pub struct Track {
    name: String,
    /// `None` for a link.
    lane: Option<usize>,
}

#[derive(Serialize)]
pub struct MemoryUse {
    name: String,
    peak: String,
    lane: usize,
    capacity: Option<u64>,
    /// When each step starts, and the most bytes held during it, in the order of time.
    steps: Vec<[u64; 2]>,
}

pub struct Timeline {
    pub tracks: Vec<Track>,
    pub regions: Vec<Interval>,
    /// `None` for the copy of a resident weight.
    pub transfers: Vec<Option<Interval>>,
}

impl Timeline {
    /// A serial plan states no start times: there, each thing starts when the one before ends.
    pub fn of(account: &Account<'_>) -> Self {
        let plan = account.plan;
        let tracks = account.devices().map(|(id, device)| Track {
            name: text::clipped(&device.name, 24),
            lane: Some(id.index()),
        });
        let mut timeline = Self {
            tracks: tracks.collect(),
            regions: Vec::new(),
            transfers: vec![None; plan.transfers.len()],
        };
        let mut copies: Vec<_> = plan
            .transfers
            .iter()
            .enumerate()
            .filter(|(_, copy)| copy.count > 0)
            .collect();
        copies.sort_by_key(|(_, copy)| copy.before_step);
        let (mut copies, mut now_ns) = (copies.into_iter().peekable(), 0);
        for position in 0..=plan.steps.len() {
            while let Some((index, copy)) = copies.next_if(|(_, copy)| copy.before_step <= position) {
                let (track, start_ns) = (
                    timeline.link_track(account.route(copy)),
                    copy.start_ns.unwrap_or(now_ns),
                );
                timeline.transfers[index] = Some(Interval {
                    track,
                    start_ns,
                    ns: copy.predicted_ns,
                });
                now_ns = start_ns.saturating_add(copy.predicted_ns);
            }
            let Some(step) = plan.steps.get(position) else {
                break;
            };
            let candidate = &account.problem[step.candidate];
            now_ns = step.start_ns.unwrap_or(now_ns);
            for &ns in &account.region_ns[candidate.regions()] {
                timeline.regions.push(Interval {
                    track: candidate.device.index(),
                    start_ns: now_ns,
                    ns,
                });
                now_ns = now_ns.saturating_add(ns);
            }
        }
        timeline
    }

    pub fn memories(&self, account: &Account<'_>) -> Vec<MemoryUse> {
        let charts = account.memory_use().map(|(id, bytes)| {
            let starts = account
                .plan
                .steps
                .iter()
                .map(|step| self.regions[step.region.index()].start_ns);
            let mut steps: Vec<_> = starts
                .zip(&bytes)
                .map(|(start_ns, &bytes)| [start_ns, bytes])
                .collect();
            steps.sort_unstable();
            MemoryUse {
                name: account.memory_name(id),
                peak: account.peak_of_limit(id, bytes.into_iter().max().unwrap_or(0)),
                lane: lane_of(account, id),
                capacity: account.problem[id].capacity_bytes,
                steps,
            }
        });
        charts.collect()
    }

    fn link_track(&mut self, name: String) -> usize {
        let track = Track { name, lane: None };
        let position = self.tracks.iter().position(|known| *known == track);
        position.unwrap_or_else(|| {
            self.tracks.push(track);
            self.tracks.len() - 1
        })
    }
}
