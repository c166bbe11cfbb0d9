//! Sharing one region's tasks between the calling thread and helpers from a rayon pool.
//!
//! Handing a job to a pool costs tens of microseconds, and a model has hundreds of regions. So a helper, once called,
//! keeps watching the board for the next job. The caller always takes part and takes over the share of any helper
//! that does not come, so a busy pool, or a caller that is itself in the pool, only makes the work less parallel.

use std::cell::UnsafeCell;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, OnceLock};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use rayon::{ThreadPool, ThreadPoolBuilder};

/// The callers that can have help at the same time. Others work alone.
const NOTICES: usize = 8;
/// How long a helper waits for the next region of a call.
const PATIENCE_IN_CALL: Duration = Duration::from_millis(2);
/// How long a helper from our own pool waits for the next call: about what it costs to sleep and be woken.
const PATIENCE_BETWEEN_CALLS: Duration = Duration::from_micros(100);

/// Takes a task's number and the seat of the thread that runs it. The caller has seat 0.
type Task<'a> = dyn Fn(usize, usize) + Sync + 'a;

pub(super) struct Team {
    threads: usize,
    /// Whether others use the pool too.
    shares_pool: bool,
    pool: OnceLock<Option<Arc<ThreadPool>>>,
    board: OnceLock<Option<Arc<Board>>>,
}

struct Board {
    pool: Arc<ThreadPool>,
    /// In a pool that nobody else uses, helpers keep their threads and park, so that calling them back allocates nothing.
    owns_pool: bool,
    notices: [Notice; NOTICES],
    seats: Box<[Padded<Seat>]>,
    in_call: Padded<AtomicBool>,
    closed: AtomicBool,
}

#[derive(Default)]
struct Seat {
    is_taken: AtomicBool,
    parked: OnceLock<Thread>,
}

#[derive(Default)]
#[repr(align(128))]
struct Padded<T>(T);

#[repr(align(128))]
struct Notice {
    /// [`OWNED`], [`OPEN`], the seats wanted, and the number of visitors.
    state: AtomicUsize,
    job: UnsafeCell<Option<Job>>,
    /// How many tasks of each seat's share are claimed. A thread begins with its own, whose data it may have cached.
    claimed: Box<[Padded<AtomicUsize>]>,
}

const OWNED: usize = 1;
const OPEN: usize = 2;
const SEAT: usize = 4;
const MOST_THREADS: usize = 1 << 12;
const VISITOR: usize = 2 * MOST_THREADS * SEAT;

#[derive(Clone, Copy)]
struct Job {
    task: &'static Task<'static>,
    tasks: usize,
    seats: usize,
}

// SAFETY: only the owner writes `job`, while the notice is not open, and visitors read it only if it was open.
unsafe impl Sync for Notice {}

impl Team {
    /// Starts no thread.
    pub fn new(threads: usize, borrowed_pool: Option<Arc<ThreadPool>>, lends_pool: bool) -> Self {
        Self {
            threads: threads.clamp(1, MOST_THREADS),
            shares_pool: lends_pool || borrowed_pool.is_some(),
            pool: borrowed_pool
                .map(|pool| OnceLock::from(Some(pool)))
                .unwrap_or_default(),
            board: OnceLock::new(),
        }
    }

    /// The pool, if others may use it.
    pub fn shared_pool(&self) -> Option<Arc<ThreadPool>> {
        (self.shares_pool && self.threads > 1).then(|| self.pool())?
    }

    fn pool(&self) -> Option<Arc<ThreadPool>> {
        let start = || {
            let builder = ThreadPoolBuilder::new().thread_name(|index| format!("placewise-{index}"));
            let built = builder.num_threads(self.threads - 1).build();
            built
                .inspect_err(|error| tracing::warn!(%error, "no threads could be started"))
                .ok()
                .map(Arc::new)
        };
        self.pool.get_or_init(start).clone()
    }

    pub fn threads(&self) -> usize {
        self.threads
    }

    pub fn has_started(&self) -> bool {
        self.board.get().is_some()
    }

