//! Merges variables whose labels determine each other. Such ties make every local move impossible, and
//! compilers' graphs are full of them: an operator that must follow its operand's choice.

use crate::lists::Lists;
use crate::network::{FORBIDDEN, Incidence, Network, Pair};

const NONE: u32 = u32::MAX;

/// How each variable follows the leader of its group.
pub(super) struct Merger {
    groups: Vec<u32>,
    /// For each variable, its label for each of its leader's, or [`NONE`].
    follows: Vec<Vec<u32>>,
}

impl Merger {
    /// A network with one variable for each group, if any two variables are tied.
    pub fn merge(network: &Network) -> Option<(Self, Network)> {
        let incidence = network.incidence();
        let is_tie: Vec<bool> = network
            .pairs
            .iter()
            .enumerate()
            .map(|(index, pair)| {
                is_one_to_one(network.tables.get(index), network.labels(pair.second as usize))
            })
            .collect();
        if !is_tie.contains(&true) {
            return None;
        }
        let mut this = Self {
            groups: vec![NONE; network.variables()],
            follows: vec![Vec::new(); network.variables()],
        };
        let mut merged = Network {
            constant: network.constant,
            limits: network.limits.clone(),
            ..Network::default()
        };
        for leader in 0..network.variables() {
            if this.groups[leader] == NONE {
                let members = this.gather(network, leader, merged.variables() as u32, |variable| {
                    incidence
                        .get(variable)
                        .iter()
                        .filter(|end| is_tie[end.pair as usize])
                });
                this.add_group(network, &members, &mut merged);
                merged.auxiliaries += usize::from(leader >= network.variables() - network.auxiliaries);
            }
        }
        this.add_pairs(network, &incidence, &mut merged);
        Some((this, merged))
    }

    pub fn lift(&self, merged: &[u32]) -> Vec<u32> {
        self.groups
            .iter()
            .zip(&self.follows)
            .map(|(&group, follows)| follows[merged[group as usize] as usize])
            .collect()
    }

    /// Finds a leader's group, and how each member follows it.
    fn gather<'a, T: Iterator<Item = &'a Incidence>>(
        &mut self,
        network: &Network,
        leader: usize,
        group: u32,
        ties: impl Fn(usize) -> T,
    ) -> Vec<usize> {
        self.groups[leader] = group;
        self.follows[leader] = (0..network.labels(leader) as u32).collect();
        let mut members = vec![leader];
        let mut next = 0;
        while let Some(&member) = members.get(next) {
            for end in ties(member) {
                let other = end.other as usize;
                let cost = network.view(end);
                if self.groups[other] == NONE {
                    let partner = |&own: &u32| {
                        (0..network.labels(other) as u32)
                            .find(|&label| own != NONE && cost(own as usize, label as usize) < FORBIDDEN)
                    };
                    self.follows[other] = self.follows[member]
                        .iter()
                        .map(|own| partner(own).unwrap_or(NONE))
                        .collect();
                    self.groups[other] = group;
                    members.push(other);
                }
            }
            next += 1;
        }
        members
    }

    fn add_group(&self, network: &Network, members: &[usize], merged: &mut Network) {
        let labels = 0..network.labels(members[0]);
        let own = |label: usize| {
            members
                .iter()
                .map(move |&member| (member, self.follows[member][label] as usize))
        };
        merged.add_variable(labels.clone().map(|label| {
            own(label)
                .map(|(member, own)| network.unary.get(member).get(own).unwrap_or(&FORBIDDEN))
                .sum()
        }));
        if network.limits.is_empty() {
            return;
        }
        for label in labels {
            let present = own(label).filter(|&(_, own)| own != NONE as usize);
            merged.demands.push(
                present
                    .flat_map(|(member, own)| network.demands_of(member, own))
                    .copied(),
            );
        }
    }

    /// Sums the pairs between each two groups into one. A pair within a group becomes part of its own costs.
    fn add_pairs(&self, network: &Network, incidence: &Lists<Incidence>, merged: &mut Network) {
        /// A pair of the network, seen from the variable that is in the group `first`.
        struct GroupPair<'a> {
            first: u32,
            second: u32,
            variable: usize,
            end: &'a Incidence,
        }
        let mut pairs = Vec::with_capacity(network.pairs.len());
        for (variable, &first) in self.groups.iter().enumerate() {
            for end in incidence.get(variable) {
                let second = self.groups[end.other as usize];
                if first < second || (first == second && end.is_first) {
                    pairs.push(GroupPair {
                        first,
                        second,
                        variable,
                        end,
                    });
                }
            }
        }
        pairs.sort_by_key(|pair| (pair.first, pair.second));
        for parallel in pairs.chunk_by(|a, b| a.first == b.first && a.second == b.second) {
            let GroupPair { first, second, .. } = parallel[0];
            let total = |row: usize, column: usize| -> f64 {
                let cost = |pair: &GroupPair<'_>| {
                    let own = self.follows[pair.variable][row];
                    let other = self.follows[pair.end.other as usize][column];
                    if own == NONE || other == NONE {
                        FORBIDDEN
                    } else {
                        network.view(pair.end)(own as usize, other as usize)
                    }
                };
                parallel.iter().map(cost).sum()
            };
            if first == second {
                for (label, cost) in merged.unary.get_mut(first as usize).iter_mut().enumerate() {
                    *cost += total(label, label);
                }
            } else {
                let (rows, columns) = (merged.labels(first as usize), merged.labels(second as usize));
                merged.pairs.push(Pair { first, second });
                merged
                    .tables
                    .push((0..rows * columns).map(|entry| total(entry / columns, entry % columns)));
            }
        }
    }
}

/// Whether a square table allows at most one entry in each row and each column. Merging equal sizes never
/// makes a table larger.
fn is_one_to_one(table: &[f64], columns: usize) -> bool {
    if columns < 2 || table.len() != columns * columns {
        return false;
    }
    let mut is_taken = vec![false; columns];
    table.chunks_exact(columns).all(|row| {
        let mut allowed = (0..columns).filter(|&column| row[column] < FORBIDDEN);
        allowed
            .next()
            .is_none_or(|column| !std::mem::replace(&mut is_taken[column], true))
            && allowed.next().is_none()
    })
}
