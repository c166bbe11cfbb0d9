//! Drops the labels that no best answer needs: those that are forbidden, cannot fit, or are dominated
//! (dead-end elimination).

use std::collections::VecDeque;

use super::Budget;
use super::part::{Cutter, Part};
use crate::lists::Lists;
use crate::network::{Demand, FORBIDDEN, Incidence, Network};

/// The most labels of one variable that are compared with each other.
const MOST_LABELS_COMPARED: usize = 256;

/// A smaller network with the same least cost.
pub(super) struct Reduction {
    pub part: Part,
    /// A label for each variable of the whole: the only one left, for those that are not in the part.
    pub settled: Vec<u32>,
}

impl Reduction {
    pub fn lift(&self, own: &[u32]) -> Vec<u32> {
        let mut whole = self.settled.clone();
        self.part.lift(own, &mut whole);
        whole
    }
}

/// Reduces a network to its `alive` labels and further. `None` if they hold no valid answer.
///
/// Valid labels in `incumbent`, which must be alive, are changed into ones that are kept and cost no more.
pub(super) fn reduce(
    network: &Network,
    alive: Vec<bool>,
    incumbent: Option<&mut [u32]>,
    budget: &mut Budget<'_>,
) -> Option<Reduction> {
    let mut cutter = Cutter::new(network);
    let mut pruner = Pruner {
        network,
        incidence: &cutter.incidence,
        alive,
        incumbent,
        work: 0,
    };
    let has_labels = pruner.run(budget);
    let Pruner { alive, work, .. } = pruner;
    budget.spend(work + 8 * network.size() + 200 * network.variables() + 20 * network.demands.items().len());
    if !has_labels {
        return None;
    }
    let own = |variable: usize| &alive[network.unary.range(variable)];
    let first_alive = |variable| own(variable).iter().position(|&alive| alive).unwrap_or(0) as u32;
    let settled: Vec<u32> = (0..network.variables()).map(first_alive).collect();
    let is_open: Vec<bool> = (0..network.variables())
        .map(|variable| own(variable)[settled[variable] as usize + 1..].contains(&true))
        .collect();
    let open = in_time_order(network, &cutter.incidence, &is_open);
    let free = network.free_bytes(&settled);
    let mut part = cutter.cut(network, open, &settled, &free, |variable, label| {
        own(variable)[label]
    })?;
    // A slot that the part does not have is one that its labels cannot overfill, unless it is overfull already.
    let mut is_checked = vec![false; free.len()];
    for slots in &part.slots {
        is_checked[slots.clone()].fill(true);
    }
    if free
        .iter()
        .zip(is_checked)
        .any(|(&free, is_checked)| free < 0 && !is_checked)
    {
        return None;
    }
    part.network.constant = network.cost_where(&settled, |variable| !is_open[variable]);
    Some(Reduction { part, settled })
}

fn in_time_order(network: &Network, incidence: &Lists<Incidence>, is_open: &[bool]) -> Vec<u32> {
    let first_auxiliary = (network.variables() - network.auxiliaries) as u32;
    let mut open: Vec<u32> = (0..network.variables() as u32)
        .filter(|&variable| is_open[variable as usize])
        .collect();
    open.sort_by_cached_key(|&variable| {
        if variable < first_auxiliary {
            return variable;
        }
        let neighbours = incidence.get(variable as usize).iter().map(|end| end.other);
        neighbours.min().unwrap_or(variable)
    });
    open
}

struct Pruner<'a, 'b> {
    network: &'a Network,
    incidence: &'a Lists<Incidence>,
    alive: Vec<bool>,
    incumbent: Option<&'b mut [u32]>,
    work: usize,
}

impl Pruner<'_, '_> {
    /// False if a variable loses all its labels.
    fn run(&mut self, budget: &mut Budget<'_>) -> bool {
        let network = self.network;
        self.drop_impossible();
        let mut queue: VecDeque<usize> = (0..network.variables()).collect();
        let mut is_queued = vec![true; network.variables()];
        let mut labels = Vec::new();
        // Removals can chase each other for long, and every one of them is optional.
        let allowance = 64 * network.size();
        let mut done = 0;
        while let Some(variable) = queue.pop_front() {
            is_queued[variable] = false;
            labels.clear();
            labels.extend(self.alive_labels(variable));
            let before = labels.len();
            done += self.work;
            budget.spend(std::mem::take(&mut self.work));
            if done < allowance && !budget.is_interrupted() {
                self.drop_unsupported(variable, &mut labels);
                self.drop_dominated(variable, &mut labels);
            }
            if labels.is_empty() {
                return false;
            }
            if labels.len() < before {
                let own = &mut self.alive[network.unary.range(variable)];
                own.fill(false);
                for &label in &labels {
                    own[label] = true;
                }
                for end in self.incidence.get(variable) {
                    let other = end.other as usize;
                    if !is_queued[other] {
                        is_queued[other] = true;
                        queue.push_back(other);
                    }
                }
            }
        }
        true
    }

