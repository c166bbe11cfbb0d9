//! Lets Ctrl-C end work that runs with the GIL released.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Instant;

use pyo3::prelude::*;

/// Taking the GIL can mean waiting 5 ms for another thread, so it is done rarely.
const POLL_INTERVAL_MS: u64 = 100;

/// Runs Python's signal handlers now and then, and keeps the exception that one raises.
pub struct Signals {
    started: Instant,
    next_poll_ms: AtomicU64,
    raised: OnceLock<PyErr>,
}

impl Signals {
    pub fn new() -> Self {
        Self {
            started: Instant::now(),
            next_poll_ms: AtomicU64::new(POLL_INTERVAL_MS),
            raised: OnceLock::new(),
        }
    }

    pub fn should_stop(&self) -> bool {
        let elapsed_ms = self.started.elapsed().as_millis() as u64;
        if elapsed_ms >= self.next_poll_ms.load(Relaxed) {
            self.next_poll_ms.store(elapsed_ms + POLL_INTERVAL_MS, Relaxed);
            if let Some(Err(error)) = Python::try_attach(|py| self.poll(py)) {
                _ = self.raised.set(error);
            }
        }
        self.raised.get().is_some()
    }

    fn poll(&self, py: Python<'_>) -> PyResult<()> {
        py.check_signals()?;
        let threading = py.import("threading")?;
        let main_thread = threading.call_method0("main_thread")?.getattr("ident")?;
        // Handlers run on the main thread alone.
        if !threading.call_method0("get_ident")?.eq(main_thread)? {
            self.next_poll_ms.store(u64::MAX, Relaxed);
        }
        Ok(())
    }

    /// Raises what a handler raised, such as `KeyboardInterrupt`.
    pub fn finish(self) -> PyResult<()> {
        self.raised.into_inner().map_or(Ok(()), Err)
    }
}
