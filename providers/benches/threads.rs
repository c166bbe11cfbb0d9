//! Times the thread pool's work sharing against plain rayon, on calls of many dependent regions.
//!
//! `cargo bench -p placewise-providers --bench threads -- [THREADS]`

use std::hint::black_box;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use placewise_providers::threads::ThreadPool;
use rayon::prelude::*;

const TASKS_PER_THREAD: usize = 4;
const ROUNDS: usize = 31;
/// Lets the last method's threads fall asleep before the next is timed.
const PAUSE: Duration = Duration::from_millis(3);

#[derive(Clone, Copy, Debug)]
enum Method {
    OneThread,
    Placewise,
    /// `par_iter` for each region, from a thread outside the pool, as an engine's caller is.
    ParIter,
    /// `par_iter` for each region, with the whole call moved into the pool.
    ParIterInside,
    Broadcast,
    InPlaceScope,
}

const METHODS: [Method; 6] = [
    Method::OneThread,
    Method::Placewise,
    Method::ParIter,
    Method::ParIterInside,
    Method::Broadcast,
    Method::InPlaceScope,
];

struct Pools {
    placewise: ThreadPool,
    rayon: rayon::ThreadPool,
    /// One thread fewer, for the method in which the caller works too.
    rayon_beside_caller: rayon::ThreadPool,
}

impl Pools {
    fn new(placewise: ThreadPool) -> Self {
        let rayon = |threads| {
            rayon::ThreadPoolBuilder::new()
                .num_threads(threads)
                .build()
                .unwrap()
        };
        Self {
            rayon: rayon(placewise.threads()),
            rayon_beside_caller: rayon((placewise.threads() - 1).max(1)),
            placewise,
        }
    }

    fn call(&self, method: Method, regions: usize, tasks: usize, task: &(dyn Fn(usize) + Sync)) {
        let all_regions = || {
            for _ in 0..regions {
                self.region(method, tasks, task);
            }
        };
        match method {
            Method::ParIterInside => self.rayon.install(all_regions),
            _ => all_regions(),
        }
        self.placewise.end_call();
    }

    fn region(&self, method: Method, tasks: usize, task: &(dyn Fn(usize) + Sync)) {
        let threads = self.placewise.threads();
        let next = AtomicUsize::new(0);
        let claim_tasks = || {
            let mut index = next.fetch_add(1, Relaxed);
            while index < tasks {
                task(index);
                index = next.fetch_add(1, Relaxed);
            }
        };
        match method {
            Method::OneThread => (0..tasks).for_each(task),
            Method::Placewise => self.placewise.for_each(threads, tasks, &|index, _| task(index)),
            Method::ParIter => self.rayon.install(|| (0..tasks).into_par_iter().for_each(task)),
            Method::ParIterInside => (0..tasks).into_par_iter().for_each(task),
            Method::Broadcast => _ = self.rayon.broadcast(|_| claim_tasks()),
            Method::InPlaceScope => self.rayon_beside_caller.in_place_scope(|scope| {
                for _ in 1..threads {
                    scope.spawn(|_| claim_tasks());
                }
                claim_tasks();
            }),
        }
    }
}

/// The median time of a region for each method, in microseconds. Every region updates one array in place, so a task's
/// data is in the cache of the thread that last had it.
fn measure(pools: &Pools, elements: usize, regions: usize) -> [f64; METHODS.len()] {
    let tasks = TASKS_PER_THREAD * pools.placewise.threads();
    let parts: Vec<_> = (0..tasks)
        .map(|_| Part(Mutex::new(vec![1.0; elements / tasks])))
        .collect();
    let task = |index: usize| {
        for value in black_box(&mut *parts[index].0.lock().unwrap()) {
            *value = (*value * 0.5 + 1.0).sqrt();
        }
    };
    let mut times = METHODS.map(|_| Vec::new());
    for _ in 0..ROUNDS {
        for (&method, times) in METHODS.iter().zip(&mut times) {
            std::thread::sleep(PAUSE);
            pools.call(method, regions, tasks, &task);
            let start = Instant::now();
            pools.call(method, regions, tasks, &task);
            times.push(start.elapsed().as_secs_f64() * 1e6 / regions as f64);
        }
    }
    times.map(|mut times| {
        times.sort_by(f64::total_cmp);
        times[ROUNDS / 2]
    })
}

/// One task's data. The alignment keeps two tasks' locks off one cache line.
#[repr(align(128))]
struct Part(Mutex<Vec<f32>>);

fn main() {
    let threads = std::env::args()
        .skip(1)
        .find_map(|argument| argument.parse().ok());
    let pools = Pools::new(ThreadPool::new(threads, None));
    println!("Microseconds a region, on {} threads", pools.placewise.threads());
    print!("{:>9}{:>9}", "elements", "regions");
    for method in METHODS {
        print!("{:>15}", format!("{method:?}"));
    }
    println!();
    for (elements, regions) in [
        (1 << 14, 1),
        (1 << 14, 100),
        (1 << 17, 1),
        (1 << 17, 100),
        (1 << 22, 4),
    ] {
        print!("{elements:>9}{regions:>9}");
        for time in measure(&pools, elements, regions) {
            print!("{time:>15.1}");
        }
        println!();
    }
}
