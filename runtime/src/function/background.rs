//! Prepares better plans on another thread, which lives only while there are some to prepare.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, Weak};
use std::thread::JoinHandle;

use super::compiled::Compiled;
use super::entry::Entry;
use crate::lock;

#[derive(Default)]
pub(super) struct Background(Mutex<State>);

#[derive(Default)]
struct State {
    waiting: VecDeque<Weak<Entry>>,
    worker: Option<JoinHandle<()>>,
    is_working: bool,
}

impl Background {
    pub fn is_idle(&self) -> bool {
        !lock(&self.0).is_working
    }

    /// Drops the work that is waiting, and waits for that which has begun: a driver must not be loading while the
    /// process ends.
    pub fn stop(&self) {
        let worker = {
            let mut state = lock(&self.0);
            state.waiting.clear();
            state.worker.take()
        };
        drop(worker.map(JoinHandle::join));
    }

    fn next(&self) -> Option<Arc<Entry>> {
        let mut state = lock(&self.0);
        let next = std::iter::from_fn(|| state.waiting.pop_front()).find_map(|entry| entry.upgrade());
        state.is_working = next.is_some();
        next
    }
}

impl Compiled {
    pub(super) fn improve_later(self: &Arc<Self>, entry: &Arc<Entry>) {
        let mut state = lock(&self.background.0);
        state.waiting.retain(|entry| entry.strong_count() > 0);
        state.waiting.push_back(Arc::downgrade(entry));
        if state.is_working {
            return;
        }
        let compiled = self.clone();
        let work = move || {
            std::iter::from_fn(|| compiled.background.next())
                .for_each(|entry| compiled.improve(&entry, false))
        };
        state.worker = std::thread::Builder::new()
            .name("placewise-prepare".into())
            .spawn(work)
            .ok();
        state.is_working = state.worker.is_some();
        if !state.is_working {
            state.waiting.clear();
            drop(state);
            self.improve(entry, false);
        }
    }
}
