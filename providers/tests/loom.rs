//! The thread pool's own source under loom, which tries the interleavings and the stale reads that the memory model
//! allows.
//!
//! `cargo test -p placewise-providers --features loom --test loom`. `LOOM_MAX_PREEMPTIONS` widens the search.

#[path = "../src/threads/job.rs"]
#[allow(dead_code)]
mod job;
#[path = "../src/threads/workers.rs"]
#[allow(dead_code)]
mod workers;

/// In place of `src/threads/sync.rs`.
mod sync {
    use std::time::Duration;

    pub use loom::cell::UnsafeCell;
    pub use loom::sync::atomic::{AtomicBool, AtomicUsize, fence};
    pub use loom::sync::{Arc, Mutex};

    /// Two callers then contend for the slot.
    pub const JOB_SLOTS: usize = 1;

    pub mod thread {
        pub use loom::thread::{Thread, current, park};

        pub fn sleep(_: std::time::Duration) {}
    }

    pub struct Spawner;

    impl Spawner {
        pub fn spawn(&self, work: impl FnOnce() + 'static) {
            loom::thread::spawn(work);
        }
    }

    /// Every wait is at once too long, so that workers go to sleep at each chance.
    #[derive(Default)]
    pub struct SpinWait(());

    impl SpinWait {
        pub fn spin(&mut self) -> Option<Duration> {
            loom::thread::yield_now();
            Some(Duration::MAX)
        }
    }
}

use std::panic::{self, AssertUnwindSafe};

use job::{Job, JobKind, Task};
use loom::sync::Notify;
use sync::{Arc, Spawner, UnsafeCell};
use workers::{WhenIdle, Workers};

/// Checks `test` with both kinds of pool. Loom fails if a worker is left parked after the shutdown.
fn model(threads: usize, preemptions: usize, test: fn(&Arc<Workers>)) {
    for when_idle in [WhenIdle::Park, WhenIdle::Exit] {
        let mut builder = loom::model::Builder::new();
        builder.preemption_bound.get_or_insert(preemptions);
        builder.check(move || {
            let workers = Arc::new(Workers::new(threads, Spawner, when_idle));
            test(&workers);
            workers.shut_down();
        });
    }
}

fn job<'a>(kind: JobKind, threads: usize, task: &'a Task<'a>) -> Job<'a> {
    Job {
        task,
        tasks: threads,
        threads,
        kind,
    }
}

/// Plain memory, on which loom reports any two accesses that the pool fails to order.
struct Counter(UnsafeCell<usize>);

// SAFETY: loom runs one thread at a time, and panics before an access that would race.
unsafe impl Sync for Counter {}

impl Counter {
    fn increment(&self) -> usize {
        // SAFETY: as above.
        self.0.with_mut(|count| unsafe {
            *count += 1;
            *count
        })
    }
}

fn assert_each_task_runs_once(workers: &Arc<Workers>, threads: usize) {
    let runs: Vec<_> = (0..threads).map(|_| Counter(UnsafeCell::new(0))).collect();
    let task = |index: usize, _| _ = runs[index].increment();
    Workers::run(workers, job(JobKind::Region, threads, &task));
    for count in &runs {
        assert_eq!(count.increment(), 2);
    }
}

/// Returns only if worker 1 joins, so a lost wake-up is a deadlock.
fn wait_for_worker(workers: &Arc<Workers>, then: fn()) {
    let joined = Notify::new();
    let has_joined = std::sync::atomic::AtomicBool::new(false);
    let task = |_, _| {
        has_joined.store(true, std::sync::atomic::Ordering::Relaxed);
        joined.notify();
        then();
    };
    let one_task = Job {
        tasks: 1,
        ..job(JobKind::Copy, 2, &task)
    };
    Workers::scope(workers, one_task, |_| {
        while !has_joined.load(std::sync::atomic::Ordering::Relaxed) {
            joined.wait();
        }
    });
}

#[test]
fn jobs_that_reuse_a_slot_run_each_task_once() {
    model(2, 2, |workers| {
        assert_each_task_runs_once(workers, 2);
        assert_each_task_runs_once(workers, 2);
    });
}

#[test]
fn two_workers_run_each_task_once() {
    model(3, 1, |workers| assert_each_task_runs_once(workers, 3));
}

#[test]
fn two_callers_share_a_slot_and_a_worker() {
    model(2, 1, |workers| {
        let others = workers.clone();
        let other = loom::thread::spawn(move || assert_each_task_runs_once(&others, 2));
        assert_each_task_runs_once(workers, 2);
        other.join().unwrap();
    });
}

#[test]
fn a_worker_that_is_going_to_sleep_misses_no_job() {
    model(2, 2, |workers| {
        wait_for_worker(workers, || ());
        wait_for_worker(workers, || ());
    });
}

#[test]
fn a_workers_panic_reaches_its_own_caller_only() {
    model(2, 1, |workers| {
        let panics = || wait_for_worker(workers, || panic::resume_unwind(Box::new(7)));
        let payload = panic::catch_unwind(AssertUnwindSafe(panics)).unwrap_err();
        assert_eq!(payload.downcast_ref(), Some(&7));
        assert_each_task_runs_once(workers, 2);
    });
}
