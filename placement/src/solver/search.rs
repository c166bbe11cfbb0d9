//! The search for networks that one elimination does not finish. It runs in rounds of doubling effort, each
//! of which tries the exact methods, raises the bound, widens the beam, improves the best answer, and drops
//! the labels that the bound rules out.

use super::beam::{Beam, BeamOutcome};
use super::construct::construct;
use super::dual::{Dual, Residual};
use super::layout::Layout;
use super::merge::Merger;
use super::neighbourhood::Neighbourhoods;
use super::prices::{Prices, first_price};
use super::random::Random;
use super::reduce::{Reduction, reduce};
use super::{Budget, Outcome, eliminate_within, fixed_costs, min_cut};
use crate::StopReason;
use crate::network::{FORBIDDEN, Network};

const MOST_EFFORT: u64 = 1 << 32;
/// The work that a search with no answer yet may put into a beam of one state, whatever its budget.
const FIRST_ANSWER_WORK: u64 = 1 << 27;
const PRICING_SWEEPS: u64 = 16;
/// Prices go back to the best so far after this many sweeps that do not beat them.
const PATIENCE: usize = 24;

/// One step from the original network towards the one that is searched.
enum Simplification {
    Merged(Merger),
    Reduced(Box<Reduction>),
}

pub(super) struct Search {
    network: Network,
    simplifications: Vec<Simplification>,
    /// The best valid labels of `network` so far, and their cost.
    best: Option<Vec<u32>>,
    cost: f64,
    bound: f64,
    dual: Dual,
    prices: Prices,
    random: Random,
    /// Whether the best labels without capacity are already known.
    is_relaxation_solved: bool,
}

/// Merging and reducing each open the way for the other. `None` if there is no valid answer.
fn simplify(original: &Network, budget: &mut Budget<'_>) -> Option<(Network, Vec<Simplification>)> {
    let mut network = None;
    let mut steps = Vec::new();
    for pass in 0..4 {
        match Merger::merge(network.as_ref().unwrap_or(original)) {
            Some((merger, merged)) => {
                budget.spend(8 * network.as_ref().unwrap_or(original).size());
                steps.push(Simplification::Merged(merger));
                network = Some(merged);
            }
            None if pass > 0 => break,
            None => {}
        }
        let current = network.as_ref().unwrap_or(original);
        let mut reduction = reduce(current, vec![true; current.unary.items().len()], None, budget)?;
        network = Some(std::mem::take(&mut reduction.part.network));
        steps.push(Simplification::Reduced(Box::new(reduction)));
    }
    Some((network?, steps))
}

impl Search {
    /// `bound` is one that is already known.
    pub fn run(original: &Network, bound: f64, budget: &mut Budget<'_>) -> Outcome {
        let Some((network, simplifications)) = simplify(original, budget) else {
            return Outcome {
                labels: None,
                bound: FORBIDDEN,
                stop: StopReason::Optimal,
            };
        };
        let mut search = Self {
            dual: Dual::new(&network),
            prices: Prices::zero(&network),
            network,
            simplifications,
            best: None,
            cost: FORBIDDEN,
            bound,
            random: Random::new(0),
            is_relaxation_solved: false,
        };
        let mut effort = 4 * search.dual.sweep_work(&search.network) as u64 + 1000;
        search.round(effort, budget);
        let branched = search.branch_on_fixed_costs(original, budget);
        let is_branched_best =
            |search: &Self| branched.as_ref().is_some_and(|(cost, _)| search.bound >= *cost);
        while !(is_branched_best(&search) || search.is_proved() || budget.is_over()) {
            effort = (2 * effort).min(MOST_EFFORT).min(budget.left() / 3 + 1000);
            search.round(effort, budget);
        }
        let stop = if is_branched_best(&search) {
            StopReason::Optimal
        } else {
            budget.reason()
        };
        match branched.filter(|(cost, _)| *cost < search.cost) {
            Some((cost, labels)) => Outcome {
                labels: Some(labels),
                bound: search.bound.min(cost),
                stop,
            },
            None => search.finish(budget),
        }
    }

