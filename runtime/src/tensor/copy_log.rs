//! Logs the copies that tensors make on this thread, for a recorded call. No schedule knows of them.

use std::cell::RefCell;
use std::ops::Range;
use std::sync::Arc;

use crate::devices::Direction;
use crate::memory::Memory;

type Clock = Arc<dyn Fn() -> u64 + Send + Sync>;

/// A copy between the host's memory and a device's.
pub(crate) struct LoggedCopy {
    pub device: String,
    pub direction: Direction,
    pub bytes: u64,
    pub times_ns: Range<u64>,
}

struct Log {
    clock: Clock,
    copies: Vec<LoggedCopy>,
}

thread_local! {
    static LOG: RefCell<Option<Log>> = const { RefCell::new(None) };
}

/// Logs until it is dropped. It holds the log of any call that this one is made within.
pub(crate) struct CopyLog(Option<Log>);

impl CopyLog {
    pub fn start(clock: Clock) -> Self {
        Self(LOG.replace(Some(Log {
            clock,
            copies: Vec::new(),
        })))
    }

    pub fn finish(self) -> Vec<LoggedCopy> {
        LOG.take().map_or_else(Vec::new, |log| log.copies)
    }
}

impl Drop for CopyLog {
    fn drop(&mut self) {
        LOG.set(self.0.take());
    }
}

pub(super) fn logged<T>(memory: &Memory, direction: Direction, bytes: usize, copy: impl FnOnce() -> T) -> T {
    let start_ns = LOG.with_borrow(|log| log.as_ref().map(|log| (log.clock)()));
    let outcome = copy();
    LOG.with_borrow_mut(|log| {
        if let Some((log, start_ns)) = log.as_mut().zip(start_ns.filter(|_| bytes > 0)) {
            let (device, times_ns) = (memory.name().to_string(), start_ns..(log.clock)());
            log.copies.push(LoggedCopy {
                device,
                direction,
                bytes: bytes as u64,
                times_ns,
            });
        }
    });
    outcome
}
