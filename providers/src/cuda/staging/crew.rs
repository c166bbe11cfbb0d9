//! Threads that help a caller with one job at a time, and sleep between jobs.
//!
//! A rayon scope would allocate for each job, and would wait for every helper to wake, which can take longer than
//! the copy does. Here the caller starts at once, and a helper that comes late finds nothing to do.

use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

/// Copies come in bursts, and waking a helper costs about this much.
const LINGER: Duration = Duration::from_micros(300);

type Job<'a> = &'a (dyn Fn() + Sync);

#[derive(Default)]
pub struct Crew {
    board: Arc<Board>,
    helpers: Vec<JoinHandle<()>>,
}

#[derive(Default)]
struct Board {
    notice: Mutex<Notice>,
    posted: Condvar,
    /// Counts the notices. It changes only under the lock.
    round: AtomicU64,
    /// The helpers that are inside the job. It rises only under the lock.
    working: AtomicUsize,
}

#[derive(Default)]
struct Notice {
    job: Option<Job<'static>>,
    /// The helpers that are still wanted.
    wanted: usize,
    is_dismissed: bool,
}

/// Takes the job down, and waits for the helpers that are inside it.
struct Withdrawal<'a>(&'a Board);

impl Drop for Withdrawal<'_> {
    fn drop(&mut self) {
        self.0.lock().job = None;
        while self.0.working.load(Ordering::Acquire) > 0 {
            thread::yield_now();
        }
    }
}

impl Crew {
    /// Runs `own` on this thread, and `job` on as many others as come meanwhile, up to `threads` in all.
    pub fn run<T>(&mut self, threads: usize, job: Job<'_>, own: impl FnOnce() -> T) -> T {
        if threads <= 1 {
            return own();
        }
        while self.helpers.len() < threads - 1 {
            let board = self.board.clone();
            // With no more threads to be had, the job is only slower.
            let Ok(helper) = thread::Builder::new()
                .name("placewise-copy".into())
                .spawn(move || board.help())
            else {
                break;
            };
            self.helpers.push(helper);
        }
        let _withdrawal = Withdrawal(&self.board);
        // SAFETY: the withdrawal ends every use of the job before this returns.
        let posted = unsafe { std::mem::transmute::<Job<'_>, Job<'static>>(job) };
        self.board.post(Notice {
            job: Some(posted),
            wanted: threads - 1,
            is_dismissed: false,
        });
        own()
    }
}

impl Drop for Crew {
    fn drop(&mut self) {
        self.board.post(Notice {
            is_dismissed: true,
            ..Notice::default()
        });
        self.helpers.drain(..).for_each(|helper| drop(helper.join()));
    }
}

impl Board {
    fn lock(&self) -> MutexGuard<'_, Notice> {
        self.notice.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn post(&self, notice: Notice) {
        let mut current = self.lock();
        *current = notice;
        self.round.fetch_add(1, Ordering::Relaxed);
        drop(current);
        self.posted.notify_all();
    }

    fn help(&self) {
        let mut seen = 0;
        loop {
            let is_old = || self.round.load(Ordering::Relaxed) == seen;
            let mut notice = self
                .posted
                .wait_while(self.lock(), |_| is_old())
                .unwrap_or_else(PoisonError::into_inner);
            seen = self.round.load(Ordering::Relaxed);
            if notice.is_dismissed {
                return;
            }
            let Some(job) = notice.job.filter(|_| notice.wanted > 0) else {
                continue;
            };
            notice.wanted -= 1;
            self.working.fetch_add(1, Ordering::Relaxed);
            drop(notice);
            job();
            self.working.fetch_sub(1, Ordering::Release);
            let ended = Instant::now();
            while self.round.load(Ordering::Relaxed) == seen && ended.elapsed() < LINGER {
                thread::yield_now();
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Barrier;

    use super::*;

    #[test]
    fn the_wanted_helpers_come_and_end_before_the_caller_goes_on() {
        let mut crew = Crew::default();
        for threads in [7, 1, 3, 7, 2] {
            let (barrier, ended) = (Barrier::new(threads), AtomicUsize::new(0));
            let job = || {
                barrier.wait();
                ended.fetch_add(1, Ordering::Relaxed);
            };
            crew.run(threads, &job, || barrier.wait());
            assert_eq!(ended.into_inner(), threads - 1);
        }
    }
}
