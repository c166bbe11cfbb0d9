use std::panic::{self, AssertUnwindSafe};
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Barrier};
use std::thread;
use std::time::Duration;

use super::ThreadPool;

fn rayon_pool(threads: usize) -> Arc<rayon::ThreadPool> {
    Arc::new(
        rayon::ThreadPoolBuilder::new()
            .num_threads(threads)
            .build()
            .unwrap(),
    )
}

/// A pool of its own threads, and one on an embedder's.
fn both_pools(threads: usize) -> [ThreadPool; 2] {
    [
        ThreadPool::with_threads(threads),
        ThreadPool::new(None, Some(rayon_pool(threads))),
    ]
}

fn assert_each_task_runs_once(pool: &ThreadPool) {
    for tasks in 0..60 {
        let runs: Vec<_> = (0..tasks).map(|_| AtomicUsize::new(0)).collect();
        let in_use: Vec<_> = (0..3).map(|_| AtomicBool::new(false)).collect();
        pool.for_each(3, tasks, &|index, thread| {
            assert!(!in_use[thread].swap(true, SeqCst), "two threads have one index");
            runs[index].fetch_add(1, Relaxed);
            in_use[thread].store(false, SeqCst);
        });
        assert!(runs.iter().all(|count| count.load(Relaxed) == 1));
    }
    pool.end_call();
}

/// Returns only if `threads` threads are in one job together.
fn meet(pool: &ThreadPool, threads: usize) {
    let all = Barrier::new(threads);
    pool.for_each(threads, threads, &|_, _| _ = all.wait());
    pool.end_call();
}

#[test]
fn more_callers_than_slots_each_get_their_tasks_run_once() {
    let pool = ThreadPool::with_threads(4);
    thread::scope(|scope| {
        for _ in 0..12 {
            scope.spawn(|| assert_each_task_runs_once(&pool));
        }
    });
}

#[test]
fn callers_that_fill_their_own_pool_do_not_wait_for_it() {
    let rayon = rayon_pool(2);
    let pool = ThreadPool::new(Some(3), Some(rayon.clone()));
    rayon.broadcast(|_| assert_each_task_runs_once(&pool));
}

#[test]
fn work_for_one_thread_starts_no_thread() {
    let pool = ThreadPool::with_threads(4);
    pool.for_each(1, 10, &|_, thread| assert_eq!(thread, 0));
    assert_eq!(pool.map(&[1], |item| item + 1), [2]);
    pool.with_workers(1, &|| panic!("no worker was asked for"), || ());
    assert!(!pool.has_started());
}

#[test]
fn a_worker_comes_sleeps_when_idle_and_comes_again() {
    for pool in both_pools(2) {
        for _ in 0..2 {
            meet(&pool, 2);
            while pool.workers_for(2).unwrap().is_awake(1) {
                thread::sleep(Duration::from_millis(1));
            }
        }
    }
}

#[test]
fn the_workers_exit_with_the_last_handle() {
    let pool = ThreadPool::with_threads(5);
    meet(&pool, 5);
    let workers = Arc::downgrade(pool.workers_for(5).unwrap());
    drop(pool);
    while workers.strong_count() > 0 {
        thread::sleep(Duration::from_millis(1));
    }
}

#[test]
fn results_keep_their_items_order() {
    let items: Vec<usize> = (0..200).collect();
    let yielding = |&item: &usize| {
        thread::yield_now();
        item
    };
    for threads in [1, 4, 20] {
        assert_eq!(ThreadPool::with_threads(threads).map(&items, yielding), items);
    }
}

#[test]
fn tasks_that_run_side_by_side_may_use_the_pool() {
    for pool in both_pools(4) {
        let both = Barrier::new(2);
        let mut items = [0, 0];
        pool.for_each_mut(&mut items, |index, item| {
            both.wait();
            assert_each_task_runs_once(&pool);
            *item = index + 1;
        });
        assert_eq!(items, [1, 2]);
    }
}

/// Runs `check` while another caller and the workers below `threads` are held in long tasks.
fn while_occupied(pool: &ThreadPool, threads: usize, check: impl FnOnce()) {
    let all = Barrier::new(threads + 1);
    let hold = |_: &()| {
        all.wait();
        all.wait();
    };
    thread::scope(|scope| {
        scope.spawn(|| pool.map(&vec![(); threads], hold));
        all.wait();
        check();
        all.wait();
    });
}

#[test]
fn regions_and_copies_finish_while_every_worker_is_occupied() {
    for pool in both_pools(3) {
        while_occupied(&pool, 3, || {
            assert_each_task_runs_once(&pool);
            assert_eq!(pool.with_workers(3, &|| panic!("no worker is free"), || 7), 7);
        });
    }
}

#[test]
fn an_occupied_worker_does_not_keep_its_children_asleep() {
    let pool = ThreadPool::with_threads(7);
    while_occupied(&pool, 2, || {
        let others = Barrier::new(6);
        let arrivals = AtomicUsize::new(0);
        pool.for_each(7, 7, &|_, _| {
            if arrivals.fetch_add(1, SeqCst) < 6 {
                others.wait();
            }
        });
    });
}

#[test]
fn the_wanted_workers_come_and_end_before_the_caller_goes_on() {
    let pool = ThreadPool::with_threads(7);
    for threads in [7, 1, 3, 7, 2] {
        let all = Barrier::new(threads);
        let ended = AtomicUsize::new(0);
        let worker = || {
            all.wait();
            ended.fetch_add(1, Relaxed);
        };
        pool.with_workers(threads, &worker, || all.wait());
        assert_eq!(ended.into_inner(), threads - 1);
    }
}

#[test]
fn a_panic_on_any_thread_reaches_the_caller_and_leaves_the_pool_working() {
    for pool in both_pools(2) {
        for panicking in [&[0][..], &[1], &[0, 1]] {
            let both = Barrier::new(2);
            let task = |_, thread| {
                both.wait();
                if panicking.contains(&thread) {
                    panic::panic_any(thread);
                }
            };
            let payload = panic::catch_unwind(AssertUnwindSafe(|| pool.for_each(2, 2, &task))).unwrap_err();
            assert_eq!(payload.downcast_ref(), Some(&panicking[0]));
            meet(&pool, 2);
        }
    }
}
