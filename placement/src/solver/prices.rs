//! Prices on memory, which turn capacity into a cost that the other methods can minimise.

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
        Self { per_byte: vec![0.0; network.limits.len()], moves: vec![0.0; network.limits.len()] }
    }

    pub fn per_byte(&self) -> &[f64] {
        &self.per_byte
    }

    /// The same prices on a part's slots.
    pub fn of_part(&self, part: &Part) -> Self {
        let per_byte: Vec<f64> =
            part.slots.iter().map(|slots| self.per_byte[slots.clone()].iter().sum()).collect();
        Self { moves: per_byte.iter().map(|price| price / 8.0).collect(), per_byte }
    }

    /// Goes back to earlier prices, to move on from them in smaller steps.
    pub fn return_to(&mut self, earlier: &Self) {
        self.per_byte.clone_from(&earlier.per_byte);
        for (step, price) in self.moves.iter_mut().zip(&self.per_byte) {
            *step =
                if *price > 0.0 { (step.abs() * SHRINKAGE).clamp(price / 512.0, price / 8.0) } else { 0.0 };
        }
    }

    /// Doubled prices, and on top a flat one at which filling every slot costs `charge`.
    pub fn raised(&self, network: &Network, charge: f64) -> Self {
        let flat = charge / network.limits.iter().map(|&limit| limit as f64).sum::<f64>().max(1.0);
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
            self.per_byte.iter().for_each(|price| before.push(before[before.len() - 1] + price));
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
        self.per_byte.iter().zip(&network.limits).map(|(price, &limit)| price * limit as f64).sum()
    }

    /// Raises prices where `free` is negative and lowers them elsewhere. A slot's first price is such that
    /// its excess costs `first_charge`.
    pub fn adjust(&mut self, free: &[i128], first_charge: f64) {
        let mut start = 0;
        for run in free.chunk_by(|a, b| (*a < 0) == (*b < 0)) {
            // Neighbouring slots are filled by the same values, so only the fullest of a run gets dearer.
            let fullest = (0..run.len()).min_by_key(|&offset| run[offset]).filter(|&offset| run[offset] < 0);
            for (offset, &room) in run.iter().enumerate() {
                let (price, last) = (&mut self.per_byte[start + offset], &mut self.moves[start + offset]);
                let rises = fullest == Some(offset);
                if !rises && (*price == 0.0 || room <= 0) {
                    continue;
                }
                let size = match *last {
                    0.0 => first_charge / room.unsigned_abs() as f64,
                    last if (last > 0.0) == rises => last.abs() * GROWTH,
                    last => (last.abs() * SHRINKAGE).max(*price / 512.0),
                };
                *last = if rises { size.min(MAX_PRICE) } else { -size };
                *price = (*price + *last).clamp(0.0, MAX_PRICE);
            }
            start += run.len();
        }
    }
}

/// At this price one byte costs more than any plan.
const MAX_PRICE: f64 = crate::network::MAX_COST as f64;
