//! Captures consecutive launches of a device as a graph, and replays it.
//!
//! A graph holds addresses, so it is replayed only on the very spans that it recorded. The pools hand out the same
//! buffers call after call, and state swaps between two sets of them, so a few graphs serve every warm call.

use std::collections::VecDeque;
use std::num::NonZeroUsize;

use lru::LruCache;
use placewise_providers::contract::{Buffers, Executable, Fault, Queue, Span};
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::{Executor, Frame, PreparedSchedule, ops};
use crate::schedule::GraphOp;

const MAX_SCHEDULES: NonZeroUsize = NonZeroUsize::new(32).unwrap();
const MAX_BINDINGS: usize = 8;
/// Another thread can spoil a capture, so one that fails is tried again at later calls.
const MAX_REFUSALS: u32 = 8;

/// One frame's graphs, by the id of their schedule and then by the position of their op.
pub(super) struct CapturedGraphs(LruCache<u64, FxHashMap<usize, Graphs>, FxBuildHasher>);

/// The graphs of one replay op.
#[derive(Default)]
struct Graphs {
    /// The oldest first.
    bindings: VecDeque<Binding>,
    /// How often the device has failed to capture the op.
    refusals: u32,
}

struct Binding {
    spans: Vec<Span>,
    /// Spans that have been seen only once are not worth a capture.
    graph: Option<Box<dyn Executable>>,
}

impl Default for CapturedGraphs {
    fn default() -> Self {
        Self(LruCache::with_hasher(MAX_SCHEDULES, FxBuildHasher))
    }
}

impl Graphs {
    /// Evicts the oldest binding if there are too many, and reuses its allocation.
    fn remember(&mut self, spans: impl Iterator<Item = Span>) {
        let evicted = if self.bindings.len() == MAX_BINDINGS {
            self.bindings.pop_front()
        } else {
            None
        };
        let mut kept = evicted.map(|evicted| evicted.spans).unwrap_or_default();
        kept.clear();
        kept.extend(spans);
        self.bindings.push_back(Binding {
            spans: kept,
            graph: None,
        });
    }
}

/// # Safety
///
/// The frame's spans are bound for this schedule and stay valid until the queue has been waited for. The graph is
/// one of its ops, which `position` tells from the others, and the ops before that one have been performed.
pub(super) unsafe fn run(
    executor: &Executor,
    prepared: &PreparedSchedule,
    frame: &mut Frame,
    position: usize,
    op: &GraphOp,
) -> Result<(), Fault> {
    let Frame {
        buffer_spans,
        slot_spans,
        graphs,
        queues,
        ..
    } = frame;
    let queue = queues.get(&executor.devices, op.device)?;
    let mut launch_each = |queue: &mut dyn Queue| {
        // SAFETY: the caller's promise.
        op.ops
            .iter()
            .try_for_each(|op| unsafe { ops::enqueue(prepared, op, slot_spans, queue) })
    };
    let graphs = graphs
        .0
        .get_or_insert_mut(prepared.id, FxHashMap::default)
        .entry(position)
        .or_default();
    if graphs.refusals >= MAX_REFUSALS {
        return launch_each(queue);
    }
    let spans = || op.buffers.iter().map(|&buffer| buffer_spans[buffer]);
    let Some(binding) = graphs
        .bindings
        .iter_mut()
        .find(|binding| spans().eq(binding.spans.iter().copied()))
    else {
        graphs.remember(spans());
        return launch_each(queue);
    };
    let graph = match &mut binding.graph {
        Some(graph) => graph,
        missing => match queue.capture(&mut launch_each) {
            Ok(graph) => {
                executor.counters.graphs_captured.add(1);
                missing.insert(graph)
            }
            Err(Fault::Prepare(cause)) => {
                tracing::debug!(
                    cause,
                    "a graph could not be captured, so its regions are launched one by one"
                );
                graphs.refusals += 1;
                return launch_each(queue);
            }
            Err(fault) => return Err(fault),
        },
    };
    executor.counters.graphs_replayed.add(1);
    // SAFETY: it was captured on this queue, and on the spans that are bound now.
    unsafe { graph.run(queue, Buffers::default()) }
}
