//! Keeps a forked child away from its parent's engines, whose threads and device contexts it did not inherit.

use std::mem::ManuallyDrop;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use pyo3::prelude::*;

use crate::errors::ValueLostError;

/// How many forks lie between the first process and this one.
static GENERATION: AtomicU32 = AtomicU32::new(0);

/// Tells the module that this process is a new child.
#[pyfunction]
pub fn after_fork() {
    GENERATION.fetch_add(1, Relaxed);
}

/// A value that only the process that made it may use. A child leaks it, since dropping it could wait for a lock or a
/// thread of the parent's.
pub struct ProcessLocal<T> {
    value: ManuallyDrop<T>,
    generation: u32,
}

impl<T> ProcessLocal<T> {
    pub fn new(value: T) -> Self {
        Self {
            value: ManuallyDrop::new(value),
            generation: GENERATION.load(Relaxed),
        }
    }

    pub fn is_inherited(&self) -> bool {
        self.generation != GENERATION.load(Relaxed)
    }

    pub fn get(&self) -> PyResult<&T> {
        if self.is_inherited() {
            return Err(ValueLostError::new_err(
                "it belongs to the process that this one was forked from; make it again here, or use the `spawn` start method",
            ));
        }
        Ok(&self.value)
    }

    /// For reading that takes no lock and calls no driver.
    pub fn get_in_any_process(&self) -> &T {
        &self.value
    }
}

impl<T> Drop for ProcessLocal<T> {
    fn drop(&mut self) {
        if !self.is_inherited() {
            // SAFETY: it is dropped once, and not used again.
            unsafe { ManuallyDrop::drop(&mut self.value) };
        }
    }
}
