//! Ways to end a call early.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use web_time::Instant;

use crate::error::{Error, ErrorKind, Result};

/// Lets any thread end the calls that were given it. Clones share the signal.
///
/// A call looks between steps and between a loop's trips. One that ends early changes no state and no output buffer.
#[derive(Clone, Debug, Default)]
pub struct Cancellation(Arc<AtomicBool>);

impl Cancellation {
    /// A signal that has not been given.
    pub fn new() -> Self {
        Self::default()
    }

    /// Ends the calls that are running with it, and those that start later.
    pub fn cancel(&self) {
        self.0.store(true, Relaxed);
    }

    /// Whether [`cancel`](Self::cancel) has been called.
    pub fn is_cancelled(&self) -> bool {
        self.0.load(Relaxed)
    }
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Interrupts<'a> {
    pub cancellation: Option<&'a Cancellation>,
    pub should_cancel: Option<&'a (dyn Fn() -> bool + Sync)>,
    pub deadline: Option<Instant>,
}

impl Interrupts<'_> {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.cancellation.is_none() && self.should_cancel.is_none() && self.deadline.is_none()
    }

    #[inline]
    pub fn check(&self) -> Result<()> {
        if self.cancellation.is_some_and(Cancellation::is_cancelled)
            || self.should_cancel.is_some_and(|asked| asked())
        {
            return Err(Error::new(ErrorKind::Cancelled, "the call was cancelled"));
        }
        if self.deadline.is_some_and(|deadline| Instant::now() >= deadline) {
            return Err(Error::new(
                ErrorKind::DeadlineExceeded,
                "the call's deadline passed",
            ));
        }
        Ok(())
    }
}
