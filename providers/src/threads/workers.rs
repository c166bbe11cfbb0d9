//! The workers: how they are woken, look for jobs and go back to sleep.

use std::sync::PoisonError;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::Duration;

use super::job::{CachePadded, Job, JobKind, JobSlot, JoinGuard};
use super::sync::{Arc, AtomicBool, JOB_SLOTS, Mutex, Spawner, SpinWait, fence, thread};

/// How long a worker spins for the next region of a call.
const SPIN_IN_CALL: Duration = Duration::from_millis(2);
/// How long a worker spins for the next call: about what it costs to sleep and be woken.
const SPIN_BETWEEN_CALLS: Duration = Duration::from_micros(100);
/// How long a worker spins for the next copy of a burst.
const SPIN_AFTER_COPY: Duration = Duration::from_micros(300);

/// Threads form a tree in which each wakes this many others, so that the caller does not pay for waking all.
const FAN_OUT: usize = 3;

/// What a worker does when it has spun in vain.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WhenIdle {
    /// Parks its thread, so that waking it again allocates nothing.
    Park,
    /// Gives its thread back to an embedder's rayon pool, as soon as no call is running.
    Exit,
}

pub struct Workers {
    spawner: Spawner,
    when_idle: WhenIdle,
    slots: [JobSlot; JOB_SLOTS],
    /// By thread index. Index 0 is a job's caller, so that entry is unused.
    states: Box<[CachePadded<WorkerState>]>,
    in_call: CachePadded<AtomicBool>,
    is_shut_down: AtomicBool,
}

#[derive(Default)]
struct WorkerState {
    /// Whoever sets this must unpark or spawn the worker, so each index has at most one thread.
    is_awake: AtomicBool,
    /// The worker is in a job that may last, so it will not wake its children for another.
    is_occupied: AtomicBool,
    /// The thread of a worker that parks, once it has one.
    thread: Mutex<Option<thread::Thread>>,
}

impl Workers {
    /// Spawns no worker until a job needs it. `threads` counts the caller.
    pub fn new(threads: usize, spawner: Spawner, when_idle: WhenIdle) -> Self {
        Self {
            spawner,
            when_idle,
            slots: std::array::from_fn(|_| JobSlot::new(threads)),
            states: (0..threads).map(|_| CachePadded::default()).collect(),
            in_call: CachePadded::default(),
            is_shut_down: AtomicBool::new(false),
        }
    }

    /// Runs every task of `job`, on this thread and on the workers that come.
    pub fn run(this: &Arc<Self>, job: Job<'_>) {
        Self::scope(this, job, |guard| match guard {
            Some(guard) => guard.run_tasks(),
            None => job.run_alone(),
        });
    }

    /// Opens `job` to the workers while `caller` runs, and returns once they have left it. With every slot taken,
    /// `caller` gets no guard and no worker comes.
    pub fn scope<R>(this: &Arc<Self>, job: Job<'_>, caller: impl FnOnce(Option<&JoinGuard<'_>>) -> R) -> R {
        // SAFETY: the guard is a local that is only lent out, so it is dropped, even in a panic.
        let guard = this.slots.iter().find_map(|slot| unsafe { slot.try_post(job) });
        if guard.is_some() {
            // Most regions find the flag set, and a store would take its cache line from the spinning workers.
            if job.kind == JobKind::Region && !this.in_call.0.load(Relaxed) {
                this.in_call.0.store(true, Relaxed);
            }
            Self::wake_children(this, 0, job.threads);
        }
        caller(guard.as_ref())
    }

    pub fn end_call(&self) {
        self.in_call.0.store(false, Relaxed);
    }

    /// Makes every worker exit once it is idle.
    pub fn shut_down(&self) {
        self.is_shut_down.store(true, Relaxed);
        // A worker that registers its thread after this lock sees the flag.
        for state in &self.states {
            state.0.unpark();
        }
    }

    fn wake_children(this: &Arc<Self>, parent: usize, threads: usize) {
        let first = FAN_OUT * parent + 1;
        if first >= threads {
            return;
        }
        // With the fence in `work`: either this thread sees the child asleep, or the child sees the job.
        fence(SeqCst);
        for child in first..threads.min(first + FAN_OUT) {
            let state = &this.states[child].0;
            if state.is_occupied.load(Relaxed) {
                Self::wake_children(this, child, threads);
            } else if !state.is_awake.load(Relaxed) && !state.is_awake.swap(true, SeqCst) && !state.unpark() {
                let workers = this.clone();
                this.spawner.spawn(move || Self::work(&workers, child));
            }
        }
    }

    /// A worker's life.
    fn work(this: &Arc<Self>, worker: usize) {
        let state = &this.states[worker].0;
        if this.when_idle == WhenIdle::Park {
            *state.thread.lock().unwrap_or_else(PoisonError::into_inner) = Some(thread::current());
        }
        while !this.is_shut_down.load(Relaxed) {
            Self::run_jobs(this, worker);
            state.is_awake.store(false, SeqCst);
            fence(SeqCst);
            // The caller of a job posted just now may have seen this worker awake, and so not woken it.
            if this.slot_for(worker).is_some() && !state.is_awake.swap(true, SeqCst) {
                continue;
            }
            if this.when_idle == WhenIdle::Exit {
                return;
            }
            while !state.is_awake.load(SeqCst) && !this.is_shut_down.load(Relaxed) {
                thread::park();
            }
        }
    }

    /// Joins each job that is posted, until none has come for a while.
    fn run_jobs(this: &Arc<Self>, worker: usize) {
        let is_occupied = &this.states[worker].0.is_occupied;
        let mut wait = SpinWait::default();
        let mut last_job = None;
        loop {
            if let Some(slot) = this.slot_for(worker) {
                last_job = slot.join(worker, |job| {
                    if job.kind != JobKind::Region {
                        is_occupied.store(true, Relaxed);
                    }
                    Self::wake_children(this, worker, job.threads);
                });
                if last_job.is_some_and(|kind| kind != JobKind::Region) {
                    is_occupied.store(false, Relaxed);
                }
                wait = SpinWait::default();
            } else if wait
                .spin()
                .is_some_and(|waited| waited >= this.spin_limit(last_job))
            {
                return;
            }
        }
    }

    fn slot_for(&self, worker: usize) -> Option<&JobSlot> {
        self.slots.iter().find(|slot| slot.wants(worker))
    }

    fn spin_limit(&self, last_job: Option<JobKind>) -> Duration {
        if self.in_call.0.load(Relaxed) {
            SPIN_IN_CALL
        } else if self.when_idle == WhenIdle::Exit {
            Duration::ZERO
        } else if last_job == Some(JobKind::Copy) {
            SPIN_AFTER_COPY
        } else {
            SPIN_BETWEEN_CALLS
        }
    }

    #[cfg(test)]
    pub fn is_awake(&self, worker: usize) -> bool {
        self.states[worker].0.is_awake.load(SeqCst)
    }
}

impl WorkerState {
    /// False if the worker has no thread.
    fn unpark(&self) -> bool {
        let thread = self.thread.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(thread) = &*thread {
            thread.unpark();
        }
        thread.is_some()
    }
}
