//! Builds a first answer where forbidden pairs lead a narrow beam into dead ends.
//!
//! Each variable takes its cheapest label, and arc consistency is then restored: labels that no label of some
//! neighbour allows are dropped. So a set-up is left unpaid only if every region can do without it. Capacity is left
//! to the prices.

use ordered_float::OrderedFloat;

use super::Budget;
use super::dual::Residual;
use crate::lists::Lists;
use crate::network::{FORBIDDEN, Incidence, Network};

pub(super) fn construct(network: &Network, residual: &Residual, budget: &mut Budget<'_>) -> Option<Vec<u32>> {
    let incidence = network.incidence();
    let alive = network
        .unary
        .items()
        .iter()
        .map(|&cost| cost < FORBIDDEN)
        .collect();
    let mut open = OpenLabels {
        network,
        incidence: &incidence,
        alive,
        dropped: Vec::new(),
        work: 0,
    };
    let mut labels: Vec<u32> = Vec::with_capacity(network.variables());
    if !open.propagate((0..network.variables()).collect()) {
        budget.spend(open.work + network.size());
        return None;
    }
    for variable in 0..network.variables() {
        let earlier = || incidence.get(variable).iter().filter(|end| !end.is_first);
        let score = |label: usize| {
            let cell =
                |end: &Incidence| labels[end.other as usize] as usize * network.labels(variable) + label;
            let pairs = earlier().map(|end| residual.tables.get(end.pair as usize)[cell(end)]);
            residual.unary.get(variable)[label] + pairs.sum::<f64>()
        };
        let mut ranked: Vec<_> = open.labels(variable).collect();
        ranked.sort_by_cached_key(|&label| OrderedFloat(score(label)));
        let Some(label) = ranked.into_iter().find(|&label| open.choose(variable, label)) else {
            break;
        };
        labels.push(label as u32);
    }
    budget.spend(open.work + network.size());
    (labels.len() == network.variables()).then_some(labels)
}

struct OpenLabels<'a> {
    network: &'a Network,
    incidence: &'a Lists<Incidence>,
    alive: Vec<bool>,
    /// What the choice being tried has dropped, as positions in `alive`.
    dropped: Vec<usize>,
    work: usize,
}

impl OpenLabels<'_> {
    fn labels(&self, variable: usize) -> impl Iterator<Item = usize> {
        let own = self.alive[self.network.unary.range(variable)].iter().enumerate();
        own.filter(|(_, alive)| **alive).map(|(label, _)| label)
    }

    /// False, with nothing changed, if the choice leaves some variable with no label.
    fn choose(&mut self, variable: usize, label: usize) -> bool {
        self.dropped.clear();
        let is_possible = !self.retain(variable, |_, own| own == label) || self.propagate(vec![variable]);
        if !is_possible {
            for &position in &self.dropped {
                self.alive[position] = true;
            }
        }
        is_possible
    }

    /// Whether any label was dropped.
    fn retain(&mut self, variable: usize, keeps: impl Fn(&Self, usize) -> bool) -> bool {
        let before = self.dropped.len();
        for (label, position) in self.network.unary.range(variable).enumerate() {
            if self.alive[position] && !keeps(self, label) {
                self.alive[position] = false;
                self.dropped.push(position);
            }
        }
        self.dropped.len() > before
    }

    fn propagate(&mut self, mut changed: Vec<usize>) -> bool {
        while let Some(variable) = changed.pop() {
            for end in self.incidence.get(variable) {
                let other = end.other as usize;
                let cost = self.network.view(end);
                self.work += self.network.labels(variable) * self.network.labels(other) + 10;
                if self.retain(other, |open, theirs| {
                    open.labels(variable).any(|own| cost(own, theirs) < FORBIDDEN)
                }) {
                    if self.labels(other).next().is_none() {
                        return false;
                    }
                    changed.push(other);
                }
            }
        }
        true
    }
}
