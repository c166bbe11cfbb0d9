//! Attention, one query at a time.

use super::Input;
use crate::graph::Softmax;
use crate::tensor::{DType, Scalar};

pub(super) fn attention(inputs: &[Input<'_>], softmax: Softmax, output: &mut [u8]) {
    let (m, k) = (inputs[0].view.shape[3], inputs[0].view.shape[4]);
    let (n, d) = (inputs[2].view.shape[3], inputs[2].view.shape[4]);
    let [queries, keys, values] =
        [0, 1, 2].map(|at| inputs[at].scalars().map(Scalar::to_f64).collect::<Vec<_>>());
    let mut bias = inputs
        .get(3)
        .filter(|bias| bias.dtype.is_float())
        .map(|bias| bias.scalars());
    let length = inputs.iter().find(|input| input.dtype == DType::I64);
    let length = length.and_then(|length| length.scalars().next());
    let length = length.map_or(n, |length| length.to_i128().clamp(1, n as i128) as usize);
    let (mut scores, mut sums) = (vec![0.0; n], vec![0.0; d]);
    for (row, query) in queries.chunks_exact(k).enumerate() {
        let head = row / m;
        let seen = softmax
            .causal
            .map_or(length, |offset| length.min(offset.saturating_add(row % m + 1)));
        for (score, key) in scores.iter_mut().zip(keys[head * n * k..].chunks_exact(k)) {
            let dot: f64 = query.iter().zip(key).map(|(a, b)| a * b).sum();
            let bias = bias.as_mut().and_then(Iterator::next).map_or(0.0, Scalar::to_f64);
            // Scores are `f32`, so a huge bias swallows the dot product.
            *score = f64::from((dot * softmax.scale.to_f64() + bias) as f32);
        }
        let scores = &scores[..seen];
        let peak = scores.iter().copied().fold(f64::NEG_INFINITY, f64::max);
        sums.fill(0.0);
        if !(softmax.zeroes_masked_rows && scores.iter().all(|&score| score == f64::NEG_INFINITY)) {
            let total: f64 = scores.iter().map(|score| (score - peak).exp()).sum();
            for (score, value) in scores.iter().zip(values[head * n * d..].chunks_exact(d)) {
                let probability = (score - peak).exp() / total;
                for (sum, element) in sums.iter_mut().zip(value) {
                    *sum += probability * element;
                }
            }
        }
        for (column, &sum) in sums.iter().enumerate() {
            Scalar::from_f64(inputs[0].dtype, sum).write(output, row * d + column);
        }
    }
}
