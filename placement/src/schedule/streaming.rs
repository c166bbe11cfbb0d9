//! Chooses which weights stay resident and which stream, once the regions are placed.
//!
//! Some room is set aside for weights that are on their way, and the rest is filled with resident ones. Those that
//! stream are spread evenly over the call, so that the link always has work and room for it.

use super::copies::place_all;
use super::memory::Layout;
use super::{Assignment, Scheduler, Score};
use crate::solver::Budget;
use crate::{MemoryId, ValueId};

/// A longer schedule by this part is worth more room for prefetching, since real times vary and real arenas have holes.
const SLACK: f64 = 0.002;

/// What one bounded memory would like to hold.
struct Demand {
    weights: Vec<Weight>,
    /// What the other values leave free at their peak.
    room_bytes: f64,
}

struct Weight {
    id: ValueId,
    bytes: f64,
    ns_per_byte: f64,
    /// The steps' time before its first reader.
    needed_ns: f64,
}

#[derive(Clone, Copy)]
struct Policy {
    /// Weights larger than this part of the largest stay resident if they can.
    size_limit: f64,
    /// The room for weights on their way, in multiples of the largest that streams.
    buffers: f64,
}

/// Double buffering, or deeper for the sake of the host's long turns, unless the assignment's own choice is better, or
/// nothing fits otherwise.
pub(super) fn choose_quickly(
    scheduler: &Scheduler<'_>,
    assignment: Assignment,
    budget: &mut Budget<'_>,
) -> (Score, Assignment) {
    let own = (scheduler.score(&assignment, budget), assignment);
    let policy = |buffers| Policy {
        size_limit: 1.0,
        buffers,
    };
    let best = best_of(scheduler, own, [2.0, 3.0, 5.0].map(policy), budget);
    if best.0.fits() {
        best
    } else {
        best_of(scheduler, best, [policy(f64::INFINITY)], budget)
    }
}

pub(super) fn choose_thoroughly(
    scheduler: &Scheduler<'_>,
    known: (Score, Assignment),
    budget: &mut Budget<'_>,
) -> (Score, Assignment) {
    let policies = [0.0, 1.0, 1.5, 2.0, 2.5, 3.0, 4.0, 6.0, 10.0]
        .into_iter()
        .flat_map(|buffers| [1.0, 0.6, 0.3].map(|size_limit| Policy { size_limit, buffers }));
    let policies: Vec<_> = policies
        .take(budget.left() as usize / (8 * scheduler.work))
        .collect();
    best_of(scheduler, known, policies, budget)
}

/// The policies come in the order of their room for prefetching.
fn best_of(
    scheduler: &Scheduler<'_>,
    mut best: (Score, Assignment),
    policies: impl IntoIterator<Item = Policy>,
    budget: &mut Budget<'_>,
) -> (Score, Assignment) {
    let demands = demands(scheduler, &best.1, budget);
    if demands.is_empty() {
        return best;
    }
    let (mut trial, mut least_ns) = (best.1.clone(), u64::MAX);
    // The room of the first policy that came within the slack of the shortest schedule.
    let mut enough_buffers = 0.0;
    for policy in policies {
        trial.streamed.fill(false);
        for id in demands.iter().flat_map(|demand| demand.streamed(policy)) {
            trial.streamed[id.index()] = true;
        }
        let score = scheduler.score(&trial, budget);
        let is_near = |least_ns: u64, ns: u64| ns as f64 <= least_ns as f64 * (1.0 + SLACK);
        if score.fits() && !is_near(score.objective_ns, least_ns) {
            enough_buffers = policy.buffers;
        }
        least_ns = least_ns.min(if score.fits() {
            score.objective_ns
        } else {
            u64::MAX
        });
        let is_roomier = score.fits()
            && scheduler.problem.is_concurrent()
            && policy.buffers <= enough_buffers + 1.0
            && is_near(least_ns.min(best.0.objective_ns), score.objective_ns);
        if score < best.0 || is_roomier {
            best = (score, trial.clone());
        }
    }
    best
}