    #[inline]
    fn alive_labels(&self, variable: usize) -> impl Iterator<Item = usize> {
        self.alive[self.network.unary.range(variable)]
            .iter()
            .enumerate()
            .filter(|(_, alive)| **alive)
            .map(|(label, _)| label)
    }

    fn drop_impossible(&mut self) {
        let network = self.network;
        let tightest = RangeMinimum::new(&network.limits);
        for (label, (alive, &cost)) in self.alive.iter_mut().zip(network.unary.items()).enumerate() {
            let fits = |demand: &Demand| demand.bytes <= tightest.of(demand.slots());
            *alive &= cost < FORBIDDEN
                && (network.limits.is_empty() || network.demands.get(label).iter().all(fits));
        }
    }

    /// Drops labels that every label of some neighbour forbids.
    fn drop_unsupported(&mut self, variable: usize, labels: &mut Vec<usize>) {
        for end in self.incidence.get(variable) {
            let cost = self.network.view(end);
            self.work += 6 * labels.len() + 10;
            labels.retain(|&label| {
                self.alive_labels(end.other as usize)
                    .any(|other| cost(label, other) < FORBIDDEN)
            });
        }
    }

    fn drop_dominated(&mut self, variable: usize, labels: &mut Vec<usize>) {
        if labels.len() > MOST_LABELS_COMPARED {
            return;
        }
        for position in (0..labels.len()).rev() {
            let loser = labels[position];
            if let Some(&winner) = labels
                .iter()
                .find(|&&winner| winner != loser && self.dominates(variable, winner, loser))
            {
                labels.remove(position);
                if let Some(incumbent) = self
                    .incumbent
                    .as_mut()
                    .filter(|incumbent| incumbent[variable] == loser as u32)
                {
                    incumbent[variable] = winner as u32;
                }
            }
        }
    }

    /// Whether `winner` demands no more than `loser`, and costs no more whatever the neighbours choose.
    fn dominates(&mut self, variable: usize, winner: usize, loser: usize) -> bool {
        let network = self.network;
        self.work += 6;
        let mut theirs = network.demands_of(variable, loser).iter();
        let is_covered = |ours: &Demand| {
            theirs.any(|other| {
                other.from <= ours.from && ours.until <= other.until && ours.bytes <= other.bytes
            })
        };
        if !network.demands_of(variable, winner).iter().all(is_covered) {
            return false;
        }
        let mut margin = network.unary.get(variable)[loser] - network.unary.get(variable)[winner];
        for end in self.incidence.get(variable) {
            let cost = network.view(end);
            self.work += 2 * network.labels(end.other as usize) + 6;
            let possible = self
                .alive_labels(end.other as usize)
                .filter(|&other| cost(loser, other) < FORBIDDEN);
            margin += super::rows::least(possible.map(|other| cost(loser, other) - cost(winner, other)));
            if margin == -FORBIDDEN {
                return false;
            }
        }
        margin >= 0.0
    }
}

/// The least of any range of numbers, from a binary tree over them.
struct RangeMinimum(Vec<u64>);

impl RangeMinimum {
    fn new(numbers: &[u64]) -> Self {
        let mut tree = numbers.repeat(2);
        for node in (1..numbers.len()).rev() {
            tree[node] = tree[2 * node].min(tree[2 * node + 1]);
        }
        Self(tree)
    }

    fn of(&self, range: std::ops::Range<usize>) -> u64 {
        let (mut left, mut right) = (range.start + self.0.len() / 2, range.end + self.0.len() / 2);
        let mut least = u64::MAX;
        while left < right {
            least = least.min(self.0[left]).min(self.0[right - 1]);
            left = left.div_ceil(2);
            right /= 2;
        }
        least
    }
}
