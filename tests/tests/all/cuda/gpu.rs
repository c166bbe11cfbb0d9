//! What needs a GPU, beyond the suite that every provider passes.

use std::path::Path;
use std::sync::Arc;

use placewise_program::fuse::partition;
use placewise_program::graph::Layout;
use placewise_program::region::Region;
use placewise_program::tensor::{DType, Tensor};
use placewise_providers::contract::{Buffers, Device, Fault, Provider, Span};
use placewise_providers::cuda::{CudaOptions, CudaProvider};
use placewise_tests::harness::{Memory, Start, run_offer};
use placewise_tests::random::{Case, CaseBuilder};
use placewise_tests::suite::{Suite, all_values};
use placewise_tests::{compare, patterns};

use super::{cases, narrow, offers};

fn device(options: CudaOptions) -> Arc<dyn Device> {
    CudaProvider::new(options)
        .devices()
        .expect("there is a GPU")
        .remove(0)
}

/// Compiling and the reference take most of the time, so each case has a thread.
fn check(cases: Vec<Case>) {
    check_with(&Suite::new(CudaProvider::default()), cases);
}

fn check_with(suite: &Suite, cases: Vec<Case>) {
    std::thread::scope(|scope| {
        for case in cases {
            scope.spawn(move || assert_eq!(suite.check([case]).unsupported, 0));
        }
    });
}

/// A case's one region, with its inputs and the reference's output.
fn only_region(case: &Case) -> (Region, Vec<Tensor>, Tensor) {
    let (mut regions, values) = (partition(case.graph.clone()), all_values(case));
    assert_eq!(regions.len(), 1);
    let region = regions.remove(0);
    let inputs = region.inputs.iter().map(|value| values[value].clone()).collect();
    let expected = values[&region.outputs[0]].clone();
    (region, inputs, expected)
}

/// Compiling takes most of the time, so the programs are shared between the cores.
#[test]
#[ignore = "needs a GPU"]
fn more_random_programs_agree() {
    let suite = &Suite::new(CudaProvider::default());
    std::thread::scope(|scope| {
        for first in (20..420).step_by(25) {
            scope.spawn(move || assert_eq!(suite.random_programs(first..first + 25).unsupported, 0));
        }
    });
}

#[test]
#[ignore = "needs a GPU"]
fn products_agree() {
    check(cases::products());
}

#[test]
#[ignore = "needs a GPU"]
fn convolutions_agree() {
    check(cases::convolutions());
}

#[test]
#[ignore = "needs a GPU"]
fn narrow_matmuls_agree() {
    check(narrow::matmuls());
}

#[test]
#[ignore = "needs a GPU"]
fn channels_last_convolutions_agree() {
    check(narrow::convolutions());
}

#[test]
#[ignore = "needs a GPU"]
fn attention_of_any_length_agrees() {
    check(narrow::attention());
}

#[test]
#[ignore = "needs a GPU"]
fn quantized_matmuls_agree() {
    check(narrow::quantized());
}

#[test]
#[ignore = "needs a GPU"]
fn narrow_long_kernels_agree() {
    check(narrow::long_kernels());
}

#[test]
#[ignore = "needs a GPU"]
fn variants_agree() {
    let mut cases = Vec::new();
    for dtype in [DType::F32, DType::F16] {
        for sizes in [[131, 1544, 200], [37, 1001, 75], [700, 264, 520]] {
            cases.push(patterns::typed_layer(dtype, sizes, sizes[0] == 37));
        }
        cases.push(patterns::typed_convolutions(dtype, Layout::ChannelsLast, 64, 37));
    }
    check_with(&Suite::new(CudaProvider::default()).with_variants(), cases);
}

#[test]
#[ignore = "needs a GPU"]
fn long_kernels_agree() {
    check(cases::long_kernels());
}

#[test]
#[ignore = "needs a GPU"]
fn scans_sorts_and_scatters_agree() {
    check(cases::orderings());
}

#[test]
#[ignore = "needs a GPU"]
fn remainders_are_exact() {
    let device = device(CudaOptions::default());
    for case in [DType::F32, DType::F64].map(cases::remainders) {
        let (region, inputs, expected) = only_region(&case);
        let offer = &offers(&CudaProvider::default(), &case)[0];
        let outputs = run_offer(&*device, Memory::Device, &region, offer, &inputs, Start::Directly).unwrap();
        assert!(outputs[0] == expected.bytes(), "{}", case.name);
    }
}

#[test]
#[ignore = "needs a GPU"]
fn a_kernel_of_five_billion_elements_is_indexed_whole() {
    const SIDE: usize = 70_001;
    let case = cases::outer_sum(SIDE);
    let total = |tensor: &Tensor| tensor.elements::<i64>().unwrap().iter().sum::<i64>();
    let (region, offer) = (
        &partition(case.graph.clone())[0],
        &offers(&CudaProvider::default(), &case)[0],
    );
    let device = device(CudaOptions::default());
    let outputs = run_offer(
        &*device,
        Memory::Device,
        region,
        offer,
        &case.inputs,
        Start::Directly,
    )
    .unwrap();
    assert_eq!(
        outputs[0],
        (total(&case.inputs[0]) * total(&case.inputs[1])).to_ne_bytes()
    );
}

