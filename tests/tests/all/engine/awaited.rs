//! Calls that are awaited, and calls on the caller's own threads.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use placewise::ErrorKind;

use super::programs::{self, WIDTH};
use super::*;

#[test]
fn an_awaited_call_can_leave_its_output_on_the_device_to_be_read_back() {
    let (program, x) = (programs::layers(2, WIDTH), [floats(0, &[3, WIDTH])]);
    let expected = reference(&program, &x);
    let function = frozen_beside(&Simulated::default()).compile(&program).unwrap();
    let [x] = x.map(Arc::new);
    assert_are(
        &pollster::block_on(function.run_async([x.clone()])).unwrap(),
        &expected,
    );

    let pending = function.run_async_with([x], |call| call.keep_on(0, "sim"));
    let kept = Arc::new(pollster::block_on(pending).unwrap().take(0).unwrap());
    assert_eq!(kept.residency(), ["sim:0"]);
    pollster::block_on(kept.read_back()).unwrap();
    assert_eq!(kept.residency(), ["cpu", "sim:0"]);
    assert_is(&kept, &expected[0]);
}

#[test]
fn an_awaited_call_gives_its_error() {
    let function = Engine::cpu().compile(&programs::layers(1, WIDTH)).unwrap();
    let pending = function.run_async([floats(0, &[3, WIDTH + 1])]);
    assert_eq!(pollster::block_on(pending).unwrap_err().kind(), ErrorKind::Input);
}

#[test]
fn an_engine_on_the_callers_pool_can_be_called_from_inside_it() {
    let pool = Arc::new(rayon::ThreadPoolBuilder::new().num_threads(2).build().unwrap());
    let engine = Engine::builder()
        .devices("cpu")
        .rayon_pool(pool.clone())
        .build()
        .unwrap();
    let (function, calls) = (engine.compile(&programs::axpy()).unwrap(), AtomicUsize::new(0));
    pool.broadcast(|thread| {
        run_and_compare(&function, &programs::axpy_inputs(thread.index() as u64, 20_000));
        calls.fetch_add(1, Relaxed);
    });
    assert_eq!(calls.into_inner(), 2);
}
