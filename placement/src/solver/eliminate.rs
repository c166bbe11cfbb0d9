//! Exact minimisation by eliminating one variable at a time.
//!
//! Each table is filed under the first of its variables to be eliminated, and is laid out with that
//! variable changing fastest, so the inner loops add and compare contiguous rows.

use super::order::{HELD, Order};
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

/// Tables over a fixed order, which can be minimised again and again under different unary costs.
pub(super) struct Elimination {
    order: Order,
    /// Where each variable's unary costs start; one more entry ends the last.
    starts: Vec<u32>,
    entries: Vec<f64>,
    tables: Vec<Table>,
    scopes: Lists<u32>,
    /// The first table filed under each variable.
    first: Vec<u32>,
    /// For each position in the order, where the table that its elimination makes starts.
    results: Vec<usize>,
    /// The cost of tables whose variables are all held.
    constant: f64,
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

impl Elimination {
    pub fn new(order: Order, label_counts: impl Iterator<Item = usize>) -> Self {
        let count = order.ranks.len();
        let mut starts = Vec::with_capacity(count + 1);
        starts.push(0);
        label_counts.for_each(|labels| starts.push(starts[starts.len() - 1] + labels as u32));
        let mut this = Self {
            starts,
            entries: Vec::new(),
            tables: Vec::with_capacity(3 * count),
            scopes: Lists::with_capacity(3 * count, 6 * count),
            first: vec![NONE; count],
            results: Vec::with_capacity(order.sequence.len()),
            constant: 0.0,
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
        this.entries.resize(total, 0.0);
        this
    }

    /// The tables of a whole network. Held variables keep their `labels`.
    pub fn of_network(network: &Network, order: Order, labels: &[u32]) -> Self {
        let mut this = Self::new(order, (0..network.variables()).map(|variable| network.labels(variable)));
        this.constant = network.constant;
        this.entries.reserve(network.tables.items().len());
        for (index, pair) in network.pairs.iter().enumerate() {
            this.add_pair(pair.first, pair.second, network.tables.get(index), labels);
        }
        this
    }

    pub fn order(&self) -> &Order {
        &self.order
    }

    #[inline]
    fn labels(&self, variable: u32) -> usize {
        (self.starts[variable as usize + 1] - self.starts[variable as usize]) as usize
    }

    /// Files the table whose scope was listed last.
    fn file(&mut self, variable: u32, start: usize) {
        let next = std::mem::replace(&mut self.first[variable as usize], self.tables.len() as u32);
        self.tables.push(Table { start, scope: self.scopes.len() as u32 - 1, next });
    }

    /// Adds a table with a row for each label of `a`. Held variables keep their `labels`.
    pub fn add_pair(&mut self, a: u32, b: u32, table: &[f64], labels: &[u32]) {
        let (rank_a, rank_b) = (self.order.ranks[a as usize], self.order.ranks[b as usize]);
        let (columns, start) = (self.labels(b), self.entries.len());
        let (row, column) = (labels[a as usize] as usize, labels[b as usize] as usize);
        match (rank_a == HELD, rank_b == HELD) {
            (true, true) => return self.constant += table[row * columns + column],
            (true, false) => self.entries.extend_from_slice(&table[row * columns..][..columns]),
            (false, true) => self.entries.extend(table[column..].iter().step_by(columns)),
            (false, false) if rank_b < rank_a => self.entries.extend_from_slice(table),
            (false, false) => {
                (0..columns).for_each(|column| self.entries.extend(table[column..].iter().step_by(columns)));
            }
        }
        let scope = if rank_a < rank_b { [a, b] } else { [b, a] };
        self.scopes.push(scope[..if rank_a.max(rank_b) == HELD { 1 } else { 2 }].iter().copied());
        self.file(scope[0], start);
    }

    /// The least total under these unary costs. Writes the labels that reach it, except those held.
    pub fn minimise(&mut self, unary: &[f64], labels: &mut [u32]) -> f64 {
        let mut total = self.constant;
        let mut sweep = Sweep::default();
        for position in 0..self.order.sequence.len() {
            total += self.eliminate(position, unary, &mut sweep);
        }
        for (variable, _) in self.order.ranks.iter().enumerate().filter(|(_, rank)| **rank == HELD) {
            total += unary[(self.starts[variable] + labels[variable]) as usize];
        }
        for &variable in self.order.sequence.iter().rev() {
            labels[variable as usize] = self.best_label(variable, unary, labels, &mut sweep.rows);
        }
        total
    }

    fn filed_under(&self, variable: u32) -> impl Iterator<Item = &Table> {
        std::iter::successors(self.tables.get(self.first[variable as usize] as usize), |table| {
            self.tables.get(table.next as usize)
        })
    }

    fn unary_of<'a>(&self, variable: u32, unary: &'a [f64]) -> &'a [f64] {
        &unary[self.starts[variable as usize] as usize..self.starts[variable as usize + 1] as usize]
    }

