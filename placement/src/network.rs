//! The cost network that every format lowers to: variables with labels, costs on single variables and on
//! pairs, and capacity over time.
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
    if entries <= MAX_ENTRIES { Ok(()) } else { Err(SolveError::TooLarge { limit: MAX_ENTRIES }) }
}

/// Bytes that a label takes from one resource, at the times `from..until`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Demand {
    pub resource: u32,
    pub from: u32,
    pub until: u32,
    pub bytes: u64,
}

/// Two different variables whose labels have a joint cost.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Pair {
    pub first: u32,
    pub second: u32,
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
    /// The demands of each label, in the order of `unary`. A network with no resources has no lists here.
    pub demands: Lists<Demand>,
    pub capacities: Vec<u64>,
    /// Demands lie in the times `0..horizon`.
    pub horizon: usize,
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
        self.pairs.push(Pair { first: first as u32, second: second as u32 });
        self.tables.push_with(|table| {
            for row in 0..rows {
                table.extend((0..columns).map(|column| cost(row, column)));
            }
        });
        Ok(())
    }

    #[inline]
    pub fn demands_of(&self, variable: usize, label: usize) -> &[Demand] {
        if self.capacities.is_empty() {
            return &[];
        }
        self.demands.get(self.unary.range(variable).start + label)
    }

    /// The cost of giving each variable its label, whether or not the demands fit.
    pub fn cost_of(&self, labels: &[u32]) -> f64 {
        let singles =
            labels.iter().enumerate().map(|(variable, &label)| self.unary.get(variable)[label as usize]);
        let pairs = self.pairs.iter().enumerate().map(|(index, pair)| {
            let (row, column) = (labels[pair.first as usize] as usize, labels[pair.second as usize] as usize);
            self.tables.get(index)[row * self.labels(pair.second as usize) + column]
        });
        self.constant + singles.chain(pairs).sum::<f64>()
    }

    /// The place of a resource at a time, in lists with an entry for each.
    #[inline]
    pub fn slot(&self, resource: u32, time: u32) -> usize {
        resource as usize * (self.horizon + 1) + time as usize
    }

    /// The slots that a demand takes.
    #[inline]
    pub fn slots_of(&self, demand: &Demand) -> std::ops::Range<usize> {
        self.slot(demand.resource, demand.from)..self.slot(demand.resource, demand.until)
    }

    /// Each resource has one slot past its horizon, which nothing takes.
    pub fn slots(&self) -> usize {
        self.capacities.len() * (self.horizon + 1)
    }

    /// The bytes that these labels leave free in each slot: negative where they do not fit.
    pub fn free_bytes(&self, labels: &[u32]) -> Vec<i128> {
        let demands = labels
            .iter()
            .enumerate()
            .flat_map(|(variable, &label)| self.demands_of(variable, label as usize));
        self.free_after(demands)
    }

    /// The bytes that these demands leave free in each slot.
    pub fn free_after<'a>(&self, demands: impl Iterator<Item = &'a Demand>) -> Vec<i128> {
        let mut free = vec![0i128; self.slots()];
        for demand in demands {
            let slots = self.slots_of(demand);
            free[slots.start] -= i128::from(demand.bytes);
            free[slots.end] += i128::from(demand.bytes);
        }
        for (changes, &capacity) in free.chunks_mut(self.horizon + 1).zip(&self.capacities) {
            let mut left = i128::from(capacity);
            for change in changes {
                left += *change;
                *change = left;
            }
        }
        free
    }

    pub fn fits(&self, labels: &[u32]) -> bool {
        self.capacities.is_empty() || self.free_bytes(labels).iter().all(|&free| free >= 0)
    }
}
