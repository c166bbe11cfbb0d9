//! Half-precision, 8-bit and 4-bit work, at the boundaries of the provider's own shaders.

use placewise_program::fuse::partition;
use placewise_program::graph::{
    AttentionOperands, BinaryOp, Layout, Quantization, QuantizedWeight, ReduceOp, Softmax,
};
use placewise_program::tensor::{DType, Scalar, View};
use placewise_providers::contract::{Assumption, Provider};
use placewise_tests::harness::{Memory, Start, run_offer};
use placewise_tests::patterns::{self, grouped_attention, quantized_layer, typed_convolutions, typed_layer};
use placewise_tests::random::{Case, CaseBuilder, tensor};
use placewise_wgpu::WgpuProvider;

use super::check;
use super::kernels::{case, offers};

use DType::{BF16, F16, F32, U8};

#[test]
fn agrees_on_each_typed_form() {
    check(patterns::typed_parts());
}

/// Every offer converts each first scalar to the very bits of the second, but for the payload of a NaN.
fn assert_casts_are_exact(provider: &WgpuProvider, pairs: &[[Scalar; 2]]) {
    let [from, to] = pairs[0].map(Scalar::dtype);
    let case = case("cast", |case| {
        let x = case.given(tensor(from, &[pairs.len()], |at| pairs[at][0]));
        case.graph.cast(&x, to).unwrap()
    });
    let device = provider.devices().unwrap().remove(0);
    let region = partition(case.graph.clone()).remove(0);
    for offer in offers(&case).unwrap() {
        let outputs = run_offer(
            &*device,
            Memory::Device,
            &region,
            &offer,
            &case.inputs,
            Start::Directly,
        );
        let bytes = outputs.unwrap().remove(0);
        for (at, [given, want]) in pairs.iter().enumerate() {
            let got = Scalar::read(to, &bytes, at);
            let both_nan = want.to_f64().is_nan() && got.to_f64().is_nan();
            assert!(
                got.bits() == want.bits() || both_nan,
                "`{}` of {given:?}: {got:?}, not {want:?}",
                offer.name
            );
        }
    }
}

#[test]
fn every_half_widens_exactly_and_every_tie_rounds_to_even() {
    let provider = WgpuProvider::default();
    for dtype in [F16, BF16] {
        let half = |bits: u16| Scalar::read(dtype, &bits.to_le_bytes(), 0);
        let (mut widened, mut narrowed) = (Vec::new(), Vec::new());
        for bits in 0..=u16::MAX {
            let wide = half(bits).cast(F32);
            widened.push([half(bits), wide]);
            narrowed.push([wide, half(bits)]);
            let value = wide.to_f64();
            if !value.is_finite() {
                continue;
            }
            let next = half(bits + 1).to_f64();
            let step = if next.is_finite() {
                next - value
            } else {
                value - half(bits - 1).to_f64()
            };
            let tie = ((value + step / 2.0) as f32).to_bits();
            for (given, want) in [(tie - 1, bits), (tie, bits + bits % 2), (tie + 1, bits + 1)] {
                narrowed.push([Scalar::of(f32::from_bits(given)), half(want)]);
            }
        }
        assert_casts_are_exact(&provider, &widened);
        assert_casts_are_exact(&provider, &narrowed);
    }
}

#[test]
fn f16_shaders_are_cheaper_rivals_that_name_their_feature() {
    let offers = offers(&typed_layer(F16, [64, 64, 64], false)).unwrap();
    let names: Vec<_> = offers.iter().map(|offer| offer.name).collect();
    assert_eq!(names, ["tiled", "tiled-f16", "direct", "direct-f16"]);
    for [packed, native] in offers.as_chunks().0 {
        let feature = Assumption::Capability("f16");
        assert!(native.assumptions.contains(&feature) && !packed.assumptions.contains(&feature));
        assert!(native.work[0].operations < packed.work[0].operations);
    }
}

