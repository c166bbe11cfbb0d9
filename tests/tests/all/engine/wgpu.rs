//! Residency, limits and faults on a real second memory. Mesa's software Vulkan driver will do.

use placewise::{ErrorKind, WarningKind};
use placewise_wgpu::api::Backends;

use super::programs::{self, WIDTH};
use super::*;
use crate::wgpu::device::plain_device;

fn on_wgpu() -> EngineBuilder {
    Engine::builder().devices("wgpu").frozen(true)
}

#[test]
fn training_steps_move_only_the_batch_and_the_loss() {
    let engine = on_wgpu().build().unwrap();
    let function = engine.compile(&programs::training_step()).unwrap();
    let mut w = floats(0, &[WIDTH, WIDTH]);
    let mut step = || train(&function, &mut w);
    let (first_loss, before) = (step(), engine.counters());
    assert!((0..20).map(|_| step()).reduce(|_, loss| loss).unwrap() < first_loss);
    let after = engine.counters();
    assert_eq!(
        after.uploaded_bytes - before.uploaded_bytes,
        20 * 2 * 16 * WIDTH as u64 * 4
    );
    assert_eq!(after.downloaded_bytes - before.downloaded_bytes, 20 * 4);
    assert_eq!(w.residency(), ["wgpu:0"]);
}

#[test]
fn a_kept_output_is_awaited_and_a_write_makes_its_copy_stale() {
    let engine = on_wgpu().build().unwrap();
    let function = engine.compile(&programs::layers(2, WIDTH)).unwrap();
    let pending = function.run_async_with([floats(0, &[3, WIDTH])], |call| call.keep(0));
    let kept = Arc::new(pollster::block_on(pending).unwrap().take(0).unwrap());
    assert_eq!(kept.residency(), ["wgpu:0"]);
    pollster::block_on(kept.read_back()).unwrap();
    assert_is(
        &kept,
        &reference(function.program(), &[floats(0, &[3, WIDTH])])[0],
    );

    let mut kept = [Arc::into_inner(kept).unwrap()];
    kept[0].as_mut_slice::<f32>().unwrap()[0] = 7.0;
    assert_are(
        &function.run(&[(&kept[0]).into()]).unwrap(),
        &reference(function.program(), &kept),
    );
}

#[test]
fn a_model_over_the_limit_streams_its_weights_and_stays_within_it() {
    let limit = 20_000;
    let engine = on_wgpu().memory_limit("wgpu", limit).build().unwrap();
    let outputs = run_and_compare(
        &engine.compile(&programs::layers(8, 32)).unwrap(),
        &[floats(0, &[3, 32])],
    );
    assert_eq!(devices(&outputs), ["wgpu:0"]);
    assert!(engine.counters().uploaded_bytes > limit);
    assert!(engine.counters().memory[1].peak_bytes <= limit);
}

#[test]
fn when_the_callers_device_is_lost_so_is_what_it_alone_held_and_the_host_goes_on() {
    let (device, queue) = plain_device(Backends::PRIMARY);
    let engine = on_wgpu()
        .devices("wgpu,cpu")
        .wgpu_device(device.clone(), queue)
        .build()
        .unwrap();
    assert_eq!(engine.wgpu_device().unwrap().0, device);
    let (function, x) = (
        engine.compile(&programs::layers(2, WIDTH)).unwrap(),
        [floats(0, &[3, WIDTH])],
    );
    let kept = function
        .call()
        .input(0, &x[0])
        .keep_on(0, "wgpu")
        .run()
        .unwrap()
        .take(0)
        .unwrap();
    let is_only_there = kept.residency() == ["wgpu:0"];
    engine.upload(&x[0], "wgpu").unwrap();
    device.destroy();

    let outputs = function.call().input(0, &x[0]).keep_on(0, "wgpu").run().unwrap();
    assert_are(&outputs, &reference(function.program(), &x));
    assert!(outputs.fell_back() && is_only_there);
    assert_eq!(kept.as_bytes().unwrap_err().kind(), ErrorKind::ValueLost);
    assert!(
        engine
            .take_warnings()
            .iter()
            .any(|warning| warning.kind == WarningKind::DeviceSetAside)
    );
}
