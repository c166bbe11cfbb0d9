//! Captured runs of device regions.
//!
//! A capture holds addresses, so it is replayed only on the very spans that it recorded. The pools hand out the same
//! buffers call after call, and state swaps between two sets of them, so a few captures serve every warm call.

use std::collections::VecDeque;
use std::ops::Range;

use placewise_providers::contract::{Buffers, Executable, Fault, Queue, Span};

use super::{Frame, Script};
use crate::engine::Shared;

const MOST_SCRIPTS: usize = 32;
const MOST_VARIANTS: usize = 8;

/// One frame's captures, by script. The script that was used last is last.
#[derive(Default)]
pub(super) struct Captures(VecDeque<(u64, Vec<Run>)>);

struct Run {
    first_region: usize,
    /// The oldest first.
    variants: VecDeque<Variant>,
    /// Whether the device has declined to capture it.
    is_refused: bool,
}

struct Variant {
    spans: Vec<Span>,
    /// Spans that have been seen once are not worth a capture yet.
    executable: Option<Box<dyn Executable>>,
}

impl Captures {
    fn run_of(&mut self, script: u64, first_region: usize) -> &mut Run {
        let known = self
            .0
            .iter()
            .rposition(|(id, _)| *id == script)
            .and_then(|position| self.0.remove(position));
        if self.0.len() == MOST_SCRIPTS {
            self.0.pop_front();
        }
        let (_, runs) = self.0.push_back_mut(known.unwrap_or((script, Vec::new())));
        let position = runs
            .binary_search_by_key(&first_region, |run| run.first_region)
            .unwrap_or_else(|position| {
                runs.insert(
                    position,
                    Run {
                        first_region,
                        variants: VecDeque::new(),
                        is_refused: false,
                    },
                );
                position
            });
        &mut runs[position]
    }
}

impl Run {
    fn remember(&mut self, spans: &[Span]) {
        let oldest = if self.variants.len() == MOST_VARIANTS {
            self.variants.pop_front()
        } else {
            None
        };
        let mut kept = oldest.map(|oldest| oldest.spans).unwrap_or_default();
        spans.clone_into(&mut kept);
        self.variants.push_back(Variant {
            spans: kept,
            executable: None,
        });
    }
}

impl Script {
    /// # Safety
    ///
    /// The frame's spans are bound for this script, and stay valid until the queue has been waited for.
    pub(super) unsafe fn replay(
        &self,
        engine: &Shared,
        frame: &mut Frame,
        regions: Range<usize>,
    ) -> Result<(), Fault> {
        let Frame {
            spans,
            captures,
            queues,
            ..
        } = frame;
        let (first, last) = (&self.launches[regions.start], &self.launches[regions.end - 1]);
        let queue = queues.of(engine, first.site)?;
        let mut launch_each = |queue: &mut dyn Queue| {
            // SAFETY: the caller's promise.
            let launch =
                |at: usize| unsafe { self.executables[at].run(queue, self.launches[at].buffers(spans)) };
            regions.clone().try_for_each(launch)
        };
        let (run, used) = (
            captures.run_of(self.id, regions.start),
            &spans[first.slots.start..last.slots.end],
        );
        if run.is_refused {
            return launch_each(queue);
        }
        let Some(variant) = run.variants.iter_mut().find(|variant| variant.spans == used) else {
            run.remember(used);
            return launch_each(queue);
        };
        let executable = match &mut variant.executable {
            Some(executable) => executable,
            slot => match queue.capture(&mut launch_each) {
                Ok(captured) => {
                    engine.tallies.graphs_captured.add(1);
                    slot.insert(captured)
                }
                Err(Fault::Prepare(cause)) => {
                    tracing::debug!(
                        cause,
                        "a run could not be captured, so its regions are launched one by one"
                    );
                    run.is_refused = true;
                    return launch_each(queue);
                }
                Err(fault) => return Err(fault),
            },
        };
        engine.tallies.graphs_replayed.add(1);
        // SAFETY: it was captured on this queue, and on the spans that are bound now.
        unsafe { executable.run(queue, Buffers::default()) }
    }
}
