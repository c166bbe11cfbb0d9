//! When to run a plan again that lost only by being far slower than it had been, or than its estimate.
//!
//! Such a loss is often a spell: another process has the GPU, or it is throttled. One call is enough to see whether
//! the spell is over.

use super::learned::Selection;

/// A plan is retried only if it lost by being this many times slower than hoped.
pub(super) const SPELL: f64 = 1.5;

#[derive(Clone, Debug)]
pub(super) struct Retry {
    pub selection: Selection,
    /// The count of calls at which it is next run.
    pub due_at: u64,
    wait: f64,
    growth: f64,
}

/// Why a plan is thought able to win.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Evidence {
    WasMeasured,
    /// Estimates are often simply wrong, so these are retried less.
    Estimate,
}

impl Retry {
    pub fn new(selection: Selection, evidence: Evidence, calls: u64) -> Self {
        let (wait, growth) = match evidence {
            Evidence::WasMeasured => (128.0, 1.2),
            Evidence::Estimate => (256.0, 2.0),
        };
        Self {
            selection,
            due_at: calls.saturating_add(wait as u64),
            wait,
            growth,
        }
    }

    pub fn back_off(&mut self, calls: u64) {
        self.wait *= self.growth;
        self.due_at = calls.saturating_add(self.wait as u64);
    }
}
