//! When a result counts as the reference's.

use placewise_program::tensor::{DType, Scalar, Tensor};

/// Integers must be equal, and NaN and the infinities in the same places. Other floats may differ by a little of
/// the largest finite magnitude, since sums cancel and fused code rounds in other places.
pub fn difference(expected: &Tensor, actual: &[u8]) -> Option<String> {
    let magnitudes = expected.scalars().map(|element| element.to_f64().abs());
    let largest = magnitudes
        .filter(|magnitude| magnitude.is_finite())
        .fold(1.0, f64::max);
    first_difference(expected, actual, largest)
}

/// The same for results of single operations, where each float is held to its own magnitude.
pub fn difference_by_element(expected: &Tensor, actual: &[u8]) -> Option<String> {
    first_difference(expected, actual, 0.01)
}

fn first_difference(expected: &Tensor, actual: &[u8], least_scale: f64) -> Option<String> {
    let dtype = expected.dtype();
    if actual.len() != expected.bytes().len() {
        return Some(format!(
            "{} bytes, where {} were expected",
            actual.len(),
            expected.bytes().len()
        ));
    }
    let tolerance = match dtype {
        DType::F16 => 2e-3,
        DType::BF16 => 1.6e-2,
        DType::F32 => 2e-5,
        _ => 1e-11,
    };
    let agrees = |want: Scalar, got: Scalar| {
        let (a, b) = (want.to_f64(), got.to_f64());
        let is_close = a.is_finite() && (a - b).abs() <= tolerance * a.abs().max(least_scale);
        want == got || dtype.is_float() && (is_close || a.is_nan() && b.is_nan())
    };
    let pairs = expected
        .scalars()
        .enumerate()
        .map(|(at, want)| (at, want, Scalar::read(dtype, actual, at)));
    let mut wrong = pairs.filter(|&(_, want, got)| !agrees(want, got));
    let (at, want, got) = wrong.next()?;
    Some(format!(
        "element {at} is {got:?}, not {want:?}, and {} more of {} differ",
        wrong.count(),
        expected.len()
    ))
}