    /// Runs each task once, on threads whose seats are below `seats`.
    pub fn share(&self, seats: usize, tasks: usize, task: &Task<'_>) {
        let seats = seats.min(self.threads).min(tasks);
        let board = if seats > 1 {
            self.board.get_or_init(|| self.start()).as_ref()
        } else {
            None
        };
        let Some((board, notice)) = board.and_then(|board| Some((board, board.take_notice()?))) else {
            return (0..tasks).for_each(|index| task(index, 0));
        };
        // SAFETY: `Posted` waits for every visitor before the borrow ends, even in a panic.
        let task = unsafe { std::mem::transmute::<&Task<'_>, &Task<'static>>(task) };
        let job = Job { task, tasks, seats };
        let _posted = Posted::new(notice, job);
        if !board.in_call.0.load(Relaxed) {
            board.in_call.0.store(true, Relaxed);
        }
        board.work(notice, job, 0);
    }

    /// Tells the helpers that no more regions are coming for now.
    pub fn rest(&self) {
        if let Some(Some(board)) = self.board.get() {
            board.in_call.0.store(false, Relaxed);
        }
    }

    fn start(&self) -> Option<Arc<Board>> {
        let notice = |_| Notice {
            state: AtomicUsize::new(0),
            job: UnsafeCell::new(None),
            claimed: (0..self.threads).map(|_| Padded::default()).collect(),
        };
        Some(Arc::new(Board {
            pool: self.pool()?,
            owns_pool: !self.shares_pool,
            notices: std::array::from_fn(notice),
            seats: (0..self.threads).map(|_| Padded::default()).collect(),
            in_call: Padded::default(),
            closed: AtomicBool::new(false),
        }))
    }
}

impl Drop for Team {
    fn drop(&mut self) {
        if let Some(Some(board)) = self.board.get() {
            board.closed.store(true, SeqCst);
            std::sync::atomic::fence(SeqCst);
            board
                .seats
                .iter()
                .filter_map(|seat| seat.0.parked.get())
                .for_each(Thread::unpark);
        }
    }
}

/// An open notice. Dropping it closes the notice and waits for the visitors to leave.
struct Posted<'a>(&'a Notice, usize);

impl<'a> Posted<'a> {
    fn new(notice: &'a Notice, job: Job) -> Self {
        notice.claimed[..job.seats]
            .iter()
            .for_each(|claimed| claimed.0.store(0, Relaxed));
        // SAFETY: this thread owns the notice, which is not open, and the last job's visitors have left.
        unsafe { *notice.job.get() = Some(job) };
        notice.state.fetch_add(OPEN + job.seats * SEAT, SeqCst);
        Self(notice, job.seats)
    }
}

impl Drop for Posted<'_> {
    fn drop(&mut self) {
        self.0.state.fetch_and(!OPEN, AcqRel);
        let mut spins = 0;
        while self.0.state.load(Acquire) >= VISITOR {
            relax(&mut spins);
        }
        self.0.state.fetch_sub(OWNED + self.1 * SEAT, Release);
    }
}

/// Spins, and now and then offers the processor to others, in case the awaited thread needs it. True when it did.
fn relax(spins: &mut u32) -> bool {
    *spins = spins.wrapping_add(1);
    let yields = spins.is_multiple_of(512);
    if yields {
        thread::yield_now()
    } else {
        std::hint::spin_loop()
    }
    yields
}

fn wants(state: usize, seat: usize) -> bool {
    state & OPEN != 0 && seat < state % VISITOR / SEAT
}

impl Board {
    fn take_notice(&self) -> Option<&Notice> {
        self.notices
            .iter()
            .find(|notice| notice.state.fetch_or(OWNED, Acquire) & OWNED == 0)
    }

    fn work(self: &Arc<Self>, notice: &Notice, Job { task, tasks, seats }: Job, seat: usize) {
        // Each thread calls a few others, so that no one of them pays for waking all.
        (3 * seat + 1..seats.min(3 * seat + 4)).for_each(|other| self.call(other));
        for share in (seat..seats).chain(0..seat) {
            let (start, end) = (tasks * share / seats, tasks * (share + 1) / seats);
            let claimed = &notice.claimed[share].0;
            while start + claimed.load(Relaxed) < end {
                let index = start + claimed.fetch_add(1, Relaxed);
                if index < end {
                    task(index, seat);
                }
            }
        }
    }

