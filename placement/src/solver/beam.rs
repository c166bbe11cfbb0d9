//! Beam search: dynamic programming over the variables in the order of time, with capacity kept exactly.
//!
//! A state holds only what later choices depend on: the labels of variables that still have neighbours to
//! come, and the free bytes of slots that later labels could take. The dual's costs rank and prune states.
//! If no layer ever has more states than the beam is wide, the result is proved best.

use ordered_float::OrderedFloat;
use rustc_hash::FxHashMap;

use super::Budget;
use super::dual::Residual;
use super::layout::Layout;
use super::random::Random;
use crate::lists::Lists;
use crate::network::{FORBIDDEN, Network};

/// The most states with the same labels that a new one is compared with.
const RIVALS: usize = 12;
const NONE: u32 = u32::MAX;

#[derive(Clone, Copy)]
struct State {
    /// A bound on every answer through it, in the residual's costs.
    score: f64,
    /// The exact cost of its labels so far.
    cost: f64,
    /// A hash of its labels.
    hash: u64,
    /// The previous state in its layer with the same hash.
    rival: u32,
}

#[derive(Default)]
struct Layer {
    states: Vec<State>,
    labels: Vec<u32>,
    free: Vec<u64>,
}

struct Child {
    score: f64,
    parent: u32,
    label: u32,
}

pub(super) struct Beam<'a> {
    pub network: &'a Network,
    pub layout: &'a Layout,
    pub residual: &'a Residual,
    /// The prices that the residual was made with.
    pub prices: &'a [f64],
    pub width: usize,
    /// Only answers that cost less than this are wanted.
    pub cutoff: f64,
}

pub(super) struct BeamOutcome {
    /// The best labels found below the cutoff.
    pub labels: Option<Vec<u32>>,
    /// A lower bound on the answers that the beam was too narrow to keep.
    pub left_out: f64,
}

