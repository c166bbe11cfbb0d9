//! The CUDA provider: its offers and generated source here, and what needs a device in `gpu`.

mod cases;
mod gpu;
mod narrow;
#[cfg(target_os = "linux")]
mod other_gpus;

use std::collections::BTreeSet;

use placewise_program::fuse::partition;
use placewise_program::graph::{BinaryOp, UnaryOp};
use placewise_program::tensor::DType;
use placewise_providers::contract::{Offer, Precision, Provider, SetupKey};
use placewise_providers::cuda::{CudaOptions, CudaProvider};
use placewise_tests::patterns;
use placewise_tests::random::{Case, CaseBuilder, random_case};

fn offers(provider: &CudaProvider, case: &Case) -> Vec<Offer> {
    let mut offers = Vec::new();
    for region in partition(case.graph.clone()) {
        provider
            .offer((&region).into(), &mut offers)
            .unwrap_or_else(|reason| panic!("{}: {reason}", case.name));
    }
    offers
}

#[test]
fn every_region_is_offered_and_priced_with_no_driver() {
    let provider = CudaProvider::default();
    let prior = provider.prior();
    for case in (0..200)
        .map(random_case)
        .chain(patterns::model_parts())
        .chain(patterns::typed_parts())
        .chain(patterns::edges())
    {
        for offer in offers(&provider, &case) {
            let time = prior.nanoseconds(&offer.work);
            assert!(
                time > 0.0 && time.is_finite(),
                "{}, offer `{}`: {time}",
                case.name,
                offer.name
            );
        }
    }
}

#[test]
fn a_new_shape_needs_no_new_kernel() {
    let setups = |(rows, row_len)| -> BTreeSet<SetupKey> {
        let offers = offers(&CudaProvider::default(), &patterns::normalisation(rows, row_len));
        let fused = offers.iter().filter(|offer| offer.name == "kernel");
        fused
            .flat_map(|offer| &offer.setups)
            .map(|setup| setup.key)
            .collect()
    };
    // The count that the mean divides by is a literal here, so only the number of rows changes.
    for shape in [(3, 101), (40, 101), (3000, 101)] {
        assert_eq!(setups(shape), setups((2, 101)));
    }
}

#[test]
fn tf32_is_used_only_when_asked_for_and_is_named() {
    let case = patterns::convolution(20, 12, 9, 1, 1);
    let in_tf32 = |tf32| -> Vec<_> {
        let offers = offers(
            &CudaProvider::new(CudaOptions {
                tf32,
                ..CudaOptions::default()
            }),
            &case,
        );
        let guarded = offers.iter().filter(|offer| offer.precision == Precision::Tf32);
        guarded.map(|offer| offer.name).collect()
    };
    assert!(in_tf32(false).is_empty());
    assert_eq!(in_tf32(true), ["cublaslt-tf32", "cudnn-tf32"]);
}

/// The name of the offer that the prior ranks first for a case's first region, when launches are replayed.
fn cheapest(case: &Case) -> &'static str {
    let (provider, mut offers) = (CudaProvider::default(), Vec::new());
    provider
        .offer((&partition(case.graph.clone())[0]).into(), &mut offers)
        .unwrap();
    let prior = provider.prior();
    let time = |offer: &&Offer| prior.price(&offer.work).execution_ns + 1000 * offer.work.len() as u64;
    offers.iter().min_by_key(time).unwrap().name
}

#[test]
fn the_prior_ranks_the_kernels_for_narrow_types_first() {
    use DType::{F16, F32};
    let expected = [
        (patterns::typed_layer(F16, [128, 768, 768], false), "mma"),
        (
            patterns::quantized_layer(F32, [1, 1024, 1024], 4, 32, false),
            "quantized-matvec",
        ),
        (
            patterns::quantized_layer(F16, [512, 1024, 1024], 4, 32, false),
            "mma",
        ),
        (
            patterns::grouped_attention(F16, 3, [1024, 1024, 64], true, false),
            "flash-attention",
        ),
        (
            patterns::grouped_attention(F32, 3, [1024, 1024, 64], true, false),
            "flash-attention",
        ),
        (narrow::convolutions().remove(0), "mma"),
    ];
    for (case, name) in expected {
        assert_eq!(cheapest(&case), name, "{}", case.name);
    }
}