    /// Fills the table of one position. Returns its one entry if it has no variables, and zero otherwise.
    fn eliminate(&mut self, position: usize, unary: &[f64], sweep: &mut Sweep) -> f64 {
        let (variable, scope) = (self.order.sequence[position], self.order.scopes.get(position));
        let (width, depth) = (self.labels(variable), scope.len());
        sweep.terms.clear();
        sweep.strides.clear();
        sweep.sizes.clear();
        sweep.sizes.extend(scope.iter().map(|&member| self.labels(member)));
        sweep.digits.resize(depth, 0);
        sweep.rows.resize((depth + 1) * width, 0.0);
        let top = &mut sweep.rows[depth * width..];
        top.copy_from_slice(self.unary_of(variable, unary));
        for table in self.filed_under(variable) {
            let mut members = self.scopes.get(table.scope as usize)[1..].iter().peekable();
            let Some(level) =
                members.peek().and_then(|&fastest| scope.iter().position(|member| member == fastest))
            else {
                add(top, &self.entries[table.start..]);
                continue;
            };
            sweep.terms.push(Term { start: table.start, level, strides: sweep.strides.len() });
            let mut stride = width;
            sweep.strides.extend(scope.iter().zip(&sweep.sizes).map(|(member, size)| {
                let next = stride * size;
                members.next_if_eq(&member).map_or(0, |_| std::mem::replace(&mut stride, next))
            }));
        }
        if depth == 0 {
            return least(top.iter().copied());
        }
        sweep.terms.sort_unstable_by_key(|term| term.level);
        sweep.fill(&mut self.entries, self.results[position], depth - 1, sweep.terms.len(), width);
        0.0
    }

    fn best_label(&self, variable: u32, unary: &[f64], labels: &[u32], row: &mut Vec<f64>) -> u32 {
        row.clear();
        row.extend_from_slice(self.unary_of(variable, unary));
        for table in self.filed_under(variable) {
            let others = self.scopes.get(table.scope as usize)[1..].iter().rev();
            let index =
                others.fold(0, |index, &other| index * self.labels(other) + labels[other as usize] as usize);
            let start = table.start + index * row.len();
            add(row, &self.entries[start..]);
        }
        position_of_least(row) as u32
    }
}

impl Sweep {
    /// Where a term's row starts, with the digits below `level` at zero.
    #[inline]
    fn row_of(&self, term: &Term, level: usize) -> usize {
        let steps = self.strides[term.strides + level..].iter().zip(&self.digits[level..]);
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
            self.rows.copy_within((level + 1) * width..(level + 2) * width, level * width);
            for term in own..terms {
                let start = self.row_of(&self.terms[term], level);
                add(&mut self.rows[level * width..][..width], &entries[start..]);
            }
            let (row, out) = (&self.rows[level * width..][..width], out + digit * block);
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
            let sums = row.iter().zip(&entries[first + digit * width..][..width]).map(|(a, b)| a + b);
            entries[out + digit] = match terms {
                1 => least(sums),
                _ => least(sums.zip(&entries[second + digit * width..][..width]).map(|(a, b)| a + b)),
            };
        }
    }
}

#[inline]
pub(super) fn add(row: &mut [f64], other: &[f64]) {
    row.iter_mut().zip(other).for_each(|(sum, cost)| *sum += cost);
}

#[inline]
pub(super) fn least(costs: impl Iterator<Item = f64>) -> f64 {
    // One instruction, where `f64::min` also handles NaN.
    costs.fold(FORBIDDEN, |least, cost| if cost < least { cost } else { least })
}

/// The first position that holds the least cost.
pub(super) fn position_of_least(costs: &[f64]) -> usize {
    (1..costs.len()).fold(0, |best, position| if costs[position] < costs[best] { position } else { best })
}
