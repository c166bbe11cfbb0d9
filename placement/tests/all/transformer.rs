//! A transformer-like graph of any length, for the host and one device. The benchmark shares it.

use placewise_placement::*;

const ACTIVATION_BYTES: u64 = 1_500_000;
const WEIGHT_BYTES: u64 = 4_000_000;

/// One layer. Each region has a name, how far back its inputs are, its work on the host, and whether it has a weight.
const LAYER: [(&str, &[usize], u64, bool); 12] = [
    ("query", &[1], 900_000, true),
    ("key", &[2], 900_000, true),
    ("value", &[3], 900_000, true),
    ("scores", &[3, 2], 500_000, false),
    ("softmax", &[1], 200_000, false),
    ("context", &[1, 3], 500_000, false),
    ("project", &[1], 900_000, true),
    ("add and norm", &[1, 8], 60_000, false),
    ("expand", &[1], 3_600_000, true),
    ("gelu", &[1], 150_000, false),
    ("contract", &[1], 3_600_000, true),
    ("add and norm", &[1, 4], 60_000, false),
];

/// Five candidates a region, a mask that every layer reads, kernels shared between layers, and resident
/// weights. Costs vary from region to region, and some are slow on the device, so the best plan is split.
pub fn transformer(regions: usize) -> ProblemBuilder {
    let mut builder = Problem::builder();
    builder.reserve(regions, regions + 2, 5 * regions);
    let vram = builder.add_memory(Memory::new("cuda:0"));
    let gpu = builder.add_device(Device::new("cuda:0", vram));
    builder.add_link(Link::new(MemoryId::HOST, vram, 8_000, 12_000_000_000));
    builder.add_link(Link::new(vram, MemoryId::HOST, 8_000, 11_000_000_000));
    let context = builder.add_setup(Setup::new("start the device", 20_000_000));
    let kernels: Vec<_> = LAYER
        .iter()
        .take(regions)
        .map(|(name, ..)| builder.add_setup(Setup::new(*name, 1_000_000)))
        .collect();
    let mask = builder.add_value(Value::new("mask", 4_096).starting_in(MemoryId::HOST));
    let mut values =
        vec![builder.add_value(Value::new("input", ACTIVATION_BYTES).starting_in(MemoryId::HOST))];
    let mut state = 1u64;
    let mut around = |ns: u64| {
        state = state
            .wrapping_mul(6_364_136_223_846_793_005)
            .wrapping_add(1_442_695_040_888_963_407);
        Cost::execution(ns / 2 + (state >> 33) % ns)
    };
    for position in 0..regions {
        let (name, distances, work, has_weight) = LAYER[position % LAYER.len()];
        let inputs = distances
            .iter()
            .map(|distance| values[values.len() - distance])
            .chain((name == "softmax").then_some(mask));
        let output = builder.add_value(Value::new(name, ACTIVATION_BYTES));
        let region = builder.add_region(Region::new(name).reading(inputs).writing([output]));
        values.push(output);
        builder.add_candidate(Candidate::new(
            "reference",
            region,
            CandidateKind::SharedRuntime,
            around(30 * work),
        ));
        builder.add_candidate(Candidate::new(
            "generic",
            region,
            CandidateKind::GenericNativeCpu,
            around(2 * work),
        ));
        builder.add_candidate(Candidate::new(
            "simd",
            region,
            CandidateKind::VectorizedNativeCpu,
            around(work),
        ));
        let weight = has_weight
            .then(|| builder.add_setup(Setup::new("upload", 350_000).with_resident(vram, WEIGHT_BYTES)));
        let work = if position % 7 == 6 { 2 * work } else { work / 8 };
        let on_device = |identity, kind, cost| {
            let candidate = Candidate::new(identity, region, kind, cost)
                .on(gpu, vram)
                .with_setup(context);
            weight.into_iter().fold(candidate, Candidate::with_setup)
        };
        builder.add_candidate(on_device(
            "operations",
            CandidateKind::ProviderOperation,
            around(3 * work / 2),
        ));
        let fused = on_device("fused", CandidateKind::ProviderFusion, around(work));
        builder.add_candidate(fused.with_setup(kernels[position % LAYER.len()]));
    }
    builder.value_mut(values[regions]).ends_in = MemoryId::HOST.into();
    builder
}

/// Leaves the device room for about half of the weights.
pub fn halve_memory(builder: &mut ProblemBuilder) {
    let problem = builder.clone().build().expect("the graph is valid");
    let weights: u64 = problem.setups().iter().map(|setup| setup.resident_bytes).sum();
    builder.memory_mut(MemoryId::new(1)).capacity_bytes = Some(weights / 2 + 2 * ACTIVATION_BYTES);
}