    /// Raises the bound by a search over the fixed costs. Returns that search's cost and labels, if they fit.
    fn branch_on_fixed_costs(
        &mut self,
        original: &Network,
        budget: &mut Budget<'_>,
    ) -> Option<(f64, Vec<u32>)> {
        if original.fixed_costs == 0 || self.is_proved() || budget.is_over() {
            return None;
        }
        let (labels, bound) = budget.lend(budget.left() / 8 * 7, |budget| {
            fixed_costs::minimise(original, budget)
        })?;
        self.bound = self.bound.max(bound);
        original
            .fits(&labels)
            .then(|| (original.cost_of(&labels), labels))
    }

    /// The work of one sweep, with its labels and prices.
    fn sweep_work(&self) -> u64 {
        (2 * self.dual.sweep_work(&self.network) + self.prices.work(&self.network)) as u64
    }

    fn is_proved(&self) -> bool {
        self.bound >= self.cost
    }

    fn finish(self, budget: &Budget<'_>) -> Outcome {
        let stop = if self.is_proved() {
            StopReason::Optimal
        } else {
            budget.reason()
        };
        let undo = |labels: Vec<u32>, step: &Simplification| match step {
            Simplification::Merged(merger) => merger.lift(&labels),
            Simplification::Reduced(reduction) => reduction.lift(&labels),
        };
        let labels = self
            .best
            .map(|labels| self.simplifications.iter().rev().fold(labels, undo));
        Outcome {
            labels,
            bound: self.bound.min(self.cost),
            stop,
        }
    }

    fn offer(&mut self, labels: &[u32]) {
        let cost = self.network.cost_of(labels);
        if cost < self.cost && self.network.fits(labels) {
            self.best = Some(labels.to_vec());
            self.cost = cost;
        }
    }

    fn round(&mut self, effort: u64, budget: &mut Budget<'_>) {
        self.solve_relaxation(effort, budget);
        if self.is_proved() {
            return;
        }
        // The rest of a round is wasted on prices that are far off, so they get a head start.
        let pricing = if self.network.limits.is_empty() {
            0
        } else {
            PRICING_SWEEPS * self.sweep_work()
        };
        let residual = budget.lend(effort.max(pricing.min(budget.left() / 4)), |budget| {
            self.ascend(budget)
        });
        self.bound = self.bound.max(residual.proven(residual.bound));
        if !self.is_proved() {
            self.run_beam(&residual, &self.prices.clone(), effort, budget);
        }
        if self.best.is_none() && !self.is_proved() {
            self.raise_prices_until_feasible(effort, budget);
        }
        if let Some(best) = &mut self.best
            && self.bound < self.cost
            && !budget.is_over()
        {
            let mut neighbourhoods = Neighbourhoods::new(&self.network, best);
            budget.lend(effort, |budget| {
                neighbourhoods.improve(&self.prices, &mut self.random, budget)
            });
            self.cost = self.network.cost_of(best);
        }
        if !self.is_proved() && !budget.is_over() {
            self.prune(&residual, budget);
        }
    }

    /// Solves without capacity, if a cheap enough elimination or a cut can.
    fn solve_relaxation(&mut self, effort: u64, budget: &mut Budget<'_>) {
        if self.is_relaxation_solved {
            return;
        }
        let network = &self.network;
        if let Some(labels) =
            eliminate_within(network, effort, budget).or_else(|| min_cut::minimise(network, budget))
        {
            self.is_relaxation_solved = true;
            self.bound = self.bound.max(network.cost_of(&labels));
            self.offer(&labels);
        }
    }