/// One for each bounded memory that a weight which can stream is copied to.
fn demands(scheduler: &Scheduler<'_>, assignment: &Assignment, budget: &mut Budget<'_>) -> Vec<Demand> {
    let problem = scheduler.problem;
    if scheduler.streamable.is_empty() || assignment.choices.is_empty() {
        return Vec::new();
    }
    budget.spend(3 * scheduler.work);
    let mut all_streamed = assignment.clone();
    for id in &scheduler.streamable {
        all_streamed.streamed[id.index()] = true;
    }
    let Some(copies) = place_all(scheduler, &all_streamed) else {
        return Vec::new();
    };
    let layout = Layout::unchanged(scheduler, &all_streamed, copies.into());
    let mut elapsed_ns = vec![0.0];
    for (region, choice) in assignment.choices.iter().enumerate() {
        let own_ns = if choice.first as usize == region {
            choice.objective_ns
        } else {
            0
        };
        elapsed_ns.push(elapsed_ns[region] + own_ns as f64 + 1.0);
    }
    let weight = |id: ValueId, memory: MemoryId| {
        let copies = layout.copies[id.index()]
            .iter()
            .filter(|copy| copy.memory == memory);
        let (fetch, bytes) = (
            copies.filter_map(|copy| copy.fetch).next()?,
            problem[id].bytes as f64,
        );
        (bytes > 0.0).then(|| Weight {
            id,
            bytes,
            ns_per_byte: fetch.total_ns() as f64 / bytes,
            needed_ns: elapsed_ns[fetch.needed_at],
        })
    };
    let demands = scheduler.memories.bounded.iter().map(|memory| Demand {
        weights: scheduler
            .streamable
            .iter()
            .filter_map(|&id| weight(id, memory))
            .collect(),
        room_bytes: layout.room_for_weights(memory) as f64,
    });
    demands.filter(|demand| !demand.weights.is_empty()).collect()
}

impl Demand {
    fn streamed(&self, policy: Policy) -> Vec<ValueId> {
        let total = |weights: &[&Weight]| weights.iter().map(|weight| weight.bytes).sum::<f64>();
        let all: Vec<_> = self.weights.iter().collect();
        if total(&all) <= self.room_bytes && policy.buffers.is_finite() {
            return Vec::new();
        }
        let largest = all.iter().map(|weight| weight.bytes).fold(0.0, f64::max);
        let cheapest = all
            .iter()
            .map(|weight| weight.ns_per_byte)
            .fold(f64::INFINITY, f64::min);
        let needed = |size_limit: f64| {
            let sizes = all
                .iter()
                .map(|weight| weight.bytes)
                .filter(|&bytes| bytes <= size_limit * largest);
            total(&all) - self.room_bytes + policy.buffers * sizes.fold(1.0, f64::max)
        };
        // A small weight pays a copy's latency for little room, so it streams only if it must.
        for (size_limit, price_limit) in [(policy.size_limit, 1.5), (1.0, 1.5), (1.0, 8.0)] {
            let is_eligible = |weight: &&Weight| {
                weight.bytes <= size_limit * largest && weight.ns_per_byte <= price_limit * cheapest
            };
            let eligible: Vec<_> = all.iter().copied().filter(is_eligible).collect();
            if total(&eligible) >= needed(size_limit) {
                return spread(&eligible, needed(size_limit));
            }
        }
        all.iter().map(|weight| weight.id).collect()
    }
}

/// Picks weights of at least `needed_bytes` in all, so that the bytes picked keep pace with the time that has passed.
fn spread(weights: &[&Weight], needed_bytes: f64) -> Vec<ValueId> {
    let end_ns = weights.last().map_or(1.0, |last| last.needed_ns.max(1.0));
    let mut left_bytes: f64 = weights.iter().map(|weight| weight.bytes).sum();
    let (mut picked, mut picked_bytes) = (Vec::new(), 0.0);
    for &weight in weights {
        left_bytes -= weight.bytes;
        let is_due = picked_bytes + weight.bytes / 2.0 <= needed_bytes * weight.needed_ns / end_ns;
        if picked_bytes < needed_bytes && (is_due || picked_bytes + left_bytes < needed_bytes) {
            picked.push(weight);
            picked_bytes += weight.bytes;
        }
    }
    // The last pick may have made earlier ones needless.
    picked.sort_by(|a, b| b.bytes.total_cmp(&a.bytes));
    let mut streamed = Vec::with_capacity(picked.len());
    for weight in picked {
        if picked_bytes - weight.bytes >= needed_bytes {
            picked_bytes -= weight.bytes;
        } else {
            streamed.push(weight.id);
        }
    }
    streamed
}
