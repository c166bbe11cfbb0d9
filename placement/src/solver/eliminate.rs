//! Exact minimisation by bucket elimination, which removes one variable at a time.
//!
//! Each table is filed under the first of its variables to be eliminated, and is laid out with that
//! variable changing fastest, so the inner loops add and compare contiguous rows.

use std::borrow::Cow;

use super::order::{FIXED, Order};
use super::rows::{add, least, position_of_least, take_least};
use crate::lists::Lists;
use crate::network::{FORBIDDEN, Network};

const NONE: u32 = u32::MAX;

#[derive(Clone, Copy)]
struct Table {
    start: usize,
    /// Where `scopes` lists its variables, by rank.
    scope: u32,
    /// The next table filed under the same variable.
    next: u32,
}

/// A network's tables, and those that eliminating its variables in a fixed order makes.
pub(super) struct Elimination<'a> {
    network: &'a Network,
    unary: Cow<'a, Lists<f64>>,
    order: Order,
    /// The results of the eliminations, and then the network's own tables.
    entries: Vec<f64>,
    tables: Vec<Table>,
    scopes: Lists<u32>,
    /// The first table filed under each variable.
    first: Vec<u32>,
    /// For each position in the order, where the table that its elimination makes starts.
    results: Vec<usize>,
    results_end: usize,
}

/// A table as one elimination reads it.
struct Term {
    start: usize,
    /// The position in the scope of its fastest variable, after the one eliminated.
    level: usize,
    /// Where its step for each position in the scope starts in `Sweep::strides`.
    strides: usize,
}

/// The state of one elimination's loop over its scope.
#[derive(Default)]
struct Sweep {
    terms: Vec<Term>,
    strides: Vec<usize>,
    sizes: Vec<usize>,
    digits: Vec<usize>,
    /// A row of partial sums for each level.
    rows: Vec<f64>,
}

impl<'a> Elimination<'a> {
    pub fn of_network(network: &'a Network, order: Order) -> Self {
        let count = order.ranks.len() + network.pairs.len();
        let mut this = Self {
            network,
            unary: Cow::Borrowed(&network.unary),
            entries: Vec::new(),
            tables: Vec::with_capacity(count),
            scopes: Lists::with_capacity(count, order.scopes.items().len() + 2 * network.pairs.len()),
            first: vec![NONE; order.ranks.len()],
            results: Vec::with_capacity(order.sequence.len()),
            results_end: 0,
            order,
        };
        let mut total = 0;
        for position in 0..this.order.sequence.len() {
            this.results.push(total);
            let scope = this.order.scopes.get(position);
            if let Some(&next) = scope.first() {
                let size: usize = scope.iter().map(|&variable| this.labels(variable)).product();
                this.scopes.push(scope.iter().copied());
                this.file(next, total);
                total += size;
            }
        }
        this.results_end = total;
        this.entries.reserve_exact(total + network.tables.items().len());
        this.entries.resize(total, 0.0);
        for (index, pair) in network.pairs.iter().enumerate() {
            this.add_pair(pair.first, pair.second, network.tables.get(index));
        }
        this
    }

    /// The labels' own costs, for the next [`Self::minimise`].
    pub fn unary_mut(&mut self) -> &mut Lists<f64> {
        self.unary.to_mut()
    }

    /// The work of one [`Self::minimise`].
    pub fn work(&self) -> usize {
        2 * self.order.work as usize + 60 * self.tables.len()
    }

    #[inline]
    fn labels(&self, variable: u32) -> usize {
        self.network.labels(variable as usize)
    }

    /// Files the table whose scope was listed last.
    fn file(&mut self, variable: u32, start: usize) {
        let next = std::mem::replace(&mut self.first[variable as usize], self.tables.len() as u32);
        self.tables.push(Table {
            start,
            scope: self.scopes.len() as u32 - 1,
            next,
        });
    }