#[test]
#[ignore = "needs a GPU"]
fn copies_of_every_size_come_back_whole_from_many_threads() {
    let device = device(CudaOptions::default());
    let round_trips = |thread: u64| {
        let (mut queue, mut rng) = (device.queue().unwrap(), fastrand::Rng::with_seed(thread));
        for bytes in [1, 4097, 65_537, 262_145, 3_000_001, 30_000_003] {
            let (mut sent, mut returned) = (vec![0u8; bytes], vec![0u8; bytes]);
            sent.chunks_mut(1000).for_each(|run| run.fill(rng.u8(1..)));
            let [first, second] = [(); 2].map(|()| device.allocate(bytes).unwrap());
            let pinned = device.allocate_pinned(bytes).unwrap().unwrap();
            let (sent_span, returned_span) = (Span::of(&sent), Span::of_mut(&mut returned));
            // SAFETY: the spans have one length and outlive the wait.
            unsafe {
                queue.upload(sent_span, first.span()).unwrap();
                queue.download(first.span(), returned_span).unwrap();
                queue.upload(returned_span, second.span()).unwrap();
                queue.download(second.span(), pinned.span()).unwrap();
                queue.wait().unwrap();
                assert!(
                    returned == sent && pinned.span().as_slice() == sent,
                    "{bytes} bytes"
                );
            }
        }
    };
    std::thread::scope(|scope| (0..4).for_each(|thread| drop(scope.spawn(move || round_trips(thread)))));
}

#[test]
#[ignore = "needs a GPU"]
fn a_hundred_replays_with_fresh_inputs_match_the_reference() {
    let (device, mut case) = (
        device(CudaOptions::default()),
        patterns::attention(2, 2, 9, 12, 8),
    );
    let (region, inputs, expected) = only_region(&case);
    let mut draws = CaseBuilder::new(1);
    for offer in offers(&CudaProvider::default(), &case) {
        let (executable, mut queue) = (
            device.prepare((&region).into(), &offer).unwrap(),
            device.queue().unwrap(),
        );
        let sizes = inputs
            .iter()
            .chain([&expected])
            .map(|tensor| tensor.bytes().len());
        let memory: Vec<_> = sizes
            .chain([offer.scratch_bytes + 1])
            .map(|bytes| device.allocate(bytes).unwrap())
            .collect();
        let spans: Vec<_> = memory.iter().map(|allocation| allocation.span()).collect();
        let (input_spans, rest) = spans.split_at(inputs.len());
        let buffers = Buffers {
            inputs: input_spans,
            outputs: &rest[..1],
            scratch: rest[1],
        };
        // SAFETY: the buffers are as the offer asks, and outlive the graph.
        let graph = queue
            .capture(&mut |queue| unsafe { executable.run(queue, buffers) })
            .unwrap();
        drop(executable);
        for _ in 0..100 {
            case.inputs = case
                .inputs
                .iter()
                .map(|old| draws.draw(old.dtype(), old.shape()))
                .collect();
            let (_, inputs, expected) = only_region(&case);
            let mut result = vec![0u8; expected.bytes().len()];
            // SAFETY: each pair of spans holds one value, and outlives the wait.
            unsafe {
                for (input, &span) in inputs.iter().zip(input_spans) {
                    queue.upload(Span::of(input.bytes()), span).unwrap();
                }
                graph.run(&mut *queue, Buffers::default()).unwrap();
                queue.download(rest[0], Span::of_mut(&mut result)).unwrap();
            }
            queue.wait().unwrap();
            assert_eq!(
                compare::difference(&expected, &result),
                None,
                "offer `{}`",
                offer.name
            );
        }
    }
}

#[test]
#[cfg(unix)]
#[ignore = "needs a GPU"]
fn a_cached_kernel_serves_the_next_process_and_a_damaged_one_is_rebuilt() {
    let (folder, case) = (tempfile::tempdir().unwrap(), patterns::normalisation(5, 20));
    let (region, inputs, expected) = only_region(&case);
    let offer = &offers(&CudaProvider::default(), &case)[0];
    let kernel = offer.setups[1].key;
    let only_entry = |path: &Path| Some(path.read_dir().ok()?.next()?.ok()?.path());
    let file = || only_entry(&only_entry(&only_entry(folder.path())?)?);
    // Reading a kernel marks its file as used, so only a new file shows that it was compiled.
    let inode = || Some(std::os::unix::fs::MetadataExt::ino(&file()?.metadata().ok()?));
    let run_compiles = |is_listed| {
        let device = device(CudaOptions {
            cache_folder: Some(folder.path().into()),
            ..CudaOptions::default()
        });
        let before = inode();
        device.properties().unwrap();
        assert_eq!(device.has_done(kernel), is_listed);
        let outputs = run_offer(&*device, Memory::Device, &region, offer, &inputs, Start::Directly).unwrap();
        assert_eq!(compare::difference(&expected, &outputs[0]), None);
        inode() != before
    };
    assert!(run_compiles(false));
    assert!(!run_compiles(true));
    std::fs::write(file().unwrap(), "cut short").unwrap();
    assert!(run_compiles(true));
    assert!(!run_compiles(true));
}

#[test]
#[ignore = "needs a GPU"]
fn running_out_of_memory_leaves_the_device_working() {
    let device = device(CudaOptions::default());
    let bytes = 2 * device.info().memory_bytes.unwrap() as usize;
    assert_eq!(device.allocate(bytes).err(), Some(Fault::OutOfMemory { bytes }));
    assert_eq!(device.queue().unwrap().wait(), Ok(()));
}