#[test]
fn variants_have_names_of_their_own_and_are_offered_only_when_wanted() {
    let provider = CudaProvider::default();
    for (dtype, tile) in [(DType::F16, "mma-"), (DType::F32, "kernel-")] {
        let region = partition(patterns::typed_layer(dtype, [128, 3072, 768], false).graph).remove(0);
        let mut offers = Vec::new();
        provider.offer_variants((&region).into(), &|name| name == "cublaslt-3", &mut offers);
        assert_eq!(
            Vec::from_iter(offers.drain(..).map(|offer| offer.name)),
            ["cublaslt-3"]
        );
        provider.offer((&region).into(), &mut offers).unwrap();
        provider.offer_variants((&region).into(), &|_| true, &mut offers);
        let names: BTreeSet<_> = offers.iter().map(|offer| offer.name).collect();
        assert_eq!(names.len(), offers.len());
        assert!(
            names.iter().filter(|name| name.starts_with(tile)).count() >= 2,
            "{names:?}"
        );
    }
}

#[test]
fn a_causal_mask_halves_the_counted_work() {
    let cycles = |is_causal| {
        let case = patterns::grouped_attention(DType::F16, 8, [4096, 4096, 8], is_causal, false);
        let offers = offers(&CudaProvider::default(), &case);
        offers
            .iter()
            .find(|offer| offer.name == "flash-attention")
            .unwrap()
            .work[0]
            .operations
    };
    let share = cycles(true) / cycles(false);
    assert!((0.45..0.6).contains(&share), "{share}");
}

#[test]
fn a_convolution_packs_its_constant_weights_once_and_counts_their_memory() {
    let offers = offers(&CudaProvider::default(), &narrow::convolutions().remove(0));
    let offer = offers.iter().find(|offer| offer.name == "mma").unwrap();
    let resident: u64 = offer.setups.iter().map(|setup| setup.resident_bytes).sum();
    assert_eq!((offer.work.len(), resident), (1, 72 * 64 * 3 * 3 * 2));
}

/// One kernel with 2⁶⁰ paths from its input to its result, which a compiler must not follow one by one.
fn chain_of_selections() -> Case {
    let mut case = CaseBuilder::new(0);
    let (mut x, zero) = (case.input(DType::F32, &[64]), case.number(DType::F32, 0.0));
    for _ in 0..60 {
        let is_negative = case.graph.binary(BinaryOp::Less, &x, &zero).unwrap();
        let negated = case.graph.unary(UnaryOp::Neg, &x).unwrap();
        x = case.graph.select(&is_negative, &negated, &x).unwrap();
    }
    case.finish("chain of selections", &[x])
}

#[test]
#[ignore = "needs NVRTC"]
fn generated_kernels_compile() {
    let provider = CudaProvider::default();
    let fixed = [
        patterns::model_parts(),
        patterns::typed_parts(),
        patterns::edges(),
        cases::orderings(),
    ]
    .into_iter()
    .flatten();
    let others = [
        cases::product(DType::F64, [9; 3], [true; 2]),
        cases::convolutions().remove(2),
        narrow::convolutions().remove(0),
        chain_of_selections(),
    ];
    let mut sources = BTreeSet::new();
    for case in (0..10).map(random_case).chain(fixed).chain(others) {
        for region in partition(case.graph.clone()) {
            let mut offers = Vec::new();
            provider.offer((&region).into(), &mut offers).unwrap();
            // Single operations are compiled from the same templates as the rest.
            for offer in offers.iter().filter(|offer| offer.name != "operations") {
                sources.extend(provider.sources(&region, offer).unwrap());
            }
        }
    }
    assert!(sources.len() > 50);
    // Only tensors of gigabytes are given wide indices, so some sources are changed to have them.
    for (source, (architecture, index)) in sources.iter().zip([(90, "i32"), (75, "i64")].into_iter().cycle())
    {
        let source = &source.replace("typedef i32 Index;", &format!("typedef {index} Index;"));
        // Asynchronous copies came with Ampere.
        let architecture = if source.contains("cp.async") {
            architecture.max(80)
        } else {
            architecture
        };
        let cubin = provider
            .compile(source, architecture)
            .unwrap_or_else(|fault| panic!("{source}\n{fault}"));
        assert!(cubin.starts_with(b"\x7fELF"));
    }
}
