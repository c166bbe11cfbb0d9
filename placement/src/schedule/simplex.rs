//! Solves a small dense linear program by the simplex method.

use ordered_float::OrderedFloat;

const TOLERANCE: f64 = 1e-11;

/// `coefficients · x ≤ limit`, with a limit that is not negative.
pub(super) struct Constraint {
    pub coefficients: Vec<f64>,
    pub limit: f64,
}

pub(super) struct Solution {
    pub variables: Vec<f64>,
    /// One for each constraint.
    pub duals: Vec<f64>,
}

/// Maximises the first variable, over variables that are not negative. There is at least one constraint.
pub(super) fn maximise_first(constraints: &[Constraint]) -> Solution {
    let count = constraints[0].coefficients.len();
    let last = count + constraints.len();
    let mut rows: Vec<_> = constraints
        .iter()
        .map(|constraint| constraint.coefficients.clone())
        .collect();
    for (position, (row, constraint)) in rows.iter_mut().zip(constraints).enumerate() {
        row.resize(last + 1, 0.0);
        row[count + position] = 1.0;
        row[last] = constraint.limit;
    }
    let mut basis: Vec<_> = (count..last).collect();
    let mut goal = vec![0.0; last + 1];
    goal[0] = -1.0;
    // Bland's rule cannot cycle, but for rounding.
    for _ in 0..8 * last {
        let Some(column) = goal[..last].iter().position(|&cost| cost < -TOLERANCE) else {
            break;
        };
        let limiting = (0..rows.len()).filter(|&row| rows[row][column] > TOLERANCE);
        let ratio = |&row: &usize| {
            (
                OrderedFloat(rows[row][last].max(0.0) / rows[row][column]),
                basis[row],
            )
        };
        let Some(leaving) = limiting.min_by_key(ratio) else {
            break;
        };
        let pivot: Vec<f64> = rows[leaving]
            .iter()
            .map(|entry| entry / rows[leaving][column])
            .collect();
        for row in rows.iter_mut().chain([&mut goal]) {
            let factor = row[column];
            for (entry, pivot) in row.iter_mut().zip(&pivot) {
                *entry -= factor * pivot;
            }
        }
        rows[leaving] = pivot;
        basis[leaving] = column;
    }
    let mut variables = vec![0.0; last];
    for (row, &column) in rows.iter().zip(&basis) {
        variables[column] = row[last].max(0.0);
    }
    variables.truncate(count);
    Solution {
        variables,
        duals: goal[count..last].iter().map(|dual| dual.max(0.0)).collect(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn two_resources_are_weighted_by_their_speeds() {
        let rows = [
            ([1.0, -30.0, 0.0], 0.0),
            ([1.0, 0.0, -10.0], 0.0),
            ([1.0, -50.0, -50.0], 0.0),
            ([0.0, 1.0, 1.0], 1.0),
        ];
        let Solution { variables, duals } = maximise_first(&rows.map(|(coefficients, limit)| Constraint {
            coefficients: coefficients.into(),
            limit,
        }));
        for (found, expected) in variables
            .iter()
            .chain(&duals)
            .zip([7.5, 0.25, 0.75, 0.25, 0.75, 0.0, 7.5])
        {
            assert!((found - expected).abs() < 1e-9, "{variables:?} {duals:?}");
        }
    }
}