#[test]
fn no_weight_is_expanded_in_memory() {
    let cases = [
        quantized_layer(F16, [1, 256, 24], 4, 32, true),
        quantized_layer(F32, [40, 256, 24], 8, 64, false),
        typed_convolutions(U8, Layout::ChannelsLast, 8, 9),
        typed_convolutions(F16, Layout::ChannelsFirst, 8, 9),
        typed_layer(BF16, [5, 64, 64], true),
    ];
    for case in cases {
        let offers = offers(&case).unwrap();
        let mut tiled = offers
            .iter()
            .filter(|offer| offer.name.starts_with("tiled"))
            .peekable();
        assert!(
            tiled.peek().is_some() && tiled.all(|offer| offer.scratch_bytes == 0),
            "{}",
            case.name
        );
    }
}

/// Levels that start in the middle of a word, and a row-wise epilogue.
fn unaligned_quantized_layer(bits: u8) -> Case {
    case(&format!("{bits}-bit levels at an odd offset"), |case| {
        let format = Quantization {
            bits,
            group_size: 16,
            allows_int8_left: false,
        };
        let shape = [7, 3, format.group_bytes()];
        let bytes = case.input(U8, &[3 + shape.iter().product::<usize>()]);
        let weight = QuantizedWeight {
            packed: bytes.with_view(View {
                offset: 3,
                ..View::dense(&shape)
            }),
            scales: case.weight(F32, &[7, 3]),
            zero_points: None,
            format,
        };
        let x = case.input(F32, &[5, 43]);
        let sums = case.graph.quantized_matmul(&x, &weight).unwrap();
        let peaks = case.graph.reduce(ReduceOp::Max, &sums, &[1], true).unwrap();
        case.graph.binary(BinaryOp::Sub, &sums, &peaks).unwrap()
    })
}

#[test]
fn quantized_matmuls_agree_on_long_rows_several_tiles_and_odd_offsets() {
    check(vec![
        quantized_layer(F32, [1, 9001, 3], 4, 128, true),
        quantized_layer(F16, [67, 48, 70], 8, 48, true),
        unaligned_quantized_layer(4),
        unaligned_quantized_layer(8),
    ]);
}

#[test]
fn channels_last_convolutions_agree_across_tiles() {
    check(vec![typed_convolutions(F16, Layout::ChannelsLast, 72, 5)]);
}

/// Scores that differ by far more than `exp` can hold, rising from block to block, and values wider than the keys.
fn steep_attention() -> Case {
    case("steep attention", |case| {
        let queries = case.given(tensor(F32, &[1, 1, 1, 3, 1], |at| {
            Scalar::of([8f32, -8.0, 0.0][at])
        }));
        let keys = case.given(tensor(F32, &[1, 1, 1, 200, 1], |at| Scalar::of(at as f32)));
        let values = case.input(F32, &[1, 1, 1, 200, 301]);
        let softmax = Softmax {
            scale: Scalar::of(1f32),
            causal: None,
            zeroes_masked_rows: false,
        };
        let operands = AttentionOperands {
            queries,
            keys,
            values,
            bias: None,
            length: None,
        };
        case.graph.attention(&operands, softmax).unwrap()
    })
}

#[test]
fn attention_agrees_across_blocks_of_keys() {
    check(vec![
        steep_attention(),
        grouped_attention(F32, 1, [150, 150, 4], true, false),
    ]);
}

#[test]
fn attention_too_long_for_its_scores_to_be_stored_is_still_offered() {
    let mut case = CaseBuilder::new(0);
    let mut input = |name: &str| {
        case.graph
            .input(name.into(), F32, &[1, 8, 1, 16_384, 64])
            .unwrap()
    };
    let operands = AttentionOperands {
        queries: input("q"),
        keys: input("k"),
        values: input("v"),
        bias: None,
        length: None,
    };
    let softmax = Softmax {
        scale: Scalar::of(0.125f32),
        causal: None,
        zeroes_masked_rows: false,
    };
    let result = case.graph.attention(&operands, softmax).unwrap();
    let [offer] = &offers(&case.finish("long attention", &[result])).unwrap()[..] else {
        panic!("only the online softmax fits");
    };
    assert_eq!((offer.name, offer.scratch_bytes), ("online-softmax", 0));
}
