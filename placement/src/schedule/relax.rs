//! Raises the lower bound of a concurrent problem by column generation.
//!
//! Multipliers on the schedule's terms, and a price on each memory's mean use, give a network with no capacity. Its
//! minimum is a bound, and its labels are a column. A linear program then finds the mix of the columns so far that would
//! be quickest if work could be divided at will, and its solution gives the next multipliers and prices.

use super::simplex::{self, Constraint};
use super::{Assignment, Scheduler};
use crate::native::assemble::{self, steps_of};
use crate::native::choices::Prune;
use crate::native::lower::Lowering;
use crate::native::multipliers::{Multipliers, ONE, Path, terms};
use crate::network::{Demand, FORBIDDEN, MAX_COST, Network};
use crate::solver::{self, Budget};
use crate::{RegionId, SolveError};

const MAX_ROUNDS: usize = 40;
/// The rounds end when the bound is this near to what they could reach.
const CLOSE_ENOUGH: f64 = 1.02;
/// The part of the multipliers that is spread over all terms, so that nothing is free to be placed at random.
const FLOOR: f64 = 0.005;
/// A memory's whole capacity is priced at no more than this many times the slowest column.
const MAX_PRICE: f64 = 16.0;

pub(super) struct Column {
    pub assignment: Assignment,
    /// Its time on each term, with its one-off costs on all.
    loads: Vec<f64>,
    /// For each bounded memory, its mean use as a part of the capacity.
    fills: Vec<f64>,
    /// Its part in the best mix.
    pub part: f64,
}

pub(super) struct Relaxed {
    pub bound: f64,
    pub columns: Vec<Column>,
}

/// The multipliers, and the price of each bounded memory's whole capacity.
struct Prices {
    weights: Vec<u64>,
    memories: Vec<f64>,
}

/// `known_ns` is the objective of some plan, if there is one.
pub(super) fn ascend(
    scheduler: &Scheduler<'_>,
    known_ns: Option<u64>,
    budget: &mut Budget<'_>,
) -> Result<Relaxed, SolveError> {
    let problem = scheduler.problem;
    let least_ns = |region: RegionId| {
        let options = scheduler.options.get(region.index()).iter();
        options
            .map(|option| option.objective_ns / u64::from(option.end - option.first))
            .min()
            .unwrap_or(0)
    };
    let path = Path::longest(problem, least_ns);
    let mut relaxed = Relaxed {
        bound: 0.0,
        columns: Vec::new(),
    };
    let mut prices = Prices {
        weights: vec![0; terms::count(problem)],
        memories: vec![0.0; scheduler.memories.bounded.iter().count()],
    };
    prices.weights[terms::PATH] = ONE;
    for _ in 0..MAX_ROUNDS {
        let multipliers = Multipliers {
            path: &path,
            weights: prices.weights,
        };
        let mut lowering = Lowering::with(problem, Prune::Dominated, Some(&multipliers))?;
        budget.spend(30 * lowering.network.size());
        let limits = price_memory(&mut lowering.network, &prices.memories);
        let outcome = budget.lend(budget.left() / 8, |budget| {
            solver::minimise(&lowering.network, budget)
        });
        let refund: f64 = prices.memories.iter().map(|price| price.ceil()).sum();
        relaxed.bound = relaxed.bound.max(outcome.bound - refund);
        let Some(labels) = outcome.labels else { break };
        let assignment = Assignment::of_labels(&lowering, &labels);
        relaxed.columns.push(Column {
            loads: loads(&lowering, &labels, &assignment, &path),
            fills: fills(&lowering.network, &limits, &labels, prices.memories.len()),
            assignment,
            part: 0.0,
        });
        let (next, reachable_ns) = best_mix(&mut relaxed.columns);
        let goal_ns = known_ns.map_or(reachable_ns, |known_ns| reachable_ns.min(known_ns as f64));
        if goal_ns <= relaxed.bound * CLOSE_ENOUGH || budget.is_over() {
            break;
        }
        prices = next;
    }
    Ok(relaxed)
}

/// A demand's mean, over its memory's slots, as a part of that memory's capacity. Also the memory's position.
fn fill(demand: &Demand, limits: &[u64], memories: usize) -> (usize, f64) {
    let slots = limits.len() / memories;
    let capacity = limits[demand.from as usize].max(1) as f64;
    (
        demand.from as usize / slots,
        demand.bytes as f64 / capacity * demand.slots().len() as f64 / slots as f64,
    )
}

