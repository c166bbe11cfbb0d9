//! A warm call allocates nothing but its outputs.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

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

/// The allocations of each of 50 warm calls, but for those that were timed for feedback.
fn allocations(engine: &Engine, mut call: impl FnMut()) -> Vec<usize> {
    (0..300).for_each(|_| call());
    let untimed = |_| {
        let (sampled, before) = (engine.counters().calls_sampled, ALLOCATIONS.get());
        call();
        let count = ALLOCATIONS.get() - before;
        (engine.counters().calls_sampled == sampled).then_some(count)
    };
    let mut counts: Vec<_> = (0..50).filter_map(untimed).collect();
    counts.dedup();
    counts
}

#[test]
fn a_warm_call_allocates_only_its_output() {
    let engine = Engine::cpu();
    let (function, tensors) = (engine.compile(&programs::axpy()).unwrap(), programs::axpy_inputs(0, 1));
    let inputs = views(&tensors);
    assert_eq!(allocations(&engine, || drop(function.run(&inputs).unwrap())), [1]);
}

#[test]
fn a_warm_call_into_a_buffer_allocates_nothing() {
    let engine = Engine::builder().devices("cpu").frozen(true).build().unwrap();
    let (function, x) = (engine.compile(&programs::layers(3, WIDTH)).unwrap(), floats(0, &[2, WIDTH]));
    let mut y = [0.0f32; 2 * WIDTH];
    assert_eq!(
        allocations(&engine, || drop(function.call().input("x", &x).output_into("y", &mut y).run().unwrap())),
        [0]
    );
}
