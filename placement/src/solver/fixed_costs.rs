//! Branch and bound over fixed costs, such as set-ups that many regions share.
//!
//! Fixed costs tie distant variables together, and without them one elimination is quick. So each is divided into
//! shares among the variables that may need it. No answer's shares add up to more than the fixed cost, so the
//! elimination gives a lower bound, and its labels are an answer. Capacity is ignored.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::ops::Range;

use ordered_float::OrderedFloat;

use super::eliminate::Elimination;
use super::order::Graph;
use super::{Budget, MOST_COMBINATIONS};
use crate::network::{FORBIDDEN, Incidence, Network};

/// The step sizes of the subgradient ascent, at the root and at a branch. A step of `n` moves `1 / n` of the unused
/// shares of a fixed cost to the variables that use it.
const ROOT_STEPS: Range<u32> = 4..44;
const BRANCH_STEPS: Range<u32> = 12..15;
/// The shares that waiting branches may hold together: 128 MiB of them.
const MOST_SHARES: usize = 1 << 24;

struct FixedCost {
    cost: f64,
    paid_label: u32,
    users: Range<usize>,
}

/// A variable, and which of its labels need a fixed cost.
struct User {
    variable: usize,
    needs: Vec<bool>,
}

/// The answers in which some fixed costs are paid and some refused.
#[derive(Clone)]
struct Branch {
    /// Each user's share of its fixed cost: zero once that is paid, and infinite once it is refused.
    shares: Vec<f64>,
    /// For each fixed cost, whether it is neither paid nor refused yet.
    is_open: Vec<bool>,
    /// The sum of the fixed costs that are paid.
    paid: f64,
}

/// A lower bound on the answers in a branch.
#[derive(Clone, Copy)]
struct Bound {
    value: f64,
    /// The fixed cost that the bound understates most, and so the one to branch on.
    branch_on: Option<usize>,
}

/// What the labels of one elimination cost.
struct Costs {
    /// With each user paying only its share.
    relaxed: f64,
    /// With every fixed cost that is used paid in full.
    actual: f64,
}

struct BranchAndBound<'a> {
    /// The network without the fixed costs' variables.
    base: &'a Network,
    elimination: Elimination<'a>,
    fixed_costs: Vec<FixedCost>,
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
    let (base, fixed_costs, users) = split(network);
    let mut graph = Graph::of(&base);
    let order = graph.order((budget.left() / FEWEST_ELIMINATIONS).min(MOST_COMBINATIONS));
    budget.spend(10 * graph.steps + 4 * network.size());
    let (elimination, labels) = (Elimination::of_network(&base, order?), vec![0; base.variables()]);
    let mut this = BranchAndBound {
        base: &base,
        elimination,
        fixed_costs,
        users,
        labels,
        best: Vec::new(),
        cost: FORBIDDEN,
    };

    let mut shares = Vec::with_capacity(this.users.len());
    for fixed in &this.fixed_costs {
        shares.resize(fixed.users.end, fixed.cost / fixed.users.len() as f64);
    }
    let mut root = Branch {
        shares,
        is_open: vec![true; this.fixed_costs.len()],
        paid: 0.0,
    };
    let bound = this.tighten(&mut root, ROOT_STEPS, budget);
    if this.cost == FORBIDDEN {
        return None;
    }
    // Under a capacity that binds, the best answer without it is not worth more work.
    if bound.value >= this.cost || !network.fits(&this.best) {
        return Some((this.best, bound.value));
    }
    this.descend(this.best_paid(), budget);
    this.descend(vec![true; this.fixed_costs.len()], budget);
    let bound = this.branch(root, bound, budget);
    Some((this.best, bound))
}

fn split(network: &Network) -> (Network, Vec<FixedCost>, Vec<User>) {
    let first = network.variables() - network.fixed_costs;
    let mut base = Network {
        constant: network.constant,
        ..Network::default()
    };
    for variable in 0..first {
        base.unary.push(network.unary.get(variable).iter().copied());
    }
    for (index, pair) in network.pairs.iter().enumerate() {
        if (pair.second as usize) < first {
            base.pairs.push(*pair);
            base.tables.push(network.tables.get(index).iter().copied());
        }
    }
    let incidence = network.incidence();
    let mut fixed_costs = Vec::new();
    let mut users = Vec::new();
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
        fixed_costs.push(FixedCost {
            cost,
            paid_label: paid as u32,
            users: start..users.len(),
        });
    }
    (base, fixed_costs, users)
}

