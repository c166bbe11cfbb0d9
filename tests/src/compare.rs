//! When a result counts as the reference's.

use placewise_program::tensor::{DType, Scalar, Tensor};

/// Integers must be equal, and NaN and the infinities in the same places. Other floats may differ by a little of
/// the largest finite magnitude, since sums cancel and fused code rounds in other places.
pub fn difference(expected: &Tensor, actual: &[u8]) -> Option<String> {
    let dtype = expected.dtype();
    if actual.len() != expected.bytes().len() {
        return Some(format!("{} bytes, where {} were expected", actual.len(), expected.bytes().len()));
    }
    let tolerance = match dtype {
        DType::F16 => 2e-3,
        DType::F32 => 2e-5,
        _ => 1e-11,
    };
    let magnitudes = expected.scalars().map(|element| element.to_f64().abs());
    let scale = magnitudes.filter(|magnitude| magnitude.is_finite()).fold(1.0, f64::max);
    let agrees = |want: Scalar, got: Scalar| {
        let (a, b) = (want.to_f64(), got.to_f64());
        want == got || dtype.is_float() && (a.is_nan() && b.is_nan() || (a - b).abs() <= tolerance * scale)
    };
    let pairs = expected.scalars().enumerate().map(|(at, want)| (at, want, Scalar::read(dtype, actual, at)));
    let mut wrong = pairs.filter(|&(_, want, got)| !agrees(want, got));
    let (at, want, got) = wrong.next()?;
    Some(format!("element {at} is {got:?}, not {want:?}, and {} more of {} differ", wrong.count(), expected.len()))
}
