//! A decoder whose weights can stream, for the host and one device. The benchmark shares it.

use placewise_placement::*;

pub const VRAM: MemoryId = MemoryId::new(1);
const WIDTH: u64 = 1536;

/// One layer. Each region has how far back its inputs are, and the columns that it reads of a weight and writes.
const LAYER: [(&str, &[usize], u64, u64); 10] = [
    ("norm", &[1], 0, WIDTH),
    ("query", &[1], WIDTH, WIDTH),
    ("key", &[2], 256, 256),
    ("value", &[3], 256, 256),
    ("attend", &[3, 2, 1], 0, WIDTH),
    ("project", &[1, 6], WIDTH, WIDTH),
    ("norm", &[1], 0, WIDTH),
    ("gate", &[1], 4096, 4096),
    ("up", &[2, 1], 4096, 4096),
    ("down", &[1, 4], 4096, WIDTH),
];

/// The device has room for half of the weights. It computes 40 times as fast as the host and reads memory 30 times as
/// fast, and the link has half of the host's bandwidth.
pub fn decoder(layers: usize, tokens: u64) -> ProblemBuilder {
    let mut builder = Problem::builder();
    builder.set_concurrent(true);
    builder.add_memory(Memory::new("cuda:0"));
    let gpu = builder.add_device(Device::new("cuda:0", VRAM));
    builder
        .add_link(Link::new(MemoryId::HOST, VRAM, 5_000, 30_000_000_000).occupying([MemoryId::HOST, VRAM]));
    builder.add_link(Link::new(VRAM, MemoryId::HOST, 9_000, 30_000_000_000).occupying(VRAM));
    builder.add_link(Link::new(MemoryId::HOST, VRAM, 4_000, 50_000_000_000).for_weights_only());
    let input = Value::new("input", 4 * tokens * WIDTH).starting_in(MemoryId::HOST);
    let (mut values, mut weight_bytes) = (vec![builder.add_value(input.evictable())], 0);
    for &(name, distances, weight_columns, columns) in LAYER.iter().cycle().take(layers * LAYER.len()) {
        let mut inputs: Vec<_> = distances
            .iter()
            .map(|distance| values[values.len() - distance])
            .collect();
        let (bytes, output_bytes) = (4 * WIDTH * weight_columns, 4 * tokens * columns);
        if bytes > 0 {
            let weight = Value::new(name, bytes)
                .starting_in(MemoryId::HOST)
                .with_lifetime(Lifetime::Weight);
            inputs.push(builder.add_value(weight.evictable()));
            weight_bytes += bytes;
        }
        values.push(builder.add_value(Value::new(name, output_bytes).evictable()));
        let region = builder.add_region(Region::new(name).reading(inputs).writing(values.last().copied()));
        let (flops, traffic) = (tokens * bytes / 2, bytes + 2 * output_bytes);
        let cost = |ns| Cost::execution(ns).with_confidence(Confidence::Exact);
        let (host_ns, gpu_ns) = (
            (flops / 1_200).max(traffic / 100),
            (flops / 48_000).max(traffic / 3_000),
        );
        builder.add_candidate(Candidate::new(
            "simd",
            region,
            CandidateKind::CpuLibrary,
            cost(2_000 + host_ns),
        ));
        builder.add_candidate(
            Candidate::new(
                "kernel",
                region,
                CandidateKind::ProviderFusion,
                cost(2_000 + gpu_ns),
            )
            .on(gpu, VRAM),
        );
    }
    builder.value_mut(values[values.len() - 1]).ends_in = MemoryId::HOST.into();
    builder.memory_mut(VRAM).capacity_bytes = Some(weight_bytes / 2);
    builder
}
