//! The random operators, whose numbers are placewise's own, against their distributions.

use crate::model::{graph, node, run};

/// With 4,000 samples, the tolerances below are each four standard errors or more.
const LIKE: &str = "f32[40,100] 1..4000";

fn samples(heading: &str, inputs: &[(&str, &str)]) -> Vec<f64> {
    let names: Vec<_> = inputs.iter().map(|(name, _)| name).collect();
    let outputs = run(graph(vec![node(heading, &names, &["y"])], &["y"]), inputs);
    assert_eq!(outputs[0].shape(), [40, 100]);
    outputs[0].scalars().map(|element| element.to_f64()).collect()
}

fn share_below(samples: &[f64], bound: f64) -> f64 {
    samples.iter().filter(|&&sample| sample < bound).count() as f64 / samples.len() as f64
}

#[test]
fn uniform_numbers_fill_their_range_evenly() {
    for drawn in [
        samples("RandomUniform shape=[40,100] low=2.0 high=6.0", &[]),
        samples("RandomUniformLike low=2.0 high=6.0 seed=1.0", &[("x", LIKE)]),
    ] {
        assert!(drawn.iter().all(|sample| (2.0..=6.0).contains(sample)));
        for (bound, share) in [(3.0, 0.25), (4.0, 0.5), (5.0, 0.75)] {
            assert!(
                (share_below(&drawn, bound) - share).abs() < 0.032,
                "below {bound}"
            );
        }
    }
}

#[test]
fn normal_numbers_have_the_normal_quantiles() {
    for drawn in [
        samples("RandomNormal shape=[40,100] mean=10.0 scale=2.0", &[]),
        samples("RandomNormalLike mean=10.0 scale=2.0 seed=1.0", &[("x", LIKE)]),
    ] {
        for (bound, share) in [
            (6.0, 0.0228),
            (8.0, 0.1587),
            (10.0, 0.5),
            (12.0, 0.8413),
            (14.0, 0.9772),
        ] {
            assert!(
                (share_below(&drawn, bound) - share).abs() < 0.032,
                "below {bound}"
            );
        }
    }
}

#[test]
fn the_seed_decides_the_numbers() {
    let draw = |seed| samples(&format!("RandomUniform shape=[40,100] seed={seed}.0"), &[]);
    assert_eq!(draw(1), draw(1));
    assert_ne!(draw(1), draw(2));
}

#[test]
fn dropout_in_training_drops_its_ratio_and_scales_the_rest() {
    let kept = samples(
        "Dropout",
        &[("x", LIKE), ("ratio", "f32[] 0.75"), ("training", "bool[] 1")],
    );
    assert!((share_below(&kept, 0.5) - 0.75).abs() < 0.032);
    for (element, result) in (1..).zip(kept) {
        assert!(
            result == 0.0 || result == 4.0 * f64::from(element),
            "{element} became {result}"
        );
    }
}

#[test]
fn bernoulli_is_one_with_its_probability() {
    let chances = format!("f32[40,100] {}", "0.25 ".repeat(4000));
    let drawn = samples("Bernoulli", &[("p", &chances)]);
    assert!(drawn.iter().all(|&sample| sample == 0.0 || sample == 1.0));
    assert!((share_below(&drawn, 0.5) - 0.75).abs() < 0.032);
}

#[test]
fn multinomial_draws_classes_by_the_softmax_of_their_scores() {
    let scores = format!("f32[40,3] {}", "5 -inf 6.098612 ".repeat(40));
    let drawn = samples("Multinomial sample_size=100", &[("scores", &scores)]);
    assert!(drawn.iter().all(|&class| class == 0.0 || class == 2.0));
    assert!((share_below(&drawn, 0.5) - 0.25).abs() < 0.032);
}
