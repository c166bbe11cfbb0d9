//! Times each of the CUDA provider's offers for common regions, and its copies, beside the prior's prediction.
//!
//! `cargo bench -p placewise-tests --bench cuda -- [--direct] [FILTER]`. Runs are replayed from a graph, so
//! that the time is the device's own, unless `--direct` has each one launched.

use placewise_program::fuse::partition;
use placewise_program::graph::{BinaryOp, ReduceOp, UnaryOp};
use placewise_program::tensor::DType;
use placewise_providers::contract::{Device, Fault, MemorySpace, Provider, Span};
use placewise_providers::cpu::CpuProvider;
use placewise_providers::cuda::CudaProvider;
use placewise_tests::patterns;
use placewise_tests::random::{Case, CaseBuilder};
use placewise_tests::timing::{Operands, median_us};

fn product(dtype: DType, [m, k, n]: [usize; 3]) -> Case {
    let mut case = CaseBuilder::new(0);
    let (x, weights) = (case.input(dtype, &[m, k]), case.weight(dtype, &[k, n]));
    let product = case.graph.matmul(&x, &weights).unwrap();
    let bias = case.weight(product.dtype, &[n]);
    let result = case.graph.binary(BinaryOp::Add, &product, &bias).unwrap();
    case.finish(format!("product {dtype} {m}x{k}x{n}"), &[result])
}

fn waves(shape: &[usize], order: &[usize], summed: &[usize]) -> Case {
    let mut case = CaseBuilder::new(0);
    let x = case.input(DType::F32, shape);
    let waves = case
        .graph
        .unary(UnaryOp::Exp, &x.with_view(x.view.permuted(order)))
        .unwrap();
    let result = case.graph.reduce(ReduceOp::Sum, &waves, summed, false).unwrap();
    case.finish(
        format!("exp {shape:?} as {order:?}, summed along {summed:?}"),
        &[result],
    )
}

fn cases() -> Vec<Case> {
    let layers = [[384, 384], [384, 1536], [1536, 384]];
    let products = [1, 16, 128, 1024, 4096]
        .into_iter()
        .flat_map(|m| layers.map(|[k, n]| [m, k, n]));
    let products = products.chain([
        [1, 768, 20_000],
        [64, 784, 256],
        [4096, 128, 10],
        [4096, 2048, 2048],
    ]);
    let typed = [DType::F64, DType::I8].map(|dtype| product(dtype, [1024; 3]));
    let attention = [
        [1, 16, 16, 32],
        [1, 128, 128, 32],
        [32, 128, 128, 32],
        [1, 1, 500, 64],
        [1, 1000, 1000, 64],
    ]
    .map(|[batch, queries, keys, width]| patterns::attention(batch, 12, queries, keys, width));
    let convolutions = [
        [3, 64, 224, 7, 2],
        [64, 64, 56, 3, 1],
        [256, 256, 14, 3, 1],
        [512, 512, 7, 3, 1],
    ]
    .into_iter()
    .chain([[1024, 256, 14, 1, 1], [128, 128, 200, 3, 1]])
    .map(|[channels, filters, side, size, stride]| {
        patterns::convolution(channels, filters, side, size, stride)
    });
    let rows = [(16, 384), (4096, 384), (1000, 10_000)].map(|(rows, len)| patterns::normalisation(rows, len));
    let maps = [1000, 50_000, 1 << 20, 1 << 25].map(|len| waves(&[len], &[0], &[]));
    let sums = [&[0][..], &[1], &[0, 1]].map(|summed| waves(&[4096, 4096], &[0, 1], summed));
    let others = [
        waves(&[4096, 4096], &[1, 0], &[]),
        patterns::pooled_lookup(8192, 16, 64),
    ];
    let narrow = [[128, 768, 768], [4096, 768, 3072], [4096, 3072, 768], [4096; 3]]
        .map(|sizes| patterns::typed_layer(DType::F16, sizes, false));
    let quantized = [1, 4, 512].map(|m| patterns::quantized_layer(DType::F16, [m, 4096, 4096], 4, 32, false));
    let flash = [DType::F16, DType::F32].into_iter().flat_map(|dtype| {
        [[1, 2048, 64], [128, 128, 64], [2048, 2048, 64]]
            .map(|sizes| patterns::grouped_attention(dtype, 3, sizes, true, false))
    });
    let products = products.map(|sizes| product(DType::F32, sizes)).chain(typed);
    products
        .chain(narrow)
        .chain(quantized)
        .chain(attention)
        .chain(flash)
        .chain(convolutions)
        .chain(rows)
        .chain(maps)
        .chain(sums)
        .chain(others)
        .collect()
}

