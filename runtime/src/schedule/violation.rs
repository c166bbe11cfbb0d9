//! What the schedule checker can find wrong.

use placewise_providers::contract::EventId;

use super::Slot;
use crate::devices::DeviceId;

#[derive(Debug, thiserror::Error)]
#[error("at op {op}, {problem}")]
pub(crate) struct Violation {
    /// The number of ops, for a problem at the end.
    pub op: usize,
    pub problem: Problem,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Problem {
    #[error("{0:?} shares bytes with another live value")]
    Overlap(Slot),
    #[error("{0:?} does not hold the value that is read from it")]
    StaleRead(Slot),
    #[error("{0:?} has work that has not been waited for")]
    MissingWait(DeviceId),
    #[error("the prefetch with {0:?} has not been waited for")]
    MissingEvent(EventId),
    #[error("{0:?} has an offset in a memory that takes none")]
    ForbiddenOffset(Slot),
    #[error("{0:?} is misaligned, outside its buffer, in the wrong memory or of the wrong size")]
    Misplaced(Slot),
    #[error("{0:?} is written, and is read-only")]
    ReadOnly(Slot),
    #[error("{0}")]
    Malformed(&'static str),
}