    /// Adds a table with a row for each label of `a`.
    fn add_pair(&mut self, a: u32, b: u32, table: &[f64]) {
        let (rank_a, rank_b) = (self.order.ranks[a as usize], self.order.ranks[b as usize]);
        let columns = self.labels(b);
        let start = self.entries.len();
        if rank_a == rank_b {
            return;
        } else if rank_b < rank_a {
            self.entries.extend_from_slice(table);
        } else {
            for column in 0..columns {
                self.entries.extend(table[column..].iter().step_by(columns));
            }
        }
        let scope = if rank_a < rank_b { [a, b] } else { [b, a] };
        self.scopes.push(
            scope[..if rank_a.max(rank_b) == FIXED { 1 } else { 2 }]
                .iter()
                .copied(),
        );
        self.file(scope[0], start);
    }

    /// Writes the labels with the least total, except those of variables that have only one.
    pub fn minimise(&mut self, labels: &mut [u32]) {
        self.minimise_unless(labels, |_| false);
    }

    /// The same, but gives up and returns false if `stop` says so. It is told each variable's share of the work.
    pub fn minimise_unless(&mut self, labels: &mut [u32], mut stop: impl FnMut(usize) -> bool) -> bool {
        let (mut sweep, count) = (Sweep::default(), self.order.sequence.len());
        let share = self.work() / count.max(1);
        for position in 0..count {
            if stop(share) {
                return false;
            }
            self.eliminate(position, &mut sweep);
        }
        for &variable in self.order.sequence.iter().rev() {
            self.sum_row(variable, labels, &mut sweep.rows);
            labels[variable as usize] = position_of_least(&sweep.rows) as u32;
        }
        true
    }

    /// After [`Self::minimise`]: for each label, its min-marginal less the optimum.
    ///
    /// Going back through the order, each result's table learns what everything outside it costs.
    pub fn reduced_costs(&self) -> Lists<f64> {
        let mut reduced_costs = self.network.unary.clone();
        reduced_costs.items_mut().fill(0.0);
        let mut outside = vec![FORBIDDEN; self.results_end];
        let (mut labels, mut row) = (vec![0; self.order.ranks.len()], Vec::new());
        for (position, &variable) in self.order.sequence.iter().enumerate().rev() {
            let scope = self.order.scopes.get(position);
            let own = reduced_costs.get_mut(variable as usize);
            own.fill(FORBIDDEN);
            for combination in 0..scope.iter().map(|&member| self.labels(member)).product() {
                let mut digits = combination;
                for &member in scope {
                    labels[member as usize] = (digits % self.labels(member)) as u32;
                    digits /= self.labels(member);
                }
                self.sum_row(variable, &labels, &mut row);
                let rest = if scope.is_empty() {
                    0.0
                } else {
                    outside[self.results[position] + combination]
                };
                for total in &mut row {
                    *total += rest;
                }
                for (least, total) in own.iter_mut().zip(&row) {
                    *least = least.min(*total);
                }
                for table in self
                    .filed_under(variable)
                    .filter(|table| table.start < self.results_end)
                {
                    let start = self.row_start(table, &labels);
                    for (entry, total) in (start..).zip(&row).filter(|(_, total)| **total < FORBIDDEN) {
                        outside[entry] = outside[entry].min(total - self.entries[entry]);
                    }
                }
            }
            take_least(own);
        }
        reduced_costs
    }

    fn filed_under(&self, variable: u32) -> impl Iterator<Item = &Table> {
        std::iter::successors(self.tables.get(self.first[variable as usize] as usize), |table| {
            self.tables.get(table.next as usize)
        })
    }

