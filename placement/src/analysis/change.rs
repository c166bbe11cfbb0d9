//! What a user could change about a problem.

use crate::{MemoryId, Name, Problem, ProblemError, ValueId};

/// One change to a problem's machine or to its call.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Change {
    /// Another capacity for a memory.
    Capacity {
        /// The memory.
        memory: MemoryId,
        /// Its capacity, or `None` for no limit.
        bytes: Option<u64>,
    },
    /// Every link is this many times as fast, in latency and in bandwidth.
    FasterLinks(u64),
    /// One-off costs are spread over this many calls.
    ExpectedCalls(u64),
    /// An input is in this memory too when the call starts.
    Resident {
        /// The input.
        value: ValueId,
        /// The memory.
        memory: MemoryId,
    },
    /// An output ends in this memory alone.
    Kept {
        /// The output.
        value: ValueId,
        /// The memory.
        memory: MemoryId,
    },
    /// No region is pinned.
    NoPins,
    /// The candidates that are ruled out in these words are allowed, as when a missing library is installed.
    Allowed(Name),
}

impl Change {
    /// The problem with this change. It panics if an id is not the problem's.
    pub fn applied_to(&self, problem: &Problem) -> Result<Problem, ProblemError> {
        let mut builder = problem.clone().into_builder();
        match *self {
            Self::Capacity { memory, bytes } => builder.memory_mut(memory).capacity_bytes = bytes,
            Self::FasterLinks(factor) => {
                for link in &mut builder.0.links {
                    link.latency_ns /= factor.max(1);
                    link.bytes_per_second = link.bytes_per_second.saturating_mul(factor);
                }
            }
            Self::ExpectedCalls(calls) => builder.set_expected_calls(calls),
            Self::Resident { value, memory } => {
                builder.value_mut(value).starts_in = problem[value].starts_in.with(memory)
            }
            Self::Kept { value, memory } => builder.value_mut(value).ends_in = memory.into(),
            Self::NoPins => {
                for region in &mut builder.0.regions {
                    region.pin = None;
                }
            }
            Self::Allowed(ref reason) => {
                for candidate in &mut builder.0.candidates {
                    candidate.ruled_out.take_if(|own| own == reason);
                }
            }
        }
        builder.build()
    }
}