    /// Raises the dual bound, and moves the prices towards those at which the suggested labels just fit.
    fn ascend(&mut self, budget: &mut Budget<'_>) -> Residual {
        let mut highest = -FORBIDDEN;
        let mut best_prices = self.prices.clone();
        let mut misses = 0;
        let mut first = None;
        let settling = (budget.left() / 4).min(4 * self.sweep_work());
        let mut unary = self.prices.unary(&self.network);
        loop {
            let (bound, labels) = self.dual.sweep(&self.network, &unary);
            budget.spend(self.sweep_work() as usize);
            self.offer(&labels);
            let bound = bound - self.prices.refund(&self.network);
            if budget.is_over() || bound > self.cost - 0.5 {
                return self.dual.residual(&self.network, &unary, &self.prices);
            }
            if self.network.limits.is_empty() {
                continue;
            }
            misses += 1;
            if bound > highest {
                highest = bound;
                best_prices = self.prices.clone();
                misses = 0;
            }
            if misses > PATIENCE || budget.left() <= 2 * settling {
                misses = 0;
                self.prices.return_to(&best_prices);
            } else {
                let first = *first.get_or_insert_with(|| first_price(&self.network, highest.max(self.bound)));
                self.prices.adjust(&self.network.free_bytes(&labels), first);
            }
            unary = self.prices.unary(&self.network);
        }
    }

    /// Looks for a first answer by pricing all memory ever higher.
    fn raise_prices_until_feasible(&mut self, effort: u64, budget: &mut Budget<'_>) {
        for markup in [1.0, 32.0, 1e3, 1e6] {
            if self.best.is_some() || self.network.limits.is_empty() {
                return;
            }
            let prices = self.prices.raised(&self.network, markup * self.bound.max(1.0));
            let mut dual = Dual::new(&self.network);
            let unary = prices.unary(&self.network);
            dual.sweep(&self.network, &unary);
            self.offer(&dual.sweep(&self.network, &unary).1);
            budget.spend(4 * dual.sweep_work(&self.network) + prices.work(&self.network));
            self.run_beam(
                &dual.residual(&self.network, &unary, &prices),
                &prices,
                effort / 4,
                budget,
            );
        }
    }

    fn run_beam(&mut self, residual: &Residual, prices: &Prices, effort: u64, budget: &mut Budget<'_>) {
        let network = &self.network;
        let layout = Layout::new(&self.network);
        budget.spend(network.size() + prices.work(network));
        let is_needed = self.best.is_none() && layout.width_for(network, FIRST_ANSWER_WORK) > 0;
        let width = layout.width_for(network, effort).max(usize::from(is_needed));
        if width > 0 {
            let beam = Beam {
                network,
                layout: &layout,
                residual,
                prices: prices.per_byte(),
                width,
                cutoff: self.cost,
            };
            let BeamOutcome { labels, left_out } = beam.search(budget);
            if let Some(labels) = labels {
                self.offer(&labels);
            }
            self.bound = self.bound.max(left_out.min(self.cost));
        }
        if self.best.is_none()
            && !self.is_proved()
            && let Some(labels) = construct(&self.network, residual, budget)
        {
            self.offer(&labels);
        }
    }

    /// Drops the labels that the bound shows to be in no better answer, if they are many.
    fn prune(&mut self, residual: &Residual, budget: &mut Budget<'_>) {
        let Some(best) = &mut self.best else { return };
        let highest = residual.highest_below(self.cost) - residual.bound;
        let mut alive: Vec<bool> = residual
            .reduced_costs(&self.network)
            .items()
            .iter()
            .map(|&reduced_cost| reduced_cost <= highest)
            .collect();
        for (variable, &label) in best.iter().enumerate() {
            alive[self.network.unary.range(variable)][label as usize] = true;
        }
        budget.spend(2 * self.network.size());
        if 8 * alive.iter().filter(|&&alive| alive).count() > 7 * alive.len() {
            return;
        }
        let mut reduction =
            reduce(&self.network, alive, Some(best), budget).expect("the best labels are alive and valid");
        *best = reduction
            .part
            .project(best)
            .expect("a reduction keeps its incumbent");
        self.network = std::mem::take(&mut reduction.part.network);
        self.cost = self.network.cost_of(best);
        self.prices = self.prices.of_part(&reduction.part);
        self.dual = Dual::new(&self.network);
        self.simplifications
            .push(Simplification::Reduced(Box::new(reduction)));
        self.is_relaxation_solved = false;
    }
}