    /// Fills the table of one position.
    fn eliminate(&mut self, position: usize, sweep: &mut Sweep) {
        let variable = self.order.sequence[position];
        let scope = self.order.scopes.get(position);
        let (width, depth) = (self.labels(variable), scope.len());
        if depth == 0 {
            return;
        }
        sweep.terms.clear();
        sweep.strides.clear();
        sweep.sizes.clear();
        sweep
            .sizes
            .extend(scope.iter().map(|&member| self.labels(member)));
        sweep.digits.resize(depth, 0);
        sweep.rows.resize((depth + 1) * width, 0.0);
        let top = &mut sweep.rows[depth * width..];
        top.copy_from_slice(self.unary.get(variable as usize));
        for table in self.filed_under(variable) {
            let mut members = self.scopes.get(table.scope as usize)[1..].iter().peekable();
            let Some(level) = members
                .peek()
                .and_then(|&fastest| scope.iter().position(|member| member == fastest))
            else {
                add(top, &self.entries[table.start..]);
                continue;
            };
            sweep.terms.push(Term {
                start: table.start,
                level,
                strides: sweep.strides.len(),
            });
            let mut stride = width;
            sweep
                .strides
                .extend(scope.iter().zip(&sweep.sizes).map(|(member, size)| {
                    let next = stride * size;
                    members
                        .next_if_eq(&member)
                        .map_or(0, |_| std::mem::replace(&mut stride, next))
                }));
        }

        sweep.terms.sort_unstable_by_key(|term| term.level);
        sweep.fill(
            &mut self.entries,
            self.results[position],
            depth - 1,
            sweep.terms.len(),
            width,
        );
    }

    /// Where a table's row for the other variables' labels starts.
    fn row_start(&self, table: &Table, labels: &[u32]) -> usize {
        let scope = self.scopes.get(table.scope as usize);
        let index = scope[1..].iter().rev().fold(0, |index, &other| {
            index * self.labels(other) + labels[other as usize] as usize
        });
        table.start + index * self.labels(scope[0])
    }

    /// The cost of each label of a variable, with all that was eliminated before it, given the later labels.
    fn sum_row(&self, variable: u32, labels: &[u32], row: &mut Vec<f64>) {
        row.clear();
        row.extend_from_slice(self.unary.get(variable as usize));
        for table in self.filed_under(variable) {
            add(row, &self.entries[self.row_start(table, labels)..]);
        }
    }
}

impl Sweep {
    /// Where a term's row starts, with the digits below `level` at zero.
    #[inline]
    fn row_of(&self, term: &Term, level: usize) -> usize {
        let steps = self.strides[term.strides + level..]
            .iter()
            .zip(&self.digits[level..]);
        term.start + steps.map(|(stride, digit)| stride * digit).sum::<usize>()
    }

    /// Fills the entries from `out` on for every combination of the digits up to `level`. The first `terms`
    /// terms depend on those digits, and the row above `level` holds the sum of the others.
    fn fill(&mut self, entries: &mut [f64], out: usize, level: usize, terms: usize, width: usize) {
        if level == 0 && terms <= 2 {
            return self.fill_innermost(entries, out, terms, width);
        }
        let own = self.terms[..terms].partition_point(|term| term.level < level);
        let block: usize = self.sizes[..level].iter().product();
        for digit in 0..self.sizes[level] {
            self.digits[level] = digit;
            self.rows
                .copy_within((level + 1) * width..(level + 2) * width, level * width);
            for term in own..terms {
                let start = self.row_of(&self.terms[term], level);
                add(&mut self.rows[level * width..][..width], &entries[start..]);
            }
            let row = &self.rows[level * width..][..width];
            let out = out + digit * block;
            if own == 0 || row.iter().all(|&cost| cost == FORBIDDEN) {
                entries[out..out + block].fill(least(row.iter().copied()));
            } else {
                self.fill(entries, out, level - 1, own, width);
            }
        }
    }

    fn fill_innermost(&self, entries: &mut [f64], out: usize, terms: usize, width: usize) {
        let row = &self.rows[width..2 * width];
        let first = self.row_of(&self.terms[0], 1);
        let second = self.row_of(&self.terms[terms - 1], 1);
        for digit in 0..self.sizes[0] {
            let sums = row
                .iter()
                .zip(&entries[first + digit * width..][..width])
                .map(|(a, b)| a + b);
            entries[out + digit] = match terms {
                1 => least(sums),
                _ => least(
                    sums.zip(&entries[second + digit * width..][..width])
                        .map(|(a, b)| a + b),
                ),
            };
        }
    }
}