fn time_case(
    provider: &CudaProvider,
    device: &dyn Device,
    case: &Case,
    is_direct: bool,
) -> Result<(), Fault> {
    let (region, mut offers) = (partition(case.graph.clone()).remove(0), Vec::new());
    let host = CpuProvider::default().devices()?.remove(0);
    let contents = |&value| {
        let given = case
            .graph
            .inputs
            .iter()
            .position(|&input| input == value)
            .map(|at| &case.inputs[at]);
        given.or(case.graph[value].constant()).cloned()
    };
    let inputs: Vec<_> = region.inputs.iter().filter_map(contents).collect();
    provider
        .offer((&region).into(), &mut offers)
        .map_err(|reason| Fault::Prepare(reason.to_string()))?;
    let offering = median_us(|| {
        provider
            .offer((&region).into(), &mut Vec::new())
            .map_err(|reason| Fault::Prepare(reason.to_string()))
    })?;
    let preparing = median_us(|| device.prepare((&region).into(), &offers[0]).map(drop))?;
    print!(
        "{:52} offered in {offering:.1}, prepared in {preparing:.1};",
        case.name
    );
    for offer in offers.iter().filter(|offer| offer.name != "operations") {
        let cost = provider.prior().price(&offer.work);
        let predicted = if offer.is_capturable && !is_direct {
            cost.execution_ns
        } else {
            cost.total_ns().unwrap_or(0)
        };
        let owner = if offer.reads == MemorySpace::Host {
            &*host
        } else {
            device
        };
        let operands = Operands::new(owner, &region, &inputs)?;
        // SAFETY: these regions' offers write the memory that they read, and those on the host's have no constants.
        let measured = unsafe { operands.time_us(device, &region, offer, !is_direct) }?;
        print!(" {} {measured:.1} ({:.1})", offer.name, predicted as f64 / 1e3);
    }
    println!();
    Ok(())
}

fn time_copies(device: &dyn Device) -> Result<(), Fault> {
    let mut queue = device.queue()?;
    for bytes in (10..=28).step_by(2).map(|power| 1usize << power) {
        let (mut host, memory) = (vec![1u8; bytes], device.allocate(bytes)?);
        let host = Span::of_mut(&mut host);
        // SAFETY: the spans have one length and outlive the waits.
        let (up, down) = unsafe {
            let up = median_us(|| queue.upload(host, memory.span()).and(queue.wait()))?;
            (
                up,
                median_us(|| queue.download(memory.span(), host).and(queue.wait()))?,
            )
        };
        let rate = |microseconds: f64| bytes as f64 / microseconds / 1e3;
        println!(
            "copy {bytes:9} bytes: up {up:.1} ({:.1} GB/s), down {down:.1} ({:.1} GB/s)",
            rate(up),
            rate(down)
        );
    }
    Ok(())
}

fn main() -> Result<(), Fault> {
    let filter = std::env::args()
        .skip(1)
        .find(|argument| !argument.starts_with('-'))
        .unwrap_or_default();
    let is_direct = std::env::args().any(|argument| argument == "--direct");
    let provider = CudaProvider::default();
    let device = provider.devices()?.remove(0);
    println!(
        "{}: microseconds measured (and predicted)",
        device.info().hardware
    );
    if "copy".contains(&filter) {
        time_copies(&*device)?;
    }
    cases()
        .iter()
        .filter(|case| case.name.contains(&filter))
        .try_for_each(|case| time_case(&provider, &*device, case, is_direct))
}