impl BranchAndBound<'_> {
    fn is_using(&self, user: usize) -> bool {
        let User { variable, needs } = &self.users[user];
        needs[self.labels[*variable] as usize]
    }

    fn is_used(&self, fixed: &FixedCost) -> bool {
        fixed.users.clone().any(|user| self.is_using(user))
    }

    fn best_paid(&self) -> Vec<bool> {
        let labels = &self.best[self.base.variables()..];
        self.fixed_costs
            .iter()
            .zip(labels)
            .map(|(fixed, &label)| label == fixed.paid_label)
            .collect()
    }

    /// Finds the best labels when users pay these prices, and keeps them if they are the best answer so far.
    fn solve(&mut self, prices: &[f64], budget: &mut Budget<'_>) -> Costs {
        let unary = self.elimination.unary_mut();
        unary.items_mut().copy_from_slice(self.base.unary.items());
        for (User { variable, needs }, price) in self.users.iter().zip(prices) {
            let costs = unary.get_mut(*variable).iter_mut().zip(needs);
            // Whole numbers keep the sums exact.
            for (cost, _) in costs.filter(|(_, needs)| **needs) {
                *cost += price.floor();
            }
        }
        self.elimination.minimise(&mut self.labels);
        budget.spend(self.elimination.work() + 30 * self.users.len());
        let plain = self.base.cost_of(&self.labels);
        let priced: f64 = (0..prices.len())
            .filter(|&user| self.is_using(user))
            .map(|user| prices[user].floor())
            .sum();
        let used = self.fixed_costs.iter().filter(|fixed| self.is_used(fixed));
        let cost = plain + used.map(|fixed| fixed.cost).sum::<f64>();
        if cost < self.cost {
            let states = self
                .fixed_costs
                .iter()
                .map(|fixed| fixed.paid_label ^ u32::from(!self.is_used(fixed)));
            self.best = self.labels.iter().copied().chain(states).collect();
            self.cost = cost;
        }
        Costs {
            relaxed: plain + priced,
            actual: cost,
        }
    }

    /// Raises a branch's bound by subgradient ascent on its shares, and leaves it with the best shares found.
    fn tighten(&mut self, branch: &mut Branch, steps: Range<u32>, budget: &mut Budget<'_>) -> Bound {
        let mut highest = Bound {
            value: -1.0,
            branch_on: None,
        };
        let mut shares = branch.shares.clone();
        for parts in steps {
            let value = branch.paid + self.solve(&shares, budget).relaxed;
            if value > highest.value {
                highest = Bound {
                    value,
                    branch_on: self.most_understated(branch, &shares),
                };
                branch.shares.clone_from(&shares);
            }
            if value >= self.cost || budget.is_over() {
                break;
            }
            for (fixed, &is_open) in self.fixed_costs.iter().zip(&branch.is_open) {
                if is_open {
                    self.move_shares(fixed, 1.0 / f64::from(parts), &mut shares);
                }
            }
        }
        highest
    }

    /// Of the open fixed costs that the last labels use, the one whose users' shares fall furthest short of it.
    fn most_understated(&self, branch: &Branch, shares: &[f64]) -> Option<usize> {
        let mut worst = None;
        let mut most_unpaid = 0.0;
        for (index, fixed) in self.fixed_costs.iter().enumerate() {
            if !branch.is_open[index] || !self.is_used(fixed) {
                continue;
            }
            let using = fixed.users.clone().filter(|&user| self.is_using(user));
            let unpaid = fixed.cost - using.map(|user| shares[user].floor()).sum::<f64>();
            if unpaid > most_unpaid {
                worst = Some(index);
                most_unpaid = unpaid;
            }
        }
        worst
    }

    /// Moves the fraction `step` of the idle users' shares to the users whose last labels need the fixed cost.
    fn move_shares(&self, fixed: &FixedCost, step: f64, shares: &mut [f64]) {
        let using = fixed.users.clone().filter(|&user| self.is_using(user)).count();
        if using == 0 {
            return;
        }
        let idle = fixed.users.clone().filter(|&user| !self.is_using(user));
        let moved = step * idle.map(|user| shares[user]).sum::<f64>();
        for user in fixed.users.clone() {
            if self.is_using(user) {
                shares[user] += moved / using as f64;
            } else {
                shares[user] -= step * shares[user];
            }
        }
    }

    /// Local search: pays or drops one fixed cost at a time, while that helps. Each user of an unpaid one is priced
    /// at the whole of it.
    fn descend(&mut self, mut paid: Vec<bool>, budget: &mut Budget<'_>) {
        let mut cost = FORBIDDEN;
        let count = self.fixed_costs.len();
        let mut misses = 0;
        for flipped in [None].into_iter().chain((0..count).cycle().map(Some)) {
            if misses == count || budget.is_over() {
                return;
            }
            let mut prices = Vec::with_capacity(self.users.len());
            for (index, fixed) in self.fixed_costs.iter().enumerate() {
                let price = match (paid[index], flipped == Some(index)) {
                    (true, true) => FORBIDDEN,
                    (false, false) => fixed.cost,
                    _ => 0.0,
                };
                prices.resize(fixed.users.end, price);
            }
            let found = self.solve(&prices, budget).actual;
            misses += 1;
            if found < cost {
                cost = found;
                misses = 0;
                paid = self.fixed_costs.iter().map(|fixed| self.is_used(fixed)).collect();
            }
        }
    }

    /// Best-first search: keeps dividing the branch with the lowest bound, and returns the last such bound.
    fn branch(&mut self, root: Branch, root_bound: Bound, budget: &mut Budget<'_>) -> f64 {
        let mut waiting = BinaryHeap::from([Reverse((OrderedFloat(root_bound.value), 0))]);
        let mut branches = vec![Some((root, root_bound.branch_on))];
        while let Some(Reverse((OrderedFloat(bound), position))) = waiting.pop() {
            if bound >= self.cost || budget.is_over() || waiting.len() * self.users.len() > MOST_SHARES {
                return bound.min(self.cost);
            }
            let Some((parent, Some(index))) = branches[position].take() else {
                continue;
            };
            for is_paid in [true, false] {
                let fixed = &self.fixed_costs[index];
                let mut child = parent.clone();
                child.shares[fixed.users.clone()].fill(if is_paid { 0.0 } else { FORBIDDEN });
                child.paid += if is_paid { fixed.cost } else { 0.0 };
                child.is_open[index] = false;
                let own = self.tighten(&mut child, BRANCH_STEPS, budget);
                if own.value < self.cost {
                    waiting.push(Reverse((OrderedFloat(own.value.max(bound)), branches.len())));
                    branches.push(Some((child, own.branch_on)));
                }
            }
        }
        self.cost
    }
}
