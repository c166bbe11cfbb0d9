//! Branch and bound over fixed charges, such as set-ups that many regions share.
//!
//! They tie distant variables together, and without them one elimination is quick. So each charge is divided among
//! the variables that may need it. No answer then pays more than the charge, which makes the elimination a bound,
//! and its labels are an answer. Capacity is ignored.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::ops::Range;

use super::eliminate::Elimination;
use super::order::Graph;
use super::{Budget, MOST_COMBINATIONS};
use crate::network::{FORBIDDEN, Incidence, Network};

/// Each shift moves one part in this many of a charge towards the variables that use it: at the root, and at a branch.
const ROOT_SHIFTS: Range<u32> = 4..44;
const BRANCH_SHIFTS: Range<u32> = 12..15;
/// The shares that waiting branches may hold together: 128 MiB of them.
const MOST_SHARES: usize = 1 << 24;

struct Charge {
    cost: f64,
    paid_label: u32,
    users: Range<usize>,
}

/// A variable, and which of its labels need a charge.
struct User {
    variable: usize,
    needs: Vec<bool>,
}

/// The answers in which some charges are paid and some refused.
#[derive(Clone)]
struct Branch {
    /// For each user: nothing if its charge is paid, infinite if it is refused, and otherwise its part of it.
    shares: Vec<f64>,
    is_open: Vec<bool>,
    paid: f64,
}

struct Charges<'a> {
    /// The network without the charges' variables.
    base: &'a Network,
    elimination: Elimination<'a>,
    charges: Vec<Charge>,
    users: Vec<User>,
    /// The labels of the last elimination.
    labels: Vec<u32>,
    /// The best labels of the whole network, and their cost.
    best: Vec<u32>,
    cost: f64,
}

/// The best labels found, and a bound. `None` if the rest of the network is too tangled.
pub(super) fn minimise(network: &Network, budget: &mut Budget<'_>) -> Option<(Vec<u32>, f64)> {
    const FEWEST_ELIMINATIONS: u64 = 64;
    let (base, charges, users) = split(network);
    let mut graph = Graph::of(&base);
    let order = graph.order((budget.left() / FEWEST_ELIMINATIONS).min(MOST_COMBINATIONS));
    budget.spend(10 * graph.steps + 4 * network.size());
    let (elimination, labels) = (Elimination::of_network(&base, order?), vec![0; base.variables()]);
    let mut this = Charges {
        base: &base,
        elimination,
        charges,
        users,
        labels,
        best: Vec::new(),
        cost: FORBIDDEN,
    };

    let evenly = |charge: &Charge| {
        charge
            .users
            .clone()
            .map(|_| charge.cost / charge.users.len() as f64)
            .collect::<Vec<_>>()
    };
    let shares = this.charges.iter().flat_map(evenly).collect();
    let mut root = Branch {
        shares,
        is_open: vec![true; this.charges.len()],
        paid: 0.0,
    };
    let (bound, disputed) = this.tighten(&mut root, ROOT_SHIFTS, budget);
    if this.cost == FORBIDDEN {
        return None;
    }
    // Under a capacity that binds, the best answer without it is not worth more work.
    if bound >= this.cost || !network.fits(&this.best) {
        return Some((this.best, bound));
    }
    this.descend(this.best_paid(), budget);
    this.descend(vec![true; this.charges.len()], budget);
    let bound = this.branch(root, (bound, disputed), budget);
    Some((this.best, bound))
}

fn split(network: &Network) -> (Network, Vec<Charge>, Vec<User>) {
    let first = network.variables() - network.charges;
    let mut base = Network {
        constant: network.constant,
        ..Network::default()
    };
    (0..first).for_each(|variable| base.unary.push(network.unary.get(variable).iter().copied()));
    for (index, pair) in network
        .pairs
        .iter()
        .enumerate()
        .filter(|(_, pair)| (pair.second as usize) < first)
    {
        base.pairs.push(*pair);
        base.tables.push(network.tables.get(index).iter().copied());
    }
    let (incidence, mut charges, mut users) = (network.incidence(), Vec::new(), Vec::new());
    for variable in first..network.variables() {
        let ends = incidence.get(variable);
        let forbids = |own, end, label| network.view(end)(own, label) == FORBIDDEN;
        let labels = |end: &Incidence| 0..network.labels(end.other as usize);
        let paid = usize::from(labels(&ends[0]).any(|label| forbids(0, &ends[0], label)));
        let start = users.len();
        users.extend(ends.iter().map(|end| User {
            variable: end.other as usize,
            needs: labels(end).map(|label| forbids(1 - paid, end, label)).collect(),
        }));
        let cost = network.unary.get(variable)[paid];
        charges.push(Charge {
            cost,
            paid_label: paid as u32,
            users: start..users.len(),
        });
    }
    (base, charges, users)
}

