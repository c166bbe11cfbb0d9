//! What a binding for another language needs of the engine.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use placewise::{DType, ErrorKind, TensorView};

use super::*;

#[test]
fn a_polled_signal_ends_a_call_between_steps() {
    let function = Engine::cpu().compile(&programs::layers(8, 8)).unwrap();
    let (x, polls) = (floats(0, &[2, 8]), AtomicUsize::new(0));
    let third_time = || polls.fetch_add(1, Relaxed) == 2;
    let error = function
        .call()
        .input("x", &x)
        .cancel_when(&third_time)
        .run()
        .unwrap_err();
    assert_eq!((error.kind(), polls.load(Relaxed)), (ErrorKind::Cancelled, 3));
    assert!(
        function
            .call()
            .input("x", &x)
            .cancel_when(&|| false)
            .run()
            .is_ok()
    );
}

#[test]
fn the_next_state_stays_on_the_device_and_the_old_one_is_unchanged() {
    let function = frozen_beside(&Simulated::default())
        .compile(&programs::axpy())
        .unwrap();
    let inputs = programs::axpy_inputs(0, 4096);
    let [x, y, a] = &inputs;
    let outputs = function
        .call()
        .next_state("x", "z", x)
        .input("y", y)
        .input("a", a)
        .run()
        .unwrap();
    assert_eq!(outputs["z"].residency(), ["sim:0"]);
    assert_are(&outputs, &reference(function.program(), &inputs));
    assert_eq!(x.as_bytes(), floats(0, x.shape()).as_bytes());
}

#[test]
fn an_engine_takes_no_more_threads_than_the_pool_that_it_shares() {
    let owner = Engine::builder().threads(3).build().unwrap();
    let sharing = |threads| {
        Engine::builder()
            .threads(threads)
            .share_threads(&owner)
            .build()
            .unwrap()
    };
    assert_eq!([2, 3, 8].map(|threads| sharing(threads).threads()), [2, 3, 3]);
    let function = sharing(2).compile(&programs::axpy()).unwrap();
    drop(owner);
    run_and_compare(&function, &programs::axpy_inputs(0, 5000));
}

#[test]
fn bytes_are_strided_by_elements_and_are_checked() {
    let halves = [1u16, 2, 3];
    let bytes = TensorView::new(&halves, &[3]).unwrap().as_bytes().unwrap();
    let backwards = TensorView::from_strided_bytes(DType::F16, bytes, &[2], &[-2], 2).unwrap();
    assert_eq!(
        backwards.to_tensor().unwrap().as_bytes().unwrap(),
        [&bytes[4..], &bytes[..2]].concat()
    );
    assert!(TensorView::from_strided_bytes(DType::F16, bytes, &[2], &[3], 0).is_err());
    assert!(TensorView::from_strided_bytes(DType::F16, &bytes[1..], &[1], &[1], 0).is_err());
    assert!(TensorView::from_strided_bytes(DType::Bool, &[0, 2], &[2], &[1], 0).is_err());
}

#[test]
fn one_device_is_described_or_its_absence_is() {
    let engine = Engine::cpu();
    assert_eq!(engine.device("CPU").unwrap().name, "cpu");
    assert_eq!(
        engine.device("cuda:99").unwrap_err().kind(),
        ErrorKind::DeviceMissing
    );
    assert_eq!(engine.device("tpu").unwrap_err().kind(), ErrorKind::Options);
}
