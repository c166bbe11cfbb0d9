//! Work as a provider counts it, before any machine's rates are applied.

/// Counted work of one kind. A candidate, or a set-up, is a short list of these.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Work {
    /// Names the [`Rates`](crate::Rates) that apply, such as `matmul`. Each provider has its own families.
    pub family: &'static str,
    /// Kernel launches or library calls.
    pub launches: u32,
    /// Arithmetic, in the family's own unit. The provider weights costly operations and idle lanes, so that the
    /// time is proportional to it.
    pub operations: f64,
    /// Bytes read and written in the device's memory.
    pub bytes: u64,
    /// Host threads that share the work; 1 on other devices.
    pub threads: u32,
    /// Bytes that the work itself brings from the host's memory, while it computes.
    pub uploaded_bytes: u64,
    /// Bytes that the work itself sends to the host's memory, while it computes.
    pub downloaded_bytes: u64,
    /// Whether the host waits for the device at the end.
    pub synchronizes: bool,
}

impl Work {
    /// One launch on one thread.
    pub fn new(family: &'static str, operations: f64, bytes: u64) -> Self {
        Self {
            family,
            launches: 1,
            operations,
            bytes,
            threads: 1,
            ..Self::default()
        }
    }

    /// The same work in this many launches.
    #[must_use]
    pub fn with_launches(self, launches: u32) -> Self {
        Self { launches, ..self }
    }

    /// The same work, shared between host threads.
    #[must_use]
    pub fn with_threads(self, threads: u32) -> Self {
        Self { threads, ..self }
    }
}
