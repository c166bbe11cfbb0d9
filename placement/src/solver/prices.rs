//! The Lagrangian relaxation of capacity. Its multipliers are prices on memory, which turn the limits into costs
//! that the other methods can minimise.

use ordered_float::OrderedFloat;

use super::part::Part;
use crate::network::Network;

/// A slot's step grows while its price keeps moving the same way, and shrinks when it turns.
const GROWTH: f64 = 1.3;
const SHRINKAGE: f64 = 0.5;

/// A price for each byte in each slot. Any prices that are not negative give a true lower bound.
#[derive(Clone)]
pub(super) struct Prices {
    per_byte: Vec<f64>,
    /// Each slot's last move, with its sign.
    moves: Vec<f64>,
}

impl Prices {
    pub fn zero(network: &Network) -> Self {
        Self {
            per_byte: vec![0.0; network.limits.len()],
            moves: vec![0.0; network.limits.len()],
        }
    }

    pub fn per_byte(&self) -> &[f64] {
        &self.per_byte
    }

    /// The same prices on a part's slots.
    pub fn of_part(&self, part: &Part) -> Self {
        let per_byte: Vec<f64> = part
            .slots
            .iter()
            .map(|slots| self.per_byte[slots.clone()].iter().sum())
            .collect();
        Self {
            moves: per_byte.iter().map(|price| price / 8.0).collect(),
            per_byte,
        }
    }

    /// Goes back to earlier prices, to move on from them in smaller steps.
    pub fn return_to(&mut self, earlier: &Self) {
        self.per_byte.clone_from(&earlier.per_byte);
        for (step, price) in self.moves.iter_mut().zip(&self.per_byte) {
            *step = if *price > 0.0 {
                (step.abs() * SHRINKAGE).clamp(price / 512.0, price / 8.0)
            } else {
                0.0
            };
        }
    }

    /// Doubled prices, and on top a flat one at which filling every slot costs `total`.
    pub fn raised(&self, network: &Network, total: f64) -> Self {
        let flat = total
            / network
                .limits
                .iter()
                .map(|&limit| limit as f64)
                .sum::<f64>()
                .max(1.0);
        Self {
            per_byte: self.per_byte.iter().map(|price| 2.0 * price + flat).collect(),
            moves: self.moves.clone(),
        }
    }

    /// The work of adjusting the prices and applying them once.
    pub fn work(&self, network: &Network) -> usize {
        20 * self.per_byte.len() + 4 * network.demands.items().len()
    }

    /// The unary costs with the price of each label's demands added.
    pub fn unary(&self, network: &Network) -> Vec<f64> {
        let mut costs = network.unary.items().to_vec();
        if self.per_byte.iter().any(|&price| price > 0.0) {
            let mut before = vec![0.0];
            for price in &self.per_byte {
                before.push(before[before.len() - 1] + price);
            }
            for (label, cost) in costs.iter_mut().enumerate() {
                for demand in network.demands.get(label) {
                    *cost +=
                        demand.bytes as f64 * (before[demand.until as usize] - before[demand.from as usize]);
                }
            }
        }
        costs
    }

    /// The price of all the capacity, which a bound must give back.
    pub fn refund(&self, network: &Network) -> f64 {
        self.per_byte
            .iter()
            .zip(&network.limits)
            .map(|(price, &limit)| price * limit as f64)
            .sum()
    }

    /// Raises prices where `free` is negative and lowers them where it is positive. A price that has not moved
    /// before starts at `first`.
    pub fn adjust(&mut self, free: &[i128], first: f64) {
        let mut start = 0;
        for run in free.chunk_by(|a, b| (*a < 0) == (*b < 0)) {
            let slots = start..start + run.len();
            if run[0] < 0 {
                // Neighbouring slots are filled by the same values, so a run of them moves as one: its fullest
                // slot gets dearer, at the pace of the one that moved most.
                let fullest = slots.clone().min_by_key(|&slot| free[slot]).unwrap_or(start);
                let leader = slots
                    .max_by_key(|&slot| OrderedFloat(self.moves[slot].abs()))
                    .unwrap_or(start);
                let step = if self.moves[leader] == 0.0 {
                    first
                } else {
                    self.step(leader, true)
                };
                self.moves[leader] = self.moves[leader].abs().min(self.per_byte[leader]) * SHRINKAGE;
                self.shift(fullest, step.min(MAX_PRICE));
            } else {
                for slot in slots.filter(|&slot| free[slot] > 0) {
                    if self.per_byte[slot] > 0.0 {
                        self.shift(slot, -self.step(slot, false));
                    }
                }
            }
            start += run.len();
        }
    }

    fn step(&self, slot: usize, rises: bool) -> f64 {
        let last = self.moves[slot];
        (last.abs() * if (last > 0.0) == rises { GROWTH } else { SHRINKAGE }).max(self.per_byte[slot] / 512.0)
    }

    fn shift(&mut self, slot: usize, step: f64) {
        let before = self.per_byte[slot];
        self.per_byte[slot] = (before + step).clamp(0.0, MAX_PRICE);
        self.moves[slot] = self.per_byte[slot] - before;
    }
}

/// A price of the right order: a quarter of what the answer costs for each byte that it could demand.
pub(super) fn first_price(network: &Network, cost: f64) -> f64 {
    let largest = |variable| {
        let demands = (0..network.labels(variable)).flat_map(|label| network.demands_of(variable, label));
        demands.map(|demand| demand.bytes).max().unwrap_or(0) as f64
    };
    cost.max(1.0) / (4.0 * (0..network.variables()).map(largest).sum::<f64>().max(1.0))
}

/// At this price one byte costs more than any plan.
const MAX_PRICE: f64 = crate::network::MAX_COST as f64;
