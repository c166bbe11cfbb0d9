//! Large neighbourhood search: improves valid labels by freeing a few related variables at a time and solving
//! for them again.

use super::Budget;
use super::beam::Beam;
use super::dual::Dual;
use super::layout::Layout;
use super::part::Cutter;
use super::prices::Prices;
use super::random::Random;
use super::reduce::reduce;
use crate::network::Network;

/// A patch has this many variables, doubled fewer than `DOUBLINGS` times.
const SMALLEST: usize = 8;
const DOUBLINGS: usize = 5;
/// The beam's width and the dual's sweeps for one neighbourhood.
const WIDTH: usize = 24;
const SWEEPS: usize = 3;

pub(super) struct Neighbourhoods<'a> {
    network: &'a Network,
    cutter: Cutter,
    is_chosen: Vec<bool>,
    labels: &'a mut [u32],
    free: Vec<i128>,
}

impl<'a> Neighbourhoods<'a> {
    pub fn new(network: &'a Network, labels: &'a mut [u32]) -> Self {
        let cutter = Cutter::new(network);
        let free = network.free_bytes(labels);
        Self {
            network,
            cutter,
            is_chosen: vec![false; network.variables()],
            labels,
            free,
        }
    }

    /// Improves the labels until the budget ends.
    pub fn improve(&mut self, prices: &Prices, random: &mut Random, budget: &mut Budget<'_>) {
        while !budget.is_over() {
            let variables = self.choose(random);
            budget.spend(2000 + 400 * variables.len() + self.free.len());
            let is_priced = random.below(2) == 0;
            self.solve_again(variables, is_priced.then_some(prices), budget);
        }
    }

    /// One or two patches, so that memory can also be traded between places that share no cost.
    fn choose(&mut self, random: &mut Random) -> Vec<u32> {
        let count = self.network.variables();
        let mut chosen = Vec::new();
        for _ in 0..1 + usize::from(!self.free.is_empty() && random.below(3) == 0) {
            let size = (SMALLEST << random.below(DOUBLINGS)).min(count);
            if random.below(2) == 0 {
                let start = random
                    .below(count + size - 1)
                    .saturating_sub(size - 1)
                    .min(count - size);
                for variable in start..start + size {
                    self.take(variable as u32, &mut chosen);
                }
            } else {
                self.grow(
                    random.below(count) as u32,
                    chosen.len() + size,
                    random,
                    &mut chosen,
                );
            }
        }
        for &variable in &chosen {
            self.is_chosen[variable as usize] = false;
        }
        chosen.sort_unstable();
        chosen
    }

    fn take(&mut self, variable: u32, chosen: &mut Vec<u32>) {
        if !std::mem::replace(&mut self.is_chosen[variable as usize], true) {
            chosen.push(variable);
        }
    }

    /// Adds variables outward from a seed. A hub brings only a few of its neighbours.
    fn grow(&mut self, seed: u32, size: usize, random: &mut Random, chosen: &mut Vec<u32>) {
        let mut next = chosen.len();
        self.take(seed, chosen);
        while next < chosen.len() && chosen.len() < size {
            let variable = chosen[next] as usize;
            let degree = self.cutter.incidence.get(variable).len();
            let first = random.below(degree);
            for offset in 0..degree.min(SMALLEST) {
                self.take(
                    self.cutter.incidence.get(variable)[(first + offset) % degree].other,
                    chosen,
                );
            }
            next += 1;
        }
    }

    fn solve_again(
        &mut self,
        variables: Vec<u32>,
        prices: Option<&Prices>,
        budget: &mut Budget<'_>,
    ) -> Option<()> {
        let part = self
            .cutter
            .cut(self.network, variables, self.labels, &self.free, |_, _| true)?;
        let mut current = part.project(self.labels)?;
        let reduction = reduce(
            &part.network,
            vec![true; part.network.unary.items().len()],
            Some(&mut current),
            budget,
        )?;
        budget.spend(8 * part.network.size());
        let network = &reduction.part.network;
        let cutoff = part.network.cost_of(&current);
        let prices = prices.map_or_else(
            || Prices::zero(network),
            |prices| prices.of_part(&part).of_part(&reduction.part),
        );
        let unary = prices.unary(network);
        let mut dual = Dual::new(network);
        for _ in 0..SWEEPS {
            dual.sweep(network, &unary);
        }
        budget.spend((SWEEPS + 3) * dual.sweep_work(network));
        let layout = Layout::new(network);
        let residual = dual.residual(network, &unary, &prices);
        let beam = Beam {
            network,
            layout: &layout,
            residual: &residual,
            prices: prices.per_byte(),
            width: WIDTH,
            cutoff,
        };
        let found = beam
            .search(budget)
            .labels
            .filter(|labels| network.cost_of(labels) <= cutoff);
        let labels = found.map_or(current, |labels| reduction.lift(&labels));
        for (position, &variable) in part.variables.iter().enumerate() {
            self.relabel(
                variable as usize,
                part.labels.get(position)[labels[position] as usize],
            );
        }
        Some(())
    }

    fn relabel(&mut self, variable: usize, label: u32) {
        let old = std::mem::replace(&mut self.labels[variable], label);
        if old == label {
            return;
        }
        for (label, sign) in [(old, 1), (label, -1)] {
            for demand in self.network.demands_of(variable, label as usize) {
                for free in &mut self.free[demand.slots()] {
                    *free += sign * i128::from(demand.bytes);
                }
            }
        }
    }
}