impl Beam<'_> {
    pub fn search(&self, budget: &mut Budget<'_>) -> BeamOutcome {
        let mut layer = Layer {
            states: vec![State {
                score: self.residual.bound,
                cost: 0.0,
                hash: 0,
                rival: NONE,
            }],
            labels: vec![0; self.layout.label_columns.count],
            free: vec![0; self.layout.slot_columns.count],
        };
        let mut next = Layer::default();
        let mut children = Vec::new();
        let mut by_hash = FxHashMap::default();
        let mut trail: Lists<(u32, u32)> = Lists::default();
        let mut left_out = FORBIDDEN;
        for variable in 0..self.network.variables() {
            if layer.states.is_empty() {
                return BeamOutcome {
                    labels: None,
                    left_out: self.residual.proven(left_out),
                };
            }
            if self.width > 1 && budget.is_interrupted() {
                return BeamOutcome {
                    labels: None,
                    left_out: 0.0,
                };
            }
            self.expand(variable, &mut layer, &mut children, budget);
            next.states.clear();
            by_hash.clear();
            trail.push_with(|steps| {
                for child in &children {
                    if next.states.len() == self.width {
                        left_out = left_out.min(child.score);
                        break;
                    }
                    budget.spend(40 + self.layout.state_bytes() / 8);
                    if self.admit(variable, child, &layer, &mut next, &mut by_hash) {
                        steps.push((child.parent, child.label));
                    }
                }
            });
            std::mem::swap(&mut layer, &mut next);
        }
        let best = (0..layer.states.len()).min_by_key(|&state| OrderedFloat(layer.states[state].cost));
        BeamOutcome {
            labels: best.map(|state| retrace(&trail, state as u32)),
            left_out: self.residual.proven(left_out),
        }
    }

    /// Lists the states' children that fit and could beat the cutoff, best first.
    fn expand(&self, variable: usize, layer: &mut Layer, children: &mut Vec<Child>, budget: &mut Budget<'_>) {
        let Layout {
            incidence,
            label_columns,
            slot_columns,
        } = self.layout;
        let own = self.residual.unary.get(variable);
        let highest = self.residual.highest_below(self.cutoff);
        let mut scores = Vec::with_capacity(own.len());
        let mut work = 0;
        children.clear();
        for (parent, state) in layer.states.iter().enumerate() {
            let labels = &layer.labels[parent * label_columns.count..];
            let free = &mut layer.free[parent * slot_columns.count..];
            for &slot in slot_columns.opening.get(variable) {
                free[slot_columns.of[slot as usize] as usize] = self.network.limits[slot as usize];
            }
            scores.clear();
            scores.extend(own.iter().map(|cost| state.score + cost));
            for end in incidence.get(variable).iter().filter(|end| !end.is_first) {
                let earlier = labels[label_columns.of[end.other as usize] as usize] as usize;
                super::rows::add(
                    &mut scores,
                    &self.residual.tables.get(end.pair as usize)[earlier * own.len()..],
                );
                work += own.len() + 8;
            }
            for (label, &score) in scores.iter().enumerate() {
                if score > highest || score == FORBIDDEN {
                    continue;
                }
                let score = score + self.waste(variable, label, free, &mut work);
                if score <= highest && score < FORBIDDEN {
                    children.push(Child {
                        score,
                        parent: parent as u32,
                        label: label as u32,
                    });
                }
            }
        }
        children.sort_unstable_by_key(|child| (OrderedFloat(child.score), child.parent, child.label));
        budget.spend(work + 50 * children.len() + 100);
    }

    /// The price of the bytes that a label leaves unused in the slots that close with it, which the bound
    /// had refunded. It is infinite if the label does not fit.
    fn waste(&self, variable: usize, label: usize, free: &[u64], work: &mut usize) -> f64 {
        let columns = &self.layout.slot_columns;
        let demands = self.network.demands_of(variable, label);
        for demand in demands {
            *work += demand.slots().len() + 4;
            if columns.of[demand.slots()]
                .iter()
                .any(|&column| free[column as usize] < demand.bytes)
            {
                return FORBIDDEN;
            }
        }
        let priced = columns
            .closing
            .get(variable)
            .iter()
            .map(|&slot| slot as usize)
            .filter(|&slot| self.prices[slot] > 0.0);
        let unused = |slot: usize| {
            let taken = demands
                .iter()
                .find(|demand| demand.slots().contains(&slot))
                .map_or(0, |demand| demand.bytes);
            self.prices[slot] * (free[columns.of[slot] as usize] - taken) as f64
        };
        priced.map(unused).sum()
    }

    /// Adds a child to the next layer, unless a state there has the same labels and is as good in all else.
    fn admit(
        &self,
        variable: usize,
        child: &Child,
        layer: &Layer,
        next: &mut Layer,
        by_hash: &mut FxHashMap<u64, u32>,
    ) -> bool {
        let Layout {
            incidence,
            label_columns,
            slot_columns,
        } = self.layout;
        let width = label_columns.count;
        let depth = slot_columns.count;
        let parent = child.parent as usize;
        let position = next.states.len();
        next.labels.truncate(position * width);
        next.labels
            .extend_from_slice(&layer.labels[parent * width..][..width]);
        next.free.truncate(position * depth);
        next.free
            .extend_from_slice(&layer.free[parent * depth..][..depth]);
        let (other_labels, labels) = next.labels.split_at_mut(position * width);
        let (other_free, free) = next.free.split_at_mut(position * depth);

        let mut cost = layer.states[parent].cost + self.network.unary.get(variable)[child.label as usize];
        for end in incidence.get(variable).iter().filter(|end| !end.is_first) {
            cost += self.network.view(end)(
                child.label as usize,
                labels[label_columns.of[end.other as usize] as usize] as usize,
            );
        }
        let mut hash = layer.states[parent].hash;
        let mut set = |column: u32, label: u32| {
            let mark = |label: u32| Random::new(u64::from(column) << 32 | u64::from(label)).next();
            hash ^= mark(std::mem::replace(&mut labels[column as usize], label)) ^ mark(label);
        };
        for &own in label_columns.opening.get(variable) {
            set(label_columns.of[own as usize], child.label);
        }
        for &done in label_columns.closing.get(variable) {
            set(label_columns.of[done as usize], 0);
        }
        for demand in self.network.demands_of(variable, child.label as usize) {
            for &column in &slot_columns.of[demand.slots()] {
                free[column as usize] -= demand.bytes;
            }
        }
        for &slot in slot_columns.closing.get(variable) {
            free[slot_columns.of[slot as usize] as usize] = 0;
        }

        let latest = by_hash.entry(hash).or_insert(NONE);
        let rivals = std::iter::successors(Some(*latest), |&rival| {
            next.states.get(rival as usize).map(|state| state.rival)
        });
        let is_dominated = rivals
            .take_while(|&rival| rival != NONE)
            .take(RIVALS)
            .any(|rival| {
                let rival = rival as usize;
                next.states[rival].cost <= cost
                    && other_free[rival * depth..]
                        .iter()
                        .zip(&*free)
                        .all(|(theirs, ours)| theirs >= ours)
                    && other_labels[rival * width..][..width] == *labels
            });
        if !is_dominated {
            next.states.push(State {
                score: child.score,
                cost,
                hash,
                rival: std::mem::replace(latest, position as u32),
            });
        }
        !is_dominated
    }
}

fn retrace(trail: &Lists<(u32, u32)>, mut state: u32) -> Vec<u32> {
    let mut labels = vec![0; trail.len()];
    for variable in (0..trail.len()).rev() {
        (state, labels[variable]) = trail.get(variable)[state as usize];
    }
    labels
}
