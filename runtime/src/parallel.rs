//! Threads for slow one-off work, such as compiling kernels, which would hold up the pool's helpers.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::thread;

/// The result for each item, in order. The caller is one of the threads, and does the share of any that cannot start.
pub(crate) fn in_parallel<I: Sync, R: Send>(
    items: &[I],
    threads: usize,
    act: impl Fn(&I) -> R + Sync,
) -> Vec<R> {
    let next = AtomicUsize::new(0);
    let work = || -> Vec<_> {
        let claimed = std::iter::repeat_with(|| next.fetch_add(1, Relaxed));
        claimed
            .map_while(|index| Some((index, act(items.get(index)?))))
            .collect()
    };
    let mut results = thread::scope(|scope| {
        let spawn = |_| thread::Builder::new().spawn_scoped(scope, work).ok();
        let helpers: Vec<_> = (1..threads.min(items.len())).filter_map(spawn).collect();
        let mut results = work();
        for helper in helpers {
            results.extend(
                helper
                    .join()
                    .unwrap_or_else(|panic| std::panic::resume_unwind(panic)),
            );
        }
        results
    });
    results.sort_unstable_by_key(|(index, _)| *index);
    results.into_iter().map(|(_, result)| result).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn results_keep_their_items_order() {
        let items: Vec<usize> = (0..200).collect();
        let yielding = |&item: &usize| {
            std::thread::yield_now();
            item
        };
        for threads in [1, 4, 500] {
            assert_eq!(super::in_parallel(&items, threads, yielding), items);
        }
    }
}
