//! Builds a first answer where forbidden pairs lead a narrow beam into dead ends.
//!
//! Each variable takes its cheapest label, and the labels that this forbids are dropped, and those that then have no
//! partner left. So a set-up is left unpaid only if every region can do without it. Capacity is left to the prices.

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
    let is_possible = open.propagate((0..network.variables()).collect());
    for variable in (0..network.variables()).take_while(|_| is_possible) {
        let earlier = || incidence.get(variable).iter().filter(|end| !end.is_first);
        let score = |label: usize| {
            let cell =
                |end: &Incidence| labels[end.other as usize] as usize * network.labels(variable) + label;
            let pairs = earlier().map(|end| residual.tables.get(end.pair as usize)[cell(end)]);
            residual.unary.get(variable)[label] + pairs.sum::<f64>()
        };
        let mut ranked: Vec<_> = open.labels(variable).map(|label| (score(label), label)).collect();
        ranked.sort_by(|a, b| a.0.total_cmp(&b.0));
        let Some((_, label)) = ranked
            .into_iter()
            .find(|&(_, label)| open.choose(variable, label))
        else {
            break;
        };
        labels.push(label as u32);
    }
    budget.spend(open.work + network.size());
    (is_possible && labels.len() == network.variables()).then_some(labels)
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
            self.dropped
                .iter()
                .for_each(|&position| self.alive[position] = true);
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
                let (other, cost) = (end.other as usize, self.network.view(end));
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
