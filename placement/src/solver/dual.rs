//! A lower bound from moving costs between variables and pairs (TRW-S: sequential tree-reweighted message
//! passing).
//!
//! Moving a cost changes no answer's total, so the sum of each term's least entry is always a true bound.

use super::prices::Prices;
use super::rows::{add, least, position_of_least, take_least};
use crate::lists::Lists;
use crate::network::{FORBIDDEN, Incidence, Network};

/// The relative error that rounding could leave in a bound, with a wide margin.
const ROUNDING: f64 = 1e-13;

/// Stands for a forbidden cost where a guess must go on past one.
const PENALTY: f64 = 1e15;

/// The messages of a network whose pairs run from an earlier variable to a later one.
pub(super) struct Dual {
    incidence: Lists<Incidence>,
    /// For each end of each pair, the cost that its variable has moved into the pair, by label.
    sent: Lists<f64>,
    /// For each end of each pair, the least that the pair and what the other end sent cost, by label.
    received: Lists<f64>,
}

fn side(end: &Incidence) -> usize {
    2 * end.pair as usize + usize::from(!end.is_first)
}

/// A reparametrisation of a network, in which every cost is what it adds to `bound`.
pub(super) struct Residual {
    /// An answer's priced total is this plus its costs below.
    pub bound: f64,
    /// How far rounding may have moved any such total.
    tolerance: f64,
    pub unary: Lists<f64>,
    /// Each row's least entry has been moved to its label.
    pub tables: Lists<f64>,
}

impl Dual {
    pub fn new(network: &Network) -> Self {
        let mut sent = Lists::default();
        for variable in network.pairs.iter().flat_map(|pair| [pair.first, pair.second]) {
            sent.push(std::iter::repeat_n(0.0, network.labels(variable as usize)));
        }
        Self {
            incidence: network.incidence(),
            received: sent.clone(),
            sent,
        }
    }

    /// The work of one [`Self::sweep`].
    pub fn sweep_work(&self, network: &Network) -> usize {
        network.size() + 6 * self.sent.items().len() + 60 * (network.pairs.len() + network.variables())
    }

    /// Passes costs forward and then back. Returns the bound, before rounding is allowed for, and the labels
    /// that the costs suggest.
    pub fn sweep(&mut self, network: &Network, unary: &[f64]) -> (f64, Vec<u32>) {
        let mut belief = Vec::new();
        for variable in 0..network.variables() {
            self.pass_on(network, unary, variable, true, &mut belief);
        }
        let minima = (0..network.variables())
            .rev()
            .map(|variable| self.pass_on(network, unary, variable, false, &mut belief));
        (
            network.constant + minima.sum::<f64>(),
            self.decode(network, unary),
        )
    }

    /// Shares a variable's costs among its pairs in one direction, and returns the least, which it keeps.
    fn pass_on(
        &mut self,
        network: &Network,
        unary: &[f64],
        variable: usize,
        forward: bool,
        belief: &mut Vec<f64>,
    ) -> f64 {
        let ends = self.incidence.get(variable);
        let onward = ends.iter().filter(|end| end.is_first == forward).count();
        belief.clear();
        belief.extend_from_slice(&unary[network.unary.range(variable)]);
        for end in ends {
            add(belief, self.received.get(side(end)));
        }
        let minimum = least(belief.iter().copied());
        let share = 1.0 / onward.max(ends.len() - onward) as f64;
        for end in ends.iter().filter(|end| end.is_first == forward) {
            let sent = self.sent.get_mut(side(end));
            for ((sent, &belief), received) in sent.iter_mut().zip(&*belief).zip(self.received.get(side(end)))
            {
                *sent = if belief < FORBIDDEN {
                    share * (belief - minimum) - received
                } else {
                    FORBIDDEN
                };
            }
            let table = network.tables.get(end.pair as usize);
            let received = self.received.get_mut(side(end) ^ 1);
            if forward {
                received.fill(FORBIDDEN);
                for (row, &sent) in table
                    .chunks_exact(received.len())
                    .zip(&*sent)
                    .filter(|(_, sent)| **sent < FORBIDDEN)
                {
                    for (least, cost) in received.iter_mut().zip(row) {
                        *least = if cost + sent < *least { cost + sent } else { *least };
                    }
                }
            } else {
                for (row, received) in table.chunks_exact(sent.len()).zip(received) {
                    *received = least(row.iter().zip(&*sent).map(|(cost, sent)| cost + sent));
                }
            }
        }
        minimum
    }

