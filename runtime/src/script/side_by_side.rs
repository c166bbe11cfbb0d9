//! Runs independent host regions at once.

use std::sync::Mutex;

use placewise_providers::contract::Fault;
use rustc_hash::FxHashMap;

use super::{Frame, Launch, Op, Outline, Script};
use crate::engine::{HOST, Shared};
use crate::lock;
use crate::planning::Way;

/// A shorter region does not repay waking a thread for it.
const LEAST_SHARED_NS: u64 = 20_000;

/// Reorders each stretch of host regions into waves, whose members need nothing from each other, and groups up to
/// `most` of a wave's members into one op. `copies` has the copy behind each slot.
pub(super) fn group(outline: &mut Outline, copies: &[usize], ways: &[Way], most: usize) {
    let launches = &outline.launches;
    let on_host = |op: &Op| matches!(op, Op::Launch(region) if launches[*region].site == HOST);
    let mut ops = Vec::with_capacity(outline.ops.len());
    for stretch in outline.ops.chunk_by(|a, b| on_host(a) && on_host(b)) {
        if stretch.len() == 1 {
            ops.extend_from_slice(stretch);
            continue;
        }
        for wave in waves(stretch.iter().flat_map(Op::regions), launches, copies) {
            let is_long = |&region: &usize| {
                ways[region]
                    .cost
                    .total_ns()
                    .is_none_or(|ns| ns >= LEAST_SHARED_NS)
            };
            let (long, short): (Vec<_>, Vec<_>) = wave.into_iter().partition(is_long);
            ops.extend(short.into_iter().map(Op::Launch));
            ops.extend(long.chunks(most).map(|regions| match regions {
                [alone] => Op::Launch(*alone),
                _ => Op::SideBySide(regions.to_vec()),
            }));
        }
    }
    outline.ops = ops;
}

fn waves(regions: impl Iterator<Item = usize>, launches: &[Launch], copies: &[usize]) -> Vec<Vec<usize>> {
    let mut waves: Vec<Vec<usize>> = Vec::new();
    let mut ready_at = FxHashMap::<usize, usize>::default();
    for region in regions {
        let launch = &launches[region];
        let (inputs, rest) = copies[launch.slots.clone()].split_at(launch.inputs);
        let wave = inputs
            .iter()
            .filter_map(|copy| ready_at.get(copy).copied())
            .max()
            .unwrap_or(0);
        ready_at.extend(rest[..rest.len() - 1].iter().map(|&copy| (copy, wave + 1)));
        waves.resize_with(waves.len().max(wave + 1), Vec::new);
        waves[wave].push(region);
    }
    waves
}

impl Script {
    /// # Safety
    ///
    /// The frame's spans are bound for this script, and the regions' inputs have been written.
    pub(super) unsafe fn run_side_by_side(
        &self,
        engine: &Shared,
        frame: &mut Frame,
        regions: &[usize],
    ) -> Result<(), Fault> {
        while frame.side_queues.len() < regions.len() {
            frame.side_queues.push(engine.host.device.queue()?);
        }
        let (spans, first_fault) = (&frame.spans, &Mutex::new(None));
        let queues = &mut frame.side_queues[..regions.len()];
        engine.registry.pool.for_each_mut(queues, |index, queue| {
            let region = regions[index];
            // SAFETY: the caller's promise. The regions' buffers were laid out as if they all ran at once.
            let outcome =
                unsafe { self.executables[region].run(queue.as_mut(), self.launches[region].buffers(spans)) };
            if let Err(fault) = outcome {
                lock(first_fault).get_or_insert(fault);
            }
        });
        lock(first_fault).take().map_or(Ok(()), Err)
    }
}
