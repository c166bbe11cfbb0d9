//! A job, the slot in which workers find it, and the join guard that keeps its borrows alive.

use std::any::Any;
use std::panic::{self, AssertUnwindSafe};
use std::sync::PoisonError;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::time::Duration;

use super::sync::{AtomicUsize, Mutex, SpinWait, UnsafeCell, thread};

pub const MAX_THREADS: usize = 1 << 12;

/// A caller that has waited this long for a worker's last task sleeps between polls, to free its core.
const JOIN_SPIN: Duration = Duration::from_millis(2);
const JOIN_SLEEP: Duration = Duration::from_micros(100);

/// Takes the index of the task and that of the thread that runs it. The caller is thread 0.
pub type Task<'a> = dyn Fn(usize, usize) + Sync + 'a;

/// Tasks `0..tasks`, for the threads `0..threads`.
#[derive(Clone, Copy)]
pub struct Job<'a> {
    pub task: &'a Task<'a>,
    pub tasks: usize,
    pub threads: usize,
    pub kind: JobKind,
}

impl Job<'_> {
    pub fn run_alone(&self) {
        for index in 0..self.tasks {
            (self.task)(index, 0);
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum JobKind {
    /// One region of a call. More regions follow until the call ends.
    Region,
    /// A staged copy. Copies come in bursts.
    Copy,
    /// Tasks that may take long, or post jobs of their own.
    Long,
}

/// Keeps a value on cache lines of its own.
#[derive(Default)]
#[repr(align(128))]
pub struct CachePadded<T>(pub T);

/// Holds one caller's job at a time. Slots are reused, so posting a job allocates nothing.
#[repr(align(128))]
pub struct JobSlot {
    /// From the lowest bit: three flags, the job's threads, and the number of workers inside the slot.
    state: AtomicUsize,
    contents: UnsafeCell<Option<Job<'static>>>,
    /// How many tasks of each thread's share are claimed.
    claimed: Box<[CachePadded<AtomicUsize>]>,
    /// The first panic of a task on a worker.
    panic: Mutex<Option<Box<dyn Any + Send>>>,
}

/// A caller owns the slot.
const RESERVED: usize = 1;
/// Workers may join the job.
const OPEN: usize = 2;
/// `panic` holds a payload.
const PANICKED: usize = 4;
const ONE_THREAD: usize = 8;
const ONE_WORKER: usize = 2 * MAX_THREADS * ONE_THREAD;

// SAFETY: only the caller that reserved the slot writes `contents`, before it opens the slot. A worker reads
// `contents` only if the slot was open when it entered, and the slot stays reserved until that worker has left.
unsafe impl Sync for JobSlot {}

fn wants(state: usize, worker: usize) -> bool {
    state & OPEN != 0 && worker < state % ONE_WORKER / ONE_THREAD
}

impl JobSlot {
    pub fn new(threads: usize) -> Self {
        Self {
            state: AtomicUsize::new(0),
            contents: UnsafeCell::new(None),
            claimed: (0..threads).map(|_| CachePadded::default()).collect(),
            panic: Mutex::new(None),
        }
    }

    /// Opens `job` to the workers, unless another caller has the slot.
    ///
    /// # Safety
    ///
    /// The guard must be dropped, not leaked: workers use the job's borrows until then.
    pub unsafe fn try_post<'a>(&'a self, job: Job<'a>) -> Option<JoinGuard<'a>> {
        let claimed = &self.claimed[..job.threads];
        if self.state.fetch_or(RESERVED, Acquire) & RESERVED != 0 {
            return None;
        }
        for share in claimed {
            share.0.store(0, Relaxed);
        }
        // SAFETY: the guard ends every use of the job within `'a`.
        let erased = unsafe { std::mem::transmute::<Job<'a>, Job<'static>>(job) };
        // SAFETY: this thread has reserved the slot, which is closed, and the last job's workers have left.
        self.contents
            .with_mut(|contents| unsafe { *contents = Some(erased) });
        self.state.fetch_add(OPEN + job.threads * ONE_THREAD, Release);
        Some(JoinGuard { slot: self, job })
    }

    /// Whether the slot seems to have an open job for this worker.
    pub fn wants(&self, worker: usize) -> bool {
        wants(self.state.load(Relaxed), worker)
    }

    /// Works on the slot's job, if it is still open to this worker, and returns its kind. `on_join` is called first.
    pub fn join(&self, worker: usize, on_join: impl FnOnce(&Job<'_>)) -> Option<JobKind> {
        let state = self.state.fetch_add(ONE_WORKER, Acquire);
        let _leave = LeaveGuard(self);
        if !wants(state, worker) {
            return None;
        }
        // SAFETY: the slot was open, so its caller leaves the job alone until this worker has left.
        let job = self.contents.with(|contents| unsafe { *contents })?;
        on_join(&job);
        // The panic belongs to the caller. Left to unwind into rayon, it would abort the process.
        if let Err(payload) = panic::catch_unwind(AssertUnwindSafe(|| self.run_tasks(&job, worker))) {
            let mut first = self.panic.lock().unwrap_or_else(PoisonError::into_inner);
            first.get_or_insert(payload);
            self.state.fetch_or(PANICKED, Relaxed);
        }
        // No task is left that needs another worker.
        self.state.fetch_and(!OPEN, Relaxed);
        Some(job.kind)
    }

    /// Runs unclaimed tasks until there are none. A thread begins with its own share, whose data it may still have in
    /// cache from the last region, and then steals from the others.
    fn run_tasks(&self, job: &Job<'_>, thread: usize) {
        for share in (thread..job.threads).chain(0..thread) {
            let start = job.tasks * share / job.threads;
            let end = job.tasks * (share + 1) / job.threads;
            let claimed = &self.claimed[share].0;
            while start + claimed.load(Relaxed) < end {
                let index = start + claimed.fetch_add(1, Relaxed);
                if index < end {
                    (job.task)(index, thread);
                }
            }
        }
    }
}

/// Counts a worker out of a slot, however it leaves.
struct LeaveGuard<'a>(&'a JobSlot);

impl Drop for LeaveGuard<'_> {
    fn drop(&mut self) {
        self.0.state.fetch_sub(ONE_WORKER, Release);
    }
}

/// A posted job. Dropping the guard closes the job, waits for the workers inside it, and resumes a worker's panic.
pub struct JoinGuard<'a> {
    slot: &'a JobSlot,
    job: Job<'a>,
}

impl JoinGuard<'_> {
    /// Runs, on the caller, every task that no worker has claimed.
    pub fn run_tasks(&self) {
        self.slot.run_tasks(&self.job, 0);
    }
}

impl Drop for JoinGuard<'_> {
    fn drop(&mut self) {
        let slot = self.slot;
        let mut state = slot.state.fetch_and(!OPEN, AcqRel);
        let mut wait = SpinWait::default();
        while state >= ONE_WORKER {
            if wait.spin().is_some_and(|waited| waited >= JOIN_SPIN) {
                thread::sleep(JOIN_SLEEP);
            }
            state = slot.state.load(Acquire);
        }
        let payload = if state & PANICKED == 0 {
            None
        } else {
            slot.panic.lock().unwrap_or_else(PoisonError::into_inner).take()
        };
        // A late worker may be counting itself in and out, so its bits are kept.
        slot.state.fetch_sub((state % ONE_WORKER) & !OPEN, Release);
        if let Some(payload) = payload
            && !std::thread::panicking()
        {
            panic::resume_unwind(payload);
        }
    }
}
