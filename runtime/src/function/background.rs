//! Does slow work for cached plans on another thread, which lives only while there is some to do.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, Weak};
use std::thread::{self, JoinHandle};

use super::cache::CachedPlan;
use super::compiled::CompiledFunction;
use super::feedback::{Patience, improve};
use super::tuning::prepare_rivals;
use crate::sync::lock;

#[derive(Clone, Copy)]
pub(super) enum Job {
    Replan,
    PrepareRivals,
}

#[derive(Default)]
pub(super) struct Background(Mutex<State>);

#[derive(Default)]
struct State {
    waiting: VecDeque<(Weak<CachedPlan>, Job)>,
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
        lock(&self.0).waiting.clear();
        self.wait();
    }

    /// Waits for the worker to end. The worker itself must not call this.
    pub fn wait(&self) {
        let worker = lock(&self.0).worker.take();
        if let Some(worker) = worker {
            _ = worker.join();
        }
    }

    /// The next job whose plan is still in use. With `None`, the worker must end.
    fn next(&self) -> Option<(Arc<CachedPlan>, Job)> {
        let mut state = lock(&self.0);
        while let Some((waiting, job)) = state.waiting.pop_front() {
            if let Some(plan) = waiting.upgrade() {
                return Some((plan, job));
            }
        }
        state.is_working = false;
        None
    }
}

/// Has a job done on the function's worker, or on this thread if none can be started.
pub(super) fn start(function: &Arc<CompiledFunction>, plan: &Arc<CachedPlan>, job: Job) {
    let mut state = lock(&function.background.0);
    state.waiting.retain(|(plan, _)| plan.strong_count() > 0);
    state.waiting.push_back((Arc::downgrade(plan), job));
    if state.is_working {
        return;
    }
    let shared = function.clone();
    let work = move || {
        while let Some((plan, job)) = shared.background.next() {
            run(&shared, &plan, job);
        }
    };
    state.worker = thread::Builder::new()
        .name("placewise-prepare".into())
        .spawn(work)
        .ok();
    state.is_working = state.worker.is_some();
    if !state.is_working {
        state.waiting.clear();
        drop(state);
        run(function, plan, job);
    }
}

fn run(function: &Arc<CompiledFunction>, plan: &Arc<CachedPlan>, job: Job) {
    match job {
        Job::Replan => improve(function, plan, Patience::Unlimited),
        Job::PrepareRivals => prepare_rivals(function, plan),
    }
}
