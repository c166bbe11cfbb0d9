//! Gives an outline its executables and its weights.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use placewise_program::graph::Primitive;
use placewise_program::region::Region;
use placewise_providers::contract::{Buffers, Executable, Fault, Queue, Span};
use rustc_hash::FxHashSet;
use smallvec::SmallVec;

use super::{Base, Op, Outline, Script};
use crate::engine::{HOST, Shared};
use crate::memory::Resident;
use crate::planning::{Task, Way};

/// A fault while a script was made, with the region whose offer could not be prepared, if that was it.
pub(crate) struct Setback {
    pub site: usize,
    pub region: Option<usize>,
    pub fault: Fault,
}

type Prepared = Result<Box<dyn Executable>, Fault>;

/// Stands for a region whose work an earlier one's run does.
struct Absorbed;

// SAFETY: it touches only the buffers that it is given, and writes every byte of its outputs.
unsafe impl Executable for Absorbed {
    unsafe fn run(&self, _queue: &mut dyn Queue, _buffers: Buffers<'_>) -> Result<(), Fault> {
        Ok(())
    }
}

impl Outline {
    /// Does the set-ups and uploads the weights. The devices have been started.
    pub fn prepare(mut self, engine: &Shared, task: &Arc<Task>, ways: &[Way]) -> Result<Script, Setback> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let mut residents = reserve_for_setups(engine, ways)?;
        let executables = prepare_regions(engine, task, ways)?;
        for (base, memory, tensor) in &self.weights {
            // On the host the task's graph keeps the weight alive.
            let mut span = Span::of(tensor.bytes());
            if *memory != HOST {
                let uploaded = engine.memory(*memory).weight(tensor);
                span = residents
                    .push_mut(uploaded.map_err(|fault| Setback {
                        site: *memory,
                        region: None,
                        fault,
                    })?)
                    .span();
            }
            self.bases[*base] = Base::Fixed(span);
        }
        let graph = &task.graph;
        let outputs = graph
            .outputs
            .iter()
            .zip(&graph.output_shapes)
            .map(|(&id, shape)| (graph[id].dtype, shape.clone()));
        let is_safe =
            |(way, region): (&Way, &Region)| way.site == HOST && way.own.is_none() && !checks_indices(region);
        // A region's working memory may run out, so none may follow one that has written to the caller.
        let mut earlier = task
            .regions
            .iter()
            .rev()
            .skip(1)
            .flat_map(|region| &region.outputs);
        let finals: FxHashSet<_> = graph.outputs.iter().collect();
        let writes_last = !earlier.any(|value| finals.contains(value));
        let sites = self
            .ops
            .iter()
            .fold(0, |sites, op| sites | 1 << op.site(&self.launches));
        Ok(Script {
            id: NEXT_ID.fetch_add(1, Relaxed),
            task: task.clone(),
            outputs: outputs.collect(),
            sites,
            running_sites: ways.iter().fold(0, |sites, way| sites | 1 << way.site),
            is_infallible: sites >> 1 == 0 && writes_last && ways.iter().zip(&task.regions).all(is_safe),
            traffic: self.traffic(engine, ways),
            ops: self.ops,
            launches: self.launches,
            bases: self.bases,
            slots: self.slots,
            executables,
            _residents: residents,
        })
    }

    fn traffic(&self, engine: &Shared, ways: &[Way]) -> SmallVec<[(usize, u64, u64); 1]> {
        let copies = self.ops.iter().filter_map(|op| match *op {
            Op::Copy {
                site,
                is_upload: true,
                slot,
                ..
            } => Some((site, self.slots[slot].bytes as u64, 0)),
            Op::Copy { site, slot, .. } => Some((site, 0, self.slots[slot].bytes as u64)),
            _ => None,
        });
        let streams = ways.iter().flat_map(|way| {
            let memory = engine.sites[way.site].memory;
            way.offer
                .work
                .iter()
                .map(move |work| (memory, work.uploaded_bytes, work.downloaded_bytes))
        });
        let mut traffic = SmallVec::<[(usize, u64, u64); 1]>::new();
        for (memory, up, down) in copies.chain(streams).filter(|(_, up, down)| up + down > 0) {
            match traffic.iter_mut().find(|(known, ..)| *known == memory) {
                Some((_, uploaded, downloaded)) => {
                    (*uploaded, *downloaded) = (*uploaded + up, *downloaded + down)
                }
                None => traffic.push((memory, up, down)),
            }
        }
        traffic
    }
}

