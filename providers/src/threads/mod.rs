//! The engine's one thread pool. CPU regions, CUDA's staged copies and kernel compilation share its workers, and so
//! share one budget of cores.
//!
//! The threads are rayon's, but the work sharing is our own, since a model has hundreds of short regions
//! (`docs/cpu.md` compares the two). A caller posts a job in a slot, where spinning workers find it, and works on the
//! job itself. It never waits for a worker that has not joined. So a busy pool, or a caller that is itself a worker,
//! only makes a job less parallel.
//!
//! A task that panics on a worker panics on the job's caller, once every worker has left the job.

mod job;
mod sync;
#[cfg(test)]
mod tests;
mod workers;

use std::fmt;
use std::sync::{Arc, OnceLock};

use job::{Job, JobKind, MAX_THREADS};
use workers::{WhenIdle, Workers};

/// A handle to a pool. The workers exit when the last handle is dropped.
#[derive(Clone)]
pub struct ThreadPool {
    shared: Arc<Inner>,
    /// The most threads that share one of this handle's jobs.
    threads: usize,
}

struct Inner {
    threads: usize,
    embedders_pool: Option<Arc<rayon::ThreadPool>>,
    /// Set by the first job for several threads. `None` if the system gave no threads.
    workers: OnceLock<Option<Arc<Workers>>>,
}

impl ThreadPool {
    /// Starts no thread. `threads` counts the caller; by default it is the size of `embedders_pool`, or else the
    /// number of processors. With an `embedders_pool`, workers borrow its threads and no other is ever started.
    pub fn new(threads: Option<usize>, embedders_pool: Option<Arc<rayon::ThreadPool>>) -> Self {
        let threads = match (threads, &embedders_pool) {
            (Some(threads), _) => threads,
            (None, Some(pool)) => pool.current_num_threads(),
            (None, None) => processors(),
        };
        let threads = threads.clamp(1, MAX_THREADS);
        let shared = Arc::new(Inner {
            threads,
            embedders_pool,
            workers: OnceLock::new(),
        });
        Self { shared, threads }
    }

    /// A handle to the same workers, whose jobs take at most `threads` threads, by default one for each processor.
    pub fn shared(&self, threads: Option<usize>) -> Self {
        Self {
            shared: self.shared.clone(),
            threads: threads.unwrap_or_else(processors).clamp(1, self.shared.threads),
        }
    }

    /// A pool of its own threads, the caller included.
    pub fn with_threads(threads: usize) -> Self {
        Self::new(Some(threads), None)
    }

    /// The most threads that share one job, the caller included.
    pub fn threads(&self) -> usize {
        self.threads
    }

    pub fn has_started(&self) -> bool {
        self.shared.workers.get().is_some()
    }

    /// Runs one region: calls `task(index, thread)` for each index below `tasks`. No two running tasks have the same
    /// `thread`, which is below `threads`. Workers then spin for the next region, until [`Self::end_call`].
    pub fn for_each(&self, threads: usize, tasks: usize, task: &(dyn Fn(usize, usize) + Sync)) {
        self.run(Job {
            task,
            tasks,
            threads: threads.min(self.threads()).min(tasks),
            kind: JobKind::Region,
        });
    }

    /// Tells the workers that no more regions are coming for now.
    pub fn end_call(&self) {
        if let Some(Some(workers)) = self.shared.workers.get() {
            workers.end_call();
        }
    }

    /// Calls `task(index, item)` for all items side by side. A task may take long, and may use the pool itself.
    pub fn for_each_mut<T: Send>(&self, items: &mut [T], task: impl Fn(usize, &mut T) + Sync) {
        let tasks = items.len();
        let items = DisjointItems(items.as_mut_ptr());
        self.run(Job {
            // SAFETY: a job runs each index below `tasks` once, and ends before the slice's borrow does.
            task: &|index, _| task(index, unsafe { &mut *items.pointer(index) }),
            tasks,
            threads: self.threads().min(tasks),
            kind: JobKind::Long,
        });
    }

    /// The result for each item, in order. For slow one-off work, such as compiling kernels.
    pub fn map<I: Sync, R: Send>(&self, items: &[I], task: impl Fn(&I) -> R + Sync) -> Vec<R> {
        let mut results: Vec<Option<R>> = items.iter().map(|_| None).collect();
        self.for_each_mut(&mut results, |index, result| *result = Some(task(&items[index])));
        results.into_iter().flatten().collect()
    }

    /// Runs a staged copy: `caller` on this thread, and `worker` on up to `threads - 1` workers that come meanwhile.
    /// `caller` must be able to finish alone, and `worker` must return once `caller` has returned or panicked.
    #[cfg(not(target_family = "wasm"))]
    pub(crate) fn with_workers<R>(
        &self,
        threads: usize,
        worker: &(dyn Fn() + Sync),
        caller: impl FnOnce() -> R,
    ) -> R {
        let threads = threads.min(self.threads());
        let Some(workers) = self.workers_for(threads) else {
            return caller();
        };
        let job = Job {
            task: &|_, _| worker(),
            tasks: threads - 1,
            threads,
            kind: JobKind::Copy,
        };
        Workers::scope(workers, job, |_| caller())
    }

    fn run(&self, job: Job<'_>) {
        match self.workers_for(job.threads) {
            Some(workers) => Workers::run(workers, job),
            None => job.run_alone(),
        }
    }

    fn workers_for(&self, threads: usize) -> Option<&Arc<Workers>> {
        if threads <= 1 {
            return None;
        }
        self.shared.workers.get_or_init(|| self.shared.start()).as_ref()
    }
}

fn processors() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

impl Default for ThreadPool {
    fn default() -> Self {
        Self::new(None, None)
    }
}

impl fmt::Debug for ThreadPool {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_tuple("ThreadPool")
            .field(&self.threads())
            .finish()
    }
}

impl Inner {
    fn start(&self) -> Option<Arc<Workers>> {
        if let Some(pool) = &self.embedders_pool {
            return Some(Arc::new(Workers::new(self.threads, pool.clone(), WhenIdle::Exit)));
        }
        let pool = rayon::ThreadPoolBuilder::new()
            .thread_name(|index| format!("placewise-{index}"))
            .num_threads(self.threads - 1)
            .build()
            .inspect_err(|error| tracing::warn!(%error, "no threads could be started"))
            .ok()?;
        Some(Arc::new(Workers::new(
            self.threads,
            Arc::new(pool),
            WhenIdle::Park,
        )))
    }
}

impl Drop for Inner {
    fn drop(&mut self) {
        if let Some(Some(workers)) = self.workers.get() {
            workers.shut_down();
        }
    }
}

/// A slice whose items each go to one thread.
struct DisjointItems<T>(*mut T);

// SAFETY: each item is used by one thread only, which amounts to sending it there.
unsafe impl<T: Send> Sync for DisjointItems<T> {}

impl<T> DisjointItems<T> {
    fn pointer(&self, index: usize) -> *mut T {
        self.0.wrapping_add(index)
    }
}
