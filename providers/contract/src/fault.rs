//! How a provider declines work, and how it fails.

use std::borrow::Cow;

use placewise_placement::units;

use crate::{OperandError, OperatorId, SetupKey};

/// Why a provider offers nothing for a region, in words for the user.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Unsupported(pub Cow<'static, str>);

/// A failure, sorted by what the caller can do about it.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Fault {
    /// A driver or a library is missing or too old. It rules out the offers that name `setup`, or with none, all.
    #[error("{cause}; {remedy}")]
    Unavailable {
        setup: Option<SetupKey>,
        cause: String,
        remedy: String,
    },
    /// One offer could not be prepared. Others may be.
    #[error("could not prepare: {0}")]
    Prepare(String),
    /// `bytes` is 0 where the size that was wanted is not known.
    #[error("out of memory{}", for_size(*bytes))]
    OutOfMemory { bytes: usize },
    /// A launch or a copy failed, and the device can go on.
    #[error("{0}")]
    Failed(String),
    /// The device, and everything in its memory, is gone.
    #[error("the device is lost: {0}")]
    Lost(String),
    /// The program's own fault, such as an index out of range. No other device would do better.
    #[error("{cause}")]
    Program {
        operator: OperatorId,
        cause: OperandError,
    },
}

fn for_size(bytes: usize) -> String {
    match bytes {
        0 => String::new(),
        _ => format!(" for {}", units::bytes(bytes as u64)),
    }
}

impl Fault {
    /// A failure that leaves the device working rules out only what was being prepared.
    #[must_use]
    pub fn while_preparing(self) -> Self {
        match self {
            Self::Failed(cause) => Self::Prepare(cause),
            other => other,
        }
    }
}