impl Charges<'_> {
    fn is_using(&self, user: usize) -> bool {
        let User { variable, needs } = &self.users[user];
        needs[self.labels[*variable] as usize]
    }

    fn is_used(&self, charge: &Charge) -> bool {
        charge.users.clone().any(|user| self.is_using(user))
    }

    fn best_paid(&self) -> Vec<bool> {
        let labels = &self.best[self.base.variables()..];
        self.charges
            .iter()
            .zip(labels)
            .map(|(charge, &label)| label == charge.paid_label)
            .collect()
    }

    /// The least cost when users pay these prices, and what its labels really cost.
    fn solve(&mut self, prices: &[f64], budget: &mut Budget<'_>) -> (f64, f64) {
        let unary = self.elimination.unary_mut();
        unary.items_mut().copy_from_slice(self.base.unary.items());
        for (User { variable, needs }, price) in self.users.iter().zip(prices) {
            let costs = unary.get_mut(*variable).iter_mut().zip(needs);
            // Whole numbers keep the sums exact.
            costs
                .filter(|(_, needs)| **needs)
                .for_each(|(cost, _)| *cost += price.floor());
        }
        self.elimination.minimise(&mut self.labels);
        budget.spend(self.elimination.work() + 30 * self.users.len());
        let plain = self.base.cost_of(&self.labels);
        let priced: f64 = (0..prices.len())
            .filter(|&user| self.is_using(user))
            .map(|user| prices[user].floor())
            .sum();
        let used = self.charges.iter().filter(|charge| self.is_used(charge));
        let cost = plain + used.map(|charge| charge.cost).sum::<f64>();
        if cost < self.cost {
            let states = self
                .charges
                .iter()
                .map(|charge| charge.paid_label ^ u32::from(!self.is_used(charge)));
            (self.best, self.cost) = (self.labels.iter().copied().chain(states).collect(), cost);
        }
        (plain + priced, cost)
    }

    /// Raises a branch's bound by moving shares. Returns it, and the charge that it understates most.
    fn tighten(
        &mut self,
        branch: &mut Branch,
        shifts: Range<u32>,
        budget: &mut Budget<'_>,
    ) -> (f64, Option<usize>) {
        let (mut highest, mut shares) = ((-1.0, None), branch.shares.clone());
        for parts in shifts {
            let bound = branch.paid + self.solve(&shares, budget).0;
            let (step, before) = (1.0 / f64::from(parts), shares.clone());
            let mut disputed = (0.0, None);
            for (index, charge) in self
                .charges
                .iter()
                .enumerate()
                .filter(|(index, _)| branch.is_open[*index])
            {
                let using = charge.users.clone().filter(|&user| self.is_using(user));
                let count = using.clone().count();
                let unpaid = charge.cost - using.map(|user| shares[user].floor()).sum::<f64>();
                if count == 0 {
                    continue;
                }
                if unpaid > disputed.0 {
                    disputed = (unpaid, Some(index));
                }
                let others = charge.users.clone().filter(|&user| !self.is_using(user));
                let moved = step * others.map(|user| shares[user]).sum::<f64>();
                for user in charge.users.clone() {
                    shares[user] += if self.is_using(user) {
                        moved / count as f64
                    } else {
                        -step * shares[user]
                    };
                }
            }
            if bound > highest.0 {
                (highest, branch.shares) = ((bound, disputed.1), before);
            }
            if bound >= self.cost || budget.is_over() {
                break;
            }
        }
        highest
    }

    /// Pays or drops one charge at a time, while that helps. A user of one that is not paid is asked for all of it.
    fn descend(&mut self, mut paid: Vec<bool>, budget: &mut Budget<'_>) {
        let mut cost = FORBIDDEN;
        let (count, mut misses) = (self.charges.len(), 0);
        for flipped in [None].into_iter().chain((0..count).cycle().map(Some)) {
            if misses == count || budget.is_over() {
                return;
            }
            let mut prices = Vec::with_capacity(self.users.len());
            for (index, charge) in self.charges.iter().enumerate() {
                let price = match (paid[index], flipped == Some(index)) {
                    (true, true) => FORBIDDEN,
                    (false, false) => charge.cost,
                    _ => 0.0,
                };
                prices.resize(charge.users.end, price);
            }
            let found = self.solve(&prices, budget).1;
            misses += 1;
            if found < cost {
                (cost, misses) = (found, 0);
                paid = self.charges.iter().map(|charge| self.is_used(charge)).collect();
            }
        }
    }

    /// Divides the branch with the lowest bound, again and again, and returns that bound.
    fn branch(
        &mut self,
        root: Branch,
        (bound, disputed): (f64, Option<usize>),
        budget: &mut Budget<'_>,
    ) -> f64 {
        let mut waiting = BinaryHeap::from([Reverse((bound as u64, 0))]);
        let mut branches = vec![Some((root, disputed))];
        while let Some(Reverse((bound, position))) = waiting.pop() {
            let bound = bound as f64;
            if bound >= self.cost || budget.is_over() || waiting.len() * self.users.len() > MOST_SHARES {
                return bound.min(self.cost);
            }
            let Some((parent, Some(index))) = branches[position].take() else {
                continue;
            };
            for is_paid in [true, false] {
                let (mut child, charge) = (parent.clone(), &self.charges[index]);
                child.shares[charge.users.clone()].fill(if is_paid { 0.0 } else { FORBIDDEN });
                child.paid += if is_paid { charge.cost } else { 0.0 };
                child.is_open[index] = false;
                let (own, disputed) = self.tighten(&mut child, BRANCH_SHIFTS, budget);
                if own < self.cost {
                    waiting.push(Reverse((own.max(bound) as u64, branches.len())));
                    branches.push(Some((child, disputed)));
                }
            }
        }
        self.cost
    }
}