    fn call(self: &Arc<Self>, seat: usize) {
        let Seat { is_taken, parked } = &self.seats[seat].0;
        if is_taken.load(SeqCst) || is_taken.swap(true, SeqCst) {
            return;
        }
        if let Some(thread) = parked.get() {
            thread.unpark();
        } else {
            let board = self.clone();
            self.pool.spawn(move || board.help(seat));
        }
    }

    fn help(self: &Arc<Self>, seat: usize) {
        let Seat { is_taken, parked } = &self.seats[seat].0;
        if self.owns_pool {
            parked.get_or_init(thread::current);
        }
        while !self.closed.load(SeqCst) {
            self.watch(seat);
            is_taken.store(false, SeqCst);
            // A job posted just now may have seen the seat as taken.
            let is_wanted = self
                .notices
                .iter()
                .any(|notice| wants(notice.state.load(SeqCst), seat));
            if is_wanted && !is_taken.swap(true, SeqCst) {
                continue;
            }
            if !self.owns_pool {
                return;
            }
            while !is_taken.load(SeqCst) && !self.closed.load(SeqCst) {
                thread::park();
            }
        }
    }

    /// Works on each job that is posted, until none has come for a while.
    fn watch(self: &Arc<Self>, seat: usize) {
        let between_calls = if self.owns_pool {
            PATIENCE_BETWEEN_CALLS
        } else {
            Duration::ZERO
        };
        let (mut spins, mut idle_since) = (0, None);
        loop {
            if let Some(notice) = self
                .notices
                .iter()
                .find(|notice| wants(notice.state.load(Relaxed), seat))
            {
                self.visit(notice, seat);
                (spins, idle_since) = (0, None);
            } else if relax(&mut spins) {
                let patience = if self.in_call.0.load(Relaxed) {
                    PATIENCE_IN_CALL
                } else {
                    between_calls
                };
                if idle_since.get_or_insert_with(Instant::now).elapsed() >= patience {
                    return;
                }
            }
        }
    }

    fn visit(self: &Arc<Self>, notice: &Notice, seat: usize) {
        if wants(notice.state.fetch_add(VISITOR, Acquire), seat) {
            // SAFETY: the notice was open, and its owner leaves the job alone until this visitor has gone.
            if let Some(job) = unsafe { *notice.job.get() } {
                self.work(notice, job, seat);
            }
            // Every task is claimed, so nobody else need come.
            notice.state.fetch_and(!OPEN, Relaxed);
        }
        notice.state.fetch_sub(VISITOR, Release);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn assert_each_task_runs_once(team: &Team) {
        for tasks in 0..60 {
            let runs: Vec<_> = (0..tasks).map(|_| AtomicUsize::new(0)).collect();
            let seated: Vec<_> = (0..3).map(|_| AtomicBool::new(false)).collect();
            team.share(3, tasks, &|index, seat| {
                assert!(!seated[seat].swap(true, SeqCst), "two threads have one seat");
                runs[index].fetch_add(1, Relaxed);
                seated[seat].store(false, SeqCst);
            });
            assert!(runs.iter().all(|count| count.load(Relaxed) == 1));
        }
        team.rest();
    }

    #[test]
    fn more_callers_than_notices_each_get_their_tasks_run_once() {
        let team = Team::new(4, None, false);
        thread::scope(|scope| (0..12).for_each(|_| drop(scope.spawn(|| assert_each_task_runs_once(&team)))));
    }

    #[test]
    fn callers_that_fill_their_own_pool_do_not_wait_for_it() {
        let pool = Arc::new(ThreadPoolBuilder::new().num_threads(2).build().unwrap());
        let team = Team::new(3, Some(pool.clone()), false);
        pool.broadcast(|_| assert_each_task_runs_once(&team));
    }

    #[test]
    fn work_for_one_seat_starts_no_thread() {
        let team = Team::new(4, None, false);
        team.share(1, 10, &|_, seat| assert_eq!(seat, 0));
        assert!(!team.has_started());
    }

    #[test]
    fn a_helper_comes_leaves_when_idle_and_comes_again() {
        let team = Team::new(2, None, false);
        for _ in 0..2 {
            let both = std::sync::Barrier::new(2);
            team.share(2, 2, &|_, _| _ = both.wait());
            team.rest();
            let seat = &team.board.get().unwrap().as_ref().unwrap().seats[1].0;
            while seat.is_taken.load(SeqCst) {
                thread::sleep(Duration::from_millis(1));
            }
        }
    }
}
