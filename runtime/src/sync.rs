//! Locking. No mutex of this crate is held while solving, compiling or copying: slow work that must not be done
//! twice claims its key in a [`SingleFlight`], which delays only those who want the very same work.

use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};

/// A panic in an embedder's closure leaves the engine's own data whole, so a poisoned lock is taken as it is.
#[inline]
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Lets one thread at a time work on each key.
pub(crate) struct SingleFlight<K> {
    state: Mutex<State<K>>,
    released: Condvar,
}

struct State<K> {
    claimed: Vec<K>,
    /// Counted so that a release with no waiter makes no system call.
    waiters: usize,
}

/// Releases its key when it is dropped.
#[must_use]
pub(crate) struct Claim<'a, K: PartialEq> {
    flight: &'a SingleFlight<K>,
    key: K,
}

impl<K> Default for SingleFlight<K> {
    fn default() -> Self {
        let state = State {
            claimed: Vec::new(),
            waiters: 0,
        };
        Self {
            state: Mutex::new(state),
            released: Condvar::new(),
        }
    }
}

impl<K: Clone + PartialEq> SingleFlight<K> {
    /// Waits until no other thread has the key.
    pub fn claim(&self, key: K) -> Claim<'_, K> {
        let mut state = lock(&self.state);
        while state.claimed.contains(&key) {
            state.waiters += 1;
            state = self.released.wait(state).unwrap_or_else(PoisonError::into_inner);
            state.waiters -= 1;
        }
        state.claimed.push(key.clone());
        Claim { flight: self, key }
    }

    /// `None` if another thread has the key.
    pub fn try_claim(&self, key: K) -> Option<Claim<'_, K>> {
        let mut state = lock(&self.state);
        if state.claimed.contains(&key) {
            return None;
        }
        state.claimed.push(key.clone());
        Some(Claim { flight: self, key })
    }

    pub fn claimed(&self) -> Vec<K> {
        lock(&self.state).claimed.clone()
    }
}

impl<K: PartialEq> Drop for Claim<'_, K> {
    fn drop(&mut self) {
        let mut state = lock(&self.flight.state);
        state.claimed.retain(|key| *key != self.key);
        if state.waiters > 0 {
            self.flight.released.notify_all();
        }
    }
}