fn checks_indices(region: &Region) -> bool {
    let indexes =
        |primitive: &Primitive| matches!(primitive, Primitive::Gather { .. } | Primitive::Scatter { .. });
    region
        .nodes
        .iter()
        .any(|&node| indexes(&region.graph[node].primitive))
}

fn reserve_for_setups(engine: &Shared, ways: &[Way]) -> Result<Vec<Arc<Resident>>, Setback> {
    let setups = ways
        .iter()
        .flat_map(|way| way.offer.setups.iter().map(|setup| (way.site, setup)));
    let reserve = |(site, setup): (usize, &placewise_providers::contract::Setup)| {
        let reserved = engine
            .memory(engine.sites[site].memory)
            .reserve_for(setup.key, setup.resident_bytes as usize);
        reserved.map_err(|fault| Setback {
            site,
            region: None,
            fault,
        })
    };
    setups
        .filter(|(_, setup)| setup.resident_bytes > 0)
        .map(reserve)
        .collect()
}

fn prepare_regions(engine: &Shared, task: &Task, ways: &[Way]) -> Result<Vec<Box<dyn Executable>>, Setback> {
    let prepare = |index: usize| -> Prepared {
        let way = &ways[index];
        let Some(region) = way.work(task) else {
            return Ok(Box::new(Absorbed));
        };
        match &way.own {
            Some(own) => Ok(own.prepare(region)),
            None => engine
                .start(&engine.sites[way.site])?
                .device
                .prepare(region, &way.offer),
        }
    };
    let (slow, setups) = first_to_need_setups(engine, ways);
    let threads = engine.registry.threads().min(slow.len());
    // With one thread nothing is gained, and the first fault should end the work.
    let early = if threads > 1 {
        engine.registry.pool.map(&slow, |&index| prepare(index))
    } else {
        Vec::new()
    };
    let mut early = slow.iter().copied().zip(early).peekable();
    let executables = (0..ways.len()).map(|index| {
        let prepared = early
            .next_if(|(at, _)| *at == index)
            .map_or_else(|| prepare(index), |(_, prepared)| prepared);
        prepared.map_err(|fault| Setback {
            site: ways[index].site,
            region: Some(index),
            fault,
        })
    });
    let executables = executables.collect::<Result<_, _>>()?;
    engine.tallies.regions_prepared.add(ways.len() as u64);
    engine.tallies.setups_done.add(setups);
    Ok(executables)
}

/// The regions that are the first to need a slow set-up, and the number of all set-ups that are not done.
fn first_to_need_setups(engine: &Shared, ways: &[Way]) -> (Vec<usize>, u64) {
    const SLOW_NS: u64 = 2_000_000;
    let (mut seen, mut slow) = (FxHashSet::default(), Vec::new());
    for (index, way) in ways.iter().enumerate() {
        let site = &engine.sites[way.site];
        let is_done = |key| site.running().is_some_and(|started| started.device.has_done(key));
        for setup in way
            .offer
            .setups
            .iter()
            .filter(|setup| !is_done(setup.key) && seen.insert((way.site, setup.key)))
        {
            let is_slow = site
                .snapshot()
                .rates
                .price(&[setup.work])
                .total_ns()
                .is_none_or(|ns| ns >= SLOW_NS);
            if is_slow && slow.last() != Some(&index) {
                slow.push(index);
            }
        }
    }
    (slow, seen.len() as u64)
}