/// Takes a network's limits away and returns them. Its labels pay for their demands instead, or are forbidden if they
/// do not fit even alone.
fn price_memory(network: &mut Network, prices: &[f64]) -> Vec<u64> {
    let limits = std::mem::take(&mut network.limits);
    for (label, cost) in network
        .unary
        .items_mut()
        .iter_mut()
        .enumerate()
        .filter(|_| !limits.is_empty())
    {
        let demands = network.demands.get(label);
        let overflows = demands.first().is_some_and(|first| {
            let together = demands
                .iter()
                .filter(|demand| demand.slots().contains(&(first.from as usize)));
            together.map(|demand| u128::from(demand.bytes)).sum::<u128>() > limits[first.from as usize].into()
        });
        let fills = demands.iter().map(|demand| fill(demand, &limits, prices.len()));
        let price: f64 = fills.map(|(memory, fill)| prices[memory] * fill).sum();
        *cost += if overflows {
            FORBIDDEN
        } else {
            (price * (1.0 - 1e-12)).min(MAX_COST as f64).floor()
        };
    }
    limits
}

fn fills(network: &Network, limits: &[u64], labels: &[u32], memories: usize) -> Vec<f64> {
    let mut fills = vec![0.0; memories];
    for (variable, &label) in labels.iter().enumerate().filter(|_| !limits.is_empty()) {
        for demand in network
            .demands
            .get(network.unary.range(variable).start + label as usize)
        {
            let (memory, fill) = fill(demand, limits, memories);
            fills[memory] += fill;
        }
    }
    fills
}

/// Sets each column's part. Returns the prices under which the best column does worst, and its cost under them.
fn best_mix(columns: &mut [Column]) -> (Prices, f64) {
    let (terms, memories) = (columns[0].loads.len(), columns[0].fills.len());
    let scale = columns
        .iter()
        .flat_map(|column| &column.loads)
        .copied()
        .fold(1.0, f64::max);
    // The variables are the bound, the multipliers, and the prices.
    let of_column = |column: &Column| {
        let loads = column.loads.iter().map(|load| -load / scale);
        Constraint {
            coefficients: [1.0]
                .into_iter()
                .chain(loads)
                .chain(column.fills.iter().map(|fill| 1.0 - fill))
                .collect(),
            limit: 0.0,
        }
    };
    let sum_of = |variables: std::ops::Range<usize>, limit| Constraint {
        coefficients: (0..1 + terms + memories)
            .map(|variable| f64::from(variables.contains(&variable)))
            .collect(),
        limit,
    };
    let mut constraints: Vec<_> = columns.iter().map(of_column).collect();
    constraints.push(sum_of(1..1 + terms, 1.0));
    constraints.extend((1 + terms..1 + terms + memories).map(|price| sum_of(price..price + 1, MAX_PRICE)));
    let solution = simplex::maximise_first(&constraints);
    for (column, part) in columns.iter_mut().zip(solution.duals) {
        column.part = part;
    }
    let (mix, prices) = solution.variables[1..].split_at(terms);
    let total = mix.iter().sum::<f64>().max(1.0);
    let weight = |part: &f64| ((1.0 - FLOOR) * part / total + FLOOR / terms as f64) * (ONE - 1) as f64;
    let prices = Prices {
        weights: mix.iter().map(|part| weight(part) as u64).collect(),
        memories: prices
            .iter()
            .map(|price| (price * scale).min(MAX_COST as f64 / 64.0))
            .collect(),
    };
    (prices, solution.variables[0] * scale)
}

/// The time that labels put on each term, with their one-off costs on all.
fn loads(lowering: &Lowering<'_>, labels: &[u32], assignment: &Assignment, path: &Path) -> Vec<f64> {
    let (problem, choices) = (lowering.problem, &assignment.choices);
    let mut loads = vec![0.0; terms::count(problem)];
    for choice in steps_of(choices) {
        let candidate = &problem[choice.id];
        loads[terms::device(candidate.device)] += choice.objective_ns as f64;
        if path.crosses(candidate) {
            loads[terms::PATH] += choice.objective_ns as f64;
        }
    }
    for &(id, reader) in &path.edges {
        let reader = &choices[reader.index()];
        if let Some(producer) = problem.producer(id).filter(|&producer| !reader.covers(producer)) {
            let delay = lowering.delays(id, &choices[producer.index()])[reader.reads.index()];
            loads[terms::PATH] += delay.unwrap_or(0) as f64;
        }
    }
    let mut one_off_ns: f64 = assemble::setups(problem, choices)
        .iter()
        .map(|paid| paid.objective_ns as f64)
        .sum();
    for transfer in assemble::transfers(lowering, labels, choices) {
        if transfer.count == 0 {
            one_off_ns += transfer.objective_ns as f64;
        }
        for term in terms::of_copy(problem, &problem[transfer.link]) {
            loads[term] += transfer.predicted_ns as f64;
        }
    }
    loads.iter().map(|load| load + one_off_ns).collect()
}
