//! The cost function network that every format lowers to: a weighted constraint satisfaction problem (weighted
//! CSP) with unary and binary costs, which compilers know as PBQP, plus knapsack constraints over time. A label is a
//! value in a variable's domain.
//!
//! Costs are whole, non-negative numbers held in `f64`. Their sums are exact below [`MAX_COST`], infinity
//! marks what is forbidden with no test in the inner loops, and prices on memory need no second type.

use crate::SolveError;
use crate::lists::Lists;

pub(crate) const FORBIDDEN: f64 = f64::INFINITY;

/// Costs are cut off here, and a plan that reaches it is reported as an overflow.
pub(crate) const MAX_COST: u64 = 1 << 52;

/// The most costs that a network may hold: 1 GiB of them.
const MAX_ENTRIES: usize = 1 << 27;

pub(crate) fn cost(nanoseconds: u64) -> f64 {
    nanoseconds.min(MAX_COST) as i64 as f64
}

/// Refuses a network before it takes more than its limit of entries.
pub(crate) fn admit(entries: usize) -> Result<(), SolveError> {
    if entries <= MAX_ENTRIES {
        Ok(())
    } else {
        Err(SolveError::TooLarge { limit: MAX_ENTRIES })
    }
}

/// Bytes that a label takes in each of the slots `from..until`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Demand {
    pub from: u32,
    pub until: u32,
    pub bytes: u64,
}

impl Demand {
    #[inline]
    pub fn slots(&self) -> std::ops::Range<usize> {
        self.from as usize..self.until as usize
    }
}

/// Two different variables whose labels have a joint cost.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Pair {
    pub first: u32,
    pub second: u32,
}

/// A pair, seen from one of its variables.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Incidence {
    pub pair: u32,
    pub other: u32,
    pub is_first: bool,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Network {
    /// A cost that every choice of labels pays.
    pub constant: f64,
    /// A cost for each label of each variable.
    pub unary: Lists<f64>,
    pub pairs: Vec<Pair>,
    /// For each pair, a row for each label of `first`, with a cost for each label of `second`.
    pub tables: Lists<f64>,
    /// The demands of each label, in the order of `unary`. A network with no slots has no lists here.
    pub demands: Lists<Demand>,
    /// The capacity of each slot. A slot is one memory at one time, and each memory's times lie end to end.
    pub limits: Vec<u64>,
    /// Variables are in the order of time, but for the last few, which belong beside their first neighbour.
    pub auxiliaries: usize,
    /// How many of the very last variables are fixed costs, as in facility location. Each has an unpaid label, which
    /// forbids some labels of its neighbours, and a paid one. It is the `second` of its pairs, which have no other costs.
    pub fixed_costs: usize,
}

impl Network {
    pub fn variables(&self) -> usize {
        self.unary.len()
    }

    #[inline]
    pub fn labels(&self, variable: usize) -> usize {
        self.unary.range(variable).len()
    }

    /// The number of costs in it.
    pub fn size(&self) -> usize {
        self.unary.items().len() + self.tables.items().len()
    }

    pub fn add_variable(&mut self, costs: impl IntoIterator<Item = f64>) -> usize {
        self.unary.push(costs);
        self.variables() - 1
    }

    pub fn add_pair(
        &mut self,
        first: usize,
        second: usize,
        cost: impl Fn(usize, usize) -> f64,
    ) -> Result<(), SolveError> {
        let (rows, columns) = (self.labels(first), self.labels(second));
        admit(self.size() + rows * columns)?;
        self.pairs.push(Pair {
            first: first as u32,
            second: second as u32,
        });
        self.tables.push_with(|table| {
            for row in 0..rows {
                table.extend((0..columns).map(|column| cost(row, column)));
            }
        });
        Ok(())
    }

    #[inline]
    pub fn demands_of(&self, variable: usize, label: usize) -> &[Demand] {
        if self.limits.is_empty() {
            return &[];
        }
        self.demands.get(self.unary.range(variable).start + label)
    }

    /// The cost of giving each variable its label, whether or not the demands fit.
    pub fn cost_of(&self, labels: &[u32]) -> f64 {
        self.cost_where(labels, |_| true)
    }

    /// The sum of only those costs whose variables all satisfy `counts`.
    pub fn cost_where(&self, labels: &[u32], counts: impl Fn(usize) -> bool) -> f64 {
        let mut total = self.constant;
        for (variable, &label) in labels.iter().enumerate() {
            if counts(variable) {
                total += self.unary.get(variable)[label as usize];
            }
        }
        for (index, pair) in self.pairs.iter().enumerate() {
            let (first, second) = (pair.first as usize, pair.second as usize);
            if counts(first) && counts(second) {
                let entry = labels[first] as usize * self.labels(second) + labels[second] as usize;
                total += self.tables.get(index)[entry];
            }
        }
        total
    }

    /// The bytes that these labels leave free in each slot: negative where they do not fit.
    pub fn free_bytes(&self, labels: &[u32]) -> Vec<i128> {
        let mut free = vec![0i128; self.limits.len() + 1];
        for (variable, &label) in labels.iter().enumerate() {
            for demand in self.demands_of(variable, label as usize) {
                free[demand.from as usize] += i128::from(demand.bytes);
                free[demand.until as usize] -= i128::from(demand.bytes);
            }
        }
        free.pop();
        let mut used = 0;
        for (change, &limit) in free.iter_mut().zip(&self.limits) {
            used += *change;
            *change = i128::from(limit) - used;
        }
        free
    }

    /// For each variable, the pairs that it is in.
    pub fn incidence(&self) -> Lists<Incidence> {
        let ends = self
            .pairs
            .iter()
            .zip(0..)
            .flat_map(|(&Pair { first, second }, pair)| {
                let from_first = Incidence {
                    pair,
                    other: second,
                    is_first: true,
                };
                let from_second = Incidence {
                    pair,
                    other: first,
                    is_first: false,
                };
                [(first as usize, from_first), (second as usize, from_second)]
            });
        Lists::grouped(self.variables(), ends)
    }

    /// The costs of a pair as one of its variables sees them: by its own label, then the other's.
    #[inline]
    pub fn view(&self, end: &Incidence) -> impl Fn(usize, usize) -> f64 + Copy + use<'_> {
        let table = self.tables.get(end.pair as usize);
        let columns = self.labels(self.pairs[end.pair as usize].second as usize);
        let (own_step, other_step) = if end.is_first { (columns, 1) } else { (1, columns) };
        move |own, other| table[own * own_step + other * other_step]
    }

    pub fn fits(&self, labels: &[u32]) -> bool {
        self.limits.is_empty() || self.free_bytes(labels).iter().all(|&free| free >= 0)
    }
}
