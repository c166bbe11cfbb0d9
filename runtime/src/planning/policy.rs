//! What a plan is wanted for.

use std::sync::Arc;

use super::Decision;
use crate::devices::MemoryId;
use crate::optimization::Optimization;

#[derive(Clone, Default)]
pub(crate) struct Policy {
    pub optimization: Optimization,
    /// Whether the plan must not depend on what has run before, so that equal inputs give equal bits.
    pub is_frozen: bool,
    /// The calls that one-off costs are spread over. `None` is the steady state, in which they cost nothing.
    pub expected_calls: Option<u64>,
    /// Whether to price even the devices that cannot win, for a reader or for feedback to weigh.
    pub prices_every_device: bool,
    /// Whether the plan will be timed and corrected by feedback, which may then try any of its candidates.
    pub takes_feedback: bool,
    /// Whether to ask for all of each region's variants, so that they can be timed.
    pub offers_every_variant: bool,
    /// The memory that state has migrated to since the stage was lowered.
    pub state_memory: Option<MemoryId>,
    /// The decision that another thread is preparing, if this is the baseline plan that serves until then.
    pub being_prepared: Option<Arc<Decision>>,
}

impl Policy {
    /// One call's part of a one-off cost.
    pub(super) fn amortize(&self, once_ns: u64) -> u64 {
        self.expected_calls.map_or(0, |calls| once_ns / calls)
    }
}
