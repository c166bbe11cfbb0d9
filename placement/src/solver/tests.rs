//! Each method against trying every choice of labels. Through the public API, small problems would only
//! ever reach the first elimination.

use super::random::Random;
use super::search::Search;
use super::*;
use crate::network::Demand;

const CASES: u64 = 250;

fn unlimited() -> Budget<'static> {
    Budget::new(u64::MAX, None)
}

/// A dense network with forbidden entries, ties, repeated pairs and, for odd seeds, tight slots.
fn tangle(seed: u64) -> Network {
    let mut random = Random::new(seed);
    let mut network = Network {
        constant: 5.0,
        ..Network::default()
    };
    let count = 2 + random.below(6);
    let slots = (seed % 2) as usize * (1 + random.below(4));
    network.limits = (0..slots).map(|_| random.below(5 * count) as u64).collect();
    for _ in 0..count {
        let labels = 1 + random.below(4);
        network.add_variable((0..labels).map(|_| random.below(40) as f64));
        for _ in (0..labels).filter(|_| slots > 0) {
            network.demands.push((0..random.below(3)).map(|_| {
                let from = random.below(slots);
                Demand {
                    from: from as u32,
                    until: (from + 1 + random.below(slots - from)) as u32,
                    bytes: random.below(9) as u64,
                }
            }));
        }
    }
    for _ in 0..random.below(3 * count) {
        let first = random.below(count);
        let second = (first + 1 + random.below(count - 1)) % count;
        let (columns, is_tie, shift) = (network.labels(second), random.below(8) == 0, random.below(4));
        let costs: Vec<f64> = (0..16)
            .map(|_| {
                if random.below(14) == 0 {
                    FORBIDDEN
                } else {
                    random.below(30) as f64
                }
            })
            .collect();
        let cost = |row, column| {
            if is_tie && (row + shift) % columns != column {
                FORBIDDEN
            } else {
                costs[4 * row + column]
            }
        };
        network.add_pair(first, second, cost).unwrap();
    }
    network
}

/// Every choice of labels that fits, with its cost.
fn answers(network: &Network) -> Vec<(Vec<u32>, f64)> {
    let sizes: Vec<usize> = (0..network.variables())
        .map(|variable| network.labels(variable))
        .collect();
    let labels_of = |index: usize| {
        sizes
            .iter()
            .scan(index, |rest, size| {
                Some((std::mem::replace(rest, *rest / size) % size) as u32)
            })
            .collect::<Vec<_>>()
    };
    let fitting = (0..sizes.iter().product())
        .map(labels_of)
        .filter(|labels| network.fits(labels));
    fitting
        .map(|labels| (network.cost_of(&labels), labels))
        .map(|(cost, labels)| (labels, cost))
        .collect()
}

fn optimum(network: &Network) -> f64 {
    rows::least(answers(network).into_iter().map(|(_, cost)| cost))
}

fn cost_found(network: &Network, outcome: &Outcome) -> f64 {
    assert!(outcome.labels.iter().all(|labels| network.fits(labels)));
    outcome
        .labels
        .as_ref()
        .map_or(FORBIDDEN, |labels| network.cost_of(labels))
}

/// A grid with random costs, too wide for the first rounds' elimination.
fn grid(seed: u64, labels: usize, pair: impl Fn(f64, usize, usize) -> f64) -> Network {
    const SIDE: usize = 5;
    let (mut random, mut network) = (Random::new(seed), Network::default());
    for variable in 0..SIDE * SIDE {
        network.add_variable((0..labels).map(|_| random.below(60) as f64));
        let left = (variable % SIDE > 0).then(|| variable - 1);
        for earlier in left.into_iter().chain(variable.checked_sub(SIDE)) {
            let weight = random.below(40) as f64;
            network
                .add_pair(earlier, variable, |row, column| pair(weight, row, column))
                .unwrap();
        }
    }
    network
}

fn by_elimination(network: &Network) -> f64 {
    network.cost_of(&eliminate_within(network, u64::MAX, &mut unlimited()).unwrap())
}

#[test]
fn the_search_proves_the_optimum_and_brackets_it_when_cut_short() {
    for seed in 0..CASES {
        let (network, best) = (tangle(seed), optimum(&tangle(seed)));
        let outcome = Search::run(&network, 0.0, &mut unlimited());
        assert_eq!(
            (cost_found(&network, &outcome), outcome.bound),
            (best, best),
            "seed {seed}"
        );
        let outcome = Search::run(&network, 0.0, &mut Budget::new(seed * 100, None));
        assert!(
            outcome.bound <= best && best <= cost_found(&network, &outcome),
            "seed {seed}"
        );
    }
}

#[test]
fn the_search_proves_frustrated_grids() {
    for seed in 0..CASES / 25 {
        let network = grid(seed, 3, |weight, row, column| {
            if (row + weight as usize) % 3 == column {
                weight
            } else {
                0.0
            }
        });
        let (outcome, best) = (
            Search::run(&network, 0.0, &mut unlimited()),
            by_elimination(&network),
        );
        assert_eq!(
            (cost_found(&network, &outcome), outcome.bound),
            (best, best),
            "seed {seed}"
        );
    }
}

#[test]
fn a_cut_is_exact_whenever_it_answers() {
    let by_cut = |network: &Network| {
        min_cut::minimise(network, &mut unlimited()).map(|labels| network.cost_of(&labels))
    };
    for seed in 0..CASES / 10 {
        let apart = |weight: f64, row: usize, column: usize| weight * row.abs_diff(column) as f64;
        let ordered = |weight: f64, row: usize, column: usize| {
            if weight < 9.0 && row > column {
                FORBIDDEN
            } else {
                apart(weight, row, column)
            }
        };
        for network in [grid(seed, 3, apart), grid(seed, 2, ordered)] {
            assert_eq!(by_cut(&network), Some(by_elimination(&network)), "seed {seed}");
        }
    }
    for network in (0..CASES).map(|seed| tangle(2 * seed)) {
        assert!(by_cut(&network).is_none_or(|cost| cost == by_elimination(&network)));
    }
}

#[test]
fn min_marginals_bound_every_label() {
    for seed in 0..CASES {
        let network = tangle(seed);
        let (answers, exact, loose) = (
            answers(&network),
            min_marginals(&network),
            min_marginals::from_dual(&network),
        );
        assert_eq!(exact.are_exact, seed % 2 == 0);
        for (variable, label) in (0..network.variables())
            .flat_map(|variable| (0..network.labels(variable)).map(move |label| (variable, label)))
        {
            let best = rows::least(
                answers
                    .iter()
                    .filter(|(labels, _)| labels[variable] == label as u32)
                    .map(|(_, cost)| *cost),
            );
            let bound = exact.costs.get(variable)[label];
            assert!(
                loose.get(variable)[label] <= bound && bound <= best,
                "seed {seed}"
            );
            assert!(bound == best || !exact.are_exact, "seed {seed}");
        }
    }
}

#[test]
fn only_a_long_elimination_can_be_interrupted() {
    let mut network = Network::default();
    for variable in 0..3 {
        network.add_variable([0.0, 1.0]);
        for earlier in 0..variable {
            network
                .add_pair(earlier, variable, |a, b| f64::from(a == b))
                .unwrap();
        }
    }
    let stopped = || Budget::new(u64::MAX, Some(&|| true));
    assert!(eliminate_within(&network, quick_combinations(&network), &mut stopped()).is_some());
    assert!(eliminate_within(&network, u64::MAX, &mut stopped()).is_none());
}
