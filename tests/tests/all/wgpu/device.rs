//! Copies, limits and faults.

use std::sync::Arc;

use placewise_program::fuse::partition;
use placewise_program::graph::UnaryOp;
use placewise_program::tensor::DType;
use placewise_providers::contract::{Assumption, Device, Fault, Provider, Span};
use placewise_tests::patterns;
use placewise_tests::random::CaseBuilder;
use placewise_tests::suite::Suite;
use placewise_wgpu::{Handles, WgpuOptions, WgpuProvider, api};

/// A device as a caller would make one: with no features, and WebGPU's default limits.
pub fn plain_device(backends: api::Backends) -> Handles {
    let descriptor = api::InstanceDescriptor {
        backends,
        ..api::InstanceDescriptor::new_without_display_handle()
    };
    let adapter =
        pollster::block_on(api::Instance::new(descriptor).request_adapter(&Default::default())).unwrap();
    pollster::block_on(adapter.request_device(&Default::default())).unwrap()
}

fn provider_on(handles: &Handles) -> WgpuProvider {
    WgpuProvider::new(WgpuOptions {
        device: Some(handles.clone()),
    })
}

fn device_of(provider: &WgpuProvider) -> Arc<dyn Device> {
    provider.devices().unwrap().remove(0)
}

#[test]
fn copies_of_any_range_keep_their_order() {
    const BYTES: usize = 700;
    let (device, mut rng) = (device_of(&WgpuProvider::default()), fastrand::Rng::with_seed(1));
    let (buffers, mut queue) = (
        [(); 2].map(|()| device.allocate(BYTES).unwrap()),
        device.queue().unwrap(),
    );
    let (mut expected, mut downloads) = ([[0u8; BYTES]; 2], Vec::new());
    let source: Vec<_> = (0..BYTES).map(|_| rng.u8(..)).collect();
    for step in 0..200 {
        let (unit, [a, b]) = (if rng.bool() { 4 } else { 1 }, [rng.usize(..2), rng.usize(..2)]);
        let [bytes, from, to] =
            [1..170, 0..170, 350..520].map(|range| rng.usize(range).next_multiple_of(unit));
        let (from, to) = if rng.bool() { (from, to) } else { (to, from) };
        let target = buffers[b].span().part(to, bytes);
        // SAFETY: every span outlives the wait, and no download's target is touched before it.
        let queued = unsafe {
            match step % 3 {
                0 => {
                    expected[b][to..][..bytes].copy_from_slice(&source[from..][..bytes]);
                    queue.upload(Span::of(&source[from..][..bytes]), target)
                }
                1 => {
                    let copied = expected[a];
                    expected[b][to..][..bytes].copy_from_slice(&copied[from..][..bytes]);
                    queue.copy(buffers[a].span().part(from, bytes), target)
                }
                _ => {
                    downloads.push((vec![0xff; bytes], expected[b][to..][..bytes].to_vec()));
                    queue.download(target, Span::of_mut(&mut downloads.last_mut().unwrap().0))
                }
            }
        };
        queued.unwrap();
    }
    queue.wait().unwrap();
    downloads.iter().for_each(|(got, want)| assert_eq!(got, want));
}

#[test]
fn a_copy_larger_than_the_staging_memory_comes_back_whole() {
    let device = device_of(&WgpuProvider::default());
    let sent = (0..=250).collect::<Vec<u8>>().repeat(200_001);
    let (buffer, mut back) = (device.allocate(sent.len()).unwrap(), vec![0; sent.len()]);
    let mut queue = device.queue().unwrap();
    // SAFETY: all three buffers outlive the wait.
    unsafe {
        queue.upload(Span::of(&sent), buffer.span()).unwrap();
        queue.download(buffer.span(), Span::of_mut(&mut back)).unwrap();
    }
    queue.wait().unwrap();
    assert!(sent == back);
}

