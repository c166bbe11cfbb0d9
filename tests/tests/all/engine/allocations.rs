//! A warm call allocates nothing but its outputs.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::collections::BTreeSet;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use placewise::Engine;

use super::programs::{self, WIDTH};
use super::{floats, views};

thread_local!(static ALLOCATIONS: Cell<usize> = const { Cell::new(0) });

struct Counting;

// SAFETY: it passes every request on to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the caller's promise.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

/// How many allocations the calls after the first make, but for those that were timed for feedback.
fn allocations(engine: &Engine, calls: usize, mut call: impl FnMut()) -> BTreeSet<usize> {
    call();
    let untimed = |_| {
        let (sampled, before) = (engine.counters().calls_sampled, ALLOCATIONS.get());
        call();
        let count = ALLOCATIONS.get() - before;
        (engine.counters().calls_sampled == sampled).then_some(count)
    };
    (0..calls).filter_map(untimed).collect()
}

#[test]
fn a_warm_call_allocates_only_its_output() {
    // The slower the calls seem, the sooner feedback tries other candidates.
    for tick_ns in [100, 1_000, 3_000, 30_000] {
        let now_ns = AtomicU64::new(0);
        let builder = Engine::builder().internal_clock(move || now_ns.fetch_add(tick_ns, Relaxed));
        let engine = builder.devices("cpu").build().unwrap();
        let (function, tensors) = (
            engine.compile(&programs::axpy()).unwrap(),
            programs::axpy_inputs(0, 1),
        );
        let inputs = views(&tensors);
        let counts = allocations(&engine, 2000, || drop(function.run(&inputs).unwrap()));
        assert_eq!(
            counts,
            [1].into(),
            "with {tick_ns} ns between readings of the clock"
        );
    }
}

#[test]
fn a_warm_call_into_a_buffer_allocates_nothing() {
    let engine = Engine::builder().devices("cpu").frozen(true).build().unwrap();
    let (function, x) = (
        engine.compile(&programs::layers(3, WIDTH)).unwrap(),
        floats(0, &[2, WIDTH]),
    );
    let mut y = [0.0f32; 2 * WIDTH];
    let call = || {
        drop(
            function
                .call()
                .input("x", &x)
                .output_into("y", &mut y)
                .run()
                .unwrap(),
        )
    };
    assert_eq!(allocations(&engine, 300, call), [0].into());
}
