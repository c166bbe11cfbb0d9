//! Arithmetic on rows of costs.

use crate::network::FORBIDDEN;

#[inline]
pub(super) fn add(row: &mut [f64], other: &[f64]) {
    for (sum, cost) in row.iter_mut().zip(other) {
        *sum += cost;
    }
}

#[inline]
pub(super) fn least(costs: impl Iterator<Item = f64>) -> f64 {
    // One instruction, where `f64::min` also handles NaN.
    costs.fold(FORBIDDEN, |least, cost| if cost < least { cost } else { least })
}

/// The first position that holds the least cost.
pub(super) fn position_of_least(costs: &[f64]) -> usize {
    (1..costs.len()).fold(0, |best, position| {
        if costs[position] < costs[best] {
            position
        } else {
            best
        }
    })
}

/// Subtracts the least cost from all, unless all are forbidden, and returns it.
pub(super) fn take_least(costs: &mut [f64]) -> f64 {
    let minimum = least(costs.iter().copied());
    if minimum < FORBIDDEN {
        for cost in costs.iter_mut() {
            *cost -= minimum;
        }
    }
    minimum
}