#[test]
fn what_a_device_lacks_rules_out_the_offers_that_need_it() {
    let provider = provider_on(&plain_device(api::Backends::PRIMARY));
    let device = device_of(&provider);
    for (dtype, len, need) in [
        (DType::F64, 8, "f64"),
        (DType::F32, 100 << 20, "values over 128 MiB"),
    ] {
        let (mut case, mut offers) = (CaseBuilder::new(0), Vec::new());
        let x = case.graph.input("x".into(), dtype, &[len]).unwrap();
        let result = case.graph.unary(UnaryOp::Neg, &x).unwrap();
        let region = partition(case.finish(need, &[result]).graph).remove(0);
        provider.offer((&region).into(), &mut offers).unwrap();
        assert!(offers[0].assumptions.contains(&Assumption::Capability(need)));
        let fault = device.prepare((&region).into(), &offers[0]).err().unwrap();
        let Fault::Unavailable {
            setup: Some(key),
            cause,
            ..
        } = &fault
        else {
            panic!("{fault}")
        };
        assert!(cause.contains(need) && offers[0].setups.iter().any(|setup| setup.key == *key));
        assert!(device.missing().contains(&fault));
    }
    assert_eq!(
        device.allocate(1 << 40).err(),
        Some(Fault::OutOfMemory { bytes: 1 << 40 })
    );
}

#[test]
fn a_device_without_f16_refuses_only_the_f16_shaders() {
    let provider = provider_on(&plain_device(api::Backends::PRIMARY));
    let device = device_of(&provider);
    let region = partition(patterns::typed_layer(DType::F16, [3, 8, 8], false).graph).remove(0);
    let mut offers = Vec::new();
    provider.offer((&region).into(), &mut offers).unwrap();
    assert_eq!(offers.len(), 4);
    for offer in &offers {
        let fault = device.prepare((&region).into(), offer).err();
        assert_eq!(fault.is_some(), offer.name.ends_with("-f16"), "{fault:?}");
        assert!(fault.is_none_or(|fault| device.missing().contains(&fault)));
    }
}

#[test]
fn a_device_with_no_features_runs_the_parts_of_models() {
    let suite = Suite::new(provider_on(&plain_device(api::Backends::PRIMARY)));
    let cases = [
        patterns::attention(2, 3, 21, 37, 16),
        patterns::pooled_lookup(19, 6, 64),
    ];
    assert_eq!(suite.check(cases).unsupported, 0);
}

#[test]
#[ignore = "needs an OpenGL driver"]
fn opengl_runs_the_parts_of_models() {
    let suite = Suite::new(provider_on(&plain_device(api::Backends::GL)));
    assert_eq!(suite.check(patterns::model_parts()).unsupported, 0);
    suite.indices_out_of_range();
}

#[test]
fn a_lost_device_gives_faults() {
    let handles = plain_device(api::Backends::PRIMARY);
    let provider = provider_on(&handles);
    let device = device_of(&provider);
    let (buffer, mut queue, mut back) = (device.allocate(64).unwrap(), device.queue().unwrap(), [0; 64]);
    // SAFETY: both spans outlive the wait.
    unsafe { queue.download(buffer.span(), Span::of_mut(&mut back)) }.unwrap();
    handles.0.destroy();

    let (region, mut offers) = (
        partition(patterns::normalisation(2, 9).graph).remove(0),
        Vec::new(),
    );
    provider.offer((&region).into(), &mut offers).unwrap();
    let faults = [
        queue.wait().err(),
        // SAFETY: as above.
        unsafe { queue.upload(Span::of(&back), buffer.span()) }.err(),
        device.allocate(64).err(),
        device.queue().err(),
        device.prepare((&region).into(), &offers[0]).err(),
    ];
    assert!(
        faults.iter().all(|fault| matches!(fault, Some(Fault::Lost(_)))),
        "{faults:?}"
    );
}

#[test]
fn threads_share_one_device() {
    std::thread::scope(|scope| {
        for thread in 0..4 {
            scope.spawn(move || {
                for round in 0..5 {
                    super::SUITE.check([patterns::layers(3 + thread, 8, 12 + 4 * round)]);
                    super::SUITE.indices_out_of_range();
                }
            });
        }
    });
}
