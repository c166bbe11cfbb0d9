//! Rounds a mix of columns to one assignment, in which the devices take turns.

use ordered_float::OrderedFloat;

use super::relax::Column;
use super::{Assignment, Scheduler};
use crate::native::choices::Choice;

pub(super) struct Mix {
    /// The column with the largest part.
    base: Assignment,
    regions: Vec<Contested>,
    /// Each device's share of those regions. The host is first, so that weights can arrive during its turn.
    pub shares: Vec<f64>,
}

/// The regions that take turns.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Scope {
    /// Those that the columns put on different devices.
    Disputed,
    /// All that could move. Where measured costs make alike regions differ a little, the columns agree on most of
    /// them, and scatter each device's work through the call.
    Movable,
}

/// A region that takes turns.
struct Contested {
    /// For each device, its choice in some column, or else its quickest.
    choices: Vec<Option<Choice>>,
    /// Their times added up.
    size: f64,
}

impl Mix {
    /// `None` if no region that the columns run by itself is in the scope.
    pub fn of(scheduler: &Scheduler<'_>, columns: &[Column], scope: Scope) -> Option<Self> {
        let (problem, devices) = (scheduler.problem, scheduler.problem.devices().len());
        let mut mix = Self {
            base: columns
                .iter()
                .max_by_key(|column| OrderedFloat(column.part))?
                .assignment
                .clone(),
            regions: Vec::new(),
            shares: vec![0.0; devices],
        };
        let mut is_used = vec![false; devices];
        for choice in columns.iter().flat_map(|column| &column.assignment.choices) {
            is_used[problem[choice.id].device.index()] = true;
        }
        for region in 0..mix.base.choices.len() {
            let chosen = columns
                .iter()
                .map(|column| (column.assignment.choices[region], column.part));
            let mut choices: Vec<Option<Choice>> = vec![None; devices];
            for option in scheduler.options.get(region) {
                let device = problem[option.id].device.index();
                let is_quickest =
                    choices[device].is_none_or(|known| option.objective_ns < known.objective_ns);
                if scope == Scope::Movable && is_used[device] && option.end - option.first == 1 && is_quickest
                {
                    choices[device] = Some(*option);
                }
            }
            for (choice, _) in chosen.clone() {
                choices[problem[choice.id].device.index()] = Some(choice);
            }
            if choices.iter().flatten().count() > 1
                && chosen.clone().all(|(choice, _)| choice.end - choice.first == 1)
            {
                let size = choices
                    .iter()
                    .flatten()
                    .map(|choice| choice.objective_ns as f64)
                    .sum();
                for (choice, part) in chosen {
                    mix.shares[problem[choice.id].device.index()] += part * size;
                }
                mix.regions.push(Contested { choices, size });
            }
        }
        let whole: f64 = mix.shares.iter().sum();
        mix.shares.iter_mut().for_each(|share| *share /= whole);
        (whole > 0.0).then_some(mix)
    }

    /// Numbers of turns, up to that at which a turn is about three of the large regions.
    pub fn useful_turns(&self) -> impl Iterator<Item = usize> + use<> {
        let sizes = self.regions.iter().map(|region| region.size);
        let large_regions = sizes.clone().sum::<f64>().powi(2) / sizes.map(|size| size * size).sum::<f64>();
        let mut turns: Vec<_> = [6.0, 10.0, 4.0, 20.0]
            .map(|regions| (large_regions / regions).ceil() as usize)
            .into();
        turns.push(1);
        turns.dedup();
        turns.into_iter()
    }

    pub fn in_turns(&self, shares: &[f64], turns: usize) -> Assignment {
        let turn_size = self.regions.iter().map(|region| region.size).sum::<f64>() / turns as f64;
        let (mut assignment, whole) = (self.base.clone(), shares.iter().sum::<f64>());
        let mut passed = 0.0;
        for region in &self.regions {
            let mut left = ((passed + region.size / 2.0) / turn_size).fract() * whole;
            passed += region.size;
            let due = region.choices.iter().zip(shares).find(|(_, share)| {
                left -= **share;
                left < 0.0
            });
            if let Some((&Some(choice), _)) = due {
                assignment.choices[choice.first as usize] = choice;
            }
        }
        assignment
    }
}
