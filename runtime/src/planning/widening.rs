//! Lets a decision serve the shapes near the one that it was made for, so that they need no solving.
//!
//! A checked plan's cover and copies hold for any task with the same regions and wiring. Only its memory can
//! change with the sizes, and that is counted afresh.

use std::collections::VecDeque;
use std::sync::Arc;

use placewise_providers::contract::MemorySpace;

use super::menu::{offer, own_operator, setup_ns};
use super::{Decided, Decision, Remarks, Task, Way};
use crate::engine::Shared;
use crate::script::Outline;

const MOST_RANGES: usize = 64;
/// A decision serves sizes this many times smaller and larger than its own.
const REACH: u64 = 2;

/// One program's widened decisions, the newest last.
#[derive(Default)]
pub(crate) struct Widening(VecDeque<Arc<Range>>);

pub(crate) struct Range {
    structure: Vec<u64>,
    /// The least and the most of each of [`sizes`].
    bounds: Vec<(u64, u64)>,
    decision: Arc<Decision>,
    /// For each region, the memories that its offer reads and writes, and whether it can be captured.
    manners: Vec<(MemorySpace, MemorySpace, bool)>,
    /// The expected calls from which a candidate that was passed over for its set-up may repay it.
    doubted_from: Option<u64>,
}

impl Widening {
    /// Remembers a decision that was made for `calls` expected calls.
    pub fn widen(&mut self, task: &Task, decided: &Decided, calls: Option<u64>) {
        if task.saved.is_some()
            || task
                .regions
                .iter()
                .any(|region| own_operator(task, region).is_some())
        {
            return;
        }
        let structure = structure(task);
        let mut bounds: Vec<_> = sizes(task)
            .map(|size| (size / REACH, size.saturating_mul(REACH)))
            .collect();
        self.0.retain(|known| {
            let pairs = known.bounds.iter().zip(&bounds);
            let joins = known.structure == structure
                && known.decision == decided.decision
                && pairs.into_iter().all(|(a, b)| a.0 <= b.1 && b.0 <= a.1);
            if joins {
                bounds
                    .iter_mut()
                    .zip(&known.bounds)
                    .for_each(|(a, b)| *a = (a.0.min(b.0), a.1.max(b.1)));
            }
            !joins
        });
        if self.0.len() == MOST_RANGES {
            self.0.pop_front();
        }
        let doubted_from = calls
            .filter(|_| decided.rival_setup_ns.is_some())
            .map(|calls| calls.saturating_mul(8));
        let (decision, manners) = (
            decided.decision.clone(),
            decided.ways.iter().map(manner).collect(),
        );
        self.0.push_back(Arc::new(Range {
            structure,
            bounds,
            decision,
            manners,
            doubted_from,
        }));
    }

    /// The newest range that a task lies in.
    pub fn find(&self, task: &Task, calls: Option<u64>) -> Option<Arc<Range>> {
        let (structure, sizes) = (structure(task), sizes(task).collect::<Vec<_>>());
        let holds = |range: &&Arc<Range>| {
            range.structure == structure
                && sizes
                    .iter()
                    .zip(&range.bounds)
                    .all(|(size, (least, most))| (least..=most).contains(&size))
        };
        let is_trusted = |range: &&Arc<Range>| {
            range
                .doubted_from
                .is_none_or(|from| calls.is_some_and(|calls| calls < from))
        };
        self.0.iter().rev().find(holds).filter(is_trusted).cloned()
    }

    pub fn clear(&mut self) {
        self.0.clear();
    }
}

impl Range {
    /// The decision for a task in this range, unless an offer that it chose is not made for these shapes, or they do
    /// not fit in memory.
    pub fn apply(&self, engine: &Shared, task: &Task) -> Option<Decided> {
        let states: Vec<_> = engine.sites.iter().map(|site| site.snapshot()).collect();
        let (mut offers, mut offered, mut ways) =
            (Vec::new(), Vec::new(), Vec::with_capacity(task.regions.len()));
        let mut unpaid_ns = 0u64;
        for (index, &(site, name)) in self.decision.choices.iter().enumerate() {
            let (site, state) = (
                &engine.sites[site],
                states.get(site).filter(|state| state.out.is_none())?,
            );
            offer(engine, task, index, (site, state), &mut offers, &mut offered).ok()?;
            let way = offered
                .drain(..)
                .find(|way| way.offer.name == name && way.ruled_out.is_none())?;
            unpaid_ns = way
                .offer
                .setups
                .iter()
                .map(|setup| setup_ns(engine, site, state, setup))
                .fold(unpaid_ns, u64::saturating_add);
            ways.push((manner(&way) == self.manners[index]).then_some(way)?);
        }
        let outline = Outline::new(engine, task, &self.decision, &ways);
        let predicted_ns = ways
            .iter()
            .filter_map(|way| way.cost.total_ns())
            .fold(0, u64::saturating_add);
        outline.excess(engine).is_none().then(|| Decided {
            decision: self.decision.clone(),
            ways,
            outline,
            plan: None,
            remarks: Remarks::default(),
            predicted_ns,
            unpaid_ns,
            rival_setup_ns: None,
        })
    }
}

fn manner(way: &Way) -> (MemorySpace, MemorySpace, bool) {
    (way.offer.reads, way.offer.writes, way.offer.is_capturable)
}

/// Everything about a task that a plan's validity rests on, but for sizes.
fn structure(task: &Task) -> Vec<u64> {
    let mut words = vec![
        task.key.program,
        task.excluded.into(),
        task.arguments.len() as u64,
        task.regions.len() as u64,
    ];
    for argument in &task.arguments {
        words.extend([
            argument.role as u64,
            if argument.settles() {
                0
            } else {
                argument.holders.into()
            },
        ]);
    }
    for region in &task.regions {
        words.extend([region.outputs.len() as u64, region.body.name().len() as u64]);
        words.extend(task.reads(region).map(|value| value as u64).chain([u64::MAX]));
    }
    for (&output, goal) in task.graph.outputs.iter().zip(&task.goals) {
        words.extend([
            task.position(output).map_or(u64::MAX, |position| position as u64),
            goal.word(),
        ]);
    }
    words.extend(
        task.pins
            .iter()
            .map(|pin| pin.map_or(u64::MAX, |site| site as u64)),
    );
    words
}

/// The bytes of each argument, and of all that the regions make.
fn sizes(task: &Task) -> impl Iterator<Item = u64> {
    let bytes = |&value: &placewise_program::graph::ValueId| task.graph[value].bytes() as u64;
    let (arguments, made) = task.values.split_at(task.arguments.len());
    arguments
        .iter()
        .map(bytes)
        .chain([made.iter().map(bytes).fold(0, u64::saturating_add)])
}
