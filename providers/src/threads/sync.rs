//! All that the pool takes from `std` and rayon. `tests/loom.rs` puts loom's versions in place of this module.

pub use std::sync::atomic::{AtomicBool, AtomicUsize, fence};
pub use std::sync::{Arc, Mutex};
pub use std::thread;
use std::time::{Duration, Instant};

/// The callers that can have workers at the same time. Further callers work alone.
pub const JOB_SLOTS: usize = 8;

/// Where workers get their threads.
pub type Spawner = Arc<rayon::ThreadPool>;

/// `std`'s cell with the interface of loom's.
pub struct UnsafeCell<T>(std::cell::UnsafeCell<T>);

impl<T> UnsafeCell<T> {
    pub fn new(value: T) -> Self {
        Self(std::cell::UnsafeCell::new(value))
    }

    pub fn with<R>(&self, read: impl FnOnce(*const T) -> R) -> R {
        read(self.0.get())
    }

    pub fn with_mut<R>(&self, write: impl FnOnce(*mut T) -> R) -> R {
        write(self.0.get())
    }
}

/// The state of one busy wait.
#[derive(Default)]
pub struct SpinWait {
    spins: u32,
    first_yield: Option<Instant>,
}

impl SpinWait {
    const SPINS_PER_YIELD: u32 = 512;

    /// Spins once. Now and then it yields instead, in case the awaited thread needs this core, and then returns how
    /// long the wait has lasted.
    pub fn spin(&mut self) -> Option<Duration> {
        self.spins = self.spins.wrapping_add(1);
        if !self.spins.is_multiple_of(Self::SPINS_PER_YIELD) {
            std::hint::spin_loop();
            return None;
        }
        thread::yield_now();
        Some(self.first_yield.get_or_insert_with(Instant::now).elapsed())
    }
}