    /// Gives each variable in turn its best label, given the earlier labels and the later variables' messages.
    fn decode(&self, network: &Network, unary: &[f64]) -> Vec<u32> {
        let mut labels: Vec<u32> = Vec::with_capacity(network.variables());
        let mut costs = Vec::new();
        for variable in 0..network.variables() {
            costs.clear();
            costs.extend_from_slice(&unary[network.unary.range(variable)]);
            for end in self.incidence.get(variable) {
                if end.is_first {
                    add(&mut costs, self.received.get(side(end)));
                } else {
                    let row = &network.tables.get(end.pair as usize)
                        [labels[end.other as usize] as usize * costs.len()..];
                    for (sum, cost) in costs.iter_mut().zip(row) {
                        *sum += cost.min(PENALTY);
                    }
                }
            }
            labels.push(position_of_least(&costs) as u32);
        }
        labels
    }

    /// Applies the messages. `unary` must be the network's under `prices`.
    pub fn residual(&self, network: &Network, unary: &[f64], prices: &Prices) -> Residual {
        let refund = prices.refund(network);
        let mut this = Residual {
            bound: network.constant - refund,
            tolerance: 0.0,
            unary: network.unary.clone(),
            tables: network.tables.clone(),
        };
        let mut magnitude = network.constant + refund;
        let largest = |costs: &[f64]| {
            costs
                .iter()
                .filter(|cost| cost.is_finite())
                .fold(0.0, |most: f64, cost| most.max(cost.abs()))
        };
        for variable in 0..network.variables() {
            this.unary
                .get_mut(variable)
                .copy_from_slice(&unary[network.unary.range(variable)]);
        }
        for (index, pair) in network.pairs.iter().enumerate() {
            let from_second = self.sent.get(2 * index + 1);
            magnitude += largest(from_second);
            for (cost, &sent) in this
                .unary
                .get_mut(pair.second as usize)
                .iter_mut()
                .zip(from_second)
            {
                *cost = if sent < FORBIDDEN { *cost - sent } else { FORBIDDEN };
            }
            let rows = this.tables.get_mut(index).chunks_exact_mut(from_second.len());
            for (row, cost) in rows.zip(this.unary.get_mut(pair.first as usize)) {
                add(row, from_second);
                *cost += take_least(row);
            }
        }
        for variable in 0..network.variables() {
            let minimum = take_least(this.unary.get_mut(variable));
            this.bound += minimum;
            magnitude += minimum.abs();
        }
        this.tolerance = if magnitude < FORBIDDEN {
            magnitude * ROUNDING
        } else {
            0.0
        };
        this
    }
}

impl Residual {
    /// The true bound that a total in these costs stands for. Costs are whole numbers, so it rounds up.
    pub fn proven(&self, total: f64) -> f64 {
        (total - self.tolerance - total.abs().min(f64::MAX) * ROUNDING).ceil()
    }

    /// The highest total in these costs that an answer cheaper than `cutoff` can have.
    pub fn highest_below(&self, cutoff: f64) -> f64 {
        (cutoff - 1.0) + self.tolerance + cutoff * ROUNDING
    }

    /// For each label, the least that it adds to the bound.
    pub fn reduced_costs(&self, network: &Network) -> Lists<f64> {
        let mut reduced_costs = self.unary.clone();
        let mut with_first = Vec::new();
        for (index, pair) in network.pairs.iter().enumerate() {
            // Pairs are unique, so no earlier variable counts twice.
            let reduced_costs = reduced_costs.get_mut(pair.second as usize);
            with_first.clear();
            with_first.resize(reduced_costs.len(), FORBIDDEN);
            for (row, own) in self
                .tables
                .get(index)
                .chunks_exact(reduced_costs.len())
                .zip(self.unary.get(pair.first as usize))
            {
                for (least, cost) in with_first.iter_mut().zip(row) {
                    *least = least.min(cost + own);
                }
            }
            add(reduced_costs, &with_first);
        }
        reduced_costs
    }
}
